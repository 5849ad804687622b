"""What leaves say, and its average over the trees."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sureset.errors import require
from sureset.inputs.arrays import Floats, Ints, require_array, require_within
from sureset.parallel import kernel

SKIPPED = -1
"""In place of an outcome: this tree has no say on this row."""

MOST_CLASSES = 1_000_000
_ROWS_IN_CACHE = 64


@dataclass(frozen=True, eq=False)
class ClassLeaves:
    """The distinct class distributions at the leaves.

    Outcome j < `classes` is all class j, as most leaves are. Outcome `classes` + m is mixture m,
    which gives `shares[starts[m]:starts[m + 1]]` to the same stretch of `labels`.
    """

    classes: int
    starts: Ints
    labels: NDArray[np.int32]
    shares: Floats

    def __post_init__(self) -> None:
        require_array(self.starts, "starts", np.int64, (None,))
        require_array(self.labels, "labels", np.int32, (None,))
        require_array(self.shares, "shares", np.float64, self.labels.shape)
        require(
            type(self.classes) is int and 1 <= self.classes <= MOST_CLASSES and len(self.starts),
            "The leaves have no valid number of classes.",
        )
        require_within(self.starts, "starts", 0, len(self.labels))
        require_within(np.diff(self.starts), "starts", 1, self.classes)
        require_within(self.labels, "labels", 0, self.classes - 1)
        require_within(self.shares, "shares", 0, 1)

    def __len__(self) -> int:
        return self.classes + len(self.starts) - 1

    @property
    def width(self) -> int:
        return self.classes

    def average(self, outcomes: NDArray[np.int32], out: Floats) -> None:
        """Fill `out`, which starts as zeros, with each row's class probabilities."""
        _average_shares(outcomes, self.starts, self.labels, self.shares, out)


@dataclass(frozen=True, eq=False)
class ValueLeaves:
    """The distinct predictions at the leaves of a regression forest."""

    values: Floats

    def __post_init__(self) -> None:
        require_array(self.values, "values", np.float64, (None,))
        require(np.isfinite(self.values).all(), "A leaf is not a number.")

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return 1

    def average(self, outcomes: NDArray[np.int32], out: Floats) -> None:
        """Fill `out`, which starts as zeros, with each row's mean."""
        _average_values(outcomes, self.values, np.zeros(len(out)), out)


# Both kernels add in tree order, as scikit-learn does, so a row gets the same bits in any batch.


@kernel
def _average_shares(
    outcomes: NDArray[np.int32],
    starts: Ints,
    labels: NDArray[np.int32],
    shares: Floats,
    out: Floats,
) -> None:
    trees, rows = outcomes.shape
    classes = out.shape[1]
    skipped = np.zeros(rows)
    for first in range(0, rows, _ROWS_IN_CACHE):
        last = min(first + _ROWS_IN_CACHE, rows)
        for tree in range(trees):
            for row in range(np.uint64(first), np.uint64(last)):
                outcome = outcomes[tree, row]
                if np.uint32(outcome) < classes:
                    out[row, np.uint32(outcome)] += 1.0
                elif outcome == SKIPPED:
                    skipped[row] += 1
                else:
                    for part in range(starts[outcome - classes], starts[outcome - classes + 1]):
                        out[row, labels[part]] += shares[part]
        for row in range(first, last):
            for label in range(classes):
                out[row, label] /= trees - skipped[row]


@kernel
def _average_values(
    outcomes: NDArray[np.int32], values: Floats, voters: Floats, out: Floats
) -> None:
    trees, rows = outcomes.shape
    for tree in range(trees):
        for row in range(rows):
            if outcomes[tree, row] != SKIPPED:
                out[row, 0] += values[np.uint32(outcomes[tree, row])]
                voters[row] += 1
    for row in range(rows):
        out[row, 0] /= voters[row]
