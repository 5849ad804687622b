"""The regression task, for one target or several: what a table's intervals come to."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from sureset._base.display import Block, amount, level, percent, quantity
from sureset._base.errors import listing, require
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Floats
from sureset._base.rates import Count, Counts, Sample, counted, labelled
from sureset.conformal.regions import CoverageStatement, as_forecast
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.regression.joint import JointCalibration, JointIntervals
from sureset.conformal.weights import refuse_weights
from sureset.data.formats.chunks import Chunk
from sureset.data.layout import Input
from sureset.evaluation.decisive import DecisiveCounts, DecisiveError, decisive_error
from sureset.evaluation.evaluate import count_outcomes
from sureset.evaluation.intervals import IntervalCounts, JointCounts, exact_sum
from sureset.evaluation.profile import interval_profile
from sureset.evaluation.reliability import ExceedanceCounts
from sureset.jobs import wording
from sureset.jobs.counts import CountsList, EvaluateCounts, PredictCounts, too_few_errors
from sureset.jobs.rows import Outcomes, numeric_targets
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, Task
from sureset.pipeline.answering import Answers, Judgement
from sureset.pipeline.predictor import Predictor

_HOW_TO_DECIDE = (
    "No row is automated. To certify which rows need no person, give --max-error together with "
    "--tolerance or --cutoff."
)


@dataclass(frozen=True, eq=False)
class WidthCounts(Counts):
    """One target's intervals."""

    finite_width: Fraction | float
    """The sum of the finite widths."""
    infinite: int
    empty: int = 0
    decisive: int = 0

    @classmethod
    def of(cls, widths: Floats, empty: int = 0, decisive: int = 0) -> Self:
        is_infinite = np.isinf(widths)
        return cls(exact_sum(widths[~is_infinite]), int(is_infinite.sum()), empty, decisive)

    def finite_mean(self, rows: int) -> float:
        return float(self.finite_width / (rows - self.infinite)) if rows > self.infinite else np.nan

    def mean(self, rows: int) -> float:
        return np.inf if self.infinite else self.finite_mean(rows)


@dataclass(frozen=True, eq=False)
class ValueOutcomeCounts(Counts):
    """One target's intervals and distributions against the true values."""

    by_level: CountsList[IntervalCounts]
    decisive: DecisiveCounts | None
    exceeding: CountsList[ExceedanceCounts]
    far: Count
    """The rows whose prediction is near, and those where it is far off."""


class Regression(Task[WidthCounts, ValueOutcomeCounts]):
    coverage: CoverageStatement
    regions = "intervals"

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        assert isinstance(predictor.calibration, RegressionCalibration)
        self.calibration, self.decisive = predictor.calibration, predictor.recipe.rule.decisive
        self.input_names = self.calibration.forecast.given
        self.coverage = self.calibration._coverage(self.alpha)

    def describe(self) -> Summary:
        calibration = self.calibration
        if self.decisive:
            refuse_weights(calibration.weights, "A tolerance or a cutoff")
        if self.is_weighted:
            return wording.weighted(
                calibration, self.alpha, "an interval that holds the true value"
            )
        by_level = {
            alpha: _counted(calibration._left_out_intervals(alpha), calibration.y, None)
            for alpha in self.levels
        }
        expected = by_level[self.alpha].evaluation()
        width = (
            f"Every row gets an interval, {wording.coverage('value', self.alpha, self.is_covered)}"
            f". Its width is estimated to be {quantity(expected.mean_width)} on average."
        )
        summary = Summary(
            [*calibration._blocks(), *expected._breakdowns()],
            {"alpha": self.alpha, "calibration": calibration, "estimate": expected},
            headline=[*self._if_deciding(wording.rule(self.policy)), width],
            notes=[] if self.decisive else [_HOW_TO_DECIDE],
        )
        summary += Summary.of(decisive_error=self._estimate, policy=self.policy)
        return summary + self._figures(by_level)

    def checked_input(self, numbers: Array) -> Array:
        super().checked_input(numbers)
        self.calibration.nonconformity.band(as_forecast(self.predictor.ask(numbers)))
        return numbers

    def count_regions(self, answers: Answers, columns: Frame) -> WidthCounts:
        intervals, rule = answers.regions, self.decisive
        assert isinstance(intervals, PredictionIntervals)
        decisive = int(np.count_nonzero(rule.answer(intervals) >= 0)) if rule else 0
        return WidthCounts.of(intervals.width, int(intervals.empty.sum()), decisive)

    def summarise(self, counts: PredictCounts[WidthCounts], judgement: Judgement) -> Summary:
        rows, widths, decisions = counts.inputs.rows, counts.regions, self.decided(counts.decisions)
        finite = quantity(widths.finite_mean(rows))
        line = f"These {level(1 - self.alpha)} intervals are "
        if widths.infinite == rows:
            line += "all infinite."
        elif widths.infinite:
            infinite = amount(widths.infinite, "that is", "that are")
            line += f"{finite} wide on average, apart from {infinite} infinite."
        else:
            line += f"{finite} wide on average."
        facts = {"alpha": self.alpha, "mean_width": widths.mean(rows)}
        if widths.empty:
            empty = amount(widths.empty, "is", "are")
            line += f" {empty} empty: the model's own quantiles nearly meet there."
        if self.decisive and rows:
            facts["decisive_rate"] = widths.decisive / rows
            if not (decisions and decisions.accepted):  # two shares would only be confused
                line += f" {percent(widths.decisive / rows)} are decisive: {self.decisive}."
        headline = (
            [*self._if_deciding(wording.decided(decisions, self.policy)), line] if rows else []
        )
        summary = Summary(facts=facts, headline=headline)
        estimate = None if judgement.strange else self._estimate
        return summary + Summary.of(decisive_error=estimate, decisions=decisions)

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> Outcomes:
        values, has_value = numeric_targets(chunk, [target], data, self.predictor.layout)
        return values[:, 0], has_value

    def count_outcomes(
        self, answers: Answers, outcomes: Array | pa.Array, y: Array, sample: Sample
    ) -> ValueOutcomeCounts:
        calibration, forecast = self.calibration, as_forecast(answers.output)
        intervals, context = answers.regions, answers.context
        assert isinstance(intervals, PredictionIntervals)
        by_level: Iterable[PredictionIntervals] = [intervals]
        if self.request.figures:
            by_level = calibration._regions_at(forecast, self.levels, context)
        exceeding = (
            ExceedanceCounts.at(value, calibration._distributions(forecast, context), y, sample)
            for value in self._checked_values
        )
        is_far = np.abs(y - labelled(forecast.mean, sample)) > self._large_error
        return ValueOutcomeCounts(
            CountsList.of(_counted(at_level, y, sample) for at_level in by_level),
            DecisiveCounts.of(self.decisive, intervals, y, sample) if self.decisive else None,
            CountsList.of(exceeding),
            counted(is_far * 1, 2, sample),
        )

    def evaluation(self, counts: EvaluateCounts[ValueOutcomeCounts]) -> Summary:
        found, decisions, summary = counts.regions, self.decided(counts.decisions), Summary()
        by_level = dict(zip(self.levels, found.by_level, strict=True))
        evaluation = by_level[self.alpha].evaluation()
        decided = self._if_deciding(wording.decided(decisions, self.policy))
        if not self.is_weighted:
            summary = too_few_errors("is far off", found.far, self._errors > self._large_error)
        summary += Summary(
            [*evaluation._blocks(), *self.coverage.exceptions],
            {field.name: getattr(evaluation, field.name) for field in fields(evaluation)},
            headline=wording.checked(decided, [evaluation._headline()], evaluation.verdict),
        )
        decisive = found.decisive.evaluation() if found.decisive else None
        summary += Summary.of(decisive_error=decisive, decisions=decisions)
        chances = [at_value.evaluation() for at_value in found.exceeding]
        summary += Summary(
            [block for chance in chances for block in chance._blocks()],
            {"exceeding": chances},
            headline=[chance._headline() for chance in chances if self.request.exceeding],
        )
        return summary + self._figures(by_level)

    def _if_deciding(self, words: list[Block]) -> list[Block]:
        """Without a tolerance or a cut-off, the user wants intervals and no decisions."""
        return words if self.decisive else []

    def _figures(self, by_level: dict[float, IntervalCounts]) -> Summary:
        return Summary(figures=filter(None, [self.policy, interval_profile(by_level, self.alpha)]))

    @cached_property
    def _checked_values(self) -> tuple[float, ...]:
        """Those asked for, or else the value that many rows have, such as a claim of zero."""
        usual = () if self.is_weighted else tuple(self.calibration.point_masses[:1].tolist())
        return self.request.exceeding or usual

    @property
    def _estimate(self) -> DecisiveError | None:
        rule = self.decisive
        return decisive_error(self.calibration, self.alpha, **vars(rule)) if rule else None

    @cached_property
    def _errors(self) -> Floats:
        """How far off the model is on each calibration row."""
        return np.asarray(np.abs(self.calibration.y - self.calibration.forecast.prediction))

    @cached_property
    def _large_error(self) -> float:
        return float(np.quantile(self._errors, 0.8))


class JointRegression(Task[CountsList[WidthCounts], JointCounts]):
    """Several targets, with intervals that hold all of a row's values at once."""

    regions = "intervals"

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        assert isinstance(predictor.calibration, JointCalibration)
        self.calibration, self.names = predictor.calibration, predictor.calibration.target_names
        parts = self.calibration.calibrations[0].forecast.given
        self.input_names = tuple(f"{part}_{name}" for part in parts for name in self.names)
        self.coverage = self.calibration._coverage(self.alpha)

    def describe(self) -> Summary:
        joint = self.calibration
        pairs = zip(joint.calibrations, joint._target_promises(self.alpha), strict=True)
        widths = (part._left_out_intervals_for(promise).width.mean() for part, promise in pairs)
        return Summary.of(calibration=joint) + self._widths(widths, "Estimate: the")

    def count_regions(self, answers: Answers, columns: Frame) -> CountsList[WidthCounts]:
        assert isinstance(answers.regions, JointIntervals)
        return CountsList.of(map(WidthCounts.of, answers.regions.width.T))

    def summarise(
        self, counts: PredictCounts[CountsList[WidthCounts]], judgement: Judgement
    ) -> Summary:
        return self._widths((target.mean(counts.inputs.rows) for target in counts.regions), "These")

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> Outcomes:
        given, known = target.split(","), list(map(str, self.names))
        require(
            len(given) == len(known),
            f"Name a column for each of the targets {listing(self.names)}, as in --target a,b.",
        )
        ordered = known if set(given) == set(known) else given
        return numeric_targets(chunk, ordered, data, self.predictor.layout)

    def count_outcomes(
        self, answers: Answers, outcomes: Array | pa.Array, y: Array, sample: Sample
    ) -> JointCounts:
        assert isinstance(answers.regions, JointIntervals)
        return JointCounts.of(answers.regions, y, sample)

    def evaluation(self, counts: EvaluateCounts[JointCounts]) -> Summary:
        found = counts.regions.evaluation()
        facts = {field.name: getattr(found, field.name) for field in fields(found)}
        said = wording.checked([], [found._headline()], found.verdict)
        return Summary(found._blocks(), facts, headline=said)

    def _widths(self, widths: Iterable[float], opening: str) -> Summary:
        by_target = dict(zip(self.names, widths, strict=True))
        found = ", ".join(f"{quantity(width)} for {name!r}" for name, width in by_target.items())
        line = (
            f"{opening} {level(1 - self.alpha)} intervals, made to hold all of a row's values at "
            f"once, have a mean width of {found}."
        )
        return Summary(facts={"alpha": self.alpha, "mean_width": by_target}, headline=[line])


def _counted(intervals: PredictionIntervals, y: Array, sample: Sample | None) -> IntervalCounts:
    counts = count_outcomes(intervals, y, sample)
    assert isinstance(counts, IntervalCounts)
    return counts
