"""Growing a blend's randomised and boosted trees with scikit-learn, and listing their splits."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import ExtraTreeRegressor

from sureset._base.inputs import Array, Bools, Floats, Floats32, Ints
from sureset.models.blend.design import Bins
from sureset.models.blend.members import MOST_LEAVES, TreeSum
from sureset.models.blend.training_set import TrainingSet

_Splits = tuple[Ints, Bins, NDArray[np.uint32], Bins]
"""The `starts`, `parents`, `columns` and `limits` of a `TreeSum`."""
_Entries = tuple[NDArray[np.uint16], NDArray[np.uint32], Floats32]
"""The `sizes`, `outputs` and `values` of a `TreeSum`."""


def randomised_trees(training: TrainingSet, *, votes: bool = True) -> tuple[TreeSum, Floats]:
    """Extremely randomised trees (Geurts et al., 2006), and each input's share in their gain.

    If only the shares are wanted, and not the trees' `votes`, a few trees will do.
    """
    design, outputs = training.design, training.response.outputs
    is_trial = training.validation is not None and len(training) < 30_000
    count = min(
        training.trees, (64 if votes else 16) // (1 + is_trial) // (1 + (len(training) < 300))
    )
    tried = min(design.width, design.width // 3 + 4, 48)
    bins, response = training.first(min(20_000, 300_000 / tried), training.block.bins)
    # The trees see one value for each bin, so that they split only where the bins do.
    levels = [_levels(design.edges_of(column)) for column in range(design.width)]
    X = np.array([values[line] for values, line in zip(levels, bins.T, strict=True)]).T
    random, state = np.random.default_rng(training.seed), np.random.RandomState(training.seed)
    trees, leaves, gain = [], [], np.zeros(design.width)
    for _ in range(count):
        grower = ExtraTreeRegressor(
            max_features=tried,
            max_leaf_nodes=MOST_LEAVES,
            min_samples_leaf=training.smallest_leaf,
            min_impurity_decrease=1e-13,  # rounding must not make a pure leaf look worth splitting
            random_state=state,
        )
        tree = grower.fit(X, response.summary(6, random), check_input=False).tree_
        gain += tree.compute_feature_importances(normalize=False)
        trees.append((tree.children_left, tree.children_right, tree.feature, tree.threshold))
        leaves.append(tree.apply(X))
    sizes = np.array([len(tree[0]) for tree in trees])
    left, right, columns, thresholds = map(np.concatenate, zip(*trees, strict=True))
    limits = np.zeros(len(left), np.int64)
    for column in np.unique(columns[left >= 0]).tolist():
        splits = columns == column
        limits[splits] = np.searchsorted(levels[column], thresholds[splits], "right") - 1
    shape, leaf_of = _listed(sizes, left >= 0, left, right, columns, limits)
    reached = leaf_of[np.transpose(leaves) + (np.cumsum(sizes) - sizes)].ravel()
    shares = 1 / (count * np.bincount(reached)[reached])
    rows_by_leaves = sparse.csr_array((shares, reached, np.arange(0, len(reached) + 1, count)))
    means = rows_by_leaves.T @ response.matrix
    floor = 0.0 if response.kind == "number" else min(0.01, 0.1 / outputs)
    if outputs == 1:
        entries = _one_each(means[:, 0], np.zeros(len(means)))
    else:
        entries = _largest_entries(sparse.csr_array(means), floor / count / 2)
    member = TreeSum(*shape, *entries, floor=floor, is_odds=response.kind == "labels")
    return member, np.maximum(gain, 0) / (gain.sum() or 1)


def _levels(edges: Floats32) -> Floats32:
    """A value inside each bin."""
    if len(edges) < 2:
        return np.array([0, 1][: len(edges) + 1], np.float32)
    padded = np.concatenate([2 * edges[:1] - edges[1], edges, 2 * edges[-1:] - edges[-2]])
    return np.asarray((padded[:-1] + padded[1:]) / 2, np.float32)


def _listed(
    sizes: Ints, is_split: Bools, left: Array, right: Array, columns: Array, limits: Array
) -> tuple[_Splits, Ints]:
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


def _one_each(values: Array, outputs: Array) -> _Entries:
    return np.ones(len(values), np.uint16), outputs.astype(np.uint32), values.astype(np.float32)


def _largest_entries(means: sparse.csr_array, least: float) -> _Entries:
    means.data[means.data < least] = 0
    means.eliminate_zeros()
    sizes = np.diff(means.indptr).astype(np.uint16)
    return sizes, means.indices.astype(np.uint32), means.data.astype(np.float32)


def boosted_trees(training: TrainingSet) -> TreeSum | None:
    """Histogram gradient boosting. It grows a tree for each output in each round."""
    rows, outputs = len(training), training.response.outputs
    if outputs > 30 or rows < 200:
        return None
    columns = np.sort(training.ranked()[: max(80, rows // 50)])
    most, width = _most_rounds(training), len(columns)
    X, response = training.first(
        4e9 / (most * outputs * (width + 10)), training.block.bins[columns]
    )
    # A rare label tells less in each row, and so bears fewer leaves.
    evidence = rows * (
        4 * (response.means * (1 - response.means)).mean() if response.kind == "labels" else 1
    )
    most_leaves = 64 if outputs == 1 else 16 if rows < 10_000 else 32
    settings = {
        "max_iter": math.ceil(most * training.share_of_rounds),
        "learning_rate": min(0.3, 0.1 * (150 / min(most, 150)) ** 0.7),
        "max_leaf_nodes": min(max(int(evidence) // 125, 8), most_leaves),
        "min_samples_leaf": max(training.smallest_leaf, 10 if rows < 1_000 else 20),
        "max_features": min(1.0, max(0.15, 4 / width)),
        "l2_regularization": 0.1,
        "max_bins": max(int(np.diff(training.design.edge_starts).max()) + 1, 2),
        "n_iter_no_change": 15,
        "tol": 1e-7 if response.kind == "number" else 2e-4,
        "random_state": training.seed,
    }
    is_number, is_class = response.kind == "number", response.kind == "class"
    booster = HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier
    trees, tree_outputs, baseline = [], [], np.full(outputs, -math.log(2 * rows))
    for output in range(1 if is_class else outputs):
        y, watch = response.column(output), {}
        if y.min() == y.max():
            baseline[output] = response.constant(output)
            continue
        if training.validation:
            X_val, y_val = (
                training.validation[0].bins[columns].T,
                training.validation[1].column(output),
            )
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


def _most_rounds(training: TrainingSet) -> int:
    trees = 450 if len(training) < 20_000 else 900
    rounds = min(
        len(training) / 10, 300, min(len(training) * 0.3, trees) / training.response.outputs
    )
    return max(1, min(training.trees, round(rounds)))


def rounds_used(training: TrainingSet, boosted: TreeSum) -> float:
    """The share of its budget that boosting had spent when it did best on the validation rows."""
    rounds = (len(boosted.starts) - 1) / training.response.outputs - 1
    return rounds / _most_rounds(training)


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
