import numpy as np
import pytest

from sureset import calibrate, certify, certify_answers
from sureset.certification.thresholds import boundary
from tests.certification.populations import is_plausible, population

COSTS = {"review_cost": 3, "miss_cost": {1: 100, 0: 5}}


def true_cost(known, accepted):
    mistakes = np.where(known.stated[:, 0] >= 0.5, 100 * known.truth[:, 1], 5 * known.truth[:, 0])
    return np.where(accepted, mistakes, 3).mean(), np.minimum(mistakes, 3).mean()


@pytest.mark.parametrize("is_guided", [False, True])
def test_the_rule_is_nearly_the_cheapest_and_its_bounds_hold(is_guided, record_property):
    known, random, broken, ratios = population("rare class"), np.random.default_rng(0), 0, []
    for _ in range(200):
        tuning = known.draw(random, 3000) if is_guided else None
        policy = certify(calibrate(*known.draw(random, 3000)), tuning=tuning, **COSTS)
        broken += known.broken(policy)
        ratios.append(
            np.divide(*true_cost(known, policy.decide(known.stated, partial=True).accepted))
        )
    record_property("broken", broken / 200)
    assert is_plausible(broken, 200, 0.1)
    assert np.mean(ratios) < 1.06
    assert policy.max_errors[0] < 0.02
    assert policy.cost.rule < min(policy.cost.review_all, policy.cost.review_none)
    assert "for reviewing everything" in policy._blocks()[0]


def test_with_max_error_it_is_the_cheapest_of_the_certified_rules():
    known = population("rare class")
    cal = calibrate(*known.draw(np.random.default_rng(1), 20_000))
    free = certify(cal, 0.05, max_missed=1)
    thrifty, strict = (certify(cal, limit, max_missed=1, **COSTS) for limit in (0.05, 0.001))
    assert strict.automated.value < thrifty.automated.value < free.automated.value
    assert np.divide(*true_cost(known, thrifty.decide(known.stated, partial=True).accepted)) < 1.06
    assert strict.max_errors[0] == 0.001


def test_where_mistakes_are_dear_all_is_reviewed_and_where_they_are_cheap_nothing():
    confidence, correct = np.arange(1000), np.arange(1000) % 4 > 0
    dear, cheap = (
        certify_answers(confidence, correct, review_cost=1, miss_cost=c) for c in (99, 2)
    )
    assert dear.automated.value == 0
    assert "costs less" in dear._blocks()[0]
    assert cheap.automated.value > 0.97
    assert 0.25 < cheap.max_errors[0] < 0.3


@pytest.mark.parametrize("kind", ["rare class", pytest.param("imbalanced", marks=pytest.mark.slow)])
def test_costs_and_a_certified_cap_hold_together(kind, record_property):
    known, random, broken = population(kind), np.random.default_rng(0), 0
    options = {"review_cost": 3, "miss_cost": 10, "max_missed": {1: 0.15}}
    for _ in range(60 if kind == "rare class" else 200):
        policy = certify(calibrate(*known.draw(random, 3000)), **options)
        broken += known.broken(policy)
    record_property("broken", broken)
    assert is_plausible(broken, 60 if kind == "rare class" else 200, 0.1)
    assert policy.automated.value > 0.3
    # The cap may hold back any of the rows, so the limit is one that a boundary passes.
    stated = next(one for one in policy.certificates if one.risk == "error" and one.counted)
    needed = boundary(stated.rows, stated.limit, stated.chance / 19)
    assert stated.limit < 0.2
    assert stated.counted - stated.wrong >= needed[stated.wrong]
