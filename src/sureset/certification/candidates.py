"""Each row's most probable label and its probability: what a rule may accept."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import pooled
from sureset.errors import InputError, listing, require, suggestion
from sureset.inputs.arrays import Array, Bools, Floats, Ints, require_same_length
from sureset.inputs.labels import Label, positions
from sureset.inputs.options import check_choice, check_share
from sureset.inputs.probabilities import class_columns, contiguous, explain, round_and_check
from sureset.parallel import kernel, over_rows

_CELLS_PER_TILE = 8192


@dataclass(frozen=True, eq=False)
class Candidates:
    """Labelled rows. `top` and `labels` are columns."""

    top: Ints
    confidence: Array
    labels: Ints
    classes: int

    @classmethod
    def of(cls, calibration: Calibration, eligible: Bools | None = None) -> Self:
        require(
            calibration.proba is not None,
            "This needs probabilities, but the calibration was made from ready-made scores. "
            "Use sureset.calibrate.",
        )
        kept = slice(None) if eligible is None else eligible
        top, confidence = top_labels(calibration.proba, calibration.class_names)
        return cls(top[kept], confidence[kept], calibration.labels[kept], len(calibration.classes))

    @cached_property
    def wrong(self) -> Bools:
        return np.asarray(self.top != self.labels)

    def groups(self, per_class: bool) -> list[tuple[Array, Bools]]:
        """Confidence and wrongness, for each predicted class or for all rows as one."""
        groups = row_groups(self.top, self.classes, per_class)
        return [(self.confidence[rows], self.wrong[rows]) for rows in groups]


def row_groups(top: Ints, classes: int, per_class: bool) -> list[Ints]:
    if not per_class:
        return [np.arange(len(top))]
    order = np.argsort(top.astype(np.min_scalar_type(classes)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(top, minlength=classes))[:-1])


def top_labels(proba: Any, classes: tuple[Label, ...]) -> tuple[Ints, Array]:
    """Check the rows, and give each one's most probable column and its float32 probability."""
    matrix = class_columns(proba, classes)
    top, confidence = np.empty(len(matrix), np.int64), np.empty(len(matrix), np.float32)

    def work(start: int, stop: int) -> bool:
        share = matrix[start:stop]
        if not share.flags.c_contiguous:
            share = contiguous(share, np.empty(share.shape, np.float32))
        return _find_top(share, top[start:stop], confidence[start:stop])

    if not all(over_rows(work, *matrix.shape)):
        raise explain(matrix)
    return top, confidence


@kernel
def _find_top(matrix: Array, top: Ints, confidence: Array) -> bool:
    rows, classes = matrix.shape
    step = max(1, _CELLS_PER_TILE // classes)
    room = np.empty((min(step, rows), classes), np.float32)
    for first in range(0, rows, step):
        tile = room[: min(step, rows - first)]
        if not round_and_check(matrix[first : first + step], tile):
            return False
        # Floats from zero up order as their bits do, and whole numbers compare without a branch.
        bits, best_bits = tile.view(np.int32), confidence[first:].view(np.int32)
        for row in range(len(tile)):
            best = 0
            for column in range(classes):
                best = max(best, (np.int64(bits[row, column]) << 32) + (classes - column))
            top[first + row], best_bits[row] = classes - (best & 0xFFFFFFFF), best >> 32
    return True


def split_calibration(calibration: Any, caller: str) -> Calibration:
    found = pooled(calibration)
    require(
        found is calibration and found.method == "split",
        f"{caller} needs a calibration with method='split', not {found.method!r}: its tests hold "
        "only on rows that were held out from the one model that will predict.",
    )
    return found


def read_eligible(eligible: Any, rows: int, what: str) -> Bools | None:
    if eligible is None:
        return None
    mask = np.array(eligible, ndmin=1)
    require(
        mask.ndim == 1 and (mask.dtype == np.bool_ or not mask.size),
        "eligible must be True or False for each row, with none missing.",
    )
    require_same_length(rows, what, eligible=mask)
    return mask.astype(np.bool_, copy=False)


def read_max_errors(max_error: Any, classes: tuple[Label, ...], per_class: bool) -> Floats:
    """The error allowed in each class, and NaN for a class that is never to be accepted."""
    check_choice(per_class, "per_class", (False, True))
    if not isinstance(max_error, Mapping):
        return np.full(len(classes), check_share(max_error, "max_error"))
    require(per_class, "With per_class=False there is one promise, so give one max_error.")
    require(max_error, "max_error names no class. Give a number, or one for each class to accept.")
    allowed = np.full(len(classes), np.nan)
    for (name, value), at in zip(
        max_error.items(), positions(list(max_error), classes), strict=True
    ):
        if at < 0:
            raise InputError(
                f"max_error names {name!r}, which is not a class ({listing(classes)})."
                + suggestion(name, classes)
            )
        require(np.isnan(allowed[at]), f"max_error names the class {classes[at]!r} twice.")
        allowed[at] = check_share(value, "max_error")
    return allowed
