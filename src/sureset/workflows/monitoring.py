"""Feeding one more table to a monitor whose state lives in a file."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from sureset.errors import InputError, require
from sureset.models.base import Progress, no_progress
from sureset.monitoring.monitor import Monitor
from sureset.monitoring.state import MonitorState
from sureset.store.files import read_file, write_file
from sureset.tables.layout import Input
from sureset.tables.reading import TableSource
from sureset.tables.writing import table_writer
from sureset.workflows.job import Job
from sureset.workflows.rows import Rows
from sureset.workflows.summary import Summary
from sureset.workflows.tasks.classification import Classification
from sureset.workflows.tasks.task import Request, Tally, add_tallies


def monitor(
    model: Path,
    data: Input,
    state: Path,
    request: Request,
    settings: dict[str, Any],
    *,
    output: Path | None = None,
    on_progress: Progress = no_progress,
) -> Summary:
    """Update the state, whole or not at all. `settings` are those of `Monitor` that were given."""
    job = Job(model, data, request)
    task = job.task
    if not isinstance(task, Classification):
        raise InputError("monitor watches classification models. For others, use evaluate.")
    watcher, source = _resumed(state, task, settings), job.open(labelled=None)
    before = watcher.state.totals

    # A first pass finds what the batch is known by, and keeps a broken one out of the state.
    total, key = Tally(), 0
    for rows in _rows(job, source):
        total = add_tallies(total, job.counted(rows))
        key = (key + int(rows.ids.sum())) % 2**64
        on_progress("Checking", total["rows"], source.rows)
    about_input = job.input_summary(total, stop_if_broken=not request.allow_drift)

    with ExitStack() as closing:
        writer = output and closing.enter_context(table_writer(output, inputs=[model, data.path]))
        for rows in _rows(job, source):
            sets: Any = watcher.update(task.predictor.ask(rows.X), **_facts(job, task, rows, key))
            if writer:
                writer.write(job.with_ids(rows.chunk, task.set_columns(sets)))
            on_progress("Monitoring", rows.chunk.first_row + len(rows), total["rows"])
        status = watcher.status()
        write_file(state, watcher.state)
    new, labels = status.rows - before.rows, status.labelled - before.labelled
    opening = f"Read {total['rows']:,} rows: {new:,} are new, and {labels:,} bring a new label."
    facts = status.to_dict() | {"new_rows": new, "new_labels": labels}
    return Summary([opening, *status.blocks()], facts) + about_input


def _resumed(state: Path, task: Classification, settings: dict[str, Any]) -> Monitor:
    calibration = task.predictor.calibration
    if not state.exists():
        return Monitor(calibration, policy=task.policy, **{"alpha": task.alpha, **settings})
    saved = read_file(state)
    require(
        isinstance(saved, MonitorState),
        f"{state} is not a monitor's state. Give --state a new file name, to start one.",
    )
    for name, value in settings.items():
        require(
            getattr(saved.settings, name) == value,
            f"{state} was started with --{name.replace('_', '-')} {getattr(saved.settings, name)}. "
            "Leave that option out, or start a new state.",
        )
    return Monitor.resume(saved, calibration, task.policy)


def _rows(job: Job, source: TableSource) -> Iterator[Rows]:
    return map(job.rows, source.chunks(job.chunk_rows))


def _facts(job: Job, task: Classification, rows: Rows, key: int) -> dict[str, Any]:
    facts = task.predictor.with_features(rows.X, {"strata": rows.strata})
    if job.layout.ids:
        facts["row_ids"] = rows.ids
    else:
        facts |= {"batch_key": key, "batch_start": rows.chunk.first_row}
    if task.policy and rows.inspection:
        facts["eligible"] = rows.inspection.eligible
    if job.layout.target:
        labels, has_label = task.outcomes(rows.chunk, job.layout.target, job.data)
        facts["y"] = np.full(len(rows), None)
        facts["y"][has_label] = labels.to_numpy(zero_copy_only=False)
    return facts
