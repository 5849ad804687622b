"""Stand-in models that hand the peers ready-made output, so that no model time is counted."""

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
