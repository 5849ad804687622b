"""The scikit-learn face of regression."""

from collections.abc import Mapping
from typing import Any, Self

from sklearn.base import RegressorMixin

from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.estimators.base import ConformalEstimator
from sureset.estimators.calibrators.regression import IntervalCalibrator
from sureset.inputs.arrays import Floats
from sureset.inputs.labels import Label
from sureset.scores.residuals import Forecast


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

    _task, _calibrator = "regression", IntervalCalibrator

    def __init__(
        self,
        estimator: Any = None,
        *,
        alpha: float = 0.1,
        nonconformity: Any = "auto",
        method: str = "split",
        calibration_size: float | str = "auto",
        folds: int = 5,
        trees: int = 300,
        max_error: float | Mapping[Label, float] | None = None,
        tolerance: float | str | None = None,
        cutoff: float | None = None,
        max_missed: float | Mapping[Label, float] | str = "auto",
        assurance: float = 0.9,
        per_class: bool | str = "auto",
        per_stratum: bool = True,
        simultaneous: bool = True,
        review_cost: float | None = None,
        miss_cost: float | Mapping[Label, float] | None = None,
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
        self.max_missed = max_missed
        self.assurance = assurance
        self.per_class = per_class
        self.per_stratum = per_stratum
        self.simultaneous = simultaneous
        self.review_cost = review_cost
        self.miss_cost = miss_cost
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, strata: Any = None) -> Self:
        """Split, train, tune and calibrate. `groups` and `strata` are as for the classifier."""
        return self._fit(X, y, groups=groups, strata=strata)

    def predict(self, X: Any) -> Floats:
        """The model's own prediction, with no promise attached."""
        forecast: Forecast = self._fitted().ask(X)
        return forecast.mean

    def predict_interval(
        self,
        X: Any,
        alpha: float | None = None,
        *,
        assurance: float | None = None,
        strata: Any = None,
    ) -> PredictionIntervals:
        """Intervals at `alpha`, by default the estimator's own, with `.low` and `.high`."""
        parts = self._fitted().ask(X).parts()
        alpha = self.alpha if alpha is None else alpha
        calibration: RegressionCalibration = self.calibration_
        return calibration.predict(
            parts.pop("prediction"), alpha, assurance=assurance, strata=strata, **parts
        )

    def predict_distribution(self, X: Any, *, strata: Any = None) -> PredictiveDistributions:
        """Each row's distribution, with `.quantile(share)` and `.probability_above(value)`."""
        forecast = self._fitted().ask(X)
        calibration: RegressionCalibration = self.calibration_
        return calibration.distributions(forecast, calibration.read_strata(strata, forecast))
