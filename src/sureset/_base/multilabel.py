"""Reading multi-label probabilities and true labels."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import Array, Bools, as_floats, on_host
from sureset._base.labels import Label, check_classes, factorize, positions
from sureset._base.probabilities import BadRow, as_table, class_columns

_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
_Admit = Callable[[Sequence[Label], bool], None]


def label_names(proba: object, labels: object) -> tuple[Label, ...]:
    """As given; or else a table's columns; or else the numbers of an array's."""
    if labels is None and (table := as_table(proba)) is not None:
        labels = table.columns
    if labels is None:
        labels = range(np.atleast_2d(as_floats(_one_column_each(proba), "proba")).shape[-1])
    return check_classes(labels, fewest=1)


def labels_in(y: Any) -> tuple[Label, ...] | None:
    """The labels of a 0/1 matrix or of a collection for each row. None if a row has one label."""
    shape: Sequence[int] = getattr(y, "shape", ())
    if len(shape) == 2:
        table = as_table(y)
        names = range(shape[1]) if table is None else table.columns
        return check_classes(names) if shape[1] > 1 else None
    rows = y.to_pylist() if hasattr(y, "to_pylist") else y.to_list() if hasattr(y, "to_list") else y
    first = next(iter(rows), None) if isinstance(rows, list | tuple | np.ndarray) else None
    if not isinstance(first, _COLLECTIONS):
        return None
    require(
        all(isinstance(row, _COLLECTIONS) for row in rows),
        "Some rows of y hold a list of labels and others don't. Give [] for a row with no label.",
    )
    if len(first) and all(_is_indicators(row, len(first)) for row in rows):
        return tuple(range(len(first))) if len(first) > 1 else None
    named = [label for row in rows for label in row]
    require(named, "No row of y has a label, so there is nothing to learn. Give some that do.")
    return factorize(named, "y")[1]


def label_probabilities(proba: object, labels: Sequence[Label]) -> Array:
    """Rows by labels, in float32. Rows need not sum to anything."""
    matrix = class_columns(_one_column_each(proba), labels)
    is_sound = (matrix >= 0) & (matrix <= 1.000001)
    if not is_sound.all():
        row, column = np.argwhere(~is_sound)[0]
        raise BadRow(
            int(row),
            f"the probability of {labels[column]!r} is {matrix[row, column]:.4g}, not a number "
            "from 0 to 1. Apply the sigmoid to logits, and divide percentages by 100.",
        )
    return np.minimum(matrix, 1, dtype=np.float32, order="C") + np.float32(0)


def _one_column_each(given: object) -> object:
    """scikit-learn's multi-output models give a list with an (n, 2) array for each label."""
    proba = on_host(given)
    if isinstance(proba, list) and proba and all(np.ndim(part) == 2 for part in proba):
        require(
            all(np.shape(part) == (len(proba[0]), 2) for part in proba),
            "A list of arrays must hold two columns, no and yes, for each label.",
        )
        return np.column_stack([np.asarray(part)[:, 1] for part in proba])
    return proba


def true_labels(y: Any, labels: Sequence[Label], admit: _Admit | None = None) -> Bools:
    """Rows by labels, from a matrix of 0 and 1, or from a collection of labels for each row.

    Other labels are refused, unless `admit` lets them in. It is told them, and whether any label
    is known. They then get further columns.
    """
    y = y.toarray() if hasattr(y, "toarray") else on_host(y)
    if as_table(y) is None and len(getattr(y, "shape", ())) != 2:
        rows = y.to_pylist() if hasattr(y, "to_pylist") else list(y)
        require(
            all(hasattr(row, "__len__") and not isinstance(row, str) for row in rows),
            "y must be a matrix of 0 and 1, or hold a list of labels for each row.",
        )
        if not rows or not all(_is_indicators(row, len(labels)) for row in rows):
            return _from_collections(rows, labels, admit)
    matrix = class_columns(y, labels, "y")
    require(np.isin(matrix, (0, 1)).all(), "y must hold only 0 and 1, with none missing.")
    return np.asarray(matrix == 1)


def _is_indicators(row: Collection[object], width: int) -> bool:
    is_ordered = not isinstance(row, set | frozenset)
    return is_ordered and len(row) == width and all(value in (0, 1) for value in row)


def _from_collections(
    rows: list[Collection[object]], labels: Sequence[Label], admit: _Admit | None
) -> Bools:
    named = [label for row in rows for label in row]
    columns = positions(named, labels)
    if len(columns) and columns.min() < 0:
        unknown = list(dict.fromkeys(named[at] for at in np.flatnonzero(columns < 0)))
        if admit:
            others = factorize(unknown, "y")[1]
            admit(others, bool(columns.max() >= 0))
            return _from_collections(rows, (*labels, *others), None)
        raise InputError(
            f"There is no column for the label {listing(unknown)}; the labels are "
            f"{listing(labels)}.{suggestion(unknown[0], labels)} Name the columns with labels=. "
            "If the model can't predict a label, take it out of the rows' labels: nothing is "
            "then promised about it."
        )
    matrix = np.zeros((len(rows), len(labels)), np.bool_)
    matrix[np.repeat(np.arange(len(rows)), list(map(len, rows))), columns] = True
    return matrix
