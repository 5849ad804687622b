"""What a review is asked to verify, and all that it remembers. This is what is saved."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import InputError, require
from sureset._base.hashing import DrawPurpose, uniforms
from sureset._base.inputs import (
    Array,
    Bools,
    Floats,
    Floats32,
    Ints,
    check_choice,
    check_count,
    check_share,
    require_array,
    require_indices,
    require_within,
)
from sureset._base.labels import Label
from sureset.evaluation.decisive import Decisive
from sureset.models.encoder.encoder import Encoder

Step: TypeAlias = Literal["learning", "checking", "finishing"]
MissedShares: TypeAlias = float | Mapping[Label, float]
ErrorOf: TypeAlias = Literal["accepted", "all"]
NOT_ASKED, GIVEN = np.iinfo(np.int64).max, -1
"""In `asked_in`: a row that is in no round yet, and one that came with its label."""


@dataclass(frozen=True, kw_only=True)
class ReviewSpec:
    """A review's options, as `Review` describes them."""

    max_error: float | None = None
    max_missed: MissedShares | None = None
    assurance: float = 0.9
    error_of: ErrorOf = "accepted"
    tolerance: float | str | None = None
    cutoff: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        checked: dict[str, object] = {
            "assurance": check_share(self.assurance, "assurance"),
            "seed": check_count(self.seed, "seed", least=0),
        }
        if self.max_error is not None:
            checked["max_error"] = check_share(self.max_error, "max_error")
        if isinstance(self.max_missed, Mapping):
            require(self.max_missed, "max_missed names no class. Give a share for at least one.")
            pairs = self.max_missed.items()
            checked["max_missed"] = {key: check_share(one, "max_missed") for key, one in pairs}
        elif self.max_missed is not None:
            checked["max_missed"] = check_share(self.max_missed, "max_missed")
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        check_choice(self.error_of, "error_of", ("accepted", "all"))
        require(self.max_error or self.max_missed, "Give max_error or max_missed.")
        require(
            not (self.decisive and self.decisive.cutoff is None and self.max_missed),
            "max_missed is about classes, or the sides of a cutoff. With a tolerance, give "
            "max_error.",
        )

    @property
    def decisive(self) -> Decisive | None:
        is_set = (self.tolerance, self.cutoff) != (None, None)
        return Decisive(self.tolerance, self.cutoff) if is_set else None


@dataclass(frozen=True, eq=False)
class Suggestions:
    """What a model says of every row. Only `values` is on trial: the rest just saves work."""

    values: Floats
    """A place in the classes, or a number. NaN where there is no answer."""
    confidence: Floats
    doubt: Floats | None = None
    """The model's own chance of being wrong, where it has one."""
    runners_up: Ints | None = None
    limits: dict[int, float] = field(default_factory=dict)
    """The share that may be missed, by the place of each class that has such a limit."""
    chances: Floats32 | None = None
    """For each of those classes, a line of the rows' probabilities."""
    since: int = GIVEN
    """Labels from this round on had no part in training the model."""

    def check(self, rows: int) -> None:
        for values in (self.values, self.confidence):
            require_array(values, "answers", np.float64, (rows,))
        for share in self.limits.values():
            check_share(share, "max_missed")
        for part, name, kind, shape in (
            (self.doubt, "doubt", np.float64, (rows,)),
            (self.chances, "chances", np.float32, (len(self.limits), rows)),
        ):
            if part is not None:
                require_array(part, name, kind, shape)
                require_within(part, name, 0, 2)  # rounded probabilities may add up to over 1


@dataclass(frozen=True)
class Round:
    """A round with a `rate` is a random sample, and one with a `risk` is evidence."""

    step: Step
    expected: int | None = None
    """An estimate, as the round began, of the rows that the whole review asks about."""
    rate: float = 0.0
    risk: float = 0.0
    start: int = 0
    """How many of the surest rows the walk takes in before its first test."""


def reach_of(rounds: tuple[Round, ...]) -> float:
    """These rounds ask about every row whose draw is below this."""
    return 1 - math.prod(1 - one.rate for one in rounds)


@dataclass(eq=False)
class ReviewState:
    """It holds no features and no model."""

    spec: ReviewSpec
    digest: str
    classes: tuple[Label, ...]
    is_closed: bool
    """Whether the user listed the classes, so that any other label is a slip."""
    said: Floats
    """A place in the classes, or a number. NaN for no answer, and infinity for "can't tell"."""
    asked_in: Ints
    suggestions: Suggestions | None = None
    learns: bool = False
    rounds: tuple[Round, ...] = ()
    notes: dict[str, str] = field(default_factory=dict)
    salt: str = "0"
    """A digest of the given labels and of a model's answers, which `digest` leaves out."""
    encoder: Encoder | None = None

    def __post_init__(self) -> None:
        require_array(self.said, "said", np.float64, (None,))
        shape, own = self.said.shape, self.suggestions
        asked = np.where(self.asked_in == NOT_ASKED, GIVEN, self.asked_in)
        require_indices(asked, "asked_in", shape, range(GIVEN, len(self.rounds)))
        require(own or self.learns, "It has no answers.")
        require(re.fullmatch("[0-9a-f]+", self.digest + self.salt), "It has no digest.")
        for one in self.rounds:
            is_sound = 0 <= one.risk < 1 and 0 <= one.rate <= 1 and (one.rate or not one.risk)
            require(is_sound, "A round's rate or risk is out of range.")
        if own:
            own.check(len(self))
        if not self.spec.decisive:
            for codes in (self.said, own.values) if own else (self.said,):
                places = codes[np.isfinite(codes)].astype(np.int64)
                require_indices(places, "labels", (None,), range(len(self.classes)))
        self.said, self.asked_in = self.said.copy(), self.asked_in.copy()

    def __len__(self) -> int:
        return len(self.said)

    @property
    def is_open(self) -> Bools:
        return np.asarray(self.asked_in == NOT_ASKED)

    @property
    def reviewed(self) -> Bools:
        return np.asarray(~self.is_open & (self.asked_in != GIVEN))

    @property
    def is_answered(self) -> bool:
        """Whether no row waits for people."""
        return not np.isnan(self.said[~self.is_open]).any()

    @property
    def sampled(self) -> Bools:
        """The rows that make a random sample of the table."""
        if self.is_answered and not self.is_open.any():
            return np.ones(len(self), np.bool_)
        # A round that is only partly answered is no sample, since people skip the hard rows.
        complete = self.rounds if self.is_answered else self.rounds[:-1]
        return np.asarray(self.draws < reach_of(complete))

    @property
    def history(self) -> tuple[tuple[str, int, int | None], ...]:
        wrong = self.wrong
        return tuple(
            (one.step, int(rows.sum()), None if one.step == "learning" else int(wrong[rows].sum()))
            for at, one in enumerate(self.rounds)
            if (rows := self.asked_in == at).any()
        )

    def asked(self, rows: ArrayLike) -> Ints:
        """The user's positions, each of which must be of a row that people were asked about."""
        places = np.atleast_1d(np.asarray(rows))
        require(
            places.ndim == 1 and (places.dtype.kind in "iu" or not places.size),
            "rows must be positions in the table, as review.pending gives them.",
        )
        places = places.astype(np.int64)
        is_stray = (places < 0) | (places >= len(self))
        is_stray[~is_stray] = self.asked_in[places[~is_stray]] == NOT_ASKED
        if is_stray.any():
            raise InputError(
                f"Row {places[is_stray][0]} has not been asked about. Give rows of review.pending."
            )
        return places

    def spelled(self, values: Floats) -> Array:
        """As labels or numbers, with None where there is neither."""
        if self.spec.decisive:
            return np.where(np.isfinite(values), values.astype(object), np.array(None))
        codes = np.where(np.isfinite(values), values, -1).astype(np.int64)
        return np.asarray(np.array([*self.classes, None], object)[codes])

    @cached_property
    def draws(self) -> Floats:
        """The one number by which each row is sampled. Nothing else may depend on it."""
        return self._uniforms(DrawPurpose.AUDIT)

    @cached_property
    def ties(self) -> Floats:
        return self._uniforms(DrawPurpose.TIES)

    def _uniforms(self, purpose: DrawPurpose) -> Floats:
        # With the digests in the seed, no table, labels or model can be laid out around the draws.
        seed = int(self.digest[:16], 16) ^ int(self.salt[:16], 16) ^ self.spec.seed
        return uniforms(seed, np.arange(len(self)), purpose)

    def sides(self, values: Floats) -> Floats:
        """Labels or numbers as places in the classes, of which a cut-off has two."""
        cutoff = self.spec.cutoff
        return values if cutoff is None else np.where(np.isfinite(values), values > cutoff, values)

    @property
    def wrong(self) -> Bools:
        """The rows whose answer a person did not confirm, which takes in "can't tell"."""
        if self.suggestions is None:
            return np.zeros(len(self), np.bool_)
        values, decisive = self.suggestions.values, self.spec.decisive
        if decisive and decisive.cutoff is None:
            return np.asarray(np.abs(self.said - values) > decisive.widest(values) / 2)
        return np.asarray(~np.isnan(self.said) & (self.sides(self.said) != self.sides(values)))
