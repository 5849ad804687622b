"""CSV and TSV files, read as text in blocks of whole rows."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain, groupby, islice
from typing import IO, Any, cast

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from sureset.errors import InputError, require
from sureset.features.cells import PADDING, flat, quoted, raw_bytes
from sureset.tables import limits
from sureset.tables.chunks import OPENING_ROWS, Chunk, Lines, Origin, Span, cut
from sureset.tables.grid import data_rows, refuse_totals
from sureset.tables.header import SAMPLE_ROWS, find_header
from sureset.tables.quoting import Quoting

BLOCK_CHARACTERS = 8_000_000
_SAMPLE_BYTES = 1_000_000
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DELIMITERS = "\t;|,"  # in a tie the comma loses, since it is the commonest inside cells
_SEPARATOR_LINE = re.compile(r'"?sep=([ -~\t])"?[,;\t ]*\n', re.I)
_UNDECODED = re.compile("[\ud800-\udfff]")
_IN_QUOTES = re.compile(r'"[^"]*"')


class DelimitedFile:
    """One file of separated values, which may be gzipped."""

    rows = None

    def __init__(
        self,
        open_bytes: Callable[[], IO[bytes]],
        name: str,
        *,
        encoding: str | None,
        delimiter: str | None,
        expected: Sequence[str],
    ) -> None:
        self._open_bytes, self._name = open_bytes, name
        self._encoding = encoding or self._detect_encoding()
        with closing(self._texts(_SAMPLE_BYTES)) as texts:
            head = next(texts, "")
        require(
            "\0" not in head[:1000],
            f"{name} is not a text table. Save it as CSV, xlsx or Parquet, or give --encoding.",
        )
        self._require_decoded(head, 1)
        stated = _SEPARATOR_LINE.match(head)
        if stated:
            head = "\n" + head[stated.end() :]
        self._delimiter = delimiter or (stated[1] if stated else _likeliest_delimiter(head))
        self._quoting = Quoting(self._delimiter)
        whole, unfinished = self._quoting.whole_rows(head)
        if not whole.strip():
            self._require_closed(unfinished, whole.count("\n") + 1)
        sample, starts = self._first_rows(whole)
        header = find_header(sample, expected, name, lambda row: self._place(starts[row]))
        self._names, self._first_line = header.names, starts[header.row + 1]
        self.columns = tuple(filter(None, header.names))

    def chunks(self, first_row: int, rows: int) -> Iterator[Chunk]:
        tables = (self._parse(*block) for block in self._blocks())
        filled = (pair for pair in tables if len(pair[0]))
        table, lines = self._opening_blocks(filled)
        opening = table.take(np.arange(min(len(table), OPENING_ROWS)))
        origin = Origin(self._name, lambda: opening, self._delimiter)
        # One block ahead, so that the last block is known, and checked before it is used.
        for following in chain(filled, [None]):
            if following is None:
                refuse_totals(table, lines, origin)
            yield from cut(table, Span(origin, lines), first_row, rows)
            first_row += len(table)
            table, lines = following or (table, lines)

    def _opening_blocks(self, blocks: Iterator[tuple[pa.Table, Lines]]) -> tuple[pa.Table, Lines]:
        """As many blocks as hold the opening rows, joined."""
        table, lines = next(blocks, None) or self._parse("\n", self._first_line)
        while len(table) < OPENING_ROWS and table.nbytes < limits.CHUNK_BYTES:
            if (more := next(blocks, None)) is None:
                break
            table, lines = pa.concat_tables([table, more[0]]), np.concatenate([lines, more[1]])
        return table, lines

    def _place(self, line: int) -> str:
        return f"line {line} of {self._name}"

    @contextmanager
    def _unpacked(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """The table's bytes, and the file as it is stored."""
        try:
            with self._open_bytes() as stored:
                gzipped = stored.read(2) == b"\x1f\x8b"
                stored.seek(0)
                yield cast(IO[bytes], gzip.open(stored)) if gzipped else stored, stored  # noqa: SIM115
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"Cannot read {self._name}: {error}. Copy or export it again."
            ) from error

    def _detect_encoding(self) -> str:
        with self._unpacked() as (stream, _):
            sample = stream.read(_SAMPLE_BYTES)
        found = chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)
        require(
            found["encoding"],
            f"{self._name} is not a text table. Save it as CSV, xlsx or Parquet, "
            "or give --encoding.",
        )
        # Later bytes that are not UTF-8 get a message, where Windows-1252 would misread any.
        return "utf-8" if found["encoding"] == "ascii" else str(found["encoding"])

    def _first_rows(self, text: str) -> tuple[list[list[str]], list[int]]:
        """The rows among which the header is sought, and the line on which each starts."""
        reader = csv.reader(io.StringIO(text), delimiter=self._delimiter)
        rows, starts = [], [1]
        # Python's reader refuses cells that we allow; the rows before one are sample enough.
        with suppress(csv.Error):
            for row in islice(reader, SAMPLE_ROWS):
                rows.append(row)
                starts.append(reader.line_num + 1)
        return rows, starts

    def _texts(self, size: int, skip_lines: int = 0) -> Generator[str, None, None]:
        """The text in pieces of whole lines, each of which ends in a line feed."""
        with (
            self._unpacked() as (stream, stored),
            io.TextIOWrapper(stream, self._encoding, errors="surrogateescape") as reader,
        ):
            try:
                for _ in range(skip_lines):
                    reader.readline()
                while text := reader.read(size):
                    rest = "" if text[-1] == "\n" else reader.readline(limits.LONGEST_ROW)
                    self._check_sizes(len(rest), stream.tell(), stored.tell())
                    text = (text + rest).removeprefix("\ufeff")
                    yield text if text.endswith("\n") else text + "\n"
            except UnicodeError as error:
                raise self._undecodable(self._name) from error

    def _check_sizes(self, line: int, unpacked: int, packed: int) -> None:
        require(
            line < limits.LONGEST_ROW,
            f"{self._name} has a line longer than the limit of {limits.LONGEST_ROW:,} characters. "
            "Check that it is a table with one row to a line.",
        )
        require(
            unpacked <= max(limits.ALWAYS_UNPACKED, limits.MOST_PACKING * packed),
            f"{self._name} unpacks to more than the limit of {limits.MOST_PACKING} times its "
            "size. If it really is a table, unpack it first.",
        )

    def _require_decoded(self, text: str, line: int) -> None:
        if not text.isascii() and (escaped := _UNDECODED.search(text)):
            raise self._undecodable(self._place(line + text.count("\n", 0, escaped.start())))

    def _undecodable(self, place: str) -> InputError:
        return InputError(
            f"The text in {place} is not valid {self._encoding}. "
            "Give the file's encoding, as in --encoding cp1252, or save it as UTF-8."
        )

    def _blocks(self) -> Iterator[tuple[str, int]]:
        """The text below the header in blocks of whole rows, each with its first line."""
        line, unfinished = self._first_line, ""
        for text in self._texts(BLOCK_CHARACTERS, line - 1):
            text = unfinished + text
            self._require_decoded(text, line)
            whole, unfinished = self._quoting.whole_rows(text)
            if whole:
                yield whole, line
                line += whole.count("\n")
            if len(unfinished) > limits.LONGEST_ROW:
                break
        self._require_closed(unfinished, line)

    def _require_closed(self, unfinished: str, line: int) -> None:
        require(
            not unfinished,
            f"A quotation mark in {self._place(line)} opens a cell that is not properly closed, "
            'so it would swallow the rows below. Close it, and double any " inside the cell.',
        )

    def _parse(self, text: str, first_line: int) -> tuple[pa.Table, Lines]:
        misfits: list[Any] = []

        def set_aside(row: Any) -> str:
            misfits.append(row)
            return "skip"

        data, keys = text.encode(), list(map(str, range(len(self._names))))
        raw = arrow_csv.read_csv(
            _owned(data),
            arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(keys, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
        columns = [flat(column) for column in raw.columns]
        fits = np.ones(len(raw) + len(misfits), bool)
        fits[[row.number - 1 for row in misfits]] = False
        heights = np.ones(len(fits), np.int64)
        for column in columns if '"' in text else ():
            if (raw_bytes(column) == ord("\n")).any():
                heights[fits] += np.asarray(pc.count_substring(column, "\n").fill_null(0))
        lines = first_line + np.cumsum(heights) - heights
        for row in misfits:
            if row.text.strip(PADDING + self._delimiter):
                raise InputError(
                    f"The table has {len(keys)} columns, but {self._place(lines[row.number - 1])} "
                    f"has {row.actual_columns} ({quoted(row.text)}). Mend or remove that line; a "
                    f"cell with {self._delimiter!r} in it needs quotation marks."
                )
        return data_rows(columns, self._names, lines[fits], self._place)


def _likeliest_delimiter(head: str) -> str:
    """The mark found in the longest run of lines, which starts at the header.

    `csv.Sniffer` wants equal counts in nine lines of ten, so it gives up on a title above a short
    table, and on the very ragged rows that we must point out.
    """
    sample = _IN_QUOTES.sub("", head).split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    lines = [line for line in sample if line.strip(" ")]

    def merit(mark: str) -> tuple[int, int]:
        groups = groupby((line.count(mark) for line in lines), bool)
        run = max((list(counts) for found, counts in groups if found), key=len, default=[])
        return len(run), -len(set(run))

    return max(_DELIMITERS, key=merit) if any(merit(mark)[0] for mark in _DELIMITERS) else ","


def _owned(data: bytes) -> pa.Buffer:
    """A copy in Arrow's memory, which its threads can release while Python is shutting down."""
    buffer = pa.allocate_buffer(len(data))
    memoryview(buffer).cast("B")[:] = data
    return buffer
