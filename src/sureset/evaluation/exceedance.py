"""The stated probabilities of exceeding a value, against how often it was exceeded."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, percent, plain, quantity
from sureset._base.frames import Frame
from sureset._base.inputs import Floats
from sureset._base.rates import (
    TOO_FEW_LABELS,
    Count,
    Rate,
    Sample,
    counted,
    counted_hits,
    labelled,
    ratio,
    ratios,
)
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.evaluation.coverage import EvaluationCounts
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import addable
from sureset.evaluation.verdict import CoverageTest, falls_short

AS_ESTIMATED, OFF = "as estimated", "off"
_EDGES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)


@dataclass(frozen=True, eq=False)
class ExceedanceCounts(EvaluationCounts):
    """By band of stated probability: the rows above the value, all rows, and the sum of it."""

    above: Count
    rows: Count
    stated: Count
    _: KW_ONLY
    value: float
    calibration_rows: int

    @classmethod
    def at(
        cls, value: float, forecasts: PredictiveDistributions, y: Floats, sample: Sample | None
    ) -> Self:
        stated = labelled(forecasts.probability_above(value), sample)
        bands, length = np.searchsorted(_EDGES, stated), len(_EDGES) + 1
        return cls(
            *counted_hits(bands, y > value, length, sample),
            counted(bands, length, sample, addable(stated)),
            value=float(value),
            calibration_rows=len(forecasts.residuals.y),
        )

    def evaluation(self) -> "ExceedanceEvaluation":
        rows, stated = self.rows.sum(), ratios(self.stated, self.rows)
        # A band's probability rests on about its own share of the calibration rows.
        sizes = np.nan_to_num(ratios(self.rows, rows) * self.calibration_rows).astype(np.int64)
        tests = (
            CoverageTest(hits, self.rows, np.nan_to_num(share * sizes).astype(np.int64), sizes)
            for hits, share in ((self.above, stated), (self.rows - self.above, 1 - stated))
        )
        outcome = OFF if any(is_short.any() for is_short in falls_short(*tests)) else AS_ESTIMATED
        observed = Rate.of(self.above.sum(), rows)
        return ExceedanceEvaluation(
            value=self.value,
            stated=ratio(self.stated.sum(), rows),
            observed=observed,
            by_stated=tuple(
                ExceedanceBand(float(share), Rate.of(self.above[at], self.rows[at]))
                for at, share in enumerate(stated)
                if self.rows[at]
            ),
            verdict=TOO_FEW_LABELS if math.isnan(observed.value) else outcome,
            sampling=sampling(rows),
        )


@dataclass(frozen=True)
class ExceedanceBand:
    """Rows with about the same stated probability."""

    stated: float
    observed: Rate


@dataclass(frozen=True, repr=False, eq=False)
class ExceedanceEvaluation(Result):
    """A check of `probability_above` for one value.

    Attributes
    ----------
    value : float
        The value.
    stated : float
        The mean stated probability of exceeding it.
    observed : Rate
        How often it was exceeded.
    by_stated : tuple of ExceedanceBand
        The same two figures, from the least probable rows to the most.
    verdict : str
        "off" if they differ beyond the noise of both samples in some band, else "as estimated".
    sampling : str
        How rows without a value were allowed for, if there were any.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression([0] * 19, range(1, 20))
    >>> found = cal.predict_distribution([0, 0])
    >>> sureset.evaluate(found, [5, 15], exceeding=10).observed.value
    0.5
    """

    value: float
    stated: float
    observed: Rate
    by_stated: tuple[ExceedanceBand, ...]
    verdict: str
    sampling: str

    def _columns(self) -> Frame:
        return columns_of([plain(band) for band in self.by_stated])

    def _headline(self) -> str:
        value = quantity(self.value)
        if self.verdict == TOO_FEW_LABELS:
            return f"There are too few labelled rows to check the chance of exceeding {value}."
        agreement = "differ by more than noise" if self.verdict == OFF else "agree within noise"
        return (
            f"The estimated chance of exceeding {value} was {percent(self.stated)} on average, and "
            f"{self.observed} of the rows exceeded it. From the least likely rows to the most, "
            f"the estimates and the outcomes {agreement}."
        )

    def blocks(self) -> list[Block]:
        if self.verdict == TOO_FEW_LABELS:
            return [self._headline()]
        rows = [
            (percent(band.stated), f"{band.observed.rows:,}", str(band.observed))
            for band in self.by_stated
        ]
        return [self._headline(), Table("", ("estimated", "rows", "observed (95% interval)"), rows)]
