"""Tables whose rows are related, each with new rows on which to judge what was fitted on it."""

import numpy as np
from scipy.spatial import cKDTree

import sureset

NEW_ROWS = 4000


def independent(random, rows, base=0.0):
    X = random.normal(size=(rows, 6))
    return X, (5 * X[:, 0] + base + random.logistic(size=rows) > 0).astype(int)


def entities(random, each, blur, rows=1200):
    """Rows scattered by `blur` around entities that share an outcome, and rows of new entities."""
    X, y = independent(random, max(rows // each, 24))
    ids = random.permutation(np.repeat(np.arange(len(y)), each))
    new, truth = independent(random, NEW_ROWS)
    X, new = (part + blur * random.normal(size=part.shape) for part in (X[ids], new))
    return X, y[ids], new, truth, ids


def with_common_rows(random, share, kinds=1, rows=1200):
    """Each common row goes against the pattern."""
    common = random.normal(size=(kinds, 6))
    common[:, 0] = 2

    def table(count, share):
        X, y = independent(random, count)
        kind = (random.random(count) / max(share, 1e-9)).astype(int)
        X[kind < kinds], y[kind < kinds] = common[kind[kind < kinds]], 0
        return X, y

    return *table(rows, share), *table(NEW_ROWS, share)


def smoted(random, rows=1000):
    """The rare class is brought level with rows that lie between two of its own."""
    X, y = independent(random, rows, base=-4)
    rare, more = X[y == 1], len(y) - 2 * y.sum()
    first = random.integers(len(rare), size=more)
    second = cKDTree(rare).query(rare, 6)[1][first, random.integers(1, 6, more)]
    made = rare[first] + random.random((more, 1)) * (rare[second] - rare[first])
    return np.r_[X, made], np.r_[y, [1] * more], *independent(random, NEW_ROWS, base=-4)


def judged(estimator, X, y, new, truth, seed=0, groups=None):
    """Whether a 5% certificate is false on the new rows, their coverage, and the share accepted."""
    clf = sureset.ConformalClassifier(estimator, trees=30, max_error=0.05, random_state=seed)
    clf.fit(X, y, groups=groups)
    decided = clf.decide(new)
    wrong = np.count_nonzero(decided.accepted & (decided.top != truth))
    coverage = sureset.evaluate(clf.predict_set(new), truth).coverage.value
    return wrong > 0.05 * decided.accepted.sum(), coverage, decided.accepted.mean()
