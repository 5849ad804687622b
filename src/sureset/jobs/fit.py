"""From a labelled table to a model file: `fit`, and `calibrate` for another model's output."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sureset._base.errors import SuresetWarning, listing, require
from sureset.data.layout import Input
from sureset.jobs.labelled import LabelledTable, Roles
from sureset.jobs.model_columns import output_columns
from sureset.jobs.rows import checked_in, checked_output
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, task_for
from sureset.jobs.wording import id_clash, table_read, unlabelled
from sureset.models.base import Progress, no_progress
from sureset.models.own import ReadyMadeLearner, built_in_name, learner_for
from sureset.pipeline.answering import AnswerOptions
from sureset.pipeline.fitting import fit as fitting
from sureset.pipeline.fitting.calibrator import Calibrator, calibrator_for
from sureset.pipeline.fitting.labelled import LabelledRows
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe
from sureset.store.files import write_file


def fit(
    data: Input,
    roles: Roles,
    recipe: Recipe,
    output: Path | str,
    *,
    figures: bool = False,
    on_progress: Progress = no_progress,
) -> Summary:
    """Train a built-in model, tune, calibrate and save."""
    model = built_in_name(recipe.model, recipe.method)
    table, calibrator = _opened(data, roles, replace(recipe, model=model))
    learner = learner_for(model, calibrator.needs)
    known = table.outcomes(calibrator.recipe.task)
    X, about_table = table.features(known, reads_prose=learner.reads_prose)
    rows = table.labelled_rows(calibrator, learner, X, known)
    predictor = fitting.fit(calibrator, rows, on_progress)
    _require_free_ids(table.ids, predictor, rows)
    assert predictor.guard is not None
    trained = predictor.guard.training.rows
    opening = (
        f"{table_read(len(X), X.width, table.name)}, and "
        f"trained {predictor.description} on {trained:,} of them."
    )
    summary = about_table + Summary(
        facts={"rows": len(X), "training_rows": trained}, notes=[opening]
    )
    return saved(replace(predictor, layout=table.layout()), output, summary, figures)


def calibrate(
    data: Input, roles: Roles, recipe: Recipe, output: Path | str, *, figures: bool = False
) -> Summary:
    """Calibrate another model's output, and save."""
    table, calibrator = _opened(data, roles, recipe)
    task = calibrator.recipe.task
    columns = output_columns(table, task)
    known, schema = columns.known, table.number_schema(columns.names)
    numbers = data.parse(schema, table.chunk).values[known.rows]
    check = partial(checked_output, task, columns.model, known.classes or (), table.logits)
    numbers = checked_in(table.chunk, check, numbers, np.flatnonzero(known.rows))
    rows = table.labelled_rows(
        calibrator, ReadyMadeLearner(columns.model), numbers, known, columns.names
    )
    predictor = fitting.fit(calibrator, rows)
    _require_free_ids(table.ids, predictor, rows)
    opening = (
        f"Read {len(rows):,} labelled rows from {table.name}, with the model's output in "
        f"{listing(columns.names)}."
    )
    summary = Summary(facts={"rows": len(rows)}, notes=[opening])
    summary += unlabelled(len(known.rows) - len(rows))
    return saved(replace(predictor, layout=table.layout(schema)), output, summary, figures)


def _opened(data: Input, roles: Roles, recipe: Recipe) -> tuple[LabelledTable, Calibrator]:
    """The table, and the task that its targets call for. Bad settings fail before it is read."""
    calibrator, table = calibrator_for(recipe), LabelledTable(data, roles)
    if len(table.targets) == 1:
        return table, calibrator
    require(
        recipe.task in ("regression", "joint"),
        "Several targets are for --task regression. For several labels to a row, list them in "
        "one column and use --task multilabel.",
    )
    return table, calibrator_for(replace(recipe, task="joint"))


def _require_free_ids(ids: tuple[str, ...], predictor: Predictor, table: LabelledRows) -> None:
    """Answer one row, to see which columns `predict` will write beside the ids."""
    if not ids:
        return
    first = np.arange(1)
    with warnings.catch_warnings(action="ignore", category=SuresetWarning):
        batch = predictor.read(table.features(first), table.context(first))
        written = predictor.answer(batch, AnswerOptions()).columns()
    for name in ids:
        require(name not in written, id_clash(name))


def saved(predictor: Predictor, output: Path | str, opening: Summary, figures: bool) -> Summary:
    summary = opening + task_for(predictor, Request(figures=figures)).description()
    write_file(output, predictor)
    name = Path(output).name
    closing = f"Saved {name}. For new rows, run: sureset predict {name} NEW -o FILE."
    return summary + Summary(facts={"output": str(output)}, closing=[closing])
