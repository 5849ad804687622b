"""What the scikit-learn estimators share."""

import copy
import dataclasses
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from sureset._base.errors import require, warn
from sureset._base.hashing import seed_or_fresh
from sureset._base.inputs import OtherKinds, TableLike, require_same_length
from sureset._base.probabilities import row_index
from sureset.certification.decisions import Decisions
from sureset.certification.policy import Policy
from sureset.certification.standing import upheld
from sureset.evaluation.outcomes import without_blanks
from sureset.models.base import Output
from sureset.models.fit_params import FitParams
from sureset.models.own import OwnModel, built_in_name, input_tags_of, learner_for, unfitted_copy
from sureset.models.reliance import Reliance
from sureset.pipeline.backtest import Backtest
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.fitting.fit import fit
from sureset.pipeline.fitting.labelled import LabelledRows
from sureset.pipeline.fitting.recalibration import (
    fair_rows,
    learner_of,
    outcome_names,
    recalibrated,
)
from sureset.pipeline.fitting.screening import check_own_columns, screened
from sureset.pipeline.fitting.splitting import folds_from
from sureset.pipeline.fitting.timeline import time_among
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe


class ConformalEstimator(BaseEstimator):  # type: ignore[misc]
    """Constructors only store. `predictor_` holds all that was learnt, and does the work."""

    _task: ClassVar[str]
    _calibrator: ClassVar[type[Calibrator]]

    estimator: Any
    method: str
    folds: Any
    cv: Any
    random_state: Any
    predictor_: Predictor

    @classmethod
    def _from_predictor(cls, predictor: Predictor) -> Self:
        """The fitted estimator for a predictor with a built-in model."""
        settings = vars(predictor.recipe) | {"estimator": predictor.recipe.model, "cv": None}
        return cls(**{name: settings[name] for name in cls._get_param_names()})._adopt(predictor)

    @property
    def policy_(self) -> Policy | OtherKinds:
        """The certified rule, or None if no limit or cost was set."""
        return self._fitted().policy

    @property
    def reliance_(self) -> Reliance | None:
        """How much the built-in blend relies on each column, or None for any other model."""
        return Reliance.of(self._fitted().models)

    @property
    def backtest_(self) -> Backtest | None:
        """How the promises fared on later rows, or None if the rows had no time and no dates."""
        return next(iter(self._fitted().backtests), None)

    @property
    def estimators_(self) -> list[Any]:
        """Your fitted estimator, or under the method "cv" one for each fold."""
        models: list[Any] = [getattr(model, "model", model) for model in self._fitted().models]
        if not isinstance(models[0], OwnModel):
            raise AttributeError("The built-in model is plain arrays, and not an estimator.")
        return [model.estimator for model in models]

    @property
    def estimator_(self) -> Any:
        """Your estimator as it was fitted. XGBoost knows its classes by number, in sorted order."""
        fitted, *others = self.estimators_
        if others:
            raise AttributeError("There is an estimator for each fold, in estimators_.")
        return fitted

    def recalibrate(
        self,
        X: TableLike,
        y: TableLike,
        *,
        groups: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        allow_drift: bool = False,
    ) -> Self:
        """Make a new calibration and rule from fresh labelled rows, with no training.

        Parameters
        ----------
        X : table or array
            Whole batches of rows that the model was not trained on.
        y : array-like
            Their outcomes, with None or NaN where one is unknown. If only reviewed and audited
            rows have one, the reviewed rows are thinned so that they don't bias the new rule.
        groups, strata : array-like, optional
            As for `fit`, and needed if it was given them.
        allow_drift : bool, default False
            Go on although the old rule accepts so few of the rows that they look like only the
            reviewed ones.

        Returns
        -------
        self
        """
        old = self._fitted()
        learner, (known, has_label) = learner_of(old), without_blanks(y)
        X = learner.prepared(old.parsed(X))
        decisions = old.policy and old.decide(old.ask(X), old.inspected(X), strata)
        require_same_length(len(decisions or has_label), "X", y=has_label)
        task = self._calibrator_for(known)
        target = task.target(known, outcome_names(old.calibration))
        rows = np.flatnonzero(has_label)
        by_row = {"groups": groups, "strata": strata}
        by_row = {k: v if v is None else np.asarray(v)[rows] for k, v in by_row.items()}
        table = LabelledRows.of(learner, learner.take(X, rows), target, **by_row)
        is_fair = fair_rows(old, decisions, has_label, allow_drift)[rows]
        return self._adopt(recalibrated(old, type(task)(old.recipe), table, is_fair))

    def decide(
        self, X: TableLike, *, strata: ArrayLike | None = None, allow_drift: bool = False
    ) -> Decisions:
        """Accept the rows that the certified rule allows, and send the others to review.

        A row that is unlike any in training goes to review too, and so does one whose certificate
        has lapsed under this batch's class mix.

        Parameters
        ----------
        X : table or array
            New rows, with the columns of `fit`.
        strata : array-like, optional
            Each row's stratum, if `fit` was given strata.
        allow_drift : bool, default False
            Go on although the batch looks broken, or its class mix has changed. The promises then
            do not apply.

        Returns
        -------
        Decisions
            `accepted` marks the rows that need no person, and `to_frame()` has every column.

        Raises
        ------
        DriftError
            If the batch is plainly unlike the training data.
        """
        predictor = self._fitted()
        rows = predictor.parsed(X)
        inspection = predictor.inspect(rows, allow_drift)
        output, alpha = predictor.ask(rows), predictor.recipe.alpha
        level: dict[str, Any] = {"alpha": alpha}
        if features := predictor.with_features(X, {}):
            level = {
                "sets": predictor.calibration.predict(output, alpha, strata=strata, **features)
            }
        made = predictor.decide(output, inspection, strata, **level)
        decisions: Decisions = upheld(made, allow_drift)
        return dataclasses.replace(decisions, index=row_index(X, len(made)))

    def _asked(self, X: Any) -> Output:
        """The model's output, after a warning about any rows that have no promise of coverage."""
        predictor = self._fitted()
        X = predictor.parsed(X)
        if rows := predictor.uncovered(X):
            warn(predictor.disclaimer(rows))
        return predictor.ask(X)

    def _fitted(self) -> Predictor:
        check_is_fitted(self, "predictor_")
        return self.predictor_

    def _recipe(self) -> Recipe:
        names = {field.name for field in dataclasses.fields(Recipe)}
        settings = {k: value for k, value in self.get_params(deep=False).items() if k in names}
        if self.cv is not None or not isinstance(self.folds, Real | str):
            require(self.method != "oob", "cv= asks for the method 'cv'. Leave out method='oob'.")
            # A splitter's folds are counted once it has seen the rows.
            settings |= {"method": "cv", "folds": self.cv if isinstance(self.cv, Real | str) else 2}
        state = self.random_state
        if isinstance(state, np.random.RandomState | np.random.Generator):
            state = int.from_bytes(state.bytes(4))
        settings["random_state"] = seed_or_fresh(None) if state is None else state
        return Recipe(task=self._task, model=built_in_name(self.estimator, self.method), **settings)

    def _calibrator_for(self, y: Any) -> Calibrator:
        return self._calibrator(self._recipe())

    def _fit(
        self, X: Any, y: Any, params: dict[str, Any], *, time: Any = None, **by_row: Any
    ) -> Self:
        task, splitter = self._calibrator_for(y), self.folds if self.cv is None else self.cv
        if (folds := folds_from(splitter, X, y, by_row["groups"])) is not None:
            task = type(task)(dataclasses.replace(task.recipe, folds=int(folds.max()) + 1))
        params = {name: value for name, value in params.items() if value is not None}
        passed_on = FitParams(params, X) if params else None
        learner = learner_for(task.recipe.model or self.estimator, task.needs, passed_on)
        if not learner.reads_columns and len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, skip_check_array=True)
        inner = getattr(learner, "estimator", None) if learner.is_trained else None
        if isinstance(inner, ConformalEstimator):
            inner._fitted().refuse_training_rows(X)
        target = task.target(self._checked_outcomes(y), learner.classes)
        time, recurring = (None, []) if time is None else time_among(X, time)
        features = screened(learner, X, target, task.recipe, recurring)
        table = LabelledRows.of(learner, features, target, time=time, **by_row)
        predictor = fit(task, dataclasses.replace(table, given=X, folds=folds))
        check_own_columns(table, predictor.models[0], task.recipe)
        return self._adopt(predictor)

    def _checked_outcomes(self, y: Any) -> Any:
        require(
            y is not None,
            f"{type(self).__name__} requires y to be passed, but the target y is None.",
        )
        is_complex = getattr(getattr(y, "dtype", None), "kind", "") == "c"
        require(not is_complex, "Complex data not supported. y must hold labels or real numbers.")
        return column_or_1d(y, warn=True) if getattr(y, "shape", ())[1:] == (1,) else y

    def _adopt(self, predictor: Predictor) -> Self:
        self.predictor_ = predictor
        if predictor.recipe.model and predictor.guard:
            schema = predictor.guard.schema
            self.n_features_in_ = len(schema.input_names)
            self.feature_names_in_ = np.array(schema.input_names, dtype=object)
            if not schema.named:
                del self.feature_names_in_
        return self

    def __sklearn_clone__(self) -> Self:
        """As usual, but for the estimator: scikit-learn can't clone some that we can train."""
        bare = copy.copy(self)
        bare.estimator = None
        fresh: Self = BaseEstimator.__sklearn_clone__(bare)
        fresh.estimator = unfitted_copy(self.estimator)
        return fresh

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.estimator is None or isinstance(self.estimator, str):
            tags.input_tags.allow_nan = tags.input_tags.string = True
        else:
            tags.input_tags = input_tags_of(self.estimator) or tags.input_tags
        return tags
