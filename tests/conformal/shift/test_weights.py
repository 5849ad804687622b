"""Estimated likelihood ratios."""

import numpy as np
import pandas as pd
import pytest

import sureset
from benchmarks.questions import airfoil_trials
from tests.simulation import assert_mean_at_least


def table(random, rows, shift):
    size = random.normal(shift, size=rows)
    region = np.where(random.random(rows) < 0.3 + 0.3 * shift, "north", "south")
    noise = np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows))
    X = pd.DataFrame({"income": 1e9 + 1e6 * np.exp(size), "region": region, "noise": noise})
    ratio = np.exp(size - 0.5) * np.where(region == "north", 0.6 / 0.3, 0.4 / 0.7)
    return X, ratio, random.normal(size=rows) * np.exp(size / 2) * (1 + (region == "north"))


def test_the_ratios_of_a_mixed_table_are_found():
    random = np.random.default_rng(0)
    (old, ratio, _), (new, new_ratio, _) = table(random, 2000, 0), table(random, 700, 1)
    for_cal, for_new = sureset.shift_weights(old, new[["region", "noise", "income"]])
    assert for_cal.mean() == pytest.approx(1)
    assert np.abs(for_cal - ratio).mean() < 0.15
    assert np.median(np.abs(np.log(for_new / new_ratio))) < 0.15


def test_without_a_shift_the_weights_stay_even_however_many_columns_there_are():
    old, new = np.random.default_rng(1).normal(size=(2, 300, 40))
    for_cal, _ = sureset.shift_weights(old, new)
    assert sureset.calibrate_regression(*old.T[:2], weights=for_cal).effective_rows > 270


def test_a_change_of_spread_is_found_too():
    random = np.random.default_rng(2)
    old, new = random.normal(size=(2000, 2)), random.normal(size=(2000, 2)) * [0.5, 1]
    for_cal, _ = sureset.shift_weights(old, new)
    assert np.average(old[:, 0] ** 2, weights=for_cal) < 0.35


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
def test_estimated_weights_restore_coverage():
    random, weighted, plain = np.random.default_rng(3), [], []
    for _ in range(30):
        (old, _, y), (new, _, later) = table(random, 1000, 0), table(random, 500, 1)
        estimated = sureset.shift_weights(old, new)
        for found, (for_cal, for_new) in ((weighted, estimated), (plain, (None, None))):
            cal = sureset.calibrate_regression(0 * y, y, weights=for_cal)
            found.append(cal.predict(0 * later, weights=for_new).contains(later).mean())
    assert_mean_at_least(weighted, 0.9)
    assert np.mean(plain) < 0.75


def test_a_column_that_tells_the_tables_apart_is_named():
    frame = pd.DataFrame(
        {"x": np.random.default_rng(4).normal(size=400), "day": np.arange(400) / 7}
    )
    with pytest.warns(sureset.SuresetWarning, match="'day' differs most"):
        sureset.shift_weights(frame[:200], frame[200:])
    with pytest.raises(sureset.InputError, match="at least 20"):
        sureset.shift_weights(frame, frame[:5])


@pytest.mark.usefixtures("data_folder")
def test_the_airfoil_experiment_comes_out_as_published():
    coverage = {name: own[:, 0].mean() for name, own in airfoil_trials(300, False).items()}
    published = {"no shift": 0.90, "shift, no weights": 0.82, "shift, true weights": 0.91}
    assert coverage == pytest.approx(published, abs=0.012)
