"""From a system's confidences, and whether its answers were right, to their calibration."""

from collections.abc import Sequence

from sureset._base.inputs import TableLike
from sureset._base.labels import Label
from sureset.certification.tasks.answers import AnswerCalibration, read_correct
from sureset.models.base import Target
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.fitting.labelled import HeldOut
from sureset.pipeline.recipe import Recipe


class AnswerCalibrator(Calibrator):
    """Answers have no sets, so a rule is all that there is to make."""

    settings = ("confidence",)

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe.certifying())

    def target(self, y: TableLike, classes: Sequence[Label] | None = None) -> Target:
        return Target(read_correct(y))

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> AnswerCalibration:
        return AnswerCalibration.of(held_out.proba, held_out.y, held_out.strata)
