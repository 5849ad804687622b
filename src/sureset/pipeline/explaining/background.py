"""Made-up rows that stand for the training table, from the guard's summary of each column."""

from contextlib import suppress

import numpy as np

from sureset._base.columns import FeatureTable, Kind, Texts
from sureset._base.errors import InputError
from sureset._base.inputs import Floats
from sureset.data.schema.column import BLANK, CATEGORY, DATE, PROSE
from sureset.guard.counts import ANY, RANGE_END, RANGE_START, SHAPE
from sureset.guard.model import Guard
from sureset.models.base import ModelInput, row_count
from sureset.models.fit_params import take_rows

ROWS, _MOST_SUMMARISED = 16, 2_000
OTHER = "(any other value)"


def summary_of(X: ModelInput) -> Guard | None:
    """For a table of numbers whose fit made no guard. It checks nothing."""
    rows = row_count(X)
    some = np.random.default_rng(0).choice(rows, min(rows, _MOST_SUMMARISED), replace=False)
    with suppress(InputError):  # the user's own estimator may take what no schema can
        return Guard.learn(take_rows(X, some))
    return None


def background_of(guard: Guard) -> FeatureTable:
    """Each column has evenly spaced quantiles, or its categories in their shares. Prose is blank.

    The columns are shuffled apart, so no row is anyone's.
    """
    names, random = guard.schema.names, np.random.default_rng(0)
    kinds, cells = zip(*(_column(guard, at) for at in range(len(names))), strict=True)
    values = np.column_stack(cells)
    for at in np.argsort(names):  # whatever the columns' order
        values[:, at] = random.permutation(values[:, at])
    return FeatureTable(names, kinds, values)


def _column(guard: Guard, at: int) -> tuple[Kind, Floats]:
    column, cuts, above = guard.schema.columns[at], guard.cuts[at], guard.training.above[at]
    if column.kind == PROSE:
        return Texts(), np.full(ROWS, -1.0)
    present = 0 if column.kind == BLANK else max(round(ROWS * above[ANY] / guard.training.rows), 1)
    levels, blanks = (np.arange(present) + 0.5) / max(present, 1), np.full(ROWS - present, np.nan)
    if column.kind == CATEGORY:
        # The guard counts the commonest categories. The others share what is left.
        count, from_each = len(column.categories), above[SHAPE][: len(column.categories)]
        ends = np.append(-from_each, 0), np.append(np.arange(len(from_each)), count)
        codes = np.interp((levels - 1) * above[SHAPE.start], *ends).astype(np.int64)
        used, codes = np.unique(np.minimum(codes, max(count - 1, 0)), return_inverse=True)
        texts = Texts((column.categories or (OTHER,))[code] for code in used)
        return texts, np.append(codes, np.full(len(blanks), -1.0))
    if column.kind == DATE:
        first, last = cuts[[RANGE_START, RANGE_END]].tolist()
        days = first + levels * (last - first)
        return "date", np.append(days.round() if last.is_integer() else days, blanks)
    quantiles = cuts[SHAPE]
    nearest = (levels * (len(quantiles) + 1)).round().clip(1, len(quantiles)).astype(np.int64) - 1
    # By way of text, a float32 becomes the short number that it was: 0.1 and not 0.10000000149.
    numbers = quantiles[nearest].astype(str).astype(np.float64)
    return "number", np.append(np.nan_to_num(numbers, posinf=0), blanks)
