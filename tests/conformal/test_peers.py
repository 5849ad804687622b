"""Where the peers are right, we agree with them."""

import numpy as np
import pytest
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier

import sureset
from benchmarks.peers import Given
from tests.simulation import classified


@pytest.fixture(params=[None, 2], ids=["distinct", "tied"])
def rows(request):
    proba, labels = classified(np.random.default_rng(0), 900, 4, digits=request.param)
    return proba.astype(np.float32).astype(np.float64), labels


@pytest.mark.parametrize("by_class", [False, True])
def test_p_values_equal_those_of_crepes(rows, by_class):
    (own, new), labels = np.split(rows[0], [600]), rows[1][:600]
    theirs = ConformalClassifier().fit(
        1 - own[np.arange(600), labels], bins=labels if by_class else None
    )
    bins = [np.full(300, label) if by_class else None for label in range(4)]
    expected = [theirs.predict_p(1 - new, bins[at], smoothing=False)[:, at] for at in range(4)]
    ours = sureset.calibrate(own, labels, by_class=by_class).p_values(new)
    np.testing.assert_allclose(ours, np.transpose(expected), rtol=1e-15)


@pytest.mark.parametrize("alpha", [0.05, 0.1, 0.25])
def test_hinge_sets_equal_those_of_mapie(rows, alpha):
    (own, new), labels = np.split(rows[0], [599]), rows[1][:599]
    ours = sureset.calibrate(own, labels).predict(new, alpha)
    theirs = SplitConformalClassifier(Given(4), confidence_level=1 - alpha, prefit=True)
    assert np.array_equal(ours.mask, theirs.conformalize(own, labels).predict_set(new)[1][..., 0])
