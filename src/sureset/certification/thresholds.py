"""Exact binomial tests of all thresholds at once. The proofs are in docs/evidence/proofs.md.

A *boundary* says how many right rows it takes to outweigh 0, 1, 2 ... wrong ones. It is drawn so
that a run of rows, each wrong with probability `max_error`, ever reaches it with probability at
most `risk`. Then no threshold whose true error is higher reaches it either, except with that
probability, whatever the ties and however the error varies with confidence.

A *descent* starts from the most confident rows, and lowers the threshold for as long as each passes
a test of its own. It spends all its risk where it matters, but ends at the first that fails.

The boundary and the start must follow from the number of rows and from other rows, and from
nothing else.
"""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Self

import numpy as np

from sureset._base.inputs import Array, Bools, Floats, Ints, frozen
from sureset._base.parallel import inlined, kernel

Window = tuple[float, float]
"""The part of the rows, most confident first, over which the risk is spent evenly."""

ALL_ROWS = (0.0, 1.0)
WINDOWS = (ALL_ROWS, *combinations((0.0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.0), 2))
_CHECKPOINTS = 512
_PROSPECTS, _SURE = 40, 0.97
# A descent's share of the risk. The rest goes to a boundary, in case the start was a poor one.
_GUIDED_SHARE, _BLIND_SHARE = 0.9, 0.85
# With no guide, it starts from this share of the rows, or this many times the fewest that can pass.
_BLIND_START, _BLIND_LEAST = 0.05, 4
_BLIND_ERRORS = (50, 200)
_FEW_STEPS = 50
_AMPLE_ERRORS = 2000  # with room for this many, a guide gains too little to be worth its time
_REHEARSALS, _REHEARSAL_POINTS, _GUIDE_BINS = 200, 160, 20


@dataclass(frozen=True, eq=False)
class Cuts:
    """Each distinct confidence, highest first, with the rows and the errors that reach it."""

    confidence: Array
    rows: Ints
    wrong: Ints
    size: int
    """The rows that these stand for, which is more than reach the last cut if some don't count."""

    @classmethod
    def of(cls, confidence: Array, wrong: Bools, size: int = 0) -> Self:
        ordered, mistaken = np.sort(confidence), np.sort(confidence[wrong])
        is_first = np.ones(len(ordered), np.bool_)
        is_first[1:] = ordered[1:] != ordered[:-1]
        below = np.flatnonzero(is_first)[::-1]
        values = ordered[below]
        errors = np.bincount(np.searchsorted(values[::-1], mistaken), minlength=len(values))
        return cls(values, len(ordered) - below, errors[::-1].cumsum(), max(size, len(ordered)))

    @cached_property
    def errors(self) -> Ints:
        """The later cuts that add an error. Until the next, more rows only make a test easier."""
        return np.flatnonzero(self.wrong[1:] != self.wrong[:-1]) + 1

    def threshold(self, at: int) -> float:
        """A low threshold that accepts just this cut's rows, but none below every row.

        It keeps a little way from the next cut, so that the two still differ once rounded.
        """
        reached, below = float(self.confidence[at]), float(self.confidence[at : at + 2][-1])
        return max(below + (reached - below) / 256, math.nextafter(below, reached))

    def spread(self, points: int) -> Ints:
        """The places of up to `points` cuts, evenly spaced in rows and ending with the last."""
        return evenly_spaced(self.rows, points)


def evenly_spaced(rows: Ints, points: int) -> Ints:
    if len(rows) <= points:
        return np.arange(len(rows))
    return np.unique(np.searchsorted(rows, rows[-1] * np.arange(1, points + 1) / points))


def fewest_rows(limit: float, risk: float) -> int:
    """The rows that any exact test needs, even if none is wrong.

    >>> fewest_rows(0.05, 0.1)
    45
    """
    return math.ceil(math.log(risk) / math.log1p(-limit)) if limit < 1 else 1


def most_losses(rows: int, limit: float, risk: float) -> int:
    """The most losses with which these rows pass one exact binomial test, or -1.

    >>> most_losses(44, 0.05, 0.1), most_losses(45, 0.05, 0.1), most_losses(1000, 0.05, 0.1)
    (-1, 0, 40)
    """
    from scipy.special import bdtr

    return bisect_right(range(rows), risk, key=lambda losses: bdtr(losses, rows, limit)) - 1


def certified_cuts(
    cuts: Cuts,
    rows: int,
    max_error: float,
    risk: float,
    guide: Cuts | None = None,
    *,
    floor: float = -math.inf,
    uncredited: Ints | None = None,
    is_plain: bool = True,
    doubt: float = 0.0,
) -> Bools:
    """Which cuts are certified, of those that reach `floor`.

    `uncredited` counts the right rows at each cut that a boundary must leave out. Unless the rule
    `is_plain`, a gate that calibration set holds rows back, which a descent's proof does not cover.
    So the more `doubt` there was of that beforehand, the more of the risk the boundary gets.
    """
    passed = np.zeros(len(cuts.rows), np.bool_)
    if cuts.size < fewest_rows(max_error, risk):
        return passed
    # Only to save time: a cut that fails a test of its own can pass neither of the two.
    hopeful = np.append(cuts.errors, len(passed))[: len(passed)] - 1
    if not passes(cuts.wrong[hopeful], cuts.rows[hopeful], max_error, risk).any():
        return passed
    start, share, window = _design(rows, max_error, risk, guide, doubt)
    first = int(np.searchsorted(cuts.rows, start, "right")) - 1
    if share and first >= 0 and is_plain:
        tested = np.append(first, cuts.errors[cuts.errors > first])
        failed = tested[~passes(cuts.wrong[tested], cuts.rows[tested], max_error, risk * share)]
        passed[first : failed.min(initial=len(passed))] = True
    needed = boundary(rows, max_error, risk * (1 - share), window)
    within = np.searchsorted(cuts.wrong, len(needed))
    wrong = cuts.wrong[:within]
    right = cuts.rows[:within] - wrong - (0 if uncredited is None else uncredited[:within])
    passed[:within] |= right >= needed[wrong]
    return np.asarray(passed & (cuts.confidence >= floor))


def passes(wrong: Ints, rows: Ints, limit: float, risk: float) -> Bools:
    """The exact binomial test, worked out only where Chernoff's bound and the mean leave doubt."""
    from scipy.special import bdtr

    expected = rows * limit
    is_passed = wrong <= expected - np.sqrt(-2 * math.log(risk) * expected)
    close = np.flatnonzero(~is_passed & ((wrong < expected) | (risk >= 0.5)))
    is_passed[close] = bdtr(wrong[close], rows[close], limit) <= risk
    return np.asarray(is_passed)


def _design(
    rows: int, max_error: float, risk: float, guide: Cuts | None, doubt: float
) -> tuple[int, float, Window]:
    """The rows that a descent starts from, its share of the risk, and the boundary's window."""
    from scipy.special import bdtr

    if guide is None or not len(guide.rows):
        start = max(_BLIND_START * rows, _BLIND_LEAST * fewest_rows(max_error, risk))
        # With few errors to go by, the boundary needs all of the risk to pass at all.
        share = float(np.interp(rows * max_error, _BLIND_ERRORS, (0, _BLIND_SHARE)))
        return _snapped(start, max_error, risk * share) if share else 0, share, ALL_ROWS
    if bdtr(1, rows, max_error) > risk:  # with no room for an error, there is nothing to choose
        return 0, 0.0, ALL_ROWS
    share = _GUIDED_SHARE * (1 - doubt)
    places, chances = prospects(guide, rows, max_error, risk * _GUIDED_SHARE)
    if doubt < 0.5 and len(sure := places[chances >= _SURE]):
        start = guide.rows[sure[len(sure) // 2]] * rows / guide.size
        return _snapped(start, max_error, risk * share), share, ALL_ROWS
    is_worthwhile = rows * max_error < _AMPLE_ERRORS and doubt < 0.5
    return 0, 0.0, _best_window(rows, max_error, risk, guide) if is_worthwhile else ALL_ROWS


def _snapped(rows: float, limit: float, risk: float) -> int:
    """The fewest rows that may have as many losses as these. More only add chances to fail."""
    from scipy.special import bdtr

    losses = max(most_losses(int(rows), limit, risk), 0)
    return bisect_left(range(int(rows)), True, key=lambda n: bool(bdtr(losses, n, limit) <= risk))


def prospects(guide: Cuts, rows: float, max_error: float, risk: float) -> tuple[Ints, Floats]:
    """Some of the guide's cuts, and each one's chance of passing a test of its own on `rows` rows.

    The guide is a sample too, so the chance is that of the beta-binomial law, by its moments.
    """
    from scipy.special import bdtrik, betainc

    places = guide.spread(_PROSPECTS)
    seen, wrong = guide.rows[places], guide.wrong[places]
    reached = np.maximum(np.rint(seen * rows / guide.size), 1)
    is_enough = reached >= fewest_rows(max_error, risk)
    allowed = np.floor(np.nan_to_num(bdtrik(risk, reached, max_error))) * is_enough
    error, widening = (wrong + 0.5) / (seen + 1), 1 + reached / (seen + 2)
    hits, others = (allowed + 0.5) / widening + 0.5, (reached - allowed) / widening
    return places, (1 - betainc(hits, others, error)) * is_enough


@lru_cache(maxsize=8192)
def boundary(rows: int, max_error: float, risk: float, window: Window = ALL_ROWS) -> Ints:
    """The right rows needed with each number of wrong ones. More wrong ones never pass.

    >>> boundary(60, 0.05, 0.1).tolist(), boundary(150, 0.05, 0.1).tolist()
    ([45], [63, 95, 123, 147])
    """
    start, stop = window[0] * rows, window[1] * rows
    least = fewest_rows(max_error, risk)
    first = min(max(math.ceil(start), least), rows)
    checkpoints = np.unique(np.linspace(first, rows, _CHECKPOINTS).round().astype(np.int64))
    share = np.clip((checkpoints - start) / (stop - start), 0, 1)

    def spent_at(pace: float) -> Ints:
        return _spend(checkpoints, risk * np.minimum(pace * share, 1), max_error)

    needed = spent_at(1)
    if len(needed) < _FEW_STEPS:
        # A boundary of few steps leaves much risk unspent. Spend as early as costs no step.
        slow, fast = 1.0, 8.0
        for _ in range(7):
            pace = math.sqrt(slow * fast)
            if len(earlier := spent_at(pace)) >= len(needed):
                needed, slow = earlier, pace
            else:
                fast = pace
    if len(needed) == 1:
        needed[0] = least
    return frozen(np.minimum.accumulate(needed[::-1])[::-1].copy())


@kernel
def _spend(checkpoints: Ints, budget: Floats, max_error: float) -> Ints:
    """Follow the chance of each error count among the runs that have not yet passed.

    At each checkpoint, the lowest counts pass for as long as the budget so far covers them.
    """
    needed = np.empty(_ceiling(checkpoints[-1], max_error) + 1, np.int64)
    chances, lowest, spent, done = np.ones(1), 0, 0.0, 0
    for at, rows in enumerate(checkpoints):
        step = _binomial(rows - done, max_error)
        # Counts too high to matter are lumped with the highest kept, which errs on the safe side.
        top = _ceiling(rows, max_error) - lowest
        after = np.zeros(top + 1)
        for old in range(len(chances)):
            for more in range(len(step)):
                after[min(old + more, top)] += chances[old] * step[more]
        passing = 0
        while passing < top and budget[at] > 0 and spent + after[passing] <= budget[at]:
            spent += after[passing]
            needed[lowest + passing] = rows - lowest - passing
            passing += 1
        chances, lowest, done = after[passing:], lowest + passing, rows
    return needed[:lowest]


@inlined
def _ceiling(rows: int, max_error: float) -> int:
    return min(rows, int(rows * max_error + 4 * math.sqrt(rows * max_error)) + 4)


@inlined
def _binomial(rows: int, max_error: float) -> Floats:
    """The chance of each number of errors. The last entry holds the whole upper tail."""
    chances = np.empty(_ceiling(rows, max_error) + 1)
    log_chance, log_odds = rows * math.log1p(-max_error), math.log(max_error / (1 - max_error))
    rest = 1.0
    for errors in range(len(chances) - 1):
        chances[errors] = math.exp(log_chance)
        rest -= chances[errors]
        log_chance += log_odds + math.log((rows - errors) / (errors + 1))
    chances[-1] = max(rest, 0.0)
    return chances


def _best_window(rows: int, max_error: float, risk: float, guide: Cuts) -> Window:
    """The window that accepts the most rows in rehearsals drawn from the guide."""
    points = np.linspace(0, rows, _REHEARSAL_POINTS + 1).round().astype(np.int64)
    edges = np.linspace(0, guide.size, _GUIDE_BINS + 1)
    # Past the rows that count, there is nothing more to gain.
    lost = guide.wrong[-1] + guide.size - guide.rows[-1]
    ends = np.r_[0, guide.rows, guide.size], np.r_[0, guide.wrong, lost]
    seen = np.minimum(np.diff(np.interp(edges, *ends)), np.diff(edges))
    # The guide is a sample too, so each rehearsal draws its own error rates.
    random, prior = np.random.default_rng(0), 1 / _GUIDE_BINS
    rates = random.beta(seen + prior, np.diff(edges) - seen + prior, (_REHEARSALS, _GUIDE_BINS))
    rates = rates.repeat(_REHEARSAL_POINTS // _GUIDE_BINS, axis=1)
    wrong, reached = random.binomial(np.diff(points), rates).cumsum(axis=1), points[1:]

    def accepted(window: Window) -> int:
        needed = boundary(rows, max_error, risk, window)
        too_many = np.searchsorted(needed + np.arange(len(needed)), reached, side="right")
        return int(((wrong < too_many) * reached).max(axis=1).sum())

    return max(WINDOWS, key=accepted)
