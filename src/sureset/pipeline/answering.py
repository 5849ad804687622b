"""A predictor's answers for some rows, their columns, and what the whole batch does to them.

Rows are answered each on its own, in any number of chunks. The chunks' counts add up to the
batch's, which are judged once. Python, the commands and a cluster all take these steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa

from sureset._base.errors import require, warn
from sureset._base.frames import Choices, Frame
from sureset._base.inputs import Array, Bools, Floats, Ints, check_number, check_share
from sureset._base.rates import Counts
from sureset.certification.decisions import Decisions
from sureset.certification.standing import MixCounts, MixJudgement, each_part
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.certification.tasks.values import ValueProposer
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.label_sets import LabelAnswers
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.regions import Conformal, PredictorOutput, Regions, RowContext, as_forecast
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.sets import PredictionSets
from sureset.conformal.shift.class_mix import BatchCounts
from sureset.conformal.venn_abers import ProbabilityCalibration, calibrate_probabilities
from sureset.data.labels import row_keys
from sureset.evaluation.decisive import Decisive
from sureset.guard.counts import GuardCounts
from sureset.guard.excess import AMONG_STRANGE, StrangeRows
from sureset.guard.findings import DriftReport
from sureset.guard.model import Inspection
from sureset.models.base import ModelInput, row_count

_OF_SOME_TASKS: dict[str, tuple[str, tuple[type, ...]]] = {
    "p_values": ("--p-values", (Calibration, CrossCalibration)),
    "probabilities": ("--probabilities", (Calibration, CrossCalibration)),
    "quantiles": ("--quantile", (RegressionCalibration,)),
    "exceeding": ("--exceeding", (RegressionCalibration,)),
    "control": ("--control", (MultilabelCalibration,)),
}
_AFTER_THE_ADDED = ("empty", "confidence")


@dataclass(frozen=True, kw_only=True)
class AnswerOptions:
    """Whatever is None comes from the model."""

    alpha: float | None = None
    audit: float | None = None
    """The share of all the rows to send to audit."""
    allow_drift: bool = False
    seed: int | None = None
    p_values: bool = False
    probabilities: bool = False
    quantiles: tuple[float, ...] = ()
    exceeding: tuple[float, ...] = ()
    control: str | None = None
    explain: bool = False

    def require_fit(self, calibration: object, has_rule: bool) -> None:
        """Refuse what this kind of model can't give."""
        for name, (option, kinds) in _OF_SOME_TASKS.items():
            require(
                isinstance(calibration, kinds) or not getattr(self, name),
                f"{option} doesn't apply to this kind of model. Leave it out.",
            )
        if self.alpha is not None:
            check_share(self.alpha, "alpha")
            require(
                not isinstance(calibration, AnswerCalibration),
                "Answers have no sets, so leave out --alpha.",
            )
        if self.audit is not None:
            check_number(self.audit, "The audit share", most=1)
            require(
                has_rule,
                "An audit checks a certified rule, and this model has none. Make it with "
                "--max-error.",
            )


@dataclass(frozen=True, eq=False)
class AnswerColumns:
    """Makes one calibration's columns, and keeps what they need from chunk to chunk."""

    calibration: Conformal | AnswerCalibration
    decisive: Decisive | None

    def of_regions(self, regions: Regions) -> Frame:
        """The columns of some sets or intervals, where no rule decides."""
        return self._values.columns(regions, None) if self._values else regions._columns()

    def added(
        self,
        output: PredictorOutput,
        regions: Regions | None,
        context: RowContext,
        options: AnswerOptions,
        mix: MixJudgement | None,
    ) -> Frame:
        """The columns beyond those of the regions and of a decision."""
        calibration, columns = self.calibration, Frame()
        if isinstance(calibration, MultilabelCalibration):
            assert regions is not None
            answers = calibration._answers(output, regions.alpha, context)
            columns |= {f"answer_{name}": own for name, own in answers._columns().items()}
        if isinstance(regions, PredictionSets):
            if options.p_values:
                columns |= _by_class("p", regions, self._of_classes._p_values(output, context))
            if options.probabilities:
                columns |= _by_class("prob", regions, self._probabilities(regions, mix))
        if isinstance(calibration, RegressionCalibration) and (
            options.quantiles or options.exceeding
        ):
            found = calibration._distributions(as_forecast(output), context)
            columns |= {f"quantile_{at:.15g}": found.quantile(at) for at in options.quantiles}
            columns |= {f"p_above_{v:.15g}": found.probability_above(v) for v in options.exceeding}
        return columns

    @staticmethod
    def joined(columns: Frame, added: Frame) -> Frame:
        pairs = list(columns.items())
        at = next((at for at, name in enumerate(columns) if name in _AFTER_THE_ADDED), len(pairs))
        return dict([*pairs[:at], *added.items(), *pairs[at:]])

    @cached_property
    def venn_abers(self) -> ProbabilityCalibration:
        return calibrate_probabilities(pooled(self._of_classes))

    def _probabilities(self, sets: PredictionSets, judged: MixJudgement | None) -> Floats:
        """Calibrated, and then moved to the batch's class mix by Bayes' rule."""
        proba = self.venn_abers._calibrated(sets.preference).proba
        mix = judged and judged.has_moved and judged.estimate and judged.estimate.class_mix
        if not (mix and mix.has_moved):
            return proba
        # A class keeps at least a row's share, since the mix is only an estimate.
        now = np.maximum([*map(float, mix.batch.values())], 1 / mix.rows)
        moved = proba * (now / np.maximum(pooled(self._of_classes).class_rows, 1))
        return np.asarray(moved / moved.sum(axis=1, keepdims=True))

    @property
    def _of_classes(self) -> Calibration | CrossCalibration:
        assert isinstance(self.calibration, Calibration | CrossCalibration)
        return self.calibration

    @cached_property
    def _values(self) -> ValueProposer | None:
        if self.decisive is None or not isinstance(self.calibration, RegressionCalibration):
            return None
        return ValueProposer(self.calibration, self.decisive)


def _by_class(prefix: str, sets: PredictionSets, values: Floats) -> Frame:
    pairs = zip(sets.promise.class_names, values.T, strict=True)
    return {f"{prefix}_{name}": column for name, column in pairs}


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows that are ready for a model: a whole batch, or one chunk of it."""

    X: ModelInput
    """Features, or another model's output."""
    context: RowContext
    inspection: Inspection | None
    outdated: Bools | None
    """The rows dated after the last for which the promises hold."""
    content: Callable[[], Array]
    """The rows as numbers that don't depend on the other rows."""
    ids: Callable[[], Sequence[pa.Array]] = tuple
    """The columns of text that name the rows."""
    first_row: int = 0

    @cached_property
    def keys(self) -> Array:
        """A lasting hash of each row, which fixes its random draws."""
        return row_keys(self.ids(), row_count(self.X), self.content, self.first_row)

    @property
    def unlike(self) -> Bools | None:
        """The rows of which the calibration rows say nothing: too late, or flagged by the guard.

        A model from before the gate keeps the estimates that it gave when it was saved.
        """
        seen = self.inspection
        if seen is None or seen.cells is None or not seen.has_faults:
            return self.outdated
        return ~seen.eligible if self.outdated is None else ~seen.eligible | self.outdated


@dataclass(frozen=True, eq=False)
class AnswerCounts(Counts):
    """All that is needed of a batch to judge it."""

    guard: GuardCounts | None
    mix: MixCounts
    grades: Ints | None = None
    """The rows by top class and grade of strangeness."""


@dataclass(frozen=True, eq=False)
class Judgement:
    """What only a whole batch can show: broken columns, a moved class mix and strange rows."""

    drift: DriftReport | None
    mix: MixJudgement
    strange: StrangeRows | None = None

    @property
    def changes_answers(self) -> bool:
        return self.mix.has_moved or self.strange is not None

    @property
    def is_broken(self) -> bool:
        return bool(self.drift and self.drift.broken)

    @property
    def strange_notice(self) -> str | None:
        if self.strange is None:
            return None
        return self.strange._notice(self.mix.allow_drift, self.mix.policy is not None)

    def warn_of_lapses(self) -> None:
        for notice in filter(None, (self.strange_notice, *self.mix.notices.values())):
            warn(notice)


@dataclass(frozen=True, eq=False)
class Answers:
    """The sets or intervals of some rows, and their decisions if there is a rule."""

    batch: Batch
    options: AnswerOptions
    context: RowContext
    """The batch's, with whatever else the calibration reads."""
    output: PredictorOutput
    regions: Regions | None
    decisions: Decisions | LabelAnswers | None
    maker: AnswerColumns
    judgement: Judgement | None = None
    because: Array | None = None
    """If it was asked for: what most moved each row's answer, and None on an audited row."""

    @property
    def eligible(self) -> Bools | None:
        """The rows that the guard lets the rule decide, if there is a guard."""
        return self.batch.inspection.eligible if self.batch.inspection else None

    def counts(self) -> AnswerCounts:
        inspection, calibration = self.batch.inspection, self.maker.calibration
        mix = MixCounts() if self.decisions is None else MixCounts.of(self.decisions)
        if isinstance(calibration, Calibration | CrossCalibration) and self.decisions is None:
            is_estimated = calibration._weights is None
            mix = MixCounts(BatchCounts.of(self.regions, calibration) if is_estimated else None)
        if inspection is None:
            return AnswerCounts(None, mix)
        return AnswerCounts(inspection.tally, mix, inspection.by_grade)

    def under(self, judgement: Judgement) -> Self:
        """These answers as part of the batch that was judged."""
        made = self.decisions
        if made is not None:
            made = judgement.mix.applied(made)
        if made is not None and judgement.strange:
            made = each_part(made, partial(self._among_strange, judgement.strange))
        return replace(self, decisions=made, judgement=judgement)

    def _among_strange(self, strange: StrangeRows, part: Decisions) -> Decisions:
        """Less the batch's strangest rows, and with no estimate of error: none would be true."""
        assert self.batch.inspection is not None
        assert self.batch.inspection.cells is not None
        if not self.options.allow_drift:
            part = part.withheld(strange.holds(self.batch.inspection.cells), AMONG_STRANGE)
        unknown = np.full_like(part.policy.errors, np.nan)
        return replace(part, _errors=unknown, _unlike=np.ones(len(part), np.bool_))

    def columns(self) -> Frame:
        """The columns of `sureset predict`, but for the ids."""
        mix = self.judgement.mix if self.judgement else None
        if isinstance(self.decisions, Decisions):
            columns = self.decisions._table()
        else:
            assert self.regions is not None
            columns = self.maker.of_regions(self.regions)
            if "error" in columns:
                columns["error"] = self.errors(np.asarray(columns["error"]))
        added = self.maker.added(self.output, self.regions, self.context, self.options, mix)
        if isinstance(self.decisions, LabelAnswers):
            added |= {f"decision_{name}": own for name, own in self.decisions._columns().items()}
        last: Frame = {} if self.because is None else {"because": Choices.of(self.because)}
        return self.maker.joined(columns, added) | last

    def errors(self, in_calibration: Floats) -> Floats:
        """The estimated error of each lone label or decisive interval, where no rule decides."""
        errors, unlike = in_calibration, self.batch.unlike
        if self.judgement and self.judgement.strange:
            return np.full(len(errors), np.nan)
        if self.judgement and isinstance(self.regions, PredictionSets):
            errors = self.judgement.mix.lone_errors(self.regions)
        return errors if unlike is None else np.where(unlike, np.nan, errors)
