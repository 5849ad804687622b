"""From the raw cells below a header to data rows: what CSV files and workbooks share."""

import math
import re
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset.errors import InputError
from sureset.features.cells import first_true, flat, quoted, raw_bytes, trimmed
from sureset.features.numbers import parse_numbers
from sureset.tables.chunks import Lines, Origin
from sureset.tables.limits import LONGEST_CELL, check_cell

_TOTAL = re.compile(
    r"(grand |sub-?)?tota(l|ls|le|al)( général| general)?:?|sum:?|summe:?|gesamt(summe)?:?", re.I
)
_FIGURE = re.compile(r"[\W\d]+([eE][-+]?\d+)?")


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
