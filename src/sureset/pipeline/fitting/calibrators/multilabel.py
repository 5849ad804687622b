"""From each label's held-out probability to a multi-label calibration."""

from collections.abc import Sequence

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, TableLike
from sureset._base.labels import Label
from sureset._base.multilabel import labels_in, true_labels
from sureset.conformal.multilabel.calibration import MultilabelCalibration, calibrate_multilabel
from sureset.conformal.multilabel.results import LabelSets
from sureset.conformal.regions import Regions
from sureset.conformal.weights import refuse_weights
from sureset.models.base import Target
from sureset.pipeline.fitting.calibrators.base import Calibrator, CoveragePromises
from sureset.pipeline.fitting.labelled import HeldOut
from sureset.pipeline.predictor import AnyCalibration
from sureset.pipeline.recipe import Recipe


class LabelCalibrator(Calibrator):
    settings = ("by_class",)

    def __init__(self, recipe: Recipe) -> None:
        require(recipe.method == "split", "Multi-label data takes only the method 'split'.")
        super().__init__(recipe)

    def target(self, y: TableLike, classes: Sequence[Label] | None = None) -> Target:
        classes = classes or labels_in(y) or ()
        return Target(true_labels(y, classes), tuple(classes))

    def calibration(self, held_out: HeldOut, tuning: HeldOut | None) -> MultilabelCalibration:
        refuse_weights(held_out.weights, "A multi-label promise")
        recipe = self.recipe
        return calibrate_multilabel(
            held_out.proba,
            held_out.y,
            labels=held_out.table.target.classes,
            nonconformity="gap" if recipe.nonconformity == "auto" else recipe.nonconformity,
            by_class=recipe.by_class,
            strata=held_out.strata,
            alpha=recipe.alpha,
        )

    def covered(self, regions: Regions, y: Array) -> Bools:
        """One true label of each row, drawn at random, is missed as often as the sets promise."""
        assert isinstance(regions, LabelSets)
        drawn = (np.random.default_rng(0).random(y.shape) * y).argmax(axis=1)
        return np.asarray(regions.mask[np.arange(len(y)), drawn])

    def coverage_promises(
        self, calibration: AnyCalibration, calibration_rows: int, later: HeldOut
    ) -> CoveragePromises:
        has_labels = np.asarray(later.y.any(axis=1))
        return {"": (has_labels, round(calibration_rows * has_labels.mean()))}
