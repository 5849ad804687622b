"""Where a new score stands among calibration scores. It knows only scores and their pools."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sureset.conformal.levels import p_value, threshold_rank
from sureset.inputs.arrays import Array, Floats, Ints
from sureset.parallel import inlined, kernel, over_rows

_BUCKETS_PER_SCORE = 4
_LOOKUP_COST = 8


@dataclass(frozen=True, eq=False)
class Ranks:
    """Calibration scores, sorted within each pool. A pool is the rows that share a threshold."""

    ordered: Floats
    starts: Ints

    @classmethod
    def of(cls, scores: Floats, pools: Ints, count: int) -> Self:
        """`pools` gives each score's pool, from 0 to `count` - 1."""
        starts = np.append(0, np.cumsum(np.bincount(pools, minlength=count)))
        narrow = pools.astype(np.min_scalar_type(count))  # small integers sort in linear time
        ordered = scores[np.argsort(narrow, kind="stable")].astype(np.float64, copy=False)
        for pool in np.flatnonzero(np.diff(starts) > 1):
            ordered[starts[pool] : starts[pool + 1]].sort()
        return cls(ordered, starts)

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    def thresholds(self, alpha: float, assurance: float | None = None) -> Floats:
        """Each pool's largest allowed score: infinite where it has too few rows."""
        return self.at(threshold_rank(self.sizes, alpha, assurance))

    def at(self, rank: Ints) -> Floats:
        """Each pool's score of that rank, from 1 for the smallest, or infinity past the last."""
        is_finite = rank <= self.sizes
        limits = np.full(len(rank), np.inf)
        limits[is_finite] = self.ordered[(self.starts[:-1] + rank - 1)[is_finite]]
        return limits

    def p_values_in_place(
        self, scores: Floats, pool_of: Ints, strata: Ints, draws: Floats | None
    ) -> Floats:
        """Overwrite (n, K) scores with their p-values, which are plain unless there are `draws`.

        Row i and column j are ranked in the pool `pool_of[strata[i], j]`. An empty pool gives 1.
        """
        index = self._index

        def work(start: int, stop: int) -> None:
            share = np.empty(0) if draws is None else draws[start:stop]
            _p_values(scores[start:stop], pool_of, strata[start:stop], share, index)

        over_rows(work, len(scores), _LOOKUP_COST * scores.shape[1])
        return scores

    def counts(self, scores: Floats, pools: Ints) -> tuple[Ints, Ints]:
        """How many scores of its pool are above each score, and how many equal it."""
        greater, equal = np.empty((2, *scores.shape), np.int64)
        index = self._index

        def work(start: int, stop: int) -> None:
            rows = slice(start, stop)
            above, same = greater[rows].ravel(), equal[rows].ravel()
            _counts(scores[rows].ravel(), pools[rows].ravel(), above, same, index)

        over_rows(work, len(scores), _LOOKUP_COST * scores.size // max(len(scores), 1))
        return greater, equal

    @cached_property
    def _index(self) -> tuple[Array, ...]:
        distinct = np.count_nonzero(self.ordered[1:] != self.ordered[:-1]) + 3 * len(self.sizes)
        index = (
            np.empty(distinct + 1),
            np.empty(distinct + 2, np.int64),
            np.empty(_BUCKETS_PER_SCORE * (distinct + 1), np.uint32),
            np.empty((len(self.sizes), 3)),
            np.empty((len(self.sizes), 2), np.int64),
        )
        _build_index(self.ordered, self.starts, index)
        return index


@inlined
def _bucket(score: float, grids: Floats, pool: Any) -> Any:
    position = (score - grids[pool, 0]) * grids[pool, 1]
    return np.uint64(np.int64(min(max(position, 0.0), grids[pool, 2])))


@kernel
def _build_index(ordered: Floats, starts: Ints, index: tuple[Array, ...]) -> None:
    """List each pool's distinct scores, and lay an even grid of buckets over them.

    `values` are the distinct scores, each pool's ending in a NaN that stops any search, and
    `at_least` counts the pool's scores from there up. `first` is the first value in or past each
    bucket. Per pool, `grids` holds origin, scale and last bucket, and `pools` its first bucket
    and its rows.
    """
    values, at_least, first, grids, pools = index
    value = bucket = 0
    for pool in range(len(starts) - 1):
        begin, stop = value, starts[pool + 1]
        for at in range(starts[pool], stop):
            if value == begin or ordered[at] != values[value - 1]:
                values[value], at_least[value] = ordered[at], stop - at
                value += 1
        values[value], at_least[value], at_least[value + 1] = np.nan, 0, 0
        count = value - begin
        buckets = _BUCKETS_PER_SCORE * count + 1
        # A few wild scores must not squeeze all the others into one bucket.
        low, high = values[begin + count // 200], values[max(begin, value - 1 - count // 200)]
        scale = buckets / (high - low)
        is_usable = 0 < scale < np.inf
        grids[pool, 0], grids[pool, 1] = (low, scale) if is_usable else (0.0, 1.0)
        grids[pool, 2] = buckets - 1
        pools[pool, 0], pools[pool, 1] = bucket, stop - starts[pool]
        at = begin
        for own in range(buckets + 1):
            while at < value and np.int64(_bucket(values[at], grids, pool)) < own:
                at += 1
            first[bucket + own] = at
        value, bucket = value + 1, bucket + buckets + 1


@inlined
def _above_and_equal(score: float, pool: Any, index: tuple[Array, ...]) -> tuple[int, int]:
    values, at_least, first, grids, pools = index
    one = np.uint64(1)  # unsigned indices spare Numba's check for negative ones
    bucket = np.uint64(pools[pool, 0]) + _bucket(score, grids, pool)
    at, stop = np.uint64(first[bucket]), np.uint64(first[bucket + one])
    while stop - at > np.uint64(2):
        middle = (at + stop) >> one
        is_below = values[middle] < score
        at, stop = (middle + one if is_below else at), (stop if is_below else middle)
    # Most buckets hold at most two values, so the usual lookup has no branch to mispredict.
    at += np.uint64(values[at] < score)
    at += np.uint64(values[at] < score)
    greater = at_least[at + np.uint64(values[at] == score)]
    return greater, at_least[at] - greater


@kernel
def _p_values(
    scores: Floats, pool_of: Ints, strata: Ints, draws: Floats, index: tuple[Array, ...]
) -> None:
    pools = index[4]
    for row in range(len(scores)):
        draw, stratum = draws[row] if len(draws) else 1.0, np.uint64(strata[row])
        for label in range(scores.shape[1]):
            pool = np.uint64(pool_of[stratum, label])
            greater, equal = _above_and_equal(scores[row, label], pool, index)
            rows = pools[pool, 1]
            scores[row, label] = p_value(greater, equal, rows, draw if rows else 1.0)


@kernel
def _counts(
    scores: Floats, pools: Ints, greater: Ints, equal: Ints, index: tuple[Array, ...]
) -> None:
    for cell in range(len(scores)):
        greater[cell], equal[cell] = _above_and_equal(scores[cell], np.uint64(pools[cell]), index)
