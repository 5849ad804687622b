"""Parquet files, as pieces that one machine or many can read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sureset._base.errors import InputError
from sureset._base.parallel import thread_count
from sureset.data.formats import limits
from sureset.data.formats.chunks import OPENING_ROWS, Chunk, Origin, Span, refuse_duplicates
from sureset.data.formats.memory import plain_column

PIECE_ROWS = 500_000
_BUFFER_BYTES = 65_536


@dataclass(frozen=True)
class ParquetPiece:
    """Consecutive row groups of one file. It is small and pickles."""

    file: Path
    row_groups: tuple[int, ...]
    rows: int
    first_row: int
    """The position of its first row in the whole input."""
    first_row_in_file: int
    partition: tuple[tuple[str, str | None], ...]
    """The columns that the folders above the file stand for, as in region=north."""

    def chunks(self, rows: int = limits.CHUNK_ROWS) -> Iterator[Chunk]:
        origin, done = Origin(str(self.file), self._opening), 0
        for table in self._tables(self.row_groups, rows, self.first_row_in_file):
            lines = self.first_row_in_file + done + 1 + np.arange(len(table))
            yield Chunk(table, self.first_row + done, (Span(origin, lines),))
            done += len(table)

    def _opening(self) -> pa.Table:
        with _opened(self.file) as file:
            sizes = np.array(_group_rows(file), np.int64)
        groups = np.flatnonzero((sizes > 0) & (np.cumsum(sizes) - sizes < OPENING_ROWS))
        return next(self._tables(groups.tolist(), OPENING_ROWS, 0))

    def _tables(self, groups: Sequence[int], rows: int, start: int) -> Iterator[pa.Table]:
        with _opened(self.file) as file:
            stored, ranges = _stored_columns(file), _named_ranges(file)
            if not groups:
                yield self._completed(file.schema_arrow.empty_table().select(stored), ranges, start)
                return
            rows = max(1, min(rows, limits.CHUNK_BYTES // self._row_bytes(file, groups)))
            for batch in file.iter_batches(rows, groups, use_threads=thread_count() > 1):
                batch.validate(full=True)
                yield self._completed(pa.Table.from_batches([batch]).select(stored), ranges, start)
                start += len(batch)

    def _completed(self, table: pa.Table, ranges: dict[str, range], start: int) -> pa.Table:
        columns = dict(zip(table.column_names, map(plain_column, table.columns), strict=True))
        for name, whole in ranges.items():
            values = whole.start + whole.step * np.arange(start, start + len(table))
            columns.setdefault(name, pa.array(values))
        for name, value in self.partition:
            columns.setdefault(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
        return pa.table(columns)

    def _row_bytes(self, file: pq.ParquetFile, groups: Sequence[int]) -> int:
        """What a row may take in memory. A long text is stored once, however many rows use it."""
        leaves = (file.schema.column(leaf) for leaf in range(file.metadata.num_columns))
        texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
        most = 1
        with _opened(self.file, metadata=file.metadata, read_dictionary=texts) as coded:
            for group in groups:
                facts = file.metadata.row_group(group)
                size = 8 * facts.num_columns + facts.total_byte_size // facts.num_rows
                if size > limits.LONGEST_ROW:
                    raise InputError(
                        f"The rows of {self.file} are longer than the limit of "
                        f"{limits.LONGEST_ROW:,} bytes. Remove its longest columns."
                    )
                for column in next(coded.iter_batches(1, [group], texts, False)).columns:
                    if pa.types.is_dictionary(column.type):
                        longest = pc.max(pc.binary_length(column.dictionary)).as_py() or 0
                        limits.check_cell(longest, str(self.file))
                        size += longest
                most = max(most, size)
        return most


class ParquetFile:
    """One file, perhaps in a folder whose subfolders stand for columns."""

    def __init__(self, path: Path, root: Path) -> None:
        self._path = path
        pairs = (folder.split("=", 1) for folder in path.relative_to(root).parts[:-1])
        self._partition = tuple(
            (
                unquote(pair[0]),
                None if pair[1] == "__HIVE_DEFAULT_PARTITION__" else unquote(pair[1]),
            )
            for pair in pairs
            if len(pair) == 2
        )
        with _opened(path) as file:
            limits.check_columns(file.metadata.num_columns, str(path))
            stored, ranges = _stored_columns(file), _named_ranges(file)
            self._group_rows = _group_rows(file)
        refuse_duplicates(stored, str(path))
        self.columns = tuple(dict.fromkeys([*stored, *ranges, *dict(self._partition)]))
        self.rows = sum(self._group_rows)

    def pieces(self, first_row: int) -> Iterator[ParquetPiece]:
        """At least one piece, even of a file without rows."""
        groups: list[int] = []
        start = stop = 0
        for group, rows in enumerate(self._group_rows):
            if groups and rows and stop - start + rows > PIECE_ROWS:
                yield self._piece(groups, start, stop, first_row)
                groups, start = [], stop
            groups += [group] if rows else []
            stop += rows
        yield self._piece(groups, start, stop, first_row)

    def chunks(self, first_row: int, rows: int) -> Iterator[Chunk]:
        for piece in self.pieces(first_row):
            yield from piece.chunks(rows)

    def _piece(self, groups: list[int], start: int, stop: int, first_row: int) -> ParquetPiece:
        return ParquetPiece(
            self._path, tuple(groups), stop - start, first_row + start, start, self._partition
        )


def _group_rows(file: pq.ParquetFile) -> list[int]:
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def _stored_columns(file: pq.ParquetFile) -> list[str]:
    """All but the unnamed index that pandas saves."""
    return [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]


def _named_ranges(file: pq.ParquetFile) -> dict[str, range]:
    """pandas saves an index of evenly spaced numbers as a note, and not as a column."""
    notes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
    ranges = {
        str(note["name"]): range(note["start"], note["stop"], note["step"])
        for note in notes
        if isinstance(note, dict) and note.get("name") is not None
    }
    # The note outlives a filter by another program, and then it describes other rows.
    return {name: whole for name, whole in ranges.items() if len(whole) == file.metadata.num_rows}


@contextmanager
def _opened(path: Path, **options: object) -> Iterator[pq.ParquetFile]:
    pa.set_cpu_count(thread_count())
    # Left to itself, Arrow reads ahead by whole row groups and keeps what it has read.
    options |= {"pre_buffer": False, "buffer_size": _BUFFER_BYTES}
    try:
        with (
            pa.OSFile(str(path)) as stream,
            # In nanoseconds, Spark's 9999-12-31 would wrap around to 1816.
            pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", **options) as file,
        ):
            yield file
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} as Parquet: {str(error).strip()} Copy or export it again."
        ) from error
