"""Several targets, with intervals that hold all of a row's values at once.

A row's score is the largest rank that any of its errors has among that target's errors. Ranks
put the targets on one scale without spending rows on it. A new row can raise each rank by at most
one, so the threshold is one rank higher than usual.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Table, amount, frame_column, level, plain, quantity
from sureset._base.errors import listing, require, warn
from sureset._base.frames import Frame
from sureset._base.inputs import Bools, ColumnLike, Floats, as_floats, check_share
from sureset._base.labels import Label
from sureset._base.probabilities import as_table, class_columns
from sureset.conformal.ranks import Ranks
from sureset.conformal.regions import (
    CalibrationByOutcome,
    CoverageStatement,
    PredictorOutput,
    RowContext,
    RowIndex,
    RowResult,
    RowSelection,
    as_forecast,
)
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import IntervalPromise, PredictionIntervals
from sureset.scores.residuals import Forecast


def target_columns(values: object, names: Sequence[Label], name: str) -> Floats:
    """Rows by targets. A table's columns are matched by name."""
    if (table := as_table(values)) is not None:
        is_named = set(map(str, names)) <= set(map(str, table.columns))
        require(
            is_named or list(table.columns) == list(range(len(names))),
            f"{name} must have a column for each target ({listing(names)}), but it has "
            f"{listing(table.columns)}.",
        )
        return np.asarray(class_columns(values, names, name), np.float64)
    matrix = np.atleast_2d(as_floats(values, name))
    require(
        matrix.shape[1:] == (len(names),),
        f"{name} must have a column for each of the {len(names)} targets, but its shape is "
        f"{matrix.shape}.",
    )
    return np.asarray(matrix, np.float64)


def target_lines(forecast: Forecast) -> list[Forecast]:
    """Each target's own, from a forecast with a line for each."""
    return [
        Forecast(**{name: getattr(forecast, name)[at] for name in forecast.given})
        for at in range(len(forecast.prediction))
    ]


def target_forecasts(names: Sequence[Label], **given: object) -> list[Forecast]:
    """Each target's forecast, from `predictions`, `spread`, `lower` and `upper`."""
    parts = [
        [None] * len(names) if values is None else target_columns(values, names, name).T
        for name, values in given.items()
    ]
    return [Forecast.read(*line) for line in zip(*parts, strict=True)]


@dataclass(frozen=True, repr=False, eq=False)
class JointIntervals(RowResult):
    """For each row, an interval for every target. The promise is that all of them hold.

    `intervals["price"]` is one target's `PredictionIntervals`, and a slice or a mask gives some
    rows. `to_frame()` has the input's index.

    Attributes
    ----------
    low, high, width, prediction : ndarray of shape (rows, targets)
        As for `PredictionIntervals`.
    by_target : dict of PredictionIntervals
        Each target's own.
    alpha : float
        Some interval of a row misses with at most this probability.

    Examples
    --------
    >>> import sureset
    >>> y = np.column_stack([np.arange(1, 40), 10 * np.arange(1, 40)])
    >>> cal = sureset.calibrate_regression(np.zeros((39, 2)), y)
    >>> cal.predict([[0, 0]]).contains([[5, 50]]).tolist()
    [True]
    """

    by_target: dict[Label, PredictionIntervals]
    index: RowIndex = None

    def _stacked(self, name: str) -> Floats:
        return np.column_stack([getattr(target, name) for target in self.by_target.values()])

    @property
    def low(self) -> Floats:
        return self._stacked("low")

    @property
    def high(self) -> Floats:
        return self._stacked("high")

    @property
    def width(self) -> Floats:
        return self._stacked("width")

    @property
    def prediction(self) -> Floats:
        return self._stacked("prediction")

    @property
    def first(self) -> PredictionIntervals:
        """For what all the targets share: the rows, their strata and the level."""
        return next(iter(self.by_target.values()))

    @property
    def alpha(self) -> float:
        return self.first.alpha

    def contains(self, y: ArrayLike) -> Bools:
        """Whether all of each row's values are in their intervals.

        Parameters
        ----------
        y : array or table of shape (rows, targets)
            The true values.

        Returns
        -------
        ndarray of bool, of shape (rows,)
        """
        values = target_columns(y, tuple(self.by_target), "y")
        return np.asarray(((self.low <= values) & (values <= self.high)).all(axis=1))

    def __len__(self) -> int:
        return len(self.first)

    @overload
    def __getitem__(self, key: Label) -> PredictionIntervals: ...
    @overload
    def __getitem__(self, key: RowSelection) -> Self: ...
    def __getitem__(self, key: Label | RowSelection) -> PredictionIntervals | Self:
        if isinstance(key, Label):
            return replace(self.by_target[key], index=self.index)
        by_target = {name: intervals[key] for name, intervals in self.by_target.items()}
        return replace(self._take(key), by_target=by_target)

    def _covered(self, y: Floats) -> Bools:
        return self.contains(y)

    def _columns(self) -> Frame:
        return {
            f"{column}_{name}": values
            for name, intervals in self.by_target.items()
            for column, values in intervals._columns().items()
        }

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({"alpha": self.alpha, **self._columns()}))

    def _blocks(self) -> list[Block]:
        def cells(row: int) -> Iterator[str]:
            for intervals in self.by_target.values():
                yield " to ".join(map(quantity, intervals[row])) or "empty"

        title = f"Intervals for {amount(len(self))}, at {level(1 - self.alpha)} joint coverage"
        return [Table(title, ("row", *map(str, self.by_target)), self._numbered(cells))]


@dataclass(frozen=True, repr=False, eq=False)
class JointCalibration(CalibrationByOutcome):
    """What `calibrate_regression` returns for several targets.

    Attributes
    ----------
    target_names : tuple
        The targets, in column order.
    by_target : dict of RegressionCalibration
        Each target on its own, for its distributions, estimates and certified rules.
    stratum_names : tuple
        The strata that each have their own coverage, if any.

    Examples
    --------
    >>> import sureset
    >>> y = np.outer(np.arange(1, 40), [1, 100])
    >>> cal = sureset.calibrate_regression(np.zeros((39, 2)), y)
    >>> cal.predict([[0, 0]]).high.tolist()
    [[37.0, 3700.0]]
    """

    target_names: tuple[Label, ...]
    calibrations: tuple[RegressionCalibration, ...]

    def __post_init__(self) -> None:
        require(
            self._has_same_rows_for(self.target_names)
            and all(target.fold_count == 1 for target in self.calibrations),
            "Each target needs a calibration on the same rows, by one model.",
        )
        require(
            all(target.weights is None for target in self.calibrations),
            "Weights are for one target. Calibrate each on its own, at alpha over their number.",
        )

    @property
    def by_target(self) -> dict[Label, RegressionCalibration]:
        return dict(zip(self.target_names, self.calibrations, strict=True))

    @property
    def _outcome_names(self) -> tuple[Label, ...]:
        return self.target_names

    @cached_property
    def _largest_ranks(self) -> Ranks:
        first = self.calibrations[0]
        largest = np.max([target._reaching_ranks for target in self.calibrations], axis=0)
        return Ranks.of(largest, first.strata, len(first.stratum_rows))

    def _target_promises(self, alpha: float) -> list[IntervalPromise]:
        """What each target's intervals are promised to do. They share their ranks."""
        ranks, alpha = self._largest_ranks, check_share(alpha, "alpha")
        rank = (np.minimum(ranks.thresholds(alpha), ranks.sizes) + 1).astype(np.int64)
        short, shortage = ranks.sizes[:-1][(rank > ranks.sizes)[:-1]], ""
        if len(short):
            where = " in some stratum" if self.stratum_names else ""
            ends = sum(1 + target.nonconformity.signed for target in self.calibrations)
            shortage = (
                f"The intervals are infinite{where}: there are {short.min():,} rows, and these "
                f"targets need up to {(ends + 1) / alpha:,.0f} at alpha {alpha:g}. Add calibration "
                "rows, or raise alpha."
            )
        promises = (target._promise(alpha) for target in self.calibrations)
        return [replace(promise, end_ranks=rank, shortage=shortage) for promise in promises]

    def _coverage(self, alpha: float) -> CoverageStatement:
        coverage = (
            f"Coverage: a row's {len(self.target_names):,} intervals all hold their true values "
            f"with probability at least {level(1 - alpha)}, "
            f"{'in each stratum' if self.stratum_names else 'over all rows'}."
        )
        return CoverageStatement.of(coverage, self._target_promises(alpha)[0].shortage)

    def predict(
        self,
        predictions: ArrayLike | None = None,
        alpha: float = 0.1,
        *,
        spread: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        strata: ColumnLike | None = None,
    ) -> JointIntervals:
        """Intervals that hold all of a row's values with probability at least 1 - alpha.

        Parameters
        ----------
        predictions : array or table of shape (rows, targets)
            The model's predictions for new rows.
        alpha : float, default 0.1
            How often any of a row's intervals may miss.
        spread, lower, upper : array or table of shape (rows, targets), optional
            Give those that calibration was given.
        strata : array of shape (rows,), optional
            Each row's stratum, if the calibration has strata.

        Returns
        -------
        JointIntervals
        """
        forecasts = target_forecasts(
            self.target_names, predictions=predictions, spread=spread, lower=lower, upper=upper
        )
        found = self._regions(Forecast.joined(forecasts, np.stack), alpha, RowContext(strata))
        return found._indexed_like(lower if predictions is None else predictions)

    def _regions(
        self, output: PredictorOutput, alpha: float, context: RowContext
    ) -> JointIntervals:
        promises = self._target_promises(alpha)
        if promises[0].shortage:
            warn(promises[0].shortage)
        return self._intervals(promises, output, context)

    def _regions_at(
        self, output: PredictorOutput, alphas: Iterable[float], context: RowContext
    ) -> Iterator[JointIntervals]:
        return (self._intervals(self._target_promises(alpha), output, context) for alpha in alphas)

    def _intervals(
        self, promises: list[IntervalPromise], output: PredictorOutput, context: RowContext
    ) -> JointIntervals:
        forecasts = target_lines(as_forecast(output))
        strata = self.calibrations[0]._read_strata(context.strata, forecasts[0])
        each = zip(self.by_target.items(), promises, forecasts, strict=True)
        return JointIntervals(
            {
                name: target._intervals(promise, forecast, strata)
                for (name, target), promise, forecast in each
            }
        )

    def _columns(self) -> Frame:
        scores = [repr(target.nonconformity) for target in self.calibrations]
        return {"target": frame_column(self.target_names), "score": frame_column(scores)}

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({"rows": len(self.calibrations[0].y), "by_target": self.by_target}))

    def _blocks(self) -> list[Block]:
        return [
            f"Calibrated the targets {listing(self.target_names)} together, on "
            f"{len(self.calibrations[0].y):,} rows."
        ]
