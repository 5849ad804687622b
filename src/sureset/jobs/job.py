"""A model, set up to work through one table."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

import pyarrow as pa

from sureset._base.display import amount
from sureset._base.errors import InputError, require, warn
from sureset._base.frames import Frame, to_arrow
from sureset._base.hashing import id_hashes
from sureset._base.inputs import Array
from sureset.conformal.regions import RowContext
from sureset.data.formats import limits
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.reading import TableSource
from sureset.data.labels import read_labels
from sureset.data.layout import Input, Layout, find_columns
from sureset.data.schema.schema import Schema
from sureset.jobs import wording
from sureset.jobs.counts import InputCounts
from sureset.jobs.identity import identity
from sureset.jobs.rows import (
    LateOutcomes,
    Outcomes,
    checked_in,
    read_filled,
    read_ids,
    refuse_vast,
    weights_in,
)
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, task_for
from sureset.models.base import ModelInput
from sureset.models.blend.model import encoder_of
from sureset.pipeline.answering import Batch
from sureset.pipeline.predictor import Predictor
from sureset.store.files import read_file

_CELLS_PER_CHUNK = 2_000_000
ResultT = TypeVar("ResultT")


class Job:
    """It pickles, and its chunk methods keep nothing, so workers can each hold a copy."""

    def __init__(self, model: Predictor | Path | str, data: Input, request: Request) -> None:
        self.task = task_for(model if isinstance(model, Predictor) else read_file(model), request)
        self.predictor, self.data, self.request = self.task.predictor, data, request
        self.files = [None if isinstance(model, Predictor) else model, data.path]
        """What is read, and so must not be written over."""
        self.layout, self.groups = self.predictor.layout or Layout(), request.groups
        schema = self.predictor.guard.schema if self.predictor.guard else self.layout.schema
        self.schema = schema or Schema.numbers(self.task.input_names)
        require(
            self.schema.named,
            "This model was fitted on an array, so its columns have no names to look for. "
            "Fit it on a data frame, or use it in Python.",
        )
        self._late: LateOutcomes | None = None

    @property
    def chunk_rows(self) -> int:
        """Few enough that a chunk's probabilities and encoded texts take little memory."""
        width = len(self.task.input_names) * len(self.predictor.models)
        encoder = encoder_of(self.predictor.models)
        width += encoder.width if encoder else 0
        return max(min(limits.CHUNK_ROWS, _CELLS_PER_CHUNK // width), 1)

    def open(self, *, labelled: bool | None = False) -> TableSource:
        """Open the table, and settle the part of each column. None takes a target if present."""
        groups, usual = self.request.groups, self.layout.groups
        source = self.data.open(self.schema.names, self.layout.stated)
        ids = self._ids(source)
        self.layout = replace(
            self.layout,
            ids=ids,
            target=self._target(source, ids, labelled),
            strata=self._strata(source, labelled),
            weights=self._weights(source),
        )
        self.groups = source.find(groups, "--groups") if groups else _if_present(source, usual)
        return source

    def _ids(self, source: TableSource) -> tuple[str, ...]:
        if given := find_columns(source, self.request.ids, "--id"):
            return given
        ids = tuple(filter(None, (_if_present(source, name) for name in self.layout.ids)))
        if len(ids) == len(self.layout.ids):
            return ids
        warn(f"{source.name} lacks an id column. Its rows are known by their order alone.")
        return ()

    def _target(
        self, source: TableSource, ids: tuple[str, ...], labelled: bool | None
    ) -> str | None:
        request = self.request
        target = request.target or self.layout.target
        if not (labelled or request.target):
            return _if_present(source, target) if labelled is None else None
        if not target:
            raise InputError("Name the column of true labels with --target.")
        if not request.outcomes:
            return ",".join(find_columns(source, [target], "--target"))
        table = Input(request.outcomes, decimal=self.data.decimal)
        stated = self.layout.stated | self.data.stated
        usual = {name: stated[name] for name in stated.keys() - {"delimiter", "sheet"}}
        self._late = LateOutcomes(table, usual, ids, target, self.task.outcomes)
        return target

    def _strata(self, source: TableSource, is_evaluating: bool | None) -> str | None:
        """The column of the model's own strata. For `evaluate`, --strata may name any other."""
        given = self.request.strata and source.find(self.request.strata, "--strata")
        usual = self.layout.strata
        if not self.predictor.calibration.stratum_names:
            require(is_evaluating or not given, "This model has no strata. Leave out --strata.")
            return None
        require(
            given or usual, "This model is calibrated by stratum. Name the column with --strata."
        )
        return usual if is_evaluating and _if_present(source, usual) else given or usual

    def _weights(self, source: TableSource) -> str | None:
        given = self.request.weights
        if not self.task.is_weighted:
            require(not given, "This model was calibrated without weights. Leave out --weights.")
            return None
        name = given or _if_present(source, self.layout.weights)
        require(
            name, "This model is weighted. Name the column of each row's weight with --weights."
        )
        return source.find(str(name), "--weights")

    def lacking(self, source: TableSource) -> list[str]:
        """The columns that the model reads and the table doesn't have."""
        return [name for name in self.schema.names if not source.has(name)]

    def read(self, chunk: Chunk) -> Batch:
        """A chunk's rows, ready for the model."""
        layout, context = self.layout, RowContext()
        features = self.data.parse(self.schema, chunk)
        X: ModelInput = features
        if self.predictor.reads_output:
            X = checked_in(chunk, self.task.checked_input, features.values)
        else:
            refuse_vast(chunk, features)
        if layout.strata:
            names = self.predictor.calibration.stratum_names
            context.strata = read_filled(chunk, layout.strata, "--strata", names)
        if layout.weights:
            context.weights = weights_in(chunk, layout.weights, self.data)
        ids = partial(read_ids, chunk, layout.ids)
        return self.predictor.read(X, context, ids, chunk.first_row)

    def with_ids(self, chunk: Chunk, columns: Frame) -> pa.Table:
        """The table to write: the chunk's id columns, and then these."""
        ids = chunk.table.select(self.layout.ids)
        for name in self.layout.ids:
            require(name not in columns, wording.id_clash(name))
        return pa.table([*ids.columns, *to_arrow(columns).values()], [*self.layout.ids, *columns])

    def outcomes(self, chunk: Chunk) -> Outcomes:
        """From the target column, or from --outcomes."""
        if self._late:
            return self._late.of(chunk)
        return self.task.outcomes(chunk, str(self.layout.target), self.data)

    def group_hashes(self, chunk: Chunk) -> Array | None:
        return id_hashes(read_text(chunk, self.groups)) if self.groups else None

    def input_summary(self, counts: InputCounts, *, stop_if_broken: bool) -> Summary:
        """What there is to say about the model and the rows themselves, whatever the answers."""
        predictor, summary = self.predictor, identity(self.predictor)
        if unseen := counts.in_unseen_strata:
            note = (
                f"{amount(unseen, 'row is', 'rows are')} in a stratum that calibration never saw."
            )
            summary += Summary(facts={"unseen_stratum_rows": unseen}, notes=[note])
        if predictor.guard is None or counts.guard is None:
            return summary
        if counts.uncovered:
            note = predictor.disclaimer(counts.uncovered)
            facts = {"uncovered_rows": counts.uncovered, "guarantee": note}
            summary += Summary(facts=facts, alerts=[note])
        report = predictor.guard.judge(counts.guard)
        if stop_if_broken:
            report.raise_if_broken()
        summary += wording.odd_rows(predictor.reasons, counts.odd, predictor.policy is not None)
        if report.broken:
            summary += Summary(report._details(), alerts=[report._headline()])
        elif report.drifted:
            summary += Summary(report._details(), notes=[report._headline()])
        return summary + Summary(facts={"drift": report})


class Runner(Protocol):
    """Applies a function to every chunk of a job's table, and yields the results in order.

    The function must pickle, since it may run on other machines.
    """

    def __call__(
        self, work: Callable[[Chunk], ResultT], job: Job, source: TableSource, /
    ) -> Iterator[ResultT]: ...


def run_here(work: Callable[[Chunk], ResultT], job: Job, source: TableSource) -> Iterator[ResultT]:
    return map(work, source.chunks(job.chunk_rows))


def read_text(chunk: Chunk, name: str) -> pa.Array:
    """A column to group rows by, in which a blank is a value like any other."""
    return read_labels(chunk, name).cast(pa.string()).fill_null("(blank)")


def _if_present(source: TableSource, name: str | None) -> str | None:
    try:
        return ",".join(find_columns(source, [name], "the column")) if name else None
    except InputError:
        return None
