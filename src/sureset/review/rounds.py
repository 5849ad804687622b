"""Which rows come next: rows to learn from, a check, or the rows that finish the table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from sureset._base.inputs import Ints
from sureset.review.evidence import Limits, least_safe
from sureset.review.planning import Planner
from sureset.review.state import ReviewState, Round, Suggestions, reach_of

_MOST_LEARNING_ROUNDS = 9
_FEWEST_TO_LEARN = 20
_FIRST_FINDS = 5
"""A small first check is just large enough to pass with this many errors in it."""
_SMALL_BUDGET, _LARGE_BUDGET = 100, 300
"""A small check comes first if the limit allows more errors than this, with a good model or any."""
_USUAL_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Choice:
    """The next round, and its rows."""

    round: Round
    rows: Ints


def next_round(state: ReviewState, train: Callable[[], Suggestions | None]) -> Choice | None:
    """What to ask now that every round so far is complete, or None if the table is verified."""
    if not state.is_open.any():
        return None
    if state.learns and all(one.step == "learning" for one in state.rounds):
        if state.suggestions is None or state.suggestions.since < len(state.rounds):
            state.suggestions = train()
        if choice := _learning(state):
            return choice
    if state.suggestions is None:
        return _finishing(state, np.flatnonzero(state.is_open))
    limits = Limits.of(state)
    checks = [None, *(at for at, one in enumerate(state.rounds) if one.risk)]
    rows = min(map(limits.outstanding, checks), key=len)
    if not len(rows):
        return None
    if any(one.step == "finishing" for one in state.rounds):
        return _finishing(state, rows)
    if state.suggestions.limits:
        hoped = min((limits.outstanding(at, hopeful=True) for at in checks), key=len)
        rows = hoped if len(hoped) else rows
    return _check(limits, len(rows)) or _finishing(state, rows)


def _asked(state: ReviewState) -> int:
    return int(np.count_nonzero(~state.is_open & (state.asked_in >= 0)))


def _finishing(state: ReviewState, rows: Ints) -> Choice:
    return Choice(Round("finishing", _asked(state) + len(rows)), rows)


def _sample(state: ReviewState, plan: Round) -> Choice:
    """Each open row with the chance `rate`: its draw is uniform above the reach so far."""
    reach = reach_of((*state.rounds, plan))
    return Choice(plan, np.flatnonzero(state.is_open & (state.draws < reach)))


def _check(limits: Limits, outstanding: int) -> Choice | None:
    """The next check, with a part of the risk, unless finishing now takes fewer rows."""
    state, own = limits.state, limits.state.suggestions
    assert own is not None
    spent = [one.risk for one in state.rounds if one.risk]
    risk = 1 - state.spec.assurance - sum(spent)
    if risk < 1e-9 * (1 - state.spec.assurance):
        return None
    planner, is_walk = Planner(limits), any(map(limits.is_rate, limits.each))
    plan = planner.best(risk)
    if plan.rows >= outstanding if spent else state.spec.max_error and planner.budget < 1:
        return None
    expected = _asked(state) + round(plan.rows) if spent or own.doubt is not None else None
    is_good = planner.could_pass_whole
    if not spent and planner.budget > (_SMALL_BUDGET if is_good else _LARGE_BUDGET):
        risk *= float(np.clip((_LARGE_BUDGET / planner.budget) ** 2 * 1.4, 0.05, 0.5))
        plan = planner.best(risk, float(planner.rate_for(_FIRST_FINDS, risk)))
        if not is_good:  # so it can only end the review if the model is better than it claims
            plan = replace(plan, start=len(state))
    elif len(spent) < (1 if own.limits else 2 * is_walk):
        # Such a check may verify nothing at all, so some risk is kept for another.
        risk *= _USUAL_SHARE
        plan = planner.best(risk)
    elif not (spent or is_good):
        # Before any label, a rule of thumb is safer than the model's own doubts.
        finds = round(planner.budget ** (2 / 3) / 2)
        plan = replace(plan, rate=float(planner.rate_for(finds, risk)))
    return _sample(state, Round("checking", expected, plan.rate, risk, plan.start))


def _learning(state: ReviewState) -> Choice | None:
    """The rows that people would have to see anyway are free to train on, and teach the most."""
    own, labelled = state.suggestions, int(np.count_nonzero(~state.is_open))
    rounds_left = _MOST_LEARNING_ROUNDS - len(state.rounds)
    if rounds_left <= 0:
        return None
    first = math.sqrt(len(state))
    if own is None or (labelled < first / 2 and not state.rounds):
        rate = max(first, labelled, _FEWEST_TO_LEARN) / (len(state) - labelled)
        return _sample(state, Round("learning", rate=min(rate, 1.0)))
    limits = Limits.of(state)
    plan = Planner(limits).best(1 - state.spec.assurance)
    if plan.finishing < max(_FEWEST_TO_LEARN, labelled / 10):
        return None
    # The forecast falls as the model learns, so each round takes only a part of it.
    growth = max(((labelled + plan.finishing) / labelled) ** (1 / (rounds_left + 1)) - 1, 0.2)
    count = math.ceil(max(min(labelled * growth, plan.finishing / 2), _FEWEST_TO_LEARN))
    rows = np.flatnonzero(state.is_open)
    if limits.is_search and own.chances is not None:
        rows = least_safe(1j * state.ties - own.chances.sum(axis=0), rows, count)
    else:
        # The very least sure rows are much alike, so take a random half of twice as many.
        wide = least_safe(own.confidence + 1j * state.ties, rows, 2 * count)
        rows = np.random.default_rng(len(state.rounds)).permutation(wide)[:count]
    return Choice(Round("learning", _asked(state) + round(plan.rows)), rows)
