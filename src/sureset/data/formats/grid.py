"""From a grid of cells to a header and data rows: what CSV files and workbooks share."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import InputError, listing, require
from sureset._base.labels import folded
from sureset.data.formats.chunks import OPENING_ROWS, Lines, Origin, distinct_names
from sureset.data.formats.limits import LONGEST_CELL, check_cell, check_columns
from sureset.data.schema.cells import (
    PADDING,
    first_true,
    flat,
    quoted,
    raw_bytes,
    trimmed,
    without_missing,
)
from sureset.data.schema.numbers import looks_numeric, parse_numbers

SAMPLE_ROWS = 100
STORED_CELLS = {"cells": "stored"}
"""Models of format version 1 learnt a workbook's stored values: 501 where the sheet shows 00501."""
_FEWEST_BELOW, _FEWEST_CATEGORISED = 5, 20
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+")
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_TOTAL = re.compile(
    r"(grand |sub-?)?tota(l|ls|le|al)( général| general)?:?|sum:?|summe:?|gesamt(summe)?:?", re.I
)
_FIGURE = re.compile(r"[\W\d]+([eE][-+]?\d+)?")

Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    row: int
    names: tuple[str, ...]
    """One for each cell of a data row; empty for a column with neither a name nor values."""
    faults: dict[str, str]
    """Why a column cannot be used, by its name."""


def find_header(
    sample: Sequence[Row], expected: Sequence[str], source: str, place: Callable[[int], str]
) -> Header:
    """Pick the header from a table's first rows. `expected` are names that it should hold.

    >>> rows = [["Loans"], [], ["", "age", "paid", ""], ["1", "31", "yes", ""]]
    >>> find_header(rows, [], "loans.csv", str)
    Header(row=2, names=('column 1', 'age', 'paid', ''), faults={})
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
    return Header(position, *distinct_names(_names(header, below), place(position)))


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


def data_rows(
    columns: Sequence[pa.Array], names: Sequence[str], lines: Lines, place: Callable[[int], str]
) -> tuple[pa.Table, Lines]:
    """The named columns, trimmed and without blank rows, and the lines of the rows kept."""
    named = {}
    for position, (name, column) in enumerate(zip(names, map(trimmed, columns), strict=True), 1):
        if len(raw_bytes(column)) > LONGEST_CELL:
            lengths = pc.binary_length(column)
            if (longest := pc.max(lengths).as_py()) > LONGEST_CELL:
                check_cell(longest, place(lines[pc.index(lengths, longest).as_py()]))
        if name:
            named[name] = column
        elif (row := first_true(column.is_valid())) is not None:
            raise InputError(
                f"{quoted(column[row])} in {place(lines[row])} is in column {position}, which has "
                "no name. Name the column in the header, or remove the value."
            )
    table = pa.table(named)
    if all(column.null_count for column in named.values()):
        filled = reduce(pc.or_, (column.is_valid() for column in named.values()))
        table, lines = table.filter(filled), lines[np.asarray(filled)]
    if (row := _repeated_header(table)) is not None:
        raise InputError(
            f"The header appears again in {place(lines[row])}, as if two tables were joined. "
            "Remove that row."
        )
    return table, lines


def _repeated_header(table: pa.Table) -> int | None:
    if table.num_columns < 2:
        return None
    same = pa.scalar(True)
    for name, column in zip(table.column_names, table.columns, strict=True):
        same = pc.and_(same, pc.equal(column, name))
        if not pc.any(same).as_py():
            return None
    return first_true(same)


def refuse_second_header(opening: pa.Table, lines: Lines, origin: Origin) -> None:
    """Refuse a first row that has no figure, and is out of place above the others."""
    if len(opening) < 2:
        return
    first = {name: cell for name, cell in opening.slice(0, 1).to_pylist()[0].items() if cell}
    if any(map(_NUMBER.fullmatch, first.values())):
        return
    if opening.num_columns > 1 and not any(cell.strip("-") for cell in first.values()):
        sign = "only dashes, as a row of units or a ruled line would"
    else:
        sign = _misplaced_words(opening.slice(0, OPENING_ROWS), first)
    require(
        not sign,
        f"There is a second header in {origin.place(lines[0])}: it has {sign}. Remove that row, "
        "or move it further down if it is data.",
    )


def _misplaced_words(opening: pa.Table, first: dict[str, str]) -> str:
    """One odd cell may be a slip, so it takes two. A gap counts only if no cell is ordinary."""
    above: dict[str, list[str]] = {"numbers": [], "other categories": []}
    has_ordinary = False
    for name, cell in first.items():
        cells = flat(opening[name])
        sample = without_missing(cells[:SAMPLE_ROWS])
        counts, below = cells.drop_null().value_counts().field("counts"), sample[1:].drop_null()
        is_word = sample[0].is_valid and not looks_numeric(sample[:1]).true_count
        has_ordinary |= counts[0].as_py() > 1 or (not is_word and sample[0].is_valid)
        if is_word and _FEWEST_BELOW <= len(below) == looks_numeric(below).true_count:
            above["numbers"].append(cell)
        elif is_word and len(below) >= _FEWEST_CATEGORISED and pc.equal(counts, 1).true_count == 1:
            above["other categories"].append(cell)
    words = [cell for cells in above.values() for cell in cells]
    gaps = sum(opening[name].null_count == 1 for name in opening.column_names if name not in first)
    if len(above["numbers"]) > 1 or (words and len(words) + gaps > 1 and not has_ordinary):
        kinds = " and ".join(kind for kind, cells in above.items() if cells)
        return f"{listing(dict.fromkeys(words), most=3)} above columns of {kinds}"
    return ""


def refuse_totals(table: pa.Table, lines: Lines, origin: Origin) -> None:
    """Refuse a last row that has only figures and is called a total, or is one."""
    if not len(table):
        return
    last = {name: cell for name, cell in table.slice(len(table) - 1).to_pylist()[0].items() if cell}
    words = {name: cell for name, cell in last.items() if not _FIGURE.fullmatch(cell)}
    if len(words) > 1:
        return
    if any(_is_total_label(cell, name, table, origin) for name, cell in words.items()) or (
        len(last) < table.num_columns and _adds_up(table, [n for n in last if n not in words])
    ):
        raise InputError(
            f"There is a totals row in {origin.place(lines[-1])}, which would be read as one "
            "more case. Remove it."
        )


def _is_total_label(cell: str, name: str, table: pa.Table, origin: Origin) -> bool:
    # Where other rows have the word too, as in a total loss, it is a category.
    return (
        bool(_TOTAL.fullmatch(cell))
        and len(origin.opening) > 2
        and all(
            pc.equal(flat(rows[name]), cell).true_count <= 1 for rows in (table, origin.opening)
        )
    )


def _adds_up(table: pa.Table, names: Sequence[str]) -> bool:
    """Whether two or more of the last row's figures are the sums of the three or more above."""
    sums = 0
    for name in names[:20]:
        values = parse_numbers(flat(table[name]), None).to_numpy(zero_copy_only=False)
        above = values[:-1][np.isfinite(values[:-1])]
        # Small whole numbers add up by chance, so the sum must also dwarf every term.
        if len(above) > 2 and abs(values[-1]) > max(10, 1.5 * np.abs(above).max()):
            sums += math.isclose(values[-1], sum(above.tolist()), rel_tol=1e-4)
    return sums >= 2
