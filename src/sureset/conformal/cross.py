"""Cross-conformal calibration (Vovk, arXiv:1208.0806): every row trains and calibrates."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result
from sureset._base.errors import require
from sureset._base.hashing import seed_and_ids
from sureset._base.inputs import Array, Floats, Ints, require_indices
from sureset._base.labels import Label
from sureset.conformal.calibration import Batch, Calibration
from sureset.conformal.ranks import Ranks, p_value
from sureset.conformal.regions import CoverageStatement, PredictorOutput, RowContext
from sureset.conformal.sets import PredictionSets

MOST_FOLDS = 100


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
        require(isinstance(self.pooled, Calibration), "pooled must be a calibration.")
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
        strata: ArrayLike | None = None,
        seed: int | None = None,
        row_ids: ArrayLike | None = None,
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
        return self._rank(probas, strata, seed, row_ids)[0]

    def predict(
        self,
        probas: Sequence[ArrayLike],
        alpha: float = 0.1,
        *,
        assurance: None = None,
        strata: ArrayLike | None = None,
        seed: int | None = None,
        row_ids: ArrayLike | None = None,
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

    def _regions(
        self, probas: PredictorOutput | Sequence[ArrayLike], alpha: float, context: RowContext
    ) -> PredictionSets:
        promise = self.pooled.announced(alpha, None)
        p_values, batch = self._rank(probas, context.strata, context.seed, context.ids)
        return batch.sets(p_values > promise.alpha, promise)

    def _coverage(self, alpha: float) -> CoverageStatement:
        return self.pooled._coverage(alpha)

    @property
    def stratum_names(self) -> tuple[Label, ...]:
        return self.pooled.stratum_names

    @property
    def _outcome_names(self) -> tuple[Label, ...]:
        return self.pooled.class_names

    def predict_levels(
        self,
        probas: Sequence[ArrayLike],
        alphas: Iterable[float],
        *,
        strata: ArrayLike | None = None,
        seed: int | None = None,
        row_ids: ArrayLike | None = None,
    ) -> Iterator[PredictionSets]:
        p_values, batch = self._rank(probas, strata, seed, row_ids)
        for promise in map(self.pooled.promise, alphas):
            yield batch.sets(p_values > promise.alpha, promise)

    def _rank(self, probas: Any, strata: Any, seed: Any, row_ids: Any) -> tuple[Floats, Batch]:
        whole, folds = self.pooled, self.fold_count
        require(
            len(probas) == folds and len({np.shape(proba) for proba in probas}) == 1,
            f"Give a list of {folds} arrays of the same rows' probabilities, one for each fold.",
        )
        if whole.smooth:  # every fold must see the same draws
            seed, row_ids = seed_and_ids(len(np.atleast_2d(probas[0])), seed, row_ids, whole.seed)
        counts = total = np.zeros((), np.int64)
        for proba, ranks in zip(probas, self._fold_ranks, strict=True):
            batch = whole.score(proba, strata, None, seed, row_ids)
            pools = np.array([pool_of[batch.strata] for pool_of in whole.pools.rankings])
            counts = counts + np.stack([ranks.counts(batch.scores, own) for own in pools], axis=1)
            total = total + batch.preference
        rows, (greater, equal) = whole.ranks.sizes[pools], counts
        draw = 1.0 if batch.draws is None else np.where(rows > 0, batch.draws[:, None], 1.0)
        mean = replace(batch, preference=(total / folds).astype(np.float32))
        return p_value(greater, equal, rows, draw).max(axis=0), mean

    def _columns(self) -> Mapping[str, Any]:
        return self.pooled._columns()

    def to_dict(self) -> dict[str, Any]:
        return {**self.pooled.to_dict(), "folds": self.fold_count}

    def blocks(self) -> list[Block]:
        return [f"Cross-conformal, over {self.fold_count} folds.", *self.pooled.blocks()]


def pooled(calibration: Any) -> Calibration:
    """The rows of either kind of calibration, as a plain one."""
    found = calibration.pooled if isinstance(calibration, CrossCalibration) else calibration
    require(
        isinstance(found, Calibration),
        "Pass what sureset.calibrate returned, or an estimator's calibration_, "
        f"not a {type(calibration).__name__}.",
    )
    return found
