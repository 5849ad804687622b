"""Outlier p-values, and selection with few false discoveries (Bates et al., arXiv:2104.08279)."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, level, plain
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Bools, Floats, as_floats, check_share, frozen, require_array
from sureset._base.probabilities import BadRow, row_index
from sureset._base.rates import benjamini_hochberg
from sureset.conformal.ranks import Ranks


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

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [
            f"{self.selected.sum():,} of {len(self):,} rows are selected as outliers. The expected "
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

    def blocks(self) -> list[Block]:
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
