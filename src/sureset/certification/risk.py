"""What a risk is: something that can go wrong with accepted rows, and a promise that bounds it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from sureset._base.display import level
from sureset._base.errors import require
from sureset._base.inputs import (
    Bools,
    Floats,
    Ints,
    check_choice,
    check_count,
    check_number,
    check_share,
)
from sureset._base.labels import Label
from sureset._base.rates import Rate, upper_bound
from sureset.certification.guide import Guide
from sureset.certification.proposals import LabelledProposals, Proposals, Proposer, rows_by
from sureset.certification.spec import RuleSpec

NO_ROWS, TOO_FEW_ROWS, TOO_MANY_ERRORS = "no rows", "too few rows", "too many errors"
UNDECIDED, TIES, LUCK = "too few rows to tell", "ties", "a pass could only be luck"
_REASONS = (None, NO_ROWS, TOO_FEW_ROWS, TOO_MANY_ERRORS, UNDECIDED, TIES, LUCK)


@dataclass(frozen=True)
class Certificate:
    """One promise of a rule, with the threshold that keeps it; or the reason that none does.

    Attributes
    ----------
    risk : str
        "error" bounds the wrong share of the rows accepted as `answers`. "missed" bounds the share
        of the true rows of `answers` that are accepted as something else.
    answers : tuple of int
        The columns that it is about.
    stratum : int or None
        The stratum that it is about, or None for all rows.
    limit : float
        The most that the share may be, in the long run.
    chance : float or None
        The share of calibration sets for which that may fail. None where the promise is not
        certified, and holds on average over calibration sets.
    rows : int
        The calibration rows that bear on it.
    threshold : float
        On the task's own scale of confidence. Infinite where nothing is accepted.
    counted, wrong : int
        The rows that the test counted at the threshold, and the losses that it allowed among them.
    reason : str or None
        Why no threshold keeps the promise.
    certifiable_error : float or None
        The smallest round limit, up to a half, that these rows would have passed.
    more_rows : int or None
        Roughly how many more labelled rows it would take.
    by_confidence : bool
        Among three classes or more, `threshold` is on the other answers' confidence, and not on
        minus the probability of this class.
    """

    risk: str
    answers: tuple[int, ...]
    stratum: int | None
    limit: float
    chance: float | None
    rows: int
    threshold: float = math.inf
    counted: int = 0
    wrong: int = 0
    reason: str | None = None
    certifiable_error: float | None = None
    more_rows: int | None = None
    by_confidence: bool = False

    def __post_init__(self) -> None:
        require(self.answers, "A certificate needs answers.")
        for column in (*self.answers, self.stratum or 0, self.more_rows or 0):
            check_count(column, "A certificate's place", least=0)
        check_number(self.limit, "limit", least=1e-300, most=1)
        check_share(self.chance or 0.5, "chance")
        check_count(self.wrong, "wrong", least=0)
        check_count(self.counted, "counted", least=self.wrong)
        check_count(self.rows, "rows", least=self.counted)
        require(self.rows < 2**53, "A certificate counts more rows than any table has.")
        if self.reason is not None:
            check_choice(self.reason, "reason", _REASONS)
        require(
            not math.isnan(self.threshold + (self.certifiable_error or 0))
            and not (self.reason and math.isfinite(self.threshold)),
            "A certificate needs a threshold, or else a reason.",
        )

    @property
    def is_promised(self) -> bool:
        """False only for a class that is too small to hold to its limit, and is left free."""
        return not (self.reason and self.threshold == -math.inf)

    @property
    def _strata(self) -> slice:
        return slice(None) if self.stratum is None else slice(self.stratum, self.stratum + 1)

    def _plausible_limit(self, false_alarm: float) -> float:
        """A share that is exceeded with at most this chance, if the promise is sound.

        A promise that holds on average leaves a given rule room to be somewhat over its limit.
        """
        if self.chance is not None:
            return self.limit
        return max(float(upper_bound(self.wrong, self.rows, false_alarm)), self.limit)


@dataclass(frozen=True, eq=False)
class RuleInputs:
    """All that a rule is made from. `guide` is other rows than the calibration rows."""

    proposer: Proposer
    spec: RuleSpec
    evidence: LabelledProposals
    guide: Guide | None = None
    pooled: Bools = field(default_factory=lambda: np.zeros((0, 0), np.bool_))
    """For each of `strata`, the answers that share a promise, once that is settled."""
    floors: tuple[float, ...] = ()
    """The confidence under which each answer stays out of its pool, where the guide sets any."""

    @cached_property
    def is_pooled(self) -> Bools:
        """The answers that share a promise in any stratum."""
        return np.asarray(self.pooled.any(axis=0))

    def is_let_in(self, proposals: Proposals) -> Bools:
        floors = np.array(self.floors or [-math.inf] * len(self.answers))
        return np.asarray(proposals.confidence >= floors[proposals.answers])

    @property
    def guide_rows(self) -> LabelledProposals | None:
        return None if self.guide is None else self.guide.rows

    @property
    def answers(self) -> tuple[Label, ...]:
        return self.proposer.answers

    @cached_property
    def strata(self) -> list[int | None]:
        """The strata that each get their own promises, or None for all rows together."""
        count = len(self.proposer.calibration.stratum_names) * self.spec.per_stratum
        return [*range(count)] or [None]

    def counts(self, columns: Ints) -> Ints:
        """The rows of each of `strata` with each column, where -1 is none."""
        width, cells = len(self.answers) + 1, columns + 1
        if self.strata[0] is not None:
            cells = self.evidence.proposals.strata * width + cells
        return np.bincount(cells, minlength=len(self.strata) * width).reshape(-1, width)[:, 1:]

    @cached_property
    def true_counts(self) -> Ints:
        return self.counts(self.evidence.truth)

    def members(
        self, promises: Sequence[Certificate], columns: Ints, among: Ints | None = None
    ) -> list[Ints]:
        """The calibration rows under each promise, given a column for each row, or -1 for none."""
        shape = len(self.proposer.calibration.stratum_names) or 1, len(self.answers)
        rows = slice(None) if among is None else among
        table, given = promise_table(promises, shape), columns[rows]
        places = (
            table[self.evidence.proposals.strata[rows], given] if shape[0] > 1 else table[0][given]
        )
        groups = rows_by(places, len(promises))
        return groups if among is None else [among[group] for group in groups]


def promise_table(promises: Sequence[Certificate], shape: tuple[int, int]) -> Ints:
    """Each stratum's and answer's place among promises of one risk. A last column is for -1."""
    table = np.full((shape[0], shape[1] + 1), -1)
    for at, promise in enumerate(promises):
        table[promise._strata, list(promise.answers)] = at
    return table


@dataclass(frozen=True, eq=False)
class Gates:
    """What a row must pass, by stratum and class.

    Its confidence must reach its answer's threshold, and the probability of each other class must
    stay at or under that class's ceiling.
    """

    thresholds: Floats
    ceilings: Floats


@dataclass(frozen=True, eq=False)
class Restraints:
    """What the caps on missed rows do to a rule, which its tests of error must allow for."""

    gates: Gates
    """As the caps alone would set them."""
    expected: Floats
    """Each answer's threshold under the caps, going by the guide."""
    uncredited: Bools
    """The right calibration rows that a gate other than a threshold could hold back."""
    absent: Bools
    """The classes that calibration lacks, and that are therefore never accepted."""
    doubt: float = 0.0
    """How likely the guide made it that there would be such a gate."""


@dataclass(frozen=True)
class Wording:
    """What a risk needs to put its promises into words."""

    proposer: Proposer
    spec: RuleSpec
    rates: Mapping[Certificate, tuple[int, int]] = field(default_factory=dict)
    """Each promise's losses and trials among the calibration rows."""
    errors: Sequence[Rate | None] = ()
    """The wrong share of the calibration rows that are accepted as each answer."""

    def names(self, promises: Sequence[Certificate]) -> list[Label]:
        columns = dict.fromkeys(column for promise in promises for column in promise.answers)
        return [self.proposer.answers[column] for column in columns]

    @property
    def assured(self) -> str:
        return f"With {level(self.spec.assurance)} assurance"


class Risk(ABC):
    """A loss and its bound. A loss is always a row that is accepted and wrong."""

    name: ClassVar[str]

    @abstractmethod
    def trials(self, answers: Ints, accepted: Bools, truth: Ints) -> Ints:
        """The column that each row counts towards, or -1 where it can't be a loss."""

    @abstractmethod
    def plan(self, inputs: RuleInputs) -> list[Certificate]:
        """The promises to make, with no threshold yet. It may look only at counts and the guide."""

    @abstractmethod
    def close(self, gates: Gates, certificate: Certificate) -> None:
        """Tighten the gates so that they keep this promise."""

    @abstractmethod
    def promised(self, certificates: Sequence[Certificate], wording: Wording) -> str:
        """These promises in a sentence or two, however many they are."""

    @abstractmethod
    def explanation(self, certificate: Certificate, wording: Wording) -> str:
        """Why this promise has no threshold, and what would help."""

    def among(self, certificates: Sequence[Certificate]) -> list[Certificate]:
        """Those that bound this risk."""
        return [promise for promise in certificates if promise.risk == self.name]


class Limited(Protocol):
    """A promise, or the check of one."""

    @property
    def limit(self) -> float: ...


def limit_range(promises: Sequence[Limited]) -> str:
    """The limits of some promises, as one level or as the least and the most."""
    limits = [promise.limit for promise in promises]
    return " to ".join(dict.fromkeys(map(level, (min(limits), max(limits)))))
