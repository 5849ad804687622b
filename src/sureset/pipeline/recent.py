"""Rows that come a few at a time, judged together with those that came just before."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Protocol

from sureset._base.errors import warn
from sureset.conformal.regions import RowContext
from sureset.guard.findings import FEWEST_ROWS
from sureset.guard.model import Guard
from sureset.models.base import ModelInput, row_count
from sureset.pipeline.answering import AnswerCounts, AnswerOptions, Answers, Batch, Judgement

_BLOCK_ROWS = 25
# A broken column shows in a few rows, and should be forgotten soon after it is mended. A tenth of
# strange rows, or a new class mix, takes many more to show.
_ROWS_FOR_COLUMNS, _ROWS_FOR_SHARES = 100, 1_000
# Judging shares takes far longer than answering a block, and one block hardly moves them.
_NEW_SHARE = 0.2

Block = tuple[int, AnswerCounts]


class Answering(Protocol):
    """The steps of a predictor."""

    @property
    def guard(self) -> Guard | None: ...
    def read(self, X: ModelInput, context: RowContext | None = None) -> Batch: ...
    def answer(self, batch: Batch, options: AnswerOptions, *, lazily: bool = False) -> Answers: ...
    def judge(self, counts: AnswerCounts, options: AnswerOptions) -> Judgement: ...


class RecentRows:
    """The counts of the latest rows, in blocks, and what they come to. Threads may share it."""

    def __init__(self, predictor: Answering) -> None:
        self.predictor = predictor
        self.judgement: Judgement | None = None
        """As of a recent block. It clears by itself as sound rows replace the others."""
        self._blocks: list[Block] = []
        self._pending: list[Block] = []
        self._lock = threading.Lock()
        self._warned_of: object = None
        self._unjudged = 0

    def checked(self, X: ModelInput, context: RowContext, allow_drift: bool) -> Answers:
        """Answer some rows. Stop while the feed is broken, and warn once of any other trouble."""
        predictor, options = self.predictor, AnswerOptions(allow_drift=allow_drift)
        answers = self.judged(predictor.answer(predictor.read(X, context), options, lazily=True))
        if (found := answers.judgement) is None:
            return answers
        if found.drift and not allow_drift:
            found.drift.raise_if_broken("The latest rows are")
        if (state := (found.is_broken, bool(found.strange), *found.mix.notices)) != self._warned_of:
            self._warned_of = state
            if found.drift and found.is_broken:
                warn(found.drift._text())
            found.warn_of_lapses()
        return answers

    def judged(self, answers: Answers) -> Answers:
        """Count these rows in, and give their answers as part of the recent rows.

        It is for the caller to stop or warn, as their `judgement` says.
        """
        block = row_count(answers.batch.X), answers.counts()
        with self._lock:
            self._pending.append(block)
            if sum(rows for rows, _ in self._pending) >= _BLOCK_ROWS:
                self._judge(answers.options)
            judgement = self.judgement
        if judgement is None:
            return answers
        if judgement.mix.allow_drift != (is_allowed := answers.options.allow_drift):
            judgement = replace(judgement, mix=replace(judgement.mix, allow_drift=is_allowed))
        return answers.under(judgement)

    def _judge(self, options: AnswerOptions) -> None:
        newest, self._blocks = self._pending[-1], [_joined(self._pending), *self._blocks]
        self._blocks, self._pending = list(_latest(self._blocks, _ROWS_FOR_SHARES)), []
        # Earlier rows neither hide nor cause the breakage of a batch that can be judged alone.
        columns = [newest]
        if newest[0] < FEWEST_ROWS:
            columns = list(_latest(self._blocks, _ROWS_FOR_COLUMNS))
        guard, tally, old = self.predictor.guard, _joined(columns)[1].guard, self.judgement
        may_be_broken = guard and tally and guard._may_be_broken(tally)
        self._unjudged += self._blocks[0][0]
        is_stale = self._unjudged >= _NEW_SHARE * sum(rows for rows, _ in self._blocks)
        if old is None or is_stale or may_be_broken or old.is_broken:
            counts, self._unjudged = replace(_joined(self._blocks)[1], guard=tally), 0
            self.judgement = self.predictor.judge(counts, options)
        # Once the feed is mended, these rows should not count for long.
        if self.judgement and self.judgement.is_broken:
            self._blocks = columns if newest[0] < FEWEST_ROWS else self._blocks[1:]


def _latest(blocks: Iterable[Block], rows: int) -> Iterator[Block]:
    """The fewest blocks, newest first, that hold so many rows."""
    for block in blocks:
        yield block
        if (rows := rows - block[0]) <= 0:
            return


def _joined(blocks: list[Block]) -> Block:
    return sum(rows for rows, _ in blocks), reduce(add, (counts for _, counts in blocks))
