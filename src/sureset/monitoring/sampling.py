"""Which of a stream's labels count, while reviewers are behind or choose their own rows."""

import numpy as np

from sureset._base.hashing import audit_draws
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset.evaluation.fairness import ChosenLabels
from sureset.monitoring.events import UNLABELLED
from sureset.monitoring.watches import MARKS_PER_LABEL

FEWEST_ROWS = 1_000
"""Short batches are judged together, since alone they could not show how labels were chosen."""


def draws_of(row_ids: object) -> Floats | None:
    """What `decide` draws for these ids. For a lone row, that would take longer than the rest."""
    if np.isscalar(row_ids) or len(row_ids) < 2:  # type: ignore[arg-type]
        return None
    from sureset.data.labels import id_columns, id_keys

    columns = id_columns(row_ids)
    return audit_draws(id_keys(columns, len(columns[0]))[0])


def usable_labels(rows: Array, passed: Bools, sizes: Array, periods: Ints) -> Bools:
    """Of some records in order, those whose label can stand for others of their batch."""
    usable = rows["labelled"] != UNLABELLED
    waiting = np.flatnonzero(np.bincount(periods, usable)[periods] > 0)
    if usable[waiting].all():
        return np.asarray(usable)
    marks = np.nan_to_num(rows["mark"])
    signals = np.column_stack([marks, marks % MARKS_PER_LABEL, np.nan_to_num(sizes)])
    # A row that came with no draw has 0 for one.
    draws = np.where(rows["draw"] == 0, np.random.default_rng(0).random(len(rows)), rows["draw"])
    starts = [0]
    for start in (np.flatnonzero(np.diff(periods[waiting])) + 1).tolist():
        if min(start - starts[-1], len(waiting) - start) >= FEWEST_ROWS:
            starts.append(start)
    for own in np.split(waiting, starts[1:]):
        if not usable[own].all():
            usable[own] = ChosenLabels(passed[own], usable[own], draws[own], signals[own]).usable()
    return np.asarray(usable)


def fair_weights(usable: Bools, layers: Ints) -> Floats:
    """Weights that bring the better labelled layer down to the other's share of labels."""
    rows = np.bincount(layers)
    shares = np.where(rows > 0, np.bincount(layers, usable) / np.maximum(rows, 1), 1.0)
    return np.asarray(usable * shares.min() / np.maximum(shares, 1e-12)[layers])
