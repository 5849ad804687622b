"""What a monitor keeps between batches."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from sureset.certification.policy import Policy
from sureset.conformal.calibration import Calibration
from sureset.errors import require
from sureset.inputs.arrays import Array, Ints, require_array, require_indices
from sureset.inputs.options import check_choice, check_count, check_share
from sureset.monitoring.betting import COUNTS, Evidence
from sureset.monitoring.memory import Remembered

BATCHES_REMEMBERED = 10_000
LARGEST_WINDOW = 20_000_000
MOST_SET_BITS = 2**33


@dataclass(frozen=True)
class Settings:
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
class Totals:
    """Since the stream began. All but `repeats` and `lost_labels` count each row once."""

    rows: int = 0
    repeats: int = 0
    labelled: int = 0
    lost_labels: int = 0
    missed: int = 0
    labelled_singletons: int = 0
    wrong_singletons: int = 0

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            require(type(count) is int and count in COUNTS, f"{name} must be a count.")


@dataclass(frozen=True, eq=False, repr=False)
class MonitorState:
    """All that `Monitor.resume` needs besides the model. Its size is bounded by the windows.

    It holds no features and no probabilities, and ids only as hashes.
    """

    fingerprint: str
    settings: Settings
    totals: Totals
    level: float
    remembered: Remembered
    batch_keys: Array
    batch_rows: Ints
    """How many rows of each batch have been counted."""
    drift: Evidence
    drift_pending: Ints
    errors: Evidence
    misses: Evidence

    def __post_init__(self) -> None:
        kinds = {"fingerprint": str, "settings": Settings, "totals": Totals, "level": float}
        kinds |= {"remembered": Remembered} | dict.fromkeys(("drift", "errors", "misses"), Evidence)
        for name, kind in kinds.items():
            require(isinstance(getattr(self, name), kind), f"{name} has the wrong type.")
        require(math.isfinite(self.level), "level must be finite.")
        require_array(self.batch_keys, "batch_keys", np.uint64, (None,))
        require_indices(self.batch_rows, "batch_rows", self.batch_keys.shape, COUNTS)
        require_indices(self.drift_pending, "drift_pending", self.drift.hits.shape, COUNTS)

    def __repr__(self) -> str:
        return f"MonitorState({self.totals.rows:,} rows, {self.totals.labelled:,} labelled)"


def fingerprint(calibration: Calibration, policy: Policy | None) -> str:
    """The same for a model wherever it is loaded, and different for any other."""
    described = (calibration.class_names, calibration.stratum_names, calibration.method)
    digest = hashlib.sha256(ascii((*described, bool(calibration.smooth))).encode())
    arrays = [calibration.labels, calibration.scores, calibration.strata, calibration.sharing]
    if policy is not None:
        arrays += [policy.thresholds, policy.max_errors]
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()
