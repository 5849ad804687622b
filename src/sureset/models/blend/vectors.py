"""Training the members that read an encoder's vectors of the prose."""

import math

import numpy as np
from scipy import linalg
from scipy.special import expit, softmax

from sureset._base.inputs import Array, Floats32
from sureset.models.blend.members import Network, VectorNetwork, joined_vectors
from sureset.models.blend.training_set import Response, TrainingSet

_MOST_ROWS = 60_000
_HIDDEN, _BATCH, _NOISE, _RATE, _DECAY = 384, 256, 0.6, 0.005, 2


def _standardised(training: TrainingSet) -> tuple[Floats32, Response, Floats32, float] | None:
    """The vectors, less their mean and over their spread; the response; that mean and spread."""
    prose = training.block.prose
    if not prose or prose[0].vectors is None:
        return None
    part = slice(_MOST_ROWS)
    X = joined_vectors([column.take(part) for column in prose])
    centre = X.mean(axis=0)
    X -= centre
    if (spread := float(X.std())) < 1e-6:
        return None
    return X / spread, training.response.take(part), centre, spread


def _member(
    weights: list[Array], biases: list[Array], centre: Floats32, spread: float
) -> VectorNetwork:
    """From layers, each inputs by units, that read standardised vectors."""
    first = weights[0] / spread
    weights, biases = [first, *weights[1:]], [biases[0] - centre @ first, *biases[1:]]
    return VectorNetwork(
        Network(
            np.arange(len(centre)),
            tuple(np.ascontiguousarray(layer.T, np.float32) for layer in weights),
            tuple(layer.astype(np.float32) for layer in biases),
            np.empty(0, np.float32),
        )
    )


def vector_network(training: TrainingSet) -> VectorNetwork | None:
    """One rectified layer, trained by Adam with weight decay.

    Strong noise is added to each vector. Without it, a few rows would be learnt by heart.
    """
    if (found := _standardised(training)) is None:
        return None
    X, response, centre, spread = found
    random, (rows, width) = np.random.default_rng(training.seed), X.shape
    first = random.standard_normal((width, _HIDDEN), np.float32) / np.float32(math.sqrt(width))
    last = np.zeros((_HIDDEN, response.outputs), np.float32)
    layers = [first, last, np.zeros(response.outputs, np.float32)]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    steps, batch = int(np.clip(rows / 16, min(rows, 250), 2_000)), min(rows, _BATCH)
    for step in range(1, steps + 1):
        taken = random.integers(rows, size=batch)
        x = X[taken] + _NOISE * random.standard_normal((batch, width), np.float32)
        hidden = np.maximum(x @ first, 0)
        slopes = _slopes(hidden @ last + layers[2], response.take(taken))
        gradients = x.T @ (slopes @ last.T * (hidden > 0)), hidden.T @ slopes, slopes.sum(axis=0)
        rate = _RATE * min(1, 2 * (1 - step / (steps + 1)))
        for layer, mean, square, gradient in zip(layers, means, squares, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            layer *= 1 - rate * _DECAY
            layer -= rate * math.sqrt(1 - 0.99**step) * mean / (np.sqrt(square) + 1e-6)
    return _member([first, last], [np.zeros(_HIDDEN), layers[2]], centre, spread)


def _slopes(totals: Floats32, response: Response) -> Floats32:
    """Of the log loss, or of the squared error, in each total."""
    if response.kind == "class":
        totals = softmax(totals, axis=1)
        totals[np.arange(len(totals)), response.y] -= 1
        return totals
    fitted = expit(totals) if response.kind == "labels" else totals
    return np.asarray(fitted - response.y, np.float32)


def vector_model(training: TrainingSet) -> VectorNetwork | None:
    """Ridge regression, whose penalty is chosen by generalised cross-validation (Golub, 1979)."""
    if (found := _standardised(training)) is None:
        return None
    X, response, centre, spread = found
    rows = len(X)
    sizes, axes = linalg.eigh((X.T @ X).astype(np.float64))
    sizes, along = np.maximum(sizes, 0), axes.T @ (response.matrix.T @ X).T
    total = (response.matrix**2).sum() - rows * response.means @ response.means
    explained = np.square(along).sum(axis=1)

    def expected_error(penalty: float) -> float:
        left = total - explained @ ((sizes + 2 * penalty) / np.square(sizes + penalty))
        return float(left / max(rows - 1 - (sizes / (sizes + penalty)).sum(), 1e-3) ** 2)

    penalty = min(np.geomspace(10, 1e5, 13).tolist(), key=expected_error)
    weights = axes @ (along / (sizes + penalty)[:, None])
    # Least squares estimates a probability, and about this multiple of it serves as log odds.
    gain, zero = {"number": (1, 0), "labels": (8, 0.5), "class": (7, 0)}[response.kind]
    return _member([gain * weights], [gain * (response.means - zero)], centre, spread)
