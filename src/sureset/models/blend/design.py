"""A table's rows as a blend's members read them: scaled numbers, bins and the prose beside."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sureset._base.inputs import (
    Array,
    Floats,
    Floats32,
    Ints,
    require_array,
    require_within,
)
from sureset._base.parallel import kernel
from sureset.data.schema.column import DATE, PROSE
from sureset.data.schema.encoding import Encoding
from sureset.data.schema.schema import ParsedFeatures, Schema
from sureset.data.schema.text import Prose
from sureset.models.base import ModelInput
from sureset.models.encoder.encoder import Encoder


class FeatureRows(NamedTuple):
    """`values` has a number or a category's code for each row and feature."""

    values: Floats
    prose: tuple[Prose, ...] = ()

    def take(self, rows: Ints | slice) -> "FeatureRows":
        return FeatureRows(self.values[rows], tuple(column.take(rows) for column in self.prose))

    def with_feature(self, numbers: Array) -> "FeatureRows":
        return FeatureRows(np.concatenate([self.values, numbers[:, None]], axis=1), self.prose)


@dataclass(frozen=True, eq=False)
class RowReader:
    """Each column is a feature. After them come the parts of each date that is used as a cycle.

    New rows are dated after training, where a network would carry on any slope that noise gave it.
    So each date has a line of `spans`: its first and last day in training, and the days well
    inside them that stand in for earlier and later ones.
    """

    schema: Schema
    spans: Floats
    encoder: Encoder | None = None

    def __post_init__(self) -> None:
        require_array(self.spans, "spans", np.float64, (len(self._dates), 4))

    @classmethod
    def learn(cls, rows: ParsedFeatures, encoder: Encoder | None = None) -> "RowReader":
        schema = Schema.learn(rows)
        days = schema.read(rows)[:, _plain_dates(schema)]
        spans = [np.nanquantile(column, [0, 1, 0.1, 0.9]) for column in days.T]
        return cls(schema, np.reshape(spans, (-1, 4)), encoder)

    def read(self, X: ModelInput) -> FeatureRows:
        parsed = self.schema.parse(X)
        values = self._encoding.read(parsed)
        if self._dates:
            values, (first, last, early, late) = values.copy(), self.spans.T
            days = values[:, self._dates]
            values[:, self._dates] = np.select([days < first, days > last], [early, late], days)
        if self._recurring:
            columns = self.schema.columns
            parts = [columns[at].recurring_parts(values[:, at]) for at in self._recurring]
            values = np.ascontiguousarray(np.hstack([values, *parts]))
        if not self.schema.prose_names:
            return FeatureRows(values)
        texts = [column.to_pylist() for column in self.schema.prose(parsed)]
        prose = list(map(Prose.of, texts))
        if self.encoder:
            vectors = self.encoder.vectors([text for column in texts for text in column])
            lines = vectors.reshape(len(texts), len(values), self.encoder.width)
            prose = [replace(one, vectors=own) for one, own in zip(prose, lines, strict=True)]
        return FeatureRows(values, tuple(prose))

    @cached_property
    def owners(self) -> list[int]:
        """The column that each feature comes from."""
        columns, owners = self.schema.columns, list(range(len(self.schema.columns)))
        for at in self._recurring:
            owners += [at] * columns[at].recurring_parts(np.empty(0)).shape[1]
        return owners

    @cached_property
    def prose_owners(self) -> list[int]:
        return [at for at, column in enumerate(self.schema.columns) if column.kind == PROSE]

    def categories(self, order: tuple[int, ...] | None) -> dict[int, int]:
        """The features to learn from, in the columns' `order`, and how many categories each has."""
        columns, unread = self.schema.columns, {*self._recurring, *self.prose_owners}
        places = np.argsort(order or range(len(columns)))[self.owners]
        return {
            feature: len(columns[self.owners[feature]].categories)
            for feature in np.argsort(places, kind="stable").tolist()
            if feature not in unread
        }

    @cached_property
    def _dates(self) -> list[int]:
        return _plain_dates(self.schema)

    @cached_property
    def _recurring(self) -> list[int]:
        return [at for at, column in enumerate(self.schema.columns) if column.recurring]

    @cached_property
    def _encoding(self) -> Encoding:
        return Encoding(self.schema)


def _plain_dates(schema: Schema) -> list[int]:
    return [
        at
        for at, column in enumerate(schema.columns)
        if column.kind == DATE and not column.recurring
    ]


Bins = NDArray[np.uint8]

NUMBER, BLANK, INDICATOR, LOOKUP = range(4)
MOST_EDGES = 254
_MOST_INDICATORS, _INDICATORS_BESIDE_LOOKUPS = 32, 12
_MOST_LOOKUPS = 32
_ON = 1.5  # two categories then lie about as far apart as two typical numbers do
_ROWS_FOR_QUANTILES = 20_000
_ENCODING_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Design:
    """How each input of the members comes from one feature, its `source`.

    A `NUMBER` is (value - shift) / scale, growing only as a logarithm past 2, and 0 if blank.
    `BLANK` marks a blank, and an `INDICATOR` the category whose code is the shift. A `LOOKUP`
    reads the stretch of `table` that starts at the shift and has the scale for its length: the
    entry for a blank, for an unseen category, and then one for each category.

    Trees read bins: an input's bin is how many of its `edges` lie below it.
    """

    sources: Ints
    kinds: Ints
    shifts: Floats
    scales: Floats
    table: Floats32
    edges: Floats32
    edge_starts: Ints

    def __post_init__(self) -> None:
        require_array(self.sources, "sources", np.int64, (None,))
        require_array(self.kinds, "kinds", np.int64, (self.width,))
        require_array(self.shifts, "shifts", np.float64, (self.width,))
        require_array(self.scales, "scales", np.float64, (self.width,))
        require_array(self.table, "table", np.float32, (None,))
        require_array(self.edges, "edges", np.float32, (None,))
        require_array(self.edge_starts, "edge_starts", np.int64, (self.width + 1,))
        require_within(self.kinds, "kinds", NUMBER, LOOKUP)
        require_within(self.edge_starts, "edge_starts", 0, len(self.edges))
        require_within(np.diff(self.edge_starts), "edge_starts", 0, MOST_EDGES)
        starts, lengths = self.shifts[self.kinds == LOOKUP], self.scales[self.kinds == LOOKUP]
        require_within(starts, "shifts", 0, len(self.table))
        require_within(lengths, "scales", 2, len(self.table))
        require_within(starts + lengths, "scales", 2, len(self.table))

    @property
    def width(self) -> int:
        return len(self.sources)

    def encode(self, values: Floats) -> tuple[Floats32, Bins]:
        """The inputs and their bins, each with a line for an input and a column for a row."""
        inputs = np.empty((len(self.sources), len(values)), np.float32)
        bins = np.zeros(inputs.shape, np.uint8)
        _encode(
            values,
            self.sources,
            self.kinds,
            self.shifts,
            self.scales,
            self.table,
            self.edges,
            self.edge_starts,
            inputs,
            bins,
        )
        return inputs, bins

    def edges_of(self, column: int) -> Floats32:
        return self.edges[self.edge_starts[column] : self.edge_starts[column + 1]]


@kernel
def _encode(
    values: Floats,
    sources: Ints,
    kinds: Ints,
    shifts: Floats,
    scales: Floats,
    table: Floats32,
    edges: Floats32,
    edge_starts: Ints,
    inputs: Floats32,
    bins: Bins,
) -> None:
    rows = np.uint64(len(values))
    for column in range(np.uint64(len(sources))):
        source, kind = np.uint64(sources[column]), kinds[column]
        shift, scale = shifts[column], scales[column]
        for row in range(rows):
            value = values[row, source]
            if kind == INDICATOR:
                value = _ON * (value == shift)
            elif kind == BLANK:
                value = _ON * (value != value)
            elif kind == LOOKUP:
                entry = value + 2 if 0 <= value < scale - 2 else 1.0 * (value == value)
                value = table[int(shift + entry)]
            else:
                value = (value - shift) / scale
                if not abs(value) <= 2:
                    far = 2 + math.log(min(abs(value), 1e300) - 1)
                    value = math.copysign(far, value) if value == value else 0.0
            inputs[column, row] = value
        # A binary search, a bit at a time, with all rows in step so that it has no branches.
        before, last = np.uint64(edge_starts[column] - 1), np.uint64(edge_starts[column + 1] - 1)
        count = np.uint8(edge_starts[column + 1] - edge_starts[column])
        for bit in range(7, -1, -1):
            if count >> bit:
                probe = before + np.uint64(1 << bit)
                for row in range(rows):
                    is_above = inputs[column, row] > edges[min(probe + bins[column, row], last)]
                    bins[column, row] |= np.uint8(is_above) << np.uint8(bit)
        for row in range(rows):
            bins[column, row] = min(bins[column, row], count)


def learn_design(
    values: Floats, categories: Mapping[int, int], summary: Callable[[int], Floats], units: Ints
) -> tuple[Design, Floats32, Bins]:
    """A design, with the training rows' inputs and bins.

    `categories` counts the categories of each feature to use, and is 0 for numbers. A feature with
    very many is described by each category's frequency and its mean of `summary`, a few centred
    numbers that stand for each row's target. A training row gets the means of rows from other
    `units`, or else the members would learn to read its own target from them.
    """
    plan: list[tuple[int, int, float, float]] = []
    tables, out_of_fold, filled = [np.empty(0, np.float32)], {}, 0
    for source, count in categories.items():
        cells = values[:, source]
        known = cells[~np.isnan(cells)]
        if 0 < len(known) < len(cells):
            plan.append((source, BLANK, 0, 1))
        if not count:
            if len(known) and known.min() < known.max():
                plan.append((source, NUMBER, *centre_and_scale(known)))
            continue
        entries = np.nan_to_num(cells, nan=-2).astype(np.intp) + 2
        rows = np.bincount(entries, minlength=count + 2)
        seen = np.argsort(-rows[2:], kind="stable")[: np.count_nonzero(rows[2:])]
        if len(seen) > _MOST_INDICATORS:
            seen = seen[:_INDICATORS_BESIDE_LOOKUPS]
            means = _category_means(entries, rows, summary(_MOST_LOOKUPS), units)
            for table, readings in zip(*means, strict=True):
                out_of_fold[len(plan)] = readings
                plan.append((source, LOOKUP, filled, len(table)))
                tables.append(table)
                filled += len(table)
        elif np.count_nonzero(rows) <= 2:
            seen = seen[1:]  # the other indicator would say the same
        plan += [(source, INDICATOR, code, 1) for code in seen.tolist()]

    sources, kinds, shifts, scales = np.array(
        plan or [(0, INDICATOR, math.inf, 1)], np.float64
    ).T.copy()
    design = Design(
        sources.astype(np.int64),
        kinds.astype(np.int64),
        shifts,
        scales,
        np.concatenate(tables),
        np.empty(0, np.float32),
        np.zeros(len(sources) + 1, np.int64),
    )
    sample = design.encode(values[:_ROWS_FOR_QUANTILES])[0]
    for column, readings in out_of_fold.items():
        sample[column] = readings[:_ROWS_FOR_QUANTILES]
    edges = [_edges(line) for line in np.sort(sample, axis=1)]
    starts = np.cumsum([0, *map(len, edges)], dtype=np.int64)
    design = replace(design, edges=np.concatenate(edges), edge_starts=starts)
    inputs, bins = design.encode(values)
    for column, readings in out_of_fold.items():
        inputs[column], bins[column] = readings, np.searchsorted(edges[column], readings)
    return design, inputs, bins


def centre_and_scale(numbers: Floats) -> tuple[float, float]:
    """The median, and a standard deviation that a few wild values can't inflate."""
    ordered = np.sort(numbers[:_ROWS_FOR_QUANTILES])
    tail = len(ordered) // 20
    low, centre, high = ordered[[tail, len(ordered) // 2, -1 - tail]].tolist()
    if low < high:
        return centre, high / 3.3 - low / 3.3 or high - low
    # Nearly all values are the same, so the few others set the scale.
    others = np.abs(numbers[numbers != centre] - centre)
    return centre, float(np.median(others)) / 2 or 1.0 if len(others) else 1.0


def _edges(ordered: Floats32) -> Floats32:
    """Halfway between the distinct values, or if those are too many, spread by rank and by size."""
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if len(distinct) > MOST_EDGES + 1:
        by_rank = ordered[np.linspace(0, len(ordered) - 1, 190).astype(np.intp)]
        by_size = np.linspace(ordered[0], ordered[-1], MOST_EDGES + 1 - 190)
        chosen = np.searchsorted(distinct, np.concatenate([by_rank, by_size]))
        above = np.unique(chosen.clip(1, len(distinct) - 1))[:MOST_EDGES]
    else:
        above = np.arange(1, len(distinct))
    return np.asarray((distinct[above - 1] + distinct[above]) / 2)


def _category_means(
    entries: Ints, rows: Ints, summary: Floats, units: Ints
) -> tuple[Floats32, Floats32]:
    """Tables by category, and the training rows' own readings, made without their own fold."""
    cells = units % _ENCODING_FOLDS * len(rows) + entries
    shape = (_ENCODING_FOLDS, len(rows))
    counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)
    sums = np.array([np.bincount(cells, line, counts.size) for line in summary.T])
    sums = sums.reshape(-1, *shape)
    totals = sums.sum(axis=1)
    # Means shrink towards 0 by the ratio of the variance within categories to that between them.
    seen, squares = np.count_nonzero(rows), float(np.square(summary, dtype=np.float64).sum())
    explained = (totals**2 / np.maximum(rows, 1)).sum()
    within = (squares - explained) / max(len(entries) - seen, 1)
    between = (explained - within * seen) / len(entries)
    pull = np.clip(within / between, 0.01, 100) if between > 0 else 100

    def described(sums: Floats, counts: Ints) -> Floats:
        return np.vstack([np.log1p(counts) / 2, sums / (counts + pull)])

    others = (totals[:, None] - sums).reshape(len(sums), -1)
    readings = described(others, (rows - counts).ravel()).astype(np.float32)[:, cells]
    return described(totals, rows).astype(np.float32), readings
