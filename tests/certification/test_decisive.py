import numpy as np
import pytest
from scipy import stats

import sureset
from sureset import InputError, calibrate_regression
from tests.simulation import assert_at_least, assert_mean_at_least, measured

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
    meaning = "A decision says which side" if "cutoff" in rule else "A decision is right if"
    assert meaning in " ".join(repr(policy).split())


@pytest.mark.parametrize("rule", [{}, {"cutoff": 1, "tolerance": 1}, {"tolerance": -1}])
def test_decisive_needs_one_meaning(rule):
    with pytest.raises(InputError, match="tolerance"):
        sureset.certify(calibrated(np.random.default_rng(3), 50), 0.05, **rule)


def test_a_tolerance_is_no_class():
    policy = sureset.certify(calibrated(np.random.default_rng(4), 2000), tolerance=2.5)
    assert list(policy.by_predicted) == ["within"]
    assert "outside" not in repr(policy) + str(policy.to_dict())


def test_a_tolerance_in_percent_grows_with_the_value():
    random = np.random.default_rng(5)

    def draw(rows):
        point, share = np.exp(random.normal(5, 2, rows)), random.uniform(0.01, 0.15, rows)
        return point, point * share, point * (1 + share * random.normal(size=rows))

    point, spread, y = draw(3000)
    cal = calibrate_regression(point, y, spread=spread)
    policy, (point, spread, y) = sureset.certify(cal, tolerance="20%"), draw(20_000)
    decisions = policy.decide(point, spread=spread)
    is_off = np.abs(y / point - 1)[decisions.accepted] > 0.1
    assert decisions.accepted.mean() > 0.3
    assert policy.evaluate(decisions, y).error.value == is_off.mean() < 0.05
    assert "within ±10% of it" in policy._blocks()[0]
    narrow = cal.predict(point, spread=spread).width <= 0.2 * point
    share = sureset.decisive_error(cal, tolerance="20%").decisive_rate
    assert share.low < narrow.mean() < share.high
    with pytest.raises(InputError, match="such as '20%'"):
        sureset.certify(cal, tolerance="a fifth")


def test_the_rare_side_of_a_cutoff_is_seldom_missed():
    random, missed = np.random.default_rng(6), {"auto": [], 1: []}
    point = random.normal(size=5000)
    above = 1 - stats.norm.cdf(2.7 - point)
    for _ in range(60):
        known = random.normal(size=2000)
        cal = calibrate_regression(known, known + random.normal(size=2000))
        for cap, shares in missed.items():
            made = sureset.certify(cal, cutoff=2.7, max_missed=cap).decide(point)
            shares.append(above @ (made.accepted & (made.top == "below")) / above.sum())
    assert_mean_at_least(1 - np.array(missed["auto"]), 0.9)
    assert np.mean(missed[1]) > 0.8
