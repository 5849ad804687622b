"""Shapley values from walks that turn a background row into a real one, a column at a time.

Each step's change in the output goes to its column, so the parts add up, and a column that never
changes the output gets none. Every order is also walked backwards, which makes the result exact
for any model whose columns act alone or in pairs (Mitchell et al., 2022).
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sureset._base.inputs import Bools, Floats, Ints

CELLS_AT_ONCE = 1_000_000
MOST_NAMED = 3
_ROUNDING = 1e-12
# A row has so many rounds in all after each look at it, until its largest parts are clear.
_ROUNDS = (1, 2, 4, 8, 16)

Hybrids = Callable[[Ints, Ints, Bools], Floats]
"""The outputs for mixtures of rows and background rows, given which cells are the row's own."""


@dataclass(frozen=True, eq=False)
class Walks:
    """In a round, each background row is walked from twice: forwards and backwards.

    The orders are the same for every row, so its parts depend on no other row.
    """

    orders: Ints
    """Rounds by directions by background rows by the columns, in the order of their changes."""
    clear_gap: float
    """The lead, in units of noise, at which a row needs no more rounds."""

    @classmethod
    def plan(cls, background_rows: int, columns: Ints, clear_gap: float) -> "Walks":
        unshuffled = np.tile(columns, (_ROUNDS[-1], background_rows, 1))
        forwards = np.random.default_rng(0).permuted(unshuffled, axis=2)
        return cls(np.stack([forwards, forwards[..., ::-1]], axis=1), clear_gap)

    def parts(self, hybrids: Hybrids, differs: Bools, first: Floats, last: Floats) -> Floats:
        """Rows by columns by outputs.

        `differs` is rows by background rows by columns. `first` has the outputs for each row and
        background row, and `last` those of each row itself.
        """
        _, background_rows, width = differs.shape
        steps = np.zeros((len(last), 2 * background_rows, width, last.shape[1]))
        unclear, rounds = np.arange(len(last)), np.ones(len(last))
        _walk(self.orders[:1], unclear, hybrids, differs, first, last, steps)
        # The two directions differ only as far as columns interact, and so does the error.
        noise = np.sqrt(np.square(np.subtract(*np.split(steps, 2, axis=1))).sum(axis=1))
        for done, count in pairwise(_ROUNDS):
            margins = self.clear_gap * done**0.5 * noise[unclear]
            unclear = unclear[_is_unclear(steps[unclear].sum(axis=1), margins)]
            if len(unclear):
                _walk(self.orders[done:count], unclear, hybrids, differs, first, last, steps)
                rounds[unclear] = count
        return np.asarray(steps.mean(axis=1) / rounds[:, None, None])


def _is_unclear(totals: Floats, margins: Floats) -> Bools:
    """Whether the last column to be named leads the next by less than their margin."""
    order = np.argsort(-np.abs(totals), axis=1, kind="stable")[:, : MOST_NAMED + 1][:, -2:]
    sizes, margins = (np.take_along_axis(own, order, axis=1) for own in (np.abs(totals), margins))
    return np.asarray((sizes[:, 0] - sizes[:, -1] < margins.mean(axis=1)).any(axis=1))


def _walk(
    plan: Ints,
    some: Ints,
    hybrids: Hybrids,
    differs: Bools,
    first: Floats,
    last: Floats,
    steps: Floats,
) -> None:
    """Add these rounds of `some` rows to `steps`, by row, walk of a round, and column."""
    background_rows, width = plan.shape[2:]
    orders = plan.reshape(-1, width)
    places, walks = np.argsort(orders), len(some) * len(orders)
    # The user's own model may round a row differently in another place in its batch.
    rounding = _ROUNDING * np.abs(first).max(axis=1)
    at_once = max(CELLS_AT_ONCE // (width * (width + last.shape[1])), 1)
    for done in range(0, walks, at_once):
        at, walk = np.divmod(np.arange(done, min(done + at_once, walks)), len(orders))
        rows, starts = some[at], walk % background_rows
        # Only the steps that change a cell are taken, and the last of them gives the row itself.
        which, step = np.nonzero(differs[rows[:, None], starts[:, None], orders[walk]])
        rows, starts, walk = rows[which], starts[which], walk[which]
        is_inner, after = np.diff(which, append=-1) == 0, last[rows]
        if is_inner.any():
            is_own = places.take(walk[is_inner], axis=0) <= step[is_inner, None]
            after[is_inner] = hybrids(rows[is_inner], starts[is_inner], is_own)
        is_first, before = ~np.roll(is_inner, 1), np.roll(after, 1, axis=0)
        before[is_first] = first[rows[is_first], starts[is_first]]
        moves = after - before
        moves[np.abs(moves) <= rounding[rows]] = 0
        np.add.at(steps, (rows, walk % (2 * background_rows), orders[walk, step]), moves)
