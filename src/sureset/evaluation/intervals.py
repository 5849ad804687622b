"""Intervals against known values."""

import math
from dataclasses import KW_ONLY, dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from sureset._base.display import Block, Table, columns_of, plain, quantity
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Floats
from sureset._base.labels import Label
from sureset._base.rates import Count, Rate, Sample, counted, counted_hits, labelled, ratio
from sureset.conformal.ranks import threshold_rank
from sureset.conformal.regression.intervals import IntervalPromise, PredictionIntervals
from sureset.conformal.regression.joint import JointIntervals
from sureset.evaluation.coverage import CoverageCounts, RegionEvaluation
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import stratum_table
from sureset.scores.residuals import interval_scores

WIDTH_GROUPS = 5


def exact_sum(values: Floats) -> Fraction | float:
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
    widths = promise.calibration_widths
    return np.unique(even_width_edges(widths)) if len(widths) else widths


def even_width_edges(widths: Floats) -> Floats:
    # Raised a little, so that widths that differ only in their last bits are one group.
    edges = np.sort(widths)[np.arange(1, WIDTH_GROUPS) * len(widths) // WIDTH_GROUPS]
    return np.asarray(edges * (1 + 1e-9))


@dataclass(frozen=True, eq=False)
class IntervalCounts(CoverageCounts):
    """These go by how wide the intervals are, in groups that `edges` divide."""

    covered: Count
    rows: Count
    scored: Count
    """The intervals that aren't empty. An empty one has no ends to measure a miss from."""
    widths: Count
    scores: Count
    _: KW_ONLY
    edges: Floats

    @classmethod
    def of(
        cls, intervals: PredictionIntervals, y: Floats, edges: Floats, sample: Sample | None = None
    ) -> Self:
        intervals, length, promise = labelled(intervals, sample), len(edges) + 1, intervals.promise
        covered, groups = intervals.contains(y), np.searchsorted(edges, intervals.width)
        scored = np.where(intervals.empty, -1, groups)

        def sums(values: Floats) -> Count:
            if sample is None:
                return np.array([exact_sum(values[scored == at]) for at in range(length)], object)
            places = np.ndindex(length, len(sample.rows))
            cells = [
                exact_sum(values[(scored == at) & (sample.layers == layer)]) for at, layer in places
            ]
            return sample.holding(np.array(cells, object).reshape(length, -1, 1))

        return cls(
            *counted_hits(intervals.strata, covered, len(promise.stratum_rows), sample),
            *counted_hits(groups, covered, length, sample),
            counted(scored, length, sample),
            sums(intervals.width),
            sums(interval_scores(intervals.low, intervals.high, y, intervals.alpha)),
            alpha=promise.alpha,
            stratum_names=promise.stratum_names,
            ranks=promise.ranks,
            calibration_rows=promise.stratum_rows,
            edges=edges,
        )

    def means(self, group: int | None = None) -> tuple[float, float, float]:
        """Coverage, mean width and mean interval score, of all rows or of one group of widths."""
        at = slice(None) if group is None else slice(group, group + 1)
        pairs = ((self.covered, self.rows), (self.widths, self.rows), (self.scores, self.scored))
        coverage, width, score = (ratio(a[at].sum(), b[at].sum()) for a, b in pairs)
        return coverage, width, score

    def evaluation(self) -> "IntervalEvaluation":
        rows, (_, mean_width, interval_score) = self.rows.sum(), self.means()
        by_width = tuple(
            WidthEvaluation(
                limit,
                int(self.rows[at]),
                Rate.of(self.covered[at], self.rows[at]),
                *self.means(at)[1:],
            )
            for at, limit in enumerate([*self.edges.tolist(), math.inf])
        )
        return IntervalEvaluation(
            alpha=self.alpha,
            rows=int(rows),
            coverage=Rate.of(self.covered.sum(), rows),
            mean_width=mean_width,
            interval_score=interval_score,
            empty_rate=Rate.of(rows - self.scored.sum(), rows),
            by_width=by_width,
            by_stratum=self.by_stratum,
            verdict=self.verdict,
            sampling=sampling(rows),
        )


@dataclass(frozen=True)
class WidthEvaluation:
    """The rows whose intervals are at most `up_to` wide, and wider than the group before."""

    up_to: float
    rows: int
    coverage: Rate
    mean_width: float
    interval_score: float


@dataclass(frozen=True, repr=False, eq=False)
class IntervalEvaluation(RegionEvaluation):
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

    def _columns(self) -> Frame:
        return columns_of([plain(group) for group in self.by_width])

    def _headline(self) -> str:
        held = self._how_often_held("intervals", "value", self.coverage)
        if math.isfinite(self.mean_width):
            return f"{held} They were {quantity(self.mean_width)} wide on average."
        return f"{held} At least one was infinite." if math.isinf(self.mean_width) else held

    def _overall(self) -> Table:
        overall = [
            ("coverage", str(self.coverage)),
            ("mean width", quantity(self.mean_width)),
            ("interval score (lower is better)", quantity(self.interval_score)),
        ]
        if self.empty_rate.value > 0:
            overall.append(("empty intervals", str(self.empty_rate)))
        return Table("", ("measure", "value (95% interval)"), overall)

    def _breakdowns(self) -> list[Block]:
        if len(self.by_width) == 1:
            return stratum_table(self.by_stratum)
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
        by_width = Table("By width (nothing is promised for these)", header, lines)
        return [by_width, *stratum_table(self.by_stratum)]


@dataclass(frozen=True, eq=False)
class JointCounts(CoverageCounts):
    """A row is covered if all of its values are. `by_target` holds each one's `IntervalCounts`."""

    by_target: Array
    _: KW_ONLY
    target_names: tuple[Label, ...]

    @classmethod
    def of(cls, intervals: JointIntervals, y: Floats, sample: Sample | None = None) -> Self:
        parts = zip(intervals.by_target.values(), y.T, strict=True)
        known, promise = labelled(intervals, sample), intervals.first.promise
        sizes = promise.stratum_rows
        return cls(
            *counted_hits(known.first.strata, known.contains(y), len(sizes), sample),
            np.array([IntervalCounts.of(*part, np.empty(0), sample) for part in parts], object),
            alpha=promise.alpha,
            stratum_names=promise.stratum_names,
            ranks=threshold_rank(sizes, promise.alpha),
            calibration_rows=sizes,
            target_names=tuple(intervals.by_target),
        )

    def evaluation(self) -> "JointEvaluation":
        rows = self.stratum_rows.sum()
        return JointEvaluation(
            alpha=self.alpha,
            rows=int(rows),
            coverage=Rate.of(self.stratum_covered.sum(), rows),
            by_target={
                name: TargetEvaluation(Rate.of(target.covered.sum(), rows), target.means()[1])
                for name, target in zip(self.target_names, self.by_target, strict=True)
            },
            by_stratum=self.by_stratum,
            verdict=self.verdict,
            sampling=sampling(rows),
        )


@dataclass(frozen=True)
class TargetEvaluation:
    """One target's own intervals, which cover more than the joint promise."""

    coverage: Rate
    mean_width: float


@dataclass(frozen=True, repr=False, eq=False)
class JointEvaluation(RegionEvaluation):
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

    def _columns(self) -> Frame:
        return columns_of([{"target": name, **plain(row)} for name, row in self.by_target.items()])

    def _headline(self) -> str:
        return self._how_often_held("intervals", "values of all targets", self.coverage)

    def _overall(self) -> Table:
        rows = [
            (str(name), str(target.coverage), quantity(target.mean_width))
            for name, target in self.by_target.items()
        ]
        return Table("Each target on its own", ("target", "coverage", "mean width"), rows)
