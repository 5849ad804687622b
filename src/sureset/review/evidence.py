"""The limits, and the exact tests by which a random sample verifies them (docs/evidence/proofs.md).

A check shows each open row to a person with the same chance. Going down the rows from the surest,
the losses that were passed over before the (x + 1)-th that was found are negative binomial.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtr, bdtrc, betaincinv

from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset.review.state import NOT_ASKED, ReviewState, Round

_SIZE_SHARE = 0.2
"""The part of a class's risk that goes to bounding how many rows it has."""
_FEWEST_MORE = 20


def passes(found: ArrayLike, budget: ArrayLike, rate: float, risk: float) -> Bools:
    """Whether so few finds rule out more than `budget` hidden losses.

    >>> passes([0, 1], 21, rate=0.1, risk=0.1).tolist()
    [True, False]
    """
    return np.asarray(bdtr(found, np.add(found, budget) + 1, rate) <= risk)


def least_rate(found: ArrayLike, budget: float, risk: float) -> Floats:
    """The smallest chance of a check at which this many finds pass."""
    return np.asarray(betaincinv(np.add(found, 1), budget + 1, 1 - risk) * (1 + 1e-9))


def whole(count: ArrayLike) -> Ints:
    """Rounded down, but 0.29 * 100 is 29."""
    return np.asarray(np.floor(np.add(count, 1e-9)), np.int64)


@dataclass(frozen=True, eq=False)
class Limit:
    """One promise: on wrong answers, or on the missed rows of the class `of_class`."""

    share: float
    keys: Array
    """Larger is safer. NumPy orders complex numbers by their real part and then by their imaginary
    part, which here breaks ties at random."""
    exposed: Bools
    """The rows that could be a loss if nobody looked at them."""
    lost: Bools
    """The rows that people have shown to be one."""
    doubt: Floats | None
    of_class: int | None = None


@dataclass(frozen=True, eq=False)
class Limits:
    """All of a review's promises, for the answers that it has now."""

    state: ReviewState
    each: tuple[Limit, ...]
    barred: Bools
    """The rows that go to people whatever a check finds."""
    is_search: bool
    """Whether people confirm every row of the limited classes, since no other limit binds them."""

    @classmethod
    def of(cls, state: ReviewState) -> "Limits":
        own, spec, ties = state.suggestions, state.spec, 1j * state.ties
        assert own is not None
        answers, said = state.sides(own.values), state.sides(state.said)
        barred, surest = np.isnan(answers), own.confidence + ties
        classes = 2 if spec.decisive else len(state.classes)
        is_search = not spec.max_error and isinstance(spec.max_missed, dict)
        # This goes by the answers, which are fixed, since a class may turn up at any time.
        is_limited = np.isin(answers, list(own.limits))
        if is_search := is_search and (len(own.limits) < 2 or not (is_limited | barred).all()):
            barred |= is_limited
        each = []
        if spec.max_error:
            each.append(Limit(spec.max_error, surest, ~barred, state.wrong, own.doubt))
        for line, (place, share) in enumerate(own.limits.items()):
            keys, doubt = surest, None if own.doubt is None else own.doubt / max(classes - 1, 1)
            if own.chances is not None:
                doubt = own.chances[line].astype(np.float64)
                keys = ties - doubt
            lost = (said == place) | np.isinf(said)
            each.append(Limit(share, keys, ~barred & (answers != place), lost, doubt, place))
        return cls(state, tuple(each), barred, is_search)

    def is_rate(self, limit: Limit) -> bool:
        """Whether its budget grows with the rows that are accepted."""
        return limit.of_class is None and self.state.spec.error_of == "accepted"

    def risk_of(self, limit: Limit, risk: float) -> float:
        """What the test of a limit's losses may take of a check's risk."""
        is_sized = limit.of_class is not None and not self.is_search
        return risk / max(len(self.each), 1) * (1 - _SIZE_SHARE * is_sized)

    def outstanding(self, at: int | None, *, hopeful: bool = False) -> Ints:
        """The open rows that people must still see, going by the check in round `at`, or by none.

        `hopeful` takes each class to be as large as the check suggests. That verifies nothing, but
        the rows that it leaves for people show how large the classes are.
        """
        state, held, tallies = self.state, self.barred.copy(), []
        check, at = (Round("checking"), NOT_ASKED) if at is None else (state.rounds[at], at)
        is_drawn = (state.asked_in == at) & ~state.is_open
        for limit in self.each:
            unseen = limit.exposed & (state.asked_in >= at) & ~is_drawn
            finds = np.sort(limit.keys[limit.exposed & is_drawn & limit.lost])[::-1]
            risk = self.risk_of(limit, check.risk)
            if self.is_rate(limit):
                kept, hidden = _walk(limit, unseen, is_drawn, finds, check, risk)
                tallies.append((limit, kept, hidden))
            else:
                budget = self._budget(limit, at, is_drawn, check, hopeful)
                kept = _within(limit, unseen, finds, budget, check.rate, risk)
            held |= limit.exposed & ~kept
        rows = np.flatnonzero(held & state.is_open)
        more = self._to_dilute(*tallies[0]) if tallies else rows[:0]
        if len(more) and len(self.each) == 1 and state.rounds[-1].risk:
            # A later check has overtaken this one, and mending it might take many rounds.
            return np.flatnonzero(state.is_open)
        return rows if len(rows) else more

    def _budget(self, limit: Limit, at: int, is_drawn: Bools, check: Round, hopeful: bool) -> int:
        state = self.state
        if limit.of_class is None:
            return int(whole(limit.share * len(state)))
        is_member = state.sides(state.said) == limit.of_class
        # Every missed row is one more row of its class.
        size = int(is_member.sum()) / (1 - limit.share)
        earlier, drawn = (int(is_member[rows].sum()) for rows in (state.asked_in < at, is_drawn))
        if drawn and hopeful:
            size = max(size, earlier + (drawn + math.sqrt(drawn)) / check.rate)
        elif drawn and not self.is_search:
            risk = check.risk / len(self.each) * _SIZE_SHARE
            sizes = range(drawn, len(state) + 1)
            fewest = bisect_left(sizes, True, key=lambda n: bdtrc(drawn - 1, n, check.rate) > risk)
            size = max(size, earlier + drawn + fewest)
        return int(whole(limit.share * size))

    def _to_dilute(self, limit: Limit, kept: Bools, hidden: int) -> Ints:
        """More rows, if those that people took from the accepted ones held too few errors."""
        rows = np.flatnonzero(kept & self.state.is_open)
        excess = hidden - np.count_nonzero(kept & limit.lost) - int(whole(limit.share * len(rows)))
        if excess <= 0:
            return rows[:0]
        tries = sum(one.step == "finishing" for one in self.state.rounds)
        count = math.ceil(max(_FEWEST_MORE, excess / limit.share) * 3**tries)
        return least_safe(limit.keys, rows, count)


def least_safe(keys: Array, rows: Ints, count: int) -> Ints:
    return rows if count >= len(rows) else rows[np.argpartition(keys[rows], count)[:count]]


def _within(
    limit: Limit, unseen: Bools, finds: Array, budget: int, rate: float, risk: float
) -> Bools:
    """The safest rows that hide at most `budget` losses. So many rows need no evidence at all."""
    kept = unseen.copy()
    allowed = np.count_nonzero(passes(np.arange(len(finds) + 1), budget, rate, risk))
    if allowed <= len(finds):
        kept &= (limit.keys > finds[allowed - 1]) if allowed else False
    if np.count_nonzero(kept) < budget:
        rows, kept = np.flatnonzero(unseen), unseen.copy()
        kept[least_safe(limit.keys, rows, max(len(rows) - budget, 0))] = False
    return kept


def _walk(
    limit: Limit, unseen: Bools, is_drawn: Bools, finds: Array, check: Round, risk: float
) -> tuple[Bools, int]:
    """From the start down to the first find that fails: the rows, and the most errors they hide."""
    keys, pool = limit.keys, limit.keys[unseen | (limit.exposed & is_drawn)]
    if not (check.rate and len(pool)):
        return np.zeros_like(unseen), 0
    skipped = len(pool) - min(max(check.start, 1), len(pool))
    start = np.partition(pool, skipped)[skipped]
    found, rows = np.count_nonzero(finds >= start), np.count_nonzero(unseen & (keys >= start))
    if not passes(found, whole(limit.share * rows), check.rate, risk):
        return np.zeros_like(unseen), 0
    later = finds[found:]
    between = np.searchsorted(-later, -keys[unseen & (keys < start)])
    budgets = whole(limit.share * (rows + np.bincount(between, minlength=len(later) + 1).cumsum()))
    goes_on = passes(found + 1 + np.arange(len(later)), budgets[:-1], check.rate, risk)
    if not goes_on.all():
        stop = goes_on.argmin()
        return unseen & (keys > later[stop]), int(budgets[stop])
    most = range(budgets[-1] + 1)
    return unseen, bisect_left(
        most, True, key=lambda n: bool(passes(len(finds), n, check.rate, risk))
    )
