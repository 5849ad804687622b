"""What a monitor keeps between batches."""

import hashlib
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import amount
from sureset._base.errors import require
from sureset._base.inputs import (
    Array,
    Floats,
    Ints,
    check_choice,
    check_count,
    check_share,
    require_array,
    require_indices,
)
from sureset.guard.counts import GuardCounts
from sureset.monitoring.detectors import COUNTS, DetectorState, PeriodCounts

Identity: TypeAlias = tuple[tuple[object, ...], list[ArrayLike]]
"""Names and arrays that are the same wherever a model is loaded, and for no other."""
LARGEST_WINDOW = 20_000_000


@dataclass(frozen=True)
class MonitorSettings:
    """The options of `Monitor`, which are fixed when a stream begins."""

    alpha: float
    false_alarm: float
    adapt: bool
    step: float
    window: int
    recent: int
    seed: int

    def __post_init__(self) -> None:
        for name in ("alpha", "false_alarm", "step"):
            object.__setattr__(self, name, check_share(getattr(self, name), name))
        for name, least in (("window", 1), ("recent", 1), ("seed", 0)):
            object.__setattr__(self, name, check_count(getattr(self, name), name, least=least))
        check_choice(self.adapt, "adapt", (False, True))
        object.__setattr__(self, "adapt", bool(self.adapt))
        require(
            self.window <= LARGEST_WINDOW,
            f"window must be at most {LARGEST_WINDOW:,} rows, not {self.window:,}.",
        )


@dataclass(frozen=True)
class StreamTotals:
    """Since the stream began. `rows` and `labelled` count each row once."""

    rows: int = 0
    repeats: int = 0
    labelled: int = 0
    lost_labels: int = 0
    corrected: int = 0
    reused_ids: int = 0
    largest_group: int = 1

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            require(0 <= count < COUNTS.stop, f"{name} must be a count.")
        require(self.largest_group, "largest_group must be positive.")


@dataclass(frozen=True, eq=False, repr=False)
class MonitorState:
    """All that `Monitor.resume` needs besides the model. Its size is bounded by the window.

    It holds no row's features, and ids and groups only as hashes.

    Attributes
    ----------
    fingerprint : str
        A hash of the calibration and the policy.
    settings : MonitorSettings
        The monitor's options.
    totals : StreamTotals
        How many rows and labels there have been.
    remembered : dict of str to ndarray
        The records of the rows in the window, oldest first, field by field.
    batch_keys, batch_rows : ndarray
        The latest batches, and how many rows of each have been counted.
    evidence : DetectorState
        The counts behind the alarms.
    history : PeriodCounts
        The counts behind the observed rates and the figure.
    adapted : ndarray or None
        Where each stratum's level or ends have got to, if they adapt.
    columns : tuple
        The guard's counts of the latest rows, where a command feeds them a few at a time.
    """

    fingerprint: str
    settings: MonitorSettings
    totals: StreamTotals
    remembered: dict[str, Array]
    batch_keys: Array
    batch_rows: Ints
    evidence: DetectorState
    history: PeriodCounts
    adapted: Floats | None
    columns: tuple[GuardCounts, ...] = ()

    def __post_init__(self) -> None:
        require_array(self.batch_keys, "batch_keys", np.uint64, (None,))
        require_indices(self.batch_rows, "batch_rows", self.batch_keys.shape, COUNTS)

    def __repr__(self) -> str:
        return f"MonitorState({amount(self.totals.rows)}, {self.totals.labelled:,} labelled)"


def fingerprint(described: tuple[object, ...], arrays: list[ArrayLike]) -> str:
    digest = hashlib.sha256(ascii(described).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()
