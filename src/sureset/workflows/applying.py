"""Running a saved model over a table of any size: predict, evaluate and info."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sureset.display import Table
from sureset.errors import listing, require
from sureset.estimators.predictor import Predictor
from sureset.evaluation.outcomes import sampling
from sureset.models.base import Progress, no_progress
from sureset.store.files import read_file
from sureset.tables.layout import Input
from sureset.tables.reading import TableSource
from sureset.tables.writing import table_writer
from sureset.workflows.checking import by_stratum, for_whole_batch, training_rows
from sureset.workflows.job import Job
from sureset.workflows.revising import waiting
from sureset.workflows.summary import Summary
from sureset.workflows.tasks.task import Request, Tally, add_tallies, task_for
from sureset.workflows.wording import unlabelled

_MOST_COLUMNS = 6

Runner = Callable[[Job, str, TableSource], Iterator[tuple[Any, Tally]]]
"""Applies the job's method of that name to every chunk, and yields the results in order."""


def run_here(job: Job, method: str, source: TableSource) -> Iterator[tuple[Any, Tally]]:
    return map(getattr(job, method), source.chunks(job.chunk_rows))


def predict(
    model: Path | str,
    data: Input,
    output: Path | str,
    request: Request,
    *,
    run: Runner = run_here,
    on_progress: Progress = no_progress,
) -> Summary:
    """Write one row for each input row, in order. A broken batch writes nothing."""
    job, total = Job(model, data, request), Tally()
    with table_writer(output, inputs=[model, data.path]) as writer, waiting() as held:
        source = job.open()
        for table, tally in run(job, "answer", source):
            held.write(table)
            total = add_tallies(total, tally)
            on_progress("Predicting", total["rows"], source.rows)
        about_input = job.input_summary(total, stop_if_broken=not request.allow_drift)
        total, revision = job.task.reconsidered(total)
        for table in held.revised(revision):
            writer.write(table)
        answers = job.task.summarise(total)
    where = "standard output" if str(output) == "-" else output
    facts = {"rows": total["rows"], "output": str(output)}
    closing = [f"Wrote {total['rows']:,} rows to {where}."]
    if job.task.predictor.policy and total["rows"]:
        closing.append("Act on a row that has a decision, and give the others to a person.")
    promised = job.task.promised(total["rows"] and not total.get("uncovered"))
    return Summary(facts=facts, closing=closing) + promised + answers + about_input


def evaluate(
    model: Path | str,
    data: Input,
    request: Request,
    *,
    run: Runner = run_here,
    on_progress: Progress = no_progress,
) -> Summary:
    """Check the model's promises against the rows that have a label."""
    job, total = Job(model, data, request), Tally()
    source = job.open(labelled=True)
    for _, tally in run(job, "check", source):
        total = add_tallies(total, tally)
        on_progress("Evaluating", total["rows"], source.rows)
    require(
        total["labelled"],
        f"No row of {source.name} has a value in {job.layout.target!r}. Give labelled rows.",
    )
    about_input = job.input_summary(total, stop_if_broken=False)
    counts = total.pop("seen", None)
    total, about_audit = for_whole_batch(total, request.audit, job.task.usually_accepted)
    found = job.task.judge(total) + by_stratum(total, request.strata) + about_audit
    if not found.facts.get("looks_like_training_rows"):
        found += training_rows(job.task.predictor.seen, counts)
    left_out = unlabelled(total["rows"] - total["labelled"])
    if sampling(total["layers"].sum()):  # other rows stand for them, as the summary has said
        left_out = Summary(facts=left_out.facts)
    return found + left_out + about_input


def info(model: Path | str, request: Request) -> Summary:
    """What a file holds and what it promises."""
    task = task_for(read_file(model), request)
    predictor, layout = task.predictor, task.predictor.layout
    schema = predictor.guard.schema if predictor.guard else layout and layout.schema
    reads = schema.names if schema else task.input_names
    facts: dict[str, Any] = {
        "task": predictor.recipe.task,
        "model": predictor.description,
        "trees": predictor.recipe.trees
        * len(predictor.models)
        * (predictor.recipe.model == "forest"),
        "columns": reads,
        "target": layout and layout.target,
        "ids": layout.ids if layout else (),
        "strata": layout and layout.strata,
    }
    lines = [
        ("task", facts["task"]),
        ("model", predictor.description),
        ("columns", listing(reads, most=4)),
        *((role, repr(facts[role])) for role in ("target", "strata") if facts[role]),
        *([("ids", listing(facts["ids"]))] if facts["ids"] else []),
    ]
    opening = Summary([Table("", ("file", str(model)), lines)], facts)
    opening += Summary(notes=[_contents(predictor, reads)])
    if predictor.guard:
        read_as = {column.name: column.describe() for column in predictor.guard.schema.columns}
        listed = Table("How each column is read", ("column", "read as"), list(read_as.items()))
        opening += Summary([listed], {"read_as": read_as})
    return opening + task.description()


def _contents(predictor: Predictor, reads: Sequence[str]) -> str:
    """The model and its columns in a few lines. The details have a line for each column."""
    layout, columns = predictor.layout, predictor.guard.schema.columns if predictor.guard else ()
    target = f" for {layout.target!r}" if layout and layout.target else ""
    read = "; ".join(f"{one.name!r} as {one.describe()}" for one in columns[:_MOST_COLUMNS])
    more = f"; and {len(columns) - _MOST_COLUMNS:,} more" * (len(columns) > _MOST_COLUMNS)
    return f"The model{target} is {predictor.description}. It reads {read or listing(reads)}{more}."
