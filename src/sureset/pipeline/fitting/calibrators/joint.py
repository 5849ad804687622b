"""Several targets: a model and a score for each, and one threshold for them all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import TableLike
from sureset._base.labels import Label
from sureset.conformal.regression.calibrate import bounds_by_target, target_names
from sureset.conformal.regression.joint import JointCalibration, target_columns, target_lines
from sureset.models.base import (
    Learner,
    Model,
    ModelInput,
    Target,
    Trained,
    Training,
    as_forecast,
)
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
            not (recipe.certifies or recipe.rule.decisive),
            "A certified rule, a tolerance and a cutoff are for one target. Leave them out, or fit "
            "each target on its own.",
        )
        super().__init__(recipe)
        self._single = IntervalCalibrator(replace(recipe, bounds=None))

    def target(self, y: TableLike, classes: Sequence[Label] | None = None) -> Target:
        names = tuple(classes or target_names(y))
        columns = zip(target_columns(y, names, "y").T, self._each(names), strict=True)
        return Target(
            np.column_stack([single.target(values).values for values, single in columns]), names
        )

    def wants_tuning(self, table: LabelledRows) -> bool:
        return self._single.wants_tuning(table)

    def must_tune(self, table: LabelledRows) -> bool:
        return self._single.must_tune(table)

    def train(self, learner: Learner, X: ModelInput, target: Target, training: Training) -> Trained:
        count = target.values.shape[1]
        if isinstance(learner, FrozenLearner):
            columns = (OwnTarget(learner.estimator, at, count) for at in range(count))
            return Trained(TargetModels(tuple(columns)))
        if learner.is_trained:
            return learner.train(X, target, training)
        each = [learner.train(X, Target(values.copy()), training) for values in target.values.T]
        model, rows = TargetModels(tuple(trained.model for trained in each)), each[0].held_out_rows
        outputs = [
            as_forecast(trained.held_out)
            for trained in each
            if trained.held_out is not None
            and np.array_equal(np.asarray(trained.held_out_rows), np.asarray(rows))
        ]
        if len(outputs) < count:
            return Trained(model)
        return Trained(model, Forecast.joined(outputs, np.stack), rows)

    def refined(self, model: Model, tuning: HeldOut) -> tuple[Model, HeldOut]:
        if not isinstance(model, TargetModels):
            return model, tuning
        models, parts = zip(
            *map(self._single.refined, model.models, _by_target(tuning)), strict=True
        )
        output = Forecast.joined([part.forecast for part in parts], np.stack)
        return TargetModels(models), replace(tuning, output=output)

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> JointCalibration:
        names = held_out.table.target.classes or ()
        guides = [None] * len(names) if tuning is None else _by_target(tuning)
        each = zip(self._each(names), _by_target(held_out), guides, strict=True)
        return JointCalibration(
            names, tuple(single.calibration(rows, guide) for single, rows, guide in each)
        )

    def _each(self, names: Sequence[Label]) -> list[IntervalCalibrator]:
        bounds = bounds_by_target(self.recipe.bounds, names)
        return [IntervalCalibrator(replace(self.recipe, bounds=pair)) for pair in bounds]


def _by_target(rows: HeldOut) -> list[HeldOut]:
    pairs = zip(rows.table.target.values.T, target_lines(rows.forecast), strict=True)
    return [
        replace(rows, table=replace(rows.table, target=Target(values)), output=output)
        for values, output in pairs
    ]
