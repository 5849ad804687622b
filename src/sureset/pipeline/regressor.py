"""The scikit-learn face of regression."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from sureset._base.errors import require
from sureset._base.inputs import BuiltIn, Floats, Folds, Method, OtherKinds, Regressor, TableLike
from sureset._base.labels import Label
from sureset.certification.spec import LimitByLabel
from sureset.conformal.regions import RowContext, as_forecast
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.conformal.regression.intervals import Bounds, PredictionIntervals, clipped
from sureset.conformal.regression.joint import JointCalibration, JointIntervals
from sureset.pipeline.estimator import ConformalEstimator
from sureset.scores.residuals import Residual


class ConformalRegressor(RegressorMixin, ConformalEstimator):  # type: ignore[misc]
    """Prediction intervals, predictive distributions and certified decisions from any regressor.

    `fit` splits the rows, trains the model, chooses a score, calibrates, and certifies a rule if a
    limit or a cost is set. `predict_interval` then gives intervals that hold the true value with
    probability at least 1 - alpha, and `decide` says which rows need no person.

    Parameters
    ----------
    estimator : regressor, "auto", "forest" or None, default None
        A regressor or pipeline, of which a copy is trained. A `FrozenEstimator` is calibrated
        without being trained. None and "auto" are the built-in blend, and "forest" is a random
        forest; under the method "oob", None is the forest.
    alpha : float, default 0.1
        The share of intervals that may miss the true value. `predict_interval` can take another.
    nonconformity : str or Residual, default "auto"
        "absolute", "signed", "normalised", "quantile" or a `sureset.scores.Residual`. "auto" tunes
        a blend of them on held-out output for the training rows.
    method : {"split", "cv", "oob"}, default "split"
        How calibration rows are kept from the model. "split" holds some out; it alone is exact, and
        it alone can certify. "cv" calibrates across folds (CV+), and "oob" on a forest's out-of-bag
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
    bounds : (low, high) or dict, optional
        The least and greatest possible values, such as `(0, None)`. No interval or prediction goes
        beyond them. For several targets, a dict can give each its own.
    max_error : float or dict, optional
        The share of the accepted rows that may be wrong, in the long run. It needs a `tolerance`
        or a `cutoff`. A dict goes by the answers "below" and "above".
    tolerance : float or str, optional
        Accept a value as right to within half of this, such as 10 or "20%".
    cutoff : float, optional
        Accept a row as below or above this value.
    max_missed : "auto", float or dict, default "auto"
        With a `cutoff`, the share of one side's true rows that may be accepted as the other side.
        A number is certified, and 1 lifts the cap. "auto" holds it on average to the larger of
        `alpha` and twice `max_error`.
    max_review : float, optional
        The share of the rows that may go to review, in place of the other limits. The rule is then
        certified at the least error that this allows.
    assurance : float, default 0.9
        The chance, over calibration sets, that the certified limits hold.
    per_class : "auto" or bool, default "auto"
        True gives each answer its own promise, and False makes one for all accepted rows.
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
    calibration_ : RegressionCalibration or JointCalibration
        For `decisive_error`, `certify`, `Monitor` and the like. The second is for several targets.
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
    With n calibration rows, an interval holds the values whose score is at most the
    ceil((n + 1)(1 - alpha))-th smallest of theirs. The promises are for new rows that are like the
    calibration rows. The proofs are in docs/evidence/proofs.md.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = ConformalRegressor("forest", trees=30, bounds=(0, None)).fit(X[1:], y[1:])
    >>> model.predict_interval(X[:1]).contains(y[:1])
    array([ True])
    """

    def __init__(
        self,
        estimator: Regressor | BuiltIn | None = None,
        *,
        alpha: float = 0.1,
        nonconformity: str | Residual = "auto",
        method: Method = "split",
        calibration_size: float | Literal["auto"] = "auto",
        folds: int = 5,
        cv: Folds | None = None,
        trees: int = 300,
        bounds: Bounds | Mapping[Label, Bounds] | None = None,
        max_error: LimitByLabel | None = None,
        tolerance: float | str | None = None,
        cutoff: float | None = None,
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
        self.method = method
        self.calibration_size = calibration_size
        self.folds = folds
        self.cv = cv
        self.trees = trees
        self.bounds = bounds
        self.max_error = max_error
        self.tolerance = tolerance
        self.cutoff = cutoff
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
        y : array of shape (rows,), or rows by targets
            The true values. With several columns, each gets a model, and a row's intervals all hold
            at once.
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
    def calibration_(self) -> RegressionCalibration | OtherKinds:
        """The calibration, for `decisive_error`, `certify`, `Monitor` and the like."""
        return self._fitted().calibration

    def predict(self, X: TableLike) -> Floats:
        """The model's own prediction, kept within the bounds, with no promise attached.

        Parameters
        ----------
        X : table or array
            New rows, with the columns of `fit`.

        Returns
        -------
        ndarray of shape (rows,), or (rows, targets)
        """
        forecast = as_forecast(self._fitted().ask(X))
        if isinstance(calibration := self.calibration_, JointCalibration):
            each = zip(forecast.prediction, calibration.calibrations, strict=True)
            return np.column_stack([clipped(line, own.bounds) for line, own in each])
        return clipped(forecast.mean, calibration.bounds)

    def predict_interval(
        self,
        X: TableLike,
        alpha: float | None = None,
        *,
        assurance: float | None = None,
        strata: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> PredictionIntervals | JointIntervals:
        """Intervals that hold the true value with probability at least 1 - alpha.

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
        weights : array of shape (rows,), optional
            Each row's likelihood ratio, if `fit` was given weights.

        Returns
        -------
        PredictionIntervals or JointIntervals
            The second is for several targets, and holds all of a row's values at once.
        """
        forecast, alpha = self._asked(X), self.alpha if alpha is None else alpha
        calibration, context = self.calibration_, RowContext(strata, weights)
        if isinstance(calibration, JointCalibration):
            require(assurance is None, "Several targets take no assurance. Leave it out.")
            require(weights is None, "Several targets take no weights. Leave them out.")
            return calibration._regions(forecast, alpha, context)._indexed_like(X)
        return calibration._regions(forecast, alpha, context, assurance)._indexed_like(X)

    def predict_distribution(
        self, X: TableLike, *, strata: ArrayLike | None = None
    ) -> PredictiveDistributions:
        """Each row's distribution, with `.quantile(share)` and `.probability_above(value)`.

        Parameters
        ----------
        X, strata
            As for `predict_interval`.

        Returns
        -------
        PredictiveDistributions
        """
        forecast, calibration = as_forecast(self._asked(X)), self.calibration_
        require(
            isinstance(calibration, RegressionCalibration),
            "A distribution is for one target. Fit that target on its own.",
        )
        return calibration._distributions(forecast, RowContext(strata))._indexed_like(X)

    def _task(self, y: object) -> str:
        shape = getattr(y, "shape", None) or np.shape(np.asarray(y, object))
        return "joint" if len(shape) == 2 and shape[1] > 1 else "regression"
