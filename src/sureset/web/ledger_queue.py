"""The ledger's waiting rows, as the review page asks for them."""

import json

from sureset._base.errors import require
from sureset.data.formats.ledger import AUDIT, as_cell_text
from sureset.jobs.queue.source import AlreadyAnsweredError, Card, Headway, Question
from sureset.web.ledger import Cells, Entry
from sureset.web.service import Service

_SOURCE = "page"


class LedgerQueue:
    """Audits come first, and show nothing of what the model made of them."""

    def __init__(self, service: Service) -> None:
        self._service, self._ledger, self._lock = service, service.ledger, service.lock

    def question(self) -> Question:
        model, title = self._service.model, self._service.path.name
        target = "; ".join(model.targets)
        match model.task:
            case "regression":
                return Question(title, target, is_number=True)
            case "joint":  # typed as the heading shows: a number for each, with semicolons
                return Question(title, target, allows_new=True)
            case "answers":
                return Question(title, "Is the answer right?", ("yes", "no"))
            case "multilabel":
                return Question(title, target, model.labels, allows_several=True)
        return Question(title, target, model.labels, allows_new=True)

    def headway(self) -> Headway:
        with self._lock:
            counts, hold = self._ledger.counts(), self._service.watch.stop
        audits = counts["audits_waiting"]
        notes = [f"Every row needs a person, because of a {hold}."] if hold else []
        if audits:
            notes.append(f"Audits come first, with no hints: {audits:,} to go.")
        return Headway(counts["outcomes"], audits + counts["reviews_waiting"], " ".join(notes))

    def waiting(self, most: int) -> list[str]:
        with self._lock:
            return list(map(str, self._ledger.waiting(most)))

    def card(self, key: str) -> Card:
        with self._lock:
            entry, model = self._entry(key), self._service.model
            require(self._ledger.is_waiting(entry.row), "That row no longer waits.")
        is_blind, answer = entry.queue == AUDIT, json.loads(entry.answer)
        # Where the rows are another model's output, those very columns are the hint.
        hidden = model.job.schema.names if is_blind and model.predictor.reads_output else ()
        sent = json.loads(entry.cells)
        names = dict.fromkeys((*model.kinds, *sent))
        cells = [(n, as_cell_text(sent[n]) or "") for n in names if n in sent and n not in hidden]
        cells = cells or [("row of the ledger", key)]
        if is_blind:
            return Card(key, cells)
        shortlist = list(map(str, answer.get("shortlist") or ()))
        because = "\n".join(filter(None, (answer.get("reason"), answer.get("because"))))
        return Card(key, cells, shortlist, because)

    def record(self, key: str, label: str | None) -> None:
        with self._lock:
            row, model = self._entry(key).row, self._service.model
            if self._ledger.is_settled_elsewhere(row, _SOURCE):
                raise AlreadyAnsweredError("That row's outcome came in meanwhile, and it was kept.")
            outcome: Cells | None = None
            if label is not None:
                parts = label.split(";") if model.targets[1:] else [label]
                require(
                    len(parts) == len(model.targets),
                    f"Type a number for each of {'; '.join(model.targets)}, with semicolons.",
                )
                (outcome,) = model.outcomes([dict(zip(model.targets, parts, strict=True))], True)
            self._service.save({row: outcome}, _SOURCE)

    def retract(self, key: str) -> None:
        with self._lock:
            self._ledger.reopen(self._entry(key).row, _SOURCE)

    def _entry(self, key: str) -> Entry:
        require(key.isdecimal() and len(key) < 20, "The ledger has no such row.")
        return self._ledger.entry(int(key))
