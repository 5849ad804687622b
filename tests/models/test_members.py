"""Each member, as plain arrays, says what the library's own model says."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.tree import ExtraTreeRegressor

from sureset.models.blend import networks as network_training
from sureset.models.blend import trees as tree_training
from sureset.models.blend.design import learn_design
from sureset.models.blend.members import EncodedRows
from sureset.models.blend.training_set import Response, TrainingSet

ROWS = 900


def training_set_of(kind, seen=(0, 1, 2, 3)):
    random = np.random.default_rng(0)
    values = np.column_stack([random.normal(size=(ROWS, 3)), random.integers(5, size=ROWS)])
    number = values[:, 0] * values[:, 1] + (values[:, 3] == 2) + random.normal(size=ROWS) / 3
    response = {
        "number": Response("number", number[:, None], 1),
        "labels": Response("labels", (number[:, None] > 0).astype(np.int8), 1),
        "class": Response("class", np.take(seen, np.digitize(number, [-1, 0, 1]), mode="clip"), 4),
    }[kind]
    design, *encoded = learn_design(values, {0: 0, 1: 0, 2: 0, 3: 5}, None, np.arange(ROWS))
    relevance = np.ones(design.width)
    return TrainingSet(design, EncodedRows(*encoded, ()), response, 0, 12, relevance=relevance)


def said(member, training):
    total = np.zeros((training.response.outputs, ROWS), np.float32)
    member.add(training.block, total)
    return total.T


def spy(monkeypatch, kind, method="fit"):
    """Each library model that is trained from now on, with its training rows."""
    calls, train = [], getattr(kind, method)

    def noted(self, X, *arguments, **options):
        calls.append((self, X))
        return train(self, X, *arguments, **options)

    monkeypatch.setattr(kind, method, noted)
    return calls


@pytest.mark.parametrize(
    ("kind", "seen", "served"),
    [
        ("number", (0,), [0]),
        ("labels", (0,), [0]),
        ("class", (0, 1, 2, 3), [0, 1, 2, 3]),
        ("class", (0, 2, 3), [0, 2, 3]),
        ("class", (1, 3), [3]),
    ],
)
def test_boosted_trees_give_scikit_learns_answers(monkeypatch, kind, seen, served):
    booster = HistGradientBoostingRegressor if kind == "number" else HistGradientBoostingClassifier
    calls, training = spy(monkeypatch, booster), training_set_of(kind, seen)
    member = tree_training.boosted_trees(training)
    ((model, X),) = calls
    theirs = model.predict(X) if kind == "number" else model.decision_function(X)
    np.testing.assert_allclose(
        said(member, training)[:, served], theirs.reshape(ROWS, -1), atol=1e-5
    )


def test_randomised_trees_give_the_mean_of_scikit_learns(monkeypatch):
    calls, training = spy(monkeypatch, ExtraTreeRegressor), training_set_of("number")
    member, relevance = tree_training.randomised_trees(training)
    theirs = np.mean([tree.predict(X) for tree, X in calls], axis=0) + training.response.means
    np.testing.assert_allclose(said(member, training)[:, 0], theirs, atol=1e-5)
    assert np.diff(member.starts).max() == 255  # the largest leaf number that a byte holds
    assert relevance[2] < relevance[:2].min()


def test_the_neural_network_gives_scikit_learns_answers(monkeypatch):
    calls, training = spy(monkeypatch, MLPClassifier, "partial_fit"), training_set_of("class")
    member = network_training.neural_network(training)
    X, odds = training.block.inputs.T, np.exp(said(member, training))
    theirs = calls[0][0].predict_proba(X - X.mean(axis=0))
    np.testing.assert_allclose(odds / odds.sum(axis=1, keepdims=True), theirs, atol=1e-4)


def test_the_radial_network_learns_a_product_that_a_linear_model_cannot():
    training = training_set_of("number")
    errors = [
        (said(train(training), training) - training.response.y).std()
        for train in (network_training.radial_network, network_training.linear_model)
    ]
    assert errors[0] < 0.4
    assert errors[1] > 0.9


def test_a_bin_counts_the_edges_below_a_value():
    random = np.random.default_rng(0)
    values = np.column_stack([random.integers(count, size=3_000) for count in range(2, 400, 7)])
    used = dict.fromkeys(range(values.shape[1]), 0)
    design, _, _ = learn_design(values.astype(float), used, None, np.arange(3_000))
    inputs, bins = design.encode(random.uniform(-5, 500, values.shape))
    for column in range(design.width):
        assert (bins[column] == np.searchsorted(design.edges_of(column), inputs[column])).all()
