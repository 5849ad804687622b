"""Running a formula over the rows, one tile at a time, on threads."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.parallel import callback, kernel, over_rows
from sureset._base.probabilities import check_in_shares, contiguous, explain, round_and_check
from sureset._base.tiles import tile_rows

_FEW_CELLS = 100_000
_NO_DRAWS = np.empty(0)
_NO_STRATA = np.empty(0, np.int64)
_Type = object  # what Numba knows of an argument while it compiles
_TILE = numba.types.Array(numba.float32, 2, "C", readonly=True)
_SIGNATURE = numba.void(_TILE, *[numba.float64[::1]] * 3, numba.float64[:, ::1])


class Formula:
    """Decorates `fill(proba, parameters, draws, window, out)`, which scores one tile.

    `draws` has one uniform number for each row. Only scores inside `window` (lowest, highest)
    need be exact: any value on the same side will do for the others.

    A formula is compiled on its own and called by address, so that the loops around it are
    compiled once for all scores, and each is cached on disk by itself.
    """

    def __init__(self, fill: Callable[..., None]) -> None:
        self._fill = getattr(fill, "__func__", fill)  # unwraps a static method
        self.quick_sets: Callable[..., bool] | None = None
        self.suits: Callable[[Floats, Floats], bool] | None = None
        """Whether the shortcut takes these parameters and limits. By default it takes any."""

    def shortcut(self, quick_sets: Callable[..., bool]) -> None:
        """Decorates `quick_sets(matrix, parameters, limits, rounded, mask)`, which is optional.

        It is a whole pass of `sets_within` for one row of limits, and must give the same sets.
        """
        self.quick_sets = kernel(getattr(quick_sets, "__func__", quick_sets))

    @cached_property
    def _compiled(self) -> Any:
        return callback(self._fill, _SIGNATURE)

    @property
    def address(self) -> int:
        return int(self._compiled.address)


@intrinsic  # type: ignore[untyped-decorator]
def _call(
    _: object, address: _Type, proba: _Type, given: _Type, draws: _Type, window: _Type, out: _Type
) -> object:
    def generate(
        context: Any, builder: ir.IRBuilder, _signature: object, values: list[ir.Value]
    ) -> ir.Value:
        result = context.get_value_type(numba.void)
        shape = ir.FunctionType(result, [value.type for value in values[1:]])
        return builder.call(builder.inttoptr(values[0], shape.as_pointer()), values[1:])

    return numba.void(address, *_SIGNATURE.args), generate


def score_matrix(
    proba: Array, formula: Formula, parameters: Floats, draws: Floats | None
) -> Floats:
    """Every label's score, from checked probabilities."""
    scores, address = np.empty(proba.shape), formula.address

    def work(start: int, stop: int) -> None:
        share = _NO_DRAWS if draws is None else draws[start:stop]
        _score_tiles(proba[start:stop], address, parameters, share, scores[start:stop])

    over_rows(work, *proba.shape)
    return scores


@kernel
def _score_tiles(
    proba: Array, address: int, parameters: Floats, draws: Floats, scores: Floats
) -> None:
    step = tile_rows(proba.shape[1])
    window, tile_draws = np.empty(2), np.empty(step)
    window[0], window[1] = -np.inf, np.inf
    for first in range(0, len(proba), step):
        tile = proba[first : first + step]
        for row in range(len(tile)):
            tile_draws[row] = draws[first + row] if len(draws) else 0.0
        _call(address, tile, parameters, tile_draws, window, scores[first : first + step])


def sets_within(
    matrix: Array, formula: Formula, parameters: Floats, limits: Floats, strata: Ints | None
) -> tuple[Bools, Array]:
    """Check, score and threshold in one pass over memory.

    `limits` is strata by classes. Returns which labels score at most their limit, and the
    probabilities in float32.
    """
    shape = rows, classes = matrix.shape
    mask, rounded = np.empty(shape, np.bool_), np.empty(shape, np.float32)
    quick_sets, first = formula.quick_sets if strata is None else None, limits[0]
    if formula.suits and not formula.suits(parameters, first):
        quick_sets = None
    if quick_sets and rows * classes < _FEW_CELLS:  # sharing it out would be most of the work
        if not quick_sets(contiguous(matrix), parameters, first, rounded, mask):
            raise explain(matrix)
        return mask, rounded
    address = 0 if quick_sets else formula.address

    def work(given: Array, part: slice) -> bool:
        if quick_sets:
            return quick_sets(given, parameters, first, rounded[part], mask[part])
        codes = _NO_STRATA if strata is None else strata[part]
        return _set_tiles(given, address, parameters, limits, codes, rounded[part], mask[part])

    check_in_shares(work, matrix, classes // 3 + 1 if quick_sets else classes)
    return mask, rounded


@kernel
def _set_tiles(
    matrix: Array,
    address: int,
    parameters: Floats,
    limits: Floats,
    strata: Ints,
    rounded: Array,
    mask: Bools,
) -> bool:
    rows, classes = matrix.shape
    step = max(1, min(tile_rows(classes), rows))
    scores, tile_limits = np.empty((step, classes)), np.empty((step, classes))
    draws, window = np.empty(step), np.empty(2)
    for row in range(step):
        draws[row] = 0.0
    window[0], window[1] = np.inf, -np.inf
    for limit in limits.ravel():
        if limit < np.inf:
            window[0], window[1] = min(window[0], limit), max(window[1], limit)
    score_cells, limit_cells = scores.ravel(), tile_limits.ravel()

    for first in range(0, rows, step):
        tile = rounded[first : first + step]
        if not round_and_check(matrix[first : first + step], tile):
            return False
        _call(address, tile, parameters, draws, window, scores[: len(tile)])
        if first == 0 or len(strata):
            for row in range(len(tile)):
                stratum = strata[first + row] if len(strata) else 0
                for label in range(classes):
                    tile_limits[row, label] = limits[stratum, label]
        inside = mask[first : first + step].ravel()
        for cell in range(len(inside)):
            inside[cell] = score_cells[cell] <= limit_cells[cell]
    return True
