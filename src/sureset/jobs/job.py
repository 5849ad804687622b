"""A saved model, set up to work through one table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import InputError, require, warn
from sureset._base.hashing import id_hashes
from sureset._base.inputs import Array, Bools
from sureset._base.labels import encode
from sureset._base.probabilities import BadRow
from sureset.data.formats import limits
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.labels import read_labels
from sureset.data.formats.reading import TableSource
from sureset.data.layout import Input, Layout, find_columns
from sureset.data.schema.schema import Schema
from sureset.jobs import wording
from sureset.jobs.checking import Known
from sureset.jobs.outcomes import LateOutcomes
from sureset.jobs.rows import Rows, read_filled, weights_in
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, Tally, task_for
from sureset.store.files import read_file

_CELLS_PER_CHUNK = 2_000_000


class Job:
    """It pickles, and its chunk methods keep nothing, so workers can each hold a copy."""

    def __init__(self, model: Path | str, data: Input, request: Request) -> None:
        self.task, self.data = task_for(read_file(model), request), data
        self.guard = self.task.predictor.guard
        layout = self.task.predictor.layout or Layout()
        schema = self.guard.schema if self.guard else layout.schema
        self.schema = schema or Schema.numbers(self.task.input_names)
        require(
            self.schema.named,
            "This model was fitted on an array, so its columns have no names to look for. "
            "Fit it on a data frame, or use it in Python.",
        )
        self.layout, self.groups = layout, request.groups
        self._late: LateOutcomes | None = None

    @property
    def chunk_rows(self) -> int:
        """Few enough that every class's numbers for a chunk take little memory."""
        width = len(self.task.input_names) * len(self.task.predictor.models)
        return max(min(limits.CHUNK_ROWS, _CELLS_PER_CHUNK // width), 1)

    def open(self, *, labelled: bool | None = False) -> TableSource:
        """Open the table, and settle its id and target columns. None takes a target if present."""
        request, layout = self.task.request, self.layout
        source = self.data.open(self.schema.names, layout.stated)
        ids = find_columns(source, request.ids, "--id")
        if layout.ids and not ids:
            ids = tuple(filter(None, (_if_present(source, name) for name in layout.ids)))
            if len(ids) < len(layout.ids):
                warn(f"{source.name} lacks an id column. Its rows are known by their order alone.")
                ids = ()
        target = request.target or layout.target
        if labelled or request.target:
            require(target, "Name the column of true labels with --target.")
            if request.outcomes:
                self._late = LateOutcomes(self.task, self.data, request.outcomes, ids, str(target))
            else:
                target = ",".join(find_columns(source, [str(target)], "--target"))
        else:
            target = _if_present(source, target) if target and labelled is None else None
        self.layout = replace(layout, ids=ids, target=target, strata=self._strata(source, labelled))
        self.layout = replace(self.layout, weights=self._weights(source))
        own_groups = layout.groups and _if_present(source, layout.groups)
        self.groups = source.find(request.groups, "--groups") if request.groups else own_groups
        return source

    def _strata(self, source: TableSource, is_evaluating: bool | None) -> str | None:
        """The column of the model's own strata. For `evaluate`, --strata may name any other."""
        given, own = self.task.request.strata, self.layout.strata
        if not self.task.stratum_names:
            require(is_evaluating or not given, "This model has no strata. Leave out --strata.")
            return None
        require(given or own, "This model is calibrated by stratum. Name the column with --strata.")
        return own if is_evaluating and own and _if_present(source, own) else given or own

    def _weights(self, source: TableSource) -> str | None:
        given = self.task.request.weights
        if not self.task.is_weighted:
            require(not given, "This model was calibrated without weights. Leave out --weights.")
            return None
        name = given or (self.layout.weights and _if_present(source, self.layout.weights))
        require(
            name, "This model is weighted. Name the column of each row's weight with --weights."
        )
        return source.find(str(name), "--weights")

    def lacking(self, source: TableSource) -> list[str]:
        """The columns that the model reads and the table doesn't have."""
        return [name for name in self.schema.names if not _if_present(source, name)]

    def rows(self, chunk: Chunk) -> Rows:
        layout, guard = self.layout, self.guard
        X: Any = self.data.parse(self.schema, chunk)
        if self.task.predictor.reads_output:
            X = checked_in(chunk, self.task.checked_input, X.values)
        names = self.task.stratum_names
        return Rows(
            chunk,
            X,
            layout.strata and read_filled(chunk, layout.strata, "--strata", names),
            self.task.predictor.inspected(X),
            layout.ids,
            lambda: guard.schema.read(X) if guard else X,
            weights_in(chunk, layout.weights, self.data) if layout.weights else None,
        )

    def answer(self, chunk: Chunk) -> tuple[pa.Table, Tally]:
        rows = self.rows(chunk)
        columns, tally = self.task.answer(rows)
        if "error" in columns and rows.inspection and self.guard:
            # An estimate from the calibration rows says nothing of a row that time has left behind.
            is_expired = rows.inspection.reason_codes >= len(self.guard.reasons)
            if is_expired.any():
                columns["error"] = pc.if_else(pa.array(is_expired), None, columns["error"])
        return self.with_ids(chunk, columns), tally | self.counted(rows)

    def with_ids(self, chunk: Chunk, columns: dict[str, pa.Array]) -> pa.Table:
        ids = chunk.table.select(self.layout.ids)
        return pa.table([*ids.columns, *columns.values()], [*self.layout.ids, *columns])

    def outcomes(self, chunk: Chunk) -> tuple[Any, Bools]:
        """The outcomes of the rows that have one, here or in --outcomes, and which those are."""
        if self._late:
            return self._late.of(chunk)
        return self.task.outcomes(chunk, str(self.layout.target), self.data)

    def group_hashes(self, chunk: Chunk) -> Array | None:
        return id_hashes(_as_text(chunk, self.groups)) if self.groups else None

    def check(self, chunk: Chunk) -> tuple[None, Tally]:
        rows = self.rows(chunk)
        task, by = self.task, self.task.request.strata
        y, has_outcome = self.outcomes(chunk)
        known = Known(
            y,
            has_outcome,
            self.group_hashes(chunk),
            _as_text(chunk, by) if by else None,
            task.audit_draws(rows) if task.predictor.policy and self.layout.ids else None,
        )
        tally = task.check(rows, known)
        if self.guard:
            tally["seen"] = task.predictor.count_training_rows(rows.X.take(has_outcome))
        return None, tally | self.counted(rows) | {"labelled": int(has_outcome.sum())}

    def counted(self, rows: Rows) -> Tally:
        tally: Tally = {"rows": len(rows)}
        if rows.inspection and self.guard:
            faults = rows.inspection.reason_codes[~rows.inspection.eligible]
            tally["guard"] = rows.inspection.tally
            tally["odd"] = np.bincount(faults, minlength=len(self.task.predictor.reasons))
            tally["uncovered"] = self.task.predictor.uncovered(rows.X)
        if rows.strata is not None:
            codes, _ = encode(rows.strata, self.task.stratum_names, "strata")
            tally["unseen_strata"] = int(np.count_nonzero(codes < 0))
        return tally

    def input_summary(self, tally: Tally, *, stop_if_broken: bool) -> Summary:
        """What there is to say about the rows themselves, whatever the answers."""
        summary = Summary()
        if unseen := tally.get("unseen_strata"):
            note = f"{unseen:,} rows are in a stratum that calibration never saw."
            summary = Summary(facts={"unseen_stratum_rows": unseen}, notes=[note])
        if not self.guard:
            return summary
        if uncovered := tally["uncovered"]:
            note = self.task.predictor.disclaimer(uncovered)
            summary += Summary(
                [note], {"uncovered_rows": uncovered, "guarantee": note}, alerts=[note]
            )
        report = self.guard.judge(tally["guard"])
        if stop_if_broken:
            report.raise_if_broken()
        shown = report.blocks() if report.broken or report.drifted else []
        summary += wording.odd_rows(
            self.task.predictor.reasons, tally["odd"], self.task.predictor.policy
        )
        said = [" ".join(map(str, shown[:3]))] if shown else []
        first, later = (said, []) if report.broken else ([], said)
        return summary + Summary(shown[3:], {"drift": report}, alerts=first, notes=later)


Runner = Callable[[Job, str, TableSource], Iterator[tuple[Any, Tally]]]
"""Applies the job's method of that name to every chunk, and yields the results in order."""


def run_here(job: Job, method: str, source: TableSource) -> Iterator[tuple[Any, Tally]]:
    return map(getattr(job, method), source.chunks(job.chunk_rows))


def checked_in(chunk: Chunk, check: Any, numbers: Any, kept: Any = None) -> Any:
    """Check another model's numbers, naming the line of the file where they fail."""
    try:
        return check(numbers)
    except BadRow as error:
        row = error.row if kept is None else kept[error.row]
        raise InputError(f"In {chunk.place(row)}, {error.cause}") from None


def _as_text(chunk: Chunk, name: str) -> pa.Array:
    return read_labels(chunk, name).cast(pa.string()).fill_null("(blank)")


def _if_present(source: TableSource, name: str) -> str | None:
    try:
        return ",".join(find_columns(source, [name], "the column"))
    except InputError:
        return None
