"""One column of the schema: what it holds, how it is spelled, and reading its cells."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.columns import Kind, Texts
from sureset._base.errors import InputError, listing, require
from sureset._base.inputs import Floats
from sureset.data.schema import dates, numbers
from sureset.data.schema.categories import (
    LOOSE,
    MATCHES,
    NEUTRAL,
    CategoryCodes,
    concealed,
    is_concealed,
    learn_categories,
)
from sureset.data.schema.cells import (
    as_text,
    blanked,
    flat,
    is_date,
    is_number,
    per_distinct,
    quoted,
    raw_bytes,
    without_missing,
)
from sureset.data.schema.conventions import RawTable, check_habits

NUMBER, DATE, CLOCK, CATEGORY, PROSE = "number", "date", "clock", "category", "prose"
BLANK = "blank"
"""A column without any value. Nothing can be learnt from it, so it is always read as missing."""

_HOLDS = {
    NUMBER: "numbers",
    DATE: "dates",
    CLOCK: "times of day or durations",
    CATEGORY: "text",
    PROSE: "free text",
    BLANK: "nothing",
}
_NOT_FINITE = "is not a finite number. Correct it, or leave it blank."


@dataclass(frozen=True)
class Column:
    """What one column held when a model was fitted, and how it was spelled.

    Attributes
    ----------
    name : str
    kind : {"number", "date", "clock", "category", "prose", "blank"}
    categories : tuple of str
        The categories of the training rows, from the commonest to the rarest. A saved model has
        only their digests.
    match : {"exact", "neutral", "loose"}
        Whether a text must equal its category, may differ as programs differ in saving it
        (``TRUE`` and ``true``), or may also differ in case and spacing.
    decimal : {".", ",", None}
        The decimal mark, unless it was a point that the file's format implied.
    day_first : bool or None
        Whether 01/02/2024 is in February.
    percent : bool
        Whether 5% may stand for 0.05. In a column of plain figures it could as well mean 5.
    units : tuple of str
        The unit or currency of the numbers. Any further ones were rare, and are read as blank.
    blanks : tuple of str
        Words such as ``"Varies"`` that recurred among the numbers or dates, and are read as blank.
    cycles : tuple of str or None
        For the column that orders rows in time, all that a model may use of it: any of
        ``"hour"``, ``"weekday"`` and ``"season"``.
    point_in_csv : bool
        Whether a comma-separated file overrules `decimal`, as in models of format version 1.

    Examples
    --------
    >>> Column("power", "number", decimal=",", units=("bhp",)).describe()
    'numbers in bhp, with a decimal comma'
    """

    name: str
    kind: str
    categories: tuple[str, ...] = ()
    match: str = NEUTRAL
    decimal: str | None = None
    day_first: bool | None = None
    percent: bool = False
    units: tuple[str, ...] = ()
    blanks: tuple[str, ...] = ()
    cycles: tuple[str, ...] | None = None
    point_in_csv: bool = False

    def __post_init__(self) -> None:
        require(
            self.kind in _HOLDS
            and self.match in MATCHES
            and (self.kind == CATEGORY or not self.categories)
            and (self.kind in (NUMBER, DATE, CLOCK) or self.cycles is None)
            and dates.CYCLES.keys() >= set(self.cycles or ()),
            "A column has an unknown kind.",
        )
        check_habits(self.decimal, self.day_first)

    def describe(self) -> str:
        """Say in plain words how the column is read."""
        if self.kind == BLANK:
            return "not used, since it was always blank"
        if self.kind == CATEGORY:
            if not self.categories:
                return "text that never repeated, so only whether it is blank counts"
            count = f"{len(self.categories):,} categor{'y' if len(self.categories) == 1 else 'ies'}"
            case = ", in any case" if self.match == LOOSE else ""
            if is_concealed(self.categories[0]):
                return count + case
            return f"{count}{case}: {', '.join(map(quoted, self.categories[:3]))}" + (
                " and more" if self.categories[3:] else ""
            )
        parts = [_HOLDS[self.kind] + (f" in {self.units[0]}" if self.units else "")]
        if self.units[1:]:
            parts.append(f"with those in {listing(self.units[1:])} read as blank")
        if self.blanks:
            parts.append(f"with {listing(self.blanks)} read as blank")
        if self.decimal == ",":
            parts.append("with a decimal comma")
        if self.percent:
            parts.append("where 5% is 0.05")
        if self.day_first is not None:
            parts.append(f"with the {'day' if self.day_first else 'month'} first")
        if self.cycles is not None:
            uses = (
                f"through the {' and '.join(self.cycles)}" if self.cycles else "to order the rows"
            )
            parts.append(f"used only {uses}")
        return ", ".join(parts)

    @property
    def recurring(self) -> bool:
        """Whether a model must take `recurring_parts` in place of the column's values."""
        return self.cycles is not None

    def recurring_parts(self, days: Floats) -> Floats:
        """Rows by the numbers that stand for `cycles`, of which there may be none."""
        parts = [part for cycle in self.cycles or () for part in dates.CYCLES[cycle](days)]
        return np.stack(parts, axis=1) if parts else np.empty((len(days), 0))

    def trained_on(self, kind: Kind, cells: Floats) -> "Column":
        """The column with what may be learnt only from training rows, given those rows' cells."""
        if isinstance(kind, Texts):
            counts = np.bincount(cells.astype(np.intp) + 1, minlength=len(kind) + 1)[1:]
            if not counts.any():
                return Column(self.name, BLANK)
            if self.kind != CATEGORY:
                return self
            seen = zip(kind, counts.tolist(), strict=True)
            return replace(self, categories=learn_categories(seen, self.match))
        if np.isnan(cells).all():
            return Column(self.name, BLANK)
        return replace(self, cycles=dates.cycles_in(cells)) if self.cycles else self

    def needs_parsing(self, kind: Kind) -> bool:
        """Whether cells of this kind must go through `ColumnReader` before `read` can take them."""
        if self.kind in (NUMBER, CLOCK):
            return isinstance(kind, Texts)
        if self.kind in (CATEGORY, PROSE):  # once categories are learnt, `read` finds their numbers
            return kind == NUMBER and not self.categories
        return self.kind == DATE and kind != DATE

    def read(self, kind: Kind, cells: Floats) -> Floats:
        """Parsed cells as numbers, category codes or checksums of prose, with NaN for blanks."""
        if self.kind == BLANK:
            return np.full(len(cells), np.nan)
        if isinstance(kind, Texts) and self.kind in (CATEGORY, PROSE):
            code = self._codes.of_text if self.kind == CATEGORY else _checksum
            codes = cells.astype(np.intp)
            if len(codes) < len(kind):  # some rows of a larger table
                return np.array([code(kind[at]) if at >= 0 else np.nan for at in codes.tolist()])
            return np.array([*map(code, kind), np.nan])[codes]
        if kind == self.kind or (self.kind, kind) == (CLOCK, NUMBER) or np.isnan(cells).all():
            return cells
        if (self.kind, kind) == (CATEGORY, NUMBER) and self._codes.takes_numbers:
            distinct, positions = np.unique(cells, return_inverse=True)
            return np.array(list(map(self._codes.of_number, distinct.tolist())))[positions]
        now = "text" if isinstance(kind, Texts) else _HOLDS[kind]
        raise InputError(
            f"Column {self.name!r} held {_HOLDS[self.kind]} in training, but holds {now} "
            "now. Give it the same type as in training."
        )

    def _for_saving(self) -> "Column":
        return replace(self, categories=tuple(concealed(c, self.match) for c in self.categories))

    @cached_property
    def _codes(self) -> CategoryCodes:
        return CategoryCodes(self.name, self.categories, self.match)


class ColumnReader:
    """Parses the cells of one file or data frame as some columns."""

    def __init__(self, cells: RawTable, columns: Sequence[Column]) -> None:
        self._cells = cells
        names = [column.name for column in columns]
        self._sources = dict(zip(names, cells.find(names), strict=True))
        is_csv = cells.delimiter == "," and not cells.is_frame
        self._marks = {
            self._sources[column.name]: None if is_csv and column.point_in_csv else column.decimal
            for column in columns
            if column.kind == NUMBER
        }
        self._orders = {self._sources[c.name]: c.day_first for c in columns if c.kind == DATE}

    def plain_numbers(self, column: Column) -> Floats | None:
        """A column that is already finite floats. For few rows, Arrow's calls are all the cost."""
        cells = self._cells.table.column(self._sources[column.name])
        if column.kind != NUMBER or cells.num_chunks != 1 or cells.null_count:
            return None
        if cells.type != pa.float64():
            return None
        values = np.asarray(np.from_dlpack(cells.chunk(0)), np.float64)
        return values if np.isfinite(values).all() else None

    def read(self, column: Column) -> tuple[pa.Array, str]:
        """The column as float64 or text; and what is wrong, if some cells had to be left blank."""
        name = self._sources[column.name]
        if column.kind == BLANK:
            return pa.nulls(len(self._cells.table), pa.float64()), ""
        cells = flat(self._cells.table[name])
        if column.kind == NUMBER and is_number(cells.type):
            values = numbers.as_float64(cells)
            return numbers.finite(values), self._fault(name, pc.is_inf(values), _NOT_FINITE)
        if column.kind == DATE and is_date(cells.type):
            return dates.days_since_1970(cells), ""
        text = as_text(cells, name)
        if column.blanks:
            text = blanked(text, pc.is_in(text, pa.array(column.blanks)))
        if column.kind == NUMBER:
            return self._numbers(column, name, text)
        if column.kind == DATE:
            return self._dates(name, text)
        if column.kind == CLOCK:
            values = per_distinct(text, dates.parse_clock)
            problem = "is not a time of day. Write it as in 14:30, or leave it blank."
            return values, self._fault(name, _unread(text, values), problem)
        return text, ""

    def _numbers(self, column: Column, name: str, text: pa.Array) -> tuple[pa.Array, str]:
        if column.units:
            text, foreign = numbers.in_units(text, column.units)
            problem = f"is not in {column.units[0]}, as the model's numbers were. Convert it."
            if fault := self._fault(name, foreign, problem):
                return numbers.parse_numbers(text, None), fault
        mark = self._cells.decimal_mark(name, self._marks)
        values = numbers.parse_numbers(text, mark)
        if (unread := _unread(text, values)) is not None:
            if (flags := numbers.parse_flags(text)) is not None:
                return flags, ""
            cell = text.filter(unread)[:1]
            if (
                numbers.split_units(cell)[1][0].as_py()
                and not numbers.looks_numeric(cell)[0].as_py()
            ):
                problem = "has a unit, but the model's numbers had none. Write it as those were."
            elif not numbers.looks_finite(cell).true_count:
                problem = _NOT_FINITE
            elif mark is None:
                problem = (
                    "could have a decimal mark or a thousands separator. Give --decimal . or ,"
                )
            else:
                problem = f"does not fit the decimal mark {mark!r}. Spell the numbers alike"
                problem += (
                    "." if self._cells.is_frame else ", or give the right mark with --decimal."
                )
            return values, self._fault(name, unread, problem)
        if column.percent or ord("%") not in raw_bytes(text):
            return values, ""
        problem = (
            "is a percentage, but the model was built on plain figures. Write it as those were."
        )
        return values, self._fault(name, pc.ends_with(text, "%"), problem)

    def _dates(self, name: str, text: pa.Array) -> tuple[pa.Array, str]:
        day_first = self._cells.day_order(name, self._orders)
        values = dates.parse_dates(text, day_first)
        if (unread := _unread(text, values)) is None:
            return values, ""
        fix = "--day-first or --month-first"
        if self._cells.is_frame:
            fix = "it as dates, as pandas.to_datetime does with dayfirst="
        if not dates.looks_like_date(text.filter(unread)[:1]).true_count:
            problem = "is not a date. Write it as in 2024-01-31, or leave it blank."
        elif day_first is None:
            problem = f"could have the day or the month first. Give {fix}."
        else:
            problem = (
                f"does not have the {'day' if day_first else 'month'} first, as was expected. "
                f"Spell the dates alike, or give {fix}."
            )
        return values, self._fault(name, unread, problem)

    def _fault(self, name: str, where: pa.Array | None, problem: str) -> str:
        if where is None or not where.true_count:
            return ""
        row, table = pc.index(where, True).as_py(), self._cells.table
        count = f" {where.true_count:,} of the {len(table):,} rows read have such a cell."
        cell = f"{quoted(table[name][row])} in column {name!r}, {self._cells.place(row)},"
        return f"{cell} {problem}{count if where.true_count > 1 else ''}"


def _unread(text: pa.Array, values: pa.Array) -> pa.Array | None:
    """Which cells hold something that could not be read, if any do."""
    if values.null_count == text.null_count:
        return None
    unread = pc.and_(values.is_null(), without_missing(text).is_valid())
    return unread if unread.true_count else None


def _checksum(text: str) -> float:
    return zlib.crc32(text.encode(errors="replace"))
