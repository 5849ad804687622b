"""Prediction intervals, what they promise, and the bounds that their values keep to."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, amount, level, plain, quantity
from sureset._base.errors import InputError, require
from sureset._base.frames import Frame
from sureset._base.inputs import Bools, Floats, Ints, as_floats
from sureset._base.labels import Label
from sureset.conformal.regions import RowIndex, RowResult, RowSelection

Bounds = tuple[float | None, float | None]
"""The least and the greatest value that the target can have. None is no bound."""
UNBOUNDED = (-math.inf, math.inf)


def read_bounds(bounds: object) -> tuple[float, float]:
    """
    >>> read_bounds((0, None))
    (0.0, inf)
    """
    ends = (None, None) if bounds is None else bounds
    if not (
        isinstance(ends, tuple | list)
        and len(ends) == 2
        and all(isinstance(end, Real | None) for end in ends)
    ):
        raise InputError(
            f"bounds must be a pair of numbers or None, such as (0, None), not {bounds!r}."
        )
    low, high = (
        far if end is None else float(end) for end, far in zip(ends, UNBOUNDED, strict=True)
    )
    require(low < high, f"The lower bound must be below the upper one, but bounds is {bounds!r}.")
    return low, high


def require_within_bounds(y: Floats, bounds: tuple[float, float]) -> None:
    outside = y[(y < bounds[0]) | (y > bounds[1])]
    require(
        not len(outside),
        f"{len(outside):,} true values, such as {outside[:1].sum():g}, lie outside the bounds "
        f"{bounds[0]:g} and {bounds[1]:g}. No interval could hold them: mend them, or the bounds.",
    )


def clipped(values: Floats, bounds: tuple[float, float]) -> Floats:
    return values if bounds == UNBOUNDED else np.clip(values, *bounds)


@dataclass(frozen=True, eq=False)
class IntervalPromise:
    """Travels with intervals, so that they can be judged without their calibration.

    The arrays go by stratum, with a last entry for any that calibration never saw. With
    weights, they are those of the equal rows that would tell as much.
    """

    alpha: float
    assurance: float | None
    stratum_names: tuple[Label, ...]
    stratum_rows: Ints
    end_ranks: Ints
    """Which of the calibration scores sets each end."""
    signed: bool
    left_out_widths: Callable[[], Floats]
    """The widths on the calibration rows, or none if the score gives every row the same."""
    shortage: str = ""
    """Where the intervals are infinite for want of calibration rows, or nothing."""

    @cached_property
    def calibration_widths(self) -> Floats:
        return self.left_out_widths()

    @property
    def ranks(self) -> Ints:
        """The rank of a single threshold that would cover as much as the two ends do."""
        return 2 * self.end_ranks - self.stratum_rows - 1 if self.signed else self.end_ranks


@dataclass(frozen=True, repr=False, eq=False)
class PredictionIntervals(RowResult):
    """One interval for each row, ends included.

    `intervals[i]` is a row's `(low, high)`, or `()` if it is empty. A slice, a mask or a list of
    rows gives the intervals of those rows. `to_frame()` has the input's index.

    Attributes
    ----------
    low, high : ndarray of shape (rows,)
        The ends. Both are NaN where the interval is empty.
    prediction : ndarray of shape (rows,)
        The model's own prediction, kept within the bounds.
    width : ndarray of shape (rows,)
        The distance between the ends, and 0 where the interval is empty.
    empty : ndarray of bool
        Where the ends have crossed, so that no value is in the interval.
    alpha : float
        An interval misses the true value with at most this probability.
    assurance : float or None
        As given to `predict`.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression(np.zeros(19), np.arange(1, 20))
    >>> intervals = cal.predict([100, 0])
    >>> intervals[0], intervals.contains([90, 50]).tolist()
    ((82.0, 118.0), [True, False])
    """

    low: Floats
    high: Floats
    prediction: Floats
    promise: IntervalPromise
    strata: Ints
    index: RowIndex = None

    _by_row = ("low", "high", "prediction", "strata")

    @property
    def alpha(self) -> float:
        return self.promise.alpha

    @property
    def assurance(self) -> float | None:
        return self.promise.assurance

    @cached_property
    def empty(self) -> Bools:
        return np.isnan(self.low)

    @cached_property
    def width(self) -> Floats:
        return np.where(self.empty, 0.0, self.high - self.low)

    def contains(self, y: ArrayLike) -> Bools:
        """Whether each interval holds its value.

        Parameters
        ----------
        y : array of shape (rows,)
            The values, matched by position.

        Returns
        -------
        ndarray of bool
        """
        values = as_floats(y, "y")
        return np.asarray((self.low <= values) & (values <= self.high))

    @overload
    def __getitem__(self, rows: int) -> tuple[float, ...]: ...
    @overload
    def __getitem__(self, rows: RowSelection) -> Self: ...
    def __getitem__(self, rows: int | RowSelection) -> tuple[float, ...] | Self:
        if not isinstance(rows, int | np.integer):
            return self._take(rows)
        return () if self.empty[rows] else (float(self.low[rows]), float(self.high[rows]))

    def _covered(self, y: Floats) -> Bools:
        return self.contains(y)

    def _columns(self) -> Frame:
        return {
            name: getattr(self, name) for name in ("prediction", "low", "high", "width", "empty")
        }

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({"alpha": self.alpha, **self._columns()}))

    def _blocks(self) -> list[Block]:
        def cells(row: int) -> Iterable[str]:
            return map(quantity, self[row]) if self[row] else ("empty", "")

        title = f"{amount(len(self), 'prediction interval')} at {level(1 - self.alpha)} coverage"
        return [self._first_rows(title, ("low", "high"), cells)]
