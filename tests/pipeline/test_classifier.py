import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import sureset
from benchmarks import datasets
from sureset import ConformalClassifier, ConformalRegressor, InputError, SuresetWarning
from sureset.scores import KnnDistance
from tests.simulation import classified


def loans(rows=400, seed=0):
    random = np.random.default_rng(seed)
    income, region = random.normal(size=rows), random.choice(["north", "south"], rows)
    y = np.where(3 * income + (region == "north") + random.logistic(size=rows) > 0, "good", "bad")
    debt = np.where(random.random(rows) < 0.1, np.nan, random.random(rows))
    return pd.DataFrame({"income": income, "debt": debt, "region": region}), y


def pipeline():
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["region"]), remainder=SimpleImputer()
    )
    return make_pipeline(columns, LogisticRegression())


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        ConformalClassifier(trees=10),
        ConformalClassifier(LogisticRegression()),
        ConformalClassifier(trees=5, method="cv", folds=3),
        ConformalRegressor(trees=10),
        ConformalRegressor(LinearRegression(), nonconformity="absolute"),
    ]
)
def test_scikit_learns_rules(estimator, check):
    check(estimator)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("method", ["split", "cv", "oob"])
def test_the_forest_takes_mixed_columns(frame, method):
    X, y = loans()
    clf = ConformalClassifier(trees=20, method=method).fit(frame(X), y)
    new, truth = loans(seed=1)
    sets = clf.predict_set(frame(new[["region", "debt", "income"]]))
    assert sureset.evaluate(sets, truth).verdict == "as promised"
    assert np.array_equal(sets.mask, clf.p_values(frame(new)) > 0.1)
    assert clf.score(frame(new), truth) > 0.75
    assert clf.feature_names_in_.tolist() == ["income", "debt", "region"]


def test_a_frame_reaches_the_pipeline_untouched():
    seen = []

    class Recorder(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            seen.append(X)
            self.classes_ = np.unique(y)
            return self

        def predict_proba(self, X):
            seen.append(X)
            return np.full((len(X), 2), 0.5)

    X, y = loans()
    ConformalClassifier(Recorder()).fit(X, y)
    pd.testing.assert_frame_equal(pd.concat(seen).sort_index(), X)


def test_documents_and_grid_search():
    texts = [f"{word} thing {at}" for at in range(100) for word in ("fine", "poor")]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=1e3))
    clf = ConformalClassifier(model, nonconformity="gap", max_error=0.3).fit(texts, [1, 0] * 100)
    assert clf.predict_set(["fine thing 2"])[0] == (1,)
    assert clf.decide(["poor thing 2"]).top.tolist() == [0]
    search = GridSearchCV(
        ConformalClassifier(pipeline()),
        {"estimator__logisticregression__C": [0.001, 1]},
        scoring=lambda model, X, y: -model.predict_set(X).sizes.mean(),
        cv=2,
    ).fit(*loans())
    assert len(pickle.loads(pickle.dumps(search.best_estimator_)).predict_set(loans()[0])) == 400


def test_a_frozen_model_is_only_calibrated():
    model, (X, y) = pipeline().fit(*loans()), loans(seed=1)
    clf = ConformalClassifier(FrozenEstimator(model)).fit(X, y)
    assert len(clf.calibration_.labels) == len(y)
    assert np.array_equal(clf.predict_proba(X), model.predict_proba(X))
    with pytest.warns(SuresetWarning, match="already fitted"):
        ConformalClassifier(model).fit(X, y)
    with pytest.raises(InputError, match="already trained"):
        ConformalClassifier(FrozenEstimator(model), method="cv").fit(X, y)


def test_a_label_that_a_frozen_model_lacks_counts_as_a_miss():
    model, (X, y) = pipeline().fit(*loans()), loans(seed=1)
    y = np.where(np.arange(400) < 8, "fraud", y)
    with pytest.warns(SuresetWarning, match="can't predict the label 'fraud'"):
        clf = ConformalClassifier(FrozenEstimator(model), by_class=False).fit(X, y)
    assert sureset.evaluate(clf.predict_set(X), y).by_class["fraud"].coverage.value == 0


def test_rows_that_we_trained_on_are_refused():
    frozen = FrozenEstimator(ConformalClassifier(trees=10).fit(*loans()))
    with pytest.raises(InputError, match="already used to fit"):
        ConformalClassifier(frozen).fit(*loans())
    assert len(ConformalClassifier(frozen).fit(*loans(seed=1)).calibration_.labels) == 400


@pytest.mark.parametrize("estimator", [None, pipeline()], ids=["forest", "pipeline"])
@pytest.mark.parametrize("method", ["split", "cv"])
@pytest.mark.parametrize("tiny", [1, 2])
def test_a_tiny_class_leaves_the_others_useful(estimator, method, tiny):
    X, y = loans()
    y = np.where(np.arange(400) < tiny, "fraud", y)
    with pytest.warns(SuresetWarning, match="'fraud' has too few"):
        clf = ConformalClassifier(estimator, trees=20, method=method).fit(X, y)
    sets = clf.predict_set(loans(seed=1)[0])
    assert sets.mask[:, sets.classes == "fraud"].mean() < 0.05


def test_out_of_bag_with_the_users_forest():
    proba, labels = classified(np.random.default_rng(0), 300)
    forest = make_pipeline(SimpleImputer(), RandomForestClassifier(40, random_state=0))
    clf = ConformalClassifier(forest, method="oob").fit(proba, labels)
    assert len(clf.calibration_.labels) == 300
    assert "Out-of-bag" in clf.calibration_._coverage(0.1).promise


def test_strata_and_distances():
    X, y = loans()
    clf = ConformalClassifier(trees=10).fit(X, y, strata=X["region"])
    sets = clf.predict_set(X, strata=X["region"])
    assert list(sureset.evaluate(sets, y).by_stratum) == ["north", "south"]
    points = X[["income"]]
    near = KnnDistance.fit(loans(seed=2)[0][["income"]], loans(seed=2)[1])
    assert len(ConformalClassifier(nonconformity=near, trees=5).fit(points, y).predict_set(points))
    with pytest.raises(InputError, match="already used"):
        ConformalClassifier(nonconformity=KnnDistance.fit(points, y), trees=5).fit(points, y)


@pytest.mark.parametrize("estimator", [None, pipeline()], ids=["forest", "pipeline"])
def test_decide_is_guarded(estimator):
    clf = ConformalClassifier(estimator, trees=30, max_error=0.2).fit(*loans(1500))
    new = loans(100, seed=1)[0].assign(income=lambda frame: frame["income"].where(frame.index > 0))
    new.loc[1, "region"] = "east"
    decisions = clf.decide(new).to_frame()
    assert decisions["reason"][:2].tolist() == ["blank in income", "unseen category in region"]
    assert decisions["accepted"].mean() > 0.5
    with pytest.raises(sureset.DriftError, match="'income'"):
        clf.decide(new.assign(income=np.nan))
    with pytest.warns(SuresetWarning, match="looks broken"):
        assert not clf.decide(new.assign(income=np.nan), allow_drift=True).accepted.any()


@pytest.mark.filterwarnings("ignore:The class", "ignore:.* near copies")
def test_hypothyroid_without_tsh_is_stopped(data_folder):
    X, y = datasets.load("hypothyroid")
    clf = ConformalClassifier(trees=20, max_error=0.02).fit(X[:2500], y[:2500])
    with pytest.raises(sureset.DriftError, match="'TSH'"):
        clf.decide(X[2500:].assign(TSH=np.nan))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"alpha": 95}, r"0\.05\?"),
        ({"method": "cross"}, "method must be one of"),
        ({"nonconformity": "hnge"}, "Did you mean 'hinge'"),
        ({"method": "oob", "max_error": 0.05}, "Only split calibration can certify"),
        ({"max_error": {"god": 0.1}}, "Did you mean 'good'"),
        ({"estimator": SVC()}, "CalibratedClassifierCV"),
        ({"estimator": pipeline(), "method": "oob"}, "needs a bagged model"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        ConformalClassifier(trees=3, **settings).fit(*loans())


def test_only_a_certified_rule_decides():
    with pytest.raises(InputError, match="max_error"):
        ConformalClassifier(trees=3).fit(*loans()).decide(loans()[0])
