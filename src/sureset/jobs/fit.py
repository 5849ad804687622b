"""From a labelled table to a model file: `fit`, and `calibrate` for another model's output."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sureset._base.display import amount
from sureset._base.errors import SuresetWarning, listing, require
from sureset._base.inputs import Bools
from sureset.data.formats.grid import STORED_CELLS
from sureset.data.layout import Input
from sureset.data.schema.schema import ParsedFeatures
from sureset.evaluation.fairness import ChosenLabels
from sureset.jobs.job import Job
from sureset.jobs.labelled import LabelledTable, Roles
from sureset.jobs.model_columns import output_columns
from sureset.jobs.rows import checked_in, checked_output, stated_draws
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, task_for
from sureset.jobs.wording import id_clash, table_read, unlabelled
from sureset.models.base import Progress, no_progress
from sureset.models.own import ReadyMadeLearner, built_in_name, learner_for
from sureset.pipeline.answering import AnswerOptions
from sureset.pipeline.fitting import fit as fitting
from sureset.pipeline.fitting.calibrator import Calibrator, calibrator_for
from sureset.pipeline.fitting.chosen import PartlyLabelled, chosen_by, fair_rows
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
    previous: Predictor | Path | None = None,
) -> Summary:
    """Train a built-in model, tune, calibrate and save. `previous` chose which rows got labels."""
    model = built_in_name(recipe.model, recipe.method)
    table, calibrator = _opened(data, roles, replace(recipe, model=model))
    learner = learner_for(model, calibrator.needs)
    known = table.outcomes(calibrator.recipe.task)
    fair = _fair_rows(table, known.rows, previous)
    X, about_table = table.features(known, reads_prose=learner.reads_prose)
    rows = table.labelled_rows(calibrator, learner, X, known)
    partly = None
    if fair is not None or not known.rows.all():
        assert isinstance(X, ParsedFeatures)
        partly = PartlyLabelled(data.parse(X.schema, table.chunk), known.rows, rows, fair)
    predictor = fitting.fit(calibrator, partly.sample if partly else rows, on_progress, partly)
    _require_free_ids(table.ids, predictor, rows)
    assert predictor.guard is not None
    trained = predictor.guard.training.rows
    if fair is not None:  # the guard has read the rows without a label too
        trained -= len(known.rows) - len(rows)
        about_table += _about_sample(fair)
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
    every, fair = data.parse(schema, table.chunk).values, _fair_rows(table, known.rows, None)
    numbers = every[known.rows]
    check = partial(checked_output, task, columns.model, known.classes or (), table.logits)
    numbers = checked_in(table.chunk, check, numbers, np.flatnonzero(known.rows))
    rows = table.labelled_rows(
        calibrator, ReadyMadeLearner(columns.model), numbers, known, columns.names
    )
    partly = None
    if fair is not None or not known.rows.all():
        kept = known.rows | ~np.isnan(every).any(axis=1)  # a row with no label needs no output
        every = checked_in(table.chunk, check, every[kept], np.flatnonzero(kept))
        partly = PartlyLabelled(every, known.rows[kept], rows, None if fair is None else fair[kept])
    predictor = fitting.fit(calibrator, partly.sample if partly else rows, partly=partly)
    _require_free_ids(table.ids, predictor, rows)
    opening = (
        f"Read {amount(len(rows), 'labelled row')} from {table.name}, with the model's output in "
        f"{listing(columns.names)}."
    )
    summary = Summary(facts={"rows": len(rows)}, notes=[opening])
    summary += unlabelled(len(known.rows) - len(rows))
    return saved(replace(predictor, layout=table.layout(schema)), output, summary, figures)


def _fair_rows(
    table: LabelledTable, has_label: Bools, previous: Predictor | Path | None
) -> Bools | None:
    """The fair sample among the labelled rows, where a rule or the table's own draws show one."""
    draws, rows = stated_draws(table.chunk, table.data), len(has_label)
    if previous is not None:
        job = Job(previous, table.data, Request(ids=table.ids))
        source = job.open()
        # It must see the ids that it drew its audit by.
        chunk = source.read() if STORED_CELLS.items() <= job.layout.stated.items() else table.chunk
        chosen = chosen_by(
            job.predictor, job.read(chunk), has_label, draws, if_whole="leave out --previous"
        )
    elif draws is not None:
        chosen = ChosenLabels(np.zeros(rows, np.bool_), has_label, draws, np.empty((rows, 0)))
        if chosen.layers[0].is_by_chance:
            return None
    else:
        return None
    return None if has_label.all() else fair_rows(chosen)


def _about_sample(fair: Bools) -> Summary:
    note = (
        f"A rule chose which rows got labels, so the promises rest on the {fair.sum():,} that are "
        "a fair sample. A larger audit gives more such rows, and a rule that automates more."
    )
    return Summary(facts={"fair_rows": int(fair.sum())}, notes=[note])


def _opened(data: Input, roles: Roles, recipe: Recipe) -> tuple[LabelledTable, Calibrator]:
    """The table, and the task that its targets call for. Bad settings fail before it is read."""
    calibrator, table = calibrator_for(recipe), LabelledTable(data, roles)
    if len(table.targets) == 1:
        return table, calibrator
    require(
        recipe.task in ("regression", "joint"),
        "Several targets are for --task regression. For several labels to a row, list them in "
        "one column, as in news;sport, and use --task multilabel.",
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
    has_end = any(test.expires and not test.is_inferred for test in predictor.backtests)
    rows = "rows of the same period" if has_end else "new rows"
    closing = f"Saved {name}. For {rows}, run: sureset predict {name} DATA -o FILE."
    return summary + Summary(facts={"output": str(output)}, closing=[closing])
