"""By default, no class's threshold rests on its worst rows, and a small class is still covered."""

import numpy as np
import pandas as pd
import pytest

import sureset
from tests.simulation import assert_mean_at_least

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def with_hard_class(random, counts):
    """Scores for which the last class is much the hardest, so that one threshold would miss it."""
    labels = np.repeat(np.arange(len(counts)), counts)
    scores = random.uniform(0.5, 1.5, (len(labels), len(counts)))
    scores[np.arange(len(labels)), labels] -= np.where(labels == len(counts) - 1, -0.5, 1)
    return scores, labels


def test_one_wrong_label_in_each_class_does_not_fill_the_sets():
    random, labels = np.random.default_rng(0), np.repeat(np.arange(10), 150)
    odds = np.exp(random.normal(size=(2, 1_500, 10)) + 7 * np.eye(10)[labels])
    known, new = odds / odds.sum(axis=2, keepdims=True)
    known[::150] = np.roll(known[::150], 1, axis=1)
    cal = sureset.calibrate(known, labels, by_class="auto", alpha=0.01)
    assert np.mean(cal.predict(new, 0.01).sizes == 1) > 0.95
    strict = sureset.calibrate(known, labels, by_class=True)
    assert np.mean(strict.predict(new, 0.01).sizes == 1) < 0.5


@pytest.mark.parametrize(
    ("alpha", "rows", "missed"),
    [(0.01, 49, 0.1), (0.01, 199, 0.025), (0.1, 7, 0.25), (0.1, 29, 0.1)],
)
@pytest.mark.parametrize("smooth", [False, True])
def test_a_small_class_is_covered_as_it_is_promised(alpha, rows, missed, smooth):
    random, own, overall = np.random.default_rng(rows), [], []
    counts = np.array([40, 40, 1]) * rows
    for seed in range(80):
        known = with_hard_class(random, counts)
        scores, labels = with_hard_class(random, [2_000, 2_000, 50])
        options = {"by_class": "auto", "alpha": alpha, "smooth": smooth, "seed": seed}
        sets = sureset.calibrate_scores(*known, **options).predict(scores, alpha)
        own.append(sets._covered(labels)[labels == 2].mean())
        overall.append(sets._covered(labels).mean())
    assert sureset.evaluate(sets, labels).by_class[2].promised == pytest.approx(1 - missed)
    assert_mean_at_least(own, 1 - missed)
    assert_mean_at_least(overall, 1 - alpha)


@pytest.mark.parametrize("smallest", range(1, 14))
def test_both_promises_hold_in_any_table_when_each_row_is_the_new_one(smallest):
    """At this level a class needs nine rows, so these tables lie on both sides of the floor."""
    random = np.random.default_rng(smallest)
    scores, labels = with_hard_class(random, [20, 14, smallest])
    missed = np.zeros(3)
    for row, label in enumerate(labels):
        others = np.delete(scores, row, 0), np.delete(labels, row)
        cal = sureset.calibrate_scores(*others, classes=range(3), by_class="auto", alpha=0.2)
        missed[label] += label not in cal.predict(scores[row], 0.2)[0]
    assert missed.sum() <= 0.2 * len(labels)
    rows = np.bincount(labels)  # with fewer than seven other rows, a class is promised nothing
    assert (missed <= np.maximum(0.2 * rows, 2))[rows > 7].all()


@pytest.mark.parametrize("smallest", range(18, 22))
def test_overall_coverage_holds_at_a_stricter_level_than_the_pools_were_made_for(smallest):
    """At 90% a class needs 19 rows. The other stratum always has a class that is short."""
    scores, labels = with_hard_class(np.random.default_rng(0), [60, smallest])
    other = with_hard_class(np.random.default_rng(1), [60, 10])
    strata, missed = np.repeat([0, 1], [len(labels) - 1, 70]), 0
    for row, label in enumerate(labels):
        kept = np.delete(scores, row, 0), np.delete(labels, row)
        known = map(np.concatenate, zip(kept, other, strict=True))
        cal = sureset.calibrate_scores(*known, by_class="auto", strata=strata)
        missed += label not in cal.predict(scores[row], 0.05, strata=0)[0]
    assert missed <= 0.05 * len(labels)


def test_assurance_holds_for_the_promise_of_a_small_class():
    random, kept = np.random.default_rng(0), []
    for _ in range(300):
        cal = sureset.calibrate_scores(*with_hard_class(random, [600, 12]), by_class="auto")
        sets = cal.predict([[0.0, 1.0]], assurance=0.8)
        covered = cal.thresholds(assurance=0.8)[1] - 1  # the class's scores are uniform from 1 to 2
        kept.append(covered >= sureset.evaluate(sets, [1]).by_class[1].promised)
    assert 0.73 < np.mean(kept) < 0.87


def test_the_weaker_promise_is_stated_kept_in_a_file_and_judged(tmp_path):
    random = np.random.default_rng(1)
    known = with_hard_class(random, [2_000, 99])
    sureset.save(sureset.calibrate_scores(*known, by_class="auto", alpha=0.01), tmp_path / "cal")
    cal, (scores, labels) = sureset.load(tmp_path / "cal"), with_hard_class(random, [50_000, 300])
    assert "promised at least 95.0%" in cal._coverage(0.01).exceptions[0]
    found = sureset.evaluate(cal.predict(scores, 0.01), labels)
    assert found.by_class[1].coverage.value < 0.99
    assert "as promised (95.0%)" in repr(found)
    scores[labels == 1] += 0.25
    assert (
        sureset.evaluate(cal.predict(scores, 0.01), labels).by_class[1].verdict == "below promise"
    )


def test_a_label_that_a_stricter_level_never_rules_out_is_said_to_be_so():
    proba = np.random.default_rng(0).random((100, 2))
    truth = np.column_stack([np.arange(100) < 40, np.arange(100) % 2 == 0])
    cal = sureset.calibrate_multilabel(proba, truth, labels=["a", "b"])
    assert "That answer is never ruled out." in cal._coverage(0.01).exceptions[0]


def test_the_monitor_holds_a_small_class_to_its_own_promise():
    random = np.random.default_rng(2)

    def rows(counts, shift=0.0):
        labels = random.permutation(np.repeat([0, 1], counts))
        rare = np.where(labels, random.uniform(0.2 - shift, 0.7 - shift, len(labels)), 0.0)
        rare = np.where(labels, rare, random.uniform(0, 0.01, len(labels)))
        return np.column_stack([1 - rare, rare]), labels

    cal = sureset.calibrate(*rows([3_000, 49]), by_class="auto", alpha=0.01)
    assert cal.thresholds(0.01)[1] < 0.8
    findings = []
    for shift in (0.0, 0.15):
        monitor = sureset.Monitor(cal, alpha=0.01)
        monitor.update(*rows([30_000, 490], shift))
        findings.append(" ".join(repr(monitor.status()).split()))
    assert "coverage is below" not in findings[0]
    assert "coverage is below 90.0% for the class 1" in findings[1]


def test_a_good_model_of_two_classes_has_no_empty_sets():
    random = np.random.default_rng(3)
    X = pd.DataFrame(random.normal(size=(1_600, 2)), columns=["a", "b"])
    y = np.where(X["a"] + 0.1 * random.normal(size=1_600) > 0, "yes", "no")
    model = sureset.ConformalClassifier("forest", trees=30).fit(X[:800], y[:800])
    found = sureset.evaluate(model.predict_set(X[800:]), y[800:])
    assert found.empty_rate.value == 0
    assert found.coverage.value > 0.9
