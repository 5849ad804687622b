"""From a level to a rank, and where a new score stands among the calibration scores.

This is the one place where the p-value and k are defined."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numba.extending import register_jitable

from sureset._base.inputs import Array, Floats, Ints
from sureset._base.parallel import inlined, kernel, over_rows
from sureset._base.tiles import spread, tile_rows

_Numbers = float | Array


@register_jitable  # type: ignore[untyped-decorator]
def p_value(greater: _Numbers, equal: _Numbers, rows: _Numbers, draw: _Numbers) -> _Numbers:
    """(G + u (E + 1)) / (n + 1), from the counts of scores above and equal. Plain is u = 1.

    >>> p_value(1, 1, 3, 1.0), p_value(1, 1, 3, 0.5)
    (0.75, 0.5)
    """
    return (greater + draw * (equal + 1)) / (rows + 1)


def threshold_rank(rows: int | Ints, alpha: _Numbers, assurance: float | None = None) -> Ints:
    """The k for which a label is in the set just when it scores at most the k-th smallest score.

    That is ceil((n + 1)(1 - alpha)), but settled by the comparison p > alpha itself, because
    floating point gets the product wrong. Where k > n there is no finite threshold.

    With `assurance`, k rises until coverage is at least 1 - alpha with that probability for the
    calibration rows at hand: it follows Beta(k, n + 1 - k) (Vovk, arXiv:1209.2673).

    >>> int(threshold_rank(99, 0.45)), int(threshold_rank(9, 0.3))
    (55, 7)
    """
    rows = np.asarray(rows, np.int64)
    as_strange = np.maximum(np.floor(alpha * (rows + 1)).astype(np.int64) - 1, 0)
    for _ in range(2):  # the floor can be one off either way
        as_strange = as_strange + (p_value(as_strange, 0, rows, 1.0) <= alpha)
    rank: Ints = rows + 1 - as_strange
    return rank if assurance is None else _assured_rank(rank, rows, alpha, assurance)


def _assured_rank(low: Ints, rows: Ints, alpha: _Numbers, assurance: float) -> Ints:
    from scipy.special import betainc

    high = rows + 1
    while (low < high).any():
        middle = (low + high) // 2
        is_enough = (middle > rows) | (betainc(rows + 1 - middle, middle, alpha) >= assurance)
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    return low


def left_out_misses(rows: Ints, rank: Ints) -> Ints:
    """How many of its own rows each pool should miss, to stand for the new rows that it misses.

    A pool of n rows misses a share (n + 1 - k) / (n + 1) of new rows. Working out k afresh for
    n - 1 rows would round it another way, and nine rows at alpha 0.1 would never miss. The
    fractions are carried over from pool to pool, so that many small pools add up right.

    >>> left_out_misses(np.full(10, 9), np.full(10, 9)).sum()
    np.int64(9)
    """
    misses = rows + 1 - rank
    excess = np.ceil(np.cumsum(misses / (rows + 1)) - 0.5).astype(np.int64)
    return np.asarray(misses - np.diff(excess, prepend=0))


@lru_cache
def rows_needed(alpha: float, assurance: float | None = None) -> int:
    """The fewest calibration rows that give a finite threshold.

    >>> rows_needed(0.05), rows_needed(0.1), rows_needed(0.05, assurance=0.9)
    (19, 9, 45)
    """
    guess = 1 / alpha - 1
    if assurance is not None:
        guess = max(guess, math.log1p(-assurance) / math.log1p(-alpha))
    near = np.arange(-2, 3) + int(min(guess, 2.0**53))
    near = near[near > 0]
    return int(near[np.argmax(threshold_rank(near, alpha, assurance) <= near)])


_BUCKETS_PER_SCORE = 8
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
        """Each pool's score of that rank, from 1 for the smallest; infinite past either end."""
        is_finite = (rank >= 1) & (rank <= self.sizes)
        limits = np.where(rank < 1, -np.inf, np.inf)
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
            np.empty((len(self.sizes), 4)),
            np.empty((len(self.sizes), 3), np.int64),
        )
        _build_index(self.ordered, self.starts, index)
        return index


@inlined
def _odds_bits(score: float, ends: Floats, pool: int | np.uint64) -> np.int64:
    """Rises with the score, as the log odds of its place between its pool's ends do.

    Scores crowd at either end of their range, over many orders of magnitude, and this spreads them.
    """
    low, high = ends[pool, 1], ends[pool, 2]
    inside = score if score > low else low  # so that even a NaN gets a bucket
    inside = inside if inside < high else high
    return np.float64((inside - ends[pool, 0]) / (ends[pool, 3] - inside)).view(np.int64)


@kernel
def _build_index(ordered: Floats, starts: Ints, index: tuple[Array, ...]) -> None:
    """List each pool's distinct scores, and lay buckets over them.

    `values` are the distinct scores, each pool's ending in a NaN that stops any search, and
    `at_least` counts the pool's scores from there up. `first` is the first value in or past each
    bucket. Per pool, `ends` holds the two lowest and the two highest finite values, and `pools`
    the shift and the offset that turn odds into a bucket, and its rows.
    """
    values, at_least, first, ends, pools = index
    value = bucket = 0
    for pool in range(len(starts) - 1):
        begin, stop = value, starts[pool + 1]
        for at in range(starts[pool], stop):
            if value == begin or ordered[at] != values[value - 1]:
                values[value], at_least[value] = ordered[at], stop - at
                value += 1
        values[value], at_least[value], at_least[value + 1] = np.nan, 0, 0
        low = begin + (values[begin] == -np.inf)
        high = value - 1 - (values[max(value - 1, begin)] == np.inf)
        ends[pool, 0], ends[pool, 1], ends[pool, 2], ends[pool, 3] = -1.0, 0.0, 0.0, 1.0
        if high - low > 1:
            ends[pool, 0], ends[pool, 1] = values[low], values[low + 1]
            ends[pool, 2], ends[pool, 3] = values[high - 1], values[high]
        least, most, shift = _odds_bits(-np.inf, ends, pool), _odds_bits(np.inf, ends, pool), 0
        while (most >> shift) - (least >> shift) > _BUCKETS_PER_SCORE * (value - begin):
            shift += 1
        offset = bucket - (least >> shift)
        pools[pool, 0], pools[pool, 1], pools[pool, 2] = shift, offset, stop - starts[pool]
        for at in range(begin, value + 1):
            top = _odds_bits(values[at], ends, pool) >> shift if at < value else (most >> shift) + 1
            while bucket <= top + offset:
                first[bucket] = at
                bucket += 1
        value += 1


@kernel
def _counts(
    scores: Floats, pool_of: Ints, greater: Ints, equal: Ints, index: tuple[Array, ...]
) -> None:
    values, at_least, first, ends, pools = index
    one = np.uint64(1)  # unsigned indices spare Numba's check for negative ones
    # Short loops, each with one look-up in memory, let the processor overlap many of them.
    for cell in range(len(scores)):
        pool = np.uint64(pool_of[cell])
        shift, offset = pools[pool, 0], pools[pool, 1]
        bucket = np.uint64((_odds_bits(scores[cell], ends, pool) >> shift) + offset)
        greater[cell], equal[cell] = first[bucket], first[bucket + one]  # for now, where to search
    for cell in range(len(scores)):
        score, at, stop = scores[cell], np.uint64(greater[cell]), np.uint64(equal[cell])
        while stop - at > np.uint64(2):
            middle = (at + stop) >> one
            is_below = values[middle] < score
            at, stop = (middle + one if is_below else at), (stop if is_below else middle)
        # Most buckets hold at most two values, so the usual lookup has no branch to mispredict.
        at += np.uint64(values[at] < score)
        at += np.uint64(values[at] < score)
        above = at_least[at + np.uint64(values[at] == score)]
        greater[cell], equal[cell] = above, at_least[at] - above


@kernel
def _p_values(
    scores: Floats, pool_of: Ints, strata: Ints, draws: Floats, index: tuple[Array, ...]
) -> None:
    pools, classes = index[4], scores.shape[1]
    step = max(1, min(tile_rows(classes), len(scores)))
    tile_pools, sizes = np.empty((step, classes), np.int64), np.empty((step, classes))
    greater, equal = np.empty(sizes.size, np.int64), np.empty(sizes.size, np.int64)
    tile_draws, laid_out = np.ones((step, classes)), np.full(step, -1)
    size_cells, draw_cells = sizes.ravel(), tile_draws.ravel()
    for start in range(0, len(scores), step):
        tile = scores[start : start + step]
        for row in range(len(tile)):
            if laid_out[row] != strata[start + row]:
                laid_out[row] = strata[start + row]
                for label in range(classes):
                    tile_pools[row, label] = pool_of[laid_out[row], label]
                    sizes[row, label] = pools[tile_pools[row, label], 2]
        if len(draws):
            spread(draws[start : start + step], tile_draws[: len(tile)])
        cells = tile.ravel()
        _counts(cells, tile_pools.ravel(), greater, equal, index)
        for cell in range(len(cells)):
            draw = draw_cells[cell] if size_cells[cell] else 1.0
            # By way of 32 bits, because only that conversion vectorises on every processor.
            above, same = np.float64(np.int32(greater[cell])), np.float64(np.int32(equal[cell]))
            cells[cell] = p_value(above, same, size_cells[cell], draw)
