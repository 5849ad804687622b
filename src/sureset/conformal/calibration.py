"""A calibration: labelled rows' scores, and the p-values and sets that follow from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, plain
from sureset._base.errors import require, warn
from sureset._base.frames import Frame
from sureset._base.hashing import DrawPurpose, seed_and_ids, uniforms
from sureset._base.inputs import (
    Array,
    Bools,
    ColumnLike,
    Floats,
    Ints,
    TableLike,
    check_choice,
    check_count,
    frozen,
    require_array,
    require_indices,
)
from sureset._base.labels import Label, check_classes, label_array
from sureset._base.probabilities import (
    MOST_SAVED_WHOLE,
    TopProbabilities,
    as_probabilities,
    class_columns,
    require_rounded,
    row_index,
)
from sureset._base.rates import counted, ratios
from sureset.conformal.pools import BY_CLASS_CHOICES, EVERYONE, Pools, read_strata
from sureset.conformal.promise import GUARANTEES, SetPromise
from sureset.conformal.ranks import Ranks
from sureset.conformal.regions import (
    CoverageStatement,
    PredictorOutput,
    PromiseCache,
    RowContext,
    RowIndex,
)
from sureset.conformal.sets import PredictionSets
from sureset.conformal.twins import Twins
from sureset.conformal.weights import (
    WeightedRanks,
    check_level,
    effective_rows,
    read_weights,
    refuse_weights,
    require_weights,
    weighted_sentence,
)
from sureset.scores.base import CompiledScore, OwnFunction, Score, comparable
from sureset.scores.runner import sets_within

_CELLS_PER_BLOCK = 1 << 20
_MOST_OWN_MISSES = 1_000  # more than any alpha gives


def row_blocks(rows: int, classes: int) -> Iterator[slice]:
    """Slices small enough that a block's scores take little memory."""
    step = max(1, _CELLS_PER_BLOCK // classes)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


@dataclass(frozen=True)
class ScoredRows:
    """New rows, checked and scored. `draws` break ties, and are None for plain p-values."""

    preference: Array
    scores: Floats
    strata: Ints
    draws: Floats | None
    index: RowIndex

    def sets(self, mask: Bools, promise: SetPromise) -> PredictionSets:
        return PredictionSets(mask, promise, self.preference, self.strata, self.index)


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """What `calibrate` returns. It is immutable, and the level is chosen at prediction time.

    Attributes
    ----------
    classes : ndarray
        The class of each column.
    class_rows : ndarray of int
        How many calibration rows each class has.
    nonconformity : Score or None
        The score. It is None if the calibration was made from ready-made scores.
    labels, scores : ndarray of shape (rows,)
        The column of each calibration row's true label, and that label's score.
    proba : ndarray of shape (rows, classes), or None
        Those rows' probabilities. With over 256 classes, a file keeps 64 for each row.
    stratum_names : tuple
        The strata that each have their own coverage, if any.
    by_class, smooth, logits, weights
        As given to `calibrate`.
    effective_rows : float
        How many equal rows would tell as much as these do, with their weights if they have any.
    method : {"split", "cv", "oob"}
        How the calibration rows were kept from the model.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.3, 0.7], [0.6, 0.4]], ["no", "yes", "yes"])
    >>> cal.p_values([[0.8, 0.2]]).tolist()
    [[0.75, 0.25]]
    """

    class_names: tuple[Label, ...]
    nonconformity: Score | None
    labels: Ints
    scores: Floats
    probabilities: Array | TopProbabilities | None
    all_scores: Floats | None
    """Every label's score, kept only where it doesn't follow from `proba`."""
    strata: Ints
    stratum_names: tuple[Label, ...]
    by_class: bool | str
    sharing: Ints
    smooth: bool
    seed: int
    method: str
    floored: Bools | None = None
    logits: bool = False
    weights: Floats | None = None
    unknown_proba: Array | None = None
    unknown_strata: Ints | None = None
    """Further rows, whose label is no class. They shape no set, and are errors for any rule."""
    twins: Twins | None = None
    own_misses: Ints | None = None

    def __post_init__(self) -> None:
        if self.twins is not None:
            require_array(self.twins.repeats, "repeats", np.float64, (len(self.class_names),))
        if self.unknown_proba is not None:
            require_array(
                self.unknown_proba, "unknown_proba", np.float32, (None, len(self.class_names))
            )
            places = range(len(self.stratum_names) + 1)
            require_indices(
                np.asarray(self.unknown_strata),
                "unknown_strata",
                self.unknown_proba.shape[:1],
                places,
            )
        classes, strata = len(check_classes(self.class_names)), max(len(self.stratum_names), 1)
        require_indices(self.labels, "labels", (None,), range(classes))
        rows = len(self.labels)
        require(rows > 0, "A calibration needs at least one row.")
        require_indices(self.strata, "strata", (rows,), range(strata))
        require_indices(self.sharing, "sharing", (strata, classes), range(EVERYONE, classes))
        require_array(self.scores, "scores", np.float64, (rows,))
        require(not np.isnan(self.scores).any(), "scores must not be NaN.")
        if self.floored is not None:
            require_array(self.floored, "floored", np.bool_, (strata,))
        if self.own_misses is not None:
            require_indices(self.own_misses, "own_misses", (strata,), range(_MOST_OWN_MISSES))
        if self.nonconformity is not None:
            if isinstance(self.probabilities, TopProbabilities):
                require(self.probabilities.shape == (rows, classes), "proba has the wrong shape.")
            else:
                require_rounded(self.probabilities, (rows, classes))
        else:
            require(self.probabilities is None, "Ready-made scores come without probabilities.")
        if self.nonconformity is None or self.nonconformity.reads_features:
            require_array(self.all_scores, "all_scores", np.float64, (rows, classes))
            require(not np.isnan(np.asarray(self.all_scores)).any(), "all_scores must not be NaN.")
        else:
            require(self.all_scores is None, "all_scores would follow from the probabilities.")
        check_choice(self.by_class, "by_class", BY_CLASS_CHOICES)
        require_weights(self.weights, rows)
        check_choice(self.method, "method", GUARANTEES)
        check_count(self.seed, "seed", least=0)
        for array in (self.labels, self.scores, self.probabilities, self.all_scores, self.strata):
            if isinstance(array, np.ndarray):
                frozen(array)

    @cached_property
    def proba(self) -> Array | None:
        """The calibration rows' probabilities, or None if it was made from ready-made scores."""
        kept = self.probabilities
        return frozen(kept.filled()) if isinstance(kept, TopProbabilities) else kept

    def _for_saving(self) -> Self:
        # A user's own function is recognised on loading by the scores that it gives these rows.
        is_long = len(self.class_names) > MOST_SAVED_WHOLE and isinstance(
            self.probabilities, np.ndarray
        )
        if not is_long or isinstance(self.nonconformity, OwnFunction):
            return self
        return replace(self, probabilities=TopProbabilities.of(np.asarray(self.proba), self.labels))

    @cached_property
    def classes(self) -> Array:
        return label_array(self.class_names)

    @cached_property
    def class_rows(self) -> Ints:
        return frozen(np.bincount(self.labels, minlength=len(self.class_names)))

    @cached_property
    def pools(self) -> Pools:
        return Pools(self.sharing, self.floored, self.own_misses)

    @cached_property
    def ranks(self) -> Ranks:
        return self.pools.rank(self.scores, self.labels, self.strata)

    @cached_property
    def _weighted_ranks(self) -> WeightedRanks | None:
        rank = partial(self.pools.rank, labels=self.labels, strata=self.strata)
        return None if self.weights is None else WeightedRanks.of(self.scores, self.weights, rank)

    @property
    def effective_rows(self) -> float:
        return len(self.labels) if self.weights is None else effective_rows(self.weights)

    def _promise(self, alpha: float = 0.1, assurance: float | None = None) -> SetPromise:
        """What sets at this level are promised to do."""
        return self._promises[check_level(alpha, assurance, self.weights)]

    @cached_property
    def _promises(self) -> PromiseCache[SetPromise]:
        return PromiseCache(self._new_promise)

    def _new_promise(self, alpha: float, assurance: float | None) -> SetPromise:
        return SetPromise(
            alpha,
            assurance,
            self.class_names,
            self.class_rows,
            self.stratum_names,
            self.by_class,
            self.smooth,
            self.method,
            self.pools,
            self.ranks,
            self.nonconformity is not None,
            partial(self._lone_errors, alpha, assurance),
            self._weighted_ranks,
        )

    def thresholds(
        self,
        alpha: float = 0.1,
        *,
        strata: ColumnLike | None = None,
        assurance: float | None = None,
    ) -> Floats:
        """The largest score that each label may have and still be in a set.

        Parameters
        ----------
        alpha, assurance
            As for `predict`.
        strata : label or array, optional
            One stratum, or several, if the calibration has strata.

        Returns
        -------
        ndarray of shape (classes,), or (strata, classes) for several strata
        """
        refuse_weights(self.weights, "One threshold for all rows")
        promise = self._announced_promise(alpha, assurance)
        codes = self._read_strata(strata, None)
        limits = promise.limits[[0] if codes is None else codes]
        return limits[0] if codes is None or np.isscalar(strata) else limits

    def p_values(
        self,
        proba: ArrayLike,
        *,
        strata: ColumnLike | None = None,
        features: ArrayLike | None = None,
        seed: int | None = None,
        row_ids: ColumnLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Floats:
        """Each label's p-value: (G + u (E + 1)) / (n + 1).

        Of the n calibration scores in the label's pool, G are above its score and E equal to it.
        u is 1, or a uniform draw for each row if the calibration is smoothed.

        Parameters
        ----------
        proba, strata, features, seed, row_ids, weights
            As for `predict`.

        Returns
        -------
        ndarray of shape (rows, classes)
        """
        return self._p_values(proba, RowContext(strata, weights, row_ids, features, seed))

    def predict(
        self,
        proba: ArrayLike,
        alpha: float = 0.1,
        *,
        assurance: float | None = None,
        strata: ColumnLike | None = None,
        features: ArrayLike | None = None,
        seed: int | None = None,
        row_ids: ColumnLike | None = None,
        weights: ArrayLike | None = None,
    ) -> PredictionSets:
        """For each row, the set of labels whose p-value is above `alpha`.

        Parameters
        ----------
        proba : array or table of shape (rows, classes)
            The model's probabilities for new rows. A table's columns are matched by name.
        alpha : float, default 0.1
            How often a set may miss the true label, on average over calibration samples.
        assurance : float, optional
            Makes the promise hold for this very calibration sample, with that probability.
        strata, features, weights : array, optional
            Give the new rows' own, if calibration was given them.
        seed : int, optional
            For a smoothed calibration, replaces its own seed. It needs `row_ids`.
        row_ids : array of shape (rows,), optional
            A lasting id for each row, which makes a smoothed calibration's draws repeatable.

        Returns
        -------
        PredictionSets
        """
        context = RowContext(strata, weights, row_ids, features, seed)
        return self._regions(proba, alpha, context, assurance)

    def _regions(
        self,
        proba: PredictorOutput | TableLike,
        alpha: float,
        context: RowContext,
        assurance: float | None = None,
    ) -> PredictionSets:
        strata, weights = context.strata, context.weights
        promise, score = self._announced_promise(alpha, assurance), self.nonconformity
        is_weighted = weights is not None or self.weights is not None
        if isinstance(score, CompiledScore) and not self.smooth and not is_weighted:
            matrix = self._read(proba) if self.logits else class_columns(proba, self.class_names)
            has_strata = strata is not None or self.stratum_names
            codes = self._read_strata(strata, len(matrix)) if has_strata else None
            mask, rounded = sets_within(
                matrix, score.formula, score.parameters, promise.limits, codes
            )
            return PredictionSets(mask, promise, rounded, codes, row_index(proba, len(mask)))
        scored = self._scored(proba, context)
        if is_weighted or (self.smooth and assurance is None):
            mask = self._ranked(scored, weights, warn_at=promise.alpha) > promise.alpha
        else:
            mask = scored.scores <= promise.limits[scored.strata if self.stratum_names else 0]
        return scored.sets(mask, promise)

    def _regions_at(
        self, proba: PredictorOutput | TableLike, alphas: Iterable[float], context: RowContext
    ) -> Iterator[PredictionSets]:
        """The sets at each of several levels, from one ranking, and without warnings."""
        scored = self._scored(proba, context)
        p_values = self._ranked(scored, context.weights)
        for promise in map(self._promise, alphas):
            yield scored.sets(p_values > promise.alpha, promise)

    def _p_values(self, proba: PredictorOutput | TableLike, context: RowContext) -> Floats:
        return self._ranked(self._scored(proba, context), context.weights)

    def _coverage(self, alpha: float) -> CoverageStatement:
        return self._promise(alpha).statement

    @property
    def _weights(self) -> Floats | None:
        return self.weights

    @property
    def _outcome_names(self) -> tuple[Label, ...]:
        return self.class_names

    @property
    def _reads_features(self) -> bool:
        return self.nonconformity is not None and self.nonconformity.reads_features

    def _announced_promise(self, alpha: float, assurance: float | None) -> SetPromise:
        """The promise, with a warning if it puts a label in every set."""
        promise = self._promise(alpha, assurance)
        if promise.shortage:
            warn(promise.shortage)
        return promise

    def _read(self, proba: object, name: str = "proba") -> Array:
        """New rows as checked float32 probabilities, in the order of the classes."""
        return as_probabilities(class_columns(proba, self.class_names, name), self.logits)

    def _scored(self, proba: PredictorOutput | TableLike, context: RowContext) -> ScoredRows:
        """Check and score new rows, through the same code as the calibration rows."""
        name = "proba" if self.nonconformity else "scores"
        matrix = class_columns(proba, self.class_names, name)
        codes = self._read_strata(context.strata, len(matrix))
        codes = np.zeros(len(matrix), np.int64) if codes is None else codes
        index, tie_draws, score_draws = row_index(proba, len(matrix)), None, None
        if self.smooth:
            seed, ids = seed_and_ids(len(matrix), context.seed, context.ids, self.seed)
            tie_draws, score_draws = (
                uniforms(seed, ids, s) for s in (DrawPurpose.TIES, DrawPurpose.SCORE)
            )
        if self.nonconformity is None:
            scores = comparable(matrix, "A score")
            return ScoredRows(-scores, scores, codes, tie_draws, index)
        rounded = as_probabilities(matrix, self.logits)
        scores = self.nonconformity.compute(rounded, score_draws, context.features)
        return ScoredRows(rounded, scores, codes, tie_draws, index)

    def _read_strata(self, strata: ColumnLike | None, rows: int | None) -> Ints | None:
        return read_strata(strata, self.stratum_names, rows, "every label")

    def _ranked(
        self, scored: ScoredRows, weights: ColumnLike | None, warn_at: float | None = None
    ) -> Floats:
        """The p-values. `warn_at` is the level at which to warn of rows that weigh too much."""
        pool_of, *floors = self.pools.rankings
        weights = read_weights(weights, self.weights, len(scored.scores))
        if (weighted := self._weighted_ranks) is not None:
            if warn_at is not None:
                effect = "labels that can't be ruled out" if self.by_class else "every label"
                alphas = self._promise(warn_at).pool_alphas
                weighted.warn_if_outweighed(alphas, pool_of, scored.strata, weights, effect)
            each = [
                weighted.p_values(scored.scores, pools[scored.strata], weights, scored.draws)
                for pools in self.pools.rankings
            ]
        else:
            rank = partial(self.ranks.p_values_in_place, strata=scored.strata, draws=scored.draws)
            others = [rank(scored.scores.copy(), floor) for floor in floors]
            each = [rank(scored.scores, pool_of), *others]
        return self.pools.p_values(each, self.ranks.sizes, scored.strata)

    def _left_out_sets(
        self, alpha: float, assurance: float | None = None
    ) -> Iterator[tuple[PredictionSets, Ints]]:
        """The set that each calibration row gets from all the others, with its label, in blocks."""
        refuse_weights(self.weights, "An estimate of errors")
        promise, is_smoothed = self._promise(alpha, assurance), self.smooth and assurance is None
        for rows in row_blocks(len(self.labels), len(self.class_names)):
            labels, strata = self.labels[rows], self.strata[rows]
            scores = self._label_scores(rows)
            np.put_along_axis(scores, labels[:, None], self.scores[rows, None], axis=1)
            draws = calibration_draws(is_smoothed, self.seed, rows, DrawPurpose.CALIBRATION_TIES)
            mask = promise.left_out_mask(scores, labels, strata, draws)
            preference = -scores if self.proba is None else self.proba[rows]
            yield PredictionSets(mask, promise, preference, strata), labels

    def _left_out_outcomes(self, alpha: float, assurance: float | None = None) -> tuple[Array, ...]:
        """Each calibration row's set size, lone label and miss, under the others' set for it."""
        blocks = [
            (sets.sizes, sets.lone_columns, ~sets._covered(labels))
            for sets, labels in self._left_out_sets(alpha, assurance)
        ]
        return tuple(map(np.concatenate, zip(*blocks, strict=True)))

    def _lone_errors(self, alpha: float, assurance: float | None) -> Floats:
        classes = len(self.class_names)
        if self.weights is not None:
            return np.full(classes, np.nan)
        _, lone, is_wrong = self._left_out_outcomes(alpha, assurance)
        return np.asarray(ratios(counted(lone[is_wrong], classes), counted(lone, classes)))

    def _label_scores(self, rows: slice) -> Floats:
        """Every label's score, for some calibration rows."""
        if self.all_scores is not None:
            return self.all_scores[rows].copy()
        assert self.nonconformity is not None
        assert self.proba is not None
        draws = calibration_draws(self.smooth, self.seed, rows, DrawPurpose.CALIBRATION_SCORE)
        return self.nonconformity.compute(self.proba[rows], draws, None)

    def _columns(self) -> Frame:
        return {"class": self.classes, "rows": self.class_rows}

    def to_dict(self) -> dict[str, Any]:
        described = {
            "classes": self.class_names,
            "rows": len(self.labels),
            "class_rows": dict(zip(self.class_names, self.class_rows, strict=True)),
            "nonconformity": repr(self.nonconformity) if self.nonconformity else None,
            "by_class": self.by_class,
            "strata": self.stratum_names,
            "smooth": self.smooth,
            "method": self.method,
            "logits": self.logits,
            "effective_rows": self.effective_rows,
        }
        return dict(plain(described))

    def _blocks(self) -> list[Block]:
        parts = [f"each of {len(self.stratum_names):,} strata"] if self.stratum_names else []
        if self.by_class:
            parts.append("each cluster" if self.by_class == "clustered" else "each class")
        apart = f", separately for {' and '.join(parts)}" if parts else ""
        score = f"the score {self.nonconformity!r}" if self.nonconformity else "your own scores"
        sentences = [
            f"Calibrated on {len(self.labels):,} rows{apart}. Labels are ranked by {score}."
        ]
        if self.smooth:
            sentences.append("Ties are broken at random.")
        if self.logits:
            sentences.append("New rows come as logits.")
        if self.weights is not None:
            sentences.append(weighted_sentence(self.weights))
        rows = [
            (str(name), f"{n:,}") for name, n in zip(self.class_names, self.class_rows, strict=True)
        ]
        return [" ".join(sentences), Table("", ("class", "rows"), rows)]


def calibration_draws(smooth: bool, seed: int, rows: slice, stream: DrawPurpose) -> Floats | None:
    """The draws of calibration rows, which go by position."""
    return uniforms(seed, np.arange(rows.start, rows.stop), stream) if smooth else None
