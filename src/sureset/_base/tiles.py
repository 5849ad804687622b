"""Row operations on a tile: a block of rows small enough to stay in the first-level cache.

With few classes, a loop along one row is too short to pay for itself, so these go down the
columns instead, or take a row as one vector. Everything else in a kernel can then be one flat
loop, which vectorises.
"""

from collections.abc import Callable, Iterable, Sequence

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from sureset._base.inputs import Array
from sureset._base.parallel import inlined

_TILE_CELLS = 1536
_FEW_CLASSES, _VERY_FEW_CLASSES = 12, 3
_VECTOR_ROWS = 32
_LANES = 16
TURNED = 4, 4
_ONLY_FOR_KERNELS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_Intrinsic = tuple[Signature, Callable[..., object]]


@inlined
def tile_rows(classes: int) -> int:
    rows = max(1, _TILE_CELLS // classes)
    # A loop down a column does what is left over from whole vectors one row at a time.
    return rows if rows < _VECTOR_ROWS else rows - rows % _VECTOR_ROWS


def _lanes(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Array, tile: ir.Value, start: ir.Value
) -> tuple[ir.VectorType, ir.Value]:
    """The type of a vector of cells, and a pointer to the one that begins at the flat `start`."""
    vector = ir.VectorType(context.get_value_type(kind.dtype), _LANES)
    first = builder.gep(context.make_array(kind)(context, builder, tile).data, [start])
    return vector, builder.bitcast(first, vector.as_pointer())


def _in_every_lane(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    vector, index = ir.VectorType(value.type, _LANES), ir.IntType(32)
    first = builder.insert_element(vector(None), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, _LANES)(None))


@intrinsic  # type: ignore[untyped-decorator]
def _sum_of_lanes(
    _typing: object, tile: types.Array, start: types.Type, count: types.Type
) -> _Intrinsic:
    """The sum of `count` cells. It reads a whole vector, which must lie inside the tile."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _signature: object, values: Sequence[ir.Value]
    ) -> ir.Value:
        vector, pointer = _lanes(context, builder, tile, values[0], values[1])
        counts = _in_every_lane(builder, builder.trunc(values[2], ir.IntType(32)))
        counts_in = builder.icmp_signed("<", counts.type(list(range(_LANES))), counts)
        terms = builder.select(counts_in, builder.load(pointer, align=4), vector(None))
        add_up = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(vector.element, [vector.element, vector]),
            f"llvm.vector.reduce.fadd.v{_LANES}f{tile.dtype.bitwidth}",
        )
        return builder.call(add_up, [vector.element(-0.0), terms], fastmath=("reassoc",))

    return tile.dtype(tile, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _fill_lanes(
    _typing: object, tile: types.Array, start: types.Type, value: types.Type
) -> _Intrinsic:
    """Write the value to a whole vector of cells, which must lie inside the tile."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _signature: object, values: Sequence[ir.Value]
    ) -> None:
        _, pointer = _lanes(context, builder, tile, values[0], values[1])
        builder.store(_in_every_lane(builder, values[2]), pointer, align=4)

    return numba.void(tile, numba.int64, tile.dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def turn_block(
    _typing: object, matrix: types.Array, row: types.Type, column: types.Type, out: types.Array
) -> _Intrinsic:
    """Copy `TURNED` cells of a matrix whose columns are contiguous to the same place in float32."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, _signature: object, values: Sequence[ir.Value]
    ) -> None:
        def pointer(which: int, down: int, right: int, vector: ir.Type) -> ir.Value:
            kind = out if which else matrix
            array = context.make_array(kind)(context, builder, values[which])
            at = [builder.add(v, v.type(by)) for v, by in ((values[1], down), (values[2], right))]
            cell = cgutils.get_item_pointer(context, builder, kind, array, at)
            return builder.bitcast(cell, vector.as_pointer())

        def picked(one: ir.Value, other: ir.Value, lanes: Iterable[int]) -> ir.Value:
            lanes = list(lanes)
            return builder.shuffle_vector(
                one, other, ir.VectorType(ir.IntType(32), len(lanes))(lanes)
            )

        height, width = TURNED
        given = ir.VectorType(context.get_value_type(matrix.dtype), height)
        lines = [builder.load(pointer(0, 0, right, given), align=1) for right in range(width)]
        if matrix.dtype.bitwidth > 32:
            lines = [builder.fptrunc(line, ir.VectorType(ir.FloatType(), height)) for line in lines]
        halves = [picked(lines[at], lines[at + 1], range(2 * height)) for at in (0, 2)]
        for down in range(height):
            cells = picked(halves[0], halves[1], range(down, width * height, height))
            builder.store(cells, pointer(3, down, 0, cells.type), align=4)

    return numba.void(matrix, numba.int64, numba.int64, out), generate


@inlined
def _rows_as_vectors(tile: Array) -> int:
    """How many of the first rows can each be handled as one vector without leaving the tile."""
    fits = tile.shape[1] <= _LANES <= tile.size
    return (tile.size - _LANES) // tile.shape[1] + 1 if fits else 0


@numba.njit(fastmath={"reassoc", "nsz"}, **_ONLY_FOR_KERNELS)  # type: ignore[untyped-decorator]
def row_sums(tile: Array, sums: Array) -> None:
    """Add up each row, in any order: pass terms through `summable` where the bits matter."""
    rows, classes = tile.shape
    if classes <= _VERY_FEW_CLASSES:
        for row in range(rows):
            sums[row] = tile[row, 0] + tile[row, 1]
        for column in range(2, classes):
            for row in range(rows):
                sums[row] += tile[row, column]
        return
    done = _rows_as_vectors(tile)
    for row in range(done):
        sums[row] = _sum_of_lanes(tile, row * classes, classes)
    for row in range(done, rows):
        total = tile[row, 0] - tile[row, 0]  # a zero of the tile's own type
        for column in range(classes):
            total += tile[row, column]
        sums[row] = total


@inlined
def summable(term: float) -> float:
    """Round a term in [0, 2) to a multiple of 2^-51, so that sums below 4 are exact.

    An exact sum is the same in any order and on any machine, which keeps ties tied.
    """
    return (term + 2.0) - 2.0


@numba.njit(**_ONLY_FOR_KERNELS)  # type: ignore[untyped-decorator]
def row_maxima(tile: Array) -> Array:
    """The largest value in each row of non-negative float32."""
    rows, classes = tile.shape
    largest = np.empty(rows, np.float32)
    if classes <= _FEW_CLASSES:
        for row in range(rows):
            largest[row] = max(tile[row, 0], tile[row, 1])
        for column in range(2, classes):
            for row in range(rows):
                largest[row] = max(largest[row], tile[row, column])
    else:
        for row in range(rows):
            # Such floats order as their bits do, and integer maxima along a row vectorise.
            best = np.int32(0)
            for column in range(classes):
                best = max(best, np.float32(tile[row, column]).view(np.int32))
            largest[row] = np.int32(best).view(np.float32)
    return largest


@numba.njit(**_ONLY_FOR_KERNELS)  # type: ignore[untyped-decorator]
def spread(values: Array, tile: Array) -> None:
    """Fill each row of a contiguous tile with that row's value."""
    rows, classes = tile.shape
    done = _rows_as_vectors(tile)
    for row in range(done):  # what spills into later rows is written over in their turn
        _fill_lanes(tile, row * classes, values[row])
    for row in range(done, rows):
        value = values[row]
        for column in range(classes):
            tile[row, column] = value
