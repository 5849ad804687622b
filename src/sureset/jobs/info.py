"""`info`: what a model file holds and promises."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sureset._base.display import Table
from sureset._base.errors import listing
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, task_for
from sureset.pipeline.predictor import Predictor
from sureset.store.files import read_file

_MOST_COLUMNS = 6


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
