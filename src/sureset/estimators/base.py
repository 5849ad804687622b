"""What the scikit-learn estimators share."""

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import column_or_1d, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sureset.conformal.draws import seed_or_fresh
from sureset.errors import InputError, require, warn
from sureset.estimators.recipe import Recipe
from sureset.inputs.hashing import refuse_reuse, row_hashes


class ConformalEstimator(BaseEstimator):  # type: ignore[misc]
    """Constructors only store. `predictor_` holds all that was learnt, and does the work."""

    _recipe_type: ClassVar[type[Recipe]]
    _needs: ClassVar[str]
    """The method that the wrapped estimator must have."""
    estimator: Any
    random_state: Any
    predictor_: Any

    @classmethod
    def _from_predictor(cls, predictor: Any) -> Self:
        """The fitted estimator for a predictor with the built-in forest."""
        fitted = cls(**vars(predictor.recipe))
        fitted._adopt(predictor)
        return fitted

    def _adopt(self, predictor: Any) -> None:
        self.predictor_, columns = predictor, predictor.guard.schema
        self.n_features_in_ = len(columns.names)
        self.feature_names_in_ = np.array(columns.names, dtype=object)
        if not columns.named:
            del self.feature_names_in_

    @property
    def calibration_(self) -> Any:
        return self._fitted().calibration

    @property
    def policy_(self) -> Any:
        """The certified rule, or None without `max_error`."""
        return self._fitted().policy

    def _fitted(self) -> Any:
        check_is_fitted(self, "predictor_")
        return self.predictor_

    def _recipe(self) -> Any:
        names = (field.name for field in dataclasses.fields(self._recipe_type))
        settings = {name: getattr(self, name) for name in names}
        state = self.random_state
        if isinstance(state, np.random.RandomState | np.random.Generator):
            state = int.from_bytes(state.bytes(4))
        return self._recipe_type(
            **{**settings, "random_state": seed_or_fresh(None) if state is None else state}
        )

    def _start_fit(self, X: Any, y: Any) -> Any:
        """Check the wrapped estimator and note the columns. Returns y as one value to a row."""
        require(
            y is not None,
            f"{type(self).__name__} requires y to be passed, but the target y is None.",
        )
        is_complex = getattr(getattr(y, "dtype", None), "kind", "") == "c"
        require(not is_complex, "Complex data not supported. y must hold labels or real numbers.")
        if self.estimator is not None:
            self._check_estimator(X)
        if self.estimator is not None and len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, skip_check_array=True)
        return column_or_1d(y, warn=True) if getattr(y, "shape", ())[1:] == (1,) else y

    def _finish_fit(self, predictor: Any, X: Any) -> Self:
        if self.estimator is not None:
            self.predictor_ = predictor
            return self
        self._adopt(predictor)
        self._seen_rows = row_hashes(predictor.guard.schema.read(X))
        return self

    def _check_estimator(self, X: Any) -> None:
        estimator = self.estimator
        require(
            hasattr(estimator, self._needs) and not isinstance(estimator, type),
            f"estimator must be an estimator object with {self._needs}, and {estimator!r} is not."
            + " Wrap it in CalibratedClassifierCV." * hasattr(estimator, "decision_function"),
        )
        is_frozen = isinstance(estimator, FrozenEstimator)
        inner = estimator.estimator if is_frozen else estimator
        try:
            check_is_fitted(inner)
        except NotFittedError:
            if is_frozen:
                raise InputError("Fit the estimator before you freeze it.") from None
            return
        if not is_frozen:
            warn(
                "The estimator is already fitted, but a copy will be trained afresh on these "
                "rows. To keep it as it is, pass sklearn.frozen.FrozenEstimator(estimator)."
            )
        elif hasattr(inner, "_seen_rows"):
            hashes = row_hashes(inner.predictor_.guard.schema.read(X))
            refuse_reuse(inner._seen_rows, hashes, "to fit the model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.estimator is None:
            tags.input_tags.allow_nan = tags.input_tags.string = True
        else:
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags
