"""The peers, set up to take ready-made output, so that no model time is counted."""

import importlib.util
import sys
from unittest.mock import MagicMock

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class Given(ClassifierMixin, BaseEstimator):
    """Its features are its probabilities."""

    def __init__(self, classes):
        self.classes = classes
        self.classes_ = np.arange(classes)

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return X.argmax(axis=1)


class GivenColumn(RegressorMixin, BaseEstimator):
    """One of its features is its prediction, moved a little by the training rows."""

    def __init__(self, column=0):
        self.column = column

    def fit(self, X, y):
        self.shift_ = float(np.mean(y - X[:, self.column]))
        return self

    def unmoved(self):
        self.shift_, self.fitted_ = 0.0, True
        return self

    def predict(self, X):
        return X[:, self.column] + self.shift_ if self.shift_ else X[:, self.column]


def mapie_sets(proba, labels, score, alpha):
    """MAPIE's function from probabilities to sets."""
    from mapie.classification import SplitConformalClassifier

    peer = SplitConformalClassifier(
        Given(proba.shape[1]), confidence_level=1 - alpha, conformity_score=score, prefit=True
    )
    return peer.conformalize(proba, labels).predict_set


def torchcp_sets(proba, labels, score, alpha):
    """TorchCP's function from probabilities to sets on the CPU, or None if it is not installed."""
    if not importlib.util.find_spec("torchcp"):
        return None
    # It imports these for graphs, language models and training, none of which is timed.
    for name in ("torchsort", "torchcp.graph", "torchcp.llm", "torchcp.regression"):
        sys.modules.setdefault(name, MagicMock())
    import torch
    from torchcp.classification import predictor
    from torchcp.classification import score as scores

    made = {
        "lac": lambda: scores.LAC("identity"),
        "aps": lambda: scores.APS("identity", randomized=False),
        "raps": lambda: scores.RAPS("identity", randomized=False, penalty=0.01, kreg=1),
    }
    peer = predictor.SplitPredictor(made[score](), device="cpu")
    peer.calculate_threshold(torch.from_numpy(proba), torch.from_numpy(labels), alpha)
    return lambda new: peer.predict_with_logits(torch.from_numpy(new))
