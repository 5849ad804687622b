"""What every calibration takes and gives, whether its outcomes are classes, values or labels.

A calibration turns a model's output into regions: sets or intervals, one for each row.
"""

from dataclasses import dataclass
from typing import Protocol, Self, TypeAlias

from numpy.typing import ArrayLike

from sureset._base.frames import Frame
from sureset._base.inputs import Array, Bools, Floats, TableLike
from sureset._base.labels import Label
from sureset.scores.residuals import Forecast

PredictorOutput: TypeAlias = Array | list[Array] | Forecast
"""What a model says of some rows: probabilities, those of each fold's model, or a forecast."""


@dataclass(slots=True, eq=False)  # not frozen, which would add a tenth to the time for one row
class RowContext:
    """What travels with rows, beside the model's output.

    A calibration ignores `ids`, `features` and `seed` if it has no use for them. Strata or weights
    that it was made without are refused, since whoever gives them expects a promise about them.
    """

    strata: ArrayLike | None = None
    weights: ArrayLike | None = None
    ids: ArrayLike | None = None
    """A lasting id for each row, which makes random draws repeatable."""
    features: TableLike | None = None
    seed: int | None = None


@dataclass(frozen=True)
class CoverageStatement:
    """What is promised at one level, and where that promise is missing or empty, in words."""

    promise: str
    exceptions: tuple[str, ...] = ()

    @classmethod
    def of(cls, promise: str, *exceptions: str) -> Self:
        """An exception that doesn't apply is an empty text, and is left out."""
        return cls(promise, tuple(filter(None, exceptions)))

    @property
    def sentences(self) -> list[str]:
        return [self.promise, *self.exceptions]


class Regions(Protocol):
    """For each row, the outcomes that can't be ruled out."""

    @property
    def alpha(self) -> float: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Bools, /) -> "Regions": ...

    def _columns(self) -> Frame: ...

    def _covered(self, y: Array, /) -> Array:
        """How much of what was promised each row got: all or nothing, or a share of its labels.

        `y` holds class columns with -1 for an unknown class, values, values by target, or a
        matrix of true labels. A row that was promised nothing gets NaN.
        """


class Conformal(Protocol):
    """Any calibration."""

    @property
    def stratum_names(self) -> tuple[Label, ...]: ...

    @property
    def _weights(self) -> Floats | None:
        """The calibration rows' weights. New rows then need their own."""

    @property
    def _outcome_names(self) -> tuple[Label, ...] | None:
        """The classes, labels or targets; or None for one target."""

    @property
    def _reads_features(self) -> bool: ...

    def _regions(self, output: PredictorOutput, alpha: float, context: RowContext, /) -> Regions:
        """New rows' sets or intervals, with a warning if too few rows calibrate them."""

    def _coverage(self, alpha: float, /) -> CoverageStatement: ...


def as_forecast(output: PredictorOutput) -> Forecast:
    assert isinstance(output, Forecast), "A regression calibration takes a forecast."
    return output
