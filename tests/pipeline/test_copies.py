import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import sureset
from sureset import ConformalClassifier, ConformalRegressor, SuresetWarning
from tests.simulation import assert_at_most, assert_mean_at_least

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def noisy(random, rows, base=0.0):
    X = random.normal(size=(rows, 4))
    return X, (2.5 * X[:, 0] + base + random.logistic(size=rows) > 0).astype(int)


def twice(random, y):
    return np.tile(np.arange(len(y)), 2)


def oversampled(random, y):
    rare = np.flatnonzero(y == 1)
    return np.r_[np.arange(len(y)), random.choice(rare, len(y) - 2 * len(rare))]


def joined(random, y):
    return np.repeat(np.arange(len(y)), random.integers(1, 5, len(y)))


@pytest.mark.parametrize("copied", [twice, oversampled, joined])
def test_the_promises_hold_on_a_table_with_copies(copied):
    random, coverage, broken = np.random.default_rng(0), [], []
    new, truth = noisy(random, 4000, base=-2)
    for seed in range(15):
        X, y = noisy(random, 900, base=-2)
        rows = random.permutation(copied(random, y))
        memoriser = KNeighborsClassifier(15, weights="distance")
        clf = ConformalClassifier(memoriser, max_error=0.05, random_state=seed)
        clf.fit(X[rows], y[rows])
        assert clf.predictor_.copies == len(rows) - len(y)
        evaluation = sureset.evaluate(clf.predict_set(new), truth)
        coverage.append(evaluation.by_class[1].coverage.value)
        broken.append(clf.policy_.evaluate(clf.decide(new), truth).error.value > 0.05)
    assert_mean_at_least(coverage, 0.9)
    assert_at_most(broken, 0.1)


@pytest.mark.parametrize("method", ["split", "cv", "oob"])
def test_copies_are_counted_aloud_in_regression_too(method):
    random = np.random.default_rng(1)
    X = random.normal(size=(2400, 3))
    y, rows = X[:, 0] + random.normal(size=2400), np.tile(np.arange(400), 2)
    model = ConformalRegressor("forest", trees=30, method=method, folds=3)
    with pytest.warns(
        SuresetWarning, match="400 of the labelled rows look like exact or near copies"
    ):
        model.fit(X[rows], y[rows])
    assert sureset.evaluate(model.predict_interval(X[400:]), y[400:]).verdict == "as promised"


def few_categories(random, rows, noise):
    town, plan = random.zipf(1.5, rows) % 30, random.integers(4, size=rows)
    X = pd.DataFrame({"town": town, "postcode": 7 * town, "county": town // 3, "plan": plan})
    y = ((town + plan) % 2 == 0) ^ (random.random(rows) < noise)
    return X.astype(str).add("x"), y


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("rows", [400, 4000])
def test_a_table_of_a_few_categories_loses_nothing(rows, noise):
    X, y = few_categories(np.random.default_rng(2), rows, noise)
    clf = ConformalClassifier("forest", trees=5).fit(X, y)
    assert (clf.predictor_.copies, len(clf.calibration_.labels)) == (0, rows // 4)


def test_a_table_of_a_few_categories_that_comes_twice_counts_once():
    X, y = few_categories(np.random.default_rng(3), 1000, 0.2)
    clf = ConformalClassifier("forest", trees=5).fit(pd.concat([X, X]), np.tile(y, 2))
    assert (clf.predictor_.copies, len(clf.calibration_.labels)) == (1000, 250)


def test_repeated_features_with_their_own_outcomes_are_no_copies():
    random = np.random.default_rng(4)
    products = random.normal(size=(500, 3))[random.integers(500, size=2000)]
    y = products[:, 0] + random.logistic(size=2000) > 0
    assert ConformalClassifier("forest", trees=5).fit(products, y).predictor_.copies == 0


def test_classes_of_about_three_rows_are_covered_as_promised():
    """A stratified split would keep each calibration row's classmates in training."""
    random, coverage = np.random.default_rng(5), []
    centres = random.normal(size=(402, 6)) * 10
    for seed in range(15):
        y = np.where(
            random.random(5000) < 0.42, random.integers(2, 402, 5000), random.integers(2, size=5000)
        )
        X = centres[y] + random.normal(size=(5000, 6))
        clf = ConformalClassifier(
            KNeighborsClassifier(1), nonconformity="hinge", by_class=False, random_state=seed
        ).fit(X[:2400], y[:2400])
        known = np.isin(y[2400:], clf.classes_)
        sets = clf.predict_set(X[2400:][known])
        coverage.append(sureset.evaluate(sets, y[2400:][known]).coverage.value)
    assert_mean_at_least(coverage, 0.9)


def test_with_groups_the_certificate_is_about_rows():
    """One household in twenty has thirty noisy rows, and the others one clean row."""

    def households(count):
        sizes = np.where(random.random(count) < 0.05, 30, 1)
        groups = np.repeat(np.arange(count), sizes)
        x = random.normal(size=(len(groups), 1))
        is_noisy = (sizes[groups] > 1) & (random.random(len(groups)) < 0.22)
        return x, (x[:, 0] > 0) ^ is_noisy, groups

    random, broken, coverage = np.random.default_rng(6), [], []
    new, truth, _ = households(8000)
    for seed in range(15):
        X, y, groups = households(2500)
        clf = ConformalClassifier(KNeighborsClassifier(60), max_error=0.05, random_state=seed)
        clf.fit(X, y, groups=groups)
        broken.append(clf.policy_.evaluate(clf.decide(new), truth).error.value > 0.05)
        coverage.append(sureset.evaluate(clf.predict_set(new), truth).coverage.value)
    assert_at_most(broken, 0.1)
    assert_mean_at_least(coverage, 0.9)


def test_a_group_for_each_row_makes_every_row_count():
    X, y = noisy(np.random.default_rng(7), 200)
    clf = ConformalClassifier("forest", trees=5)
    assert clf.fit(np.r_[X, X], np.r_[y, y], groups=np.arange(400)).predictor_.copies == 0


def test_two_exports_of_the_same_rows_are_copies_although_their_dates_differ():
    X, y = noisy(np.random.default_rng(8), 500)
    exports = [pd.DataFrame(X).add_prefix("x").assign(export=name) for name in ("May", "June")]
    clf, both = ConformalClassifier("forest", trees=5), pd.concat(exports)
    assert clf.fit(both, np.r_[y, y]).predictor_.copies == 500
    # The same customers with new outcomes are new evidence.
    assert clf.fit(both, np.r_[y, np.random.default_rng(9).permutation(y)]).predictor_.copies == 0
