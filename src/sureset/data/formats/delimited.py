"""CSV and TSV files, read as text in blocks of whole rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from sureset._base.errors import InputError, require
from sureset._base.inputs import Ints
from sureset.data.formats import limits
from sureset.data.formats.chunks import OPENING_ROWS, Chunk, Lines, Origin, Span, cut
from sureset.data.formats.grid import (
    SAMPLE_ROWS,
    data_rows,
    find_header,
    refuse_second_header,
    refuse_totals,
)
from sureset.data.formats.text import TextFile, arrow_bytes
from sureset.data.schema.cells import PADDING, flat, quoted, raw_bytes

_DELIMITERS = "\t;|,"  # in a tie the comma loses, since it is the commonest inside cells
_SEPARATOR_LINE = re.compile(r'"?sep=([ -~\t])"?[,;\t ]*\n', re.I)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_IN_QUOTES = re.compile(r'"[^"]*"')
_QUOTED = r'"(?:[^"]|"")*"'
# Lines that stop at one column are a way of writing once they are this many, and this share.
_HABIT_LINES, _HABIT_SHARE = 2, 0.02


class _Block(NamedTuple):
    table: pa.Table
    lines: Lines
    widths: Ints
    """How many cells each row's line has."""


class DelimitedFile:
    """One file of separated values."""

    rows = None

    def __init__(
        self, text: TextFile, delimiter: str | None, usual: str | None, expected: Sequence[str]
    ) -> None:
        self._text, self._place, head = text, text.place, text.head
        stated = _SEPARATOR_LINE.match(head)
        if stated:
            head = "\n" + head[stated.end() :]
        self._delimiter = delimiter or (stated[1] if stated else _likeliest_delimiter(head, usual))
        self._quoting = _Quoting(self._delimiter)
        whole, unfinished = self._quoting.whole_rows(head)
        if not whole.strip():
            self._require_closed(unfinished, whole.count("\n") + 1)
        sample, starts = self._first_rows(whole)
        self._header = find_header(sample, expected, text.name, lambda r: text.place(starts[r]))
        self._names, self._first_line = self._header.names, starts[self._header.row + 1]
        self.columns = tuple(filter(None, self._names))

    def chunks(self, first_row: int, rows: int) -> Iterator[Chunk]:
        parsed = (self._parse(*text) for text in self._blocks())
        blocks = (block for block in parsed if len(block.table))
        block = self._opening_blocks(blocks)
        opening = block.table.take(np.arange(min(len(block.table), OPENING_ROWS)))
        origin = Origin(self._text.name, lambda: opening, self._delimiter, {**self._header.faults})
        refuse_second_header(opening, block.lines, origin)
        needed = self._cells_needed(opening, block.widths[:OPENING_ROWS])
        # One block ahead, so that the last block is known, and checked before it is used.
        for following in chain(blocks, [None]):
            if following is None:
                refuse_totals(block.table, block.lines, origin)
            self._note_short_lines(block, needed, origin, is_last=following is None)
            yield from cut(block.table, Span(origin, block.lines), first_row, rows)
            first_row += len(block.table)
            block = following or block

    def _opening_blocks(self, blocks: Iterator[_Block]) -> _Block:
        """As many blocks as hold the opening rows, joined."""
        block = next(blocks, None) or self._parse("\n", self._first_line)
        while len(block.table) < OPENING_ROWS and block.table.nbytes < limits.CHUNK_BYTES:
            if (more := next(blocks, None)) is None:
                break
            tables, lines, widths = zip(block, more, strict=True)
            block = _Block(pa.concat_tables(tables), np.concatenate(lines), np.concatenate(widths))
        return block

    def _cells_needed(self, opening: pa.Table, widths: Ints) -> int:
        """How far a line must reach. Some programs leave off the empty cells at the end.

        Excel does so only where 16 rows in a row allow it, which may be far down the file, so a
        column that is mostly blank may be left off too.
        """
        for position, name in reversed(list(enumerate(self._names))):
            stopping = np.count_nonzero(widths <= position)
            is_habit = stopping >= max(_HABIT_LINES, _HABIT_SHARE * len(widths))
            if name and not is_habit and opening[name].null_count <= len(widths) / 2:
                return position + 1
        return 0

    def _note_short_lines(self, block: _Block, needed: int, origin: Origin, is_last: bool) -> None:
        """A line that is cut short spoils only the columns that it lacks."""
        for width in np.unique(block.widths[block.widths < needed])[::-1].tolist():
            lines = block.lines[block.widths == width]
            more = f", as do {len(lines) - 1:,} more" if len(lines) > 1 else ""
            fault = (
                f"The table has {len(self._names)} columns, but {self._place(lines[0])} has "
                f"{width}{more}. Mend or remove what was cut short."
            )
            # A file that breaks off may do so in the middle of a cell.
            spoilt = width - (is_last and lines[-1] == block.lines[-1])
            for name in self._names[spoilt:needed]:
                origin.faults.setdefault(name, fault)

    def _first_rows(self, text: str) -> tuple[list[list[str]], list[int]]:
        """The rows among which the header is sought, and the line on which each starts."""
        reader = csv.reader((line[0] for line in _LINE.finditer(text)), delimiter=self._delimiter)
        rows, starts = [], [1]
        # Python's reader refuses cells that we allow; the rows before one are sample enough.
        with suppress(csv.Error):
            for row in islice(reader, SAMPLE_ROWS):
                rows.append(row)
                starts.append(reader.line_num + 1)
        return rows, starts

    def _blocks(self) -> Iterator[tuple[str, int]]:
        """The text below the header in blocks of whole rows, each with its first line."""
        line, unfinished = self._first_line, ""
        for text in self._text.pieces(line - 1):
            text = unfinished + text
            self._text.require_decoded(text, line)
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

    def _parse(self, text: str, first_line: int) -> _Block:
        width = len(self._names)
        table, misfits = self._read(text)
        widths = np.full(len(table) + len(misfits), width)
        if misfits:
            at = np.array([row.number - 1 for row in misfits])
            widths[at] = [row.actual_columns for row in misfits]
            padded, _ = self._read("".join(map(self._to_width, misfits)))
            positions = np.concatenate([np.flatnonzero(widths == width), at])
            table = pa.concat_tables([table, padded]).take(np.argsort(positions))
        columns = [flat(column) for column in table.columns]
        heights = np.ones(len(widths), np.int64)
        for column in columns if '"' in text else ():
            if (raw_bytes(column) == ord("\n")).any():
                heights += np.asarray(pc.count_substring(column, "\n").fill_null(0))
        lines = first_line + np.cumsum(heights) - heights
        padding = PADDING + self._delimiter
        if long := [
            row for row in misfits if row.actual_columns > width and row.text.strip(padding)
        ]:
            more = f", and {len(long) - 1:,} more have too many" if len(long) > 1 else ""
            raise InputError(
                f"The table has {width} columns, but {self._place(lines[long[0].number - 1])} has "
                f"{long[0].actual_columns} ({quoted(long[0].text)}){more}. Mend or remove that "
                f"line; a cell with {self._delimiter!r} in it needs quotation marks."
            )
        table, kept = data_rows(columns, self._names, lines, self._place)
        if len(kept) < len(lines):
            widths = widths[np.searchsorted(lines, kept)]
        return _Block(table, kept, widths)

    def _to_width(self, row: arrow_csv.InvalidRow) -> str:
        """A short line with its missing separators, or a blank line in place of a long one."""
        lacking = row.expected_columns - row.actual_columns
        return f"{row.text}{self._delimiter * lacking}\n" if lacking > 0 else "\n"

    def _read(self, text: str) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
        """The rows that have the header's number of cells, and the others."""
        misfits: list[arrow_csv.InvalidRow] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            misfits.append(row)
            return "skip"

        data, keys = arrow_bytes(text), list(map(str, range(len(self._names))))
        table = arrow_csv.read_csv(
            data,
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
        return table, misfits


def _likeliest_delimiter(head: str, usual: str | None) -> str:
    """The mark found in the longest run of lines, which starts at the header.

    `csv.Sniffer` wants equal counts in nine lines of ten, so it gives up on a title above a short
    table, and on the very ragged rows that we must point out.
    """
    unquoted = _IN_QUOTES.sub("", head) if '"' in head else head
    lines = [line for line in unquoted.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip(" ")]

    def merit(mark: str) -> tuple[int, int]:
        groups = groupby((line.count(mark) for line in lines), bool)
        run = max((list(counts) for found, counts in groups if found), key=len, default=[])
        return len(run), -len(set(run))

    sample = "".join(lines)
    marks = [mark for mark in (usual or "") + _DELIMITERS if mark in sample]
    return max(marks, key=merit, default=",")


class _Quoting:
    """Where rows end, given that a quoted cell may hold line breaks.

    Arrow's parser lets a stray quotation mark swallow the rows below it without a word, and cannot
    say on which line a row starts. So text reaches it only in whole, well-quoted rows.
    """

    def __init__(self, delimiter: str) -> None:
        mark = rf"\x{ord(delimiter):02x}"
        space = "" if delimiter == " " else " *"
        bare = rf'[^"{mark}\n][^{mark}\n]*'
        # Text after a closing mark, as in "Big" Joe, is harmless within one line.
        cell = rf'(?:"(?:[^"\n]|"")*"{bare}|{_QUOTED}{space}|{bare}|)'
        self._all_rows = rf"^(?:{cell}[{mark}\n])*$"
        self._padded_quote = rf"(?m)(^|{mark}){space}({_QUOTED})"
        # Python's engine backtracks, so its copy of the pattern is made possessive.
        possessive = cell.replace(")*", ")*+").replace("]*", "]*+")
        self._rows = re.compile(rf"(?:(?:{possessive}{mark})*+{possessive}\n)*+")

    def whole_rows(self, text: str) -> tuple[str, str]:
        """Split whole lines into the complete rows at their start, and the rest."""
        if '"' not in text:
            return text, ""
        block = pa.scalar(text)
        if " " in text and ' "' in text:  # one character is found far faster than two
            block = pc.replace_substring_regex(block, self._padded_quote, r"\1\2")
            text = block.as_py()
        if pc.match_substring_regex(block, self._all_rows).as_py():
            return text, ""
        rows = self._rows.match(text)
        end = rows.end() if rows else 0
        return text[:end], text[end:]
