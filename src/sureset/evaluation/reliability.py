"""Whether stated probabilities mean what they say: of the top label, or of exceeding a value."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from sureset._base.display import (
    Block,
    Result,
    Table,
    amount,
    columns_of,
    level,
    percent,
    plain,
    quantity,
)
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Floats, Ints
from sureset._base.parallel import kernel
from sureset._base.rates import (
    TOO_FEW_LABELS,
    Count,
    Rate,
    Sample,
    counted,
    counted_hits,
    estimated,
    labelled,
    ratio,
    ratios,
    seen,
)
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.evaluation.coverage import CoverageTest, EvaluationCounts, falls_short
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import addable

_BINS = 10
_UNITS = 2**20  # whole numbers add up alike in any order, so chunks can't change a sum


@dataclass(frozen=True, eq=False)
class ReliabilityCounts(EvaluationCounts):
    """For each tenth of confidence: its rows, those that are right, and their confidences' sum."""

    rows: Count
    right: Count
    confidence: Count

    @classmethod
    def of(cls, proba: Array, labels: Ints, sample: Sample | None = None) -> Self:
        """`labels` are the labelled rows' columns, with -1 for a label that is not a class."""
        proba = np.ascontiguousarray(labelled(proba, sample))
        top, bins, units = _binned(proba, proba.view(f"i{proba.itemsize}"))
        right, rows = counted_hits(bins, top == labels, _BINS, sample)
        return cls(rows, right, counted(bins, _BINS, sample, units))

    def evaluation(self) -> "Reliability":
        rows, right = estimated(self.rows), estimated(self.right)
        expected, filled = estimated(self.confidence) / _UNITS, np.flatnonzero(rows > 0)
        stated = np.minimum(expected[filled] / rows[filled], 1)
        # The mean distance of a normal share from its expectation.
        noise = np.sqrt(2 / math.pi * stated * (1 - stated) / seen(self.rows)[filled])
        bins = tuple(
            ConfidenceBin(
                at / _BINS, (at + 1) / _BINS, mean, Rate.of(self.right[at], self.rows[at])
            )
            for at, mean in zip(filled.tolist(), stated.tolist(), strict=True)
        )
        sums = (np.abs(right - expected), noise * rows[filled], expected, right)
        ece, by_chance, confidence, accuracy = (ratio(part.sum(), rows.sum()) for part in sums)
        return Reliability(int(self.rows.sum()), ece, by_chance, confidence, accuracy, bins)


@kernel
def _binned(proba: Array, bits: Array) -> tuple[Ints, Ints, Floats]:
    """Each row's top column, and that probability's tenth and units."""
    rows, classes = proba.shape
    top, bins, units = np.empty(rows, np.int64), np.empty(rows, np.int64), np.empty(rows)
    for row in range(rows):
        # Floats from zero up order as their bits do, and whole numbers compare without a branch.
        most, at = bits[row, 0], classes
        for column in range(classes):
            most = max(most, bits[row, column])
        for column in range(classes):
            at = min(at, column + classes * (bits[row, column] != most))
        confidence = np.float64(proba[row, at])
        top[row], bins[row] = at, min(int(confidence * _BINS), _BINS - 1)
        units[row] = np.rint(confidence * _UNITS)
    return top, bins, units


@dataclass(frozen=True)
class ConfidenceBin:
    """The rows whose top probability is from `start` to `stop`: its mean, and the share right."""

    start: float
    stop: float
    confidence: float
    right: Rate


@dataclass(frozen=True, repr=False, eq=False)
class Reliability(Result):
    """How far the top label's probability is from how often that label is right.

    Attributes
    ----------
    rows : int
        The number of labelled rows.
    ece : float
        The expected calibration error: the mean over rows of |share right - mean confidence| in
        the row's tenth of confidence (Naeini, Cooper and Hauskrecht, AAAI 2015).
    ece_by_chance : float
        About what perfectly calibrated probabilities would score on this many rows.
    confidence, accuracy : float
        The mean top probability, and the share of rows whose top label is right.
    bins : tuple of ConfidenceBin
        The tenths that have rows. Each has `start`, `stop`, `confidence` and the rate `right`.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.2, 0.8]] * 5, [0, 1] * 5)
    >>> sureset.evaluate(cal.predict([[0.75, 0.25]] * 4), [0, 1, 0, 1]).reliability.ece
    0.25
    """

    rows: int
    ece: float
    ece_by_chance: float
    confidence: float
    accuracy: float
    bins: tuple[ConfidenceBin, ...]

    def _headline(self, whose: str = "The") -> str:
        return (
            f"{whose} probabilities give the top label {percent(self.confidence)} on average, and "
            f"it is right in {percent(self.accuracy)} of {amount(self.rows)}. Their expected "
            f"calibration error (ECE) is {percent(self.ece)}, where chance alone would give about "
            f"{percent(self.ece_by_chance)}."
        )

    def _columns(self) -> Frame:
        return columns_of([vars(tenth) for tenth in self.bins])

    def _blocks(self) -> list[Block]:
        rows = [
            (
                f"{level(tenth.start)} to {level(tenth.stop)}",
                f"{tenth.right.rows:,}",
                percent(tenth.confidence),
                str(tenth.right),
            )
            for tenth in self.bins
        ]
        return [self._headline(), Table("", ("top probability", "rows", "mean", "right"), rows)]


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

    def _blocks(self) -> list[Block]:
        if self.verdict == TOO_FEW_LABELS:
            return [self._headline()]
        rows = [
            (percent(band.stated), f"{band.observed.rows:,}", str(band.observed))
            for band in self.by_stated
        ]
        return [self._headline(), Table("", ("estimated", "rows", "observed (95% interval)"), rows)]
