"""Signs of time in Python: what they cost an honest table, and what they do for a drifting one."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sureset import ConformalClassifier, ConformalRegressor, SuresetWarning
from tests.simulation import assert_at_most

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
DAYS = pd.date_range("2020-01-01", periods=1000)


@pytest.fixture
def recorder():
    """An estimator that keeps each table that it is trained on."""

    class Recorder(LinearRegression):
        seen = []  # noqa: RUF012

        def fit(self, X, y):
            self.seen.append(X)
            return super().fit(X, y)

    return Recorder()


def rising(trend=6, targets=()):
    random = np.random.default_rng(0)
    x = random.normal(size=1000)
    y = x + trend * np.linspace(0, 1, 1000) ** 2 + random.normal(size=(*targets, 1000))
    return pd.DataFrame({"x": x}), y.T


def labelled(random, rows, flips=0.0):
    x = random.normal(size=(rows, 1))
    return x, (8 * x[:, 0] + random.logistic(size=rows) > 0) ^ (random.random(rows) < flips)


@pytest.mark.parametrize(("method", "targets"), [("split", ()), ("cv", ()), ("split", (2,))])
def test_the_order_of_an_array_is_tested(method, targets):
    X, y = rising(targets=targets)
    model = ConformalRegressor(LinearRegression(), method=method)
    with pytest.warns(SuresetWarning, match="order of the rows.* time=False"):
        model.fit(X.to_numpy(), y)
    assert model.backtest_.is_inferred
    assert model.fit(X.to_numpy(), y, time=False).backtest_ is None


def test_dates_in_the_index_are_a_sign():
    X, y = rising()
    order = np.random.default_rng(1).permutation(1000)
    model = ConformalRegressor(LinearRegression()).fit(X.set_index(DAYS).iloc[order], y[order])
    assert model.backtest_.is_date
    assert model.backtest_.coverage_failure


@pytest.mark.parametrize("order", ["none", "target", "feature"])
def test_an_order_that_means_nothing_costs_no_training(recorder, order):
    X, y = rising(trend=0)
    y += X["x"].to_numpy() ** 2  # so that the errors follow the feature
    rows = {"none": np.arange(1000), "target": y.argsort(), "feature": X["x"].argsort()}[order]
    model = ConformalRegressor(recorder, nonconformity="absolute").fit(X.iloc[rows], y[rows])
    assert (model.backtest_, len(recorder.seen)) == (None, 1)


def test_a_feature_that_sorts_the_table_is_promised_only_up_to_its_end():
    X, y = rising()
    X["shift"] = np.arange(1000) // 4 + 500
    model = ConformalRegressor("forest", trees=20, tolerance=8, max_error=0.1).fit(X, y)
    assert model.decide(X).accepted.mean() > 0.9
    assert not model.decide(X[:20].assign(shift=800)).accepted.any()


def test_ten_dates_that_move_together_cost_one_test(recorder):
    X, y = rising(trend=0)
    random = np.random.default_rng(2)
    X = X.assign(
        **{f"d{n}": DAYS + pd.to_timedelta(random.integers(30, size=1000), "D") for n in range(10)}
    )
    only_x = make_pipeline(FunctionTransformer(lambda X: X[["x"]]), recorder)
    assert ConformalRegressor(only_x, nonconformity="absolute").fit(X, y).backtest_.holds
    assert len(recorder.seen) == 3


def test_groups_stay_on_one_side_of_a_time_that_nobody_named(recorder):
    X, y = rising(trend=20)
    X["who"] = groups = np.random.default_rng(3).integers(300, size=1000)
    model = ConformalRegressor(recorder, nonconformity="absolute").fit(X, y, groups=groups)
    assert model.backtest_.is_inferred
    held_out = set(groups[np.isin(y, model.calibration_.y)])
    trained = next(
        rows
        for rows in reversed(recorder.seen)
        if len(rows) > 500 and held_out.isdisjoint(rows["who"])
    )
    assert len(held_out) > 15  # one row of each, drawn in proportion to its size
    assert trained.index.max() < np.flatnonzero(np.isin(y, model.calibration_.y)).min()


@pytest.mark.slow
@pytest.mark.parametrize("order", ["random", "class", "feature"])
def test_steady_tables_are_seldom_taken_for_time(order, record_property):
    random, alarms = np.random.default_rng(4), []
    trained = FrozenEstimator(LogisticRegression().fit(*labelled(random, 500)))
    for seed in range(100):
        x, y = labelled(random, 1000, flips=0.02)
        keys = {"random": np.zeros(1000), "class": y, "feature": x[:, 0]}[order]
        rows = np.argsort(keys, kind="stable")
        clf = ConformalClassifier(trained, max_error=0.05, random_state=seed)
        alarms.append(clf.fit(x[rows], y[rows]).backtest_ is not None)
    record_property("false alarms", sum(alarms))
    assert_at_most(alarms, 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("flips", [0.1, 0.3])
def test_a_rule_holds_after_a_drift_that_only_the_order_shows(flips, record_property):
    random, broken = np.random.default_rng(5), []
    for seed in range(25):
        x, y = labelled(random, 4000, flips=flips * (np.arange(4000) >= 3400))
        clf = ConformalClassifier(LogisticRegression(), max_error=0.05, random_state=seed).fit(x, y)
        new, truth = labelled(random, 5000, flips)
        accepted = clf.decide(new, partial=True).accepted
        broken.append((accepted & (clf.predict(new) != truth)).sum() > 0.05 * accepted.sum())
    record_property("false certificates", sum(broken))
    assert_at_most(broken, 0.1)


def turning(random, times):
    """Rows whose boundary starts to turn at the time 0.6. A model that sees the time learns it."""
    X, angle = random.normal(size=(len(times), 2)), 2 * np.clip(times - 0.6, 0, None)
    score = np.cos(angle) * X[:, 0] + np.sin(angle) * X[:, 1]
    return pd.DataFrame(X, columns=["a", "b"]), 8 * score + random.logistic(size=len(X)) > 0


def test_a_year_in_figures_is_tested_as_a_date_is():
    random = np.random.default_rng(0)
    times = random.random(4000)
    (X, y), (later, _) = turning(random, times), turning(random, np.full(500, 1.05))
    clf = ConformalClassifier(max_error=0.05).fit(X.assign(year=2014 + times * 10 // 1), y)
    assert not clf.decide(later.assign(year=2024), partial=True).accepted.any()


@pytest.mark.parametrize("blank", [0.09, 0.11, 0.4])
def test_a_blank_date_goes_to_review_after_a_failed_test_however_common_it_is(blank):
    random = np.random.default_rng(0)
    times = random.random(4000)
    X, y = turning(random, times)
    X["day"] = DAYS[(times * 1000).astype(int)].where(np.arange(4000) >= blank * 4000)
    order = random.permutation(4000)
    clf = ConformalClassifier(max_error=0.05).fit(X.iloc[order], y[order])
    accepted = clf.decide(X, partial=True).accepted
    assert not clf.backtest_.holds
    assert not accepted[X["day"].isna()].any()
    assert accepted.any()
