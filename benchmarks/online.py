"""On-line intervals against MAPIE's time-series methods, with the same model and rows.

`python -m benchmarks.online` compares coverage and interval scores, which takes MAPIE some
minutes; its intervals are kept in the folder SURESET_CACHE, if that is set.
`python -m benchmarks.online speed` times an update.
"""

import os
import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Memory
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import RidgeCV

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table
from benchmarks.timing import duration, race, times
from sureset.scores.residuals import interval_scores

ALPHA = 0.1
LAGS = {"pm25": (1, 2, 3, 24), "electricity": (1, 2, 3, 24), "bike": (1, 2, 3, 7)}
MODELS = {
    "forest": RandomForestRegressor(40, min_samples_leaf=3, max_features=0.5, random_state=0),
    "linear": RidgeCV(),
}
STEP_SIZES = (0.001, 0.005, 0.02, 0.05)
cached = Memory(os.environ.get("SURESET_CACHE"), verbose=0).cache


def lagged(name):
    """Features and targets in time order, and where calibration and the stream begin."""
    table = pd.read_csv(datasets.path(name))
    when = pd.to_datetime(table.pop(table.columns[0]))
    lags = {f"lag_{lag}": table["target"].shift(lag) for lag in LAGS[name]}
    table = table.assign(hour=when.dt.hour, day=when.dt.weekday, **lags).dropna()
    y = table.pop("target").to_numpy(float)
    stream = max(len(y) // 2, len(y) - 8000)
    return table.to_numpy(float), y, int(0.7 * stream), stream


class Precomputed(RegressorMixin, BaseEstimator):
    """A model that is asked by row number, so that MAPIE doesn't wait for it on every row."""

    def __init__(self, series, model):
        self.series, self.model = series, model

    def fit(self, rows, y):
        X = lagged(self.series)[0]
        self.predictions_ = clone(MODELS[self.model]).fit(X[rows[:, 0].astype(int)], y).predict(X)
        self.n_features_in_ = 1
        return self

    def predict(self, rows):
        return self.predictions_[np.asarray(rows)[:, 0].astype(int)]


@cached
def trained(series, model):
    _, y, calibration, _ = lagged(series)
    return Precomputed(series, model).fit(np.arange(calibration)[:, None], y[:calibration])


def mapie_regressor(series, model, method):
    """ACI is given our model and calibration rows. EnbPI bags the same model over both parts."""
    from mapie.regression import TimeSeriesRegressor
    from mapie.subsample import BlockBootstrap

    _, y, calibration, stream = lagged(series)
    if method == "aci":
        rows = np.arange(calibration, stream)
        regressor = TimeSeriesRegressor(trained(series, model), method, cv="prefit")
    else:
        rows, blocks = np.arange(stream), BlockBootstrap(10, n_blocks=10, random_state=0)
        regressor = TimeSeriesRegressor(Precomputed(series, model), method, cv=blocks)
    return regressor.fit(rows[:, None], y[rows])


def mapie_step(regressor, row, y, step_size, renews):
    """One row's interval, and then the update with its true value."""
    X, bags = np.array([[row]]), regressor.method == "enbpi"
    options = {"confidence_level": 1 - ALPHA, "ensemble": bags}
    ends = regressor.predict(X, allow_infinite_bounds=True, **options)[1][0, :, 0]
    if step_size:
        regressor.adapt_conformal_inference(X, y[[row]], step_size, **options)
    if renews:
        regressor.update(X, y[[row]], ensemble=bags)
    return ends


@cached
def mapie_intervals(series, model, method, step_size, renews):
    """An infinite end would lose outright, so it is cut to the largest error so far."""
    _, y, calibration, stream = lagged(series)
    regressor, rows = mapie_regressor(series, model, method), np.arange(stream, len(y))
    ends = np.array([mapie_step(regressor, row, y, step_size, renews) for row in rows])
    predictions = trained(series, model).predictions_
    largest = np.maximum.accumulate(np.abs(y - predictions)[calibration:])[rows - calibration - 1]
    widest = predictions[rows, None] + largest[:, None] * [-1, 1]
    return np.where(np.isfinite(ends), ends, widest).T


def mapie_settings():
    yield "enbpi", 0, True
    yield from (("aci", size, renews) for size in STEP_SIZES for renews in (False, True))


def our_monitor(series, model):
    _, y, calibration, stream = lagged(series)
    predictions = trained(series, model).predictions_
    cal = sureset.calibrate_regression(predictions[calibration:stream], y[calibration:stream])
    return sureset.Monitor(cal, alpha=ALPHA, adapt=True), predictions[stream:], y[stream:]


def measured(low, high, y):
    return np.mean((low <= y) & (y <= high)), interval_scores(low, high, y, ALPHA).mean()


def quality():
    lines, ratios = [], {}
    for series in LAGS:
        for model in MODELS:
            monitor, predictions, y = our_monitor(series, model)
            intervals = monitor.update(predictions, y)
            coverage, score = measured(intervals.low, intervals.high, y)
            theirs = {
                setting: measured(*mapie_intervals(series, model, *setting), y)
                for setting in mapie_settings()
            }
            (method, size, _), (their_coverage, best) = min(theirs.items(), key=lambda x: x[1][1])
            ratios[series, model] = score / best
            cells = f"{coverage:.1%}", f"{score:.4g}", f"{method} {size or ''}".strip()
            others = f"{their_coverage:.1%}", f"{best:.4g}", f"{score / best:.2f}"
            lines.append([series, model, f"{len(y):,}", *cells, *others])
    header = ["series", "model", "rows", "coverage", "score", "MAPIE's best", "coverage", "score"]
    print_table([*header, "ratio"], lines)
    shaped_on = [ratio for (series, _), ratio in ratios.items() if series != "bike"]
    print(f"Geometric mean without bike: {np.exp(np.mean(np.log(shaped_on))):.3f}")


def speed(series="pm25", model="linear", rows=512):
    """The time to give a row its interval and learn from its value. No model's time is counted.

    The rows are enough for each round to include counting those that waited in the backlog.
    """
    (_, y, _, stream), (monitor, predictions, values) = lagged(series), our_monitor(series, model)
    regressors = {method: mapie_regressor(series, model, method) for method in ("aci", "enbpi")}
    noise = np.random.default_rng(0).normal  # or a batch would be recognised and count once

    def theirs(method, step_size):
        for row in range(stream, stream + rows):
            mapie_step(regressors[method], row, y, step_size, not step_size)

    def singly():
        for row in range(rows):
            monitor.update(predictions[row], values[row])

    seconds = race(
        10,
        aci=lambda: theirs("aci", 0.005),
        enbpi=lambda: theirs("enbpi", 0),
        singly=singly,
        together=lambda: monitor.update(predictions + noise(0, 1e-3, len(values)), values),
    )
    each = {name: total / rows for name, total in seconds.items()}
    each["together"] = seconds["together"] / len(values)
    lines = [
        [title, duration(each[name]), *(times(each[peer] / each[name]) for peer in regressors)]
        for name, title in (("singly", "one row a call"), ("together", "the series in one call"))
    ]
    print_table(["our update", "a row", *(f"{k} ({duration(each[k])})" for k in regressors)], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    speed() if sys.argv[1:] == ["speed"] else quality()
