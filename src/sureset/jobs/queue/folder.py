"""A review between runs: its state, a journal of every answer, and the files that came back."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock, Timeout

from sureset._base.errors import InputError, listing, require, subject
from sureset.data.schema.schema import Schema
from sureset.jobs.queue.table import ReviewTable
from sureset.models.encoder.encoder import texts_in
from sureset.review.labels import CANT_TELL
from sureset.review.review import Review
from sureset.store.files import load, save

Way = Literal["queue", "page"]


class ReviewFolder:
    """An answer reaches the journal before the review, so the state may lag and lose nothing."""

    def __init__(self, path: Path, table: ReviewTable) -> None:
        self.path, self.table = path, table
        self._state, self._journal = path / "state.sureset", path / "answers.jsonl"
        self.taken_from_queue: dict[int, str] = {}
        """What a queue last said of each row. Read again, that must not undo a later correction."""
        self._entries = 0
        if not self._state.exists():
            require(
                not self._journal.exists(),
                f"{path} has people's answers but has lost {self._state.name}. Restore that file, "
                "or give -o another name to start again.",
            )
            self.review = table.begin()
            self.review.notes["began"] = json.dumps(self._terms())
            self._recall_vectors()
            self.advance()
        else:
            self.review = load(self._state)
            require(isinstance(self.review, Review), f"{self._state} does not hold a review.")
            self._require_unchanged(json.loads(self.review.notes["began"]))
            table.resume(self.review)
            self._recall_vectors()
            self._replay()

    def record(self, answers: Mapping[int, str | None], way: Way) -> None:
        """None takes an answer back."""
        rows = np.array(list(answers), np.int64)
        ids = self.table.cells(rows, self.table.ids)
        lines = (
            {"row": row + 1, "id": ",".join(name), "label": label, "by": way}
            | ({"cant_tell": True} if label is CANT_TELL else {})
            for (row, label), name in zip(answers.items(), ids, strict=True)
        )
        self._append("".join(json.dumps(line) + "\n" for line in lines).encode())
        self._entries += len(answers)
        self._apply(answers)
        if way == "queue":
            self.taken_from_queue |= {row: label for row, label in answers.items() if label}

    def advance(self) -> None:
        """Choose the next round if this one is complete, and save it before anyone sees it."""
        _ = self.review.pending
        self.review.notes["entries"] = str(self._entries)
        save(self.review, self._state)

    def set_aside(self, file: Path) -> Path:
        """Move a file here, with whatever notes people have added to it."""
        kept = next(p for n in count(1) if not (p := self.path / f"{n}-{file.name}").exists())
        try:
            return Path(shutil.move(file, kept))
        except OSError as error:
            kept.unlink(missing_ok=True)
            raise InputError(
                f"Cannot move {file}: {error.strerror}. Its answers are safe. If it is open, close "
                "it and run this again."
            ) from error

    def _recall_vectors(self) -> None:
        """Each run is a new process, so what an encoder made of the texts is kept in the folder."""
        if encoder := self.review._state.encoder:
            texts = texts_in(Schema.settle(self.review._features))
            encoder.keep_in(self.path, texts)

    def _append(self, lines: bytes) -> None:
        try:
            with self._journal.open("ab", buffering=0) as journal:
                end = journal.tell()
                try:
                    while lines:
                        lines = lines[journal.write(lines) :]
                    os.fsync(journal.fileno())
                except OSError:
                    journal.truncate(end)
                    raise
        except OSError as error:
            raise InputError(f"Cannot save answers in {self.path}: {error.strerror}.") from error

    def _apply(self, answers: Mapping[int, str | None]) -> None:
        if given := {row: label for row, label in answers.items() if label is not None}:
            self.review.record(list(given), list(given.values()))
        if taken_back := [row for row in answers if row not in given]:
            self.review.undo(taken_back)

    def _replay(self) -> None:
        written = self._journal.read_bytes() if self._journal.exists() else b""
        *lines, torn = written.split(b"\n")
        if torn:  # a kill in the middle of a write, which nobody was told had been saved
            os.truncate(self._journal, len(written) - len(torn))
        saved, unsaved = int(self.review.notes["entries"]), {}
        for self._entries, line in enumerate(lines, 1):
            try:
                entry = json.loads(line)
                row, label, way = entry["row"] - 1, entry["label"], entry["by"]
                label = CANT_TELL if "cant_tell" in entry else label
            except (ValueError, KeyError, TypeError):
                raise InputError(
                    f"Line {self._entries} of {self._journal} is damaged. Restore the file."
                ) from None
            if way == "queue":
                self.taken_from_queue[row] = label
            if self._entries > saved:
                unsaved[row] = label
        self._apply(unsaved)

    def _terms(self) -> dict[str, dict[str, object]]:
        """All that must stay the same from run to run."""
        table, roles = self.table, self.table.roles
        options = {
            **table.limits,
            "target": table.target,
            "id": table.ids,
            "using": roles.using and file_digest(roles.using),
            "answer": roles.answer and table.outputs[0],
            "encoder": roles.encoder,
            "confidence": roles.confidence and table.outputs[1],
            **{name: sorted(getattr(roles, name)) for name in ("ignore", "text", "categories")},
        }
        columns: dict[str, object] = dict(table.digests)
        return {"options": options, "columns": columns, "size": {"rows": table.rows}}

    def _require_unchanged(self, began: dict[str, dict[str, object]]) -> None:
        now = json.loads(json.dumps(self._terms()))
        options, columns, size = (
            sorted(key for key in {*old, *now[part]} if old.get(key) != now[part].get(key))
            for part, old in began.items()
        )
        ending = (
            f"or give -o another name to start a new review. People's answers are safe in "
            f"{self.path}."
        )
        if options:
            name, before = options[0], began["options"].get(options[0])
            flag = f"--{name.replace('_', '-')}"
            given = f"{flag} {listing(before if isinstance(before, list) else [before])}"
            how = f"no {flag}" if before in (None, []) else given
            how = "another model in --using" if name == "using" and before else how
            raise InputError(f"This review began with {how}. Run it as it began, {ending}")
        how = subject(columns, "its column {} differs", "its columns {} differ")
        if size:
            how = f"it had {began['size']['rows']:,} rows and now has {self.table.rows:,}"
        require(
            not columns,
            f"{self.table.name} has changed since this review began: {how}. What is verified "
            f"holds only for the same rows in the same order. Restore the table, {ending}",
        )


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_beside(output: Path) -> Path:
    return output.with_name(f"{output.name.removesuffix('.gz').rsplit('.', 1)[0]}.review")


@contextmanager
def opened(path: Path, table: ReviewTable) -> Iterator[ReviewFolder]:
    """Begin or resume a review. One run at a time may have it."""
    try:
        path.mkdir(exist_ok=True)
        held = FileLock(path / "lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another run of sureset review is using {path}. Let it finish, or stop it first."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot keep the review in {path}: {error.strerror}.") from error
    try:
        with held:
            yield ReviewFolder(path, table)
    finally:
        if {file.name for file in path.iterdir()} <= {"lock"}:  # it never began
            shutil.rmtree(path, ignore_errors=True)
