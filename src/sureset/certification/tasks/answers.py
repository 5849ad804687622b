"""Any system's answers, known only by a confidence and by whether they were right."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from sureset._base.display import Block, Result, percent
from sureset._base.errors import InputError, listing, require, warn
from sureset._base.frames import Frame
from sureset._base.inputs import (
    Bools,
    ColumnLike,
    Floats,
    Ints,
    frozen,
    require_array,
    require_indices,
    require_same_length,
)
from sureset._base.labels import Label, factorize, require_labels
from sureset.certification.proposals import Proposals, Proposer
from sureset.conformal.pools import learn_strata
from sureset.scores.residuals import finite

ACCEPT = "accept"
_IS_RIGHT = dict.fromkeys(("1", "1.0", "true", "yes", "correct", "right"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no", "incorrect", "wrong"), False
)


@dataclass(frozen=True, repr=False, eq=False)
class AnswerCalibration(Result):
    """The answers that a rule of `certify_answers` was certified on.

    Attributes
    ----------
    confidence : ndarray of float
        How sure the system was of each answer.
    correct : ndarray of bool
        Whether each answer was right.
    strata : ndarray of int
        Each answer's place in `stratum_names`.
    stratum_names : tuple
        Empty where there are no strata.
    """

    confidence: Floats
    correct: Bools
    strata: Ints
    stratum_names: tuple[Label, ...]
    method: ClassVar[str] = "split"

    def __post_init__(self) -> None:
        require_array(self.confidence, "confidence", np.float64, (None,))
        shape = finite(frozen(self.confidence), "confidence").shape
        require(shape[0], "There are no rows. Give answers that someone has checked.")
        require_array(self.correct, "correct", np.bool_, shape)
        require_labels(self.stratum_names, "stratum_names")
        require_indices(self.strata, "strata", shape, range(len(self.stratum_names) or 1))

    @classmethod
    def of(
        cls, confidence: ColumnLike, correct: ColumnLike, strata: ColumnLike | None = None
    ) -> Self:
        values, is_right = _confidences(confidence).copy(), read_correct(correct)
        require_same_length(len(values), "confidence", correct=is_right)
        calibration = cls(values, is_right, *learn_strata(strata, len(values)))
        if _runs_backwards(values, is_right):
            warn(
                "The answers with a smaller confidence are the ones more often right, as with a "
                "distance or a loss. A larger number must mean surer, so give its negative."
            )
        return calibration

    def _columns(self) -> Frame:
        return {"confidence": self.confidence, "correct": self.correct}

    def to_dict(self) -> dict[str, Any]:
        right = int(self.correct.sum())
        return {"rows": len(self.correct), "right": right, "strata": list(self.stratum_names)}

    def _blocks(self) -> list[Block]:
        share = percent(float(self.correct.mean()))
        return [f"Calibrated on {len(self.correct):,} answers, of which {share} were right."]


@dataclass(frozen=True, eq=False)
class AnswerProposer(Proposer):
    """The one thing to propose is that the system's answer, whatever it was, be accepted."""

    calibration: AnswerCalibration
    tie_advice: ClassVar[str] = "Use a finer confidence, such as the answer's log probability."

    @property
    def answers(self) -> tuple[Label, ...]:
        return (ACCEPT,)

    def propose(self, output: object) -> Proposals:
        confidence = _confidences(output)
        return Proposals.of(np.zeros(len(confidence), np.int64), confidence.copy())

    def calibration_rows(self) -> tuple[Proposals, Ints]:
        own = self.calibration
        proposals = Proposals(np.zeros_like(own.strata), own.confidence, own.strata)
        return proposals, own.correct.astype(np.int64) - 1

    def truth(self, y: ColumnLike, centre: Floats | None) -> Ints:
        return read_correct(y).astype(np.int64) - 1


def read_correct(correct: object) -> Bools:
    """Whether each answer was right, however that is spelled."""
    codes, spellings = factorize(correct, "correct")
    meanings = [_IS_RIGHT.get(str(one).strip().lower()) for one in spellings]
    if unknown := [one for one, right in zip(spellings, meanings, strict=True) if right is None]:
        raise InputError(
            f"correct must say whether each answer was right, as true or false, 1 or 0, or yes or "
            f"no, but it holds {listing(unknown)}. If those are the true answers, add a column "
            "that says whether the system's answer matches, and give that."
        )
    return np.array(meanings, np.bool_)[codes]


def _runs_backwards(confidence: Floats, is_right: Bools) -> bool:
    """Whether the upper half is less often right than the lower, by four standard errors."""
    half = np.sign(confidence - np.median(confidence))
    lead = (half - half.mean()) @ is_right
    return bool(lead < -4 * np.sqrt(len(half) * half.var() * is_right.var()) - 1e-9)


def _confidences(confidence: Any) -> Floats:
    require(
        np.shape(confidence)[1:] in ((), (1,)),
        "confidence must hold one number for each answer. For a table of class probabilities, "
        "use sureset.calibrate and sureset.certify.",
    )
    return finite(confidence, "confidence")
