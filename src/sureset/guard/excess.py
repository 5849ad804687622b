"""Whether a batch has too many strange rows, how many are of an unknown kind, and which to hold.

Both the batch and the calibration rows come as counts by scale, top class and grade. An unknown
class swells the classes that it is taken for, and makes them stranger on some scale. A new class
mix swells a class without making it stranger.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from sureset._base.display import Block, Result, percent
from sureset._base.inputs import Bools, Floats, Ints

AMONG_STRANGE = "among the strangest of a batch with too many strange rows"

_FEWEST_ROWS = 10
# In standard errors. Under 1 honest batch in 1,000 passes both.
_BAR, _LOWEST_BAR = 3.6, 2.1
_NOTABLE = 0.05  # a rise in the mean score, as from one very strange row in a hundred
_TELLING = 0.4  # half of the rise that a class of unknown rows would show, at a shift of 1
_POWERS = np.array([[1], [2], [3], [1], [1]])  # of a weight, in each part of a weighted test
_MIX_WANDERS = 0.15  # how far, as a logarithm, a class's share may move for no reason
# On a scale where ordinary rows are normal, unknown rows are taken to be shifted by one of these.
_SHIFTS = np.array([0.75, 1, 1.3, 1.6, 2, 2.5, 3, 4, 5])
_UNKNOWN_SHARES = np.append(0, 1 / (1 + np.exp(np.linspace(5, -5, 41))))
_PRIOR = np.append(0.7, 0.3 * np.diff(_UNKNOWN_SHARES**0.5))
_PRIOR_ROWS, _ROUNDS = 3, 3
_TOLERATED = 0.005

_Numbers = Floats | float


@dataclass(frozen=True, repr=False, eq=False)
class StrangeRows(Result):
    """A batch with too many strange rows."""

    _scale: int
    """The scale on which they show most plainly."""
    _is_held: Bools
    """By top class and grade."""
    held: float
    """The share of the batch that this comes to."""
    unknown: float
    """A rough estimate of the share that is of another kind than the training rows."""

    @classmethod
    def among(cls, batch: Ints, calibration: Floats, rows_per_group: float = 1) -> Self | None:
        """The cells to hold back, likeliest unknown first, until few of the rest would be."""
        if batch[0].sum() < _FEWEST_ROWS or not calibration.any():
            return None
        evidence = list(map(_evidence, batch / rows_per_group, calibration))
        if evidence[scale := int(np.argmax(evidence))] <= _BAR:
            return None
        batch = batch[scale]
        chances = _unknown_chances(batch / rows_per_group, calibration[scale])
        order = chances.ravel().argsort()
        rising, rows = chances.ravel()[order], batch.ravel()[order]
        is_too_many = (rows * (rising - _TOLERATED)).cumsum() > 0
        if not is_too_many.any():
            return None
        is_held = chances >= rising[is_too_many.argmax()]
        held, unknown = (float((batch * x).sum() / batch.sum()) for x in (is_held, chances))
        return cls(scale, is_held, held, unknown)

    def holds(self, cells: Ints) -> Bools:
        return np.asarray(self._is_held.ravel()[cells[self._scale]])

    def _notice(self, is_allowed: bool, has_rule: bool) -> str:
        held = f"Those and the rows most like them, {percent(self.held, 0)} in all, go to review"
        done = f"{held}; allow_drift=True (--allow-drift) lets them through. "
        if is_allowed:
            done = "Drift is allowed, so they are not held back. "
        return (
            f"{self._blocks()[0]} {done if has_rule else ''}No promise or estimate of error holds "
            "for this batch. Label a sample of it, and then recalibrate, or fit again if it has a "
            "new class."
        )

    def _blocks(self) -> list[Block]:
        return [
            f"Roughly {percent(self.unknown, 0)} of this batch is unlike the training rows, as "
            "rows of a new kind would be."
        ]


def _evidence(batch: Floats, calibration: Floats) -> float:
    """In standard errors, from a rank test in each top class, and one in all that have grown.

    They are permutation tests, so the sizes of the classes may choose their weights. A class's
    growth adds to the evidence, but only if the class is as strange as that growth would make it.
    """
    rows, known = batch.sum(axis=1), calibration.sum(axis=1)
    both = rows + known + 1e-9
    shares = (batch + calibration) / both[:, None]
    # Savage's scores: for each grade, the mean of -log(the share of rows that are stranger).
    above = shares[:, ::-1].cumsum(axis=1)[:, ::-1]
    scores = np.diff(above * np.log(above + 1e-300), append=0) / np.maximum(shares, 1e-12)
    scores -= (shares * scores).sum(axis=1, keepdims=True)
    excess, per_rise = (batch * scores).sum(axis=1), rows * known / both
    pairs = rows * known / np.maximum(both - 1, both / 2)
    variance = pairs * (shares * scores**2).sum(axis=1)
    third = pairs * (known - rows) / np.maximum(both - 2, 1) * (shares * scores**3).sum(axis=1)
    growth = np.log((rows + 0.5) / rows.sum() / ((known + 0.5) / known.sum()))
    grown, moved = _grown(rows, known)

    swollen = 1 - np.exp(-growth)  # the unknown share of each class, if the mix is as it was
    # The excess that is worth notice, and the least by which those unknown rows would show.
    notable, telling = _NOTABLE * per_rise, _TELLING * swollen.clip(min=0) * per_rise

    def squared(parts: Floats, growing: Floats) -> float:
        excess, variance, third, notable, telling = parts
        surprise = _surprise(excess, variance, third)
        is_backed = (excess > telling) & (surprise > _LOWEST_BAR)
        found = np.square(surprise.clip(min=0)) + np.square(growing) * is_backed
        return float(np.max(found * (excess > notable)))

    parts, weights = np.array([excess, variance, third, notable, telling]), swollen + _MIX_WANDERS
    together = squared((parts * weights.clip(min=0) ** _POWERS).sum(axis=1), moved)
    # Where another class has outgrown this one, its rows that are taken for this one are a larger
    # part of it. That can raise the mean score by up to the difference in growth.
    surely = growth - 2 * np.sqrt(1 / (rows + 0.5) + 1 / (known + 0.5))
    second, first = np.sort(np.append(surely, -np.inf))[-2:]
    parts[0] -= (np.where(surely < first, first, second) - growth).clip(min=0) * per_rise
    # The more classes there are, the more chances one has to stand out.
    return math.sqrt(max(together, squared(parts, grown) - 2 * math.log(len(rows))))


def _grown(rows: Floats, known: Floats) -> tuple[Floats, Floats]:
    """In standard errors, how far each class has grown, and how far the whole mix has moved."""
    total, size = rows.sum() + known.sum(), rows.sum()
    mix = (rows + known) / total
    variance = size * known.sum() / total * mix * (1 - mix)
    grown = _surprise(
        rows - size * mix, variance, variance * (1 - 2 * mix) * (1 - 2 * size / total)
    )
    free = max(int(np.count_nonzero(mix)) - 1, 1)
    moved = _surprise(np.square(grown) @ (1 - mix) - free, 2 * free, 8 * free)
    return grown.clip(min=0), moved.clip(min=0)


def _surprise(excess: _Numbers, variance: _Numbers, third: _Numbers) -> Floats:
    """In standard errors of a normal law, given the third moment (Wilson and Hilferty)."""
    spread = np.sqrt(variance + 1e-9)
    skew = np.clip(third / spread**3, -0.3, 3) + 1e-6
    return np.asarray(6 / skew * (np.cbrt(1 + skew * excess / spread / 2) - 1) + skew / 6)


def _unknown_chances(batch: Floats, calibration: Floats) -> Floats:
    """For each cell, the chance that a row in it is of an unknown kind.

    Each class is a mixture, whose share and shift are weighed by its grades and by its growth.
    """
    from scipy.special import ndtr, ndtri

    rows, known = batch.sum(axis=1), calibration.sum(axis=1)
    pooled = calibration.sum(axis=0) + 0.5
    usual = (calibration + _PRIOR_ROWS * pooled / pooled.sum()) / (known + _PRIOR_ROWS)[:, None]
    borders = ndtri(usual.cumsum(axis=1)[:, None, None, :-1])
    # The axes are class, share, shift and grade.
    shares = _UNKNOWN_SHARES[:, None, None]
    unknown = shares * np.diff(ndtr(borders - _SHIFTS[:, None]), prepend=0, append=1)
    every = unknown + (1 - shares) * usual[:, None, None]
    # The usual shares are estimates too, so the batch says no more than the calibration rows can.
    trust = (known + _PRIOR_ROWS) / (known + _PRIOR_ROWS + rows)
    by_grades = np.einsum("cusg,cg->cus", np.log(every), batch * trust[:, None])
    ordinary = np.log(rows[:, None] * (1 - _UNKNOWN_SHARES) + 1)
    others, found = known.sum() - known + 1e-9, rows
    for _ in range(_ROUNDS):
        expected = known * (found.sum() - found) / others + 1
        variance = _MIX_WANDERS**2 + 1 / expected + 1 / (known + 1) + 1 / others
        gaps = np.square(ordinary - np.log(expected)[:, None]) / variance[:, None]
        # Student's law with four degrees of freedom, since the mix may have moved as well.
        belief = by_grades + (np.log(_PRIOR) - 2.5 * np.log1p(gaps / 4))[:, :, None]
        belief = np.exp(belief - belief.max(axis=(1, 2), keepdims=True))
        belief /= belief.sum(axis=(1, 2), keepdims=True)
        found = rows * (1 - belief.sum(axis=2) @ _UNKNOWN_SHARES)
    return np.asarray(np.einsum("cus,cusg->cg", belief, unknown / every))
