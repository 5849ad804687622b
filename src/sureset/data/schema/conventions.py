"""Which way a table means 1,234 and 01/02/2024.

The answer is one for a whole column of a file, so it cannot depend on the chunking. What was
learnt or stated at fit holds, unless the user or the file's opening rows say otherwise. A later
cell that contradicts the answer is an error.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from sureset._base.errors import require
from sureset._base.inputs import Array
from sureset.data.schema.cells import as_text, is_text, raw_bytes, without_missing
from sureset.data.schema.dates import day_orders
from sureset.data.schema.numbers import decimal_marks, looks_numeric, parse_plain, split_units

Habit = TypeVar("Habit")
_ONLY_A_POINT = re.compile(r"-?(0\.\d+|\d+\.(\d\d?|\d{4,}))", re.ASCII)


@dataclass(frozen=True, eq=False)
class RawTable:
    """Rows of one file or data frame as they were typed, and whatever tells how to read them."""

    table: pa.Table
    place: Callable[[int], str]
    """Where a row stands, as in 'line 12 of loans.csv'."""
    find: Callable[[Sequence[str]], Sequence[str]]
    """The table's own spelling of each column name."""
    opening: Callable[[], pa.Table]
    delimiter: str | None
    """None for workbooks and Parquet."""
    surveys: dict[Hashable, Any] = field(default_factory=dict)
    """What the opening rows have shown so far, so that each chunk need not look again."""
    decimal: str | None = None
    day_first: bool | None = None
    is_frame: bool = False

    def __post_init__(self) -> None:
        check_habits(self.decimal, self.day_first)

    @classmethod
    def of_frame(cls, columns: Mapping[str, pa.Array]) -> "RawTable":
        """A data frame's text is read as it would be in a comma-separated file."""
        table = pa.table(dict(columns))
        return cls(
            table, "row {} (counting from 0)".format, list, lambda: table, ",", is_frame=True
        )

    def decimal_mark(self, name: str, learnt: Mapping[str, str | None]) -> str | None:
        """A column's decimal mark, or None if nothing tells. `learnt` has all that hold numbers."""
        content = raw_bytes(as_text(self.opening()[name], name))
        has_commas = ord(",") in content
        if self.delimiter is None and not has_commas and ord(".") not in content:
            return "."  # a workbook's true numbers reach us with a point, whatever it displays
        mark = self.decimal or self._settled(name, learnt, marks_shown, ".")
        if mark is None and any(map(_has_marks, (content, self._content(name)))):
            if _marks_if_numbers not in self.surveys:
                others = self.opening().column_names
                shown = sole(self._shown(other, _marks_if_numbers) for other in others)
                self.surveys[_marks_if_numbers] = shown
            mark = self.surveys[_marks_if_numbers]
        if mark or self.delimiter == ",":
            return mark or "."
        return None if has_commas or self.delimiter == ";" else "."

    def day_order(self, name: str, learnt: Mapping[str, bool | None]) -> bool | None:
        """Whether a column has the day first, or None if nothing tells."""
        if self.day_first is not None:
            return self.day_first
        return self._settled(name, learnt, day_orders, None)

    def _settled(
        self,
        name: str,
        learnt: Mapping[str, Habit | None],
        survey: Callable[[pa.Array], set[Habit]],
        usual: Habit | None,
    ) -> Habit | None:
        if habits := self._shown(name, survey):
            # A column that shows both habits gets one, so that a cell with the other is named.
            return max(habits, key=str)
        # Each column of a reader asks with the same mapping, which is gone through only once.
        asked, changed, overall = self.surveys.get(survey, (None, None, None))
        if asked is not learnt:
            shown = [(self._shown(other, survey), habit) for other, habit in learnt.items()]
            # A column that is spelled as it was at fit is no sign that the others have changed.
            changed = sole(now for now, old in shown if now != {usual if old is None else old})
            overall = sole(now for now, _ in shown)
            self.surveys[survey] = learnt, changed, overall
        return next(
            (habit for habit in (changed, learnt[name], overall) if habit is not None), None
        )

    def _shown(self, name: str, survey: Callable[[pa.Array], set[Habit]]) -> set[Habit]:
        if (survey, name) not in self.surveys:
            cells = self.opening()[name]
            is_spelled = is_text(cells.type)
            self.surveys[survey, name] = survey(as_text(cells, name)) if is_spelled else set()
        shown: set[Habit] = self.surveys[survey, name]
        return shown

    def _content(self, name: str) -> Array:
        return raw_bytes(as_text(self.table[name], name))


def check_habits(decimal: str | None, day_first: bool | None) -> None:
    require(
        isinstance(decimal, str | None) and decimal in (None, ".", ","),
        f"--decimal must be '.' or ',', not {decimal!r}.",
    )
    require(isinstance(day_first, bool | None), f"day_first must be a bool, not {day_first!r}.")


def sole(evidence: Iterable[set[Habit]]) -> Habit | None:
    """The habit on which all the evidence agrees, if there is one."""
    habits = set[Habit]().union(*evidence)
    return habits.pop() if len(habits) == 1 else None


def marks_shown(text: pa.Array) -> set[str]:
    """The decimal marks without which some cell could not be read, whatever its unit."""
    if not _has_marks(content := raw_bytes(text)):
        return set()
    # The usual case is spared the long patterns, which take a millisecond for each column.
    has_point = any(cell and _ONLY_A_POINT.fullmatch(cell) for cell in text[:8].to_pylist())
    if has_point and ord(",") not in content and parse_plain(text) is not None:
        return {"."}
    return decimal_marks(split_units(text.unique())[0])


def _marks_if_numbers(text: pa.Array) -> set[str]:
    figures = without_missing(split_units(text.unique())[0]).drop_null()
    return set() if looks_numeric(figures).false_count else decimal_marks(figures)


def _has_marks(content: Array) -> bool:
    return ord(",") in content or ord(".") in content
