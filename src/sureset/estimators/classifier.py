"""The scikit-learn face of classification."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from sureset.conformal.cross import pooled
from sureset.conformal.sets import PredictionSets
from sureset.errors import require
from sureset.estimators.base import ConformalEstimator
from sureset.estimators.calibrators.base import Calibrator
from sureset.estimators.calibrators.classification import ClassCalibrator
from sureset.estimators.calibrators.multilabel import LabelCalibrator
from sureset.inputs.arrays import Array, Floats
from sureset.inputs.labels import Label, factorize, label_array
from sureset.inputs.multilabel import labels_in
from sureset.inputs.probabilities import row_index


class ConformalClassifier(ClassifierMixin, ConformalEstimator):  # type: ignore[misc]
    """Prediction sets and certified decisions from any classifier.

    `estimator` is a classifier or pipeline with `predict_proba`, None for the built-in blend, or
    "forest". A `FrozenEstimator` is calibrated without being trained.

    `method` "split" holds out `calibration_size` of the rows; "cv" calibrates across `folds`
    folds, and "oob" out of bag. `nonconformity="auto"` picks the score with the best `objective`,
    "size" or "singletons", on out-of-bag or out-of-fold probabilities. `max_error`, one number
    or a dict by class, certifies a rule for `decide` at `assurance`.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> clf = ConformalClassifier(trees=30).fit(X[1:], y[1:])
    >>> clf.predict_set(X[:1])[0]
    (0,)
    """

    _task, _calibrator = "classification", ClassCalibrator

    def __init__(
        self,
        estimator: Any = None,
        *,
        alpha: float = 0.1,
        nonconformity: Any = "auto",
        objective: str = "size",
        by_class: bool | str = "auto",
        smooth: bool = False,
        method: str = "split",
        calibration_size: float | str = "auto",
        folds: int = 5,
        cv: Any = None,
        trees: int = 300,
        max_error: float | Mapping[Label, float] | None = None,
        max_missed: float | Mapping[Label, float] | str = "auto",
        assurance: float = 0.9,
        per_class: bool | str = "auto",
        per_stratum: bool = True,
        simultaneous: bool = True,
        review_cost: float | None = None,
        miss_cost: float | Mapping[Label, float] | None = None,
        keep: Sequence[str | int] | None = None,
        text: Sequence[str | int] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.estimator = estimator
        self.alpha = alpha
        self.nonconformity = nonconformity
        self.objective = objective
        self.by_class = by_class
        self.smooth = smooth
        self.method = method
        self.calibration_size = calibration_size
        self.folds = folds
        self.cv = cv
        self.trees = trees
        self.max_error = max_error
        self.max_missed = max_missed
        self.assurance = assurance
        self.per_class = per_class
        self.per_stratum = per_stratum
        self.simultaneous = simultaneous
        self.review_cost = review_cost
        self.miss_cost = miss_cost
        self.keep = keep
        self.text = text
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        strata: Any = None,
        *,
        time: Any = None,
        weights: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Split, train, tune and calibrate.

        `y` has a label for each row. For multi-label data it is a matrix of 0 and 1, or has a list
        of labels for each row; `predict_set` then gives `LabelSets`, and `decide` `LabelAnswers`.

        `groups` are rows that belong together and stay on one side of every split. `strata` are
        categories that each get their own coverage. `params`, such as `sample_weight`, go to
        your own estimator's `fit`, cut to the rows that it trains on.
        """
        return self._fit(X, y, params, groups=groups, strata=strata, time=time, weights=weights)

    @property
    def classes_(self) -> Array:
        if self._is_multilabel:
            return label_array(self.calibration_.label_names)
        return pooled(self.calibration_).classes

    def predict_proba(self, X: Any) -> Array:
        """The model's own probabilities, in the order of `classes_`."""
        output = self._fitted().ask(X)
        return np.mean(output, axis=0) if isinstance(output, list) else np.asarray(output)

    def predict(self, X: Any) -> Array:
        """The most probable label, or a 0/1 matrix of labels, with no promise attached."""
        if self._is_multilabel:
            return (self.predict_proba(X) > 0.5).astype(np.int64)
        top = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[top]
        return labels

    def predict_set(
        self,
        X: Any,
        alpha: float | None = None,
        *,
        assurance: float | None = None,
        strata: Any = None,
        seed: int | None = None,
        row_ids: Any = None,
        weights: ArrayLike | None = None,
    ) -> PredictionSets:
        """Sets at `alpha`, by default the estimator's own. See `Calibration.predict`."""
        alpha = self.alpha if alpha is None else alpha
        if self._is_multilabel:
            require(assurance is None, "Sets of several labels take no assurance. Leave it out.")
            return self.calibration_.predict_set(self._asked(X), alpha, strata=strata)  # type: ignore[no-any-return]
        sets: PredictionSets = self.calibration_.predict(
            self._asked(X),
            alpha,
            assurance=assurance,
            **self._by_row(X, strata=strata, seed=seed, row_ids=row_ids, weights=weights),
        )
        return replace(sets, index=row_index(X, len(sets)))

    def p_values(
        self,
        X: Any,
        *,
        strata: Any = None,
        seed: int | None = None,
        row_ids: Any = None,
        weights: ArrayLike | None = None,
    ) -> Floats:
        require(
            not self._is_multilabel,
            "With several labels to a row, each has its own p-values: see calibration_.by_label.",
        )
        by_row = self._by_row(X, strata=strata, seed=seed, row_ids=row_ids, weights=weights)
        p_values: Floats = self.calibration_.p_values(self._fitted().ask(X), **by_row)
        return p_values

    def _by_row(self, X: Any, **options: Any) -> dict[str, Any]:
        return self._fitted().with_features(X, options)

    @property
    def _is_multilabel(self) -> bool:
        return self._fitted().recipe.task == "multilabel"

    def _calibrator_for(self, y: Any) -> Calibrator:
        if labels_in(y) is None:
            return super()._calibrator_for(y)
        recipe = replace(self._recipe(), task="multilabel")
        require(
            recipe.model,
            "y has several labels to a row. Fit your own model on some rows, and pass its "
            "probabilities for the others to calibrate_multilabel; or leave out the estimator.",
        )
        return LabelCalibrator(recipe)

    def _checked_outcomes(self, y: Any) -> Any:
        if labels_in(y) is not None:
            return y
        y = super()._checked_outcomes(y)
        values = factorize(y, "y")[1]
        require(
            not any(isinstance(value, float) and not value.is_integer() for value in values),
            "Unknown label type: y is continuous. To predict a number, use ConformalRegressor; "
            "if these are labels, make them text.",
        )
        return y
