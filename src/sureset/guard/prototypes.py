"""How far a row lies from the clusters of the training rows, in any dense representation."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Floats, Floats32, Ints, require_array, require_within
from sureset._base.parallel import kernel

FEWEST_IN_CLUSTER = 5
"""A centre is the mean of at least so many rows, so that the model file holds none of them."""

_CLUSTERS, _ROWS_PER_CLUSTER, _ROUNDS = 64, 12, 6
# A cluster's variances start from so many average rows, and none is far below the others.
_PRIOR_ROWS, _VARIANCE_FLOOR = 10, 0.1
_NEAR = 0.05  # keeps the logarithm finite for a row that lies on a centre
_LEAST_SPREAD = 0.05
NEAREST = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Prototypes:
    """The centres of clusters, each with its own scale in each direction.

    Both arrays have a line for each number of the representation, and a column for each cluster.
    A row's strangeness is its log distance, less the `usual` one and in units of `spread`.

    >>> rows = np.random.default_rng(0).normal(size=(400, 3)).astype(np.float32)
    >>> prototypes = Prototypes.clustered(rows[:300]).standardised(rows[300:])
    >>> (prototypes.strangeness(np.float32([[0, 0, 0], [9, 9, 0]])) > 3).tolist()
    [False, True]
    """

    centres: Floats32
    precisions: Floats32
    usual: float = 0.0
    spread: float = 1.0

    def __post_init__(self) -> None:
        require_array(self.centres, "centres", np.float32, (None, None))
        require_array(self.precisions, "precisions", np.float32, self.centres.shape)
        require_within(self.precisions, "precisions", 0, float(np.finfo(np.float32).max))
        require(
            self.centres.size
            and np.isfinite(self.centres).all()
            and math.isfinite(self.usual)
            and self.spread > 0,
            "The clusters of the training rows are damaged.",
        )

    @classmethod
    def of(cls, rows: Floats32, members: Ints, clusters: int) -> Self:
        """From each row's cluster. One that has too few rows stays empty, and says nothing."""
        sizes = np.bincount(members, minlength=clusters)
        centres = _sums(rows, members, clusters) / np.maximum(sizes, 1)
        squares = np.square(rows - centres.T[members])
        within = _sums(squares, members, clusters) + _PRIOR_ROWS * squares.mean(axis=0)[:, None]
        variances = within / (sizes + _PRIOR_ROWS) + _VARIANCE_FLOOR * squares.mean() + 1e-6
        is_kept = sizes >= FEWEST_IN_CLUSTER
        precisions = is_kept / (variances * rows.shape[1])
        return cls((centres * is_kept).astype(np.float32), precisions.astype(np.float32))

    @classmethod
    def clustered(cls, rows: Floats32, classes: Ints | None = None) -> Self:
        """By k-means within each class, so that a rare class has a centre of its own."""
        classes = np.zeros(len(rows), np.int64) if classes is None else classes
        sizes = np.bincount(classes)
        # Classes that are too small for a centre share theirs.
        classes = np.where(sizes[classes] < FEWEST_IN_CLUSTER, len(sizes), classes)
        members, found = np.empty(len(rows), np.int64), 0
        for own in (classes == label for label in np.unique(classes)):
            count = max(min(own.sum() // _ROWS_PER_CLUSTER, round(_CLUSTERS * own.mean())), 1)
            members[own], found = found + _k_means(rows[own], count), found + count
        every = cls.of(rows, members, found)
        kept = np.flatnonzero(every.precisions[0])
        return cls(every.centres.take(kept, axis=1), every.precisions.take(kept, axis=1))

    def standardised(self, rows: Floats32, clusters: Ints = NEAREST) -> Self:
        """Scaled so that these rows, which shaped no centre, have a strangeness of about 0 ± 1."""
        logs = self.strangeness(rows, clusters)
        return replace(self, usual=float(logs.mean()), spread=max(float(logs.std()), _LEAST_SPREAD))

    def strangeness(self, rows: Floats32, clusters: Ints = NEAREST) -> Floats:
        """Of each row, from the nearest cluster or from the one that `clusters` names for it."""
        require(rows.shape[1] == len(self.centres), "The gate belongs to another model.")
        return _strangeness(rows, clusters, self.centres, self.precisions, self.usual, self.spread)


def _sums(rows: Floats32 | Floats, members: Ints, clusters: int) -> Floats:
    return np.array([np.bincount(members, line, clusters) for line in rows.T])


def _k_means(rows: Floats32, count: int) -> Ints:
    """Each row's cluster, after a few of Lloyd's rounds from rows that are drawn at random."""
    first = np.random.default_rng(0).choice(len(rows), count, replace=False)
    centres = rows[first].T.astype(np.float64)
    for _ in range(_ROUNDS):
        members: Ints = (np.square(centres).sum(axis=0) - 2 * rows @ centres).argmin(axis=1)
        centres = _sums(rows, members, count) / np.maximum(np.bincount(members, None, count), 1)
    return members


@kernel
def _strangeness(
    rows: Floats32,
    clusters: Ints,
    centres: Floats32,
    precisions: Floats32,
    usual: float,
    spread: float,
) -> Floats:
    found, distances = np.zeros(len(rows)), np.empty(centres.shape[1], np.float32)
    for row in range(len(rows)):
        least = np.float32(0)
        if len(clusters):
            own = clusters[row]
            if not precisions[0, own]:
                continue
            for at in range(len(centres)):
                gap = rows[row, at] - centres[at, own]
                least += gap * gap * precisions[at, own]
        else:
            distances[:] = 0
            for at in range(len(centres)):
                value = rows[row, at]
                for cluster in range(len(distances)):
                    gap = value - centres[at, cluster]
                    distances[cluster] += gap * gap * precisions[at, cluster]
            least = distances[0]
            for distance in distances:
                least = min(least, distance)
        found[row] = (math.log(_NEAR + least) - usual) / spread
    return found
