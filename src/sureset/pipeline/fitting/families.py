"""Families of near-copies that overlap, so that they show in a table and not in any one row.

Where a typical row's family ends, its neighbours thin out and then thicken again, and they stop
sharing its outcome. A smooth pattern has no such edge, however hard it is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sureset._base.inputs import Array, Ints
from sureset.pipeline.fitting.neighbours import Neighbours, OutcomeGap, cells_of, is_smaller

_RANKS = np.array([1, 2, 3, 4, 6, 9, 14, 21, 32, 48, 72, 108, 162, 243])
# For each doubling of a family, since larger ones leave fewer rows to calibrate on.
_FAINTEST_EDGE = 0.012
_REACH = 3


@dataclass(frozen=True)
class Families:
    """How many rows a typical family has, and how far apart two of them may be."""

    size: int
    reach: float
    usual_gap: float

    @classmethod
    def among(
        cls,
        sample: list[Neighbours],
        shuffled: Callable[[], list[Neighbours]],
        gap: OutcomeGap,
        room: Ints,
    ) -> Self | None:
        """The families with the plainest edge, if any has one. See `near_copies` for the rest."""
        distances = np.concatenate([found.distances for found in sample])
        ranks = _RANKS[distances.shape[1] >= _RANKS]
        sizes, dips = (ranks[:-2] + ranks[1:-1] + 1) // 2, _dips(sample, ranks)
        drawn = np.random.default_rng(0).integers(len(room), size=(2, 2048))
        usual, steps = max(float(gap(*drawn).mean()), 1e-9), np.zeros(len(sizes))
        for at in np.flatnonzero((dips > 0) & (sizes <= np.median(room))):
            inner = _mean_gaps(sample, gap, 0, ranks[at])
            outer = _mean_gaps(sample, gap, ranks[at + 1] - 1, 2 * ranks[at + 1])
            steps[at] = is_smaller(inner, outer) * (outer - inner).mean() / usual
        steps /= np.log2(sizes)
        if (dips * steps).max() < _FAINTEST_EDGE:
            return None
        edges = (dips - _dips(shuffled(), ranks).clip(0)) * steps
        if edges[at := edges.argmax()] < _FAINTEST_EDGE:
            return None
        return cls(int(sizes[at]), _REACH * float(np.median(distances[:, ranks[at] - 1])), usual)

    def pairs(self, points: Array, gap: OutcomeGap) -> tuple[Ints, Ints]:
        """Each row with another of its cluster, by Ward's method. Unlike outcomes part rows."""
        from scipy.cluster.hierarchy import fcluster, ward
        from scipy.spatial.distance import pdist

        heads = np.arange(len(points))
        for cell in cells_of(points, np.random.default_rng(0)):
            later = (cell[at:] for at in range(1, len(cell)))
            gaps = [gap(np.full(len(rest), cell[at]), rest) for at, rest in enumerate(later)]
            tree = ward(pdist(points[cell]) * (1 + np.concatenate(gaps) / self.usual_gap))
            clusters = fcluster(tree, max(len(cell) // self.size, 1), "maxclust")
            _, firsts, codes = np.unique(clusters, return_index=True, return_inverse=True)
            heads[cell] = cell[firsts[codes]]
        rows = np.flatnonzero(np.linalg.norm(points - points[heads], axis=1) <= self.reach)
        return rows, heads[rows]


def _dips(sample: list[Neighbours], ranks: Ints) -> Array:
    """Between each two ranks, how much slower rows gather than on both sides, less its noise."""
    from scipy.special import betaincinv

    logs = np.log(np.concatenate([found.distances[:, ranks - 1] for found in sample]))
    # The ratio of two neighbours' distances, to the power of the dimension, has a beta law.
    halves = -np.log(betaincinv(ranks[:-1], np.diff(ranks), 0.5))
    dimensions = halves / np.maximum(np.median(np.diff(logs), axis=0), 1e-3)
    inner = np.append(np.inf, np.maximum.accumulate(dimensions[:-2]))
    outer = [dimensions[at : at + 3].mean() for at in range(1, len(dimensions))]
    noise = (len(logs) * np.diff(ranks[:-1])) ** -0.5
    return np.asarray(1 - dimensions[:-1] / np.minimum(inner, outer) - noise)


def _mean_gaps(sample: list[Neighbours], gap: OutcomeGap, start: int, end: int) -> Array:
    """From each row to up to eight of its neighbours between two ranks."""
    ranks = range(start, min(end, sample[0].places.shape[1]), -((start - end) // 8))
    by_rank = ([gap(one.rows, one.at(slice(None), at)) for at in ranks] for one in sample)
    return np.concatenate([np.mean(gaps, axis=0) for gaps in by_rank])
