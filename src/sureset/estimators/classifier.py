"""The scikit-learn face of classification."""

from typing import Any, Self

from sklearn.base import ClassifierMixin

from sureset.certification.decisions import Decisions
from sureset.conformal.sets import PredictionSets
from sureset.errors import require
from sureset.estimators.base import ConformalEstimator
from sureset.estimators.classifier_fitting import fit_classifier
from sureset.estimators.classifying import ClassPredictor
from sureset.estimators.guarding import inspect_batch
from sureset.estimators.recipe import ClassifierRecipe
from sureset.inputs.arrays import Array, Floats
from sureset.inputs.labels import factorize


class ConformalClassifier(ClassifierMixin, ConformalEstimator):  # type: ignore[misc]
    """Prediction sets and certified decisions from any classifier.

    `estimator` is a classifier or pipeline with `predict_proba`, or None for the built-in random
    forest of `trees` trees. A `FrozenEstimator` is calibrated without being trained.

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

    _recipe_type = ClassifierRecipe
    _needs = "predict_proba"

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
        calibration_size: float = 0.25,
        folds: int = 5,
        trees: int = 300,
        max_error: Any = None,
        assurance: float = 0.9,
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
        self.trees = trees
        self.max_error = max_error
        self.assurance = assurance
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, strata: Any = None) -> Self:
        """Split, train, tune and calibrate.

        `groups` are rows that belong together and stay on one side of every split. `strata` are
        categories that each get their own coverage.
        """
        recipe, y = self._recipe(), self._start_fit(X, y)
        values = factorize(y, "y")[1]
        require(
            not any(isinstance(value, float) and not value.is_integer() for value in values),
            "Unknown label type: y is continuous. To predict a number, use ConformalRegressor; "
            "if these are labels, make them text.",
        )
        predictor = fit_classifier(self.estimator, X, y, recipe, groups=groups, strata=strata)
        return self._finish_fit(predictor, X)

    @property
    def classes_(self) -> Array:
        return self._predictor.calibration.classes

    @property
    def _predictor(self) -> ClassPredictor:
        predictor: ClassPredictor = self._fitted()
        return predictor

    def predict_proba(self, X: Any) -> Array:
        """The model's own probabilities, in the order of `classes_`."""
        return self._predictor.predict_proba(X)

    def predict(self, X: Any) -> Array:
        """The most probable label, with no promise attached."""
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
    ) -> PredictionSets:
        """Sets at `alpha`, by default the estimator's own. See `Calibration.predict`."""
        return self._predictor.predict_set(
            X,
            self.alpha if alpha is None else alpha,
            assurance=assurance,
            strata=strata,
            seed=seed,
            row_ids=row_ids,
        )

    def p_values(
        self, X: Any, *, strata: Any = None, seed: int | None = None, row_ids: Any = None
    ) -> Floats:
        return self._predictor.p_values(X, strata=strata, seed=seed, row_ids=row_ids)

    def decide(self, X: Any, *, strata: Any = None, allow_drift: bool = False) -> Decisions:
        """Accept the rows that the certified rule allows, and send the others to review.

        A row with an unseen category, or a blank where training had none, goes to review. A batch
        that is plainly broken raises `DriftError`, unless `allow_drift`.
        """
        predictor = self._predictor
        inspection = inspect_batch(predictor.guard, X, allow_drift)
        return predictor.decide(predictor.predict_proba(X), inspection, strata)
