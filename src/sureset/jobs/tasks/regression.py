"""The regression task: intervals and decisions for a chunk, and what they come to."""

from dataclasses import fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.display import Block, level, percent, quantity
from sureset._base.inputs import Array, Bools, Floats
from sureset._base.rates import counted, labelled
from sureset.certification.outcomes import DecisionCounts, decision_summary
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.weights import refuse_weights
from sureset.data.formats.chunks import Chunk
from sureset.data.layout import Input
from sureset.evaluation.decisive import DecisiveCounts, DecisiveError, decisive_error
from sureset.evaluation.exceedance import ExceedanceCounts, ExceedanceEvaluation
from sureset.evaluation.intervals import (
    IntervalCounts,
    exact_sum,
    interval_evaluation_from,
    width_edges,
)
from sureset.evaluation.profile import IntervalProfile
from sureset.jobs import model_columns, outputs, wording
from sureset.jobs.checking import Known
from sureset.jobs.labelled import LabelledTable
from sureset.jobs.rows import Rows, numeric_targets
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Outcomes, OutputColumns, Request, Tally, Task
from sureset.models.own import ReadyMade
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast


class Regression(Task):
    options = ("quantiles", "exceeding")
    calibrations = (RegressionCalibration,)
    settings = ("tolerance", "cutoff", "bounds", "weights")

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        self.calibration, self.policy = predictor.calibration, predictor.policy
        self.decisive = predictor.recipe.decisive
        self.stratum_names, self.input_names = (
            self.calibration.stratum_names,
            self.calibration.forecast.given,
        )
        self.sentences = self.calibration.sentences(self.alpha)

    @staticmethod
    def calibrator(recipe: Recipe) -> Calibrator:
        from sureset.pipeline.fitting.calibrators.regression import IntervalCalibrator

        return IntervalCalibrator(recipe)

    @staticmethod
    def known_outcomes(table: LabelledTable) -> Outcomes:
        return Outcomes(*table.numbers())

    @classmethod
    def model_output(cls, table: LabelledTable) -> tuple[Outcomes, OutputColumns]:
        outcomes, columns = cls.known_outcomes(table), model_columns.of_forecast(table)
        model = ReadyMade(tuple(columns.values()))

        def check(numbers: Array) -> Array:
            Forecast.read(*vars(model.predict(numbers)).values())
            return numbers

        return outcomes, OutputColumns(tuple(columns), check, model)

    @classmethod
    def around(cls, name: str, calibration: Any, policy: Any) -> Predictor:
        recipe = Recipe(task=name, **vars(policy.decisive) if policy else {})
        return Predictor(recipe, (ReadyMade(calibration.forecast.given),), calibration, policy)

    def checked_input(self, numbers: Array) -> Array:
        forecast = Forecast.read(*self.predictor.ask(numbers).parts().values())
        self.calibration.nonconformity.band(forecast)
        return numbers

    def describe(self) -> Summary:
        calibration = self.calibration
        if self.decisive:
            refuse_weights(calibration.weights, "A tolerance or a cutoff")
        if self.is_weighted:
            return wording.weighted(
                calibration, self.alpha, "an interval that holds the true value"
            )
        own = {
            alpha: IntervalCounts.of(calibration.left_out_intervals(alpha), calibration.y, edges)
            for alpha, edges in self._edges.items()
        }
        expected = interval_evaluation_from(own[self.alpha], calibration.promise(self.alpha))
        width = (
            f"Every row gets an interval, {wording.coverage('value', self.alpha, self.is_covered)}"
            f". Its width is estimated to be {quantity(expected.mean_width)} on average."
        )
        facts = {"alpha": self.alpha, "calibration": calibration, "estimate": expected}
        summary = Summary(
            [*calibration.blocks(), *expected.blocks()[2:]],
            facts,
            headline=[*self._rule(wording.rule(self.policy)), width],
        )
        return (
            summary
            + Summary.of(decisive_error=self._estimate, policy=self.policy)
            + self._figures(own)
        )

    def answer(self, rows: Rows) -> tuple[dict[str, pa.Array], Tally]:
        forecast, calibration = self.predictor.ask(rows.X), self.calibration
        strata = calibration.read_strata(rows.strata, forecast)
        intervals = calibration.intervals(forecast, strata, self.alpha, None, rows.weights)
        values = {"prediction": intervals.prediction, "low": intervals.low}
        values |= {"high": intervals.high, "width": intervals.width}
        if self.request.quantiles or self.request.exceeding:
            distributions = calibration.distributions(forecast, strata)
            for share in self.request.quantiles:
                values[f"quantile_{share:.15g}"] = distributions.quantile(share)
            for value in self.request.exceeding:
                values[f"p_above_{value:.15g}"] = distributions.probability_above(value)
        columns = {name: outputs.numbers(column) for name, column in values.items()}
        columns["empty"] = pa.array(intervals.empty)
        is_infinite = np.isinf(intervals.width)
        tally = {
            "widths": exact_sum(intervals.width[~is_infinite]),
            "infinite": int(is_infinite.sum()),
            "empty": int(intervals.empty.sum()),
        }
        if self.decisive and self._estimate:
            answers = self.decisive.answer(intervals)
            errors = [rate.value for rate in self._estimate.by_predicted.values()]
            columns["decisive"] = outputs.chosen(answers, self.decisive.answers)
            estimates = np.round([*errors, np.nan], 4)[answers]
            columns["error"] = outputs.numbers(estimates)
            tally["decisive"] = DecisiveCounts.of(self.decisive, intervals)
        if self.policy:
            made = self.predictor.decide(forecast, rows.inspection, rows.strata, sets=intervals)
            decisions = self.audited(made, rows)
            columns |= outputs.decision_columns(decisions, estimates)
            tally["decisions"] = DecisionCounts.of(decisions)
        return columns, tally

    def monitored(self, rows: Rows) -> dict[str, Any]:
        parts = self.predictor.ask(rows.X).parts()
        return {"predictions": parts.pop("prediction"), "strata": rows.strata, **parts}

    def set_columns(self, sets: PredictionIntervals) -> dict[str, pa.Array]:
        names = ("prediction", "low", "high", "width")
        return {name: outputs.numbers(getattr(sets, name)) for name in names}

    def summarise(self, tally: Tally) -> Summary:
        rows, infinite = tally["rows"], tally["infinite"]
        width = float(tally["widths"] / (rows - infinite)) if rows > infinite else np.nan
        line = f"These {level(1 - self.alpha)} intervals are {quantity(width)} wide on average"
        line += f", apart from {infinite:,} that are infinite." if infinite else "."
        if infinite == rows:
            line = f"These {level(1 - self.alpha)} intervals are all infinite."
        facts = {"alpha": self.alpha, "mean_width": np.inf if infinite else width}
        if tally["empty"]:
            line += f" {tally['empty']:,} are empty: the model's own quantiles nearly meet there."
        if self.decisive and rows:
            facts["decisive_rate"] = share = tally["decisive"].given.sum() / rows
            line += f" {percent(share)} are decisive: {self.decisive}."
        headline = [*self._rule(wording.decided(self._decided(tally))), line] if rows else []
        summary = Summary(facts=facts, headline=headline)
        return summary + Summary.of(decisive_error=self._estimate, decisions=self._decided(tally))

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> tuple[Any, Bools]:
        values, has_value = numeric_targets(chunk, [target], data, self.predictor.layout)
        return values[:, 0], has_value

    def check(self, rows: Rows, known: Known) -> Tally:
        forecast, calibration, y = self.predictor.ask(rows.X), self.calibration, known.y
        strata = calibration.read_strata(rows.strata, forecast)
        at_levels = {
            alpha: calibration.intervals(forecast, strata, alpha, None, rows.weights)
            for alpha in self.levels
        }
        intervals = at_levels[self.alpha]
        made = self.policy and self.predictor.decide(
            forecast, rows.inspection, rows.strata, sets=intervals
        )
        sample = known.sample(made.passed if self.policy else None)
        is_far = np.abs(y - labelled(forecast.mean, sample)) > self._large_error
        tally: Tally = {"far": counted(is_far * 1, 2, sample)}
        for alpha, edges in self._edges.items():
            tally[alpha] = IntervalCounts.of(at_levels[alpha], y, edges, sample)
        if self.decisive:
            tally["decisive"] = DecisiveCounts.of(self.decisive, intervals, y, sample)
        for value in self._checked_values:
            stated = calibration.distributions(forecast, strata).probability_above(value)
            tally["above", value] = ExceedanceCounts.of(stated, y > value, sample)
        decided: tuple[Bools, ...] = ()
        if self.policy:
            tally["decisions"] = self.policy.counted(made, y, sample)
            decided = made.passed, self.policy.is_wrong(made, y, sample)
        return tally | known.tally(sample, labelled(intervals, sample).contains(y), *decided)

    @cached_property
    def _checked_values(self) -> tuple[float, ...]:
        """Those asked for, or else the value that many rows have, such as a claim of zero."""
        usual = () if self.is_weighted else tuple(self.calibration.point_masses[:1].tolist())
        return self.request.exceeding or usual

    def judge(self, tally: Tally) -> Summary:
        evaluation = interval_evaluation_from(
            tally[self.alpha], self.calibration.promise(self.alpha)
        )
        decisions = self._decided(tally)
        own_far = int(np.count_nonzero(self._own_errors > self._large_error))
        own_rows = len(self.calibration.y)
        summary = wording.flattery("is far off", tally["far"], own_far, own_rows)
        summary = Summary() if self.is_weighted else summary
        facts = {field.name: getattr(evaluation, field.name) for field in fields(evaluation)}
        headline = [*self._rule(wording.decided(decisions)), str(evaluation.blocks()[0])]
        summary += Summary([*evaluation.blocks(), *self.sentences[1:]], facts, headline=headline)
        rule = self.decisive
        decisive = DecisiveError.of(tally["decisive"], rule, self.alpha) if rule else None
        summary += Summary.of(decisive_error=decisive, decisions=decisions)
        chances = [
            ExceedanceEvaluation.of(tally["above", value], value, own_rows)
            for value in self._checked_values
        ]
        summary += Summary(
            [block for one in chances for block in one.blocks()],
            {"exceeding": chances},
            headline=[str(one.blocks()[0]) for one in chances if self.request.exceeding],
        )
        return summary + self._figures(tally)

    def _rule(self, words: list[Block]) -> list[Block]:
        """Without a tolerance or a cut-off, the user wants intervals and no decisions."""
        return words if self.decisive else []

    def _decided(self, tally: Tally) -> Any:
        return self.policy and decision_summary(tally["decisions"], self.policy)

    def _figures(self, tally: Tally) -> Summary:
        profile = IntervalProfile.of({alpha: tally[alpha] for alpha in self.levels}, self.alpha)
        return Summary(figures=[*([self.policy] if self.policy else []), profile])

    @cached_property
    def _edges(self) -> dict[float, Floats]:
        return {alpha: width_edges(self.calibration.promise(alpha)) for alpha in self.levels}

    @cached_property
    def _estimate(self) -> DecisiveError | None:
        rule = self.decisive
        return decisive_error(self.calibration, self.alpha, **vars(rule)) if rule else None

    @cached_property
    def _own_errors(self) -> Floats:
        return np.asarray(np.abs(self.calibration.y - self.calibration.forecast.prediction))

    @cached_property
    def _large_error(self) -> float:
        return float(np.quantile(self._own_errors, 0.8))
