"""A fitted regressor with its promises. It answers without importing scikit-learn."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sureset.certification.decisions import Decisions
from sureset.certification.policy import Policy
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.errors import require
from sureset.estimators.forecasters import ForestForecaster, OwnForecaster
from sureset.estimators.guarding import decide
from sureset.estimators.recipe import RegressorRecipe
from sureset.guard.model import Guard, Inspection
from sureset.inputs.arrays import Floats
from sureset.inputs.columns import as_columns
from sureset.scores.residuals import Forecast


@dataclass(frozen=True, eq=False)
class IntervalPredictor:
    """`models` has one model, or one for each fold. With none, its input is another's forecasts."""

    estimator_name: ClassVar[str] = "ConformalRegressor"
    recipe: RegressorRecipe
    models: tuple[Any, ...]
    calibration: RegressionCalibration
    policy: Policy | None = None
    guard: Guard | None = None

    def __post_init__(self) -> None:
        require(
            isinstance(self.recipe, RegressorRecipe)
            and isinstance(self.calibration, RegressionCalibration)
            and isinstance(self.models, tuple)
            and max(len(self.models), 1) == self.calibration.fold_count
            and all(isinstance(model, ForestForecaster | OwnForecaster) for model in self.models)
            and isinstance(self.policy, Policy | None)
            and isinstance(self.guard, Guard | None),
            "The parts of the regressor don't fit together.",
        )

    @property
    def input_names(self) -> tuple[str, ...]:
        """The parts of a forecast that calibration was given."""
        parts = self.calibration.forecast.parts()
        return tuple(name for name, values in parts.items() if values is not None)

    def ask(self, X: Any) -> Forecast:
        if not self.models:
            return Forecast(**dict(zip(self.input_names, np.array(X.T, order="C"), strict=True)))
        if len(self.models) == 1:
            forecast: Forecast = self.models[0].forecast(X)
            return forecast
        X = as_columns(X) if isinstance(self.models[0], ForestForecaster) else X
        return Forecast.joined([model.forecast(X) for model in self.models], np.stack)

    def decide(
        self, forecast: Forecast, inspection: Inspection | None, strata: Any = None
    ) -> Decisions:
        made: Decisions = decide(self, inspection, forecast, strata=strata)
        return made


def mean_prediction(forecast: Forecast) -> Floats:
    return forecast.prediction.mean(axis=0) if forecast.prediction.ndim > 1 else forecast.prediction
