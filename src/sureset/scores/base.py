"""What a nonconformity score is, and the scores that wrap another. Larger is stranger."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import InputError, require
from sureset._base.hashing import row_hashes
from sureset._base.inputs import (
    Array,
    Floats,
    Ints,
    as_floats,
    check_choice,
    check_number,
)
from sureset._base.labels import Label
from sureset._base.parallel import kernel, over_rows
from sureset._base.probabilities import checked
from sureset.scores.runner import Formula, score_matrix

BY_NAME: dict[str, Callable[[], "Score"]] = {}
"""The scores that a bare name stands for. A class joins by setting `name`."""


@dataclass(frozen=True)
class Score:
    """A rule that gives every label of every row a score."""

    name: ClassVar[str]
    tuned_on: Array | None = field(default=None, kw_only=True, repr=False, compare=False)
    """Hashes of the rows that chose this score, which calibration must not use again."""

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            BY_NAME[cls.name] = cls

    def __call__(self, proba: ArrayLike, *, features: ArrayLike | None = None) -> Floats:
        """Score every label of every row, with no random term.

        Parameters
        ----------
        proba : array of shape (rows, classes), or (classes,) for one row
            The probabilities.
        features : array or data frame, optional
            The same rows' features, for a distance score.

        Returns
        -------
        ndarray of shape (rows, classes)
            The scores.
        """
        return self.compute(checked(np.atleast_2d(as_floats(proba, "proba"))), None, features)

    def compute(self, proba: Array, draws: Floats | None, features: object) -> Floats:
        """Scores from checked probabilities. `draws` holds one uniform number for each row."""
        raise NotImplementedError

    def calibrated_on(
        self, proba: Array, labels: Ints, classes: Sequence[Label], features: object
    ) -> Self:
        """The score as it is used with these calibration rows."""
        return self

    def fingerprints(self, proba: Array, features: object) -> Array:
        """Hashes of what the score reads from each row, to compare with `tuned_on`."""
        return row_hashes(proba)

    @property
    def reads_features(self) -> bool:
        return False


@dataclass(frozen=True)
class CompiledScore(Score):
    """A score with a compiled formula, which runs in one pass with checking and thresholding."""

    formula: ClassVar[Formula]

    def coefficients(self) -> Sequence[float]:
        """The numbers that the formula reads."""
        return ()

    @cached_property
    def parameters(self) -> Floats:
        return np.array(self.coefficients(), dtype=np.float64)

    def compute(self, proba: Array, draws: Floats | None, features: object) -> Floats:
        return score_matrix(proba, self.formula, self.parameters, draws)


@dataclass(frozen=True, repr=False)
class OwnFunction(Score):
    """The user's function from (n, K) probabilities to (n, K) scores."""

    function: Callable[[Array], object]

    def compute(self, proba: Array, draws: Floats | None, features: object) -> Floats:
        scores = as_floats(self.function(proba.astype(np.float64)), f"The result of {self!r}")
        if scores.shape != proba.shape:
            raise InputError(
                f"{self!r} must return one score for each row and class, {proba.shape}, "
                f"but it returned the shape {scores.shape}."
            )
        return comparable(scores, f"The result of {self!r}")

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def comparable(scores: Array, name: str) -> Floats:
    """A float64 copy of scores made elsewhere, once it is sure that they can be ranked."""
    if np.isnan(scores).any():
        row = np.argwhere(np.isnan(scores))[0, 0]
        raise InputError(
            f"{name} is NaN in row {row} (counting from 0), and NaN has no rank. "
            "Use infinity for a label that is out of the question."
        )
    return np.array(scores, dtype=np.float64, order="C")


def as_score(nonconformity: object) -> Score:
    """A name, a score object or the user's own function, as a score object."""
    if isinstance(nonconformity, Score):
        return nonconformity
    if isinstance(nonconformity, type) and issubclass(nonconformity, Score):
        raise InputError(f"Pass a score object, not its class: {nonconformity.__name__}(...).")
    if callable(nonconformity):
        return OwnFunction(nonconformity)
    if isinstance(nonconformity, str) and nonconformity == "auto":
        raise InputError(
            "'auto' needs rows of its own to choose on. Call sureset.tune on other rows and pass "
            "its .nonconformity, or use ConformalClassifier."
        )
    check_choice(nonconformity, "nonconformity", BY_NAME)
    return BY_NAME[str(nonconformity)]()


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

    def compute(self, proba: Array, draws: Floats | None, features: object) -> Floats:
        return as_score(self.score).compute(temper(proba, self.temperature), draws, features)

    def calibrated_on(
        self, proba: Array, labels: Ints, classes: Sequence[Label], features: object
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
