"""Sets against known labels: counts that add across chunks, and the rates that they give."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, number, percent, plain
from sureset._base.errors import require
from sureset._base.inputs import Bools, Ints
from sureset._base.labels import Label
from sureset._base.rates import (
    TOO_FEW_LABELS,
    Counts,
    Rate,
    Sample,
    counted,
    counted_hits,
    estimated,
    labelled,
    ratio,
)
from sureset.conformal.promise import Promise
from sureset.conformal.sets import PredictionSets
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.reliability import Reliability, ReliabilityCounts
from sureset.evaluation.strata import rates_by, stratum_table
from sureset.evaluation.verdict import (
    BELOW_PROMISE,
    NO_PROMISE,
    NO_ROWS,
    Tested,
    compliance,
    falls_short,
    held,
    together,
    verdict,
)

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
class OutcomeCounts(Counts):
    """What can be counted once the labels are known.

    `sets` counts every row, and the others only labelled ones, as a `SampleCount` if there is a
    sample. The `class_` arrays go by true class, with a last entry for labels that aren't a class.
    """

    sets: SetCounts
    lone: Any
    wrong_lone: Any
    class_rows: Any
    class_covered: Any
    class_labels: Any
    class_empty: Any
    class_singletons: Any
    class_wrong_singletons: Any
    pool_rows: Any
    pool_covered: Any
    stratum_rows: Any
    stratum_covered: Any

    @classmethod
    def of(cls, sets: PredictionSets, labels: Ints, sample: Sample | None = None) -> Self:
        """`labels` are the labelled rows' columns, with -1 for a label that no set can hold."""
        every, sets, promise = SetCounts.of(sets), labelled(sets, sample), sets.promise
        classes, sizes, covered = sets.mask.shape[1], sets.sizes, sets.holds(labels)
        true, pool_of = np.where(labels < 0, classes, labels), promise.pools.pool_of
        strata = np.zeros_like(labels) if sets.strata is None else sets.strata
        # A foreign label is a miss for coverage overall, but belongs to no class's pool.
        pools = pool_of[0][labels] if sets.strata is None else pool_of[strata, labels]
        if promise.by_class:
            pools[labels < 0] = -1

        # By true class and then by no label, one or more: a pass over the rows for each is slow.
        kinds = 3 * true + np.minimum(sizes, 2)
        held, rows = (
            own.reshape(-1, 3) for own in counted_hits(kinds, covered, 3 * classes + 3, sample)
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
        )


@dataclass(frozen=True)
class ClassEvaluation:
    """The rows whose true label is one class."""

    rows: int
    coverage: Rate
    mean_size: float
    singleton_rate: Rate
    empty_rate: Rate
    singleton_error: Rate
    verdict: str


@dataclass(frozen=True)
class LabelEvaluation:
    """The rows whose set is one given label: their share of all rows, and how many are wrong."""

    singleton_rate: Rate
    singleton_error: Rate


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Result):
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

    def _columns(self) -> Mapping[str, Any]:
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

    def blocks(self) -> list[Block]:
        overall = [
            ("coverage", str(self.coverage)),
            ("mean set size", number(self.mean_size)),
            ("one-label sets", str(self.singleton_rate)),
            ("of those, wrong", self.singleton_error.described(NO_SINGLETONS)),
            ("empty sets", str(self.empty_rate)),
        ]
        by_class = [
            (
                str(name),
                f"{row.rows:,}",
                str(row.coverage),
                number(row.mean_size),
                percent(row.singleton_rate.value),
                row.verdict,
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
        blocks: list[Block] = [
            self._answer(),
            *filter(None, [self.sampling]),
            Table("", ("measure", "value (95% interval)"), overall),
            Table(
                "By true class",
                ("class", "rows", "coverage", "mean size", "one label", "verdict"),
                by_class,
            ),
            Table(
                "One-label sets, by the label given",
                ("label", "of all rows", "wrong"),
                by_predicted,
            ),
        ]
        blocks += stratum_table(self.by_stratum)
        if self.unknown_label_rows:
            blocks.append(
                f"{self.unknown_label_rows:,} rows have a label that the model doesn't know. "
                "They count as misses."
            )
        if self.reliability and self.reliability.bins:
            blocks.append(self.reliability.sentence("The model's"))
        if self.compliance not in (NO_ROWS, TOO_FEW_LABELS):
            blocks.append(
                f"The simpler rule of Carreno et al. calls this coverage {self.compliance}. It "
                "looks only at all rows together, and ignores the noise of the calibration."
            )
        return blocks

    def _answer(self) -> str:
        short = [name for name, row in self.by_class.items() if row.verdict == BELOW_PROMISE]
        text = held("sets", "label", self.coverage, self.alpha, self.verdict, short)
        if math.isnan(self.singleton_error.value):
            return text
        return (
            f"{text} {percent(self.singleton_rate.value, 0)} of the rows got a single label, and "
            f"{self.singleton_error} of those were wrong."
        )


def require_sets(sets: Any) -> None:
    require(
        isinstance(sets, PredictionSets),
        f"Pass the sets that predict or predict_set returned, not a {type(sets).__name__}.",
    )


def _shortfalls(counts: OutcomeCounts, promise: Promise) -> tuple[Bools, bool]:
    """Which classes are in a pool that falls short; and whether a stratum or the whole does."""
    pool_of, (pool_ranks, sizes) = promise.pools.pool_of[:-1], promise.evidence
    # A smoothed threshold lies between the (k - 1)-th and the k-th score.
    rank = pool_ranks - (promise.smooth and promise.assurance is None)
    if promise.by_class:  # the overall pools then serve only classes that were promised nothing
        rank[: len(pool_of)] = 0
    parts = np.where(pool_ranks <= sizes, estimated(counts.pool_rows), 0)
    tests = [Tested(counts.pool_covered, counts.pool_rows, rank, sizes)]
    if promise.by_class and len(pool_of) > 1:
        for at, pools in enumerate(map(np.unique, pool_of)):
            own = counts.stratum_covered[at], counts.stratum_rows[at], parts[pools], sizes[pools]
            tests.append(together(*own, promise.alpha))
    if promise.by_class or len(pool_of) > 1:
        every = counts.class_covered.sum(), counts.class_rows.sum(), parts, sizes
        tests.append(together(*every, promise.alpha))
    is_short, *wholes = falls_short(*tests)
    return np.asarray(is_short[pool_of].any(axis=0)), any(whole.any() for whole in wholes)


def evaluation_from(
    counts: OutcomeCounts, promise: Promise, by_confidence: ReliabilityCounts | None = None
) -> Evaluation:
    sets, rows = counts.sets, counts.class_rows.sum()
    class_is_short, is_short_overall = _shortfalls(counts, promise)
    coverage = Rate.of(counts.class_covered.sum(), rows)

    def by_class(at: int) -> ClassEvaluation:
        own, singletons = counts.class_rows[at], counts.class_singletons[at]
        return ClassEvaluation(
            rows=int(own),
            coverage=Rate.of(counts.class_covered[at], own),
            mean_size=ratio(counts.class_labels[at], own),
            singleton_rate=Rate.of(singletons, own),
            empty_rate=Rate.of(counts.class_empty[at], own),
            singleton_error=Rate.of(counts.class_wrong_singletons[at], singletons),
            verdict=verdict(own, class_is_short[at]) if promise.has_own[at] else NO_PROMISE,
        )

    def by_predicted(at: int) -> LabelEvaluation:
        error = Rate.of(counts.wrong_lone[at], counts.lone[at])
        return LabelEvaluation(Rate.of(sets.lone[at], sets.rows), error)

    return Evaluation(
        alpha=promise.alpha,
        rows=int(rows),
        coverage=coverage,
        mean_size=ratio(sets.labels, sets.rows),
        singleton_rate=Rate.of(sets.by_size[1], sets.rows),
        empty_rate=Rate.of(sets.by_size[0], sets.rows),
        singleton_error=Rate.of(counts.wrong_lone.sum(), counts.lone.sum()),
        by_class={name: by_class(at) for at, name in enumerate(promise.class_names)},
        by_predicted={name: by_predicted(at) for at, name in enumerate(promise.class_names)},
        by_stratum=rates_by(promise.stratum_names, counts.stratum_covered, counts.stratum_rows),
        unknown_label_rows=int(counts.class_rows[-1]),
        compliance=compliance(coverage.value * int(rows), int(rows), promise.alpha),
        verdict=verdict(rows, class_is_short.any() or is_short_overall),
        sampling=sampling(rows),
        reliability=None if by_confidence is None else Reliability.of(by_confidence),
    )
