"""Finding what may order a table's rows in time, where the user has named nothing.

A sign only calls for a test on later rows. Looking for one trains nothing: it takes the output that
the fit already has for rows that their model never saw.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from sureset._base.columns import Texts
from sureset._base.inputs import Array, Floats, Ints
from sureset.data.schema.column import CATEGORY, DATE, NUMBER
from sureset.data.schema.schema import LARGEST_VALUE, Parsed, Schema
from sureset.pipeline.backtest import ROW_ORDER
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.splitting import (
    DuplicateGroups,
    RandomSplitter,
    Split,
    Timeline,
    cut_time,
)
from sureset.pipeline.predictor import is_numeric

_MOST_ROWS, _MOST_CLASSES, _BLOCKS = 20_000, 8, 16
# Rows in random order beat all the shuffles once in 100 tables.
_SHUFFLES = 99
# A model that is right and nearly sure has nothing to show, however its last digits move.
_SMALLEST_MISS = 0.25
# Close calls always go wrong at times, so a drift shows first among the sure answers.
_SURE_POWER = 8
_TOGETHER = 0.9
# The middle half of evenly spread values spans 0.5 of their range; of a bell curve, about 0.25.
_EVEN_SPREAD = 0.35
_PERIOD = re.compile(
    r"(?i)(t|time|date|day|week|wk|month|mnth|quarter|season|year|yr|period|batch|wave)"
    r"([\W_]?(no|nr|num|number|index|id|name))?"
)
_STAMP = re.compile(r"(?i)date|timestamp|epoch|(^|[\W_])(time|ts|at)$")
_BIRTH = re.compile(r"(?i)birth|(^|[\W_])(dob|born)($|[\W_])")
_MONTH = re.compile(r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}")


@dataclass(frozen=True)
class Sign:
    """Something along which to test the promises."""

    timeline: Timeline
    tells_later: bool
    """Whether a new row shows by this column that it is later."""
    changes: bool
    """Whether the outcomes or the model's answers were seen to change along it."""
    followers: tuple[Timeline, ...] = ()
    """The columns that move with it, and so share its test."""


@dataclass(frozen=True, eq=False)
class _Column:
    """A column's cells in the sampled rows, and how to get it in any others."""

    name: str
    parsed: Parsed
    is_feature: bool
    cells_of: Callable[[Ints], Floats]

    @cached_property
    def cells(self) -> Floats:
        return _finite(self.parsed[1])

    @cached_property
    def is_calendar(self) -> bool:
        """Whether it holds dates, which may be numbers such as 200805, a year or a time stamp."""
        if self.parsed[0] != NUMBER:
            return self.parsed[0] == DATE
        low, high = np.fmin.reduce(self.cells), np.fmax.reduce(self.cells)
        if 1900_00 < low < high < 2100_00:
            return bool(np.isin(self.cells[~np.isnan(self.cells)] % 100, range(1, 54)).all())
        if 1900 < low < high < 2100:
            return self.name.lower() in ("year", "yr")
        return bool(low > 20_000 and _STAMP.search(self.name))  # a spreadsheet's days, or seconds

    @cached_property
    def direction(self) -> int:
        """1 if the table is sorted by its numbers, -1 if it is sorted down, and otherwise 0."""
        if isinstance(self.parsed[0], Texts):
            return 0
        steps = np.diff(self.cells[~np.isnan(self.cells)])
        return int((steps > 0).any()) - int((steps < 0).any())

    @property
    def names_periods(self) -> bool:
        kind = self.parsed[0]
        has_months = isinstance(kind, Texts) and len(kind) > 1 and all(map(_MONTH.fullmatch, kind))
        return has_months or bool(_PERIOD.fullmatch(self.name))

    @property
    def may_count_time(self) -> bool:
        low, first, third, high = np.nanquantile(self.cells, [0, 0.25, 0.75, 1])
        is_even = third - first >= _EVEN_SPREAD * (high - low)
        return len(np.unique(self.cells)) > 2 and bool(is_even or not (self.cells % 1 > 0).any())

    def sorts(self, blocks: Ints) -> bool:
        """Whether the rows of each block are sorted by it, which then says nothing of time."""
        kind, order = self.parsed[0], np.argsort(blocks, kind="stable")
        if self.is_calendar or self.names_periods:
            return False
        cells, is_inside = self.cells[order], np.diff(blocks[order]) == 0
        steps = np.nan_to_num(np.diff(cells)[is_inside])
        if not isinstance(kind, Texts):
            counts_rows = not self.is_feature and steps.all() and not (steps % 1).any()
            return bool((steps > 0).any() != (steps < 0).any()) and not counts_rows
        # A model sends a new category to review, but nothing stops an unread "2021 Q3".
        if not self.is_feature and re.search(r"\d", "".join(kind)):
            return False
        pairs = int(_joined(blocks, self.cells).max()) + 1
        runs = np.count_nonzero(steps) + int(blocks.max()) + 1
        return bool(steps.any() and runs <= 2 * pairs <= len(cells) / 2)


class TimeSigns:
    """One table's signs of time. `answered` is held-out output, of rows that are independent."""

    def __init__(
        self, table: LabelledRows, schema: Schema | None, answered: Sequence[HeldOut], task: str
    ) -> None:
        self._table, self._schema, self._random = table, schema, np.random.default_rng(0)
        share = _MOST_ROWS / sum(map(len, answered))
        parts = [part.take(self._random.random(len(part)) < share) for part in answered]
        self._rows, firsts = np.unique(
            np.concatenate([part.rows for part in parts]), return_index=True
        )
        misses, levels = (
            np.concatenate(signals)[firsts]
            for signals in zip(*(_signals(part, task) for part in parts), strict=True)
        )
        if task in ("regression", "joint"):
            misses = _ranks(misses)
        self._misses, self._anything = misses, np.column_stack([misses, _ranks(levels)])

    def __iter__(self) -> Iterator[Sign]:
        columns = list(self._columns())
        times = [c for c in columns if c.is_calendar or (c.direction and c.names_periods)]
        times = [c for c in times if c.is_feature or not _BIRTH.search(c.name)]
        # Of columns that move together, the finest stands for them all.
        times.sort(key=lambda c: (not _tells_later(c), -len(np.unique(c.cells))))
        together: dict[_Column, list[_Column]] = {}
        for column in times:
            leader = next((c for c in together if _agreement(c.cells, column.cells) > 0), column)
            together.setdefault(leader, []).append(column)
        for leader, members in together.items():
            changes = self._depends(self._anything, leader.cells)
            if changes or _tells_later(leader):
                followers = tuple(self._timeline(c) for c in members[1:] if _tells_later(c))
                yield Sign(self._timeline(leader), _tells_later(leader), changes, followers)
        if not any(_agreement(self._rows, leader.cells) for leader in together):
            yield from self._of_row_order(columns)

    def _of_row_order(self, columns: Sequence[_Column]) -> Iterator[Sign]:
        # A feature that sorts the table may count days. If so, later rows lie beyond its end.
        counter = next((c for c in columns if c.is_feature and c.direction), None)
        if counter and counter.may_count_time and self._depends(self._anything, counter.cells):
            yield Sign(replace(self._timeline(counter), is_inferred=True), True, True)
        has_periods = any(c.names_periods and _has_long_runs(c.cells) for c in columns)
        signals = self._anything if has_periods else self._misses
        if not self._depends(signals, self._rows):
            return
        keys, blocks = [], np.zeros(len(self._rows), np.int64)
        columns = [*self._outcomes(), *columns]
        while key := next((column for column in columns if column.sorts(blocks)), None):
            keys.append(key)
            blocks = _joined(blocks, key.cells)
        if keys and not self._depends(signals, self._places(blocks)):
            return
        # Within each class, say, the rows of a sorted table may still be in order of time.
        rows = np.arange(len(self._table))
        blocks = np.zeros_like(rows)
        for key in keys:
            blocks = _joined(blocks, key.cells_of(rows))
        places = np.ceil(self._places(blocks) * len(rows)) if keys else rows + 1.0
        yield Sign(Timeline(ROW_ORDER, places.astype(np.float64), False), False, True)

    def _columns(self) -> Iterator[_Column]:
        table, schema = self._table, self._schema
        if schema or is_numeric(table.X):
            values = self._features(self._rows)
            names = schema.names if schema else getattr(table.X, "columns", range(values.shape[1]))
            for at, (name, cells) in enumerate(zip(names, values.T.copy(), strict=True)):
                held = schema.columns[at].kind if schema else NUMBER
                parsed: Parsed = ("date" if held == DATE else "number", cells)
                if schema and held == CATEGORY:
                    parsed = Texts(schema.columns[at].categories), cells
                yield _Column(str(name), parsed, bool(schema), partial(self._feature, at))
        for name, read in table.unread.items():
            if found := read(self._rows):
                yield _Column(name, found, False, partial(_cells, read))

    def _outcomes(self) -> Iterator[_Column]:
        """The targets and the strata, by which a table may be sorted too."""
        table = self._table
        strata = () if table.strata is None else [np.unique(table.strata, return_inverse=True)[1]]
        for values in (*table.target.values.reshape(len(table), -1).T, *strata):
            cells = values[self._rows].astype(np.float64)
            parsed: Parsed = ("number", cells) if values.dtype.kind == "f" else (Texts(), cells)
            yield _Column("", parsed, True, values.take)

    def _features(self, rows: Ints) -> Floats:
        X = self._table.features(rows)
        return self._schema.read(X) if self._schema else np.asarray(X, np.float64)

    def _feature(self, at: int, rows: Ints) -> Floats:
        return self._whole[:, at].take(rows)

    @cached_property
    def _whole(self) -> Floats:
        X = self._table.X
        return self._schema.read(X) if self._schema else np.asarray(X, np.float64)

    def _timeline(self, column: _Column) -> Timeline:
        values = _finite(column.cells_of(np.arange(len(self._table))))
        return Timeline(column.name, values, column.parsed[0] == DATE)

    def _places(self, blocks: Ints) -> Floats:
        """How far each row is through its block, from 0 to 1."""
        sizes = np.bincount(blocks)
        ranks = np.argsort(np.argsort(blocks, kind="stable")) - (np.cumsum(sizes) - sizes)[blocks]
        return np.asarray((ranks + self._random.random(len(blocks))) / sizes[blocks])

    def _depends(self, signals: Floats, times: Array) -> bool:
        """Whether some stretch of time stands out more than in any shuffle of the same rows.

        The first shuffle that stands out as much ends the test, so random order costs only a few.
        """
        known = self._random.permutation(np.flatnonzero(~np.isnan(times)))
        signals = signals[known[np.argsort(times[known], kind="stable")]]
        if len(signals) < _BLOCKS or not (spreads := signals.std(axis=0)).any():
            return False
        signals = (signals - signals.mean(axis=0))[:, spreads > 0] / spreads[spreads > 0]
        edges = np.linspace(0, len(signals), _BLOCKS + 1).astype(np.intp)
        starts, ends = np.triu_indices(_BLOCKS, 1)  # a last stretch mirrors the rows before it
        lengths = edges[ends] - edges[starts]
        noise = np.sqrt(lengths * (1 - lengths / len(signals)))[:, None]

        def contrast(ordered: Floats) -> float:
            blocks = np.add.reduceat(ordered, edges[:-1])
            before = np.cumsum(blocks, axis=0) - blocks
            return float((np.abs(before[ends] - before[starts]) / noise).max())

        found = contrast(signals) * (1 - 1e-9)
        orders = (self._random.permutation(len(signals)) for _ in range(_SHUFFLES))
        return all(contrast(signals.take(order, axis=0)) < found for order in orders)


class InferredTimeSplitter(RandomSplitter):
    """Holds out the later rows. Nobody said that groups come back, so each stays on one side."""

    def __init__(self, duplicates: DuplicateGroups, seed: int, times: Floats) -> None:
        super().__init__(duplicates, seed)
        self._times = times

    def hold_out(self, rows: Ints, share: float) -> Split:
        units = self.units(rows)
        rows, times = units.rows, self._times[units.rows]
        if times.min() == times.max():
            return units.hold_out(share)
        is_later = times >= cut_time(times, share)
        earlier, later = (
            np.bincount(units.unit_of[side], minlength=len(units)) for side in (~is_later, is_later)
        )
        is_held = (self._random.random(len(units)) * (earlier + later) < later)[units.unit_of]
        training, held_out = rows[~is_later & ~is_held], rows[is_later & is_held]
        if not (len(training) and len(held_out)):
            return units.hold_out(share)
        return Split(training, self.units(held_out).independent_rows())


def _signals(part: HeldOut, task: str) -> tuple[Floats, Floats]:
    """For each row, how far and which way the model is off; and its answer and the outcome."""
    y = part.y.reshape(len(part), -1)
    if task in ("regression", "joint"):
        said = np.atleast_2d(part.forecast.prediction).T
        return np.column_stack([y - said, np.abs(y - said)]), np.column_stack([y, said])
    said, everyone = part.proba.reshape(len(part), -1), part.table.target.values
    if task == "answers":  # a confidence may be on any scale
        is_wrong = y == 0
        misses = np.column_stack([is_wrong, is_wrong * _ranks(said) ** 2])
        return misses, np.column_stack([y, said])
    if task == "classification":
        counts = np.bincount(everyone, minlength=said.shape[1])[: said.shape[1]]
        y = y == np.arange(said.shape[1])
    else:
        counts = everyone.sum(axis=0, dtype=np.int64)
    common, off = np.argsort(-counts)[:_MOST_CLASSES], y - said
    off[np.abs(off) < _SMALLEST_MISS] = 0
    worst = np.abs(off).max(axis=1)
    misses = np.column_stack([off[:, common], worst, worst**_SURE_POWER])
    return misses, np.column_stack([y[:, common], said[:, common]])


def _finite(cells: Floats) -> Floats:
    """Infinities keep their place in the order, as numbers that can be subtracted."""
    return np.clip(cells, -LARGEST_VALUE, LARGEST_VALUE)


def _tells_later(column: _Column) -> bool:
    return column.is_feature and column.is_calendar


def _has_long_runs(cells: Floats) -> bool:
    return bool(0 < np.count_nonzero(np.diff(cells)) < len(cells) / 10)


def _cells(read: Callable[[Ints], Parsed | None], rows: Ints) -> Floats:
    found = read(rows)
    return found[1] if found else np.full(len(rows), np.nan)


def _joined(blocks: Ints, cells: Floats) -> Ints:
    codes = np.unique(cells, return_inverse=True)[1]
    return np.unique(blocks * len(codes) + codes, return_inverse=True)[1]


def _ranks(values: Array) -> Floats:
    """Each column's values as shares of it, with ties in the middle."""
    columns = []
    for column in values.reshape(len(values), -1).T:
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        columns.append((np.cumsum(counts) - counts / 2)[codes] / len(column))
    return np.column_stack(columns)


def _agreement(first: Array, second: Array) -> int:
    """1 if two columns put the rows in nearly the same order, -1 if in the reverse, or else 0."""
    both = np.column_stack([first, second])
    both = both[~np.isnan(both).any(axis=1)]
    if len(both) < _BLOCKS or not np.ptp(both, axis=0).all():
        return 0
    correlation = np.asarray(np.corrcoef(_ranks(both).T))[0, 1]
    return int(np.sign(correlation)) if abs(correlation) >= _TOGETHER else 0
