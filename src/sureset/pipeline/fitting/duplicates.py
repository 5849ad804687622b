"""Telling copies, as a join or an oversampler makes them, from rows that repeat honestly.

A copy in training makes its twin in calibration look easy, and two twins in calibration count one
piece of evidence twice. But a table of a few categories repeats its rows, and new rows will too.
"""

from typing import Any

import numpy as np

from sureset._base.columns import as_columns
from sureset._base.hashing import combined_hashes, id_hashes, row_hashes
from sureset._base.inputs import Array, Bools, Ints
from sureset.pipeline.fitting.labelled import LabelledRows
from sureset.pipeline.fitting.splitting import DuplicateGroups

_BY_CHANCE = 1e-3
_FEWEST_COPIES, _SMALLEST_SHARE = 5, 0.005
_FEWEST_PATTERNS = 20
_FEW_CATEGORIES = 100
_RARE_DISAGREEMENT = 0.1
_STAMPED_SHARE, _SAMPLED_ROWS = 0.1, 2_000
# An id with more rows than this on average names a shop or a sensor, which new rows will share.
_MOST_ROWS_TO_AN_ID = 10


def duplicate_groups(table: LabelledRows) -> DuplicateGroups:
    """The table's groups and copies."""
    if table.groups is not None and table.groups.max() == len(table) - 1:
        return DuplicateGroups()  # a group for each row says that every row stands alone
    copies = _copies(table)
    # Which of its copies stands for a row is left to chance.
    order = np.random.default_rng(0).permutation(len(copies))
    is_copy = np.ones(len(copies), np.bool_)
    is_copy[order[np.unique(copies[order], return_index=True)[1]]] = False
    # Different rows under one id are a group: each of them counts in a promise about rows.
    if (ids := _repeated_ids(table)) is not None:
        units = _joined(copies, ids)
        return DuplicateGroups(units, is_copy, copies=len(units) - len(np.unique(units)))
    if not is_copy.any():
        return DuplicateGroups(table.groups)
    units = copies if table.groups is None else _joined(copies, table.groups)
    return DuplicateGroups(units, is_copy, copies=int(is_copy.sum()))


def _repeated_ids(table: LabelledRows) -> Ints | None:
    """The ids, if some repeat and neither groups nor a time say what that means."""
    ids = table.ids
    if ids is None or table.groups is not None or table.time is not None:
        return None
    return ids if ids.max() + 1 < len(ids) <= _MOST_ROWS_TO_AN_ID * ids.max() else None


def _copies(table: LabelledRows) -> Ints:
    """A code for each row, which only its copies share."""
    values, is_free_text = _values(table)
    outcomes = _hashes(table.target.values.reshape(len(table), -1))
    if table.time is not None:
        values = np.column_stack([values, table.time.values])
    copies = _copies_in(table, values, outcomes, is_free_text)
    if table.time is None and table.is_table and (stamp := _stamp(values, outcomes)) is not None:
        others = np.delete(values, stamp, axis=1)
        return _joined(copies, _copies_in(table, others, outcomes, is_free_text))
    return copies


def _stamp(values: Array, outcomes: Array) -> int | None:
    """A column of few values in which alone many rows differ, as an export's date or name does."""
    sample = values[:: max(len(values) // _SAMPLED_ROWS, 1)]
    is_rich = np.array([len(np.unique(column)) > _FEW_CATEGORIES for column in sample.T])
    if is_rich.all() or not is_rich.any():
        return None
    keys = combined_hashes(_hashes(values[:, is_rich]), outcomes)
    order = np.argsort(keys)
    pairs = np.flatnonzero(np.diff(keys[order]) == 0)
    first, second = values[order[pairs]], values[order[pairs + 1]]
    differs = (first != second) & ~(np.isnan(first) & np.isnan(second))
    votes = differs[differs.sum(axis=1) == 1].sum(axis=0)
    return int(votes.argmax()) if votes.max() >= _STAMPED_SHARE * len(values) else None


def _copies_in(table: LabelledRows, values: Array, outcomes: Array, is_free_text: bool) -> Ints:
    rows, features = len(table), _hashes(values)
    patterns = _codes(combined_hashes(features, outcomes))
    counts, alone = np.bincount(patterns), np.arange(rows)
    if counts.max() == 1:
        return alone
    copies = alone if table.ids is None else _codes(patterns * rows + table.ids)
    # If every row comes a multiple of so many times, the whole table has been repeated.
    times = int(np.gcd.reduce(counts)) if len(counts) >= _FEWEST_PATTERNS else 1
    if times > 1:
        copies = _joined(copies, np.argsort(np.argsort(patterns, kind="stable")) // times)
    if table.learner.is_trained and not table.is_table:  # a model's output has honest ties
        return copies
    # Among many different texts, none is typed twice by chance.
    is_free_text &= len(counts) > _FEW_CATEGORIES
    expected = _chance_of_features(values) * rows / times / (rows if is_free_text else 1)
    if _disagree(_codes(features), outcomes, expected, times):
        return copies
    is_copied = _too_common(patterns, expected * _shares(_codes(outcomes)), times)
    surplus = np.count_nonzero(is_copied) - len(np.unique(patterns[is_copied]))
    if surplus < max(_FEWEST_COPIES, _SMALLEST_SHARE * rows):
        return copies
    return _joined(copies, np.where(is_copied, patterns, rows + alone))


def _values(table: LabelledRows) -> tuple[Array, bool]:
    """Rows of numbers that are equal where the features are, and whether any is free text."""
    X: Any = table.X
    if table.is_table:
        columns = as_columns(X)
        return columns.values, bool(getattr(getattr(columns, "schema", None), "prose_names", ()))
    if hasattr(X, "nnz"):
        return np.asarray(X @ np.random.default_rng(0).random((X.shape[1], 2))), False
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return X.reshape(len(X), -1), False
    return _codes(id_hashes([repr(item) for item in X]))[:, None], True


def _hashes(values: Array) -> Array:
    """At full precision: times a minute apart are one float32."""
    words = np.ascontiguousarray(values + 0.0, np.float64).view(np.uint16)
    return row_hashes(words)


def _codes(values: Array) -> Ints:
    return np.unique(values, return_inverse=True)[1]


def _shares(codes: Ints) -> Array:
    return np.asarray(np.bincount(codes)[codes] / len(codes))


def _chance_of_features(values: Array) -> Array:
    """The chance that a new row has just these features, from the columns' own frequencies.

    Columns of few categories count together, since a town and its postcode are one fact.
    """
    rows = len(values)
    chance, block = np.ones(rows), np.zeros(rows, np.int64)
    for codes in sorted(map(_codes, values.T), key=np.max, reverse=True):
        together = _codes(block * rows + codes)
        if together.max() < min(_FEW_CATEGORIES, rows / 10):
            block = together
        else:
            chance, block = chance * _shares(block), codes
    return np.asarray(chance * _shares(block))


def _too_common(patterns: Ints, expected: Array, times: int) -> Bools:
    """The rows that chance would leave unique, and that come far too often."""
    from scipy.special import pdtrc

    others = np.bincount(patterns)[patterns] // times - 1
    is_unlikely = pdtrc(np.maximum(others - 1, 0), expected) < _BY_CHANCE
    return np.asarray((others > 0) & (expected < 1) & is_unlikely)


def _disagree(features: Ints, outcomes: Array, expected: Array, times: int) -> bool:
    """Whether rows with the same features often differ in their outcome, as copies never do."""
    repeated = np.flatnonzero(_too_common(features, expected, times))
    repeated = repeated[np.argsort(features[repeated], kind="stable")]
    is_pair = np.diff(features[repeated]) == 0
    differing = np.count_nonzero(is_pair & (np.diff(outcomes[repeated]) != 0))
    by_chance = 1 - _shares(_codes(outcomes)).mean()
    return bool(differing > _RARE_DISAGREEMENT * by_chance * np.count_nonzero(is_pair))


def _joined(first: Ints, second: Ints) -> Ints:
    """Codes for the rows that are linked by either kind of code, at any remove."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    offset = int(first.max()) + 1
    size = offset + int(second.max()) + 1
    links = coo_array((np.ones(len(first), np.bool_), (first, offset + second)), (size, size))
    return np.asarray(connected_components(links, directed=False)[1][first], np.int64)
