"""Selecting rows of one batch with few false discoveries: sure answers, or outliers.

The methods are from Jin and Candes (arXiv:2210.01408) and Bates et al. (arXiv:2104.08279)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import DASH, Block, Result, Table, amount, level, plain
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import (
    Array,
    Bools,
    Floats,
    Ints,
    as_floats,
    check_choice,
    check_share,
    frozen,
    require_array,
)
from sureset._base.probabilities import BadRow, row_index
from sureset._base.rates import benjamini_hochberg
from sureset.certification.certify import proposer_for
from sureset.certification.proposals import Proposals, rows_by
from sureset.certification.spec import LimitByLabel, RuleSpec
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import pooled
from sureset.conformal.ranks import Ranks, p_value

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

    def _blocks(self) -> list[Block]:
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
            f"Selected {chosen.sum():,} of {amount(len(self))}. The expected share of errors "
            f"among {promise}. That is an average over batches and calibration sets, in which "
            "selecting nothing counts as no error. It is not a certificate.",
            Table("", ("label", "rows", "selected", "limit"), lines),
        ]


def select(
    cal: Calibration, proba: ArrayLike, *, max_error: LimitByLabel = 0.05, per_class: bool = True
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
    (known, labels), new = task.calibration_rows(), task.propose(proba)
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


@dataclass(frozen=True, repr=False, eq=False)
class Outliers(Result):
    """The rows of one batch that are selected as outliers.

    Attributes
    ----------
    selected : ndarray of bool
        Whether each row is selected.
    p_values : ndarray of float
        Each row's p-value.
    max_error : float
        The limit on the expected share of ordinary rows among those selected.
    calibration_rows : int
        The number of ordinary rows that the batch was compared with.

    Examples
    --------
    >>> found = calibrate_outliers(range(99)).select([5, 500, 50])
    >>> found.selected.tolist(), found.p_values.tolist()
    ([False, True, False], [0.95, 0.01, 0.5])
    """

    selected: Bools
    p_values: Floats
    max_error: float
    calibration_rows: int
    index: object = None

    def __len__(self) -> int:
        return len(self.selected)

    def _columns(self) -> Frame:
        return {"p_value": self.p_values, "selected": self.selected}

    def to_dict(self) -> dict[str, object]:
        return dict(plain({"max_error": self.max_error, **self._columns()}))

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = [
            f"Selected {self.selected.sum():,} of {amount(len(self))} as outliers. The expected "
            f"share of ordinary rows among those selected is at most {level(self.max_error)}. That "
            "is an average over batches and calibration sets, in which selecting nothing counts as "
            "no error. It is not a certificate."
        ]
        beyond = np.count_nonzero(self.p_values * (self.calibration_rows + 1) < 1.5)
        if beyond and not self.selected.any():
            needed = math.ceil(len(self) / (beyond * self.max_error)) - 1
            blocks.append(
                f"{beyond:,} of the rows score above all {self.calibration_rows:,} calibration "
                f"rows. To select so few from a batch of this size takes {needed:,} calibration "
                "rows."
            )
        return blocks


@dataclass(frozen=True, repr=False, eq=False)
class OutlierCalibration(Result):
    """What `calibrate_outliers` returns.

    Attributes
    ----------
    scores : ndarray of float
        The scores of the ordinary rows.

    Examples
    --------
    >>> calibrate_outliers([0.3, 0.1, 0.2]).p_values([0.25]).tolist()
    [0.5]
    """

    scores: Floats

    def __post_init__(self) -> None:
        require_array(self.scores, "scores", np.float64, (None,))
        require(len(self.scores), "There are no scores. Give those of ordinary, held-out rows.")
        require(not np.isnan(frozen(self.scores)).any(), "scores must not be NaN.")

    @cached_property
    def _ranks(self) -> Ranks:
        return Ranks.of(self.scores, np.zeros(len(self.scores), np.int64), 1)

    def p_values(self, scores: ArrayLike) -> Floats:
        """The share of ordinary rows that score at least as high as each new row, itself included.

        An ordinary row's p-value is at most a with probability at most a, for any a.

        Parameters
        ----------
        scores : array of shape (rows,)
            New rows' scores from the same detector. Larger is stranger.

        Returns
        -------
        ndarray of float

        Examples
        --------
        >>> calibrate_outliers(range(9)).p_values([100, 4]).tolist()
        [0.1, 0.6]
        """
        column = _read_scores(scores)[:, None]
        one_pool, no_strata = np.zeros((1, 1), np.int64), np.zeros(len(column), np.int64)
        return self._ranks.p_values_in_place(column, one_pool, no_strata, None)[:, 0]

    def select(self, scores: ArrayLike, *, max_error: float = 0.1) -> Outliers:
        """Select the outliers of one batch, by Benjamini and Hochberg's procedure.

        Parameters
        ----------
        scores : array of shape (rows,)
            The batch's scores. Whether a row is selected depends on the rest of its batch.
        max_error : float, default 0.1
            The limit on the expected share of ordinary rows among those selected.

        Returns
        -------
        Outliers

        Examples
        --------
        >>> calibrate_outliers(range(99)).select([5, 500, 50], max_error=0.1).selected.tolist()
        [False, True, False]
        """
        max_error, p_values = check_share(max_error, "max_error"), self.p_values(scores)
        selected, index = benjamini_hochberg(p_values, max_error), row_index(scores, len(p_values))
        return Outliers(selected, p_values, max_error, len(self.scores), index)

    def to_dict(self) -> dict[str, object]:
        return {"rows": len(self.scores)}

    def _blocks(self) -> list[Block]:
        return [
            f"Calibrated on the scores of {len(self.scores):,} ordinary rows. The smallest "
            f"p-value that a row can get is {1 / (len(self.scores) + 1):.2g}."
        ]


def calibrate_outliers(scores: ArrayLike) -> OutlierCalibration:
    """Calibrate any outlier detector on ordinary rows that it was not trained on.

    A new row's p-value is (1 + the calibration scores that are at least its own) / (n + 1).
    These p-values share one calibration, yet Benjamini and Hochberg's procedure keeps its promise
    on them (Bates, Candes, Lei, Romano and Sesia, arXiv:2104.08279).

    Parameters
    ----------
    scores : array of shape (rows,)
        The detector's scores. Larger is stranger, so negate scikit-learn's `score_samples`.

    Returns
    -------
    OutlierCalibration
        It has `p_values(scores)` and `select(scores, max_error=0.1)`.

    Examples
    --------
    >>> ordinary = np.random.default_rng(0).normal(size=999)
    >>> calibrate_outliers(ordinary).select([0.2, 7.5, -1.0, 6.0]).selected.tolist()
    [False, True, False, True]
    """
    return OutlierCalibration(_read_scores(scores))


def _read_scores(scores: ArrayLike) -> Floats:
    """A copy, with one number for each row. Infinity has a rank, and is allowed."""
    values = np.array(as_floats(scores, "scores"), np.float64, ndmin=1)
    require(
        values.shape[1:] in ((), (1,)),
        f"scores must hold one number for each row, but its shape is {values.shape}. "
        "Give a detector's scores, not the features.",
    )
    if (is_missing := np.isnan(values)).any():
        cause = "the score is missing (NaN). Fill it in, or leave the row out."
        raise BadRow(int(is_missing.argmax()), cause)
    return values.reshape(-1)
