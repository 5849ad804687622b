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
    """What is wrong with one column. `kind` is "blank", "unknown", "units" or "shift"."""

    column: str
    kind: str
    problem: str

    def __str__(self) -> str:
        return printable(f"Column {self.column!r}: {self.problem}.")


@dataclass(frozen=True, repr=False, eq=False)
class DriftReport(Result):
    """Columns that are plainly broken, and columns that have only drifted."""

    rows: int
    broken: tuple[Finding, ...] = ()
    drifted: tuple[Finding, ...] = ()

    def raise_if_broken(self) -> None:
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
