"""Growing the forest with scikit-learn, and keeping it as plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from sureset._base.columns import as_columns
from sureset._base.display import amount
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Floats32, Ints, Ints32, check_count
from sureset.data.schema.encoding import Encoding
from sureset.models.base import (
    Learner,
    ModelInput,
    Target,
    Trained,
    TrainingOptions,
    training_threads,
)
from sureset.models.forest.model import Forest, ForestForecaster
from sureset.models.forest.trees import LEAF, ClassLeaves, Trees, ValueLeaves

_LEAST_VARIATION = 1e-3
_SEED_LIMIT = np.iinfo(np.int32).max
_SHARE = np.dtype([("label", np.int32), ("share", np.float64)])


@dataclass(frozen=True, eq=False)
class TrainedForest:
    """A forest, and what only its training can tell.

    `in_bag`, trees by rows, says which rows each tree was grown on. `out_of_bag`, if asked for,
    is each training row's prediction by the trees that never saw it. A row that every tree saw
    gets the target's overall distribution.
    """

    forest: Forest
    in_bag: Bools
    out_of_bag: Floats | None = None


@dataclass(frozen=True)
class _Tree:
    """One tree in level order. A leaf has a value or a label; label -1 takes the next mixture."""

    node_columns: Ints32
    thresholds: Floats32
    missing_left: Bools
    leaves: Array
    mixtures: list[bytes]


class ForestLearner(Learner):
    """A random forest, whose out-of-bag output comes at little cost."""

    reads_prose = False

    def train(self, X: ModelInput, target: Target, options: TrainingOptions) -> Trained:
        require(
            target.values.ndim == 1,
            "The forest predicts one label or number to a row. Use the model 'auto'.",
        )
        # With groups, a row's near-copies are in the bag even when the row is not.
        gives_held_out = options.wants_held_out and options.groups is None
        grown = train_forest(
            X,
            target.values,
            classes=None if target.classes is None else len(target.classes),
            trees=options.trees,
            seed=options.seed,
            out_of_bag=gives_held_out and target.classes is not None,
            on_progress=lambda done: options.on_progress(done, options.trees),
        )
        if target.classes is not None:
            return Trained(grown.forest, grown.out_of_bag)
        model = ForestForecaster(grown.forest, options.alpha / 2)
        return Trained(model, model.predict(X, grown.in_bag) if gives_held_out else None)


def train_forest(
    X: ModelInput,
    target: ArrayLike,
    *,
    classes: int | None,
    trees: int = 300,
    seed: int = 0,
    out_of_bag: bool = False,
    on_progress: Callable[[int], None] | None = None,
    min_samples_leaf: int = 1,
    max_features: str | float | None = None,
) -> TrainedForest:
    """Grow the very trees of scikit-learn's random forest with `random_state=seed`.

    `target` holds the codes 0 to `classes` - 1, or numbers if `classes` is None. `max_features`
    defaults as in scikit-learn. `on_progress` is told how many trees are done, on this thread.

    Trees are grown singly so that each can be packed at once: scikit-learn keeps a number for
    every class at every node, which for a whole forest with 1,000 classes is tens of gigabytes.
    """
    trees = check_count(trees, "trees")
    require(check_count(seed, "seed", least=0) < 2**32, f"seed must be below {2**32}, not {seed}.")
    min_samples_leaf = check_count(min_samples_leaf, "min_samples_leaf")
    columns = as_columns(X)
    encoding = Encoding.learn(columns)
    order = encoding.columns_of(columns.training_order or range(columns.width))
    # A split search reads down a column.
    matrix = np.asfortranarray(encoding.encode(columns)[:, order])
    rows = len(matrix)
    y = _checked_target(target, rows, classes)
    centre, scale = _standardising(y) if classes is None else (0, 1)
    learnt = y if classes is not None else (y - centre) / scale
    has_blanks = bool(np.isnan(matrix).any())
    learner = DecisionTreeRegressor if classes is None else DecisionTreeClassifier
    if max_features is None:
        max_features = 1.0 if classes is None else "sqrt"
    seeds = np.random.RandomState(seed).randint(_SEED_LIMIT, size=trees).tolist()
    in_bag = np.empty((trees, rows), np.bool_)

    def grow(index: int) -> _Tree:
        drawn = np.random.RandomState(seeds[index]).randint(0, rows, rows)
        weights = np.bincount(drawn, minlength=rows)
        in_bag[index] = weights > 0
        tree = learner(
            max_features=max_features, min_samples_leaf=min_samples_leaf, random_state=seeds[index]
        )
        # It is scikit-learn's input check that finds the blanks.
        tree.fit(matrix, learnt, sample_weight=weights, check_input=has_blanks)
        packed = _packed(tree, order)
        return replace(packed, leaves=packed.leaves * scale + centre)

    grown = []
    with training_threads() as pool:
        for tree in pool.map(grow, range(trees)):
            grown.append(tree)
            if on_progress is not None:
                on_progress(len(grown))

    forest = _joined(encoding, grown, classes)
    if not out_of_bag:
        return TrainedForest(forest, in_bag)
    averages = forest.average(columns, skip=in_bag)
    always_in_bag = in_bag.all(axis=0)
    if classes is not None:
        averages[always_in_bag] = np.bincount(y, minlength=classes) / rows
        return TrainedForest(forest, in_bag, averages)
    averages[always_in_bag] = y.mean()
    return TrainedForest(forest, in_bag, averages[:, 0])


def _checked_target(target: ArrayLike, rows: int, classes: int | None) -> Array:
    y = np.asarray(target, dtype=np.float64 if classes is None else None)
    require(
        y.shape == (rows,),
        f"X has {amount(rows)}, but the target's shape is {y.shape}. Give one value for each row.",
    )
    if classes is None:
        require(np.isfinite(y).all(), "The target holds NaN or infinity. Drop those rows.")
        return y
    require(
        y.dtype.kind in "iu" and y.min() >= 0 and y.max() < classes,
        f"The target must hold class codes from 0 to {classes - 1}.",
    )
    return y.astype(np.intp)


def _standardising(y: Floats) -> tuple[float, float]:
    """A centre and scale for a target whose sums of squares would lose its variation."""
    centre, scale = float(y.mean()), float(y.std())
    is_awkward = 0 < scale < _LEAST_VARIATION * max(abs(centre), 1)
    return (centre, scale) if is_awkward else (0, 1)


def _packed(estimator: DecisionTreeClassifier | DecisionTreeRegressor, columns: Ints) -> _Tree:
    tree = estimator.tree_
    # scikit-learn numbers nodes depth first, so within a level they already run left to right.
    order = np.argsort(tree.compute_node_depths(), kind="stable")
    is_split = tree.children_left[order] >= 0
    splits = order[is_split]
    values = tree.value[order[~is_split], 0]
    if isinstance(estimator, DecisionTreeRegressor):
        leaves, mixtures = values[:, 0], list[bytes]()
    else:
        leaves, mixtures = _labels_and_mixtures(values, estimator.classes_)
    return _Tree(
        np.where(is_split, columns[np.maximum(tree.feature[order], 0)], LEAF).astype(np.int32),
        _rounded_down(tree.threshold[splits]),
        tree.missing_go_to_left[splits].astype(np.bool_),
        leaves,
        mixtures,
    )


def _rounded_down(thresholds: Floats) -> Floats32:
    """The float32 thresholds that split float32 values just as these do."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _labels_and_mixtures(shares: Floats, labels: NDArray[np.intp]) -> tuple[Ints32, list[bytes]]:
    top = shares.argmax(axis=1)
    is_mixed = shares[np.arange(len(shares)), top] < 1
    mixed = shares[is_mixed]
    leaf, column = np.nonzero(mixed)
    parts = np.empty(len(leaf), _SHARE)
    parts["label"], parts["share"] = labels[column], mixed[leaf, column]
    packed = parts.tobytes()
    bounds = np.searchsorted(leaf, np.arange(len(mixed) + 1)) * _SHARE.itemsize
    mixtures = [packed[start:stop] for start, stop in pairwise(bounds.tolist())]
    return np.where(is_mixed, -1, labels[top]).astype(np.int32), mixtures


def _joined(encoding: Encoding, grown: list[_Tree], classes: int | None) -> Forest:
    """Put the trees end to end, keeping each distinct leaf once."""
    outcomes = np.concatenate([tree.leaves for tree in grown])
    leaves: ClassLeaves | ValueLeaves
    if classes is None:
        values, outcomes = np.unique(outcomes, return_inverse=True)
        leaves = ValueLeaves(values)
    else:
        known: dict[bytes, int] = {}
        outcomes[outcomes < 0] = [
            classes + known.setdefault(mixture, len(known))
            for tree in grown
            for mixture in tree.mixtures
        ]
        parts = np.frombuffer(b"".join(known), _SHARE)
        starts = np.cumsum([0, *map(len, known)]) // _SHARE.itemsize
        leaves = ClassLeaves(int(classes), starts, parts["label"].copy(), parts["share"].copy())
    trees = Trees(
        np.concatenate([tree.node_columns for tree in grown]),
        np.concatenate([tree.thresholds for tree in grown]),
        np.concatenate([tree.missing_left for tree in grown]),
        outcomes.astype(np.int32),
    )
    return Forest(encoding, trees, leaves)
