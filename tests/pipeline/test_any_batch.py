"""What holds for the built-in models holds around the user's own, and for every task."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sureset
from sureset import ConformalClassifier, ConformalRegressor, InputError, SuresetWarning


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(600, 2)), np.arange(600) + 1000, ["a", "b"])
    return X, X.a.to_numpy() + random.normal(size=600) / 2


def test_an_empty_batch_around_your_own_estimator(table):
    X, y = table
    clf = ConformalClassifier(LogisticRegression(), max_error=0.2).fit(X, y > 0)
    assert len(clf.predict_set(X[:0])) == len(clf.decide(X[:0]).to_frame()) == 0
    assert len(ConformalRegressor(Ridge()).fit(X, y).predict_interval(X[:0])) == 0


@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
@pytest.mark.parametrize("slope", [0, 0.02])
def test_your_own_estimator_is_tested_along_its_dates_without_a_rule(table, slope):
    X, y = table
    X = X.assign(day=pd.date_range("2020-01-01", periods=600))
    own = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), Ridge())
    model = ConformalRegressor(own).fit(X, y + slope * np.arange(600))
    assert model.backtest_.holds == (not slope)
    if slope:
        with pytest.warns(SuresetWarning, match="no promise of coverage"):
            model.predict_interval(X.assign(day=pd.Timestamp("2030-01-01")))


def test_sets_of_several_labels_have_the_index_of_their_rows(table):
    X, y = table
    clf = ConformalClassifier(trees=5).fit(X, np.c_[y > 0, X.b > 0].astype(int))
    assert clf.predict_set(X[::-1]).to_frame().index.equals(X.index[::-1])


def test_weights_that_would_be_ignored_are_refused(table):
    X, y = table
    model = ConformalRegressor(Ridge()).fit(X, np.c_[y, -y])
    with pytest.raises(InputError, match="no weights"):
        model.predict_interval(X, weights=np.ones(600))


def test_compare_leaves_out_a_column_that_gives_the_target_away(table):
    X, y = table
    X, options = X.assign(later=np.where(y > 0, "closed", "open")), {"trees": 5, "seeds": [0, 1]}
    with pytest.warns(SuresetWarning, match="'later' gives the target away"):
        screened = sureset.compare(X, y > 0, scores=["hinge"], **options)
    plain = sureset.compare(X[["a", "b"]], y > 0, scores=["hinge"], **options)
    kept = sureset.compare(X, y > 0, scores=["hinge"], keep=["later"], **options)
    assert screened.to_frame().equals(plain.to_frame())
    assert not kept.to_frame().equals(plain.to_frame())


@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
def test_a_blank_date_does_not_escape_a_promise_that_has_expired(table):
    X, y = table
    X = X.assign(day=pd.date_range("2020-01-01", periods=600))
    X.loc[X.index[::40], "day"] = pd.NaT
    model = ConformalRegressor("forest", trees=20, tolerance=8, max_error=0.2)
    decisions = model.fit(X, y + np.arange(600) / 20).decide(X[:40]).to_frame()
    assert not model.backtest_.holds
    assert decisions.reason.iloc[0] == "blank in day"
    assert decisions.accepted.iloc[1:].all()


def test_sets_pickle_without_their_model():
    X = np.random.default_rng(0).normal(size=(400, 2))
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows), LogisticRegression())
    sets = ConformalClassifier(pipeline).fit(X, X.sum(axis=1) > X[::-1, 0]).predict_set(X)[:5]
    assert pickle.loads(pickle.dumps(sets)).to_frame().equals(sets.to_frame())
