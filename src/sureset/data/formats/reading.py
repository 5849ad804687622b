"""Opening whatever holds a user's table: a file of any kind, a folder or standard input."""

import codecs
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.labels import folded
from sureset._base.parallel import ahead
from sureset.data.formats import limits
from sureset.data.formats.chunks import Chunk, joined, match_columns
from sureset.data.formats.memory import MemoryTable

if TYPE_CHECKING:
    from sureset.data.formats.parquet import ParquetPiece

LATEST_CHANGE = "the latest change"
"""As `since`: a ledger's rows after a promise last failed or a certificate lapsed, if one has."""
_SQLITE_START = b"SQLite format 3\0"
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TABLE_NAME = re.compile(
    r"(.*)\.(?:parquet|parq|pq|xls[xm]?|ods|(?:csv|tsv|tab|jsonl|ndjson)(?:\.gz)?)|[^.]*", re.I
)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_ARFF_START = re.compile(r"(\s*%.*\n)*+\s*@relation\s", re.I)
# Such a folder also holds the files of rows that have since been changed or deleted.
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class _File(Protocol):
    @property
    def columns(self) -> tuple[str, ...]: ...
    @property
    def rows(self) -> int | None: ...
    def chunks(self, first_row: int, rows: int) -> Iterator[Chunk]: ...


@dataclass(frozen=True)
class TableSource:
    """A table whose header has been read. Its rows can be read any number of times."""

    name: str
    _files: tuple[_File, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return self._files[0].columns

    @property
    def rows(self) -> int | None:
        """The number of rows, where it is known without reading them."""
        counts = [file.rows for file in self._files]
        return None if None in counts else sum(filter(None, counts))

    def find(self, name: str, role: str = "--target") -> str:
        """The column that a name stands for, whatever its case and spacing."""
        alike = self._by_folded_name.get(folded(name))
        require(
            alike or not all(map(self.has, name.split(","))),
            f"{role} takes one column, but was given {listing(name.split(','))}. Name one, or add "
            "a column that joins them.",
        )
        return match_columns([name], alike or self.columns, self.name, role)[0]

    def has(self, name: str) -> bool:
        """Whether some column has this name, whatever its case and spacing."""
        return folded(name) in self._by_folded_name

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for column in self.columns:
            alike.setdefault(folded(column), []).append(column)
        return alike

    def with_namesakes(self, names: Sequence[str]) -> list[str]:
        """These columns, and any others to which the file gives one of their names."""
        named = set(names)
        return [c for c in self.columns if named & {c, c.rpartition(" (column ")[0]}]

    def chunks(self, rows: int = limits.CHUNK_ROWS) -> Iterator[Chunk]:
        """The rows in order, at most `rows` at a time. There is always at least one chunk."""
        return ahead(self._chunks(rows))

    def _chunks(self, rows: int) -> Iterator[Chunk]:
        first_row = 0
        for file in self._files:
            for chunk in file.chunks(first_row, rows):
                first_row += len(chunk.table)
                yield chunk

    def read(self) -> Chunk:
        """All the rows at once."""
        limits.check_held_at_once((self.rows or 0) * len(self.columns), 0, self.name)
        chunks, cells, size = [], 0, 0
        for chunk in self._chunks(limits.CHUNK_ROWS):
            cells += len(chunk.table) * len(self.columns)
            size += chunk.table.nbytes
            limits.check_held_at_once(cells, size, self.name)
            chunks.append(chunk)
        return joined(chunks)


def open_table(
    path: Path | str,
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    sheet: str | None = None,
    expected: Sequence[str] = (),
    usual: Mapping[str, str] | None = None,
    since: str | None = None,
) -> TableSource:
    """Open a file, a folder of files with the same columns, or standard input ("-").

    A file's first bytes tell its format. `expected` are column names that should be there,
    which help to find the header and the sheet. `usual` holds the same options as given for an
    earlier file: they settle whatever this file leaves open.
    """
    habits = usual or {}
    delimiter, usual_delimiter = (
        "\t" if mark in ("tab", r"\t") else mark for mark in (delimiter, habits.get("delimiter"))
    )
    _check_options(encoding, delimiter)
    _check_options(habits.get("encoding"), usual_delimiter)

    names = ["standard input" if str(path) == "-" else str(path)]

    def open_file(file: Path, root: Path) -> _File:
        name = "standard input" if str(file) == "-" else str(file)
        is_stream = str(file) == "-" or not file.is_file()
        open_bytes = _Spool(file).open if is_stream else partial(_open_file, file)
        with open_bytes() as stream:
            start = stream.read(4)
            is_database = start + stream.read(12) == _SQLITE_START
        # Imported here because each format's library takes a while to load.
        if is_database:
            from sureset.data.formats.ledger import LedgerFile

            require(not is_stream, "A ledger cannot be read from a pipe. Give the file's path.")
            ledger = LedgerFile(file, since, is_after_change=since == LATEST_CHANGE)
            names.append(ledger.name)
            return ledger
        require(since in (None, LATEST_CHANGE), f"--since is for a ledger, and {name} is not one.")
        if start == b"PAR1":
            from sureset.data.formats.parquet import ParquetFile

            require(not is_stream, "Parquet cannot be read from a pipe. Give the file's path.")
            return ParquetFile(file, root)
        if start in WORKBOOK_STARTS:
            from sureset.data.formats.workbook import Workbook

            return Workbook(_workbook_bytes(open_bytes), name, sheet, habits, expected)
        from sureset.data.formats.delimited import DelimitedFile
        from sureset.data.formats.text import TextFile

        text = TextFile(open_bytes, name, encoding, habits.get("encoding"))
        require(
            not _ARFF_START.match(text.head),
            f"{name} is an ARFF file. Save it as CSV: put its attributes' names in the first line, "
            "and keep only the lines below @data.",
        )
        if not (json := _JSON_START.match(text.head)):
            return DelimitedFile(text, delimiter, usual_delimiter, expected)
        from sureset.data.formats.json_lines import JsonLinesFile

        require(
            not json[1],
            f"{name} is one JSON array. Save it as JSON Lines, with one object to a line, or CSV.",
        )
        return JsonLinesFile(text)

    root = Path(path)
    try:
        paths = _table_paths(root)
        files = tuple(open_file(file, root) for file in paths)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    for file, file_path in zip(files, paths, strict=True):
        different = set(file.columns).symmetric_difference(files[0].columns)
        require(
            not different,
            f"Only one of {paths[0]} and {file_path} has the column {listing(sorted(different))}. "
            "The files of a folder must have the same columns.",
        )
    return TableSource(names[-1], files)


def memory_table(table: object, name: str) -> TableSource:
    """A table in memory, which gives the chunks that a Parquet file of it would."""
    return TableSource(name, (MemoryTable(table, name),))


def parquet_pieces(path: Path | str | None) -> list["ParquetPiece"]:
    """A Parquet file or folder as pieces that can be read apart, from any working folder."""
    from sureset.data.formats.parquet import ParquetFile

    if path is None:
        raise InputError("Only Parquet can be shared among workers. Save the table first.")
    pieces: list[ParquetPiece] = []
    for file in open_table(path)._files:
        if not isinstance(file, ParquetFile):
            raise InputError(f"Only Parquet can be shared among workers. Convert {path} first.")
        pieces += file.pieces(pieces[-1].first_row + pieces[-1].rows if pieces else 0)
    return [replace(piece, file=piece.file.absolute()) for piece in pieces]


def _check_options(encoding: str | None, delimiter: str | None) -> None:
    require(
        delimiter is None or re.fullmatch(r"[\t !#-~]", delimiter),
        f"--delimiter must be one plain character, such as ';', or tab, not {delimiter!r}.",
    )
    try:
        "a".encode(codecs.lookup(encoding or "utf-8").name)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"--encoding must be a name such as utf-8, utf-16 or cp1252, not {encoding!r}."
        ) from error


def _table_paths(root: Path) -> list[Path]:
    if str(root) != "-" and not root.exists():
        beside = [other.name for other in root.parent.glob("*")]
        raise InputError(f"There is no file {root}.{suggestion(root.name, beside)}")
    if str(root) == "-" or not root.is_dir():
        return [root]
    paths = list(_visible_tables(root))
    require(paths, f"The folder {root} holds no CSV, Parquet, JSON Lines or workbook files.")
    by_stem: dict[Path, Path] = {}
    for path in paths:
        stem = _TABLE_NAME.fullmatch(path.name)
        first = by_stem.setdefault(path.with_name((stem and stem[1]) or path.name), path)
        require(
            first == path,
            f"{first} and {path} look like one table saved twice, so its rows would count twice. "
            "Move one out of the folder, or rename it if they differ.",
        )
    return paths


def _visible_tables(folder: Path) -> Iterator[Path]:
    """The tables in and below a folder, with part-2 before part-10."""

    def natural(path: Path) -> list[str]:
        return [
            part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)
        ]

    for log, kind in _TABLE_LOGS.items():
        require(
            not any(folder.glob(log)),
            f"{folder} is a table in the {kind} format, whose files include rows that have been "
            "deleted or changed. Export its current rows as plain Parquet.",
        )
    for path in sorted(folder.iterdir(), key=lambda path: (natural(path), path.name)):
        if path.name.startswith((".", "_", "~$")) and not (path.is_dir() and "=" in path.name):
            continue
        if path.is_dir():
            yield from _visible_tables(path)
        elif _TABLE_NAME.fullmatch(path.name):
            yield path


def _open_file(file: Path) -> IO[bytes]:
    return file.open("rb")


def _workbook_bytes(open_bytes: Callable[[], IO[bytes]]) -> bytes:
    with open_bytes() as stream:
        require(
            stream.seek(0, os.SEEK_END) <= limits.MOST_WORKBOOK_BYTES,
            f"The workbook is over the limit of {limits.MOST_WORKBOOK_BYTES // 10**6} MB. "
            "Save the sheet as CSV.",
        )
        stream.seek(0)
        return stream.read()


class _Spool:
    """A pipe's content in a file without a name, so that it can be read more than once."""

    def __init__(self, pipe: Path) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        if str(pipe) == "-":
            require(not sys.stdin.isatty(), "Nothing is piped to standard input. Give a file.")
            shutil.copyfileobj(sys.stdin.buffer, self._file)
        else:
            with pipe.open("rb") as stream:
                shutil.copyfileobj(stream, self._file)
        self._file.flush()

    def open(self) -> IO[bytes]:
        os.lseek(self._file.fileno(), 0, os.SEEK_SET)
        return os.fdopen(os.dup(self._file.fileno()), "rb")
