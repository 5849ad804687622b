"""Other people's models: an estimator to train, one that is trained, or only its output."""

from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from sureset._base.display import amount
from sureset._base.errors import InputError, listing, require, warn
from sureset._base.inputs import Array, Ints, Regressor, as_floats, check_choice, on_host
from sureset._base.labels import Label, label_array, positions
from sureset._base.probabilities import class_columns
from sureset.models import BUILT_IN, DEFAULT
from sureset.models.base import (
    Learner,
    Model,
    ModelInput,
    Target,
    Trained,
    TrainingOptions,
    row_count,
)
from sureset.models.fit_params import FitParams, take_rows
from sureset.scores.residuals import Forecast, finite

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from sklearn.utils import InputTags


@dataclass(frozen=True, eq=False)
class OwnModel:
    """The user's fitted estimator. A class that it never saw gets a column of zeros."""

    estimator: object
    classes: tuple[Label, ...] | None
    known: tuple[Label, ...] = ()
    """The classes of the estimator's own columns."""

    @property
    def description(self) -> str:
        return f"your own {type(self.estimator).__name__}"

    def predict(self, X: ModelInput) -> Array | Forecast:
        if not row_count(X):  # most estimators refuse an empty batch
            return np.empty((0, len(self.classes))) if self.classes else Forecast(np.empty(0))
        has_proba = self.classes is not None and hasattr(self.estimator, "predict_proba")
        method = "predict_proba" if has_proba else "predict"
        output = self.read(getattr(self.estimator, method)(X))
        rows = len(output.prediction if isinstance(output, Forecast) else output)
        if rows != row_count(X):
            raise InputError(
                f"{type(self.estimator).__name__}.{method} answered {amount(rows)} for the "
                f"{row_count(X):,} that it was given. It must answer every row, in order."
            )
        return output

    def read(self, output: object) -> Array | Forecast:
        """The estimator's raw output, in our terms."""
        if self.classes is None:
            return Forecast(finite(output, "The estimator's prediction"))
        method = "predict_proba" if hasattr(self.estimator, "predict_proba") else "predict"
        proba, name = on_host(output), f"The result of {method}"
        if len(self.known) == 1:
            proba = np.ones((len(proba), 1))
        elif len(self.known) == 2 and np.shape(proba)[1:] in ((), (1,)):
            second = as_floats(proba, name).reshape(-1)
            proba = np.column_stack([1 - second, second])
        proba = class_columns(proba, self.known, name)
        if self.known == self.classes:
            return proba
        wide = np.zeros((len(proba), len(self.classes)))
        wide[:, positions(self.known, self.classes)] = proba
        return wide


@dataclass(frozen=True, eq=False)
class OwnTarget:
    """One column of what the user's fitted estimator predicts."""

    estimator: Regressor
    column: int
    targets: int

    @property
    def description(self) -> str:
        return f"your own {type(self.estimator).__name__}"

    def predict(self, X: ModelInput) -> Forecast:
        output = as_floats(self.estimator.predict(X), "The estimator's prediction")
        require(
            output.shape[1:] == (self.targets,),
            f"y has {self.targets} targets, but the estimator predicts the shape {output.shape}.",
        )
        return Forecast(finite(output[:, self.column], "The estimator's prediction"))


class OwnLearner(Learner):
    """Trains copies of the user's estimator. Their data reaches it untouched."""

    reads_columns = False

    def __init__(self, estimator: "BaseEstimator", params: FitParams | None = None) -> None:
        self.estimator, self.params = estimator, params

    def prepared(self, X: ModelInput) -> ModelInput:
        from sklearn.utils import indexable

        require(X is not None, "X must hold the features, but it is None.")
        rows: ModelInput = indexable(X)[0]
        return rows

    def take(self, X: ModelInput, rows: Ints) -> ModelInput:
        taken: ModelInput = take_rows(X, rows)
        return taken

    def is_table(self, X: ModelInput) -> bool:
        is_rows = isinstance(X, list) and isinstance(X[0], list | tuple)
        return is_rows or (len(getattr(X, "shape", ())) == 2 and not hasattr(X, "nnz"))

    def train(self, X: ModelInput, target: Target, options: TrainingOptions) -> Trained:
        estimator, classes = unfitted_copy(self.estimator), target.classes
        if options.out_of_bag:
            _ask_for_out_of_bag(estimator)
        y, seen, spellings = target.values, None, None
        if classes is not None:
            present, codes = np.unique(y, return_inverse=True)
            seen = tuple(classes[at] for at in present)
            needs_codes = _needs_codes(estimator, self.params)
            spellings = np.arange(len(seen)) if needs_codes else label_array(seen)
            y = spellings[codes]
        params = self.params.cut(options.rows, seen, spellings) if self.params else {}
        estimator.fit(X, y, **_for_last_step(estimator, params))
        model = OwnModel(estimator, classes)
        if seen is not None and spellings is not None:
            order = positions(_own_classes(estimator) or spellings.tolist(), spellings.tolist())
            model = OwnModel(estimator, classes, tuple(seen[at] for at in order))
        if not options.out_of_bag:
            return Trained(model)
        if classes is None:
            return Trained(model, model.read(_last_step(estimator).oob_prediction_))
        proba = np.array(model.read(_last_step(estimator).oob_decision_function_))
        always_in_bag = ~(proba.sum(axis=1) > 0)
        proba[always_in_bag] = np.bincount(target.values, minlength=len(classes)) / len(target)
        return Trained(model, proba)


class FrozenLearner(OwnLearner):
    """The user's estimator as it was fitted."""

    is_trained = True

    @property
    def classes(self) -> list[Label] | None:
        return _own_classes(self.estimator) or None

    def check_unseen(self, X: ModelInput, target: Target, model: Model) -> None:
        from sureset.models.reuse import check_unseen

        check_unseen(self.estimator, X, target, model.predict(X))

    def train(self, X: ModelInput, target: Target, options: TrainingOptions) -> Trained:
        known = self.classes or target.classes or ()
        return Trained(OwnModel(self.estimator, target.classes, tuple(known)))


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

    def predict(self, X: ModelInput) -> Array | Forecast:
        output = np.asarray(X)
        if not self.parts:
            return output
        return Forecast(**dict(zip(self.parts, self._lines(output), strict=True)))

    def _lines(self, output: Array) -> Array:
        return np.array(output.T, order="C")


@dataclass(frozen=True)
class ReadyMadeTargets(ReadyMade):
    """Another model's output: for each of `parts` in turn, a column for each target."""

    def _lines(self, output: Array) -> Array:
        parts = len(self.parts)
        return super()._lines(output).reshape(parts, output.shape[1] // parts, -1)


class ReadyMadeLearner(Learner):
    """For a matrix of another model's output, which has been checked."""

    is_trained, reads_columns = True, False

    def __init__(self, model: Model) -> None:
        self._model = model

    def prepared(self, X: ModelInput) -> ModelInput:
        return X

    def take(self, X: ModelInput, rows: Ints) -> ModelInput:
        return np.asarray(X)[rows]

    def is_table(self, X: ModelInput) -> bool:
        return False

    def train(self, X: ModelInput, target: Target, options: TrainingOptions) -> Trained:
        return Trained(self._model)


def built_in_name(estimator: object, method: str = "split") -> str | None:
    """Which built-in learner `estimator` asks for, or None if it is the user's own."""
    if estimator is None:
        return "forest" if method == "oob" else DEFAULT
    if not isinstance(estimator, str):
        return None
    check_choice(estimator, "The model", BUILT_IN)
    return estimator


def learner_for(estimator: "BaseEstimator", needs: str, params: FitParams | None = None) -> Learner:
    """The built-in learner of that name, or one for an estimator that has the method `needs`."""
    learner = _learner_for(estimator, needs, params)
    if params is not None and (learner.is_trained or learner.reads_columns):
        raise InputError(
            f"fit passes {listing(params.params)} on to an estimator of yours that it trains, but "
            f"this model is {'already trained' if learner.is_trained else 'built in'}. Leave it "
            "out, or pass an unfitted estimator."
        )
    return learner


def _learner_for(estimator: "BaseEstimator", needs: str, params: FitParams | None) -> Learner:
    if isinstance(estimator, str):
        module, _, kind = BUILT_IN[estimator].rpartition(".")
        learner: Learner = getattr(import_module(f"sureset.models.{module}"), kind)()
        return learner
    from sklearn.frozen import FrozenEstimator

    hint = " Wrap it in CalibratedClassifierCV." if hasattr(estimator, "decision_function") else ""
    inner = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    # Outside scikit-learn's conventions, as in a network, predict gives probabilities.
    is_network = hasattr(inner, "predict") and not hasattr(inner, "get_params")
    require(
        (hasattr(estimator, needs) or is_network) and not isinstance(estimator, type),
        f"estimator must be an estimator object with {needs}, and {estimator!r} is not.{hint}",
    )
    if isinstance(estimator, FrozenEstimator):
        require(
            _is_fitted(estimator.estimator) is not False, "Fit the estimator before you freeze it."
        )
        return FrozenLearner(estimator.estimator)
    if not hasattr(estimator, "fit"):
        return FrozenLearner(estimator)
    require(
        hasattr(estimator, "get_params"),
        f"{type(estimator).__name__} has no get_params, so no fresh copy of it can be trained. If "
        "it is trained, pass sklearn.frozen.FrozenEstimator(estimator); or else derive it from "
        "sklearn.base.BaseEstimator.",
    )
    require(
        not getattr(input_tags_of(estimator), "pairwise", False),
        "The estimator takes a precomputed kernel or distances, whose columns can't be split along "
        "with the rows. Give it the features and the kernel as a function; or fit it yourself, "
        "and pass FrozenEstimator(estimator) with other rows' kernel against its training rows.",
    )
    if _is_fitted(estimator):
        warn(
            "The estimator is already fitted, but a copy will be trained afresh on these "
            "rows. To keep it as it is, pass sklearn.frozen.FrozenEstimator(estimator)."
        )
    return OwnLearner(estimator, params)


def input_tags_of(estimator: object) -> "InputTags | None":
    """What scikit-learn knows of the input that the estimator takes, or None."""
    from sklearn.frozen import FrozenEstimator
    from sklearn.utils import get_tags

    inner = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    return get_tags(inner).input_tags if hasattr(inner, "__sklearn_tags__") else None


def _is_fitted(estimator: "BaseEstimator") -> bool | None:
    """None where there is no telling."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    if callable(getattr(estimator, "is_fitted", None)):  # CatBoost has attributes either way
        return bool(estimator.is_fitted())
    if not (hasattr(estimator, "fit") and hasattr(estimator, "__sklearn_tags__")):
        return None
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def unfitted_copy(estimator: "BaseEstimator") -> "BaseEstimator":
    from sklearn.base import clone

    if isinstance(estimator, type):  # a slip, which fit names
        return estimator
    # CatBoost copies its lists of columns, which clone takes for a fault. Its fit starts afresh.
    return deepcopy(estimator) if _holds(estimator, "catboost") else clone(estimator, safe=False)


def _needs_codes(estimator: object, given: FitParams | None) -> bool:
    """XGBoost takes no labels but 0, 1, 2 and so on, and neither does LightGBM's `eval_y`."""
    has_eval_y = given is not None and any(name.endswith("eval_y") for name in given.params)
    return _holds(estimator, "xgboost") or (has_eval_y and _holds(estimator, "lightgbm"))


def _holds(estimator: object, package: str) -> bool:
    """Whether the estimator, or any step or member of it, comes from this package."""
    inner = estimator.get_params(deep=True) if hasattr(estimator, "get_params") else {}
    kinds = (type(part).__mro__ for part in (estimator, *inner.values()))
    return any(kind.__module__.partition(".")[0] == package for kind in chain(*kinds))


def _own_classes(estimator: object) -> list[Label]:
    classes = getattr(estimator, "classes_", None)
    return [] if classes is None else list(np.asarray(classes, dtype=object).tolist())


def _for_last_step(estimator: "BaseEstimator", params: dict[str, object]) -> dict[str, object]:
    """A pipeline wants each parameter under a step's name. One without is for its last step."""
    from sklearn import get_config

    if not hasattr(estimator, "steps") or get_config()["enable_metadata_routing"]:
        return params
    step, last = estimator.steps[-1]
    bare = _for_last_step(last, {name: value for name, value in params.items() if "__" not in name})
    named = {name: value for name, value in params.items() if "__" in name}
    return named | {f"{step}__{name}": value for name, value in bare.items()}


def _last_step(estimator: "BaseEstimator") -> "BaseEstimator":
    return _last_step(estimator.steps[-1][1]) if hasattr(estimator, "steps") else estimator


def _ask_for_out_of_bag(estimator: "BaseEstimator") -> None:
    ensemble = _last_step(estimator)
    if "oob_score" not in ensemble.get_params(deep=False):
        raise InputError(
            f"The method 'oob' needs a bagged model, such as a random forest, and "
            f"{type(ensemble).__name__} is not one. Use the method 'cv' or 'split'."
        )
    ensemble.set_params(oob_score=True)
