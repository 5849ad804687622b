"""Which rows are accepted, and why the others go to review."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sureset.display import Block, Result, Table, columns_of, level, percent, plain
from sureset.errors import require
from sureset.evaluation.verdict import AS_PROMISED, BELOW_PROMISE, NO_PROMISE
from sureset.inputs.arrays import Array, Bools, Ints, require_same_length
from sureset.inputs.labels import Label
from sureset.inputs.options import check_number
from sureset.stats import FALSE_ALARM_RATE, Counts, Rate, ratio

if TYPE_CHECKING:
    from sureset.certification.policy import Policy

ACCEPTED = -1
AUDIT = "audit"
NONE_ACCEPTED = "none accepted"
_ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class Decisions(Result):
    """For each row, its most probable label and whether that is accepted."""

    classes: Array
    top_columns: Ints
    reason_codes: Ints
    """Each row's place in `reasons`, or -1 if it is accepted."""
    reasons: tuple[str, ...]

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

    def __len__(self) -> int:
        return len(self.top_columns)

    def sent_to_review(self, codes: Any, reasons: Sequence[str]) -> Self:
        """Rows with a code from 0 up go to review for `reasons[code]`, whatever they had before."""
        codes = np.asarray(codes, np.int64)
        require_same_length(len(self), "the decisions", codes=codes)
        require(codes.max(initial=-1) < len(reasons), "Every code needs a reason.")
        merged = tuple(dict.fromkeys((*self.reasons, *reasons)))
        place = {reason: at for at, reason in enumerate(merged)}
        renamed = np.array([place[reason] for reason in reasons], np.int64)
        updated, rows = self.reason_codes.copy(), np.flatnonzero(codes >= 0)
        updated[rows] = renamed[codes[rows]]
        return replace(self, reason_codes=updated, reasons=merged)

    def audited(self, share: float, draws: Any) -> Self:
        """Accepted rows whose uniform draw is below `share` go to review, so they get a label."""
        require_same_length(len(self), "the decisions", draws=draws)
        is_drawn = np.asarray(draws) < check_number(share, "The audit share", most=1)
        return self.sent_to_review(np.where(self.accepted & is_drawn, 0, ACCEPTED), (AUDIT,))

    def _columns(self) -> Mapping[str, Any]:
        reason = np.array([*self.reasons, None], object)[self.reason_codes]
        return {"top": self.top, "accepted": self.accepted, "reason": reason}

    def to_dict(self) -> dict[str, Any]:
        return {name: column.tolist() for name, column in self._columns().items()}

    def blocks(self) -> list[Block]:
        head = zip(self.top_columns[:_ROWS_SHOWN], self.reason_codes, strict=False)
        rows = [
            (str(row), str(self.classes[top]), f"review: {self.reasons[code]}")
            if code >= 0
            else (str(row), str(self.classes[top]), "accept")
            for row, (top, code) in enumerate(head)
        ]
        title = f"{np.count_nonzero(self.accepted):,} of {len(self):,} rows accepted"
        if len(self) > len(rows):
            title += f" (first {len(rows)} shown)"
        return [Table(title, ("row", "top", "decision"), rows)]


@dataclass(frozen=True, eq=False)
class DecisionCounts(Counts):
    """`predicted`, `accepted` and `wrong` go by the label given.

    The `class_` arrays go by true class, with a last entry for labels that aren't a class.
    """

    predicted: Ints
    accepted: Ints
    to_review: Counter[str]
    wrong: Ints | None = None
    class_rows: Ints | None = None
    class_misaccepted: Ints | None = None

    @classmethod
    def of(cls, decisions: Decisions, labels: Ints | None = None) -> Self:
        """`labels` are columns, with -1 for a label that the model doesn't know."""
        top, accepted, classes = decisions.top_columns, decisions.accepted, len(decisions.classes)

        def count(codes: Ints, length: int = classes) -> Ints:
            return np.bincount(codes, minlength=length)

        by_reason = count(decisions.reason_codes + 1, len(decisions.reasons) + 1)[1:].tolist()
        to_review = +Counter(dict(zip(decisions.reasons, by_reason, strict=True)))
        if labels is None:
            return cls(count(top), count(top[accepted]), to_review)
        require_same_length(len(decisions), "the decisions", y=labels)
        wrong, true = accepted & (top != labels), labels % (classes + 1)
        by_class = count(true, classes + 1), count(true[wrong], classes + 1)
        return cls(count(top), count(top[accepted]), to_review, count(top[wrong]), *by_class)

    @property
    def rows(self) -> int:
        return int(self.predicted.sum())


@dataclass(frozen=True)
class ClassDecisions:
    """The rows given one label. The last three fields need true labels."""

    rows: int
    accepted: int
    max_error: float
    error: Rate | None = None
    accepted_as_other: Rate | None = None
    """Of the rows that truly are this class, the share accepted as another."""
    verdict: str | None = None


@dataclass(frozen=True, repr=False, eq=False)
class DecisionSummary(Result):
    """A batch of decisions. `error` and `verdict` are None without true labels."""

    rows: int
    accepted: int
    automated: Rate
    to_review: dict[str, int]
    by_predicted: dict[Label, ClassDecisions]
    error: Rate | None
    verdict: str | None

    def _columns(self) -> Mapping[str, Any]:
        return columns_of([{"class": k, **plain(row)} for k, row in self.by_predicted.items()])

    def blocks(self) -> list[Block]:
        opening = (
            f"{self.accepted:,} of {self.rows:,} rows ({percent(self.automated.value)}) are "
            f"accepted, and {self.rows - self.accepted:,} go to review."
        )
        header = ["label", "rows", "accepted"]
        if self.error is not None:
            if self.accepted:
                opening += f" Of those accepted, {self.error} are wrong. Verdict: {self.verdict}."
            header += ["wrong (95% interval)", "limit", "taken for another", "verdict"]

        def line(name: Label, row: ClassDecisions) -> list[str]:
            cells = [str(name), f"{row.rows:,}", f"{row.accepted:,}"]
            if row.error is None or row.accepted_as_other is None:
                return cells
            limit = percent(row.max_error) if np.isnan(row.max_error) else level(row.max_error)
            mistaken = percent(row.accepted_as_other.value)
            return [*cells, row.error.described(NONE_ACCEPTED), limit, mistaken, str(row.verdict)]

        lines = [line(name, row) for name, row in self.by_predicted.items()]
        blocks: list[Block] = [opening, Table("By the label given", header, lines)]
        if self.to_review:
            reasons = [
                (reason, f"{rows:,}", percent(ratio(rows, self.rows)))
                for reason, rows in self.to_review.items()
            ]
            blocks.append(Table("To review", ("reason", "rows", "of all rows"), reasons))
        return blocks


def decision_summary(counts: DecisionCounts, policy: "Policy") -> DecisionSummary:
    """What was accepted and, where the counts have labels, whether the promise was kept."""
    accepted, wrong = int(counts.accepted.sum()), counts.wrong
    verdicts = [] if wrong is None else _verdicts(wrong, counts.accepted, policy)

    def by_predicted(at: int) -> ClassDecisions:
        limit = float(policy.max_errors[at]) if policy.per_class else np.nan
        unlabelled = int(counts.predicted[at]), int(counts.accepted[at]), limit
        if wrong is None or counts.class_rows is None or counts.class_misaccepted is None:
            return ClassDecisions(*unlabelled)
        return ClassDecisions(
            *unlabelled,
            Rate.of(wrong[at], counts.accepted[at]),
            Rate.of(counts.class_misaccepted[at], counts.class_rows[at]),
            verdicts[at] if policy.per_class else NO_PROMISE,
        )

    return DecisionSummary(
        rows=counts.rows,
        accepted=accepted,
        automated=Rate.of(accepted, counts.rows),
        to_review=dict(sorted(counts.to_review.items(), key=lambda item: (-item[1], item[0]))),
        by_predicted={name: by_predicted(at) for at, name in enumerate(policy.class_names)},
        error=None if wrong is None else Rate.of(wrong.sum(), accepted),
        verdict=next(
            (worst for worst in (BELOW_PROMISE, AS_PROMISED, NONE_ACCEPTED) if worst in verdicts),
            None,
        ),
    )


def _verdicts(wrong: Ints, accepted: Ints, policy: "Policy") -> list[str]:
    """One for each promise. If all hold, one is flagged with chance `FALSE_ALARM_RATE` at most."""
    from scipy.special import bdtrc

    limits = policy.max_errors
    if not policy.per_class:
        wrong, accepted, limits = wrong.sum(keepdims=True), accepted.sum(keepdims=True), limits[:1]
    chance = bdtrc(wrong - 1, accepted, limits)
    is_broken = chance < FALSE_ALARM_RATE / max(int(np.count_nonzero(accepted)), 1)
    return [
        NONE_ACCEPTED if not rows else BELOW_PROMISE if broken else AS_PROMISED
        for rows, broken in zip(accepted, is_broken, strict=True)
    ]
