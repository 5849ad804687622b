"""Tables that are already typed columns in memory, read as a Parquet file of them would be."""

import sys
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.display import amount
from sureset._base.errors import InputError, require
from sureset.data.formats import limits
from sureset.data.formats.chunks import OPENING_ROWS, Chunk, Origin, Span, cut, refuse_duplicates
from sureset.data.schema.cells import flat, is_text

if TYPE_CHECKING:
    import pandas as pd


class MemoryTable:
    """A pandas, polars or Arrow table, a dict of columns, or a list of dicts."""

    def __init__(self, table: object, name: str) -> None:
        named = [(str(column), cells) for column, cells in _named_columns(table, name)]
        require(named, f"There are no columns in {name}.")
        limits.check_columns(len(named), name)
        self.columns = tuple(column for column, _ in named)
        refuse_duplicates(self.columns, name)
        arrays = [plain_column(_arrow_column(cells, column, name)) for column, cells in named]
        self.rows = len(arrays[0])
        for column, cells in zip(self.columns, arrays, strict=True):
            require(
                len(cells) == self.rows,
                f"Column {column!r} of {name} has {amount(len(cells))}, but {self.columns[0]!r} "
                f"has {self.rows:,}. Give every column a value for each row.",
            )
            if is_text(cells.type):
                limits.check_cell(pc.max(pc.binary_length(cells)).as_py() or 0, name)
        self._table, self._name = pa.table(arrays, names=self.columns), name

    def chunks(self, first_row: int, rows: int) -> Iterator[Chunk]:
        origin = Origin(self._name, lambda: self._table.slice(0, OPENING_ROWS), is_in_memory=True)
        fitting = limits.CHUNK_BYTES * self.rows // max(1, self._table.nbytes)
        span = Span(origin, np.arange(self.rows))
        return cut(self._table, span, first_row, max(1, min(rows, fitting)))


def plain_column(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A column without the types that are only a way of storing text or other values."""
    if pa.types.is_dictionary(column.type):
        coded = flat(column)
        return flat(plain_column(pa.chunked_array([coded.dictionary]))).take(coded.indices)
    if isinstance(column.type, pa.UuidType):
        return pa.array([cell and str(cell) for cell in column.to_pylist()], pa.string())
    if column.type == pa.large_list(pa.string_view()):  # as polars lists labels
        return column.cast(pa.large_list(pa.large_string()))
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _named_columns(table: object, name: str) -> list[tuple[object, object]]:
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(table, pandas.DataFrame):
        return _pandas_columns(table)
    if isinstance(table, Mapping):
        return list(table.items())
    if hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        arrow = pa.RecordBatchReader.from_stream(table).read_all()
        return list(zip(arrow.column_names, arrow.columns, strict=True))
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        columns = dict.fromkeys(column for row in table for column in row)
        return [(column, [row.get(column) for row in table]) for column in columns]
    raise InputError(
        f"Cannot read {name}, since this {type(table).__name__} has no named columns. Give a "
        "path, a pandas, polars or Arrow table, a dict of columns or a list of dicts."
    )


def _pandas_columns(frame: "pd.DataFrame") -> list[tuple[object, object]]:
    """An index with a name is a column, as it is once pandas has saved it."""
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    return [*frame.items(), *((level, frame.index.get_level_values(level)) for level in levels)]


def _arrow_column(cells: object, column: str, name: str) -> pa.ChunkedArray:
    if isinstance(cells, pa.ChunkedArray):
        return cells
    if (
        isinstance(cells, str | bytes | Mapping | set)
        or not isinstance(cells, Collection | pa.Array)
        or getattr(cells, "ndim", 1) != 1
    ):
        raise InputError(
            f"Column {column!r} of {name} must be a list with a value for each row. "
            "For a single row, put its dict in a list."
        )
    try:
        return pa.chunked_array(pa.array(cells, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):
        # Values of several types, or integers beyond 64 bits: text, as a CSV file would hold.
        return pa.chunked_array([list(map(_as_text, cells))], pa.string())


def _as_text(cell: object) -> str | None:
    is_nan = isinstance(cell, float | np.floating) and np.isnan(cell)
    is_blank = cell is None or is_nan or type(cell).__name__ in ("NAType", "NaTType")
    return None if is_blank else str(cell)
