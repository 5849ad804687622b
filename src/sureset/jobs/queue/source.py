"""What the review page needs from whatever holds the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from sureset._base.errors import InputError


class AlreadyAnsweredError(InputError):
    """From `record`: the row got its label in another way while a person was looking at it."""


@dataclass(frozen=True)
class Question:
    """What people are asked about every row."""

    title: str
    target: str
    labels: Sequence[str] = ()
    is_number: bool = False
    allows_new: bool = False
    allows_several: bool = False
    """Several labels to a row, which are recorded as the text of a JSON list."""


@dataclass(frozen=True)
class Card:
    """One row as a person sees it. A blind row has no shortlist and no reason."""

    key: str
    cells: Sequence[tuple[str, str]]
    shortlist: Sequence[str] = ()
    because: str = ""


@dataclass(frozen=True)
class Headway:
    done: int
    left: int
    note: str = ""
    is_finished: bool = False


class RowSource(Protocol):
    """The page makes one call at a time. An `InputError` is shown to the person."""

    def question(self) -> Question: ...

    def headway(self) -> Headway: ...

    def waiting(self, most: int) -> Sequence[str]:
        """The keys of the first rows that have no answer, in the order to ask."""

    def card(self, key: str) -> Card: ...

    def record(self, key: str, label: str | None) -> None:
        """Keep an answer where a kill can't lose it. None is "can't tell"."""

    def retract(self, key: str) -> None:
        """Take an answer back, so that its row waits again."""
