"""Conformal predictive distributions (Vovk, Shen, Manokhin and Xie, COPA 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.conformal.levels import p_value, threshold_rank
from sureset.conformal.regression.ranks import FoldRanks
from sureset.display import Block, Result, Table, level, plain, quantity
from sureset.errors import require
from sureset.inputs.arrays import Floats, Ints
from sureset.inputs.options import check_share
from sureset.scores.residuals import finite

_SHOWN = (0.05, 0.25, 0.5, 0.75, 0.95)
_ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class PredictiveDistributions(Result):
    """For each row, the calibration residuals laid around its prediction, in its own unit."""

    _centre: Floats
    _unit: Floats
    _strata: Ints
    _residuals: FoldRanks

    def __len__(self) -> int:
        return len(self._strata)

    def quantile(self, share: float) -> Floats:
        """The value that each row stays under with probability `share`, rounded outwards.

        From a half up, the probability is at least `share`; below, it is at most that.
        """
        share, rows = check_share(share, "A quantile's share"), self._residuals.sizes
        if share >= 0.5:
            rank = threshold_rank(rows, round(1 - share, 15))
        else:
            rank = rows + 1 - threshold_rank(rows, share)
        return self._residuals.bounds(self._centre, self._unit, self._strata, rank)

    def probability_above(self, value: Any) -> Floats:
        """The probability of exceeding `value`: one number, or one for each row."""
        values = finite(value, "value")
        require(len(values) in (1, len(self)), "Give one value, or one for each row.")
        greater, _ = self._residuals.counts((values - self._centre) / self._unit, self._strata)
        # The new row could rank anywhere among its equals, so it counts as a half.
        return np.asarray(p_value(greater, 0, self._residuals.sizes[self._strata], 0.5))

    def _columns(self) -> Mapping[str, Any]:
        return {f"quantile_{share:g}": self.quantile(share) for share in _SHOWN}

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self._columns()))

    def blocks(self) -> list[Block]:
        head = np.array(list(self._columns().values())).T[:_ROWS_SHOWN]
        rows = [(str(row), *map(quantity, values)) for row, values in enumerate(head)]
        title = f"Quantiles of {len(self):,} predictive distributions"
        return [Table(title, ("row", *map(level, _SHOWN)), rows)]
