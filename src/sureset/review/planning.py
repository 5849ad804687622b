"""How large a check should be, and how many rows a review is likely to ask about.

Nothing here bears on what is verified. A poor plan only costs people more rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, ndtri

from sureset._base.inputs import Bools, Floats
from sureset.review.evidence import Limit, Limits, least_rate, whole

_MOST_ROWS, _TABLES, _RATES, _HIGHEST_RATE = 20_000, 96, 28, 0.75
_WIDEST = 6
_EDGES = np.concatenate([[0], expit(np.linspace(-4.5, 6, 47)), [1]])
"""Bands of rows from the safest on, narrow at the ends, where a few rows count for much."""
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2


@dataclass(frozen=True)
class Plan:
    """A check, the open rows that it would take in all, and those of them that it doesn't draw."""

    rate: float
    start: int
    rows: float
    finishing: float


@dataclass(frozen=True, eq=False)
class _Scenarios:
    """Tables that fit what is known of one limit: the losses up to each band's end, in each."""

    limit: Limit
    edges: Floats
    losses: Floats
    budgets: Floats
    noise: Floats
    """What sampling adds to `losses`, before it is scaled to the rate."""


class Planner:
    """Tries checks of every size on tables like this one, and takes the cheapest on average."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._is_open = limits, limits.state.is_open
        self._random = np.random.default_rng(0)
        self._scenarios = [
            self._imagined(limit) for limit in limits.each if (limit.exposed & self._is_open).any()
        ]
        self.budget = min(
            (int(whole(np.median(one.budgets))) for one in self._scenarios), default=0
        )
        """The smallest number of losses that a limit allows, were every open row accepted."""

    @property
    def could_pass_whole(self) -> bool:
        return all(np.median(one.losses[:, -1] - one.budgets) < 0 for one in self._scenarios)

    def rate_for(self, finds: Floats | int, risk: float) -> Floats:
        """The rate at which the tightest limit allows just so many finds, with no risk to spare."""
        own = min((self._limits.risk_of(one.limit, risk) for one in self._scenarios), default=risk)
        rate = least_rate(finds, self.budget, own)
        if any(self._limits.is_rate(one.limit) for one in self._scenarios):
            # The sample's own rows are not accepted, and chance may make them many.
            left = max(1 - 1.2 * rate.min(), 0) * 0.998
            rate = least_rate(finds, np.floor(self.budget * left), own)
        return np.minimum(rate, _HIGHEST_RATE)

    def best(self, risk: float, rate: float | None = None) -> Plan:
        finds = np.unique(np.geomspace(1, 2 * self.budget + 8, _RATES).round()) - 1
        rates = np.unique(self.rate_for(finds, risk)) if rate is None else np.array([rate])
        open_rows = np.count_nonzero(self._is_open)
        held, starts = np.zeros((len(rates), _TABLES, 1)), np.zeros(1)
        for one in self._scenarios:
            held = np.maximum(held, self._held(one, rates, risk))
            starts = one.edges[1:] if self._limits.is_rate(one.limit) else starts
        held += np.count_nonzero(self._limits.barred & self._is_open)
        costs = held + rates[:, None, None] * (open_rows - held)
        at, start = np.unravel_index(costs.mean(axis=1).argmin(), costs[:, 0].shape)
        rows = float(np.median(costs[at, :, start]))
        rate = float(rates[at])
        return Plan(rate, round(float(starts[start])), rows, rows - rate * int(open_rows))

    def _held(self, one: _Scenarios, rates: Floats, risk: float) -> Floats:
        """The rows beyond the cut: by rate, by table and, for a walk, by start."""
        p, z = rates[:, None, None], -ndtri(self._limits.risk_of(one.limit, risk))
        finds = np.maximum(p * one.losses + np.sqrt(p * (1 - p)) * one.noise, 0)
        # Wilson and Hilferty's quantile of the gamma law with the negative binomial's moments.
        shape, is_rate = (finds + 1) * (1 - p), self._limits.is_rate(one.limit)
        hidden = shape / p * (1 - 1 / (9 * shape) + z / (3 * np.sqrt(shape))) ** 3 - 0.5
        room = (one.limit.share * one.edges * (1 - p) if is_rate else one.budgets[:, None]) - hidden
        before, after = room[..., :-1], room[..., 1:]
        part = np.clip(before / np.maximum(before - after, 1e-9), 0, 1)
        stops = np.where(after < 0, one.edges[:-1] + part * np.diff(one.edges), one.edges[-1])
        if not is_rate:
            return np.asarray(one.edges[-1] - stops.min(axis=2, keepdims=True))
        kept = np.minimum.accumulate(stops[..., ::-1], axis=2)[..., ::-1]
        return np.asarray(one.edges[-1] - np.where(after < 0, 0, kept))

    def _imagined(self, limit: Limit) -> _Scenarios:
        state = self._limits.state
        assert state.suggestions is not None
        pool = limit.exposed & self._is_open
        edges = _EDGES * np.count_nonzero(pool)
        seen = limit.exposed & ~self._is_open & (state.asked_in >= state.suggestions.since)
        chances = self._chances(limit, pool & (state.ties < _MOST_ROWS / edges[-1]), seen)
        by_band = chances * np.diff(edges)
        steps = np.sqrt(by_band) * self._normals()
        losses, noise = (np.pad(part.cumsum(axis=1), ((0, 0), (1, 0))) for part in (by_band, steps))
        size = np.full(_TABLES, edges[-1] if self._limits.is_rate(limit) else len(state))
        if limit.of_class is not None:
            others = self._is_open & ~limit.exposed
            answered = others & (state.sides(state.suggestions.values) == limit.of_class)
            doubt = state.suggestions.doubt
            likely = np.sum(answered if doubt is None else 1 - doubt[answered])
            size = np.sum(state.sides(state.said) == limit.of_class) + likely + losses[:, -1]
            size *= 1 if self._limits.is_search else 0.85  # a bound on it is smaller
        return _Scenarios(limit, edges, losses, limit.share * size, noise)

    def _chances(self, limit: Limit, some: Bools, seen: Bools) -> Floats:
        """Each band's chance of a loss in each table: the model's doubt, moved by people's finds.

        The move in log odds has a Gaussian prior, which widens as Student's does if the finds are
        far from the doubt. Laplace's method gives its posterior.
        """
        order = np.argsort(-limit.keys[some])
        keys, ranks = -limit.keys[some][order], logit(_MIDDLES)
        if limit.doubt is None:
            odds, trust = logit(limit.share) + 0.7 * ranks, 0.5
        else:
            totals = np.concatenate([[0], limit.doubt[some][order].cumsum()])
            doubt = np.diff(np.interp(_EDGES * len(keys), np.arange(len(totals)), totals))
            floor = limit.share / 20 if limit.of_class is None else 1e-4
            odds, trust = logit(np.clip(doubt / np.diff(_EDGES * len(keys)), floor, 0.95)), 1.0
        middle = odds - logit(np.average(expit(odds), weights=np.diff(_EDGES)))
        prior = 0.6 + 0.06 * np.outer(middle, middle) + 0.02 * np.outer(ranks, ranks)
        prior = prior / trust**2 + 0.1 * np.exp(-(np.subtract.outer(ranks, ranks) ** 2) / 4)
        places = np.searchsorted(keys, -limit.keys[seen]) / len(keys)
        bands = np.searchsorted(_EDGES[1:-1], places)
        rows, lost = (np.bincount(bands, w, len(odds)) for w in (None, limit.lost[seen]))
        move, spread, unit = np.zeros(len(odds)), prior, np.eye(len(odds))
        width = 1.0
        for _ in range(30 * bool(rows.any())):
            chance = expit(odds + move)
            weights = rows * chance * (1 - chance)
            spread = np.linalg.solve(unit + width * prior * weights, width * prior)
            pull = weights * move + lost - rows * chance
            step = spread @ pull - move
            surprise = width * (move + step) @ (pull - weights * (move + step))
            width = float(np.clip(surprise / 2, 1, _WIDEST))
            move += step / max(1, np.abs(step).max())
            if np.abs(step).max() < 0.02:
                break
        root = np.linalg.cholesky((spread + spread.T) / 2 + 1e-6 * unit)
        return np.asarray(expit(odds + move + self._normals() @ root.T))

    def _normals(self) -> Floats:
        half = self._random.standard_normal((_TABLES // 2, len(_MIDDLES)))
        return np.concatenate([half, -half])
