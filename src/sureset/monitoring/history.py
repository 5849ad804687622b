"""The stream's course: what was promised and what was seen, stretch by stretch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sureset._base.display import Block, Result, Table, percent, quantity
from sureset._base.inputs import Array, Floats, Ints
from sureset._base.rates import Rate, SampleCount, ratios
from sureset.monitoring.ledger import HITS, TRIALS, Periods

TALLIES = 5
LABELS, SIZES, MISSES, LONE_MISSES, ERRORS = range(TALLIES)
"""Rows and their labels; finite sets and their sizes; labelled rows and their misses; the same for
one-label sets; and labelled decisions and the wrong ones."""
_FEWEST_IN_STRETCH, _MOST_STRETCHES = 32, 48
_MOST_BY_CHANCE = 2.0  # standard errors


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

    def _columns(self) -> Mapping[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def blocks(self) -> list[Block]:
        lines = [
            (f"{end:,}", f"{labelled:,}", *map(percent, rates), quantity(size))
            for end, labelled, *rates, size in zip(*self._columns().values(), strict=True)
        ]
        header = ("up to row", "labelled", "coverage", "wrong", "automated", "mean size")
        return [Table("The stream so far", header, lines)]


def extend(periods: Periods, rows: int) -> None:
    """Cut a stream of so many rows into stretches, which double as it grows."""
    length = (
        _FEWEST_IN_STRETCH
        << (max(rows - 1, 0) // (_FEWEST_IN_STRETCH * _MOST_STRETCHES)).bit_length()
    )
    if periods.starts[-1] // length < (rows - 1) // length:
        periods.keep(periods.starts % length == 0)
        periods.cut(np.arange(periods.starts[-1] + length, rows, length))


def tally(
    periods: Periods, numbers: Ints, layers: Ints, values: dict[int, Array], sign: int = 1
) -> None:
    """Add rows' values to some tallies. A value that is not finite is no trial."""
    where = periods.holding(numbers)
    for at, own in values.items():
        periods.add(where, layers, at, (np.isfinite(own) - 1, own), sign)


def weighted(counts: Floats, rows_and_labels: Floats) -> SampleCount:
    """Counts by layer, which stand for all the layer's rows if labels favour one beyond chance."""
    rows, labelled = rows_and_labels
    share = labelled.sum() / max(rows.sum(), 1)
    variance = share * (1 - share) * rows.prod() / max(rows.sum(), 1)
    is_even = (labelled[0] - share * rows[0]) ** 2 <= _MOST_BY_CHANCE**2 * variance
    return SampleCount(counts[..., None], labelled if is_even else rows, labelled)


def rate(hits: Floats, trials: Floats, rows_and_labels: Floats, largest_group: int) -> Rate:
    """From counts by layer. With groups, the interval is that of a sample so many times smaller."""

    def among(share: float) -> Rate:
        return Rate.of(*(weighted(own * share, rows_and_labels) for own in (hits, trials)))

    # Sums of fractions leave crumbs behind when a label is corrected.
    trials = trials.round(6)
    hits = hits.clip(0, trials)
    whole = among(1.0)
    if largest_group == 1:
        return whole
    wide = among(1 / largest_group)
    return replace(whole, low=wide.low, high=wide.high)


def course(periods: Periods, rows: int, is_one_rule: bool) -> dict[str, Array]:
    """The arrays of a `History`."""
    counts = periods.counts[: len(periods.counts) * bool(rows)].transpose(0, 2, 3, 1)

    def share(at: int, *, is_weighted: bool) -> Floats:
        if not is_weighted:
            return np.asarray(ratios(counts[:, at, HITS].sum(1), counts[:, at, TRIALS].sum(1)))
        each = ([weighted(part, own[LABELS]) for part in own[at]] for own in counts)
        return np.array([ratios(hits, trials) for trials, hits in each], np.float64)

    by_layer = counts[:, LABELS, TRIALS]
    return {
        "ends": np.append(periods.starts[1:], rows)[: len(counts)],
        "labelled": counts[:, LABELS, HITS].sum(axis=1).astype(np.int64),
        "coverage": 1 - share(MISSES, is_weighted=True),
        "error": share(ERRORS, is_weighted=not is_one_rule),
        "automated": ratios(by_layer[:, 1], by_layer.sum(axis=1)),
        "size": share(SIZES, is_weighted=False),
    }
