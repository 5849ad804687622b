"""Classes with few calibration rows, and very many classes."""

import numpy as np
import pytest

import sureset
from tests.simulation import assert_at_least, assert_mean_at_least, classified

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def long_tail(random, rows, rare=60):
    """Three easy classes, and rare ones that hold 15% of the rows and that the model finds hard."""
    labels = random.choice(3 + rare, rows, p=[0.85 / 3] * 3 + [0.15 / rare] * rare)
    scores = random.uniform(0.5, 1.5, (rows, 3 + rare))
    scores[np.arange(rows), labels] -= np.where(labels < 3, 1, 0.2)
    return scores, labels


@pytest.mark.parametrize(("rows", "rare"), [(400, 60), (40, 1)])
@pytest.mark.parametrize("by_class", ["auto", "clustered"])
def test_rare_classes_do_not_pull_overall_coverage_down(rows, rare, by_class):
    random, overall, first = np.random.default_rng(0), [], []
    for _ in range(150 if by_class == "auto" else 20):
        options = {"classes": range(3 + rare), "by_class": by_class}
        cal = sureset.calibrate_scores(*long_tail(random, rows, rare), **options)
        scores, labels = long_tail(random, 500, rare)
        covered = cal.predict(scores)._covered(labels)
        overall.append(covered.mean())
        first.append(covered[labels == 0].mean())
    assert_mean_at_least(overall, 0.9)
    assert np.mean(first) > 0.9


@pytest.mark.parametrize("seed", range(20))
def test_no_table_loses_more_than_alpha_of_its_rows_when_each_is_the_new_one(seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(range(3), [24, 9, random.integers(3, 7)])
    scores = random.random((len(labels), 3)) + (labels == 2)[:, None]
    missed = 0
    for row, label in enumerate(labels):
        others = np.delete(scores, row, 0), np.delete(labels, row)
        cal = sureset.calibrate_scores(*others, by_class="auto", alpha=0.2)
        missed += label not in cal.predict(scores[row], 0.2)[0]
    assert missed <= 0.2 * len(labels)


@pytest.mark.parametrize("smooth", [False, True])
def test_sets_and_p_values_agree_where_the_overall_threshold_is_a_floor(smooth):
    scores, labels = long_tail(np.random.default_rng(1), 600)
    options = {"strata": np.arange(600) % 2, "by_class": "auto", "smooth": smooth}
    cal = sureset.calibrate_scores(scores, labels, classes=range(63), **options)
    new = {"strata": np.arange(600) % 2, "row_ids": range(600)}
    assert np.array_equal(cal.predict(scores, **new).mask, cal.p_values(scores, **new) > 0.1)


@pytest.mark.parametrize("each", [9, 10, 19, 29])
def test_singleton_error_is_unbiased_at_awkward_class_sizes(each):
    random = np.random.default_rng(each)

    def rows(count):
        labels = np.repeat(np.arange(40), count)
        logits = random.normal(size=(len(labels), 40)) + 3.5 * np.eye(40)[labels]
        return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True), labels

    new, estimates, truths = rows(300), [], []
    for _ in range(60):
        cal = sureset.calibrate(*rows(each), by_class="auto")
        sets = cal.predict(new[0])
        estimates.append(sureset.singleton_error(cal).overall)
        truths.append(1 - sets._covered(new[1])[sets.sizes == 1].mean())
    assert np.mean([rate.value for rate in estimates]) == pytest.approx(np.mean(truths), rel=0.2)
    assert_at_least([r.low <= t <= r.high for r, t in zip(estimates, truths, strict=True)], 0.95)


def test_a_file_keeps_only_the_largest_of_very_many_probabilities(tmp_path):
    proba, labels = classified(np.random.default_rng(2), 1_500, 2_000, sharpness=9)
    cal = sureset.calibrate(proba[:1_000], labels[:1_000], classes=range(2_000))
    sureset.save(cal, tmp_path / "bare")
    assert (tmp_path / "bare").stat().st_size < cal.proba.nbytes / 10
    sureset.save(sureset.certify(cal, 0.3, per_class=False), tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < cal.proba.nbytes / 5
    loaded = sureset.load(tmp_path / "model").calibration
    assert np.array_equal(loaded.p_values(proba[1_000:]), cal.p_values(proba[1_000:]))
    assert sureset.singleton_error(loaded).to_dict() == sureset.singleton_error(cal).to_dict()


def test_a_row_for_review_has_a_shortlist_even_where_its_set_is_empty():
    proba, labels = classified(np.random.default_rng(3), 3_000, 20, sharpness=25)
    sets = sureset.calibrate(proba[:1_000], labels[:1_000], classes=range(20)).predict(proba)
    assert 0.05 < np.mean(sets.sizes == 0) < 0.2
    held = []
    for own, shortlist, top, label in zip(sets, sets.shortlists(), sets.top, labels, strict=True):
        assert (shortlist is None) == (len(own) == 1)
        if shortlist:
            assert shortlist[0] == top
            assert set(own) <= set(shortlist)
            held.append(label in shortlist)
    assert np.mean(held) > 0.97
