"""`info`: what a model file holds and promises."""

from collections.abc import Sequence
from pathlib import Path

from sureset._base.display import Table
from sureset._base.errors import listing
from sureset.data.layout import Layout
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, task_for
from sureset.pipeline.predictor import Predictor
from sureset.store.files import read_file

_MOST_COLUMNS = 6


def info(model: Path | str, request: Request) -> Summary:
    """What a file holds and what it promises."""
    task = task_for(read_file(model), request)
    predictor, layout = task.predictor, task.predictor.layout or Layout()
    schema = predictor.guard.schema if predictor.guard else layout.schema
    reads = schema.names if schema else task.input_names
    recipe = predictor.recipe
    roles = {"target": layout.target, "strata": layout.strata}
    facts = {
        "task": recipe.task,
        "model": predictor.description,
        "trees": recipe.trees * len(predictor.models) if recipe.model == "forest" else 0,
        "columns": reads,
        "target": layout.target,
        "ids": layout.ids,
        "strata": layout.strata,
    }
    lines = [
        ("task", recipe.task),
        ("model", predictor.description),
        ("columns", listing(reads, most=4)),
        *((role, repr(name)) for role, name in roles.items() if name),
        *([("ids", listing(layout.ids))] if layout.ids else []),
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
    read = [f"{column.name!r} as {column.describe()}" for column in columns[:_MOST_COLUMNS]]
    if len(columns) > _MOST_COLUMNS:
        read.append(f"and {len(columns) - _MOST_COLUMNS:,} more")
    described = "; ".join(read) or listing(reads)
    made = f", and it was fitted at {predictor.history[0].time}" if predictor.history else ""
    return (
        f"The model{target} is {predictor.description}. Its id is {predictor.id}{made}. "
        f"It reads {described}."
    )
