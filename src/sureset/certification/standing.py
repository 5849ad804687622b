"""Do a rule's certificates still apply to a batch, going by its class mix?

The cap on missed rows holds under any mix. The error of accepted rows does not: when a class
becomes rarer, more of the rows accepted as that class are really of the others.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, level
from sureset._base.errors import listing, warn
from sureset._base.frames import Frame
from sureset._base.inputs import Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.rates import Counts, Rate, upper_bound
from sureset.certification.decisions import Decisions
from sureset.certification.row_policy import RowPolicy
from sureset.certification.tasks.classes import ClassProposer
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.label_sets import LabelAnswers
from sureset.conformal.sets import PredictionSets
from sureset.conformal.shift.class_mix import (
    LAPSE_FALSE_ALARM_RATE,
    BatchCounts,
    ClassMix,
    PredictionCells,
)
from sureset.conformal.shift.reweighting import RateQuery, reweight
from sureset.evaluation.singletons import SingletonError, singleton_error_from

LAPSED = "the class mix has changed, so the certificate has lapsed"
UNLIKE = "no class mix explains this batch, so the certificate has lapsed"
FEWEST_ROWS = 10  # a smaller batch says too little of its mix to be worth the time
# A certified threshold sits at the edge of its limit, so the slightest move would tip it over.
_SLIGHT_RISE = 1.2


@dataclass(frozen=True)
class ClassStanding:
    """Whether the certificate `applies` to one label, and its estimated `error` in this batch."""

    applies: bool
    max_error: float
    error: Rate


@dataclass(frozen=True, repr=False, eq=False)
class CertificateStanding(Result):
    """Whether the class mix has moved so far that a certificate no longer applies.

    Attributes
    ----------
    applies : bool
    explains_batch : bool
        False if no mix of the classes would give the batch's predictions.
    by_predicted : dict of ClassStanding
        The labels that the rule accepts, where the mix has moved.
    strata : tuple
        The strata in which a certificate has lapsed.
    class_mix : ClassMix or None
        None where the batch is within noise of the calibration rows.
    """

    applies: bool
    explains_batch: bool
    by_predicted: dict[Label, ClassStanding]
    strata: tuple[Label, ...]
    class_mix: ClassMix | None
    _lapsed: Bools
    _errors: Floats | None

    @property
    def lapsed(self) -> Bools:
        """By stratum and label, the decisions that are no longer certified."""
        return self._lapsed

    @property
    def reason(self) -> str:
        return LAPSED if self.explains_batch else UNLIKE

    @property
    def errors(self) -> Floats | None:
        """By stratum and label, the decisions' estimated error, if the mix has moved."""
        return self._errors

    def _notice(self, is_allowed: bool) -> str:
        """What has happened, what was done about it, and what to do next."""
        done = "Those rows go to review; allow_drift=True (--allow-drift) would accept them anyway."
        if is_allowed:
            done = "Drift is allowed, so those rows are accepted anyway, with no promise."
        return f"{self._cause} {done} To get a certificate back, label such rows and recalibrate."

    @property
    def _cause(self) -> str:
        where = f" in the stratum {listing(self.strata)}" if self.strata else ""
        if not self.explains_batch:
            return (
                f"No class mix explains the predictions for this batch{where}, so its rows are "
                "unlike the calibration rows (as the model's own training rows would be), and the "
                "certificate no longer applies."
            )
        names = [name for name, one in self.by_predicted.items() if not one.applies]
        return (
            "The class mix has moved so far that the certificate no longer applies to rows "
            f"accepted as {listing(names)}{where}."
        )

    def _columns(self) -> Frame:
        return columns_of([{"label": name, **vars(one)} for name, one in self.by_predicted.items()])

    def _blocks(self) -> list[Block]:
        if self.class_mix is None or not self.class_mix.has_moved:
            return ["Nothing in the batch's class mix speaks against the certificate."]
        if self.applies:
            return ["The class mix has moved, but not so as to undo the certificate."]
        return [self._cause, *self._details()]

    def _details(self) -> list[Block]:
        rows = [
            (str(name), level(one.max_error), str(one.error), "yes" if one.applies else "no")
            for name, one in sorted(self.by_predicted.items(), key=lambda item: item[1].applies)
        ]
        header = ("accepted as", "limit", "estimated error now", "still certified")
        return [Table("", header, rows)] if self.explains_batch else []


class LabelPolicies(Protocol):
    """A rule for each of several labels."""

    @property
    def by_label(self) -> Mapping[Label, RowPolicy]: ...


Decided = TypeVar("Decided", bound=Decisions | LabelAnswers)


@dataclass(frozen=True, eq=False)
class MixCounts(Counts):
    """All that is needed of a batch to judge its class mix. Chunks add with `+`."""

    every: BatchCounts | None = None
    """All the rows, where each has one class."""
    eligible: Ints | None = None
    """The rows that a rule could accept: by label, by stratum and by cell."""

    @classmethod
    def of(cls, decisions: Decisions | LabelAnswers) -> Self:
        if isinstance(decisions, LabelAnswers):
            return cls(None, np.array([_by_cell(part)[1] for part in parts_of(decisions)]))
        if not isinstance(decisions.policy.proposer, ClassProposer):
            return cls()
        every, eligible = _by_cell(decisions)
        return cls(every, eligible[None])


@dataclass(frozen=True, eq=False)
class MixJudgement:
    """What a whole batch's class mix does to its certificates, and to its estimates of error."""

    calibration: object
    policy: RowPolicy | LabelPolicies | None
    counts: MixCounts
    alpha: float | None
    allow_drift: bool

    @cached_property
    def standings(self) -> dict[Label | None, CertificateStanding]:
        """By label, or under None where a row has one class."""
        if self.policy is None or self.counts.eligible is None:
            return {}
        rules: Mapping[Any, RowPolicy]
        rules = {None: self.policy} if isinstance(self.policy, RowPolicy) else self.policy.by_label
        pairs = zip(rules.items(), self.counts.eligible, strict=True)
        return {label: certificate_standing(rule, counts) for (label, rule), counts in pairs}

    @cached_property
    def notices(self) -> dict[Label | None, str]:
        """What the user must be told of each rule that has lapsed."""
        return {
            label: ("" if label is None else f"For the label {label!r}: ")
            + standing._notice(self.allow_drift)
            for label, standing in self.standings.items()
            if not standing.applies
        }

    @cached_property
    def estimate(self) -> SingletonError | None:
        """How often this batch's lone labels are wrong."""
        if self.counts.every is None or not self.alpha:
            return None
        assert isinstance(self.calibration, Calibration | CrossCalibration)
        return singleton_error_from(self.calibration, self.alpha, self.counts.every)

    @cached_property
    def has_moved(self) -> bool:
        """Whether any answer differs from what the row would have had on its own."""
        if self.notices or any(one.errors is not None for one in self.standings.values()):
            return True
        if self.counts.every is None or self.counts.every.rows < FEWEST_ROWS:
            return False
        assert isinstance(self.calibration, Calibration | CrossCalibration)
        cells = PredictionCells.of(pooled(self.calibration))
        # The estimate begins with the same test, and costs a hundred times as much.
        if not cells.differ(cells.of_calibration, self.counts.every.cells):
            return False
        mix = self.estimate and self.estimate.class_mix
        return bool(mix and mix.has_moved)

    def lone_errors(self, sets: PredictionSets) -> Floats:
        if not (self.has_moved and self.estimate):
            return sets.promise.errors[sets.lone_columns]
        if sets.promise.assurance is not None:  # the estimate is for the plain sets
            return np.full(len(sets), np.nan)
        by_label = np.round([*map(float, self.estimate.by_predicted.values()), np.nan], 4)
        return by_label[sets.lone_columns]

    def applied(self, decisions: Decided) -> Decided:
        """The decisions, less those whose certificate has lapsed."""
        standings = iter(self.standings.values())

        def revised(part: Decisions) -> Decisions:
            standing = next(standings)
            if not (standing.applies or self.allow_drift):
                lapsed = standing.lapsed[part.strata, part.top_columns]
                part = part.withheld(lapsed, standing.reason)
            return replace(part, _errors=standing.errors, _lone_errors=self.lone_errors)

        return each_part(decisions, revised) if self.standings else decisions


def judged(policy: RowPolicy | LabelPolicies, decisions: Decided, allow_drift: bool) -> Decided:
    """A whole batch's decisions, less those whose certificate has lapsed, and with a warning."""
    if len(decisions) < FEWEST_ROWS:
        return decisions
    first, counts = parts_of(decisions)[0], MixCounts.of(decisions)
    calibration = first.policy.proposer.calibration
    judgement = MixJudgement(calibration, policy, counts, first.alpha, allow_drift)
    for notice in judgement.notices.values():
        warn(notice)
    return judgement.applied(decisions)


def parts_of(decisions: Decisions | LabelAnswers) -> tuple[Decisions, ...]:
    """Each label's decisions, or the only ones."""
    return decisions._parts_of(Decisions) if isinstance(decisions, LabelAnswers) else (decisions,)


def each_part(decisions: Decided, change: Callable[[Decisions], Decisions]) -> Decided:
    parts = tuple(map(change, parts_of(decisions)))
    changed = decisions._with_parts(parts) if isinstance(decisions, LabelAnswers) else parts[0]
    return cast(Decided, changed)


def _by_cell(decisions: Decisions) -> tuple[BatchCounts, Ints]:
    """All the rows, and the eligible ones in each stratum that has its own promises."""
    rule, proposer = decisions.policy.rule, decisions.policy.proposer
    assert isinstance(proposer, ClassProposer)
    cells = PredictionCells.of(proposer.calibration)
    places = cells.place(np.ascontiguousarray(decisions.proposals.output, np.float32))
    every = BatchCounts(cells.count(places))
    if decisions.eligible is None and not rule.is_by_stratum:
        return every, every.cells.reshape(1, -1)
    if rule.is_by_stratum:
        places += decisions.strata * len(cells.merged)
    strata = rule.strata * rule.is_by_stratum + 1
    kept = places if decisions.eligible is None else places[decisions.eligible]
    return every, np.bincount(kept, minlength=strata * len(cells.merged)).reshape(strata, -1)


def certificate_standing(policy: RowPolicy, counts: Ints) -> CertificateStanding:
    """Judge each certificate under the mix of the batch that `counts` describes.

    One lapses when the mix has plainly moved, has raised the odds of an error by more than a fifth,
    and has thereby taken the error's bound over the limit; or when no mix explains the batch. A
    rule by stratum is judged in each stratum, so that a change in their sizes does no harm.
    """
    rule, names, own = policy.rule, policy.class_names, policy.calibration_rows
    lapsed, cells = (
        np.zeros(rule.gates.thresholds.shape, np.bool_),
        PredictionCells.of(policy.calibration),
    )
    places = cells.of_calibration
    if (unknown := policy.calibration.unknown_proba) is not None:
        places = np.append(places, cells.place(unknown))
    found: list[tuple[ClassMix, dict[Label, ClassStanding]]] = []
    estimates: Floats | None = None
    judged = np.flatnonzero(counts[: rule.strata or 1].sum(axis=1) >= FEWEST_ROWS)
    for stratum in judged.tolist():
        is_in = own.proposals.strata == stratum if rule.is_by_stratum else True
        among = np.flatnonzero(own.eligible & is_in)
        known, among = places[among], among[own.truth[among] >= 0]
        batch = BatchCounts(counts[stratum].reshape(cells.count(known).shape))
        is_open = rule.gates.thresholds[stratum] < math.inf
        if is_open.any() and cells.differ(known, batch.cells, LAPSE_FALSE_ALARM_RATE / len(judged)):
            mix, errors, lapses = _judged(policy, stratum, among, batch)
            where = stratum if rule.is_by_stratum else slice(None)
            estimates = policy.errors.copy() if estimates is None else estimates
            lapsed[where], estimates[where] = lapses & is_open, np.round([*map(float, errors)], 4)
            by_label = {
                names[at]: ClassStanding(not lapses[at], float(policy.max_errors[at]), errors[at])
                for at in np.flatnonzero(is_open)
            }
            found.append((mix, by_label))
    # Of several strata, the worst speaks for each label and for the mix.
    standings = sorted(
        (pair for _, by_label in found for pair in by_label.items()),
        key=lambda pair: not pair[1].applies,
    )
    mixes = sorted((mix for mix, _ in found), key=lambda mix: (mix.explains_batch, -mix.has_moved))
    strata = np.flatnonzero(lapsed.any(axis=1)) if rule.is_by_stratum else ()
    return CertificateStanding(
        applies=not lapsed.any(),
        explains_batch=all(mix.explains_batch for mix in mixes),
        by_predicted=dict(standings),
        strata=tuple(policy.calibration.stratum_names[at] for at in strata),
        class_mix=mixes[0] if mixes else None,
        _lapsed=lapsed,
        _errors=estimates if any(mix.has_moved for mix in mixes) else None,
    )


def _judged(
    policy: RowPolicy, stratum: int, among: Ints, batch: BatchCounts
) -> tuple[ClassMix, list[Rate], Bools]:
    """The batch's mix, each label's error under it, and the labels whose certificate lapses."""
    decided, classes = policy.calibration_decisions, len(policy.class_names)
    given = np.where(decided.accepted, decided.top_columns, -1)[among]
    is_wrong, places = (
        policy.calibration_rows.wrong[among],
        policy.rule.certificate_of("error")[stratum],
    )
    is_pooled = np.array([at >= 0 and len(policy.certificates[at].answers) > 1 for at in places])
    alone = RateQuery(given, is_wrong, classes, is_by_label=True)
    together = RateQuery(np.where((given >= 0) & is_pooled[given], 0, -1), is_wrong, 1)
    mix, answers = reweight(policy.calibration, batch, [alone, together], among)
    if not mix.explains_batch:
        return mix, answers[0].rates, np.ones(classes, np.bool_)
    factors = np.where(is_pooled, answers[1].odds_factors, answers[0].odds_factors)
    bounds = [upper_bound(*one.counts(), 1 - policy.terms.assurance) for one in (together, alone)]
    limits = policy.max_errors
    bound = np.minimum(np.where(is_pooled, *bounds), limits)
    is_over = bound * factors / (1 - bound + bound * factors) > limits
    return mix, answers[0].rates, mix.has_moved & (factors > _SLIGHT_RISE) & is_over
