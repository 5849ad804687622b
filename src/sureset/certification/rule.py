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
from sureset.certification.missed import MissedRisk, chance_of_a_ceiling
from sureset.certification.pools import settled
from sureset.certification.proposals import Proposals
from sureset.certification.risk import (
    Certificate,
    Gates,
    Restraints,
    Risk,
    RuleInputs,
    promise_table,
)
from sureset.certification.spec import RuleSpec
from sureset.certification.thresholds import fewest_rows
from sureset.certification.workload import within_workload

_MISSED, _ERROR = MissedRisk(), ErrorRisk()
RISKS: dict[str, Risk] = {risk.name: risk for risk in (_MISSED, _ERROR)}


ACCEPTED = -1
NO_RULE = "no certified rule for this class"
UNLIMITED = "no limit covers rows accepted as this class"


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
    floors: tuple[float, ...] = ()
    """The confidence that each answer needs, whatever the certificates say, if any are set."""
    obeys_sets: bool = True
    """Whether a row whose set rules its answer out goes to review, as before format version 3."""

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
            and all(at in range(self.answers) for at in self.withheld)
            and len(self.floors) in (0, self.answers)
            and all(floor < math.inf for floor in self.floors),
            "The certificates don't fit the rule.",
        )

    @cached_property
    def is_by_stratum(self) -> bool:
        return any(promise.stratum is not None for promise in self.certificates)

    @cached_property
    def gates(self) -> Gates:
        shape = self.strata + 1, self.answers
        gates = Gates(np.full(shape, -math.inf), np.full(shape, math.inf))
        gates.thresholds[:] = self.floors or -math.inf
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
    tested = [settled(inputs) for inputs in all_inputs]
    cases = zip(all_inputs, tested, planned(tested), strict=True)
    if all_inputs[0].spec.max_review is None:
        return [_certified(*case) for case in cases]
    return [
        Rule(
            len(inputs.answers),
            len(inputs.proposer.calibration.stratum_names),
            tuple(within_workload(inputs, plan, len(tested))),
            obeys_sets=False,
        )
        for _, inputs, plan in cases
    ]


def planned(all_inputs: Sequence[RuleInputs]) -> list[list[Certificate]]:
    """Each rule's promises, with the chance that each may take. Its pools must be settled."""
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


def _certified(whole: RuleInputs, inputs: RuleInputs, plan: Sequence[Certificate]) -> Rule:
    """The caps come first, since the tests of error must allow for them."""
    rows, answers, errors = inputs.evidence, len(inputs.answers), _ERROR.among(plan)
    absent = (whole.true_counts.sum(axis=0) == 0) & (answers > 1)
    is_asked = np.isin(range(answers), [column for promise in errors for column in promise.answers])
    withheld = dict.fromkeys(np.flatnonzero(absent | (~is_asked & bool(errors))).tolist(), NO_RULE)
    strata = len(inputs.proposer.calibration.stratum_names)
    empty = Rule(answers, strata, (), obeys_sets=False)
    caps, early = _MISSED.certify(inputs, plan)
    capped = replace(empty, certificates=tuple(caps))
    if not errors:
        # A limit on missed rows says nothing of the rows that are accepted as that class.
        limited = {promise.answers[0] for promise in caps}
        withheld |= dict.fromkeys(limited if len(limited) < answers else (), UNLIMITED)
        return replace(capped, withheld=withheld, floors=(inputs.proposer.even_odds,) * answers)

    def tested(rule: Rule, restraints: Restraints) -> Rule:
        made = _ERROR.certify(inputs, plan, restraints)
        return replace(
            rule, certificates=(*rule.certificates, *made), withheld=withheld, floors=inputs.floors
        )

    def automated(rule: Rule) -> float:
        return float(np.mean((rule.stops(rows.proposals) < 0) & whole.evidence.eligible))

    is_stopped = capped.stops(rows.proposals) >= 0
    is_over = is_stopped & (
        rows.proposals.confidence
        >= capped.gates.thresholds[rows.proposals.strata, rows.proposals.answers]
    )
    uncredited, doubt = (early | is_over) & ~rows.wrong, chance_of_a_ceiling(inputs, plan)
    rule = tested(
        capped, Restraints(capped.gates, expected_caps(inputs), uncredited, absent, doubt)
    )
    if not (is_stopped & rows.eligible).any():
        return rule
    lifted = Restraints(empty.gates, empty.gates.thresholds[0], np.zeros_like(early), absent)
    share = automated(tested(empty, lifted))
    return replace(rule, uncapped=share) if share > automated(rule) else rule


def expected_caps(inputs: RuleInputs) -> Floats:
    """Where the caps would put the thresholds of two answers, going by the guide alone."""
    caps: list[Certificate] = []
    if inputs.guide_rows and len(inputs.answers) == 2:
        spec = replace(inputs.spec, per_stratum=False)
        guiding = settled(RuleInputs(inputs.proposer, spec, inputs.guide_rows, inputs.guide))
        caps = _MISSED.certify(guiding, planned([guiding])[0])[0]
    return np.asarray(Rule(len(inputs.answers), 0, tuple(caps)).gates.thresholds[0])
