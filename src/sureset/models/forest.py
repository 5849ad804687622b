"""The trained forest: predictions from plain arrays, without scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sureset.errors import InputError, require
from sureset.features.encoding import Encoding
from sureset.inputs.arrays import Bools, Floats, require_within
from sureset.models.leaves import SKIPPED, ClassLeaves, ValueLeaves
from sureset.models.trees import LEAF, Trees
from sureset.parallel import over_rows

# A block's rows should fit the second cache, and be many, since each block reads every tree.
_BLOCK_CELLS = 65_536
_BLOCK_OUTCOMES = 1_000_000
_FEWEST_BLOCK_ROWS = 64
_STEPS_PER_TREE = 10


@dataclass(frozen=True, eq=False)
class Forest:
    """A random forest over mixed columns. It gives scikit-learn's predictions."""

    encoding: Encoding
    trees: Trees
    leaves: ClassLeaves | ValueLeaves

    def __post_init__(self) -> None:
        require(
            isinstance(self.encoding, Encoding)
            and isinstance(self.trees, Trees)
            and isinstance(self.leaves, ClassLeaves | ValueLeaves),
            "A part of the forest is missing.",
        )
        require_within(self.trees.node_columns, "node_columns", LEAF, self.encoding.width - 1)
        require_within(self.trees.leaf_outcomes, "leaf_outcomes", 0, len(self.leaves) - 1)

    @property
    def classes(self) -> int | None:
        """The number of classes, or None for regression."""
        return self.leaves.classes if isinstance(self.leaves, ClassLeaves) else None

    def predict_proba(self, X: Any) -> Floats:
        """Class probabilities, rows by classes."""
        require(self.classes, "This forest predicts a number, so it has no class probabilities.")
        return self.average(X)

    def predict(self, X: Any) -> Floats:
        """The mean of a regression forest's trees."""
        self._leaf_values()
        return self.average(X)[:, 0]

    def tree_predictions(self, X: Any) -> Floats:
        """What each tree of a regression forest predicts, rows by trees."""
        values = self._leaf_values()

        def look_up(outcomes: NDArray[np.int32], _: slice, out: Floats) -> None:
            out[:] = values[outcomes].T

        return self._over_blocks(X, len(self.trees), look_up)

    def average(self, X: Any, *, skip: Bools | None = None) -> Floats:
        """Each row's class probabilities, or its mean.

        `skip`, trees by rows, leaves trees out of a row's average.
        """

        def average(outcomes: NDArray[np.int32], rows: slice, out: Floats) -> None:
            if skip is not None:
                outcomes = np.where(skip[:, rows], SKIPPED, outcomes)
            self.leaves.average(outcomes, out)

        return self._over_blocks(X, self.leaves.width, average)

    def _leaf_values(self) -> Floats:
        if isinstance(self.leaves, ClassLeaves):
            raise InputError("This forest predicts classes. Use predict_proba.")
        return self.leaves.values

    def _over_blocks(
        self,
        X: Any,
        width: int,
        fill: Callable[[NDArray[np.int32], slice, Floats], None],
    ) -> Floats:
        """Walk the rows a block at a time, letting `fill` turn outcomes into `width` columns."""
        values = self.encoding.read(X)
        result = np.zeros((len(values), width))
        block = min(_BLOCK_CELLS // self.encoding.width, _BLOCK_OUTCOMES // len(self.trees))
        block = max(block, _FEWEST_BLOCK_ROWS)

        def work(start: int, stop: int) -> None:
            for first in range(start, stop, block):
                rows = slice(first, min(first + block, stop))
                fill(self.trees.outcomes(self.encoding.expand(values[rows])), rows, result[rows])

        over_rows(work, len(values), len(self.trees) * _STEPS_PER_TREE)
        return result
