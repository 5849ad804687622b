import json

import numpy as np
import pytest
from crepes import ConformalPredictiveSystem
from crepes import ConformalRegressor as CrepesRegressor
from hypothesis import given
from hypothesis import strategies as st
from mapie.regression import (
    ConformalizedQuantileRegressor,
    CrossConformalRegressor,
    SplitConformalRegressor,
)
from sklearn.model_selection import PredefinedSplit

import sureset
from benchmarks.peers import GivenColumn
from sureset import InputError, SuresetWarning, calibrate_regression
from sureset.conformal.ranks import threshold_rank
from sureset.conformal.regression.calibration import build_regression
from sureset.evaluation.intervals import exact_sum
from sureset.scores import Residual
from sureset.scores.residuals import Forecast
from tests.simulation import assert_at_least, assert_exactly, measured

ignore_shortage = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")


def on_residuals(residuals, **options):
    return calibrate_regression(np.zeros(len(residuals)), residuals, **options)


@pytest.mark.parametrize(("rows", "alpha", "half"), [(19, 0.1, 18), (99, 0.45, 55)])
def test_half_widths(rows, alpha, half):
    assert on_residuals(np.arange(1, rows + 1)).predict([0], alpha)[0] == (-half, half)


def test_too_few_rows_give_an_infinite_interval():
    with pytest.warns(SuresetWarning, match="9 rows are needed"):
        intervals = on_residuals(np.arange(1, 7)).predict([0], 0.1)
    assert intervals[0] == (-np.inf, np.inf)
    assert sureset.evaluate(intervals, [3]).to_dict()["mean_width"] is None


def test_crossed_ends_are_flagged_empty():
    cal = calibrate_regression(None, [0] * 19, lower=[-1] * 19, upper=[1] * 19)
    intervals = cal.predict(lower=[4, 4], upper=[5, 7])
    assert intervals.empty.tolist() == [True, False]
    assert [intervals[0], intervals[1]] == [(), (5, 6)]
    assert "empty" in repr(intervals)
    evaluation = sureset.evaluate(intervals, [4.5, 5.5])
    assert (evaluation.coverage.value, evaluation.empty_rate.value) == (0.5, 0.5)


def test_an_unseen_stratum_gets_an_infinite_interval():
    cal = on_residuals(np.arange(1, 39), strata=["a"] * 19 + ["b"] * 19)
    with pytest.warns(SuresetWarning, match="never saw the stratum 'c'"):
        assert cal.predict([0] * 3, strata=list("abc")).high.tolist() == [18, 37, np.inf]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictions": [1, np.nan]}, "row 1 .* missing or infinite"),
        ({"y": [1, np.inf]}, "row 1 .* y is missing or infinite"),
        ({"y": [1, 2, 3]}, "y has 3 rows"),
        ({"y": ["a", "b"]}, "only numbers"),
        ({"predictions": [[1, 2], [3, 4]]}, "Quantiles go in lower="),
        ({"spread": [1, 0]}, "row 1 .* not positive"),
        ({"spread": [1]}, "one number for each row"),
        ({"lower": [0, 1]}, "both lower= and upper="),
        ({"nonconformity": "normalised"}, "pass spread="),
        ({"predictions": [], "y": []}, "no rows"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        calibrate_regression(**{"predictions": [1, 2], "y": [1, 2], **options})


@given(st.integers(0, 2**32), st.sampled_from([1e-3, 1, 1e9]))
def test_rounding_never_drops_a_tied_value(seed, size):
    point, y, spread = np.random.default_rng(seed).random(3) * [size, 1, 1]
    cal = calibrate_regression([point] * 19, [y] * 19, spread=[spread] * 19)
    assert cal.predict([point], spread=[spread]).contains([y])[0]


@ignore_shortage
@given(st.integers(0, 2**32), st.integers(2, 7), st.sampled_from([0.05, 0.2, 0.6]), st.booleans())
def test_cv_plus_is_its_definition(seed, count, alpha, signed):
    random = np.random.default_rng(seed)
    y, strata = random.integers(-5, 6, 60) * 1.0, random.integers(2, size=60)
    folds = np.append(np.arange(count), random.integers(count, size=60 - count))
    score = Residual(0, 1, 0, signed)
    cal = build_regression(
        Forecast(np.zeros(60), np.ones(60)), y, score, strata=strata, folds=folds, method="cv"
    )
    point, spread = random.integers(1, 5, (2, count, 2)) * 1.0
    intervals = cal.predict(point, alpha, spread=spread, strata=[0, 1])
    for row in (0, 1):
        own = strata == row
        below, above = (-y[own], y[own]) if signed else (abs(y[own]),) * 2
        rank = threshold_rank(own.sum(), alpha / 2 if signed else alpha)
        centre, unit = point[folds[own], row], spread[folds[own], row]
        high = np.append(np.sort(centre + above * unit), np.inf)[rank - 1]
        low = -np.append(np.sort(-centre + below * unit), np.inf)[rank - 1]
        assert intervals[row] == ((low, high) if low <= high else ())


@ignore_shortage
@given(st.integers(0, 2**32), st.sampled_from(["absolute", "signed"]))
def test_left_out_intervals_are_those_of_the_other_rows(seed, name):
    y = np.random.default_rng(seed).integers(-4, 5, 11)
    own = on_residuals(y, nonconformity=name)._left_out_intervals(0.3)
    for row in range(11):
        assert own[row] == on_residuals(np.delete(y, row), nonconformity=name).predict([0], 0.3)[0]


def test_the_fewest_rows_that_give_finite_intervals_give_a_finite_estimate():
    assert np.isfinite(on_residuals(np.arange(9))._left_out_intervals(0.1).width).all()


@pytest.mark.parametrize("normalised", [False, True])
def test_intervals_equal_those_of_crepes(normalised):
    point, spread, y = measured(np.random.default_rng(0), 600)
    own, new = (spread[:503], spread[503:]) if normalised else (None, None)
    ours = calibrate_regression(point[:503], y[:503], spread=own).predict(point[503:], spread=new)
    theirs = CrepesRegressor().fit((y - point)[:503], sigmas=own)
    expected = theirs.predict_int(point[503:], sigmas=new, confidence=0.9)
    np.testing.assert_allclose(np.c_[ours.low, ours.high], expected)


def test_quantiles_equal_those_of_crepes():
    point, spread, y = measured(np.random.default_rng(0), 600)
    cal = calibrate_regression(point[:503], y[:503], spread=spread[:503])
    ours = cal.predict_distribution(point[503:], spread=spread[503:])
    theirs = ConformalPredictiveSystem().fit((y - point)[:503], sigmas=spread[:503])
    expected = theirs.predict_percentiles(
        point[503:], sigmas=spread[503:], lower_percentiles=[10], higher_percentiles=[80]
    )
    np.testing.assert_allclose(np.c_[ours.quantile(0.1), ours.quantile(0.8)], expected)


def test_split_and_quantile_intervals_equal_those_of_mapie():
    point, spread, y = measured(np.random.default_rng(1), 600)
    X = np.c_[point - spread, point + spread, point]
    models = [GivenColumn(column).unmoved() for column in range(3)]
    theirs = SplitConformalRegressor(models[2], prefit=True).conformalize(X[:499], y[:499])
    ours = calibrate_regression(point[:499], y[:499]).predict(point[499:])
    np.testing.assert_allclose(
        np.c_[ours.low, ours.high], theirs.predict_interval(X[499:])[1][..., 0]
    )
    theirs = ConformalizedQuantileRegressor(models, prefit=True).conformalize(X[:499], y[:499])
    cal = calibrate_regression(None, y[:499], lower=X[:499, 0], upper=X[:499, 1])
    ours = cal.predict(lower=X[499:, 0], upper=X[499:, 1])
    expected = theirs.predict_interval(X[499:], symmetric_correction=True)[1][..., 0]
    np.testing.assert_allclose(np.c_[ours.low, ours.high], expected)


def test_cv_plus_equals_that_of_mapie():
    point, _, y = measured(np.random.default_rng(2), 300)
    X = point[:, None]
    ours = sureset.ConformalRegressor(GivenColumn(), method="cv").fit(X[:199], y[:199])
    folds = ours.calibration_.folds[np.argsort(ours.calibration_.y)][
        np.argsort(np.argsort(y[:199]))
    ]
    theirs = CrossConformalRegressor(GivenColumn(), cv=PredefinedSplit(folds))
    expected = theirs.fit_conformalize(X[:199], y[:199]).predict_interval(X[199:])[1][..., 0]
    intervals = ours.predict_interval(X[199:])
    np.testing.assert_allclose(np.c_[intervals.low, intervals.high], expected)


@pytest.mark.parametrize("name", ["absolute", "signed", "normalised", "quantile", Residual(0.5, 2)])
def test_coverage_is_what_the_ranks_say(name):
    random, hits = np.random.default_rng(3), []
    for _ in range(1200):
        point, spread, y = measured(random, 10)
        parts = {"spread": spread, "lower": point - 2 * spread, "upper": point + spread}
        own, new = ({k: v[rows] for k, v in parts.items()} for rows in (slice(9), slice(9, 10)))
        cal = calibrate_regression(point[:9], y[:9], nonconformity=name, **own)
        hits.append(cal.predict(point[9:], 0.2, **new).contains(y[9:])[0])
    assert_exactly(hits, 0.8)


def test_distributions_are_calibrated():
    random, below, chances, exceeded = np.random.default_rng(4), [], [], []
    for _ in range(1500):
        point, spread, y = measured(random, 20)
        cal = calibrate_regression(point[:19], y[:19], spread=spread[:19])
        distribution = cal.predict_distribution(point[19:], spread=spread[19:])
        below.append([y[19] <= distribution.quantile(share)[0] for share in (0.1, 0.75)])
        chances.append(distribution.probability_above(y[19])[0])
        exceeded.append(distribution.probability_above(distribution.quantile(0.75) + 1e-9)[0])
    assert_exactly(np.array(below)[:, 0], 0.1)
    assert_exactly(np.array(below)[:, 1], 0.75)
    assert_exactly(np.array(chances) < 0.3, 0.3)
    assert set(exceeded) == {4.5 / 20}


def test_assurance_holds_for_the_calibration_at_hand():
    random = np.random.default_rng(5)
    cals = [on_residuals(random.uniform(-1, 1, 80), nonconformity="signed") for _ in range(400)]
    assert_at_least([cal.predict([0], assurance=0.9).width[0] >= 1.8 for cal in cals], 0.9)


def test_evaluation_by_width():
    point, spread, y = measured(np.random.default_rng(6), 3000)
    cal = calibrate_regression(point[:1000], y[:1000], spread=spread[:1000])
    intervals, y = cal.predict(point[1000:], spread=spread[1000:]), y[1000:]
    evaluation = sureset.evaluate(intervals, y)
    missed_by = np.maximum(intervals.low - y, 0) + np.maximum(y - intervals.high, 0)
    assert evaluation.interval_score == pytest.approx(np.mean(intervals.width + 20 * missed_by))
    assert evaluation.mean_width == pytest.approx(intervals.width.mean())
    narrow = intervals.width <= evaluation.by_width[0].up_to
    assert evaluation.by_width[0].coverage.value == intervals.contains(y)[narrow].mean()
    assert evaluation.verdict == "as promised"
    assert sureset.evaluate(intervals, y + 1).verdict == "below promise"
    for result in (cal, intervals, evaluation, cal.predict_distribution([0], spread=[1])):
        assert repr(result)
        assert len(result.to_frame())
        assert json.dumps(result.to_dict(), allow_nan=False)


@given(st.lists(st.floats(0, 1e150), max_size=30), st.integers(0, 30))
def test_sums_do_not_depend_on_chunks(values, cut):
    values = np.array(values)
    assert exact_sum(values[:cut]) + exact_sum(values[cut:]) == exact_sum(values[::-1])
    assert float(exact_sum(values)) == pytest.approx(values.sum(), rel=1e-9)
