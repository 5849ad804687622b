"""How a result prints: as text, in a notebook, as a dict and as a data frame."""

import dataclasses
import html
import inspect
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from sureset._base.frames import Frame, FrameColumn, to_numpy
from sureset._base.inputs import Array

if TYPE_CHECKING:
    import pandas as pd

DASH = "-"
_TEXT_WIDTH = 96
_MOST_ROWS = 60
_ATTRIBUTES = re.compile(r"^Attributes\n-+\n(.*?)(?=^\w+\n---|\Z)", re.S | re.M)
# Control characters, line separators, and the marks that reorder text on screen.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Table:
    """Cells that are already text. The first column names the rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Table | str
"""A table, or a paragraph."""


class Result:
    """What every result can do. Subclasses are frozen dataclasses with `repr=False`."""

    def _blocks(self) -> list[Block]:
        """The result as a person reads it. Terminal, notebook and report all show these."""
        raise NotImplementedError

    def _headline(self) -> str:
        """The opening sentence, for others to quote; by default the first block."""
        first = self._blocks()[0]
        return first if isinstance(first, str) else first.title

    def _columns(self) -> Mapping[str, FrameColumn]:
        """The columns of `to_frame`; by default one row of the scalar fields."""
        return columns_of([self.to_dict()])

    def to_dict(self) -> dict[str, Any]:
        """The public fields as plain values that JSON can hold. An undefined rate is None."""
        return _plain_fields(self)

    def to_frame(self) -> "pd.DataFrame":
        """The result as a pandas DataFrame. One with a line for each row has its input's index."""
        import pandas as pd

        columns, index = to_numpy(self._columns()), getattr(self, "index", None)
        if index is None and columns:
            index = pd.RangeIndex(len(next(iter(columns.values()))))
        # For a few rows, working out the two indexes would be half of pandas' time.
        frame = pd.DataFrame(dict(enumerate(columns.values())), index=index)
        frame.columns = _header(tuple(columns)).copy(deep=True)
        return frame

    def __dir__(self) -> list[str]:
        """For tab completion: its methods, and the attributes that its docstring describes."""
        kind = type(self)
        section = _ATTRIBUTES.search(inspect.getdoc(kind) or "")
        described = re.findall(r"^(\w[\w, ]*?)(?: : .*)?$", section[1] if section else "", re.M)
        attributes = [name for line in described for name in line.split(", ")]
        methods = [name for name in dir(kind) if inspect.isfunction(getattr(kind, name))]
        return [name for name in (*attributes, *methods) if not name.startswith("_")]

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return "".join(_as_html(block) for block in self._blocks())


@lru_cache(maxsize=32)
def _header(names: tuple[str, ...]) -> "pd.Index":
    import pandas as pd

    return pd.Index(names)


def percent(share: float, digits: int = 1) -> str:
    """
    >>> percent(0.0875), percent(float("nan"))
    ('8.8%', '-')
    """
    return DASH if math.isnan(share) else f"{share:.{digits}%}"


def level(share: float) -> str:
    """A share that the user chose, with just the digits that it has.

    >>> level(1 - 0.1), level(0.995)
    ('90%', '99.5%')
    """
    return f"{share * 100:.10g}%"


def number(value: float, digits: int = 2) -> str:
    return DASH if math.isnan(value) else f"{value:,.{digits}f}"


def amount(count: int, one: str = "row", several: str | None = None) -> str:
    """A count with its noun, and any verb, in the right number.

    >>> amount(1), amount(1200, "row is", "rows are")
    ('1 row', '1,200 rows are')
    """
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def quantity(value: Any) -> str:
    """A value in the user's own units, which may be of any size.

    >>> quantity(0.012345), quantity(1234567.8), quantity(float("inf"))
    ('0.01235', '1,234,568', 'inf')
    """
    return number(value, 0) if not abs(value) < 1000 and not abs(value) > 1e15 else f"{value:.4g}"


def printable(text: object) -> str:
    r"""Users' text with anything that a terminal would obey spelled out.

    >>> print(printable("a\x1b[2J"))
    a\x1b[2J
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], str(text))


def plain(value: object) -> Any:
    """Any result or part of one, as dicts, lists, text, finite numbers and None."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist() if value.dtype.kind in "biu" else plain(value.tolist())
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [*map(plain, value)]
    if isinstance(value, Result):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return _plain_fields(value)
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    return str(value)


def columns_of(records: Sequence[Mapping[str, object]]) -> Frame:
    """Records as columns. A rate becomes `name`, `name_low`, `name_high` and `name_rows`."""
    flat = [dict(_flat_items(plain(record))) for record in records]
    names = dict.fromkeys(name for record in flat for name in record)
    return {name: frame_column([record.get(name, math.nan) for record in flat]) for name in names}


def frame_column(values: Sequence[object]) -> Array:
    """Plain values as a column of the type that pandas would give them.

    >>> [frame_column(values).dtype.kind for values in ([1, 2], [1, 2.5], [True], [True, 2.5])]
    ['i', 'f', 'b', 'O']
    """
    types = set(map(type, values))
    if types <= {int, float} or types == {bool}:
        return np.array(values)
    return np.fromiter(values, object, len(values))


def _flat_items(record: Mapping[str, object]) -> list[tuple[str, object]]:
    items = []
    for name, value in record.items():
        if isinstance(value, dict) and {"value", "low", "high", "rows"} <= value.keys():
            items.append((name, value["value"]))
            items += [(f"{name}_{part}", value[part]) for part in ("low", "high", "rows")]
        elif not isinstance(value, dict):
            items.append((name, value))
    return [(name, math.nan if value is None else value) for name, value in items]


def _plain_fields(instance: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(instance))
    return {name: plain(getattr(instance, name)) for name in names if not name.startswith("_")}


def shown_rows(table: Table) -> list[list[str]]:
    """The rows for a screen: printable, and cut short where there are too many to read."""
    rows = [[printable(cell) for cell in row] for row in table.rows[:_MOST_ROWS]]
    if hidden := len(table.rows) - len(rows):
        rows.append([f"({hidden:,} more)"] + [""] * (len(table.header) - 1))
    return rows


def as_text(blocks: Sequence[Block]) -> str:
    return "\n\n".join(map(_as_text, blocks))


def _as_text(block: Block) -> str:
    if isinstance(block, str):
        return textwrap.fill(printable(block), _TEXT_WIDTH, break_on_hyphens=False)
    lines = [[printable(name) for name in block.header], *shown_rows(block)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    aligned = [
        "  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]).rstrip()
        for line in lines
    ]
    return "\n".join(filter(None, [printable(block.title), *aligned]))


def _as_html(block: Block) -> str:
    if isinstance(block, str):
        return f"<p>{html.escape(block)}</p>"

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = line("th", block.header) + "".join(line("td", row) for row in shown_rows(block))
    return f"<table><caption>{html.escape(block.title)}</caption>{body}</table>"
