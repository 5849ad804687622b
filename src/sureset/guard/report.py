"""What the guard found in a batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sureset.display import Block, Result, printable
from sureset.errors import DriftError, listing

FEWEST_ROWS = 50
_MOST_SHOWN = 6


@dataclass(frozen=True)
class Finding:
    """What is wrong with one column.

    Attributes
    ----------
    column : str
    kind : {"blank", "unknown", "units", "range", "shift"}
    problem : str
        The same in words, with the figures.
    """

    column: str
    kind: str
    problem: str

    def __str__(self) -> str:
        return printable(f"Column {self.column!r}: {self.problem}.")


@dataclass(frozen=True, repr=False, eq=False)
class DriftReport(Result):
    """What the guard found in a whole batch.

    Attributes
    ----------
    rows : int
    broken : tuple of Finding
        Columns that are plainly unlike training's, so that no promise holds.
    drifted : tuple of Finding
        Columns that have only moved.

    Examples
    --------
    >>> DriftReport(200)
    No column differs notably from the training data.
    """

    rows: int
    broken: tuple[Finding, ...] = ()
    drifted: tuple[Finding, ...] = ()

    def raise_if_broken(self) -> None:
        """Raise `DriftError`, naming the columns, if any is broken."""
        if self.broken:
            raise DriftError(
                " ".join(["This batch is unlike the training data.", *_sentences(self.broken)])
                + " Mend the data, or go on regardless with --allow-drift (in Python, "
                "allow_drift=True); the model's promises then do not apply."
            )

    def blocks(self) -> list[Block]:
        if self.rows < FEWEST_ROWS:
            return [f"Checking a batch against the training data takes {FEWEST_ROWS} rows or more."]
        blocks: list[Block] = []
        if self.broken:
            blocks += ["This batch looks broken, so the model's promises do not apply to it."]
            blocks += _sentences(self.broken)
        if self.drifted:
            blocks += ["Some columns have drifted since training, which can weaken the promises."]
            blocks += _sentences(self.drifted)
        return blocks or ["No column differs notably from the training data."]

    def _columns(self) -> Mapping[str, Any]:
        findings = self.broken + self.drifted
        return {
            "column": [finding.column for finding in findings],
            "broken": [True] * len(self.broken) + [False] * len(self.drifted),
            "kind": [finding.kind for finding in findings],
            "problem": [finding.problem for finding in findings],
        }


def _sentences(findings: tuple[Finding, ...]) -> list[str]:
    sentences = [str(finding) for finding in findings[:_MOST_SHOWN]]
    if others := [finding.column for finding in findings[_MOST_SHOWN:]]:
        sentences.append(f"Also: {listing(others)}.")
    return sentences
