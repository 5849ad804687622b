"""A regression calibration: held-out forecasts and true values, and what follows from them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sureset.conformal.cross import MOST_FOLDS
from sureset.conformal.levels import rows_needed, threshold_rank
from sureset.conformal.pools import learn_strata, read_strata
from sureset.conformal.promise import GUARANTEES
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.regression.ranks import FoldRanks
from sureset.display import Block, Result, level, plain
from sureset.errors import listing, require, warn
from sureset.inputs.arrays import Floats, Ints, frozen, require_array, require_indices
from sureset.inputs.hashing import refuse_reuse, row_hashes
from sureset.inputs.labels import Label, require_labels
from sureset.inputs.options import check_choice, check_share
from sureset.scores.residuals import Band, Forecast, Residual, as_residual, finite


@dataclass(frozen=True, repr=False, eq=False)
class RegressionCalibration(Result):
    """What `calibrate_regression` returns. The level is chosen at prediction time.

    Under CV+, new rows come with one line of numbers from each fold's model.
    """

    nonconformity: Residual
    forecast: Forecast
    y: Floats
    strata: Ints
    stratum_names: tuple[Label, ...]
    folds: Ints
    method: str

    def __post_init__(self) -> None:
        require(
            isinstance(self.nonconformity, Residual) and isinstance(self.forecast, Forecast),
            "A regression calibration needs a score and forecasts.",
        )
        require(len(self.y), "There are no rows. Give rows that the model never saw.")
        for name, values in {"y": self.y, **self.forecast.parts()}.items():
            if values is not None or name in ("y", "prediction"):
                require_array(values, name, np.float64, (len(self.y),))
                finite(frozen(values), name)
        require_labels(self.stratum_names, "stratum_names")
        require_indices(self.strata, "strata", self.y.shape, range(len(self.stratum_names) or 1))
        require_indices(self.folds, "folds", self.y.shape, range(MOST_FOLDS))
        check_choice(self.method, "method", GUARANTEES)
        self.band  # noqa: B018 (fails now, not later, if the score needs more than was given)

    @cached_property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @cached_property
    def band(self) -> Band:
        return self.nonconformity.band(self.forecast)

    @cached_property
    def _end_scores(self) -> tuple[Floats, Floats]:
        """What the lower and the upper end are calibrated on."""
        below, above = self.band.scores(self.y)
        return (below, above) if self.nonconformity.signed else (np.maximum(below, above),) * 2

    @cached_property
    def _end_ranks(self) -> list[FoldRanks]:
        return [self._ranked(scores, self.folds) for scores in self._end_scores]

    @cached_property
    def _residuals(self) -> FoldRanks:
        return self._ranked((self.y - self.forecast.prediction) / _unit(self.band), self.folds)

    def _ranked(self, scores: Floats, folds: Ints) -> FoldRanks:
        shape = (len(self.stratum_names) or 1, int(folds.max()) + 1)
        return FoldRanks.of(scores, self.strata, folds, shape)

    @cached_property
    def stratum_rows(self) -> Ints:
        """With a last entry, of 0, for any stratum that calibration never saw."""
        return np.append(np.bincount(self.strata, minlength=len(self.stratum_names)), 0)

    def _end_level(self, alpha: float, assurance: float | None) -> tuple[float, float | None]:
        alpha = check_share(alpha, "alpha")
        if assurance is not None:
            assurance = check_share(assurance, "assurance")
            require(self.fold_count == 1, "assurance needs method='split'; CV+ has none.")
        if not self.nonconformity.signed:
            return alpha, assurance
        return alpha / 2, assurance and (1 + assurance) / 2

    def end_ranks(self, alpha: float, assurance: float | None = None) -> Ints:
        """Which of a stratum's scores sets each end."""
        return threshold_rank(self.stratum_rows, *self._end_level(alpha, assurance))

    def shortage(self, alpha: float, assurance: float | None = None) -> str:
        """Where the intervals are infinite for want of calibration rows, or nothing."""
        rows = self.stratum_rows[:-1]
        short = np.flatnonzero(self.end_ranks(alpha, assurance)[:-1] > rows)
        if not len(short):
            return ""
        names = [self.stratum_names[at] for at in short] if self.stratum_names else []
        return (
            f"The intervals are infinite{f' in the stratum {listing(names)}' * bool(names)}: there "
            f"are {rows[short].min():,} rows, and "
            f"{rows_needed(*self._end_level(alpha, assurance)):,} rows are needed at alpha "
            f"{alpha:g}. Add calibration rows, or raise alpha."
        )

    def sentences(self, alpha: float) -> list[str]:
        coverage = (
            f"Coverage: an interval holds the true value with probability at least "
            f"{level(1 - alpha)}, {'in each stratum' if self.stratum_names else 'over all rows'}. "
            + GUARANTEES[self.method].replace("Cross-conformal", "CV+")
        )
        return [text for text in (coverage, self.shortage(alpha)) if text]

    def predict(
        self,
        predictions: Any = None,
        alpha: float = 0.1,
        *,
        assurance: float | None = None,
        spread: Any = None,
        lower: Any = None,
        upper: Any = None,
        strata: Any = None,
    ) -> PredictionIntervals:
        """Intervals that hold the true value with probability at least 1 - alpha.

        Give what calibration was given. `assurance` is as in `Calibration.predict`.
        """
        if shortage := self.shortage(alpha, assurance):
            warn(shortage)
        forecast = Forecast.read(predictions, spread, lower, upper, folds=self.fold_count)
        return self.intervals(forecast, self.read_strata(strata, forecast), alpha, assurance)

    def intervals(
        self, forecast: Forecast, strata: Ints, alpha: float, assurance: float | None = None
    ) -> PredictionIntervals:
        band, rank = self.nonconformity.band(forecast), self.end_ranks(alpha, assurance)
        below, above = self._end_ranks
        low = below.bounds(band.left, band.scale, strata, rank, -1)
        high = above.bounds(band.right, band.scale, strata, rank)
        return self._uncrossed(low, high, alpha, assurance, strata)

    def left_out_intervals(self, alpha: float) -> PredictionIntervals:
        """The interval that each calibration row gets from all the others, with folds pooled."""
        rank = threshold_rank(np.maximum(self.stratum_rows - 1, 0), self._end_level(alpha, None)[0])
        limits = []
        for scores in self._end_scores:
            ranks = self._ranked(scores, np.zeros_like(self.folds)).ranks
            kth, next_up = ranks.at(rank)[self.strata], ranks.at(rank + 1)[self.strata]
            limits.append(np.where(scores <= kth, next_up, kth))
        band = self.band
        low, high = band.left - limits[0] * band.scale, band.right + limits[1] * band.scale
        return self._uncrossed(low, high, alpha, None, self.strata)

    def _uncrossed(
        self, low: Floats, high: Floats, alpha: float, assurance: float | None, strata: Ints
    ) -> PredictionIntervals:
        # A plain residual is never negative, so its ends can't cross.
        if self.nonconformity.quantile_weight or self.nonconformity.signed or self.fold_count > 1:
            crossed = low > high
            low[crossed] = high[crossed] = np.nan
        return PredictionIntervals(low, high, float(alpha), assurance, strata, self)

    def predict_distribution(
        self,
        predictions: Any = None,
        *,
        spread: Any = None,
        lower: Any = None,
        upper: Any = None,
        strata: Any = None,
    ) -> PredictiveDistributions:
        """A calibrated distribution for each row's value."""
        forecast = Forecast.read(predictions, spread, lower, upper, folds=self.fold_count)
        return self.distributions(forecast, self.read_strata(strata, forecast))

    def distributions(self, forecast: Forecast, strata: Ints) -> PredictiveDistributions:
        unit = _unit(self.nonconformity.band(forecast))
        return PredictiveDistributions(forecast.prediction.copy(), unit, strata, self._residuals)

    def read_strata(self, strata: Any, forecast: Forecast) -> Ints:
        rows = forecast.prediction.shape[-1]
        codes = read_strata(strata, self.stratum_names, rows, "an infinite interval")
        return np.broadcast_to(np.int64(0), rows) if codes is None else codes

    def _columns(self) -> Mapping[str, Any]:
        return {"stratum": self.stratum_names or [None], "rows": self.stratum_rows[:-1]}

    def to_dict(self) -> dict[str, Any]:
        described = {
            "rows": len(self.y),
            "nonconformity": repr(self.nonconformity),
            "strata": self.stratum_names,
            "method": self.method,
            "folds": self.fold_count,
        }
        return dict(plain(described))

    def blocks(self) -> list[Block]:
        strata = f", in {len(self.stratum_names):,} strata" * bool(self.stratum_names)
        folds = f", over {self.fold_count} folds" * (self.fold_count > 1)
        described = self.nonconformity.described()
        return [f"Calibrated on {len(self.y):,} rows{strata}{folds}: {described}."]


def _unit(band: Band) -> Floats:
    """Grows with the spread and with the quantiles' range, whichever the score reads."""
    return band.scale + np.abs(band.right - band.left) / 2


def calibrate_regression(
    predictions: Any,
    y: Any,
    *,
    nonconformity: Any = None,
    spread: Any = None,
    lower: Any = None,
    upper: Any = None,
    strata: Any = None,
) -> RegressionCalibration:
    """Calibrate on a model's predictions for rows that it was not trained or tuned on.

    `nonconformity` is "absolute", "signed", "normalised" (which divides by `spread`), "quantile"
    (which corrects the model's own `lower` and `upper`), or a `sureset.scores.Residual`. By
    default it follows from what is given. With quantiles, `predictions` may be None.

    >>> cal = calibrate_regression(np.zeros(19), np.arange(1, 20))
    >>> cal.predict([100], alpha=0.1)[0]
    (82.0, 118.0)
    """
    forecast = Forecast.read(predictions, spread, lower, upper)
    return build_regression(forecast, y, implied_score(forecast, nonconformity), strata=strata)


def implied_score(forecast: Forecast, nonconformity: Any) -> Residual:
    if nonconformity is not None:
        return as_residual(nonconformity)
    if forecast.lower is None:
        return as_residual("absolute" if forecast.spread is None else "normalised")
    return as_residual("quantile") if forecast.spread is None else Residual(1.0, 1.0, 0.0)


def build_regression(
    forecast: Forecast,
    y: Any,
    score: Residual,
    *,
    strata: Any = None,
    folds: Ints | None = None,
    method: str = "split",
) -> RegressionCalibration:
    values, rows = finite(y, "y").copy(), len(forecast.prediction)
    require(
        len(values) == rows,
        f"y has {len(values):,} rows but predictions has {rows:,}. Give one for each row.",
    )
    if score.tuned_on is not None:
        refuse_reuse(score.tuned_on, fingerprints(forecast, values), "to tune the score")
    codes, names = learn_strata(strata, rows)
    folds = np.zeros(rows, np.int64) if folds is None else folds
    own = forecast.take(np.arange(rows))  # a copy, which the user's later edits can't reach
    return RegressionCalibration(
        replace(score, tuned_on=None), own, values, codes, names, folds, method
    )


def fingerprints(forecast: Forecast, y: Floats) -> Any:
    return row_hashes(np.column_stack([forecast.prediction, y]))
