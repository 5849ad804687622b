"""How far a review has come, and what a finished one verifies, in words."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from sureset._base.display import Block, Result, Table, amount, level, quantity
from sureset._base.errors import listing
from sureset.review.state import ReviewState, Step

_PURPOSES = {
    "learning": "for the model to learn from",
    "checking": "drawn at random to check the answers",
    "finishing": "whose answers could not be verified",
}


@dataclass(frozen=True, repr=False)
class Progress(Result):
    """How far a review has come.

    Attributes
    ----------
    rows, reviewed, pending : int
        The table's rows; those that people have answered here; and those left in this round.
    round : int
        How many rounds have begun.
    step : str
        "learning", "checking", "finishing" or "done".
    expected : int or None
        An estimate of the rows that the whole review asks about, once there is a basis for one.
    checked, wrong : int
        The rows of the random checks that are answered, and the wrong answers among them.
    cant_tell : int
        The rows for which people could not tell.
    """

    rows: int
    reviewed: int
    pending: int
    round: int
    step: Step | Literal["done"]
    expected: int | None
    checked: int
    wrong: int
    cant_tell: int

    @classmethod
    def _of(cls, state: ReviewState, done: bool) -> Self:
        asked = state.reviewed
        is_answered = asked & ~np.isnan(state.said)
        checks = [at for at, one in enumerate(state.rounds) if one.risk]
        is_checked = is_answered & np.isin(state.asked_in, checks)
        expected = 0 if done else state.rounds[-1].expected
        return cls(
            len(state),
            int(is_answered.sum()),
            int(asked.sum() - is_answered.sum()),
            len(state.history),
            "done" if done else state.rounds[-1].step,
            None if expected is None else max(expected, int(asked.sum())),
            int(is_checked.sum()),
            int(state.wrong[is_checked].sum()),
            int(np.isinf(state.said).sum()),
        )

    @property
    def _rounded(self) -> int:
        return min(max(int(float(f"{self.expected:.2g}")), self.reviewed + self.pending), self.rows)

    def _blocks(self) -> list[Block]:
        so_far = f"People have answered {self.reviewed:,} of {amount(self.rows)}"
        if self.step == "done":
            return [f"{so_far}, in {amount(self.round, 'round')}."]
        now = f"Round {self.round} asks about {amount(self.pending)}, {_PURPOSES[self.step]}."
        if self.expected is None:
            outlook = "An estimate of the rows in all will follow this round."
        elif self.step == "finishing":
            outlook = f"That makes {self.expected:,} in all."
        elif self.step == "learning":
            outlook = (
                f"With the model as it is, the review would take about {self._rounded:,} in all. "
                "That falls as the model learns, and often a long way."
            )
        else:
            outlook = f"The review is estimated to take about {self._rounded:,} in all."
        return [" ".join([*([f"{so_far}."] if self.reviewed else []), now, outlook])]


def account(state: ReviewState, done: bool) -> list[Block]:
    """All that a review says of itself, with a line for each finished round."""
    progress = Progress._of(state, done)
    blocks = [*([statement(state)] if done else []), *progress._blocks()]
    if progress.cant_tell:
        blocks.append(f"People could not tell for {amount(progress.cant_tell)}.")
        blocks += sample_caveats(state)
    history = state.history if done else state.history[:-1]
    lines = [
        [str(number), step, f"{rows:,}", "-" if wrong is None else f"{wrong:,}"]
        for number, (step, rows, wrong) in enumerate(history, 1)
    ]
    header = ["round", "step", "rows", "wrong answers"]
    return [*blocks, Table("", header, lines)] if lines else blocks


def sample_caveats(state: ReviewState) -> list[str]:
    lacking = int(np.isinf(state.said[state.sampled]).sum())
    caveat = (
        f"The fair sample lacks {amount(lacking)} for which people could not tell. It "
        "stands only for rows that people can label, so it may flatter a model."
    )
    return [caveat] if lacking else []


def statement(state: ReviewState) -> str:
    """The one sentence of what is verified."""
    spec, unseen, own = state.spec, int(state.is_open.sum()), state.suggestions
    if not unseen or own is None:
        return "People saw every row, so no label rests on a model."
    wrong, decisive, claims = "are wrong", spec.decisive, []
    if decisive and decisive.cutoff is not None:
        wrong = f"are on the wrong side of {quantity(decisive.cutoff)}"
    elif decisive:
        wrong = f"are off by more than {decisive.spelled(0.5)}"
    if spec.max_error:
        among = f"all {amount(len(state))}"
        if spec.error_of == "accepted":
            among = f"the {amount(unseen)} that nobody looked at"
        claims.append(f"at most {level(spec.max_error)} of {among} {wrong}")
    names = decisive.answers if decisive else state.classes
    for share in dict.fromkeys(own.limits.values()):
        classes = [names[at] for at, limit in own.limits.items() if limit == share]
        which = listing(classes) if len(classes) == 1 else f"each of {listing(classes)}"
        claims.append(f"at most {level(share)} of the rows that are truly {which} were missed")
    said = state.sides(state.said)
    if absent := [
        names[at] for at in own.limits if at not in said and at not in state.sides(own.values)
    ]:
        claims[-1] += f" (but no row was found to be {listing(absent)})"
    # A seed that was chosen for its outcome voids the promise, so readers get to see it.
    seed = f" (seed {spec.seed})" if spec.seed else ""
    blank = int(np.isinf(state.said).sum())
    # Rows that end with no label may be of any class, and no limit counts them.
    if blank and (own.limits or spec.error_of == "all"):
        claims[-1] += f", not counting {amount(blank)} for which people could not tell"
    return f"Verified with {level(spec.assurance)} assurance{seed}: {', and '.join(claims)}."
