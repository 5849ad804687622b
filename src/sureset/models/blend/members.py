"""The trained members of a blend, as plain arrays.

Each adds its log odds, or its estimate, to a total that has a line for each output and a column
for each row. The kernels run along the rows, so the processor takes many rows in one step, and
each row's sums are made in one fixed order, so that it gets the same bits in any batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sureset._base.errors import require
from sureset._base.inputs import (
    Array,
    Floats32,
    Ints,
    check_number,
    require_array,
    require_within,
)
from sureset._base.parallel import inlined, kernel
from sureset.data.schema.text import Prose, Vocabulary
from sureset.models.blend.design import Bins, Design, FeatureRows

MOST_LEAVES = 256
_LARGEST = 1e30
_UNROLLED = 8
_FEW_ROWS = 8
_PLAIN, _RECTIFIED, _BUMP = range(3)


class EncodedRows(NamedTuple):
    """Some rows, in each of the forms that members read."""

    inputs: Floats32
    bins: Bins
    prose: tuple[Prose, ...]

    @classmethod
    def of(cls, rows: FeatureRows, design: Design) -> Self:
        return cls(*design.encode(rows.values), rows.prose)


@dataclass(frozen=True, eq=False)
class TreeSum:
    """Trees whose leaves add up: boosted trees, or randomised trees that each cast a vote.

    A tree is the list of its splits, from `starts[t]` to `starts[t + 1]`. Every row begins in
    leaf 0, and the k-th split moves the rows of leaf `parents[k]` whose bin in `columns[k]` is
    over `limits[k]` to leaf k + 1. Each leaf has `sizes` entries, which add `values` to `outputs`.

    With a `floor`, the sum is a probability, and its logarithm is what counts, or with `is_odds`
    its log odds; the floor keeps both finite.
    """

    starts: Ints
    parents: Bins
    columns: NDArray[np.uint32]
    limits: Bins
    sizes: NDArray[np.uint16]
    outputs: NDArray[np.uint32]
    values: Floats32
    weight: float = 1.0
    floor: float = 0.0
    is_odds: bool = False

    def __post_init__(self) -> None:
        require_array(self.starts, "starts", np.int64, (None,))
        require_array(self.parents, "parents", np.uint8, (None,))
        require_array(self.columns, "columns", np.uint32, self.parents.shape)
        require_array(self.limits, "limits", np.uint8, self.parents.shape)
        require(len(self.starts) and self.starts[0] == 0, "The trees have no start.")
        require(self.starts[-1] == len(self.parents), "A tree is cut short.")
        require_within(np.diff(self.starts), "starts", 0, MOST_LEAVES - 1)
        require_array(self.sizes, "sizes", np.uint16, (len(self.parents) + len(self.starts) - 1,))
        require_array(self.outputs, "outputs", np.uint32, (int(self.sizes.sum()),))
        require_array(self.values, "values", np.float32, self.outputs.shape)
        require_within(self.values, "values", 0 if self.floor else -_LARGEST, _LARGEST)
        check_number(self.weight, "weight", most=_LARGEST)
        check_number(self.floor, "floor", most=1)

    def check(self, inputs: int, outputs: int, prose: int) -> None:
        require_within(self.columns, "columns", 0, inputs - 1)
        require_within(self.outputs, "outputs", 0, outputs - 1)

    def weighted(self, weight: float) -> Self:
        return replace(self, weight=self.weight * weight)

    def add(self, block: EncodedRows, total: Floats32) -> None:
        _add_trees(
            block.bins,
            self.starts,
            self.parents,
            self.columns,
            self.limits,
            self._entry_starts,
            self.outputs,
            self.values,
            self._is_plain,
            float(self.weight),
            float(self.floor),
            bool(self.is_odds),
            np.empty(total.shape[1], np.uint8),
            np.zeros(total.shape, np.float32),
            total,
        )

    @cached_property
    def _entry_starts(self) -> NDArray[np.uint64]:
        return np.append(np.uint64(0), np.cumsum(self.sizes, dtype=np.uint64))

    @cached_property
    def _is_plain(self) -> bool:
        """Whether each tree has one output, and each of its leaves one value for it."""
        if (self.sizes != 1).any():
            return False
        first_leaves = self.starts[:-1] + np.arange(len(self.starts) - 1)
        return np.array_equal(
            self.outputs, self.outputs[first_leaves].repeat(np.diff(self.starts) + 1)
        )


@kernel
def _add_trees(
    bins: Bins,
    starts: Ints,
    parents: Bins,
    columns: NDArray[np.uint32],
    limits: Bins,
    entry_starts: NDArray[np.uint64],
    outputs: NDArray[np.uint32],
    values: Floats32,
    is_plain: bool,
    weight: float,
    floor: float,
    is_odds: bool,
    leaves: Bins,
    sums: Floats32,
    total: Floats32,
) -> None:
    """Put every split to every row. That is more tests than a walk makes, but they are on bytes
    that lie side by side, 32 or 64 to an instruction, with no branch to guess."""
    rows, one = np.uint64(len(leaves)), np.uint64(1)
    for tree in range(len(starts) - 1):
        first, last = np.uint64(starts[tree]), np.uint64(starts[tree + 1])
        if rows < _FEW_ROWS:
            for row in range(rows):
                leaf = np.uint8(0)
                for split in range(first, last):
                    if parents[split] == leaf and bins[columns[split], row] > limits[split]:
                        leaf = np.uint8(split - first + one)
                leaves[row] = leaf
        else:
            for row in range(rows):
                leaves[row] = 0
            for split in range(first, last):
                parent, column, limit = parents[split], columns[split], limits[split]
                child = np.uint8(split - first + one)
                for row in range(rows):
                    leaf = leaves[row]
                    leaves[row] = child if (leaf == parent) & (bins[column, row] > limit) else leaf
        base = first + np.uint64(tree)
        if is_plain:
            output = outputs[base]
            for row in range(rows):
                sums[output, row] += values[base + leaves[row]]
        else:
            for row in range(rows):
                at = base + leaves[row]
                for entry in range(entry_starts[at], entry_starts[at + one]):
                    sums[outputs[entry], row] += values[entry]
    for output in range(np.uint64(len(total))):
        for row in range(rows):
            value = sums[output, row] * 1.0
            if floor:
                value = math.log((value + floor) / (abs(1 - value) + floor if is_odds else 1.0))
            total[output, row] += weight * value


@dataclass(frozen=True, eq=False)
class Network:
    """Dense layers over some `columns` of the inputs. With one layer it is a linear model.

    Hidden units are rectified, unless `curvature` gives each input's square a weight. Then a
    unit's sum is one plus the squared distance to a centre, and the unit gives its inverse square:
    a radial-basis network.
    """

    columns: Ints
    weights: tuple[Floats32, ...]
    biases: tuple[Floats32, ...]
    curvature: Floats32

    def __post_init__(self) -> None:
        require_array(self.columns, "columns", np.int64, (None,))
        require_array(self.curvature, "curvature", np.float32, (None,))
        width = len(self.columns)
        require(
            len(self.weights) == len(self.biases) > 0
            and (len(self.curvature), len(self.weights)) in ((0, len(self.weights)), (width, 2)),
            "The network's layers don't fit together.",
        )
        for weights, biases in zip(self.weights, self.biases, strict=True):
            require(width, "A layer of the network is empty.")
            require_array(weights, "weights", np.float32, (None, width))
            require_array(biases, "biases", np.float32, (width := len(weights),))
            for array in (weights, biases, self.curvature):
                require_within(array, "weights", -_LARGEST, _LARGEST)

    def check(self, inputs: int, outputs: int, prose: int) -> None:
        require_within(self.columns, "columns", 0, inputs - 1)
        require(len(self.biases[-1]) == outputs, "The network has the wrong number of outputs.")

    def weighted(self, weight: float) -> Self:
        weights = (*self.weights[:-1], self.weights[-1] * np.float32(weight))
        biases = (*self.biases[:-1], self.biases[-1] * np.float32(weight))
        return replace(self, weights=weights, biases=biases)

    def add(self, block: EncodedRows, total: Floats32) -> None:
        signal = block.inputs
        for lines, weights, biases, activation in self._layers:
            is_last = activation == _PLAIN
            out = total if is_last else np.zeros((len(biases), total.shape[1]), np.float32)
            _add_layer(signal, lines, weights, biases, self.curvature, activation, out)
            signal = out

    @cached_property
    def _layers(self) -> list[tuple[NDArray[np.uint64], Floats32, Floats32, int]]:
        """Each layer with the lines that it reads, padded by weights of 0 to the kernel's step."""
        layers: list[tuple[NDArray[np.uint64], Floats32, Floats32, int]] = []
        lines = self.columns
        for weights, biases in zip(self.weights, self.biases, strict=True):
            activation = _BUMP if len(self.curvature) else _RECTIFIED
            activation = _PLAIN if len(layers) + 1 == len(self.weights) else activation
            lines = np.append(lines, lines[:1].repeat(-len(lines) % _UNROLLED))
            padded = np.zeros((len(weights), len(lines)), np.float32)
            padded[:, : weights.shape[1]] = weights
            layers.append((lines.astype(np.uint64), padded, biases, activation))
            lines = np.arange(len(weights))
        return layers


@inlined
def _add_products(
    x: Floats32, lines: NDArray[np.uint64], weights: Floats32, rows: np.uint64, out: Floats32
) -> None:
    for at in range(0, len(lines), _UNROLLED):
        a, b, c, d = lines[at], lines[at + 1], lines[at + 2], lines[at + 3]
        e, f, g, h = lines[at + 4], lines[at + 5], lines[at + 6], lines[at + 7]
        for unit in range(np.uint64(len(out))):
            wa, wb = weights[unit, at], weights[unit, at + 1]
            wc, wd = weights[unit, at + 2], weights[unit, at + 3]
            we, wf = weights[unit, at + 4], weights[unit, at + 5]
            wg, wh = weights[unit, at + 6], weights[unit, at + 7]
            for row in range(rows):
                out[unit, row] += (
                    (wa * x[a, row] + wb * x[b, row]) + (wc * x[c, row] + wd * x[d, row])
                ) + ((we * x[e, row] + wf * x[f, row]) + (wg * x[g, row] + wh * x[h, row]))


@kernel
def _add_layer(
    x: Floats32,
    lines: NDArray[np.uint64],
    weights: Floats32,
    biases: Floats32,
    curvature: Floats32,
    activation: int,
    out: Floats32,
) -> None:
    """A matrix product. BLAS can't serve: its sums depend on a row's place in the batch."""
    rows, units = np.uint64(out.shape[1]), np.uint64(len(out))
    if activation == _BUMP:
        for at in range(len(curvature)):
            line, weight = lines[at], curvature[at]
            for row in range(rows):
                out[0, row] += weight * x[line, row] * x[line, row]
        for unit in range(np.uint64(1), units):
            for row in range(rows):
                out[unit, row] = out[0, row]
    if rows == 1:  # told so, the compiler drops the loops over rows
        _add_products(x, lines, weights, np.uint64(1), out)
    else:
        _add_products(x, lines, weights, rows, out)
    zero, one = np.float32(0), np.float32(1)
    for unit in range(units):
        bias = biases[unit]
        for row in range(rows):
            value = out[unit, row] + bias
            if activation == _BUMP:
                value = one / (value * value)
            out[unit, row] = zero if activation == _RECTIFIED and value < zero else value


@dataclass(frozen=True, eq=False)
class WordSum:
    """A linear model of the n-grams in the prose columns, with a line of `weights` for each."""

    vocabulary: Vocabulary
    weights: NDArray[np.float16]
    biases: Floats32

    def __post_init__(self) -> None:
        require_array(self.biases, "biases", np.float32, (None,))
        require_array(self.weights, "weights", np.float16, (len(self.vocabulary), len(self.biases)))
        for array in (self._weights, self.biases):
            require_within(array, "weights", -_LARGEST, _LARGEST)

    @classmethod
    def of(cls, vocabulary: Vocabulary, weights: Array, biases: Array) -> Self:
        return cls(vocabulary, np.ascontiguousarray(weights, np.float16), biases.astype(np.float32))

    def check(self, inputs: int, outputs: int, prose: int) -> None:
        require(prose and len(self.biases) == outputs, "The model of prose doesn't fit the blend.")

    def weighted(self, weight: float) -> Self:
        return self.of(self.vocabulary, self._weights * weight, self.biases * weight)

    def __add__(self, other: "WordSum") -> Self:
        return self.of(self.vocabulary, self._weights + other._weights, self.biases + other.biases)

    def add(self, block: EncodedRows, total: Floats32) -> None:
        total += (self.vocabulary.matrix(block.prose) @ self._weights + self.biases).T

    @cached_property
    def _weights(self) -> Floats32:
        return self.weights.astype(np.float32)


@dataclass(frozen=True, eq=False)
class VectorNetwork:
    """A network whose inputs are an encoder's vectors of the prose columns, side by side."""

    network: Network

    def check(self, inputs: int, outputs: int, prose: int) -> None:
        self.network.check(len(self.network.columns), outputs, prose)

    def weighted(self, weight: float) -> Self:
        return replace(self, network=self.network.weighted(weight))

    def add(self, block: EncodedRows, total: Floats32) -> None:
        inputs = np.ascontiguousarray(joined_vectors(block.prose).T)
        self.network.add(block._replace(inputs=inputs), total)


def joined_vectors(prose: Sequence[Prose]) -> Floats32:
    return np.hstack([column.vectors for column in prose if column.vectors is not None])


Member = TreeSum | Network | WordSum | VectorNetwork
