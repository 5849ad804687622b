"""Training a blend's networks and linear models of the columns."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor

from sureset._base.inputs import Array, Floats, Floats32, Ints
from sureset.models.blend.members import Network
from sureset.models.blend.training_set import Response, TrainingSet

_NONE = np.empty(0, np.float32)


def linear_model(training: TrainingSet) -> Network | None:
    """Logistic or ridge regression, or for very many classes, linear discriminants."""
    columns = np.arange(training.design.width)
    is_costly = training.response.kind == "class" and training.response.outputs > 100
    if is_costly:
        columns = training.emphasis(1_000)[0]
    cost = len(columns) * (1 if is_costly else training.response.outputs)
    X, response = training.first(max(3e7 / (cost + 100), 2_000), training.block.inputs[columns])
    centre = X.mean(axis=0)
    X = X - centre
    if response.kind == "number":
        weights, biases = _ridge(X, response.matrix - response.means, 1.0).T, response.means
    elif is_costly:
        counts = response.means[:, None] * len(X)
        means = response.matrix.T @ X / np.maximum(counts, 1)
        within = X - means[response.y]
        scatter = within.T @ within / len(X) + 0.01 * np.eye(len(columns))
        weights = linalg.solve(scatter, means.T, assume_a="pos").T
        biases = np.log(counts[:, 0] + 0.01) - (weights * means).sum(axis=1) / 2
    else:
        weights, biases = one_or_each(LogisticRegression(C=0.3, max_iter=50), X, response)
    return _network(columns, [weights], [biases - weights @ centre])


def _ridge(X: Array, Y: Floats, penalty: float) -> Floats:
    X = X.astype(np.float64)
    if X.shape[1] > len(X):
        return np.asarray(X.T @ linalg.solve(X @ X.T + penalty * np.eye(len(X)), Y))
    return np.asarray(linalg.solve(X.T @ X + penalty * np.eye(X.shape[1]), X.T @ Y))


def one_or_each(
    model: LogisticRegression | SGDClassifier, X: Array | sparse.csr_array, response: Response
) -> tuple[Floats, Floats]:
    """A linear classifier's weights and biases: one fit for classes, or one for each label."""
    weights, biases = np.zeros((response.outputs, X.shape[1])), np.zeros(response.outputs)
    if response.kind == "class":
        biases[:] = -math.log(2 * X.shape[0])
        if response.y.min() < response.y.max():
            seen = model.fit(X, response.y).classes_
            weights[seen], biases[seen] = model.coef_, model.intercept_
            if len(seen) == 2:
                weights[seen[0]], biases[seen[0]] = 0, 0
        return weights, biases
    for output, y in enumerate(response.y.T):
        if y.min() == y.max():
            biases[output] = response.constant(output)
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


def _flushed(array: Array) -> Floats32:
    """Without the vanishing numbers that processors multiply a hundred times more slowly."""
    return np.ascontiguousarray(np.where(np.abs(array) < 1e-12, 0, array), np.float32)


def radial_network(training: TrainingSet) -> Network | None:
    """Kernel ridge regression on a few hundred of the rows as centres (Nystroem's method)."""
    if len(training) < 20:
        return None
    columns, factors = training.emphasis(96)
    X, response = training.first(30_000, training.block.inputs[columns])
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
    heights = linalg.cho_solve(linalg.cho_factor(gram), (response.matrix.T @ F).T).T
    floors = response.means - heights @ level
    # Least squares estimates a probability, and about this multiple of it serves as log odds.
    gain, zero = {"number": (1, 0), "labels": (8, 0.5), "class": (7, 0)}[response.kind]
    scale, shifted = factors / math.sqrt(spread), centres + middle / math.sqrt(spread)
    return _network(
        columns,
        [-2 * shifted * scale, gain * heights],
        [1 + np.square(shifted).sum(axis=1), gain * (floors - zero)],
        np.square(scale),
    )


def neural_network(training: TrainingSet) -> Network | None:
    """Two rectified layers, trained by Adam at a rate that falls to nothing."""
    rows, response = len(training), training.response
    if rows < 800:
        return None
    columns, factors = training.emphasis(1_000)
    hidden, batch = (96, 48 if response.outputs <= 48 else 96), 128 if rows < 20_000 else 256
    cost = hidden[0] * (len(columns) + hidden[1]) + hidden[1] * response.outputs
    patience = 2 if response.kind == "number" else 1  # a number needs a closer fit than a class
    steps = min(patience * rows / 4, patience * 600 + rows / 20, 8_000, 6e10 / (batch * cost))
    X = training.block.inputs[columns].T * factors
    centre = X.mean(axis=0)
    X -= centre
    y = response.fitted.astype(np.float32) if response.kind == "number" else response.fitted
    model = (MLPRegressor if response.kind == "number" else MLPClassifier)(
        hidden_layer_sizes=hidden,
        alpha=(1 if response.kind == "number" else 3) * batch / rows,
        batch_size=min(batch, rows),
        max_iter=1,
        random_state=np.random.RandomState(training.seed),
    )
    known = {"classes": np.arange(max(response.outputs, 2))} if response.kind != "number" else {}
    random = np.random.default_rng(training.seed)
    part = batch * int(
        np.clip(2e7 / (batch * (len(columns) + response.outputs)), 1, steps / 10 + 1)
    )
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
