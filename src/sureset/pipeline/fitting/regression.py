"""From held-out forecasts to a calibration for intervals, of one target or of several."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sureset._base.columns import FeatureTable, as_columns
from sureset._base.errors import require
from sureset._base.inputs import TableLike
from sureset._base.labels import Label
from sureset.conformal.regions import as_forecast
from sureset.conformal.regression.calibrate import bounds_by_target, target_names
from sureset.conformal.regression.calibration import (
    RegressionCalibration,
    build_regression,
    implied_score,
)
from sureset.conformal.regression.intervals import read_bounds, require_within_bounds
from sureset.conformal.regression.joint import JointCalibration, target_columns, target_lines
from sureset.conformal.tuning.tune import choose_blend
from sureset.data.schema.schema import LARGEST_VALUE
from sureset.evaluation.decisive import Decisive
from sureset.models.base import (
    Learner,
    Model,
    ModelInput,
    Target,
    TargetModels,
    Trained,
    TrainingOptions,
)
from sureset.models.forest.model import Forest
from sureset.models.own import FrozenLearner, OwnTarget, ReadyMadeLearner
from sureset.pipeline.fitting.calibrator import Calibrator
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast, Residual, as_residual, finite

_DIFFICULTY_TREES, _DIFFICULTY_LEAF = 100, 10
# Trees can agree exactly, and a spread of nothing would make a score infinite.
_SPREAD_FLOOR = 0.01


@dataclass(frozen=True, eq=False)
class WithSpread:
    """A model that gives no spread, beside a forest that has learnt the size of its errors."""

    model: Model
    difficulty: Forest

    @property
    def description(self) -> str:
        return self.model.description

    def predict(self, X: ModelInput) -> Forecast:
        spread = self.difficulty.average(_without_infinity(X))[:, 0]
        return Forecast(as_forecast(self.model.predict(X)).prediction, spread)


def _without_infinity(X: ModelInput) -> FeatureTable:
    """The user's model may take infinity, as LightGBM does. To our forest it is a blank."""
    columns = as_columns(X)
    is_vast = np.abs(columns.values) > LARGEST_VALUE
    return replace(columns, values=np.where(is_vast, np.nan, columns.values))


class IntervalCalibrator(Calibrator):
    settings = ("tolerance", "cutoff", "bounds", "weights")
    needs, fewest_to_spare = "predict", 400

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self.given = None if recipe.nonconformity == "auto" else as_residual(recipe.nonconformity)
        if recipe.certifies or recipe.rule.decisive:
            Decisive(recipe.rule.tolerance, recipe.rule.cutoff)

    def target(self, y: TableLike, classes: Sequence[Label] | None = None) -> Target:
        values = finite(y, "y")
        require_within_bounds(values, read_bounds(self.recipe.bounds))
        return Target(values)

    def wants_tuning(self, table: LabelledRows) -> bool:
        return self.given is None if table.learner.reads_columns else self._learns_spread(table)

    def must_tune(self, table: LabelledRows) -> bool:
        return self.given is not None and self._learns_spread(table)

    def refined(self, model: Model, tuning: HeldOut) -> tuple[Model, HeldOut]:
        if tuning.forecast.spread is not None or not self._learns_spread(tuning.table):
            return model, tuning
        from sureset.models.forest.training import train_forest

        grown = train_forest(
            _without_infinity(tuning.table.features(tuning.rows)),
            np.abs(tuning.y - tuning.forecast.prediction),
            classes=None,
            trees=_DIFFICULTY_TREES,
            seed=self.recipe.random_state % 2**32,
            out_of_bag=True,
            min_samples_leaf=_DIFFICULTY_LEAF,
            max_features=0.5,
        )
        output = replace(tuning.forecast, spread=grown.out_of_bag)
        return WithSpread(model, grown.forest), replace(tuning, output=output)

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> RegressionCalibration:
        return build_regression(
            held_out.forecast,
            held_out.y,
            self.score(self.given, self.recipe.alpha, held_out, tuning),
            strata=held_out.strata,
            weights=held_out.weights,
            folds=held_out.folds,
            method=self.recipe.method,
            bounds=read_bounds(self.recipe.bounds),
        )

    def score(
        self, given: Residual | None, alpha: float, held_out: HeldOut, tuning: HeldOut | None
    ) -> Residual:
        """The score to calibrate these forecasts with. None chooses one."""
        like, table = held_out.forecast, held_out.table
        if isinstance(table.learner, ReadyMadeLearner):
            return implied_score(like, given)
        if given is None and tuning is not None:
            return choose_blend(tuning.forecast, tuning.y, alpha)
        score = given or as_residual("absolute" if like.spread is None else "normalised")
        require(
            not (score.quantile_weight and like.lower is None),
            "This model gives no quantiles. Use another score or the built-in forest, or pass your "
            "own quantiles to calibrate_regression.",
        )
        require(
            not (score.spread_weight and like.spread is None),
            "A spread is learnt for your own estimator only from a table of enough rows, under "
            "the method 'split'. Use the score 'absolute', or pass your own spread to "
            "calibrate_regression.",
        )
        if score.constant:
            return score
        others = np.delete(table.target.values, held_out.rows)
        scale = float((others if len(others) else held_out.y).std())
        return replace(score, constant=_SPREAD_FLOOR * scale or 1.0)

    def _learns_spread(self, table: LabelledRows) -> bool:
        wants_spread = self.given is None or bool(self.given.spread_weight)
        return wants_spread and self.recipe.method == "split" and table.is_table


class JointCalibrator(Calibrator):
    """Several targets: a model and a score for each, and one threshold for them all."""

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

    def train(
        self, learner: Learner, X: ModelInput, target: Target, training: TrainingOptions
    ) -> Trained:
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
        return [
            IntervalCalibrator(replace(self.recipe, bounds=read_bounds(pair))) for pair in bounds
        ]


def _by_target(rows: HeldOut) -> list[HeldOut]:
    pairs = zip(rows.table.target.values.T, target_lines(rows.forecast), strict=True)
    return [
        replace(rows, table=replace(rows.table, target=Target(values)), output=output)
        for values, output in pairs
    ]
