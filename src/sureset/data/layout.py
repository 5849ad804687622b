"""Which columns of a user's table play which part, and how to read such a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike, fspath
from pathlib import Path

from sureset._base.inputs import TableLike
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.reading import TableSource, memory_table, open_table
from sureset.data.schema.conventions import RawTable
from sureset.data.schema.schema import ParsedFeatures, Schema


@dataclass(frozen=True, eq=False)
class Input:
    """A table or its path, with whatever the user has said about how it is written."""

    table: Path | str | TableLike
    """A path, a pandas, polars or Arrow table, a dict of columns, or a list of dicts."""
    encoding: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    name: str = "the table"
    """What messages call a table in memory."""
    since: str | None = None
    """Of a ledger, the time of the first rows to read."""

    @property
    def path(self) -> Path | str | None:
        """None for a table in memory."""
        return fspath(self.table) if isinstance(self.table, str | PathLike) else None

    @property
    def stated(self) -> dict[str, str]:
        """The options that were given about the file's format."""
        options = {"encoding": self.encoding, "delimiter": self.delimiter, "sheet": self.sheet}
        return {name: value for name, value in options.items() if value}

    def open(
        self, expected: Sequence[str] = (), usual: Mapping[str, str] | None = None
    ) -> TableSource:
        if self.path is None:
            return memory_table(self.table, self.name)
        return open_table(
            self.path,
            encoding=self.encoding,
            delimiter=self.delimiter,
            sheet=self.sheet,
            expected=expected,
            usual=usual,
            since=self.since,
        )

    def cells(self, chunk: Chunk) -> RawTable:
        """A chunk, with what its first file and the user say about how to read it."""
        origin = chunk.origin
        return RawTable(
            chunk.table,
            chunk.place,
            chunk.find,
            lambda: origin.opening,
            origin.delimiter,
            origin.surveys,
            self.decimal,
            self.day_first,
        )

    def files(self, chunk: Chunk) -> list[RawTable]:
        return [self.cells(part) for part in chunk.by_file()]

    def parse(self, schema: Schema, chunk: Chunk) -> ParsedFeatures:
        return schema.parse_cells(self.files(chunk))


@dataclass(frozen=True)
class Layout:
    """The part that each column played. The guard's schema has the features.

    `schema` says how to read another model's output, and `outcomes` how to read numeric targets.
    """

    schema: Schema | None = None
    target: str | None = None
    ids: tuple[str, ...] = ()
    strata: str | None = None
    stated: dict[str, str] = field(default_factory=dict, hash=False)
    """The first file's `Input.stated`, which holds for later files unless they show otherwise."""
    outcomes: Schema | None = None
    groups: str | None = None
    weights: str | None = None


def find_columns(source: TableSource, names: Sequence[str], role: str) -> tuple[str, ...]:
    """The columns that an option names, whether it was repeated or lists them with commas."""
    parts = (
        part.strip() for name in names for part in ([name] if source.has(name) else name.split(","))
    )
    return tuple(dict.fromkeys(source.find(part, role) for part in parts if part))
