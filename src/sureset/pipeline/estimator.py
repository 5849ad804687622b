"""What the scikit-learn estimators share."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from sureset._base.errors import require, warn
from sureset._base.hashing import seed_or_fresh
from sureset._base.inputs import Bools, BuiltIn, Classifier, Folds, OtherKinds, Regressor, TableLike
from sureset._base.probabilities import row_index
from sureset.certification.decisions import Decisions
from sureset.certification.limits import Limits
from sureset.certification.policy import Policy
from sureset.certification.spec import LimitByLabel, MaxMissed, PerClass
from sureset.conformal.regions import PredictorOutput, RowContext
from sureset.data.labels import id_columns
from sureset.evaluation.outcomes import without_blanks
from sureset.guard.model import Guard
from sureset.models.base import ModelInput
from sureset.models.fit_params import FitParams, take_rows
from sureset.models.own import OwnModel, built_in_name, input_tags_of, learner_for, unfitted_copy
from sureset.models.reliance import Reliance
from sureset.pipeline.answering import AnswerOptions
from sureset.pipeline.backtest import Backtest
from sureset.pipeline.explaining.background import summary_of
from sureset.pipeline.fitting.calibrator import calibrator_for
from sureset.pipeline.fitting.chosen import PartlyLabelled, chosen_by, fair_rows
from sureset.pipeline.fitting.fit import fit
from sureset.pipeline.fitting.recalibration import (
    recalibrate,
)
from sureset.pipeline.fitting.recertification import other_limits, recertify
from sureset.pipeline.fitting.screening import screened_rows
from sureset.pipeline.fitting.splitting import folds_from
from sureset.pipeline.predictor import Predictor, is_numeric
from sureset.pipeline.recent import RecentRows
from sureset.pipeline.recipe import Recipe


def _rows_of(values: Any, rows: Bools) -> Any:
    """Some rows of a table or a column. A column's name, False or None stays as it is."""
    if isinstance(values, str | bool | None):
        return values
    return take_rows(values, np.flatnonzero(rows))


if TYPE_CHECKING:
    import pandas as pd


class ConformalEstimator(BaseEstimator):  # type: ignore[misc]
    """Constructors only store. `predictor_` holds all that was learnt, and does the work."""

    estimator: Classifier | Regressor | BuiltIn | None
    method: str
    folds: int
    cv: Folds | None
    random_state: int | np.random.RandomState | np.random.Generator | None
    predictor_: Predictor
    _summary: Guard | None = None
    """Of the columns, for `explain`, where the predictor has no guard."""

    @classmethod
    def _from_predictor(cls, predictor: Predictor) -> Self:
        """The fitted estimator for a predictor with a built-in model."""
        settings = predictor.recipe.settings() | {"estimator": predictor.recipe.model, "cv": None}
        return cls(**{name: settings[name] for name in cls._get_param_names()})._adopt(predictor)

    @property
    def policy_(self) -> Policy | OtherKinds:
        """The certified rule, or None if no limit or cost was set."""
        return self._fitted().policy

    @property
    def limits_(self) -> Limits | None:
        """What other values of `max_error` would automate, or None without tuning rows."""
        return other_limits(self._fitted())

    @property
    def model_id_(self) -> str:
        """A digest of all that decides a row. The same table and seed give the same one."""
        return self._fitted().id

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
        row_ids: ArrayLike | None = None,
        allow_drift: bool = False,
    ) -> Self:
        """Make a new calibration and rule from fresh labelled rows, with no training.

        The level and the limits are the estimator's own, so `set_params` changes them.

        Parameters
        ----------
        X : table or array
            Whole batches of rows that the model was not trained on.
        y : array-like
            Their outcomes, with None or NaN where one is unknown. If only reviewed and audited
            rows have one, a fair sample of them is used. A label that is no class is an error.
        groups, strata : array-like, optional
            As for `fit`, and needed if it was given them.
        row_ids : array-like, optional
            The ids that `decide` was given, by which its audit is found again.
        allow_drift : bool, default False
            Go on although the old rule accepts so few of the rows that they look like only the
            reviewed ones.

        Returns
        -------
        self
        """
        fresh = recalibrate(
            self._fitted(),
            X,
            *without_blanks(y),
            groups=groups,
            strata=strata,
            names=self._ids(X, row_ids),
            recipe=self._asked_for(),
            allow_drift=allow_drift,
        )
        return self._adopt(fresh.predictor)

    def recertify(
        self,
        *,
        max_error: LimitByLabel | None = None,
        max_missed: MaxMissed | None = None,
        max_review: float | None = None,
        review_cost: float | None = None,
        miss_cost: LimitByLabel | None = None,
        tolerance: float | str | None = None,
        cutoff: float | None = None,
        assurance: float | None = None,
        per_class: PerClass | None = None,
    ) -> Self:
        """Certify a rule with other limits, on the same calibration rows and with no training.

        Choose the limit from `limits_`, or from what your work needs. Trying limits until one
        passes uses the calibration rows twice, and weakens the promise.

        Parameters
        ----------
        max_error, max_review, review_cost, miss_cost : optional
            As for `certify`. Those that you give take the place of all four.
        max_missed, tolerance, cutoff, assurance, per_class : optional
            As for `certify`. One that you leave out stays as it is.

        Returns
        -------
        self
            Its parameters are now those of the new rule.
        """
        recipe = self._asked_for()
        rule = recipe.rule.changed(
            max_error=max_error,
            max_missed=max_missed,
            max_review=max_review,
            review_cost=review_cost,
            miss_cost=miss_cost,
            tolerance=tolerance,
            cutoff=cutoff,
            assurance=assurance,
            per_class=per_class,
        )
        self._adopt(recertify(self._fitted(), dataclasses.replace(recipe, rule=rule)))
        for name in vars(rule).keys() & self._get_param_names():
            setattr(self, name, getattr(rule, name))
        return self

    def decide(
        self,
        X: TableLike,
        *,
        strata: ArrayLike | None = None,
        row_ids: ArrayLike | None = None,
        audit: float | None = None,
        allow_drift: bool = False,
        partial: bool = False,
        explain: bool = False,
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
        row_ids : array-like, optional
            A lasting id for each row, which fixes its random draws as `--id` does. A model from
            `sureset fit` finds its own id columns in `X`.
        audit : float, optional
            Send this share of all the rows to audit, with the draws of `predict --audit`.
        allow_drift : bool, default False
            Go on although the batch looks broken, or its class mix has changed. The promises then
            do not apply.
        partial : bool, default False
            These rows are one part of a batch, so judge each on its own.
        explain : bool, default False
            Add `because`: the columns or words that most moved each row's answer.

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
        options = AnswerOptions(audit=audit, allow_drift=allow_drift, explain=explain)
        require(
            predictor.policy,
            "Only a certified rule accepts rows, and this model has none. "
            "Fit it with max_error, such as max_error=0.05, or call recertify.",
        )
        batch = predictor.read(X, RowContext(strata=strata), self._ids(X, row_ids))
        answers = (
            predictor.answer(batch, options, lazily=True)
            if partial
            else predictor.answer_whole(batch, options)
        )
        made: Decisions | OtherKinds = answers.decisions
        if (index := row_index(X, len(made))) is None and answers.because is None:
            return made
        return dataclasses.replace(made, index=index, because=answers.because)

    def explain(self, X: TableLike) -> "pd.DataFrame":
        """Each column's part in the log odds of each row's answer, or in its prediction.

        The parts estimate Shapley values. They describe the model, and say nothing about causes.

        Parameters
        ----------
        X : table or array
            Rows with the columns of `fit`.

        Returns
        -------
        pandas.DataFrame
            Rows by columns, under each label or target if there are several. A row's parts add up
            to its output less `attrs["baseline"]`, which has an entry for each class, label or
            target, or is one number.
        """
        explainer = self._fitted().explainer
        if explainer.guard is None:
            explainer = dataclasses.replace(explainer, guard=self._summary)
        return explainer.frame(X)

    def _asked(self, X: ModelInput) -> PredictorOutput:
        """The model's output, after a warning about any rows that have no promise of coverage."""
        predictor = self._fitted()
        X = predictor.parsed(X)
        if rows := predictor.uncovered(X):
            warn(predictor.disclaimer(rows))
        return predictor.ask(X)

    def _monitored(self) -> tuple[Predictor, RecentRows]:
        return self._fitted()._monitored()

    def _fitted(self) -> Predictor:
        if "predictor_" not in vars(self):  # the check would be a tenth of one row's time
            check_is_fitted(self, "predictor_")
        return self.predictor_

    def _recipe(self, y: object) -> Recipe:
        names = Recipe.setting_names()
        settings = {k: value for k, value in self.get_params(deep=False).items() if k in names}
        if self.cv is not None or not isinstance(self.folds, Real | str):
            require(self.method != "oob", "cv= asks for the method 'cv'. Leave out method='oob'.")
            # A splitter's folds are counted once it has seen the rows.
            settings |= {"method": "cv", "folds": self.cv if isinstance(self.cv, Real | str) else 2}
        state = self.random_state
        if isinstance(state, np.random.RandomState | np.random.Generator):
            state = int.from_bytes(state.bytes(4))
        settings["random_state"] = seed_or_fresh(None) if state is None else state
        return Recipe.of(
            task=self._task(y), model=built_in_name(self.estimator, self.method), **settings
        )

    def _task(self, y: object) -> str:
        raise NotImplementedError

    def _fit(
        self,
        X: TableLike,
        y: TableLike,
        params: dict[str, object],
        previous: "ConformalEstimator | None",
        row_ids: ArrayLike | None,
        **by_row: Any,
    ) -> Self:
        batch, chosen = X, None
        if previous is not None:
            require(
                isinstance(previous, ConformalEstimator),
                "previous must be the fitted estimator that decided these rows, not a "
                f"{type(previous).__name__}.",
            )
            (y, has_label), old = without_blanks(y), previous._fitted()
            read = old.read(X, RowContext(by_row["strata"]), previous._ids(X, row_ids))
            chosen = chosen_by(old, read, has_label, if_whole="leave out previous=")
            if has_label.all():
                chosen = None
            else:
                X, rows = _rows_of(X, has_label), by_row.items()
                by_row = {name: _rows_of(column, has_label) for name, column in rows}
        recipe, splitter = self._recipe(y), self.folds if self.cv is None else self.cv
        if (folds := folds_from(splitter, X, y, by_row["groups"])) is not None:
            recipe = dataclasses.replace(recipe, folds=int(folds.max()) + 1)
        task = calibrator_for(recipe)
        params = {name: value for name, value in params.items() if value is not None}
        passed_on = FitParams(params, batch) if params else None
        learner = learner_for(task.recipe.model or self.estimator, task.needs, passed_on)
        if not learner.reads_columns and len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, skip_check_array=True)
        inner = getattr(learner, "estimator", None) if learner.is_trained else None
        if isinstance(inner, ConformalEstimator):
            inner._fitted().refuse_training_rows(X)
        target = task.target(self._checked_outcomes(y), learner.classes)
        table = screened_rows(learner, X, target, task.recipe, folds=folds, **by_row)
        if chosen is None:
            predictor = fit(task, table)
        else:
            schema = getattr(table.X, "schema", None) if learner.reads_columns else None
            rows_read = schema.parse(batch) if schema else learner.prepared(batch)
            partly = PartlyLabelled(rows_read, chosen.has_label, table, fair_rows(chosen))
            predictor = fit(task, partly.sample, partly=partly)
        self._summary = summary_of(batch) if predictor.guard is None and is_numeric(batch) else None
        return self._adopt(predictor)

    def _ids(self, X: TableLike, row_ids: ArrayLike | None) -> Callable[[], Sequence[pa.Array]]:
        """A model from `sureset fit` finds its own id columns."""
        layout = self._fitted().layout
        return lambda: id_columns(row_ids, X, layout.ids if layout else ())

    def _asked_for(self) -> Recipe:
        """The fit's recipe, with the level and the limits that `set_params` has left."""
        recipe, params = self._fitted().recipe, self.get_params(deep=False)
        names = params.keys() & {"alpha", *vars(recipe.rule)}
        asked = Recipe.of(**recipe.settings() | {name: params[name] for name in names})
        return recipe if asked.settings() == recipe.settings() else asked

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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.estimator is None or isinstance(self.estimator, str):
            tags.input_tags.allow_nan = tags.input_tags.string = True
        else:
            tags.input_tags = input_tags_of(self.estimator) or tags.input_tags
        return tags
