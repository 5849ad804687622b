"""One way to train and ask a model, be it the built-in forest or the user's estimator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.errors import InputError, require
from sureset.estimators.recipe import Recipe
from sureset.inputs.arrays import Array, Floats, Ints
from sureset.inputs.columns import as_columns
from sureset.inputs.labels import Label, label_array, positions

Progress = Callable[[str, int, int | None], None]
"""Told what is being done, how much of it is done, and of how much."""


def no_progress(doing: str, done: int, total: int | None) -> None:
    pass


@dataclass(frozen=True)
class Trained:
    """A model, and its training rows' out-of-bag predictions where they were asked for."""

    model: Any
    out_of_bag: Floats | None = None
    in_bag: Array | None = None


@dataclass(frozen=True, eq=False)
class Aligned:
    """The user's classifier, with a column of zeros for each class that it never saw."""

    estimator: Any
    class_names: tuple[Label, ...]

    def predict_proba(self, X: Any) -> Array:
        return self.widened(self.estimator.predict_proba(X))

    def widened(self, proba: Any) -> Array:
        columns = positions(self.estimator.classes_.tolist(), self.class_names)
        if np.array_equal(columns, np.arange(len(self.class_names))):
            return np.asarray(proba)
        wide = np.zeros((len(proba), len(self.class_names)))
        wide[:, columns] = proba
        return wide


@dataclass
class Learner:
    """Trains on rows of one table. `target` holds class columns, or numbers without `classes`."""

    estimator: Any
    X: Any
    target: Array
    classes: tuple[Label, ...] | None
    recipe: Recipe
    on_progress: Progress = no_progress

    def __post_init__(self) -> None:
        self._given = self.X
        if self.estimator is None:
            self.X = as_columns(self.X)
        else:
            from sklearn.utils import indexable

            require(self.X is not None, "X must hold the features, but it is None.")
            self.X = self._given = indexable(self.X)[0]
        rows = self.X.shape[0] if hasattr(self.X, "shape") else len(self.X)
        require(
            rows == len(self.target),
            f"X has {rows:,} rows but y has {len(self.target):,}. Give one label for each row.",
        )

    @property
    def is_frozen(self) -> bool:
        if self.estimator is None:
            return False
        from sklearn.frozen import FrozenEstimator

        return isinstance(self.estimator, FrozenEstimator)

    @property
    def is_table(self) -> bool:
        is_rows = isinstance(self.X, list) and isinstance(self.X[0], list | tuple)
        is_dense = len(getattr(self.X, "shape", ())) == 2 and not hasattr(self.X, "nnz")
        return self.estimator is None or is_rows or is_dense

    def features(self, rows: Ints) -> Any:
        """Some rows, as the model takes them."""
        return self.X.take(rows) if self.estimator is None else self.as_given(rows)

    def as_given(self, rows: Ints) -> Any:
        """Some rows, in the very form in which the user gave them."""
        from sklearn.utils import _safe_indexing

        return _safe_indexing(self._given, rows)

    def train(self, rows: Ints, *, out_of_bag: bool = False, doing: str = "Training") -> Trained:
        if self.estimator is None:
            return self._train_forest(rows, out_of_bag, doing)
        from sklearn.base import clone

        estimator = clone(self.estimator)
        if out_of_bag:
            _ask_for_out_of_bag(estimator)
        if self.classes is None:
            estimator.fit(self.features(rows), self.target[rows])
            return Trained(estimator, _last_step(estimator).oob_prediction_ if out_of_bag else None)
        labels = self.target[rows]
        estimator.fit(self.features(rows), label_array(self.classes)[labels])
        model = Aligned(estimator, self.classes)
        if not out_of_bag:
            return Trained(model)
        proba = model.widened(_last_step(estimator).oob_decision_function_).copy()
        always_in_bag = ~(proba.sum(axis=1) > 0)
        proba[always_in_bag] = np.bincount(labels, minlength=len(self.classes)) / len(labels)
        return Trained(model, proba)

    def _train_forest(self, rows: Ints, out_of_bag: bool, doing: str) -> Trained:
        from sureset.models.forest_training import train_forest

        trees = self.recipe.trees
        grown = train_forest(
            self.features(rows),
            self.target[rows],
            classes=None if self.classes is None else len(self.classes),
            trees=trees,
            seed=self.recipe.random_state % 2**32,
            out_of_bag=out_of_bag,
            on_progress=lambda done: self.on_progress(doing, done, trees),
        )
        return Trained(grown.forest, grown.out_of_bag, grown.in_bag)


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _ask_for_out_of_bag(estimator: Any) -> None:
    ensemble = _last_step(estimator)
    if "oob_score" not in ensemble.get_params(deep=False):
        raise InputError(
            f"The method 'oob' needs a bagged model, such as a random forest, and "
            f"{type(ensemble).__name__} is not one. Use the method 'cv' or 'split'."
        )
    ensemble.set_params(oob_score=True)
