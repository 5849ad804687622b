"""Columns that give the target away, such as one that is filled in only after the outcome."""

import numpy as np

from sureset.inputs.arrays import Array
from sureset.inputs.columns import Columns

_MOST_ROWS = 5_000
_FEWEST_CHANCES = 25
_CLASS_SLACK, _NUMBER_SLACK = 0.01, 0.0005


def giveaway_columns(columns: Columns, target: Array) -> dict[str, str]:
    """The columns by which neighbouring rows nearly always have the same target, each with why.

    `target` holds class codes, or floats. A reason completes the sentence "The column ...".
    """
    # In random order, so that a file sorted by its target doesn't make ties look telling.
    rows = np.random.default_rng(0).permutation(len(target))[:_MOST_ROWS]
    is_number = target.dtype.kind == "f"
    _, codes, counts = np.unique(target[rows], return_inverse=True, return_counts=True)
    shares = counts / len(rows)
    ranks = (np.cumsum(shares) - shares / 2)[codes]
    chance = 2 * ranks.var() if is_number else 1 - shares @ shares
    found = {}
    for name, kind, cells in zip(columns.names or (), columns.kinds, columns.values.T, strict=True):
        order = np.argsort(cells[rows], kind="stable")
        gaps = np.diff(ranks[order]) ** 2
        gaps = gaps if is_number else np.sign(gaps)
        if isinstance(kind, tuple):  # categories have no order: only equal ones are neighbours
            gaps = gaps[np.diff(cells[rows][order]) == 0]
        borders = 0 if is_number or isinstance(kind, tuple) else len(counts) - 1
        is_telling = len(gaps) * (1 - shares @ shares) >= _FEWEST_CHANCES + borders
        slack = (_NUMBER_SLACK if is_number else _CLASS_SLACK) * chance * len(gaps)
        if is_telling and len(gaps) >= len(rows) / 2 and gaps.sum() <= borders + slack:
            found[name] = "gives the target away, as if it were filled in after the outcome"
    return found
