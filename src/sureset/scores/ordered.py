"""Scores that depend on the labels ahead of y in its row: APS, RAPS, SAPS and rank.

All four are cases of one formula in the mass and the number of strictly more probable labels,
so tied labels score alike. Their random term u is 0 unless the calibration is smoothed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sureset._base.inputs import Array, Bools, Floats, check_count, check_number
from sureset._base.parallel import inlined
from sureset._base.probabilities import round_and_check
from sureset._base.tiles import row_maxima, summable
from sureset.scores.base import CompiledScore
from sureset.scores.runner import Formula

_MOST_FOR_ALL_PAIRS = 48
_BUCKETS = 256
_LABEL_BITS = 0xFFFFFFFF
# The search for a row's cut-off starts from the 16 octaves below 2, and ends within 0.1% of it.
_LOWEST_BITS, _FIRST_STEP, _HALVINGS = 0x38000000, 1 << 26, 14
_SEARCHED_CLASSES, _SEARCHED_ROWS = range(12, 257), 64
_TWO_BITS, _EXACT_UNITS = 0x40000000, 2.0**51
_Weights = tuple[float, float, float, float, float]


@inlined
def _score(weights: _Weights, mass: float, ahead: float, p: float, top: float, u: float) -> float:
    per_mass, per_rank, free_ranks, rank_draw, per_top = weights
    return (
        per_mass * (mass + u * p)
        + per_rank * max(0.0, ahead + rank_draw * u - free_ranks)
        + per_top * top * (u if ahead == 0 else 1.0)
    )


@inlined
def _by_all_pairs(proba: Array, weights: _Weights, tops: Array, draws: Floats, out: Floats) -> None:
    """Few classes: compare every pair of columns, a whole tile of rows at a time."""
    rows, classes = proba.shape
    columns, mass, ahead = np.empty((classes, rows)), np.empty(rows), np.empty(rows)
    for label in range(classes):
        for row in range(rows):
            columns[label, row] = proba[row, label]
    for label in range(classes):
        for row in range(rows):
            mass[row] = ahead[row] = 0.0
        for other in range(classes):
            for row in range(rows):
                is_ahead = columns[other, row] > columns[label, row]
                mass[row] += summable(columns[other, row]) if is_ahead else 0.0
                ahead[row] += 1.0 if is_ahead else 0.0
        for row in range(rows):
            p = columns[label, row]
            mass[row] = _score(weights, mass[row], ahead[row], p, tops[row], draws[row])
        for row in range(rows):
            out[row, label] = mass[row]


@inlined
def _sort_run(keys: Array, start: int, stop: int) -> None:
    """Shell sort: an insertion sort on the usual short run, and not quadratic on a long one."""
    gap = stop - start
    while gap > 1:
        gap = 1 if gap < 16 else gap * 5 // 11
        for at in range(start + gap, stop):
            key, to = keys[at], at
            while to - gap >= start and keys[to - gap] > key:
                keys[to] = keys[to - gap]
                to -= gap
            keys[to] = key


@inlined
def _by_buckets(
    p: Array, weights: _Weights, top: float, u: float, window: Floats, out: Floats
) -> None:
    """Many classes: bucket one row by size, and sort only the buckets that meet the window."""
    bits, top_bits = p.view(np.int32), np.float32(top).view(np.int32)
    least_bits = top_bits
    for label in range(len(p)):
        least_bits = min(least_bits, bits[label] if bits[label] else top_bits)
    shift = 0
    while (top_bits - least_bits) >> shift >= _BUCKETS - 1:
        shift += 1
    bucket_of = np.empty(len(p), np.uint32)
    for label in range(len(p)):
        bucket_of[label] = min((top_bits - bits[label]) >> shift, _BUCKETS - 1)

    mass_to, count_to = np.empty(_BUCKETS + 1), np.empty(_BUCKETS + 1, np.int64)
    for bucket in range(_BUCKETS + 1):
        mass_to[bucket], count_to[bucket] = 0.0, 0
    mass_in, count_in = mass_to[1:], count_to[1:]
    for label in range(len(p)):
        mass_in[bucket_of[label]] += summable(np.float64(p[label]))
        count_in[bucket_of[label]] += 1
    first, last = 0, -1
    while last < _BUCKETS - 1:
        last += 1
        mass_to[last + 1] += mass_to[last]
        count_to[last + 1] += count_to[last]
        # No label so far scores above this, and no later one below; the slack covers rounding.
        border = _score(weights, mass_to[last + 1], count_to[last + 1], 0.0, top, 0.0)
        if border + 1e-9 < window[0]:
            first = last + 1
        if border > window[1]:
            break

    for label in range(len(p)):
        out[label] = -np.inf if bucket_of[label] < first else np.inf
    keys, slot = np.empty(len(p), np.int64), np.empty(_BUCKETS, np.int64)
    for bucket in range(first, last + 1):
        slot[bucket] = count_to[bucket]
    for label in range(len(p)):
        if np.uint64(bucket_of[label] - first) < np.uint64(last + 1 - first):
            keys[slot[bucket_of[label]]] = (np.int64(top_bits - bits[label]) << 32) | label
            slot[bucket_of[label]] += 1
    for bucket in range(first, last + 1):
        _sort_run(keys, count_to[bucket], count_to[bucket + 1])

    running = mass = mass_to[first]
    ahead, previous = count_to[first], -1.0
    for at in range(count_to[first], count_to[last + 1]):
        label = keys[at] & _LABEL_BITS
        if p[label] != previous:
            mass, ahead, previous = running, at, p[label]
        out[label] = _score(weights, mass, ahead, p[label], top, u)
        running += summable(np.float64(p[label]))


@inlined
def _mass_from(columns: Array, cuts: Array, mass: Array) -> None:
    """Each row's mass at or above its cut, roughly. `columns` has a multiple of four lines."""
    zero = np.float32(0)
    for row in range(len(cuts)):
        mass[row] = zero
    for at in range(len(columns) // 4):
        for row in range(len(cuts)):
            cut, a, b = cuts[row], columns[4 * at, row], columns[4 * at + 1, row]
            c, d = columns[4 * at + 2, row], columns[4 * at + 3, row]
            first = (a if a >= cut else zero) + (b if b >= cut else zero)
            mass[row] += first + ((c if c >= cut else zero) + (d if d >= cut else zero))


@inlined
def _exact_cut(p: Array, limit: float, units: Array) -> np.float32:
    """The least float32 that has at most `limit` of the row's mass above it."""
    for label in range(len(p)):
        units[label] = summable(np.float64(p[label])) * _EXACT_UNITS
    outside, inside, allowed = -1, _TWO_BITS, np.int64(limit * _EXACT_UNITS)
    while inside - outside > 1:
        middle, mass = (inside + outside) >> 1, 0
        trial = np.int32(middle).view(np.float32)
        for label in range(len(p)):
            mass += units[label] * (p[label] > trial)
        outside, inside = (outside, middle) if mass <= allowed else (middle, inside)
    return np.int32(inside).view(np.float32)


@dataclass(frozen=True)
class _Ordered(CompiledScore):
    @Formula
    @staticmethod
    def formula(proba: Array, given: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        weights = (given[0], given[1], given[2], given[3], given[4])
        tops = row_maxima(proba)
        if proba.shape[1] <= _MOST_FOR_ALL_PAIRS:
            _by_all_pairs(proba, weights, tops, draws, out)
        else:
            for row in range(len(proba)):
                _by_buckets(proba[row], weights, tops[row], draws[row], window, out[row])

    formula.suits = lambda weights, limits: (
        len(limits) in _SEARCHED_CLASSES
        and weights.tolist() == [*_weights(per_mass=1)]
        and 0 <= limits.min() == limits.max() < 2
    )

    @formula.shortcut
    @staticmethod
    def _sets(matrix: Array, _: Floats, limits: Floats, rounded: Array, mask: Bools) -> bool:
        # Under one limit, an APS set is the labels from some probability up. Many rows search for
        # theirs side by side in single precision, and any row that this leaves in doubt is redone.
        rows, classes = matrix.shape
        limit, slack = limits[0], (classes + 2) * 2.0**-23
        columns = np.zeros(((classes + 3) // 4 * 4, _SEARCHED_ROWS), np.float32)
        room, units = np.empty((4, _SEARCHED_ROWS), np.float32), np.empty(classes, np.int64)
        low, trial, mass, low_mass = room[0], room[1], room[2], room[3]
        low_bits, trial_bits = low.view(np.int32), trial.view(np.int32)
        for first in range(0, rows, _SEARCHED_ROWS):
            tile, inside = rounded[first : first + _SEARCHED_ROWS], mask[first:]
            if not round_and_check(matrix[first : first + _SEARCHED_ROWS], tile):
                return False
            for label in range(classes):
                for row in range(len(tile)):
                    columns[label, row] = tile[row, label]
            for row in range(len(low)):
                low_bits[row], low_mass[row] = _LOWEST_BITS, 0
            for halving in range(_HALVINGS):
                for row in range(len(low)):
                    trial_bits[row] = low_bits[row] + (_FIRST_STEP >> halving)
                _mass_from(columns, trial, mass)
                for row in range(len(low)):
                    is_over, old, old_mass = mass[row] > np.float32(limit), low[row], low_mass[row]
                    low[row] = trial[row] if is_over else old
                    low_mass[row] = mass[row] if is_over else old_mass
            # Labels below `low` are out. The others are in if the least of them is.
            for row in range(len(low)):
                trial[row] = 2
            for label in range(classes):
                for row in range(len(low)):
                    p, least = columns[label, row], trial[row]
                    trial[row] = p if (p >= low[row]) & (p < least) else least
            for row in range(len(low)):
                trial_bits[row] += 1
            _mass_from(columns, trial, mass)
            for row in range(len(tile)):
                cut = low[row]
                if not mass[row] * (1 + slack) <= limit < low_mass[row] * (1 - slack):
                    cut = _exact_cut(tile[row], limit, units)
                for label in range(classes):
                    inside[row, label] = tile[row, label] >= cut
        return True


def _weights(
    *,
    per_mass: float = 0,
    per_rank: float = 0,
    free_ranks: float = 0,
    rank_draw: float = 0,
    per_top: float = 0,
) -> Sequence[float]:
    return per_mass, per_rank, free_ranks, rank_draw, per_top


@dataclass(frozen=True)
class APS(_Ordered):
    """Adaptive prediction sets (arXiv:2006.02544): the mass of more probable labels + u p_y.

    u is a uniform draw for each row if the calibration is smoothed, and otherwise 0.

    Examples
    --------
    >>> APS()([0.125, 0.5, 0.375])
    array([[0.875, 0.   , 0.5  ]])
    """

    name = "aps"

    def coefficients(self) -> Sequence[float]:
        return _weights(per_mass=1)


@dataclass(frozen=True)
class RAPS(_Ordered):
    """Regularised APS (arXiv:2009.14193): APS + lam max(0, rank - k_reg), with ranks from 1.

    Parameters
    ----------
    lam : float, default 0.01
        The penalty for each rank beyond `k_reg`. A larger one discourages long sets.
    k_reg : int, default 1
        How many of the leading labels have no penalty.

    Examples
    --------
    >>> RAPS(lam=0.1)([0.125, 0.5, 0.375])
    array([[1.075, 0.   , 0.6  ]])
    """

    name = "raps"
    lam: float = 0.01
    k_reg: int = 1

    def __post_init__(self) -> None:
        check_number(self.lam, "lam")
        check_count(self.k_reg, "k_reg", least=0)

    def coefficients(self) -> Sequence[float]:
        return _weights(per_mass=1, per_rank=self.lam, free_ranks=self.k_reg - 1)


@dataclass(frozen=True)
class SAPS(_Ordered):
    """Sorted APS (arXiv:2310.06430): u p1 for the top label, else p1 + lam (rank - 2 + u).

    u is as in `APS`. Of the other labels' probabilities, only their order is used.

    Parameters
    ----------
    lam : float, default 0.2
        What each further rank adds.

    Examples
    --------
    >>> SAPS()([0.125, 0.5, 0.375])
    array([[0.7, 0. , 0.5]])
    """

    name = "saps"
    lam: float = 0.2

    def __post_init__(self) -> None:
        check_number(self.lam, "lam")

    def coefficients(self) -> Sequence[float]:
        return _weights(per_top=1, per_rank=self.lam, free_ranks=1, rank_draw=1)


@dataclass(frozen=True)
class Rank(_Ordered):
    """The number of more probable labels + u, with u as in `APS`. A set is the top k labels.

    Examples
    --------
    >>> Rank()([0.25, 0.5, 0.25])
    array([[1., 0., 1.]])
    """

    name = "rank"

    def coefficients(self) -> Sequence[float]:
        return _weights(per_rank=1, rank_draw=1)
