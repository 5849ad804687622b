import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import sureset
from sureset import ConformalClassifier, ConformalRegressor, InputError
from tests.simulation import assert_at_most, assert_mean_at_least

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def month(random, rows, noise=1.0):
    X = random.normal(size=(rows, 2))
    return X, (4 * X[:, 0] + noise * random.logistic(size=rows) > 0).astype(int)


def fitted(random, estimator=None, max_error=0.05, **options):
    return ConformalClassifier(estimator, max_error=max_error, **options).fit(*month(random, 2000))


def test_a_new_rule_keeps_the_promise_after_drift_with_the_same_model(tmp_path):
    random = np.random.default_rng(0)
    sureset.save(fitted(random, max_error=0.1), tmp_path / "model")
    clf, (new, truth) = sureset.load(tmp_path / "model"), month(random, 8000, noise=2)
    proba = clf.predict_proba(new)
    assert clf.policy_.evaluate(clf.decide(new), truth).verdict == "below promise"
    clf.recalibrate(*month(random, 3000, noise=2))
    assert np.array_equal(clf.predict_proba(new), proba)
    assert clf.policy_.evaluate(clf.decide(new), truth).verdict == "as promised"
    assert sureset.evaluate(clf.predict_set(new), truth).verdict == "as promised"


def test_intervals_widen_with_the_noise():
    random = np.random.default_rng(1)
    X = random.normal(size=(4000, 2))
    y = X[:, 0] + random.normal(size=4000) * np.where(np.arange(4000) < 1000, 1, 3)
    model = ConformalRegressor().fit(X[:1000], y[:1000]).recalibrate(X[1000:2000], y[1000:2000])
    assert sureset.evaluate(model.predict_interval(X[2000:]), y[2000:]).verdict == "as promised"


def test_labels_that_the_old_rule_chose_do_not_bias_the_new_one():
    random, coverage, sizes, broken = np.random.default_rng(2), [], [], []
    new, truth = month(random, 20_000, noise=1.5)
    fair = fitted(random, LogisticRegression()).recalibrate(*month(random, 20_000, noise=1.5))
    for seed in range(25):
        clf, (X, y) = (
            fitted(random, LogisticRegression(), random_state=seed),
            month(random, 6000, 1.5),
        )
        is_known = ~clf.decide(X).accepted | (random.random(6000) < 0.15)
        sets = clf.recalibrate(X, np.where(is_known, y, None)).predict_set(new)
        coverage.append(sureset.evaluate(sets, truth).coverage.value)
        sizes.append(sets.sizes.mean())
        broken.append(clf.policy_.evaluate(clf.decide(new), truth).error.value > 0.05)
    assert_mean_at_least(coverage, 0.9)
    assert_at_most(broken, 0.1)
    assert np.mean(sizes) == pytest.approx(fair.predict_set(new).sizes.mean(), abs=0.03)


def test_rows_that_cannot_stand_for_the_batch_are_refused():
    random = np.random.default_rng(3)
    X, y = month(random, 2000)
    clf = ConformalClassifier(max_error=0.05).fit(X, y)
    with pytest.raises(InputError, match="already used to fit"):
        clf.recalibrate(X, y)
    X, y = month(random, 4000)
    reviewed = ~clf.decide(X).accepted
    with pytest.raises(InputError, match="--audit"):
        clf.recalibrate(X, np.where(reviewed, y, None))
    chosen = reviewed | (random.random(4000) < 0.02)
    with pytest.raises(InputError, match="whole batch"):
        clf.recalibrate(X[chosen], y[chosen])


def test_strata_and_groups_are_not_dropped_in_silence(tmp_path):
    random = np.random.default_rng(4)
    (X, y), (new, truth), pairs = month(random, 400), month(random, 400), np.arange(400) // 2
    clf = ConformalClassifier("forest", trees=5).fit(X, y, groups=pairs, strata=pairs % 2)
    sureset.save(clf, tmp_path / "model")
    clf = sureset.load(tmp_path / "model")
    with pytest.raises(InputError, match="strata="):
        clf.recalibrate(new, truth, groups=pairs)
    with pytest.raises(InputError, match="groups="):
        clf.recalibrate(new, truth, strata=pairs % 2)
    clf.recalibrate(new, truth, groups=pairs, strata=pairs % 2)
    assert (clf.calibration_.stratum_names, len(clf.calibration_.labels)) == ((0, 1), 200)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_training_rows_of_your_own_estimator_are_refused(is_frozen):
    random = np.random.default_rng(5)
    X, y = month(random, 600, noise=3)
    if is_frozen:
        frozen = FrozenEstimator(DecisionTreeClassifier(random_state=0).fit(X, y))
        clf = ConformalClassifier(frozen).fit(*month(random, 500, noise=3))
    else:
        clf = ConformalClassifier(LogisticRegression()).fit(X, y)
    with pytest.raises(InputError, match="already used to fit"):
        clf.recalibrate(X, y)
    assert len(clf.recalibrate(*month(random, 300)).calibration_.labels) == 300


def test_rows_that_were_too_late_for_the_old_rule_can_make_a_new_one():
    random = np.random.default_rng(6)
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=900), "x": random.random(900)})
    y = np.minimum(np.arange(900), 600) / 10 + random.normal(size=900)
    model = ConformalRegressor("forest", trees=10, tolerance=8, max_error=0.1).fit(X[:600], y[:600])
    assert not model.decide(X[600:]).accepted.any()
    assert model.recalibrate(X[600:], y[600:]).decide(X[600:]).accepted.mean() > 0.9


@pytest.mark.parametrize("rows", [300, 900])
@pytest.mark.parametrize("name", ["y", "groups", "strata"])
def test_columns_of_another_length_are_refused(name, rows):
    random = np.random.default_rng(5)
    (X, y), (new, truth), pairs = month(random, 400), month(random, 400), np.arange(400) // 2
    given = {"y": truth, "groups": pairs, "strata": pairs % 2}
    clf = ConformalClassifier(LogisticRegression()).fit(X, y, groups=pairs, strata=pairs % 2)
    with pytest.raises(InputError, match=f"{name} has {rows} rows but X has 400"):
        clf.recalibrate(new, **given | {name: np.resize(given[name], rows)})
