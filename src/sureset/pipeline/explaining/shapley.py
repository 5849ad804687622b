"""Shapley values from walks that turn a background row into a real one, a column at a time.

Each step's change in the output goes to its column, so the parts add up, and a column that never
changes the output gets none. Every order is also walked backwards, which makes the result exact
for any model whose columns act alone or in pairs (Mitchell et al., 2022). After the first round,
only the steps of the columns that may or may not be among the largest are looked at.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sureset._base.inputs import Bools, Floats, Ints
from sureset._base.parallel import inlined, kernel

CELLS_AT_ONCE = 1_000_000
MOST_NAMED = 3
_ROUNDING = 1e-12
# A row has so many rounds in all after each look at it, until its largest parts are clear.
_ROUNDS = (0, 1, 2, 3, 5, 8, 12, 16, 24, 32)
_CLEAR_LEAD = 1.1  # in standard errors
_MOST_CANDIDATES, _CANDIDATE_CELLS = 256, 20_000

Hybrids = Callable[[Ints, Ints, Bools], Floats]
"""The outputs for mixtures of rows and background rows, given which cells are the row's own.

Those marks have a line for each column.
"""


class _Tally(NamedTuple):
    """By row and column, and where they are numbers, by output."""

    doubts: Bools
    """Whether the next rounds look at this column."""
    rounds: Ints
    sums: Floats
    """Of the mean move in a pair of walks, for each background row."""
    squares: Floats
    gaps: Floats
    """The squares of how far either walk's move is from that mean."""


@dataclass(frozen=True, eq=False)
class Walks:
    """In a round, each background row is walked from twice: forwards and backwards.

    The orders are the same for every row, so its parts depend on no other row.
    """

    orders: Ints
    """Rounds by background rows by the columns, in the order of their changes."""

    @classmethod
    def plan(cls, background_rows: int, columns: Ints, most_rounds: int) -> "Walks":
        """The orders are unlike each other both within a round and for each background row."""
        random = np.random.default_rng(0)
        firsts = columns[_unlike_orders(background_rows, len(columns), random)]
        later = _unlike_orders(most_rounds, len(columns), random)
        return cls(np.ascontiguousarray(firsts[:, np.argsort(later[0])[later]].swapaxes(0, 1)))

    def parts(self, hybrids: Hybrids, differs: Bools, first: Floats, last: Floats) -> Floats:
        """Rows by columns by outputs.

        `differs` is rows by background rows by columns. `first` has the outputs for each row and
        background row, and `last` those of each row itself.
        """
        (count, starts, width), outputs = differs.shape, last.shape[1]
        parts, squares, gaps = np.zeros((3, count, width, outputs))
        doubts, sums = np.ones((count, width), np.bool_), np.zeros((*parts.shape, starts))
        tally = _Tally(doubts, np.zeros((count, width), np.int64), sums, squares, gaps)
        unclear, at_once = (
            np.arange(count),
            max(CELLS_AT_ONCE // (2 * width * (width + outputs)), 1),
        )
        for done, rounds in pairwise(_ROUNDS):
            orders = self.orders[done:rounds]
            pairs = len(unclear) * len(orders) * starts
            for begin in range(0, pairs, at_once):
                some = orders, unclear, differs, doubts, begin, min(begin + at_once, pairs)
                rows, origins, is_own = _hybrids(*some)
                values = hybrids(rows, origins, is_own) if len(rows) else last
                _credit(*some, values, first, last, sums, squares, gaps)
            unclear = unclear[: _settle(unclear, len(orders), first, last, *tally, parts)]
            if not len(unclear) or rounds >= len(self.orders):
                break
        return np.asarray(parts)


def _unlike_orders(count: int, width: int, random: np.random.Generator) -> Ints:
    """Each is the one of some random orders that is least like those before it, or their reverses.

    Two orders are alike as far as the same columns come before each column. Where the columns are
    many, random orders are unlike enough.
    """
    tries = min(max(_CANDIDATE_CELLS // width**2, 1), _MOST_CANDIDATES)
    places = random.permuted(np.tile(np.arange(width), (count, tries, 1)), axis=2)
    chosen = np.zeros(count, np.int64)
    if tries > 1:
        sides = np.sign(places[..., None] - places[..., None, :], dtype=np.float32)
        for at in range(1, count):
            before = sides[np.arange(at), chosen[:at]].transpose(1, 2, 0)
            agreement = (sides[at].swapaxes(0, 1) @ before).astype(np.int64)
            chosen[at] = np.square(agreement).sum(axis=(0, 2)).argmin()
    return np.argsort(places[np.arange(count), chosen])


@inlined
def _stages(
    orders: Ints, some: Ints, differs: Bools, doubts: Bools, pair: int, stages: Ints
) -> tuple[int, int, int]:
    """A pair of walks' row and background row, and how many stops each makes on the way.

    It stops before and after each change to a column in doubt. `stages` gets the number of stops
    before each column changes. Pairs are numbered by row, round and background row.
    """
    rounds, starts, width = orders.shape
    row, turn, start = some[pair // (rounds * starts)], pair // starts % rounds, pair % starts
    stops, has_begun, was_in_doubt = 0, False, False
    for place in range(width):
        column = orders[turn, start, place]
        if differs[row, start, column]:
            stops += has_begun and (was_in_doubt or doubts[row, column])
            has_begun, was_in_doubt = True, doubts[row, column]
        stages[column] = stops
    return row, start, stops


@kernel
def _hybrids(
    orders: Ints, some: Ints, differs: Bools, doubts: Bools, begin: int, end: int
) -> tuple[Ints, Ints, Bools]:
    """The mixtures at the stops of these pairs of walks: first the one forwards, then the other."""
    stages, total = np.empty(orders.shape[2], np.int64), 0
    for pair in range(begin, end):
        total += 2 * _stages(orders, some, differs, doubts, pair, stages)[2]
    rows, origins = np.empty(total, np.int64), np.empty(total, np.int64)
    is_own, at = np.empty((len(stages), total), np.bool_), np.uint64(0)
    for pair in range(begin, end):
        row, start, count = _stages(orders, some, differs, doubts, pair, stages)
        stops = np.uint64(count)
        for stop in range(stops):
            for column in range(np.uint64(len(stages))):
                is_own[column, at + stop] = is_changed = np.uint64(stages[column]) <= stop
                is_own[column, at + stops + stop] = not is_changed
        for stop in range(stops + stops):
            rows[at + stop], origins[at + stop] = row, start
        at += stops + stops
    return rows, origins, is_own


@kernel
def _credit(
    orders: Ints,
    some: Ints,
    differs: Bools,
    doubts: Bools,
    begin: int,
    end: int,
    values: Floats,
    first: Floats,
    last: Floats,
    sums: Floats,
    squares: Floats,
    gaps: Floats,
) -> None:
    """Tally the moves of the columns in doubt, given the `values` at the stops."""
    stages, at = np.empty(orders.shape[2], np.int64), 0
    for pair in range(begin, end):
        row, start, stops = _stages(orders, some, differs, doubts, pair, stages)
        for column in range(len(stages)):
            there, back, stage = at + stages[column], at + stops + stages[column], stages[column]
            for output in range(
                last.shape[1] * (doubts[row, column] & differs[row, start, column])
            ):
                low, high = first[row, start, output], last[row, output]
                forwards = high if stage == stops else values[there, output]
                forwards -= values[there - 1, output] if stage else low
                backwards = values[back - 1, output] if stage else high
                backwards -= low if stage == stops else values[back, output]
                # The user's own model may round a row differently in another place in its batch.
                if max(abs(forwards), abs(backwards)) > _ROUNDING * max(abs(low), abs(high)):
                    move = (forwards + backwards) / 2
                    sums[row, column, output, start] += move
                    squares[row, column, output] += move * move
                    gaps[row, column, output] += (move - forwards) * (move - forwards)
        at += 2 * stops


@kernel
def _settle(
    some: Ints,
    added: int,
    first: Floats,
    last: Floats,
    doubts: Bools,
    rounds: Ints,
    sums: Floats,
    squares: Floats,
    gaps: Floats,
    parts: Floats,
) -> int:
    """Fill in these rows' parts and doubts. Move those with a doubt to the front, and count them.

    One round gives no standard error. But the two directions differ only as far as columns
    interact, and so their gap stands in for it.
    """
    _, width, outputs, starts = sums.shape
    variances, is_named, unclear = np.empty(width), np.empty(width, np.bool_), 0
    for row in some:
        for column in range(width):
            rounds[row, column] += added * doubts[row, column]
            doubts[row, column] = False
        is_unclear = False
        for output in range(outputs):
            own, rest, variance = parts[row, :, output], last[row, output], 0.0
            for start in range(starts):
                rest -= first[row, start, output] / starts
            for column in range(width):
                total, between, count = 0.0, 0.0, rounds[row, column]
                for move in sums[row, column, output]:
                    total, between = total + move, between + move * move / count
                spread = gaps[row, column, output]
                if count > 1:
                    spread = max(squares[row, column, output] - between, 0) / (count - 1)
                own[column], variances[column] = total / starts / count, spread / starts**2 / count
                rest, variance = rest - own[column], variance + variances[column]
            # Parts with unequal rounds need not add up. The least certain make up the difference.
            for column in range(width if variance else 0):
                own[column] += rest * (variances[column] / variance)
            is_unclear |= _mark_doubts(own, variances, is_named, doubts[row])
        some[unclear] = row
        unclear += is_unclear
    return unclear


@inlined
def _mark_doubts(parts: Floats, variances: Floats, is_named: Bools, doubts: Bools) -> bool:
    """Mark each pair in which a column that would be named has no clear lead over another."""
    width, is_any = len(parts), False
    for column in range(width):
        is_named[column] = False
    for _ in range(min(MOST_NAMED, width - 1)):
        top = -1
        for column in range(width):
            if not is_named[column] and (top < 0 or abs(parts[column]) > abs(parts[top])):
                top = column
        is_named[top] = True
    for named in range(width):
        for other in range(width * is_named[named]):
            error = math.sqrt(variances[named] + variances[other])
            if not is_named[other] and abs(parts[named]) - abs(parts[other]) < _CLEAR_LEAD * error:
                doubts[named] = doubts[other] = is_any = True
    return is_any
