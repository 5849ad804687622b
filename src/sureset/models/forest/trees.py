"""Decision trees as plain arrays: the walk to a leaf, and the average of what leaves say."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from sureset._base.errors import require
from sureset._base.inputs import (
    Bools,
    Floats,
    Floats32,
    Ints,
    Ints32,
    require_array,
    require_within,
)
from sureset._base.parallel import inlined, kernel

LEAF = -1
_LOWEST, _HIGHEST = -(2**31), 2**31 - 1
_MOST_NODES = 2**30
# The walk's table has three numbers to a node.
_SLOT, _LIMIT, _LEFT, _FIELDS = (np.uint32(field) for field in range(4))
# Walks in flight: enough to hide the wait for memory, and one to each bit of a mask.
_LANES, _ONE = 64, np.uint64(1)
_STEPS_BETWEEN_SWEEPS = 4


@dataclass(frozen=True, eq=False)
class Trees:
    """Tree after tree, each in level order.

    In that order the shape alone fixes the links: the children of split k, counted over the whole
    forest, in tree t are nodes 2k + t + 1 and 2k + t + 2. With no links stored, none can loop.

    `node_columns` has each node's column, or `LEAF`. A split sends a row left if its value is at
    most the threshold, or if it is missing and `missing_left` is set. Each leaf names an outcome.
    """

    node_columns: Ints32
    thresholds: Floats32
    missing_left: Bools
    leaf_outcomes: Ints32

    def __post_init__(self) -> None:
        require_array(self.node_columns, "node_columns", np.int32, (None,))
        nodes, splits = len(self.node_columns), int(np.count_nonzero(self.node_columns != LEAF))
        require(nodes <= _MOST_NODES, "The forest has over a billion nodes. Use fewer trees.")
        require_array(self.thresholds, "thresholds", np.float32, (splits,))
        require_array(self.missing_left, "missing_left", np.bool_, (splits,))
        require_array(self.leaf_outcomes, "leaf_outcomes", np.int32, (nodes - splits,))
        require_within(self.thresholds, "thresholds", -np.inf, np.inf)
        require(nodes and self._bounds[-1] == nodes, "A tree is cut short.")

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, ...]]:
        """Leave the walk's table out of pickles: it is larger than the trees."""
        return Trees, (self.node_columns, self.thresholds, self.missing_left, self.leaf_outcomes)

    def outcomes(self, matrix: Floats32) -> Ints32:
        """The outcome of each row's leaf in each tree, trees by rows."""
        rows, columns = matrix.shape
        keys = np.empty(rows * (2 * columns + 1), np.int32)
        outcomes = np.empty((len(self), rows), np.int32)
        lanes = np.zeros((3, _LANES), np.uint32)
        _walk(matrix.view(np.int32), self._table, self._bounds, keys, lanes, outcomes.ravel())
        return outcomes

    @cached_property
    def _bounds(self) -> Ints:
        """Where each tree starts, and the last one ends: at one leaf more than it has splits."""
        steps = np.where(self.node_columns == LEAF, np.int8(1), np.int8(-1))
        finished = np.maximum.accumulate(np.cumsum(steps, dtype=np.int32))
        ends = np.searchsorted(finished, np.arange(1, finished[-1] + 1, dtype=np.int32)) + 1
        return np.concatenate([[0], ends])

    @cached_property
    def _table(self) -> Ints32:
        table = np.empty(len(self.node_columns) * int(_FIELDS), np.int32)
        limits = self.thresholds.view(np.int32)
        _link(self.node_columns, limits, self.missing_left, self.leaf_outcomes, self._bounds, table)
        return table


@inlined
def _key(bits: int) -> int:
    """A float32's bits as an integer that sorts as the float does, with -0 equal to 0."""
    return bits if bits >= 0 else _LOWEST - bits


@kernel
def _link(
    columns: Ints32,
    threshold_bits: Ints32,
    missing_left: Bools,
    leaf_outcomes: Ints32,
    bounds: Ints,
    table: Ints32,
) -> None:
    """Make every node the same step: go to `left`, or to the next node if key[slot] > limit.

    A column has two slots among a row's keys. A missing value is the lowest key in the first and
    the highest in the second. Slot 0 is always lowest, so a leaf, which reads it and is its own
    left child, keeps a walk where it is; that frees its limit to hold the outcome.
    """
    split = 0
    for tree in range(len(bounds) - 1):
        for node in range(bounds[tree], bounds[tree + 1]):
            at = node * _FIELDS
            if columns[node] == LEAF:
                table[at + _SLOT] = 0
                table[at + _LIMIT] = leaf_outcomes[node - split]
                table[at + _LEFT] = node
            else:
                table[at + _SLOT] = 2 * columns[node] + (1 if missing_left[split] else 2)
                table[at + _LIMIT] = _key(threshold_bits[split])
                table[at + _LEFT] = 2 * split + tree + 1
                split += 1


@kernel
def _walk(
    bits: Ints32,
    table: Ints32,
    bounds: Ints,
    keys: Ints32,
    lanes: NDArray[np.uint32],
    outcomes: Ints32,
) -> None:
    """Walk every row down every tree.

    One walk is a chain of loads and coin-toss branches, so many take a branch-free step in turn
    and their loads overlap. Every few steps a sweep finds those at a leaf, and new ones take over.
    They start tree by tree, which keeps a tree in cache; a lone row fills the lanes with trees.
    Indices are unsigned, which spares Numba's test for negative ones.
    """
    rows, columns = bits.shape
    stride = 2 * columns + 1
    for row in range(rows):
        keys[row * stride] = _LOWEST
        for column in range(columns):
            missing = bits[row, column] & _HIGHEST > 0x7F800000
            key = _key(bits[row, column])
            keys[row * stride + 2 * column + 1] = _LOWEST if missing else key
            keys[row * stride + 2 * column + 2] = _HIGHEST if missing else key

    # Lanes begin as if at a leaf, the last node. What they write is overwritten by the first walk.
    nodes, row_starts, targets = lanes[0], lanes[1], lanes[2]
    for lane in range(len(nodes)):
        nodes[lane] = bounds[-1] - 1
    finished = live = ~np.uint64(0) if rows else np.uint64(0)
    started = row = tree = 0
    while live:
        while finished:
            lane = trailing_zeros(finished)
            finished ^= _ONE << lane
            outcomes[targets[lane]] = table[np.uint64(nodes[lane]) * _FIELDS + _LIMIT]
            if started == len(outcomes):
                live ^= _ONE << lane
                continue
            nodes[lane], row_starts[lane], targets[lane] = bounds[tree], row * stride, started
            started, row = started + 1, row + 1
            if row == rows:
                row, tree = 0, tree + 1
        for _ in range(_STEPS_BETWEEN_SWEEPS):
            for lane in range(np.uint64(len(nodes))):
                at = np.uint64(nodes[lane]) * _FIELDS
                key = keys[row_starts[lane] + np.uint32(table[at + _SLOT])]
                nodes[lane] = table[at + _LEFT] + (key > table[at + _LIMIT])
        for lane in range(np.uint64(len(nodes))):
            finished |= np.uint64(table[np.uint64(nodes[lane]) * _FIELDS + _SLOT] == 0) << lane
        finished &= live


SKIPPED = -1
"""In place of an outcome: this tree has no say on this row."""

MOST_CLASSES = 1_000_000
_ROWS_IN_CACHE = 64


@dataclass(frozen=True, eq=False)
class ClassLeaves:
    """The distinct class distributions at the leaves.

    Outcome j < `classes` is all class j, as most leaves are. Outcome `classes` + m is mixture m,
    which gives `shares[starts[m]:starts[m + 1]]` to the same stretch of `labels`.
    """

    classes: int
    starts: Ints
    labels: Ints32
    shares: Floats

    def __post_init__(self) -> None:
        require_array(self.starts, "starts", np.int64, (None,))
        require_array(self.labels, "labels", np.int32, (None,))
        require_array(self.shares, "shares", np.float64, self.labels.shape)
        require(
            1 <= self.classes <= MOST_CLASSES and len(self.starts),
            "The leaves have no valid number of classes.",
        )
        require_within(self.starts, "starts", 0, len(self.labels))
        require_within(np.diff(self.starts), "starts", 1, self.classes)
        require_within(self.labels, "labels", 0, self.classes - 1)
        require_within(self.shares, "shares", 0, 1)

    def __len__(self) -> int:
        return self.classes + len(self.starts) - 1

    @property
    def width(self) -> int:
        return self.classes

    def average(self, outcomes: Ints32, out: Floats) -> None:
        """Fill `out`, which starts as zeros, with each row's class probabilities."""
        _average_shares(outcomes, self.starts, self.labels, self.shares, out)


@dataclass(frozen=True, eq=False)
class ValueLeaves:
    """The distinct predictions at the leaves of a regression forest."""

    values: Floats

    def __post_init__(self) -> None:
        require_array(self.values, "values", np.float64, (None,))
        require(np.isfinite(self.values).all(), "A leaf is not a number.")

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return 1

    def average(self, outcomes: Ints32, out: Floats) -> None:
        """Fill `out`, which starts as zeros, with each row's mean."""
        _average_values(outcomes, self.values, np.zeros(len(out)), out)


# Both kernels add in tree order, as scikit-learn does, so a row gets the same bits in any batch.


@kernel
def _average_shares(
    outcomes: Ints32,
    starts: Ints,
    labels: Ints32,
    shares: Floats,
    out: Floats,
) -> None:
    trees, rows = outcomes.shape
    classes = out.shape[1]
    skipped = np.zeros(rows)
    for first in range(0, rows, _ROWS_IN_CACHE):
        last = min(first + _ROWS_IN_CACHE, rows)
        for tree in range(trees):
            for row in range(np.uint64(first), np.uint64(last)):
                outcome = outcomes[tree, row]
                if np.uint32(outcome) < classes:
                    out[row, np.uint32(outcome)] += 1.0
                elif outcome == SKIPPED:
                    skipped[row] += 1
                else:
                    for part in range(starts[outcome - classes], starts[outcome - classes + 1]):
                        out[row, labels[part]] += shares[part]
        for row in range(first, last):
            for label in range(classes):
                out[row, label] /= trees - skipped[row]


@kernel
def _average_values(outcomes: Ints32, values: Floats, voters: Floats, out: Floats) -> None:
    trees, rows = outcomes.shape
    for tree in range(trees):
        for row in range(rows):
            if outcomes[tree, row] != SKIPPED:
                out[row, 0] += values[np.uint32(outcomes[tree, row])]
                voters[row] += 1
    for row in range(rows):
        out[row, 0] /= voters[row]
