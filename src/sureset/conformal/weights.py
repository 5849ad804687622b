"""Ranks under covariate shift (Tibshirani, Barber, Candes and Ramdas, arXiv:1904.06019).

Each row counts by its likelihood ratio. Measured in units of the new row's own weight, the counts
go into the usual p-value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from sureset._base.errors import require, warn
from sureset._base.inputs import (
    ColumnLike,
    Floats,
    Ints,
    check_share,
    frozen,
    require_array,
    require_same_length,
)
from sureset._base.parallel import kernel, over_rows
from sureset._base.probabilities import BadRow
from sureset.conformal.ranks import Ranks, p_value
from sureset.scores.residuals import finite

_LIGHTEST = 1e-100  # of the heaviest calibration row, so that a weight of 0 can be a unit
_STEPS_PER_SEARCH = 40
WEIGHTED_GUARANTEE = (
    "Weighted calibration: the guarantee is exact if the weights are the new rows' true likelihood "
    "ratios. If they are estimated, coverage can fall short by half their mean error."
)


def learn_weights(weights: object, rows: int) -> Floats | None:
    """A checked copy of the calibration rows' weights, if there are any."""
    if weights is None:
        return None
    values = _non_negative(weights).copy()
    require_same_length(rows, "y", weights=values)
    require(values.any(), "Every weight is 0. At least one row must count.")
    return values


def require_weights(weights: Floats | None, rows: int) -> None:
    """Check stored weights."""
    if weights is not None:
        require_array(weights, "weights", np.float64, (rows,))
        learn_weights(frozen(weights), rows)


def read_weights(weights: ColumnLike | None, known: Floats | None, rows: int) -> Floats:
    """New rows' weights, which a weighted calibration needs. One number stands for all rows."""
    if known is None:
        require(weights is None, "weights= was given, but the calibration was made without them.")
        return np.broadcast_to(1.0, rows)
    require(
        weights is not None,
        "The calibration is weighted: pass weights= with each new row's own, on the same scale.",
    )
    values = _non_negative(weights)
    values = np.repeat(values, rows) if np.isscalar(weights) else values
    require_same_length(rows, "the batch", weights=values)
    return values


def _non_negative(weights: object) -> Floats:
    values = finite(weights, "weights")
    if len(values) and values.min() < 0:
        cause = "the weight is negative. Give likelihood ratios, and not their logarithms."
        raise BadRow(int(np.argmax(values < 0)), cause)
    return values


def refuse_weights(weights: Floats | None, what: str) -> None:
    """Stop anything that would describe the calibration rows as if they were like the new ones."""
    require(
        weights is None,
        f"{what} needs a calibration without weights: it counts calibration rows as if they were "
        "like the new ones, and weights say that they are not. Weights keep only the coverage of "
        "sets and intervals. Label some of the new rows, and calibrate on those.",
    )


def check_level(
    alpha: float, assurance: float | None, weights: Floats | None
) -> tuple[float, float | None]:
    """Alpha and assurance, for a calibration with these weights."""
    alpha = check_share(alpha, "alpha")
    if assurance is not None:
        assurance = check_share(assurance, "assurance")
        refuse_weights(weights, "assurance=")
    return alpha, assurance


def effective_rows(weights: Floats) -> float:
    """How many equal rows would tell as much: (sum of weights)^2 / (sum of their squares).

    >>> effective_rows(np.array([5.0, 5.0, 0.0]))
    2.0
    """
    if not weights.any():
        return 0.0
    shares = weights / weights.max()
    return float(shares.sum() ** 2 / (shares @ shares))


def weighted_sentence(weights: Floats) -> str:
    return f"With their weights, the {len(weights):,} count as {effective_rows(weights):,.0f} rows."


@dataclass(frozen=True, eq=False)
class WeightedRanks:
    """Ranked scores, with their rows' weights in the same order, as shares of the heaviest."""

    ranks: Ranks
    weights: Floats
    heaviest: float

    @classmethod
    def of(cls, scores: Floats, weights: Floats, rank: Callable[[Floats], Ranks]) -> Self:
        """`rank` sorts one number for each row into the pools."""
        order = np.argsort(scores)
        places = np.empty(len(order))
        places[order] = np.arange(len(order))
        ranked, heaviest = rank(places), float(weights.max())
        rows = order[ranked.ordered.astype(np.int64)]
        return cls(Ranks(scores[rows], ranked.starts), weights[rows] / heaviest, heaviest)

    @cached_property
    def _pool_weights(self) -> list[Floats]:
        return [self.weights[start:stop] for start, stop in pairwise(self.ranks.starts.tolist())]

    @cached_property
    def effective_sizes(self) -> Ints:
        return np.rint(list(map(effective_rows, self._pool_weights))).astype(np.int64)

    @cached_property
    def _top_weight(self) -> Floats:
        """For each pool in turn, the weight of its 0, 1, ... n highest scores."""
        sums = [part for pool in self._pool_weights for part in ([0.0], pool[::-1].cumsum())]
        return np.concatenate(sums)

    def _units(self, weights: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip(weights / self.heaviest, _LIGHTEST, 1 / _LIGHTEST)

    def p_values(
        self, scores: Floats, pools: Ints, weights: Floats, draws: Floats | None
    ) -> Floats:
        """The p-values of (n, K) scores in their (n, K) pools, for rows of these weights."""
        greater, equal = self.ranks.counts(scores, pools)
        first, sizes = self.ranks.starts[pools] + pools, self.ranks.sizes[pools]
        units, top = self._units(weights)[:, None], self._top_weight
        at_least, total = top[first + greater + equal] / units, top[first + sizes] / units
        if draws is None:  # as one sum, so that it agrees with `limits` in every bit
            return np.asarray(p_value(at_least, 0, total, 1.0))
        above, draw = top[first + greater] / units, np.where(total > 0, draws[:, None], 1.0)
        return np.asarray(p_value(above, at_least - above, total, draw))

    def warn_if_outweighed(
        self, alpha: float | Floats, pool_of: Ints, strata: Ints, weights: Floats, effect: str
    ) -> None:
        """Warn of rows whose own weight passes `alpha`, which may go by pool, in some pool."""
        totals = self._top_weight[self.ranks.starts[1:] + np.arange(len(self.ranks.sizes))]
        alphas = np.broadcast_to(alpha, totals.shape)
        bearable = np.divide(totals * alphas, 1 - alphas, out=totals + np.inf, where=alphas < 1)
        weakest = pool_of[np.arange(len(pool_of)), bearable[pool_of].argmin(axis=1)][strata]
        least = p_value(0, 0, totals[weakest] / self._units(weights), 1.0)
        if count := np.count_nonzero(least > alphas[weakest]):
            warn(
                f"{count:,} of the {len(weights):,} rows get {effect}, because they weigh too much "
                "beside the calibration rows: few of those are like them. Label more such rows, or "
                "raise alpha. Both sets of weights must be on one scale."
            )

    def limits(self, alpha: float, pools: Ints, weights: Floats) -> Floats:
        """For each row, the largest score whose plain p-value in its pool is above `alpha`."""
        limits, units = np.empty(len(weights)), self._units(weights)
        tables = (self.ranks.ordered, self.ranks.starts, self._top_weight)

        def work(start: int, stop: int) -> None:
            _limits(*tables, alpha, pools[start:stop], units[start:stop], limits[start:stop])

        over_rows(work, len(limits), _STEPS_PER_SEARCH)
        return limits


@kernel
def _limits(
    ordered: Floats,
    starts: Ints,
    top_weight: Floats,
    alpha: float,
    pools: Ints,
    units: Floats,
    limits: Floats,
) -> None:
    """Search for the fewest top scores whose weight, with the row's own, passes alpha."""
    for row in range(len(limits)):
        pool, unit = pools[row], units[row]
        first, size = starts[pool] + pool, starts[pool + 1] - starts[pool]
        total = top_weight[first + size] / unit
        fewest, left = 0, size
        while left:
            half = left >> 1
            if p_value(top_weight[first + fewest + half] / unit, 0, total, 1.0) > alpha:
                left = half
            else:
                fewest, left = fewest + half + 1, left - half - 1
        limits[row] = ordered[starts[pool + 1] - fewest] if fewest else np.inf
