"""A multi-label calibration with its settings, as the command line saves it."""

from dataclasses import dataclass
from typing import ClassVar

from sureset.certification.certify import certify
from sureset.certification.multilabel import MultilabelPolicy
from sureset.conformal.multilabel.calibration import MultilabelCalibration, calibrate_multilabel
from sureset.errors import require
from sureset.estimators.recipe import MultilabelRecipe
from sureset.inputs.arrays import Array, Bools


@dataclass(frozen=True, eq=False)
class MultilabelPredictor:
    """It always reads another model's probabilities."""

    models: ClassVar[tuple[()]] = ()
    guard: ClassVar[None] = None
    recipe: MultilabelRecipe
    calibration: MultilabelCalibration
    policy: MultilabelPolicy | None = None

    def __post_init__(self) -> None:
        require(
            isinstance(self.recipe, MultilabelRecipe)
            and isinstance(self.calibration, MultilabelCalibration)
            and isinstance(self.policy, MultilabelPolicy | None),
            "The parts of the multi-label model don't fit together.",
        )


def fit_to_labels(
    proba: Array, truth: Bools, labels: tuple[str, ...], recipe: MultilabelRecipe
) -> MultilabelPredictor:
    calibration = calibrate_multilabel(
        proba,
        truth,
        labels=labels,
        nonconformity="gap" if recipe.nonconformity == "auto" else recipe.nonconformity,
        by_class=recipe.by_class,
        alpha=recipe.alpha,
    )
    if recipe.max_error is None:
        return MultilabelPredictor(recipe, calibration)
    policy = certify(calibration, recipe.max_error, assurance=recipe.assurance)
    return MultilabelPredictor(recipe, calibration, policy)
