"""What a whole job has to say."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sureset.display import Block, Result, plain


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Result):
    """`shown` is for people, and `facts` for programs. `figures` are results that a report draws.

    `summary["coverage"]` is one of the facts. Summaries join with `+`.
    """

    shown: Sequence[Block] = ()
    facts: dict[str, Any] = field(default_factory=dict)
    figures: Sequence[Any] = ()
    headline: Sequence[str] = ()
    """The answer in plain words, which opens a report."""

    @classmethod
    def of(cls, **results: Result | None) -> "Summary":
        shown = [block for result in results.values() if result for block in result.blocks()]
        return cls(shown, dict(results))

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            [*self.shown, *other.shown],
            self.facts | other.facts,
            [*self.figures, *other.figures],
            [*self.headline, *other.headline],
        )

    def __getitem__(self, name: str) -> Any:
        return self.facts[name]

    def blocks(self) -> list[Block]:
        return list(self.shown)

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self.facts))
