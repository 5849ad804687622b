"""Sets against known labels: counts that add across chunks, and the rates that they give."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np

from sureset._base.display import Block, Table, amount, columns_of, number, percent, plain
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.rates import (
    TOO_FEW_LABELS,
    Count,
    Counts,
    Rate,
    Sample,
    counted,
    counted_hits,
    estimated,
    labelled,
    ratio,
)
from sureset.conformal.promise import SetPromise
from sureset.conformal.sets import PredictionSets
from sureset.evaluation.coverage import (
    BELOW_PROMISE,
    NO_PROMISE,
    NO_ROWS,
    CoverageTest,
    EvaluationCounts,
    RegionEvaluation,
    compliance,
    falls_short,
    pooled_test,
    verdict,
)
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.reliability import Reliability, ReliabilityCounts
from sureset.evaluation.strata import rates_by, stratum_table

NO_SINGLETONS = "no one-label sets"


@dataclass(frozen=True, eq=False)
class SetCounts(Counts):
    """What can be counted without labels."""

    by_size: Ints
    """Rows with 0, 1, ... K labels."""
    lone: Ints
    """Rows whose one label is each class."""

    @classmethod
    def of(cls, sets: PredictionSets) -> Self:
        classes = sets.mask.shape[1]
        return cls(counted(sets.sizes, classes + 1), counted(sets.lone_columns, classes))

    @property
    def rows(self) -> int:
        return int(self.by_size.sum())

    @property
    def labels(self) -> int:
        """The sum of the sets' sizes."""
        return int(self.by_size @ np.arange(len(self.by_size)))


@dataclass(frozen=True, eq=False)
class PromisedCoverage:
    """As much of a `SetPromise` as a verdict or an estimate reads, without its calibration rows."""

    alpha: float
    class_names: tuple[Label, ...]
    class_rows: Ints
    class_alphas: Floats
    stratum_names: tuple[Label, ...]
    by_class: bool
    pool_of: Ints
    """The pool of each stratum and class."""
    floor_of: Ints
    """The pool that answers for it in the coverage over all rows: its own, or its floor's."""
    pool_ranks: Ints
    pool_sizes: Ints
    is_smoothed: bool

    @classmethod
    def of(cls, promise: SetPromise) -> Self:
        return cls(
            promise.alpha,
            promise.class_names,
            promise.class_rows,
            promise.class_alphas,
            promise.stratum_names,
            bool(promise.by_class),
            promise.pools.pool_of[:-1],
            promise.pools.rankings[-1][:-1],
            *promise.evidence,
            promise.smooth and promise.assurance is None,
        )


@dataclass(frozen=True, eq=False)
class OutcomeCounts(EvaluationCounts):
    """What can be counted once the labels are known.

    `sets` counts every row, and the others only labelled ones, as a `SampleCount` if there is a
    sample. The `class_` arrays go by true class, with a last entry for labels that aren't a class.
    """

    sets: SetCounts
    lone: Count
    wrong_lone: Count
    class_rows: Count
    class_covered: Count
    class_labels: Count
    class_empty: Count
    class_singletons: Count
    class_wrong_singletons: Count
    pool_rows: Count
    pool_covered: Count
    stratum_rows: Count
    stratum_covered: Count
    by_confidence: ReliabilityCounts | None = None
    _: KW_ONLY
    promise: PromisedCoverage

    @classmethod
    def of(cls, sets: PredictionSets, labels: Ints, sample: Sample | None = None) -> Self:
        """`labels` are the labelled rows' columns, with -1 for a label that no set can hold."""
        every, sets, promise = SetCounts.of(sets), labelled(sets, sample), sets.promise
        classes, sizes, covered = sets.mask.shape[1], sets.sizes, sets._covered(labels)
        true, pool_of = np.where(labels < 0, classes, labels), promise.pools.pool_of
        strata = np.zeros_like(labels) if sets.strata is None else sets.strata
        # A foreign label is a miss for coverage overall, but belongs to no class's pool.
        pools = pool_of[0][labels] if sets.strata is None else pool_of[strata, labels]
        if promise.by_class:
            pools[labels < 0] = -1

        # By true class and then by no label, one or more: a pass over the rows for each is slow.
        kinds = 3 * true + np.minimum(sizes, 2)
        held, rows = (
            part.reshape(-1, 3) for part in counted_hits(kinds, covered, 3 * classes + 3, sample)
        )
        right_lone, lone = counted_hits(sets.lone_columns, covered, classes, sample)
        pool_covered, pool_rows = counted_hits(pools, covered, len(promise.ranks.sizes), sample)
        stratum_covered, stratum_rows = counted_hits(strata, covered, len(pool_of), sample)
        return cls(
            sets=every,
            lone=lone,
            wrong_lone=lone - right_lone,
            class_rows=rows.sum(axis=1),
            class_covered=held.sum(axis=1),
            class_labels=counted(true, classes + 1, sample, sizes),
            class_empty=rows[:, 0],
            class_singletons=rows[:, 1],
            class_wrong_singletons=rows[:, 1] - held[:, 1],
            pool_rows=pool_rows,
            pool_covered=pool_covered,
            stratum_rows=stratum_rows,
            stratum_covered=stratum_covered,
            promise=PromisedCoverage.of(promise),
        )

    def evaluation(self) -> "Evaluation":
        sets, promise, rows = self.sets, self.promise, self.class_rows.sum()
        class_is_short, is_short_overall = self._shortfalls()
        coverage, classes = Rate.of(self.class_covered.sum(), rows), promise.class_names
        return Evaluation(
            alpha=promise.alpha,
            rows=int(rows),
            coverage=coverage,
            mean_size=ratio(sets.labels, sets.rows),
            singleton_rate=Rate.of(sets.by_size[1], sets.rows),
            empty_rate=Rate.of(sets.by_size[0], sets.rows),
            singleton_error=Rate.of(self.wrong_lone.sum(), self.lone.sum()),
            by_class={k: self._of_class(at, class_is_short[at]) for at, k in enumerate(classes)},
            by_predicted={name: self._of_label(at) for at, name in enumerate(classes)},
            by_stratum=rates_by(promise.stratum_names, self.stratum_covered, self.stratum_rows),
            unknown_label_rows=int(self.class_rows[-1]),
            compliance=compliance(coverage.value * int(rows), int(rows), promise.alpha),
            verdict=verdict(rows, bool(class_is_short.any()) or is_short_overall),
            sampling=sampling(rows),
            reliability=self.by_confidence.evaluation() if self.by_confidence else None,
        )

    def _of_class(self, at: int, is_short: bool) -> "ClassEvaluation":
        rows, singletons = self.class_rows[at], self.class_singletons[at]
        promised = 1 - float(self.promise.class_alphas[at])
        return ClassEvaluation(
            rows=int(rows),
            coverage=Rate.of(self.class_covered[at], rows),
            mean_size=ratio(self.class_labels[at], rows),
            singleton_rate=Rate.of(singletons, rows),
            empty_rate=Rate.of(self.class_empty[at], rows),
            singleton_error=Rate.of(self.class_wrong_singletons[at], singletons),
            verdict=verdict(rows, is_short) if promised else NO_PROMISE,
            promised=promised,
        )

    def _of_label(self, at: int) -> "LabelEvaluation":
        error = Rate.of(self.wrong_lone[at], self.lone[at])
        return LabelEvaluation(Rate.of(self.sets.lone[at], self.sets.rows), error)

    def _shortfalls(self) -> tuple[Bools, bool]:
        """Which classes are in a pool that falls short; and whether a stratum or the whole does."""
        promise = self.promise
        pool_of, sizes = promise.pool_of, promise.pool_sizes
        # A smoothed threshold lies between the (k - 1)-th and the k-th score.
        rank = promise.pool_ranks - promise.is_smoothed
        if promise.by_class:  # the overall pools then serve only classes that were promised nothing
            rank[: len(pool_of)] = 0
        answering = np.arange(len(sizes))
        answering[pool_of] = promise.floor_of
        rows = np.bincount(answering, np.nan_to_num(estimated(self.pool_rows)), len(sizes))
        parts = np.where(promise.pool_ranks <= sizes, rows, 0.0)
        tests = [CoverageTest(self.pool_covered, self.pool_rows, rank, sizes)]
        if promise.by_class and len(pool_of) > 1:
            for at, pools in enumerate(map(np.unique, promise.floor_of)):
                stratum = self.stratum_covered[at], self.stratum_rows[at]
                tests.append(pooled_test(*stratum, parts[pools], sizes[pools], promise.alpha))
        if promise.by_class or len(pool_of) > 1:
            every = self.class_covered.sum(), self.class_rows.sum()
            tests.append(pooled_test(*every, parts, sizes, promise.alpha))
        is_short, *wholes = falls_short(*tests)
        return np.asarray(is_short[pool_of].any(axis=0)), any(whole.any() for whole in wholes)


@dataclass(frozen=True)
class ClassEvaluation:
    """The rows whose true label is one class. The verdict is about the `promised` coverage."""

    rows: int
    coverage: Rate
    mean_size: float
    singleton_rate: Rate
    empty_rate: Rate
    singleton_error: Rate
    verdict: str
    promised: float


@dataclass(frozen=True)
class LabelEvaluation:
    """The rows whose set is one given label: their share of all rows, and how many are wrong."""

    singleton_rate: Rate
    singleton_error: Rate


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(RegionEvaluation):
    """Sets against the true labels.

    Attributes
    ----------
    alpha : float
        How often the sets were allowed to miss.
    rows : int
        The rows with a label.
    coverage : Rate
        How often a set held the true label.
    mean_size : float
        The mean number of labels in a set.
    singleton_rate, empty_rate : Rate
        The shares of sets with one label and with none.
    singleton_error : Rate
        How often a lone label was wrong.
    by_class : dict of ClassEvaluation
        The same figures and a verdict, for the rows of each true class.
    by_predicted : dict of LabelEvaluation
        How often each label was given alone, and how often it was then wrong.
    by_stratum : dict of Rate
        Coverage in each stratum.
    unknown_label_rows : int
        The rows whose label is not a class. They count as misses.
    verdict : str
        "as promised", "below promise", "too few labels" or "no rows".
    compliance : str
        The rule of Carreno et al., which ignores the noise of the calibration sample.
    sampling : str
        How rows without a label were allowed for, if there were any.

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 30 + [[0.2, 0.8]] * 30
    >>> y = ["no"] * 28 + ["yes"] * 32
    >>> cal = sureset.calibrate(proba, y)
    >>> checked = sureset.evaluate(cal.predict([[0.9, 0.1]] * 4), ["no", "no", "no", "yes"])
    >>> checked.coverage.value, checked.singleton_error.value, checked.verdict
    (0.75, 0.25, 'as promised')
    """

    alpha: float
    rows: int
    coverage: Rate
    mean_size: float
    singleton_rate: Rate
    empty_rate: Rate
    singleton_error: Rate
    by_class: dict[Label, ClassEvaluation]
    by_predicted: dict[Label, LabelEvaluation]
    by_stratum: dict[Label, Rate]
    unknown_label_rows: int
    compliance: str
    verdict: str
    sampling: str
    reliability: Reliability | None
    """Whether the model's probabilities mean what they say. None for ready-made scores."""

    def _columns(self) -> Frame:
        return columns_of(
            [
                {
                    "class": name,
                    **plain(row),
                    "predicted_singleton_rate": self.by_predicted[name].singleton_rate,
                    "predicted_singleton_error": self.by_predicted[name].singleton_error,
                }
                for name, row in self.by_class.items()
            ]
        )

    def _headline(self) -> str:
        short = [name for name, row in self.by_class.items() if row.verdict == BELOW_PROMISE]
        text = self._how_often_held("sets", "label", self.coverage, short)
        if math.isnan(self.singleton_error.value):
            return text
        return (
            f"{text} {percent(self.singleton_rate.value, 0)} of the rows got a single label, and "
            f"{self.singleton_error} of those were wrong."
        )

    def _overall(self) -> Table:
        overall = [
            ("coverage", str(self.coverage)),
            ("mean set size", number(self.mean_size)),
            ("one-label sets", str(self.singleton_rate)),
            ("of those, wrong", self.singleton_error.described(NO_SINGLETONS)),
            ("empty sets", str(self.empty_rate)),
        ]
        return Table("", ("measure", "value (95% interval)"), overall)

    def _breakdowns(self) -> list[Block]:
        by_class = [
            (
                str(name),
                f"{row.rows:,}",
                str(row.coverage),
                number(row.mean_size),
                percent(row.singleton_rate.value),
                row.verdict
                + (f" ({percent(row.promised)})" if 0 < row.promised < 1 - self.alpha else ""),
            )
            for name, row in self.by_class.items()
        ]
        by_predicted = [
            (
                str(name),
                percent(row.singleton_rate.value),
                row.singleton_error.described("never given alone"),
            )
            for name, row in self.by_predicted.items()
        ]
        class_header = ("class", "rows", "coverage", "mean size", "one label", "verdict")
        label_header = ("label", "of all rows", "wrong")
        blocks: list[Block] = [
            Table("By true class", class_header, by_class),
            Table("One-label sets, by the label given", label_header, by_predicted),
            *stratum_table(self.by_stratum),
        ]
        if self.unknown_label_rows:
            blocks.append(
                f"{amount(self.unknown_label_rows, 'row has', 'rows have')} a label that "
                "the model doesn't know. "
                "They count as misses."
            )
        if self.reliability and self.reliability.bins:
            blocks.append(self.reliability._headline("The model's"))
        if self.compliance not in (NO_ROWS, TOO_FEW_LABELS):
            blocks.append(
                f"The simpler rule of Carreno et al. calls this coverage {self.compliance}. It "
                "looks only at all rows together, and ignores the noise of the calibration."
            )
        return blocks


def require_sets(sets: object) -> None:
    require(
        isinstance(sets, PredictionSets),
        f"Pass the sets that predict or predict_set returned, not a {type(sets).__name__}.",
    )
