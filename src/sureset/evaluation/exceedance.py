"""The stated probabilities of exceeding a value, against how often it was exceeded."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, percent, plain, quantity
from sureset._base.inputs import Bools, Floats
from sureset._base.rates import (
    TOO_FEW_LABELS,
    Counts,
    Rate,
    Sample,
    counted,
    labelled,
    ratio,
    ratios,
)
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import addable
from sureset.evaluation.verdict import Tested, falls_short

AS_ESTIMATED, OFF = "as estimated", "off"
_EDGES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)


@dataclass(frozen=True, eq=False)
class ExceedanceCounts(Counts):
    """By band of stated probability: the rows, the sum of it, and the rows above the value."""

    rows: Any
    stated: Any
    above: Any

    @classmethod
    def of(cls, stated: Floats, is_above: Bools, sample: Sample | None = None) -> Self:
        stated = labelled(stated, sample)
        bands, length = np.searchsorted(_EDGES, stated), len(_EDGES) + 1
        return cls(
            counted(bands, length, sample),
            counted(bands, length, sample, addable(stated)),
            counted(np.where(is_above, bands, -1), length, sample),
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

    @classmethod
    def of(cls, counts: ExceedanceCounts, value: float, calibration_rows: int) -> Self:
        rows, stated = counts.rows.sum(), ratios(counts.stated, counts.rows)
        # A band's probability rests on about its own share of the calibration rows.
        sizes = np.nan_to_num(ratios(counts.rows, rows) * calibration_rows).astype(np.int64)
        tests = (
            Tested(hits, counts.rows, np.nan_to_num(share * sizes).astype(np.int64), sizes)
            for hits, share in ((counts.above, stated), (counts.rows - counts.above, 1 - stated))
        )
        outcome = OFF if any(own.any() for own in falls_short(*tests)) else AS_ESTIMATED
        observed = Rate.of(counts.above.sum(), rows)
        return cls(
            value=float(value),
            stated=ratio(counts.stated.sum(), rows),
            observed=observed,
            by_stated=tuple(
                ExceedanceBand(float(share), Rate.of(counts.above[at], counts.rows[at]))
                for at, share in enumerate(stated)
                if counts.rows[at]
            ),
            verdict=TOO_FEW_LABELS if math.isnan(observed.value) else outcome,
            sampling=sampling(rows),
        )

    def _columns(self) -> Mapping[str, Any]:
        return columns_of([plain(band) for band in self.by_stated])

    def blocks(self) -> list[Block]:
        value = quantity(self.value)
        if self.verdict == TOO_FEW_LABELS:
            return [f"There are too few labelled rows to check the chance of exceeding {value}."]
        agreement = "differ by more than noise" if self.verdict == OFF else "agree within noise"
        rows = [
            (percent(own.stated), f"{own.observed.rows:,}", str(own.observed))
            for own in self.by_stated
        ]
        return [
            f"The estimated chance of exceeding {value} was {percent(self.stated)} on average, and "
            f"{self.observed} of the rows exceeded it. From the least likely rows to the most, "
            f"the estimates and the outcomes {agreement}.",
            Table("", ("estimated", "rows", "observed (95% interval)"), rows),
        ]
