"""Probability columns that are not what their names say."""

import numpy as np
import pytest

import sureset
from tests.simulation import classified

NAMES = ["ant", "bee", "cat", "dog", "eel"]


@pytest.mark.parametrize("order", [[1, 2, 3, 4, 0], [0, 1, 2, 4, 3], [1, 0]])
def test_another_order_is_refused_with_the_one_that_fits(order):
    proba, labels = classified(np.random.default_rng(0), 600, len(order), sharpness=3)
    y, fitting = np.array(NAMES)[labels], [NAMES[at] for at in order]
    with pytest.raises(sureset.InputError, match="in the order " + repr(fitting)[1:-1]):
        sureset.calibrate(proba[:, order], y)
    assert sureset.calibrate(proba[:, order], y, classes=fitting).class_names == tuple(fitting)


def test_a_rare_class_does_not_hide_swapped_columns():
    proba, labels = classified(np.random.default_rng(1), 2_000, 2, prior=[200, 1])
    with pytest.raises(sureset.InputError, match="in the order 1, 0"):
        sureset.calibrate(proba[:, ::-1], labels)


def test_labels_in_another_order_are_refused():
    random = np.random.default_rng(2)
    proba = random.beta(0.2, 0.6, (400, 3))
    truth = random.random((400, 3)) < proba
    with pytest.raises(sureset.InputError, match="in the order 'bee', 'ant', 'cat'"):
        sureset.calibrate_multilabel(proba[:, [1, 0, 2]], truth, labels=NAMES[:3])


@pytest.mark.parametrize("classes", [2, 5, 60])
def test_weak_useless_and_biased_models_are_not_refused(classes):
    random = np.random.default_rng(classes)
    for rows in [30, 300, 1_000] * 15:
        proba, labels = classified(random, rows, classes, sharpness=1)
        biased = proba * np.geomspace(1, 30, classes)
        biased /= biased.sum(axis=1, keepdims=True)
        for given, y in ((proba, random.permutation(labels)), (biased, labels)):
            assert len(sureset.calibrate(given, y, classes=range(classes)).labels) == rows


def test_the_advice_for_an_unknown_class_works():
    proba, labels = classified(np.random.default_rng(3), 600, sharpness=4)
    y = np.where(np.arange(600) % 5, labels, 3)
    with pytest.raises(sureset.InputError, match="train it again with that label"):
        sureset.calibrate(proba, y, classes=range(3))
    with pytest.warns(sureset.SuresetWarning, match="gives 3 no probability on any row"):
        sureset.calibrate(np.column_stack([proba, np.zeros(600)]), y)
    assert sureset.calibrate(proba[y < 3], y[y < 3]).predict(proba).sizes.mean() < 1.5


def test_a_shuffle_of_many_classes_is_refused():
    proba, labels = classified(np.random.default_rng(4), 3_000, 300, sharpness=8)
    with pytest.raises(sureset.InputError, match="in the order 299, 0, 1, 2"):
        sureset.calibrate(np.roll(proba, 1, axis=1), labels, classes=range(300))
