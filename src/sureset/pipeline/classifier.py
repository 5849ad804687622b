"""The scikit-learn face of classification."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from sureset._base.errors import require
from sureset._base.inputs import (
    Array,
    BuiltIn,
    ByClass,
    Classifier,
    Floats,
    Folds,
    Method,
    Objective,
    OtherKinds,
    TableLike,
)
from sureset._base.labels import factorize, label_array
from sureset._base.multilabel import labels_in
from sureset.certification.spec import LimitByLabel
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import pooled
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.regions import RowContext
from sureset.conformal.sets import PredictionSets
from sureset.models.own import built_in_name
from sureset.pipeline.estimator import ConformalEstimator
from sureset.scores.base import Score


class ConformalClassifier(ClassifierMixin, ConformalEstimator):  # type: ignore[misc]
    """Prediction sets and certified decisions from any classifier.

    `fit` splits the rows, trains the model, chooses a score, calibrates, and certifies a rule if a
    limit or a cost is set. `predict_set` then gives sets that hold the true label with probability
    at least 1 - alpha, and `decide` says which rows need no person.

    Parameters
    ----------
    estimator : classifier, "auto", "forest" or None, default None
        A classifier or pipeline with `predict_proba`, of which a copy is trained. A
        `FrozenEstimator` is calibrated without being trained. None and "auto" are the built-in
        blend, and "forest" is a random forest; under the method "oob", None is the forest.
    alpha : float, default 0.1
        The share of sets that may miss the true label. `predict_set` can take another.
    nonconformity : str, Score or callable, default "auto"
        A score from `sureset.scores`, its name, or your own function of the probabilities. "auto"
        chooses one on held-out output for the training rows, so calibration rows shape nothing.
    objective : {"size", "singletons"}, default "size"
        What "auto" aims for: small sets, or many sets of one label.
    by_class : bool, "auto" or "clustered", default "auto"
        True gives each true class its own coverage. "auto" does so too, but promises a class
        with few rows less, and "clustered" does it for clusters of similar classes.
    smooth : bool, default False
        Break ties at random, which makes coverage exact.
    method : {"split", "cv", "oob"}, default "split"
        How calibration rows are kept from the model. "split" holds some out; it alone is exact, and
        it alone can certify. "cv" calibrates across folds, and "oob" on a forest's out-of-bag
        output. Those two use every row for both jobs, which suits a small table.
    calibration_size : float or "auto", default "auto"
        The share of the rows that "split" holds out. "auto" is a quarter, or more where a
        certified rule would gain from it.
    folds : int, default 5
        The number of folds under the method "cv".
    cv : int, splitter or list of splits, optional
        Folds as scikit-learn takes them, which also sets the method to "cv". They must hold each
        row out exactly once.
    trees : int, default 300
        The forest's number of trees. For the blend, a cap on its trees and rounds of boosting.
    max_error : float or dict, optional
        The share of the accepted rows that may be wrong, in the long run. A class left out of a
        dict is never accepted.
    max_missed : "auto", float or dict, default "auto"
        The share of a class's true rows that may be accepted as something else. A number is
        certified, and 1 lifts the cap. "auto" holds it on average to the larger of `alpha` and
        twice `max_error`.
    max_review : float, optional
        The share of the rows that may go to review, in place of the other limits. The rule is then
        certified at the least error that this allows.
    assurance : float, default 0.9
        The chance, over calibration sets, that the certified limits hold.
    per_class : "auto" or bool, default "auto"
        True gives each class its own promise, and False makes one for all accepted rows.
        "auto" gives those with ample rows their own, and the rest share one.
    per_stratum : bool, default True
        If `fit` is given strata, make the rule's promises in each.
    simultaneous : bool, default True
        Make all the certified limits hold at once, and not just each on its own.
    review_cost, miss_cost : float, and float or dict, optional
        What a review costs, and what it costs to accept a row as something that it is not. The
        rule is then the cheapest, certified at the error that it turns out to have.
    keep : list of str or int, optional
        Columns to use although they look like ids, or seem to give the target away.
    text : list of str or int, optional
        Columns that the blend should read as prose, where it does not recognise them as such.
    encoder : str or path, optional
        A pretrained reader of prose, for the blend: "auto", "english", "multilingual", a model's
        name on the Hugging Face hub, or a folder. All but a folder are downloaded on first use.
    random_state : int, NumPy generator or None, default 0
        Fixes the split, the built-in model and every random draw. None gives a fresh seed.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    calibration_ : Calibration, CrossCalibration or MultilabelCalibration
        For `singleton_error`, `certify`, `Monitor` and the like.
    policy_ : Policy or None
        The certified rule, if a limit or a cost was set. Print it to read its promises.
    limits_ : Limits or None
        What other values of `max_error` would automate, to choose from for `recertify`.
    model_id_ : str
        A digest of all that decides a row.
    backtest_ : Backtest or None
        How the promises fared on later rows, if the rows had a time or a column of dates.
    reliance_ : Reliance or None
        How much the built-in blend relies on each column.
    estimator_, estimators_ : estimator, and list of them
        Your own estimator as it was fitted. Under the method "cv" there is only the list, with one
        for each fold.
    n_features_in_, feature_names_in_ : int, and ndarray of str
        The columns that `fit` was given. The names exist only if the columns had them.

    Notes
    -----
    A set holds each label whose p-value is above `alpha`; see `Calibration.p_values`. The promises
    are for new rows that are like the calibration rows. The proofs are in docs/evidence/proofs.md.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> clf = ConformalClassifier("forest", trees=30, max_error=0.2).fit(X[1:], y[1:])
    >>> clf.predict_set(X[:1])[0]
    (0,)
    >>> clf.decide(X[:1]).accepted.tolist()
    [True]
    """

    def __init__(
        self,
        estimator: Classifier | BuiltIn | None = None,
        *,
        alpha: float = 0.1,
        nonconformity: str | Score | Callable[[Array], Array] = "auto",
        objective: Objective = "size",
        by_class: ByClass = "auto",
        smooth: bool = False,
        method: Method = "split",
        calibration_size: float | Literal["auto"] = "auto",
        folds: int = 5,
        cv: Folds | None = None,
        trees: int = 300,
        max_error: LimitByLabel | None = None,
        max_missed: LimitByLabel | Literal["auto"] = "auto",
        max_review: float | None = None,
        assurance: float = 0.9,
        per_class: bool | Literal["auto"] = "auto",
        per_stratum: bool = True,
        simultaneous: bool = True,
        review_cost: float | None = None,
        miss_cost: LimitByLabel | None = None,
        keep: Sequence[str | int] | None = None,
        text: Sequence[str | int] | None = None,
        encoder: str | Path | None = None,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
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
        self.max_review = max_review
        self.assurance = assurance
        self.per_class = per_class
        self.per_stratum = per_stratum
        self.simultaneous = simultaneous
        self.review_cost = review_cost
        self.miss_cost = miss_cost
        self.keep = keep
        self.text = text
        self.encoder = encoder
        self.random_state = random_state

    def fit(
        self,
        X: TableLike,
        y: TableLike,
        groups: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        *,
        time: str | ArrayLike | None = None,
        weights: ArrayLike | None = None,
        previous: ConformalEstimator | None = None,
        row_ids: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        """Split the rows, train, choose a score, calibrate, and certify a rule if one is asked for.

        Parameters
        ----------
        X : table or array
            The features. A built-in model takes numbers, dates, categories, text and blanks as they
            are, and leaves out ids and give-aways with a warning.
        y : array of shape (rows,), or rows by labels
            Each row's label. For multi-label data, a matrix of 0 and 1 or a list of labels for each
            row; `predict_set` then gives `LabelSets`, and `decide` gives `LabelAnswers`.
        groups : array of shape (rows,), optional
            Which rows belong together, such as one customer's. A group stays on one side of every
            split. Copies of a row are kept together without being named.
        strata : array of shape (rows,), optional
            Categories that each get their own coverage. Later calls then need them too.
        time : str or array of shape (rows,), optional
            Dates or numbers that order the rows, or the name of their column in `X`. The model then
            trains on earlier rows and calibrates on later ones, and `backtest_` tests the promises.
            By default, any sign of time is tested. False says that nothing orders the rows.
        weights : array of shape (rows,), optional
            Each row's likelihood ratio under covariate shift, as from `shift_weights`. They weight
            the calibration and not the model, and no rule can be certified with them.
        previous : fitted estimator, optional
            The model whose rule chose which of these rows got labels. `X` is then the whole batch,
            and `y` has None or NaN for the rest. Every label trains, and a fair sample calibrates.
        row_ids : array of shape (rows,), optional
            With `previous`, the ids that `decide` was given, by which its audit is found again.
        **params
            Passed to your own estimator's `fit`. Those with a value for each row, such as
            `sample_weight`, are cut to the rows that it trains on.

        Returns
        -------
        self
        """
        return self._fit(
            X,
            y,
            params,
            previous,
            row_ids,
            groups=groups,
            strata=strata,
            time=time,
            weights=weights,
        )

    @property
    def calibration_(self) -> Calibration | OtherKinds:
        """The calibration, for `singleton_error`, `certify`, `Monitor` and the like."""
        return self._fitted().calibration

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the columns of `predict_proba`."""
        if self._is_multilabel:
            return label_array(self.calibration_._outcome_names)
        return pooled(self.calibration_).classes

    def predict_proba(self, X: TableLike) -> Array:
        """The model's own probabilities, with no promise attached.

        Parameters
        ----------
        X : table or array
            New rows, with the columns of `fit`.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`. Under the method "cv", the mean over the folds' models.
        """
        output = self._fitted().ask(X)
        return np.mean(output, axis=0) if isinstance(output, list) else np.asarray(output)

    def predict(self, X: TableLike) -> Array:
        """The most probable label, with no promise attached.

        Parameters
        ----------
        X : table or array
            New rows, with the columns of `fit`.

        Returns
        -------
        ndarray of shape (rows,)
            For multi-label data it is rows by labels, with 1 where the probability is above a half.
        """
        if self._is_multilabel:
            return (self.predict_proba(X) > 0.5).astype(np.int64)
        top = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[top]
        return labels

    def predict_set(
        self,
        X: TableLike,
        alpha: float | None = None,
        *,
        assurance: float | None = None,
        strata: ArrayLike | None = None,
        seed: int | None = None,
        row_ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> PredictionSets:
        """Sets that hold the true label with probability at least 1 - alpha.

        Parameters
        ----------
        X : table or array
            New rows, with the columns of `fit`.
        alpha : float, optional
            By default, the estimator's own.
        assurance : float, optional
            Makes the promise hold for this very calibration sample, with that probability.
        strata : array of shape (rows,), optional
            Each row's stratum, if `fit` was given strata.
        seed, row_ids : int, and array of shape (rows,), optional
            With `smooth`, these fix the random draws, so that a row gets the same set in any batch.
        weights : array of shape (rows,), optional
            Each row's likelihood ratio, if `fit` was given weights.

        Returns
        -------
        PredictionSets
            For multi-label data, `LabelSets`, which on average miss at most `alpha` of a row's
            labels.
        """
        predictor, alpha = self._fitted(), self.alpha if alpha is None else alpha
        calibration, rows = self.calibration_, predictor.parsed(X)
        context, output = RowContext(strata, weights, row_ids, X, seed), self._asked(rows)
        sets: OtherKinds
        if isinstance(calibration, MultilabelCalibration):
            require(assurance is None, "Sets of several labels take no assurance. Leave it out.")
            require(weights is None, "Sets of several labels take no weights. Leave them out.")
            sets = calibration._regions(output, alpha, context)
        else:
            self._require_weighted(weights)
            if assurance is None:
                sets = calibration._regions(output, alpha, context)
            else:
                require(
                    isinstance(calibration, Calibration),
                    "assurance needs method='split'; cross-conformal has none.",
                )
                sets = calibration._regions(output, alpha, context, assurance)
            sets = replace(sets, row_errors=partial(predictor.errors_of, sets, rows))
        indexed: PredictionSets = sets._indexed_like(X)
        return indexed

    def p_values(
        self,
        X: TableLike,
        *,
        strata: ArrayLike | None = None,
        seed: int | None = None,
        row_ids: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Floats:
        """Each label's p-value. A set holds the labels whose p-value is above its `alpha`.

        Parameters
        ----------
        X, strata, seed, row_ids, weights
            As for `predict_set`.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        require(
            not self._is_multilabel,
            "With several labels to a row, each has its own p-values: see calibration_.by_label.",
        )
        self._require_weighted(weights)
        predictor, context = self._fitted(), RowContext(strata, weights, row_ids, X, seed)
        return self.calibration_._p_values(predictor.ask(X), context)

    def _require_weighted(self, weights: ArrayLike | None) -> None:
        require(
            weights is None or self.calibration_._weights is not None,
            "weights= was given, but fit was not given any.",
        )

    @property
    def _is_multilabel(self) -> bool:
        return self._fitted().recipe.task == "multilabel"

    def _task(self, y: object) -> str:
        if labels_in(y) is None:
            return "classification"
        require(
            built_in_name(self.estimator, self.method),
            "y has several labels to a row. Fit your own model on some rows, and pass its "
            "probabilities for the others to calibrate_multilabel; or leave out the estimator.",
        )
        return "multilabel"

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
