"""From a labelled table to a model file: fit, and calibrate."""

from pathlib import Path
from typing import Any

import numpy as np

from sureset.errors import listing
from sureset.estimators.classifier_fitting import fit_classifier, fit_to_probabilities
from sureset.estimators.learners import Progress, no_progress
from sureset.estimators.recipe import ClassifierRecipe, Recipe
from sureset.inputs.columns import as_columns
from sureset.inputs.labels import encode
from sureset.store.files import Stored, write_file
from sureset.tables.layout import Input, Layout
from sureset.tables.schema import Schema
from sureset.workflows.applying import unlabelled
from sureset.workflows.class_columns import probability_columns
from sureset.workflows.classification import probabilities
from sureset.workflows.job import checked_in, task_for
from sureset.workflows.labelled import LabelledTable, Roles
from sureset.workflows.summary import Summary
from sureset.workflows.task import Request


def fit(
    data: Input,
    roles: Roles,
    recipe: Recipe,
    output: Path | str,
    *,
    figures: bool = False,
    on_progress: Progress = no_progress,
) -> Summary:
    """Train the built-in forest, tune, calibrate and save."""
    table = LabelledTable(data, roles)
    assert isinstance(recipe, ClassifierRecipe)
    outcomes, has_outcome = table.class_labels()
    X, layout, about_table = table.features(outcomes, has_outcome)
    by_row = table.groups_and_strata(has_outcome)
    predictor = fit_classifier(None, X, outcomes, recipe, on_progress=on_progress, **by_row)
    assert predictor.guard is not None
    trained = predictor.guard.training.rows
    opening = (
        f"Read {len(X):,} labelled rows with {X.width:,} features from {table.source.name}, and "
        f"trained a forest of {recipe.trees:,} trees on {trained:,} of them."
    )
    summary = Summary([opening], {"rows": len(X), "training_rows": trained}) + about_table
    return _saved(predictor, layout, output, summary, figures)


def calibrate(
    data: Input, roles: Roles, recipe: Recipe, output: Path | str, *, figures: bool = False
) -> Summary:
    """Calibrate another model's probabilities, one column for each class, and save."""
    table = LabelledTable(data, roles)
    assert isinstance(recipe, ClassifierRecipe)
    outcomes, has_outcome = table.class_labels()
    present = sorted(outcomes.unique().to_pylist())
    columns = probability_columns(table, present)
    classes = tuple(dict.fromkeys([*columns.values(), *present]))
    schema = Schema.numbers(list(columns))
    numbers = as_columns(data.typed(schema, table.chunk)).values[has_outcome]
    proba = checked_in(table.chunk, probabilities, numbers, np.flatnonzero(has_outcome))
    labels, by_row = encode(outcomes, classes, "y")[0], table.groups_and_strata(has_outcome)
    predictor = fit_to_probabilities(proba, labels, classes, recipe, **by_row)
    opening = (
        f"Read {len(labels):,} labelled rows from {table.source.name}, with probabilities in "
        f"{listing(columns)}."
    )
    summary = Summary([opening], {"rows": len(labels)})
    summary += unlabelled(int(np.count_nonzero(~has_outcome)))
    return _saved(predictor, table.layout(schema), output, summary, figures)


def _saved(
    predictor: Any, layout: Layout, output: Path | str, opening: Summary, figures: bool
) -> Summary:
    description = task_for(predictor, Request(figures=figures)).describe()
    write_file(output, Stored(predictor, layout))
    return opening + description + Summary([f"Saved {output}."], {"output": str(output)})
