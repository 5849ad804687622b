"""Regression with several targets: intervals that hold all of a row's values at once."""

from dataclasses import fields
from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.display import level, quantity
from sureset._base.errors import listing, require
from sureset._base.inputs import Array, Bools
from sureset._base.labels import folded
from sureset._base.rates import labelled, ratio
from sureset.conformal.regression.joint import JointCalibration, JointIntervals, target_lines
from sureset.data.formats.chunks import Chunk
from sureset.data.layout import Input
from sureset.evaluation.intervals import JointCounts, JointEvaluation, exact_sum
from sureset.jobs import outputs
from sureset.jobs.checking import Known
from sureset.jobs.labelled import LabelledTable
from sureset.jobs.model_columns import FORECAST_PARTS
from sureset.jobs.rows import Rows, numeric_targets
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Outcomes, OutputColumns, Request, Tally, Task
from sureset.models.targets import ReadyMadeTargets
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast


class Joint(Task):
    calibrations = (JointCalibration,)
    settings = ("bounds",)

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        self.calibration: JointCalibration = predictor.calibration
        self.names, self.stratum_names = (
            self.calibration.target_names,
            self.calibration.stratum_names,
        )
        self.input_names = _columns(self.calibration.calibrations[0].forecast.given, self.names)
        self.sentences = self.calibration.sentences(self.alpha)

    @staticmethod
    def calibrator(recipe: Recipe) -> Calibrator:
        from sureset.pipeline.fitting.calibrators.joint import JointCalibrator

        return JointCalibrator(recipe)

    @staticmethod
    def known_outcomes(table: LabelledTable) -> Outcomes:
        require(len(table.targets) > 1, "Name at least two targets, as in --target a,b.")
        y, rows = table.numbers()
        return Outcomes(y, rows, table.targets)

    @classmethod
    def model_output(cls, table: LabelledTable) -> tuple[Outcomes, OutputColumns]:
        outcomes, present = (
            cls.known_outcomes(table),
            {folded(name): name for name in table.candidates},
        )
        parts = tuple(
            part
            for part in FORECAST_PARTS
            if all(folded(name) in present for name in _columns([part], table.targets))
        )
        require(
            "prediction" in parts,
            f"Name the model's columns {listing(_columns(['prediction'], table.targets))}. If it "
            "has them, name its 'spread', 'lower' and 'upper' columns in the same way.",
        )
        names = tuple(present[folded(name)] for name in _columns(parts, table.targets))
        model = ReadyMadeTargets(parts)
        return outcomes, OutputColumns(names, lambda numbers: _checked(numbers, model), model)

    @classmethod
    def around(cls, name: str, calibration: Any, policy: Any) -> Predictor:
        model = ReadyMadeTargets(calibration.calibrations[0].forecast.given)
        return Predictor(Recipe(task=name), (model,), calibration)

    def checked_input(self, numbers: Array) -> Array:
        return _checked(numbers, self.predictor.models[0])

    def describe(self) -> Summary:
        each = zip(
            self.calibration.calibrations, self.calibration.promises(self.alpha), strict=True
        )
        widths = [own.left_out_intervals_for(promise).width.mean() for own, promise in each]
        summary = self._widths(widths, "Estimate: the")
        return Summary.of(calibration=self.calibration) + summary

    def answer(self, rows: Rows) -> tuple[dict[str, pa.Array], Tally]:
        intervals = self._intervals(rows)
        widths = np.array([exact_sum(own) for own in intervals.width.T], object)
        return self.set_columns(intervals), {"widths": widths}

    def set_columns(self, sets: JointIntervals) -> dict[str, pa.Array]:
        return {name: outputs.numbers(column) for name, column in sets._columns().items()}

    def monitored(self, rows: Rows) -> dict[str, Any]:
        forecast = self.predictor.ask(rows.X)
        parts = {name: getattr(forecast, name).T for name in forecast.given}
        return {"predictions": parts.pop("prediction"), "strata": rows.strata, **parts}

    def summarise(self, tally: Tally) -> Summary:
        return self._widths([ratio(own, tally["rows"]) for own in tally["widths"]], "These")

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> tuple[Any, Bools]:
        names = tuple(target.split(","))
        require(
            len(names) == len(self.names),
            f"Name a column for each of the targets {listing(self.names)}, as in --target a,b.",
        )
        ordered = self.names if set(names) == set(self.names) else names
        return numeric_targets(chunk, ordered, data, self.predictor.layout)

    def check(self, rows: Rows, known: Known) -> Tally:
        intervals, sample = self._intervals(rows), known.sample(None)
        covered = labelled(intervals, sample).contains(known.y)
        return {"joint": JointCounts.of(intervals, known.y, sample)} | known.tally(sample, covered)

    def judge(self, tally: Tally) -> Summary:
        found = JointEvaluation.of(
            tally["joint"], self.names, self.calibration.promises(self.alpha)[0]
        )
        facts = {field.name: getattr(found, field.name) for field in fields(found)}
        return Summary(found.blocks(), facts, headline=[str(found.blocks()[0])])

    def _intervals(self, rows: Rows) -> JointIntervals:
        forecasts = target_lines(self.predictor.ask(rows.X))
        return self.calibration.intervals(forecasts, rows.strata, self.alpha)

    def _widths(self, widths: list[float], opening: str) -> Summary:
        by_target = dict(zip(self.names, widths, strict=True))
        found = ", ".join(f"{quantity(width)} for {name!r}" for name, width in by_target.items())
        lines = [
            f"{opening} {level(1 - self.alpha)} intervals, made to hold all of a row's values at "
            f"once, have a mean width of {found}.",
        ]
        facts = {
            "alpha": self.alpha,
            "mean_width": by_target,
        }
        return Summary(facts=facts, headline=lines)


def _columns(parts: Any, targets: Any) -> tuple[str, ...]:
    return tuple(f"{part}_{name}" for part in parts for name in targets)


def _checked(numbers: Array, model: Any) -> Array:
    for own in target_lines(model.predict(numbers)):
        Forecast.read(*own.parts().values())
    return numbers
