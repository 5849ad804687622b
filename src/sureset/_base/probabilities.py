"""Reading probabilities and logits: matching columns, rounding, and saying what is wrong."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import (
    Array,
    Ints,
    as_floats,
    check_count,
    require_array,
    require_same_length,
    require_within,
)
from sureset._base.labels import Label, check_classes, labels_and_classes, positions
from sureset._base.parallel import inlined, kernel, over_rows
from sureset._base.tiles import TURNED, row_sums, tile_rows, turn_block

if TYPE_CHECKING:
    import pandas as pd

_LARGEST = np.float32(1.000001)  # leaves room for a model's own rounding
_LARGEST_BITS = _LARGEST.view(np.uint32)
_FOR_LOGITS = "calibrate with logits=True (--logits), which applies softmax"
_FEW_CELLS, _FLOAT64 = 1 << 15, np.dtype(np.float64)
MOST_SAVED_WHOLE, _SAVED_FOR_EACH_ROW = 256, 64


def class_columns(values: object, classes: Sequence[Label], name: str = "proba") -> Array:
    """A rows-by-classes array in the order of `classes`. Its numbers are not yet checked."""
    if type(values) is not np.ndarray:
        values = _match_by_name(values, classes, name)
    elif values.dtype == _FLOAT64 and values.shape[1:] == (len(classes),):
        return values
    matrix = as_floats(values, name)
    if matrix.ndim == 1 and len(matrix) in (0, len(classes)):
        return matrix.reshape(-1, len(classes))
    if matrix.ndim != 2 or matrix.shape[1] != len(classes):
        raise InputError(
            f"{name} must have one column for each of the {len(classes)} classes "
            f"({listing(classes)}), but its shape is {matrix.shape}.{_one_column_hint(matrix)}"
        )
    return matrix


def labelled_columns(
    values: object, y: object, classes: object, name: str = "proba"
) -> tuple[Array, Ints, tuple[Label, ...]]:
    """A rows-by-classes array, each true label's column, and the classes."""
    table = as_table(values)
    if table is not None and classes is None:
        classes = table.columns
    if classes is not None:
        matrix = class_columns(values, check_classes(classes), name)
    else:
        matrix = as_floats(values, name)
        require(
            matrix.ndim == 2 and matrix.shape[1] > 1,
            f"{name} must be rows by classes, but its shape is {matrix.shape}."
            + _one_column_hint(matrix),
        )
    require(len(matrix) > 0, f"{name} has no rows. Give labelled rows that the model never saw.")
    labels, names = labels_and_classes(y, classes, matrix.shape[1])
    require_same_length(len(matrix), name, y=labels)
    return matrix, labels, names


def row_index(values: object, rows: int) -> "pd.Index | None":
    """The pandas index of an input with this many rows, for `to_frame`, or else None."""
    pandas = None if type(values) is np.ndarray else sys.modules.get("pandas")
    if pandas is None or not isinstance(values, (pandas.DataFrame, pandas.Series)):
        return None
    return values.index if len(values) == rows else None


def as_table(values: object) -> Any:
    import narwhals.stable.v2 as nw

    try:
        table = nw.from_native(values, eager_only=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise InputError(f"Each class needs exactly one column. {error}") from None
    return table if isinstance(table, nw.DataFrame) else None


def _match_by_name(values: object, classes: Sequence[Label], name: str) -> object:
    import narwhals.stable.v2 as nw

    is_in_order = nw.dependencies.is_pandas_dataframe(values) and [*values.columns] == [*classes]
    if is_in_order and (numbers := cast("pd.DataFrame", values).to_numpy()).dtype.kind == "f":
        return numbers
    if nw.dependencies.is_pandas_series(values):
        is_named_row = (positions(classes, list(values.index)) >= 0).all()
        values = values.to_frame().T if is_named_row else values
    table = as_table(values)
    if table is None:
        return values
    names = list(table.columns)
    if names == list(classes):
        return table.to_numpy()
    found = positions(classes, names)
    missing = [label for label, at in zip(classes, found, strict=True) if at < 0]
    if not missing:
        return table[:, found.tolist()].to_numpy()
    if names == list(range(len(classes))):  # pandas' stand-ins for "no names"
        return table.to_numpy()
    raise InputError(
        f"{name} has no column for the class {listing(missing)}; its columns are "
        f"{listing(names)}.{suggestion(missing[0], set(names) - set(classes))} "
        "Name each column after its class."
    )


def _one_column_hint(matrix: Array) -> str:
    is_one_column = matrix.ndim == 1 or matrix.shape[1:] == (1,)
    hint = " For one class's probability p, pass np.column_stack([1 - p, p])."
    return hint if is_one_column else ""


def checked(matrix: Array) -> Array:
    """A float32 copy, so that a later cast can't break ties. Raises unless rows are sound."""
    rounded = np.empty(matrix.shape, np.float32)
    check_in_shares(lambda given, rows: round_and_check(given, rounded[rows]), matrix)
    return rounded


def check_in_shares(work: Callable[[Array, slice], bool], matrix: Array, row_cost: int = 0) -> None:
    """Give `work` all the rows as kernels read them, on threads. It says whether they are sound."""
    rows, classes = matrix.shape
    # Rows that must be copied go a few at a time, so that the copy stays in the cache.
    step = max(1, rows if matrix.flags.c_contiguous else 4 * _FEW_CELLS // classes)

    def share(start: int, stop: int) -> bool:
        parts = (slice(first, min(first + step, stop)) for first in range(start, stop, step))
        return all(work(contiguous(matrix[part]), part) for part in parts)

    if matrix.size <= _FEW_CELLS:
        is_sound = work(contiguous(matrix), slice(None))
    else:
        is_sound = all(over_rows(share, rows, row_cost or classes))
    if not is_sound:
        raise explain(matrix)


def require_rounded(proba: Any, shape: tuple[int, int]) -> None:
    """Check stored probabilities, whose bits the kernels rely on."""
    require_array(proba, "proba", np.float32, shape)
    is_sound = proba.view(np.uint32).max() <= _LARGEST_BITS
    is_sound = is_sound and (proba @ np.ones(shape[1], np.float32)).all()  # no row is all zeros
    require(is_sound, "proba must hold probabilities.")


@dataclass(frozen=True, eq=False)
class TopProbabilities:
    """What a file keeps of very many classes: each row's largest probabilities and its true one.

    The row's other classes share what is left evenly, each with `rest`.
    """

    classes: int
    columns: Array
    values: Array
    rest: Array

    @classmethod
    def of(cls, proba: Array, labels: Ints) -> Self:
        rows, classes = proba.shape
        columns = np.empty((rows, _SAVED_FOR_EACH_ROW), np.int32)
        for row, label in enumerate(labels):
            ranked = -proba[row]
            ranked[label] = -np.inf
            columns[row] = np.argpartition(ranked, _SAVED_FOR_EACH_ROW)[:_SAVED_FOR_EACH_ROW]
        values = np.take_along_axis(proba, columns, axis=1)
        left = proba.sum(axis=1, dtype=np.float64) - values.sum(axis=1, dtype=np.float64)
        rest = np.maximum(left, 0) / (classes - _SAVED_FOR_EACH_ROW)
        return cls(classes, columns, values, rest.astype(np.float32))

    def __post_init__(self) -> None:
        require_array(self.columns, "columns", np.int32, (None, None))
        require_within(self.columns, "columns", 0, check_count(self.classes, "classes") - 1)
        require_array(self.rest, "rest", np.float32, (len(self.columns),))
        require_rounded(self.values, (len(self.columns), self.columns.shape[1]))
        require(self.rest.view(np.uint32).max() <= _LARGEST_BITS, "rest is too large.")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.columns), self.classes

    def filled(self) -> Array:
        proba = np.repeat(self.rest[:, None], self.classes, axis=1)
        np.put_along_axis(proba, self.columns, self.values, axis=1)
        return proba


def contiguous(matrix: Array) -> Array:
    """The matrix in a form that kernels read: itself, or else a copy.

    A small one always becomes float64, as models give, so that each kernel is compiled only once.
    """
    if matrix.size <= _FEW_CELLS:
        is_usual = matrix.dtype == _FLOAT64 and matrix.flags.carray
        return matrix if is_usual else matrix.astype(np.float64, order="C")
    if matrix.flags.c_contiguous:
        return matrix
    copy = np.empty(matrix.shape, np.float32)
    _gather(matrix, copy)
    return copy


@kernel
def _gather(matrix: Array, out: Array) -> None:
    rows, width = matrix.shape
    height, breadth = TURNED
    # A data frame's columns are each contiguous, and can be turned into rows by whole vectors.
    can_turn = matrix.strides[0] == matrix.itemsize and width >= breadth
    done = rows - rows % height if can_turn else 0
    for first in range(0, done, 128):
        for left in range(0, width, breadth):
            for row in range(first, min(first + 128, done), height):
                turn_block(matrix, row, min(left, width - breadth), out)
    for row in range(done, rows):
        for column in range(width):
            out[np.uint64(row), np.uint64(column)] = matrix[np.uint64(row), np.uint64(column)]


@inlined
def _sum_tolerance(classes: int) -> float:
    """What rounding each probability to two decimals can do to a row's sum."""
    return min(0.005 * classes, 0.05) + 1e-6


@inlined
def rounded_to_float32(value: float) -> tuple[np.float32, np.uint32]:
    """The value, and its bits. As whole numbers, those of NaN and of negatives are the largest."""
    rounded = np.float32(np.float32(value) + np.float32(0))  # the sum turns -0.0 into 0.0
    return rounded, rounded.view(np.uint32)


@inlined
def are_probabilities(tile: Array, largest_bits: np.uint32, sums: Array) -> np.bool_:
    """Whether every row is sound. `sums` is room for a number for each."""
    sound, tolerance = largest_bits <= _LARGEST_BITS, np.float32(_sum_tolerance(tile.shape[1]))
    row_sums(tile, sums)
    for row in range(len(tile)):
        sound &= abs(sums[row] - np.float32(1)) <= tolerance
    return sound


@kernel
def round_and_check(matrix: Array, rounded: Array) -> bool:
    """Copy to float32, and say whether every row is a set of probabilities."""
    rows, classes = matrix.shape
    step = tile_rows(classes)
    sums = np.empty(min(step, rows), np.float32)
    for first in range(0, rows, step):
        tile, largest = rounded[first : first + step], np.uint32(0)
        source, cells = matrix[first : first + step].flat, tile.flat
        for cell in range(tile.size):
            cells[cell], bits = rounded_to_float32(source[cell])
            largest = max(largest, bits)
        if not are_probabilities(tile, largest, sums):
            return False
    return True


def explain(matrix: Array) -> InputError:
    """The error for a matrix that failed the check: first bad row, cause and likely fix."""
    low, high = 0, len(matrix)
    while high - low > 1:  # halving with the kernel keeps one definition of "bad"
        middle = (low + high) // 2
        half = np.ascontiguousarray(matrix[low:middle])
        is_sound = round_and_check(half, np.empty(half.shape, np.float32))
        low, high = (middle, high) if is_sound else (low, middle)
    return BadRow(low, _cause(matrix[low].astype(np.float64)))


class BadRow(InputError):
    """Carries the row, so that a command can name the line of the file instead."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(row, cause)
        self.row, self.cause = row, cause

    def __str__(self) -> str:
        return f"In row {self.row} (counting from 0), {self.cause}"


def _cause(row: Array) -> str:
    if np.isnan(row).any():
        return "a probability is missing (NaN). Fill it in, or leave the row out."
    if np.isinf(row).any():
        return f"a probability is infinite. If these are logits, {_FOR_LOGITS}."
    if row.min() < 0:
        return (
            f"a probability is negative ({row.min():.4g}). "
            f"If these are logits or log probabilities, {_FOR_LOGITS}."
        )
    total = sum(row.tolist())
    if abs(total - 100) <= 5:
        return f"the probabilities sum to {total:.4g}. They look like percentages: divide by 100."
    if row.max() > _LARGEST:
        return (
            f"a probability is above 1 ({row.max():.4g}). "
            f"If these are logits, {_FOR_LOGITS}; if votes, divide by their sum."
        )
    return (
        f"the probabilities sum to {total:.4g}, not 1. Give a column for every class; "
        "where several labels can be true at once, use the multi-label task."
    )


_EXACT_LOG_ODDS = 60.0
_STEPS_PER_EXPONENTIAL = 20
_FEWEST_TO_TELL, _ROWS_INSPECTED = 3, 100


def as_probabilities(matrix: Array, logits: bool) -> Array:
    """Checked float32 probabilities, from a rows-by-classes array of them or of logits."""
    if not logits:
        return checked(matrix)
    proba, first = softmax(matrix), matrix[:_ROWS_INSPECTED]
    require(
        len(first) < _FEWEST_TO_TELL
        or first.min() < 0
        or np.abs(first.sum(axis=1) - 1).max() > 0.01,
        "These rows add up to 1, so they are probabilities, but the calibration is for logits. "
        "Pass the model's logits, before any softmax; or calibrate without logits=True (--logits).",
    )
    return proba


def softmax(logits: Array) -> Array:
    """Each row's probabilities in float32, worked out in float64.

    The top probability of a confident row rounds to 1, but the others keep all their digits, and
    a rule reads the row's odds from those. They would underflow too past log odds of about 87.
    So from 60 on, where no probability is a frequency any more, log odds grow only as their log.

    >>> [f"{p:.4g}" for p in softmax(np.array([[0.0, 0], [30, 0], [500, 0], [501, 0]]))[:, 1]]
    ['0.5', '9.358e-14', '1.986e-29', '1.981e-29']
    """
    proba = np.empty(logits.shape, np.float32)

    def work(start: int, stop: int) -> int | None:
        bad = _softmax(np.ascontiguousarray(logits[start:stop]), proba[start:stop])
        return None if bad < 0 else start + bad

    for row in over_rows(work, len(logits), _STEPS_PER_EXPONENTIAL * logits.shape[1]):
        if row is not None:
            raise BadRow(row, _logit_cause(logits[row]))
    return proba


def _logit_cause(row: Array) -> str:
    if np.isnan(row).any():
        return "a logit is missing (NaN). Fill it in, or leave the row out."
    if row.max() < 0:
        return "every logit is minus infinity, so no label is possible. Leave the row out."
    return "a logit is infinite. If it overflowed half precision, run the last layer in float32."


@kernel
def _softmax(logits: Array, proba: Array) -> int:
    """Gives the first row that has no softmax, or -1."""
    rows, classes = logits.shape
    shares = np.empty(classes)
    for row in range(rows):
        top, first, second = 0, -np.inf, -np.inf
        for label in range(classes):
            value = np.float64(logits[row, label])
            if np.isnan(value):
                return row
            top = label if value > first else top
            first, second = max(first, value), max(second, min(first, value))
        if np.isinf(first):
            return row
        # The others are taken relative to the runner-up, so that their sum can't underflow.
        rest = 0.0
        for label in range(classes):
            is_other = label != top and logits[row, label] > -np.inf
            shares[label] = np.exp(logits[row, label] - second) if is_other else 0.0
            rest += shares[label]
        gap = first - second
        excess = gap - np.log(rest) - _EXACT_LOG_ODDS if gap > _EXACT_LOG_ODDS else 0.0
        if excess > 0:
            gap = _EXACT_LOG_ODDS + np.log1p(excess) + np.log(rest)
        runner_up = np.exp(-gap) if rest else 0.0
        total = 1 + runner_up * rest
        for label in range(classes):
            proba[row, label] = shares[label] * (runner_up / total)
        proba[row, top] = 1 / total
    return -1
