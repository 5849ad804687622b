"""Which rows of a table belong together: by their ids, as copies, or as near-copies.

A twin in training makes a calibration row look easy, and two twins in calibration count one piece
of evidence twice. But rows can also repeat honestly, and then new rows will too. Where the table
can't say which, twins count once in a promise's favour, and in full against it.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from sureset._base.columns import as_columns
from sureset._base.hashing import id_hashes, row_hashes
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset.pipeline.fitting import neighbours
from sureset.pipeline.fitting.families import Families
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.splitting import DuplicateGroups
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast

_SAMPLED_ROWS, _RICHEST_COLUMNS = 2_000, 8
# A column with more values than this is a measurement. One with fewer sorts rows into kinds.
_FEW_VALUES = 12


def duplicate_groups(table: LabelledRows, by_stratum: bool = False) -> DuplicateGroups:
    """The table's groups and copies. `by_stratum` says that no promise spans two strata."""
    rows = len(table)
    if table.groups is not None and table.groups.max() == rows - 1:
        return DuplicateGroups()  # a group for each row says that every row stands alone
    alone, cells = np.arange(rows), _Cells.of(table)
    # With a time, an id is a series that goes on, and rows that follow each other are alike.
    named = table.groups if table.groups is not None or table.time else table.ids
    named = alone if named is None else named
    is_named = _sizes(named) > 1
    certain, copies = _copies(table, cells)
    is_common = _is_common(copies, certain)
    copies = np.where(is_common, rows + certain, copies)
    is_copy, units = _ranks(copies) > 0, _joined(copies, named)
    is_made_up = np.zeros(rows, np.bool_)
    if table.is_table and table.time is None:
        is_distinct = ~is_copy & ~is_common
        is_distinct &= _ranks(np.where(is_distinct, cells.kinds, -1)) == 0
        is_made_up = _made_up(table, cells, is_distinct)
        is_copy |= is_made_up
        units = _with_near_copies(table, cells, units, is_distinct & ~is_made_up)
        is_copy |= _beyond_typical(units, is_copy | is_named)
    if not is_copy.any() and units.max() == rows - 1:
        return DuplicateGroups()
    is_counted = is_copy & (_ranks(certain) == 0) & ~is_made_up
    repeats = (_ranks(units) > 0) | is_made_up
    stated = 0 if table.groups is None else rows - int(table.groups.max()) - 1
    return DuplicateGroups(
        units,
        is_copy,
        copies=max(int(np.count_nonzero(repeats)) - stated, 0),
        is_made_up=is_made_up,
        excess=_excess(units, ~is_copy, is_counted),
        strata=_codes(id_hashes(table.strata)) if by_stratum and table.strata is not None else None,
        is_stated=bool(is_named.any()),
    )


def is_miss(twins: HeldOut, others: HeldOut, recipe: Recipe) -> Bools:
    """Which of these rows can only count against a promise, beside other calibration rows."""
    y = twins.y
    if not isinstance(twins.output, Forecast):
        if twins.target.classes is None:  # whether a system's answer was right
            return np.asarray(y == 0)
        if y.ndim > 1:
            return np.asarray(((twins.proba > 0.5) != y).any(axis=1))
        return np.asarray(twins.proba.argmax(axis=1) != y)
    centre = twins.output.prediction.T
    errors = np.abs(y - centre)
    usual = np.quantile(np.abs(others.y - others.forecast.prediction.T), 1 - recipe.alpha, axis=0)
    missed = errors > usual
    if y.ndim == 1 and (rule := recipe.rule.decisive):
        cut = rule.cutoff
        missed |= errors > rule.widest(centre) / 2 if cut is None else (y > cut) != (centre > cut)
    return np.asarray(missed.reshape(len(y), -1).any(axis=1))


@dataclass(frozen=True, eq=False)
class _Cells:
    """Rows of numbers that are equal where the features are, and what each column holds."""

    values: Array
    is_category: Bools
    is_prose: Bools

    @classmethod
    def of(cls, table: LabelledRows) -> Self:
        X: Any = table.X
        if table.is_table:
            columns = as_columns(X)
            prose = getattr(getattr(columns, "schema", None), "prose_names", ())
            names = columns.names or [""] * columns.width
            is_category = np.array([not isinstance(kind, str) for kind in columns.kinds])
            return cls(columns.values, is_category, np.array([name in prose for name in names]))
        if hasattr(X, "nnz"):
            values = np.asarray(X @ np.random.default_rng(0).random((X.shape[1], 2)))
        elif isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
            values = X.reshape(len(X), -1)
        else:
            texts = _codes(id_hashes([repr(item) for item in X]))[:, None]
            return cls(texts, np.ones(1, np.bool_), np.ones(1, np.bool_))
        return cls(values, *np.zeros((2, values.shape[1]), np.bool_))

    @cached_property
    def kinds(self) -> Ints:
        """A code for each row, which identical rows share."""
        return _codes(_hashes(self.values))

    @cached_property
    def _levels(self) -> list[Floats]:
        """Each column's different values, in a sample of the rows."""
        drawn = np.random.default_rng(0).permutation(len(self.values))[:_SAMPLED_ROWS]
        return [np.unique(column[np.isfinite(column)]) for column in self.values[drawn].T]

    @cached_property
    def is_measured(self) -> Bools:
        is_rich = np.array([len(levels) > _FEW_VALUES for levels in self._levels])
        return np.asarray(is_rich & ~self.is_category)

    @cached_property
    def steps(self) -> Floats:
        """The precision of each column, which is at best that of a float32."""
        return np.array(
            [
                max(np.diff(levels / 2).min() * 2, np.abs(levels).max() * 1e-7)
                if len(levels) > 1
                else 1
                for levels in self._levels
            ]
        )

    def repeat_chances(self, rows: Ints, width: int | None) -> Floats:
        """For rows that all differ, the chance that another like them repeats each by luck."""
        chance, richest = np.full(len(rows), float(len(rows))), list[Ints]()
        coded = [_codes(column) for column in self.values[rows, :width].T]
        for at in sorted(range(len(coded)), key=lambda at: -coded[at].max()):
            codes, levels = coded[at], self._levels[at]
            if self.is_prose[at]:
                chance /= codes.max() + 1
            elif not self.is_category[at] and len(levels) > 1:
                # A number that no other row has could have been any of those in between.
                room = (levels[-1] / self.steps[at] - levels[0] / self.steps[at]) + 1
                chance[_sizes(codes) == 1] *= min((codes.max() + 1) / room, 1)
            # A town and its postcode are one fact.
            if not any(_decides(richer, codes) for richer in richest):
                chance *= _sizes(codes) / len(rows)
                is_kind = self.is_category[at] or codes.max() < len(rows) / 2
                richest += [codes] * bool(is_kind and len(richest) < _RICHEST_COLUMNS)
        return np.asarray(-np.expm1(-chance))

    def points(self, rows: Ints, weights: Array) -> Array:
        return neighbours.as_points(self.values[rows], self.is_category, weights.astype(float))


def _copies(table: LabelledRows, cells: _Cells) -> tuple[Ints, Ints]:
    """Codes that rows share if they are certainly copies, and if they may be."""
    rows, kinds, certain = len(table), cells.kinds, np.arange(len(table))
    if table.time is not None:
        kinds = _codes(kinds * rows + _codes(table.time.values))
    if kinds.max() == rows - 1:
        return certain, certain
    _, firsts, counts = np.unique(kinds, return_index=True, return_counts=True)
    patterns = _codes(kinds * rows + _codes(_hashes(table.target.values.reshape(rows, -1))))
    if table.ids is not None:
        certain = _codes(patterns * rows + table.ids)
    # If every row comes a multiple of so many times, the whole table has been repeated.
    # A class's size may be round by design, so its first pattern is no evidence of that.
    times = int(np.gcd.reduce(np.bincount(patterns)))
    coincidences = patterns.max() + 1 - max(len(table.target.classes or ()), 1)
    if times > 1 and coincidences * np.log(times) > np.log(1000):
        certain = _joined(certain, np.argsort(np.argsort(patterns, kind="stable")) // times)
        counts //= times
    width = None if table.is_table else _RICHEST_COLUMNS  # a model may have thousands of classes
    chances = np.where(counts > 1, cells.repeat_chances(firsts, width), 1)
    is_odd = chances <= neighbours.chance_limit(chances, most=0.2)
    if not is_odd.any() or _are_honest(table, cells, kinds, firsts, is_odd):
        return certain, certain
    return certain, _joined(certain, np.where(is_odd[kinds], kinds, rows + certain))


def _are_honest(
    table: LabelledRows, cells: _Cells, kinds: Ints, firsts: Ints, is_odd: Bools
) -> bool:
    """Whether identical rows each have an outcome of their own, as much as different rows do."""
    is_output = table.learner.is_trained and not table.is_table
    lasts = np.zeros(len(firsts), np.int64)
    lasts[kinds] = np.arange(len(kinds))
    gap, twins, others = _outcome_gap(table), [np.empty(0)], [np.empty(0)]
    if len(firsts) > 1 and (is_output or gap(firsts[is_odd], lasts[is_odd]).any()):
        for found in neighbours.probes(cells.points(firsts, np.ones(len(cells.steps))), 1):
            at = np.flatnonzero(is_odd[found.rows])
            twins.append(gap(firsts[found.rows[at]], lasts[found.rows[at]]))
            others.append(gap(firsts[found.rows[at]], firsts[found.at(at, 0)]))
    twin, other = np.concatenate(twins), np.concatenate(others)
    if is_output:  # a model's output has honest ties, so only the outcomes can show copies
        return not neighbours.is_smaller(twin, other)
    return neighbours.is_smaller(other * 0.75, twin)


def _is_common(copies: Ints, certain: Ints) -> Bools:
    """The few rows that come far more often than all the rest. These are taken to be honest.

    A join or an oversampler repeats many rows, where a default form or a best seller is one.
    """
    counts = np.bincount(copies[_ranks(certain) == 0])
    present = np.sort(counts[counts > 0])[::-1]
    return np.asarray(counts[copies] > 3 * present[int(np.sqrt(len(present)) / 4)])


def _made_up(table: LabelledRows, cells: _Cells, among: Bools) -> Bools:
    is_made_up, y = np.zeros(len(table), np.bool_), table.target.values
    if table.target.classes and y.ndim == 1 and cells.is_measured.sum() > 1:
        numbers = cells.values[:, cells.is_measured]
        among = among & (np.abs(numbers) < 1e150).all(axis=1)
        if among.sum() >= neighbours.FEWEST_ROWS and np.ptp(numbers[among], axis=0).any():
            steps = cells.steps[cells.is_measured]
            is_made_up[among] = neighbours.interpolated(numbers[among], steps, y[among])
    return is_made_up


def _with_near_copies(table: LabelledRows, cells: _Cells, units: Ints, among: Bools) -> Ints:
    """The units, joined where their rows are near-copies."""
    gap, y, is_measured = _outcome_gap(table), table.target.values, cells.is_measured
    # Twins may differ in a column of few values, such as the month or the name of an export.
    for is_used in [is_measured] * (not is_measured.all()) + [~cells.is_prose]:
        rows = np.flatnonzero(among & (_ranks(np.where(among, units, -1)) == 0))
        if len(rows) < neighbours.FEWEST_ROWS or not is_measured.any():
            break
        room = np.full(len(rows), len(rows))
        if table.target.classes and y.ndim == 1:  # rows that make up their class are no family
            room = _sizes(y[rows]) // 4

        @cache
        def shuffled(rows: Ints = rows, is_used: Bools = is_used) -> list[neighbours.Neighbours]:
            values, random = cells.values[rows], np.random.default_rng(0)
            values[:, is_measured] = random.permuted(values[:, is_measured], axis=0)
            return neighbours.probes(
                neighbours.as_points(values, cells.is_category, is_used.astype(float))
            )

        def gap_of(first: Ints, second: Ints, rows: Ints = rows) -> Floats:
            return gap(rows[first], rows[second])

        def joined(pairs: tuple[Ints, Ints], units: Ints, rows: Ints = rows) -> Ints:
            return _linked(units[rows[pairs[0]]], units[rows[pairs[1]]], len(units))[units]

        points = cells.points(rows, is_used)
        sample = neighbours.probes(points)
        if pairs := neighbours.near_copies(points, sample, shuffled, gap_of, room):
            units = joined(pairs, units)
        families = Families.among(sample, shuffled, gap_of, room)
        if families and np.median(_sizes(units[rows])) < families.size:
            units = joined(families.pairs(points, gap_of), units)
    return units


def _beyond_typical(units: Ints, is_settled: Bools) -> Bools:
    """A family's rows beyond the typical size, so that a large one can't starve the rest."""
    ranks = _ranks(np.where(is_settled, -1, units))
    sizes = _sizes(units[~is_settled])
    typical = round(np.exp(np.log(sizes).sum() / max(len(sizes), 1)))
    return np.asarray(~is_settled & (ranks >= typical))


def _excess(units: Ints, is_original: Bools, is_counted: Bools) -> Floats:
    """For each twin, its chance to calibrate beside its original, if rows repeat honestly."""
    originals, twins = np.bincount(units, is_original), np.bincount(units, is_counted)
    draws = (originals + twins) / np.maximum(originals, 1) / (1 + twins.sum() / originals.sum())
    return np.asarray(((draws - 1).clip(0) / np.maximum(twins, 1))[units] * is_counted)


def _outcome_gap(table: LabelledRows) -> neighbours.OutcomeGap:
    y = table.target.values.reshape(len(table), -1)
    if y.dtype.kind != "f":
        return lambda first, second: (y[first] != y[second]).mean(axis=1)
    scaled = neighbours.standardised(y)
    return lambda first, second: np.abs(scaled[first] - scaled[second]).clip(0, 1).mean(axis=1)


def _hashes(values: Array) -> Array:
    """At full precision: times a minute apart are one float32."""
    words = np.ascontiguousarray(values + 0.0, np.float64).view(np.uint16)
    return row_hashes(words)


def _codes(values: Array) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def _sizes(codes: Ints) -> Ints:
    return np.bincount(codes)[codes]


def _ranks(codes: Ints) -> Ints:
    """Each row's place among those with its code, from -1 up, in a fixed random order."""
    ranks, shared = np.zeros(len(codes), np.int64), np.flatnonzero(_sizes(codes + 1) > 1)
    shared = np.random.default_rng(0).permutation(shared)
    shared = shared[np.argsort(codes[shared], kind="stable")]
    ranks[shared] = np.arange(len(shared)) - codes[shared].searchsorted(codes[shared])
    return ranks


def _decides(first: Ints, second: Ints) -> bool:
    """Whether rows with the same first code have the same second one."""
    seen = np.zeros(first.max() + 1, np.int64)
    seen[first] = second
    return np.array_equal(seen[first], second)


def _linked(first: Ints, second: Ints, size: int) -> Ints:
    """A code for each number below `size`, shared by those that pairs link at any remove."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first), np.bool_), (first, second)), (size, size))
    return np.asarray(connected_components(links, directed=False)[1], np.int64)


def _joined(first: Ints, second: Ints) -> Ints:
    """Codes for the rows that are linked by either kind of code, at any remove."""
    if np.bincount(second).max() == 1:
        return _codes(first)
    offset = int(first.max()) + 1
    return _codes(_linked(first, offset + second, offset + int(second.max()) + 1)[first])
