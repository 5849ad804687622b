import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import sureset
from sureset import ConformalClassifier, ConformalRegressor, InputError, SuresetWarning
from tests.simulation import assert_at_most

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
START = pd.Timestamp("2022-01-01")


def stream(random, rows, flips=0.0, first_day=0):
    """`flips` is the share of labels that are flipped, row by row."""
    days = first_day + np.sort(random.integers(400, size=rows))
    x = random.normal(size=rows)
    y = (6 * x + random.logistic(size=rows) > 0) ^ (random.random(rows) < flips)
    return pd.DataFrame({"day": START + pd.to_timedelta(days, "D"), "x": x}), y


def only_x(model):
    return make_pipeline(FunctionTransformer(lambda X: X[["x"]]), model)


def test_rows_after_a_trend_get_no_decision_and_no_promise(tmp_path):
    random = np.random.default_rng(0)
    X, y = stream(random, 3000, flips=np.linspace(0, 1, 3000) ** 8 / 2)
    with pytest.warns(SuresetWarning, match=r"changes with 'day'.* --time 'day'"):
        clf = ConformalClassifier(max_error=0.1).fit(X, y)
    sureset.save(clf, tmp_path / "model")
    later, same = stream(random, 200, first_day=400)[0], stream(random, 200)[0]
    for model in (clf, sureset.load(tmp_path / "model")):
        assert not model.backtest_.holds
        assert set(model.decide(later).to_frame()["reason"]) == {model.backtest_.reason}
        assert model.decide(same).accepted.mean() > 0.3
        with pytest.warns(SuresetWarning, match="200 rows .* no promise of coverage"):
            model.predict_set(later)


def test_a_steady_process_and_birthdays_lose_nothing():
    random = np.random.default_rng(1)

    def people(rows, first_day=0):
        X, y = stream(random, rows, first_day=first_day)
        return X.assign(born=START - pd.to_timedelta(random.integers(25_000, size=rows), "D")), y

    clf = ConformalClassifier(max_error=0.1).fit(*people(2000))
    assert [test.holds for test in clf.predictor_.backtests] == [True, True]
    assert clf.decide(people(300, first_day=400)[0]).accepted.mean() > 0.8


def test_time_trains_on_earlier_rows_and_keeps_equal_times_together():
    seen = []

    class Recorder(LinearRegression):
        def fit(self, X, y):
            seen.append(X)
            return super().fit(X, y)

    random = np.random.default_rng(2)
    week = random.integers(10, size=500)
    X = np.c_[week, random.normal(size=500)]
    model = ConformalRegressor(Recorder(), nonconformity="absolute")
    model.fit(X, random.normal(size=500), time=week)
    trained = max(seen, key=len)[:, 0]
    assert len(trained) == np.count_nonzero(week <= trained.max())
    assert len(model.calibration_.y) == np.count_nonzero(week > trained.max())


def test_a_date_is_used_only_through_what_recurs():
    random, days = np.random.default_rng(3), START + pd.to_timedelta(np.arange(1500) // 2, "D")
    X = pd.DataFrame({"day": days, "x": random.normal(size=1500)})
    y = 10 * (days.day_of_week >= 5) + random.normal(size=1500)
    model = ConformalRegressor().fit(X, y, time=X["day"])
    far = pd.DataFrame({"day": pd.to_datetime(["2031-03-05", "2031-03-08"]), "x": 0.0})
    assert model.predict(far) == pytest.approx([0, 10], abs=1.5)
    assert list(model.backtest_.to_frame()["rows"]) == [150] * 6


def test_a_refuted_rule_is_withheld():
    random = np.random.default_rng(4)
    X, y = stream(random, 6000, flips=0.5 * (np.arange(6000) // 600 == 5))
    clf = ConformalClassifier(only_x(LogisticRegression()), max_error=0.1)
    assert clf.fit(X, y, time="day").backtest_.strictness == 0
    assert not clf.decide(X).accepted.any()
    assert "withheld" in str(clf.backtest_)


def test_a_rule_that_fails_only_near_its_threshold_is_tightened():
    random = np.random.default_rng(5)
    X, _ = stream(random, 20_000)
    blur = np.where(np.arange(20_000) // 2000 % 4 == 1, 1.7, 1)
    y = 4 * X["x"] + blur * random.logistic(size=20_000) > 0
    clf = ConformalClassifier(only_x(LogisticRegression()), max_error=0.1, max_missed=1)
    assert 0 < clf.fit(X, y, time="day").backtest_.strictness < 1
    assert 0 < clf.policy_.error.value < 0.05


@pytest.mark.parametrize(
    ("time", "message"),
    [(["soon"] * 200, "dates or numbers"), ([1] * 200, "same in every row"), ("dya", "'day'")],
)
def test_bad_times_are_refused(time, message):
    with pytest.raises(InputError, match=message):
        ConformalClassifier().fit(*stream(np.random.default_rng(6), 200), time=time)


@pytest.mark.slow
@pytest.mark.parametrize("time", [None, "day"])
def test_steady_streams_raise_false_alarms_as_seldom_as_stated(time, record_property):
    random, alarms = np.random.default_rng(7), []
    for seed in range(200):
        X, y = stream(random, 2000, flips=0.02)
        clf = ConformalClassifier(only_x(LogisticRegression()), max_error=0.05, random_state=seed)
        alarms.append(not clf.fit(X, y, time=time).backtest_.holds)
    record_property("false alarms", sum(alarms))
    assert_at_most(alarms, 0.01)
