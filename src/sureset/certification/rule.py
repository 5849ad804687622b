"""A rule: the promises that it makes, and the gates that a row must pass to be accepted."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Bools, Floats, Ints, check_count, frozen
from sureset._base.parallel import kernel
from sureset.certification.error import ErrorRisk
from sureset.certification.missed import MissedRisk
from sureset.certification.proposals import Proposals
from sureset.certification.risk import Certificate, Gates, Risk, RuleInputs, promise_table
from sureset.certification.spec import RuleSpec
from sureset.certification.thresholds import fewest_rows

# In the order that they are certified. Error comes last, since it must allow for all the others.
RISKS: dict[str, Risk] = {risk.name: risk for risk in (MissedRisk(), ErrorRisk())}


ACCEPTED = -1
NO_RULE = "no certified rule for this class"


@dataclass(frozen=True, eq=False)
class Rule:
    """It knows answers and strata only by their places, and nothing of any task."""

    answers: int
    strata: int
    """How many strata calibration had, or 0. The next place is for any that it never saw."""
    certificates: tuple[Certificate, ...]
    withheld: dict[int, str] = field(default_factory=dict)
    """The answers that are never accepted, whatever the certificates say, and why."""
    uncapped: float | None = None
    """The share of the calibration rows that `max_error` alone would accept, if that is more."""

    def __post_init__(self) -> None:
        check_count(self.answers, "answers")
        check_count(self.strata, "strata", least=0)
        require(
            all(
                promise.risk in RISKS
                and max(promise.answers) < self.answers
                and (promise.stratum is None or promise.stratum < self.strata)
                for promise in self.certificates
            )
            and all(at in range(self.answers) for at in self.withheld),
            "The certificates don't fit the rule.",
        )

    @cached_property
    def is_by_stratum(self) -> bool:
        return any(promise.stratum is not None for promise in self.certificates)

    @cached_property
    def gates(self) -> Gates:
        shape = self.strata + 1, self.answers
        gates = Gates(np.full(shape, -math.inf), np.full(shape, math.inf))
        for promise in self.certificates:
            RISKS[promise.risk].close(gates, promise)
        gates.thresholds[:, list(self.withheld)] = math.inf
        if self.is_by_stratum:
            gates.thresholds[-1] = math.inf
        return Gates(frozen(gates.thresholds), frozen(gates.ceilings))

    @cached_property
    def _capped(self) -> Ints:
        return np.flatnonzero(np.isfinite(self.gates.ceilings).any(axis=0))

    def stops(self, proposals: Proposals, codes: Ints | None = None) -> Ints:
        """The code of the first gate that stops each row, or -1.

        `codes` has one for each of the flattened thresholds, and then for each of the ceilings.
        """
        gates, strata, capped = self.gates, proposals.strata, self._capped
        codes = np.zeros(2 * gates.thresholds.size, np.int64) if codes is None else codes
        stops = _below(proposals.answers, proposals.confidence, strata, gates.thresholds, codes)
        if len(capped):
            ceilings = gates.ceilings[:, capped][strata if self.strata else 0]
            is_over = proposals.output[:, capped].astype(np.float32) > ceilings
            is_over &= proposals.answers[:, None] != capped
            rows = np.flatnonzero(is_over.any(axis=1) & (stops < 0))
            columns = capped[is_over[rows].argmax(axis=1)]
            stops[rows] = codes[gates.thresholds.size + strata[rows] * self.answers + columns]
        return stops

    def trials(
        self, answers: Ints, strata: Ints, accepted: Bools, truth: Ints
    ) -> Iterator[tuple[str, Ints]]:
        """For each risk, the certificate that each row is a trial of, or -1.

        A trial is lost if the row is accepted and its answer is not the truth.
        """
        for name, table in self._tables.items():
            yield name, table[strata, RISKS[name].trials(answers, accepted, truth)]

    def certificate_of(self, risk: str) -> Ints:
        """The place of this risk's certificate for each stratum and answer, or -1."""
        return self._tables.get(risk, np.full((self.strata + 1, self.answers + 1), -1))[:, :-1]

    @cached_property
    def _tables(self) -> dict[str, Ints]:
        tables = {}
        for name in dict.fromkeys(promise.risk for promise in self.certificates):
            places = [
                at
                for at, promise in enumerate(self.certificates)
                if promise.risk == name and promise.is_promised
            ]
            promises = [self.certificates[at] for at in places]
            table = promise_table(promises, (self.strata + 1, self.answers))
            tables[name] = np.array([*places, -1])[table]
        return tables


@kernel
def _below(
    answers: Ints, confidence: Floats, strata: Ints, thresholds: Floats, codes: Ints
) -> Ints:
    stops = np.empty(len(answers), np.int64)
    for row in range(len(answers)):
        code = codes[strata[row] * thresholds.shape[1] + answers[row]]
        stops[row] = (confidence[row] < thresholds[strata[row], answers[row]]) * (code + 1) - 1
    return stops


def certified_rules(all_inputs: Sequence[RuleInputs]) -> list[Rule]:
    """A rule from each of these. If they are simultaneous, all their promises hold at once."""
    plans = planned(all_inputs)
    return [_certified(inputs, plan) for inputs, plan in zip(all_inputs, plans, strict=True)]


def planned(all_inputs: Sequence[RuleInputs]) -> list[list[Certificate]]:
    """Each rule's promises, with the chance that each may take."""
    plans = [
        [promise for risk in RISKS.values() for promise in risk.plan(inputs)]
        for inputs in all_inputs
    ]
    spec = all_inputs[0].spec
    if not spec.simultaneous:
        return plans
    tested = [promise for plan in plans for promise in plan if promise.chance is not None]
    # Each risk has a fixed part, since each one's proof is given its own counts only.
    names = {promise.risk for promise in tested}
    part = (1 - spec.assurance) / max(len(names), 1)
    chances = {name: iter(_shared(RISKS[name].among(tested), part, spec)) for name in names}
    return [
        [
            replace(promise, chance=promise.chance and next(chances[promise.risk]))
            for promise in plan
        ]
        for plan in plans
    ]


def _shared(promises: Sequence[Certificate], total: float, spec: RuleSpec) -> list[float]:
    """Share a chance out, in proportion to what each promise asked for.

    A promise with too few rows to pass can't be broken, and takes no share. So the largest ones
    are let in for as long as the newest could pass, and the rest keep a chance that is too small.
    """
    asked = np.array([promise.chance for promise in promises], np.float64)
    order = np.argsort([-promise.rows * promise.limit for promise in promises], kind="stable")
    chances = total * asked[order] / asked[order].cumsum()
    could_pass = [
        promises[at].rows >= fewest_rows(promises[at].limit * spec.strictness, chance)
        for at, chance in zip(order, chances, strict=True)
    ]
    taking = order[: 1 + np.flatnonzero(could_pass).max(initial=0)]
    shares = np.empty(len(asked))
    shares[order], shares[taking] = chances, total * asked[taking] / asked[taking].sum()
    return list(shares.tolist())


def _certified(inputs: RuleInputs, plan: Sequence[Certificate]) -> Rule:
    rows, answers, error = inputs.evidence, len(inputs.answers), RISKS["error"]
    is_known = inputs.true_counts.any(axis=0) | (answers == 1)
    if asked := [column for promise in error.among(plan) for column in promise.answers]:
        is_known &= np.isin(range(answers), asked)
    withheld = dict.fromkeys(np.flatnonzero(~is_known).tolist(), NO_RULE)
    empty = Rule(answers, len(inputs.proposer.calibration.stratum_names), (), withheld)
    alpha, barred = inputs.spec.set_level, ~rows.eligible
    if alpha and (outside := inputs.proposer.outside_set(rows.proposals, alpha)) is not None:
        barred = barred | outside
    *others, _ = RISKS.values()
    rule, held = _held_back(inputs, plan, others, empty, barred)
    # Lifting the cap leaves the sets their say only if their level was given.
    barred = barred if inputs.spec.alpha else ~rows.eligible
    is_capped = (held != barred).any()
    rule, held = _held_back(_guided(inputs, others), plan, [error], rule, held)
    if not (asked and is_capped):
        return rule
    share = float(np.mean(~_held_back(inputs, plan, [error], empty, barred)[1]))
    return replace(rule, uncapped=share) if share > np.mean(~held) else rule


def _held_back(
    inputs: RuleInputs, plan: Sequence[Certificate], risks: Sequence[Risk], rule: Rule, held: Bools
) -> tuple[Rule, Bools]:
    """The rule with these risks certified too, and the calibration rows that it holds back."""
    for risk in risks:
        rule = replace(rule, certificates=(*rule.certificates, *risk.certify(inputs, plan, held)))
        held = held | (rule.stops(inputs.evidence.proposals) >= 0)
    return rule, held


def _guided(inputs: RuleInputs, risks: Sequence[Risk]) -> RuleInputs:
    """With the guide's rows held back as these risks would do, going by those rows alone."""
    if inputs.guide is None:
        return inputs
    guiding = RuleInputs(inputs.proposer, replace(inputs.spec, per_stratum=False), inputs.guide)
    empty = Rule(len(inputs.answers), len(inputs.proposer.calibration.stratum_names), ())
    held = _held_back(guiding, planned([guiding])[0], risks, empty, ~inputs.guide.eligible)[1]
    return replace(inputs, guide=replace(inputs.guide, eligible=~held))
