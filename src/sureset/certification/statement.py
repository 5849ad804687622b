"""A policy in plain words: a summary that someone can sign."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sureset.certification.decisions import DecisionSummary
from sureset.display import DASH, Block, Table, level, number, percent
from sureset.inputs.labels import Label
from sureset.stats import Rate

if TYPE_CHECKING:
    from sureset.certification.policy import Policy

_REASONS_SHOWN = 8


@dataclass(frozen=True)
class ClassRule:
    """One label's rule, and what it does to the calibration rows."""

    threshold: float
    max_error: float
    """NaN where the label has no promise of its own."""
    automated: Rate
    """Of the rows whose most probable label this is, the share accepted."""
    error: Rate
    error_bound: float
    accepted_as_other: Rate
    """Of the rows that truly are this class, the share accepted as another."""
    reason: str | None
    """Why the label is never accepted, in a few sentences."""
    certifiable_error: float | None
    more_rows: int | None


def class_rules(policy: "Policy", summary: DecisionSummary) -> dict[Label, ClassRule]:
    rules = {}
    for at, (name, seen) in enumerate(summary.by_predicted.items()):
        certificate = policy.certificates[at if policy.per_class else 0]
        own, reason = certificate if policy.per_class else None, None
        if certificate is None:
            reason = "It was left out of max_error."
        elif not policy.calibration.class_rows[at]:
            own, reason = None, "No calibration row is of this class."
        elif not certificate.is_certified:
            reason = certificate.explanation()
        assert seen.error is not None
        assert seen.accepted_as_other is not None
        rules[name] = ClassRule(
            threshold=float(policy.thresholds[at]),
            max_error=seen.max_error,
            automated=Rate.of(seen.accepted, seen.rows),
            error=seen.error,
            error_bound=own.error_bound if own and own.error_bound is not None else math.nan,
            accepted_as_other=seen.accepted_as_other,
            reason=reason,
            certifiable_error=own.certifiable_error if own else None,
            more_rows=own.more_rows if own else None,
        )
    return rules


def statement(policy: "Policy") -> list[Block]:
    if not policy.error.rows:
        return [
            f"Nothing can be certified with {level(policy.assurance)} assurance from these "
            f"{policy.automated.rows:,} calibration rows, so every row goes to review.",
            *_reasons(policy),
        ]
    return [
        _opening(policy),
        _table(policy),
        "'Automated' is the share accepted of the rows given that label, and 'wrong' the share of "
        "those in error. 'Taken for another' is the share of the class's true rows that are "
        "accepted as something else. These and the bound are measured on the calibration rows; "
        "only the limit is certified.",
        *_reasons(policy),
        _promise(policy),
    ]


def _limit(policy: "Policy") -> str:
    limits = policy.max_errors[policy.thresholds < math.inf]
    return level(limits[0]) if limits.min() == limits.max() else "the class's limit"


def _opening(policy: "Policy") -> str:
    scope = "the rows accepted as each class" if policy.per_class else "all accepted rows"
    return (
        f"This rule automates about {percent(policy.automated.value)} of rows and sends the rest "
        f"to review. With {level(policy.assurance)} assurance, at most {_limit(policy)} of {scope} "
        f"are wrong; in calibration, {percent(policy.error.value)} of the "
        f"{policy.error.rows:,} accepted were."
    )


def _table(policy: "Policy") -> Table:
    lines = [
        (
            str(name),
            f"{rule.automated.rows:,}",
            "never" if rule.reason else number(rule.threshold, 4),
            percent(rule.automated.value),
            percent(rule.error.value),
            percent(rule.error_bound),
            DASH if math.isnan(rule.max_error) else level(rule.max_error),
            percent(rule.accepted_as_other.value),
        )
        for name, rule in policy.by_predicted.items()
    ]
    header = ("label", "rows", "accept from", "automated", "wrong", "bound", "limit")
    title = f"On the {policy.automated.rows:,} calibration rows"
    return Table(title, (*header, "taken for another"), lines)


def _reasons(policy: "Policy") -> list[Block]:
    shared = None if policy.per_class else policy.certificates[0]
    if shared and not shared.is_certified:
        return [shared.explanation()]
    refused = [(name, rule) for name, rule in policy.by_predicted.items() if rule.reason]
    refused.sort(key=lambda item: -item[1].automated.rows)
    lines: list[Block] = [
        f"{name!r} is never accepted. {rule.reason}" for name, rule in refused[:_REASONS_SHOWN]
    ]
    if hidden := len(refused) - len(lines):
        lines.append(f"{hidden:,} more are never accepted; the full results give each reason.")
    return lines


def _promise(policy: "Policy") -> str:
    rows, scope = "the rows accepted as a class", "It holds for all the classes at once."
    if not policy.per_class:
        rows, scope = "all accepted rows", "A single class can be worse."
    elif not policy.simultaneous:
        scope = "Each class runs that risk on its own, so among many a few may be over."
    eligible = " Only eligible rows are accepted." * (policy.eligible is not None)
    return (
        f"The promise: in the long run, at most {_limit(policy)} of {rows} are wrong. A small "
        "batch can exceed that. The chance that calibration rows mislead us into a rule that "
        f"breaks it is at most {level(1 - policy.assurance)}. {scope}{eligible} It lasts while "
        "the data and its mix of classes stay as in calibration."
    )
