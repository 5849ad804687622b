"""`max_error`: the share of accepted rows that are wrong."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sureset._base.display import amount, level, percent
from sureset._base.errors import listing
from sureset._base.inputs import Bools, Floats, Ints
from sureset.certification.costs import Costs
from sureset.certification.pools import FEWEST_GUIDING
from sureset.certification.risk import (
    LUCK,
    NO_ROWS,
    TIES,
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
from sureset.certification.search import (
    cheapest,
    cuts_of,
    guiding_rows,
    may_part,
    tested,
    tested_or_parted,
)
from sureset.certification.thresholds import (
    Cuts,
    fewest_rows,
    most_losses,
    prospects,
)

_LITTLE, _UNLIKELY = 0.1, 0.03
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
            promises, groups, guiding_rows(inputs, promises), strict=True
        ):
            if not promise.rows:
                certificates.append(replace(promise, reason=NO_ROWS))
            elif costs and promise.limit == 1:
                certificates.append(cheapest(costs, promise, group, guiding, restraints))
            elif may_part(inputs, promise):
                certificates += tested_or_parted(inputs, promise, group, guiding, restraints)
            else:
                certificates.append(tested(inputs, promise, group, guiding, restraints))
        return certificates

    def close(self, gates: Gates, certificate: Certificate) -> None:
        at = certificate._strata, list(certificate.answers)
        gates.thresholds[at] = np.maximum(gates.thresholds[at], certificate.threshold)

    def promised(self, certificates: Sequence[Certificate], wording: Wording) -> str:
        made = [promise for promise in certificates if wording.rates[promise][1]]
        if not made:
            return ""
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
            which = listing(pooled, _NAMED) if len(pooled) < classes else f"All {classes:,} classes"
            which = "Both classes" if classes == 2 else which
            shared = f" {which} share that one promise, so a single class can be worse."
        shared += _worst_in_pool(made, wording)
        strata = "" if made[0].stratum is None else " in each stratum"
        most = f"{limit_range(made)} of {scope}"
        if len({promise.limit for promise in made}) > 1 and len(made) == len(alone) <= _NAMED:
            pairs = zip(made, alone, strict=True)
            most = " and ".join(
                f"{level(promise.limit)} of those accepted as {k!r}" for promise, k in pairs
            )
        return f"{wording.assured}, at most {most} are wrong{strata}.{shared}"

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
        whose = f"{its.title()} {rows:,} tested rows"
        if reason == TIES:
            why = (
                f"Many of {its} {rows:,} rows tie at the highest confidence, wrong ones among "
                f"them, so no threshold can tell those apart. {wording.proposer.tie_advice}"
            )
        elif rows < least:
            why = f"Certifying {target} takes at least {least:,} rows, and has {rows:,} to go on."
        elif reason == UNDECIDED:
            why = f"{whose} are too few, or too often wrong, to certify {target}."
        else:
            why = f"{whose} are too often wrong to certify {target}."
        could = "No error rate up to 50% could be certified."
        if (looser := certificate.certifiable_error) is not None:
            could = f"Fresh rows like them might certify a limit of {level(looser)}."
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
    # A pool that parts may reach further. Its cap only raises thresholds, so this costs no row.
    if not promises or any(may_part(inputs, promise) for promise in promises):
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
    # A few classes are all in the summary's table, which this must agree with.
    worst = max(rates, key=lambda at: rates[at].low if len(pooled) > _NAMED else rates[at].value)
    large = " that is as large" * any(rate.value > rates[worst].value for rate in rates.values())
    return (
        f" In calibration, {wording.proposer.answers[worst]!r} had {percent(rates[worst].value)} "
        f"of its {amount(rates[worst].rows, 'accepted row')} wrong, and no class{large} did worse."
    )


def guide_cuts(inputs: RuleInputs, promises: Sequence[Certificate]) -> list[Cuts]:
    assert inputs.guide is not None
    return [cuts_of(inputs.guide.rows, group) for group in guiding_rows(inputs, promises)]


def _need(promise: Certificate, guide: Cuts, strictness: float) -> float:
    """How much of a share of the risk a promise can use: little, if its fate is plain anyway."""
    if guide.size < FEWEST_GUIDING:
        return 1.0
    limit, chance = promise.limit * strictness, promise.chance or 0
    is_sure = prospects(guide, promise.rows, limit, chance * _LITTLE**2)[1][-1] > 1 - _UNLIKELY
    is_lost = prospects(guide, promise.rows, limit, chance)[1].max() < _UNLIKELY
    return _LITTLE if is_sure or is_lost else 1.0
