"""Scores that measure a label against the leaders of its row: gap, margins, ratio and SOCOP."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sureset._base.inputs import Array, Floats, check_number
from sureset._base.parallel import inlined
from sureset._base.tiles import row_maxima, spread, summable
from sureset.scores.base import CompiledScore
from sureset.scores.losses import ZERO_STAND_IN
from sureset.scores.runner import Formula


@inlined
def _top_two(proba: Array, row: int) -> tuple[float, float]:
    first = second = np.float32(0)
    for label in range(proba.shape[1]):
        p = proba[row, label]
        second = max(second, min(first, p))
        first = max(first, p)
    return np.float64(first), np.float64(second)


@dataclass(frozen=True)
class Gap(CompiledScore):
    """p1 - p_y: how far the label is behind the leader.

    A set always holds the top label, unless the calibration is smoothed.

    Examples
    --------
    >>> Gap()([0.25, 0.75])
    array([[0.5, 0. ]])
    """

    name = "gap"

    @Formula
    @staticmethod
    def formula(proba: Array, _: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        spread(row_maxima(proba), out)
        p, scores = proba.ravel(), out.ravel()
        for cell in range(len(p)):
            scores[cell] -= p[cell]


@dataclass(frozen=True)
class Margin(CompiledScore):
    """The largest other probability - p_y, which is negative for a clear leader.

    Examples
    --------
    >>> Margin()([0.25, 0.75])
    array([[ 0.5, -0.5]])
    """

    name = "margin"

    @Formula
    @staticmethod
    def formula(proba: Array, _: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        for row in range(len(proba)):
            first, second = _top_two(proba, row)
            for label in range(proba.shape[1]):
                p = proba[row, label]
                out[row, label] = (second if p == first else first) - p


@dataclass(frozen=True)
class TopMargin(CompiledScore):
    """p2 - p1, the margin of Carreno et al., signed so that larger is stranger.

    It ignores y, so without `by_class` a set holds every label or none.

    Examples
    --------
    >>> TopMargin()([0.25, 0.75])
    array([[-0.5, -0.5]])
    """

    name = "top_margin"

    @Formula
    @staticmethod
    def formula(proba: Array, _: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        for row in range(len(proba)):
            first, second = _top_two(proba, row)
            for label in range(proba.shape[1]):
                out[row, label] = second - first


@dataclass(frozen=True)
class Ratio(CompiledScore):
    """0 for the top label, and p1^power / p_y for the others.

    A set always holds the top label, unless the calibration is smoothed.

    Parameters
    ----------
    power : float, default 1
        From 0 to 20. At 0 the other labels rank as under hinge. A higher power spends the extra
        labels on rows with no clear leader, which leaves more rows with one label.

    Examples
    --------
    >>> Ratio()([0.125, 0.5, 0.375]).round(2)
    array([[4.  , 0.  , 1.33]])
    """

    name = "ratio"
    power: float = 1.0

    def __post_init__(self) -> None:
        check_number(self.power, "power", most=20)

    def coefficients(self) -> Sequence[float]:
        return (self.power,)

    @Formula
    @staticmethod
    def formula(proba: Array, given: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        tops = row_maxima(proba)
        for row in range(len(proba)):
            lead = np.float64(tops[row]) ** given[0]
            for label in range(proba.shape[1]):
                p = proba[row, label]
                out[row, label] = 0.0 if p == tops[row] else lead / max(p, ZERO_STAND_IN)


@inlined
def _price_of_doubt(proba: Array, row: int, first: float, second: float, lam: float) -> float:
    """The least (1 + lam (k - 1)) / (p2 + ... + pk), found without sorting.

    A label lowers the ratio just when lam / p is below it, so taking all such labels and
    recomputing reaches the minimum in a few rounds (Dinkelbach's method).
    """
    price = (1 + lam) / max(second, ZERO_STAND_IN)
    while True:
        cutoff, others, mass = lam / price, -1, -summable(first)
        for label in range(proba.shape[1]):
            helps = proba[row, label] > cutoff
            others += helps
            mass += summable(np.float64(proba[row, label])) if helps else 0.0
        if not (mass > 0 and (1 + lam * others) / mass < price):
            return price
        price = (1 + lam * others) / mass


@dataclass(frozen=True)
class SOCOP(CompiledScore):
    """Singleton-optimised score (arXiv:2509.24095): trades a little size for more singletons.

    The top label scores lam / p1, and the others max(eta, lam / p_y), where eta is the least
    (1 + lam (k - 1)) / (p2 + ... + pk) over k >= 2.

    Parameters
    ----------
    lam : float, default 0.1
        The cost of one more label, where a set of several labels costs 1. A smaller value favours
        one-label sets more.

    Examples
    --------
    >>> SOCOP()([0.125, 0.5, 0.375]).round(2)
    array([[2.4, 0.2, 2.4]])
    """

    name = "socop"
    lam: float = 0.1

    def __post_init__(self) -> None:
        check_number(self.lam, "lam")

    def coefficients(self) -> Sequence[float]:
        return (self.lam,)

    @Formula
    @staticmethod
    def formula(proba: Array, given: Floats, draws: Floats, window: Floats, out: Floats) -> None:
        lam = given[0]
        for row in range(len(proba)):
            first, second = _top_two(proba, row)
            eta = _price_of_doubt(proba, row, first, second, lam)
            for label in range(proba.shape[1]):
                p = max(np.float64(proba[row, label]), ZERO_STAND_IN)
                out[row, label] = lam / p if p == first else max(eta, lam / p)
