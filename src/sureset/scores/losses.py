"""Scores that are losses on the probabilities: hinge, log loss, Brier, entropy and HCS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints, check_count, check_number
from sureset._base.labels import Label
from sureset._base.parallel import inlined
from sureset._base.probabilities import are_probabilities, rounded_to_float32
from sureset._base.tiles import row_sums, spread, summable, tile_rows
from sureset.scores.base import CompiledScore
from sureset.scores.runner import Formula

ZERO_STAND_IN = 2.0**-150
"""Below every positive float32: keeps logarithms and ratios finite without making a tie."""
_ROOT_HALF_BITS, _ROOT_HALF_BITS_32 = 0x3FE6A09E667F3BCD, 0x3F3504F3
_TWO_BITS = 0x40000000
_LOG_TWO = math.log(2)
_SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal
_SQUARABLE = np.float32(1e-18)  # the square of less is subnormal, which some processors do slowly


@inlined
def _log_loss(probability: float) -> float:
    """-log p to 12 digits. Unlike the C library's, it vectorises and is the same everywhere."""
    bits = np.float64(max(np.float64(probability), ZERO_STAND_IN)).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    z = (1.0 - mantissa) / (1.0 + mantissa)
    s = z * z
    q = s * s
    # The series for 2 atanh(z) / z, in pairs of terms that needn't wait for each other.
    low, high = (2 + s * (2 / 3)) + q * (2 / 5 + s * (2 / 7)), (2 / 9 + s * (2 / 11)) + q * (2 / 13)
    return z * (low + q * q * high) - np.int32(exponent) * _LOG_TWO


@inlined
def _rough_log_loss(probability: np.float32) -> np.float32:
    """The same in float32, to within 2e-6 (1 + its size). Too low for a subnormal number."""
    bits = np.float32(max(probability, _SMALLEST_NORMAL)).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS_32) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    z = (np.float32(1) - mantissa) / (np.float32(1) + mantissa)
    series = np.float32(2) + z * z * (np.float32(2 / 3) + z * z * np.float32(2 / 5))
    return z * series - np.float32(exponent) * np.float32(_LOG_TWO)


@inlined
def _spread_row_sums(terms: Floats) -> None:
    sums = np.empty(len(terms))
    row_sums(terms, sums)
    spread(sums, terms)


@inlined
def _spread_squared_norms(proba: Array, out: Floats) -> None:
    p, terms = proba.ravel(), out.ravel()
    for cell in range(len(p)):
        terms[cell] = summable(np.float64(p[cell]) * np.float64(p[cell]))
    _spread_row_sums(out)


@inlined
def _brier(squared_norm: float, probability: float) -> float:
    return squared_norm - 2.0 * probability + 1.0


@inlined
def _hcs(weights: Floats, squared_norm: float, probability: float) -> float:
    brier = _brier(squared_norm, probability)
    score: float = weights[0] * brier + weights[1] * _log_loss(probability) + weights[2]
    return score


@inlined
def _least_within(limit: float) -> np.float32:
    """The least float32 whose hinge score is at most the limit, by halving the range of bits."""
    guess = np.int64(np.float32(min(max(1.0 - limit, 0.0), 2.0)).view(np.int32))
    outside, inside, trial = np.int64(-1), np.int64(_TWO_BITS), guess
    while inside - outside > 1:
        if 1.0 - np.int32(trial).view(np.float32) <= limit:
            inside = trial
        else:
            outside = trial
        trial = guess - 1 if inside == trial == guess else (inside + outside) // 2
    return np.int32(inside).view(np.float32)


@inlined
def _repeat_first_row(cells: Array, classes: int) -> None:
    later = cells[classes:]
    for cell in range(len(later)):
        later[cell] = cells[cell]


@dataclass(frozen=True)
class Hinge(CompiledScore):
    """1 - p_y, the default score.

    It gives the fewest labels on average when the probabilities are right (Sadinle, Lei and
    Wasserman, arXiv:1609.00451).

    Examples
    --------
    >>> Hinge()([0.25, 0.75])
    array([[0.75, 0.25]])
    """

    name = "hinge"

    @Formula
    @staticmethod
    def formula(proba: Array, _: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        p, scores = proba.ravel(), out.ravel()
        for cell in range(len(p)):
            scores[cell] = 1.0 - p[cell]

    @formula.shortcut
    @staticmethod
    def _sets(matrix: Array, _: Floats, limits: Floats, rounded: Array, mask: Bools) -> bool:
        # One loop copies, checks and compares, so that all of it hides behind the wait for memory.
        rows, classes = matrix.shape
        step = max(1, min(tile_rows(classes), rows))
        cutoffs, sums = np.empty(step * classes, np.float32), np.empty(step, np.float32)
        for label in range(classes):
            cutoffs[label] = _least_within(limits[label])
        _repeat_first_row(cutoffs, classes)
        for first in range(0, rows, step):
            tile, largest = rounded[first : first + step], np.uint32(0)
            source, inside = matrix[first : first + step].flat, mask[first : first + step].flat
            cells = tile.flat
            for cell in range(tile.size):
                p, bits = rounded_to_float32(source[cell])
                cells[cell], inside[cell], largest = p, p >= cutoffs[cell], max(largest, bits)
            if not are_probabilities(tile, largest, sums):
                return False
        return True


@dataclass(frozen=True)
class LogLoss(CompiledScore):
    """-log p_y, which is about 104 at p_y = 0.

    It ranks labels as hinge does, but also tells tiny probabilities apart.

    Examples
    --------
    >>> LogLoss()([0.25, 0.75]).round(3)
    array([[1.386, 0.288]])
    """

    name = "log_loss"

    @Formula
    @staticmethod
    def formula(proba: Array, _: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        p, scores = proba.ravel(), out.ravel()
        for cell in range(len(p)):
            scores[cell] = _log_loss(p[cell])


@dataclass(frozen=True)
class Brier(CompiledScore):
    """sum_k p_k^2 - 2 p_y + 1: the squared distance from certainty in y.

    Examples
    --------
    >>> Brier()([0.25, 0.75])
    array([[1.125, 0.125]])
    """

    name = "brier"

    @Formula
    @staticmethod
    def formula(proba: Array, _: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        _spread_squared_norms(proba, out)
        p, scores = proba.ravel(), out.ravel()
        for cell in range(len(p)):
            scores[cell] = _brier(scores[cell], p[cell])


@dataclass(frozen=True)
class Entropy(CompiledScore):
    """-sum_k p_k log p_k: how unsure the whole row is.

    It ignores y, so without `by_class` a set holds every label or none.

    Examples
    --------
    >>> Entropy()([0.25, 0.75]).round(3)
    array([[0.562, 0.562]])
    """

    name = "entropy"

    @Formula
    @staticmethod
    def formula(proba: Array, _: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        p, scores = proba.ravel(), out.ravel()
        for cell in range(len(p)):
            # A quarter of the entropy stays within the range of exact sums.
            scores[cell] = summable(max(p[cell] * _log_loss(p[cell]), 0.0) / 4)
        _spread_row_sums(out)
        for cell in range(len(p)):
            scores[cell] *= 4


@dataclass(frozen=True)
class HCS(CompiledScore):
    """The Hybrid Calibration Score: w_brier Brier + w_log log loss + w_ece ECE.

    From Carreno, Nguyen, Luo and Fish, "Reliable TV Audience Forecasting with Conformal
    Prediction". The weights are rescaled to sum to 1. The ECE is one constant added to every score,
    so it changes no set, and only the ratio of the first two weights matters.

    Parameters
    ----------
    w_brier, w_log : float, default 0.5
        The weights of the Brier score and of the log loss. One of them must be positive.
    w_ece : float, default 0
        The weight of the expected calibration error.
    ece : float, default 0
        That error. `calibrate` replaces it with what the calibration rows show.

    Examples
    --------
    >>> HCS(w_brier=3, w_log=1)([0.25, 0.75]).round(3)
    array([[1.19 , 0.166]])
    """

    name = "hcs"
    w_brier: float = 0.5
    w_log: float = 0.5
    w_ece: float = 0.0
    ece: float = 0.0

    def __post_init__(self) -> None:
        for name in ("w_brier", "w_log", "w_ece", "ece"):
            check_number(getattr(self, name), name)
        require(
            self.w_brier + self.w_log > 1e-6 * self.w_ece,
            "HCS needs some weight on w_brier or w_log: ECE alone gives every label one score.",
        )

    def coefficients(self) -> Sequence[float]:
        total = self.w_brier + self.w_log + self.w_ece
        return self.w_brier / total, self.w_log / total, self.w_ece / total * self.ece

    def calibrated_on(
        self, proba: Array, labels: Ints, classes: Sequence[Label], features: object
    ) -> Self:
        return replace(self, ece=expected_calibration_error(proba, labels))

    @Formula
    @staticmethod
    def formula(proba: Array, weights: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        _spread_squared_norms(proba, out)
        p, scores = proba.ravel(), out.ravel()
        for cell in range(len(p)):
            scores[cell] = _hcs(weights, scores[cell], p[cell])

    @formula.shortcut
    @staticmethod
    def _sets(matrix: Array, weights: Floats, limits: Floats, rounded: Array, mask: Bools) -> bool:
        # Single precision settles every label but those within its rounding of their limit.
        rows, classes = matrix.shape
        step = max(1, min(tile_rows(classes), rows))
        w_brier, w_log = np.float32(weights[0]), np.float32(weights[1])
        room, sums = np.empty((step, classes), np.float32), np.empty(step, np.float32)
        exact, allowed = np.empty((step, classes)), np.empty(step * classes, np.float32)
        size = 0.0
        for label in range(classes):
            allowed[label] = limits[label] - weights[0] - weights[2]
            size = max(size, abs(limits[label]) if abs(limits[label]) < np.inf else 0.0)
        slack = np.float32(4e-6 * (1 + size) + classes * 2.0**-23)
        _repeat_first_row(allowed, classes)
        for first in range(0, rows, step):
            tile, largest = rounded[first : first + step], np.uint32(0)
            source, inside = matrix[first : first + step].flat, mask[first : first + step].flat
            cells, norms = tile.flat, room.flat
            for cell in range(tile.size):
                p, bits = rounded_to_float32(source[cell])
                cells[cell], largest = p, max(largest, bits)
                norms[cell] = max(p, _SQUARABLE) * max(p, _SQUARABLE)
            if not are_probabilities(tile, largest, sums):
                return False
            row_sums(room[: len(tile)], sums)
            spread(sums, room[: len(tile)])
            nearest = np.uint32(_TWO_BITS)
            for cell in range(tile.size):
                p = cells[cell]
                excess = w_brier * (norms[cell] - (p + p)) + w_log * _rough_log_loss(p)
                excess -= allowed[cell]
                inside[cell] = excess < np.float32(0)
                distance = abs(max(excess, np.float32(0)) if p < _SMALLEST_NORMAL else excess)
                nearest = min(nearest, np.float32(distance).view(np.uint32))
            if np.uint32(nearest).view(np.float32) < slack:
                _spread_squared_norms(tile, exact[: len(tile)])
                for row in range(len(tile)):
                    for label in range(classes):
                        score = _hcs(weights, exact[row, label], tile[row, label])
                        mask[first + row, label] = score <= limits[label]
        return True


def expected_calibration_error(proba: Array, labels: Ints, *, bins: int = 10) -> float:
    """The size-weighted mean of |accuracy - confidence| over equal-width bins of confidence.

    As in Guo et al., arXiv:1706.04599.

    Parameters
    ----------
    proba : ndarray of shape (rows, classes)
        The probabilities. A row's confidence is its largest.
    labels : ndarray of int
        The column of each row's true label.
    bins : int, default 10
        The number of bins between 0 and 1.

    Returns
    -------
    float
        From 0, where confidence matches accuracy in every bin, to 1.

    Examples
    --------
    >>> expected_calibration_error(np.array([[0.75, 0.25], [0.75, 0.25]]), np.array([0, 1]))
    0.25
    """
    bins = check_count(bins, "bins")
    confidence = proba.max(axis=1).astype(np.float64)
    excess = (proba.argmax(axis=1) == labels) - confidence
    which = np.minimum((confidence * bins).astype(np.int64), bins - 1)
    return float(np.abs(np.bincount(which, weights=excess)).sum() / len(labels))
