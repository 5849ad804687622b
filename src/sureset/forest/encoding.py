"""Mixed columns as the matrix of numbers that trees split on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sureset.errors import require
from sureset.forest.schema import Schema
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

    schema: Schema

    def __post_init__(self) -> None:
        require(isinstance(self.schema, Schema), "The model is damaged: it lists no columns.")

    @classmethod
    def learn(cls, X: Any) -> "Encoding":
        return cls(Schema.learn(X))

    @property
    def width(self) -> int:
        return int(self._starts[-1])

    def encode(self, X: Any) -> NDArray[np.float32]:
        return self.expand(self.schema.read(X))

    def expand(self, values: NDArray[np.float64]) -> NDArray[np.float32]:
        """Encode rows that the schema has already read."""
        matrix = np.zeros((len(values), self.width), np.float32)
        _expand(values, self._categories, self._starts, matrix)
        return matrix

    @cached_property
    def _categories(self) -> NDArray[np.int64]:
        return np.array([len(feature.categories) for feature in self.schema.features], np.int64)

    @cached_property
    def _starts(self) -> NDArray[np.int64]:
        return np.cumsum([0, *np.clip(self._categories, 1, MOST_INDICATORS + 1)])


@kernel
def _expand(
    values: NDArray[np.float64],
    categories: NDArray[np.int64],
    starts: NDArray[np.int64],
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
