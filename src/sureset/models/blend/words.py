"""Training a blend's linear models of prose."""

import math

import numpy as np
from scipy.sparse.linalg import lsqr
from sklearn.linear_model import SGDClassifier

from sureset._base.hashing import mix
from sureset._base.inputs import Floats, Floats32, Ints, Ints32
from sureset._base.parallel import kernel
from sureset.models.blend.members import WordSum
from sureset.models.blend.networks import one_or_each
from sureset.models.blend.training_set import TrainingSet

# From here on, one softmax beats a margin for each class, in speed and in errors.
_MANY_CLASSES = 10
_PASSES, _RATE, _MARGIN = 8, 4.0, 10.0
_DROPPED_IN_256 = 77


def word_model(training: TrainingSet) -> WordSum | None:
    """A linear model of the n-grams of the prose columns."""
    if training.words is None:
        return None
    vocabulary, X, response = training.words
    if response.kind == "number":
        solved = lsqr(X, response.fitted - response.means[0], damp=1.0, iter_lim=50)[0]
        return WordSum.of(vocabulary, solved[:, None], response.means)
    if response.kind == "class" and response.outputs >= _MANY_CLASSES:
        random, rows = np.random.default_rng(training.seed), len(response.y)
        order = np.concatenate([random.permutation(rows) for _ in range(_PASSES)])
        table = np.zeros((len(vocabulary), response.outputs), np.float32)
        _descend(X.indptr, X.indices, X.data, response.y, order, table)
        return WordSum.of(vocabulary, table / 2, np.zeros(response.outputs))
    model = SGDClassifier(
        "modified_huber", alpha=0.5 / X.shape[0], max_iter=10, tol=None, random_state=training.seed
    )
    weights, biases = one_or_each(model, X, response)
    return WordSum.of(vocabulary, 4 * weights.T, 4 * biases)  # from margins to about log odds


@kernel
def _descend(
    starts: Ints32, grams: Ints32, values: Floats32, y: Ints, order: Ints, table: Floats32
) -> None:
    """Softmax regression by stochastic descent, in which the true class must lead by a margin.

    Each step drops some of the row's n-grams, so that no answer rests on a few of them.
    """
    classes, gain = table.shape[1], np.float32(256 / (256 - _DROPPED_IN_256))
    slopes, kept = np.empty(classes, np.float32), np.empty(np.diff(starts).max() + 1, np.int64)
    for step, row in enumerate(order):
        count = 0
        for at in range(starts[row], starts[row + 1]):
            kept[count] = at
            draw = mix(np.uint64(step) << np.uint64(32), grams[at]) % 256
            count += int(draw >= _DROPPED_IN_256)
        slopes[:] = 0
        for cell in kept[:count]:
            line, value = table[grams[cell]], gain * values[cell]
            for label in range(classes):
                slopes[label] += value * line[label]
        slopes[y[row]] -= _MARGIN
        top = slopes.max()
        for label in range(classes):
            slopes[label] = math.exp(max(slopes[label] - top, -30))  # tinier numbers are slow
        slopes /= slopes.sum()
        slopes[y[row]] -= 1
        rate = gain * np.float32(_RATE * (1 - step / len(order)))
        for cell in kept[:count]:
            line, value = table[grams[cell]], rate * values[cell]
            for label in range(classes):
                line[label] -= value * slopes[label]


def word_counts(training: TrainingSet) -> WordSum | None:
    """Naive Bayes. Unlike a margin, it tells an unlikely class from an impossible one."""
    if training.words is None or training.response.kind == "number":
        return None
    vocabulary, X, response = training.words
    counts = X.T @ response.matrix

    def log_rates(counts: Floats, total: float) -> Floats:
        rates = counts / np.maximum(counts.sum(axis=0), 1e-9)
        return np.asarray(np.log(rates + 0.002 * max(response.outputs, 2) / total))

    if response.kind == "class":
        roots = np.sqrt(counts.toarray())  # so that a class's rarer wordings count too
        weights = log_rates(roots, roots.sum())
        weights -= weights.mean(axis=1, keepdims=True)
    else:
        others = np.maximum(X.sum(axis=0)[:, None] - counts, 0)
        weights = log_rates(counts, X.sum()) - log_rates(others, X.sum())
    return WordSum.of(vocabulary, weights / 4, np.zeros(response.outputs))
