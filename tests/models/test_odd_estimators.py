import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier

import sureset

X = np.random.default_rng(0).normal(size=(400, 2))
Y = np.where(X[:, 0] + np.random.default_rng(1).logistic(size=400) / 3 > 0, "yes", "no")


class Network:
    def predict(self, X):
        return 1 / (1 + np.exp(-3 * X[:, :1]))


class TrainableNetwork(Network):
    def fit(self, X, y):
        raise AssertionError("It is trained already.")


@pytest.mark.parametrize("network", [Network(), FrozenEstimator(TrainableNetwork())])
def test_a_network_whose_predict_gives_probabilities(network):
    clf = sureset.ConformalClassifier(network, nonconformity="hinge").fit(X, Y)
    assert list(clf.predict_set(np.array([[2.0, 0], [-2, 0]]))) == [("yes",), ("no",)]


def test_a_precomputed_kernel_gets_advice_that_works():
    distances, model = abs(X[:, :1] - X[:, 0]), KNeighborsClassifier(15, metric="precomputed")
    with pytest.raises(sureset.InputError, match=r"precomputed kernel.*FrozenEstimator"):
        sureset.ConformalClassifier(model).fit(distances, Y)
    frozen = FrozenEstimator(model.fit(distances[:200, :200], Y[:200]))
    clf = sureset.ConformalClassifier(frozen, nonconformity="hinge").fit(
        distances[200:, :200], Y[200:]
    )
    assert clf.predict_set(abs(2 - X[None, :200, 0]))[0] == ("yes",)


def test_one_dict_is_named():
    clf = sureset.ConformalClassifier("forest", trees=3, max_error=0.3).fit(X, Y)
    with pytest.raises(sureset.InputError, match="put its dict in a list"):
        clf.decide({"x0": 1.0, "x1": 0.0})
