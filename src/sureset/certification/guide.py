"""What the tuning rows showed, as counts that a model file can keep."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Floats, Ints, require_array
from sureset.certification.proposals import LabelledProposals, Proposals, rows_by

_BANDS, _FEWEST_BANDS, _FEWEST_IN_BAND = 1024, 8, 2
_MOST_ROWS = 1_000_000  # more would say nothing new of where to spend a risk


@dataclass(frozen=True, eq=False)
class Guide:
    """How many tuning rows had each answer, band of confidence and truth. It holds no row."""

    answers: Ints
    confidence: Floats
    """The middle of the band."""
    truth: Ints
    counts: Ints

    def __post_init__(self) -> None:
        require_array(self.confidence, "confidence", np.float64, (None,))
        for name, least in (("answers", 0), ("truth", -1), ("counts", 1)):
            require_array(getattr(self, name), name, np.int64, self.confidence.shape)
            require((getattr(self, name) >= least).all(), f"The guide's {name} are out of range.")
        require(
            self.counts.sum(dtype=np.float64) <= _MOST_ROWS and not np.isnan(self.confidence).any(),
            "The guide's counts are out of range.",
        )

    @classmethod
    def of(cls, rows: LabelledProposals, answers: int) -> Self:
        step = max(math.ceil(len(rows) / _MOST_ROWS), 1)
        given, truth = rows.proposals.answers[::step], rows.truth[::step]
        confidence = rows.proposals.confidence[::step].astype(np.float64)
        cells = [np.empty((3, 0), np.int64)]
        middles = [np.empty(0)]
        for answer, group in enumerate(rows_by(given, answers)):
            if not len(group):
                continue
            ordered = np.sort(confidence[group])
            bands = min(max(_BANDS // answers, _FEWEST_BANDS), -(-len(group) // _FEWEST_IN_BAND))
            starts = np.unique(
                ordered.searchsorted(ordered[len(group) * np.arange(bands) // bands])
            )
            band = ordered[starts].searchsorted(confidence[group], "right") - 1
            kinds, counts = np.unique(band * (answers + 1) + truth[group] + 1, return_counts=True)
            band, shifted = np.divmod(kinds, answers + 1)
            middles.append(ordered[(starts + np.append(starts[1:], len(group))) // 2][band])
            cells.append(np.stack([np.full(len(band), answer), shifted - 1, counts]))
        given, truth, counts = np.hstack(cells).astype(np.int64)
        return cls(given, np.concatenate(middles), truth, counts)

    @cached_property
    def rows(self) -> LabelledProposals:
        """Rows with just these counts."""
        cells = np.arange(len(self.counts)).repeat(self.counts)
        proposals = Proposals.of(self.answers[cells], self.confidence[cells])
        return LabelledProposals.of(proposals, self.truth[cells])

    def fits(self, answers: int) -> bool:
        return bool(max(self.answers.max(initial=0), self.truth.max(initial=0)) < answers)
