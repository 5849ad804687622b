"""`max_error`: the share of accepted rows that are wrong."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from sureset._base.display import level, percent
from sureset._base.errors import listing
from sureset._base.inputs import Bools, Floats, Ints
from sureset._base.rates import upper_bound
from sureset.certification.costs import Costs
from sureset.certification.proposals import LabelledProposals, rows_by
from sureset.certification.risk import (
    NO_ROWS,
    TIES,
    TOO_FEW_ROWS,
    TOO_MANY_ERRORS,
    UNDECIDED,
    Certificate,
    Gates,
    Risk,
    RuleInputs,
    Wording,
    limit_range,
)
from sureset.certification.spec import USUAL_MAX_ERROR
from sureset.certification.thresholds import (
    Cuts,
    certified_cuts,
    fewest_rows,
    most_losses,
    passes,
    prospects,
)

_AMPLE = 10  # times the fewest rows that can pass
_FAR_OVER = 3  # times the limit
_FEWEST_GUIDING = 200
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
        if asked is None and spec.review_cost is None:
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
            for stratum, given in zip(inputs.strata, counts, strict=True)
            for group in _groups(inputs, given, limits)
        ]
        if not (inputs.guide and spec.simultaneous and asked is not None and promises[1:]):
            return promises
        return [
            replace(promise, chance=(promise.chance or 0) * _need(promise, guide, spec.strictness))
            for promise, guide in zip(promises, guide_cuts(inputs, promises), strict=True)
        ]

    def certify(
        self, inputs: RuleInputs, planned: Sequence[Certificate], held: Bools
    ) -> list[Certificate]:
        promises, rows, costs = self.among(planned), inputs.evidence, Costs.of(inputs)
        groups = inputs.members(promises, np.where(rows.eligible, rows.proposals.answers, -1))
        certificates = []
        for promise, group, guiding in zip(
            promises, groups, _guiding(inputs, promises), strict=True
        ):
            cuts = _cuts(rows, _counted(rows, group, held, is_pool=len(promise.answers) > 1))
            if not promise.rows:
                certificates.append(replace(promise, reason=NO_ROWS))
            elif costs and promise.limit == 1:
                certificates.append(costs.bounded(promise, cuts, group, guiding))
            else:
                guide = None
                if (other := inputs.guide) is not None:
                    guide = _cuts(other, _counted(other, guiding, ~other.eligible), len(guiding))
                savings = costs.savings(rows, group, cuts.confidence) if costs else None
                # Between two classes, whatever holds rows back does so by raising the threshold.
                floor = -math.inf
                if len(inputs.answers) == 2 and len(promise.answers) == 1:
                    floor = rows.proposals.confidence[group[held[group]]].max(initial=floor)
                certificates.append(_tested(inputs, promise, cuts, guide, savings, floor))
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
            more = "More labelled rows would hardly help: that takes a better model."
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
        most = most_losses(promise.rows + 1, limit, promise.chance or 0)
        if 0 <= most < len(wrong):
            wrong = wrong[confidence >= np.sort(confidence)[-most - 1]]
        is_reached[wrong] = most >= 0
    return is_reached


def _groups(inputs: RuleInputs, given: Ints, limits: Floats) -> Iterator[Ints]:
    """The answers that share each promise."""
    spec, guide = inputs.spec, inputs.guide
    is_own = np.full(len(limits), spec.per_class is not False)
    asked = spec.max_error
    is_free = spec.per_class == "auto" and not isinstance(asked, Mapping)
    # Each of two answers has its own price, and so needs its own threshold.
    if is_free and not (spec.review_cost is not None and len(limits) == 2):
        limit = USUAL_MAX_ERROR if asked is None else limits[0]
        expected: Floats | Ints = given
        if guide and len(guide) >= _FEWEST_GUIDING and inputs.strata == [None]:
            shares = np.bincount(guide.proposals.answers, minlength=len(given)) / len(guide)
            expected = shares * given.sum()
        is_own = expected >= _AMPLE * fewest_rows(limit, 1 - spec.assurance)
        if guide and asked is not None:
            is_own |= _far_over(guide, ~is_own, limit)
    yield from np.flatnonzero(is_own & (limits > 0))[:, None]
    if not is_own.all():
        yield np.flatnonzero(~is_own)


def _far_over(guide: LabelledProposals, is_pooled: Bools, limit: float) -> Bools:
    """The classes that the guide shows to be far over the limit, at their pool's threshold."""
    answers, confidence = guide.proposals.answers, guide.proposals.confidence
    rows = is_pooled[answers]
    cuts = Cuts.of(confidence[rows], guide.wrong[rows])
    rows &= confidence >= cuts.confidence[cuts.wrong <= limit * cuts.rows].min(initial=np.inf)
    accepted, right = (
        np.bincount(answers[kept], minlength=len(is_pooled)) for kept in (rows, rows & ~guide.wrong)
    )
    least = 1 - upper_bound(right, accepted, 0.05 / max(is_pooled.sum(), 1))
    return np.asarray(least > _FAR_OVER * limit)


def _guiding(inputs: RuleInputs, promises: Sequence[Certificate]) -> list[Ints]:
    """The guide's rows for each promise. It has no strata, so it serves each of them whole."""
    answers = inputs.guide.proposals.answers if inputs.guide else np.empty(0, np.int64)
    given = rows_by(answers, len(inputs.answers))
    return [np.concatenate([given[column] for column in promise.answers]) for promise in promises]


def guide_cuts(inputs: RuleInputs, promises: Sequence[Certificate]) -> list[Cuts]:
    assert inputs.guide is not None
    return [_cuts(inputs.guide, group) for group in _guiding(inputs, promises)]


def _cuts(rows: LabelledProposals, group: Ints, size: int = 0) -> Cuts:
    return Cuts.of(rows.proposals.confidence[group], rows.wrong[group], size)


def _need(promise: Certificate, guide: Cuts, strictness: float) -> float:
    """How much of a share of the risk a promise can use: little, if its fate is plain anyway."""
    if guide.size < _FEWEST_GUIDING:
        return 1.0
    limit, chance = promise.limit * strictness, promise.chance or 0
    is_sure = prospects(guide, promise.rows, limit, chance * _LITTLE**2)[1][-1] > 1 - _UNLIKELY
    is_lost = prospects(guide, promise.rows, limit, chance)[1].max() < _UNLIKELY
    return _LITTLE if is_sure or is_lost else 1.0


def _counted(rows: LabelledProposals, group: Ints, held: Bools, *, is_pool: bool = False) -> Ints:
    """The rows that the test counts: every wrong one, but no right one that is held back anyway.

    A class with no calibration row is never accepted, so in a pool the first right row of each
    class is spent on letting that class in.
    """
    is_wrong = rows.wrong[group]
    if not is_pool:
        return np.asarray(group[is_wrong | ~held[group]])
    right = group[~is_wrong & ~held[group]]
    answers, confidence = rows.proposals.answers[right], rows.proposals.confidence[right]
    highest = np.full(answers.max(initial=0) + 1, -np.inf)
    np.maximum.at(highest, answers, confidence)
    tops = np.flatnonzero(confidence == highest[answers])
    right = np.delete(right, tops[np.unique(answers[tops], return_index=True)[1]])
    return np.append(group[is_wrong], right)


def _tested(
    inputs: RuleInputs,
    promise: Certificate,
    cuts: Cuts,
    guide: Cuts | None,
    savings: Floats | None,
    floor: float,
) -> Certificate:
    """With the lowest certified threshold, or the one that saves the most."""
    limit, chance = promise.limit * inputs.spec.strictness, promise.chance or 0
    passed = np.flatnonzero(certified_cuts(cuts, promise.rows, limit, chance, guide, floor))
    if len(passed):
        at = passed[-1] if savings is None else passed[savings[passed].argmax()]
        if savings is not None and savings[at] <= 0:
            return promise
        counted, lost = int(cuts.rows[at]), int(cuts.wrong[at])
        return replace(promise, threshold=cuts.threshold(at), counted=counted, wrong=lost)
    looser = (share / 100 for share in _ROUND_ERRORS if share / 100 > limit)
    certifiable = (
        error for error in looser if certified_cuts(cuts, promise.rows, error, chance).any()
    )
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
        certifiable_error=next(certifiable, None),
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
