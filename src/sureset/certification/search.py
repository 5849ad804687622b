"""The search for one promise's threshold among the calibration rows, or for why it has none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sureset._base.inputs import Bools, Ints
from sureset.certification.costs import Costs
from sureset.certification.proposals import LabelledProposals, rows_by
from sureset.certification.risk import (
    LUCK,
    TIES,
    TOO_FEW_ROWS,
    TOO_MANY_ERRORS,
    UNDECIDED,
    Certificate,
    Gates,
    Restraints,
    RuleInputs,
)
from sureset.certification.thresholds import (
    Cuts,
    certified_cuts,
    fewest_rows,
    passes,
)

_AGAINST_LUCK = 0.01  # of a promise's chance
_RESERVE = 0.01  # of a pool's chance, for each of its two classes alone
_PLAINLY_WORSE, _LUCKY_ROWS, _BETTER_THAN_EVEN = 3, 2, 0.4
_ROUND_ERRORS = (0.1, 0.2, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)
_MANY_TIED, _LOOKS = 0.2, 200


def guiding_rows(inputs: RuleInputs, promises: Sequence[Certificate]) -> list[Ints]:
    """The guide's rows for each promise. It has no strata, so it serves each of them whole."""
    guide = inputs.guide_rows
    answers = np.empty(0, np.int64)
    if guide:
        answers = np.where(inputs.is_let_in(guide.proposals), guide.proposals.answers, -1)
    given = rows_by(answers, len(inputs.answers))
    return [np.concatenate([given[column] for column in promise.answers]) for promise in promises]


def cuts_of(rows: LabelledProposals, group: Ints, size: int = 0) -> Cuts:
    return Cuts.of(rows.proposals.confidence[group], rows.wrong[group], size)


def _floor(gates: Gates, promise: Certificate) -> float:
    """What the caps ask of a promise's threshold. A pool has one, so the highest of any answer."""
    return float(gates.thresholds[promise._strata, list(promise.answers)].max())


@dataclass(frozen=True, eq=False)
class _Tests:
    """One promise's rows, as the caps leave them to be tested."""

    rows: int
    cuts: Cuts
    floor: float
    uncredited: Ints
    is_plain: bool
    doubt: float

    @classmethod
    def of(
        cls, rows: LabelledProposals, promise: Certificate, group: Ints, restraints: Restraints
    ) -> Self:
        cuts, answers = cuts_of(rows, group), list(promise.answers)
        spent = np.sort(rows.proposals.confidence[group[restraints.uncredited[group]]])
        uncredited = len(spent) - spent.searchsorted(cuts.confidence)
        is_gated = np.isfinite(restraints.gates.ceilings[promise._strata].min(axis=0))
        is_gated[answers] = (is_gated | restraints.absent)[answers] & (len(answers) > 1)
        floor = _floor(restraints.gates, promise)
        return cls(promise.rows, cuts, floor, uncredited, not is_gated.any(), restraints.doubt)

    def passed(self, limit: float, chance: float, guide: Cuts | None = None) -> Bools:
        return certified_cuts(
            self.cuts,
            self.rows,
            limit,
            chance,
            guide,
            floor=self.floor,
            uncredited=self.uncredited,
            is_plain=self.is_plain,
            doubt=self.doubt,
        )

    def at(self, promise: Certificate, cut: int, threshold: float) -> Certificate:
        counted, lost = int(self.cuts.rows[cut] - self.uncredited[cut]), int(self.cuts.wrong[cut])
        return replace(promise, threshold=threshold, counted=counted, wrong=lost)


def _counted(rows: LabelledProposals, group: Ints, floor: float, restraints: Restraints) -> Cuts:
    """Every wrong row, and the right ones that no cap holds back."""
    is_held = restraints.uncredited[group] | (rows.proposals.confidence[group] < floor)
    return cuts_of(rows, group[rows.wrong[group] | ~is_held])


def cheapest(
    costs: Costs, promise: Certificate, group: Ints, guiding: Ints, restraints: Restraints
) -> Certificate:
    """With the threshold that costs the least, and a limit that it is certified at."""
    rows, floor = costs.inputs.evidence, _floor(restraints.gates, promise)
    bounded = costs.bounded(promise, _counted(rows, group, floor, restraints), group, guiding)
    if not costs.inputs.spec.certifies_missed:
        return bounded
    # Calibration set the cap, so the bound must hold at every threshold, and with any ceiling.
    tests, threshold = _Tests.of(rows, promise, group, restraints), max(bounded.threshold, floor)
    if (cut := np.count_nonzero(tests.cuts.confidence >= threshold) - 1) < 0:
        return promise
    chance, limits = (promise.chance or 0) / len(_ROUND_ERRORS), np.divide(_ROUND_ERRORS, 100)
    limit = next((one for one in limits.tolist() if tests.passed(one, chance)[cut]), 1.0)
    return tests.at(replace(promise, limit=limit), int(cut), threshold)


def may_part(inputs: RuleInputs, promise: Certificate) -> bool:
    """Among more classes, the caps rest on the pool, so it must stay whole."""
    is_pair = len(promise.answers) == len(inputs.answers) == 2 and inputs.spec.per_class == "auto"
    return is_pair and promise.rows >= fewest_rows(promise.limit, (promise.chance or 0) * _RESERVE)


def tested_or_parted(
    inputs: RuleInputs, pool: Certificate, group: Ints, guiding: Ints, restraints: Restraints
) -> list[Certificate]:
    """Where a pool of two fails, as after a drift, one class may be plainly sound by itself."""
    chance, answers = pool.chance or 0, inputs.evidence.proposals.answers[group]
    whole = replace(pool, chance=chance * (1 - 2 * _RESERVE))
    whole = tested(inputs, whole, group, guiding, restraints)
    if not whole.reason:
        return [whole]
    parts = []
    for column in pool.answers:
        own = group[answers == column]
        part = replace(pool, answers=(column,), chance=chance * _RESERVE, rows=len(own))
        if len(own):
            parts.append(tested(inputs, part, own, guiding_rows(inputs, [part])[0], restraints))
    return parts if len(parts) == 2 and any(part.counted for part in parts) else [whole]


def tested(
    inputs: RuleInputs, promise: Certificate, group: Ints, guiding: Ints, restraints: Restraints
) -> Certificate:
    """With the lowest certified threshold, or the one that saves the most."""
    limit, chance = promise.limit * inputs.spec.strictness, promise.chance or 0
    rows, answers, guide = inputs.evidence, list(promise.answers), None
    is_against = False
    if other := inputs.guide_rows:
        is_against = _is_over_everywhere(cuts_of(other, guiding), promise.rows, limit, chance)
        is_kept = other.proposals.confidence[guiding] >= restraints.expected[answers].max()
        guide = cuts_of(other, guiding[is_kept | other.wrong[guiding]], len(guiding))
    tests, costs = _Tests.of(rows, promise, group, restraints), Costs.of(inputs)
    cuts = tests.cuts
    if not costs:
        likelier = _likelier_right(cuts, inputs.proposer.even_odds)
        tests = replace(tests, floor=max(tests.floor, likelier))
    passed = np.flatnonzero(tests.passed(limit, chance * _AGAINST_LUCK**is_against, guide))
    if len(passed):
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
        return tests.at(promise, at, max(cuts.threshold(at), tests.floor))
    if is_against and tests.passed(limit, chance, guide).any():
        return replace(promise, reason=LUCK)
    looser = (share / 100 for share in _ROUND_ERRORS if share / 100 > limit)
    certifiable = next((error for error in looser if tests.passed(error, chance).any()), None)
    failed = _failed(inputs, promise, _counted(rows, group, tests.floor, restraints))
    return replace(failed, certifiable_error=certifiable)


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
