"""The table under review: what people are shown, and what a review starts from."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.errors import InputError, require, warn
from sureset._base.hashing import id_hashes
from sureset._base.inputs import Array, Floats, Ints
from sureset._base.labels import folded
from sureset.data.labels import check_spellings, read_labels
from sureset.data.layout import Input, find_columns
from sureset.data.schema.cells import as_text
from sureset.data.schema.schema import ParsedFeatures
from sureset.data.schema.screening import screen_file
from sureset.jobs.job import Job
from sureset.jobs.rows import checked_in, number_schema, refuse_vast
from sureset.jobs.tasks.task import Request
from sureset.review.review import Review

SOURCE = "source"
_MOST_CHOICES = 2_000
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqstvw")


@dataclass(frozen=True, kw_only=True)
class ReviewRoles:
    """Where the answers come from, and which columns are what, as the user typed them."""

    target: str
    using: Path | None = None
    answer: str | None = None
    confidence: str | None = None
    ids: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    encoder: str | None = None


class ReviewTable:
    """The whole table in memory. `limits` are the options of `Review`."""

    def __init__(self, data: Input, roles: ReviewRoles, limits: dict[str, Any]) -> None:
        require(
            not (roles.using and (roles.answer or roles.confidence)),
            "Give either --using, or --answer with --confidence.",
        )
        require(
            bool(roles.answer) == bool(roles.confidence),
            "--answer and --confidence go together: the system's answer, and how sure it was.",
        )
        require(
            not (roles.encoder and (roles.using or roles.answer)),
            "--encoder is for a model that the review trains. Leave it out with --using or "
            "--answer.",
        )
        self.data, self.roles, self.limits = data, roles, limits
        self.job = job = Job(roles.using, data, Request(ids=roles.ids)) if roles.using else None
        named = [*roles.ids, *filter(None, [roles.answer, roles.confidence])]
        self._source = source = job.open() if job else data.open(named)
        self.name, self.chunk = Path(source.name).name, source.read()
        self.rows = len(self.chunk.table)
        require(self.rows, f"{source.name} has a header but no rows.")
        self.ids = job.layout.ids if job else find_columns(source, roles.ids, "--id")
        self.has_target = folded(roles.target) in map(folded, source.columns)
        self.target = source.find(roles.target) if self.has_target else roles.target.strip()
        is_one = self.has_target or "," not in self.target
        require(self.target and is_one, "Name the one column that people fill in with --target.")
        self.outputs = self._outputs()
        """The columns that hold a system's answers, which people must not see."""
        require(
            self.target not in (*self.ids, *self.outputs, *(job.schema.names if job else ())),
            f"{self.target!r} is the target, which people fill in, so it can't play another part "
            "too. Give --target a new name.",
        )
        require(
            SOURCE not in (self.target, *self.ids),
            f"The finished table has its own column {SOURCE!r}. Rename yours.",
        )
        hidden = {self.target, *self.ids, *self.outputs}
        hidden.update(source.with_namesakes(find_columns(source, roles.ignore, "--ignore")))
        self.plain = [f.name for f in self.chunk.table.schema if _is_plain(f.type)]
        self.own = [name for name in self.plain if name not in hidden]
        """The columns that people see beside the ids."""
        require(
            self.own or self.ids,
            f"{self.name} has no column for people to judge a row by. Add the rows' own columns, "
            "or an id.",
        )

    def _outputs(self) -> tuple[str, ...]:
        roles, find = self.roles, self._source.find
        if roles.answer and roles.confidence:
            return find(roles.answer, "--answer"), find(roles.confidence, "--confidence")
        if self.job and self.job.predictor.reads_output:
            return tuple(self.chunk.find(self.job.schema.names))
        return ()

    @property
    def is_numeric(self) -> bool:
        if self.job:
            return self.job.predictor.recipe.task == "regression"
        return not self.limits.keys().isdisjoint(("tolerance", "cutoff"))

    @cached_property
    def digests(self) -> dict[str, str]:
        """One for each column that matters, whatever the file's format and its columns' order."""
        given = [self.target] if self.has_target else []
        return {
            name: hashlib.sha256(
                id_hashes(as_text(self.chunk.table[name], name).fill_null("")).tobytes()
            ).hexdigest()[:16]
            for name in sorted({*self.ids, *self.own, *self.outputs, *given})
        }

    def tickets(self, rows: Ints) -> list[str]:
        """Names for rows that no spreadsheet reformats, and that fit no other table."""
        table = "".join(self.digests.values()).encode()
        key = hashlib.sha256(table).digest()
        checks = (hashlib.sha256(key + b"%d" % row).hexdigest()[:5] for row in rows.tolist())
        pairs = zip(rows.tolist(), checks, strict=True)
        return [f"r{row + 1}-{check.translate(_LETTERS)}" for row, check in pairs]

    def cells(self, rows: Ints, names: tuple[str, ...]) -> list[tuple[str, ...]]:
        """Some rows as text."""
        table = self.chunk.table.select(names)
        # `take` joins a column's chunks first, which the page would wait for at every key.
        table = table.slice(rows[0], 1) if len(rows) == 1 else table.take(rows)
        columns = (as_text(table[name], name).fill_null("").to_pylist() for name in names)
        return list(zip(*columns, strict=True)) if names else [()] * len(rows)

    def explaining(self, review: Review) -> Callable[[Ints], Array] | None:
        """What says of rows why the model answers as it does, unless that shows a hidden column."""
        if taught := review._teaching():
            explainer, X = taught.explainer, taught.X
        elif self.job and not self.job.predictor.reads_output:
            explainer, X = self.job.predictor.explainer, self._model_rows
            if not {*self.own, *self.ids} >= set(self.chunk.find(self.job.schema.names)):
                return None
        else:
            return None
        return None if explainer is None else lambda rows: explainer.because(X.take(rows))

    @cached_property
    def _model_rows(self) -> ParsedFeatures:
        assert self.job is not None
        return self.data.parse(self.job.schema, self.chunk)

    def choices(self, review: Review) -> list[str]:
        """The labels to offer people. A list of free-form answers would only give them away."""
        if self.is_free_form(review):
            return []
        first, in_use = int(review.notes["classes"]), set(review.said.tolist())
        return [str(c) for at, c in enumerate(review.classes) if at < first or c in in_use]

    def is_free_form(self, review: Review) -> bool:
        most = min(max(self.rows // 2, 20), _MOST_CHOICES)
        is_open = bool(self.roles.answer) and "classes" not in self.limits
        return is_open and int(review.notes["classes"]) > most

    def begin(self) -> Review:
        review = self._new_review()
        review.notes["classes"] = str(len(review.classes))
        return review

    def _new_review(self) -> Review:
        inputs, given = self._inputs(is_first=True), self._given()
        if self.roles.answer:
            return Review.from_answers(inputs[0], inputs[1], y=given, **self.limits)
        if self.job is None:
            return Review(inputs[0], given, encoder=self.roles.encoder, **self.limits)
        return Review(inputs[0], given, model=self.job.predictor, **self.limits)

    def resume(self, review: Review) -> None:
        review.attach(*self._inputs(is_first=False))

    def _inputs(self, *, is_first: bool) -> tuple[Any, ...]:
        data, chunk, job = self.data, self.chunk, self.job
        if self.roles.answer:
            answer, confidence = self.outputs
            return self._values(answer), self._numbers(confidence)
        if job:
            X = self._model_rows
            if job.predictor.reads_output:
                return (checked_in(chunk, job.task.checked_input, X.values),)
            return (refuse_vast(chunk, X),)
        if not self.own:
            raise InputError(f"{self.name} has no column left to predict from.")
        screened = screen_file(
            data.cells(chunk),
            data.files(chunk),
            sorted(self.own),
            np.zeros(self.rows, np.int64),
            np.ones(self.rows, np.bool_),
            categories=find_columns(self._source, self.roles.categories, "--categories"),
            text=find_columns(self._source, self.roles.text, "--text"),
        )
        for name, why in screened.left_out.items() if is_first else ():
            warn(f"The column {name!r} {why}, so people see it but the model leaves it out.")
        return (refuse_vast(chunk, screened.features),)

    def _given(self) -> Any:
        if not self.has_target:
            return None
        if not self.is_numeric:
            check_spellings(read_labels(self.chunk, self.target), self.chunk, self.target)
        return self._values(self.target)

    def _values(self, name: str) -> Any:
        if self.is_numeric:
            return self._numbers(name)
        return read_labels(self.chunk, name).to_numpy(zero_copy_only=False)

    def _numbers(self, name: str) -> Floats:
        schema = number_schema(self.chunk, [name], self.data)
        return self.data.parse(schema, self.chunk).values[:, 0]


def _is_plain(kind: pa.DataType) -> bool:
    types = pa.types
    return not (types.is_nested(kind) or types.is_binary(kind) or types.is_large_binary(kind))
