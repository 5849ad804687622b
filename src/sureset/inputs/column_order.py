"""Noticing probability columns that are in another order than their labels."""

from collections.abc import Sequence

import numpy as np

from sureset.errors import InputError, listing
from sureset.inputs.arrays import Array, Bools, Floats, Ints
from sureset.inputs.labels import Label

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
