"""Other people's models, as they really use them."""

import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sureset
from sureset import ConformalClassifier, ConformalRegressor

ROWS = 600
QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1, "iterations": 20}
LIBRARIES = {
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=20, n_jobs=1),
    "catboost": lambda: catboost.CatBoostClassifier(**QUIET),
}


def table(rows=ROWS, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"a": random.normal(size=rows), "b": random.normal(size=rows)})
    number = X["a"] + random.normal(size=rows) / 3
    return X, np.array(["low", "mid", "high"])[np.digitize(number, [-0.5, 0.5])], number


def coverage(clf, change=lambda X: X):
    X, y, _ = table(2000, seed=1)
    sets = clf.predict_set(change(X))
    assert sets.sizes.mean() < 2.2
    return sureset.evaluate(sets, y).coverage.value


class Spy(ClassifierMixin, BaseEstimator):
    """Keeps what its fit was given."""

    def fit(self, X, y, **params):
        self.X_, self.params_, self.classes_ = X, params, np.unique(y)
        return self

    def predict_proba(self, X):
        return np.full((X.shape[0], len(self.classes_)), 1 / len(self.classes_))


@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("library", LIBRARIES)
def test_text_labels_and_a_class_of_one_row(library, seed):
    X, y, _ = table()
    y[0] = "lone"
    clf = ConformalClassifier(LIBRARIES[library](), random_state=seed, calibration_size=0.5)
    assert coverage(clf.fit(X, y)) > 0.83
    assert clf.classes_.tolist() == ["high", "lone", "low", "mid"]
    assert clf.score(*table(seed=1)[:2]) > 0.7


def test_xgboost_gets_codes_inside_a_pipeline_too_and_others_get_the_labels():
    X, y, _ = table()
    clf = ConformalClassifier(make_pipeline(StandardScaler(), LIBRARIES["xgboost"]()))
    assert coverage(pickle.loads(pickle.dumps(clf.fit(X, y)))) > 0.85
    by_name = ConformalClassifier(LogisticRegression(class_weight={"low": 2})).fit(X, y)
    assert by_name.estimator_.classes_.tolist() == ["high", "low", "mid"]


def test_catboost_takes_its_categories():
    def with_text(X):
        return X.assign(c=np.where(X["b"] > 0, "east", "west"))

    X, y, number = table()
    model = catboost.CatBoostClassifier(cat_features=["c"], **QUIET)
    clf = ConformalClassifier(model, max_error=0.2).fit(with_text(X), y)
    assert coverage(clf, with_text) > 0.85
    assert clone(clf).estimator.get_params() == model.get_params()
    assert clf.estimator_.get_cat_feature_indices() == [2]
    assert not model.is_fitted()
    reg = ConformalRegressor(catboost.CatBoostRegressor(cat_features=["c"], **QUIET))
    assert (
        reg.fit(with_text(X), number).predict_interval(with_text(X)).contains(number).mean() > 0.85
    )


@pytest.mark.parametrize(
    ("model", "params", "rounds"),
    [
        (
            lightgbm.LGBMClassifier(n_estimators=500, verbose=-1, n_jobs=1),
            lambda X, y: {
                "eval_X": X,
                "eval_y": y,
                "callbacks": [lightgbm.early_stopping(3, verbose=False)],
            },
            lambda model: model.best_iteration_,
        ),
        (
            xgboost.XGBClassifier(n_estimators=500, early_stopping_rounds=3, n_jobs=1),
            lambda X, y: {"eval_set": [(X, y)], "verbose": False},
            lambda model: model.best_iteration,
        ),
        (
            catboost.CatBoostClassifier(**QUIET | {"iterations": 500, "learning_rate": 0.3}),
            lambda X, y: {"eval_set": (X, y), "early_stopping_rounds": 3},
            lambda model: model.tree_count_,
        ),
        (
            HistGradientBoostingClassifier(max_iter=500, early_stopping=True, n_iter_no_change=3),
            lambda X, y: {"X_val": X, "y_val": y, "sample_weight_val": np.ones(len(y))},
            lambda model: model.n_iter_,
        ),
    ],
    ids=[*LIBRARIES, "scikit-learn"],
)
def test_early_stopping_and_weights_reach_the_library(model, params, rounds):
    (X, y, _), (X_stop, y_stop, _) = table(), table(200, seed=2)
    y_stop[0] = "new"
    clf = ConformalClassifier(model, nonconformity="hinge")
    clf.fit(X, y, sample_weight=1 + (y == "low"), **params(X_stop, y_stop))
    assert 0 < rounds(clf.estimator_) < 100
    assert coverage(clf) > 0.85


@pytest.mark.parametrize(
    "form",
    [lambda X: X, pl.from_pandas, np.asarray, sparse.csr_array],
    ids=["pandas", "polars", "array", "sparse"],
)
def test_early_stopping_never_sees_a_calibration_row(form):
    def first(X):
        return np.asarray(X.toarray() if sparse.issparse(X) else X)[:, 0].tolist()

    (X, y, _), (other, other_y, _) = table(), table(50, seed=2)
    mixed, mixed_y = pd.concat([X[::-3], other]), np.append(y[::-3], other_y)
    sets = [(form(X), y), (form(mixed), mixed_y)]
    weights = [X["a"].to_numpy(), mixed["a"].to_numpy()]
    clf = ConformalClassifier(Spy(), nonconformity="hinge")
    spy = clf.fit(form(X), y, eval_set=sets, eval_sample_weight=weights).estimator_
    (whole, whole_y), (part, _) = spy.params_["eval_set"]
    trained = set(first(spy.X_))
    assert len(trained) == ROWS - len(clf.calibration_.labels)
    assert set(first(whole)) == trained
    assert set(first(part)) == trained & set(mixed["a"]) | set(other["a"])
    assert whole_y.tolist() == y[X["a"].isin(trained)].tolist()
    assert [own.tolist() for own in spy.params_["eval_sample_weight"]] == [
        first(whole),
        first(part),
    ]


@pytest.mark.parametrize("name", ["sample_weight", "spy__sample_weight"])
def test_a_pipelines_parameters_are_cut_to_its_rows(name):
    X, y, _ = table()
    pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False), Spy())
    given = {name: X["a"].set_axis(X.index[::-1]), "spy__note": "kept"}
    clf = ConformalClassifier(pipeline, cv=3).fit(X, y, **given)
    for fitted in clf.estimators_:
        assert fitted[-1].params_["sample_weight"].tolist() == fitted[-1].X_[:, 0].tolist()
        assert fitted[-1].params_["note"] == "kept"


def test_a_search_passes_weights_through():
    X, _, number = table()
    search = GridSearchCV(ConformalRegressor(LinearRegression()), {"alpha": [0.1]}, cv=2)
    search.fit(X, np.where(X["b"] > 0, number, -number), sample_weight=(X["b"] > 0) * 1.0)
    assert search.best_estimator_.estimator_.coef_[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("model", "params", "message"),
    [
        (None, {"sample_weight": np.ones(ROWS)}, "built in"),
        (Spy(), {"sample_weight": np.ones(5)}, "each of the 600 rows"),
        (Spy(), {"eval_set": catboost.Pool(*table()[:2])}, r"\(X, y\) pairs"),
        (Spy(), {"eval_set": [(table(9, 3)[0], [7] * 9)]}, "no row left"),
    ],
)
def test_parameters_that_cannot_be_passed_on_are_named(model, params, message):
    with pytest.raises(sureset.InputError, match=message):
        ConformalClassifier(model).fit(*table()[:2], **params)


class Service:
    """A trained model behind one method, which may drop rows."""

    def __init__(self, method, answer, rows=slice(None)):
        setattr(self, method, lambda X: answer(X["a"].to_numpy())[rows])


def chances(a):
    return 1 / (1 + np.exp(-5 * a))


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
@pytest.mark.parametrize("answer", [chances, lambda a: np.column_stack([chances(-a), chances(a)])])
def test_an_object_with_only_predict_proba(answer, wrap):
    (X, _, number), (new, _, later) = table(), table(2000, seed=1)
    clf = ConformalClassifier(wrap(Service("predict_proba", answer)), max_error=0.1)
    clf.fit(X, np.where(number > 0, "yes", "no"))
    found = sureset.evaluate(clf.predict_set(new), np.where(later > 0, "yes", "no"))
    assert found.coverage.value > 0.85
    assert clf.decide(new).accepted.mean() > 0.5
    assert "Service" in repr(clf)


@pytest.mark.parametrize("wrap", [lambda model: model, FrozenEstimator])
def test_an_object_with_only_predict(wrap):
    (X, _, number), (new, _, later) = table(), table(2000, seed=1)
    reg = ConformalRegressor(wrap(Service("predict", lambda a: a))).fit(X, number)
    assert 0.85 < reg.predict_interval(new).contains(later).mean() < 0.95
    with pytest.raises(sureset.InputError, match="must answer every row"):
        ConformalRegressor(wrap(Service("predict", lambda a: a, slice(1, None)))).fit(X, number)


def test_a_frozen_booster_and_an_unfitted_catboost():
    (X, y, number), (new, _, later) = table(), table(seed=1)
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(X, number), 20)
    reg = ConformalRegressor(booster).fit(new, later)
    assert reg.estimator_ is booster
    with pytest.raises(sureset.InputError, match="before you freeze"):
        ConformalClassifier(FrozenEstimator(LIBRARIES["catboost"]())).fit(X, y)


def test_infinity_in_a_feature_around_lightgbm():
    def with_ratio(X):
        return X.assign(ratio=np.where(X["b"] > 1, np.inf, np.where(X["b"] < -2, -np.inf, X["b"])))

    (X, y, number), (new, _, later) = table(1500), table(seed=1)
    clf = ConformalClassifier(LIBRARIES["lightgbm"](), max_error=0.2).fit(with_ratio(X), y)
    assert coverage(clf, with_ratio) > 0.85
    assert clf.decide(with_ratio(new)).accepted[new["b"] > 1].mean() > 0.5
    model = lightgbm.LGBMRegressor(n_estimators=20, verbose=-1, n_jobs=1)
    reg = ConformalRegressor(model, max_error=0.2, tolerance=2).fit(with_ratio(X), number)
    assert reg.predict_interval(with_ratio(new)).contains(later).mean() > 0.85
    assert reg.decide(with_ratio(new)).accepted[new["b"] > 1].mean() > 0.5


def test_ranges_from_cut_and_qcut():
    X, _, number = table()
    y, strata = pd.qcut(number, 3), pd.cut(X["b"], [-9, 0, 9])
    clf = ConformalClassifier(LIBRARIES["xgboost"]()).fit(X, y, strata=strata)
    assert sureset.evaluate(clf.predict_set(X, strata=strata), y).coverage.value > 0.85


def test_a_splitter_gives_the_folds():
    X, y, number = table()
    groups = np.arange(ROWS) // 5
    for splitter, by_row in ((KFold(4), {}), (GroupKFold(3), {"groups": groups})):
        clf = clone(ConformalClassifier(Spy(), cv=splitter)).fit(X, y, **by_row)
        wanted = [rows.tolist() for rows, _ in splitter.split(X, y, **by_row)]
        assert [spy.X_.index.tolist() for spy in clf.estimators_] == wanted
        assert len(clf.predict_set(X)) == len(clf.p_values(X)) == ROWS
    reg = ConformalRegressor(LinearRegression(), method="cv", folds=KFold(3)).fit(X, number)
    assert len(reg.estimators_) == 3
    with pytest.raises(AttributeError, match="estimators_"):
        _ = reg.estimator_


def test_a_splitter_that_parts_a_group_is_overruled():
    X, y, _ = table()
    groups = np.arange(ROWS) % 100
    for spy in ConformalClassifier(Spy(), cv=KFold(3)).fit(X, y, groups=groups).estimators_:
        assert set(np.bincount(groups[spy.X_.index])) == {0, 6}


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3), RepeatedKFold(n_splits=2, n_repeats=2)])
def test_a_splitter_must_hold_each_row_out_once(splitter):
    with pytest.raises(sureset.InputError, match="exactly once"):
        ConformalClassifier(Spy(), cv=splitter).fit(*table()[:2])
