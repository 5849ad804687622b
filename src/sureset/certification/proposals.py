"""What a task puts to a rule: an answer for each row, and how sure the model is of it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import (
    Array,
    Bools,
    ColumnLike,
    Floats,
    Ints,
    on_host,
    require_same_length,
)
from sureset._base.labels import Label
from sureset.conformal.regions import Regions, RowContext


@dataclass(frozen=True, eq=False)
class Proposals:
    """Each row's answer (a column), its confidence (larger is surer) and its stratum."""

    answers: Ints
    confidence: Floats
    strata: Ints
    output: Any = None
    """The model's output as the task read it. Probabilities, where the answers are classes."""
    centre: Floats | None = None
    """For regression, the value that an accepted row is given."""

    @classmethod
    def of(
        cls, answers: Ints, confidence: Floats, output: Any = None, centre: Floats | None = None
    ) -> Self:
        """With every row in the first stratum."""
        return cls(answers, confidence, np.zeros(len(answers), np.int64), output, centre)

    def __len__(self) -> int:
        return len(self.answers)


@dataclass(frozen=True, eq=False)
class LabelledProposals:
    """Proposals whose outcomes are known. `truth` is the right answer's column, or -1."""

    proposals: Proposals
    truth: Ints
    eligible: Bools

    @classmethod
    def of(cls, proposals: Proposals, truth: Ints, eligible: Bools | None = None) -> Self:
        return cls(proposals, truth, np.ones(len(truth), bool) if eligible is None else eligible)

    @cached_property
    def wrong(self) -> Bools:
        return np.asarray(self.proposals.answers != self.truth)

    @cached_property
    def mistakes(self) -> Ints:
        """The eligible rows that are wrong."""
        return np.flatnonzero(self.wrong & self.eligible)

    def __len__(self) -> int:
        return len(self.truth)


class RuleCalibration(Protocol):
    """What a rule reads of any task's calibration."""

    @property
    def strata(self) -> Ints: ...
    @property
    def stratum_names(self) -> tuple[Label, ...]: ...


class Proposer(ABC):
    """A task, as a rule sees it. Subclasses are frozen dataclasses that hold a calibration."""

    calibration: RuleCalibration
    options: ClassVar[tuple[str, ...]] = ()
    """The options of `certify` that only this task takes."""
    tie_advice: ClassVar[str]
    """How to get confidences that don't tie."""
    has_plain_confidence: ClassVar[bool] = True
    """Whether a threshold means anything to a person."""

    @classmethod
    def of(cls, calibration: Any, options: Mapping[str, Any]) -> Self:
        return cls(calibration)  # type: ignore[call-arg]

    @property
    @abstractmethod
    def answers(self) -> tuple[Label, ...]:
        """What a row can be accepted as. Where there are several, they are classes."""

    def read(self, output: object, parts: Mapping[str, object]) -> object:
        """A model's output as one value, from the parts in which `decide` takes it."""
        require(not parts, f"{next(iter(parts), '')}= is for regression. Leave it out.")
        return output

    def keys(self, output: object, row_ids: object) -> Array | None:
        """What fixes each row's random draws, if its set rests on any."""
        return None

    @abstractmethod
    def propose(self, output: object) -> Proposals:
        """Check a model's output, as a user gives it, and propose an answer for each row."""

    @abstractmethod
    def calibration_rows(self) -> tuple[Proposals, Ints]:
        """The proposals for the calibration rows, and their truth."""

    @abstractmethod
    def truth(self, y: ColumnLike, centre: Floats | None) -> Ints:
        """The column of each row's right answer, or -1 where none is right."""

    def outside_set(
        self, proposals: Proposals, alpha: float, sets: Regions | None = None
    ) -> Bools | None:
        """The rows whose set or interval is not empty, yet rules their answer out."""
        return None

    def widened(self, regions: Regions, proposals: Proposals, accepted: Bools) -> Regions:
        """These sets or intervals, with any accepted answer that they would have ruled out."""
        return regions

    @property
    def even_odds(self) -> float:
        """The confidence under which the model itself takes its answer to be likelier wrong."""
        return -math.inf

    def surely_in_set(self, alpha: float) -> Floats | float:
        """By answer, a confidence from which its plain set must hold it. This only saves time."""
        return math.inf

    def regions(self, proposals: Proposals, alpha: float) -> Regions | None:
        """The rows' plain sets or intervals, if the task has any and they need nothing more."""
        return None

    def special_regions(self, output: Any, alpha: float, context: RowContext) -> Regions | None:
        """The rows' sets, if they are not the plain ones and the context has what they need."""
        return None

    def columns(self, regions: Regions, review: Bools | None) -> Frame:
        """The columns of some sets or intervals, given which rows a person will see."""
        return regions._columns()

    def rounded(self, shown: Floats) -> Floats:
        """Confidences with just the digits that mean something."""
        return shown

    def shown(self, confidence: Array) -> Floats:
        """Confidences as users see them, in the same order."""
        return confidence

    def spelled(self, confidence: float) -> str:
        return f"{confidence:.{6 if abs(confidence) < 1000 else 13}g}"

    def shortfall(self, threshold: float) -> str:
        """What a row under this threshold lacks, in its user's terms."""
        return f"needs {self.spelled(threshold)}"

    def named(self, answer: Label) -> str:
        """An answer as a summary calls it."""
        return str(answer)

    @property
    def meaning(self) -> str:
        """A sentence on what an accepted row stands for, where its answer doesn't say."""
        return ""

    @property
    def facts(self) -> dict[str, Any]:
        """What this task adds to a policy's `to_dict`."""
        return {}


def rows_by(groups: Ints, count: int) -> list[Ints]:
    """The rows of each group below `count`. Those in group -1 are left out."""
    codes = (groups + 1).astype(np.min_scalar_type(count))
    order = np.argsort(codes, kind="stable")
    ends = codes[order].searchsorted(np.arange(count + 1, dtype=codes.dtype), "right")
    return [order[start:stop] for start, stop in pairwise(ends.tolist())]


def read_eligible(eligible: ArrayLike | None, rows: int, what: str) -> Bools | None:
    if eligible is None:
        return None
    mask = np.array(on_host(eligible), ndmin=1)
    require(
        mask.ndim == 1 and (mask.dtype == np.bool_ or not mask.size),
        "eligible must be True or False for each row, with none missing.",
    )
    require_same_length(rows, what, eligible=mask)
    return mask.astype(np.bool_, copy=False)
