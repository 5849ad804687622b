"""Row operations on a tile: a block of rows small enough to stay in the first-level cache.

With few classes, a loop along one row is too short to pay for itself, so these go down the
columns instead. Everything else in a kernel can then be one flat loop, which vectorises.
"""

import numba
import numpy as np

from sureset.inputs.arrays import Array
from sureset.parallel import inlined

_TILE_CELLS = 1536
_FEW_CLASSES = 12
_VECTOR_ROWS = 32


@inlined
def tile_rows(classes: int) -> int:
    rows = max(1, _TILE_CELLS // classes)
    # A loop down a column does what is left over from whole vectors one row at a time.
    return rows if rows < _VECTOR_ROWS else rows - rows % _VECTOR_ROWS


@numba.njit(fastmath={"reassoc", "nsz"})  # type: ignore[untyped-decorator]
def row_sums(tile: Array, sums: Array) -> None:
    """Add up each row, in any order: pass terms through `summable` where the bits matter."""
    rows, classes = tile.shape
    if classes <= _FEW_CLASSES:
        for row in range(rows):
            sums[row] = tile[row, 0] + tile[row, 1]
        for column in range(2, classes):
            for row in range(rows):
                sums[row] += tile[row, column]
    else:
        for row in range(rows):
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


@numba.njit  # type: ignore[untyped-decorator]
def row_maxima(tile: Array) -> Array:
    """The largest value in each row of non-negative float32."""
    # Such floats order as their bits do, and integer maxima vectorise.
    bits = tile.view(np.int32)
    rows, classes = bits.shape
    largest = np.empty(rows, np.int32)
    if classes <= _FEW_CLASSES:
        for row in range(rows):
            largest[row] = max(bits[row, 0], bits[row, 1])
        for column in range(2, classes):
            for row in range(rows):
                largest[row] = max(largest[row], bits[row, column])
    else:
        for row in range(rows):
            best = np.int32(0)
            for column in range(classes):
                best = max(best, bits[row, column])
            largest[row] = best
    return largest.view(np.float32)


@numba.njit  # type: ignore[untyped-decorator]
def spread(values: Array, tile: Array) -> None:
    """Fill each row of the tile with that row's value."""
    rows, classes = tile.shape
    if classes <= _FEW_CLASSES:
        for column in range(classes):
            for row in range(rows):
                tile[row, column] = values[row]
    else:
        for row in range(rows):
            value = values[row]
            for column in range(classes):
                tile[row, column] = value
