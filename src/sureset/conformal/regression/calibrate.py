"""Making a regression calibration from rows with known values, for one target or several."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import listing, require
from sureset._base.inputs import OtherKinds, as_floats
from sureset._base.labels import Label, check_classes
from sureset._base.probabilities import as_table
from sureset.conformal.regression.calibration import (
    RegressionCalibration,
    build_regression,
    implied_score,
)
from sureset.conformal.regression.intervals import Bounds
from sureset.conformal.regression.joint import JointCalibration, target_columns, target_forecasts
from sureset.scores.residuals import Forecast, Residual


def calibrate_regression(
    predictions: ArrayLike | None,
    y: ArrayLike,
    *,
    nonconformity: str | Residual | None = None,
    spread: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    bounds: Bounds | Mapping[Label, Bounds] | None = None,
    weights: ArrayLike | None = None,
) -> RegressionCalibration | OtherKinds:
    """Calibrate on a model's predictions for rows that it was not trained or tuned on.

    Parameters
    ----------
    predictions : array of shape (rows,) or (rows, targets)
        The model's predictions. With `lower` and `upper`, this may be None.
    y : array or table of the same shape
        The true values. With several columns, a row's intervals all hold at once.
    nonconformity : {"absolute", "signed", "normalised", "quantile"} or Residual, optional
        The score. "normalised" divides errors by `spread`, and "quantile" corrects the model's own
        `lower` and `upper`. By default it follows from what is given.
    spread : array, optional
        How uncertain the model is of each row, in any unit.
    lower, upper : array, optional
        The model's own quantiles.
    strata : array of shape (rows,), optional
        Categories that each get their own coverage.
    bounds : pair of float or None, optional
        The least and the greatest possible value, such as `(0, None)`. Intervals and quantiles
        keep within them. For several targets, this may be a dict by target.
    weights : array of shape (rows,), optional
        The rows' likelihood ratios under covariate shift, such as `shift_weights` gives. Then
        `predict` needs the new rows' own. They are for one target.

    Returns
    -------
    RegressionCalibration or JointCalibration
        The second is for several targets.

    Examples
    --------
    >>> cal = calibrate_regression(np.zeros(19), np.arange(1, 20))
    >>> cal.predict([100], alpha=0.1)[0]
    (82.0, 118.0)
    """

    def calibrated(forecast: Forecast, values: ArrayLike, limits: object) -> RegressionCalibration:
        score = implied_score(forecast, nonconformity)
        return build_regression(
            forecast, values, score, strata=strata, bounds=limits, weights=weights
        )

    names = target_names(y)
    if not names:
        return calibrated(Forecast.read(predictions, spread, lower, upper), y, bounds)
    forecasts = target_forecasts(
        names, predictions=predictions, spread=spread, lower=lower, upper=upper
    )
    each = map(
        calibrated, forecasts, target_columns(y, names, "y").T, bounds_by_target(bounds, names)
    )
    return JointCalibration(names, tuple(each))


def target_names(y: object) -> tuple[Label, ...]:
    """A table's columns, or the numbers of an array's; or nothing if there is just one target."""
    table = as_table(y)
    names = range(np.atleast_2d(as_floats(y, "y").T).shape[0]) if table is None else table.columns
    return check_classes(names) if len(names) > 1 else ()


def bounds_by_target(bounds: object, names: Sequence[Label]) -> list[object]:
    if not isinstance(bounds, Mapping):
        return [bounds] * len(names)
    unknown = [name for name in bounds if name not in names]
    require(not unknown, f"bounds names {listing(unknown)}, but the targets are {listing(names)}.")
    return [bounds.get(name) for name in names]
