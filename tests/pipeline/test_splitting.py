import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

import sureset
from sureset.pipeline.fitting.splitting import DuplicateGroups, Units
from tests.simulation import assert_exactly, assert_mean_at_least, classified

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


@given(st.integers(0, 2**32), st.integers(4, 200), st.floats(0.05, 0.95))
def test_a_balanced_split_keeps_classes_in_step(seed, rows, share):
    random = np.random.default_rng(seed)
    labels = random.integers(4, size=rows)
    split = Units.of(np.arange(rows), DuplicateGroups(), random, labels).hold_out(share)
    assert sorted([*split.training, *split.held_out]) == list(range(rows))
    held = np.bincount(labels[split.held_out], minlength=4)
    assert (abs(held - np.bincount(labels, minlength=4) * held.sum() / rows) < 1 + 1e-9).all()


@given(st.integers(0, 2**32))
def test_no_group_is_on_both_sides_and_none_calibrates_twice(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(20, size=90)
    units = Units.of(np.arange(90), DuplicateGroups(groups), random)
    folds = list(units.folds(4))
    for split in (units.hold_out(0.3), *folds):
        held = groups[split.held_out]
        assert 0 < len(set(held)) == len(held)
        assert not np.isin(groups[split.training], held).any()
    left_out = np.concatenate([np.setdiff1d(np.arange(90), fold.training) for fold in folds])
    assert sorted(left_out) == list(range(90))


def test_a_row_of_a_large_group_is_held_out_as_often_as_any():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(42), [10, 10] + [1] * 40)
    held = [
        Units.of(np.arange(60), DuplicateGroups(groups), random).hold_out(0.25).held_out
        for _ in range(1000)
    ]
    assert_exactly([random.choice(rows) < 20 for rows in held], 20 / 60)


def test_the_only_row_of_a_class_is_held_out_as_often_as_any():
    random, labels = np.random.default_rng(0), np.array([0] * 15 + [1])
    splits = (
        Units.of(np.arange(16), DuplicateGroups(), random, labels).hold_out(0.25)
        for _ in range(1000)
    )
    assert_exactly([15 in split.held_out for split in splits], 0.25)


def households(random, count):
    """Five near-copies of each household, which all share its label."""
    proba, labels = classified(random, count, sharpness=1)
    copies = np.repeat(np.arange(count), 5)
    return proba[copies] + random.normal(0, 1e-4, (5 * count, 3)), labels[copies], copies


@pytest.mark.parametrize("method", ["split", "cv"])
def test_coverage_holds_on_new_groups_unless_rows_are_said_to_stand_alone(method):
    random, grouped, ungrouped = np.random.default_rng(1), [], []
    for seed in range(25):
        (X, y, groups), (new, truth, _) = households(random, 120), households(random, 100)
        for given_groups, found in ((groups, grouped), (np.arange(len(y)), ungrouped)):
            clf = sureset.ConformalClassifier(
                KNeighborsClassifier(20, weights="distance"),
                nonconformity="hinge",
                method=method,
                random_state=seed,
            ).fit(X, y, groups=given_groups)
            found.append(sureset.evaluate(clf.predict_set(new), truth).coverage.value)
    assert_mean_at_least(grouped, 0.9)
    assert np.mean(ungrouped) < 0.5


def test_out_of_bag_refuses_groups():
    X, y, groups = households(np.random.default_rng(2), 30)
    with pytest.raises(sureset.InputError, match="can't keep groups"):
        sureset.ConformalClassifier(method="oob").fit(X, y, groups=groups)


@pytest.mark.slow
@pytest.mark.parametrize("by_class", [False, "auto", "clustered"])
@pytest.mark.parametrize("method", ["split", "cv", "oob"])
def test_the_whole_fit_covers_with_tuning(method, by_class):
    random, overall, last_class = np.random.default_rng(3), [], []
    for seed in range(40):
        X, y = classified(random, 2400, 4, prior=[4, 3, 2, 1])
        clf = sureset.ConformalClassifier(
            method=method, by_class=by_class, trees=40, folds=3, random_state=seed
        ).fit(X[:400], y[:400])
        evaluation = sureset.evaluate(clf.predict_set(X[400:]), y[400:])
        overall.append(evaluation.coverage.value)
        last_class.append(evaluation.by_class[3].coverage.value)
    assert_mean_at_least(overall, 0.9)
    if by_class == "auto":
        assert_mean_at_least(last_class, 0.9)
