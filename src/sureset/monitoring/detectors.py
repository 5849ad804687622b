"""The stream's counts by period, and alarms on them that stay valid however often they are read.

A detector bets that some event is commoner than a limit. It splits one unit of wealth over the
batches at which a change could begin and over several sizes of change, and multiplies each stake
by the likelihood ratio of all the rows since. That ratio depends on counts alone, so neither the
order of a batch nor the order of its labels matters. See docs/evidence/proofs.md.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints, require_array, require_indices
from sureset._base.labels import Label
from sureset._base.parallel import inlined, kernel

COUNTS = range(2**62)
LAYERS = 2
"""Reviewed rows and accepted rows, which get their labels at different rates."""
TRIALS, HITS = range(2)
_ODDS_RATIOS = np.array([1.2, 1.6, 2.4, 6.0])
_GAINS, _MOST_GROWTH = np.log(_ODDS_RATIOS), 700.0
_FEWEST_IN_PERIOD = 16
_MOST_PERIODS, _FEWEST_PERIODS, _MOST_CELLS = 128, 8, 2**20

Trials = tuple[Array, Array]
"""For each row, the counter that it tries (-1 for none) and its hit, from 0 to 1. Both may have a
second axis, where a row tries several counters."""


@dataclass(frozen=True)
class Watch:
    """Detectors of one kind. Together they alarm falsely with probability at most `risk`."""

    limits: Floats
    """A detector with a limit of 1 only counts."""
    risk: float
    describe: Callable[[int], tuple[str, Label | None]]
    """What it means if a detector is raised, and the class that it concerns."""
    spans_layers: bool = True
    """Whether its rows come from both layers, so that their labels need weights."""


@dataclass(eq=False)
class PeriodCounts:
    """Counts of trials and hits, by stretch of the stream, layer and counter."""

    starts: Ints
    """How many rows came before each period."""
    counts: Floats

    def __post_init__(self) -> None:
        require_indices(self.starts, "starts", (None,), COUNTS)
        require_array(self.counts, "counts", np.float64, (len(self.starts), LAYERS, None, 2))
        require(
            len(self.starts) and self.starts[0] == 0 and (np.diff(self.starts) > 0).all(),
            "starts must rise from 0.",
        )
        require(np.isfinite(self.counts).all(), "counts must be finite.")

    @classmethod
    def empty(cls, counters: int) -> "PeriodCounts":
        return cls(np.zeros(1, np.int64), np.zeros((1, LAYERS, counters, 2)))

    def copy(self) -> "PeriodCounts":
        return PeriodCounts(self.starts.copy(), self.counts.copy())

    def cut(self, starts: Ints | int) -> None:
        """Begin new periods."""
        self.starts = np.append(self.starts, starts)
        added = np.zeros((len(self.starts) - len(self.counts), *self.counts.shape[1:]))
        self.counts = np.concatenate([self.counts, added])

    def keep(self, is_kept: Bools) -> None:
        """Merge each period that is not kept into the one before it."""
        self.counts = np.add.reduceat(self.counts, np.flatnonzero(is_kept))
        self.starts = self.starts[is_kept]

    def holding(self, numbers: Ints) -> Ints:
        """The period of each row. Rows count from 1."""
        return _holding(self.starts, numbers)

    def add_labels(self, numbers: Ints, layers: Ints, sign: int = 1) -> None:
        """Counter 0 has the rows as its trials, and those that get a label as its hits."""
        cells = np.bincount(
            self.holding(numbers) * LAYERS + layers, None, LAYERS * len(self.starts)
        )
        self.counts[:, :, 0, HITS] += sign * cells.reshape(-1, LAYERS)

    def add(self, periods: Ints, layers: Ints, first: int, trials: Trials, sign: int = 1) -> None:
        """Count rows' trials, whose counters are numbered from `first`."""
        if len(periods):
            counters, hits = (part.reshape(len(periods), -1) for part in trials)
            counters = np.ascontiguousarray(counters, np.int64)
            hits = np.ascontiguousarray(hits, np.float64)
            _add(self.counts, periods, layers, first, counters, hits, sign)


@dataclass(frozen=True, eq=False)
class DetectorState:
    """What `Detectors` keep between batches."""

    periods: PeriodCounts
    stakes: Floats
    raised_at: Ints
    """For each counter, how many rows the stream had when its alarm was raised, or 0."""
    watches: dict[str, int]
    """The number of counters in each watch, in order."""

    def __post_init__(self) -> None:
        require(
            min(self.watches.values(), default=0) >= 0
            and self.periods.counts.shape[2] == 1 + sum(self.watches.values()),
            "The state has the wrong alarms.",
        )
        require_array(self.stakes, "stakes", np.float64, self.periods.starts.shape)
        require((self.stakes >= 0).all() and self.stakes.sum() <= 1, "stakes must be shares.")
        require_indices(self.raised_at, "raised_at", self.periods.counts.shape[2:3], COUNTS)


class Detectors:
    """Counts every watch's trials in the period of their row, however late the label comes."""

    def __init__(self, watches: Mapping[str, Watch]) -> None:
        self.watches = watches
        self._places = _places({name: len(watch.limits) for name, watch in watches.items()})

        def each(first: float, value: Callable[[Watch], ArrayLike]) -> Array:
            parts = (
                np.broadcast_to(value(watch), watch.limits.shape) for watch in watches.values()
            )
            return np.concatenate([[first], *parts])

        limits = each(1.0, lambda watch: watch.limits)
        self._costs = np.log1p(limits[:, None] * (_ODDS_RATIOS - 1))
        goals = each(0.0, lambda w: max((w.limits < 1).sum(), 1) * len(_ODDS_RATIOS) / w.risk)
        self._goals = np.where(limits < 1, goals, np.inf)
        self._is_weighted = each(False, lambda watch: watch.spans_layers)
        self.room = max(_MOST_CELLS // len(limits), _FEWEST_PERIODS)
        """How many periods, or rows that are counted apart, fit in the memory allowed."""
        self.periods, self._stakes = PeriodCounts.empty(len(limits)), np.zeros(1)
        self._raised_at = np.zeros(len(limits), np.int64)

    def extend(self, before: int, rows: int, *, continues: bool) -> None:
        """Make room for new rows. Each batch begins a period, unless the last is very short."""
        starts = self.periods.starts
        if not continues and before - starts[-1] >= _FEWEST_IN_PERIOD:
            if len(starts) >= min(self.room, _MOST_PERIODS):
                # Periods grow with their age. The stake of one that is merged away is forfeit.
                spans = (np.append(starts[2:], before) - starts[:-1]) / (before - starts[:-1])
                is_kept = np.arange(len(starts)) != spans.argmin() + 1
                self.periods.keep(is_kept)
                self._stakes = self._stakes[is_kept]
            self.periods.cut(before)
            self._stakes = np.append(self._stakes, 0.0)
        self._stakes[-1] += staked_within(before + rows) - staked_within(before)

    def add_rows(self, by_layer: Ints, watch: str, hits: Ints) -> None:
        """Count new rows, each of which tries every counter of a watch that needs no labels.

        They go to the last period, unless the counts have a line for each of the latest.
        """
        by_layer = by_layer.reshape(-1, LAYERS)
        counts = self.periods.counts[-len(by_layer) :]
        counts[:, :, 0, TRIALS] += by_layer
        counts[:, 0, self._places[watch], TRIALS] += by_layer.sum(axis=1, keepdims=True)
        counts[:, 0, self._places[watch], HITS] += hits

    @contextmanager
    def row_by_row(self, before: int, rows: int, largest_group: int) -> Iterator[None]:
        """Let new rows be counted together, and then take each as the batch of one that it was."""
        kept, apart = self.periods, copy(self.periods)
        apart.starts = np.arange(before, before + rows)
        apart.counts = np.zeros((rows, *kept.counts.shape[1:]))
        self.periods = apart
        try:
            yield
        finally:
            self.periods = kept
        for earlier, counts in enumerate(apart.counts, before):
            self.settle(earlier, largest_group)
            self.extend(earlier, 1, continues=False)
            kept.counts[-1] += counts

    def add(self, numbers: Ints, layers: Ints, trials: Mapping[str, Trials], sign: int) -> None:
        periods = self.periods.holding(numbers)
        for name, tried in trials.items():
            self.periods.add(periods, layers, self._places[name].start, tried, sign)

    def totals(self, watch: str, at: int) -> Floats:
        """One counter's trials and hits, each by layer."""
        return np.asarray(self.periods.counts[:, :, self._places[watch].start + at].sum(axis=0).T)

    def rows_and_labels(self) -> Floats:
        """Each by layer."""
        return np.asarray(self.periods.counts[:, :, 0].sum(axis=0).T)

    def has_labels(self, numbers: Ints) -> Bools:
        """Whether any label has come for the period of each row."""
        return np.asarray(self.periods.counts[self.periods.holding(numbers), :, 0, HITS].any(1))

    def latest_labelled(self, rows: int) -> range:
        """The numbers of the rows in the latest period that has a label, or else in the first."""
        edges = np.append(self.periods.starts, rows) + 1
        at = np.flatnonzero(self.periods.counts[:, :, 0, HITS].sum(axis=1)).max(initial=0)
        return range(edges[at], edges[at + 1])

    def raised(self, rows: int, largest_group: int) -> dict[str, Ints]:
        """The row of each alarm, or 0: whether it is settled, or called for only now."""
        raised_at = self._raised_at.copy()
        self._raise(raised_at, rows, largest_group)
        return {name: raised_at[place] for name, place in self._places.items()}

    def _raise(self, raised_at: Ints, rows: int, largest_group: int) -> None:
        detectors = self._costs, self._goals, self._is_weighted
        _raise(self.periods.counts, self._stakes, *detectors, largest_group, rows, raised_at)

    def settle(self, rows: int, largest_group: int) -> None:
        """Make the alarms permanent. Part of a sorted batch is no evidence, so it must be whole."""
        self._raise(self._raised_at, rows, largest_group)

    def reconsider(self, watches: Iterable[str], since: int, largest_group: int) -> None:
        """Lift the alarms that their own rows no longer bear out, since labels have changed."""
        is_open = np.zeros(len(self._goals), np.bool_)
        for name in watches:
            is_open[self._places[name]] = True
        for row in np.unique(self._raised_at[is_open & (self._raised_at >= since)]):
            again = np.where(is_open & (self._raised_at == row), 0, 1)
            stop = int(self.periods.holding(np.array([row]))[0]) + 1
            detectors = self._costs, self._goals, self._is_weighted
            counts, stakes = self.periods.counts[:stop], self._stakes[:stop]
            _raise(counts, stakes, *detectors, largest_group, int(row), again)
            self._raised_at[again == 0] = 0

    def evidence(self) -> DetectorState:
        sizes = {name: len(watch.limits) for name, watch in self.watches.items()}
        return DetectorState(
            self.periods.copy(), self._stakes.copy(), self._raised_at.copy(), sizes
        )

    def restore(self, evidence: DetectorState) -> None:
        """A counter that the evidence lacks, being from an earlier release, starts from nothing."""
        counters = [np.zeros(1, np.int64)]
        for name, size in evidence.watches.items():
            fits = name in self.watches and size <= len(self.watches[name].limits)
            require(fits, "The state has the wrong alarms.")
            counters.append(self._places[name].start + np.arange(size))
        counts = np.zeros((len(evidence.stakes), LAYERS, len(self._goals), 2))
        counts[:, :, np.concatenate(counters)] = evidence.periods.counts
        self._raised_at[np.concatenate(counters)] = evidence.raised_at
        self.periods = PeriodCounts(evidence.periods.starts.copy(), counts)
        self._stakes = evidence.stakes.copy()


def staked_within(rows: int) -> float:
    """The wealth that is staked on a change within so many rows. It nears 1 very slowly.

    >>> staked_within(0), round(staked_within(256), 2), round(staked_within(10**6), 2)
    (0.0, 0.2, 0.75)
    """
    return 1 - 4 / (4 + math.log2(1 + rows / 256))


def _places(sizes: Mapping[str, int]) -> dict[str, slice]:
    starts = accumulate(sizes.values(), initial=1)
    return {name: slice(at, at + sizes[name]) for name, at in zip(sizes, starts, strict=False)}


@kernel
def _holding(starts: Ints, numbers: Ints) -> Ints:
    """Rows mostly come in order, so each search walks on from the one before."""
    periods, at = np.empty(len(numbers), np.int64), len(starts) - 1
    for row in range(len(numbers)):
        while at >= 0 and starts[at] >= numbers[row]:
            at -= 1
        while at + 1 < len(starts) and starts[at + 1] < numbers[row]:
            at += 1
        periods[row] = at
    return periods


@kernel
def _add(
    counts: Floats, periods: Ints, layers: Ints, first: int, counters: Ints, hits: Floats, sign: int
) -> None:
    for row in range(len(periods)):
        period, layer = np.uint64(periods[row]), np.uint64(layers[row])  # spares a test of sign
        for trial in range(counters.shape[1]):
            if counters[row, trial] >= 0:
                counter = np.uint64(first + counters[row, trial])
                counts[period, layer, counter, TRIALS] += sign
                counts[period, layer, counter, HITS] += sign * hits[row, trial]


@kernel
def _raise(
    counts: Floats,
    stakes: Floats,
    costs: Floats,
    goals: Floats,
    is_weighted: Bools,
    largest_group: int,
    rows: int,
    raised_at: Ints,
) -> None:
    # The stakes add up to less than 1, so most detectors are cleared by their best bet alone.
    growth, weights = np.empty((len(_GAINS), len(counts))), _label_weights(counts)
    for counter in range(len(goals)):
        if goals[counter] == np.inf or raised_at[counter]:
            continue
        reviewed = reviewed_hits = accepted = accepted_hits = best = 0.0
        for period in range(len(counts) - 1, -1, -1):
            reviewed += counts[period, 0, counter, TRIALS]
            accepted += counts[period, 1, counter, TRIALS]
            reviewed_hits += counts[period, 0, counter, HITS]
            accepted_hits += counts[period, 1, counter, HITS]
            first = weights[period, 0] if is_weighted[counter] else 1.0
            second = weights[period, 1] if is_weighted[counter] else 1.0
            trials = first * reviewed + second * accepted
            hits, most = first * reviewed_hits + second * accepted_hits, 0.0
            for bet in range(len(_GAINS)):
                growth[bet, period] = hits * _GAINS[bet] - trials * costs[counter, bet]
                most = max(most, growth[bet, period])
            best = max(best, most)
        if len(_GAINS) * np.exp(min(best / largest_group, _MOST_GROWTH)) < goals[counter]:
            continue
        wealth = 0.0
        for period in range(len(counts) - 1, -1, -1):
            for gain in growth[:, period]:
                if gain > 0:  # the losing bets together hold less than the first unit
                    wealth += stakes[period] * np.exp(min(gain / largest_group, _MOST_GROWTH))
        if wealth >= goals[counter]:
            raised_at[counter] = rows


@inlined
def _label_weights(counts: Floats) -> Floats:
    """From each period on, what weighs the better labelled layer down to the other's share."""
    weights, since = np.empty((len(counts), LAYERS)), np.zeros((LAYERS, 2))
    for period in range(len(counts) - 1, -1, -1):
        for layer in range(LAYERS):
            since[layer, TRIALS] += counts[period, layer, 0, TRIALS]
            since[layer, HITS] += counts[period, layer, 0, HITS]
        reviewed = since[0, HITS] / since[0, TRIALS] if since[0, TRIALS] else 1.0
        accepted = since[1, HITS] / since[1, TRIALS] if since[1, TRIALS] else 1.0
        weights[period, 0] = accepted / reviewed if reviewed > accepted else 1.0
        weights[period, 1] = reviewed / accepted if accepted > reviewed else 1.0
    return weights
