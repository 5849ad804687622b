"""Prediction intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sureset.display import Block, Result, Table, level, plain, quantity
from sureset.inputs.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    from sureset.conformal.regression.calibration import RegressionCalibration

_ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class PredictionIntervals(Result):
    """One interval for each row, ends included. An `empty` one has NaN for both ends."""

    low: Floats
    high: Floats
    alpha: float
    assurance: float | None
    strata: Ints
    calibration: "RegressionCalibration"

    @cached_property
    def empty(self) -> Bools:
        """Where the ends have crossed, so that no value is in the interval."""
        return np.isnan(self.low)

    @cached_property
    def width(self) -> Floats:
        return np.where(self.empty, 0.0, self.high - self.low)

    def contains(self, y: Any) -> Bools:
        values = np.asarray(y)
        return np.asarray((self.low <= values) & (values <= self.high))

    def __len__(self) -> int:
        return len(self.low)

    def __getitem__(self, row: int) -> tuple[float, ...]:
        """A row's (low, high), or () if it is empty."""
        return () if self.empty[row] else (float(self.low[row]), float(self.high[row]))

    def _columns(self) -> Mapping[str, Any]:
        return {"low": self.low, "high": self.high, "width": self.width, "empty": self.empty}

    def to_dict(self) -> dict[str, Any]:
        return dict(plain({"alpha": self.alpha, **self._columns()}))

    def blocks(self) -> list[Block]:
        rows = [
            (str(row), *(map(quantity, self[row]) if self[row] else ("empty", "")))
            for row in range(min(len(self), _ROWS_SHOWN))
        ]
        title = f"{len(self):,} prediction intervals at {level(1 - self.alpha)} coverage"
        if len(self) > len(rows):
            title += f" (first {len(rows)} shown)"
        return [Table(title, ("row", "low", "high"), rows)]
