"""`max_review` and the table of limits keep the assurance, on populations that are known."""

import numpy as np
import pytest
from scipy.stats import binom

import sureset
from sureset.certification.certify import certified, kept_tuning
from sureset.certification.limits import Limits
from sureset.certification.spec import RuleSpec
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.certification.tuning import attach
from tests.certification.populations import SIGNIFICANCE, population


def within_chance(failures, runs, risk=0.1):
    return binom.sf(failures - 1, runs, risk) > SIGNIFICANCE


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "per_class"),
    [
        ("binary", "auto"),
        ("heavy ties", "auto"),
        ("confidently wrong", "auto"),
        ("imbalanced", True),
    ],
)
def test_max_review_keeps_both_promises_at_once(kind, per_class):
    known, random, runs = population(kind), np.random.default_rng(0), 300
    failures, left = 0, []
    for _ in range(runs):
        policy = sureset.certify(known.calibration(random), max_review=0.2, per_class=per_class)
        left.append(1 - policy.decide(known.stated).accepted.mean())
        failures += known.broken(policy) or left[-1] > 0.2
    assert within_chance(failures, runs)
    assert np.mean(left) > 0.15 or kind == "heavy ties"


@pytest.mark.slow
@pytest.mark.parametrize("errors", [(0.5, 0.02, 0.3), (0.5, 0.4, 0.02), (0.1, 0.1, 0.1)])
def test_max_review_holds_where_the_share_ends_at_the_edge_of_a_tie(errors):
    shares, errors = np.array([0.17, 0.4, 0.43]), np.array(errors)
    random, runs, failures = np.random.default_rng(1), 1000, 0
    for _ in range(runs):
        levels = random.choice(3, 400, p=shares)
        correct = random.random(400) > errors[levels]
        policy = sureset.certify_answers(levels, correct, max_review=0.2, simultaneous=False)
        (promise,) = policy.certificates
        kept = shares * (np.arange(3) >= promise.threshold)
        failures += kept @ errors > promise.limit * kept.sum()
    assert within_chance(failures, runs)


def test_max_review_gives_a_tight_limit_that_grows_as_the_share_shrinks():
    cal = population("binary").calibration(np.random.default_rng(0))
    policies = [sureset.certify(cal, max_review=share) for share in (0.5, 0.2, 0.05)]
    limits = [policy.certificates[0].limit for policy in policies]
    assert limits == sorted(set(limits))
    for policy, limit in zip(policies, limits, strict=True):
        assert policy.error.value < limit < policy.error.high + 0.005
        assert 1 - policy.automated.value <= policy.terms.max_review
    assert "at most 20% of the rows go to review" in " ".join(str(policies[1]).split())
    assert policies[1].tightened(0.5).certificates[0].limit == pytest.approx(
        2 * limits[1], abs=2e-4
    )


def test_rows_that_are_not_eligible_count_towards_the_share():
    random = np.random.default_rng(0)
    confidence, draws = random.random((2, 1000))
    correct = random.random(1000) < confidence**0.2
    some, many = (
        sureset.certify_answers(confidence, correct, max_review=0.2, eligible=draws > flagged)
        for flagged in (0.1, 0.3)
    )
    assert 0.8 <= some.automated.value < 0.84
    assert many.automated.value == np.mean(draws > 0.3)
    assert "More than the 20% that was asked for" in " ".join(str(many).split())


@pytest.mark.parametrize(
    "others", [{"max_error": 0.05}, {"max_missed": 0.1}, {"review_cost": 1, "miss_cost": 9}]
)
def test_max_review_refuses_another_way_to_settle_the_threshold(others):
    with pytest.raises(sureset.InputError, match="settles the threshold by itself"):
        RuleSpec(max_review=0.2, **others)


def test_a_new_limit_takes_the_place_of_its_rivals_only():
    spec = RuleSpec(max_error=0.05, max_missed=0.02, tolerance=3, assurance=0.95)
    assert spec.changed(max_review=0.2, cutoff=1) == RuleSpec(
        max_review=0.2, cutoff=1, assurance=0.95
    )
    assert spec.changed(max_error=0.1, assurance=None).max_missed == 0.02
    assert RuleSpec(max_review=0.2).changed(max_error=0.1) == RuleSpec(max_error=0.1)
    assert RuleSpec(max_review=0.2).changed(max_missed=1).max_review == 0.2


def guided(known, random, tuning):
    cal = known.calibration(random)
    attach(cal, kept_tuning(cal, tuning))
    return cal


@pytest.mark.parametrize("kind", ["binary", "rare class"])
def test_the_table_of_limits_reads_no_calibration_row(kind):
    known, random = population(kind), np.random.default_rng(0)
    tuning = known.draw(random, 2000)
    first, second = (Limits._of(guided(known, random, tuning), RuleSpec()) for _ in range(2))
    assert first.automated == second.automated
    assert 0 < first.automated[0.05] < first.automated[0.2]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "rare class", "many classes"])
def test_the_table_of_limits_is_near_what_the_rules_automate(kind):
    known, random, gaps = population(kind), np.random.default_rng(2), []
    for _ in range(6):
        cal = guided(known, random, known.draw(random, 3000))
        for limit, share in Limits._of(cal, RuleSpec()).automated.items():
            gaps.append(share - sureset.certify(cal, limit).decide(known.stated).accepted.mean())
    assert np.mean(np.abs(gaps)) < 0.1


@pytest.mark.slow
def test_picking_from_the_table_keeps_the_assurance():
    # Every row is wrong just over 5% of the time, so any rule at 5% or less is a broken promise.
    random, runs, error = np.random.default_rng(3), 400, 0.0505
    picked = tempted = 0

    def draw(rows):
        return random.random(rows), random.random(rows) > error

    def is_broken(cal, limit):
        return certified(cal, RuleSpec(max_error=limit)).automated.value > 0 and limit < error

    for _ in range(runs):
        cal = AnswerCalibration.of(*draw(600))
        attach(cal, kept_tuning(cal, draw(300)))
        table = Limits._of(cal, RuleSpec()).automated
        limit = min(limit for limit, share in table.items() if share > 0.01)
        tempted += limit < error
        picked += is_broken(cal, limit)
    assert tempted > runs / 2
    assert within_chance(picked, tempted)


def test_the_table_of_limits_gives_a_wide_range_just_where_a_limit_may_pass_or_fail():
    random, inside = np.random.default_rng(0), []

    def draw(rows):
        return random.random(rows), random.random(rows) > 0.036

    for _ in range(30):
        cal = AnswerCalibration.of(*draw(600))
        attach(cal, kept_tuning(cal, draw(900)))
        table = Limits._of(cal, RuleSpec(max_error=0.2))
        low, high = table.ranges[0.05]
        inside.append(low <= certified(cal, RuleSpec(max_error=0.05)).automated.value <= high)
        assert table.ranges[0.2] == pytest.approx((1, 1))
        assert table.ranges[0.005][1] < 0.01
    assert np.mean(inside) > 0.8
    assert "0% to 100%" in str(table)
