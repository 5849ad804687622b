"""The scikit-learn face of regression."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from sureset.certification.decisions import Decisions
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.estimators.base import ConformalEstimator
from sureset.estimators.guarding import inspect_batch
from sureset.estimators.recipe import RegressorRecipe
from sureset.estimators.regressing import IntervalPredictor, mean_prediction
from sureset.estimators.regressor_fitting import fit_regressor
from sureset.inputs.arrays import Floats


class ConformalRegressor(RegressorMixin, ConformalEstimator):  # type: ignore[misc]
    """Prediction intervals, predictive distributions and certified decisions from any regressor.

    The parameters are those of `ConformalClassifier`; the method "cv" is CV+. `nonconformity` is
    "absolute", "signed", "normalised", "quantile", a `Residual`, or "auto" for a blend tuned on
    out-of-bag or out-of-fold rows. `max_error` needs a `tolerance` or a `cutoff`.

    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> intervals = ConformalRegressor(trees=30).fit(X[1:], y[1:]).predict_interval(X[:1])
    >>> intervals.contains(y[:1])
    array([ True])
    """

    _recipe_type = RegressorRecipe
    _needs = "predict"

    def __init__(
        self,
        estimator: Any = None,
        *,
        alpha: float = 0.1,
        nonconformity: Any = "auto",
        method: str = "split",
        calibration_size: float = 0.25,
        folds: int = 5,
        trees: int = 300,
        max_error: Any = None,
        tolerance: float | None = None,
        cutoff: float | None = None,
        assurance: float = 0.9,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.nonconformity = nonconformity
        self.method = method
        self.calibration_size = calibration_size
        self.folds = folds
        self.trees = trees
        self.max_error = max_error
        self.tolerance = tolerance
        self.cutoff = cutoff
        self.assurance = assurance
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, strata: Any = None) -> Self:
        """Split, train, tune and calibrate. `groups` and `strata` are as for the classifier."""
        recipe, y = self._recipe(), self._start_fit(X, y)
        predictor = fit_regressor(self.estimator, X, y, recipe, groups=groups, strata=strata)
        return self._finish_fit(predictor, X)

    @property
    def _predictor(self) -> IntervalPredictor:
        predictor: IntervalPredictor = self._fitted()
        return predictor

    def predict(self, X: Any) -> Floats:
        """The model's own prediction, with no promise attached."""
        return mean_prediction(self._predictor.ask(X))

    def predict_interval(
        self,
        X: Any,
        alpha: float | None = None,
        *,
        assurance: float | None = None,
        strata: Any = None,
    ) -> PredictionIntervals:
        """Intervals at `alpha`, by default the estimator's own, with `.low` and `.high`."""
        parts = self._predictor.ask(X).parts()
        alpha = self.alpha if alpha is None else alpha
        return self._predictor.calibration.predict(
            parts.pop("prediction"), alpha, assurance=assurance, strata=strata, **parts
        )

    def predict_distribution(self, X: Any, *, strata: Any = None) -> PredictiveDistributions:
        """Each row's distribution, with `.quantile(share)` and `.probability_above(value)`."""
        forecast, calibration = self._predictor.ask(X), self._predictor.calibration
        return calibration.distributions(forecast, calibration.read_strata(strata, forecast))

    def decide(self, X: Any, *, strata: Any = None, allow_drift: bool = False) -> Decisions:
        """Accept the rows that the certified rule allows, behind the classifier's guard."""
        inspection = inspect_batch(self._predictor.guard, X, allow_drift)
        return self._predictor.decide(self._predictor.ask(X), inspection, strata)
