"""Scores that are losses on the probabilities: hinge, log loss, Brier, entropy and HCS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sureset.errors import require
from sureset.inputs.arrays import Array, Floats, Ints
from sureset.inputs.labels import Label
from sureset.inputs.options import check_count, check_number
from sureset.inputs.tiles import row_sums, spread, summable
from sureset.parallel import inlined
from sureset.scores.base import CompiledScore
from sureset.scores.runner import Formula

ZERO_STAND_IN = 2.0**-150
"""Below every positive float32: keeps logarithms and ratios finite without making a tie."""
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_LOG_TWO = math.log(2)


@inlined
def _log_loss(probability: Any) -> Any:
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
def _brier(squared_norm: Any, probability: Any) -> Any:
    return squared_norm - 2.0 * probability + 1.0


@dataclass(frozen=True)
class Hinge(CompiledScore):
    """1 - p_y. Gives the fewest labels on average when the probabilities are right.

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


@dataclass(frozen=True)
class LogLoss(CompiledScore):
    """-log p_y, which is about 104 at p_y = 0. Ranks as hinge does, but resolves tiny values."""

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
    """-sum_k p_k log p_k. It ignores y, so without `by_class` a set is all or nothing."""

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
    Prediction". The weights are rescaled to sum to 1. `ece` is measured on the calibration rows;
    as one constant added to every score it changes no set, so only the ratio of the first two
    weights matters.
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
        self, proba: Array, labels: Ints, classes: Sequence[Label], features: Any
    ) -> Self:
        return replace(self, ece=expected_calibration_error(proba, labels))

    @Formula
    @staticmethod
    def formula(proba: Array, weights: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        w_brier, w_log, constant = weights[0], weights[1], weights[2]
        _spread_squared_norms(proba, out)
        p, scores = proba.ravel(), out.ravel()
        for cell in range(len(p)):
            brier = _brier(scores[cell], p[cell])
            scores[cell] = w_brier * brier + w_log * _log_loss(p[cell]) + constant


def expected_calibration_error(proba: Array, labels: Ints, *, bins: int = 10) -> float:
    """The size-weighted mean of |accuracy - confidence| over equal-width bins of confidence.

    `labels` are column numbers.

    >>> expected_calibration_error(np.array([[0.75, 0.25], [0.75, 0.25]]), np.array([0, 1]))
    0.25
    """
    bins = check_count(bins, "bins")
    confidence = proba.max(axis=1).astype(np.float64)
    excess = (proba.argmax(axis=1) == labels) - confidence
    which = np.minimum((confidence * bins).astype(np.int64), bins - 1)
    return float(np.abs(np.bincount(which, weights=excess)).sum() / len(labels))
