"""The type of each column: learnt once, stored with the model, and applied to every batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from sureset.errors import InputError, require
from sureset.features.cells import (
    as_text,
    first_true,
    flat,
    matches,
    per_distinct,
    quoted,
    raw_bytes,
    without_missing,
)
from sureset.features.dates import day_orders, days_since_1970, looks_like_date, parse_dates
from sureset.features.numbers import finite, looks_numeric, parse_numbers
from sureset.parallel import over_rows
from sureset.tables.chunks import Chunk
from sureset.tables.conventions import day_order, decimal_mark, decimal_marks_of, sole
from sureset.tables.kinds import (
    BLANK,
    CATEGORY,
    DATE,
    KINDS,
    NUMBER,
    is_date,
    is_number,
    learn_kind,
)
from sureset.tables.labels import neutral

_WORK_PER_CELL = 20


@dataclass(frozen=True)
class Column:
    """One column, with the habits of the file from which it was learnt."""

    name: str
    kind: str
    decimal: str | None = None
    """The decimal mark, where the file's format did not imply it."""
    day_first: bool | None = None
    percent: bool = False
    """Whether 5% may stand for 0.05. In a column of plain figures it could as well mean 5."""

    def __post_init__(self) -> None:
        require(isinstance(self.name, str), "A column's name must be text.")
        require(self.kind in KINDS, f"Column {self.name!r} has the unknown kind {self.kind!r}.")
        _check_options(self.decimal, self.day_first)


@dataclass(frozen=True)
class Schema:
    """Turns chunks into typed tables, however each file spells its numbers and dates.

    `decimal` and `day_first` describe the file being read, and override what it suggests.
    """

    columns: tuple[Column, ...]

    def __post_init__(self) -> None:
        require(
            isinstance(self.columns, tuple) and all(isinstance(c, Column) for c in self.columns),
            "A schema must hold columns.",
        )
        require(len(set(self.names)) == len(self.names), "A column is named more than once.")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @classmethod
    def numbers(cls, names: Sequence[str]) -> "Schema":
        """Columns that must all hold numbers, such as probabilities."""
        return cls(tuple(Column(name, NUMBER, percent=True) for name in names))

    @classmethod
    def learn(
        cls,
        chunk: Chunk,
        names: Sequence[str],
        *,
        decimal: str | None = None,
        day_first: bool | None = None,
        categories: Sequence[str] = (),
    ) -> "Schema":
        """Learn from all the rows. `categories` are columns to take as text, whatever they hold."""
        _check_options(decimal, day_first)
        forced = set(chunk.find(categories))
        kinds = {
            name: CATEGORY if name in forced else learn_kind(chunk, name)
            for name in chunk.find(names)
        }
        numeric = tuple(name for name, kind in kinds.items() if kind == NUMBER)
        mark = None
        if chunk.origin.delimiter not in (",", None):
            mark = decimal or sole(decimal_marks_of(chunk.table, numeric).values())
        columns = []
        for name, kind in kinds.items():
            cells = chunk.table[name]
            if kind == NUMBER and not is_number(cells.type):
                percent = _has_percent(as_text(cells, name))
                columns.append(Column(name, kind, decimal=mark, percent=percent))
            elif kind == DATE and not is_date(cells.type):
                order = sole([day_orders(as_text(cells, name))]) if day_first is None else day_first
                columns.append(Column(name, kind, day_first=order))
            else:
                columns.append(Column(name, kind))
        return cls(tuple(columns))

    def apply(
        self, chunk: Chunk, *, decimal: str | None = None, day_first: bool | None = None
    ) -> pa.Table:
        """The schema's columns: float64 for numbers and dates (days since 1970), else strings."""
        _check_options(decimal, day_first)
        return pa.concat_tables(self._typed(part, decimal, day_first) for part in chunk.by_file())

    def _typed(self, chunk: Chunk, decimal: str | None, day_first: bool | None) -> pa.Table:
        sources = chunk.find(self.names)
        pairs = list(zip(self.columns, sources, strict=True))
        spelled = [(column, name) for column, name in pairs if not _is_native(chunk, column, name)]
        numeric = tuple(name for column, name in spelled if column.kind == NUMBER)
        dated = tuple(name for column, name in spelled if column.kind == DATE)

        def convert(column: Column, name: str) -> pa.Array:
            if column.kind == BLANK:
                return pa.nulls(len(chunk.table), pa.float64())
            cells = flat(chunk.table[name])
            if column.kind == CATEGORY:
                return per_distinct(as_text(cells, name), neutral)
            if column.kind == DATE:
                if is_date(cells.type):
                    return days_since_1970(cells)
                order = day_order(chunk.origin, name, dated, day_first, column.day_first)
                return _read_dates(chunk, name, order)
            if is_number(cells.type):
                return _native_numbers(chunk, name)
            mark = decimal_mark(chunk.origin, name, numeric, decimal, column.decimal)
            return _read_numbers(chunk, name, mark, column.percent)

        shares = over_rows(
            lambda start, stop: [convert(*pair) for pair in pairs[start:stop]],
            len(pairs),
            len(chunk.table) * _WORK_PER_CELL,
        )
        return pa.table([array for share in shares for array in share], names=self.names)


def _check_options(decimal: str | None, day_first: bool | None) -> None:
    require(decimal in (None, ".", ","), f"--decimal must be '.' or ',', not {decimal!r}.")
    require(day_first in (None, True, False), f"day_first must be a bool, not {day_first!r}.")


def _is_native(chunk: Chunk, column: Column, name: str) -> bool:
    return (is_date if column.kind == DATE else is_number)(chunk.table[name].type)


def _has_percent(text: pa.Array) -> bool:
    return bool((raw_bytes(text) == ord("%")).any())


def _native_numbers(chunk: Chunk, name: str) -> pa.Array:
    cells = flat(chunk.table[name])
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # Arrow's direct cast can be off in the last bit
    values = cells.cast(pa.float64(), safe=False)
    if (row := first_true(pc.is_inf(values))) is not None:
        raise _bad_cell(chunk, name, row, "is not a finite number. Correct it, or leave it blank.")
    return finite(values)


def _read_numbers(chunk: Chunk, name: str, mark: str | None, percent: bool) -> pa.Array:
    text = as_text(chunk.table[name], name)
    values = parse_numbers(text, mark)
    if (row := _first_unread(text, values)) is not None:
        cell = text[row : row + 1]
        if not looks_numeric(cell).true_count or matches(cell, r".*[eE]\+?\d{3,}").true_count:
            problem = "is not a finite number. Correct it, or leave it blank."
        elif mark is None:
            problem = "could have a decimal mark or a thousands separator. Give --decimal . or ,"
        else:
            problem = (
                f"does not fit the decimal mark {mark!r}. "
                "Spell the numbers alike, or give the right mark with --decimal."
            )
        raise _bad_cell(chunk, name, row, problem)
    if not percent and _has_percent(text):
        raise _bad_cell(
            chunk,
            name,
            pc.index(pc.ends_with(text, "%"), True).as_py(),
            "is a percentage, but the model was built on plain figures. Write it as those were.",
        )
    return values


def _read_dates(chunk: Chunk, name: str, day_first: bool | None) -> pa.Array:
    text = as_text(chunk.table[name], name)
    values = parse_dates(text, day_first)
    if (row := _first_unread(text, values)) is None:
        return values
    if not looks_like_date(text[row : row + 1]).true_count:
        problem = "is not a date. Write it as in 2024-01-31, or leave it blank."
    elif day_first is None:
        problem = "could have the day or the month first. Give --day-first or --month-first."
    else:
        problem = (
            f"does not have the {'day' if day_first else 'month'} first, as was expected. "
            "Spell the dates alike, or give --day-first or --month-first."
        )
    raise _bad_cell(chunk, name, row, problem)


def _first_unread(text: pa.Array, values: pa.Array) -> int | None:
    if values.null_count == text.null_count:
        return None
    return first_true(pc.and_(values.is_null(), without_missing(text).is_valid()))


def _bad_cell(chunk: Chunk, name: str, row: int, problem: str) -> InputError:
    return InputError(
        f"{quoted(chunk.table[name][row])} in column {name!r}, {chunk.place(row)}, {problem}"
    )
