"""What a whole job has to say: the answer first, and then the details."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from sureset._base.display import Block, Result, as_text, plain

MOST_LINES = 30
_MORE = "Give --details for more."


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Result):
    """What a command has to say: the answer in plain words, and the facts for programs.

    `summary["coverage"]` is one of the facts. Summaries join with `+`, part by part.

    Attributes
    ----------
    facts : dict
        The fields of the command's `--json` output. `to_dict()` gives them as plain values.
    answer : list
        The paragraphs and tables that the screen and the report open with.
    figures : sequence
        The results that a report draws.

    Examples
    --------
    >>> summary = Summary(facts={"rows": 20}) + Summary(headline=["All is well."])
    >>> summary["rows"], summary.answer
    (20, ['All is well.'])
    """

    shown: Sequence[Block] = ()
    """The details."""
    facts: dict[str, Any] = field(default_factory=dict)
    figures: Sequence[Any] = ()
    headline: Sequence[Block] = ()
    """The answer in plain words."""
    alerts: Sequence[str] = ()
    """What undoes a promise, and so comes even before the answer."""
    notes: Sequence[Block] = ()
    """What is worth saying after the answer, while there is room."""
    closing: Sequence[str] = ()
    """What was written, and what to do next."""

    @classmethod
    def of(cls, **results: Result | None) -> "Summary":
        shown = [block for result in results.values() if result for block in result.blocks()]
        return cls(shown, dict(results))

    def __add__(self, other: "Summary") -> "Summary":
        words = (one.name for one in fields(self) if one.name != "facts")
        parts: Any = {name: [*getattr(self, name), *getattr(other, name)] for name in words}
        return Summary(facts=self.facts | other.facts, **parts)

    def __getitem__(self, name: str) -> Any:
        return self.facts[name]

    @property
    def answer(self) -> list[Block]:
        """What both the screen and the report open with."""
        return _each_once([*self.alerts, *self.headline])

    def brief(self) -> list[Block]:
        """As much as fits on a screen. What comes last gives way first."""
        kept = _each_once([*self.answer, *self.notes])
        has_more = len(self.blocks()) > len(kept) + len(self.closing)
        while True:
            ending = " ".join([*self.closing, *[_MORE] * has_more])
            blocks = [*kept, ending] if ending else kept
            if len(kept) < 2 or as_text(blocks).count("\n") < MOST_LINES:
                return blocks
            kept, has_more = kept[:-1], True

    def blocks(self) -> list[Block]:
        return _each_once([*self.answer, *self.notes, *self.shown, *self.closing])

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self.facts))


def _each_once(blocks: Sequence[Block]) -> list[Block]:
    return list({one if isinstance(one, str) else id(one): one for one in blocks}.values())
