"""Conformal selection (Jin and Candes, arXiv:2210.01408): a promise about one batch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import DASH, Block, Result, Table, level
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Bools, Floats, Ints, check_choice
from sureset._base.probabilities import row_index
from sureset._base.rates import benjamini_hochberg
from sureset.certification.certify import proposer_for
from sureset.certification.proposals import Proposals, rows_by
from sureset.certification.spec import ByLabel, RuleSpec
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import pooled
from sureset.conformal.ranks import p_value

SMALLEST_BATCH = 50


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Result):
    """The rows of one batch whose most probable label is selected.

    Attributes
    ----------
    top : ndarray
        Each row's most probable label.
    selected : ndarray of bool

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 30 + [[0.2, 0.8]] * 30
    >>> y = ["no"] * 28 + ["yes"] * 32
    >>> cal = sureset.calibrate(proba, y)
    >>> chosen = sureset.select(cal, [[0.2, 0.8]] * 40 + [[0.5, 0.5]] * 10, max_error=0.05)
    >>> set(chosen.top[chosen.selected].tolist())
    {'yes'}
    """

    classes: Array
    _top_columns: Ints
    selected: Bools
    _max_errors: Floats
    _per_class: bool
    index: object = None

    @property
    def top(self) -> Array:
        return self.classes[self._top_columns]

    def __len__(self) -> int:
        return len(self.selected)

    def _columns(self) -> Frame:
        return {"top": self.top, "selected": self.selected}

    def to_dict(self) -> dict[str, object]:
        return {"top": self.top.tolist(), "selected": self.selected.tolist()}

    def blocks(self) -> list[Block]:
        given, chosen = (
            np.bincount(top, minlength=len(self.classes))
            for top in (self._top_columns, self._top_columns[self.selected])
        )
        limits = [level(e) if self._per_class and e > 0 else DASH for e in self._max_errors]
        lines = [
            (str(name), f"{rows:,}", f"{selected:,}", limit)
            for name, rows, selected, limit in zip(self.classes, given, chosen, limits, strict=True)
        ]
        promise = f"all selected rows is at most {level(self._max_errors[0])}"
        if self._per_class:
            promise = "the rows selected as each label is at most its limit"
        return [
            f"{chosen.sum():,} of {len(self):,} rows are selected. The expected share of errors "
            f"among {promise}. That is an average over batches and calibration sets, in which "
            "selecting nothing counts as no error. It is not a certificate.",
            Table("", ("label", "rows", "selected", "limit"), lines),
        ]


def select(
    cal: Calibration, proba: ArrayLike, *, max_error: ByLabel = 0.05, per_class: bool = True
) -> Selection:
    """Select rows of one batch so that the expected share of wrong ones is at most `max_error`.

    Whether a row is selected depends on the rest of its batch. For a standing rule, or for rows
    that come a few at a time, use `certify`.

    Parameters
    ----------
    cal : Calibration
    proba : array-like of shape (rows, classes)
        The whole batch, of at least 50 rows.
    max_error : float or dict, default 0.05
        A class left out of a dict is never selected.
    per_class : bool, default True
        Bound the errors among the rows selected as each label, and not only among all of them.

    Returns
    -------
    Selection

    Notes
    -----
    Benjamini-Hochberg on conformal p-values (Jin and Candes, arXiv:2210.01408).

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.4, 0.6]] * 100, [0, 0, 0, 1] * 50)
    >>> int(select(cal, [[0.9, 0.1], [0.4, 0.6]] * 30).selected.sum())
    30
    """
    require(isinstance(pooled(cal), Calibration), "select needs what sureset.calibrate returns.")
    task = proposer_for(cal, RuleSpec(), "select")
    check_choice(per_class, "per_class", (False, True))
    require(max_error is not None, "max_error must be a number strictly between 0 and 1, not None.")
    limits = RuleSpec(max_error=max_error, per_class=per_class).max_errors(task.answers)
    (known, labels), new = task.own_rows(), task.propose(proba)
    require(
        len(new) >= SMALLEST_BATCH,
        f"select needs a batch of at least {SMALLEST_BATCH} rows, not {len(new)}: over many small "
        "batches, the error can be well above max_error. Use certify, whose rule holds row by row.",
    )

    def groups(proposals: Proposals) -> list[Ints]:
        return rows_by(proposals.answers * per_class, len(limits) if per_class else 1)

    selected, is_wrong = np.zeros(len(new), np.bool_), known.answers != labels
    # Before the test, so that what it counts as selected is just what is returned.
    confidence = np.where(cal.class_rows[new.answers] > 0, new.confidence, -np.inf)
    for rows, reference, limit in zip(groups(new), groups(known), limits, strict=False):
        mistaken = np.sort(known.confidence[reference[is_wrong[reference]]])
        as_confident = len(mistaken) - np.searchsorted(mistaken, confidence[rows])
        p_values = p_value(as_confident, 0, len(reference), 1.0)
        selected[rows] = benjamini_hochberg(
            np.where(confidence[rows] > -np.inf, p_values, 1), limit
        )
    index = row_index(proba, len(new))
    return Selection(cal.classes, new.answers, selected, limits, bool(per_class), index)
