"""What every calibration takes and gives, whether its outcomes are classes, values or labels.

A calibration turns a model's output into regions: sets or intervals, one for each row.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from sureset._base.display import Result, Table
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Bools, ColumnLike, Floats, Ints
from sureset._base.labels import Label, check_classes
from sureset._base.probabilities import row_index
from sureset.scores.residuals import Forecast

if TYPE_CHECKING:
    import pandas as pd

ROWS_SHOWN = 10
_LEVELS_REMEMBERED = 64
_Promise = TypeVar("_Promise")

RowIndex: TypeAlias = "pd.Index | None"
RowSelection: TypeAlias = slice | Bools | Ints | list[int]
PredictorOutput: TypeAlias = Array | list[Array] | Forecast
"""What a model says of some rows: probabilities, those of each fold's model, or a forecast."""


@dataclass(slots=True, eq=False)  # not frozen, which would add a tenth to the time for one row
class RowContext:
    """What travels with rows, beside the model's output.

    A calibration ignores `ids`, `features` and `seed` if it has no use for them. Strata or weights
    that it was made without are refused, since whoever gives them expects a promise about them.
    """

    strata: ColumnLike | None = None
    weights: ColumnLike | None = None
    ids: ColumnLike | None = None
    """A lasting id for each row, which makes random draws repeatable."""
    features: object = None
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


@dataclass(frozen=True, repr=False, eq=False)
class RowResult(Result):
    """A result with a line for each row. Subclasses have the field `index`."""

    _by_row: ClassVar[tuple[str, ...]] = ()
    """The fields that have a line for each row."""

    def __len__(self) -> int:
        return len(getattr(self, self._by_row[0]))

    def _take(self, rows: RowSelection) -> Self:
        parts = {name: getattr(self, name) for name in (*self._by_row, "index")}
        taken = {name: part[rows] for name, part in parts.items() if part is not None}
        return replace(self, **taken)

    def _indexed_like(self, values: object) -> Self:
        """With the pandas index of this input, if it has one."""
        changes = {"index": row_index(values, len(self))}
        return self if changes["index"] is None else replace(self, **changes)

    def _first_rows(
        self, title: str, header: Sequence[str], cells: Callable[[int], Iterable[str]]
    ) -> Table:
        if len(self) > ROWS_SHOWN:
            title += f" (first {ROWS_SHOWN} shown)"
        return Table(title, ("row", *header), self._numbered(cells))

    def _numbered(self, cells: Callable[[int], Iterable[str]]) -> list[tuple[str, ...]]:
        return [(str(row), *cells(row)) for row in range(min(len(self), ROWS_SHOWN))]


class _Stratified(Protocol):
    @property
    def strata(self) -> Ints: ...

    @property
    def stratum_names(self) -> tuple[Label, ...]: ...


class CalibrationByOutcome(Result):
    """One calibration for each of several targets or labels, all made from the same rows."""

    calibrations: tuple[_Stratified, ...]
    _weights = None
    _reads_features = False

    @property
    def stratum_names(self) -> tuple[Label, ...]:
        return self.calibrations[0].stratum_names

    def _has_same_rows_for(self, names: tuple[Label, ...]) -> bool:
        return len(self.calibrations) == len(check_classes(names, fewest=1)) and all(
            calibration.stratum_names == self.stratum_names
            and np.array_equal(calibration.strata, self.calibrations[0].strata)
            for calibration in self.calibrations
        )


class PromiseCache(dict[tuple[float, float | None], _Promise]):
    """A calibration's promises by alpha and assurance, each made when it is first asked for."""

    def __init__(self, make: Callable[[float, float | None], _Promise]) -> None:
        self._make = make

    def __missing__(self, level: tuple[float, float | None]) -> _Promise:
        if len(self) >= _LEVELS_REMEMBERED:
            self.clear()
        promise = self[level] = self._make(*level)
        return promise


def as_forecast(output: PredictorOutput) -> Forecast:
    assert isinstance(output, Forecast), "A regression calibration takes a forecast."
    return output
