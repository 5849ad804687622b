"""Which rows are accepted, and why the others go to review."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, plain
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints, check_number, require_same_length
from sureset.certification.proposals import Proposals, Proposer
from sureset.certification.rule import ACCEPTED, Rule

AUDIT, UNSURE, RIVAL = "audit", "not confident enough", "could be another class"
OUTSIDE_SET = "its set holds only other answers"
_ROWS_SHOWN = 10


class Decider(Protocol):
    """What decisions need of the policy that made them."""

    @property
    def proposer(self) -> Proposer: ...
    @property
    def rule(self) -> Rule: ...
    @property
    def classes(self) -> Array: ...
    @property
    def errors(self) -> Floats: ...


@dataclass(frozen=True, repr=False, eq=False)
class Decisions(Result):
    """For each row, the model's answer and whether that is accepted.

    Attributes
    ----------
    accepted : ndarray of bool
        Act on these rows, and give the others to a person.
    top : ndarray
        The most probable label. For regression, "below" or "above" the cut-off, or "within" half
        the tolerance of `centre`. For `certify_answers`, "accept".
    confidence : ndarray of float
        What was compared with the threshold. For classes, the probability of `top`.
    error : ndarray of float
        On an accepted row, how often such decisions were wrong in calibration. It is an estimate.
    centre : ndarray of float or None
        For regression, the value that an accepted row is given.
    reasons : tuple of str
        Why rows go to review. `reason_codes` has each row's place in it, or -1.

    Examples
    --------
    >>> import sureset
    >>> policy = sureset.certify_answers(np.arange(200), np.arange(200) >= 40)
    >>> decisions = policy.decide([150, 20])
    >>> decisions.accepted.tolist(), decisions.to_dict()["reason"][1][:20]
    ([True, False], 'not confident enough')
    """

    policy: Decider
    proposals: Proposals
    reason_codes: Ints
    reasons: tuple[str, ...]
    eligible: Bools | None = None
    alpha: float | None = None
    sets: Any = None
    """The rows' sets or intervals at `alpha`, if they were given. Else `to_frame` makes them."""
    index: Any = None
    errors_now: Floats | None = None
    """By stratum and label, where the class mix has made calibration's errors out of date."""

    @property
    def top_columns(self) -> Ints:
        return self.proposals.answers

    @property
    def strata(self) -> Ints:
        return self.proposals.strata

    @property
    def centre(self) -> Floats | None:
        return self.proposals.centre

    @property
    def classes(self) -> Array:
        return self.policy.classes

    @property
    def accepted(self) -> Bools:
        return self.reason_codes < 0

    @property
    def passed(self) -> Bools:
        """The rows that the rule accepts, including those then drawn for audit."""
        if AUDIT not in self.reasons:
            return self.accepted
        return np.asarray(self.accepted | (self.reason_codes == self.reasons.index(AUDIT)))

    @property
    def top(self) -> Array:
        return self.classes[self.top_columns]

    @cached_property
    def confidence(self) -> Floats:
        return self.policy.proposer.shown(self.proposals.confidence)

    @property
    def error(self) -> Floats:
        errors = self.policy.errors if self.errors_now is None else self.errors_now
        return np.where(self.accepted, errors[self.strata, self.top_columns], np.nan)

    @property
    def is_value(self) -> bool:
        """Whether a decision is the row's `centre`, and not a label."""
        return self.centre is not None and len(self.classes) == 1

    def __len__(self) -> int:
        return len(self.top_columns)

    def sent_to_review(self, codes: ArrayLike, reasons: Sequence[str]) -> Self:
        """Send some rows to review, whatever they had before.

        Parameters
        ----------
        codes : array-like of int
            For each row, its place in `reasons`, or -1 to leave it as it is.
        reasons : sequence of str

        Returns
        -------
        Decisions
        """
        codes = np.asarray(codes, np.int64)
        require_same_length(len(self), "the decisions", codes=codes)
        require(codes.max(initial=-1) < len(reasons), "Every code needs a reason.")
        if not len(rows := np.flatnonzero(codes >= 0)):
            return self
        merged = tuple(dict.fromkeys((*self.reasons, *reasons)))
        place = {reason: at for at, reason in enumerate(merged)}
        updated = self.reason_codes.copy()
        updated[rows] = np.array([place[reason] for reason in reasons], np.int64)[codes[rows]]
        return replace(self, reason_codes=updated, reasons=merged)

    def withheld(self, rows: Bools, reason: str) -> Self:
        """Send the accepted ones among some rows to review.

        Parameters
        ----------
        rows : ndarray of bool
        reason : str

        Returns
        -------
        Decisions
        """
        return self.sent_to_review(np.where(self.accepted & rows, 0, ACCEPTED), (reason,))

    def audited(self, share: float, draws: ArrayLike) -> Self:
        """Send a random share of the accepted rows to review, so that they get a label.

        Parameters
        ----------
        share : float
        draws : array-like of float
            A uniform number for each row. Those below `share` are audited.

        Returns
        -------
        Decisions
        """
        draws = np.asarray(draws)
        require_same_length(len(self), "the decisions", draws=draws)
        return self.withheld(draws < check_number(share, "The audit share", most=1), AUDIT)

    def _columns(self) -> Mapping[str, Any]:
        accepted, own = self.accepted, dict[str, Any]()
        if self.alpha:
            own = self.policy.proposer.columns(self.proposals, self.alpha, self.sets, ~accepted)
        later = {name: own.pop(name) for name in ("confidence", "shortlist") if name in own}
        columns = own if self.centre is not None else {"top": self.top} | own
        others = own.get("error", np.nan) if self.errors_now is None else np.nan
        columns["error"] = np.where(accepted, self.error, others)
        if self.is_value:
            columns["decision"] = np.where(accepted, np.asarray(self.centre), np.nan)
        else:
            columns["decision"] = np.where(accepted, self.top.astype(object), np.array(None))
        columns["reason"] = np.array([*self.reasons, None], object)[self.reason_codes]
        columns |= later | {"confidence": self.confidence, "top": self.top, "accepted": accepted}
        return columns if self.centre is None else columns | {"centre": self.centre}

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(self._columns()))

    def blocks(self) -> list[Block]:
        head = zip(self.top_columns[:_ROWS_SHOWN], self.reason_codes, strict=False)
        rows = [
            (
                str(row),
                str(self.classes[top]),
                self.policy.proposer.spelled(self.proposals.confidence[row]),
                f"review: {self.reasons[code]}" if code >= 0 else "accept",
            )
            for row, (top, code) in enumerate(head)
        ]
        title = f"{np.count_nonzero(self.accepted):,} of {len(self):,} rows accepted"
        if len(self) > len(rows):
            title += f" (first {len(rows)} shown)"
        return [Table(title, ("row", "top", "confidence", "decision"), rows)]


def kind_of(reason: str) -> str:
    """A reason without the threshold that it names."""
    return next((kind for kind in (UNSURE, RIVAL) if reason.startswith(kind)), reason)
