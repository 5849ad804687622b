"""Which rows each promise is about: classes, pools and strata, alone and all at once."""

import numpy as np
import pytest

from sureset import InputError, SuresetWarning, calibrate, calibrate_regression, certify
from tests.certification.populations import is_plausible, words


def labelled(random, top, error, classes):
    """Rows with these top labels, each wrong with its chance, and no more so if less confident."""
    confidence, rows = random.uniform(0.6, 1, len(top)), np.arange(len(top))
    proba = np.repeat((1 - confidence[:, None]) / (classes - 1), classes, axis=1)
    proba[rows, top] = confidence
    return proba, np.where(random.random(len(top)) < error, (top + 1) % classes, top)


@pytest.mark.parametrize("per_class", ["auto", True])
def test_fifty_classes_over_the_limit_seldom_get_a_rule(per_class):
    random, issued = np.random.default_rng(0), {True: 0, False: 0}
    for simultaneous, draws in ((True, 60), (False, 5)):
        for _ in range(draws):
            cal = calibrate(*labelled(random, random.integers(50, size=5000), 0.055, 50))
            policy = certify(cal, 0.05, per_class=per_class, simultaneous=simultaneous)
            issued[simultaneous] += bool(np.isfinite(policy.thresholds).any())
    assert is_plausible(issued[True], 60, 0.1)
    assert per_class == "auto" or issued[False] >= 4


def test_ample_classes_get_their_own_promise_and_the_rest_share_one():
    random = np.random.default_rng(0)
    top = np.repeat(np.arange(22), [2000, 1000] + [30] * 20)
    cal = calibrate(*labelled(random, top, 0.012, 22))
    policy = certify(cal, max_missed=1)
    assert [one.answers for one in policy.certificates] == [(0,), (1,), tuple(range(2, 22))]
    assert policy.automated.value > 0.99 > 0.84 > certify(cal, per_class=True).automated.value
    assert "0, 1 each have their own promise; 2, 3, 4, 5 and 16 more share one" in words(policy)
    assert policy.by_predicted[5].error.rows == 30


def test_a_class_that_tuning_shows_far_over_the_limit_stays_out_of_the_pool():
    random = np.random.default_rng(0)

    def draw():
        top = np.repeat(np.arange(40), 40)
        return labelled(random, top, np.where(top == 7, 0.6, 0.005), 40)

    cal = calibrate(*draw())
    assert certify(cal, max_missed=1).thresholds[7] < 1
    guided = certify(cal, max_missed=1, tuning=draw())
    assert np.flatnonzero(guided.thresholds == np.inf).tolist() == [7]


@pytest.mark.slow
def test_a_pool_keeps_its_promise_though_absent_classes_are_dropped_from_it():
    """Half of the rows are of tiny classes and always right. A third of those are never seen."""
    random, broken, tiny = np.random.default_rng(0), 0, 500
    for _ in range(150):
        top = np.where(random.random(1000) < 0.5, 0, random.integers(2, tiny + 2, 1000))
        proba, y = labelled(random, top, np.where(top == 0, 0.083, 0), tiny + 2)
        cal = calibrate(np.where(proba > 0.5, 1, 0), y, classes=range(tiny + 2))
        is_open = np.isfinite(certify(cal, per_class=False, max_missed=1).thresholds)
        broken += is_open[0] and 0.083 / (1 + is_open[2:].mean()) > 0.05
    assert is_plausible(broken, 150, 0.1)


def stratified(random, rows):
    """In the hard stratum, the same confidences are wrong three times as often."""
    strata, doubt = (
        random.choice(["easy", "hard"], rows, p=[0.7, 0.3]),
        random.uniform(0, 0.1, rows),
    )
    error = doubt * np.where(strata == "hard", 1.8, 0.3)
    top = random.integers(2, size=rows)
    proba = np.abs(np.eye(2)[top] - doubt[:, None])
    return proba, np.where(random.random(rows) < error, 1 - top, top), strata, error


def test_the_certificate_holds_in_each_stratum():
    random, broken = np.random.default_rng(0), {True: 0, False: 0}
    new, _, where, error = stratified(random, 20_000)
    for per_stratum, draws in ((True, 100), (False, 5)):
        for _ in range(draws):
            proba, y, strata, _ = stratified(random, 5000)
            policy = certify(calibrate(proba, y, strata=strata), per_stratum=per_stratum)
            made = policy.decide(new, strata=where, partial=True)
            cells = 2 * (where == "hard") + made.top
            excess = np.bincount(cells, (error - 0.05) * made.accepted)
            broken[per_stratum] += (excess > 0).any()
            assert made.accepted.mean() > 0.6
    assert is_plausible(broken[True], 100, 0.1)
    assert broken[False] == 5


def test_a_rule_by_stratum_reports_each_and_needs_each_rows_own():
    proba, y, strata, _ = stratified(np.random.default_rng(1), 8000)
    policy = certify(calibrate(proba, y, strata=strata))
    summary = policy.evaluate(policy.decide(proba, strata=strata), y)
    assert summary.by_stratum["easy"].automated.value > 0.99
    assert 0 < summary.by_stratum["hard"].automated.value < 0.6
    assert "in each stratum" in policy._blocks()[0]
    worse = policy.evaluate(policy.decide(proba, strata=["easy"] * 8000), np.where(y, y, y[::-1]))
    assert "in the stratum 'easy'" in worse._blocks()[0]
    with pytest.raises(InputError, match="pass strata="):
        policy.decide(proba)
    with pytest.warns(SuresetWarning, match="never saw"):
        assert "never saw" in policy.decide([1, 0], strata="new").to_dict()["reason"][0]


def test_a_limit_on_missed_rows_is_stated_for_each_stratum_only_where_it_holds_there():
    proba, y, strata, _ = stratified(np.random.default_rng(1), 8000)
    cal = calibrate(proba, y, strata=strata)
    for per_stratum in (True, False):
        said = words(certify(cal, max_missed={1: 0.1}, per_stratum=per_stratum))
        assert ("(accepted as something else) in each stratum." in said) == per_stratum


def test_a_regression_rule_that_accepts_nothing_says_what_counts_as_wrong():
    y = np.random.default_rng(0).normal(size=500)
    said = words(certify(calibrate_regression(np.zeros(500), y), 0.1, tolerance=2))
    assert said.startswith("Nothing can be certified")
    assert "within ±1 of it" in said


def test_regression_is_certified_in_each_stratum():
    random = np.random.default_rng(0)
    strata = random.integers(2, size=4000)
    y = random.normal(size=4000) * np.where(strata, 0.6, 0.1)
    cal = calibrate_regression(np.zeros(4000), y, strata=strata)
    made = certify(cal, 0.07, tolerance=2).decide([0, 0], strata=[0, 1])
    assert made.accepted.tolist() == [True, False]
    assert certify(cal, 0.07, tolerance=2, per_stratum=False).decide([0]).accepted[0]
