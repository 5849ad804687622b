"""Models of several targets. Their forecasts have a line for each target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, as_floats
from sureset.models.base import Model
from sureset.models.own import ReadyMade
from sureset.scores.residuals import Forecast, finite


@dataclass(frozen=True, eq=False)
class TargetModels:
    """One model for each target, in order."""

    models: tuple[Model, ...]

    def __post_init__(self) -> None:
        require(
            isinstance(self.models, tuple)
            and len(self.models) > 1
            and all(hasattr(model, "description") for model in self.models),
            "Each target needs a model.",
        )

    @property
    def description(self) -> str:
        kinds = {model.description for model in self.models}
        kind = kinds.pop() if len(kinds) == 1 else "a model"
        return f"{kind} for each of {len(self.models)} targets"

    def predict(self, X: Any) -> Forecast:
        return Forecast.joined([model.predict(X) for model in self.models], np.stack)


@dataclass(frozen=True, eq=False)
class OwnTarget:
    """One column of what the user's fitted estimator predicts."""

    estimator: Any
    column: int
    targets: int

    @property
    def description(self) -> str:
        return f"your own {type(self.estimator).__name__}"

    def predict(self, X: Any) -> Forecast:
        output = as_floats(self.estimator.predict(X), "The estimator's prediction")
        require(
            output.shape[1:] == (self.targets,),
            f"y has {self.targets} targets, but the estimator predicts the shape {output.shape}.",
        )
        return Forecast(finite(output[:, self.column], "The estimator's prediction"))


@dataclass(frozen=True)
class ReadyMadeTargets(ReadyMade):
    """Another model's output: for each of `parts` in turn, a column for each target."""

    def _lines(self, output: Array) -> Array:
        parts = len(self.parts)
        return super()._lines(output).reshape(parts, output.shape[1] // parts, -1)
