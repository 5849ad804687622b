"""Sets against known labels: counts that add across chunks, and the rates that they give."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset.conformal.promise import Promise
from sureset.conformal.sets import PredictionSets
from sureset.display import Block, Result, Table, columns_of, level, number, percent, plain
from sureset.errors import InputError, listing, require, warn
from sureset.evaluation.verdict import (
    NO_PROMISE,
    compliance,
    falls_short,
    verdict,
)
from sureset.inputs.arrays import Ints
from sureset.inputs.labels import Label, encode
from sureset.stats import Counts, Rate, ratio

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
        lone = np.bincount(sets.lone_columns + 1, minlength=classes + 1)[1:]
        return cls(np.bincount(sets.sizes, minlength=classes + 1), lone)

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

    The `class_` arrays go by true class, with a last entry for labels that aren't a class.
    """

    sets: SetCounts
    wrong_by_size: Ints
    wrong_lone: Ints
    class_rows: Ints
    class_covered: Ints
    class_labels: Ints
    class_empty: Ints
    class_singletons: Ints
    class_wrong_singletons: Ints
    pool_rows: Ints
    pool_covered: Ints

    @classmethod
    def of(cls, sets: PredictionSets, labels: Ints) -> Self:
        """`labels` are columns, with -1 for a label that no set can hold."""
        classes, sizes = sets.mask.shape[1], sets.sizes
        covered = sets.mask[np.arange(len(labels)), labels] & (labels >= 0)
        wrong_singleton = (sizes == 1) & ~covered
        true = labels % (classes + 1)
        pool_of = sets.promise.pools.pool_of
        pools = pool_of[0 if sets.strata is None else sets.strata, labels]
        # A foreign label is a miss for coverage overall, but belongs to no class's pool.
        in_pool = (labels >= 0) | (not sets.promise.by_class)

        def count(codes: Ints, length: int = classes + 1) -> Ints:
            return np.bincount(codes, minlength=length)

        return cls(
            sets=SetCounts.of(sets),
            wrong_by_size=count(sizes[~covered]),
            wrong_lone=count(sets.lone_columns[wrong_singleton], classes),
            class_rows=count(true),
            class_covered=count(true[covered]),
            class_labels=np.bincount(true, sizes, minlength=classes + 1).astype(np.int64),
            class_empty=count(true[sizes == 0]),
            class_singletons=count(true[sizes == 1]),
            class_wrong_singletons=count(true[wrong_singleton]),
            pool_rows=count(pools[in_pool], len(sets.promise.ranks.sizes)),
            pool_covered=count(pools[covered], len(sets.promise.ranks.sizes)),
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
    """`by_class` goes by the true class, and `by_predicted` by the label given."""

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
    """Coverage in each stratum, if the calibration has strata."""
    unknown_label_rows: int
    compliance: str
    verdict: str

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
            f"Sets for {level(1 - self.alpha)} coverage, on {self.rows:,} labelled rows. Verdict: "
            f"{self.verdict}. By the stricter normal-bound rule: {self.compliance}.",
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
        if self.by_stratum:
            rows = [(str(name), f"{c.rows:,}", str(c)) for name, c in self.by_stratum.items()]
            blocks.append(Table("By stratum", ("stratum", "rows", "coverage"), rows))
        if self.unknown_label_rows:
            blocks.append(
                f"{self.unknown_label_rows:,} rows have a label that the model doesn't know. "
                "They count as misses."
            )
        return blocks


def require_sets(sets: Any) -> None:
    require(
        isinstance(sets, PredictionSets),
        f"Pass the sets that predict or predict_set returned, not a {type(sets).__name__}.",
    )


def read_outcomes(y: Any, classes: tuple[Label, ...]) -> Ints:
    """The column of each true label, or -1 for one that the model can't predict."""
    labels, unknown = encode(y, classes, "y")
    if len(labels) > 1 and len(unknown) > 1 and labels.max() < 0:
        raise InputError(
            f"None of the labels ({listing(unknown)}) is a class ({listing(classes)}). "
            "Spell them as in calibration."
        )
    if unknown:
        warn(f"The model can't predict the label {listing(unknown)}; those rows count as misses.")
    return labels


def evaluation_from(counts: OutcomeCounts, promise: Promise) -> Evaluation:
    sets, rows, covered = counts.sets, counts.sets.rows, int(counts.class_covered.sum())
    # A smoothed threshold lies between the (k - 1)-th and the k-th score.
    rank = promise.pool_ranks - (promise.smooth and promise.assurance is None)
    is_short = falls_short(counts.pool_covered, counts.pool_rows, rank, promise.ranks.sizes)
    pool_of = promise.pools.pool_of[:-1]
    # Under "auto", the overall pool serves only classes that were promised nothing.
    is_promised = (promise.pools.sharing >= 0) | (not promise.by_class)
    class_is_short = np.asarray((is_short[pool_of] & is_promised).any(axis=0))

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
        lone = sets.lone[at]
        return LabelEvaluation(Rate.of(lone, rows), Rate.of(counts.wrong_lone[at], lone))

    def by_stratum(at: int) -> Rate:
        pools = np.unique(pool_of[at])
        return Rate.of(counts.pool_covered[pools].sum(), counts.pool_rows[pools].sum())

    return Evaluation(
        alpha=promise.alpha,
        rows=rows,
        coverage=Rate.of(covered, rows),
        mean_size=ratio(sets.labels, rows),
        singleton_rate=Rate.of(sets.by_size[1], rows),
        empty_rate=Rate.of(sets.by_size[0], rows),
        singleton_error=Rate.of(counts.wrong_by_size[1], sets.by_size[1]),
        by_class={name: by_class(at) for at, name in enumerate(promise.class_names)},
        by_predicted={name: by_predicted(at) for at, name in enumerate(promise.class_names)},
        by_stratum={name: by_stratum(at) for at, name in enumerate(promise.stratum_names)},
        unknown_label_rows=int(counts.class_rows[-1]),
        compliance=compliance(covered, rows, promise.alpha),
        verdict=verdict(rows, class_is_short.any()),
    )
