"""The trained forest: predictions from plain arrays, without scikit-learn."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sureset._base.columns import as_columns
from sureset._base.errors import InputError, require
from sureset._base.inputs import Array, Bools, Floats, Ints32, check_share, require_within
from sureset._base.parallel import kernel, over_rows
from sureset.conformal.calibration import row_blocks
from sureset.data.schema.encoding import Encoding
from sureset.models.base import ModelInput, over_blocks
from sureset.models.forest.trees import LEAF, SKIPPED, ClassLeaves, Trees, ValueLeaves
from sureset.scores.residuals import Forecast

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
        require_within(self.trees.node_columns, "node_columns", LEAF, self.encoding.width - 1)
        require_within(self.trees.leaf_outcomes, "leaf_outcomes", 0, len(self.leaves) - 1)

    @property
    def classes(self) -> int | None:
        """The number of classes, or None for regression."""
        return self.leaves.classes if isinstance(self.leaves, ClassLeaves) else None

    @property
    def description(self) -> str:
        return f"a random forest of {len(self.trees):,} trees"

    def predict(self, X: ModelInput) -> Floats:
        """Class probabilities, rows by classes; or the mean of a regression forest's trees."""
        return self.average(X) if self.classes else self.average(X)[:, 0]

    def tree_predictions(self, X: ModelInput) -> Floats:
        """What each tree of a regression forest predicts, rows by trees."""
        if isinstance(self.leaves, ClassLeaves):
            raise InputError("This forest predicts classes. Use predict.")
        values = self.leaves.values

        def look_up(outcomes: Ints32, _: slice, out: Floats) -> None:
            out[:] = values[outcomes].T

        return self._over_blocks(X, len(self.trees), look_up)

    def average(self, X: ModelInput, *, skip: Bools | None = None) -> Floats:
        """Each row's class probabilities, or its mean.

        `skip`, trees by rows, leaves trees out of a row's average.
        """

        def average(outcomes: Ints32, rows: slice, out: Floats) -> None:
            if skip is not None:
                outcomes = np.where(skip[:, rows], SKIPPED, outcomes)
            self.leaves.average(outcomes, out)

        return self._over_blocks(X, self.leaves.width, average)

    def _over_blocks(
        self, X: ModelInput, width: int, fill: Callable[[Ints32, slice, Floats], None]
    ) -> Floats:
        """Walk the rows a block at a time, letting `fill` turn outcomes into `width` columns."""
        values = self.encoding.read(X)
        result = np.zeros((len(values), width))
        block = min(_BLOCK_CELLS // self.encoding.width, _BLOCK_OUTCOMES // len(self.trees))
        block = max(block, _FEWEST_BLOCK_ROWS)

        def work(rows: slice) -> None:
            fill(self.trees.outcomes(self.encoding.expand(values[rows])), rows, result[rows])

        over_blocks(work, len(values), block, len(self.trees) * _STEPS_PER_TREE)
        return result


@dataclass(frozen=True, eq=False)
class ForestForecaster:
    """The trees' mean and deviation, and their quantiles that leave `tail` at each end."""

    forest: Forest
    tail: float

    def __post_init__(self) -> None:
        require(self.forest.classes is None, "A forecaster needs a regression forest.")
        check_share(2 * self.tail, "Twice the tail")

    @property
    def description(self) -> str:
        return self.forest.description

    def predict(self, X: ModelInput, in_bag: Array | None = None) -> Forecast:
        """`in_bag`, trees by rows, leaves out the trees that saw a row."""
        columns = as_columns(X)
        out = np.empty((4, len(columns)))
        for rows in row_blocks(len(columns), len(self.forest.trees) // 4 + 1):
            values = self.forest.tree_predictions(columns.take(rows))
            if in_bag is not None:
                # A row that every tree saw keeps them all.
                values[(in_bag[:, rows] & ~in_bag[:, rows].all(axis=0)).T] = np.inf
            self._summarise(values, out[:, rows])
        return Forecast(*out)

    def _summarise(self, values: Floats, out: Floats) -> None:
        def work(start: int, stop: int) -> None:
            values[start:stop].sort(axis=1)
            _summarise_sorted(values[start:stop], self.tail, out[:, start:stop])

        over_rows(work, len(values), 10 * values.shape[1])


@kernel
def _summarise_sorted(values: Floats, tail: float, out: Floats) -> None:
    for row in range(len(values)):
        count, total, squares = values.shape[1], 0.0, 0.0
        while values[row, count - 1] == np.inf and count > 1:
            count -= 1
        middle = values[row, count // 2]  # sums around it lose no digits to a large mean
        for tree in range(count):
            gap = values[row, tree] - middle
            total, squares = total + gap, squares + gap * gap
        mean, cut = total / count, int(tail * count)
        out[0, row], out[1, row] = middle + mean, max(squares / count - mean * mean, 0.0) ** 0.5
        out[2, row], out[3, row] = values[row, cut], values[row, count - 1 - cut]
