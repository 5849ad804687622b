"""The share of a class's true rows that are accepted as something else."""

from dataclasses import replace

import numpy as np
import pytest

from sureset import InputError, calibrate, calibrate_multilabel, certify
from sureset.certification.tasks.answers import AnswerCalibration
from tests.certification.populations import is_plausible, population, words
from tests.simulation import assert_mean_at_least


@pytest.fixture(scope="module")
def rare():
    """About 3% of the rows are of class 1."""
    known = population("rare class")
    return known, calibrate(*known.draw(np.random.default_rng(0), 6000), by_class=True)


def missed_shares(known, column, draws, **options):
    random = np.random.default_rng(0)
    policies = (certify(known.calibration(random), 0.05, **options) for _ in range(draws))
    return np.array(
        [known.missed(policy.decide(known.stated, partial=True))[column] for policy in policies]
    )


def test_the_usual_cap_holds_on_average_where_max_error_alone_would_not(record_property):
    known = population("rare class")
    missed = missed_shares(known, 1, 300)
    record_property("missed", missed.mean())
    assert_mean_at_least(1 - missed, 0.9)
    assert missed.mean() > 0.05
    assert missed_shares(known, 1, 20, max_missed=1).mean() > 0.5


@pytest.mark.slow
def test_the_usual_cap_holds_for_a_class_that_hides_among_many(record_property):
    known = population("imbalanced")
    stated = known.stated * [1, 1, 0.05]
    known = replace(known, stated=stated / stated.sum(axis=1, keepdims=True))
    missed = missed_shares(known, 2, 400)
    record_property("missed", missed.mean())
    assert_mean_at_least(1 - missed, 0.9)
    assert missed.mean() > 0.05
    assert missed_shares(known, 2, 30, max_missed=1).mean() > 0.2


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("binary", {"max_missed": {1: 0.02}}),
        pytest.param("binary", {"max_missed": 0.02, "max_error": 0.04}, marks=pytest.mark.slow),
        pytest.param("overconfident", {"max_missed": 0.03}, marks=pytest.mark.slow),
        pytest.param("heavy ties", {"max_missed": 0.03}, marks=pytest.mark.slow),
    ],
)
def test_a_number_is_certified(kind, options, record_property):
    known, random = population(kind), np.random.default_rng(0)
    policies = [certify(known.calibration(random), **options) for _ in range(400)]
    broken = sum(map(known.broken, policies))
    record_property("broken", broken / 400)
    assert is_plausible(broken, 400, 0.1)
    assert policies[0].automated.value > (0.25 if options == {"max_missed": {1: 0.02}} else 0.5)
    assert kind == "heavy ties" or broken > 0


def test_the_first_lines_say_what_is_missed_and_what_the_cap_costs(rare):
    opening = certify(rare[1])._blocks()[0]
    assert "at most 10% of each class's true rows are missed" in opening
    assert "The cap on missed rows holds some rows back: max_missed=1" in opening
    assert "Always answering 0 would be wrong only" in opening
    lifted = certify(rare[1], max_missed=1)
    assert lifted.automated.value > 0.98
    assert "were missed (accepted as something else), and nothing caps that" in lifted._blocks()[0]


def test_evaluate_checks_the_cap(rare):
    (known, cal), random = rare, np.random.default_rng(1)
    policy, (proba, y) = certify(cal), known.draw(random, 20_000)
    decisions = policy.decide(proba)
    assert policy.evaluate(decisions, y).verdict != "below promise"
    shuffled = policy.evaluate(decisions, random.permutation(y))
    assert shuffled.error.value < 0.05
    assert (shuffled.verdict, shuffled.most_missed) == ("below promise", 1)
    assert "missed is" in shuffled._blocks()[0]


def test_a_sound_cap_is_seldom_called_broken_however_large_the_batch():
    known, random, alarms = population("rare class"), np.random.default_rng(2), 0
    proba, y = known.draw(random, 50_000)
    for _ in range(150):
        policy = certify(known.calibration(random))
        alarms += policy.evaluate(policy.decide(proba, partial=True), y).verdict == "below promise"
    assert is_plausible(alarms, 150, 0.01)


@pytest.mark.parametrize("options", [{}, {"max_missed": 1, "alpha": 0.1}, {"max_missed": 0.5}])
def test_a_set_that_would_rule_a_decision_out_is_shown_with_it(rare, options):
    known, cal = rare
    sets, decisions = (
        cal.predict(known.stated),
        certify(cal, 0.05, **options).decide(known.stated, partial=True),
    )
    is_outside = (sets.sizes > 0) & ~sets.mask[np.arange(len(sets)), sets.top_columns]
    assert is_outside.sum() > 500
    assert decisions.accepted.any()
    shown = decisions.to_frame()["size"].to_numpy()
    assert (shown == sets.sizes + (is_outside & decisions.accepted)).all()
    assert not options or decisions.accepted[is_outside].any()


def test_a_class_that_is_too_small_is_named():
    proba, y = population("imbalanced").draw(np.random.default_rng(0), 3000)
    kept = (y != 2) | (np.cumsum(y == 2) <= 5)
    cal = calibrate(proba[kept], y[kept])
    assert "The class 2 has too few calibration rows for a cap" in certify(cal)._blocks()[0]
    assert certify(cal).automated.value > 0.5
    certified = certify(cal, max_missed={2: 0.1})
    assert set(certified.decide(proba).top[certified.decide(proba).accepted]) <= {2}
    assert "takes at least 22 of them, and calibration has 5" in words(certified)


def test_of_two_classes_even_a_tiny_one_is_held_as_well_as_it_can_be():
    proba, y = population("rare class").draw(np.random.default_rng(0), 3000)
    kept = (y == 0) | (np.cumsum(y) <= 4)
    rule = certify(calibrate(proba[kept], y[kept])).by_predicted[1]
    assert (rule.max_missed, rule.missed.value) == (0.2, 0)


def test_rare_labels_are_seldom_missed():
    random = np.random.default_rng(0)

    def draw(rows):
        proba = random.beta(0.1, 3, (rows, 3))
        return proba, random.random(proba.shape) < proba

    cal, (proba, y) = calibrate_multilabel(*draw(6000), labels=list("abc")), draw(50_000)
    for options, most in (({}, 0.16), ({"max_missed": 0.05}, 0.05), ({"max_missed": 1}, 1)):
        policy = certify(cal, tuning=draw(2000), **options)
        missed = (policy.decide(proba).no & y).sum(axis=0) / y.sum(axis=0)
        assert most / 4 < missed.max() <= most
    assert list(certify(cal, max_missed={"b": 0.05}).by_label) == ["b"]
    for policy in (certify(cal), certify(cal).tightened(0.5)):
        made = [one for own in policy.policies for one in own.certificates if not one.reason]
        assert 0 < sum(one.chance or 0 for one in made) <= 0.1 + 1e-12


def test_answers_have_no_class_to_miss():
    with pytest.raises(InputError, match="Use max_error"):
        certify(AnswerCalibration.of([1, 2], [True, False], None), max_missed=0.1)
