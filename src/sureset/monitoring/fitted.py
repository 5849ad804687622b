"""What a monitor needs of a fitted model, to take its rows in place of its output."""

from typing import Protocol, Self, runtime_checkable

from sureset._base.inputs import Bools, TableLike
from sureset.certification.decisions import Decisions
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.conformal.label_sets import LabelAnswers
from sureset.conformal.regions import Conformal, PredictorOutput, RowContext
from sureset.monitoring.events import AnyPolicy


class AnsweredRows(Protocol):
    @property
    def output(self) -> PredictorOutput: ...
    @property
    def context(self) -> RowContext: ...
    @property
    def eligible(self) -> Bools | None: ...
    @property
    def decisions(self) -> Decisions | LabelAnswers | None: ...


class GuardedFeed(Protocol):
    """Answers rows, and runs the guard over the recent ones."""

    def checked(self, X: TableLike, context: RowContext, allow_drift: bool) -> AnsweredRows: ...


class Promises(Protocol):
    @property
    def calibration(self) -> Conformal | AnswerCalibration: ...
    @property
    def policy(self) -> AnyPolicy | None: ...
    @property
    def usual_alpha(self) -> float: ...
    def _monitored(self) -> tuple[Self, GuardedFeed]: ...


@runtime_checkable
class FittedModel(Protocol):
    """A fitted `ConformalClassifier` or `ConformalRegressor`."""

    def _monitored(self) -> tuple[Promises, GuardedFeed]: ...
