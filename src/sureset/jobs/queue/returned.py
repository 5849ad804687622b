"""Reading a queue that people have had in a spreadsheet: rightly, or not at all."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pyarrow as pa

from sureset._base.errors import InputError, listing, require, suggestion, warn
from sureset._base.labels import essence, find_labels, folded
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.writing import unguarded
from sureset.data.labels import read_labels
from sureset.data.layout import Input
from sureset.data.schema.cells import quoted
from sureset.jobs.queue.sheet import free_name
from sureset.jobs.queue.table import ReviewTable
from sureset.jobs.rows import number_schema
from sureset.review.labels import CANT_TELL
from sureset.review.review import Review

_CANT_TELL = {"", "can't tell", "cant tell", "cannot tell", "don't know", "not sure", "unsure"}
_UNTOUCHED = "Nothing was taken from the queue, and it is unchanged."
_SLIPS_ARE_RARER_THAN = 3


def ticket_column(table: ReviewTable) -> str:
    return free_name("ticket", [*table.ids, *table.own, table.target])


@dataclass(frozen=True)
class ReturnedQueue:
    rows: set[int]
    """The table's rows that it lists, answered or not."""
    answers: dict[int, str]


def read_queue(
    path: Path, table: ReviewTable, review: Review, new_classes: Sequence[str] = ()
) -> ReturnedQueue:
    """`new_classes` are labels that the user says are no slips."""
    queue = Input(path, decimal=table.data.decimal)
    encoding = {"encoding": table.data.encoding} if table.data.encoding else None
    source = queue.open([ticket_column(table), table.target], encoding)
    source.find(table.target, "people's answers")
    chunk = source.read()
    typed = _texts(chunk, table.target)
    if review.is_regression:
        labels = _numbers(queue, chunk, table.target, typed)
    else:
        labels = _labels(chunk, typed, table, review, new_classes)
    rows, answers, lines = _rows(chunk, table, review, typed), dict[int, str](), dict[int, int]()
    for line, (row, label) in enumerate(zip(rows, labels, strict=True)):
        if row is not None and label is not None:
            first = lines.setdefault(row, line)
            if answers.setdefault(row, label) != label:
                raise InputError(
                    f"One row has two answers: {quoted(typed[first])} in {chunk.place(first)}, and "
                    f"{quoted(typed[line])} in {chunk.place(line)}. Remove one. {_UNTOUCHED}"
                )
    return ReturnedQueue({row for row in rows if row is not None}, answers)


def _texts(chunk: Chunk, name: str) -> list[str]:
    """A column with "" for a blank, or blanks where the queue has lost the column."""
    if folded(name) not in map(folded, chunk.table.column_names):
        return [""] * len(chunk.table)
    return list(unguarded(read_labels(chunk, name)).fill_null("").to_pylist())


def _rows(chunk: Chunk, table: ReviewTable, review: Review, typed: list[str]) -> list[int | None]:
    """Each line's row of the table: by its ticket, or else by its id."""
    asked = np.union1d(np.flatnonzero(review.reviewed), review.round_rows)
    by_ticket: dict[str, int] = dict(zip(table.tickets(asked), asked.tolist(), strict=True))
    own_ids = dict(zip(asked.tolist(), table.cells(asked, table.ids), strict=True))
    by_id = defaultdict(list)
    for row, name in own_ids.items():
        by_id[_id_key(name)].append(row)

    def find(line: int, ticket: str, name: tuple[str, ...]) -> int | None:
        namesakes = by_id.get(_id_key(name), []) if any(name) else []
        row = by_ticket.get(ticket.lower())
        if row is not None:
            if not namesakes or all(map(_could_be, name, own_ids[row])):
                return row
            fault = (
                f"has the id {listing(name)} but the ticket of {listing(own_ids[row])}, so the "
                "columns were sorted apart. Undo that, and sort whole rows."
            )
        elif ticket:
            fault = (
                f"has the ticket {quoted(ticket)}, which this review never gave out. If the queue "
                "is from another review, move it away."
            )
        elif len(namesakes) == 1:
            return int(namesakes[0])
        else:
            fits = "several rows" if namesakes else "no row that this review asked about"
            whose = f", and its id {listing(name)} fits {fits}" if any(name) else ""
            fault = f"has no ticket{whose}. Restore the column {ticket_column(table)!r}."
        if typed[line]:
            raise InputError(f"The answer in {chunk.place(line)} {fault} {_UNTOUCHED}")
        return None

    columns = [_texts(chunk, name) for name in (ticket_column(table), *table.ids)]
    return [find(at, line[0], line[1:]) for at, line in enumerate(zip(*columns, strict=True))]


def _id_key(name: tuple[str, ...]) -> tuple[Decimal | str, ...]:
    """
    >>> _id_key(("007", "a")) == _id_key(("7.0", "a"))
    True
    """

    def key(text: str) -> Decimal | str:
        try:
            return number if (number := Decimal(text)).is_finite() else text
        except InvalidOperation:
            return text

    return tuple(map(key, name))


def _could_be(typed: str, own: str) -> bool:
    """Whether a spreadsheet could have made one id of the other, with its 15 digits or fewer."""
    try:
        slack = 0.1 if "e" in typed.lower() else 1e-14
        return typed == own or math.isclose(float(typed), float(own), rel_tol=slack)
    except ValueError:
        return False


def _cant_tell(text: str) -> bool:
    return bool(text) and essence(text).replace("\u2019", "'").strip("?") in _CANT_TELL


def _numbers(queue: Input, chunk: Chunk, target: str, typed: list[str]) -> list[str | None]:
    numerals = pa.array([None if _cant_tell(t) else t or None for t in typed], pa.string())
    (name,) = chunk.find([target])
    at = chunk.table.column_names.index(name)
    chunk = replace(chunk, table=chunk.table.set_column(at, name, numerals))
    schema = number_schema(chunk, [name], queue)
    values = queue.parse(schema, chunk).values[:, 0].tolist()
    for line, (text, value) in enumerate(zip(typed, values, strict=True)):
        if text and not _cant_tell(text) and not math.isfinite(value):
            raise InputError(
                f"The answer {quoted(text)} in {chunk.place(line)} is not a number. Write ? if "
                f"nobody can tell. {_UNTOUCHED}"
            )
    pairs = zip(typed, values, strict=True)
    return [repr(v) if math.isfinite(v) else CANT_TELL if text else None for text, v in pairs]


def _labels(
    chunk: Chunk, typed: list[str], table: ReviewTable, review: Review, new_classes: Sequence[str]
) -> list[str | None]:
    """Each answer as its class is spelled. A new class is spelled as most people typed it."""
    counts, choices = Counter(filter(None, typed)), table.choices(review)
    is_free = table.is_free_form(review)
    known, new, meant = [*choices, *new_classes], [], {}
    for text, times in counts.most_common():
        read = review.read_label(text)
        at = -1 if read is not None or is_free else find_labels([text], known, loosely=True)[0]
        if read is not None or at >= 0:
            meant[text] = known[at] if read is None else str(read)
        elif _cant_tell(text):
            meant[text] = CANT_TELL
        elif is_free:
            meant[text] = text
        else:
            where = f"The answer {quoted(text)} in {chunk.place(typed.index(text))}"
            require(
                "classes" not in table.limits,
                f"{where} is not one of --classes.{suggestion(text, known)} {_UNTOUCHED}",
            )
            is_rare = times < _SLIPS_ARE_RARER_THAN
            if like := [k for k in known if _is_slip(text, k, is_rare)]:
                raise InputError(
                    f"{where} looks like a slip for {like[0]!r}. Correct it, or if it is a class "
                    f"of its own, give --new-class {text!r} once. {_UNTOUCHED}"
                )
            meant[text] = text
            known.append(text)
            new.append(text)
    strange = sum(times for text, times in counts.items() if meant[text] in new)
    require(
        not (table.job or table.roles.answer) or strange <= max(counts.total() / 2, 4),
        f"Most answers in {chunk.origin.name} are labels that the model never gives, such as "
        f"{listing(new, 3)}. Its labels are {listing(choices)}. Spell the answers as those, or "
        f"name each new one with --new-class. {_UNTOUCHED}",
    )
    if new and choices:
        warn(f"These answers in {chunk.origin.name} are taken as new classes: {listing(new, 12)}.")
    return [meant.get(text) for text in typed]


def _is_slip(text: str, label: str, is_rare: bool) -> bool:
    """Whether one word is cut short or, in an answer that is rare, mistyped.

    >>> [_is_slip(t, "benign lump", True) for t in ("bengin lump", "b lump", "benign cyst")]
    [True, True, False]
    """
    ours, theirs = (essence(name).casefold().replace("_", " ").split() for name in (text, label))
    differing = [(a, b) for a, b in zip(ours, theirs, strict=False) if a != b]
    if len(ours) != len(theirs) or len(differing) != 1:
        return False
    word, known = differing[0]
    if not (word + known).isalpha() or word[0] != known[0] or len(known) < 2:
        return False
    return known.startswith(word) or (
        is_rare and SequenceMatcher(None, word, known).ratio() >= 0.75
    )
