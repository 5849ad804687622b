"""What comparisons share, whatever the task: the run, the choice of a score, and the tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from sureset._base.display import Result, Table, level
from sureset._base.errors import require
from sureset._base.inputs import Floats, Ints
from sureset.models.base import Progress
from sureset.pipeline.comparison.protocol import Protocol, Run, each_run
from sureset.pipeline.fitting.calibrators.base import Calibrator, calibrator_for
from sureset.pipeline.fitting.fit import Fitting, Stage
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.splitting import DuplicateGroups, Split, Splitter
from sureset.pipeline.recipe import Recipe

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

    def compare(self, protocol: Protocol, on_progress: Progress) -> Result:
        plan = protocol.runs(self.balanced, self.duplicates)
        runs = each_run(self.run, plan, len(protocol), len(self.table), on_progress)
        return self.comparison({key: [run[key] for run in runs] for key in runs[0]}, protocol)

    def run(self, run: Run) -> dict[ScoreAndLevel, _Observed]:
        """Train once, and try every score at every level."""
        task = calibrator_for(replace(self.recipe, random_state=run.seed))
        fitting = Fitting(task, self.table, Splitter(self.duplicates, run.seed))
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
        self, results: Mapping[ScoreAndLevel, list[_Observed]], protocol: Protocol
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


def best_score(costs: Mapping[str, Floats], protocol: Protocol) -> str:
    """The first score, unless another's cost in each run is lower by more than their noise."""
    first = next(iter(costs))
    better = [name for name in costs if protocol.beats(costs[name], costs[first])]
    return min(better, key=lambda name: costs[name].mean(), default=first)


def level_table(title: str, cells: Mapping[ScoreAndLevel, str]) -> Table:
    """A line for each level, and a column for each score."""
    scores, alphas = (dict.fromkeys(part) for part in zip(*cells, strict=True))
    lines = [(level(1 - alpha), *(cells[name, alpha] for name in scores)) for alpha in alphas]
    return Table(title, ("level", *scores), lines)
