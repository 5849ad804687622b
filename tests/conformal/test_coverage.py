"""Seeded simulations of the promises. Each trial calibrates afresh, so trials are independent."""

import numpy as np
import pytest

import sureset
from sureset.scores.base import BY_NAME
from tests.simulation import assert_at_least, assert_exactly, classified

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
CLASSES = range(3)


def covered(random, rows=20, alpha=0.2, digits=1, **options):
    """Whether a fresh calibration covers one fresh row."""
    proba, labels = classified(random, rows + 1, digits=digits)
    cal = sureset.calibrate(proba[1:], labels[1:], classes=CLASSES, seed=1, **options)
    draws = {"row_ids": random.integers(2**60, size=1)} if options.get("smooth") else {}
    return cal.predict(proba[0], alpha, **draws).mask[0, labels[0]]


@pytest.mark.parametrize("name", BY_NAME)
def test_every_score_covers_despite_ties(name):
    random = np.random.default_rng(0)
    assert_at_least([covered(random, 8, nonconformity=name) for _ in range(500)], 0.8)


def test_plain_coverage_is_no_more_than_it_must_be():
    random = np.random.default_rng(1)
    assert_exactly([covered(random, 10, digits=None) for _ in range(3000)], 9 / 11)


@pytest.mark.parametrize("name", ["hinge", "rank"])
def test_smoothed_coverage_is_exact(name):
    random = np.random.default_rng(2)
    hits = []
    for seed in range(2500):
        proba, labels = classified(random, 7, digits=1)
        cal = sureset.calibrate(
            proba[1:], labels[1:], classes=CLASSES, nonconformity=name, smooth=True, seed=seed
        )
        hits.append(cal.predict(proba[0], 0.2, row_ids=[0]).mask[0, labels[0]])
    assert_exactly(hits, 0.8)


@pytest.mark.parametrize("by_class", [True, "auto"])
def test_a_rare_class_is_covered_only_by_class(by_class):
    random, hits = np.random.default_rng(3), {by_class: [], False: []}
    for _ in range(400):
        proba, labels = classified(random, 600, prior=[20, 10, 1])
        rare = 300 + np.flatnonzero(labels[300:] == 2)[0]
        for rule, found in hits.items():
            cal = sureset.calibrate(proba[:300], labels[:300], by_class=rule, alpha=0.2)
            found.append(cal.predict(proba[rare], 0.2).mask[0, 2])
    assert_at_least(hits[by_class], 0.8)
    assert np.mean(hits[False]) < 0.6


def test_a_hard_stratum_is_covered_only_by_stratum():
    random, own, shared = np.random.default_rng(4), [], []
    for _ in range(400):
        easy, hard = classified(random, 80, sharpness=5), classified(random, 21, sharpness=0.3)
        proba, labels = np.vstack([easy[0], hard[0][1:]]), np.append(easy[1], hard[1][1:])
        cal = sureset.calibrate(proba, labels, strata=["easy"] * 80 + ["hard"] * 20)
        own.append(cal.predict(hard[0][0], 0.2, strata="hard").mask[0, hard[1][0]])
        shared.append(sureset.calibrate(proba, labels).predict(hard[0][0], 0.2).mask[0, hard[1][0]])
    assert_at_least(own, 0.8)
    assert np.mean(shared) < 0.65


def test_clustered_classes_are_covered():
    random, hits = np.random.default_rng(5), []
    for _ in range(150):
        proba, labels = classified(random, 601, 30)
        cal = sureset.calibrate(
            proba[1:], labels[1:], classes=range(30), by_class="clustered", alpha=0.2
        )
        hits.append(cal.predict(proba[0], 0.2).mask[0, labels[0]])
    assert_at_least(hits, 0.8)


def test_assurance_makes_coverage_hold_for_the_calibration_at_hand():
    random, assured, plain = np.random.default_rng(6), [], []
    for _ in range(600):
        uniform = random.random((100, 2))  # a threshold on uniform scores is its own coverage
        cal = sureset.calibrate_scores(uniform, [0] * 100, classes=[0, 1])
        assured.append(cal.thresholds(0.1, assurance=0.9)[0] >= 0.9)
        plain.append(cal.thresholds(0.1)[0] >= 0.9)
    assert_at_least(assured, 0.9)
    assert np.mean(plain) < 0.7


@pytest.mark.parametrize(("classes", "by_class"), [(2, True), (2, False), (5, True), (5, False)])
def test_singleton_errors_intervals_hold_the_truth(classes, by_class):
    random, overall, of_label = np.random.default_rng(7), [], []
    population, _ = classified(random, 40_000, classes)
    for _ in range(200):
        cal = sureset.calibrate(*classified(random, 300, classes), by_class=by_class)
        error, lone = sureset.singleton_error(cal, 0.1), cal.predict(population, 0.1).lone_columns
        wrong = 1 - population[np.arange(len(lone)), lone]
        for rate, rows, hits in (
            (error.overall, lone >= 0, overall),
            (error.by_predicted[0], lone == 0, of_label),
        ):
            if rate.rows and rows.any():
                hits.append(rate.low <= wrong[rows].mean() <= rate.high)
    assert_at_least(overall, 0.95)
    assert_at_least(of_label, 0.95)


def test_the_verdict_spares_sound_predictors_and_condemns_broken_ones():
    random, verdicts, strict = np.random.default_rng(8), [], []
    for _ in range(200):
        cal = sureset.calibrate(*classified(random, 150), by_class=True)
        proba, labels = classified(random, 10_000)
        evaluation = sureset.evaluate(cal.predict(proba), labels)
        verdicts.append(evaluation.verdict == "as promised")
        strict.append(evaluation.compliance == "compliant")
    assert_at_least(verdicts, 0.99)
    assert np.mean(strict) < 0.9
    assert sureset.evaluate(cal.predict(proba), labels[::-1]).verdict == "below promise"
