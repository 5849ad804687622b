"""The ledger: every row that was answered, and its outcome, in one SQLite file."""

import json
import os
import sqlite3
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from sureset._base.errors import InputError, require
from sureset.data.formats.ledger import (
    APPLICATION_ID,
    AUDIT,
    BROKEN_FEED,
    LEDGER_VERSION,
    REVIEW,
    Cell,
    require_ledger,
)
from sureset.data.formats.limits import MOST_COLUMNS

Cells = dict[str, Cell]
_STRETCH = 100
"""Where so many rows in a run all have outcomes, nobody chose which of them got one."""
_DROPPED_AT_ONCE = 2_000
_TABLES = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {LEDGER_VERSION};
CREATE TABLE models (
    model_id TEXT PRIMARY KEY, time REAL NOT NULL, purpose TEXT NOT NULL, about TEXT NOT NULL,
    watched_after INTEGER NOT NULL DEFAULT 0, alarm TEXT, changed_after INTEGER
);
CREATE TABLE columns (name TEXT PRIMARY KEY, is_text INTEGER NOT NULL);
CREATE TABLE rows (
    row INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, id TEXT NOT NULL, key BLOB,
    cells TEXT NOT NULL, answer TEXT NOT NULL, model_id TEXT NOT NULL,
    audit_chance REAL NOT NULL, draw REAL NOT NULL, hold TEXT, queue INTEGER,
    outcome TEXT, outcome_time REAL, outcome_source TEXT
);
CREATE UNIQUE INDEX sent ON rows (id, key) WHERE key IS NOT NULL;
CREATE INDEX waiting ON rows (queue, row) WHERE queue IS NOT NULL AND outcome_time IS NULL;
CREATE INDEX labelled ON rows (row) WHERE outcome IS NOT NULL;
COMMIT;
"""


class Entry(NamedTuple):
    """A row as it is first written. `cells` and `answer` are JSON."""

    row: int
    time: float
    id: str
    key: bytes | None
    cells: str
    answer: str
    model_id: str
    audit_chance: float
    draw: float
    hold: str | None
    queue: int | None


class Ledger:
    """One service writes it, one call at a time. What has been written survives a power cut."""

    def __init__(self, path: Path) -> None:
        self.path, real = path, path.resolve()
        with ExitStack() as closing:
            try:
                lock = FileLock(real.with_name(f".{real.name}.lock"), 0, thread_local=False)
                require(real.parent.is_dir(), f"There is no folder {path.parent} for the ledger.")
                closing.enter_context(lock)
                os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
                if not path.stat().st_size:  # SQLite gives its other files the same mode
                    path.chmod(0o600)
                self._database = sqlite3.connect(
                    path, isolation_level=None, check_same_thread=False
                )
                closing.callback(self._database.close)
                if not self._one("SELECT count(*) FROM sqlite_master"):
                    self._database.executescript(_TABLES)
                require_ledger(self._database, path)
                self._database.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = 1"
                )
            except Timeout:
                raise InputError(
                    f"Another service is writing {path}. Stop it, or give another --ledger."
                ) from None
            except (OSError, sqlite3.Error) as error:
                cause = getattr(error, "strerror", None) or error
                raise InputError(
                    f"Cannot use {path} as the ledger: {cause}. Give another --ledger."
                ) from error
            self._closing = closing.pop_all()
        self._read_columns()

    def close(self) -> None:
        self._closing.close()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """All that is written in the block is on the disk when it ends, or else none of it."""
        try:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database
            self._database.commit()
        except BaseException:
            self._database.rollback()
            self._read_columns()
            raise

    def _one(self, query: str, *values: object) -> int:
        return int(self._database.execute(query, values).fetchone()[0] or 0)

    def _read_columns(self) -> None:
        self._is_text: dict[str, bool] = dict(self._database.execute("SELECT * FROM columns"))

    def _note_columns(self, rows: Iterable[Cells]) -> None:
        known = self._is_text
        for name, is_text in dict.fromkeys(
            (name, type(cell) is str) for cells in rows for name, cell in cells.items()
        ):
            if is_text > known[name] if name in known else len(known) < MOST_COLUMNS - 1:
                known[name] = is_text
                self._database.execute(
                    "INSERT INTO columns VALUES (?, ?) ON CONFLICT DO UPDATE SET is_text = 1",
                    (name, is_text),
                )

    def enrol(self, model_id: str, purpose: str, about: Mapping[str, object], blank: Cells) -> None:
        """Record a model that is about to answer. `blank` has the columns that it needs."""
        for (first,) in self._database.execute("SELECT purpose FROM models LIMIT 1").fetchall():
            require(
                first == purpose,
                f"{self.path} is for {first}, and this model is for {purpose}. Serve it with "
                "another --ledger.",
            )
        with self._writing() as database:
            database.execute(
                "INSERT OR IGNORE INTO models (model_id, time, purpose, about) VALUES (?, ?, ?, ?)",
                (model_id, time.time(), purpose, json.dumps(about)),
            )
            self._note_columns([blank])

    def alarm(self, model_id: str) -> str | None:
        """How this model's promise has failed, if it has."""
        query = "SELECT max(alarm) FROM models WHERE model_id = ?"
        found: str | None = self._database.execute(query, [model_id]).fetchone()[0]
        return found

    def set_alarm(self, model_id: str, finding: str | None, row: int | None) -> None:
        with self._writing() as database:
            query = "UPDATE models SET alarm = ?, changed_after = ? WHERE model_id = ?"
            database.execute(query, (finding, row, model_id))

    def watch_afresh(self, model_id: str) -> None:
        with self._writing() as database:
            database.execute(
                "UPDATE models SET alarm = NULL, watched_after = :row, changed_after = :row "
                "WHERE model_id = :id",
                {"row": self.last_row, "id": model_id},
            )

    @property
    def last_row(self) -> int:
        """No number is used twice, even once its row has been dropped."""
        return self._one("SELECT max(seq) FROM sqlite_sequence")

    def earlier_answer(self, row_id: str, key: bytes) -> str | None:
        query = "SELECT answer FROM rows WHERE id = ? AND key = ?"
        found = self._database.execute(query, (row_id, key)).fetchall()
        return str(found[0][0]) if found else None

    def add(self, entries: Sequence[Entry], rows: Iterable[Cells], *, has_lapsed: bool) -> None:
        """A certificate's first lapse marks where the rows for the next one begin."""
        names, marks = ", ".join(Entry._fields), ", ".join("?" * len(Entry._fields))
        with self._writing() as database:
            database.executemany(f"INSERT INTO rows ({names}) VALUES ({marks})", entries)
            self._note_columns(rows)
            if has_lapsed:
                database.execute(
                    "UPDATE models SET changed_after = ? "
                    "WHERE model_id = ? AND changed_after IS NULL",
                    (entries[0].row - 1, entries[0].model_id),
                )

    def rows_named(self, row_id: str) -> list[int]:
        query = "SELECT row FROM rows WHERE id = ? AND key IS NOT NULL ORDER BY row"
        return [row for (row,) in self._database.execute(query, [row_id])]

    def entry(self, row: int) -> Entry:
        query = f"SELECT {', '.join(Entry._fields)} FROM rows WHERE row = ?"
        found = self._database.execute(query, [row]).fetchall() if 0 < row < 2**63 else []
        require(found, f"The ledger has no row {row}.")
        return Entry(*found[0])

    def set_outcomes(self, outcomes: Mapping[int, Cells | None], source: str) -> list[int]:
        """Give the rows whose outcome this changed. None says that a person could not tell."""
        changed, now = [], time.time()
        with self._writing() as database:
            for row, outcome in outcomes.items():
                text = outcome and json.dumps(outcome)
                if database.execute(
                    "UPDATE rows SET outcome = :text, outcome_time = :now, "
                    "outcome_source = :source WHERE row = :row "
                    "AND (outcome_time IS NULL OR outcome IS NOT coalesce(:text, outcome))",
                    {"text": text, "now": now, "source": source, "row": row},
                ).rowcount:
                    changed.append(row)
                elif text:  # it is now this source's word too, so another can't take it back
                    query = "UPDATE rows SET outcome_source = ? WHERE row = ?"
                    database.execute(query, (source, row))
            self._note_columns(filter(None, outcomes.values()))
        return changed

    def is_settled_elsewhere(self, row: int, source: str) -> bool:
        query = "SELECT count(outcome) FROM rows WHERE row = ? AND outcome_source != ?"
        return bool(self._one(query, row, source))

    def reopen(self, row: int, source: str) -> None:
        """Take back an outcome, unless another source has since given one."""
        with self._writing() as database:
            database.execute(
                "UPDATE rows SET outcome = NULL, outcome_time = NULL, outcome_source = NULL "
                "WHERE row = ? AND outcome_source = ?",
                (row, source),
            )

    def waiting(self, most: int) -> list[int]:
        """Audits first, and the oldest first."""
        query = (
            "SELECT row FROM rows WHERE queue IS NOT NULL AND outcome_time IS NULL "
            "ORDER BY queue, row LIMIT ?"
        )
        return [row for (row,) in self._database.execute(query, [most])]

    def is_waiting(self, row: int) -> bool:
        query = "SELECT count(queue) FROM rows WHERE row = ? AND outcome_time IS NULL"
        return bool(self._one(query, row))

    def counts(self) -> dict[str, int]:
        waiting = "SELECT count(*) FROM rows WHERE queue = ? AND outcome_time IS NULL"
        return {
            "rows": self.last_row,
            "outcomes": self._one("SELECT count(*) FROM rows WHERE outcome IS NOT NULL"),
            "audits_waiting": self._one(waiting, AUDIT),
            "reviews_waiting": self._one(waiting, REVIEW),
        }

    def latest(self, most: int) -> list[Cells]:
        query = "SELECT cells FROM rows ORDER BY row DESC LIMIT ?"
        return [json.loads(cells) for (cells,) in self._database.execute(query, [most])][::-1]

    def evidence(self, model_id: str, rows: Collection[int]) -> Iterator[dict[int, Cells]]:
        """What these rows' outcomes add to a fair sample of a model's rows, some at a time.

        That is the audits among them, and each whole stretch that they have completed.
        """
        found: dict[int, Cells] = {}
        after = self._one("SELECT max(watched_after) FROM models WHERE model_id = ?", model_id)
        for start in sorted({(row - 1) // _STRETCH * _STRETCH for row in rows if row > after}):
            stretch = self._database.execute(
                "SELECT row, cells, outcome, queue, hold, model_id FROM rows "
                "WHERE row > ? AND row <= ? AND outcome IS NOT NULL",
                (start, start + _STRETCH),
            ).fetchall()
            for row, cells, outcome, queue, hold, answered_by in stretch:
                is_fair = len(stretch) == _STRETCH or (queue == AUDIT and row in rows)
                if is_fair and row > after and answered_by == model_id and hold != BROKEN_FEED:
                    found[row] = json.loads(cells) | json.loads(outcome)
            if len(found) >= _STRETCH:
                yield found
                found = {}
        if found:
            yield found

    def labelled(self, most: int) -> list[int]:
        """The latest rows that have an outcome, in order."""
        query = "SELECT row FROM rows WHERE outcome IS NOT NULL ORDER BY row DESC LIMIT ?"
        return [row for (row,) in self._database.execute(query, [most])][::-1]

    def drop_some(self, before: float) -> int:
        """Erase some of the rows that came before a time: so few that requests hardly wait."""
        oldest = f"SELECT row, time FROM rows ORDER BY row LIMIT {_DROPPED_AT_ONCE}"
        with self._writing() as database:
            query = f"DELETE FROM rows WHERE row IN (SELECT row FROM ({oldest}) WHERE time < ?)"
            return database.execute(query, [before]).rowcount

    def erase_log(self) -> None:
        """Dropped rows stay in the write-ahead log until it is emptied. A reader puts this off."""
        self._database.executescript(
            "PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 5000"
        )
