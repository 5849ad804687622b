"""Training a blend's networks and linear models, of columns and of prose."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import lsqr
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor

from sureset._base.inputs import Array, Floats, Ints
from sureset.models.blend.design import Singles
from sureset.models.blend.members import Network, WordSum
from sureset.models.blend.training_set import Goal, TrainingSet

_NONE = np.empty(0, np.float32)


def linear_model(lesson: TrainingSet) -> Network | None:
    """Logistic or ridge regression, or for very many classes, linear discriminants."""
    columns = np.arange(lesson.design.width)
    is_costly = lesson.goal.kind == "class" and lesson.goal.outputs > 100
    if is_costly:
        columns = lesson.emphasis(1_000)[0]
    cost = len(columns) * (1 if is_costly else lesson.goal.outputs)
    X, goal = lesson.first(max(3e7 / (cost + 100), 2_000), lesson.block.inputs[columns])
    centre = X.mean(axis=0)
    X = X - centre
    if goal.kind == "number":
        weights, biases = _ridge(X, goal.matrix - goal.means, 1.0).T, goal.means
    elif is_costly:
        counts = goal.means[:, None] * len(X)
        means = goal.matrix.T @ X / np.maximum(counts, 1)
        within = X - means[goal.y]
        scatter = within.T @ within / len(X) + 0.01 * np.eye(len(columns))
        weights = linalg.solve(scatter, means.T, assume_a="pos").T
        biases = np.log(counts[:, 0] + 0.01) - (weights * means).sum(axis=1) / 2
    else:
        weights, biases = _one_or_each(LogisticRegression(C=0.3, max_iter=50), X, goal)
    return _network(columns, [weights], [biases - weights @ centre])


def _ridge(X: Array, Y: Floats, penalty: float) -> Floats:
    X = X.astype(np.float64)
    if X.shape[1] > len(X):
        return np.asarray(X.T @ linalg.solve(X @ X.T + penalty * np.eye(len(X)), Y))
    return np.asarray(linalg.solve(X.T @ X + penalty * np.eye(X.shape[1]), X.T @ Y))


def _one_or_each(model: Any, X: Any, goal: Goal) -> tuple[Floats, Floats]:
    """A linear classifier's weights and biases: one fit for classes, or one for each label."""
    weights, biases = np.zeros((goal.outputs, X.shape[1])), np.zeros(goal.outputs)
    if goal.kind == "class":
        biases[:] = -math.log(2 * X.shape[0])
        if goal.y.min() < goal.y.max():
            seen = model.fit(X, goal.y).classes_
            weights[seen], biases[seen] = model.coef_, model.intercept_
            if len(seen) == 2:
                weights[seen[0]], biases[seen[0]] = 0, 0
        return weights, biases
    for output, y in enumerate(goal.y.T):
        if y.min() == y.max():
            biases[output] = goal.constant(output)
        else:
            weights[output], biases[output] = model.fit(X, y).coef_[0], model.intercept_[0]
    return weights, biases


def _network(
    columns: Ints, weights: Sequence[Array], biases: Sequence[Array], curvature: Array = _NONE
) -> Network | None:
    if not all(np.isfinite(array).all() for array in (*weights, *biases)):
        return None
    return Network(
        columns, tuple(map(_flushed, weights)), tuple(map(_flushed, biases)), _flushed(curvature)
    )


def _flushed(array: Array) -> Singles:
    """Without the vanishing numbers that processors multiply a hundred times more slowly."""
    return np.ascontiguousarray(np.where(np.abs(array) < 1e-12, 0, array), np.float32)


def radial_network(lesson: TrainingSet) -> Network | None:
    """Kernel ridge regression on a few hundred of the rows as centres (Nystroem's method)."""
    if len(lesson) < 20:
        return None
    columns, factors = lesson.emphasis(96)
    X, goal = lesson.first(30_000, lesson.block.inputs[columns])
    X = X * factors.astype(np.float64)
    middle, spread = X.mean(axis=0), 2 * X.var(axis=0).sum()
    if not spread:
        return None
    X = (X - middle) / math.sqrt(spread)
    squares = np.square(X).sum(axis=1)
    # A centre between two neighbours serves as well as a row, and keeps rows out of the file.
    chosen = np.arange(min(len(X), 512))
    near = squares[chosen, None] + squares[:3_000] - 2 * X[chosen] @ X[:3_000].T
    centres = np.unique(X[np.argpartition(near, 2, axis=1)[:, :3]].mean(axis=1), axis=0)
    lengths = np.square(centres).sum(axis=1)

    def bumps(points: Floats) -> Floats:
        sums = points @ (-2 * centres.T)
        sums += 1 + lengths
        sums += np.square(points).sum(axis=1)[:, None]
        return np.asarray(np.reciprocal(np.square(sums, out=sums), out=sums))

    F = bumps(X)
    level = F.mean(axis=0)
    F -= level
    gram = F.T @ F + 0.03 * bumps(centres) + 1e-4 * np.eye(len(centres))
    heights = linalg.cho_solve(linalg.cho_factor(gram), (goal.matrix.T @ F).T).T
    floors = goal.means - heights @ level
    # Least squares estimates a probability, and about this multiple of it serves as log odds.
    gain, zero = {"number": (1, 0), "labels": (8, 0.5), "class": (7, 0)}[goal.kind]
    scale, shifted = factors / math.sqrt(spread), centres + middle / math.sqrt(spread)
    return _network(
        columns,
        [-2 * shifted * scale, gain * heights],
        [1 + np.square(shifted).sum(axis=1), gain * (floors - zero)],
        np.square(scale),
    )


def neural_network(lesson: TrainingSet) -> Network | None:
    """Two rectified layers, trained by Adam at a rate that falls to nothing."""
    rows, goal = len(lesson), lesson.goal
    if rows < 800:
        return None
    columns, factors = lesson.emphasis(1_000)
    hidden, batch = (96, 48 if goal.outputs <= 48 else 96), 128 if rows < 20_000 else 256
    cost = hidden[0] * (len(columns) + hidden[1]) + hidden[1] * goal.outputs
    patience = 2 if goal.kind == "number" else 1  # a number needs a closer fit than a class
    steps = min(patience * rows / 4, patience * 600 + rows / 20, 8_000, 6e10 / (batch * cost))
    X = lesson.block.inputs[columns].T * factors
    centre = X.mean(axis=0)
    X -= centre
    y = goal.fitted.astype(np.float32) if goal.kind == "number" else goal.fitted
    model = (MLPRegressor if goal.kind == "number" else MLPClassifier)(
        hidden_layer_sizes=hidden,
        alpha=(1 if goal.kind == "number" else 3) * batch / rows,
        batch_size=min(batch, rows),
        max_iter=1,
        random_state=np.random.RandomState(lesson.seed),
    )
    known = {"classes": np.arange(max(goal.outputs, 2))} if goal.kind != "number" else {}
    random = np.random.default_rng(lesson.seed)
    part = batch * int(np.clip(2e7 / (batch * (len(columns) + goal.outputs)), 1, steps / 10 + 1))
    order = np.resize(random.permutation(rows), math.ceil(steps * batch / part) * part)
    for done in range(0, len(order), part):
        if done:
            model._optimizer.learning_rate_init = 0.006 * min(1, 1.6 * (1 - done / len(order)))
            for layer in model.coefs_:
                layer[np.abs(layer) < 1e-12] = 0
        else:
            model.set_params(learning_rate_init=0.006)
        taken = order[done : done + part]
        model.partial_fit(X[taken], y[taken], **known)
    first, *others = (layer.T for layer in model.coefs_)
    biases = [model.intercepts_[0] - first @ centre, *model.intercepts_[1:]]
    return _network(columns, [first * factors, *others], biases)


def word_model(lesson: TrainingSet) -> WordSum | None:
    """A linear model of the n-grams of the prose columns."""
    if lesson.words is None:
        return None
    vocabulary, X, goal = lesson.words
    if goal.kind == "number":
        solved = lsqr(X, goal.fitted - goal.means[0], damp=1.0, iter_lim=50)[0]
        return WordSum.of(vocabulary, solved[:, None], goal.means)
    model = SGDClassifier(
        "modified_huber", alpha=0.5 / X.shape[0], max_iter=10, tol=None, random_state=lesson.seed
    )
    weights, biases = _one_or_each(model, X, goal)
    return WordSum.of(vocabulary, 4 * weights.T, 4 * biases)  # from margins to about log odds


def word_counts(lesson: TrainingSet) -> WordSum | None:
    """Naive Bayes. Unlike a margin, it tells an unlikely class from an impossible one."""
    if lesson.words is None or lesson.goal.kind == "number":
        return None
    vocabulary, X, goal = lesson.words
    counts = X.T @ goal.matrix
    counts = counts.toarray() if goal.kind == "class" else counts

    def log_rates(counts: Floats) -> Floats:
        rates = counts / np.maximum(counts.sum(axis=0), 1e-9)
        return np.asarray(np.log(rates + 0.002 * max(goal.outputs, 2) / X.sum()))

    weights = log_rates(counts)
    if goal.kind == "class":
        weights -= weights.mean(axis=1, keepdims=True)
    else:
        weights -= log_rates(np.maximum(X.sum(axis=0)[:, None] - counts, 0))
    return WordSum.of(vocabulary, weights / 4, np.zeros(goal.outputs))
