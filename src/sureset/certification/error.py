"""`max_error`: the share of accepted rows that are wrong."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sureset._base.display import level, percent
from sureset._base.errors import listing
from sureset._base.inputs import Bools, Floats, Ints
from sureset.certification.costs import Costs
from sureset.certification.pools import FEWEST_GUIDING
from sureset.certification.proposals import LabelledProposals, rows_by
from sureset.certification.risk import (
    LUCK,
    NO_ROWS,
    TIES,
    TOO_FEW_ROWS,
    TOO_MANY_ERRORS,
    UNDECIDED,
    Certificate,
    Gates,
    Restraints,
    Risk,
    RuleInputs,
    Wording,
    limit_range,
)
from sureset.certification.thresholds import (
    Cuts,
    certified_cuts,
    fewest_rows,
    most_losses,
    passes,
    prospects,
)

_AGAINST_LUCK = 0.01  # of a promise's chance
_PLAINLY_WORSE, _LUCKY_ROWS, _BETTER_THAN_EVEN = 3, 2, 0.4
_ROUND_ERRORS = (0.1, 0.2, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)
_LITTLE, _UNLIKELY = 0.1, 0.03
_MANY_TIED, _LOOKS = 0.2, 200
_NAMED = 4


class ErrorRisk(Risk):
    """With costs and no `max_error`, the limit is the bound on the cheapest threshold's error."""

    name = "error"

    def trials(self, answers: Ints, accepted: Bools, truth: Ints) -> Ints:
        return np.where(accepted, answers, -1)

    def plan(self, inputs: RuleInputs) -> list[Certificate]:
        spec, rows = inputs.spec, inputs.evidence
        asked = spec.max_error
        if not spec.bounds_error:
            return []
        limits = np.ones(len(inputs.answers)) if asked is None else spec.max_errors(inputs.answers)
        counts = inputs.counts(np.where(rows.eligible, rows.proposals.answers, -1))
        promises = [
            Certificate(
                self.name,
                tuple(group.tolist()),
                stratum,
                float(limits[group[0]]),
                1 - spec.assurance,
                int(given[group].sum()),
            )
            for stratum, given, pool in zip(inputs.strata, counts, inputs.pooled, strict=True)
            for group in _groups(pool, limits)
        ]
        if not (inputs.guide_rows and spec.simultaneous and asked is not None and promises[1:]):
            return promises
        return [
            replace(promise, chance=(promise.chance or 0) * _need(promise, guide, spec.strictness))
            for promise, guide in zip(promises, guide_cuts(inputs, promises), strict=True)
        ]

    def certify(
        self, inputs: RuleInputs, planned: Sequence[Certificate], restraints: Restraints
    ) -> list[Certificate]:
        """Give the promises about error their thresholds."""
        promises, rows, costs = self.among(planned), inputs.evidence, Costs.of(inputs)
        groups = inputs.members(promises, np.where(rows.eligible, rows.proposals.answers, -1))
        certificates = []
        for promise, group, guiding in zip(
            promises, groups, _guiding(inputs, promises), strict=True
        ):
            if not promise.rows:
                certificates.append(replace(promise, reason=NO_ROWS))
            elif costs and promise.limit == 1:
                floor = _floor(restraints.gates, promise)
                is_held = restraints.uncredited[group] | (rows.proposals.confidence[group] < floor)
                cuts = _cuts(rows, group[rows.wrong[group] | ~is_held])
                bounded = costs.bounded(promise, cuts, group, guiding)
                certificates.append(replace(bounded, threshold=max(bounded.threshold, floor)))
            else:
                certificates.append(_tested(inputs, promise, group, guiding, restraints))
        return certificates

    def close(self, gates: Gates, certificate: Certificate) -> None:
        at = certificate._strata, list(certificate.answers)
        gates.thresholds[at] = np.maximum(gates.thresholds[at], certificate.threshold)

    def promised(self, certificates: Sequence[Certificate], wording: Wording) -> str:
        made = [promise for promise in certificates if wording.rates[promise][1]]
        if not made:
            return ""
        wrong, accepted = np.sum([wording.rates[promise] for promise in made], axis=0).tolist()
        alone = wording.names([promise for promise in made if len(promise.answers) == 1])
        pooled = wording.names([promise for promise in made if len(promise.answers) > 1])
        classes, shared = len(wording.proposer.answers), ""
        scope = "all accepted rows" if pooled else "the accepted rows"
        if classes > 1 and alone:
            scope = "the rows accepted as each class"
        if alone and pooled:
            scope = "the rows accepted under each promise"
            have = "has its own promise" if len(alone) == 1 else "each have their own promise"
            shared = f" {listing(alone, _NAMED)} {have}; {listing(pooled, _NAMED)} share one."
        elif pooled:
            which = listing(pooled, _NAMED) if len(pooled) < classes else f"The {classes:,} classes"
            shared = f" {which} share that one promise, so a single class can be worse."
        shared += _worst_in_pool(made, wording)
        strata = "" if made[0].stratum is None else " in each stratum"
        most = f"{limit_range(made)} of {scope}"
        if len({promise.limit for promise in made}) > 1 and len(made) == len(alone) <= _NAMED:
            pairs = zip(made, alone, strict=True)
            most = " and ".join(
                f"{level(promise.limit)} of those accepted as {k!r}" for promise, k in pairs
            )
        return (
            f"{wording.assured}, at most {most} are wrong{strata}; in "
            f"calibration, {percent(wrong / accepted)} of the {accepted:,} accepted were.{shared}"
        )

    def explanation(self, certificate: Certificate, wording: Wording) -> str:
        rows, reason = certificate.rows, certificate.reason
        limit = certificate.limit * wording.spec.strictness
        if reason is None:
            return "Reviewing these rows costs less than their mistakes would."
        if reason == NO_ROWS:
            return "No calibration row could be accepted, so there is nothing to test."
        least, target = fewest_rows(limit, certificate.chance or 0), level(limit)
        if reason == LUCK:
            return (
                f"The tuning rows are wrong more than {target} of the time at every threshold, so "
                f"a pass on {rows:,} calibration rows could only be luck. That takes a better "
                "model, or many more labelled rows."
            )
        its = "the" if len(certificate.answers) == len(wording.proposer.answers) else "its"
        if reason == TIES:
            why = (
                f"Many of {its} {rows:,} rows tie at the highest confidence, wrong ones among "
                f"them, so no threshold can tell those apart. {wording.proposer.tie_advice}"
            )
        elif rows < least:
            why = f"Certifying {target} takes at least {least:,} rows, and has {rows:,} to go on."
        elif reason == UNDECIDED:
            why = (
                f"{its.title()} {rows:,} rows are too few, or too often wrong, to certify {target}."
            )
        else:
            why = f"{its.title()} {rows:,} rows are too often wrong to certify {target}."
        could = "No error rate up to 50% could be certified."
        if certificate.certifiable_error is not None:
            could = f"These rows could certify {level(certificate.certifiable_error)}."
        more = f"It is too early to tell whether more labelled rows would reach {target}."
        if certificate.more_rows is not None:
            more = (
                f"At the error seen so far, {target} would take roughly "
                f"{certificate.more_rows:,} more labelled rows in all."
            )
        elif reason == TOO_MANY_ERRORS:
            more = (
                f"Reaching {target} takes a better model, which more labelled rows to train on "
                "may give."
            )
        return f"{why} {could}" if reason == TIES else f"{why} {could} {more}"


def within_reach(inputs: RuleInputs, planned: Sequence[Certificate]) -> Bools:
    """The wrong rows that a certified threshold could accept, even with one more row to go by.

    This looks only at the wrong rows and the counts, so other risks may build on it.
    """
    rows, promises = inputs.evidence, ErrorRisk().among(planned)
    if not promises:
        return rows.wrong & rows.eligible
    is_reached = np.zeros(len(rows), np.bool_)
    mistakes = inputs.members(promises, rows.proposals.answers, rows.mistakes)
    for promise, wrong in zip(promises, mistakes, strict=True):
        confidence = rows.proposals.confidence[wrong]
        limit = promise.limit * inputs.spec.strictness
        most = most_losses(promise.rows + 1, limit, 1 - inputs.spec.assurance)
        if 0 <= most < len(wrong):
            wrong = wrong[confidence >= np.sort(confidence)[-most - 1]]
        is_reached[wrong] = most >= 0
    return is_reached


def _groups(is_pooled: Bools, limits: Floats) -> Iterator[Ints]:
    """The answers that share each promise."""
    yield from np.flatnonzero(~is_pooled & (limits > 0))[:, None]
    if is_pooled.any():
        yield np.flatnonzero(is_pooled)


def _worst_in_pool(made: Sequence[Certificate], wording: Wording) -> str:
    pooled = {column for promise in made if promise.answers[1:] for column in promise.answers}
    rates = {
        at: rate
        for at, rate in enumerate(wording.errors)
        if at in pooled and rate and rate.value > 0
    }
    if not rates:
        return ""
    # By the low end, so that one row of a tiny class doesn't hide a large one.
    worst = max(rates, key=lambda at: rates[at].low)
    return (
        f" The worst was {wording.proposer.answers[worst]!r}, with {percent(rates[worst].value)} "
        f"of its {rates[worst].rows:,} accepted rows wrong."
    )


def _guiding(inputs: RuleInputs, promises: Sequence[Certificate]) -> list[Ints]:
    """The guide's rows for each promise. It has no strata, so it serves each of them whole."""
    guide = inputs.guide_rows
    answers = np.empty(0, np.int64)
    if guide:
        answers = np.where(inputs.is_let_in(guide.proposals), guide.proposals.answers, -1)
    given = rows_by(answers, len(inputs.answers))
    return [np.concatenate([given[column] for column in promise.answers]) for promise in promises]


def guide_cuts(inputs: RuleInputs, promises: Sequence[Certificate]) -> list[Cuts]:
    assert inputs.guide is not None
    return [_cuts(inputs.guide.rows, group) for group in _guiding(inputs, promises)]


def _cuts(rows: LabelledProposals, group: Ints, size: int = 0) -> Cuts:
    return Cuts.of(rows.proposals.confidence[group], rows.wrong[group], size)


def _need(promise: Certificate, guide: Cuts, strictness: float) -> float:
    """How much of a share of the risk a promise can use: little, if its fate is plain anyway."""
    if guide.size < FEWEST_GUIDING:
        return 1.0
    limit, chance = promise.limit * strictness, promise.chance or 0
    is_sure = prospects(guide, promise.rows, limit, chance * _LITTLE**2)[1][-1] > 1 - _UNLIKELY
    is_lost = prospects(guide, promise.rows, limit, chance)[1].max() < _UNLIKELY
    return _LITTLE if is_sure or is_lost else 1.0


def _floor(gates: Gates, promise: Certificate) -> float:
    """What the caps ask of a promise's threshold. A pool has one, so the highest of any answer."""
    return float(gates.thresholds[promise._strata, list(promise.answers)].max())


def _tested(
    inputs: RuleInputs, promise: Certificate, group: Ints, guiding: Ints, restraints: Restraints
) -> Certificate:
    """With the lowest certified threshold, or the one that saves the most."""
    limit, chance = promise.limit * inputs.spec.strictness, promise.chance or 0
    rows, answers, guide = inputs.evidence, list(promise.answers), None
    is_against = False
    if other := inputs.guide_rows:
        is_against = _is_over_everywhere(_cuts(other, guiding), promise.rows, limit, chance)
        is_kept = other.proposals.confidence[guiding] >= restraints.expected[answers].max()
        guide = _cuts(other, guiding[is_kept | other.wrong[guiding]], len(guiding))
    cuts, floor = _cuts(rows, group), _floor(restraints.gates, promise)
    spent = np.sort(rows.proposals.confidence[group[restraints.uncredited[group]]])
    uncredited = len(spent) - spent.searchsorted(cuts.confidence)
    is_gated = np.isfinite(restraints.gates.ceilings[promise._strata].min(axis=0))
    is_gated[answers] = (is_gated | restraints.absent)[answers] & (len(answers) > 1)

    def certified(limit: float, chance: float, guide: Cuts | None = None) -> Bools:
        return certified_cuts(
            cuts,
            promise.rows,
            limit,
            chance,
            guide,
            floor=floor,
            uncredited=uncredited,
            is_plain=not is_gated.any(),
            doubt=restraints.doubt,
        )

    costs = Costs.of(inputs)
    if not costs:
        floor = max(floor, _likelier_right(cuts, inputs.proposer.even_odds))
    if len(passed := np.flatnonzero(certified(limit, chance * _AGAINST_LUCK**is_against, guide))):
        at = passed[-1]
        if costs:
            savings = costs.savings(rows, group, cuts.confidence[passed])
            if savings.max() <= 0:
                return promise
            at = passed[savings.argmax()]
        else:
            # A last stretch that is mostly wrong stays out, though the rows above could carry it.
            lead = (cuts.rows - 2 * cuts.wrong)[passed]
            at = passed[lead.argmax()] if lead.max() - lead[-1] >= _PLAINLY_WORSE else at
        counted, lost = int(cuts.rows[at] - uncredited[at]), int(cuts.wrong[at])
        return replace(
            promise, threshold=max(cuts.threshold(at), floor), counted=counted, wrong=lost
        )
    if is_against and certified(limit, chance, guide).any():
        return replace(promise, reason=LUCK)
    looser = (share / 100 for share in _ROUND_ERRORS if share / 100 > limit)
    certifiable = next((error for error in looser if certified(error, chance).any()), None)
    is_held = restraints.uncredited[group] | (rows.proposals.confidence[group] < floor)
    counted_cuts = _cuts(rows, group[rows.wrong[group] | ~is_held])
    return replace(_failed(inputs, promise, counted_cuts), certifiable_error=certifiable)


def _likelier_right(cuts: Cuts, even_odds: float) -> float:
    """The lowest threshold to allow. Under even odds, the rows must prove to be mostly right.

    Many models are too modest, so their own word against an answer is not the last.
    """
    first = int(np.searchsorted(-cuts.confidence, -even_odds, "right"))
    rows, wrong = np.append(0, cuts.rows)[first:], np.append(0, cuts.wrong)[first:]
    # The best stretch is bound to end on right rows, so its last few show nothing.
    kept = rows[(_BETTER_THAN_EVEN * rows - wrong).argmax()] - _LUCKY_ROWS
    at = int(cuts.rows.searchsorted(kept, "right")) - 1
    return float(cuts.confidence[at]) if at >= first else even_odds


def _is_over_everywhere(guide: Cuts, rows: int, limit: float, chance: float) -> bool:
    """Whether the guide is over the limit at every cut that has enough rows to be certified."""
    least = fewest_rows(limit, chance)
    is_telling = (guide.rows >= least) & (guide.rows * rows >= least * guide.size)
    return bool(is_telling.any() and (guide.wrong > limit * guide.rows)[is_telling].all())


def _failed(inputs: RuleInputs, promise: Certificate, cuts: Cuts) -> Certificate:
    """With why no threshold passed, and how many more rows it might take."""
    limit, chance = promise.limit * inputs.spec.strictness, promise.chance or 0
    # A handful of answers at the very top says nothing of the error there.
    places = cuts.spread(_LOOKS)
    telling = places[cuts.rows[places] >= min(cuts.size / 2, max(cuts.size / 20, 20))]
    rows, wrong = cuts.rows[telling], cuts.wrong[telling]
    reason = UNDECIDED
    if promise.rows < fewest_rows(limit, chance):
        reason = TOO_FEW_ROWS
    elif len(rows) and cuts.wrong[0] > limit * cuts.rows[0] > limit * _MANY_TIED * cuts.size:
        reason = TIES
    elif len(rows) and passes(rows - wrong, rows, 1 - limit, 0.05).all():
        reason = TOO_MANY_ERRORS
    return replace(
        promise,
        reason=reason,
        more_rows=_more_rows(rows, wrong, limit, chance, len(inputs.evidence)),
    )


def _more_rows(rows: Ints, wrong: Ints, limit: float, chance: float, total: int) -> int | None:
    """The further rows with which the best cut would pass, if its error stayed as it is.

    This is from the Chernoff bound, which is exact with no errors and a little cautious with some.
    """
    from scipy.special import rel_entr

    is_promising = wrong < limit * rows
    if not is_promising.any():
        return None
    seen = (wrong / rows)[is_promising]
    divergence = rel_entr(seen, limit) + rel_entr(1 - seen, 1 - limit)
    needed = np.ceil(-math.log(chance) / np.maximum(divergence, 1e-12))
    growth = max(float((needed / rows[is_promising]).min()), 1.1)
    return int(float(f"{math.ceil(total * (growth - 1)):.2g}"))
