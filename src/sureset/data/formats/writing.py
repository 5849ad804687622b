"""Writing a table chunk by chunk, whole or not at all, with users' text kept as text."""

import codecs
import json
import math
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from sureset._base.errors import InputError, listing, require, warn
from sureset.data.formats.atomic import printing, refuse_overwriting, replacing
from sureset.data.formats.chunks import refuse_duplicates
from sureset.data.schema.cells import as_text, first_true, flat, matches, quoted, raw_bytes

if TYPE_CHECKING:
    from xlsxwriter import Workbook

_LIST_ITEMS_AT_ONCE = 2_000_000
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_576, 16_384, 32_767
_FORMULA_START = "^(?:[\t\r]|[\\s\u00a0]*[-+=@\uff0b\uff0d\uff1d\uff20])"
_HARMLESS = r"[-+]|[-+]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?"

Write = Callable[[pa.Table], None]


@dataclass(frozen=True)
class Styling:
    """For a table that people will work on in a spreadsheet."""

    marks_utf_8: bool = False
    """Excel garbles a CSV file's accents unless it starts with a byte order mark."""
    prepare: Callable[["Workbook"], None] | None = None
    """Is given a workbook that has its sheet and no cells yet."""


class TableWriter:
    """Takes tables that all have the same columns."""

    def __init__(self, start: Callable[[pa.Table], Write]) -> None:
        self._start = start
        self._write: Write | None = None

    def write(self, table: pa.Table) -> None:
        if self._write is None:
            refuse_duplicates(table.column_names, "the output")
            self._write = self._start(table.slice(0, 0))
        # Sets of many labels swell when spelled out, so those go a few rows at a time.
        lists = (column for column in table.columns if _is_list(column.type))
        items = sum(pc.sum(pc.list_value_length(column), min_count=0).as_py() for column in lists)
        rows = max(1, len(table) * _LIST_ITEMS_AT_ONCE // max(items, _LIST_ITEMS_AT_ONCE))
        for start in range(0, len(table), rows):
            self._write(table.slice(start, rows))


@contextmanager
def table_writer(
    path: Path | str, *, inputs: Sequence[Path | str | None], styling: Styling | None = None
) -> Iterator[TableWriter]:
    """Write in the format that the suffix names; "-" is CSV on standard output.

    Nothing appears unless the block succeeds.
    """
    require_writable(path, inputs=inputs)
    start = _format(Path(path), styling or Styling())
    with _to_standard_output() if str(path) == "-" else replacing(path) as temporary:  # noqa: SIM117
        with ExitStack() as closing:
            yield TableWriter(partial(start, temporary, closing))


def require_writable(path: Path | str, *, inputs: Sequence[Path | str | None]) -> None:
    """Refuse a name that gives no format, or whose file would be a loss."""
    refuse_overwriting(path, inputs)
    _format(Path(path), Styling())
    if str(path) != "-":
        _refuse_losing(Path(path))


def _refuse_losing(path: Path) -> None:
    """A table may replace a table, but not a model, nor a workbook that holds more than one."""
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return
    import fastexcel

    try:
        sheets = fastexcel.read_excel(path.read_bytes()).sheet_names
    except (fastexcel.FastExcelError, OSError):
        sheets = []
    require(sheets, f"{path} is not a table, and would be lost. Give the output another name.")
    require(
        len(sheets) == 1,
        f"{path} has the sheets {listing(sheets)}, which would all be lost. "
        "Give the output another name.",
    )


def _format(path: Path, styling: Styling) -> Callable[[Path, ExitStack, pa.Table], Write]:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    compression = "gzip" if name.endswith(".gz") else None
    if suffix in ("", ".csv", ".txt", ".tsv"):
        return partial(_start_csv, "\t" if suffix == ".tsv" else ",", compression, styling)
    require(
        suffix in (".parquet", ".xlsx") and not compression,
        f"The name {path} does not say which format to write. "
        "End it in .csv, .tsv, .csv.gz, .parquet or .xlsx.",
    )
    return _start_parquet if suffix == ".parquet" else partial(_start_workbook, styling)


@contextmanager
def _to_standard_output() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        held = Path(folder, "standard output")
        with replacing(held) as temporary:
            yield temporary
        with held.open("rb") as written, printing():
            sys.stdout.flush()
            shutil.copyfileobj(written, sys.stdout.buffer)


def _start_csv(
    delimiter: str,
    compression: str | None,
    styling: Styling,
    path: Path,
    closing: ExitStack,
    empty: pa.Table,
) -> Write:
    guard = _FormulaGuard()
    closing.push(lambda failure, *_: None if failure else guard.announce())
    names = guard.cells(pa.array(empty.column_names, pa.string())).to_pylist()

    def as_cells(table: pa.Table) -> pa.Table:
        return pa.table([guard.cells(flat(column)) for column in table.columns], names=names)

    stream = closing.enter_context(pa.output_stream(path, compression=compression))
    if styling.marks_utf_8:
        stream.write(codecs.BOM_UTF8)
    options = arrow_csv.WriteOptions(delimiter=delimiter)
    writer = arrow_csv.CSVWriter(stream, as_cells(empty).schema, write_options=options)
    closing.enter_context(writer)
    return lambda table: writer.write(as_cells(table))


def _start_parquet(path: Path, closing: ExitStack, empty: pa.Table) -> Write:
    import pyarrow.parquet as pq

    schema = pa.schema((field.name, _decoded_type(field.type)) for field in empty.schema)
    stream = closing.enter_context(pa.OSFile(str(path), "wb"))
    writer = closing.enter_context(pq.ParquetWriter(stream, schema))
    return lambda table: writer.write_table(table.cast(schema))


def _start_workbook(styling: Styling, path: Path, closing: ExitStack, empty: pa.Table) -> Write:
    import xlsxwriter

    too_large = "Write .csv or .parquet instead."
    require(
        empty.num_columns <= _SHEET_COLUMNS,
        f"A sheet holds at most {_SHEET_COLUMNS:,} columns. {too_large}",
    )
    scratch = closing.enter_context(tempfile.TemporaryDirectory())
    book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch})
    sheet, row = book.add_worksheet(), 0
    sheet.freeze_panes(1, 0)
    if styling.prepare:
        styling.prepare(book)

    def close() -> None:
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from error

    def write_row(cells: Sequence[object]) -> None:
        nonlocal row
        for column, cell in enumerate(cells):
            if isinstance(cell, bool):
                sheet.write_boolean(row, column, cell)
            elif _fits_a_sheet(cell):
                sheet.write_number(row, column, cell)
            elif cell is not None and sheet.write_string(row, column, str(cell)):
                raise InputError(f"A sheet's cell holds {_SHEET_CELL:,} characters. {too_large}")
        row += 1

    def write(table: pa.Table) -> None:
        require(
            row + len(table) <= _SHEET_ROWS,
            f"A sheet holds at most {_SHEET_ROWS - 1:,} rows. {too_large}",
        )
        for cells in zip(*map(_sheet_cells, table.columns), strict=True):
            write_row(cells)

    closing.callback(close)
    write_row(empty.column_names)
    return write


def _sheet_cells(column: pa.ChunkedArray) -> list[object]:
    """Times go as text, since Python's own can't hold nanoseconds."""
    cells = _plain(flat(column))
    return list((as_text(cells, "") if pa.types.is_temporal(cells.type) else cells).to_pylist())


def _fits_a_sheet(cell: object) -> bool:
    """Whether a cell is a number that a spreadsheet, with its 15 digits, would keep."""
    return (
        abs(cell) < 10**15
        if isinstance(cell, int)
        else isinstance(cell, float) and math.isfinite(cell)
    )


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _decoded_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _decoded_type(kind.value_type)
    return pa.list_(_decoded_type(kind.value_type)) if _is_list(kind) else kind


def _plain(column: pa.Array) -> pa.Array:
    """A column as single values: lists become JSON arrays, and NaN a blank."""
    if pa.types.is_dictionary(column.type):
        return _plain(column.dictionary).take(column.indices)
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    if not _is_list(column.type):
        return column
    items = column.flatten().dictionary_encode()
    spelled = [json.dumps(item, ensure_ascii=False) for item in items.dictionary.to_pylist()]
    lengths = pc.list_value_length(column).fill_null(0).cast(pa.int32())
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    lists = pa.ListArray.from_arrays(
        offsets, pa.array(spelled, pa.string()).take(items.indices), mask=column.is_null()
    )
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")


class _FormulaGuard:
    """Puts an apostrophe before what a spreadsheet would run as a formula, and counts those."""

    def __init__(self) -> None:
        self._count, self._example = 0, ""

    def cells(self, column: pa.Array) -> pa.Array:
        is_coded = pa.types.is_dictionary(column.type)
        values = column.dictionary if is_coded else column
        if values.type not in (pa.string(), pa.large_string(), pa.string_view()):
            return _plain(column)
        text = values.cast(pa.string())
        runs = pc.match_substring_regex(text, _FORMULA_START)
        if runs.true_count:
            runs = pc.and_not(runs, matches(text, _HARMLESS))
            text = pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
        if is_coded:
            text, runs = text.take(column.indices), runs.take(column.indices)
        if (row := first_true(runs)) is not None:
            self._count += runs.true_count
            self._example = self._example or quoted(text[row])
        return text

    def announce(self) -> None:
        if self._count:
            warn(
                f"Cells that a spreadsheet would run as formulas were written with an apostrophe "
                f"in front, as in {self._example}: {self._count:,}. sureset still knows such an "
                "id. To keep the text exactly as it is, write .xlsx or .parquet."
            )


def unguarded(text: pa.Array) -> pa.Array:
    """Text without the apostrophe that a CSV output gives it, so that an id matches itself.

    >>> unguarded(pa.array(["'+44 20", "+44 20", "'tis"])).to_pylist()
    ['+44 20', '+44 20', "'tis"]
    """
    if ord("'") not in raw_bytes(text):
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA_START[1:]})", r"\1")
