"""Which way a file means 1,234 and 01/02/2024.

The answer is one for a whole column of a file, so it cannot depend on the chunking. It comes
from the first of these that speaks: the user's option, the column's opening rows, those of the
other columns, what was learnt at fit, and the file's format. A later cell that contradicts it
is an error.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import pyarrow as pa

from sureset.features.cells import as_text, raw_bytes
from sureset.features.dates import day_orders
from sureset.features.numbers import decimal_marks
from sureset.tables.chunks import Origin

Habit = TypeVar("Habit")


def sole(evidence: Iterable[set[Habit]]) -> Habit | None:
    """The habit on which all the evidence agrees, if there is one."""
    habits = set[Habit]().union(*evidence)
    return habits.pop() if len(habits) == 1 else None


def decimal_marks_of(table: pa.Table, names: Sequence[str]) -> dict[str, set[str]]:
    return {name: decimal_marks(as_text(table[name], name)) for name in names}


def decimal_mark(
    origin: Origin, name: str, numeric: tuple[str, ...], given: str | None, learnt: str | None
) -> str | None:
    """The decimal mark of one of a file's `numeric` columns, or None if nothing tells."""
    content = raw_bytes(as_text(origin.opening[name], name))
    has_commas = ord(",") in content
    if origin.delimiter is None and not has_commas and ord(".") not in content:
        return "."  # a workbook's true numbers reach us with a point, whatever it displays
    if given:
        return given
    if shown := _shown(origin, name, numeric, decimal_marks):
        return shown
    if origin.delimiter == ",":
        return "."
    return learnt or (None if has_commas or origin.delimiter == ";" else ".")


def day_order(
    origin: Origin, name: str, dated: tuple[str, ...], given: bool | None, learnt: bool | None
) -> bool | None:
    """Whether one of a file's `dated` columns has the day first, or None if nothing tells."""
    if given is not None:
        return given
    shown = _shown(origin, name, dated, day_orders)
    return learnt if shown is None else shown


def _shown(
    origin: Origin, name: str, names: tuple[str, ...], survey: Callable[[pa.Array], set[Habit]]
) -> Habit | None:
    if (survey, names) not in origin.surveys:
        evidence = {other: survey(as_text(origin.opening[other], other)) for other in names}
        origin.surveys[survey, names] = evidence, sole(evidence.values())
    evidence, overall = origin.surveys[survey, names]
    own: set[Habit] = evidence[name]
    # A column that shows both habits gets one, so that a cell with the other is pointed out.
    return max(own, key=str) if own else overall
