import numpy as np
import pytest

import sureset
from sureset import InputError, calibrate_regression
from tests.simulation import assert_at_least, measured

RULES = [{"cutoff": 1.0}, {"tolerance": 2.5}]


def calibrated(random, rows):
    point, spread, y = measured(random, rows)
    return calibrate_regression(point, y, spread=spread)


def below_share(value, point, spread):
    """The true chance that a row's value is at most `value`."""
    return 1 - np.exp(-np.maximum((value - point) / spread + 1, 0))


@pytest.mark.parametrize("rule", RULES)
def test_the_estimates_intervals_hold_the_truth(rule):
    random, hits = np.random.default_rng(0), []
    point, spread, _ = measured(random, 30_000)
    for _ in range(200):
        cal = calibrated(random, 400)
        rate, found = sureset.decisive_error(cal, **rule).overall, cal.predict(point, spread=spread)
        if "cutoff" in rule:
            below = below_share(1.0, point, spread)
            wrong = np.append(below[found.low > 1], 1 - below[found.high <= 1])
        else:
            inside = below_share(found.high, point, spread) - below_share(found.low, point, spread)
            wrong = 1 - inside[found.width <= 2.5]
        hits.append(rate.low <= wrong.mean() <= rate.high)
    assert_at_least(hits, 0.95)


@pytest.mark.parametrize("rule", RULES)
def test_the_certified_error_holds(rule):
    random, kept, automated = np.random.default_rng(1), [], []
    point, spread, _ = measured(random, 10_000)
    if "cutoff" in rule:
        wrong, answer = 1 - below_share(1.0, point, spread), "below"
    else:
        inside = below_share(point + 1.25, point, spread) - below_share(point - 1.25, point, spread)
        wrong, answer = 1 - inside, "within"
    for _ in range(500):
        policy = sureset.certify(calibrated(random, 500), 0.05, **rule)
        decisions = policy.decide(point, spread=spread)
        accepted = decisions.accepted & (decisions.top == answer)
        kept.append(not accepted.any() or wrong[accepted].mean() <= 0.05)
        automated.append(accepted.mean())
    assert_at_least(kept, 0.9)
    assert np.median(automated) > 0  # or the promise would be kept by doing nothing


@pytest.mark.parametrize("rule", RULES)
def test_a_policy_checks_its_decisions(rule):
    random = np.random.default_rng(2)
    policy = sureset.certify(calibrated(random, 3000), 0.05, **rule)
    point, spread, y = measured(random, 3000)
    decisions = policy.decide(point, spread=spread)
    assert policy.evaluate(decisions, y).verdict == "as promised"
    assert policy.evaluate(decisions, y[::-1]).verdict == "below promise"
    assert "An accepted row is taken to be" in " ".join(repr(policy).split())


@pytest.mark.parametrize("rule", [{}, {"cutoff": 1, "tolerance": 1}, {"tolerance": -1}])
def test_decisive_needs_one_meaning(rule):
    with pytest.raises(InputError, match="tolerance"):
        sureset.certify(calibrated(np.random.default_rng(3), 50), 0.05, **rule)
