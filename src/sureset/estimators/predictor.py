"""A fitted model with its promises. It answers without importing a trainer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.conformal.cross import CrossCalibration
from sureset.errors import require, warn
from sureset.estimators.recipe import Recipe
from sureset.guard.model import Guard, Inspection
from sureset.models.base import Model, Output
from sureset.models.own import ReadyMade
from sureset.scores.residuals import Forecast
from sureset.tables.layout import Layout


@dataclass(frozen=True, eq=False)
class Predictor:
    """All that a fit has learnt, for any task. `models` has one model, or one for each fold."""

    recipe: Recipe
    models: tuple[Model, ...]
    calibration: Any
    policy: Any = None
    guard: Guard | None = None
    layout: Layout | None = None
    """The part that each column played, where a command read the table."""

    def __post_init__(self) -> None:
        require(
            isinstance(self.recipe, Recipe)
            and isinstance(self.models, tuple)
            and all(hasattr(model, "description") for model in self.models)
            and hasattr(self.calibration, "stratum_names")
            != isinstance(self.calibration, CrossCalibration)
            and len(self.models) == getattr(self.calibration, "fold_count", 1)
            and (self.policy is None or self.policy.calibration is self.calibration)
            and isinstance(self.guard, Guard | None)
            and (self.guard is not None or self.recipe.model is None)
            and isinstance(self.layout, Layout | None),
            "The parts of the model don't fit together.",
        )

    @property
    def reads_output(self) -> bool:
        """Whether its input is another model's output, and not features."""
        return isinstance(self.models[0], ReadyMade)

    @property
    def description(self) -> str:
        folds = len(self.models)
        return self.models[0].description + f" for each of {folds} folds" * (folds > 1)

    def parsed(self, X: Any) -> Any:
        """A batch, read once for the guard and every built-in model. Others get it untouched."""
        return self.guard.schema.parse(X) if self.guard and self.recipe.model else X

    def ask(self, X: Any) -> Output:
        """What the calibration takes: the model's output, or that of each fold's model."""
        if len(self.models) == 1:
            return self.models[0].predict(X)
        X = self.parsed(X)
        outputs = [model.predict(X) for model in self.models]
        return Forecast.joined(outputs, np.stack) if isinstance(outputs[0], Forecast) else outputs

    def with_features(self, X: Any, options: dict[str, Any]) -> dict[str, Any]:
        """The options for the calibration, with the rows themselves if its score reads them."""
        score = getattr(self.calibration, "nonconformity", None)
        return {**options, "features": X} if getattr(score, "reads_features", False) else options

    def inspect(self, X: Any, allow_drift: bool) -> Inspection | None:
        """Inspect a whole batch: stop if it is broken, and warn if it has drifted."""
        if self.guard is None:
            return None
        inspection = self.guard.inspect(X)
        report = self.guard.judge(inspection.tally)
        if not allow_drift:
            report.raise_if_broken()
        if report.broken or report.drifted:
            warn(" ".join(map(str, report.blocks())))
        return inspection

    def decide(
        self, output: Output, inspection: Inspection | None, strata: Any = None, **more: Any
    ) -> Any:
        """Apply the certified rule, of which the guard's verdict on each row is a part."""
        require(
            self.policy is not None,
            "Only a certified rule accepts rows, and this model has none. "
            "Fit it with max_error, such as max_error=0.05.",
        )
        if inspection is None or self.guard is None:
            return self.policy.decide(output, strata=strata, **more)
        decisions = self.policy.decide(output, eligible=inspection.eligible, strata=strata, **more)
        return decisions.sent_to_review(inspection.reason_codes, self.guard.reasons)
