"""`predict --queue`: the rows for people, with the audit first and nothing to copy in it."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.display import amount
from sureset._base.errors import require
from sureset.certification.standing import parts_of
from sureset.data.formats.chunks import Chunk
from sureset.data.schema.cells import flat
from sureset.jobs.job import Job
from sureset.jobs.summary import Summary
from sureset.pipeline.answering import Answers

USUAL_AUDIT = 0.05
_HINTS = ("top", "prediction", "low", "high", "reason", "confidence", "shortlist", "because")

QueuePart = tuple[pa.Table, pa.Table, pa.Array]
"""A chunk's rows for people, their hints, and their draws, which are null outside the audit."""


def queue_part(job: Job, chunk: Chunk, answers: Answers, written: pa.Table) -> QueuePart:
    """`written` has the ids and the answers of all the chunk's rows."""
    decisions, ids = answers.decisions, job.layout.ids
    assert decisions is not None
    require(ids, "People's labels are matched to rows by id. Name the id column with --id.")
    rows, draws = decisions.queue, parts_of(decisions)[0]._draws
    assert draws is not None
    is_blind = decisions.for_audit[rows]
    shown = pa.array(rows, mask=is_blind)
    # Another model's output gives the answer away as surely as ours would.
    outputs = set(chunk.find(job.schema.names) if job.predictor.reads_output else ())
    names = list(dict.fromkeys([*ids, *chunk.table.column_names]))
    own = [flat(chunk.table[name]).take(shown if name in outputs else rows) for name in names]
    hints = [
        name
        for name in written.column_names[len(ids) :]
        if name in _HINTS or name.startswith("decision_")
    ]
    return (
        pa.table(own, names),
        written.select(hints).take(shown),
        pa.array(draws[rows], mask=~is_blind),
    )


def write_audit_queue(job: Job, path: Path, parts: Sequence[QueuePart]) -> Summary:
    from sureset.jobs.queue.sheet import write_queue

    tables, hint_tables, draws = zip(*parts, strict=True)
    drawn = pa.concat_arrays(draws)
    order = pc.sort_indices(drawn)  # stable, and with the nulls last
    rows, hints = (
        pa.concat_tables(some, promote_options="permissive").take(order)
        for some in (tables, hint_tables)
    )
    predictor, audited = job.predictor, len(drawn) - drawn.null_count
    target = (predictor.layout and predictor.layout.target) or "outcome"
    is_of_classes = predictor.recipe.task == "classification"
    write_queue(
        path,
        rows,
        target,
        inputs=job.files,
        classes=job.task.input_names if is_of_classes else (),
        hints={name: flat(hints[name]) for name in hints.column_names},
    )
    closing = (
        f"Wrote {amount(len(rows))} for people to {path}, who fill in {target!r} from the top."
    )
    if audited:
        closing += (
            f" The first {audited:,} are the audit: they show no answer, and none may be skipped."
        )
    facts = {"queue": str(path), "queue_rows": len(rows), "audit_rows": audited}
    return Summary(facts=facts, closing=[closing])
