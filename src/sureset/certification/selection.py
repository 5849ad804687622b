"""Conformal selection (Jin and Candes, arXiv:2210.01408): a promise about one batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.certification.candidates import (
    Candidates,
    read_max_errors,
    row_groups,
    split_calibration,
    top_labels,
)
from sureset.conformal.levels import p_value
from sureset.display import DASH, Block, Result, Table, level
from sureset.errors import require
from sureset.inputs.arrays import Array, Bools, Floats, Ints
from sureset.stats import benjamini_hochberg

SMALLEST_BATCH = 50


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Result):
    """The rows of one batch whose most probable label is selected."""

    classes: Array
    top_columns: Ints
    selected: Bools
    max_errors: Floats
    per_class: bool

    @property
    def top(self) -> Array:
        return self.classes[self.top_columns]

    def __len__(self) -> int:
        return len(self.selected)

    def _columns(self) -> Mapping[str, Any]:
        return {"top": self.top, "selected": self.selected}

    def to_dict(self) -> dict[str, Any]:
        return {name: column.tolist() for name, column in self._columns().items()}

    def blocks(self) -> list[Block]:
        given, chosen = (
            np.bincount(top, minlength=len(self.classes))
            for top in (self.top_columns, self.top_columns[self.selected])
        )
        limits = [level(e) if self.per_class and e > 0 else DASH for e in self.max_errors]
        lines = [
            (str(name), f"{rows:,}", f"{selected:,}", limit)
            for name, rows, selected, limit in zip(self.classes, given, chosen, limits, strict=True)
        ]
        promise = f"all selected rows is at most {level(self.max_errors[0])}"
        if self.per_class:
            promise = "the rows selected as each label is at most its limit"
        return [
            f"{chosen.sum():,} of {len(self):,} rows are selected. The expected share of errors "
            f"among {promise}. That is an average over batches and calibration sets, in which "
            "selecting nothing counts as no error. It is not a certificate.",
            Table("", ("label", "rows", "selected", "limit"), lines),
        ]


def select(cal: Any, proba: Any, *, max_error: Any = 0.05, per_class: bool = True) -> Selection:
    """Select rows of one batch so that the expected share of wrong ones is at most `max_error`.

    Whether a row is selected depends on the rest of its batch. For a standing rule, or for rows
    that come a few at a time, use `certify`. `max_error` may be a dict, as there.
    """
    cal = split_calibration(cal, "select")
    limits = read_max_errors(max_error, cal.class_names, per_class)
    known = Candidates.of(cal).groups(per_class)
    top, confidence = top_labels(proba, cal.class_names)
    require(
        len(top) >= SMALLEST_BATCH,
        f"select needs a batch of at least {SMALLEST_BATCH} rows, not {len(top)}: over many small "
        "batches, the error can be well above max_error. Use certify, whose rule holds row by row.",
    )
    selected = np.zeros(len(top), np.bool_)
    groups = row_groups(top, len(limits), per_class)
    for rows, (reference, wrong), limit in zip(groups, known, limits, strict=False):
        mistaken = np.sort(reference[wrong])
        as_confident = len(mistaken) - np.searchsorted(mistaken, confidence[rows])
        selected[rows] = benjamini_hochberg(p_value(as_confident, 0, len(reference), 1.0), limit)
    selected &= cal.class_rows[top] > 0
    return Selection(cal.classes, top, selected, limits, bool(per_class))
