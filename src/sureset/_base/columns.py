"""Any table or 2-D array of features, as columns that each hold numbers, dates or text."""

import datetime
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from sureset._base.errors import InputError, require
from sureset._base.inputs import Array, Floats, on_host

if TYPE_CHECKING:
    import pandas as pd


class Texts(tuple[str, ...]):
    """The distinct values of a column of text."""

    are_categories = False
    """Whether the table's own type says that they are."""

    @cached_property
    def array(self) -> pa.Array:
        return pa.array(self, pa.string())


Kind = Literal["number", "date"] | Texts

_Column = tuple[Kind, ArrayLike]
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)
# Up to here, reading cell by cell is quicker than asking Arrow to work out a type.
_FEW_CELLS = 16
_NUMBERS = {float, int, bool}
_COMPLEX = "Complex data not supported. Give the real and imaginary parts a column each."


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """Features, rows by columns.

    A cell of `values` is a number, a date as days since 1970 (UTC), or an index into its
    column's `Texts`. A blank is NaN, except in a text column, where it is -1.
    """

    names: tuple[str, ...] | None
    kinds: tuple[Kind, ...]
    values: Floats
    training_order: tuple[int, ...] | None = field(default=None, kw_only=True)
    """The order in which to train on the columns, if their own should have no say in the model."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return len(self.kinds)

    def column(self, at: int) -> tuple[Kind, Floats]:
        return self.kinds[at], self.values[:, at]

    def take(self, indices: ArrayLike | slice) -> Self:
        """Some of the rows: by position, by mask or by slice."""
        rows = indices if isinstance(indices, slice) else np.asarray(indices)
        return replace(self, values=self.values[rows])


def as_columns(table: object) -> FeatureTable:
    """Read a pandas, polars or Arrow table, a 2-D array or a list of rows.

    >>> as_columns([[1.5, "red"], [None, "blue"]]).kinds
    ('number', ('red', 'blue'))
    """
    if isinstance(table, FeatureTable):
        return table
    if type(table) is list and len(table) == 1 and type(table[0]) is dict and table[0]:
        return _from_row(table[0], list(table[0].values()))
    X = on_host(table)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(X, pandas.DataFrame):
        return _from_pandas(X)
    if hasattr(X, "__arrow_c_stream__") and hasattr(X, "schema"):
        arrow = X if isinstance(X, pa.Table) else pa.RecordBatchReader.from_stream(X).read_all()
        return _assemble(arrow.column_names, [arrow_column(cells) for cells in arrow.columns])
    require(
        not hasattr(X, "nnz"),
        "Sparse input is not supported by the built-in models. Convert it with X.toarray().",
    )
    if isinstance(X, list | tuple):
        if X and all(isinstance(row, Mapping) for row in X):
            names = list(dict.fromkeys(name for row in X for name in row))
            return _assemble(names, [_cell_column([row.get(name) for row in X]) for name in names])
        return _from_array(np.array(X, dtype=object))
    if isinstance(X, np.ma.MaskedArray):
        return _from_array(np.where(np.ma.getmaskarray(X), np.array(None), X.data))
    require(
        not isinstance(X, Mapping),
        "X is one dict. For a single row, put its dict in a list; for columns, make a data frame "
        "of it.",
    )
    return _from_array(np.asarray(X))


def _days_since_1970(moment: datetime.date) -> float:
    """A date or time as a number. A time without a zone counts as UTC."""
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime(moment.year, moment.month, moment.day)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)) - _EPOCH) / _DAY


def _from_array(array: Array) -> FeatureTable:
    if array.ndim != 2:
        raise InputError(
            f"X must be a table with rows of equal length, but its shape is {array.shape}. "
            "Reshape your data with X.reshape(1, -1) if it is one row, or with "
            "X.reshape(-1, 1) if it is one column."
        )
    if array.shape[1] and array.dtype.kind in "biuf":
        return FeatureTable(
            None, ("number",) * array.shape[1], array.astype(np.float64, copy=False)
        )
    return _assemble(None, [_numpy_column(cells) for cells in array.T], rows=len(array))


def _from_pandas(frame: "pd.DataFrame") -> FeatureTable:
    names = frame.columns.tolist()
    if len(frame) == 1:  # making a Series of each column would take longer than the model does
        return _from_row(names, frame.to_numpy(dtype=object)[0].tolist())
    return _assemble(names, [_pandas_column(cells) for _, cells in frame.items()], rows=len(frame))


def _from_row(names: Iterable[object], cells: list[Any]) -> FeatureTable:
    if not cells:
        return _assemble(None, [], rows=1)
    kinds: list[Kind] = ["number"] * len(cells)
    if not _NUMBERS.issuperset(map(type, cells)):
        for at, cell in enumerate(cells):
            if type(cell) is str and cell:
                kinds[at], cells[at] = Texts((cell,)), 0
            elif type(cell) not in _NUMBERS:
                kinds[at], codes = _cell_column([cell])
                cells[at] = cast(list[float], codes)[0]
    return FeatureTable(tuple(map(str, names)), tuple(kinds), np.array([cells], np.float64))


def _assemble(
    names: Sequence[object] | None, columns: list[_Column], rows: int = 0
) -> FeatureTable:
    if not columns:
        raise InputError(
            f"X has 0 feature(s) (shape=({rows}, 0)) while a minimum of 1 is required. "
            "Give at least one column to predict from."
        )
    kinds, cells = zip(*columns, strict=True)
    values = np.array(cells, dtype=np.float64).T
    return FeatureTable(None if names is None else tuple(map(str, names)), kinds, values)


def _pandas_column(series: "pd.Series") -> _Column:
    if series.dtype.name == "category":
        return _categories(series.cat.categories.tolist(), series.cat.codes.to_numpy())
    if series.dtype.kind in "biuf":
        return "number", series.to_numpy(dtype=np.float64, na_value=np.nan)
    if series.dtype.kind in "Mm" or series.dtype.name.startswith(("str", "large_str")):
        return arrow_column(pa.chunked_array(pa.array(series)))
    return _numpy_column(series.to_numpy())


def _numpy_column(cells: Array) -> _Column:
    require(cells.dtype.kind != "c", _COMPLEX)
    if cells.dtype.kind == "M":
        return "date", (cells - np.datetime64(0, "D")) / np.timedelta64(1, "D")
    if cells.dtype.kind == "m":
        return "number", cells / np.timedelta64(1, "D")
    if len(cells) > _FEW_CELLS:
        with suppress(pa.ArrowException, OverflowError, TypeError):  # cells of several types
            typed = pa.chunked_array(pa.array(cells, from_pandas=True))
            # Arrow would respell a list or a dict to suit the other cells of its batch.
            if not pa.types.is_nested(typed.type):
                return arrow_column(typed)
    return _cell_column(cells.tolist())


def arrow_column(cells: pa.ChunkedArray) -> _Column:
    """What an Arrow column holds, and its cells as `FeatureTable` keeps them."""
    kind, types = cells.type, pa.types
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        texts, codes = _dictionary(cells.cast(pa.large_string()).dictionary_encode())
        return _text_column(texts, codes) if "" in texts else (Texts(texts), codes)
    if types.is_dictionary(kind):
        return _categories(*_dictionary(cells))
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return _numpy_column(cells.to_numpy())
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        numbers = cells.cast(pa.float64(), safe=False).combine_chunks()
        return "number", _filled(numbers, np.float64, math.nan)
    return _cell_column(cells.to_pylist())


def _dictionary(cells: pa.ChunkedArray) -> tuple[list[Any], Array]:
    if not len(cells):  # some versions of Arrow can't join no chunks of this type
        return [], np.empty(0, np.int32)
    coded = cells.cast(pa.dictionary(pa.int32(), cells.type.value_type)).combine_chunks()
    return coded.dictionary.to_pylist(), _filled(coded.indices, np.int32, -1)


def _filled(array: pa.Array, dtype: type[np.generic], blank: float) -> Array:
    """An Arrow array in NumPy, with `blank` for nulls. Arrow's `to_numpy` would import pandas."""
    if not len(array):
        return np.empty(0, dtype)
    validity, data = array.buffers()
    end = array.offset + len(array)
    values = np.frombuffer(data, dtype, end)[array.offset :]
    if not array.null_count:
        return values
    present = np.unpackbits(np.frombuffer(validity, np.uint8), count=end, bitorder="little")
    return np.where(present[array.offset :], values, blank)


def _categories(categories: Sequence[object], codes: Array) -> _Column:
    texts, codes = _text_column(categories, codes)
    texts.are_categories = True
    return texts, codes


def _text_column(categories: Sequence[object], codes: Array) -> tuple[Texts, Array]:
    """Spell categories as text, merging those that read alike and dropping blank ones."""
    spelled, recoded = _factorize([_plain(category) for category in categories])
    return spelled, np.array([*recoded, -1])[codes]


def _cell_column(cells: Sequence[object]) -> _Column:
    plain = [_plain(cell) for cell in cells]
    types = {type(cell) for cell in plain if cell is not None}
    if types <= _NUMBERS:
        return "number", [math.nan if cell is None else cell for cell in plain]
    if all(issubclass(kind, datetime.date) for kind in types):
        return "date", [math.nan if cell is None else _days_since_1970(cell) for cell in plain]
    return _factorize(plain)


def _factorize(plain: Sequence[object]) -> tuple[Texts, list[int]]:
    known: dict[str, int] = {}
    codes = [-1 if cell is None else known.setdefault(_spelled(cell), len(known)) for cell in plain]
    return Texts(known), codes


def _spelled(cell: object) -> str:
    """3 and 3.0 are one category: a blank elsewhere in a column is enough to swap them."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _plain(cell: object) -> Any:
    """A cell as None (blank), a Python number, a date or text."""
    if isinstance(cell, str):
        return str(cell) or None
    if isinstance(cell, float):
        return None if math.isnan(cell) else float(cell)
    if isinstance(cell, np.datetime64):
        cell = cell.astype("datetime64[us]")
    if isinstance(cell, np.timedelta64):
        cell = cell.astype("timedelta64[us]")
    if isinstance(cell, np.generic):
        cell = cell.item()
    if cell is None or type(cell) in (int, bool):
        return cell
    if isinstance(cell, Decimal | Real):
        return None if math.isnan(cell) else float(cell)
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, datetime.timedelta):
        return cell / _DAY
    if isinstance(cell, np.ndarray):
        return str(cell.tolist())
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace") or None
    require(not isinstance(cell, complex), _COMPLEX)
    return cell if isinstance(cell, datetime.date) else str(cell)
