"""Making a calibration from labelled rows, and noticing output that doesn't fit them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import InputError, listing, require, warn
from sureset._base.hashing import DrawPurpose, refuse_reuse, seed_or_fresh
from sureset._base.inputs import (
    Array,
    Bools,
    ByClass,
    ColumnLike,
    Floats,
    Ints,
    check_choice,
    check_share,
)
from sureset._base.labels import UNKNOWN_LABEL_ADVICE, Label
from sureset._base.probabilities import as_probabilities, labelled_columns
from sureset.conformal.calibration import Calibration, calibration_draws, row_blocks
from sureset.conformal.pools import BY_CLASS_CHOICES, choose_pools, cluster_classes, learn_strata
from sureset.conformal.weights import learn_weights
from sureset.scores.base import Score, as_score, comparable
from sureset.scores.losses import Hinge

_FEWEST_ROWS, _ROWS_FOR_EACH, _MOST_CELLS, _MOST_SUSPECTS = 8, 2_000, 20_000_000, 3_000
_STANDARD_ERRORS, _LEAST_GAIN, _SURE_GAIN = 4.5, 0.05, 0.7


def require_class_order(proba: Array, labels: Ints, names: Sequence[Label]) -> None:
    """Raise if the true classes plainly fit the columns in another order."""
    step = _step(proba)
    proba, labels = proba[::step], labels[::step]
    pairs, rows = np.unique(labels * len(names) + proba.argmax(axis=1), return_counts=True)
    true, top = np.divmod(pairs, len(names))
    right = np.bincount(true[true == top], rows[true == top], len(names))
    # Only a class that is taken for another more often than for itself can be out of place.
    is_suspect = rows > np.maximum(right[true], 1)
    suspects = np.union1d(true[is_suspect], top[is_suspect])[:_MOST_SUSPECTS]
    if len(suspects):
        _require_order(proba[:, suspects], labels[:, None] == suspects, suspects, names, "classes")


def require_label_order(proba: Array, truth: Bools, names: Sequence[Label]) -> None:
    """As `require_class_order`, where a row can have several labels."""
    step, columns = _step(proba), np.arange(min(len(names), _MOST_SUSPECTS))
    _require_order(proba[::step, columns], truth[::step, columns], columns, names, "labels")


def _step(proba: Array) -> int:
    """Some of the rows will do, if each label is likely to have enough of them."""
    width = int(proba.shape[1])
    return len(proba) // min(_ROWS_FOR_EACH * width, _MOST_CELLS // width) + 1


def _require_order(
    proba: Array, truth: Bools, columns: Ints, names: Sequence[Label], option: str
) -> None:
    # Among many orders one always fits by luck, so half of the rows choose and the others judge.
    chooses = np.random.default_rng(0).random(len(proba)) < 0.5
    order = _best_order(proba[chooses], truth[chooses])
    if not _is_plainly_better(proba[~chooses], truth[~chooses], order):
        return
    fitting = list(names)
    for label, column in zip(columns, columns[_best_order(proba, truth)], strict=True):
        fitting[column] = names[label]
    raise InputError(
        f"The probability columns don't follow the {option} {listing(names)}. By the true labels, "
        f"they are in the order {listing(fitting, most=30)}. Name each column after what it holds. "
        f"For an array in Python, pass {option}= in the order of the model's own output."
    )


def _best_order(proba: Array, truth: Bools) -> Ints:
    """The column for each label, such that its rows stand out most from that column's mean."""
    order = np.arange(proba.shape[1])
    if not len(proba):
        return order
    lift = truth.T.astype(np.float32) @ (proba - proba.mean(axis=0, dtype=np.float64)).astype(
        np.float32
    )
    # A label that its own column suits best stays, whatever another would gain by taking it.
    loose = np.flatnonzero((lift.diagonal() < lift.max(axis=1)) | ~truth.any(axis=0))
    if len(loose) > 1:
        from scipy.optimize import linear_sum_assignment

        among = lift[np.ix_(loose, loose)] + 1e-6 * np.eye(len(loose))
        order[loose] = loose[linear_sum_assignment(among, maximize=True)[1]]
    return order


def _is_plainly_better(proba: Array, truth: Bools, order: Ints) -> bool:
    """True labels must gain probability, and by more than a shift of whole columns explains."""
    rows, labels = np.nonzero(truth & (order != np.arange(len(order))))
    if len(rows) < _FEWEST_ROWS:
        return False
    gains, means = proba[rows, order[labels]] - proba[rows, labels], proba.mean(axis=0)
    lifts = gains - (means[order[labels]] - means[labels])
    if gains.mean() > _SURE_GAIN:  # a rare class may have too few rows for the second test
        return bool(_is_positive(gains) and lifts.mean() > 0)
    return bool(gains.mean() > _LEAST_GAIN and _is_positive(gains) and _is_positive(lifts))


def _is_positive(values: Floats) -> bool:
    return bool(values.mean() > _STANDARD_ERRORS * values.std(ddof=1) / np.sqrt(len(values)))


@dataclass(frozen=True)
class CalibrationSettings:
    """How to calibrate. "auto" and "clustered" size their pools for `alpha`."""

    by_class: bool | str = False
    smooth: bool = False
    alpha: float = 0.1
    seed: int | None = None
    method: str = "split"
    clusters: Ints | None = None
    """Each class's cluster, where other rows have already settled it."""
    logits: bool = False
    """Whether new rows will come as logits."""

    def __post_init__(self) -> None:
        check_choice(self.by_class, "by_class", BY_CLASS_CHOICES)
        check_choice(self.smooth, "smooth", (False, True))
        check_choice(self.logits, "logits", (False, True))
        check_share(self.alpha, "alpha")


def calibrate(
    proba: ArrayLike,
    y: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    nonconformity: str | Score | Callable[[Array], Array] = "hinge",
    by_class: ByClass = False,
    strata: ColumnLike | None = None,
    smooth: bool = False,
    seed: int | None = None,
    features: ArrayLike | None = None,
    alpha: float = 0.1,
    logits: bool = False,
    weights: ArrayLike | None = None,
) -> Calibration:
    """Calibrate on a model's probabilities for labelled rows that it was not trained or tuned on.

    A label's p-value is the share of calibration scores at least as large as its own, counting
    itself. A set holds the labels whose p-value is above alpha (split conformal prediction).

    Parameters
    ----------
    proba : array or table of shape (rows, classes)
        The model's probabilities. A table's columns name the classes.
    y : array of shape (rows,)
        The true labels, matched by position.
    classes : sequence, optional
        The class of each column of an array. By default, the sorted labels of `y`. An order that
        the true labels plainly contradict is refused.
    nonconformity : str, Score or function, default "hinge"
        How strange a label is for a row. `sureset.scores` has the choices.
    by_class : bool, "auto" or "clustered", default False
        True gives each true class its own coverage. "auto" does so too, but promises a class
        with few rows less, and "clustered" does it for clusters of similar classes. Coverage
        always holds overall.
    strata : array of shape (rows,), optional
        Categories that each get their own coverage.
    smooth : bool, default False
        Breaks ties at random, which makes coverage exact.
    seed : int, optional
        Fixes those draws, and the rows that choose clusters.
    features : array of shape (rows, features), optional
        For the distance scores.
    alpha : float, default 0.1
        The level for which "auto" and "clustered" size their pools. The level of the sets is
        chosen in `predict`.
    logits : bool, default False
        Whether `proba` holds a network's logits, here and in every later call.
    weights : array of shape (rows,), optional
        The rows' likelihood ratios under covariate shift, such as `shift_weights` gives.

    Returns
    -------
    Calibration

    Examples
    --------
    >>> cal = calibrate([[0.9, 0.1], [0.3, 0.7], [0.6, 0.4]], ["no", "yes", "yes"])
    >>> cal.predict([[0.8, 0.2], [0.45, 0.55]], alpha=0.25).to_dict()["set"]
    [['no'], ['yes', 'no']]
    """
    plan, score = (
        CalibrationSettings(by_class, smooth, alpha, seed, logits=logits),
        as_score(nonconformity),
    )
    matrix, labels, names = labelled_columns(proba, y, classes)
    rounded = as_probabilities(matrix, logits)
    require_class_order(rounded, labels, names)
    calibration = build_calibration(
        rounded, labels, names, score, plan, strata=strata, features=features, weights=weights
    )
    warn_if_too_good(rounded, labels)
    return with_warnings(calibration, alpha)


def calibrate_scores(
    scores: ArrayLike,
    y: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    by_class: ByClass = False,
    strata: ColumnLike | None = None,
    smooth: bool = False,
    seed: int | None = None,
    alpha: float = 0.1,
    weights: ArrayLike | None = None,
) -> Calibration:
    """Calibrate on ready-made scores, where larger is stranger.

    `p_values` and `predict` of the result take scores too, and use them at full precision.

    Parameters
    ----------
    scores : array or table of shape (rows, classes)
        How strange each label would be for each row.
    y, classes, by_class, strata, smooth, seed, alpha, weights
        As for `calibrate`.

    Returns
    -------
    Calibration

    Examples
    --------
    >>> cal = calibrate_scores([[1, 9], [8, 2], [3, 7]], ["no", "yes", "no"])
    >>> cal.predict([[2.5, 6]], alpha=0.25)[0]
    ('no',)
    """
    plan = CalibrationSettings(by_class, smooth, alpha, seed)
    matrix, labels, names = labelled_columns(scores, y, classes, "scores")
    matrix = comparable(matrix, "A score")
    calibration = build_calibration(
        matrix, labels, names, None, plan, strata=strata, weights=weights
    )
    return with_warnings(calibration, alpha)


def with_warnings(calibration: Calibration, alpha: float) -> Calibration:
    """The calibration, after warnings about classes with a weak promise, or never predicted."""
    if calibration.proba is not None:
        _warn_if_never_predicted(calibration, alpha)
    if calibration.by_class == "auto" and (promise := calibration._promise(alpha)).has_rare_class:
        warn(promise.exceptions)
    return calibration


def build_calibration(
    matrix: Array,
    labels: Ints,
    names: tuple[Label, ...],
    score: Score | None,
    plan: CalibrationSettings,
    *,
    strata: object = None,
    features: object = None,
    weights: object = None,
) -> Calibration:
    """A calibration from checked probabilities, or from scores if there is no `score`."""
    seed, smooth = seed_or_fresh(plan.seed), bool(plan.smooth)
    codes, stratum_names = learn_strata(strata, len(labels))
    weights = learn_weights(weights, len(labels))
    proba, all_scores = (None, matrix) if score is None else (matrix, None)
    if score is not None:
        if score.tuned_on is not None:
            refuse_reuse(score.tuned_on, score.fingerprints(matrix, features), "to build the score")
        score = replace(score, tuned_on=None).calibrated_on(matrix, labels, names, features)
        if score.reads_features:
            all_scores = score.compute(matrix, None, features)

    def true_scores(rows: slice | Ints) -> Floats:
        if all_scores is not None:
            return np.asarray(all_scores[rows][np.arange(len(labels[rows])), labels[rows]])
        assert score is not None
        return true_label_scores(score, matrix[rows], labels[rows], smooth, seed)

    kept: slice | Ints = slice(None)
    clusters = plan.clusters
    if plan.by_class == "clustered" and clusters is None:
        require(len(labels) >= 3, "by_class='clustered' needs at least 3 rows.")
        # The rows that choose the clusters can't calibrate them too.
        order = np.random.default_rng(plan.seed or 0).permutation(len(labels))
        spent, kept = order[: len(order) // 3], np.sort(order[len(order) // 3 :])
        clusters = cluster_classes(
            true_scores(spent),
            labels[spent],
            len(names),
            alpha=plan.alpha,
            calibration_rows=len(kept),
        )
    by_class = plan.by_class if isinstance(plan.by_class, str) else bool(plan.by_class)
    shape = (max(len(stratum_names), 1), len(names))
    rule = by_class if clusters is None else clusters
    pools = choose_pools(rule, labels[kept], codes[kept], shape, plan.alpha)
    return Calibration(
        class_names=names,
        nonconformity=score,
        labels=labels[kept],
        scores=true_scores(kept),
        probabilities=None if proba is None else proba[kept],
        all_scores=None if all_scores is None else all_scores[kept],
        strata=codes[kept],
        stratum_names=stratum_names,
        by_class=by_class,
        sharing=pools.sharing,
        floored=pools.floored,
        own_misses=pools.own_misses,
        smooth=smooth,
        seed=seed,
        method=plan.method,
        logits=bool(plan.logits),
        weights=None if weights is None else weights[kept],
    )


def true_label_scores(
    score: Score, proba: Array, labels: Ints, smooth: bool = False, seed: int = 0
) -> Floats:
    """The score of each row's true label, without holding every label's score at once."""
    if type(score) is Hinge:  # it needs no other label's probability
        return 1.0 - proba[np.arange(len(labels)), labels].astype(np.float64)
    scores = np.empty(len(labels))
    for rows in row_blocks(*proba.shape):
        draws = calibration_draws(smooth, seed, rows, DrawPurpose.CALIBRATION_SCORE)
        block = score.compute(proba[rows], draws, None)
        scores[rows] = block[np.arange(len(block)), labels[rows]]
    return scores


def warn_if_too_good(proba: Array, labels: Ints) -> None:
    """A model is nearly always right on its own training rows, whatever confidence it states."""
    first = slice(len(labels) // 20)  # these usually settle it
    if np.count_nonzero(proba[first].argmax(axis=1) != labels[first]) > len(labels) / 500:
        return
    top = proba.argmax(axis=1)
    wrong = np.count_nonzero(top != labels)
    expected = len(labels) - proba[np.arange(len(top)), top].sum(dtype=np.float64)
    is_telling = len(labels) >= 300 or expected >= 10
    if is_telling and wrong <= min(len(labels) / 500, max(expected, 0) / 20):
        warn(
            f"The most probable label is right on {len(labels) - wrong:,} of the {len(labels):,} "
            "calibration rows, which looks too good for held-out rows. If the model was trained "
            "on them, coverage will not hold: calibrate on rows that it never saw."
        )


def _warn_if_never_predicted(calibration: Calibration, alpha: float) -> None:
    """To cover a class whose column is all zeros, a set must hold labels of no probability."""
    labels, proba = calibration.labels, np.asarray(calibration.proba)
    blind = [at for at in np.flatnonzero(~proba[:100].any(axis=0)) if not proba[:, at].any()]
    if not blind:
        return
    limits = calibration._promise(alpha).limits[calibration.strata, labels]
    admitted = np.intersect1d(blind, labels[(calibration.scores <= limits) & (limits < np.inf)])
    if len(admitted):
        names = calibration.classes[admitted].tolist()
        warn(
            f"The model gives {listing(names)} no probability on any row, so the sets must hold "
            f"labels that it rules out. {UNKNOWN_LABEL_ADVICE}"
        )
