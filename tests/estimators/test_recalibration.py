import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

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
