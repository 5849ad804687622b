"""Temperature scaling in front of any score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Floats, Ints, check_number
from sureset._base.labels import Label
from sureset._base.parallel import kernel, over_rows
from sureset.scores.base import Score, as_score


@dataclass(frozen=True)
class Tempered(Score):
    """Another score, on probabilities proportional to p^(1 / temperature).

    That equals dividing the logits by the temperature (Guo et al., arXiv:1706.04599).

    Parameters
    ----------
    score : str, score object or callable
        Any score that reads probabilities.
    temperature : float, default 1
        From 0.001 to 1,000. Above 1 it softens the probabilities, and below 1 it sharpens them.

    Examples
    --------
    >>> Tempered("hinge", temperature=0.5)([0.25, 0.75]).round(6)
    array([[0.9, 0.1]])
    """

    score: str | Score | Callable[[Array], Array]
    temperature: float = 1.0

    def __post_init__(self) -> None:
        check_number(self.temperature, "temperature", least=1e-3, most=1e3)
        inner = as_score(self.score)
        if inner.tuned_on is not None:
            object.__setattr__(self, "tuned_on", inner.tuned_on)
        object.__setattr__(self, "score", replace(inner, tuned_on=None))
        require(not inner.reads_features, "A distance score has no use for a temperature.")

    def compute(self, proba: Array, draws: Floats | None, features: Any) -> Floats:
        return as_score(self.score).compute(temper(proba, self.temperature), draws, features)

    def calibrated_on(
        self, proba: Array, labels: Ints, classes: Sequence[Label], features: Any
    ) -> Self:
        tempered = temper(proba, self.temperature)
        inner = as_score(self.score).calibrated_on(tempered, labels, classes, features)
        return replace(self, score=inner)


def temper(proba: Array, temperature: float) -> Array:
    """Checked probabilities at another temperature, in float32."""
    out = np.empty(proba.shape, np.float32)

    def work(start: int, stop: int) -> None:
        _temper(proba[start:stop], 1 / temperature, out[start:stop])

    over_rows(work, len(proba), 20 * proba.shape[1])
    return out


@kernel
def _temper(proba: Array, power: float, out: Array) -> None:
    rows, classes = proba.shape
    powers = np.empty(classes)
    for row in range(rows):
        top, total = 0.0, 0.0
        for label in range(classes):
            top = max(top, proba[row, label])
        for label in range(classes):
            # Relative to the top label, so that no row underflows to all zeros.
            powers[label] = (proba[row, label] / top) ** power if proba[row, label] else 0.0
            total += powers[label]
        for label in range(classes):
            out[row, label] = powers[label] / total
