"""What a whole job has to say: the answer first, and then the details."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import dropwhile
from typing import Any

from sureset._base.display import Block, Result, as_text, plain
from sureset._base.errors import warn

MOST_LINES = 40
_MORE = "Give --details for more."


class Prominence(IntEnum):
    """How soon a finding is said."""

    ALERT = 0
    """What undoes a promise, and so comes even before the answer."""
    HEADLINE = 1
    """The answer in plain words."""
    NOTE = 2
    """What is worth saying after the answer, while there is room."""
    DETAIL = 3
    CLOSING = 4
    """What was written, and what to do next."""


@dataclass(frozen=True)
class Finding:
    """One paragraph or table, and how soon it is said."""

    rank: Prominence
    block: Block


class Summary(Result):
    """What a command has to say: the answer in plain words, and the facts for programs.

    `summary["coverage"]` is one of the facts. Summaries join with `+`. Findings are said in order
    of rank, and within a rank in the order that they were joined.

    Attributes
    ----------
    facts : dict
        The fields of the command's `--json` output. `to_dict()` gives them as plain values.
    answer : list
        The paragraphs and tables that the screen and the report open with.
    findings : tuple of Finding
        All that there is to say, each with its `rank` and its `block`, a paragraph or a table.
    figures : sequence
        The results that a report draws.

    Examples
    --------
    >>> summary = Summary(facts={"rows": 20}) + Summary(headline=["All is well."])
    >>> summary["rows"], summary.answer
    (20, ['All is well.'])
    """

    facts: dict[str, Any]
    findings: tuple[Finding, ...]
    figures: tuple[Any, ...]

    def __init__(
        self,
        details: Iterable[Block] = (),
        facts: Mapping[str, object] | None = None,
        figures: Iterable[object] = (),
        *,
        alerts: Iterable[str] = (),
        headline: Iterable[Block] = (),
        notes: Iterable[Block] = (),
        closing: Iterable[str] = (),
    ) -> None:
        by_rank = zip(Prominence, (alerts, headline, notes, details, closing), strict=True)
        self.findings = tuple(Finding(rank, block) for rank, blocks in by_rank for block in blocks)
        self.facts = dict(facts or {})
        self.figures = tuple(figures)

    @classmethod
    def of(cls, **results: Result | None) -> "Summary":
        """Each result as a fact, and in full among the details."""
        details = [block for result in results.values() if result for block in result._blocks()]
        return cls(details, results)

    def __add__(self, other: "Summary") -> "Summary":
        joined = Summary((), self.facts | other.facts, self.figures + other.figures)
        joined.findings = self.findings + other.findings
        return joined

    def __getitem__(self, name: str) -> Any:
        return self.facts[name]

    def ranked(self, *ranks: Prominence) -> list[Block]:
        """The findings of these ranks, each said once."""
        return _each_once([f.block for rank in ranks for f in self.findings if f.rank == rank])

    def _without(self, rank: Prominence) -> "Summary":
        """The same facts and figures, less the findings of one rank."""
        rest = Summary((), self.facts, self.figures)
        rest.findings = tuple(finding for finding in self.findings if finding.rank != rank)
        return rest

    @property
    def answer(self) -> list[Block]:
        return self.ranked(Prominence.ALERT, Prominence.HEADLINE)

    @property
    def alerts(self) -> list[Block]:
        return self.ranked(Prominence.ALERT)

    def brief(self) -> list[Block]:
        """As much as fits on a screen. What comes last gives way first."""
        kept, closing = (
            self.ranked(Prominence.ALERT, Prominence.HEADLINE, Prominence.NOTE),
            self.ranked(Prominence.CLOSING),
        )
        has_more = len(self._blocks()) > len(kept) + len(closing)
        while True:
            ending = " ".join(map(str, [*closing, _MORE] if has_more else closing))
            blocks = [*kept, ending] if ending else kept
            if len(kept) < 2 or as_text(blocks).count("\n") < MOST_LINES:
                return blocks
            kept, has_more = kept[:-1], True

    def _blocks(self) -> list[Block]:
        """Everything, though a detail doesn't open with sentences that were said above it."""
        above = self.ranked(Prominence.ALERT, Prominence.HEADLINE, Prominence.NOTE)
        said = "".join(f" {block} " for block in above if isinstance(block, str))
        rest = (_unsaid(block, said) for block in self.ranked(*Prominence)[len(above) :])
        return [*above, *filter(None, rest)]

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self.facts))


def alert(text: str, **facts: object) -> Summary:
    """A finding that opens the summary, and that a program also gets as a warning."""
    warn(text)
    return Summary(facts=facts, alerts=[text])


def _unsaid(block: Block, said: str) -> Block:
    if not isinstance(block, str):
        return block
    return " ".join(dropwhile(lambda one: f" {one} " in said, re.split(r"(?<=\.) ", block)))


def _each_once(blocks: Sequence[Block]) -> list[Block]:
    return list({b if isinstance(b, str) else id(b): b for b in blocks}.values())
