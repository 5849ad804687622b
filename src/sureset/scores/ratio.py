"""The ratio score: how many times more probable the top label is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sureset.inputs.arrays import Array, Floats
from sureset.inputs.options import check_number
from sureset.inputs.tiles import row_maxima
from sureset.scores.base import CompiledScore
from sureset.scores.losses import ZERO_STAND_IN
from sureset.scores.runner import Formula


@dataclass(frozen=True)
class Ratio(CompiledScore):
    """0 for the top label, else p1^power / p_y. Never gives an empty plain set.

    At power 0 the other labels rank as under hinge. A higher power spends the extra labels on
    rows with no clear leader, which leaves more rows with one label.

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
