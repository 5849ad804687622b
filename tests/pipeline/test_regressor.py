import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression

import sureset
from sureset import ConformalRegressor, InputError
from tests.simulation import assert_mean_at_least, measured


def table(random, rows):
    point, spread, y = measured(random, rows)
    return np.c_[point, spread], y


@pytest.mark.parametrize("kind", ["forest", "own", "frozen"])
def test_the_default_adapts_the_width_to_the_row(kind):
    random = np.random.default_rng(0)
    estimator = {
        "forest": None,
        "own": LinearRegression(),
        "frozen": FrozenEstimator(LinearRegression().fit(*table(random, 500))),
    }[kind]
    model, (X, y) = (
        ConformalRegressor(estimator, trees=40).fit(*table(random, 1500)),
        table(random, 2000),
    )
    intervals = model.predict_interval(X)
    assert intervals.width[X[:, 1] > 1.5].mean() > 1.3 * intervals.width[X[:, 1] < 0.7].mean()
    assert sureset.evaluate(intervals, y).verdict == "as promised"


@pytest.mark.parametrize("method", ["split", "cv", "oob"])
@pytest.mark.parametrize("name", ["auto", "absolute", "signed", "normalised", "quantile"])
def test_every_score_with_every_method(name, method):
    random = np.random.default_rng(1)
    (X, y), (new, truth) = table(random, 400), table(random, 1000)
    model = ConformalRegressor(nonconformity=name, method=method, trees=30, folds=3)
    model.fit(X, y, strata=X[:, 1] > 1)
    intervals = model.predict_interval(new, strata=new[:, 1] > 1)
    assert sureset.evaluate(intervals, truth).verdict == "as promised"
    median = model.predict_distribution(new, strata=new[:, 1] > 1).quantile(0.5)
    assert 0.35 < np.mean(truth <= median) < 0.65


def test_the_users_forest_out_of_bag_and_what_it_cannot_give():
    X, y = table(np.random.default_rng(2), 200)
    model = ConformalRegressor(RandomForestRegressor(40, random_state=0), method="oob").fit(X, y)
    assert np.array_equal(model.calibration_.y, y)
    with pytest.raises(InputError, match="calibrate_regression"):
        ConformalRegressor(LinearRegression(), nonconformity="quantile").fit(X, y)


def test_decisions_are_guarded():
    random = np.random.default_rng(3)
    model = ConformalRegressor(trees=20, max_error=0.1, cutoff=0).fit(*table(random, 800))
    decisions = model.decide([[np.nan, 1], [9, 0.3]]).to_frame()
    assert decisions["accepted"].tolist() == [False, True]
    assert (decisions["reason"][0], decisions["top"][1]) == ("blank in x0", "above")


def test_a_tuned_blend_needs_other_rows():
    random = np.random.default_rng(4)
    (point, spread, y), other = measured(random, 2000), measured(random, 2000)
    blend = sureset.tune_regression(point, y, spread=spread)
    assert blend.signed
    assert blend.spread_weight > 0.5
    assert len(
        sureset.calibrate_regression(other[0], other[2], spread=other[1], nonconformity=blend).y
    )
    with pytest.raises(InputError, match="already used"):
        sureset.calibrate_regression(point, y, spread=spread, nonconformity=blend)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:900 of the labelled rows look like")
@pytest.mark.parametrize(
    ("method", "copies"), [("split", 1), ("cv", 1), ("oob", 1), ("split", 4), ("cv", 4)]
)
def test_the_whole_fit_covers_with_tuning(method, copies):
    random, coverages = np.random.default_rng(5), []
    for seed in range(40):
        (X, y), (new, truth) = table(random, 300), table(random, 2000)
        groups = np.repeat(np.arange(300), copies)
        model = ConformalRegressor(method=method, trees=40, folds=3, random_state=seed)
        model.fit(X[groups], y[groups], groups=groups if copies > 1 else None)
        coverages.append(model.predict_interval(new).contains(truth).mean())
    assert_mean_at_least(coverages, 0.9)
