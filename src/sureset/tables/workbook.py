"""One sheet of an xlsx workbook, read as text."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset.errors import InputError, listing, require, suggestion
from sureset.features.cells import as_text, blanked, matches, trimmed, without_midnight
from sureset.features.numbers import decimal_marks
from sureset.tables import limits
from sureset.tables.chunks import OPENING_ROWS, Chunk, Origin, Span, cut
from sureset.tables.grid import data_rows, refuse_totals
from sureset.tables.header import SAMPLE_ROWS, find_header
from sureset.tables.names import folded

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br=["\']([A-Za-z]{1,9})(\d{1,12})[^<>]*[^/<>]>')
_SHARED_CELL = re.compile(rb't=["\']s["\'][^<>]*>\s*<(?:\w+:)?v>(\d{1,12})')
_SHARED_END = re.compile(rb"</(?:\w+:)?si>")
_UNREADABLE = (
    *(fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error),
    *(EOFError, RuntimeError, UnicodeError, OSError),
)


class Workbook:
    """The sheet that was asked for, else the only one that holds the table."""

    def __init__(
        self, data: bytes, name: str, *, sheet: str | None, expected: Sequence[str]
    ) -> None:
        try:
            _check_size(data, name)
            book = fastexcel.read_excel(data)
            chosen = _choose_sheet(book, name, sheet, expected)
            columns, typed = _cells(book, chosen)
        except _UNREADABLE as error:
            raise InputError(
                f"Cannot read {name} as an xlsx workbook: {str(error).splitlines()[:1]}. "
                "Open it in a spreadsheet and save it again, as xlsx or CSV."
            ) from error
        if len(book.sheet_names) > 1:
            name = f"{name} (sheet {chosen})"
        origin = Origin(name, lambda: opening)
        header = find_header(_first_rows(columns), expected, name, lambda r: origin.place(r + 1))
        body = [column[header.row + 1 :] for column in columns]
        lines = header.row + 2 + np.arange(len(body[0]))
        self._table, lines = data_rows(body, header.names, lines, origin.place)
        # True numbers reach us with a point, so only text tells which mark the sheet's author uses.
        named = zip(header.names, typed, strict=True)
        opening = pa.table({n: trimmed(c.take(lines[:OPENING_ROWS] - 1)) for n, c in named if n})
        refuse_totals(self._table, lines, origin)
        self._span = Span(origin, lines)
        self.columns: tuple[str, ...] = tuple(self._table.column_names)
        self.rows = len(lines)

    def chunks(self, first_row: int, rows: int) -> Iterator[Chunk]:
        return cut(self._table, self._span, first_row, rows)


def _first_rows(columns: Sequence[pa.Array]) -> list[list[str]]:
    heads = (column[:SAMPLE_ROWS].fill_null("").to_pylist() for column in columns)
    return [list(row) for row in zip(*heads, strict=True)]


def _choose_sheet(
    book: fastexcel.ExcelReader, name: str, sheet: str | None, expected: Sequence[str]
) -> str:
    titles = book.sheet_names
    if sheet is not None:
        alike = [title for title in titles if folded(title) == folded(sheet)]
        require(
            alike,
            f"{name} has no sheet {sheet!r}.{suggestion(sheet, titles)} It has {listing(titles)}.",
        )
        return sheet if sheet in alike else alike[0]
    require(titles, f"{name} has no sheets.")
    if len(titles) == 1:
        return titles[0]
    wanted, merits = set(map(folded, expected)), {}
    for title in titles:
        head = book.load_sheet(title, header_row=None, n_rows=SAMPLE_ROWS, dtypes="string")
        rows = _first_rows(head.to_arrow().columns)
        named = max((len(wanted.intersection(map(folded, row))) for row in rows), default=0)
        is_table = sum(sum(map(bool, row)) > 1 for row in rows) > 1
        merits[title] = (head.visible == "visible", named, is_table, bool(rows))
    best = [title for title in titles if merits[title] == max(merits.values())]
    require(
        len(best) == 1,
        f"{name} has several sheets that could be the table: {listing(best)}. "
        "Choose one with --sheet.",
    )
    return best[0]


def _cells(book: fastexcel.ExcelReader, sheet: str) -> tuple[list[pa.Array], list[pa.Array]]:
    """Every column from the sheet's first row on, as text: whole, and without its true numbers."""
    # Text that looks like a number is read as a float too, but never as a boolean.
    texts, numbers, flags = (
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind).to_arrow().columns
        for kind in ("string", "float", "boolean")
    )
    columns, typed = [], []
    for text, number, flag in zip(texts, numbers, flags, strict=True):
        is_number = flag.is_valid()
        typed.append(blanked(text, is_number))
        # fastexcel's text of a number stops at nine decimals: restore what that cut off.
        shown = pc.if_else(matches(text, r"-?\d+(\.\d{1,9})?"), text, None).cast(pa.float64())
        text = pc.if_else(
            pc.not_equal(shown, number).fill_null(False), as_text(number, sheet), text
        )
        if "," in decimal_marks(typed[-1]):
            # Among decimal commas a true 1.234 would pass for 1234, where 1.2340 is pointed out.
            padded = pc.replace_substring_regex(text, r"\.\d{3}$", r"\00")
            text = pc.if_else(is_number, padded, text)
        columns.append(without_midnight(text))
    return columns, typed


def _check_size(data: bytes, name: str) -> None:
    """Refuse what would not fit in memory.

    The reader fills the whole rectangle up to the furthest cell and copies a shared string into
    every cell that uses it, so a tiny file can ask for any amount.
    """
    too_large = (
        f"{name} unpacks to more than the limit of {limits.MOST_WORKBOOK_BYTES // 10**6} MB "
        "for a workbook. Save the sheet as CSV."
    )
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        require(sum(part.file_size for part in parts) <= limits.MOST_WORKBOOK_BYTES, too_large)
        parts.sort(key=lambda part: "sharedstrings" not in part.filename.lower())
        shared_sizes: list[int] = []
        copied = 0
        for part in parts:
            width = height = 0
            for xml in _whole_tags(archive, part):
                shared_sizes += map(len, _SHARED_END.split(xml)[:-1])
                used = map(int, _SHARED_CELL.findall(xml))
                copied += sum(shared_sizes[index] for index in used if index < len(shared_sizes))
                if cells := _FILLED_CELL.findall(xml):
                    letters, rows = map(set, zip(*cells, strict=True))
                    width = max(width, *map(_column_number, letters))
                    height = max(height, *map(int, rows))
                require(copied <= limits.MOST_WORKBOOK_BYTES, too_large)
                require(
                    width * height <= limits.MOST_WORKBOOK_CELLS,
                    f"A sheet of {name} spans {height:,} rows by {width:,} columns, and the limit "
                    f"is {limits.MOST_WORKBOOK_CELLS:,} cells. Clear any stray cell far from the "
                    "table, or save the sheet as CSV.",
                )


def _whole_tags(archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> Iterator[bytes]:
    """A part of the workbook in pieces that end with a whole cell or shared string."""
    rest = b""
    with archive.open(part) as stream:
        while block := stream.read(limits.LONGEST_CELL):
            xml = rest + block
            end = max(xml.rfind(tag) + len(tag) for tag in (b"c>", b"si>"))
            yield xml[:end]
            rest = xml[end:][-limits.LONGEST_ROW :]


def _column_number(letters: bytes) -> int:
    """
    >>> _column_number(b"A"), _column_number(b"XFD")
    (1, 16384)
    """
    return sum((letter % 32) * 26**power for power, letter in enumerate(reversed(letters)))
