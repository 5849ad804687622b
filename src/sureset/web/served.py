"""A model as the service holds it: how it reads JSON rows and outcomes, and what it sends back."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path

import numpy as np
import pyarrow as pa

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.frames import to_numpy
from sureset.certification.tasks.answers import read_correct
from sureset.data.formats.chunks import Chunk, Origin, Span, match_columns
from sureset.data.formats.ledger import DRAW_COLUMN, ROW_COLUMN, Cell, as_cell_text
from sureset.data.layout import Input, Layout
from sureset.data.schema.column import BLANK, CATEGORY, CLOCK, DATE, NUMBER, PROSE
from sureset.evaluation.outcomes import refuse_slips
from sureset.jobs.job import Job
from sureset.jobs.tasks.task import Request
from sureset.jobs.wording import id_clash
from sureset.models.blend.model import encoder_of
from sureset.pipeline.answering import Answers
from sureset.pipeline.predictor import Predictor
from sureset.store.files import read_file
from sureset.web.ledger import Cells

ADDED = (ROW_COLUMN, "model_id", "hold")
"""What an answer has beside the columns of `predict`."""
_MOST_OTHER_COLUMNS, _LARGEST = 200, 1e308
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]|$)")
_REQUEST = "the request"
_EXAMPLES: Cells = {NUMBER: 1.0, DATE: "2025-01-31", CLOCK: "09:30", PROSE: "some words"}
_CATEGORY = "a category"


@dataclass(frozen=True, slots=True)
class SentRow:
    cells: Cells
    text: str
    sent_ids: dict[str, object]
    """As they were sent, to go back with the answer."""
    id: str
    key: bytes | None
    """With the id, what the row is known by if it is sent again. None if nothing would tell."""


class ServedModel:
    """Only this class knows the model's columns."""

    def __init__(self, path: Path, request: Request) -> None:
        self.predictor = predictor = Predictor.of(read_file(path))
        if encoder := encoder_of(predictor.models):
            encoder.opened()  # a missing one must stop the start, and not the first request
        layout = predictor.layout or Layout()
        self.job = job = Job(predictor, Input({}), request)
        features = job.schema.names
        self.ids = request.ids or layout.ids or (() if "id" in features else ("id",))
        strata, weights = request.strata or layout.strata, request.weights or layout.weights
        self.needed = tuple(dict.fromkeys(filter(None, (*features, strata, weights))))
        groups = filter(None, [request.groups or layout.groups])
        self.kinds = dict.fromkeys((*self.ids, *self.needed, *groups), CATEGORY)
        self.kinds |= {weights: NUMBER} if weights else {}
        self.kinds |= {column.name: column.kind for column in job.schema.columns}
        job.data = Input(dict.fromkeys(self.kinds, ()), name=_REQUEST)
        job.request = replace(request, target=None, ids=self.ids)
        job.open()

        self.task, self.labels, target = predictor.recipe.task, job.task.input_names, layout.target
        if self.task == "joint":
            self.targets = tuple(map(str, getattr(predictor.calibration, "_outcome_names", ())))
        else:
            self.targets = (request.target or target or "outcome",)
        job.layout = replace(job.layout, target=",".join(self.targets))
        self._needed = set(self.needed)
        self._numbers = {name for name, kind in self.kinds.items() if kind == NUMBER}
        self._never_kept = {*self.targets, ROW_COLUMN, DRAW_COLUMN}
        clashes = self._never_kept.intersection(self.kinds) | set(ADDED).intersection(self.ids)
        require(
            not clashes,
            f"The service needs the name {listing(sorted(clashes))} for itself. Rename the "
            "column, or name the outcomes with --target.",
        )
        # Answering a row compiles and loads all that the first request would have waited for.
        answers = predictor.answer(job.read(self.chunk([self.example])), job.request)
        self.answer_kinds = {
            name: cells.dtype.kind if isinstance(cells, np.ndarray) else "O"
            for name, cells in answers.columns().items()
        }
        for name in self.ids:
            require(name not in self.answer_kinds, id_clash(name))

    @cached_property
    def example(self) -> Cells:
        """A row that the model can read. It is no row of anyone's data."""
        job, layout = self.job, self.job.layout
        row: Cells = {name: _EXAMPLES.get(self.kinds[name]) for name in self.needed}
        row |= {column.name: _CATEGORY for column in job.schema.columns if column.categories}
        if self.task == "classification" and self.predictor.reads_output:
            row |= dict.fromkeys(job.schema.names, 1 / len(self.labels))
        if layout.strata and row[layout.strata] in (None, _CATEGORY):
            row[layout.strata] = str(self.predictor.calibration.stratum_names[0])
        return row

    @property
    def purpose(self) -> str:
        """What all the models of one ledger must share."""
        return f"{self.task} of {listing(self.targets)}, with the id {listing(self.ids) or 'none'}"

    @cached_property
    def _rows_never_repeat(self) -> bool:
        seen = self.predictor.seen
        return seen is not None and 0 < len(np.unique(seen)) == len(seen)

    def rows(self, sent: Sequence[object], request_key: str = "") -> list[SentRow]:
        """One request's rows. Without an id or a key, values tell a repeat if no two are alike."""
        rows, times = [], Counter[str]()
        for at, row in enumerate(sent):
            if not isinstance(row, dict):
                raise InputError(f"Row {at} of {_REQUEST} must be a JSON object of columns.")
            cells = self._cells(row, at)
            row_id, text = self.id_of(cells), json.dumps(cells, sort_keys=True)
            times[text] += 1
            known_by = text if row_id else f"{text}{times[text]} {request_key}"
            is_known = row_id or request_key or self._rows_never_repeat
            key = blake2b(known_by.encode(), digest_size=16).digest() if is_known else None
            sent_ids = {name: row[name] for name in self.ids if cells.get(name)}
            rows.append(SentRow(cells, text, sent_ids, row_id, key))
        return rows

    def id_of(self, cells: Cells) -> str:
        parts = [cells.get(name) for name in self.ids]
        if not any(parts):
            return ""
        return str(parts[0]) if len(parts) == 1 else json.dumps(parts)

    def _cells(self, row: dict[str, object], at: int) -> Cells:
        if not row.keys() >= self._needed:
            found = match_columns(self.needed, list(row), f"Row {at} of {_REQUEST}")
            names = dict(zip(found, self.needed, strict=True))
            row = {names.get(name, name): cell for name, cell in row.items()}
        require(
            len(row) <= len(self.kinds) + _MOST_OTHER_COLUMNS,
            f"A row may have at most {_MOST_OTHER_COLUMNS} columns that the model doesn't read.",
        )
        numbers = self._numbers  # most cells are already as they should be
        return {
            name: cell
            if type(cell) is float and name in numbers and -_LARGEST < cell < _LARGEST
            else _cell(cell, name, self.kinds.get(name))
            for name, cell in row.items()
            if name not in self._never_kept
        }

    def reads_alone(self, rows: Sequence[SentRow]) -> bool:
        """Whether they spell a number or date so that other requests' rows could sway its sense."""
        return any(
            type(cell := row.cells[name]) is str and not (is_date and _ISO_DATE.match(cell))
            for name, is_date in self._spelled
            for row in rows
        )

    @cached_property
    def _spelled(self) -> list[tuple[str, bool]]:
        return [(name, kind == DATE) for name, kind in self.kinds.items() if kind in (NUMBER, DATE)]

    def chunk(
        self,
        rows: Sequence[Cells],
        names: Sequence[str] = (),
        *,
        first_row: int = 0,
        places: Sequence[int] = (),
    ) -> Chunk:
        """The model's columns of some rows, or these `names`, as `predict` would be given them."""
        columns = {}
        for name in names or self.kinds:
            cells = [row.get(name) for row in rows]
            if str in map(type, cells) or self.kinds.get(name) in (CATEGORY, PROSE):
                columns[name] = pa.array(list(map(as_cell_text, cells)), pa.string())
            else:
                columns[name] = pa.array(cells, pa.float64())
        table = pa.table(columns)
        origin = Origin(_REQUEST, lambda: table, is_in_memory=True)
        return Chunk(table, first_row, (Span(origin, np.array(places or range(len(rows)))),))

    def written(self, answers: Answers) -> list[dict[str, object]]:
        """Each row's columns of `predict`, with None for a blank or an infinite end."""
        columns = to_numpy(answers.columns())
        for name, cells in columns.items():
            if cells.dtype.kind == "f":
                exact = cells if cells.dtype == np.float64 else cells.astype(str).astype(float)
                columns[name] = np.where(np.isfinite(cells), exact.astype(object), np.array(None))
        lists = (cells.tolist() for cells in columns.values())
        return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]

    def named_by(self, sent: dict[str, object]) -> str:
        return self.id_of({name: _cell(sent.get(name), name, CATEGORY) for name in self.ids})

    def outcomes(self, sent: Sequence[dict[str, object]], allow_new: bool) -> list[Cells]:
        """Outcomes as `evaluate` reads them, each in the one spelling that the ledger keeps."""
        is_value, (target, *_) = self.task in ("regression", "joint"), self.targets
        kind = NUMBER if is_value else None if self.task == "multilabel" else CATEGORY
        rows = [{name: _cell(row.get(name), name, kind) for name in self.targets} for row in sent]
        y, has_outcome = self.job.outcomes(self.chunk(rows, self.targets))
        require(
            has_outcome.all(),
            f"Row {has_outcome.argmin()} of {_REQUEST} has no value for {listing(self.targets)}.",
        )
        if is_value:
            values = np.reshape(y, (len(rows), -1)).tolist()
            return [dict(zip(self.targets, row, strict=True)) for row in values]
        if self.task == "multilabel":
            names = np.array(self.labels)  # lists come only where some label is not among these
            lists = y.to_pylist() if isinstance(y, pa.Array) else [names[r].tolist() for r in y]
            self._check_labels([label for row in lists for label in row], allow_new)
            return [{target: json.dumps(row)} for row in lists]
        if self.task == "answers":
            return [{target: "true" if is_right else "false"} for is_right in read_correct(y)]
        labels = y.tolist()
        self._check_labels(labels, allow_new)
        return [{target: label} for label in labels]

    def _check_labels(self, labels: Sequence[str], allow_new: bool) -> None:
        target = self.targets[0]
        unknown = sorted(set(labels).difference(self.labels))
        refuse_slips(unknown, self.labels, has_known=True)
        for label in () if allow_new else unknown:
            raise InputError(
                f"Column {target!r} has {label!r}, but the labels are {listing(self.labels)}."
                f"{suggestion(label, self.labels)} If it is a new class, add ?new_labels=true."
            )


def _cell(value: object, name: str, kind: str | None) -> Cell:
    """A JSON value as a number or as text, so that its type depends on no other row."""
    if not name.isascii():
        _checked_text(name, name)
    if value is None or value != value:
        return None
    if isinstance(value, str):
        return (value if value.isascii() else _checked_text(value, name)).strip() or None
    if isinstance(value, bool):
        return float(value) if kind == NUMBER else json.dumps(value)
    if isinstance(value, int | float):
        if kind == NUMBER and not abs(value) < _LARGEST:
            raise InputError(f"Column {name!r} is not a finite number. Correct it, or send null.")
        if kind == NUMBER or (kind is None and abs(value) < 2**53):
            return float(value)
        return as_cell_text(value) if isinstance(value, int) or math.isfinite(value) else None
    require(
        kind in (None, BLANK),
        f"Column {name!r} must be a number, text or null, not a list or object.",
    )
    return json.dumps(value)


def _checked_text(text: str, name: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"Column {name!a} has half of a character. Send whole ones.") from None
    return text
