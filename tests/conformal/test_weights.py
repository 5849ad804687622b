"""Sets and intervals under covariate shift."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import sureset
from tests.simulation import assert_at_least, assert_exactly, classified, measured

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
SHIFT = 1.0


def features(random, rows):
    """Calibration rows, then one new row from further right; and their likelihood ratios."""
    x = random.normal(size=rows + 1) + SHIFT * (np.arange(rows + 1) == rows)
    return x, np.exp(SHIFT * x)


def noisy_classes(random, x):
    """A model that is as sure everywhere, and wrong more often to the right."""
    proba, labels = classified(random, len(x), sharpness=3)
    is_noise = random.random(len(x)) < special.expit(3 * x - 4)
    return proba, np.where(is_noise, random.integers(3, size=len(x)), labels)


@pytest.mark.parametrize("score", ["absolute", "signed"])
def test_intervals_cover_shifted_rows_only_with_weights(score):
    random, weighted, plain = np.random.default_rng(0), [], []
    for _ in range(1000):
        x, ratio = features(random, 150)
        y, zeros = random.normal(size=len(x)) * np.exp(x / 2), np.zeros(150)
        for hits, known, new in ((weighted, ratio[:-1], ratio[-1:]), (plain, None, None)):
            cal = sureset.calibrate_regression(zeros, y[:-1], nonconformity=score, weights=known)
            hits.append(cal.predict([0], 0.2, weights=new).contains(y[-1])[0])
    assert_at_least(weighted, 0.8)
    assert np.mean(weighted) < 0.89
    assert np.mean(plain) < 0.7


@pytest.mark.parametrize("by_class", [False, True])
def test_smoothed_sets_cover_shifted_rows_exactly(by_class):
    random, hits, plain, true = np.random.default_rng(1), [], [], []
    options = {"classes": range(3), "by_class": by_class, "smooth": True, "seed": 0}
    for trial in range(1500):
        x, ratio = features(random, 90)
        proba, labels = noisy_classes(random, x)
        for found, known, new in ((hits, ratio[:-1], ratio[-1:]), (plain, None, None)):
            cal = sureset.calibrate(proba[:-1], labels[:-1], weights=known, **options)
            found.append(labels[-1] in cal.predict(proba[-1], 0.2, weights=new, row_ids=[trial])[0])
        true.append(labels[-1])
    for group in [np.array(true) == label for label in range(3)] if by_class else [slice(None)]:
        assert_exactly(np.array(hits)[group], 0.8)
    assert np.mean(plain) < 0.74


@given(
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from([0, 1, 2, 8])), max_size=12),
    st.sampled_from([1, 2, 16]),
    st.sampled_from([0.125, 0.25, 0.5]),
)
def test_the_interval_is_the_papers_weighted_quantile(rows, own, alpha):
    errors, weights = np.array([*rows, (3, 1)]).T
    total = int(weights.sum()) + own
    reached = [e for e in errors if Fraction(int(weights[errors <= e].sum()), total) >= 1 - alpha]
    cal = sureset.calibrate_regression(np.zeros(len(errors)), errors, weights=weights)
    assert cal.predict([0], alpha, weights=own).high[0] == min(reached, default=np.inf)


@pytest.mark.parametrize("by_class", [False, True, "auto", "clustered"])
def test_equal_weights_change_no_p_value(by_class):
    proba, labels = classified(np.random.default_rng(2), 400, 4, digits=1, prior=[9, 9, 9, 0.1])
    options = {"classes": range(4), "by_class": by_class, "strata": np.arange(300) % 2}
    plain = sureset.calibrate(proba[:300], labels[:300], **options)
    weighted = sureset.calibrate(proba[:300], labels[:300], weights=[0.3] * 300, **options)
    new = {"strata": np.arange(100) % 3}
    np.testing.assert_array_equal(
        weighted.p_values(proba[300:], weights=0.3, **new), plain.p_values(proba[300:], **new)
    )
    np.testing.assert_array_equal(
        weighted.predict(proba[300:], weights=0.3, **new).mask,
        plain.predict(proba[300:], **new).mask,
    )


def test_equal_weights_change_no_interval():
    point, spread, y = measured(np.random.default_rng(3), 99)
    given = {"spread": spread, "strata": np.arange(99) % 2}
    plain = sureset.calibrate_regression(point, y, **given).predict(point, **given)
    cal = sureset.calibrate_regression(point, y, weights=np.full(99, 7), **given)
    weighted = cal.predict(point, weights=7, **given)
    np.testing.assert_array_equal([weighted.low, weighted.high], [plain.low, plain.high])


@pytest.fixture(scope="module")
def weighted():
    random = np.random.default_rng(4)
    proba, labels = classified(random, 200)
    weights = np.repeat([1.0, 3.0], 100)
    sets = sureset.calibrate(proba, labels, weights=weights)
    intervals = sureset.calibrate_regression(proba[:, 0], labels, weights=weights)
    return sets, intervals, proba


def test_the_effective_number_of_rows_is_reported(weighted):
    for cal in weighted[:2]:
        assert cal.to_dict()["effective_rows"] == cal.effective_rows == pytest.approx(160)
        assert "the 200 count as 160 rows" in " ".join(repr(cal).split())


def test_a_row_that_outweighs_the_calibration_gets_everything_and_a_warning(weighted):
    sets, intervals, _ = weighted
    with pytest.warns(sureset.SuresetWarning, match="1 of the 2 rows get every label"):
        assert sets.predict([[1, 0, 0]] * 2, weights=[0, 1e140]).sizes.tolist() == [1, 3]
    with pytest.warns(sureset.SuresetWarning, match="1 of the 2 rows get an infinite interval"):
        assert np.isinf(intervals.predict([0, 0], weights=[0, 1e9]).high).tolist() == [False, True]


@pytest.mark.parametrize(
    "ask",
    [
        lambda sets, intervals: sureset.certify(sets),
        lambda sets, intervals: sureset.certify(intervals, tolerance=1),
        lambda sets, intervals: sureset.select(sets, [[1, 0, 0]] * 50),
        lambda sets, intervals: sureset.automation_curve(sets),
        lambda sets, intervals: sureset.singleton_error(sets),
        lambda sets, intervals: sureset.decisive_error(intervals, tolerance=1),
        lambda sets, intervals: sureset.across_levels(sets),
        lambda sets, intervals: sureset.calibrate_probabilities(sets),
        lambda sets, intervals: sureset.Monitor(sets),
        lambda sets, intervals: sureset.Monitor(intervals),
        lambda sets, intervals: sets.thresholds(),
        lambda sets, intervals: sets.predict([1, 0, 0], weights=1, assurance=0.9),
        lambda sets, intervals: intervals.predict([1], weights=1, assurance=0.9),
        lambda sets, intervals: intervals.predict_distribution([1]),
    ],
)
def test_what_weights_do_not_support_is_refused(weighted, ask):
    with pytest.raises(sureset.InputError, match="without weights"):
        ask(*weighted[:2])


def test_lone_labels_get_no_estimate_from_rows_unlike_theirs(weighted):
    sets, _, proba = weighted
    assert sets.predict(proba, weights=1).to_frame()["error"].isna().all()


@pytest.mark.parametrize(
    ("known", "new", "message"),
    [
        ([1, 1, -2], 1, "row 2.*logarithms"),
        ([1, np.nan, 1], 1, "row 1.*missing"),
        ([0, 0, 0], 1, "Every weight is 0"),
        ([1, 1], 1, "weights has 2 rows"),
        ([1, 1, 1], None, "pass weights="),
        ([1, 1, 1], [1, 1], "weights has 2 rows"),
        (None, 1, "made without them"),
    ],
)
def test_bad_weights_are_named(known, new, message):
    with pytest.raises(sureset.InputError, match=message):
        sureset.calibrate_regression([0, 0, 0], [1, 2, 3], weights=known).predict([0], weights=new)
    with pytest.raises(sureset.InputError, match=message):
        sureset.calibrate(np.eye(3), [0, 1, 2], weights=known).predict([1, 0, 0], weights=new)


def test_the_verdict_allows_for_uneven_weights():
    random, verdicts = np.random.default_rng(5), {1.0: [], 2.0: []}
    for _ in range(150):
        x, new = random.normal(size=1000), random.normal(1.5, size=2000)
        y, later = (random.normal(size=len(one)) * np.exp(one / 4) for one in (x, new))
        cal = sureset.calibrate_regression(0 * x, y, weights=np.exp(1.5 * x))
        intervals = cal.predict(0 * new, weights=np.exp(1.5 * new))
        for noise, found in verdicts.items():
            found.append(sureset.evaluate(intervals, noise * later).verdict == "as promised")
    assert_at_least(verdicts[1.0], 0.99)
    assert np.mean(verdicts[2.0]) < 0.2


def test_weights_are_saved(weighted, tmp_path):
    sets, intervals, proba = weighted
    for cal, rows in ((sets, proba), (intervals, proba[:, 0])):
        sureset.save(cal, tmp_path / "weighted.sureset")
        given = {"weights": np.linspace(0, 9, 200)}
        loaded = sureset.load(tmp_path / "weighted.sureset")
        assert loaded.predict(rows, **given).to_dict() == cal.predict(rows, **given).to_dict()
