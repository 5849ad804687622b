"""A rule that accepts rows at a certified error rate, and sends the rest to review."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sureset.certification.automation import AutomationCurve, automation_curve
from sureset.certification.boundary import fewest_rows
from sureset.certification.candidates import (
    Candidates,
    read_eligible,
    read_max_errors,
    split_calibration,
    top_labels,
)
from sureset.certification.certificates import Certificate, certify_threshold
from sureset.certification.decisions import (
    ACCEPTED,
    DecisionCounts,
    Decisions,
    DecisionSummary,
    decision_summary,
)
from sureset.certification.statement import ClassRule, class_rules, statement
from sureset.conformal.calibration import Calibration
from sureset.display import Block, Result, columns_of, plain
from sureset.errors import require
from sureset.evaluation.outcomes import read_outcomes
from sureset.inputs.arrays import Array, Bools, Floats, Ints, frozen, require_array
from sureset.inputs.labels import Label
from sureset.inputs.options import check_choice, check_share
from sureset.inputs.probabilities import labelled_columns
from sureset.parallel import kernel
from sureset.stats import Rate

REASONS = ("not confident enough", "no certified rule for this class", "not eligible")
_UNSURE, _NO_RULE, _INELIGIBLE = range(len(REASONS))


@dataclass(frozen=True, repr=False, eq=False)
class Policy(Result):
    """What `certify` returns: accept the most probable label if it reaches its threshold."""

    calibration: Calibration
    certificates: tuple[Certificate | None, ...]
    """One for each class (None if it was left out of `max_error`), or one for all together."""
    assurance: float
    simultaneous: bool
    eligible: Bools | None
    """Which calibration rows were eligible, if that is part of the rule."""

    def __post_init__(self) -> None:
        require(isinstance(self.calibration, Calibration), "A policy needs a calibration.")
        split_calibration(self.calibration, "A policy")
        require(
            isinstance(self.certificates, tuple)
            and len(self.certificates) in (1, len(self.class_names))
            and all(isinstance(one, Certificate | None) for one in self.certificates)
            and any(self.certificates),
            "A policy needs a certificate for each class, or one for all.",
        )
        check_share(self.assurance, "assurance")
        check_choice(self.simultaneous, "simultaneous", (False, True))
        if self.eligible is not None:
            require_array(self.eligible, "eligible", np.bool_, self.calibration.labels.shape)
            frozen(self.eligible)

    @property
    def class_names(self) -> tuple[Label, ...]:
        return self.calibration.class_names

    @property
    def per_class(self) -> bool:
        return len(self.certificates) > 1

    @cached_property
    def thresholds(self) -> Floats:
        """The probability that each class must reach. Infinite where it is never accepted."""
        certified = [one.threshold if one else math.inf for one in self.certificates]
        return frozen(np.where(self.calibration.class_rows > 0, certified, math.inf))

    @cached_property
    def max_errors(self) -> Floats:
        """The error allowed in each class. NaN for a class that was left out."""
        allowed = [one.max_error if one else math.nan for one in self.certificates]
        return frozen(np.resize(allowed, len(self.class_names)))

    @cached_property
    def counts(self) -> DecisionCounts:
        """What the rule does to the calibration rows."""
        decisions = self.decide(self.calibration.proba, eligible=self.eligible)
        return DecisionCounts.of(decisions, self.calibration.labels)

    @cached_property
    def _summary(self) -> DecisionSummary:
        return decision_summary(self.counts, self)

    @property
    def automated(self) -> Rate:
        """The share of the calibration rows that are accepted."""
        return self._summary.automated

    @property
    def error(self) -> Rate:
        """The share of those that are wrong."""
        assert self._summary.error is not None
        return self._summary.error

    @cached_property
    def by_predicted(self) -> dict[Label, ClassRule]:
        return class_rules(self, self._summary)

    @cached_property
    def curve(self) -> AutomationCurve:
        return automation_curve(self.calibration, self.eligible)

    def decide(self, proba: Any, *, eligible: Any = None) -> Decisions:
        """Accept each row's most probable label, or send the row to review."""
        require(
            (eligible is None) <= (self.eligible is None),
            "This policy was certified on eligible rows only. Pass eligible=, by the same rule.",
        )
        top, confidence = top_labels(proba, self.class_names)
        codes = _reason_codes(top, confidence, self.thresholds)
        if (mask := read_eligible(eligible, len(top), "proba")) is not None:
            np.putmask(codes, ~mask, _INELIGIBLE)
        return Decisions(self.calibration.classes, top, codes, REASONS)

    def evaluate(self, decisions: Decisions, y: Any) -> DecisionSummary:
        """Check decisions against the true labels, matched by position."""
        require(
            isinstance(decisions, Decisions) and tuple(decisions.classes) == self.class_names,
            "Pass the decisions that this policy's decide returned.",
        )
        labels = read_outcomes(y, self.class_names)
        return decision_summary(DecisionCounts.of(decisions, labels), self)

    def _columns(self) -> Mapping[str, Any]:
        return columns_of([{"class": k, **plain(rule)} for k, rule in self.by_predicted.items()])

    def to_dict(self) -> dict[str, Any]:
        described = {
            "classes": self.class_names,
            "rows": len(self.calibration.labels),
            "assurance": self.assurance,
            "per_class": self.per_class,
            "simultaneous": self.simultaneous,
            "needs_eligible": self.eligible is not None,
            "automated": self.automated,
            "error": self.error,
            "by_predicted": self.by_predicted,
            "shared_certificate": None if self.per_class else self.certificates[0],
        }
        return dict(plain(described))

    def blocks(self) -> list[Block]:
        return statement(self)


@kernel
def _reason_codes(top: Ints, confidence: Array, thresholds: Floats) -> Ints:
    codes = np.empty(len(top), np.int64)
    for row in range(len(top)):
        threshold = thresholds[top[row]]
        refusal = _NO_RULE if threshold == np.inf else _UNSURE
        codes[row] = ACCEPTED + (confidence[row] < threshold) * (refusal - ACCEPTED)
    return codes


def certify(
    cal: Any,
    max_error: Any = 0.05,
    *,
    assurance: float = 0.9,
    per_class: bool = True,
    simultaneous: bool = False,
    eligible: Any = None,
    tuning: tuple[Any, Any] | None = None,
) -> Policy:
    """Find a rule that accepts many rows, of which at most `max_error` are wrong.

    With probability `assurance`, that holds in the long run for the rows accepted as a class:
    for each class on its own, or for all at once if `simultaneous`. `per_class=False` promises
    it only for all accepted rows together. `max_error` may be a dict by label, and a class left
    out of it is never accepted. `eligible` marks the calibration rows that a rule of your own
    lets through. `tuning` is `(proba, y)` for other rows, such as out-of-bag ones; it shows
    where the threshold is likely to lie. A poor one costs accepted rows but never the promise.
    """
    cal = split_calibration(cal, "certify")
    limits = read_max_errors(max_error, cal.class_names, per_class)
    assurance, rows = check_share(assurance, "assurance"), len(cal.labels)
    check_choice(simultaneous, "simultaneous", (False, True))
    mask = read_eligible(eligible, rows, "the calibration")
    groups = Candidates.of(cal, mask).groups(per_class)
    limits = limits[: len(groups)]
    guides = [None] * len(groups) if tuning is None else _guide(tuning, cal).groups(per_class)
    risk = 1 - assurance
    if simultaneous:
        risk = _shared_risk([len(wrong) for _, wrong in groups], limits, assurance)
    certificates = tuple(
        None
        if math.isnan(limit)
        else certify_threshold(*group, max_error=limit, risk=risk, total_rows=rows, guide=guide)
        for group, limit, guide in zip(groups, limits, guides, strict=True)
    )
    return Policy(cal, certificates, assurance, bool(simultaneous), mask)


def _guide(tuning: Any, cal: Calibration) -> Candidates:
    require(
        isinstance(tuning, tuple | list) and len(tuning) == 2,
        "tuning must be a pair (proba, y), for rows other than the calibration rows.",
    )
    matrix, labels, names = labelled_columns(tuning[0], tuning[1], cal.class_names, "tuning")
    guide, own = Candidates(*top_labels(matrix, names), labels, len(names)), Candidates.of(cal)
    theirs, ours = (np.sort(rows.confidence + 2.0 * rows.labels) for rows in (guide, own))
    is_copy = np.array_equal(theirs, ours)
    require(not is_copy, "tuning holds the calibration rows. Give other rows, or leave it out.")
    return guide


def _shared_risk(rows: list[int], limits: Floats, assurance: float) -> float:
    """Each class's risk, such that all promises hold at once with probability `assurance`.

    Given their row counts the classes are independent, so their assurances multiply. A class
    with too few rows to pass a test can't break a promise, and takes no share.
    """
    asked = [(n, limit) for n, limit in zip(rows, limits.tolist(), strict=True) if limit > 0]

    def risk(shares: int) -> float:
        return -math.expm1(math.log(assurance) / shares)

    def is_enough(shares: int) -> bool:
        return sum(n >= fewest_rows(limit, risk(shares)) for n, limit in asked) <= shares

    return risk(1 + bisect_left(range(1, len(asked)), True, key=is_enough))
