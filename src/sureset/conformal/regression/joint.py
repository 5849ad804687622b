"""Several targets, with intervals that hold all of a row's values at once.

A row's score is the largest rank that any of its errors has among that target's errors. Ranks
put the targets on one scale without spending rows on it. A new row can raise each rank by at most
one, so the threshold is one rank higher than usual.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, level, plain, quantity
from sureset._base.errors import listing, require, warn
from sureset._base.inputs import Bools, Floats, Ints, as_floats, check_share
from sureset._base.labels import Label, check_classes, require_labels
from sureset._base.probabilities import as_table, class_columns, row_index
from sureset.conformal.ranks import Ranks
from sureset.conformal.regions import CoverageStatement, PredictorOutput, RowContext, as_forecast
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import ROWS_SHOWN, IntervalPromise, PredictionIntervals
from sureset.scores.residuals import Forecast


def target_columns(values: Any, names: Sequence[Label], name: str) -> Floats:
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


def target_forecasts(names: Sequence[Label], **given: Any) -> list[Forecast]:
    """Each target's forecast, from `predictions`, `spread`, `lower` and `upper`."""
    parts = [
        [None] * len(names) if values is None else target_columns(values, names, name).T
        for name, values in given.items()
    ]
    return [Forecast.read(*own) for own in zip(*parts, strict=True)]


@dataclass(frozen=True, repr=False, eq=False)
class JointIntervals(Result):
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
    index: Any = None

    def _stacked(self, name: str) -> Floats:
        return np.column_stack([getattr(own, name) for own in self.by_target.values()])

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
    def __getitem__(self, key: slice | Bools | Ints) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Label):
            return replace(self.by_target[key], index=self.index)
        index = None if self.index is None else self.index[key]
        return type(self)({name: own[key] for name, own in self.by_target.items()}, index)

    def _covered(self, y: Floats) -> Bools:
        return self.contains(y)

    def _columns(self) -> dict[str, Any]:
        return {
            f"{column}_{name}": values
            for name, own in self.by_target.items()
            for column, values in own._columns().items()
        }

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({"alpha": self.alpha, **self._columns()}))

    def blocks(self) -> list[Block]:
        rows = [
            (
                str(row),
                *(
                    " to ".join(map(quantity, own[row])) or "empty"
                    for own in self.by_target.values()
                ),
            )
            for row in range(min(len(self), ROWS_SHOWN))
        ]
        title = f"Intervals for {len(self):,} rows, at {level(1 - self.alpha)} joint coverage"
        return [Table(title, ("row", *map(str, self.by_target)), rows)]


@dataclass(frozen=True, repr=False, eq=False)
class JointCalibration(Result):
    """What `calibrate_regression` returns for several targets.

    Attributes
    ----------
    target_names : tuple
        The targets, in column order.
    by_target : dict of RegressionCalibration
        Each target on its own, for its distributions, estimates and certified rules.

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

    _weights = None
    _reads_features = False

    def __post_init__(self) -> None:
        require_labels(self.target_names, "target_names")
        require(
            isinstance(self.calibrations, tuple)
            and len(self.calibrations) == len(check_classes(self.target_names))
            and all(
                isinstance(own, RegressionCalibration)
                and own.fold_count == 1
                and own.stratum_names == self.stratum_names
                and np.array_equal(own.strata, self.calibrations[0].strata)
                for own in self.calibrations
            ),
            "Each target needs a calibration on the same rows, by one model.",
        )
        require(
            all(own.weights is None for own in self.calibrations),
            "Weights are for one target. Calibrate each on its own, at alpha over their number.",
        )

    @property
    def by_target(self) -> dict[Label, RegressionCalibration]:
        return dict(zip(self.target_names, self.calibrations, strict=True))

    @property
    def stratum_names(self) -> tuple[Label, ...]:
        return self.calibrations[0].stratum_names

    @cached_property
    def _largest_ranks(self) -> Ranks:
        first, ranks = self.calibrations[0], [own.own_ranks for own in self.calibrations]
        return Ranks.of(np.max(ranks, axis=0), first.strata, len(first.stratum_rows))

    def _end_ranks(self, alpha: float) -> Ints:
        ranks = self._largest_ranks
        found = np.minimum(ranks.thresholds(check_share(alpha, "alpha")), ranks.sizes) + 1
        return found.astype(np.int64)

    def promises(self, alpha: float) -> list[IntervalPromise]:
        rank = self._end_ranks(alpha)
        return [replace(own.promise(alpha), end_ranks=rank) for own in self.calibrations]

    def shortage(self, alpha: float) -> str:
        """Where the intervals are infinite for want of calibration rows, or nothing."""
        rows = self._largest_ranks.sizes[:-1]
        short = rows[self._end_ranks(alpha)[:-1] > rows]
        if not len(short):
            return ""
        ends = sum(1 + own.nonconformity.signed for own in self.calibrations)
        return (
            f"The intervals are infinite{' in some stratum' * bool(self.stratum_names)}: there are "
            f"{short.min():,} rows, and these targets need up to {(ends + 1) / alpha:,.0f} "
            f"at alpha {alpha:g}. Add calibration rows, or raise alpha."
        )

    @property
    def _outcome_names(self) -> tuple[Label, ...]:
        return self.target_names

    def sentences(self, alpha: float) -> list[str]:
        return self._coverage(alpha).sentences

    def _coverage(self, alpha: float) -> CoverageStatement:
        coverage = (
            f"Coverage: a row's {len(self.target_names):,} intervals all hold their true values "
            f"with probability at least {level(1 - alpha)}, "
            f"{'in each stratum' if self.stratum_names else 'over all rows'}."
        )
        return CoverageStatement.of(coverage, self.shortage(alpha))

    def predict(
        self,
        predictions: ArrayLike | None = None,
        alpha: float = 0.1,
        *,
        spread: ArrayLike | None = None,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        strata: ArrayLike | None = None,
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
        return replace(
            found, index=row_index(lower if predictions is None else predictions, len(found))
        )

    def _regions(
        self, output: PredictorOutput, alpha: float, context: RowContext
    ) -> JointIntervals:
        if shortage := self.shortage(alpha):
            warn(shortage)
        return self.intervals(target_lines(as_forecast(output)), context.strata, alpha)

    def intervals(self, forecasts: Sequence[Forecast], strata: Any, alpha: float) -> JointIntervals:
        codes = self.calibrations[0].read_strata(strata, forecasts[0])
        each = zip(
            self.target_names, self.calibrations, self.promises(alpha), forecasts, strict=True
        )
        return JointIntervals(
            {
                name: own.intervals_for(promise, forecast, codes)
                for name, own, promise, forecast in each
            }
        )

    def _columns(self) -> Mapping[str, Any]:
        return {
            "target": self.target_names,
            "score": [repr(own.nonconformity) for own in self.calibrations],
        }

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({"rows": len(self.calibrations[0].y), "by_target": self.by_target}))

    def blocks(self) -> list[Block]:
        return [
            f"Calibrated the targets {listing(self.target_names)} together, on "
            f"{len(self.calibrations[0].y):,} rows."
        ]
