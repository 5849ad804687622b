"""Other limits with no training give the rule that a fresh fit would."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import sureset
from sureset import ConformalClassifier, ConformalRegressor

SMALL = {"trees": 15, "calibration_size": 0.4}


def table(task, rows=1500, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    merit = 4 * X[:, :2] + random.logistic(size=(rows, 2))
    targets = {
        "two": merit[:, 0] > 1,
        "three": np.digitize(merit[:, 0], [-2, 2]),
        "labels": (merit > 0) * 1,
        "values": merit[:, 0],
    }
    return X, targets[task]


def estimator(task, **limits):
    if task == "values":
        return ConformalRegressor("forest", **SMALL, **limits)
    return ConformalClassifier(None if task == "labels" else "forest", **SMALL, **limits)


def promises(policy):
    return [one.certificates for one in getattr(policy, "policies", [policy])]


@pytest.mark.parametrize("task", ["two", "three", "labels", "values"])
def test_a_saved_model_with_no_limit_gets_a_fresh_fits_rule(task, tmp_path):
    X, y = table(task)
    limits = {"max_error": 0.1} | ({"cutoff": 0.0} if task == "values" else {})
    fresh = estimator(task, **limits).fit(X, y)
    sureset.save(estimator(task).fit(X, y), tmp_path / "model")
    model = sureset.load(tmp_path / "model")
    assert model.recertify(**limits) is model
    assert promises(model.policy_) == promises(fresh.policy_)
    assert model.model_id_ == fresh.model_id_
    assert model.limits_.automated == fresh.limits_.automated
    assert model.limits_.automated[0.2] > 0.3
    assert [step.step for step in model.predictor_.history] == ["fit", "recertify"]

    model.recertify(max_review=0.3)
    assert (model.max_error, model.max_review) == (None, 0.3)
    new = table(task, seed=1)[0]
    parts = getattr(model.policy_, "policies", [model.policy_])
    assert all(0.7 <= part.automated.value < 0.8 for part in parts)
    assert len(model.decide(new)) == len(new)


def test_certify_does_as_well_as_the_fit_from_its_calibration_alone():
    clf = pickle.loads(pickle.dumps(estimator("two", max_error=0.1).fit(*table("two"))))
    again = sureset.certify(clf.calibration_, 0.1, eligible=clf.policy_.eligible)
    assert again.certificates == clf.policy_.certificates
    assert again.automated.value > 0.3
    assert np.array_equal(again.guide.counts, clf.policy_.guide.counts)


def test_fresh_rows_keep_the_tuning_rows_of_a_model_with_no_limit():
    clf = estimator("two").fit(*table("two"))
    clf.recalibrate(*table("two", 700, seed=1)).recertify(max_error=0.1)
    assert clf.policy_.guide is not None
    assert len(clf.policy_.eligible) == 700


@pytest.mark.parametrize("has_text", [False, True])
def test_your_own_estimator_gets_a_rule_and_then_fresh_rows(has_text):
    def rows(seed):
        X, y = table("two", seed=seed)
        X = pd.DataFrame(X, columns=["a", "b", "c"])
        return X.assign(kind=np.where(X["c"] > 0, "p", "q")) if has_text else X, y

    own = make_pipeline(make_column_transformer(("passthrough", ["a"])), LogisticRegression())
    clf = ConformalClassifier(own).fit(*rows(0)).recertify(max_error=0.1)
    assert clf.decide(rows(1)[0]).accepted.mean() > 0.5
    assert clf.recalibrate(*rows(2)).decide(rows(1)[0]).accepted.mean() > 0.5


def test_what_cannot_be_certified_is_refused():
    X, y = table("two", 400)
    with pytest.raises(sureset.InputError, match="no limit to certify"):
        estimator("two").fit(X, y).recertify()
    crossed = estimator("two", method="oob").fit(X, y)
    assert crossed.limits_ is None
    with pytest.raises(sureset.InputError, match="Only split calibration"):
        crossed.recertify(max_error=0.1)
    assert crossed.max_error is None
    with pytest.raises(sureset.InputError, match="tolerance"):
        estimator("values").fit(*table("values", 400)).recertify(max_error=0.1)


def test_data_that_changes_with_time_needs_a_fit_for_other_limits():
    X, y = table("two")
    y[1100:] = ~y[1100:]
    with pytest.warns(sureset.SuresetWarning):
        clf = estimator("two").fit(X, y, time=np.arange(len(y)))
    assert clf.limits_ is None
    with pytest.raises(sureset.InputError, match="failed on later rows"):
        clf.recertify(max_error=0.1)
