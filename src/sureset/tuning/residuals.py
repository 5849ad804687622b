"""Choosing a regression score: HCS's idea of a tuned blend, carried over to residuals."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from sureset.conformal.levels import threshold_rank
from sureset.conformal.regression.calibration import fingerprints
from sureset.inputs.arrays import Floats, require_same_length
from sureset.inputs.options import check_share
from sureset.scores.residuals import Forecast, Residual, finite, interval_scores

_QUANTILE_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_SPREAD_SHARES = (0.0, 0.3, 0.55, 0.75, 0.9, 0.98)
_MOST_ROWS, _FEWEST_MISSES = 50_000, 5
# Two thresholds are each noisier than one, which these rows' own scores don't show.
_SIGNED_HANDICAP = 1.01


def tune_regression(
    predictions: ArrayLike | None,
    y: ArrayLike,
    *,
    alpha: float = 0.1,
    spread: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
) -> Residual:
    """Choose the regression score with the best interval score, to calibrate on other rows.

    It blends whatever is given: the prediction, the spread and the quantiles.

    Parameters
    ----------
    predictions, y : array of shape (rows,)
        The model's predictions and the true values, for rows that it was not trained on.
    alpha : float, default 0.1
        The level that you will predict at.
    spread, lower, upper : array of shape (rows,), optional
        As for `calibrate_regression`.

    Returns
    -------
    Residual
        Pass it as `nonconformity`. It refuses to be calibrated on these rows.

    Examples
    --------
    >>> spread = np.tile([1.0, 50.0], 200)
    >>> y = spread * np.random.default_rng(0).normal(size=400)
    >>> tune_regression(np.zeros(400), y, spread=spread).spread_weight > 0.5
    True
    """
    forecast, values = Forecast.read(predictions, spread, lower, upper), finite(y, "y")
    require_same_length(len(forecast.prediction), "predictions", y=values)
    chosen = choose_blend(forecast, values, check_share(alpha, "alpha"))
    return replace(chosen, tuned_on=fingerprints(forecast, values) if len(values) else None)


def choose_blend(forecast: Forecast, y: Floats, alpha: float) -> Residual:
    rows = slice(None, None, len(y) // _MOST_ROWS + 1)
    forecast, y = forecast.take(rows), y[rows]
    typical = 0.0 if forecast.spread is None or not len(y) else float(forecast.spread.mean())

    def blend(quantile_weight: float, share: float, signed: bool) -> Residual:
        return Residual(quantile_weight, share, (1 - share) * typical or 1.0, signed)

    if len(y) * alpha < _FEWEST_MISSES:  # too few to choose on: hedge, with some of the spread
        return blend(0.0, 0.55 * bool(typical), False)
    weights = _QUANTILE_WEIGHTS if forecast.lower is not None else (0.0,)
    shares = _SPREAD_SHARES if typical else (0.0,)
    signs = (False, True) if len(y) * alpha >= 20 * _FEWEST_MISSES else (False,)
    candidates = (blend(*settings) for settings in product(weights, shares, signs))
    return min(candidates, key=lambda score: _cost(score, forecast, y, alpha))


def _cost(score: Residual, forecast: Forecast, y: Floats, alpha: float) -> float:
    band = score.band(forecast)
    below, above = band.scores(y)
    at = int(threshold_rank(len(y), alpha / 2 if score.signed else alpha)) - 1
    ends = (below, above) if score.signed else (np.maximum(below, above),)
    limits = [np.partition(scores, at)[at] for scores in ends]
    low, high = band.left - limits[0] * band.scale, band.right + limits[-1] * band.scale
    cost = float(interval_scores(low, high, y, alpha).mean())
    return cost * _SIGNED_HANDICAP if score.signed else cost
