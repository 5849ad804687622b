"""Evaluation and the posterior estimates, on batches small enough to count by eye."""

import pickle

import numpy as np
import pytest
from scipy import stats

import sureset
from sureset.evaluation.coverage import _at_most
from sureset.evaluation.evaluate import count_outcomes
from sureset.evaluation.sets import OutcomeCounts
from tests.simulation import classified

IN, OUT = 0, 9


def sets_of(rows, by_class=True):
    """Calibrated on 30 rows of "a" and 10 of "b"."""
    cal = sureset.calibrate_scores(np.ones((40, 2)), ["a"] * 30 + ["b"] * 10, by_class=by_class)
    return cal.predict([[IN if label in row else OUT for label in "ab"] for row in rows], 0.2)


def test_posterior_error_is_the_papers():
    rows = ["a"] * 4 + ["b"] * 2 + ["ab"] * 3 + [""]
    post = sureset.posterior_error(sets_of(rows))
    assert post.exact == pytest.approx((0.2 - 0.1) / 0.6)
    assert post.smoothed == pytest.approx(0.2 / 0.7)
    assert post.by_predicted == pytest.approx({"a": 0.2 * 0.25 / 0.4, "b": 0.2 * 0.75 / 0.2})
    overall = sureset.posterior_error(sets_of(rows, by_class=False))
    assert overall.by_predicted == pytest.approx({"a": 0.2 / 0.4, "b": 0.2 / 0.2})


def test_estimates_outside_zero_to_one_are_kept_but_not_shown():
    low, high = (sureset.posterior_error(sets_of(["a"] + [rest] * 9)) for rest in ("", "ab"))
    assert (low.exact, high.exact) == pytest.approx((-7, 2))
    assert "too small to tell" in repr(low)
    assert "100.0%" in repr(high)
    assert high.to_dict()["by_predicted"]["b"] is None


def test_the_exact_estimate_is_an_identity_for_two_smoothed_classes():
    proba, labels = classified(np.random.default_rng(0), 200_000, 2)
    cal = sureset.calibrate(proba[:100_000], labels[:100_000], smooth=True, seed=0)
    sets = cal.predict(proba[100_000:], row_ids=range(100_000))
    observed = sureset.evaluate(sets, labels[100_000:]).singleton_error.value
    assert sureset.posterior_error(sets).exact == pytest.approx(observed, abs=0.006)
    assert observed > 0.13


def test_evaluate_counts_by_true_class_and_by_label_given():
    sets = sets_of(["a", "a", "a", "b", "ab", ""])
    with pytest.warns(sureset.SuresetWarning, match="can't predict the label 'c'"):
        ev = sureset.evaluate(sets, list("abcbaa"))
    assert (ev.coverage.value, ev.mean_size, ev.unknown_label_rows) == (0.5, 1, 1)
    assert (ev.singleton_rate.value, ev.empty_rate.value) == (4 / 6, 1 / 6)
    assert (ev.singleton_error.value, ev.singleton_error.rows) == (0.5, 4)
    a, b = ev.by_class["a"], ev.by_class["b"]
    assert (a.coverage.value, a.singleton_error.value, a.empty_rate.value) == (2 / 3, 0, 1 / 3)
    assert (b.coverage.value, b.singleton_error.value, b.singleton_rate.value) == (0.5, 0.5, 1)
    lone_a = ev.by_predicted["a"]
    assert (lone_a.singleton_rate.value, lone_a.singleton_error.value) == (0.5, 2 / 3)


def test_counts_add_across_chunks():
    proba, labels = classified(np.random.default_rng(1), 500)
    sets = sureset.calibrate(proba[:200], labels[:200], by_class=True).predict(proba)
    parts = OutcomeCounts.of(sets[:77], labels[:77]) + OutcomeCounts.of(sets[77:], labels[77:])
    whole = sureset.evaluate(sets, labels)
    assert parts.evaluation().to_dict() == whole.to_dict() | {"reliability": None}


def regions_and_outcomes(kind, rows):
    random = np.random.default_rng(2)
    if kind == "sets":
        proba, y = classified(random, rows)
        return sureset.calibrate(proba, y).predict(proba[:500]), y[:500]
    if kind == "label sets":
        proba = random.random((rows, 3))
        y = random.random((rows, 3)) < proba
        return sureset.calibrate_multilabel(proba, y).predict_set(proba[:500]), y[:500]
    spread = random.uniform(1, 3, (rows, 2) if kind == "joint" else rows)
    y = spread * random.normal(size=spread.shape)
    cal = sureset.calibrate_regression(0 * y, y, spread=spread)
    return cal.predict(0 * y[:500], spread=spread[:500]), y[:500]


@pytest.mark.parametrize("kind", ["sets", "label sets", "intervals", "joint"])
def test_any_regions_counts_travel_without_the_calibration_and_give_the_evaluation(kind):
    regions, y = regions_and_outcomes(kind, 20_000)
    is_first = np.arange(len(y)) < 77
    sent = [pickle.dumps(count_outcomes(regions[at], y[at], None)) for at in (is_first, ~is_first)]
    assert max(map(len, sent)) < 10_000
    first, second = map(pickle.loads, sent)
    assert (first + second).evaluation().to_dict() == sureset.evaluate(regions, y).to_dict()


@pytest.mark.parametrize(("covered", "rows", "rank", "own"), [(80, 100, 91, 100), (3, 9, 18, 19)])
def test_the_verdicts_law_is_beta_binomial(covered, rows, rank, own):
    expected = stats.betabinom.cdf(covered, rows, rank, own + 1 - rank)
    assert _at_most(covered, rows, rank, own) == pytest.approx(expected)


def test_a_profile_agrees_with_evaluate():
    proba, labels = classified(np.random.default_rng(2), 900)
    cal = sureset.calibrate(proba[:400], labels[:400], by_class=True)
    profile = sureset.across_levels(cal, proba[400:], labels[400:], alphas=[0.2, 0.1])
    ev = sureset.evaluate(cal.predict(proba[400:], 0.1), labels[400:])
    assert profile.coverage[0] == ev.coverage.value
    assert profile.label_error[0, 1] == ev.by_predicted[1].singleton_error.value
    assert profile.estimated[0] == sureset.singleton_error(cal, 0.1).overall.value
