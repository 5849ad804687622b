"""A regression calibration: held-out forecasts and true values, and what follows from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, frame_column, level, plain, quantity
from sureset._base.errors import listing, require, warn
from sureset._base.frames import Frame
from sureset._base.hashing import refuse_reuse, row_hashes
from sureset._base.inputs import (
    Array,
    ColumnLike,
    Floats,
    Ints,
    check_choice,
    frozen,
    require_array,
    require_indices,
)
from sureset._base.labels import Label
from sureset.conformal.cross import MOST_FOLDS
from sureset.conformal.pools import learn_strata, read_strata
from sureset.conformal.promise import INTERVAL_GUARANTEES
from sureset.conformal.ranks import Ranks, rows_needed, threshold_rank
from sureset.conformal.regions import (
    CoverageStatement,
    PredictorOutput,
    PromiseCache,
    RowContext,
    as_forecast,
)
from sureset.conformal.regression.distributions import PredictiveDistributions, Residuals
from sureset.conformal.regression.intervals import (
    UNBOUNDED,
    IntervalPromise,
    PredictionIntervals,
    clipped,
    read_bounds,
    require_within_bounds,
)
from sureset.conformal.regression.ranks import FoldRanks
from sureset.conformal.weights import (
    WEIGHTED_GUARANTEE,
    WeightedRanks,
    check_level,
    effective_rows,
    learn_weights,
    read_weights,
    refuse_weights,
    require_weights,
    weighted_sentence,
)
from sureset.scores.residuals import Band, Forecast, Residual, as_residual, finite

_ROUNDING, _SINGLE_ROUNDING = 1e-12, 2.0**-23


@dataclass(frozen=True, repr=False, eq=False)
class RegressionCalibration(Result):
    """What `calibrate_regression` returns. The level is chosen at prediction time.

    Under CV+, new rows come with one line of numbers from each fold's model.

    Attributes
    ----------
    nonconformity : Residual
        The score.
    y : ndarray of shape (rows,)
        The calibration rows' true values.
    method, weights
        How the calibration rows were kept from the model, and their weights if they have any.
    stratum_names : tuple
        The strata that each have their own coverage, if any.
    bounds : tuple of float
        No interval reaches beyond these.
    effective_rows : float
        How many equal rows would tell as much as these do, with their weights if they have any.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression(np.zeros(19), np.arange(1, 20), bounds=(0, None))
    >>> cal.predict([10])[0]
    (0.0, 28.0)
    """

    nonconformity: Residual
    forecast: Forecast
    y: Floats
    strata: Ints
    stratum_names: tuple[Label, ...]
    folds: Ints
    method: str
    bounds: tuple[float, float] = UNBOUNDED
    weights: Floats | None = None

    _outcome_names = None
    _reads_features = False

    def __post_init__(self) -> None:
        require(len(self.y), "There are no rows. Give rows that the model never saw.")
        for name, values in {"y": self.y, **self.forecast.parts()}.items():
            if values is not None:
                require_array(values, name, np.float64, (len(self.y),))
                finite(frozen(values), name)
        require_indices(self.strata, "strata", self.y.shape, range(len(self.stratum_names) or 1))
        require_indices(self.folds, "folds", self.y.shape, range(MOST_FOLDS))
        check_choice(self.method, "method", INTERVAL_GUARANTEES)
        require(read_bounds(self.bounds) == self.bounds, "bounds must be two numbers.")
        require_within_bounds(self.y, self.bounds)
        require_weights(self.weights, len(self.y))
        require(self.weights is None or self.fold_count == 1, "Weights need method='split'.")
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
        below, above = self._end_scores
        first = self._ranked(below, self.folds)
        return [first, first if above is below else self._ranked(above, self.folds)]

    @cached_property
    def _weighted_ranks(self) -> list[WeightedRanks]:
        """For the two ends, or one for both; or none, without weights."""
        if self.weights is None:
            return []
        rank = partial(Ranks.of, pools=self.strata, count=len(self.stratum_rows))
        ends = self._end_scores[: 1 + self.nonconformity.signed]
        return [WeightedRanks.of(scores, self.weights, rank) for scores in ends]

    @property
    def effective_rows(self) -> float:
        return len(self.y) if self.weights is None else effective_rows(self.weights)

    @cached_property
    def _residuals(self) -> Residuals:
        centre, unit = self.forecast.prediction, _unit(self.band)
        ranks = self._ranked((self.y - centre) / unit, self.folds)
        return Residuals(ranks, centre, unit, self.y, self.strata, self.bounds)

    @property
    def point_masses(self) -> Floats:
        """Values that many rows have exactly, for which `probability_above` is recalibrated."""
        return self._residuals.point_masses if self.weights is None else np.empty(0)

    def _ranked(self, scores: Floats, folds: Ints) -> FoldRanks:
        shape = (len(self.stratum_names) or 1, int(folds.max()) + 1)
        return FoldRanks.of(scores, self.strata, folds, shape)

    @cached_property
    def stratum_rows(self) -> Ints:
        """With a last entry, of 0, for any stratum that calibration never saw."""
        return np.append(np.bincount(self.strata, minlength=len(self.stratum_names)), 0)

    def _end_level(self, alpha: float, assurance: float | None) -> tuple[float, float | None]:
        if not self.nonconformity.signed:
            return alpha, assurance
        return alpha / 2, assurance and (1 + assurance) / 2

    def _promise(self, alpha: float = 0.1, assurance: float | None = None) -> IntervalPromise:
        """What intervals at this level are promised to do."""
        return self._promises[check_level(alpha, assurance, self.weights)]

    @cached_property
    def _promises(self) -> PromiseCache[IntervalPromise]:
        return PromiseCache(self._new_promise)

    def _new_promise(self, alpha: float, assurance: float | None) -> IntervalPromise:
        require(
            assurance is None or self.fold_count == 1,
            "assurance needs method='split'; CV+ has none.",
        )
        weighted, end_level = self._weighted_ranks, self._end_level(alpha, assurance)
        rows = weighted[0].effective_sizes if weighted else self.stratum_rows
        promise = IntervalPromise(
            alpha,
            assurance,
            self.stratum_names,
            rows,
            threshold_rank(rows, *end_level),
            self.nonconformity.signed,
            partial(self._left_out_widths, alpha),
        )
        short = np.flatnonzero((promise.end_ranks > rows)[:-1])
        if weighted or not len(short):  # with weights, it depends on the row
            return promise
        where = ""
        if self.stratum_names:
            where = f" in the stratum {listing(self.stratum_names[at] for at in short)}"
        shortage = (
            f"The intervals are infinite{where}: there are {rows[short].min():,} rows, and "
            f"{rows_needed(*end_level):,} rows are needed at alpha {alpha:g}. Add calibration "
            "rows, or raise alpha."
        )
        return replace(promise, shortage=shortage)

    def _left_out_widths(self, alpha: float) -> Floats:
        varies = self.nonconformity.spread_weight or self.nonconformity.quantile_weight
        if varies and self.weights is not None:  # only to group new rows by their widths
            return replace(self, weights=None)._left_out_widths(alpha)
        return self._left_out_intervals(alpha).width if varies else np.empty(0)

    @property
    def _reaching_ranks(self) -> Ints:
        """The least rank at which both ends reach each calibration row's value."""
        counts = (
            ranks.counts(scores, self.strata)
            for ranks, scores in zip(self._end_ranks, self._end_scores, strict=True)
        )
        as_strange = np.min([greater + equal for greater, equal in counts], axis=0)
        return np.asarray(self.stratum_rows[self.strata] + 1 - as_strange)

    @property
    def _weights(self) -> Floats | None:
        return self.weights

    def _coverage(self, alpha: float) -> CoverageStatement:
        coverage = (
            f"Coverage: an interval holds the true value with probability at least "
            f"{level(1 - alpha)}, {'in each stratum' if self.stratum_names else 'over all rows'}. "
            + (INTERVAL_GUARANTEES[self.method] if self.weights is None else WEIGHTED_GUARANTEE)
        )
        return CoverageStatement.of(coverage, self._promise(alpha).shortage)

    def predict(
        self,
        predictions: ArrayLike | None = None,
        alpha: float = 0.1,
        *,
        assurance: float | None = None,
        spread: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        strata: ColumnLike | None = None,
        weights: ArrayLike | None = None,
    ) -> PredictionIntervals:
        """Intervals that hold the true value with probability at least 1 - alpha.

        Parameters
        ----------
        predictions : array of shape (rows,)
            The model's predictions for new rows.
        alpha : float, default 0.1
            How often an interval may miss, on average over calibration samples.
        assurance : float, optional
            Makes the promise hold for this very calibration sample, with that probability.
        spread, lower, upper, strata, weights : array of shape (rows,), optional
            Give those that calibration was given.

        Returns
        -------
        PredictionIntervals
        """
        forecast = Forecast.read(predictions, spread, lower, upper, folds=self.fold_count)
        found = self._regions(forecast, alpha, RowContext(strata, weights), assurance)
        return found._indexed_like(lower if predictions is None else predictions)

    def _regions(
        self,
        output: PredictorOutput,
        alpha: float,
        context: RowContext,
        assurance: float | None = None,
    ) -> PredictionIntervals:
        promise, forecast = self._promise(alpha, assurance), as_forecast(output)
        if promise.shortage:
            warn(promise.shortage)
        strata = self._read_strata(context.strata, forecast)
        return self._intervals(promise, forecast, strata, context.weights)

    def _regions_at(
        self, output: PredictorOutput, alphas: Iterable[float], context: RowContext
    ) -> Iterator[PredictionIntervals]:
        """The intervals at each of several levels, with no warning of too few rows."""
        forecast = as_forecast(output)
        strata = self._read_strata(context.strata, forecast)
        for promise in map(self._promise, alphas):
            yield self._intervals(promise, forecast, strata, context.weights)

    def _intervals(
        self,
        promise: IntervalPromise,
        forecast: Forecast,
        strata: Ints,
        weights: ColumnLike | None = None,
    ) -> PredictionIntervals:
        weights = read_weights(weights, self.weights, len(strata))
        band = self.nonconformity.band(forecast)
        if not (ends := self._weighted_ranks):
            below, above = self._end_ranks
            low = below.bounds(band.left, band.scale, strata, promise.end_ranks, -1)
            high = above.bounds(band.right, band.scale, strata, promise.end_ranks)
            return self._finished(low, high, forecast, promise, strata)
        end_alpha = self._end_level(promise.alpha, None)[0]
        pool_of = np.arange(len(self.stratum_rows))[:, None]
        ends[0].warn_if_outweighed(end_alpha, pool_of, strata, weights, "an infinite interval")
        limits = [ranks.limits(end_alpha, strata, weights) for ranks in ends]
        return self._finished(*band.ends(limits), forecast, promise, strata)

    def _left_out_intervals(self, alpha: float) -> PredictionIntervals:
        """The interval that each calibration row gets from all the others, with folds pooled."""
        return self._left_out_intervals_for(self._promise(alpha))

    def _left_out_intervals_for(self, promise: IntervalPromise) -> PredictionIntervals:
        refuse_weights(self.weights, "An estimate of errors")
        # As many ranks lie above the threshold as for a new row, so that small strata stay finite.
        rank, limits = np.maximum(promise.end_ranks - 1, 1), []
        for scores in self._end_scores:
            ranks = self._ranked(scores, np.zeros_like(self.folds)).ranks
            kth, next_up = ranks.at(rank)[self.strata], ranks.at(rank + 1)[self.strata]
            limits.append(np.where(scores <= kth, next_up, kth))
        return self._finished(*self.band.ends(limits), self.forecast, promise, self.strata)

    def _finished(
        self, low: Floats, high: Floats, forecast: Forecast, promise: IntervalPromise, strata: Ints
    ) -> PredictionIntervals:
        point = forecast.mean.copy()
        if self._rounding:
            low, high = low - self._rounding * np.abs(point), high + self._rounding * np.abs(point)
        # A plain residual is never negative, so its ends can't cross.
        if self.nonconformity.quantile_weight or self.nonconformity.signed or self.fold_count > 1:
            crossed = low > high
            low[crossed] = high[crossed] = np.nan
        low, high, point = (clipped(values, self.bounds) for values in (low, high, point))
        return PredictionIntervals(low, high, point, promise, strata)

    @cached_property
    def _rounding(self) -> float:
        """How far, as a share, the model misses values that it knows exactly, such as list prices.

        Such misses are noise in the last digits, and intervals are widened to hold them all.
        """
        point = self.forecast.prediction
        with np.errstate(over="ignore"):
            slack = _SINGLE_ROUNDING if (point == point.astype(np.float32)).all() else _ROUNDING
        errors = np.abs(self.y - point)
        return slack * bool(((errors > 0) & (errors <= slack * np.abs(point))).any())

    def predict_distribution(
        self,
        predictions: ArrayLike | None = None,
        *,
        spread: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        strata: ColumnLike | None = None,
    ) -> PredictiveDistributions:
        """A distribution for each row's value, for quantiles and the chance of exceeding a value.

        Parameters
        ----------
        predictions, spread, lower, upper, strata
            As for `predict`.

        Returns
        -------
        PredictiveDistributions
        """
        forecast = Forecast.read(predictions, spread, lower, upper, folds=self.fold_count)
        found = self._distributions(forecast, RowContext(strata))
        return found._indexed_like(lower if predictions is None else predictions)

    def _distributions(self, forecast: Forecast, context: RowContext) -> PredictiveDistributions:
        strata = self._read_strata(context.strata, forecast)
        refuse_weights(self.weights, "A predictive distribution")
        unit = _unit(self.nonconformity.band(forecast))
        return PredictiveDistributions(forecast.prediction.copy(), unit, strata, self._residuals)

    def _read_strata(self, strata: ColumnLike | None, forecast: Forecast) -> Ints:
        rows = forecast.prediction.shape[-1]
        codes = read_strata(strata, self.stratum_names, rows, "an infinite interval")
        return np.broadcast_to(np.int64(0), rows) if codes is None else codes

    def _columns(self) -> Frame:
        return {
            "stratum": frame_column(self.stratum_names or [None]),
            "rows": self.stratum_rows[:-1],
        }

    def to_dict(self) -> dict[str, Any]:
        described = {
            "rows": len(self.y),
            "nonconformity": repr(self.nonconformity),
            "strata": self.stratum_names,
            "method": self.method,
            "folds": self.fold_count,
            "bounds": self.bounds,
            "effective_rows": self.effective_rows,
        }
        return dict(plain(described))

    def _blocks(self) -> list[Block]:
        counts = [f"{len(self.y):,} rows"]
        if self.stratum_names:
            counts.append(f"in {len(self.stratum_names):,} strata")
        if self.fold_count > 1:
            counts.append(f"over {self.fold_count} folds")
        sentences = [
            f"Calibrated on {', '.join(counts)}.",
            f"Intervals are made from {self.nonconformity._described()}.",
        ]
        for side, bound in zip(("below", "above"), self.bounds, strict=True):
            if np.isfinite(bound):
                sentences.append(f"No interval goes {side} {quantity(bound)}.")
        if self.weights is not None:
            sentences.append(weighted_sentence(self.weights))
        return [" ".join(sentences)]


def _unit(band: Band) -> Floats:
    """Grows with the spread and with the quantiles' range, whichever the score reads."""
    return band.scale + np.abs(band.right - band.left) / 2


def implied_score(forecast: Forecast, nonconformity: object) -> Residual:
    if nonconformity is not None:
        return as_residual(nonconformity)
    if forecast.lower is None:
        return as_residual("absolute" if forecast.spread is None else "normalised")
    return as_residual("quantile") if forecast.spread is None else Residual(1.0, 1.0, 0.0)


def build_regression(
    forecast: Forecast,
    y: ColumnLike,
    score: Residual,
    *,
    strata: ColumnLike | None = None,
    folds: Ints | None = None,
    method: str = "split",
    bounds: object = None,
    weights: ColumnLike | None = None,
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
    return RegressionCalibration(
        replace(score, tuned_on=None),
        forecast.take(np.arange(rows)),  # a copy, which the user's later edits can't reach
        values,
        codes,
        names,
        folds,
        method,
        read_bounds(bounds),
        learn_weights(weights, rows),
    )


def fingerprints(forecast: Forecast, y: Floats) -> Array:
    return row_hashes(np.column_stack([forecast.prediction, y]))
