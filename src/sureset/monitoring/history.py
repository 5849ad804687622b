"""The stream's course: what was promised and what was seen, stretch by stretch."""

from dataclasses import dataclass

import numpy as np

from sureset._base.display import Block, Result, Table, percent, quantity
from sureset._base.inputs import Array, Floats, Ints
from sureset.monitoring.detectors import PeriodCounts

TALLIES = 5
LABELS, SIZES, MISSES, LONE_MISSES, ERRORS = range(TALLIES)
"""Rows and their labels; finite sets and their sizes; labelled rows and their misses; the same for
one-label sets; and labelled decisions and the wrong ones."""
_FEWEST_IN_STRETCH, _MOST_STRETCHES = 32, 48


@dataclass(frozen=True, repr=False, eq=False)
class History(Result):
    """A monitor's stream in equal stretches of rows. A late label counts where its row came.

    `sureset.plot.history` draws it. A rate is NaN in a stretch that has too few labels for it.

    Attributes
    ----------
    ends : ndarray of int
        How many rows the stream had at the end of each stretch.
    labelled : ndarray of int
        The labelled rows in each.
    coverage, error, automated : ndarray of float
        The share of sets or intervals that held the truth, of accepted rows that were wrong, and
        of rows that the rule accepted. Coverage is weighted where accepted rows are audited.
    size : ndarray of float
        The mean size of the sets, or width of the intervals.
    alpha : float or None
        The promised share of misses, if the model gives sets or intervals.
    max_error : float or None
        The rule's largest limit, if there is a rule.
    alarm_rows : tuple of int
        The rows at which alarms were raised.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression(np.zeros(19), np.arange(1, 20))
    >>> monitor = sureset.Monitor(cal)
    >>> _ = monitor.update(np.zeros(64), np.repeat([0, 100], 32))
    >>> monitor.status().history.coverage.tolist()
    [1.0, 0.0]
    """

    ends: Ints
    labelled: Ints
    coverage: Floats
    error: Floats
    automated: Floats
    size: Floats
    alpha: float | None
    max_error: float | None
    alarm_rows: tuple[int, ...]

    def _columns(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def blocks(self) -> list[Block]:
        lines = [
            (f"{end:,}", f"{labelled:,}", *map(percent, rates), quantity(size))
            for end, labelled, *rates, size in zip(*self._columns().values(), strict=True)
        ]
        header = ("up to row", "labelled", "coverage", "wrong", "automated", "mean size")
        return [Table("The stream so far", header, lines)]


def extend(periods: PeriodCounts, rows: int) -> None:
    """Cut a stream of so many rows into stretches, which double as it grows."""
    length = (
        _FEWEST_IN_STRETCH
        << (max(rows - 1, 0) // (_FEWEST_IN_STRETCH * _MOST_STRETCHES)).bit_length()
    )
    if periods.starts[-1] // length < (rows - 1) // length:
        periods.keep(periods.starts % length == 0)
        periods.cut(np.arange(periods.starts[-1] + length, rows, length))


def tally(
    periods: PeriodCounts, numbers: Ints, layers: Ints, values: dict[int, Array], sign: int = 1
) -> None:
    """Add rows' values to some tallies. A value that is not finite is no trial."""
    where = periods.holding(numbers)
    for at, hits in values.items():
        periods.add(where, layers, at, (np.isfinite(hits) - 1, hits), sign)
