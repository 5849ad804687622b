"""Alarms that stay valid however often they are looked at.

A detector bets that some event is commoner than a limit. It splits one unit of wealth over all
the moments at which a change could begin and over several sizes of change, and multiplies each
stake by a likelihood ratio. While the limit holds, wealth is a supermartingale, so it ever reaches
1 / risk with probability at most `risk` (Ville's inequality). Fresh stakes keep arriving, so a
long clean stretch adds only about its logarithm to the evidence that an alarm needs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sureset.errors import require
from sureset.inputs.arrays import Array, Floats, Ints, require_array, require_indices
from sureset.parallel import kernel

COUNTS = range(2**62)
_ODDS_RATIOS = np.array([1.2, 1.6, 2.4, 6.0])
_FIRST_ERA_ROWS = 256
# Each era is twice as long as the last. Their shares, 4 / ((e + 4)(e + 5)), sum to one.
_ERA_SHARES = 4 / ((np.arange(64) + 4) * (np.arange(64) + 5))


@dataclass(frozen=True, eq=False)
class Evidence:
    """What some detectors have seen."""

    wealth: Floats
    rounds: Ints
    hits: Ints
    raised_at: Ints
    """How many rows the stream had when each alarm was raised, or 0."""

    def __post_init__(self) -> None:
        require_array(self.wealth, "wealth", np.float64, (None, len(_ODDS_RATIOS)))
        require((self.wealth >= 0).all(), "wealth must not be negative or NaN.")
        for name in ("rounds", "hits", "raised_at"):
            require_indices(getattr(self, name), name, (len(self.wealth),), COUNTS)

    @classmethod
    def none(cls, detectors: int) -> Self:
        counts = (np.zeros(detectors, np.int64) for _ in range(3))
        return cls(np.zeros((detectors, len(_ODDS_RATIOS))), *counts)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.wealth, self.rounds, self.hits, self.raised_at

    def copy(self) -> Self:
        return type(self)(*(array.copy() for array in self.arrays))


class Detectors:
    """One detector for each limit. Together they alarm falsely with probability at most `risk`."""

    def __init__(self, limits: Floats, risk: float, rows_per_round: int = 1) -> None:
        self.limits = limits
        self.evidence = Evidence.none(len(limits))
        hits = np.arange(rows_per_round + 1)[:, None]
        stakes = (1 + limits[:, None, None] * (_ODDS_RATIOS - 1)) ** rows_per_round
        self._factors = _ODDS_RATIOS**hits / stakes
        self._goal = max(int((limits < 1).sum()), 1) * len(_ODDS_RATIOS) / risk
        self._first_era = _FIRST_ERA_ROWS // rows_per_round

    def restore(self, evidence: Evidence) -> None:
        require(len(evidence.wealth) == len(self.limits), "The state has the wrong alarms.")
        self.evidence = evidence.copy()

    def play(self, detectors: Array, hits: Array, rows_seen: Ints) -> None:
        """Play rounds in order: each one's detector (-1 for none), hits and place in the stream."""
        detectors, hits = (np.ascontiguousarray(part, np.int64) for part in (detectors, hits))
        _play(
            detectors,
            hits,
            rows_seen,
            self._factors,
            self._goal,
            self._first_era,
            *self.evidence.arrays,
        )


@kernel
def _play(
    detectors: Ints,
    outcomes: Ints,
    rows_seen: Ints,
    factors: Floats,
    goal: float,
    first_era: int,
    wealth: Floats,
    rounds: Ints,
    hits: Ints,
    raised_at: Ints,
) -> None:
    era, start, length = 0, 0, first_era
    for at in range(len(detectors)):
        detector, outcome = detectors[at], outcomes[at]
        if detector < 0:
            continue
        played = rounds[detector]
        rounds[detector], hits[detector] = played + 1, hits[detector] + outcome
        if raised_at[detector]:
            continue
        if played < start:
            era, start, length = 0, 0, first_era
        while played - start >= length:
            era, start, length = era + 1, start + length, 2 * length
        stake, total = _ERA_SHARES[era] / length, 0.0
        for bet in range(wealth.shape[1]):
            held = (wealth[detector, bet] + stake) * factors[detector, outcome, bet]
            wealth[detector, bet], total = held, total + held
        if total >= goal:
            raised_at[detector] = rows_seen[at]
