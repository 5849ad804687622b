"""Awkward targets: bounded, mostly zero, fixed exactly, or several at once."""

import numpy as np
import pandas as pd
import pytest

import sureset
from tests.simulation import assert_at_least, assert_mean_at_least, measured


def claims(random, rows):
    """Predicted means, claims of which four in five are zero, and the chance of one."""
    chance = random.beta(1, 4, rows)
    return 1_000 * chance, (random.random(rows) < chance) * random.exponential(1_000, rows), chance


@pytest.mark.parametrize("value", [0, 50])
def test_the_chance_of_a_claim_is_calibrated(value):
    point, y, chance = claims(np.random.default_rng(0), 23_000)
    cal = sureset.calibrate_regression(point[:3_000], y[:3_000])
    distributions = cal.predict_distribution(point[3_000:])
    stated = distributions.probability_above(value)
    assert np.abs(stated - chance[3_000:] * np.exp(-value / 1_000)).mean() < 0.03
    checked = sureset.evaluate(distributions, y[3_000:], exceeding=value)
    assert checked.stated == pytest.approx(checked.observed.value, abs=0.02)
    assert checked.verdict == "as estimated"
    assert sureset.evaluate(distributions, y[3_000:][::-1], exceeding=value).verdict == "off"


def test_a_value_for_each_row_is_calibrated_at_a_point_mass():
    point, y, _ = claims(np.random.default_rng(1), 1_000)
    distributions = sureset.calibrate_regression(point, y).predict_distribution(point)
    assert np.array_equal(
        distributions.probability_above(0 * y), distributions.probability_above(0)
    )


def test_sound_estimates_are_seldom_called_off():
    random, verdicts = np.random.default_rng(2), []
    for _ in range(150):
        point, y, _ = claims(random, 2_400)
        cal = sureset.calibrate_regression(point[:400], y[:400])
        checked = sureset.evaluate(cal.predict_distribution(point[400:]), y[400:], exceeding=0)
        verdicts.append(checked.verdict == "as estimated")
    assert_at_least(verdicts, 0.97)


def test_bounds_cut_intervals_and_cost_no_coverage():
    point, y, _ = claims(np.random.default_rng(3), 2_000)
    free, bounded = (
        sureset.calibrate_regression(point[:500], y[:500], bounds=own) for own in (None, (0, None))
    )
    wide, cut = free.predict(point), bounded.predict(point)
    assert wide.low.min() < 0 == cut.low.min()
    assert np.array_equal(wide.contains(y), cut.contains(y))
    assert np.array_equal(wide.high, cut.high)
    assert bounded.predict([-1e6])[0] == (0, 0)
    distributions = bounded.predict_distribution(point)
    assert distributions.quantile(0.01).min() == 0
    assert (distributions.probability_above(-1) == 1).all()


@pytest.mark.parametrize(
    ("bounds", "message"), [((1, None), "outside the bounds"), ((2, 1), "below"), (0, "a pair")]
)
def test_impossible_bounds_are_refused(bounds, message):
    with pytest.raises(sureset.InputError, match=message):
        sureset.calibrate_regression([1, 2], [0, 2], bounds=bounds)


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_rounding_does_not_miss_a_fixed_price(precision):
    random = np.random.default_rng(4)
    prices = random.uniform(1, 500, 2_000).round(2)
    means = np.cumsum(np.tile(prices, (200, 1)), axis=0)[-1] / 200
    cal = sureset.calibrate_regression(means[:500].astype(precision), prices[:500])
    intervals = cal.predict(means.astype(precision))
    assert intervals.contains(prices).all()
    assert intervals.width.max() < 0.001


def several(random, rows):
    """Three targets on very different scales, two of which err together."""
    errors = random.normal(size=(rows, 3))
    errors[:, 1] += 2 * errors[:, 0]
    point = random.normal(size=(rows, 3))
    return point, point + errors * [0.001, 1, 1_000]


@pytest.mark.parametrize("nonconformity", ["absolute", "signed"])
def test_all_targets_are_covered_at_once_and_not_much_more(nonconformity):
    random, shares = np.random.default_rng(5), []
    for _ in range(200):
        cal = sureset.calibrate_regression(*several(random, 200), nonconformity=nonconformity)
        point, y = several(random, 500)
        shares.append(cal.predict(point).contains(y).mean())
    assert_mean_at_least(shares, 0.9)
    assert np.mean(shares) < 0.935


@pytest.mark.parametrize("seed", range(10))
def test_no_table_of_tied_targets_loses_more_than_alpha_of_its_rows(seed):
    y, covered = np.random.default_rng(seed).integers(25, size=(30, 2)), 0
    for row, own in enumerate(y):
        cal = sureset.calibrate_regression(np.zeros((29, 2)), np.delete(y, row, 0))
        covered += cal.predict([[0, 0]], 0.3).contains(own)[0]
    assert covered >= 21


def test_targets_go_by_name_with_strata_and_bounds():
    point, spread, y = measured(np.random.default_rng(6), 3_000)
    truth = pd.DataFrame({"cost": np.abs(y), "days": y[::-1]}, index=np.arange(3_000) * 2)
    given = pd.DataFrame({"days": point[::-1], "cost": np.abs(point)}, index=truth.index)
    strata = spread > 1
    cal = sureset.calibrate_regression(
        given[:1_000], truth[:1_000], strata=strata[:1_000], bounds={"cost": (0, None)}
    )
    intervals = cal.predict(given[1_000:], strata=strata[1_000:])
    assert intervals["cost"].low.min() == 0 > intervals["days"].low.min()
    assert intervals.to_frame()["prediction_days"].equals(given["days"][1_000:])
    checked = sureset.evaluate(intervals, truth[1_000:])
    assert checked.verdict == "as promised"
    assert [rate.value for rate in checked.by_stratum.values()] == pytest.approx(
        [0.9, 0.9], abs=0.04
    )
    assert checked.by_target["cost"].coverage.value > checked.coverage.value
    assert sureset.evaluate(intervals, truth[1_000:] + 1).verdict == "below promise"
