"""A review as the page's source of rows, with each round following the last by itself."""

import threading
import time

import numpy as np

from sureset._base.errors import require
from sureset.jobs.queue.folder import ReviewFolder
from sureset.jobs.queue.source import Card, Headway, Question
from sureset.review.labels import CANT_TELL

PAUSE_SECONDS = 3.0
"""After a round, for its last answer to be taken back; and at the end, for pages to hear of it."""
_STEPS = {
    "learning": "Your answers to these rows teach the model.",
    "checking": "These rows check the model, so its answers are hidden.",
    "finishing": "The model's answers are not verified for these rows, so they need a person.",
}


class Rounds:
    """A `RowSource`. Rounds are chosen only in `is_over`, on the thread that keeps asking it."""

    def __init__(self, folder: ReviewFolder) -> None:
        self._folder, self._review, self._table = folder, folder.review, folder.table
        self._lock = threading.Lock()
        self._begin_round()

    def _begin_round(self) -> None:
        self._folder.advance()
        review = self._review
        self._progress, self._changed = review.progress, time.monotonic()
        self._statement = review.statement if review.done else ""
        self._choices, self._typed = self._table.choices(review), dict[str, str]()
        self._explain = None if review.done or review.blind else self._table.explaining(review)
        self._round = {str(row): row for row in review.round_rows.tolist()}
        self._waiting = {str(row): None for row in review.pending.tolist()}

    def is_over(self) -> bool:
        with self._lock:
            if self._waiting or time.monotonic() - self._changed < PAUSE_SECONDS:
                return False
            if self._statement:
                return True
            self._begin_round()
            return False

    def question(self) -> Question:
        table, review = self._table, self._review
        with self._lock:
            allows_new = not review.is_regression and "classes" not in table.limits
            is_listed = not (review.is_regression or table.is_free_form(review))
            labels = (
                list(dict.fromkeys([*self._choices, *self._typed.values()])) if is_listed else []
            )
            return Question(table.name, table.target, labels, review.is_regression, allows_new)

    def headway(self) -> Headway:
        with self._lock:
            progress, left = self._progress, len(self._waiting)
            done = len(self._round) - left
            if self._statement:
                return Headway(progress.reviewed, 0, self._statement, is_finished=True)
            if not left:
                note = f"Round {progress.round} is complete. Working out what is still needed."
                return Headway(done, 0, note)
            note = f"Round {progress.round}. {_STEPS[progress.step]}"
            later = (progress.expected or 0) - progress.reviewed - progress.pending
            if later > 0:
                note += f" Expect about {later:,} more in later rounds."
            return Headway(done, left, note)

    def waiting(self, most: int) -> list[str]:
        with self._lock:
            return [key for key, _ in zip(self._waiting, range(most), strict=False)]

    def card(self, key: str) -> Card:
        with self._lock:
            require(key in self._waiting, "That row is no longer waiting.")
            rows, names = np.array([self._round[key]]), (*self._table.ids, *self._table.own)
            cells = list(zip(names, self._table.cells(rows, names)[0], strict=True))
            shortlist = [str(label) for label in self._review.shortlist(rows)[0]]
            because = self._explain(rows)[0] if self._explain and shortlist else ""
            # A model that is trained again on corrected labels may have another answer.
            is_its = self._review.is_regression or because.startswith(
                tuple(f"for {label}: " for label in shortlist[:1])
            )
            return Card(key, cells, shortlist, because * is_its)

    def record(self, key: str, label: str | None) -> None:
        with self._lock:
            self._change(key, CANT_TELL if label is None else label)
            self._waiting.pop(key, None)

    def retract(self, key: str) -> None:
        with self._lock:
            self._change(key, None)
            self._waiting = {key: None} | self._waiting

    def _change(self, key: str, label: str | None) -> None:
        require(key in self._round and not self._statement, "That row's round has closed.")
        self._folder.record({self._round[key]: label}, "page")
        self._typed.pop(key, None)  # so a new label goes when its only answer is taken back
        if label is not None and label is not CANT_TELL:
            self._typed[key] = label
        self._changed = time.monotonic()
