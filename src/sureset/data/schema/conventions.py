"""Which way a table means 1,234 and 01/02/2024.

The answer is one for a whole column of a file, so it cannot depend on the chunking. What was
learnt or stated at fit holds, unless the user or the file's opening rows say otherwise. A later
cell that contradicts the answer is an error.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pyarrow as pa

from sureset._base.errors import require
from sureset._base.inputs import Array
from sureset.data.schema.cells import as_text, is_text, raw_bytes, without_missing
from sureset.data.schema.dates import day_orders
from sureset.data.schema.numbers import decimal_marks, looks_numeric, split_units

Habit = TypeVar("Habit")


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
            others = self.opening().column_names
            mark = sole(self._shown(other, _marks_if_numbers) for other in others)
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
        key = survey, tuple(learnt.items())
        if key not in self.surveys:
            shown = [(self._shown(other, survey), habit) for other, habit in learnt.items()]
            # A column that is spelled as it was at fit is no sign that the others have changed.
            self.surveys[key] = (
                sole(now for now, before in shown if now != {usual if before is None else before}),
                sole(now for now, _ in shown),
            )
        changed, overall = self.surveys[key]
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
    return decimal_marks(split_units(text.unique())[0]) if _has_marks(raw_bytes(text)) else set()


def _marks_if_numbers(text: pa.Array) -> set[str]:
    figures = without_missing(split_units(text.unique())[0]).drop_null()
    return set() if looks_numeric(figures).false_count else decimal_marks(figures)


def _has_marks(content: Array) -> bool:
    return ord(",") in content or ord(".") in content
