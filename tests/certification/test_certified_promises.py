"""Simulations from known populations, so that each rule's true error is computed, not sampled."""

import numpy as np
import pytest

from sureset import certify, certify_answers, select
from tests.certification.populations import KINDS, SIX, is_plausible, population

MAX_ERROR, RISK = 0.05, 0.1


def simulate(kind, draws, guide=None, **options):
    """Draws by labels: the shares accepted, and accepted in error."""
    known, outcomes = population(kind), []
    for seed in range(draws):
        random = np.random.default_rng([KINDS.index(kind), seed])
        cal = known.calibration(random)
        tuning = guide and population(guide).draw(random, 2 * known.calibration_rows)
        decisions = certify(cal, MAX_ERROR, tuning=tuning, **options).decide(
            known.stated, partial=True
        )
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


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "rare class", "hard classes"])
@pytest.mark.parametrize("is_guided", [False, True])
def test_the_defaults_keep_every_promise_beside_sets_by_class(kind, is_guided, record_property):
    known, broken, automated, random = population(kind), 0, 0, np.random.default_rng(1)
    for _ in range(300):
        cal = known.calibration(random, by_class=True)
        tuning = known.draw(random, 2 * known.calibration_rows) if is_guided else None
        policy = certify(cal, MAX_ERROR, tuning=tuning)
        broken += known.broken(policy)
        automated += policy.decide(known.stated[:500], partial=True).accepted.mean() / 300
    record_property("broken", broken / 300)
    assert is_plausible(broken, 300, RISK)
    assert automated > (0 if kind == "just too wrong" else 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("is_guided", [False, True])
def test_a_descent_spends_most_of_its_risk_and_no_more(is_guided, record_property):
    """The error is 1% down to a confidence of a half and 30% below, so it is 5% at 0.42."""
    random, broken, draws = np.random.default_rng(0), 0, 2000

    def draw(rows):
        confidence = random.random(rows)
        return confidence, random.random(rows) > np.where(confidence > 0.5, 0.01, 0.3)

    for _ in range(draws):
        tuning = draw(2000) if is_guided else None
        broken += certify_answers(*draw(4000), tuning=tuning).thresholds[0] < 0.42
    record_property("broken", broken / draws)
    assert is_plausible(broken, draws, RISK)
    assert broken > 0.05 * draws


@pytest.mark.slow
@pytest.mark.parametrize("levels", [40, 10**6])
def test_a_descent_keeps_the_promise_where_the_error_swings_about_the_limit_at_its_start(levels):
    """The error of all rows down to a confidence is a sine around 20%, with or without ties."""
    random, broken, draws = np.random.default_rng(levels), 0, 3000
    edges = np.arange(levels + 1) / levels
    errors = 0.2 + 0.0015 * np.sin(edges * 2 * np.pi / 0.05) / np.maximum(edges, 0.01)
    local = np.clip(np.diff(edges * errors) * levels, 0, 1) + 0.1 * (edges[1:] > 0.3)
    errors = local.cumsum() / np.arange(1, levels + 1)
    for _ in range(draws):
        block = random.integers(levels, size=1000)
        policy = certify_answers(-block, random.random(1000) > local[block], 0.2)
        if (threshold := policy.thresholds[0]) < np.inf:
            broken += errors[int(-threshold)] > 0.2
    assert broken > 0
    assert is_plausible(broken, draws, RISK)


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
@pytest.mark.filterwarnings("ignore:The answers with a smaller confidence")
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
    decisions = policy.decide(np.tile(np.eye(2), (1000, 1)), partial=True)

    def alarms(error, draws):
        labels = (decisions.top ^ (random.random(2000) < error) for _ in range(draws))
        return sum(policy.evaluate(decisions, y).verdict == "below promise" for y in labels)

    assert is_plausible(alarms(MAX_ERROR, 500), 500, 0.01)
    assert alarms(2 * MAX_ERROR, 20) == 20
