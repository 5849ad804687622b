"""`review`: take in what people have said, and write the next queue or the finished table."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from sureset._base.display import Table, amount
from sureset._base.errors import require, warn
from sureset.data.formats.writing import require_writable, table_writer
from sureset.jobs.queue.folder import ReviewFolder, file_digest, folder_beside, opened
from sureset.jobs.queue.returned import read_queue, ticket_column
from sureset.jobs.queue.sheet import require_closed, write_queue
from sureset.jobs.queue.table import SOURCE, ReviewTable
from sureset.jobs.summary import Summary
from sureset.review.labels import CANT_TELL
from sureset.review.progress import sample_caveats
from sureset.review.review import Review

_MOST_LABELS = 50


def queue_beside(output: Path) -> Path:
    suffix = ".xlsx" if output.suffix.lower() == ".xlsx" else ".csv"
    return output.with_name(f"{folder_beside(output).stem}-queue{suffix}")


def review(
    table: ReviewTable,
    output: Path,
    queue: Path,
    *,
    new_classes: Sequence[str] = (),
    ask: Callable[[ReviewFolder], object] | None = None,
) -> Summary:
    """One run. `ask` gets more answers than the queue holds, as the page does."""
    require(
        not (new_classes and "classes" in table.limits),
        "--classes lists the only labels that people may give, so --new-class can't add one. "
        "Leave it out, and correct the answer in the queue.",
    )
    require_writable(output, inputs=[table.data.path, table.roles.using])
    if not queue.exists():
        require_writable(queue, inputs=[])
    with opened(folder_beside(output), table) as folder:
        taken, listed = _take_in(folder, queue, new_classes)
        if ask is not None and not folder.review.done:
            ask(folder)
            more, listed = _take_in(folder, queue, new_classes)
            taken += more
        state = folder.review
        _keep_earlier_output(folder, output)
        summary = Summary(
            state._blocks(),
            {"done": state.done, "taken_in": taken, "progress": state.progress},
            headline=[f"Took the answers of {amount(taken)} from {queue}."] if taken else [],
        )
        if state.done:
            return summary + _finish(folder, output)
        return summary + _ask_by_file(folder, queue, listed)


def _take_in(folder: ReviewFolder, queue: Path, new_classes: Sequence[str]) -> tuple[int, set[int]]:
    """How many of the queue's answers are new, and which rows it lists."""
    taken, listed, read = 0, set[int](), None
    folder.advance()
    # Choosing a round can take a while, in which someone may save the queue again.
    while queue.is_file() and read != (read := file_digest(queue)):
        returned = read_queue(queue, folder.table, folder.review, new_classes)
        before, listed = folder.taken_from_queue, returned.rows
        if new := {r: label for r, label in returned.answers.items() if before.get(r) != label}:
            folder.record(new, "queue")
            folder.advance()
            taken += len(new)
    return taken, listed


def _ask_by_file(folder: ReviewFolder, queue: Path, listed: set[int]) -> Summary:
    """A queue that still lists every waiting row stays as people have it."""
    table, state = folder.table, folder.review
    rows, how = state.pending, f"column {table.target!r}, with {CANT_TELL} where nobody can tell"
    if listed.issuperset(rows.tolist()):
        closing = f"{queue} still has {amount(len(rows))} to answer. Fill in its {how}."
    else:
        if queue.is_file():
            require_closed(queue)
            folder.set_aside(queue)
        shown = table.chunk.table.select([*table.ids, *table.own]).take(rows)
        hints = {ticket_column(table): pa.array(table.tickets(rows))}
        likely = [", ".join(map(str, labels)) for labels in state.shortlist(rows)]
        if any(likely):
            hints["shortlist"] = pa.array(likely)
        write_queue(
            queue, shown, table.target, inputs=[], classes=table.choices(state), hints=hints
        )
        closing = f"Wrote {amount(len(rows))} to {queue}. Fill in its {how}."
    return Summary(
        facts={"queue": str(queue), "pending": len(rows)},
        headline=[state.progress._headline()],
        closing=[closing, "Then run the same command again."],
    )


def _keep_earlier_output(folder: ReviewFolder, output: Path) -> None:
    """It may hold people's edits since, or labels that a correction has left unverified."""
    written = folder.review.notes.get(output.name)
    if written and output.is_file() and (written != file_digest(output) or not folder.review.done):
        require_closed(output)
        warn(f"The earlier {output} is now {folder.set_aside(output)}.")


def _finish(folder: ReviewFolder, output: Path) -> Summary:
    table, state = folder.table, folder.review
    labels, rows = _label_column(state), table.chunk.table
    sources = pa.array(state.source.tolist(), pa.string())
    ids = [rows[name] for name in table.ids]
    with table_writer(output, inputs=[]) as writer:
        writer.write(pa.table([*ids, labels, sources], [*table.ids, table.target, SOURCE]))
    state.notes[output.name] = file_digest(output) if output.is_file() else ""
    folder.advance()
    summary = Summary(
        [] if state.is_regression else [_by_label(labels, sources)],
        facts={"output": str(output), "statement": state.statement},
        figures=[state] if state.confidence is not None else [],
        headline=[state.statement, state.progress._headline()],
        closing=[f"Wrote all {table.rows:,} rows to {output}."],
    )
    if unknown := state.progress.cant_tell:
        blank = f"The label is blank in {amount(unknown)}, where people could not tell."
        summary += Summary(notes=[blank])
    if fair := int(np.count_nonzero(state.fair)):
        sample = folder.path / "fair-sample.csv"
        whole = rows.select([name for name in table.plain if name != table.target])
        with table_writer(sample, inputs=[]) as writer:
            writer.write(whole.append_column(table.target, labels).filter(pa.array(state.fair)))
        note = (
            f"{sample} has the {fair:,} reviewed rows that are a fair sample of the table. Give "
            "that, and not the finished table, to evaluate, recalibrate or fit."
        )
        summary += Summary([note, *sample_caveats(state._state)], {"fair_sample": str(sample)})
    return summary


def _by_label(labels: pa.Array, sources: pa.Array) -> Table:
    pairs = Counter(zip(labels.to_pylist(), sources.to_pylist(), strict=True))
    totals = Counter(labels.drop_null().to_pylist()).most_common(_MOST_LABELS)
    lines = [
        [name, f"{n:,}", f"{pairs[name, 'person']:,}", f"{pairs[name, 'model']:,}"]
        for name, n in totals
    ]
    title = "The commonest labels" if len(lines) == _MOST_LABELS else "The labels"
    return Table(title, ["label", "rows", "from people", "from the model"], lines)


def _label_column(state: Review) -> pa.Array:
    labels = state.labels.tolist()
    if state.is_regression:
        return pa.array(labels, pa.float64(), from_pandas=True)
    return pa.array([None if label is None else str(label) for label in labels], pa.string())
