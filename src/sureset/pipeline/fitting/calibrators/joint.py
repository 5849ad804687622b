"""Several targets: a model and a score for each, and one threshold for them all."""

from dataclasses import replace
from typing import Any

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Bools
from sureset.conformal.regression.calibrate import bounds_by_target, target_names
from sureset.conformal.regression.joint import JointCalibration, target_columns, target_lines
from sureset.models.base import Learner, Model, Target, Trained, Training
from sureset.models.own import FrozenLearner
from sureset.models.targets import OwnTarget, TargetModels
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.fitting.calibrators.regression import IntervalCalibrator
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast


class JointCalibrator(Calibrator):
    settings = ("bounds",)
    needs, fewest_to_spare = IntervalCalibrator.needs, IntervalCalibrator.fewest_to_spare

    def __init__(self, recipe: Recipe) -> None:
        require(recipe.method == "split", "Several targets take only the method 'split'.")
        require(
            not (recipe.certifies or recipe.decisive),
            "A certified rule, a tolerance and a cutoff are for one target. Leave them out, or fit "
            "each target on its own.",
        )
        super().__init__(recipe)
        self._single = IntervalCalibrator(replace(recipe, bounds=None))

    def target(self, y: Any, classes: Any = None) -> Target:
        names = classes or target_names(y)
        columns = zip(target_columns(y, names, "y").T, self._each(names), strict=True)
        return Target(
            np.column_stack([own.target(values).values for values, own in columns]), names
        )

    def wants_tuning(self, table: LabelledRows) -> bool:
        return self._single.wants_tuning(table)

    def must_tune(self, table: LabelledRows) -> bool:
        return self._single.must_tune(table)

    def train(self, learner: Learner, X: Any, target: Target, training: Training) -> Trained:
        count = target.values.shape[1]
        if isinstance(learner, FrozenLearner):
            columns = (OwnTarget(learner.estimator, at, count) for at in range(count))
            return Trained(TargetModels(tuple(columns)))
        if learner.is_trained:
            return learner.train(X, target, training)
        each = [learner.train(X, Target(values.copy()), training) for values in target.values.T]
        model, rows = TargetModels(tuple(one.model for one in each)), each[0].held_out_rows
        if any(one.held_out is None or not np.array_equal(one.held_out_rows, rows) for one in each):  # type: ignore[arg-type]
            return Trained(model)
        return Trained(model, Forecast.joined([one.held_out for one in each], np.stack), rows)

    def refined(self, model: Model, tuning: HeldOut) -> tuple[Model, HeldOut]:
        if not isinstance(model, TargetModels):
            return model, tuning
        models, parts = zip(
            *map(self._single.refined, model.models, _by_target(tuning)), strict=True
        )
        output = Forecast.joined([part.output for part in parts], np.stack)
        return TargetModels(models), replace(tuning, output=output)

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> Any:
        names = held_out.table.target.classes or ()
        guides = [None] * len(names) if tuning is None else _by_target(tuning)
        each = zip(self._each(names), _by_target(held_out), guides, strict=True)
        return JointCalibration(
            names, tuple(own.calibration(rows, guide) for own, rows, guide in each)
        )

    def covered(self, calibration: Any, later: HeldOut) -> Bools:
        parts = {name: getattr(later.output, name).T for name in later.output.given}
        centres = parts.pop("prediction")
        intervals = calibration.predict(centres, self.recipe.alpha, strata=later.strata, **parts)
        return np.asarray(intervals.contains(later.y))

    def coverage_promises(self, calibration: Any, later: HeldOut) -> dict[str, tuple[Bools, int]]:
        return super().coverage_promises(calibration.calibrations[0], later)

    def _each(self, names: Any) -> list[IntervalCalibrator]:
        bounds = bounds_by_target(self.recipe.bounds, names)
        return [IntervalCalibrator(replace(self.recipe, bounds=own)) for own in bounds]


def _by_target(rows: HeldOut) -> list[HeldOut]:
    pairs = zip(rows.table.target.values.T, target_lines(rows.output), strict=True)
    return [
        replace(rows, table=replace(rows.table, target=Target(values)), output=output)
        for values, output in pairs
    ]
