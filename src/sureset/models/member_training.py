"""Training each kind of member with scikit-learn and SciPy, and keeping it as plain arrays.

Every budget here counts work, never seconds, so that a seed fixes the model on any machine's load.
A trainer returns None where its kind of member would cost too much or has too few rows to learn.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import linalg, sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.tree import ExtraTreeRegressor

from sureset.features.text import Vocabulary
from sureset.inputs.arrays import Array, Bools, Floats, Ints
from sureset.models.design import Design, Singles
from sureset.models.members import MOST_LEAVES, Block, Member, Network, TreeSum, WordSum

_NONE = np.empty(0, np.float32)


@dataclass(frozen=True, eq=False)
class Goal:
    """What the members predict. `y` has a line for each row, with a class code or its outputs.

    "class" is one of `outputs` classes, three or more. "labels" are each true or false, so two
    classes are one label. "number" is a standardised target.
    """

    kind: Literal["class", "labels", "number"]
    y: Array
    outputs: int

    def take(self, rows: Ints | slice) -> "Goal":
        return replace(self, y=self.y[rows])

    @property
    def fitted(self) -> Array:
        """The target in the shape that scikit-learn expects."""
        return self.y[:, 0] if self.y.shape[1:] == (1,) else self.y

    def column(self, output: int) -> Array:
        """The target of a model for one output. One model serves all classes."""
        return self.y if self.kind == "class" else self.y[:, output]

    @cached_property
    def matrix(self) -> Any:
        """Rows by outputs, sparse for classes."""
        if self.kind != "class":
            return self.y.astype(np.float64)
        rows = len(self.y)
        return sparse.csr_array((np.ones(rows), self.y, np.arange(rows + 1)), (rows, self.outputs))

    @cached_property
    def means(self) -> Floats:
        return np.asarray(self.matrix.sum(axis=0) / len(self.y))

    def summary(self, most: int, random: np.random.Generator) -> Floats:
        """At most `most` centred numbers for each row: its outputs, or random mixes of them."""
        if self.outputs <= most:
            mixes = np.eye(self.outputs)
        else:
            mixes = random.standard_normal((self.outputs, most))
        return np.asarray(self.matrix @ mixes - self.means @ mixes)


@dataclass(frozen=True, eq=False)
class Lesson:
    """Training rows, in random order, and how to learn from them.

    `watched` rows are held out, and tell boosting when to stop. `relevance` is each input's share
    in the randomised trees' gain. `trees` caps the trees of each kind.
    """

    design: Design
    block: Block
    goal: Goal
    seed: int
    trees: int
    watched: tuple[Block, Goal] | None = None
    share_of_rounds: float = 1.0
    relevance: Floats | None = None
    smallest_leaf: int = 1

    def __len__(self) -> int:
        return len(self.goal.y)

    def first(self, rows: float, lines: Array) -> tuple[Array, Goal]:
        """As many rows as the budget allows, with a line for each."""
        part = slice(max(int(rows), 1))
        return lines[:, part].T, self.goal.take(part)

    def ranked(self) -> Ints:
        """The inputs, from the most relevant to the least."""
        assert self.relevance is not None
        return np.argsort(-self.relevance, kind="stable")

    def emphasis(self, most: int) -> tuple[Ints, Singles]:
        """Up to `most` inputs that matter, and a factor for each that makes it count as it does."""
        assert self.relevance is not None
        ranked = self.ranked()[:most]
        ranked = np.sort(ranked[self.relevance[ranked] >= self.relevance.max() / 2_000])
        shares = self.relevance[ranked] + 1e-12
        return ranked, np.sqrt(shares / shares.mean()).astype(np.float32)


def randomised_trees(lesson: Lesson, *, votes: bool = True) -> tuple[TreeSum, Floats]:
    """Extremely randomised trees (Geurts et al., 2006), and each input's share in their gain.

    If only the shares are wanted, and not the trees' `votes`, a few trees will do.
    """
    design, outputs = lesson.design, lesson.goal.outputs
    is_trial = lesson.watched is not None and len(lesson) < 30_000
    count = min(lesson.trees, (64 if votes else 16) // (1 + is_trial) // (1 + (len(lesson) < 300)))
    tried = min(design.width, design.width // 3 + 4, 48)
    bins, goal = lesson.first(min(20_000, 300_000 / tried), lesson.block.bins)
    # The trees see one value for each bin, so that they split only where the bins do.
    levels = [_levels(design.edges_of(column)) for column in range(design.width)]
    X = np.array([values[line] for values, line in zip(levels, bins.T, strict=True)]).T
    random, state = np.random.default_rng(lesson.seed), np.random.RandomState(lesson.seed)
    trees, leaves, gain = [], [], np.zeros(design.width)
    for _ in range(count):
        grower = ExtraTreeRegressor(
            max_features=tried,
            max_leaf_nodes=MOST_LEAVES,
            min_samples_leaf=lesson.smallest_leaf,
            min_impurity_decrease=1e-13,  # rounding must not make a pure leaf look worth splitting
            random_state=state,
        )
        tree = grower.fit(X, goal.summary(6, random), check_input=False).tree_
        gain += tree.compute_feature_importances(normalize=False)
        trees.append((tree.children_left, tree.children_right, tree.feature, tree.threshold))
        leaves.append(tree.apply(X))
    sizes = np.array([len(tree[0]) for tree in trees])
    left, right, columns, thresholds = map(np.concatenate, zip(*trees, strict=True))
    limits = np.zeros(len(left), np.int64)
    for column in np.unique(columns[left >= 0]).tolist():
        own = columns == column
        limits[own] = np.searchsorted(levels[column], thresholds[own], "right") - 1
    shape, leaf_of = _listed(sizes, left >= 0, left, right, columns, limits)
    reached = leaf_of[np.transpose(leaves) + (np.cumsum(sizes) - sizes)].ravel()
    shares = 1 / (count * np.bincount(reached)[reached])
    rows_by_leaves = sparse.csr_array((shares, reached, np.arange(0, len(reached) + 1, count)))
    means = rows_by_leaves.T @ goal.matrix
    floor = 0.0 if goal.kind == "number" else min(0.01, 0.1 / outputs)
    if outputs == 1:
        entries = _one_each(means[:, 0], np.zeros(len(means)))
    else:
        entries = _largest_entries(sparse.csr_array(means), floor / count / 2)
    member = TreeSum(*shape, *entries, floor=floor, is_odds=goal.kind == "labels")
    return member, np.maximum(gain, 0) / (gain.sum() or 1)


def _levels(edges: Singles) -> Singles:
    """A value inside each bin."""
    if len(edges) < 2:
        return np.array([0, 1][: len(edges) + 1], np.float32)
    padded = np.concatenate([2 * edges[:1] - edges[1], edges, 2 * edges[-1:] - edges[-2]])
    return np.asarray((padded[:-1] + padded[1:]) / 2, np.float32)


def _listed(
    sizes: Ints, is_split: Bools, left: Array, right: Array, columns: Array, limits: Array
) -> tuple[tuple[Any, Any, Any, Any], Ints]:
    """Trees of linked nodes, parents first, as lists of splits; and the leaf of each node."""
    tree = np.arange(len(sizes)).repeat(sizes)
    roots = np.cumsum(sizes) - sizes
    splits = np.flatnonzero(is_split)
    starts = np.append(np.searchsorted(splits, roots), len(splits))
    offset = roots[tree[splits]]
    # A right child opens a leaf, and a left child keeps its parent's.
    opened, heir_of = np.zeros(len(tree), np.int64), np.arange(len(tree))
    opened[right[splits] + offset] = np.arange(1, len(splits) + 1) - starts[tree[splits]]
    heir_of[left[splits] + offset] = splits
    for _ in range(MOST_LEAVES.bit_length()):
        heir_of = heir_of[heir_of]
    leaf = opened[heir_of]
    parts = leaf[splits].astype(np.uint8), columns[splits].astype(np.uint32)
    return (starts, *parts, limits[splits].astype(np.uint8)), leaf + starts[tree] + tree


def _one_each(values: Array, outputs: Array) -> tuple[Any, Any, Any]:
    return np.ones(len(values), np.uint16), outputs.astype(np.uint32), values.astype(np.float32)


def _largest_entries(means: Any, least: float) -> tuple[Any, Any, Any]:
    means.data[means.data < least] = 0
    means.eliminate_zeros()
    sizes = np.diff(means.indptr).astype(np.uint16)
    return sizes, means.indices.astype(np.uint32), means.data.astype(np.float32)


def boosted_trees(lesson: Lesson) -> TreeSum | None:
    """Histogram gradient boosting. It grows a tree for each output in each round."""
    rows, outputs = len(lesson), lesson.goal.outputs
    if outputs > 30 or rows < 200:
        return None
    columns = np.sort(lesson.ranked()[: max(80, rows // 50)])
    most, width = _most_rounds(lesson), len(columns)
    X, goal = lesson.first(4e9 / (most * outputs * (width + 10)), lesson.block.bins[columns])
    most_leaves = 64 if outputs == 1 else 16 if rows < 10_000 else 32
    settings = {
        "max_iter": math.ceil(most * lesson.share_of_rounds),
        "learning_rate": min(0.3, 0.1 * (150 / min(most, 150)) ** 0.7),
        "max_leaf_nodes": min(max(rows // 125, 8), most_leaves),
        "min_samples_leaf": max(lesson.smallest_leaf, 10 if rows < 1_000 else 20),
        "max_features": min(1.0, max(0.15, 4 / width)),
        "l2_regularization": 0.1,
        "max_bins": max(int(np.diff(lesson.design.edge_starts).max()) + 1, 2),
        "n_iter_no_change": 15,
        "tol": 1e-7 if goal.kind == "number" else 2e-4,
        "random_state": lesson.seed,
    }
    is_number, is_class = goal.kind == "number", goal.kind == "class"
    booster = HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier
    trees, tree_outputs, baseline = [], [], np.full(outputs, -math.log(2 * rows))
    for output in range(1 if is_class else outputs):
        y, watch = goal.column(output), {}
        if y.min() == y.max():
            baseline[output] = _constant(goal, output)
            continue
        if lesson.watched:
            X_val, y_val = lesson.watched[0].bins[columns].T, lesson.watched[1].column(output)
            is_known = is_number | np.isin(y_val, y)
            if is_known.any():
                watch = {"X_val": X_val[is_known], "y_val": y_val[is_known]}
        model = booster(early_stopping=bool(watch), **settings).fit(X, y, **watch)
        served = [output]
        if is_class:  # between two classes, one tree gives the second's lead over the first
            baseline[model.classes_] = 0
            served = model.classes_[-model.n_trees_per_iteration_ :].tolist()
        # scikit-learn has no public view of these trees. A test holds us to its own answers.
        baseline[served] = model._baseline_prediction[0]
        best = max(1, int(model.validation_score_.argmax())) if watch else None
        for grown in model._predictors[:best]:
            trees += [tree.nodes for tree in grown]
            tree_outputs += served
    return _boosted_sum(trees, tree_outputs, baseline, columns) if trees else None


def _most_rounds(lesson: Lesson) -> int:
    trees = 450 if len(lesson) < 20_000 else 900
    rounds = min(len(lesson) / 10, 300, min(len(lesson) * 0.3, trees) / lesson.goal.outputs)
    return max(1, min(lesson.trees, round(rounds)))


def rounds_used(lesson: Lesson, boosted: TreeSum) -> float:
    """The share of its budget that boosting had spent when it did best on the watched rows."""
    rounds = (len(boosted.starts) - 1) / lesson.goal.outputs - 1
    return rounds / _most_rounds(lesson)


def _boosted_sum(
    trees: list[Array], outputs: list[int], baseline: Floats, columns: Ints
) -> TreeSum:
    stumps = np.zeros((len(baseline), 1), trees[0].dtype)
    stumps["is_leaf"], stumps["value"][:, 0] = True, baseline
    trees, outputs = [*stumps, *trees], [*range(len(baseline)), *outputs]
    nodes, sizes = np.concatenate(trees), np.array([len(tree) for tree in trees])
    is_leaf = nodes["is_leaf"] > 0
    links = nodes["left"], nodes["right"], columns[nodes["feature_idx"]], nodes["num_threshold"]
    shape, leaf_of = _listed(sizes, ~is_leaf, *links)
    order = np.flatnonzero(is_leaf)[np.argsort(leaf_of[is_leaf])]
    return TreeSum(*shape, *_one_each(nodes["value"][order], np.repeat(outputs, sizes)[order]))


def _constant(goal: Goal, output: int) -> float:
    """The output for a target that never varies."""
    value = float(goal.matrix[0, output])
    return value if goal.kind == "number" else (2 * value - 1) * math.log(2 * len(goal.y) + 1)


def linear_model(lesson: Lesson) -> Network | None:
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
            biases[output] = _constant(goal, output)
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


def radial_network(lesson: Lesson) -> Network | None:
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


def neural_network(lesson: Lesson) -> Network | None:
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


def word_model(lesson: Lesson) -> WordSum | None:
    """A linear model of the n-grams of the prose columns."""
    if not lesson.block.prose:
        return None
    letters = sum((column.ends - column.starts).mean() for column in lesson.block.prose)
    part = slice(int(max(min(1e7, 2e8 / lesson.goal.outputs) / (letters + 1), 5_000)))
    prose, goal = [column.take(part) for column in lesson.block.prose], lesson.goal.take(part)
    vocabulary = Vocabulary.learn(prose, min(100_000, 5_000_000 // goal.outputs))
    if not len(vocabulary):
        return None
    if goal.kind == "class":
        vocabulary = vocabulary.for_classes(prose, goal.matrix)
    X = vocabulary.matrix(prose)
    if goal.kind == "number":
        solved = sparse.linalg.lsqr(X, goal.fitted - goal.means[0], damp=1.0, iter_lim=50)[0]
        weights, biases, gain = solved[None], goal.means, 1.0
    else:
        model = SGDClassifier(
            "modified_huber",
            alpha=0.5 / X.shape[0],
            max_iter=10,
            tol=None,
            random_state=lesson.seed,
        )
        (weights, biases), gain = _one_or_each(model, X, goal), 4.0
    weights = np.ascontiguousarray(weights.T, np.float16)
    return WordSum(vocabulary, weights, biases.astype(np.float32), gain)


Trainer = Callable[[Lesson], Member | None]
RANDOMISED = "randomised trees"
BOOSTED = "boosted trees"
NEURAL, RADIAL, LINEAR = "a neural network", "a radial-basis network", "a linear model"
TRAINERS: dict[str, Trainer] = {
    "a linear model of the prose": word_model,
    BOOSTED: boosted_trees,
    NEURAL: neural_network,
    RADIAL: radial_network,
    LINEAR: linear_model,
}
"""The members besides the randomised trees, which come first because these use their relevance."""
