"""From a level to a rank. This is the one place where the p-value and k are defined."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from sureset.inputs.arrays import Ints


@register_jitable  # type: ignore[untyped-decorator]
def p_value(greater: Any, equal: Any, rows: Any, draw: Any) -> Any:
    """(G + u (E + 1)) / (n + 1), from the counts of scores above and equal. Plain is u = 1.

    >>> p_value(1, 1, 3, 1.0), p_value(1, 1, 3, 0.5)
    (0.75, 0.5)
    """
    return (greater + draw * (equal + 1)) / (rows + 1)


def threshold_rank(rows: Any, alpha: float, assurance: float | None = None) -> Ints:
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


def _assured_rank(low: Ints, rows: Ints, alpha: float, assurance: float) -> Ints:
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
