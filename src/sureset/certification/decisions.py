"""Which rows are accepted, and why the others go to review."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, amount, plain
from sureset._base.errors import require
from sureset._base.frames import Choices, Frame, to_numpy
from sureset._base.hashing import audit_draws
from sureset._base.inputs import Array, Bools, Floats, Ints, check_number, require_same_length
from sureset.certification.proposals import Proposals, Proposer
from sureset.certification.rule import ACCEPTED, Rule
from sureset.conformal.label_sets import queue_of
from sureset.conformal.regions import Regions
from sureset.conformal.sets import PredictionSets
from sureset.scores.residuals import Forecast

AUDIT, UNSURE, RIVAL = "audit", "not confident enough", "could be another class"
OUTSIDE_SET = "its set holds only other answers"
_ROWS_SHOWN = 10


class Reason(NamedTuple):
    """Why a row goes to review. Summaries go by `kind`, and each row gets `detail` too."""

    kind: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}" if self.detail else self.kind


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
    for_audit : ndarray of bool
        The rows that were drawn for audit. Show people neither their answers nor their reasons.
    queue : ndarray of int
        The positions of the rows for people, in the order to do them: the audit, then the rest.
    because : ndarray or None
        With `explain=True`, what most moved each row's answer. An audited row has None.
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
    _reasons: tuple[Reason, ...]
    eligible: Bools | None = None
    alpha: float | None = None
    _regions: Regions | None = None
    """The rows' sets or intervals at `alpha`. Without them, `to_frame` makes the plain ones."""
    index: object = None
    _errors: Floats | None = None
    """By stratum and label, where the class mix has made calibration's errors out of date."""
    _lone_errors: Callable[[PredictionSets], Floats] | None = None
    """The error of each row's lone label under that mix. It is worked out only for a table."""
    _unlike: Bools | None = None
    """The rows of which the calibration rows say nothing, so that they have no estimate."""
    _draws: Floats | None = None
    _passed: Bools | None = None
    """With an audit, each row's draw, and the rows that the rule itself accepts."""
    because: Array | None = None

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        return tuple(map(str, self._reasons))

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
        return self.accepted if self._passed is None else self._passed

    @property
    def for_audit(self) -> Bools:
        if AUDIT not in self.reasons:
            return np.zeros(len(self), np.bool_)
        return np.asarray(self.reason_codes == self.reasons.index(AUDIT))

    @property
    def queue(self) -> Ints:
        return queue_of(self.accepted, self)

    @property
    def top(self) -> Array:
        return self.classes[self.top_columns]

    @cached_property
    def confidence(self) -> Floats:
        return self.policy.proposer.shown(self.proposals.confidence)

    @property
    def error(self) -> Floats:
        errors = self.policy.errors if self._errors is None else self._errors
        return np.where(self.accepted, errors[self.strata, self.top_columns], np.nan)

    @property
    def is_value(self) -> bool:
        """Whether a decision is the row's `centre`, and not a label."""
        return self.centre is not None and len(self.classes) == 1

    def __len__(self) -> int:
        return len(self.top_columns)

    def sent_to_review(self, codes: ArrayLike, reasons: Sequence[str]) -> Self:
        """Send some rows to review, whatever they had before. An audited row stays one.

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
        merged = tuple(dict.fromkeys((*self._reasons, *map(Reason, reasons))))
        place = {reason: at for at, reason in enumerate(merged)}
        places = np.array([place[Reason(reason)] for reason in reasons], np.int64)
        updated = self.reason_codes.copy()
        updated[rows] = places[codes[rows]]
        if self._passed is None:
            return replace(self, reason_codes=updated, _reasons=merged)
        updated = np.where(self.for_audit, self.reason_codes, updated)
        passed = self._passed & (codes < 0)
        return replace(self, reason_codes=updated, _reasons=merged, _passed=passed)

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
        return self.sent_to_review(np.where(self.passed & rows, 0, ACCEPTED), (reason,))

    def audited(self, share: float, draws: ArrayLike) -> Self:
        """Send a random share of all the rows to audit, so that their labels are a fair sample.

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
        is_drawn = draws < check_number(share, "The audit share", most=1)
        drawn = self.sent_to_review(np.where(is_drawn, 0, ACCEPTED), (AUDIT,))
        return replace(drawn, _draws=draws, _passed=self.passed)

    def _draws_by(self, row_ids: object) -> Floats:
        """What `sureset predict` draws for these rows, given the same ids or the same output."""
        from sureset.data.labels import id_columns, row_keys

        output = self.proposals.output
        if isinstance(output, Forecast):
            output = np.column_stack([part for part in output.parts().values() if part is not None])
        numbers = self.confidence[:, None] if output is None else output
        return audit_draws(row_keys(id_columns(row_ids), len(self), lambda: numbers))

    def _table(self) -> Frame:
        """The columns of `sureset predict`: the rows' sets or intervals, and then the rule's."""
        proposer, accepted, regions = self.policy.proposer, self.accepted, self._regions
        if regions is None and self.alpha:
            regions = proposer.regions(self.proposals, self.alpha)
        if regions is not None:
            regions = proposer.widened(regions, self.proposals, accepted)
        columns = {} if regions is None else proposer.columns(regions, ~accepted)
        estimates = np.asarray(columns.get("error", np.nan))
        if isinstance(regions, PredictionSets) and self._lone_errors:
            estimates = self._lone_errors(regions)
        if self._unlike is not None:
            estimates = np.where(self._unlike, np.nan, estimates)
        columns["error"] = np.where(accepted, self.error, estimates)
        columns["decision"] = (
            np.where(accepted, np.asarray(self.centre), np.nan)
            if self.is_value
            else Choices(np.where(accepted, self.top_columns, -1), proposer.answers)
        )
        columns["reason"] = Choices(self.reason_codes, self.reasons)
        columns["confidence"] = proposer.rounded(self.confidence)
        last = {name: columns.pop(name) for name in ("confidence", "shortlist") if name in columns}
        if self.because is not None:
            return columns | last | {"because": Choices.of(self.because)}
        return columns | last

    def _columns(self) -> Frame:
        if self.centre is None:
            return {"top": self.top} | self._table() | {"accepted": self.accepted}
        return self._table() | {"top": self.top, "accepted": self.accepted, "centre": self.centre}

    def to_dict(self) -> dict[str, Any]:
        return dict(plain(to_numpy(self._columns()) | {"confidence": self.confidence}))

    def _blocks(self) -> list[Block]:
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
        title = f"{np.count_nonzero(self.accepted):,} of {amount(len(self))} accepted"
        if len(self) > len(rows):
            title += f" (first {len(rows)} shown)"
        return [Table(title, ("row", "top", "confidence", "decision"), rows)]
