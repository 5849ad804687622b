"""Certificates under a batch's class mix."""

import numpy as np
import pytest

from benchmarks.streams import simulated
from sureset import SuresetWarning, calibrate, certify
from sureset.certification.standing import MixCounts, certificate_standing
from tests.certification.populations import is_plausible

EVEN, SKEWED = (0.5, 0.5), (0.85, 0.15)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cal(rng):
    return calibrate(*simulated(rng, 2000, EVEN, skill=1.5))


def judged(policy, proba, **options):
    decisions = policy.decide(proba, partial=True, **options)
    standing = certificate_standing(policy, MixCounts.of(decisions).eligible[0])
    if standing.applies:
        return standing, decisions
    with pytest.warns(SuresetWarning, match="no longer applies"):
        return standing, policy.decide(proba, **options)


def test_rows_of_the_class_that_became_rare_go_to_review(rng, cal):
    policy, (proba, y) = certify(cal), simulated(rng, 20_000, SKEWED, skill=1.5)
    assert policy.evaluate(policy.decide(proba, partial=True), y).by_predicted[1].error.low > 0.05
    standing, decisions = judged(policy, proba)
    assert [one.applies for one in standing.by_predicted.values()] == [True, False]
    assert set(decisions.top[decisions.accepted]) == {0}
    assert policy.evaluate(decisions, y).to_review[standing.reason] > 1000
    assert "no longer applies" in repr(standing)
    # The two classes' errors are alike, so their pooled error doesn't rise.
    assert judged(certify(cal, per_class=False), proba)[0].applies


def test_a_batch_that_no_mix_explains_gets_no_decisions(rng, cal):
    standing, decisions = judged(certify(cal), simulated(rng, 5000, EVEN, skill=0.5)[0])
    assert not standing.explains_batch
    assert not decisions.accepted.any()
    assert "No class mix explains" in repr(standing)


def test_tied_votes_in_any_precision_fall_in_the_calibrations_cells(rng):
    cal = calibrate(*simulated(rng, 3000, EVEN, skill=1.5, votes=100))
    new = simulated(rng, 5000, EVEN, skill=1.5, votes=100)[0].astype(np.float64).round(2)
    assert judged(certify(cal), new)[0].class_mix is None


def test_rows_that_are_not_eligible_do_not_count(rng, cal):
    proba, is_sound = simulated(rng, 5000, EVEN, skill=1.5)[0], np.arange(5000) >= 1500
    proba[~is_sound] = 0.5
    assert judged(certify(cal), proba, eligible=is_sound)[0].applies
    assert not judged(certify(cal), proba)[0].applies


def test_each_stratum_is_judged_by_its_own_rows(rng):
    parts = simulated(rng, 3000, EVEN, skill=1.5), simulated(rng, 3000, SKEWED, skill=3)
    proba, y = map(np.concatenate, zip(*parts, strict=True))
    policy = certify(calibrate(proba, y, strata=np.repeat(["north", "south"], 3000)))
    assert judged(policy, simulated(rng, 5000, SKEWED, skill=3)[0], strata="south")[0].applies
    new = np.vstack([simulated(rng, 5000, SKEWED, skill=skill)[0] for skill in (1.5, 3)])
    standing, decisions = judged(policy, new, strata=np.repeat(["north", "south"], 5000))
    assert standing.strata == ("north",)
    as_rare = decisions.accepted & (decisions.top == 1)
    assert not as_rare[:5000].any()
    assert as_rare[5000:].any()


@pytest.mark.slow
@pytest.mark.parametrize("mix", [EVEN, (0.97, 0.02, 0.01), np.full(20, 0.05)], ids=len)
def test_fewer_than_one_honest_batch_in_a_thousand_loses_decisions(rng, mix):
    stopped = 0
    for _ in range(500):
        policy = certify(calibrate(*simulated(rng, 800, mix, skill=3), classes=range(len(mix))))
        for rows in (0, 12, 100, 3000):
            stopped += not judged(policy, simulated(rng, rows, mix, skill=3)[0])[0].applies
    assert is_plausible(stopped, 1500, 0.001)
