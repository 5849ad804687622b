"""Finding the header below any title rows."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sureset.errors import InputError, require
from sureset.features.cells import PADDING, quoted
from sureset.tables.limits import check_columns
from sureset.tables.names import folded, refuse_duplicates

SAMPLE_ROWS = 100
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")
_NUMBER = re.compile(r"[-+]?[\d.,]+")

Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    row: int
    names: tuple[str, ...]
    """One for each cell of a data row; empty for a column with neither a name nor values."""


def find_header(
    sample: Sequence[Row], expected: Sequence[str], source: str, place: Callable[[int], str]
) -> Header:
    """Pick the header from a table's first rows. `expected` are names that it should hold.

    >>> rows = [["Loans"], [], ["", "age", "paid", ""], ["1", "31", "yes", ""]]
    >>> find_header(rows, [], "loans.csv", str)
    Header(row=2, names=('column 1', 'age', 'paid', ''))
    """
    check_columns(max(map(len, sample), default=0), source)
    cells = ([cell.strip(PADDING) for cell in row] for row in sample)
    rows = {position: row for position, row in enumerate(cells) if any(row)}
    require(rows, f"{source} is empty. It needs a row of column names, then the data.")
    wanted = {folded(name) for name in expected} - {""}
    position = _best_named(rows, wanted, _first_full(rows))
    header, below = rows[position], [row for at, row in rows.items() if at > position]
    if not wanted.intersection(map(folded, header)):
        _refuse_data(header, place(position))
    refuse_duplicates(header, place(position))
    return Header(position, _names(header, below))


def _reach(row: Row) -> int:
    return max(position for position, cell in enumerate(row, 1) if cell)


def _first_full(rows: dict[int, list[str]]) -> int:
    """The first row that is no title: a title is a few cells that stop short of the data."""
    reaches = Counter(map(_reach, rows.values()))
    usual = max(reaches, key=lambda reach: (reaches[reach] * reach, reach))
    return next(
        position
        for position, row in rows.items()
        if _reach(row) >= usual or sum(map(bool, row)) > max(2, usual / 2)
    )


def _best_named(rows: dict[int, list[str]], wanted: set[str], full: int) -> int:
    """The row with most of the wanted names; among equals, the first full row."""

    def hits(position: int) -> set[str]:
        return wanted.intersection(map(folded, rows[position]))

    if hits(full) == wanted:
        return full
    best = max(rows, key=lambda position: (len(hits(position)), position == full))
    if best > full and len(hits(best)) == 1:
        # One name in a lower row may be a mere value, and then data would be lost as titles.
        recurs = any(hits(position) for position in rows if position != best)
        if recurs or any(map(_NUMBER.fullmatch, rows[best])) or best == max(rows):
            return full
    return best


def _refuse_data(header: Row, place: str) -> None:
    numbers = [cell for cell in header if _NUMBER.fullmatch(cell)]
    if any(map(_FRACTION.fullmatch, numbers)) or len(set(numbers)) < len(numbers):
        raise InputError(
            f"Column names are expected in {place}, but it holds data such as "
            f"{quoted(numbers[0])}. Add a header row that names the columns."
        )


def _names(header: list[str], below: list[list[str]]) -> tuple[str, ...]:
    # A separator at the end of every data row, or of the header alone, makes no column.
    width = Counter(map(len, below)).most_common(1)[0][0] if below else len(header)
    if width < _reach(header) or any(any(row[len(header) :]) for row in below):
        width = len(header)
    names, taken = (header + [""] * width)[:width], set(header)
    for position, name in enumerate(names):
        if not name and any(any(row[position : position + 1]) for row in below):
            name = f"column {position + 1}"
            while name in taken:
                name += "_"
            names[position] = name
    return tuple(names)
