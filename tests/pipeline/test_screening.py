import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import sureset
from sureset import ConformalClassifier, ConformalRegressor, InputError, SuresetWarning

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, 800))
Y = (X + NOISE > 0).astype(int)
LEAKY = pd.DataFrame({"row": range(800), "refund": Y * 10.0, "x": X})


def test_a_built_in_model_never_sees_an_id_or_a_give_away(tmp_path):
    with pytest.warns(SuresetWarning, match="counts the rows|gives the target away"):
        fitted = ConformalClassifier("forest", trees=10).fit(LEAKY, Y)
    sureset.save(fitted, tmp_path / "model")
    for model in (fitted, sureset.load(tmp_path / "model")):
        assert model.feature_names_in_.tolist() == ["row", "refund", "x"]
        for batch in (LEAKY.assign(refund=np.nan), LEAKY[["x"]], LEAKY.to_numpy()):
            assert np.array_equal(model.predict_proba(batch), fitted.predict_proba(LEAKY))
    kept = ConformalClassifier("forest", trees=10, keep=["row", "refund"]).fit(LEAKY, Y)
    assert kept.score(LEAKY, Y) == 1


@pytest.mark.parametrize("table", [LEAKY, LEAKY.to_numpy()], ids=["frame", "array"])
def test_no_rule_is_certified_on_a_give_away_that_an_own_estimator_uses(table):
    estimator = LogisticRegression(solver="liblinear")
    with pytest.raises(InputError, match=r"gives the target away.*keep=\['(refund|x1)'\]"):
        ConformalClassifier(estimator, max_error=0.1).fit(table, Y)
    with pytest.warns(SuresetWarning, match="gives the target away"):
        ConformalClassifier(estimator).fit(table, Y)
    assert ConformalClassifier(estimator, max_error=0.1, keep=[1]).fit(table, Y).policy_


def test_a_pipeline_may_drop_the_give_away_itself():
    table = LEAKY.assign(refund=12 * (X + NOISE))
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["x"])), LinearRegression())
    assert ConformalRegressor(pipeline).fit(table, X + NOISE).calibration_
    with pytest.warns(SuresetWarning, match="'refund' gives the target away"):
        ConformalRegressor(LinearRegression()).fit(table, X + NOISE)


@pytest.mark.parametrize("model", ["forest", "auto"])
@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e-8)])
def test_an_offset_or_a_scale_costs_no_accuracy(model, offset, scale):
    rows, labels = offset + scale * X[:, None], X > 0
    fitted = ConformalClassifier(model, trees=10).fit(rows[:600], labels[:600])
    assert fitted.score(rows[600:], labels[600:]) > 0.97


def test_labels_may_be_pandas_ranges():
    fitted = ConformalClassifier("forest", trees=10).fit(X[:, None], pd.qcut(pd.Series(X), 2))
    assert np.mean(fitted.predict(X[:, None]) == pd.qcut(X, 2).astype(str)) > 0.97
