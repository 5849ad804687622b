"""Intervals against known values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, plain, quantity
from sureset._base.inputs import Array, Floats
from sureset._base.labels import Label
from sureset._base.rates import Counts, Rate, Sample, counted, labelled, ratio
from sureset.conformal.ranks import threshold_rank
from sureset.conformal.regression.intervals import IntervalPromise, PredictionIntervals
from sureset.conformal.regression.joint import JointIntervals
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import rates_by, stratum_table
from sureset.evaluation.verdict import held, stratified_verdict
from sureset.scores.residuals import interval_scores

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


def width_edges(promise: IntervalPromise) -> Floats:
    """Borders between narrow and wide, from the calibration rows, so that all chunks agree."""
    widths = promise.own_widths()
    return np.unique(even_width_edges(widths)) if len(widths) else widths


def even_width_edges(widths: Floats) -> Floats:
    # Raised a little, so that widths that differ only in their last bits are one group.
    edges = np.sort(widths)[np.arange(1, WIDTH_GROUPS) * len(widths) // WIDTH_GROUPS]
    return np.asarray(edges * (1 + 1e-9))


@dataclass(frozen=True, eq=False)
class IntervalCounts(Counts):
    """`stratum_rows` and `stratum_covered` go by stratum, and the others by how wide rows are."""

    rows: Any
    covered: Any
    scored: Any
    """The intervals that aren't empty. An empty one has no ends to measure a miss from."""
    widths: Any
    scores: Any
    stratum_rows: Any
    stratum_covered: Any

    @classmethod
    def of(
        cls, intervals: PredictionIntervals, y: Floats, edges: Floats, sample: Sample | None = None
    ) -> Self:
        intervals, length = labelled(intervals, sample), len(edges) + 1
        covered, groups = intervals.contains(y), np.searchsorted(edges, intervals.width)
        scored, strata = np.where(intervals.empty, -1, groups), len(intervals.promise.stratum_rows)

        def sums(values: Floats) -> Any:
            if sample is None:
                return np.array([exact_sum(values[scored == at]) for at in range(length)], object)
            places = np.ndindex(length, len(sample.rows))
            cells = [
                exact_sum(values[(scored == at) & (sample.layers == own)]) for at, own in places
            ]
            return sample.holding(np.array(cells, object).reshape(length, -1, 1))

        return cls(
            counted(groups, length, sample),
            counted(np.where(covered, groups, -1), length, sample),
            counted(scored, length, sample),
            sums(intervals.width),
            sums(interval_scores(intervals.low, intervals.high, y, intervals.alpha)),
            counted(intervals.strata, strata, sample),
            counted(np.where(covered, intervals.strata, -1), strata, sample),
        )

    def means(self, group: int | None = None) -> tuple[float, float, float]:
        """Coverage, mean width and mean interval score, of all rows or of one group of widths."""
        at = slice(None) if group is None else slice(group, group + 1)
        pairs = ((self.covered, self.rows), (self.widths, self.rows), (self.scores, self.scored))
        coverage, width, score = (ratio(a[at].sum(), b[at].sum()) for a, b in pairs)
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
    """Intervals against the true values.

    Attributes
    ----------
    alpha : float
        How often the intervals were allowed to miss.
    rows : int
        The rows with a known value.
    coverage : Rate
        How often an interval held the true value.
    mean_width : float
        The mean distance between the ends.
    interval_score : float
        The mean of the width plus 2 / alpha times the distance of a miss, over the intervals that
        aren't empty (Winkler's score). Lower is better.
    empty_rate : Rate
        The share of intervals that are empty.
    by_width : tuple of WidthEvaluation
        The same figures from the narrowest intervals to the widest.
    by_stratum : dict of Rate
        Coverage in each stratum.
    verdict : str
        "below promise" if coverage is too low to be bad luck, overall or in some stratum.
    sampling : str
        How rows without a value were allowed for, if there were any.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression([0] * 19, range(1, 20))
    >>> checked = sureset.evaluate(cal.predict([0, 0]), [5, 25])
    >>> checked.coverage.value, checked.mean_width
    (0.5, 36.0)
    """

    alpha: float
    rows: int
    coverage: Rate
    mean_width: float
    interval_score: float
    empty_rate: Rate
    by_width: tuple[WidthEvaluation, ...]
    by_stratum: dict[Label, Rate]
    verdict: str
    sampling: str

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
            held("intervals", "value", self.coverage, self.alpha, self.verdict)
            + f" They were {quantity(self.mean_width)} wide on average."
            * math.isfinite(self.mean_width)
            + " At least one was infinite." * math.isinf(self.mean_width),
            *filter(None, [self.sampling]),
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
                if group.rows
            ]
            blocks.append(Table("By width (nothing is promised for these)", header, lines))
        return blocks + stratum_table(self.by_stratum)


def interval_evaluation_from(
    counts: IntervalCounts, promise: IntervalPromise
) -> IntervalEvaluation:
    rows, (_, mean_width, interval_score) = counts.rows.sum(), counts.means()
    by_width = tuple(
        WidthEvaluation(
            limit,
            int(counts.rows[at]),
            Rate.of(counts.covered[at], counts.rows[at]),
            *counts.means(at)[1:],
        )
        for at, limit in enumerate([*width_edges(promise).tolist(), math.inf])
    )
    by_stratum = counts.stratum_covered, counts.stratum_rows
    return IntervalEvaluation(
        alpha=promise.alpha,
        rows=int(rows),
        coverage=Rate.of(counts.covered.sum(), rows),
        mean_width=mean_width,
        interval_score=interval_score,
        empty_rate=Rate.of(rows - counts.scored.sum(), rows),
        by_width=by_width,
        by_stratum=rates_by(promise.stratum_names, *by_stratum),
        verdict=stratified_verdict(*by_stratum, promise.ranks, promise.stratum_rows, promise.alpha),
        sampling=sampling(rows),
    )


@dataclass(frozen=True, eq=False)
class JointCounts(Counts):
    """`rows` and `covered` go by stratum. `by_target` holds each target's `IntervalCounts`."""

    rows: Any
    covered: Any
    by_target: Array

    @classmethod
    def of(cls, intervals: JointIntervals, y: Floats, sample: Sample | None = None) -> Self:
        parts = list(zip(intervals.by_target.values(), y.T, strict=True))
        strata, length = (
            labelled(intervals.first.strata, sample),
            len(intervals.first.promise.stratum_rows),
        )
        covered = labelled(intervals, sample).contains(y)
        return cls(
            counted(strata, length, sample),
            counted(np.where(covered, strata, -1), length, sample),
            np.array([IntervalCounts.of(*part, np.empty(0), sample) for part in parts], object),
        )


@dataclass(frozen=True)
class TargetEvaluation:
    """One target's own intervals, which cover more than the joint promise."""

    coverage: Rate
    mean_width: float


@dataclass(frozen=True, repr=False, eq=False)
class JointEvaluation(Result):
    """Intervals for several targets against the true values.

    Attributes
    ----------
    coverage : Rate
        How often all of a row's intervals held their values.
    by_target : dict of TargetEvaluation
        Each target's own coverage and mean width.
    alpha, rows, by_stratum, verdict, sampling
        As in `IntervalEvaluation`.

    Examples
    --------
    >>> import sureset
    >>> y = np.column_stack([np.arange(1, 40), 10 * np.arange(1, 40)])
    >>> cal = sureset.calibrate_regression(np.zeros((39, 2)), y)
    >>> checked = sureset.evaluate(cal.predict([[0, 0]]), [[5, 900]])
    >>> checked.coverage.value, checked.by_target[0].coverage.value
    (0.0, 1.0)
    """

    alpha: float
    rows: int
    coverage: Rate
    by_target: dict[Label, TargetEvaluation]
    by_stratum: dict[Label, Rate]
    verdict: str
    sampling: str

    @classmethod
    def of(cls, counts: JointCounts, names: Sequence[Label], promise: IntervalPromise) -> Self:
        rows, sizes, alpha = counts.rows.sum(), promise.stratum_rows, promise.alpha
        return cls(
            alpha=alpha,
            rows=int(rows),
            coverage=Rate.of(counts.covered.sum(), rows),
            by_target={
                name: TargetEvaluation(Rate.of(own.covered.sum(), rows), own.means()[1])
                for name, own in zip(names, counts.by_target, strict=True)
            },
            by_stratum=rates_by(promise.stratum_names, counts.covered, counts.rows),
            verdict=stratified_verdict(
                counts.covered, counts.rows, threshold_rank(sizes, alpha), sizes, alpha
            ),
            sampling=sampling(rows),
        )

    def _columns(self) -> Mapping[str, Any]:
        return columns_of([{"target": name, **plain(own)} for name, own in self.by_target.items()])

    def blocks(self) -> list[Block]:
        rows = [
            (str(k), str(own.coverage), quantity(own.mean_width))
            for k, own in self.by_target.items()
        ]
        return [
            held("intervals", "values of all targets", self.coverage, self.alpha, self.verdict),
            *filter(None, [self.sampling]),
            Table("Each target on its own", ("target", "coverage", "mean width"), rows),
            *stratum_table(self.by_stratum),
        ]
