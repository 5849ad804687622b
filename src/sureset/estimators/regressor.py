"""The scikit-learn face of regression."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.conformal.regression.intervals import Bounds, PredictionIntervals, clipped
from sureset.conformal.regression.joint import JointCalibration, JointIntervals
from sureset.errors import require
from sureset.estimators.base import ConformalEstimator
from sureset.estimators.calibrators.base import Calibrator
from sureset.estimators.calibrators.joint import JointCalibrator
from sureset.estimators.calibrators.regression import IntervalCalibrator
from sureset.inputs.arrays import Floats
from sureset.inputs.labels import Label
from sureset.inputs.probabilities import row_index
from sureset.scores.residuals import Forecast


class ConformalRegressor(RegressorMixin, ConformalEstimator):  # type: ignore[misc]
    """Prediction intervals, predictive distributions and certified decisions from any regressor.

    The parameters are those of `ConformalClassifier`; the method "cv" is CV+. `nonconformity` is
    "absolute", "signed", "normalised", "quantile", a `Residual`, or "auto" for a blend tuned on
    out-of-bag or out-of-fold rows. `max_error` needs a `tolerance` or a `cutoff`. `bounds`, such as
    `(0, None)`, are the least and greatest possible values; for several targets they may be a dict.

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
        cv: Any = None,
        trees: int = 300,
        bounds: Bounds | Mapping[Label, Bounds] | None = None,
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
        keep: Sequence[str | int] | None = None,
        text: Sequence[str | int] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.nonconformity = nonconformity
        self.method = method
        self.calibration_size = calibration_size
        self.folds = folds
        self.cv = cv
        self.trees = trees
        self.bounds = bounds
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
        self.keep = keep
        self.text = text
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        strata: Any = None,
        *,
        time: Any = None,
        weights: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Split, train, tune and calibrate. `groups` and `strata` are as for the classifier.

        If `y` has several columns, each gets a model, and a row's intervals all hold at once.
        """
        return self._fit(X, y, params, groups=groups, strata=strata, time=time, weights=weights)

    def predict(self, X: Any) -> Floats:
        """The model's own prediction, kept within the bounds, with no promise attached.

        Parameters
        ----------
        X : table or array
            New rows, with the columns of `fit`.

        Returns
        -------
        ndarray of shape (rows,), or (rows, targets)
        """
        forecast: Forecast = self._fitted().ask(X)
        if isinstance(calibration := self.calibration_, JointCalibration):
            each = zip(forecast.prediction, calibration.calibrations, strict=True)
            return np.column_stack([clipped(line, own.bounds) for line, own in each])
        return clipped(forecast.mean, calibration.bounds)

    def predict_interval(
        self,
        X: Any,
        alpha: float | None = None,
        *,
        assurance: float | None = None,
        strata: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> PredictionIntervals | JointIntervals:
        """Intervals that hold the true value with probability at least 1 - alpha.

        Parameters
        ----------
        X : table or array
            New rows, with the columns of `fit`.
        alpha : float, optional
            By default, the estimator's own.
        assurance : float, optional
            Makes the promise hold for this very calibration sample, with that probability.
        strata : array of shape (rows,), optional
            Each row's stratum, if `fit` was given strata.
        weights : array of shape (rows,), optional
            Each row's likelihood ratio, if `fit` was given weights.

        Returns
        -------
        PredictionIntervals or JointIntervals
            The second is for several targets, and holds all of a row's values at once.
        """
        forecast, alpha = self._asked(X), self.alpha if alpha is None else alpha
        options: dict[str, Any] = {name: getattr(forecast, name) for name in forecast.given}
        if isinstance(self.calibration_, JointCalibration):
            require(assurance is None, "Several targets take no assurance. Leave it out.")
            options = {name: lines.T for name, lines in options.items()}
        else:
            options |= {"assurance": assurance, "weights": weights}
        found: PredictionIntervals | JointIntervals = self.calibration_.predict(
            options.pop("prediction"), alpha, strata=strata, **options
        )
        return replace(found, index=row_index(X, len(found)))

    def predict_distribution(
        self, X: Any, *, strata: ArrayLike | None = None
    ) -> PredictiveDistributions:
        """Each row's distribution, with `.quantile(share)` and `.probability_above(value)`.

        Parameters
        ----------
        X, strata
            As for `predict_interval`.

        Returns
        -------
        PredictiveDistributions
        """
        forecast, calibration = self._asked(X), self.calibration_
        require(
            isinstance(calibration, RegressionCalibration),
            "A distribution is for one target. Fit that target on its own.",
        )
        found: PredictiveDistributions = calibration.distributions(
            forecast, calibration.read_strata(strata, forecast)
        )
        return replace(found, index=row_index(X, len(found)))

    def _calibrator_for(self, y: Any) -> Calibrator:
        shape = getattr(y, "shape", None) or np.shape(np.asarray(y, object))
        if len(shape) != 2 or shape[1] < 2:
            return super()._calibrator_for(y)
        return JointCalibrator(replace(self._recipe(), task="joint"))
