"""A service's ledger as a table: each row as it was sent, with its outcome and its audit draw."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from sureset._base.errors import InputError, require
from sureset.data.formats.chunks import OPENING_ROWS, Chunk, Origin, Span

APPLICATION_ID, LEDGER_VERSION = 0x53524C47, 1
ROW_COLUMN, DRAW_COLUMN = "ledger_row", "audit_draw"
AUDIT, REVIEW = 0, 1
"""A row's place in the queue."""
BROKEN_FEED = "broken feed"
_CHUNK_ROWS = 10_000

Cell = str | float | None


def require_ledger(database: sqlite3.Connection, path: Path) -> None:
    require(
        database.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID,
        f"{path} is a database, but not the ledger of sureset serve.",
    )
    require(
        database.execute("PRAGMA user_version").fetchone()[0] <= LEDGER_VERSION,
        f"{path} was written by a later release. Upgrade sureset.",
    )


def as_cell_text(cell: Cell) -> str | None:
    """
    >>> [as_cell_text(cell) for cell in (7.0, 0.5, "07", None)]
    ['7', '0.5', '07', None]
    """
    return cell if cell is None or isinstance(cell, str) else repr(cell).removesuffix(".0")


class LedgerFile:
    """The rows that a ledger held when it was opened. The service may go on writing.

    Decisions are left out, so that no model can be trained on them. So are the rows of a broken
    feed that was later mended.
    """

    def __init__(self, path: Path, since: str | None, *, is_after_change: bool) -> None:
        self._path, self.name = path, str(path)
        with self._opened() as database:
            require_ledger(database, path)

            def one(query: str, *values: object) -> int:
                return int(database.execute(query, values).fetchone()[0] or 0)

            first, last = 0, one("SELECT max(row) FROM rows")
            if is_after_change:
                if first := one("SELECT max(changed_after) FROM models"):
                    self.name += f" since the change at row {first:,}"
            elif since:
                first = one("SELECT max(row) FROM rows WHERE time < ?", _time(since))
            mended = database.execute(
                "SELECT model_id, max(row) FROM rows WHERE hold IS NOT ? GROUP BY 1", [BROKEN_FEED]
            )
            self._among = f"row > {first} AND row <= {last} AND NOT (hold IS :broken AND row < "
            self._among += "coalesce(json_extract(:mended, '$.\"' || model_id || '\"'), 0))"
            self._values = {"broken": BROKEN_FEED, "mended": json.dumps(dict(mended))}

            def among(what: str, where: str = "1") -> int:
                query = f"SELECT {what} FROM rows WHERE {where} AND {self._among}"
                return int(database.execute(query, self._values).fetchone()[0] or 0)

            self.rows: int | None = among("count(*)")
            # Audits are done oldest first, so the rows before the first open one are a fair sample.
            still_open = among("min(row)", f"queue = {AUDIT} AND outcome_time IS NULL") or last + 1
            end = among("max(row)", f"outcome IS NOT NULL AND row < {still_open}")
            # A row that a person could not judge leaves the sample.
            self._sampled = f"row <= {end} AND (outcome IS NOT NULL OR outcome_time IS NULL)"
            if is_after_change and first:
                # These rows are all of one period, so audits count whatever their chance was.
                gap = among("min(draw) * 1e9", f"{self._sampled} AND outcome IS NULL") / 1e9 or 1
                audits = f"{self._sampled} AND queue = {AUDIT}"
                if among("count(*)", audits) > among("count(*)", f"row <= {end} AND draw < {gap}"):
                    self._sampled = audits
            self._is_text = dict(database.execute("SELECT * FROM columns ORDER BY rowid"))
        self.columns: tuple[str, ...] = (*self._is_text, DRAW_COLUMN)
        require(
            self.rows or not first,
            f"There are no rows in {path} since {since}. Wait for some, or give an earlier time "
            "with --since.",
        )

    def chunks(self, first_row: int, rows: int) -> Iterator[Chunk]:
        origin = Origin(str(self._path), lambda: next(self._tables(OPENING_ROWS))[0])
        for table, numbers in self._tables(min(rows, _CHUNK_ROWS)):
            yield Chunk(table, first_row, (Span(origin, np.array(numbers, np.int64)),))
            first_row += len(table)

    def _tables(self, rows: int) -> Iterator[tuple[pa.Table, list[int]]]:
        query = f"""
            SELECT row, cells, outcome, CASE WHEN {self._sampled} THEN draw END
            FROM rows WHERE {self._among} ORDER BY row"""
        with self._opened() as database:
            cursor = database.execute(query, self._values)
            found = cursor.fetchmany(rows)
            while True:
                cells = [json.loads(own) | json.loads(y or "{}") for _, own, y, _ in found]
                columns = {
                    name: pa.array([as_cell_text(row.get(name)) for row in cells], pa.string())
                    if is_text
                    else pa.array([row.get(name) for row in cells], pa.float64())
                    for name, is_text in self._is_text.items()
                }
                columns[DRAW_COLUMN] = pa.array([row[3] for row in found], pa.float64())
                yield pa.table(columns), [row[0] for row in found]
                if not (found := cursor.fetchmany(rows)):
                    return

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        address = f"{self._path.absolute().as_uri()}?mode=ro"
        try:
            with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database:
                yield database
        except sqlite3.Error as error:
            raise InputError(f"Cannot read {self._path}: {error}.") from error


def _time(text: str) -> float:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"--since must be a date or time, such as 2025-01-31 or 2025-01-31T09:30, not {text!r}."
        ) from None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
