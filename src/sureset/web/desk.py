"""The review page's server side: who holds which row, and what counts as an answer."""

import json
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

from fastapi import APIRouter, FastAPI, HTTPException, Response

from sureset._base.errors import InputError, require, suggestion
from sureset._base.labels import PADDING, find_labels
from sureset.jobs.queue.source import AlreadyAnsweredError, Card, Headway, Question, RowSource
from sureset.web.access import PAGE_FILES

LEASE_SECONDS = 60
"""A row is offered to others once its holder has been idle for this long."""
_REMEMBERED_ANSWERS = 10_000
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@dataclass(frozen=True)
class Move:
    """What a page sends. `who` is a name that the tab made up for itself."""

    who: str
    key: str = ""
    label: str | list[str] | None = None


@dataclass(frozen=True)
class View:
    """All that a page shows. It has no card while no row is free."""

    question: Question
    headway: Headway
    card: Card | None
    notice: str = ""


class Desk:
    """Hands each person a row of their own."""

    def __init__(self, source: RowSource, clock: Callable[[], float] = time.monotonic) -> None:
        self._source, self._clock, self._lock = source, clock, threading.Lock()
        self._leases: dict[str, tuple[str, float]] = {}
        """For each person, their row and when their hold on it ends."""
        self._answered_by: OrderedDict[str, str] = OrderedDict()

    def next(self, move: Move) -> View:
        """The row that this person is reading, unless it has gone to another; or else a new one."""
        with self._turn():
            with suppress(InputError):  # the source no longer has that row waiting
                return self._view(move.who, move.key)
            return self._view(move.who)

    def answer(self, move: Move) -> View:
        with self._turn():
            if self._answered_by.get(move.key, move.who) != move.who:
                return self._view(move.who, notice="Someone else answered that row first.")
            try:
                self._source.record(move.key, _checked(move.label, self._source.question()))
            except AlreadyAnsweredError as error:
                return self._view(move.who, notice=str(error))
            self._answered_by[move.key] = move.who
            if len(self._answered_by) > _REMEMBERED_ANSWERS:
                self._answered_by.popitem(last=False)
            return self._view(move.who)

    def undo(self, move: Move) -> View:
        with self._turn():
            require(
                self._answered_by.get(move.key) == move.who,
                "That answer can no longer be taken back from this page.",
            )
            self._source.retract(move.key)
            del self._answered_by[move.key]
            self._leases = {w: lease for w, lease in self._leases.items() if lease[0] != move.key}
            return self._view(move.who, move.key)

    def leave(self, move: Move) -> None:
        with self._turn():
            self._leases.pop(move.who, None)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except InputError as error:
                raise HTTPException(422, str(error)) from None

    def _view(self, who: str, key: str | None = None, notice: str = "") -> View:
        source, now = self._source, self._clock()
        self._leases = {
            w: lease for w, lease in self._leases.items() if w != who and lease[1] > now
        }
        taken = {held for held, _ in self._leases.values()}
        if not key or key in taken or key in self._answered_by:
            if key and self._answered_by.get(key) != who:
                notice = "That row went to someone else while you were away."
            key = next((k for k in source.waiting(len(taken) + 1) if k not in taken), None)
        if key is not None:
            self._leases[who] = key, now + LEASE_SECONDS
        card = None if key is None else source.card(key)
        return View(source.question(), source.headway(), card, notice)


def _checked(label: str | list[str] | None, question: Question) -> str | None:
    """An answer as the source takes it."""
    if label is None:
        return None
    require(isinstance(label, list) == question.allows_several, "That is not this kind of answer.")
    if isinstance(label, list):
        labels = dict.fromkeys(_checked_label(one, question) for one in label)
        return json.dumps(list(labels), ensure_ascii=False)
    if not question.is_number:
        return _checked_label(label, question)
    try:
        require(math.isfinite(number := float(label)), "It is not finite.")
    except ValueError:
        raise InputError(f"{label!r} is not a number. Type it as in 1234.5") from None
    return repr(number)


def _checked_label(text: str, question: Question) -> str:
    (at,) = find_labels([text], question.labels, loosely=True)
    if at >= 0:
        return question.labels[at]
    require(
        question.allows_new and text.strip(PADDING),
        f"{text!r} is not one of the labels.{suggestion(text, question.labels)}",
    )
    return text.strip(PADDING)


def review_page(source: RowSource, clock: Callable[[], float] = time.monotonic) -> APIRouter:
    """The page and the calls that it makes, for an app to include."""
    router, desk = APIRouter(include_in_schema=False), Desk(source, clock)
    for path, name in PAGE_FILES.items():
        router.add_route(path, partial(_file, name), include_in_schema=False)
    for call in (desk.next, desk.answer, desk.undo, desk.leave):
        router.post(f"/review/{call.__name__}", response_model=None)(call)
    return router


def _file(name: str, _: object) -> Response:
    content = files("sureset.web").joinpath(name).read_bytes()
    return Response(content, headers=_HEADERS, media_type=_TYPES[name.rpartition(".")[2]])


def review_app(source: RowSource, clock: Callable[[], float] = time.monotonic) -> FastAPI:
    """The page on its own."""
    app = FastAPI(openapi_url=None)
    app.include_router(review_page(source, clock))
    return app
