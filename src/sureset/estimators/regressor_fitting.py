"""Fitting a regressor: which rows train, which tune and which calibrate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sureset.certification.certify import certify
from sureset.conformal.regression.calibration import build_regression, implied_score
from sureset.errors import require
from sureset.estimators.fitting import Fitting
from sureset.estimators.forecasters import ForestForecaster, OwnForecaster
from sureset.estimators.guarding import learn_guard
from sureset.estimators.learners import Learner, Progress, Trained, no_progress
from sureset.estimators.recipe import RegressorRecipe
from sureset.estimators.regressing import IntervalPredictor
from sureset.estimators.splitting import Split, take_strata
from sureset.inputs.arrays import Ints
from sureset.scores.residuals import Forecast, Residual, as_residual, finite
from sureset.tuning.residuals import choose_blend

_DIFFICULTY_TREES, _DIFFICULTY_LEAF = 100, 10
_FEWEST_TO_SPARE = 400
# Trees can agree exactly, and a spread of nothing would make a score infinite.
_SPREAD_FLOOR = 0.01


@dataclass(frozen=True)
class _HeldOut:
    """Forecasts for rows, from models that never saw them."""

    rows: Ints
    forecast: Forecast


def fit_regressor(
    estimator: Any,
    X: Any,
    y: Any,
    recipe: RegressorRecipe,
    *,
    groups: Any = None,
    strata: Any = None,
    on_progress: Progress = no_progress,
) -> IntervalPredictor:
    """Train `estimator` (the built-in forest if None; not at all if frozen), and calibrate it."""
    learner = Learner(estimator, X, finite(y, "y"), None, recipe, on_progress)
    fitting = RegressorFitting(learner, recipe, groups, strata)
    if learner.is_frozen:
        return fitting.frozen()
    return {"split": fitting.split, "cv": fitting.cross, "oob": fitting.out_of_bag}[recipe.method]()


def fit_to_forecasts(
    forecast: Forecast, y: Any, recipe: RegressorRecipe, *, groups: Any = None, strata: Any = None
) -> IntervalPredictor:
    """Calibrate another model's checked forecasts."""
    learner = Learner(None, forecast.prediction[:, None], y, None, recipe)
    fitting = RegressorFitting(learner, recipe, groups, strata)
    rows = fitting.spare(False).held_out
    score = implied_score(forecast, None if fitting.chooses_score else recipe.nonconformity)
    return fitting.finish((), rows[:0], _HeldOut(rows, forecast.take(rows)), score)


class RegressorFitting(Fitting):
    recipe: RegressorRecipe

    def __init__(self, learner: Learner, recipe: RegressorRecipe, groups: Any, strata: Any):
        super().__init__(learner, np.zeros(len(learner.target), np.int64), groups, strata)
        self.y, self.chooses_score = learner.target, recipe.nonconformity == "auto"
        self.given = None if self.chooses_score else as_residual(recipe.nonconformity)
        self.wants_spread = self.given is None or bool(self.given.spread_weight)
        wants_quantiles = self.given is None or self.given.quantile_weight
        can_learn_spread = recipe.method == "split" and learner.is_table
        require(
            learner.estimator is None
            or self.given is None
            or not (wants_quantiles or (self.wants_spread and not can_learn_spread)),
            "With your own estimator, a spread is learnt only from a table under the method "
            "'split', and quantiles never. Pass yours to calibrate_regression instead.",
        )
        self.learns_spread = (
            learner.estimator is not None and self.wants_spread and can_learn_spread
        )

    def split(self) -> IntervalPredictor:
        split = self.units(self.everything).hold_out(self.recipe.calibration_size)
        return self._calibrated_split(split, *self.trained_on(split.training))

    def trained_on(self, training: Ints) -> tuple[Any, _HeldOut | None]:
        """A model, with forecasts to tune on where they are wanted and can be had."""
        trained, tuning = self.learner.train(training), None
        wants_tuning = self.learns_spread if self.is_own else self.chooses_score
        if wants_tuning and self.has_free_tuning_rows:
            tuning = self._out_of_bag(trained, training)
        elif wants_tuning and (splits := self.tuning_folds(training)):
            tuning = self._out_of_fold(splits, "Tuning")[1]
        return self._with_difficulty(self._forecaster(trained), tuning)

    def frozen(self) -> IntervalPredictor:
        model = OwnForecaster(self.learner.estimator)
        is_worthwhile = len(self.y) >= _FEWEST_TO_SPARE or not self.chooses_score
        needs_guard = self.recipe.max_error is not None
        split = self.spare(needs_guard or (self.learns_spread and is_worthwhile))
        spared = self.units(split.training).representatives
        tuning = self._asked(model, spared) if len(spared) else None
        return self._calibrated_split(split, *self._with_difficulty(model, tuning))

    def cross(self) -> IntervalPredictor:
        splits = self.units(self.everything).folds(self.recipe.folds)
        models, held_out, folds = self._out_of_fold(splits, "Training")
        return self.finish(
            models, self.everything, held_out, self._score_on_own_rows(held_out), folds
        )

    def out_of_bag(self) -> IntervalPredictor:
        self.refuse_groups()
        trained = self.learner.train(self.everything, out_of_bag=self.is_own)
        held_out = self._out_of_bag(trained, self.everything)
        models = (self._forecaster(trained),)
        return self.finish(models, self.everything, held_out, self._score_on_own_rows(held_out))

    def _forecaster(self, trained: Trained) -> Any:
        model = trained.model
        return (
            OwnForecaster(model) if self.is_own else ForestForecaster(model, self.recipe.alpha / 2)
        )

    def _asked(self, model: Any, rows: Ints) -> _HeldOut:
        return _HeldOut(rows, model.forecast(self.learner.features(rows)))

    def _out_of_bag(self, trained: Trained, rows: Ints) -> _HeldOut:
        if self.is_own:
            return _HeldOut(rows, Forecast(finite(trained.out_of_bag, "A prediction")))
        features = self.learner.features(rows)
        return _HeldOut(rows, self._forecaster(trained).forecast(features, trained.in_bag))

    def _out_of_fold(self, splits: Any, doing: str) -> tuple[tuple[Any, ...], _HeldOut, Ints]:
        trained, rows, folds = self.train_folds(splits, doing)
        models = tuple(map(self._forecaster, trained))
        parts = [self._asked(model, rows[folds == at]).forecast for at, model in enumerate(models)]
        return models, _HeldOut(rows, Forecast.joined(parts, np.concatenate)), folds

    def _calibrated_split(
        self, split: Split, model: Any, tuning: _HeldOut | None
    ) -> IntervalPredictor:
        held_out = self._asked(model, split.held_out)
        score = self.score(self.given, self.recipe.alpha, tuning, held_out.forecast, split.training)
        return self.finish((model,), split.training, held_out, score)

    def _with_difficulty(self, model: Any, tuning: _HeldOut | None) -> tuple[Any, _HeldOut | None]:
        """The user's regressor has no spread, so a forest learns one from its held-out errors."""
        if not self.learns_spread or tuning is None:
            return model, tuning
        from sureset.models.forest_training import train_forest

        grown = train_forest(
            self.learner.features(tuning.rows),
            np.abs(self.y[tuning.rows] - tuning.forecast.prediction),
            classes=None,
            trees=_DIFFICULTY_TREES,
            seed=self.recipe.random_state % 2**32,
            out_of_bag=True,
            min_samples_leaf=_DIFFICULTY_LEAF,
            max_features=0.5,
        )
        forecast = replace(tuning.forecast, spread=grown.out_of_bag)
        return replace(model, difficulty=grown.forest), _HeldOut(tuning.rows, forecast)

    def _score_on_own_rows(self, held_out: _HeldOut) -> Residual:
        return self.score(self.given, self.recipe.alpha, held_out, held_out.forecast, held_out.rows)

    def score(
        self,
        given: Residual | None,
        alpha: float,
        tuning: _HeldOut | None,
        like: Forecast,
        training: Ints,
    ) -> Residual:
        """The score to calibrate forecasts `like` these with. None chooses one."""
        if given is None and tuning is not None:
            return choose_blend(tuning.forecast, self.y[tuning.rows], alpha)
        score = given or as_residual("absolute" if like.spread is None else "normalised")
        if score.constant:
            return score
        require(
            like.spread is not None, "There are too few rows to learn a spread. Use 'absolute'."
        )
        return replace(score, constant=_SPREAD_FLOOR * float(self.y[training].std()) or 1.0)

    def finish(
        self,
        models: tuple[Any, ...],
        training: Ints,
        held_out: _HeldOut,
        score: Residual,
        folds: Ints | None = None,
    ) -> IntervalPredictor:
        recipe, rows, forecast = self.recipe, held_out.rows, held_out.forecast
        strata = take_strata(self.strata, rows, len(self.y))
        calibration = build_regression(
            forecast, self.y[rows], score, strata=strata, folds=folds, method=recipe.method
        )
        guard, policy = learn_guard(self.learner, training) if models else None, None
        if recipe.max_error is not None:
            policy = certify(
                calibration,
                recipe.max_error,
                tolerance=recipe.tolerance,
                cutoff=recipe.cutoff,
                assurance=recipe.assurance,
                eligible=self.eligible(guard, rows),
            )
        return IntervalPredictor(recipe, models, calibration, policy, guard)
