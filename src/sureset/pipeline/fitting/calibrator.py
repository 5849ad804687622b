"""What the one fit needs to know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import ClassVar, Self

import numpy as np

from sureset._base.inputs import Array, Bools, TableLike, check_choice
from sureset._base.labels import Label
from sureset.conformal.regions import Regions
from sureset.models.base import Learner, Model, ModelInput, Output, Target, Trained, TrainingOptions
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.predictor import AnyCalibration
from sureset.pipeline.recipe import Recipe

CoveragePromises = dict[str, tuple[Bools, int]]
"""For each promise, the later rows that it is about, and the number of its calibration rows.

A key completes the word "coverage". The empty one is for all the rows together.
"""

_CALIBRATORS = {
    "classification": "classification:ClassCalibrator",
    "regression": "regression:IntervalCalibrator",
    "joint": "regression:JointCalibrator",
    "multilabel": "classification:LabelCalibrator",
    "answers": "classification:AnswerCalibrator",
}


class Calibrator(ABC):
    """A task's part in a fit. Making one checks the settings that only this task understands."""

    settings: ClassVar[tuple[str, ...]]
    """The options of the commands that apply to this task, but not to every one."""
    needs: ClassVar[str] = "predict_proba"
    """The method that the user's own estimator must have."""
    fewest_to_spare: ClassVar[int] = 1_000
    """A trained model has no training rows to tune on. From here up, calibration spares some."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def target(self, y: TableLike, classes: Sequence[Label] | None = None) -> Target:
        """The user's outcomes, checked. `classes` are those of a model that is already trained."""

    def outcomes(self, target: Target) -> Array:
        """The outcomes as a user would give them."""
        return target.values

    def checked(self, output: Output) -> Output:
        return output

    def wants_tuning(self, table: LabelledRows) -> bool:
        """Whether rows other than the calibration rows are worth extra fits."""
        return False

    def must_tune(self, table: LabelledRows) -> bool:
        """Whether the settings can't be met without such rows, however few there are."""
        return False

    def train(
        self, learner: Learner, X: ModelInput, target: Target, training: TrainingOptions
    ) -> Trained:
        return learner.train(X, target, training)

    def check_held_out(self, held_out: HeldOut) -> None:  # noqa: B027
        """Look over the output of a model that we did not train."""

    def refined(self, model: Model, tuning: HeldOut) -> tuple[Model, HeldOut]:
        """The model with whatever its held-out output can add to it."""
        return model, tuning

    @abstractmethod
    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> AnyCalibration:
        """Calibrate, with a score that is tuned on `tuning` if the settings leave it open."""

    def covered(self, regions: Regions, y: Array) -> Bools:
        """Whether each row's set or interval holds its outcome."""
        return regions._covered(y)

    def coverage_promises(
        self, calibration: AnyCalibration, calibration_rows: int, later: HeldOut
    ) -> CoveragePromises:
        return {"": (np.ones(len(later), np.bool_), calibration_rows)}

    def again(self, calibration: AnyCalibration) -> Self:
        """The calibrator for fresh rows, which keeps the score that was tuned."""
        score = getattr(calibration, "nonconformity", self.recipe.nonconformity)
        return type(self)(replace(self.recipe, method="split", nonconformity=score))


def calibrator_type(task: str) -> type[Calibrator]:
    """A task's class, which is imported only when it is needed."""
    check_choice(task, "--task", _CALIBRATORS)
    kind: type[Calibrator] = resolve_name(f"{__package__}.{_CALIBRATORS[task]}")
    return kind


def calibrator_for(recipe: Recipe) -> Calibrator:
    return calibrator_type(recipe.task)(recipe)
