"""Calibrated probabilities: the definition, the promise, the peer, and many classes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.isotonic import IsotonicRegression

import sureset
from sureset.scores import expected_calibration_error
from tests.simulation import SIGNIFICANCE, classified


def calibrated(proba, labels, new):
    cal = sureset.calibrate(proba, labels, classes=range(np.shape(proba)[1]))
    return sureset.calibrate_probabilities(cal).predict(new)


def two_columns(second):
    return np.column_stack([1 - np.asarray(second), second])


def overconfident(random, rows, classes):
    proba, labels = classified(random, rows, classes, sharpness=3)
    return special.softmax(3 * np.log(proba), axis=1), labels


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 1)), min_size=1, max_size=14))
def test_the_bounds_are_isotonic_fits_with_the_new_row_added(rows):
    eighths, labels = np.array(rows).T
    new = np.arange(17) / 16
    found = calibrated(two_columns(eighths / 8), labels, two_columns(new))
    for label, bound in enumerate([found.low, found.high]):
        fits = [
            IsotonicRegression().fit([*eighths / 8, one], [*labels, label]).predict([one])[0]
            for one in new
        ]
        np.testing.assert_allclose(bound[:, 1], fits, atol=1e-12)
    np.testing.assert_allclose(found.low[:, 0], 1 - found.high[:, 1], atol=1e-12)


@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
def test_the_bound_of_the_true_label_is_perfectly_calibrated():
    random, stated, happened = np.random.default_rng(0), [], []
    for _ in range(5000):
        proba, labels = overconfident(random, 13, 2)
        found = calibrated(proba[:-1], labels[:-1], proba[-1:])
        stated.append((found.high if labels[-1] else found.low)[0, 1])
        happened.append(labels[-1])
    stated, happened = np.round(stated, 9), np.array(happened)
    assert not happened[stated == 0].any()
    assert happened[stated == 1].all()
    for value in (1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 4):
        own = happened[stated == round(value, 9)]
        assert len(own) > 40
        assert stats.binomtest(int(own.sum()), len(own), value).pvalue > SIGNIFICANCE


@pytest.mark.filterwarnings("ignore::RuntimeWarning:venn_abers")
@pytest.mark.parametrize("digits", [None, 1])
@pytest.mark.parametrize("classes", [2, 4])
def test_the_bounds_are_those_of_the_venn_abers_package(classes, digits):
    proba, labels = classified(np.random.default_rng(1), 900, classes, digits=digits)
    proba = proba.astype(np.float32).astype(np.float64)
    found = calibrated(proba[:500], labels[:500], proba[500:])
    with np.errstate():  # the package changes these settings when it is imported
        from venn_abers import VennAbers

        for label in range(classes):
            own = two_columns(proba[:, label])
            peer = VennAbers().fit(own[:500], labels[:500] == label)
            merged, bounds = peer.predict_proba(own[500:])
            ours = found.proba[:, label]
            np.testing.assert_allclose(found.low[:, label], np.minimum(bounds[:, 0], ours))
            np.testing.assert_allclose(found.high[:, label], np.maximum(bounds[:, 1], ours))
            if classes == 2:
                np.testing.assert_allclose(ours, merged[:, 1])


@pytest.mark.parametrize(("classes", "most"), [(2, 0.03), (5, 0.03), (60, 0.1)])
def test_an_overconfident_model_comes_out_far_better_calibrated(classes, most):
    proba, labels = overconfident(np.random.default_rng(2), 12_000, classes)
    found = calibrated(proba[:2000], labels[:2000], proba[2000:])
    before = expected_calibration_error(proba[2000:], labels[2000:])
    assert expected_calibration_error(found.proba, labels[2000:]) < min(most, before / 3)
    np.testing.assert_allclose(found.proba.sum(axis=1), 1)
    assert ((found.low <= found.proba) & (found.proba <= found.high) & (found.proba > 0)).all()


def test_rows_whose_probability_rounds_to_one_keep_their_order():
    doubt = np.repeat([1e-12, 1e-20], 200)
    labels = np.concatenate([np.arange(200) % 2, np.ones(200, int)])
    proba = np.column_stack([doubt, 1 - doubt])
    found = calibrated(proba, labels, proba[[0, -1]])
    np.testing.assert_allclose(found.proba[:, 1], [0.5, 1], atol=0.01)


def test_a_class_that_calibration_never_saw_is_unlikely_but_possible():
    proba, labels = classified(np.random.default_rng(3), 400, 3)
    seen = labels < 2
    found = calibrated(proba[seen], labels[seen], proba[:50])
    assert (found.low[:, 2] == 0).all()
    assert (found.proba[:, 2] > 0).all()


def test_a_table_is_matched_by_name_and_keeps_its_index(tmp_path):
    proba, labels = classified(np.random.default_rng(4), 300, 3)
    table = pd.DataFrame(proba, columns=list("abc"), index=np.arange(300)[::-1])
    made = sureset.calibrate_probabilities(sureset.calibrate(table, table.columns[labels]))
    sureset.save(made, tmp_path / "probabilities.sureset")
    frame = sureset.load(tmp_path / "probabilities.sureset").predict(table[list("cab")]).to_frame()
    assert frame.index.equals(table.index)
    np.testing.assert_array_equal(frame[["prob_a", "prob_b", "prob_c"]], made.predict(proba).proba)
    assert "Venn-Abers on 300 rows" in repr(made)
    assert "first 10 shown" in repr(made.predict(proba))
    assert len(made.predict(proba[:0])) == 0


def test_ready_made_scores_are_refused():
    proba, labels = classified(np.random.default_rng(5), 50)
    with pytest.raises(sureset.InputError, match="ready-made scores"):
        sureset.calibrate_probabilities(sureset.calibrate_scores(-proba, labels))
