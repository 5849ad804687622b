"""The one-pass kernels give the sets that the scores themselves give."""

import numpy as np
import pytest

import sureset
from sureset.scores import HCS, Brier, Hinge
from sureset.scores.runner import sets_within

SCORES = [Hinge(), HCS(), HCS(1, 0), HCS(0, 1), HCS(0.2, 0.3, 0.5, ece=0.1)]


def softmax(rng, rows, classes, sharpness):
    logits = rng.normal(size=(rows, classes)) * sharpness
    proba = np.exp(logits - logits.max(axis=1, keepdims=True))
    return proba / proba.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("score", SCORES, ids=repr)
@pytest.mark.parametrize("classes", [2, 3, 5, 16, 17, 2000])
def test_a_shortcut_agrees_with_its_formula_at_every_border(score, classes):
    rng = np.random.default_rng(classes)
    for sharpness in (0.1, 3, 60):
        proba = softmax(rng, 4 + 5000 // classes, classes, sharpness)
        scores = score(proba)
        edges = [np.full(classes, limit) for limit in (-np.inf, 0, 1, 1 - 2**-53, 50, 95, np.inf)]
        for at in (*scores[rng.integers(len(scores), size=20)], *edges):
            for limits in (at, np.nextafter(at, -np.inf), np.full(classes, at[0])):
                mask, _ = sets_within(proba, score.formula, score.parameters, limits[None], None)
                assert np.array_equal(mask, scores <= limits)


@pytest.mark.parametrize("classes", range(2, 19))
@pytest.mark.parametrize("rows", [1, 3, 1000])
def test_row_sums_are_right_at_every_width(classes, rows):
    proba = softmax(np.random.default_rng(0), rows, classes, 2).astype(np.float32).astype(float)
    expected = (proba**2).sum(axis=1, keepdims=True) - 2 * proba + 1
    assert Brier()(proba) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", ["hinge", "hcs", "gap"])
@pytest.mark.parametrize("bad", [np.nan, -0.25, np.inf, 0.45])
@pytest.mark.parametrize("row", [0, 700, 999])
def test_every_kernel_checks_every_row(name, bad, row):
    proba = np.full((1000, 5), 0.2)
    cal = sureset.calibrate(proba[:20], np.arange(20) % 5, nonconformity=name)
    proba[row, 4] = bad
    with pytest.raises(sureset.InputError, match=f"In row {row} "):
        cal.predict(proba)


def test_sets_outlast_a_reused_array():
    proba = softmax(np.random.default_rng(0), 50, 4, 1).astype(np.float32)
    cal = sureset.calibrate(proba, np.arange(50) % 4)
    sets, expected = cal.predict(proba), cal.predict(proba).to_dict()
    proba[:] = proba[:, ::-1]
    assert sets.to_dict() == expected
