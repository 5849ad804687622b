"""Mixed columns as the matrix of numbers that trees split on."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sureset.errors import InputError, require
from sureset.features.schema import LARGEST_VALUE, FeatureSet
from sureset.inputs.arrays import Floats, Ints
from sureset.parallel import kernel

MOST_INDICATORS = 32


@dataclass(frozen=True, eq=False)
class Encoding:
    """Numbers stay as they are, and each category gets a 0/1 column.

    Past `MOST_INDICATORS` categories only the commonest get one, and one more column holds each
    category's rank by frequency, so that trees can still tell the rest apart. An unseen category
    has every indicator off and ranks last. A blank is NaN in all of its feature's columns.

    >>> rows = [[1.5, "red"], [None, "red"], [2.0, "blue"]]
    >>> Encoding.learn(rows).encode([[None, "blue"], [3, "green"]]).tolist()
    [[nan, 0.0, 1.0], [3.0, 0.0, 0.0]]
    """

    schema: FeatureSet

    def __post_init__(self) -> None:
        require(isinstance(self.schema, FeatureSet), "The encoding lists no columns.")

    @classmethod
    def learn(cls, X: Any) -> "Encoding":
        return cls(FeatureSet.learn(X))

    @property
    def width(self) -> int:
        return int(self._starts[-1])

    def columns_of(self, features: Iterable[int]) -> Ints:
        """The matrix's columns for these features, in that order."""
        return np.concatenate([np.arange(*self._starts[at : at + 2]) for at in features])

    def encode(self, X: Any) -> NDArray[np.float32]:
        return self.expand(self.read(X))

    def read(self, X: Any) -> Floats:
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

    def expand(self, values: Floats) -> NDArray[np.float32]:
        """Encode rows that have already been read."""
        matrix = np.zeros((len(values), self.width), np.float32)
        _expand(values, self._categories, self._starts, matrix)
        return matrix

    @cached_property
    def _categories(self) -> Ints:
        return np.array([len(feature.categories) for feature in self.schema.features], np.int64)

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *np.clip(self._categories, 1, MOST_INDICATORS + 1)])


@kernel
def _expand(
    values: Floats,
    categories: Ints,
    starts: Ints,
    matrix: NDArray[np.float32],
) -> None:
    for row in range(len(values)):
        for feature in range(len(categories)):
            value, start, count = values[row, feature], starts[feature], categories[feature]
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
