"""The service, apart from HTTP: it answers rows only once they are in the ledger."""

import json
import shlex
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sureset._base.display import plain
from sureset._base.errors import InputError, listing, require
from sureset.certification.standing import each_part, parts_of
from sureset.data.formats.ledger import AUDIT, REVIEW, ROW_COLUMN
from sureset.guard.findings import FEWEST_ROWS
from sureset.jobs.identity import identity
from sureset.jobs.tasks.task import Request
from sureset.web.ledger import Cells, Entry, Ledger
from sureset.web.served import SentRow, ServedModel
from sureset.web.watch import FAILED_PROMISE, RECENT_ROWS, Watch

RESULTS = ("accepted", "review", "audit", "no rule", "repeat")
_SECONDS_A_DAY, _SECONDS_BETWEEN_DROPS = 86_400, 600


@dataclass(eq=False)
class Call:
    """One request for decisions. It ends with each row's answer as JSON, or with a failure."""

    rows: Sequence[object]
    key: str = ""
    answers: Sequence[str] = ()
    failure: Exception | None = None


class Service:
    """Whoever uses its model, watch or ledger holds its `lock`."""

    def __init__(
        self,
        model: Path,
        ledger: Path,
        request: Request,
        audit: float,
        keep_days: float | None = None,
    ) -> None:
        require(0 <= audit <= 1, f"--audit must be a share from 0 to 1, not {audit}.")
        require(keep_days is None or keep_days > 0, "--keep-days must be above 0.")
        self.path, self.audit, self._request, self._keep_days = model, audit, request, keep_days
        self.lock, self.results = threading.RLock(), Counter(dict.fromkeys(RESULTS, 0))
        self.refused_model: str | None = None
        self.write_failure: str | None = None
        self._stamp, self._next_drop = self._file_stamp(), 0.0
        served = self._loaded()
        self.ledger = Ledger(ledger)
        try:
            watch = Watch(served, self.ledger)
            with suppress(InputError):  # this model may be for a feed with other columns
                watch.recall(self.ledger.latest(RECENT_ROWS))
            self._adopt(served, watch)
        except BaseException:
            self.ledger.close()
            raise

    def _loaded(self) -> ServedModel:
        model = ServedModel(self.path, self._request)
        if model.predictor.policy and self.audit:
            model.job.request = replace(model.job.request, audit=self.audit)
        return model

    def _adopt(self, model: ServedModel, watch: Watch) -> None:
        blank: Cells = dict.fromkeys((*model.needed, *model.targets))
        about = identity(model.predictor).to_dict()
        self.ledger.enrol(model.predictor.id, model.purpose, about, blank)
        watch.recall_outcomes()
        self.model, self.watch = model, watch

    def decide(self, calls: Sequence[Call]) -> None:
        """Answer calls that came together as one batch, with one write. A bad one fails alone."""
        with self.lock:
            together: dict[Call, list[SentRow]] = {}
            for call in calls:
                try:
                    rows = self.model.rows(call.rows, call.key)
                except InputError as error:
                    call.failure = error
                    continue
                if len(rows) >= FEWEST_ROWS or self.model.reads_alone(rows):
                    self._settle({call: rows})
                else:
                    together[call] = rows
            self._settle(together)

    def _settle(self, calls: dict[Call, list[SentRow]]) -> None:
        try:
            answers = self._answered([row for rows in calls.values() for row in rows])
        except Exception as error:
            for call, rows in calls.items():
                if len(calls) > 1 and not isinstance(error, sqlite3.Error):
                    self._settle({call: rows})
                else:
                    call.failure = error
        else:
            for call, rows in calls.items():
                call.answers = [next(answers) for _ in rows]

    def _answered(self, rows: Sequence[SentRow]) -> Iterator[str]:
        answers: dict[object, str] = {}
        new: dict[object, int] = {}
        names = [(row.id, row.key) if row.key else at for at, row in enumerate(rows)]
        for at, (name, row) in enumerate(zip(names, rows, strict=True)):
            if row.key and (earlier := self.ledger.earlier_answer(row.id, row.key)):
                answers[name] = earlier
            else:
                new.setdefault(name, at)
        if new:
            places = list(new.values())
            answers.update(
                zip(new, self._recorded([rows[at] for at in places], places), strict=True)
            )
        self.results["repeat"] += len(rows) - len(new)
        return map(answers.__getitem__, names)

    def _recorded(self, rows: Sequence[SentRow], places: Sequence[int]) -> list[str]:
        """Answer new rows, and write them down."""
        model, watch, first = self.model, self.watch, self.ledger.last_row + 1
        job, predictor, cells = model.job, model.predictor, [row.cells for row in rows]
        batch = job.read(model.chunk(cells, first_row=first, places=places))
        answers = watch.recent.judged(predictor.answer(batch, job.request))
        made, hold, draws = answers.decisions, watch.stop, predictor.audit_draws(batch, job.request)
        results = np.full(len(rows), "no rule", object)
        if made is not None:
            if hold:
                every, reason = np.ones(len(rows), np.bool_), f"on hold: {hold}"
                made = each_part(made, lambda part: part.withheld(every, reason))
                answers = replace(answers, decisions=made)
            is_accepted = np.all([part.accepted for part in parts_of(made)], axis=0)
            results = np.where(is_accepted, "accepted", "review").astype(object)
        # Every row then needs a person anyway, and as audits they can calibrate the next rule.
        chance = 1.0 if made is not None and hold == FAILED_PROMISE else self.audit
        results[draws < chance] = "audit"
        if answers.because is not None:
            answers.because[draws < chance] = None

        now, model_id, entries = time.time(), predictor.id, []
        by_row = zip(rows, model.written(answers), draws.tolist(), results, strict=True)
        for number, (row, columns, draw, result) in enumerate(by_row, first):
            added = {ROW_COLUMN: number, "model_id": model_id, "hold": hold}
            answer = json.dumps(row.sent_ids | columns | added)
            queue = {"audit": AUDIT, "review": REVIEW}.get(result)
            sent = row.id, row.key, row.text
            entries.append(Entry(number, now, *sent, answer, model_id, chance, draw, hold, queue))
        try:
            self.ledger.add(entries, cells, has_lapsed=watch.has_lapsed)
        except sqlite3.Error as error:
            self.write_failure = str(error)
            raise
        self.write_failure = None
        self.results.update(results)
        return [entry.answer for entry in entries]

    def take_outcomes(self, sent: Sequence[object], *, allow_new: bool = False) -> dict[str, int]:
        """Save all these outcomes, or none."""
        named = [row for row in sent if isinstance(row, dict)]
        require(len(named) == len(sent), "Each outcome must be a JSON object.")
        with self.lock:
            outcomes: dict[int, Cells | None] = {}
            read = self.model.outcomes(named, allow_new) if named else []
            for row, outcome in zip(map(self._row_of, named), read, strict=True):
                require(
                    outcomes.setdefault(row, outcome) == outcome,
                    f"The request gives row {row} of the ledger two outcomes. Send only one.",
                )
            changed = self.save(outcomes, "post")
        return {"saved": changed, "unchanged": len(sent) - changed}

    def save(self, outcomes: dict[int, Cells | None], source: str) -> int:
        changed = self.ledger.set_outcomes(outcomes, source)
        self.watch.take_outcomes(changed)
        return len(changed)

    def _row_of(self, sent: dict[str, object]) -> int:
        if (number := sent.get(ROW_COLUMN)) is not None:
            if type(number) is not int:
                raise InputError(f"Column {ROW_COLUMN!r} must be the whole number of the answer.")
            return self.ledger.entry(number).row
        row_id = self.model.named_by(sent)
        either = f"its {listing(self.model.ids)} or " if self.model.ids else ""
        require(row_id, f"Each outcome needs {either}the {ROW_COLUMN!r} of its answer.")
        rows = self.ledger.rows_named(row_id)
        require(rows, f"The ledger has no row with the id {row_id!r}. No outcome was saved.")
        require(
            len(rows) == 1,
            f"The id {row_id!r} was sent with different values, as the rows {listing(rows)} of the "
            f"ledger. Say which one this outcome is for, with {ROW_COLUMN!r}.",
        )
        return rows[0]

    def resume(self) -> None:
        with self.lock:
            self.watch.resume()

    def status(self) -> dict[str, object]:
        model, ledger = shlex.quote(str(self.path)), shlex.quote(str(self.ledger.path))
        target = "" if self.model.predictor.layout else f" --target {self.model.job.layout.target}"
        renewal = (
            "Review the rows that wait, or post their outcomes. Then run `sureset recalibrate "
            f"{model} {ledger}{target} -o new.sureset && mv new.sureset {model}`."
        )
        with self.lock:
            holds, monitor = self.watch.holds(renewal), self.watch.monitor
            promises = monitor.status().to_dict() if monitor else {}
            kept = ("labelled", "coverage", "error", "by_predicted", "missed", "alarms")
            facts = {
                "state": "holding" if holds else "deciding",
                "holds": holds,
                "warnings": self.watch.warnings(),
                "model_id": self.model.predictor.id,
                "refused_model": self.refused_model,
                "write_failure": self.write_failure,
                "audit": self.audit,
                **self.ledger.counts(),
                "monitor": {name: promises[name] for name in kept} if promises else None,
            }
        return dict(plain(facts))

    def tend(self) -> str | None:
        """Take a new model from the file, and drop old rows. Give any news. Call it often."""
        try:
            news = self._swap()
            self._drop()
        except sqlite3.Error as error:
            self.write_failure = str(error)
            return None
        return news

    def _file_stamp(self) -> tuple[int, ...]:
        with suppress(OSError):
            found = self.path.stat()
            return found.st_ino, found.st_size, found.st_mtime_ns
        return ()

    def _swap(self) -> str | None:
        if (stamp := self._file_stamp()) == self._stamp:
            return None
        try:
            model = self._loaded()  # meanwhile the old one goes on answering
            with self.lock:
                watch = Watch(model, self.ledger)
                latest = self.ledger.latest(RECENT_ROWS)
                model.rows(latest[-1:])  # a model that can't read the feed would lose requests
                watch.recall(latest)
                self._adopt(model, watch)
        except InputError as error:
            self._stamp, self.refused_model = stamp, str(error)
            return f"The model {self.model.predictor.id} goes on answering. {error}"
        self._stamp, self.refused_model = stamp, None
        return f"The model {model.predictor.id} now answers."

    def _drop(self) -> None:
        if self._keep_days is None or time.monotonic() < self._next_drop:
            return
        seconds = self._keep_days * _SECONDS_A_DAY
        with self.lock:
            if not self.ledger.drop_some(time.time() - seconds):
                self.ledger.erase_log()
                self._next_drop = time.monotonic() + min(seconds, _SECONDS_BETWEEN_DROPS)
