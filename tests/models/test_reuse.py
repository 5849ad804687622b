import warnings

import numpy as np
import pytest
from sklearn import ensemble, neighbors, svm, tree
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sureset import ConformalClassifier, ConformalRegressor, InputError, SuresetWarning

GIVEN_AWAY = [
    ensemble.RandomForestClassifier(20, random_state=0),
    make_pipeline(StandardScaler(), ensemble.ExtraTreesClassifier(20, random_state=0)),
    tree.DecisionTreeClassifier(random_state=0),
    neighbors.KNeighborsClassifier(3),
    ensemble.HistGradientBoostingClassifier(min_samples_leaf=3, max_iter=40),
    ensemble.RandomForestRegressor(20, random_state=0),
    ensemble.GradientBoostingRegressor(max_depth=6, n_estimators=20),
    ensemble.HistGradientBoostingRegressor(max_iter=30),
    neighbors.KNeighborsRegressor(2),
    svm.SVR(),
]


def halves(model, noise=1.0):
    random = np.random.default_rng(0)
    X = random.normal(size=(1200, 5))
    y = 2 * X[:, 0] + noise * random.normal(size=1200)
    y = y > 0 if hasattr(model, "predict_proba") else y
    wrapper = ConformalClassifier if hasattr(model, "predict_proba") else ConformalRegressor
    return wrapper(FrozenEstimator(model.fit(X[:600], y[:600]))), X, y


@pytest.mark.parametrize("model", GIVEN_AWAY, ids=lambda model: type(model).__name__)
def test_training_rows_are_refused_and_as_many_new_rows_are_not(model):
    wrapper, X, y = halves(model)
    with pytest.raises(InputError, match="already used to fit"):
        wrapper.fit(X[:600], y[:600])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SuresetWarning)
        assert wrapper.fit(X[600:], y[600:]).calibration_


def test_a_model_that_keeps_no_count_gets_a_warning():
    wrapper, X, y = halves(LinearRegression())
    with pytest.warns(SuresetWarning, match="may have been trained on these rows"):
        wrapper.fit(X[:600], y[:600])
    wrapper.fit(X[600:], y[600:])


@pytest.mark.parametrize(
    "model", [LogisticRegression(C=1e4), ensemble.RandomForestClassifier(20, random_state=0)]
)
def test_an_honest_and_very_good_model_runs_without_a_word(model):
    wrapper, X, y = halves(model, noise=0.05)
    assert wrapper.fit(X[600:], y[600:]).score(X[600:], y[600:]) > 0.97


@pytest.mark.filterwarnings("ignore:The most probable label is right")
@pytest.mark.parametrize("model", [ensemble.RandomForestClassifier, ensemble.RandomForestRegressor])
def test_some_of_a_forests_training_rows_get_a_warning(model):
    wrapper, X, y = halves(model(30, random_state=0), noise=2)
    with pytest.warns(SuresetWarning, match="may have been trained on these rows"):
        wrapper.fit(X[:300], y[:300])
    wrapper.fit(X[600:900], y[600:900])
