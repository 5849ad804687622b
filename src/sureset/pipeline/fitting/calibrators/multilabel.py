"""From each label's held-out probability to a multi-label calibration."""

from typing import Any

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Bools
from sureset._base.multilabel import labels_in, true_labels
from sureset.conformal.multilabel.calibration import calibrate_multilabel
from sureset.conformal.weights import refuse_weights
from sureset.models.base import Target
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.fitting.labelled import HeldOut
from sureset.pipeline.recipe import Recipe


class LabelCalibrator(Calibrator):
    settings = ("by_class",)

    def __init__(self, recipe: Recipe) -> None:
        require(recipe.method == "split", "Multi-label data takes only the method 'split'.")
        super().__init__(recipe)

    def target(self, y: Any, classes: Any = None) -> Target:
        classes = classes or labels_in(y)
        return Target(true_labels(y, classes), tuple(classes))

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> Any:
        refuse_weights(held_out.weights, "A multi-label promise")
        recipe = self.recipe
        return calibrate_multilabel(
            held_out.output,
            held_out.y,
            labels=held_out.table.target.classes,
            nonconformity="gap" if recipe.nonconformity == "auto" else recipe.nonconformity,
            by_class=recipe.by_class,
            strata=held_out.strata,
            alpha=recipe.alpha,
        )

    def covered(self, calibration: Any, later: HeldOut) -> Bools:
        """One true label of each row, drawn at random, is missed as often as the sets promise."""
        sets = calibration.predict_set(later.output, self.recipe.alpha, strata=later.strata)
        drawn = (np.random.default_rng(0).random(later.y.shape) * later.y).argmax(axis=1)
        return np.asarray(sets.mask[np.arange(len(later)), drawn])

    def coverage_promises(self, calibration: Any, later: HeldOut) -> dict[str, tuple[Bools, int]]:
        has_labels = np.asarray(later.y.any(axis=1))
        return {"": (has_labels, round(calibration.rows * has_labels.mean()))}
