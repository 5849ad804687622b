"""Nonconformity scores, as objects with their parameters. Larger is stranger.

Pass one as `nonconformity=`. Calling one on probabilities gives the score of every label. In the
formulas, p_y is the label's probability and p1 >= p2 >= ... are those of its row, sorted.
"""

from sureset.scores.base import Tempered
from sureset.scores.distances import EmbeddingDistance, KnnDistance
from sureset.scores.losses import HCS, Brier, Entropy, Hinge, LogLoss, expected_calibration_error
from sureset.scores.margins import SOCOP, Gap, Margin, Ratio, TopMargin
from sureset.scores.ordered import APS, RAPS, SAPS, Rank
from sureset.scores.residuals import Residual

__all__ = [
    "APS",
    "HCS",
    "RAPS",
    "SAPS",
    "SOCOP",
    "Brier",
    "EmbeddingDistance",
    "Entropy",
    "Gap",
    "Hinge",
    "KnnDistance",
    "LogLoss",
    "Margin",
    "Rank",
    "Ratio",
    "Residual",
    "Tempered",
    "TopMargin",
    "expected_calibration_error",
]
