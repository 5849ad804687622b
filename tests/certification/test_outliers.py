"""Outlier p-values, and the share of false discoveries."""

import crepes
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sureset
from tests.simulation import assert_at_least, assert_exactly, assert_mean_at_least


@pytest.mark.parametrize("digits", [8, 0])
def test_an_ordinary_row_is_flagged_no_more_often_than_its_p_value_says(digits):
    draws = np.random.default_rng(0).normal(size=(3000, 20)).round(digits)
    p_values = np.array([sureset.calibrate_outliers(one[1:]).p_values(one[0])[0] for one in draws])
    for alpha in (0.05, 0.25):
        (assert_exactly if digits else assert_at_least)(p_values > alpha, 1 - alpha)


def test_the_share_of_false_discoveries_is_bounded_and_outliers_are_found():
    random, precision, found = np.random.default_rng(1), [], []
    is_outlier = np.arange(200) < 20
    for _ in range(1500):
        cal = sureset.calibrate_outliers(random.normal(size=400))
        selected = cal.select(random.normal(size=200) + 3.5 * is_outlier, max_error=0.2).selected
        precision.append(is_outlier[selected].mean() if selected.any() else 1)
        found.append(selected[is_outlier].mean())
    assert_mean_at_least(precision, 1 - 0.2 * 0.9)
    assert np.mean(found) > 0.85


def test_p_values_equal_crepes_and_the_selection_equals_scipys():
    random = np.random.default_rng(2)
    known, new = random.normal(size=500).round(1), random.normal(1, 2, 300).round(1)
    found = sureset.calibrate_outliers(known).select(new, max_error=0.15)
    peer = crepes.ConformalClassifier().fit(known).predict_p(new[:, None], smoothing=False)
    np.testing.assert_allclose(found.p_values, peer[:, 0])
    assert found.selected.any()
    np.testing.assert_array_equal(found.selected, stats.false_discovery_control(peer[:, 0]) <= 0.15)


def test_it_says_how_many_rows_would_select_a_lone_outlier():
    batch = np.append(np.zeros(99), np.inf)
    found = sureset.calibrate_outliers(np.arange(200)).select(batch)
    assert not found.selected.any()
    assert "takes 999 calibration rows" in " ".join(repr(found).split())
    assert sureset.calibrate_outliers(np.arange(999)).select(batch).selected.sum() == 1


def test_it_saves_and_leaves_the_callers_scores_alone(tmp_path):
    known, new = np.arange(99.0), pd.Series([500.0, 3.0], index=["b", "a"])
    sureset.save(sureset.calibrate_outliers(known), tmp_path / "outliers.sureset")
    known[:] = 0
    frame = sureset.load(tmp_path / "outliers.sureset").select(new).to_frame()
    assert frame["selected"].to_dict() == {"b": True, "a": False}
    assert new.tolist() == [500, 3]
    assert len(sureset.calibrate_outliers(known).select([])) == 0


@pytest.mark.parametrize(
    ("scores", "message"),
    [([], "no scores"), ([1, np.nan], "In row 1"), (np.ones((5, 3)), "not the features")],
)
def test_bad_scores_are_named(scores, message):
    with pytest.raises(sureset.InputError, match=message):
        sureset.calibrate_outliers(scores)
