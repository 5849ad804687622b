"""What a task tells the monitor: a record of each row, and the trials that its label settles."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset._base.errors import listing, require
from sureset._base.inputs import Array, Bools, Floats, Ints, on_host, require_within
from sureset._base.labels import Label, as_arrow, filled_column
from sureset.monitoring.adaptation import Adapter
from sureset.monitoring.drift import Drift
from sureset.monitoring.ledger import Trials, Watch
from sureset.monitoring.rules import RuleWatch
from sureset.monitoring.state import Settings
from sureset.monitoring.status import COVERAGE, DRIFT

UNLABELLED, LABELLED, LABEL_NOT_KEPT = range(3)
_FIELDS = [
    ("id", np.uint64),
    ("mark", np.float64),
    ("group", np.uint32),
    ("stratum", np.int32),
    ("missed", np.float32),
    ("labelled", np.uint8),
]


@dataclass(frozen=True)
class Answered:
    """A batch as the fixed calibration answers it."""

    result: Any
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
    """One task's side of the monitor. A subclass sets the attributes below, and calls `prepare`."""

    inputs: tuple[str, ...]
    """The keywords of `Monitor.update` that this task reads."""
    noun = "sets"
    may_recur = False
    """Whether a varied batch of the model's output can honestly come again, for other rows."""
    stratum_names: tuple[Label, ...] = ()
    drift: Drift
    rules: RuleWatch
    adapter: Adapter | None = None

    def __init__(self, calibration: Any, policy: Any, settings: Settings) -> None:
        self.calibration, self.policy, self.settings = calibration, policy, settings
        # Drift and coverage each have this chance of a false alarm, and the rules have twice it.
        self.risk = settings.false_alarm / (2 if policy is None else 4)

    def prepare(self, fields: Sequence[Any], coverage: Watch | None) -> None:
        """`fields` are the task's own part of a record, and include the row's `outcome`."""
        decided = ("decided", np.int32, (self.rules.count,))
        self.record = np.dtype([*_FIELDS, decided, *fields], align=True)
        self.watches = {
            DRIFT: self.drift.watch(self.risk),
            **self.rules.watches(2 * self.risk),
        }
        # An adapting monitor mends its coverage, so a lasting alarm would soon be out of date.
        if coverage is not None and not self.settings.adapt:
            self.watches[COVERAGE] = coverage

    @classmethod
    def set_bits(cls, calibration: Any) -> int:
        """How many bits it takes to remember a row's set."""
        return 1

    @abstractmethod
    def identity(self) -> tuple[tuple[Any, ...], list[Any]]:
        """Names and arrays that are the same wherever the model is loaded, and for no other.

        The rules add their own.
        """

    @abstractmethod
    def answer(
        self, output: Any, inputs: dict[str, Any], draw_ids: Callable[[int], Array]
    ) -> Answered:
        """Check and answer a batch. `draw_ids` gives so many rows' ids, for random draws."""

    @abstractmethod
    def outcomes(self, y: Any) -> tuple[Array, Bools]:
        """Each row's outcome as a record holds it, and which rows have one."""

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
        self, rows: Array, p_values: Any, is_open: Bools, is_new: Bools, weights: Floats
    ) -> None:
        """In order, answer the open rows afresh, and learn from those that have a weight."""
        raise NotImplementedError

    def adapted(self, result: Any, rows: Array) -> Any:
        """The result, with the sets or intervals that these records hold."""
        raise NotImplementedError

    def estimates(self, recent: Array) -> dict[str, Any]:
        """Further fields of the status, from the latest rows."""
        return {}

    def check(self, rows: Array) -> None:
        """Refuse stored records that would index outside this model."""
        require_within(rows["stratum"], "stratum", 0, len(self.stratum_names))
        require_within(rows["labelled"], "labelled", UNLABELLED, LABEL_NOT_KEPT)
        self.rules.check(rows["decided"])

    def require_inputs(self, inputs: dict[str, Any]) -> None:
        require(
            "eligible" not in inputs or self.policy is not None,
            "eligible= was given, but the monitor has no policy.",
        )
        if unread := [name for name in inputs if name not in (*self.inputs, "eligible")]:
            require(False, f"This kind of model doesn't read {listing(unread)}. Leave it out.")

    def trials(self, rows: Array) -> dict[str, Trials]:
        """What labelled rows add to each watch."""
        trials = self.rules.trials(rows, self.truths(rows)) if self.rules.count else {}
        return trials | ({COVERAGE: self.coverage_trials(rows)} if COVERAGE in self.watches else {})

    def layers(self, rows: Array) -> Ints:
        """1 for a row that nobody had to review, and 0 for any other."""
        return np.asarray((rows["decided"] >= 0).all(axis=1) & bool(self.rules.count), np.int64)


def listed(values: Any) -> Any:
    """A single row's value as a list of one."""
    return [values] if np.isscalar(values) else values


def decision_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
    return {"eligible": listed(inputs.get("eligible")), "strata": inputs.get("strata")}


def given_labels(y: Any) -> tuple[Any, Bools]:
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


def packed(mask: Bools) -> Array:
    """Padded to whole bytes first, since NumPy is slow to pack many short rows."""
    padded = np.zeros((len(mask), -(-mask.shape[1] // 8), 8), np.bool_)
    padded.reshape(len(mask), padded.shape[1] * 8)[:, : mask.shape[1]] = mask
    return np.packbits(padded, bitorder="little").reshape(padded.shape[:2])


def unpacked(bits: Array, labels: int) -> Bools:
    return np.unpackbits(bits, axis=1, count=labels, bitorder="little").view(np.bool_)
