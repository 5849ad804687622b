"""What one run of a comparison counts, and what the runs come to together."""

import operator
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Self

import numpy as np

from sureset._base.inputs import Array, Floats, Ints
from sureset._base.rates import ratios
from sureset.conformal.calibration import Calibration
from sureset.conformal.regions import RowContext
from sureset.conformal.tuning.trials import Outcome
from sureset.evaluation.profile import LevelProfile, profile_of
from sureset.evaluation.sets import OutcomeCounts
from sureset.evaluation.singletons import left_out_counts
from sureset.evaluation.verdict import compliance
from sureset.pipeline.comparison.protocol import Spread


@dataclass(frozen=True, eq=False)
class Observation:
    """One score at one level in one run."""

    observed: OutcomeCounts
    left_out: OutcomeCounts
    """The calibration rows' own outcomes, from which `singleton_error` estimates."""
    matched_size: float
    is_short: bool
    choice: str | None

    @classmethod
    def of(
        cls,
        cal: Calibration,
        alpha: float,
        output: Array,
        context: RowContext,
        labels: Ints,
        choice: str | None,
    ) -> Self:
        (sets,) = cal._regions_at(output, [alpha], context)
        return cls(
            _without_pools(OutcomeCounts.of(sets, labels)),
            _without_pools(left_out_counts(cal, alpha)),
            size_at_coverage(cal._p_values(output, context), labels, 1 - alpha),
            bool(sets.promise.shortage),
            choice,
        )


def _without_pools(counts: OutcomeCounts) -> OutcomeCounts:
    """Each run pools its classes in its own way, so those counts don't add."""
    return replace(counts, pool_rows=counts.pool_rows[:0], pool_covered=counts.pool_covered[:0])


def size_at_coverage(p_values: Floats, labels: Ints, coverage: float) -> float:
    """The mean size of sets cut where they cover exactly this share of these very rows.

    The labels at the cut are kept with just the chance that makes it exact.

    >>> size_at_coverage(np.array([[0.9, 0.3], [0.6, 0.2]]), np.array([0, 1]), 0.75)
    1.75
    """
    true, wanted = p_values[np.arange(len(labels)), labels], coverage * len(labels)
    cut = np.sort(true)[::-1][max(int(np.ceil(wanted - 1e-9)) - 1, 0)]
    chance = (wanted - np.count_nonzero(true > cut)) / np.count_nonzero(true == cut)
    kept = np.count_nonzero(p_values > cut) + chance * np.count_nonzero(p_values == cut)
    return float(kept / len(labels))


@dataclass(frozen=True, eq=False)
class Measurement:
    """One score at one level, over the runs. The `class_` spreads go by true class."""

    score: str
    alpha: float
    coverage: Spread
    mean_size: Spread
    singleton_rate: Spread
    empty_rate: Spread
    matched_size: Spread
    """The mean size at exactly 1 - alpha coverage of the test rows. It takes their labels to
    find that cut, so it compares scores and predicts nothing."""
    compliance: str
    """Of the mean coverage, against the bound for one run's test rows."""
    class_coverage: Spread
    class_mean_size: Spread
    class_singleton_rate: Spread
    short_runs: int
    """Runs with too few calibration rows for this level, so that a label was in every set."""
    choices: dict[str, int]
    """For a tuned score, how many runs chose what."""
    _costs: Floats = field(repr=False)
    """What the objective charges for each run's sets."""


def measured(score: str, alpha: float, tests: Sequence[Observation], objective: str) -> Measurement:
    def by_class(name: str) -> Ints:
        return np.array([getattr(test.observed, f"class_{name}")[:-1] for test in tests])

    class_rows, counted = by_class("rows"), ("covered", "labels", "singletons", "empty")
    rows = class_rows.sum(axis=1)
    coverage, size, singletons, empty = (by_class(name).sum(axis=1) / rows for name in counted)
    return Measurement(
        score,
        alpha,
        coverage=Spread.of(coverage),
        mean_size=Spread.of(size),
        singleton_rate=Spread.of(singletons),
        empty_rate=Spread.of(empty),
        matched_size=Spread.of([test.matched_size for test in tests]),
        compliance=compliance(coverage.mean() * rows.mean(), rows.mean(), alpha),
        class_coverage=Spread.of(ratios(by_class("covered"), class_rows)),
        class_mean_size=Spread.of(ratios(by_class("labels"), class_rows)),
        class_singleton_rate=Spread.of(ratios(by_class("singletons"), class_rows)),
        short_runs=sum(test.is_short for test in tests),
        choices=dict(Counter(test.choice for test in tests if test.choice).most_common()),
        _costs=Outcome(size, empty, 1 - singletons, coverage).cost(objective),
    )


def pooled_profile(levels: Iterable[Sequence[Observation]]) -> LevelProfile:
    """Counts are pooled before any ratio is taken: one small fold may have no singletons at all."""
    pooled = []
    for tests in levels:
        observed = reduce(operator.add, (test.observed for test in tests))
        left_out = reduce(operator.add, (test.left_out for test in tests))
        has_own = np.all([test.observed.promise.has_own for test in tests], axis=0)
        class_rows = np.asarray(left_out.class_rows[:-1])
        promise = replace(left_out.promise, class_rows=class_rows, has_own=has_own)
        pooled.append((observed, replace(left_out, promise=promise)))
    return profile_of(pooled)
