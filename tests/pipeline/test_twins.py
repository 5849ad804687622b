"""Batches for a model whose table had twins, and families that overlap."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import sureset
from sureset import ConformalClassifier
from sureset.certification.standing import LAPSED, UNLIKE
from tests.related import entities, independent, judged
from tests.simulation import assert_at_most, assert_mean_at_least

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def families(random, count):
    """Half of the second class's rows come six times, as a campaign's messages do."""
    X, y = independent(random, count)
    rows = np.repeat(np.arange(count), np.where((y == 1) & (random.random(count) < 0.5), 6, 1))
    return X[rows] + 0.01 * random.normal(size=(len(rows), 6)), y[rows]


def stands(clf, X):
    return not {LAPSED, UNLIKE} & set(clf.decide(X).reasons)


@pytest.fixture(scope="module")
def fitted():
    random = np.random.default_rng(0)
    X, y = families(random, 6000)
    known, new = np.split(random.permutation(len(y)), [len(y) * 2 // 3])
    clf = ConformalClassifier("forest", trees=20, max_error=0.05, random_state=0)
    return clf.fit(X[known], y[known]), X[new], y[new]


def test_honest_batches_keep_the_certificate_whether_or_not_they_repeat_the_table(fitted):
    (clf, like_the_table, _), random = fitted, np.random.default_rng(1)
    assert clf.decide(like_the_table).accepted.mean() > 0.5
    for rows in (100, 1000, 4000):
        assert stands(clf, like_the_table[:rows])
        assert stands(clf, families(random, rows)[0])


def test_a_batch_of_a_few_large_new_families_is_no_change_of_mix():
    random = np.random.default_rng(2)
    clf = ConformalClassifier("forest", trees=10, max_error=0.1, random_state=0)
    X, y, *_, ids = entities(random, 10, 0.01, rows=12_000)
    assert clf.fit(X, y, groups=ids).decide(independent(random, 500)[0]).accepted.any()
    assert all(stands(clf, entities(random, 10, 0.01, rows=240)[0]) for _ in range(100))


def test_the_certificate_still_lapses_when_the_mix_moves_and_after_saving(fitted, tmp_path):
    (clf, X, y), random = fitted, np.random.default_rng(3)
    sureset.save(clf, tmp_path / "model.sureset")
    clf = sureset.load(tmp_path / "model.sureset")
    assert stands(clf, X)
    assert LAPSED in clf.decide(X[(y == 0) | (random.random(len(y)) < 0.05)]).reasons


def test_twins_do_not_explain_a_batch_of_which_the_model_is_less_sure(fitted):
    clf, X = fitted[0], independent(np.random.default_rng(4), 20_000)[0]
    assert UNLIKE in set(clf.decide(X[np.abs(X[:, 0]) < 0.5]).reasons)


@pytest.mark.slow
@pytest.mark.parametrize(("each", "blur"), [(2, 0.2), (10, 0.3), (100, 0.3)])
def test_the_promises_hold_where_families_overlap(each, blur):
    random, memoriser = np.random.default_rng(5), KNeighborsClassifier(15, weights="distance")
    runs = [judged(memoriser, *entities(random, each, blur)[:4], seed) for seed in range(8)]
    false, coverage, _ = np.transpose(runs)
    assert_at_most(false > 0, 0.1)
    assert_mean_at_least(coverage, 0.9)


def test_overlapping_families_are_found_and_a_smooth_pattern_has_none():
    random, clf = np.random.default_rng(6), ConformalClassifier("forest", trees=3)
    assert clf.fit(*entities(random, 10, 0.3)[:2]).predictor_.copies > 1000
    X = random.normal(size=(1200, 3))
    assert clf.fit(X, np.sin(3 * X).prod(axis=1) > 0).predictor_.copies == 0
