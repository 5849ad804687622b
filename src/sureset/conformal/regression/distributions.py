"""Conformal predictive distributions (Vovk, Shen, Manokhin and Xie, COPA 2017)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Table, level, plain, quantity
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Floats, Ints, check_share
from sureset.conformal.ranks import p_value, threshold_rank
from sureset.conformal.regions import RowIndex, RowResult
from sureset.conformal.regression.intervals import clipped
from sureset.conformal.regression.ranks import FoldRanks
from sureset.scores.residuals import finite

_SHOWN = (0.05, 0.25, 0.5, 0.75, 0.95)
_POINT_MASS, _FEWEST_IN_MASS = 0.05, 5
# The largest size of a Brownian motion over unit time exceeds this with probability 0.05.
_PLAUSIBLE_DRIFT = 2.24


@dataclass(frozen=True, eq=False)
class Residuals:
    """The calibration rows: their residuals in order, and what these were made from."""

    ranks: FoldRanks
    centre: Floats
    unit: Floats
    y: Floats
    strata: Ints
    bounds: tuple[float, float]

    @cached_property
    def point_masses(self) -> Floats:
        """Values that many rows have exactly, such as a claim of zero, the commonest first."""
        values, counts = np.unique(self.y, return_counts=True)
        common = np.flatnonzero(counts >= max(_POINT_MASS * len(self.y), _FEWEST_IN_MASS))
        return np.asarray(values[common[np.argsort(-counts[common], kind="stable")]])

    def share_above(self, residuals: Floats, strata: Ints) -> Floats:
        lines = np.broadcast_to(residuals, (self.ranks.folds, len(strata)))
        greater, _ = self.ranks.counts(lines, strata)
        # The new row could rank anywhere among its equals, so it counts as a half.
        return np.asarray(p_value(greater, 0, self.ranks.sizes[strata], 0.5))

    def corrected(self, shares: Floats, strata: Ints, value: float) -> Floats:
        """Shares of residuals, turned into how often such calibration rows exceeded the value.

        Residuals are ranked over all rows, which says nothing of one fixed value: they smear a
        point mass, and hide errors that depend on the prediction. The shares stay as they are
        only where the calibration rows bear them out.
        """
        known = self.share_above((value - self.centre) / self.unit, self.strata)
        for stratum in np.intersect1d(strata, self.strata):
            rows, new = self.strata == stratum, strata == stratum
            stated, place, count = np.unique(known[rows], return_inverse=True, return_counts=True)
            above = np.bincount(place, self.y[rows] > value)
            drift = np.abs(np.cumsum(above - stated * count)).max()
            noise = np.sqrt(count @ (stated * (1 - stated)))
            if len(self.point_masses) or drift > _PLAUSIBLE_DRIFT * noise:
                shares[new] = np.interp(shares[new], stated, _rising_shares(above, count))
        return shares


def _rising_shares(hits: Array, rows: Array) -> Floats:
    """Isotonic regression, with half a row against the trend at each end, to avoid 0 and 1."""
    from scipy.optimize import isotonic_regression

    shares, weights = np.r_[1, hits / rows, 0], np.r_[0.5, rows, 0.5]
    return np.asarray(isotonic_regression(shares, weights=weights).x[1:-1])


@dataclass(frozen=True, repr=False, eq=False)
class PredictiveDistributions(RowResult):
    """For each row, the calibration residuals laid around its prediction, in its own unit.

    Attributes
    ----------
    index : pandas.Index or None
        The index of the input, which `to_frame()` keeps.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression(np.zeros(19), np.arange(-9, 10))
    >>> distributions = cal.predict_distribution([100])
    >>> distributions.quantile(0.9).tolist(), distributions.probability_above([105]).tolist()
    ([108.0], [0.225])
    """

    _centre: Floats
    _unit: Floats
    _strata: Ints
    residuals: Residuals
    index: RowIndex = None

    def __len__(self) -> int:
        return len(self._strata)

    def quantile(self, share: float) -> Floats:
        """The value that each row stays under with probability `share`, rounded outwards.

        Parameters
        ----------
        share : float
            From a half up, the probability is at least this; below, it is at most this.

        Returns
        -------
        ndarray of shape (rows,)
        """
        share, ranks = check_share(share, "A quantile's share"), self.residuals.ranks
        if share >= 0.5:
            rank = threshold_rank(ranks.sizes, round(1 - share, 15))
        else:
            rank = ranks.sizes + 1 - threshold_rank(ranks.sizes, share)
        found = ranks.bounds(self._centre, self._unit, self._strata, rank)
        return clipped(found, self.residuals.bounds)

    def probability_above(self, value: ArrayLike) -> Floats:
        """An estimate of the probability of exceeding a value.

        It is the share of the calibration residuals that would carry the row past the value. A
        single value is then checked on the calibration rows, and the shares are corrected by
        isotonic regression where they are off, or where the target has a point mass.

        Parameters
        ----------
        value : float, or array of shape (rows,)
            One value, or one for each row. Of the latter, only point masses are corrected.

        Returns
        -------
        ndarray of shape (rows,)
        """
        values, residuals = finite(value, "value"), self.residuals
        require(len(values) in (1, len(self)), "Give one value, or one for each row.")
        shares = residuals.share_above((values - self._centre) / self._unit, self._strata)
        is_single = np.ndim(value) == 0
        for fixed in values if is_single else np.intersect1d(values, residuals.point_masses):
            rows = np.broadcast_to(values == fixed, len(self))
            shares[rows] = residuals.corrected(shares[rows], self._strata[rows], fixed)
        low, high = residuals.bounds
        return np.select([values < low, values >= high], [1.0, 0.0], shares)

    def _columns(self) -> Frame:
        return {f"quantile_{share:g}": self.quantile(share) for share in _SHOWN}

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self._columns()))

    def _blocks(self) -> list[Block]:
        quantiles = np.column_stack([self.quantile(share) for share in _SHOWN])
        rows = self._numbered(lambda row: map(quantity, quantiles[row]))
        title = f"Quantiles of {len(self):,} predictive distributions"
        return [Table(title, ("row", *map(level, _SHOWN)), rows)]
