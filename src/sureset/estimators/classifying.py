"""A fitted classifier with its promises. It answers without importing scikit-learn."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sureset.certification.decisions import Decisions
from sureset.certification.policy import Policy
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.sets import PredictionSets
from sureset.errors import require
from sureset.estimators.guarding import decide
from sureset.estimators.learners import Aligned
from sureset.estimators.recipe import ClassifierRecipe
from sureset.guard.model import Guard, Inspection
from sureset.inputs.arrays import Array, Floats
from sureset.inputs.columns import as_columns
from sureset.inputs.labels import Label
from sureset.models.forest import Forest


@dataclass(frozen=True, eq=False)
class ClassPredictor:
    """`models` has one model, or one for each fold. With none, its input is probabilities."""

    estimator_name: ClassVar[str] = "ConformalClassifier"
    recipe: ClassifierRecipe
    models: tuple[Any, ...]
    calibration: Calibration | CrossCalibration
    policy: Policy | None = None
    guard: Guard | None = None

    def __post_init__(self) -> None:
        classes = len(self.class_names)
        folds = getattr(self.calibration, "fold_count", 1)
        require(
            isinstance(self.recipe, ClassifierRecipe)
            and isinstance(self.models, tuple)
            and (len(self.models) == folds or (folds, self.models) == (1, ()))
            and all(
                isinstance(model, Aligned)
                or (isinstance(model, Forest) and model.classes == classes)
                for model in self.models
            )
            and isinstance(self.guard, Guard | None)
            and (self.policy is None or isinstance(self.policy, Policy))
            and (self.policy is None or self.policy.class_names == self.class_names),
            "The parts of the classifier don't fit together.",
        )

    @property
    def class_names(self) -> tuple[Label, ...]:
        return pooled(self.calibration).class_names

    @property
    def _is_cross(self) -> bool:
        return isinstance(self.calibration, CrossCalibration)

    def predict_proba(self, X: Any) -> Array:
        return np.mean(self.ask(X), axis=0) if self._is_cross else np.asarray(self.ask(X))

    def ask(self, X: Any) -> Any:
        """What the calibration takes: probabilities, or a list of each fold's."""
        if not self.models:
            return X
        if not self._is_cross:
            return self.models[0].predict_proba(X)
        X = as_columns(X) if isinstance(self.models[0], Forest) else X
        return [model.predict_proba(X) for model in self.models]

    def predict_set(self, X: Any, alpha: float, **options: Any) -> PredictionSets:
        return self.calibration.predict(self.ask(X), alpha, **self.with_features(X, options))

    def p_values(self, X: Any, **options: Any) -> Floats:
        return self.calibration.p_values(self.ask(X), **self.with_features(X, options))

    def with_features(self, X: Any, options: dict[str, Any]) -> dict[str, Any]:
        score = pooled(self.calibration).nonconformity
        return {**options, "features": X} if score and score.reads_features else options

    def decide(self, proba: Array, inspection: Inspection | None, strata: Any = None) -> Decisions:
        decisions: Decisions = decide(self, inspection, proba, strata=strata)
        return decisions
