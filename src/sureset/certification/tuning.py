"""What a model keeps of its tuning rows, so that any later rule is guided as the first one was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Floats, require_array
from sureset.certification.guide import Guide
from sureset.certification.proposals import LabelledProposals, Proposer
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.scores.residuals import Forecast

_MOST_VALUES = 10_000
_KEPT = "_tuning"
"""Where a model's calibration holds them, so that `certify` needs nothing else."""


@dataclass(frozen=True, eq=False)
class TuningValues:
    """For regression, forecasts and outcomes: their counts depend on the tolerance or cut-off."""

    forecast: Forecast
    y: Floats

    def __post_init__(self) -> None:
        require_array(self.y, "y", np.float64, self.forecast.prediction.shape)

    @classmethod
    def of(cls, forecast: Forecast, y: Floats) -> Self:
        rows = np.arange(0, len(y), math.ceil(len(y) / _MOST_VALUES))
        return cls(forecast.take(rows), y[rows].astype(np.float64))

    def guide(self, proposer: Proposer) -> Guide:
        proposals = proposer.propose(self.forecast)
        rows = LabelledProposals.of(proposals, proposer.truth(self.y, proposals.centre))
        return Guide.of(rows, len(proposer.answers))


KeptTuning: TypeAlias = Guide | TuningValues


def attach(calibration: object, kept: Sequence[KeptTuning]) -> None:
    """Let a calibration carry what was kept for it, or for each of its labels."""
    is_by_label = isinstance(calibration, MultilabelCalibration)
    parts = getattr(calibration, "calibrations", ()) if is_by_label else (calibration,)
    require(len(kept) in (0, len(parts)), "The tuning rows don't fit the calibration.")
    for part, tuning in zip(parts, kept, strict=False):
        require(
            tuning.fits(len(getattr(part, "class_names", "1")))
            if isinstance(tuning, Guide)
            else isinstance(part, RegressionCalibration),
            "The tuning rows don't fit the calibration.",
        )
        vars(part)[_KEPT] = tuning


def attached_guide(proposer: Proposer) -> Guide | None:
    kept: KeptTuning | None = vars(proposer.calibration).get(_KEPT)
    return kept.guide(proposer) if isinstance(kept, TuningValues) else kept
