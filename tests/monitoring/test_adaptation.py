import numpy as np
import pandas as pd
import pytest

import sureset
from benchmarks.streams import simulated

ROWS = 6000
TIME = np.arange(ROWS)
DRIFTS = {
    "none": lambda noise: noise,
    "a jump": lambda noise: noise + 50 * (TIME > 2000),
    "a trend": lambda noise: noise + TIME / 20,
    "growing errors": lambda noise: noise * 1.002**TIME,
    "calm and storm": lambda noise: noise * np.where(TIME // 700 % 2, 30, 0.1),
    "a random walk": np.cumsum,
    "wild values": lambda noise: np.where(TIME % 500 == 77, 1e100, noise / np.roll(noise, 1)),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def cal(rng):
    return sureset.calibrate_regression(np.zeros(500), rng.normal(size=500))


def with_late_labels(monitor, predictions, y, batch, late_by, **inputs):
    ends = []
    for ids in np.arange(len(y)).reshape(-1, batch):
        intervals = monitor.update(predictions[ids], row_ids=ids, **inputs)
        ends.append([intervals.low, intervals.high])
        if ids[0] >= late_by:
            monitor.label(ids - late_by, y[ids - late_by])
    return np.concatenate(ends, axis=1)


def score(low, high, y, alpha=0.1):
    return np.mean(high - low + 2 / alpha * np.maximum(np.maximum(low - y, y - high), 0))


@pytest.mark.parametrize("alpha", [0.1, 0.02])
@pytest.mark.parametrize("drift", DRIFTS)
def test_coverage_holds_under_any_drift(rng, cal, drift, alpha):
    y, monitor = DRIFTS[drift](rng.normal(size=ROWS)), sureset.Monitor(cal, alpha=alpha, adapt=True)
    intervals = monitor.update(np.zeros(ROWS), y)
    assert np.isfinite([intervals.low, intervals.high]).all()
    assert abs(intervals.contains(y).mean() - (1 - alpha)) < 0.01
    assert monitor.status().holds
    assert monitor.status().coverage.value == intervals.contains(y).mean()


def test_coverage_holds_against_values_chosen_to_miss(cal):
    monitor, covered = sureset.Monitor(cal, adapt=True), []
    for row in range(1500):
        low, high = monitor.update(0.0, row_ids=row)[0]
        y = min(high + 0.01, 5) if row % 7 else max(low - 0.01, -5)
        monitor.label(row, y)
        covered.append(low <= y <= high)
    assert np.mean(covered) > 0.87


@pytest.mark.parametrize(("batch", "late_by"), [(20, 0), (20, 40), (100, 0)])
@pytest.mark.parametrize("drift", ["none", "a jump", "growing errors", "a random walk"])
def test_coverage_holds_with_late_labels(rng, cal, drift, batch, late_by):
    y, monitor = DRIFTS[drift](rng.normal(size=ROWS)), sureset.Monitor(cal, adapt=True)
    low, high = with_late_labels(monitor, np.zeros(ROWS), y, batch, late_by)
    assert np.isfinite([low, high]).all()
    assert abs(np.mean((low <= y) & (y <= high)) - 0.9) < 0.03


def test_each_horizon_keeps_its_own_coverage(rng):
    """A random walk is forecast by its last value, and a label comes when its time does."""
    walk, horizons = (
        np.cumsum(rng.normal(size=2012) * np.linspace(1, 4, 2012)),
        np.array([1, 4, 12]),
    )
    truth = walk[np.arange(2000)[:, None] + horizons]
    cal = sureset.calibrate_regression(
        walk[:400].repeat(3), truth[:400].ravel(), strata=np.tile(horizons, 400)
    )
    monitor, covered = sureset.Monitor(cal, adapt=True), []
    for now in range(400, 2000):
        is_due = now - horizons >= 400
        monitor.label(((now - horizons) * 100 + horizons)[is_due], np.full(is_due.sum(), walk[now]))
        intervals = monitor.update([walk[now]] * 3, strata=horizons, row_ids=now * 100 + horizons)
        covered.append(intervals.contains(truth[now]))
    assert np.abs(np.mean(covered, axis=0) - 0.9).max() < 0.02


def test_each_stratum_of_sets_has_its_own_level(rng):
    strata = np.arange(20_000) % 2
    cal = sureset.calibrate(*simulated(rng, 2000, (0.5, 0.5)), strata=strata[:2000])
    proba, y = simulated(rng, 20_000, (0.5, 0.5), skill=np.where(strata, 1.0, 3.0))
    covered = (
        sureset.Monitor(cal, adapt=True).update(proba, y, strata=strata).mask[range(20_000), y]
    )
    assert np.abs(covered.reshape(-1, 2).mean(axis=0) - 0.9).max() < 0.01


@pytest.mark.filterwarnings("ignore:The label 7")
def test_labels_that_no_set_can_hold_raise_an_alarm_although_it_adapts(rng):
    monitor = sureset.Monitor(sureset.calibrate(*simulated(rng, 2000, (0.5, 0.5))), adapt=True)
    proba, y = simulated(rng, 1000, (0.5, 0.5))
    monitor.update(proba, np.where(np.arange(1000) % 2, y, 7))
    assert not monitor.status().holds


def test_an_interval_never_depends_on_its_own_value_or_a_later_one(rng, cal):
    y = rng.normal(size=300)
    first, second = (
        sureset.Monitor(cal, adapt=True).update(np.zeros(300), values)
        for values in (y, np.where(np.arange(300) < 200, y, 9))
    )
    assert (first.high[:201] == second.high[:201]).all()
    assert (first.high[201:] != second.high[201:]).all()


def test_chunks_restarts_and_repeats_change_no_interval(rng, cal, tmp_path):
    predictions, y = rng.normal(size=300), pd.Series(rng.normal(size=300) * 3, dtype="Float64")
    y[::7] = pd.NA
    whole, monitor = (
        sureset.Monitor(cal, adapt=True).update(predictions, y),
        sureset.Monitor(cal, adapt=True),
    )
    for ids in np.split(np.arange(300), [1, 2, 150]):
        assert (monitor.update(predictions[ids], y[ids], row_ids=ids).low == whole.low[ids]).all()
        sureset.save(monitor, tmp_path / "monitor")
        monitor = sureset.load(tmp_path / "monitor")
    assert (monitor.update(predictions=predictions, y=y, row_ids=range(300)).low == whole.low).all()


def test_steady_rows_pay_little_and_errors_with_a_pattern_gain_much(rng):
    for pattern, most in ((0, 1.04), (3, 0.6)):
        y = rng.normal(size=ROWS) + pattern * np.sin(TIME * np.pi / 12)
        cal, y = sureset.calibrate_regression(np.zeros(1000), y[:1000]), y[1000:]
        fixed = cal.predict(np.zeros(len(y)))
        moving = sureset.Monitor(cal, adapt=True).update(np.zeros(len(y)), y)
        assert score(moving.low, moving.high, y) < most * score(fixed.low, fixed.high, y)


def test_without_labels_the_intervals_are_as_good_as_fixed_ones(rng):
    """Calibration's errors follow each other, which is no help once the labels stop."""
    errors = np.convolve(rng.normal(size=ROWS + 9), np.ones(10), "valid")
    monitor = sureset.Monitor(
        sureset.calibrate_regression(np.zeros(2000), errors[:2000]), adapt=True
    )
    assert monitor.update(np.zeros(4000)).contains(errors[2000:]).mean() > 0.85


@pytest.mark.parametrize("given", ["spread", "quantiles"])
def test_the_models_own_uncertainty_is_used(rng, given):
    spread = np.exp(rng.normal(size=3000))
    y = spread * rng.normal(size=3000)
    parts = {"spread": spread} if given == "spread" else {"lower": -spread, "upper": spread}
    own, new = ({name: part[rows] for name, part in parts.items()} for rows in np.s_[:500, 500:])
    monitor = sureset.Monitor(
        sureset.calibrate_regression(np.zeros(500), y[:500], **own), adapt=True
    )
    intervals = monitor.update(np.zeros(2500), y[500:], **new)
    assert np.corrcoef(intervals.width, spread[500:])[0, 1] > 0.9


def test_a_model_that_was_never_wrong_in_calibration_recovers(rng):
    monitor = sureset.Monitor(sureset.calibrate_regression([5] * 3, [5] * 3), adapt=True)
    y = np.append(np.full(1000, 5.0), 5 + rng.normal(size=3000))
    covered = monitor.update(np.full(4000, 5.0), y).contains(y)
    assert covered[:1000].all()
    assert covered[1000:].mean() > 0.85


def test_the_same_forecast_each_day_is_new_rows_each_day(rng, cal):
    profile, days = np.sin(np.arange(48) / 8), rng.normal(size=(5, 48))
    monitor, named = (sureset.Monitor(cal, adapt=True) for _ in range(2))
    for day, y in enumerate(profile + days):
        assert (monitor.update(profile).high == named.update(profile, batch_key=day).high).all()
        for _ in range(2):
            monitor.update(profile, y), named.update(profile, y, batch_key=day)
    assert monitor.totals == named.totals
    assert (monitor.totals.rows, monitor.totals.labelled) == (240, 240)
