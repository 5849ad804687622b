"""Simulations from known populations, so that each rule's true error is computed, not sampled."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from scipy.stats import binom

from sureset import calibrate, certify_answers
from sureset.certification.certify import certify
from sureset.certification.selection import select

MAX_ERROR, RISK = 0.05, 0.1
SIGNIFICANCE = 0.001
SIX = ("binary", "many classes", "imbalanced", "heavy ties", "overconfident", "confidently wrong")
KINDS = (*SIX, "just too wrong")


@dataclass(frozen=True)
class Population:
    """Equally likely kinds of row: what the model says of each, and its true probabilities."""

    stated: np.ndarray
    truth: np.ndarray
    calibration_rows: int

    @property
    def classes(self):
        return self.stated.shape[1]

    def draw(self, random, rows):
        kinds = random.integers(len(self.stated), size=rows)
        y = (self.truth[kinds, :-1].cumsum(axis=1) < random.random((rows, 1))).sum(axis=1)
        return self.stated[kinds], y

    def calibration(self, random):
        return calibrate(*self.draw(random, self.calibration_rows), classes=range(self.classes))

    def outcome(self, top, accepted):
        """For each label, the population's share accepted, and its share accepted in error."""
        wrong = 1 - self.truth[np.arange(len(top)), top]
        return [np.bincount(top, w, self.classes) / len(top) for w in (accepted, accepted * wrong)]


@cache
def population(kind):
    random = np.random.default_rng(KINDS.index(kind))
    weights = {
        "many classes": [0.03] * 12,
        "imbalanced": [0.6, 0.08, 0.02],
        "overconfident": [0.15] * 3,
    }.get(kind, [0.25, 0.25])
    stated = truth = random.dirichlet(weights, 10_000)
    top = truth.argmax(axis=1)[:, None] == np.arange(len(weights))
    if kind == "heavy ties":
        stated = np.round(truth * 5) / 5
    elif kind == "overconfident":
        stated = truth**6 / (truth**6).sum(axis=1, keepdims=True)
    elif kind == "confidently wrong":
        rank = truth.max(axis=1).argsort().argsort()[:, None] / len(truth)
        error = np.select([rank > 0.95, rank > 0.3], [0.25, 0.005], 0.14)
        truth = np.where(top, 1 - error, error)
    elif kind == "just too wrong":
        truth = np.where(top, 1 - 0.0501, 0.0501)
    return Population(stated, truth, {"many classes": 6000, "imbalanced": 2000}.get(kind, 1200))


def is_plausible(events, draws, chance):
    """Whether every count could come from events of at most this chance, by an exact test."""
    return binom.sf(np.max(events) - 1, draws, chance) > SIGNIFICANCE / np.size(events)


def simulate(kind, draws, guide=None, **options):
    """Draws by labels: the shares accepted, and accepted in error."""
    known, outcomes = population(kind), []
    for seed in range(draws):
        random = np.random.default_rng([KINDS.index(kind), seed])
        cal = known.calibration(random)
        tuning = guide and population(guide).draw(random, 2 * known.calibration_rows)
        decisions = certify(cal, MAX_ERROR, tuning=tuning, **options).decide(known.stated)
        outcomes.append(known.outcome(decisions.top_columns, decisions.accepted))
    return np.swapaxes(outcomes, 0, 1)


def check(kind, accepted, is_broken, record_property):
    record_property("broken", float(is_broken.mean(axis=0).max()))
    record_property("automated", float(accepted.sum(axis=1).mean()))
    assert is_plausible(is_broken.sum(axis=0), len(is_broken), RISK)
    # A rule that accepted nothing would keep any promise.
    assert accepted.sum(axis=1).mean() > (0.2 if kind in SIX else 0)


@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.slow] * (k in SIX[:5])) for k in KINDS]
)
def test_each_class_keeps_its_promise(kind, record_property):
    accepted, wrong = simulate(kind, 500, per_class=True, simultaneous=False)
    check(kind, accepted, wrong > MAX_ERROR * accepted, record_property)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_one_threshold_keeps_the_promise_for_all_rows_together(kind, record_property):
    accepted, wrong = simulate(kind, 500, per_class=False)
    check(kind, accepted, wrong.sum(axis=1) > MAX_ERROR * accepted.sum(axis=1), record_property)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_simultaneous_keeps_every_promise_at_once(kind, record_property):
    accepted, wrong = simulate(kind, 500, per_class=True)
    check(kind, accepted, (wrong > MAX_ERROR * accepted).any(axis=1), record_property)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "guide"), [*zip(KINDS, KINDS, strict=True), ("just too wrong", "binary")]
)
def test_a_guide_keeps_the_promise_even_if_it_misleads(kind, guide, record_property):
    accepted, wrong = simulate(kind, 500, guide, per_class=True, simultaneous=False)
    check(kind, accepted, wrong > MAX_ERROR * accepted, record_property)


def test_the_simulation_catches_a_threshold_set_where_the_observed_error_meets_the_target():
    known, broken = population("binary"), 0
    for seed in range(200):
        proba, y = known.draw(np.random.default_rng(seed), known.calibration_rows)
        order = np.argsort(-proba[:, 0])
        is_within = np.cumsum(y[order]) <= MAX_ERROR * np.arange(1, len(y) + 1)
        threshold = proba[order[is_within][-1], 0]
        broken += known.truth[known.stated[:, 0] >= threshold, 1].mean() > MAX_ERROR
    assert not is_plausible(broken, 200, RISK)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [50, 130, 600])
@pytest.mark.parametrize("levels", [2, 6, 40])
def test_the_promise_holds_when_tied_blocks_swing_about_the_limit(rows, levels, record_property):
    """Every threshold is too wrong, and every second one only just."""
    errors = np.resize([0.1, 0.0002], levels)
    random, certified, draws = np.random.default_rng([rows, levels]), 0, 5000
    for _ in range(draws):
        block = random.integers(levels, size=rows)
        wrong = random.random(rows) < errors[block]
        certified += not certify_answers(-block, ~wrong, MAX_ERROR).certificates[0].reason
    record_property("broken", certified / draws)
    assert certified > 0
    assert is_plausible(certified, draws, RISK)


@pytest.mark.parametrize(
    ("kind", "per_class", "draws"),
    [
        ("heavy ties", True, 500),
        *(
            pytest.param(kind, per_class, 2000, marks=pytest.mark.slow)
            for kind in KINDS
            for per_class in (True, False)
        ),
    ],
)
def test_select_keeps_its_mean_error(kind, per_class, draws, record_property):
    known, shares, selected = population(kind), [], 0
    for seed in range(draws):
        random = np.random.default_rng([KINDS.index(kind), seed])
        cal, (proba, y) = known.calibration(random), known.draw(random, 600)
        chosen = select(cal, proba, max_error=MAX_ERROR, per_class=per_class)
        top, y = chosen.top[chosen.selected], y[chosen.selected]
        groups = top * per_class, known.classes if per_class else 1
        wrong, rows = (np.bincount(groups[0], w, groups[1]) for w in (top != y, None))
        shares.append(wrong / np.maximum(rows, 1))
        selected += len(top)
    record_property("mean error", float(np.mean(shares, axis=0).max()))
    # A coin with each batch's share as its chance makes the mean a binomial count.
    coins = np.random.default_rng(0).random(np.shape(shares)) < shares
    assert is_plausible(coins.sum(axis=0), draws, MAX_ERROR)
    assert selected / (600 * draws) > 0.2


def test_the_verdict_raises_few_false_alarms_at_the_limit_and_catches_twice_the_error():
    random = np.random.default_rng(0)
    policy = certify(population("binary").calibration(random), MAX_ERROR, max_missed=1)
    decisions = policy.decide(np.tile(np.eye(2), (1000, 1)))

    def alarms(error, draws):
        labels = (decisions.top ^ (random.random(2000) < error) for _ in range(draws))
        return sum(policy.evaluate(decisions, y).verdict == "below promise" for y in labels)

    assert is_plausible(alarms(MAX_ERROR, 500), 500, 0.01)
    assert alarms(2 * MAX_ERROR, 20) == 20
