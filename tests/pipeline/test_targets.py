"""Bounds and several targets, through the regressor."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.svm import SVR

import sureset
from tests.simulation import assert_mean_at_least


def orders(seed, rows):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(size=(rows, 2)), random.permutation(rows), ["size", "far"])
    noise = random.normal(size=(rows, 2))
    cost = np.maximum(1_000 * X["size"] + 300 * X["far"] * noise[:, 0], 0)
    return X, pd.DataFrame({"cost": cost, "days": 5 * X["far"] + noise[:, 1]})


@pytest.mark.parametrize("kind", ["blend", "forest", "own", "frozen"])
def test_any_model_serves_several_targets(kind):
    frozen = FrozenEstimator(LinearRegression().fit(*orders(2, 100)))
    estimator = {"blend": None, "forest": "forest", "own": SVR(), "frozen": frozen}[kind]
    model = sureset.ConformalRegressor(estimator, trees=20, bounds={"cost": (0, None)})
    X, y = orders(1, 2_000)
    intervals = model.fit(*orders(0, 1_200)).predict_interval(X)
    assert intervals.contains(y).mean() == pytest.approx(0.9, abs=0.05)
    assert intervals["cost"].low.min() == 0 > intervals["days"].low.min()
    assert intervals["days"].width.mean() < 6
    assert intervals.to_frame().index.equals(X.index)
    assert np.array_equal(model.predict(X), intervals.prediction)


def test_joint_coverage_holds_over_many_fits():
    X, y = orders(1, 1_000)
    model = sureset.ConformalRegressor(LinearRegression(), nonconformity="absolute")
    fits = (model.fit(*orders(seed, 300)) for seed in range(2, 80))
    assert_mean_at_least([fit.predict_interval(X).contains(y).mean() for fit in fits], 0.9)


def test_bounds_hold_for_predictions_and_quantiles_and_are_saved(tmp_path):
    X, y = orders(0, 600)
    model = sureset.ConformalRegressor("forest", trees=10, bounds=(0, None)).fit(X, y["cost"])
    sureset.save(model, tmp_path / "model")
    loaded = sureset.load(tmp_path / "model")
    assert loaded.predict_interval(X).low.min() == 0
    assert loaded.predict_distribution(X).quantile(0.01).min() == 0
    assert loaded.predict_interval(X).to_frame().index.equals(X.index)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (0, None)}, "outside the bounds"),
        ({"bounds": {"price": (0, 1)}}, "the targets are 'cost', 'days'"),
        ({"method": "cv"}, "only the method 'split'"),
        ({"max_error": 0.1, "tolerance": 1}, "for one target"),
    ],
)
def test_what_several_targets_refuse(options, message):
    with pytest.raises(sureset.InputError, match=message):
        sureset.ConformalRegressor(**options).fit(*orders(0, 100))


@pytest.mark.parametrize("estimator", [None, "forest"])
@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e-10)])
def test_a_far_or_tiny_target_gets_the_same_intervals(estimator, offset, scale):
    (X, y), model = orders(0, 600), sureset.ConformalRegressor(estimator, trees=20)
    plain, moved = (
        model.fit(X, own).predict_interval(X).width.mean()
        for own in (y["days"], y["days"] * scale + offset)
    )
    assert moved / scale == pytest.approx(plain, rel=0.1)


@pytest.mark.parametrize("estimator", [None, "forest"])
def test_intervals_hold_list_prices(estimator):
    items = np.random.default_rng(0).integers(6, size=(900, 1))
    X, prices = (
        pd.DataFrame(np.array(list("abcdef"))[items]),
        np.r_[94.17, 138, 0.1, 19.99, 499, 7.3][items[:, 0]],
    )
    model = sureset.ConformalRegressor(estimator, trees=100, keep=["0"]).fit(X[:600], prices[:600])
    assert model.predict_interval(X[600:]).contains(prices[600:]).all()


def test_a_column_that_gives_any_target_away_is_left_out():
    X, y = orders(0, 300)
    with pytest.warns(sureset.SuresetWarning, match="'hours' gives the target away"):
        sureset.ConformalRegressor("forest", trees=3).fit(X.assign(hours=y["days"] * 24), y)
