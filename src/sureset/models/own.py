"""Other people's models: an estimator to train, one that is trained, or only its output."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from sureset.errors import InputError, require, warn
from sureset.inputs.arrays import Array, Ints
from sureset.inputs.labels import Label, label_array, positions
from sureset.inputs.options import check_choice
from sureset.models import BUILT_IN, DEFAULT
from sureset.models.base import Learner, Model, Target, Trained, Training
from sureset.scores.residuals import Forecast, finite


@dataclass(frozen=True, eq=False)
class OwnModel:
    """The user's fitted estimator. A class that it never saw gets a column of zeros."""

    estimator: Any
    classes: tuple[Label, ...] | None

    @property
    def description(self) -> str:
        return f"your own {type(self.estimator).__name__}"

    def predict(self, X: Any) -> Array | Forecast:
        is_number = self.classes is None
        return self.read((self.estimator.predict if is_number else self.estimator.predict_proba)(X))

    def read(self, output: Any) -> Array | Forecast:
        """The estimator's raw output, in our terms."""
        if self.classes is None:
            return Forecast(finite(output, "The estimator's prediction"))
        columns = positions(self.estimator.classes_.tolist(), self.classes)
        if np.array_equal(columns, np.arange(len(self.classes))):
            return np.asarray(output)
        wide = np.zeros((len(output), len(self.classes)))
        wide[:, columns] = output
        return wide


class OwnLearner(Learner):
    """Trains copies of the user's estimator. Their data reaches it untouched."""

    reads_columns = False

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def prepared(self, X: Any) -> Any:
        from sklearn.utils import indexable

        require(X is not None, "X must hold the features, but it is None.")
        return indexable(X)[0]

    def take(self, X: Any, rows: Ints) -> Any:
        from sklearn.utils import _safe_indexing

        return _safe_indexing(X, rows)

    def is_table(self, X: Any) -> bool:
        is_rows = isinstance(X, list) and isinstance(X[0], list | tuple)
        return is_rows or (len(getattr(X, "shape", ())) == 2 and not hasattr(X, "nnz"))

    def train(self, X: Any, target: Target, training: Training) -> Trained:
        from sklearn.base import clone

        estimator, classes = clone(self.estimator), target.classes
        if training.out_of_bag:
            _ask_for_out_of_bag(estimator)
        estimator.fit(X, target.values if classes is None else label_array(classes)[target.values])
        model = OwnModel(estimator, classes)
        if not training.out_of_bag:
            return Trained(model)
        if classes is None:
            return Trained(model, model.read(last_step(estimator).oob_prediction_))
        proba = np.array(model.read(last_step(estimator).oob_decision_function_))
        always_in_bag = ~(proba.sum(axis=1) > 0)
        proba[always_in_bag] = np.bincount(target.values, minlength=len(classes)) / len(target)
        return Trained(model, proba)


class FrozenLearner(OwnLearner):
    """The user's estimator as it was fitted."""

    is_trained = True

    @property
    def classes(self) -> Any:
        return getattr(self.estimator, "classes_", None)

    def train(self, X: Any, target: Target, training: Training) -> Trained:
        return Trained(OwnModel(self.estimator, target.classes))


@dataclass(frozen=True)
class ReadyMade:
    """Stands for a model of which we only see the output.

    `parts` names the part of a forecast that each column holds. Probabilities need none.
    """

    parts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for part in self.parts:
            check_choice(part, "A part of a forecast", ("prediction", "spread", "lower", "upper"))

    @property
    def description(self) -> str:
        return "another model, whose output it reads"

    def predict(self, X: Array) -> Array | Forecast:
        if not self.parts:
            return X
        return Forecast(**dict(zip(self.parts, np.array(X.T, order="C"), strict=True)))


class ReadyMadeLearner(Learner):
    """For a matrix of another model's output, which has been checked."""

    is_trained, reads_columns = True, False

    def __init__(self, model: Model) -> None:
        self._model = model

    def prepared(self, X: Any) -> Any:
        return X

    def take(self, X: Any, rows: Ints) -> Any:
        return X[rows]

    def is_table(self, X: Any) -> bool:
        return False

    def train(self, X: Any, target: Target, training: Training) -> Trained:
        return Trained(self._model)


def built_in_name(estimator: Any, method: str = "split") -> str | None:
    """Which built-in learner `estimator` asks for, or None if it is the user's own."""
    if estimator is None:
        return "forest" if method == "oob" else DEFAULT
    if not isinstance(estimator, str):
        return None
    check_choice(estimator, "The model", BUILT_IN)
    return estimator


def learner_for(estimator: Any, needs: str) -> Learner:
    """The built-in learner of that name, or one for an estimator that has the method `needs`."""
    if isinstance(estimator, str):
        module, _, kind = BUILT_IN[estimator].rpartition(".")
        learner: Learner = getattr(import_module(f"sureset.models.{module}"), kind)()
        return learner
    from sklearn.frozen import FrozenEstimator

    require(
        hasattr(estimator, needs) and not isinstance(estimator, type),
        f"estimator must be an estimator object with {needs}, and {estimator!r} is not."
        + " Wrap it in CalibratedClassifierCV." * hasattr(estimator, "decision_function"),
    )
    if isinstance(estimator, FrozenEstimator):
        require(_is_fitted(estimator.estimator), "Fit the estimator before you freeze it.")
        return FrozenLearner(estimator)
    if _is_fitted(estimator):
        warn(
            "The estimator is already fitted, but a copy will be trained afresh on these "
            "rows. To keep it as it is, pass sklearn.frozen.FrozenEstimator(estimator)."
        )
    return OwnLearner(estimator)


def _is_fitted(estimator: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def last_step(estimator: Any) -> Any:
    return last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _ask_for_out_of_bag(estimator: Any) -> None:
    ensemble = last_step(estimator)
    if "oob_score" not in ensemble.get_params(deep=False):
        raise InputError(
            f"The method 'oob' needs a bagged model, such as a random forest, and "
            f"{type(ensemble).__name__} is not one. Use the method 'cv' or 'split'."
        )
    ensemble.set_params(oob_score=True)
