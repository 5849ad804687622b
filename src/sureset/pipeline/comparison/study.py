"""What a comparison needs to know of a task, and the run that every task shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from sureset._base.inputs import Ints
from sureset.pipeline.comparison.protocol import Protocol, Run
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.fitting.fit import Fitting, Stage
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.splitting import DuplicateGroups, Split, Splitter
from sureset.pipeline.recipe import Recipe

Results = dict[tuple[str, float], Any]
"""Something for each score and level."""


@dataclass(frozen=True)
class Study(ABC):
    """Everything that a run needs, so that it can be sent to another process."""

    calibrator: ClassVar[type[Calibrator]]

    recipe: Recipe
    table: LabelledRows
    kinship: DuplicateGroups
    scores: dict[str, Any]
    alphas: tuple[float, ...]

    def run(self, run: Run) -> Results:
        """Train once, and try every score at every level."""
        task = self.calibrator(replace(self.recipe, random_state=run.seed))
        fitting = Fitting(task, self.table, Splitter(self.kinship, run.seed))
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
    def read_scores(scores: Any, recipe: Recipe) -> dict[str, Any]:
        """The scores that the user asked for, or the usual ones, by name."""

    @property
    @abstractmethod
    def balanced(self) -> Ints:
        """The codes that every split keeps in proportion."""

    @abstractmethod
    def tests(self, score: Any, task: Any, stage: Stage, test: HeldOut) -> Iterator[Any]:
        """What one score does on the test rows, at each level."""

    @abstractmethod
    def comparison(self, results: Results, protocol: Protocol) -> Any:
        """What the runs come to, from the list of their results for each score and level."""
