"""Small inputs with known answers: faults that users of conformal libraries have met."""

import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import sureset
from sureset import InputError, SuresetWarning
from sureset.conformal.ranks import p_value
from tests.simulation import classified

FRAMES = [pd.DataFrame, pl.DataFrame, pa.table]


def from_scores(scores, **options):
    """Two classes, where every row is an "a" with the given score."""
    matrix = np.column_stack([scores, scores])
    return sureset.calibrate_scores(matrix, ["a"] * len(scores), classes=["a", "b"], **options)


@pytest.fixture
def rows():
    return classified(np.random.default_rng(0), 200)


@pytest.fixture
def cal(rows):
    return sureset.calibrate(rows[0], np.array(list("abc"))[rows[1]])


def test_the_threshold_is_the_eighteenth_of_nineteen():
    assert from_scores(np.arange(1, 20) / 20).thresholds(0.1).tolist() == [0.9, 0.9]


def test_nineteen_rows_are_needed_at_five_percent():
    assert from_scores(np.arange(19.0)).thresholds(0.05).tolist() == [18, 18]
    with pytest.warns(SuresetWarning, match="19 rows are needed"):
        assert from_scores(np.arange(18.0)).predict([[99, 99]], 0.05)[0] == ("a", "b")


def test_a_p_value_equal_to_alpha_is_out():
    cal = from_scores(np.arange(1, 10) / 10)
    assert cal.p_values([[0.99, 0.5]]).tolist() == [[0.1, 0.6]]
    assert cal.predict([[0.99, 0.5]], 0.1)[0] == ("b",)


def test_a_tie_counts_as_stranger():
    assert from_scores([0.1, 0.2, 0.3]).p_values([[0.2, 0.2]])[0, 0] == 0.75
    assert p_value(1, 1, 3, 0.5) == 0.5


@pytest.mark.parametrize(("rows", "alpha", "rank"), [(99, 0.45, 55), (9, 0.3, 7)])
def test_floating_point_does_not_move_the_rank(rows, alpha, rank):
    assert from_scores(np.arange(1.0, rows + 1)).thresholds(alpha)[0] == rank


def test_each_class_has_its_own_threshold():
    scores = np.concatenate([np.arange(1, 10) / 100, np.arange(1, 10) / 10])
    cal = sureset.calibrate_scores(np.c_[scores, scores], ["a"] * 9 + ["b"] * 9, by_class=True)
    assert cal.thresholds(0.1).tolist() == [0.09, 0.9]


@pytest.mark.parametrize("classes", [[1, 2, 3], ["z", "m", "a"]])
def test_labels_are_not_column_numbers(classes):
    cal = sureset.calibrate([[0.1, 0.2, 0.7]], classes[-1:], classes=classes)
    assert cal.scores[0] == pytest.approx(0.3, abs=1e-7)


@pytest.mark.parametrize("frame", FRAMES)
def test_columns_are_matched_by_name(cal, rows, frame):
    columns = dict(zip("abc", rows[0].T, strict=True))
    shuffled = frame({name: columns[name] for name in "cab"})
    assert np.array_equal(cal.predict(shuffled).mask, cal.predict(rows[0]).mask)
    with pytest.raises(InputError, match="no column for the class 'b'"):
        cal.predict(frame({name: columns[name] for name in "ac"}))


def test_a_series_is_matched_by_position(rows):
    proba, labels = rows
    shuffled = pd.Series(labels, index=np.random.default_rng(1).permutation(len(labels)))
    assert np.array_equal(sureset.calibrate(pd.DataFrame(proba), shuffled).labels, labels)


def test_a_class_that_calibration_never_saw(rows):
    proba, labels = rows[0][rows[1] < 2], np.array(["a", "b"])[rows[1][rows[1] < 2]]
    cal = sureset.calibrate(proba, labels, classes=list("abc"), by_class=True)
    with pytest.warns(SuresetWarning, match="'c' is in every set"):
        assert cal.predict(rows[0]).mask[:, 2].all()
    assert not sureset.certify(cal, 0.5).decide([[0, 0, 1]]).accepted.any()


@pytest.mark.parametrize("name", ["hinge", "brier", "aps", "hcs"])
def test_a_cast_to_float32_changes_no_set(name):
    proba, labels = classified(np.random.default_rng(2), 400, digits=1)
    cal = sureset.calibrate(proba, labels, nonconformity=name)
    assert np.array_equal(cal.predict(proba, 0.2).mask, cal.predict(proba.astype("f4"), 0.2).mask)


@pytest.mark.parametrize("digits", [2, 3])
def test_rounded_probabilities_are_accepted(digits):
    proba, labels = classified(np.random.default_rng(3), 3000, 10)
    assert len(sureset.calibrate(proba.round(digits), labels).labels) == 3000


def test_unnamed_columns_need_classes():
    with pytest.raises(InputError, match="Pass classes="):
        sureset.calibrate([[0.2, 0.3, 0.5]] * 2, [1, 2])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([np.nan, 0.5, 0.5], "row 7 .* missing"),
        ([np.inf, 0, 0], "row 7 .* infinite"),
        ([-0.1, 0.6, 0.5], "row 7 .* negative"),
        ([2.5, 0.1, 1.0], "row 7 .* softmax"),
        ([20, 30, 50], "row 7 .* divide by 100"),
        ([0.2, 0.2, 0.2], "row 7 .* sum to 0.6"),
    ],
)
def test_bad_probabilities_name_the_first_bad_row(cal, rows, row, message):
    proba = rows[0].copy()
    proba[[7, 150]] = row
    for call in (cal.predict, cal.p_values, lambda bad: sureset.calibrate(bad, rows[1])):
        with pytest.raises(InputError, match=message):
            call(proba)


def test_wrong_shapes(cal, rows):
    with pytest.raises(InputError, match="one column for each of the 3 classes"):
        cal.predict([[0.5, 0.5]])
    with pytest.raises(InputError, match="199 rows but proba has 200"):
        sureset.calibrate(rows[0], rows[1][1:])
    with pytest.raises(InputError, match="missing in row 1"):
        sureset.calibrate([[0.5, 0.5]] * 3, ["a", None, "b"])


@pytest.mark.parametrize("alpha", [0, 1, 95, -0.1, np.nan, "0.1", None, True])
def test_alpha_is_a_share(cal, rows, alpha):
    with pytest.raises(InputError, match=r"0\.05\?" if alpha == 95 else "between 0 and 1"):
        cal.predict(rows[0], alpha)


def test_no_rows_and_one_row(cal, rows):
    none = cal.predict(np.empty((0, 3)))
    assert none.mask.shape == cal.p_values([]).shape == (0, 3)
    assert np.isnan(sureset.evaluate(none, []).coverage.value)
    batch = cal.predict(rows[0])
    for at, row in enumerate(rows[0][:20]):
        assert cal.predict(row)[0] == cal.predict([row.tolist()])[0] == batch[at]


def test_a_certain_row_under_aps(rows):
    cal = sureset.calibrate(*rows, nonconformity="aps")
    assert cal.predict([1, 0, 0])[0] == (0,)


def test_an_empty_set_still_has_a_top_label():
    cal = sureset.calibrate([[0.99, 0.01], [0.01, 0.99]] * 10, ["a", "b"] * 10)
    assert cal.predict([[0.4, 0.6]]).to_frame().iloc[0, :3].tolist() == ["b", (), 0]


def test_rows_that_tuned_the_score_are_refused(rows):
    with pytest.raises(InputError, match="already used"):
        sureset.calibrate(*rows, nonconformity=sureset.tune(*rows).nonconformity)


def test_training_rows_look_too_good(rows):
    with pytest.warns(SuresetWarning, match="too good"):
        sureset.calibrate(rows[0], rows[0].argmax(axis=1))


def test_an_unseen_stratum_gets_every_label(rows):
    cal = sureset.calibrate(*rows, strata=["north", "south"] * 100)
    with pytest.warns(SuresetWarning, match="never saw the stratum 'east'"):
        assert cal.predict([[1, 0, 0]] * 2, strata=["east", "north"]).sizes.tolist() == [3, 1]
    with pytest.raises(InputError, match="pass strata="):
        cal.predict(rows[0])


def test_a_seed_needs_row_ids(rows):
    cal = sureset.calibrate(*rows, smooth=True, seed=1)
    with pytest.raises(InputError, match="row_ids"):
        cal.p_values(rows[0], seed=1)
    ids = [f"row {number}" for number in range(200)]
    whole = cal.p_values(rows[0], seed=1, row_ids=ids)
    assert np.array_equal(whole[150:], cal.p_values(rows[0][150:], seed=1, row_ids=ids[150:]))
    assert not np.array_equal(cal.p_values(rows[0]), cal.p_values(rows[0]))


def test_later_edits_to_the_inputs_change_nothing(rows):
    proba = rows[0].astype(np.float32)
    cal = sureset.calibrate(proba, rows[1])
    sets, expected = cal.predict(proba), list(cal.predict(rows[0]))
    proba[:] = proba[::-1].copy()
    assert list(sets) == list(cal.predict(rows[0])) == expected


@pytest.mark.filterwarnings("ignore:The class")  # an unseeded split may leave a class few rows
def test_global_state_is_untouched(rows):
    def work():
        cal = sureset.calibrate(*rows, smooth=True, nonconformity="aps")
        sureset.singleton_error(cal, batch=rows[0])
        sureset.tune(*rows)
        sureset.ConformalClassifier(trees=5, random_state=None).fit(*rows).predict_set(rows[0])

    work()  # libraries add filters of their own as they are imported
    state, filters = np.random.get_state()[1].copy(), list(warnings.filters)  # noqa: NPY002
    work()
    assert np.array_equal(state, np.random.get_state()[1])  # noqa: NPY002
    assert filters == warnings.filters


def test_every_result_prints_and_converts(cal, rows):
    sets, labels = cal.predict(rows[0]), np.array(list("abc"))[rows[1]]
    policy = sureset.certify(cal, 0.3)
    for result in (
        cal,
        sets,
        sureset.evaluate(sets, labels),
        sureset.posterior_error(sets),
        sureset.singleton_error(cal),
        sureset.across_levels(cal, rows[0], labels),
        policy,
        policy.decide(rows[0]),
    ):
        assert "<table>" in result._repr_html_()
        assert len(repr(result).splitlines()) > 2
        assert len(result.to_frame())
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))
