"""A measure's mean and deviation over an experiment's runs."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset.display import DASH


@dataclass(frozen=True, eq=False)
class Spread:
    """The mean and the standard deviation over runs: floats, or arrays with one for each class."""

    mean: Any
    deviation: Any

    @classmethod
    def of(cls, values: Any) -> Self:
        """`values` has one entry for each run, which is NaN where the run has nothing to say.

        >>> Spread.of([0.25, np.nan, 0.75]).shown(".1%")
        '50.0% (35.4%)'
        """
        values = np.asarray(values, np.float64)
        count = np.count_nonzero(~np.isnan(values), axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = np.nansum(values, axis=0) / count
            squares = np.nansum((values - mean) ** 2, axis=0)
            deviation = np.sqrt(squares / np.maximum(count - 1, 0))
        return cls(*(part if part.ndim else float(part) for part in (mean, deviation)))

    def at(self, index: int) -> Self:
        return type(self)(float(self.mean[index]), float(self.deviation[index]))

    def shown(self, form: str) -> str:
        if math.isnan(self.mean):
            return DASH
        beside = "" if math.isnan(self.deviation) else f" ({self.deviation:{form}})"
        return f"{self.mean:{form}}{beside}"

    def columns(self, name: str) -> dict[str, Any]:
        return {name: self.mean, f"{name}_deviation": self.deviation}
