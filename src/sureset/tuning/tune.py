"""Choosing a score from a model's probabilities."""

from dataclasses import dataclass, replace
from typing import Any

from sureset.display import Block, Result
from sureset.inputs.hashing import row_hashes
from sureset.inputs.probabilities import checked, labelled_columns
from sureset.scores.base import Score
from sureset.tuning.sweep import choose_score


@dataclass(frozen=True, repr=False)
class Tuned(Result):
    nonconformity: Score

    def blocks(self) -> list[Block]:
        return [f"Chosen score: {self.nonconformity!r}"]


def tune(
    proba: Any,
    y: Any,
    *,
    alpha: float = 0.1,
    classes: Any = None,
    by_class: bool | str = False,
    family: str = "auto",
    objective: str = "size",
    search: str = "sweep",
    seed: int = 0,
) -> Tuned:
    """Choose a score on labelled rows that will not be used to calibrate."""
    matrix, labels, _ = labelled_columns(proba, y, classes)
    rounded = checked(matrix)
    score = choose_score(
        rounded,
        labels,
        alpha=alpha,
        by_class=by_class,
        objective=objective,
        seed=seed,
        calibration_rows=len(labels),
        same_rows=False,
        family=family,
    )
    return Tuned(replace(score, tuned_on=row_hashes(rounded)))
