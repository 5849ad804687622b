"""Intervals against known values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.display import Block, Result, Table, columns_of, level, plain, quantity
from sureset.evaluation.verdict import falls_short, verdict
from sureset.inputs.arrays import Floats, Ints
from sureset.inputs.labels import Label
from sureset.scores.residuals import interval_scores
from sureset.stats import Counts, Rate, ratio

WIDTH_GROUPS = 5


def exact_sum(values: Floats) -> Any:
    """The sum of the values at 32 bits each, as a fraction, so that chunks add up in any order."""
    if not np.isfinite(values).all():
        return math.inf
    mantissas, exponents = np.frexp(values)
    sums = np.zeros(2_200, np.int64)
    np.add.at(sums, exponents + 1_100, np.rint(mantissas * 2.0**32).astype(np.int64))
    powers = np.flatnonzero(sums).tolist()
    return sum((int(sums[at]) * Fraction(2) ** (at - 1_132) for at in powers), Fraction(0))


def width_edges(calibration: RegressionCalibration, alpha: float) -> Floats:
    """Borders between narrow and wide, from the calibration rows, so that all chunks agree."""
    score = calibration.nonconformity
    if not (score.spread_weight or score.quantile_weight):
        return np.empty(0)
    return np.unique(even_width_edges(calibration.left_out_intervals(alpha).width))


def even_width_edges(widths: Floats) -> Floats:
    # Raised a little, so that widths that differ only in their last bits are one group.
    edges = np.sort(widths)[np.arange(1, WIDTH_GROUPS) * len(widths) // WIDTH_GROUPS]
    return np.asarray(edges * (1 + 1e-9))


@dataclass(frozen=True, eq=False)
class IntervalCounts(Counts):
    """The first four go by group of widths."""

    rows: Ints
    covered: Ints
    widths: Any
    scores: Any
    empty: int
    stratum_rows: Ints
    stratum_covered: Ints

    @classmethod
    def of(cls, intervals: PredictionIntervals, y: Floats, edges: Floats) -> Self:
        covered, groups = intervals.contains(y), np.searchsorted(edges, intervals.width)
        scores = interval_scores(intervals.low, intervals.high, y, intervals.alpha)
        strata = len(intervals.calibration.stratum_rows)

        def sums(values: Floats) -> Any:
            # An empty interval has no ends to measure a miss from.
            kept = np.where(intervals.empty, -1, groups)
            return np.array([exact_sum(values[kept == at]) for at in range(len(edges) + 1)], object)

        return cls(
            np.bincount(groups, minlength=len(edges) + 1),
            np.bincount(groups[covered], minlength=len(edges) + 1),
            sums(intervals.width),
            sums(scores),
            int(intervals.empty.sum()),
            np.bincount(intervals.strata, minlength=strata),
            np.bincount(intervals.strata[covered], minlength=strata),
        )

    def means(self, groups: Any = slice(None)) -> tuple[float, float, float]:
        """Coverage, mean width and mean interval score, over all or some groups of widths."""
        # Empty intervals are among the narrowest, and have no score.
        scored = self.rows - self.empty * (np.arange(len(self.rows)) == 0)
        pairs = ((self.covered, self.rows), (self.widths, self.rows), (self.scores, scored))
        coverage, width, score = (
            ratio(np.sum(a[groups]), int(np.sum(b[groups]))) for a, b in pairs
        )
        return coverage, width, score


@dataclass(frozen=True)
class WidthEvaluation:
    """The rows whose intervals are at most `up_to` wide, and wider than the group before."""

    up_to: float
    rows: int
    coverage: Rate
    mean_width: float
    interval_score: float


@dataclass(frozen=True, repr=False, eq=False)
class IntervalEvaluation(Result):
    """`interval_score` is width plus a price for misses, over the intervals that aren't empty."""

    alpha: float
    rows: int
    coverage: Rate
    mean_width: float
    interval_score: float
    empty_rate: Rate
    by_width: tuple[WidthEvaluation, ...]
    by_stratum: dict[Label, Rate]
    verdict: str

    def _columns(self) -> Mapping[str, Any]:
        return columns_of([plain(group) for group in self.by_width])

    def blocks(self) -> list[Block]:
        overall = [
            ("coverage", str(self.coverage)),
            ("mean width", quantity(self.mean_width)),
            ("interval score (lower is better)", quantity(self.interval_score)),
            *[("empty intervals", str(self.empty_rate))] * bool(self.empty_rate.value > 0),
        ]
        blocks: list[Block] = [
            f"Intervals for {level(1 - self.alpha)} coverage, on {self.rows:,} rows with a known "
            f"value. Verdict: {self.verdict}.",
            Table("", ("measure", "value (95% interval)"), overall),
        ]
        if len(self.by_width) > 1:
            header = ("width", "rows", "coverage", "mean width", "interval score")
            lines = [
                (
                    f"up to {quantity(group.up_to)}" if group.up_to < math.inf else "wider",
                    f"{group.rows:,}",
                    str(group.coverage),
                    *map(quantity, (group.mean_width, group.interval_score)),
                )
                for group in self.by_width
            ]
            blocks.append(Table("By width (nothing is promised for these)", header, lines))
        if self.by_stratum:
            rows = [(str(name), f"{c.rows:,}", str(c)) for name, c in self.by_stratum.items()]
            blocks.append(Table("By stratum", ("stratum", "rows", "coverage"), rows))
        return blocks


def interval_evaluation_from(
    counts: IntervalCounts,
    calibration: RegressionCalibration,
    alpha: float,
    assurance: float | None = None,
) -> IntervalEvaluation:
    sizes, rank = calibration.stratum_rows, calibration.end_ranks(alpha, assurance)
    if calibration.nonconformity.signed:  # each end gives up its own share of the ranks
        rank = 2 * rank - sizes - 1
    is_short = falls_short(counts.stratum_covered, counts.stratum_rows, rank, sizes)
    rows, limits = int(counts.rows.sum()), [*width_edges(calibration, alpha).tolist(), math.inf]
    _, mean_width, interval_score = counts.means()
    by_width = tuple(
        WidthEvaluation(
            limit,
            int(counts.rows[at]),
            Rate.of(counts.covered[at], counts.rows[at]),
            *counts.means(at)[1:],
        )
        for at, limit in enumerate(limits)
    )
    by_stratum = map(Rate.of, counts.stratum_covered, counts.stratum_rows)
    return IntervalEvaluation(
        alpha=alpha,
        rows=rows,
        coverage=Rate.of(counts.covered.sum(), rows),
        mean_width=mean_width,
        interval_score=interval_score,
        empty_rate=Rate.of(counts.empty, rows),
        by_width=by_width,
        by_stratum=dict(zip(calibration.stratum_names, by_stratum, strict=False)),
        verdict=verdict(rows, is_short.any()),
    )
