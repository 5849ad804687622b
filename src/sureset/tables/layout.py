"""Which columns of a user's table play which part, and how to read such a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from sureset.errors import require
from sureset.inputs.columns import Columns, as_columns
from sureset.tables.chunks import Chunk
from sureset.tables.kinds import DATE
from sureset.tables.reading import TableSource, open_table
from sureset.tables.schema import Schema


@dataclass(frozen=True)
class Input:
    """A table's path, with whatever the user has said about how it is written."""

    path: Path | str
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def open(self, expected: Sequence[str] = ()) -> TableSource:
        return open_table(
            self.path,
            encoding=self.encoding,
            delimiter=self.delimiter,
            sheet=self.sheet,
            expected=expected,
        )

    def typed(self, schema: Schema, chunk: Chunk) -> pa.Table:
        return schema.apply(chunk, decimal=self.decimal, day_first=self.day_first)


@dataclass(frozen=True)
class Layout:
    """`schema` lists what the model reads: its features, or one probability for each class."""

    schema: Schema
    target: str | None = None
    ids: tuple[str, ...] = ()
    strata: str | None = None

    def __post_init__(self) -> None:
        require(
            isinstance(self.schema, Schema)
            and isinstance(self.ids, tuple)
            and all(isinstance(name, str) for name in self.ids)
            and all(isinstance(name, str | None) for name in (self.target, self.strata)),
            "A layout must hold a schema and column names.",
        )


def as_features(typed: pa.Table, schema: Schema) -> Columns:
    """A typed table as features. Dates are marked as such, since they are bound to move on."""
    columns, dates = as_columns(typed), {c.name for c in schema.columns if c.kind == DATE}
    pairs = zip(typed.column_names, columns.kinds, strict=True)
    return replace(columns, kinds=tuple("date" if name in dates else kind for name, kind in pairs))


def find_columns(source: TableSource, names: Sequence[str], role: str) -> tuple[str, ...]:
    """The columns that an option names, whether it was repeated or lists them with commas."""
    parts = (
        part.strip()
        for name in names
        for part in ([name] if name in source.columns else name.split(","))
    )
    return tuple(dict.fromkeys(source.find(part, role) for part in parts if part))
