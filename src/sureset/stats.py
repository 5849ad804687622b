"""A share of rows, with its count and its uncertainty."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sureset.display import DASH, percent

FALSE_ALARM_RATE = 0.01
"""How often a test of a promise that holds may say that it does not."""


@dataclass(frozen=True)
class Rate:
    """`value` of `rows` rows, with a 95% interval. All NaN where there are no rows."""

    value: float
    low: float
    high: float
    rows: int

    @classmethod
    def of(cls, count: Any, rows: Any) -> Self:
        """`count` in `rows`, with the exact (Clopper-Pearson) interval.

        >>> print(Rate.of(5, 20))
        25.0% (8.7% to 49.1%)
        """
        if not rows:
            return cls(math.nan, math.nan, math.nan, 0)
        low, high = 1 - upper_bound(rows - count, rows, 0.025), upper_bound(count, rows, 0.025)
        return cls(float(count / rows), float(low), float(high), int(rows))

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return self.described("no rows")

    def described(self, if_undefined: str) -> str:
        """The rate with its interval, or a dash with the reason that there is none."""
        if math.isnan(self.value):
            return f"{DASH} ({if_undefined})"
        return f"{percent(self.value)} ({percent(self.low)} to {percent(self.high)})"


def upper_bound(count: Any, rows: Any, risk: Any) -> Any:
    """The exact binomial bound that the true rate exceeds with probability at most `risk`."""
    from scipy.special import betaincinv

    return np.where(
        count >= rows, 1.0, betaincinv(count + 1, np.maximum(rows - count, 1), 1 - risk)
    )


def benjamini_hochberg(p_values: NDArray[np.float64], limit: float) -> NDArray[np.bool_]:
    """Which p-values to call discoveries, so that the expected share of false ones is `limit`.

    >>> benjamini_hochberg(np.array([0.01, 0.5, 0.06]), 0.1).tolist()
    [True, False, True]
    """
    ordered = np.sort(p_values)
    passing = ordered[ordered * len(ordered) <= limit * np.arange(1, len(ordered) + 1)]
    return np.asarray(p_values <= passing.max(initial=0))


def ratio(part: Any, whole: Any) -> float:
    return float(part / whole) if whole else math.nan


def ratios(parts: Any, wholes: Any) -> Any:
    """As `ratio`, for arrays of counts."""
    return np.where(wholes > 0, parts / np.maximum(wholes, 1), np.nan)


@dataclass(frozen=True, eq=False)
class Counts:
    """Counts and sums that add across chunks, field by field. None adds to None."""

    def __add__(self, other: Self) -> Self:
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return type(self)(*(None if mine is None else mine + theirs for mine, theirs in pairs))
