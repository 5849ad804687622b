"""From a system's confidences, and whether its answers were right, to their calibration."""

from dataclasses import replace
from typing import Any

from sureset.certification.certify import USUAL_MAX_ERROR
from sureset.certification.tasks.answers import AnswerCalibration, read_correct
from sureset.models.base import Target
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.fitting.labelled import HeldOut
from sureset.pipeline.recipe import Recipe


class AnswerCalibrator(Calibrator):
    """Answers have no sets, so a rule is all that there is to make."""

    settings = ("confidence",)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe if recipe.certifies else replace(recipe, max_error=USUAL_MAX_ERROR))

    def target(self, y: Any, classes: Any = None) -> Target:
        return Target(read_correct(y))

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> AnswerCalibration:
        return AnswerCalibration.of(held_out.output, held_out.y, held_out.strata)
