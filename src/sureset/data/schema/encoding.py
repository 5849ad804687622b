"""Mixed columns as the matrix of numbers that trees split on."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sureset._base.errors import InputError
from sureset._base.inputs import Floats, Floats32, Ints, require_array
from sureset._base.parallel import kernel
from sureset.data.schema.column import DATE, NUMBER, PROSE, Column
from sureset.data.schema.schema import LARGEST_VALUE, Schema

MOST_INDICATORS = 32
# Trees keep numbers as float32, with seven digits, and take any within 1e-7 as equal.
_FARTHEST_CENTRE, _LEAST_SPREAD = 1_000, 1e-5
_NO_VALUES = -1


@dataclass(frozen=True, eq=False)
class Encoding:
    """Numbers stay numbers, and each category gets a 0/1 column. Prose gets no column.

    Past `MOST_INDICATORS` categories only the commonest get one, and one more column holds each
    category's rank by frequency, so that trees can still tell the rest apart. An unseen category
    has every indicator off and ranks last. A blank is NaN in all of its feature's columns.

    `centres` and `scales` bring the numbers that trees could not tell apart to an ordinary size.

    >>> rows = [[1.5, "red"], [None, "red"], [2.0, "blue"]]
    >>> Encoding.learn(rows).encode([[None, "blue"], [3, "green"]]).tolist()
    [[nan, 0.0, 1.0], [3.0, 0.0, 0.0]]
    """

    schema: Schema
    centres: Floats | None = None
    scales: Floats | None = None

    def __post_init__(self) -> None:
        if self.centres is not None or self.scales is not None:
            require_array(self.centres, "centres", np.float64, (len(self.schema.columns),))
            require_array(self.scales, "scales", np.float64, (len(self.schema.columns),))

    @classmethod
    def learn(cls, X: object) -> "Encoding":
        rows = Schema.settle(X)
        schema = Schema.learn(rows)
        centres, scales = np.zeros(rows.width), np.ones(rows.width)
        for at, column in enumerate(schema.columns):
            if column.kind in (NUMBER, DATE) and not column.recurring:
                centres[at], scales[at] = _centre_and_scale(rows.values[:, at])
        return cls(schema, centres, scales) if centres.any() or (scales != 1).any() else cls(schema)

    @property
    def width(self) -> int:
        return int(self._starts[-1])

    def columns_of(self, features: Iterable[int]) -> Ints:
        """The matrix's columns for these features, in that order."""
        return np.concatenate([np.arange(*self._starts[at : at + 2]) for at in features])

    def encode(self, X: object) -> Floats32:
        return self.expand(self.read(X))

    def read(self, X: object) -> Floats:
        """Rows by features, refusing the numbers that a tree cannot hold."""
        values = self.schema.read(X)
        # fmin and fmax pass over blanks.
        lowest = np.fmin.reduce(values, axis=None, initial=0.0)
        if max(-lowest, np.fmax.reduce(values, axis=None, initial=0.0)) > LARGEST_VALUE:
            row, column = np.argwhere(np.abs(values) > LARGEST_VALUE)[0]
            raise InputError(
                f"Column {self.schema.names[column]!r} holds infinity or a value too large for "
                f"float32 ({values[row, column]:g} in row {row}). "
                "Make it a finite number, or blank."
            )
        return values

    def expand(self, values: Floats) -> Floats32:
        """Encode rows that have already been read."""
        matrix = np.zeros((len(values), self.width), np.float32)
        if self.centres is not None and self.scales is not None:
            values = np.clip((values - self.centres) / self.scales, -LARGEST_VALUE, LARGEST_VALUE)
        _expand(values, self._categories, self._starts, matrix)
        for at, column in self._recurring:
            matrix[:, slice(*self._starts[at : at + 2])] = column.recurring_parts(values[:, at])
        return matrix

    @cached_property
    def _recurring(self) -> list[tuple[int, Column]]:
        return [(at, column) for at, column in enumerate(self.schema.columns) if column.recurring]

    @cached_property
    def _categories(self) -> Ints:
        counts = [
            _NO_VALUES if column.kind == PROSE or column.recurring else len(column.categories)
            for column in self.schema.columns
        ]
        return np.array(counts, np.int64)

    @cached_property
    def _starts(self) -> Ints:
        widths = np.clip(self._categories, 1, MOST_INDICATORS + 1) * (self._categories >= 0)
        for at, column in self._recurring:
            widths[at] = column.recurring_parts(np.empty(0)).shape[1]
        return np.cumsum([0, *widths])


def _centre_and_scale(values: Floats) -> tuple[float, float]:
    """0 and 1 for an ordinary column. Distinct values count once, so that ties hide no spread."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < 2:
        return 0, 1
    last = len(distinct) - 1
    centre, spread = distinct[last // 2], distinct[last - last // 4] - distinct[last // 4]
    is_far, is_narrow = abs(centre) / _FARTHEST_CENTRE > spread, spread < _LEAST_SPREAD
    return centre if is_far else 0, spread if is_narrow else 1


@kernel
def _expand(values: Floats, categories: Ints, starts: Ints, matrix: Floats32) -> None:
    for row in range(len(values)):
        for feature in range(len(categories)):
            value, start, count = values[row, feature], starts[feature], categories[feature]
            if count == _NO_VALUES:
                continue
            if count == 0:
                matrix[row, start] = value
            elif value != value:
                for column in range(start, starts[feature + 1]):
                    matrix[row, column] = value
            else:
                if 0 <= value < MOST_INDICATORS:
                    matrix[row, start + int(value)] = 1
                if count > MOST_INDICATORS:
                    matrix[row, start + MOST_INDICATORS] = value if value >= 0 else count
