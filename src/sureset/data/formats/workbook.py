"""One sheet of an xlsx, xls or ods workbook, as the text that it would have in a CSV file."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import ParseError

import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.labels import folded
from sureset.data.formats.chunks import OPENING_ROWS, Chunk, Origin, Span, cut
from sureset.data.formats.grid import (
    SAMPLE_ROWS,
    STORED_CELLS,
    Header,
    data_rows,
    find_header,
    refuse_second_header,
    refuse_totals,
)
from sureset.data.formats.markup import Markup, clock, read_markup
from sureset.data.schema.cells import as_text, blanked, matches, trimmed, without_midnight
from sureset.data.schema.numbers import decimal_marks

_UNREADABLE = (
    *(fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, ParseError),
    *(EOFError, RuntimeError, UnicodeError, OSError, LookupError),
)
_ERROR = re.compile(r"Error\((\w+)\)")
_ERROR_TEXTS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?"}
_DURATION = re.compile(r"PT(\d+)H(\d+)M([\d.]+)S")


class Workbook:
    """The sheet that was asked for, else the only one that holds the table.

    Its cells are what the sheet shows, unless the `usual` options have `STORED_CELLS`.
    """

    def __init__(
        self,
        data: bytes,
        name: str,
        sheet: str | None,
        usual: Mapping[str, str],
        expected: Sequence[str],
    ) -> None:
        is_shown = not STORED_CELLS.items() <= usual.items()
        try:
            shown, markups = read_markup(data, name)
            book = fastexcel.read_excel(shown if is_shown else data)
            chosen = _choose_sheet(book, name, sheet, usual.get("sheet"), expected)
            columns, typed, margin = _cells(book, chosen, is_shown)
        except _UNREADABLE as error:
            raise InputError(
                f"Cannot read {name} as a workbook ({str(error).partition(chr(10))[0]}). Open it "
                "in a spreadsheet and save it again, as xlsx or CSV and without a password."
            ) from error
        if len(book.sheet_names) > 1:
            name = f"{name} (sheet {chosen})"
        origin = Origin(name, lambda: opening)
        header = find_header(_first_rows(columns), expected, name, lambda r: origin.place(r + 1))
        markup = markups.get(chosen, Markup())
        origin.faults.update(header.faults | _uncalculated(markup, header, margin, origin))
        for column, spans in markup.merged.items() if is_shown else ():
            if 0 <= (at := column - margin) < len(columns):
                columns[at] = _filled_down(columns[at], spans, header.row)
        body = [column[header.row + 1 :] for column in columns]
        lines = header.row + 2 + np.arange(len(body[0]))
        self._table, lines = data_rows(body, header.names, lines, origin.place)
        # True numbers reach us with a point, so only text tells which mark the sheet's author uses.
        named = zip(header.names, typed, strict=True)
        opening = pa.table({n: trimmed(c.take(lines[:OPENING_ROWS] - 1)) for n, c in named if n})
        refuse_second_header(self._table, lines, origin)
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
    book: fastexcel.ExcelReader,
    name: str,
    sheet: str | None,
    usual: str | None,
    expected: Sequence[str],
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
        is_usual = folded(title) == folded(usual or "") and named > 0
        merits[title] = (
            is_usual or head.visible == "visible",
            named,
            is_table,
            bool(rows),
            is_usual,
        )
    best = [title for title in titles if merits[title] == max(merits.values())]
    require(
        len(best) == 1,
        f"{name} has several sheets that could be the table: {listing(best)}. "
        "Choose one with --sheet.",
    )
    return best[0]


def _cells(
    book: fastexcel.ExcelReader, sheet: str, is_shown: bool
) -> tuple[list[pa.Array], list[pa.Array], int]:
    """Every column from the sheet's first row on, as text: whole, and without its true numbers.

    The last value is how many empty columns are left out before the first.
    """
    # Text that looks like a number is read as a float too, but never as a boolean.
    as_texts, *others = (
        book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=kind)
        for kind in ("string", "float", "boolean")
    )
    numbers, flags = (loaded.to_arrow().columns for loaded in others)
    columns, typed = [], []
    texts = _texts(as_texts) if is_shown else as_texts.to_arrow().columns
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
        if is_shown:  # a time of day comes as a time on day zero, and ods puts a T after a date
            text = pc.replace_substring_regex(text, r"^1899-12-31 (\d\d:[\d:.]+)$", r"\1")
            text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d)T(00:00:00)$", r"\1")
        columns.append(without_midnight(text))
    return columns, typed, as_texts.selected_columns[0].absolute_index if columns else 0


def _texts(sheet: fastexcel.ExcelSheet) -> list[pa.Array]:
    """fastexcel leaves a blank for an xls error cell or an ods time, and says what it found."""
    batch, failures = sheet.to_arrow_with_errors()
    columns, mended = list(batch.columns), dict[int, list[str | None]]()
    for failure in failures.errors if failures else ():
        row, column = failure.offset_position
        if column not in mended:
            mended[column] = columns[column].to_pylist()
        if found := _ERROR.search(failure.detail):
            mended[column][row] = _ERROR_TEXTS.get(found[1], f"#{found[1].upper()}!")
        elif found := _DURATION.search(failure.detail):
            mended[column][row] = clock(int(found[1]) * 3600 + int(found[2]) * 60 + float(found[3]))
    for column, cells in mended.items():
        columns[column] = pa.array(cells, pa.string())
    return columns


def _filled_down(column: pa.Array, spans: Sequence[range], header_row: int) -> pa.Array:
    sources = np.arange(len(column))
    for rows in spans:
        if rows.start > header_row:
            sources[rows.start : rows.stop] = rows.start
    return column.take(sources)


def _uncalculated(markup: Markup, header: Header, margin: int, origin: Origin) -> dict[str, str]:
    faults = {}
    for column, name in enumerate(header.names, margin):
        if rows := [row for row in markup.uncalculated.get(column, ()) if row > header.row]:
            faults[name] = (
                f"Column {name!r} has formulas that were never calculated: {len(rows):,}, the "
                f"first in {origin.place(rows[0] + 1)}. The program that wrote them stored no "
                "results. Open the workbook in a spreadsheet, recalculate it (Ctrl+Alt+F9 in "
                "Excel, Ctrl+Shift+F9 in LibreOffice) and save it, or write values in their place."
            )
    return faults
