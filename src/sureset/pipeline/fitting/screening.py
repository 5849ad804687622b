"""Screening in Python: leaving columns out, or refusing a model that leans on a give-away."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.columns import as_columns
from sureset._base.errors import InputError, require, subject, warn
from sureset._base.inputs import Ints, TableLike
from sureset.data.schema.schema import Parsed
from sureset.data.schema.screening import GIVES_AWAY, giveaways, screen
from sureset.models.base import Learner, Model, ModelInput, Target
from sureset.pipeline.fitting.labelled import LabelledRows
from sureset.pipeline.fitting.splitting import time_among
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import Forecast

_MOST_ROWS, _PROBED_ROWS = 5_000, 200


def screened_rows(
    learner: Learner,
    X: TableLike,
    target: Target,
    recipe: Recipe,
    *,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    time: str | ArrayLike | None = None,
    weights: ArrayLike | None = None,
    folds: Ints | None = None,
) -> LabelledRows:
    """A table from Python, without the columns that would only mislead a built-in model."""
    timeline, recurring = (None, []) if time is None or time is False else time_among(X, time)
    features: ModelInput = X
    if learner.reads_columns:  # the user's own estimator gets every column
        found = screen(
            X,
            target.values,
            recipe.keep,
            text=recipe.text,
            recurring=recurring,
            reads_prose=learner.reads_prose,
        )
        features = found.features
        for note in found.notes:
            warn(note)
    table = LabelledRows.of(
        learner, features, target, groups=groups, strata=strata, time=timeline, weights=weights
    )
    return replace(table, given=X, folds=folds, unread=_dated_index(X), is_timeless=time is False)


def _dated_index(X: TableLike) -> dict[str, Callable[[Ints], Parsed]]:
    """A data frame's dates may be in its index."""
    index: Any = getattr(X, "index", None)
    if getattr(getattr(index, "dtype", None), "kind", "") != "M":
        return {}
    return {str(index.name or "index"): lambda rows: as_columns(index[rows].to_frame()).column(0)}


def check_own_columns(table: LabelledRows, model: Model, recipe: Recipe) -> bool:
    """A certificate that rests on a give-away would fail on new rows, which don't have it yet."""
    if table.learner.reads_columns or not table.is_table:
        return True
    rows = np.random.default_rng(0).permutation(len(table))[:_MOST_ROWS]
    found = {}
    with suppress(InputError):  # their estimator may take cells that we cannot read
        found = giveaways(table.features(rows), table.target.values[rows])
    sample = table.features(rows[:_PROBED_ROWS])
    kept = set(map(str, recipe.keep))
    used = [
        name
        for name, at in found.items()
        if kept.isdisjoint((name, str(at))) and _relies_on(model, sample, at)
    ]
    if used:
        problem = (
            f"{subject(used, 'The column {}', 'Each of the columns {}')} {GIVES_AWAY}. Drop it "
            f"from X; or, if it really is known beforehand, give keep={used!r}."
        )
        require(not recipe.certifies, problem)
        warn(problem)
    return not used


def _relies_on(model: Model, sample: Any, at: int) -> bool:
    """Whether shuffling a column changes an answer. A pipeline may drop the column itself."""
    if not (hasattr(sample, "isetitem") or isinstance(sample, np.ndarray)):
        return True
    shuffled = sample.copy()
    if isinstance(sample, np.ndarray):
        shuffled[:, at] = sample[::-1, at]
    else:
        shuffled.isetitem(at, sample.iloc[::-1, at].array)
    before, after = (
        output.prediction if isinstance(output, Forecast) else output
        for output in map(model.predict, (sample, shuffled))
    )
    return not np.allclose(before, after)
