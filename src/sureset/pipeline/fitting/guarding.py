"""A fit's guard. It is part of the rule, so only the training rows and their output shape it."""

from dataclasses import replace

import numpy as np

from sureset._base.inputs import Floats, Ints
from sureset.guard.gate import Gate, GateRows
from sureset.guard.model import Guard
from sureset.guard.views import ColumnView, meaning_view
from sureset.models.base import Model, Target
from sureset.models.blend.model import encoder_of
from sureset.models.reliance import Reliance
from sureset.pipeline.fitting.chosen import PartlyLabelled
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.splitting import DuplicateGroups
from sureset.pipeline.recipe import Recipe

_MOST_ROWS, _GRADING_SHARE, _COMPARED_SHARE = 8_000, 0.25, 0.5


def learn_guard(
    recipe: Recipe,
    table: LabelledRows,
    duplicates: DuplicateGroups,
    models: tuple[Model, ...],
    training: Ints,
    tuning: HeldOut | None,
    partly: PartlyLabelled | None,
) -> Guard:
    """With a gate, where other rows are left to say how strange ordinary rows are."""
    guard = Guard.learn(partly.typical(training) if partly else table.features(training))
    guard = replace(guard, reliance=_reliance(guard, models))
    if (groups := duplicates.groups_among(np.arange(len(table)))) is not None:
        sizes = np.unique(groups, return_counts=True)[1]
        guard = replace(guard, rows_per_group=float(sizes @ sizes / sizes.sum()))
    if table.weights is not None:  # they say that new rows will be unlike these
        return guard
    is_split = recipe.method == "split"
    class_count = len(table.target.classes or ()) if recipe.task == "classification" else 1
    # Only a split gives calibration rows the very output that new rows will get.
    has_doubt = class_count > 1 and is_split and not recipe.logits
    # A forest's output out of bag comes from a third of its trees, and is unlike a new row's.
    is_like_new = guard.reliance is not None or table.learner.is_trained
    odds = tuning if has_doubt and class_count > 2 and is_like_new else None
    known = odds if is_split else tuning
    rows = training[duplicates.originals(training)] if known is None else known.rows

    random = np.random.default_rng(recipe.random_state)
    places = np.sort(random.choice(len(rows), min(len(rows), _MOST_ROWS), replace=False))
    rows = rows[places]
    X, encoder = table.features(rows), encoder_of(models)
    values, meanings = guard.schema.read(X), meaning_view(encoder, guard.schema, X)
    proba = None if odds is None else odds.proba[places]
    every = GateRows(values, meanings, proba, _classes(table.target.take(rows)))
    # A group stays on one side, since a row is never strange beside its own twin.
    groups = duplicates.groups_among(rows)
    units = np.unique(rows if groups is None else groups, return_inverse=True)[1]
    order = random.permutation(units.max(initial=0) + 1)
    is_grading = order[units] < (_GRADING_SHARE if is_split else _COMPARED_SHARE) * len(order)
    by_time = None
    if table.time:  # rows of one moment are shuffled, in case the table is sorted by something else
        by_time = np.lexsort((random.random(len(rows)), table.time.values[rows]))
    view = ColumnView.learn(
        guard.schema, guard.cuts, values, guard.reliance, every.classes, by_time
    )
    shaping, grading = np.flatnonzero(~is_grading), np.flatnonzero(is_grading)
    sides = every.take(shaping), every.take(grading)
    guard = replace(guard, gate=Gate.learn(view, encoder, *sides, class_count, has_doubt))
    if is_split or known is None:
        return guard
    # Every row trained a model, so batches are compared with those that shaped no cluster.
    compared = known.take(places[grading])
    return guard._calibrated(table.features(compared.rows), compared.output)[0]


def _reliance(guard: Guard, models: tuple[Model, ...]) -> Floats | None:
    """None unless the model knows it, and some column helps."""
    found = Reliance.of(models)
    if found is None or not any(found.shares.values()):
        return None
    return np.array([found.shares[name] for name in guard.schema.names])


def _classes(target: Target) -> Ints | None:
    has_one_each = target.classes is not None and target.values.ndim == 1
    return target.values.astype(np.int64) if has_one_each else None
