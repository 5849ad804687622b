"""Cross-conformal calibration (Vovk, arXiv:1208.0806): every row trains and calibrates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result
from sureset._base.errors import InputError, require
from sureset._base.frames import Frame
from sureset._base.hashing import seed_and_ids
from sureset._base.inputs import Array, ColumnLike, Floats, Ints, require_indices
from sureset._base.labels import Label
from sureset.conformal.calibration import Calibration, ScoredRows
from sureset.conformal.ranks import Ranks, p_value
from sureset.conformal.regions import CoverageStatement, PredictorOutput, RowContext
from sureset.conformal.sets import PredictionSets
from sureset.scores.residuals import Forecast

MOST_FOLDS = 100
_ByFold = PredictorOutput | Sequence[ArrayLike]


@dataclass(frozen=True, repr=False, eq=False)
class CrossCalibration(Result):
    """Each fold's rows, scored by the model that was trained without them.

    A new row is scored by every fold's model and compared with that fold's rows, so `p_values`
    and `predict` take a list with one array of probabilities for each fold.

    Attributes
    ----------
    pooled : Calibration
        All the out-of-fold rows as one calibration, from which errors are estimated.
    folds : ndarray of int
        Each row's fold.
    classes : ndarray
        The class of each column.

    Examples
    --------
    >>> import sureset
    >>> from sklearn.datasets import load_iris
    >>> clf = sureset.ConformalClassifier("forest", cv=3, trees=10).fit(*load_iris(return_X_y=True))
    >>> clf.calibration_.predict([[[0.98, 0.01, 0.01]]] * 3, alpha=0.1).top.tolist()
    [0]
    """

    pooled: Calibration
    folds: Ints

    _weights = None
    _reads_features = False

    def __post_init__(self) -> None:
        require_indices(self.folds, "folds", self.pooled.labels.shape, range(MOST_FOLDS))

    @property
    def classes(self) -> Array:
        return self.pooled.classes

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @cached_property
    def _fold_ranks(self) -> list[Ranks]:
        whole = self.pooled
        return [
            whole.pools.rank(whole.scores[rows], whole.labels[rows], whole.strata[rows])
            for rows in (self.folds == fold for fold in range(self.fold_count))
        ]

    def p_values(
        self,
        probas: Sequence[ArrayLike],
        *,
        strata: ColumnLike | None = None,
        seed: int | None = None,
        row_ids: ColumnLike | None = None,
    ) -> Floats:
        """Each label's p-value, from the counts of all the folds added up.

        Parameters
        ----------
        probas : list of arrays of shape (rows, classes)
            The same rows' probabilities from each fold's model.
        strata, seed, row_ids
            As for `Calibration.p_values`.

        Returns
        -------
        ndarray of shape (rows, classes)
        """
        return self._p_values(probas, RowContext(strata, ids=row_ids, seed=seed))

    def predict(
        self,
        probas: Sequence[ArrayLike],
        alpha: float = 0.1,
        *,
        assurance: None = None,
        strata: ColumnLike | None = None,
        seed: int | None = None,
        row_ids: ColumnLike | None = None,
    ) -> PredictionSets:
        """The labels whose p-value is above `alpha`, ordered by the folds' mean probability.

        Parameters
        ----------
        probas : list of arrays of shape (rows, classes)
            The same rows' probabilities from each fold's model.
        alpha, strata, seed, row_ids
            As for `Calibration.predict`.
        assurance : None
            Cross-conformal calibration has none.

        Returns
        -------
        PredictionSets
        """
        require(assurance is None, "assurance needs method='split'; cross-conformal has none.")
        return self._regions(probas, alpha, RowContext(strata, ids=row_ids, seed=seed))

    def _regions(self, probas: _ByFold, alpha: float, context: RowContext) -> PredictionSets:
        self.pooled._announced_promise(alpha, None)
        return next(self._regions_at(probas, [alpha], context))

    def _regions_at(
        self, probas: _ByFold, alphas: Iterable[float], context: RowContext
    ) -> Iterator[PredictionSets]:
        p_values, scored = self._ranked(probas, context)
        for promise in map(self.pooled._promise, alphas):
            yield scored.sets(p_values > promise.alpha, promise)

    def _p_values(self, probas: _ByFold, context: RowContext) -> Floats:
        return self._ranked(probas, context)[0]

    def _coverage(self, alpha: float) -> CoverageStatement:
        return self.pooled._coverage(alpha)

    @property
    def stratum_names(self) -> tuple[Label, ...]:
        return self.pooled.stratum_names

    @property
    def _outcome_names(self) -> tuple[Label, ...]:
        return self.pooled.class_names

    def _ranked(self, probas: _ByFold, context: RowContext) -> tuple[Floats, ScoredRows]:
        """The p-values, and the rows with the folds' mean probabilities."""
        assert not isinstance(probas, Forecast)
        whole, folds = self.pooled, self.fold_count
        require(
            len(probas) == folds and len({np.shape(proba) for proba in probas}) == 1,
            f"Give a list of {folds} arrays of the same rows' probabilities, one for each fold.",
        )
        if whole.smooth:  # every fold must see the same draws
            count = len(np.atleast_2d(probas[0]))
            seed, ids = seed_and_ids(count, context.seed, context.ids, whole.seed)
            context = replace(context, seed=seed, ids=ids)
        counts = total = np.zeros((), np.int64)
        for proba, ranks in zip(probas, self._fold_ranks, strict=True):
            scored = whole._scored(proba, context)
            pools = np.array([pool_of[scored.strata] for pool_of in whole.pools.rankings])
            counts = counts + np.stack([ranks.counts(scored.scores, at) for at in pools], axis=1)
            total = total + scored.preference
        rows, (greater, equal) = whole.ranks.sizes[pools], counts
        draw = 1.0 if scored.draws is None else np.where(rows > 0, scored.draws[:, None], 1.0)
        mean = replace(scored, preference=(total / folds).astype(np.float32))
        each = list(np.asarray(p_value(greater, equal, rows, draw)))
        return whole.pools.p_values(each, whole.ranks.sizes, scored.strata), mean

    def _columns(self) -> Frame:
        return self.pooled._columns()

    def to_dict(self) -> dict[str, Any]:
        return {**self.pooled.to_dict(), "folds": self.fold_count}

    def _blocks(self) -> list[Block]:
        return [f"Cross-conformal, over {self.fold_count} folds.", *self.pooled._blocks()]


def pooled(calibration: object) -> Calibration:
    """The rows of either kind of calibration, as a plain one."""
    found = calibration.pooled if isinstance(calibration, CrossCalibration) else calibration
    if not isinstance(found, Calibration):
        raise InputError(
            "Pass what sureset.calibrate returned, or an estimator's calibration_, "
            f"not a {type(calibration).__name__}."
        )
    return found
