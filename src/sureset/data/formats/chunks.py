"""Rows of a table, with where they came from and what their columns are called."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sureset._base.errors import InputError, listing, suggestion
from sureset._base.labels import folded

OPENING_ROWS = 2_000
Lines = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Origin:
    """One file. Its opening rows settle how it spells things, however the rest is cut up."""

    name: str
    read_opening: Callable[[], pa.Table]
    delimiter: str | None = None
    """None for the formats that have types of their own, and rows in place of lines."""
    faults: dict[str, str] = field(default_factory=dict)
    """Why a column cannot be used, by its name. A column that nobody asks for stops nothing."""
    surveys: dict[Hashable, object] = field(default_factory=dict)
    """What the opening rows have shown so far, kept so that each chunk need not look again."""
    is_in_memory: bool = False

    @cached_property
    def opening(self) -> pa.Table:
        return self.read_opening()

    def place(self, line: int) -> str:
        if self.is_in_memory:
            return f"row {line} of {self.name} (counting from 0)"
        return f"{'line' if self.delimiter else 'row'} {line} of {self.name}"


@dataclass(frozen=True, eq=False)
class Span:
    """Consecutive rows of one file, by the line on which each starts."""

    origin: Origin
    lines: Lines


@dataclass(frozen=True, eq=False)
class Chunk:
    """Consecutive rows: trimmed text with null for blank, or the format's own types."""

    table: pa.Table
    first_row: int
    """The position of its first row among the data rows of the whole input, from 0."""
    spans: tuple[Span, ...]

    @property
    def origin(self) -> Origin:
        """The file of its first row."""
        return self.spans[0].origin

    def place(self, row: int) -> str:
        """Where a row of this chunk stands in its file, as in 'line 12 of loans.csv'."""
        for span in self.spans:
            if row < len(span.lines):
                return span.origin.place(int(span.lines[row]))
            row -= len(span.lines)
        raise IndexError(row)

    def find(self, names: Sequence[str]) -> list[str]:
        """This table's own spelling of each name. Every column that is used passes here."""
        columns = match_columns(names, self.table.column_names, self.origin.name)
        for faults in filter(None, (span.origin.faults for span in self.spans)):
            for column in filter(faults.__contains__, columns):
                raise InputError(faults[column])
        return columns

    def by_file(self) -> Iterator["Chunk"]:
        start = 0
        for span in self.spans:
            yield Chunk(self.table.slice(start, len(span.lines)), self.first_row + start, (span,))
            start += len(span.lines)


def cut(table: pa.Table, span: Span, first_row: int, rows: int) -> Iterator[Chunk]:
    """The table in chunks of at most `rows` rows; one chunk if it is empty."""
    for start in range(0, max(len(table), 1), rows):
        part = replace(span, lines=span.lines[start : start + rows])
        yield Chunk(table.slice(start, rows), first_row + start, (part,))


def joined(chunks: Sequence[Chunk]) -> Chunk:
    try:
        table = pa.concat_tables([chunk.table for chunk in chunks], promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(
            f"The files beside {chunks[0].origin.name} hold different types in one column "
            f"({error}). Save them with the same types."
        ) from error
    spans = (span for chunk in chunks for span in chunk.spans)
    merged = (
        Span(origin, np.concatenate([span.lines for span in group]))
        for origin, group in groupby(spans, lambda span: span.origin)
    )
    return Chunk(table, chunks[0].first_row, tuple(merged))


def match_columns(
    wanted: Sequence[str], columns: Sequence[str], source: str, role: str = ""
) -> list[str]:
    """The column that each wanted name stands for. An exact match comes first."""
    exact, spare = set(columns), set(columns).difference(wanted)
    if exact.issuperset(wanted):
        return list(wanted)
    alike: dict[str, list[str]] = {}
    for column in columns:
        if column in spare:
            alike.setdefault(folded(column), []).append(column)
    matches = [[name] if name in exact else alike.pop(folded(name), []) for name in wanted]
    purpose = f" for {role}" if role else ""
    if missing := [name for name, found in zip(wanted, matches, strict=True) if not found]:
        raise InputError(
            f"{source} has no column {listing(missing)}{purpose}.{suggestion(missing[0], spare)} "
            f"Its columns are {listing(columns, most=12)}."
        )
    for name, found in zip(wanted, matches, strict=True):
        if len(found) > 1:
            raise InputError(
                f"{name!r}{purpose} could be any of the columns {listing(found)} of {source}. "
                "Spell it exactly, or rename one."
            )
    return [found[0] for found in matches]


def distinct_names(names: Sequence[str], place: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """The names with repeats told apart, and why neither of two namesakes can be used."""
    first: dict[str, int] = {}
    distinct, faults = list(names), {}
    for position, name in enumerate(names, 1):
        if name and first.setdefault(name, position) != position:
            distinct[position - 1] = f"{name} (column {position})"
            faults[name] = faults[distinct[position - 1]] = (
                f"Columns {first[name]} and {position} are both called {name!r} in {place}. "
                "Rename or remove one."
            )
    return tuple(distinct), faults


def refuse_duplicates(names: Sequence[str], place: str) -> None:
    for fault in distinct_names(names, place)[1].values():
        raise InputError(fault)
