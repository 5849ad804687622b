"""A verdict passes sound rules, and never an excess over a certified limit."""

from collections import Counter

import numpy as np
import pytest

import sureset
from tests.certification.populations import words

CLASSES = ["repaid", "late"]


def loans(random, rows):
    """So few are late that the cap on missed rows is what holds a rule back."""
    late = 1 / (1 + np.exp(3.5 - 2 * random.normal(size=rows)))
    y = np.where(random.random(rows) < late, "late", "repaid")
    return np.column_stack([1 - late, late]), y


def capped(random):
    cal = sureset.calibrate(*loans(random, 2000), classes=CLASSES)
    return sureset.certify(cal, max_error=0.05, per_class=False)


def checked(policy, missed, late):
    """Of `late` rows, `missed` are accepted as repaid, among so many that the error is small."""
    proba = [[0.9999, 0.0001]] * (5000 + missed) + [[0.5, 0.5]] * (late - missed)
    y = ["repaid"] * 5000 + ["late"] * late
    return policy.evaluate(policy.decide(proba, partial=True), y)


@pytest.mark.slow
def test_a_sound_rule_whose_cap_binds_usually_passes():
    random, verdicts, over = np.random.default_rng(0), Counter(), 0
    for _ in range(200):
        policy, (proba, y) = capped(random), loans(random, 2000)
        found = policy.evaluate(policy.decide(proba, partial=True), y)
        verdicts[found.verdict] += 1
        over += found.by_predicted["late"].missed.value > 0.1
    print(over, verdicts)
    assert over > 60
    assert verdicts["as promised"] >= 180
    assert verdicts["below promise"] <= 4


def test_the_further_over_a_cap_the_worse_the_verdict():
    policy = capped(np.random.default_rng(1))
    slight, far, gross = (checked(policy, missed, 200) for missed in (24, 38, 80))
    assert words(slight).count("Verdict: as promised. Although the share missed is 12.0%") == 1
    assert "that cap holds only on average" in words(slight)
    assert "not confirmed: the share missed is 19.0% for 'late', over the cap of 10%" in words(far)
    assert gross.verdict == "below promise"


def test_any_excess_over_a_certified_limit_is_no_pass():
    cal = sureset.calibrate(*loans(np.random.default_rng(1), 2000), classes=CLASSES)
    policy = sureset.certify(cal, max_missed={"late": 0.1})
    found = checked(policy, 19, 150)
    assert "not confirmed: the share missed is 12.7% for 'late', over the limit" in words(found)
    assert "as promised" not in found._headline()
    assert checked(policy, 15, 150).verdict == "as promised"
