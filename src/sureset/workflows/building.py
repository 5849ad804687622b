"""From a labelled table to a model file: fit, and calibrate."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sureset.errors import listing, require
from sureset.estimators.classifier_fitting import fit_classifier, fit_to_probabilities
from sureset.estimators.learners import Progress, no_progress
from sureset.estimators.multilabel import fit_to_labels
from sureset.estimators.recipe import ClassifierRecipe, MultilabelRecipe, Recipe, RegressorRecipe
from sureset.estimators.regressor_fitting import fit_regressor, fit_to_forecasts
from sureset.features.schema import Schema
from sureset.inputs.arrays import Array, Bools
from sureset.inputs.labels import encode
from sureset.inputs.multilabel import label_probabilities
from sureset.scores.residuals import Forecast
from sureset.store.files import Stored, write_file
from sureset.tables.label_lists import LabelLists
from sureset.tables.layout import Input, Layout
from sureset.workflows import model_columns
from sureset.workflows.applying import unlabelled
from sureset.workflows.job import checked_in, task_for
from sureset.workflows.labelled import LabelledTable, Roles
from sureset.workflows.summary import Summary
from sureset.workflows.tasks.classification import probabilities
from sureset.workflows.tasks.task import Request

_Calibrated = tuple[Any, Sequence[str], Bools]
"""A predictor, the columns that it reads, and the rows that it was made from."""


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
    require(
        not isinstance(recipe, MultilabelRecipe),
        "The built-in forest predicts one label to a row. For several, give another model's "
        "probabilities to: sureset calibrate --task multilabel",
    )
    table, is_regression = LabelledTable(data, roles), isinstance(recipe, RegressorRecipe)
    outcomes, has_outcome = table.outcomes(is_regression)
    X, layout, about_table = table.features(outcomes, has_outcome)
    by_row = table.groups_and_strata(has_outcome)
    train: Any = fit_regressor if is_regression else fit_classifier
    predictor = train(None, X, outcomes, recipe, on_progress=on_progress, **by_row)
    trained = predictor.guard.training.rows
    forests = "a forest" if len(predictor.models) == 1 else f"{len(predictor.models)} forests"
    opening = (
        f"Read {len(X):,} labelled rows with {X.width:,} features from {table.name}, and "
        f"trained {forests} of {recipe.trees:,} trees on {trained:,} of them."
    )
    summary = Summary([opening], {"rows": len(X), "training_rows": trained}) + about_table
    return _saved(predictor, layout, output, summary, figures)


def calibrate(
    data: Input, roles: Roles, recipe: Recipe, output: Path | str, *, figures: bool = False
) -> Summary:
    """Calibrate another model's output, and save."""
    table = LabelledTable(data, roles)
    ways: dict[type, Callable[[LabelledTable, Any], _Calibrated]] = {
        ClassifierRecipe: _classes,
        RegressorRecipe: _numbers,
        MultilabelRecipe: _labels,
    }
    predictor, columns, has_outcome = ways[type(recipe)](table, recipe)
    rows = int(has_outcome.sum())
    opening = (
        f"Read {rows:,} labelled rows from {table.name}, with the model's output in "
        f"{listing(columns)}."
    )
    summary = Summary([opening], {"rows": rows}) + unlabelled(len(has_outcome) - rows)
    return _saved(predictor, table.layout(Schema.numbers(columns)), output, summary, figures)


def _read(
    table: LabelledTable, columns: Sequence[str], rows: Bools, check: Callable[[Array], Any]
) -> Any:
    numbers = table.data.parse(Schema.numbers(columns), table.chunk).values
    return checked_in(table.chunk, check, numbers[rows], np.flatnonzero(rows))


def _classes(table: LabelledTable, recipe: ClassifierRecipe) -> _Calibrated:
    outcomes, has_outcome = table.class_labels()
    present = sorted(outcomes.unique().to_pylist())
    columns = model_columns.of_classes(table, present)
    classes = tuple(dict.fromkeys([*columns.values(), *present]))
    proba = _read(table, list(columns), has_outcome, probabilities)
    labels, by_row = encode(outcomes, classes, "y")[0], table.groups_and_strata(has_outcome)
    return (
        fit_to_probabilities(proba, labels, classes, recipe, **by_row),
        list(columns),
        has_outcome,
    )


def _numbers(table: LabelledTable, recipe: RegressorRecipe) -> _Calibrated:
    (y, has_outcome), columns = table.numbers(), model_columns.of_forecast(table)
    by_row = table.groups_and_strata(has_outcome)

    def as_forecast(numbers: Array) -> Any:
        parts = dict(zip(columns.values(), numbers.T, strict=True))
        return Forecast.read(*(parts.get(name) for name in model_columns.FORECAST_PARTS))

    forecast = _read(table, list(columns), has_outcome, as_forecast)
    return fit_to_forecasts(forecast, y, recipe, **by_row), list(columns), has_outcome


def _labels(table: LabelledTable, recipe: MultilabelRecipe) -> _Calibrated:
    require(
        not (table.groups or table.strata),
        "--task multilabel takes neither --groups nor --strata. Keep one row of each group, or "
        "calibrate each stratum's rows on their own.",
    )
    lists = LabelLists(table.chunk, table.target)
    columns = model_columns.of_labels(table, lists.labels(table.candidates))
    names = tuple(columns.values())
    truth, has_outcome = lists.matrix(names)
    proba = _read(table, list(columns), has_outcome, lambda own: label_probabilities(own, names))
    return fit_to_labels(proba, truth, names, recipe), list(columns), has_outcome


def _saved(
    predictor: Any, layout: Layout, output: Path | str, opening: Summary, figures: bool
) -> Summary:
    description = task_for(predictor, Request(figures=figures)).describe()
    write_file(output, Stored(predictor, layout))
    return opening + description + Summary([f"Saved {Path(output).name}."], {"output": str(output)})
