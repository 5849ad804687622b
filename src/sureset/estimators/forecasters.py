"""From a regression model to a forecast: a prediction, and how unsure it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.conformal.calibration import row_blocks
from sureset.errors import require
from sureset.inputs.arrays import Array, Floats
from sureset.inputs.columns import as_columns
from sureset.inputs.options import check_share
from sureset.models.forest import Forest
from sureset.parallel import kernel, over_rows
from sureset.scores.residuals import Forecast, finite


@dataclass(frozen=True, eq=False)
class ForestForecaster:
    """The trees' mean and deviation, and their quantiles that leave `tail` at each end."""

    forest: Forest
    tail: float

    def __post_init__(self) -> None:
        is_regression = isinstance(self.forest, Forest) and self.forest.classes is None
        require(is_regression, "A forecaster needs a regression forest.")
        check_share(2 * self.tail, "Twice the tail")

    def forecast(self, X: Any, in_bag: Array | None = None) -> Forecast:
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


@dataclass(frozen=True, eq=False)
class OwnForecaster:
    """The user's regressor. `difficulty` is a forest that has learnt the size of its errors."""

    estimator: Any
    difficulty: Forest | None = None

    def forecast(self, X: Any) -> Forecast:
        prediction = finite(self.estimator.predict(X), "The estimator's prediction")
        return Forecast(prediction, self.difficulty.predict(X) if self.difficulty else None)
