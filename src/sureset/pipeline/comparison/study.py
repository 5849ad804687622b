"""What a comparison needs of a task, what one run counts, and what the runs come to together."""

import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Generic, Self, TypeVar

import numpy as np

from sureset._base.display import Result, Table, level
from sureset._base.errors import require
from sureset._base.inputs import Array, Floats, Ints
from sureset._base.rates import ratios
from sureset.conformal.calibration import Calibration
from sureset.conformal.regions import RowContext
from sureset.conformal.tuning.sweep import TrialSets
from sureset.evaluation.coverage import compliance
from sureset.evaluation.profile import LevelProfile, profile_of
from sureset.evaluation.sets import OutcomeCounts
from sureset.evaluation.singletons import left_out_counts
from sureset.models.base import Progress
from sureset.pipeline.comparison.protocol import Experiment, Run, Spread, each_run
from sureset.pipeline.fitting.calibrator import Calibrator, calibrator_for
from sureset.pipeline.fitting.fit import Fitting, Stage
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.splitting import DuplicateGroups, RandomSplitter, Split
from sureset.pipeline.recipe import Recipe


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
        _costs=TrialSets(size, empty, 1 - singletons, coverage).cost(objective),
    )


def pooled_profile(levels: Iterable[Sequence[Observation]]) -> LevelProfile:
    """Counts are pooled before any ratio is taken: one small fold may have no singletons at all."""
    pooled = []
    for tests in levels:
        observed = reduce(operator.add, (test.observed for test in tests))
        left_out = reduce(operator.add, (test.left_out for test in tests))
        class_alphas = np.max([test.observed.promise.class_alphas for test in tests], axis=0)
        class_rows = np.asarray(left_out.class_rows[:-1])
        promise = replace(left_out.promise, class_rows=class_rows, class_alphas=class_alphas)
        pooled.append((observed, replace(left_out, promise=promise)))
    return profile_of(pooled)


_Score = TypeVar("_Score")
_Observed = TypeVar("_Observed")
ScoreAndLevel = tuple[str, float]


@dataclass(frozen=True)
class Study(ABC, Generic[_Score, _Observed]):
    """Everything that a run needs, so that it can be sent to another process."""

    recipe: Recipe
    table: LabelledRows
    duplicates: DuplicateGroups
    scores: Mapping[str, _Score]
    alphas: tuple[float, ...]

    def compare(self, protocol: Experiment, on_progress: Progress) -> Result:
        plan = protocol.runs(self.balanced, self.duplicates)
        runs = each_run(self.run, plan, len(protocol), len(self.table), on_progress)
        return self.comparison({key: [run[key] for run in runs] for key in runs[0]}, protocol)

    def run(self, run: Run) -> dict[ScoreAndLevel, _Observed]:
        """Train once, and try every score at every level."""
        task = calibrator_for(replace(self.recipe, random_state=run.seed))
        fitting = Fitting(task, self.table, RandomSplitter(self.duplicates, run.seed))
        stage = fitting.trained_on(Split(run.training, run.calibration), self.wants_tuning(task))
        test = fitting.asked(stage.models[0], run.test)
        return {
            (name, alpha): result
            for name, score in self.scores.items()
            for alpha, result in zip(self.alphas, self.tests(score, task, stage, test), strict=True)
        }

    def wants_tuning(self, task: Calibrator) -> bool:
        return task.wants_tuning(self.table)

    @staticmethod
    @abstractmethod
    def read_scores(scores: object, recipe: Recipe) -> Mapping[str, _Score]:
        """The scores that the user asked for, or the usual ones, by name."""

    @property
    @abstractmethod
    def balanced(self) -> Ints:
        """The codes that every split keeps in proportion."""

    @abstractmethod
    def tests(
        self, score: _Score, task: Calibrator, stage: Stage, test: HeldOut
    ) -> Iterator[_Observed]:
        """What one score does on the test rows, at each level."""

    @abstractmethod
    def comparison(
        self, results: Mapping[ScoreAndLevel, list[_Observed]], protocol: Experiment
    ) -> Result:
        """What the runs come to, from the list of their results for each score and level."""


def listed_scores(scores: object) -> Mapping[object, object] | list[object]:
    """What was given, as a dict by name or as a list.

    >>> listed_scores("hinge, auto")
    ['hinge', 'auto']
    """
    if isinstance(scores, str):
        return [name.strip() for name in scores.split(",")]
    if not isinstance(scores, Mapping):
        scores = list(scores) if np.iterable(scores) else [scores]
    require(scores, "scores must hold at least one score.")
    return scores


@dataclass(frozen=True)
class Advice:
    score: str
    sentences: tuple[str, ...]


def best_score(costs: Mapping[str, Floats], protocol: Experiment) -> str:
    """The first score, unless another's cost in each run is lower by more than their noise."""
    first = next(iter(costs))
    better = [name for name in costs if protocol.beats(costs[name], costs[first])]
    return min(better, key=lambda name: costs[name].mean(), default=first)


def level_table(title: str, cells: Mapping[ScoreAndLevel, str]) -> Table:
    """A line for each level, and a column for each score."""
    scores, alphas = (dict.fromkeys(part) for part in zip(*cells, strict=True))
    lines = [(level(1 - alpha), *(cells[name, alpha] for name in scores)) for alpha in alphas]
    return Table(title, ("level", *scores), lines)
