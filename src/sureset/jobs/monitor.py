"""Feeding one more table, of rows or only of their outcomes, to a monitor that lives in a file."""

import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from filelock import FileLock

from sureset._base.display import amount
from sureset._base.errors import InputError, listing, require
from sureset._base.frames import Frame
from sureset._base.hashing import combined_hashes, row_hashes
from sureset._base.inputs import Array
from sureset.certification.decisions import Decisions
from sureset.conformal.regions import Regions
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.reading import TableSource
from sureset.data.formats.writing import table_writer
from sureset.data.layout import Input
from sureset.guard.counts import GuardCounts
from sureset.guard.findings import FEWEST_ROWS
from sureset.jobs.counts import InputCounts
from sureset.jobs.job import Job
from sureset.jobs.rows import named_rows, spelled_id, stated_draws
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request
from sureset.models.base import Progress, no_progress
from sureset.monitoring.monitor import Monitor
from sureset.monitoring.state import MonitorState
from sureset.monitoring.stream import AmbiguousId
from sureset.pipeline.predictor import Predictor
from sureset.store.files import read_file, write_file

_UNWRITTEN = ("error", "confidence", "shortlist", "empty")
"""`--output` has the sets or intervals alone, without what `predict` says beside them."""

Recent = tuple[GuardCounts, ...]


def monitor(
    model: Predictor | Path,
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
    source = job.open(labelled=True if request.outcomes else None)
    # A table that lacks just a few of the model's columns is whole rows gone wrong.
    layout, lacking = job.layout, job.lacking(source)
    has_only_outcomes = layout.ids and layout.target and 2 * len(lacking) > len(job.schema.names)
    with _locked(state), ExitStack() as files:
        watcher, recent = _resumed(state, job, settings)
        before = watcher.totals
        if has_only_outcomes:
            require(not output, f"{source.name} has only outcomes, so leave out --output.")
            read, about_input = _take_outcomes(job, source, watcher, lacking), Summary()
        else:
            # Labels bring an adapting monitor's coverage back, however far the rows have drifted.
            is_steered = watcher.settings.adapt and layout.target
            counts, key = _surveyed(job, source, on_progress)
            read, must_stop = counts.rows, not (request.allow_drift or is_steered)
            counts = replace(counts, uncovered=0) if is_steered else counts
            about_input = job.input_summary(counts, stop_if_broken=must_stop)
            writer = output and files.enter_context(table_writer(output, inputs=job.files))
            for chunk in source.chunks(job.chunk_rows):
                try:
                    regions = _feed(watcher, job, chunk, key)
                except AmbiguousId as error:
                    raise error.named(spelled_id(chunk, job.layout.ids, error.row)) from None
                if writer:
                    writer.write(job.with_ids(chunk, _columns(regions)))
                on_progress("Monitoring", chunk.first_row + len(chunk.table), read)
            if counts.guard and read >= FEWEST_ROWS:
                recent = ()
            elif counts.guard and watcher.totals.rows > before.rows:
                # They are counted though they look broken, or mended rows could never clear that.
                recent = _with_rows(recent, counts.guard)
                counts = replace(counts, guard=sum(recent[1:], recent[0]))
                about_input = job.input_summary(counts, stop_if_broken=False)
        # The state goes first: if the output is then lost, feeding the rows again restores it.
        status = watcher.status()
        write_file(state, replace(watcher.state, columns=recent))

    new, labels = status.rows - before.rows, status.labelled - before.labelled
    closing = [
        f"Read {amount(read)}: {amount(new, 'is', 'are')} new, "
        f"and {amount(labels, 'brings', 'bring')} a new label."
    ]
    if corrected := status.corrected - before.corrected:
        closing.append(f"{corrected:,} correct an earlier label.")
    closing.append(f"Saved {state}" + (f", and wrote {output}." if output else "."))
    name = "MODEL" if isinstance(model, Predictor) else shlex.quote(str(model))
    command = f"sureset recalibrate {name} DATA -o NEW"
    answer = [status._headline(f"recalibrate on recent labelled rows ({command})")]
    return (
        Summary(
            status._details(),
            status.to_dict() | {"new_rows": new, "new_labels": labels, "state": str(state)},
            [status.history],
            headline=answer,
            alerts=[] if status.holds else answer,
            closing=closing,
        )
        + about_input
    )


def state_beside(model: Path) -> Path:
    """
    >>> state_beside(Path("loans.sureset")).name
    'loans.state'
    """
    return model.with_name(model.name.removesuffix(".sureset") + ".state")


@contextmanager
def _locked(state: Path) -> Iterator[None]:
    """One command at a time. The lock has a file of its own, since the state's gets replaced."""
    real = state.resolve()
    try:
        held = FileLock(real.with_name(f".{real.name}.lock")).acquire()
    except OSError as error:
        raise InputError(
            f"Cannot lock {state}: {error.strerror}. Give --state a folder that you may write to."
        ) from error
    with held:
        yield


def _resumed(state: Path, job: Job, settings: dict[str, Any]) -> tuple[Monitor, Recent]:
    calibration, policy = job.predictor.calibration, job.predictor.policy
    if not state.exists():
        return Monitor(calibration, policy=policy, **{"alpha": job.task.alpha, **settings}), ()
    saved = read_file(state)
    require(
        isinstance(saved, MonitorState),
        f"{state} is not a monitor's state. Give --state a new file name, to start one.",
    )
    for name, value in settings.items():
        option, started = f"--{name.replace('_', '-')}", getattr(saved.settings, name)
        how = f"with {option} {started}" if started else f"without {option}"
        require(
            started == value,
            f"{state} was started {how}. Leave that option out, or give --state a new file name.",
        )
    try:
        return Monitor.resume(saved, calibration, policy), saved.columns
    except InputError as error:
        raise InputError(f"Cannot use {state}. {error} --state names the file.") from None


def _with_rows(recent: Recent, rows: GuardCounts) -> Recent:
    """The block of rows that is filling, and the last that had enough to be judged."""
    if recent and recent[0].rows < FEWEST_ROWS:
        return rows + recent[0], *recent[1:]
    return rows, *recent[:1]


def _surveyed(job: Job, source: TableSource, on_progress: Progress) -> tuple[InputCounts, int]:
    """A first pass, for the guard's counts and for the key that the batch is known by."""
    total, key = None, 0
    for batch in map(job.read, source.chunks(job.chunk_rows)):
        counts, hashes = InputCounts.of(job.predictor, batch), batch.keys
        total = counts if total is None else total + counts
        if job.layout.ids:  # next month's table may have the very same ids
            hashes = combined_hashes(hashes, row_hashes(batch.content()))
        key = (key + int(hashes.sum())) % 2**64
        on_progress("Checking", total.rows, source.rows)
    assert total is not None, "Even an empty table has a chunk."
    return total, key


def _feed(watcher: Monitor, job: Job, chunk: Chunk, key: int) -> Regions | Decisions:
    """The monitor makes the regions itself, since labels may have steered their level."""
    batch, stated = job.read(chunk), stated_draws(chunk, job.data)
    output = job.predictor.ask(batch.X)
    batch = job.predictor.gated(batch, output)
    return watcher._update(
        output,
        replace(batch.context, ids=batch.keys) if job.layout.ids else batch.context,
        _outcomes(job, chunk) if job.layout.target else None,
        groups=job.group_hashes(chunk),
        eligible=batch.inspection.eligible if batch.inspection else None,
        batch_key=key,
        batch_start=chunk.first_row,
        draws=job.predictor.audit_draws(batch, job.request) if stated is None else stated,
    )


def _columns(regions: Regions | Decisions) -> Frame:
    if isinstance(regions, Decisions):
        raise InputError("This model gives no sets or intervals to write. Leave out --output.")
    return {name: column for name, column in regions._columns().items() if name not in _UNWRITTEN}


def _outcomes(job: Job, chunk: Chunk) -> Array | pa.Array:
    """With a gap for each row that has none."""
    known, has_outcome = job.outcomes(chunk)
    if isinstance(known, pa.Array):
        return known.take(pa.array(np.cumsum(has_outcome) - 1, mask=~has_outcome))
    outcomes = np.full((len(has_outcome), *known.shape[1:]), np.nan)
    outcomes[has_outcome] = known
    return outcomes


def _take_outcomes(job: Job, source: TableSource, watcher: Monitor, lacking: list[str]) -> int:
    """Give late labels by id, and say how many rows the table has."""
    read, given, lost = 0, 0, watcher.totals.lost_labels
    for chunk in source.chunks(job.chunk_rows):
        outcomes, read = _outcomes(job, chunk), read + len(chunk.table)
        try:
            given += watcher.label(
                named_rows(chunk, job.layout.ids)[0], outcomes, batch_start=chunk.first_row
            )
        except AmbiguousId as error:
            raise error.named(spelled_id(chunk, job.layout.ids, error.row)) from None
    require(
        given or watcher.totals.lost_labels == lost,
        f"{source.name} lacks the model's column {listing(lacking)}, so it was read as late "
        "outcomes, but this state has none of its ids. First monitor the whole rows. If you "
        "have, see that the ids are spelled as they were then: a spreadsheet drops leading zeros.",
    )
    return read
