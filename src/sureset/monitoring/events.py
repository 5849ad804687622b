"""What a task tells the monitor: a record of each row, and the trials that its label settles."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import InputError, listing, require
from sureset._base.inputs import Array, Bools, Floats, Ints, on_host, require_within
from sureset._base.labels import as_arrow, filled_column
from sureset.certification.decisions import Decisions
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.policy import Policy
from sureset.certification.tasks.answers import AnswerCalibration, read_correct
from sureset.conformal.label_sets import LabelSets
from sureset.conformal.regions import Conformal, PredictorOutput, RowContext
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.regression.joint import JointIntervals
from sureset.conformal.sets import PredictionSets
from sureset.evaluation.singletons import PosteriorError, SingletonError
from sureset.monitoring.adaptation import Adapter
from sureset.monitoring.detectors import Trials, Watch
from sureset.monitoring.memory import Field
from sureset.monitoring.state import Identity, MonitorSettings
from sureset.monitoring.status import COVERAGE, DRIFT
from sureset.monitoring.watches import DriftWatch, RuleWatch

if TYPE_CHECKING:
    import pyarrow as pa

AnyPolicy: TypeAlias = Policy | MultilabelPolicy
RowResults: TypeAlias = (
    PredictionSets | PredictionIntervals | JointIntervals | LabelSets | Decisions
)
Outcomes: TypeAlias = tuple[Array, Bools]
"""Each row's outcome as a record holds it, and which rows have one."""
ForecastParts: TypeAlias = tuple[ArrayLike | None, ArrayLike | None, ArrayLike | None]
"""`spread`, `lower` and `upper`."""
Values = TypeVar("Values")

UNLABELLED, LABELLED, LABEL_NOT_KEPT, SET_ASIDE = range(4)
"""A label that is set aside is not counted, since it can't stand for the rows without one."""
_FIELDS = [
    ("id", np.uint64),
    ("mark", np.float64),
    ("group", np.uint32),
    ("stratum", np.int32),
    ("missed", np.float32),
    ("draw", np.float32),
    ("labelled", np.uint8),
]


@dataclass(frozen=True)
class AnsweredRows:
    """A batch as the fixed calibration answers it."""

    result: RowResults
    rows: Array
    """A record for each row."""
    numbers: Array
    """The model's output, a line for each row."""
    signal: Floats
    top: Ints | None = None
    """With `signal`, what the drift alarm sees."""
    p_values: Floats | None = None
    """Where the level of sets adapts."""


class Events(ABC):
    """One task's side of the monitor. A subclass sets the attributes below in `prepare`."""

    inputs: tuple[str, ...] = ("strata",)
    """The keywords of `Monitor.update` that this task reads."""
    bits_per_label = 0
    """What a row's record takes for each class or label."""
    is_smooth = False
    """Whether answering a row takes a random draw, which goes by the row's id."""
    noun = "sets"
    may_recur = False
    """Whether a varied batch of the model's output can honestly come again, for other rows."""
    drift: DriftWatch
    adapter: Adapter | None = None

    def __init__(
        self,
        calibration: Conformal | AnswerCalibration,
        policy: AnyPolicy | None,
        settings: MonitorSettings,
    ) -> None:
        self.calibration, self.policy, self.settings = calibration, policy, settings
        self.stratum_names, self.rules = calibration.stratum_names, RuleWatch.of(policy)
        # Drift and coverage each have this chance of a false alarm, and the rules have twice it.
        self.risk = settings.false_alarm / (2 if policy is None else 4)
        self.prepare()

    @abstractmethod
    def prepare(self) -> None:
        """Refuse a policy or settings that don't suit the task, and call `lay_out`."""

    def lay_out(self, fields: Sequence[Field], coverage: Watch | None) -> None:
        """`fields` are the task's own part of a record, and include the row's `outcome`."""
        decided = ("decided", np.int32, (self.rules.count,))
        self.record = np.dtype([*_FIELDS, decided, *fields], align=True)
        self.watches = {DRIFT: self.drift.watch(self.risk), **self.rules.watches(2 * self.risk)}
        # An adapting monitor mends its coverage, so a lasting alarm would soon be out of date.
        if coverage is not None and not self.settings.adapt:
            self.watches[COVERAGE] = coverage

    @abstractmethod
    def identity(self) -> Identity:
        """The calibration's, without its rules. States hold its hash, so it must never change."""

    def read(self, output: Any, parts: ForecastParts) -> PredictorOutput:
        """The user's keywords as one output. A lone one is left for `answer` to check."""
        whole: PredictorOutput = output
        return whole

    def row_count(self, output: PredictorOutput) -> int:
        """For a smooth calibration, which needs the rows' ids before it can answer them."""
        raise NotImplementedError

    def answer(
        self, output: PredictorOutput, context: RowContext, eligible: ArrayLike | None
    ) -> AnsweredRows:
        """Check and answer a batch. Each row is decided on its own: only alarms judge a batch."""
        answered = self.regions(output, context)
        if self.policy is not None:
            # Sets hold the probabilities already read, and those of several folds averaged.
            read = answered.result if isinstance(answered.result, PredictionSets) else output
            made = self.policy._decide_rows(read, RowContext(context.strata), eligible)
            for at, decisions in enumerate(
                [made] if isinstance(made, Decisions) else made._parts_of(Decisions)
            ):
                answered.rows["decided"][:, at] = _accepted_as(decisions)
        return answered

    def regions(self, output: PredictorOutput, context: RowContext) -> AnsweredRows:
        """The calibration's regions, and records of them that have no decisions yet."""
        raise NotImplementedError

    @abstractmethod
    def outcomes(self, y: ArrayLike) -> Outcomes:
        """Check and encode the user's labels, which may have gaps."""

    @abstractmethod
    def misses(self, rows: Array) -> Array:
        """How much of each labelled row's outcome is outside its set: 0 to 1, or NaN for no set."""

    def coverage_trials(self, rows: Array) -> Trials:
        """For the coverage watch. By default it has a counter for each stratum, and one for all."""
        counters = np.column_stack(
            [rows["stratum"], np.full(len(rows), len(self.stratum_names) + 1)]
        )
        return counters, np.repeat(rows["missed"], 2)

    def truths(self, rows: Array) -> Array:
        """The right answer to each labelled row under each rule, as a column, or -1 if none is."""
        raise NotImplementedError

    def sizes(self, rows: Array) -> Array:
        """The size of each set or the width of each interval, or NaN."""
        return np.full(len(rows), np.nan)

    def is_lone(self, rows: Array) -> Bools:
        """Which rows' sets are one answer."""
        return np.zeros(len(rows), np.bool_)

    def adapt(
        self, rows: Array, p_values: Floats | None, is_open: Bools, is_new: Bools, weights: Floats
    ) -> None:
        """In order, answer the open rows afresh, and learn from those that have a weight."""
        raise NotImplementedError

    def adapted(self, result: RowResults, rows: Array) -> RowResults:
        """The result, with the sets or intervals that these records hold."""
        raise NotImplementedError

    def estimates(self, recent: Array) -> tuple[PosteriorError | None, SingletonError | None]:
        """What the latest rows say of the error without their labels."""
        return None, None

    def check(self, rows: Array) -> None:
        """Refuse stored records that would index outside this model."""
        require_within(rows["stratum"], "stratum", 0, len(self.stratum_names))
        require_within(rows["labelled"], "labelled", UNLABELLED, SET_ASIDE)
        self.rules.check(rows["decided"])

    def require_inputs(self, inputs: Collection[str]) -> None:
        require(
            "eligible" not in inputs or self.policy is not None,
            "eligible= was given, but the monitor has no policy.",
        )
        if unread := [name for name in inputs if name not in (*self.inputs, "eligible")]:
            raise InputError(f"This kind of model doesn't read {listing(unread)}. Leave it out.")

    def trials(self, rows: Array) -> dict[str, Trials]:
        """What labelled rows add to each watch."""
        trials = self.rules.trials(rows, self.truths(rows)) if self.rules.count else {}
        return trials | ({COVERAGE: self.coverage_trials(rows)} if COVERAGE in self.watches else {})

    def layers(self, rows: Array) -> Ints:
        """1 for a row that nobody had to review, and 0 for any other."""
        return np.asarray((rows["decided"] >= 0).all(axis=1) & bool(self.rules.count), np.int64)


class AnswerEvents(Events):
    """A system's answers. They have a confidence and a rule, but no sets."""

    noun = ""
    calibration: AnswerCalibration
    policy: Policy

    def prepare(self) -> None:
        require(
            self.policy is not None and isinstance(self.policy.calibration, AnswerCalibration),
            "Pass the policy that sureset.certify_answers returned.",
        )
        require(
            not self.settings.adapt, "Answers have no sets or intervals to adapt. Leave out adapt."
        )
        self.drift = DriftWatch(self.calibration.confidence)
        self.lay_out([("outcome", np.int8)], None)

    def identity(self) -> Identity:
        known = self.calibration
        return (known.stratum_names,), [known.confidence, known.correct, known.strata]

    def answer(
        self, output: PredictorOutput, context: RowContext, eligible: ArrayLike | None
    ) -> AnsweredRows:
        decisions = self.policy._decide_rows(listed(output), context, eligible)
        rows = np.zeros(len(decisions), self.record)
        rows["stratum"], rows["decided"][:, 0] = decisions.strata, _accepted_as(decisions)
        return AnsweredRows(decisions, rows, decisions.confidence[:, None], decisions.confidence)

    def outcomes(self, y: ArrayLike) -> Outcomes:
        given, has_label = given_labels(y)
        is_right = np.zeros(len(has_label), np.int8)
        is_right[has_label] = read_correct(given)
        return is_right, has_label

    def misses(self, rows: Array) -> Array:
        return np.full(len(rows), np.nan)

    def truths(self, rows: Array) -> Array:
        return np.asarray(rows["outcome"][:, None] - 1)


def _accepted_as(decisions: Decisions) -> Ints:
    """Each row's column, or -1. An audited row still counts as accepted."""
    return np.asarray(np.where(decisions.passed, decisions.top_columns, -1))


def listed(values: Values) -> Values | list[Values]:
    """A single row's value as a list of one."""
    is_single: bool = np.isscalar(values)
    return [values] if is_single else values


def given_labels(y: ArrayLike) -> tuple["pa.Array", Bools]:
    """The labels that are neither None nor NaN, as an Arrow array, and which rows have them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    y = listed(on_host(y))
    try:
        column = as_arrow(y, "y")
    except (pa.ArrowException, OverflowError):
        filled_column(y, "y")  # fails likewise, and explains
        raise
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_given = pc.invert(pc.is_null(column, nan_is_null=True))
    return column.filter(is_given), np.from_dlpack(is_given.cast(pa.uint8())).view(np.bool_)
