"""What a batch of decisions comes to, and whether it bears the rule's promises out."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sureset._base.display import DASH, Block, Result, Table, columns_of, level, percent, plain
from sureset._base.errors import listing
from sureset._base.inputs import Bools, Ints, require_same_length
from sureset._base.labels import Label
from sureset._base.rates import (
    FALSE_ALARM_RATE,
    TOO_FEW_LABELS,
    Counts,
    Rate,
    Sample,
    SampleCount,
    counted,
    independent,
    labelled,
    ratio,
    unweighted,
)
from sureset.certification.decisions import Decider, Decisions, kind_of
from sureset.certification.risk import limit_range
from sureset.certification.tasks.answers import ACCEPT
from sureset.evaluation.verdict import AS_PROMISED, BELOW_PROMISE, NO_PROMISE

NONE_ACCEPTED = "none accepted"
_NAMED = 2


@dataclass(frozen=True, eq=False)
class DecisionCounts(Counts):
    """`predicted`, `accepted`, `checked` and `wrong` go by stratum and then by the label given.

    `checked` is the rows with a true label that the rule passed. The `class_` arrays go by true
    class, and `trials` and `losses` by certificate.
    """

    predicted: Ints
    accepted: Ints
    to_review: Counter[str]
    checked: Any = None
    wrong: Any = None
    class_rows: Any = None
    class_misaccepted: Any = None
    trials: Any = None
    losses: Any = None

    @classmethod
    def of(
        cls, decisions: Decisions, labels: Ints | None = None, sample: Sample | None = None
    ) -> Self:
        """`labels` are columns, or -1 for no answer. With a `sample`, only its rows have one."""
        rule, to_review = decisions.policy.rule, Counter[str]()
        by_reason = counted(decisions.reason_codes, len(decisions.reasons)).tolist()
        for reason, rows in zip(decisions.reasons, by_reason, strict=True):
            to_review[kind_of(reason)] += rows
        cells, size = (
            decisions.strata * rule.answers + decisions.top_columns,
            rule.gates.ceilings.size,
        )
        unlabelled = counted(cells, size), counted(cells[decisions.accepted], size), +to_review
        if labels is None:
            return cls(*unlabelled)
        parts = cells, decisions.top_columns, decisions.strata, decisions.passed
        cells, top, strata, passed = (labelled(part, sample) for part in parts)
        require_same_length(len(top), "the decisions", y=labels)
        wrong, promises = passed & (top != labels), len(rule.certificates)

        def count(codes: Ints, length: int, among: Any = True) -> Any:
            return counted(np.where(among, codes, -1), length, sample)

        places = [own for _, own in rule.trials(top, strata, passed, labels)]
        return cls(
            *unlabelled,
            count(cells, size, passed),
            count(cells, size, wrong),
            count(labels, rule.answers),
            count(labels, rule.answers, wrong),
            _summed([count(own, promises) for own in places]),
            _summed([count(own, promises, wrong) for own in places]),
        )

    def withheld(self, cells: Bools, reason: str) -> Self:
        """As if the rows accepted in some strata and as some labels had gone to review."""
        moved = Counter({reason: int(self.accepted[cells.ravel()].sum())})
        accepted = np.where(cells.ravel(), 0, self.accepted)
        return replace(self, accepted=accepted, to_review=self.to_review + moved)

    @property
    def rows(self) -> int:
        return int(self.predicted.sum())


def _summed(counts: list[Any]) -> Any:
    """The sum of several counts of the same rows."""
    first, *others = counts
    if isinstance(first, SampleCount):
        return replace(first, cells=sum((own.cells for own in others), first.cells))
    return sum(others, first)


@dataclass(frozen=True)
class PromiseCheck:
    """One promise of a rule against labelled rows.

    Attributes
    ----------
    risk : {"error", "missed"}
    labels : tuple
        The classes that it is about.
    stratum : label or None
    limit : float
    is_certified : bool
        False where the limit holds only on average over calibration sets.
    losses : int
        The rows that were accepted and wrong, among the `rate.rows` that it is about.
    rate : Rate
    verdict : str
    """

    risk: str
    labels: tuple[Label, ...]
    stratum: Label | None
    limit: float
    is_certified: bool
    losses: int
    rate: Rate
    verdict: str


@dataclass(frozen=True)
class ClassDecisions:
    """The rows given one label. The last three fields need true labels.

    Attributes
    ----------
    rows, accepted : int
    max_error : float
        NaN where the label has no promise of its own.
    error : Rate or None
        The wrong share of the rows accepted as this label.
    accepted_as_other : Rate or None
        Of the rows that truly are this class, the share accepted as another. Also `missed`.
    verdict : str or None
        On the promises about this class alone.
    """

    rows: int
    accepted: int
    max_error: float
    error: Rate | None = None
    accepted_as_other: Rate | None = None
    verdict: str | None = None

    @property
    def missed(self) -> Rate | None:
        return self.accepted_as_other


@dataclass(frozen=True)
class StratumDecisions:
    """The rows of one stratum: the share `automated` and, with true labels, the `error` in it."""

    automated: Rate
    error: Rate | None


@dataclass(frozen=True, repr=False, eq=False)
class DecisionSummary(Result):
    """A batch of decisions. What needs true labels is None, or empty, without them.

    Attributes
    ----------
    rows, accepted : int
    automated : Rate
        The share of the rows that are accepted.
    to_review : dict
        The rows for each reason.
    by_predicted : dict of ClassDecisions
    by_stratum : dict of StratumDecisions
    error : Rate or None
        The wrong share of the accepted rows.
    missed, most_missed : Rate and label, or None
        The share of a class's true rows that are accepted as another, for the worst class.
    promises : tuple of PromiseCheck
    verdict : str or None
        "below promise" if an exact binomial test finds too many losses under any promise. While
        all of them are true, that happens to at most 1% of batches.

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 30 + [[0.2, 0.8]] * 30
    >>> y = ["no"] * 28 + ["yes"] * 32
    >>> cal = sureset.calibrate(proba, y)
    >>> policy = sureset.certify(cal, max_error=0.2)
    >>> checked = policy.evaluate(policy.decide([[0.2, 0.8]] * 4), ["yes"] * 4)
    >>> checked.accepted, checked.error.value
    (4, 0.0)
    """

    rows: int
    accepted: int
    automated: Rate
    to_review: dict[str, int]
    by_predicted: dict[Label, ClassDecisions]
    by_stratum: dict[Label, StratumDecisions]
    error: Rate | None
    missed: Rate | None
    most_missed: Label | None
    promises: tuple[PromiseCheck, ...]
    verdict: str | None

    def _columns(self) -> Mapping[str, Any]:
        return columns_of([{"class": k, **plain(row)} for k, row in self.by_predicted.items()])

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [self._opening()]
        if len(self.by_predicted) > 1:
            blocks.append(self._by_label())
        if self.by_stratum:
            blocks.append(stratum_table(self.by_stratum))
        if self.to_review:
            reasons = [
                (reason, f"{rows:,}", percent(ratio(rows, self.rows)))
                for reason, rows in self.to_review.items()
            ]
            blocks.append(Table("To review", ("reason", "rows", "of all rows"), reasons))
        return blocks

    def _opening(self) -> str:
        text = (
            f"{self.accepted:,} of {self.rows:,} rows ({percent(self.automated.value)}) are "
            f"accepted, and {self.rows - self.accepted:,} go to review."
        )
        if self.error is None or not self.error.rows:
            return text
        errors = [one for one in self.promises if one.risk == "error" and one.rate.rows]
        text += f" Of those accepted, {self.error} are wrong{_against(errors)}."
        caps = [c for c in self.promises if c.risk != "error" and c.labels == (self.most_missed,)]
        if self.missed is not None and self.missed.value:
            text += (
                f" Of the true {self.most_missed!r} rows, {self.missed} are missed (accepted as "
                f"something else), the most of any class{_against(caps)}."
            )
        if broken := [one for one in self.promises if one.verdict == BELOW_PROMISE]:
            return f"{text} Verdict: {self.verdict}: {_breaches(broken)}."
        over = [c for c in errors + caps if c.rate.value > c.limit and c.verdict == AS_PROMISED]
        if not over:
            return f"{text} Verdict: {self.verdict}."
        return (
            f"{text} Verdict: {self.verdict} only within noise: {_breaches(over)}. Chance could "
            "explain that much, so check again on more rows."
        )

    def _by_label(self) -> Table:
        def line(name: Label, row: ClassDecisions) -> list[str]:
            cells = [str(name), f"{row.rows:,}", f"{row.accepted:,}"]
            if row.error is None or row.missed is None:
                return cells
            limit = DASH if math.isnan(row.max_error) else level(row.max_error)
            missed = percent(row.missed.value)
            return [*cells, row.error.described(NONE_ACCEPTED), limit, missed, str(row.verdict)]

        header = ["label", "rows", "accepted"]
        header += ["wrong (95% interval)", "limit", "missed", "verdict"] * (self.error is not None)
        return Table(
            "By the label given", header, [line(*one) for one in self.by_predicted.items()]
        )


def stratum_table(by_stratum: Mapping[Label, StratumDecisions]) -> Table:
    lines = [
        [str(name), f"{own.automated.rows:,}", percent(own.automated.value)]
        + ([own.error.described(NONE_ACCEPTED)] if own.error else [])
        for name, own in by_stratum.items()
    ]
    header = ("stratum", "rows", "automated", "wrong (95% interval)")
    return Table("Decisions by stratum", header[: len(lines[0])], lines)


def _against(checks: Sequence[PromiseCheck]) -> str:
    made = [one for one in checks if one.verdict != NO_PROMISE]
    if not made:
        return ""
    return f", against a limit of {limit_range(made)}" + " on average" * (not made[0].is_certified)


def _breaches(checks: Sequence[PromiseCheck]) -> str:
    def breach(check: PromiseCheck) -> str:
        where = f" in the stratum {check.stratum!r}" * (check.stratum is not None)
        whose = f" for {listing(check.labels, _NAMED)}" * (check.labels != (ACCEPT,))
        return (
            f"{check.risk} is {percent(check.rate.value)}{whose}{where}, over {level(check.limit)}"
        )

    more = f", and {len(checks) - _NAMED:,} more" * (len(checks) > _NAMED)
    return "; ".join(map(breach, checks[:_NAMED])) + more


def decision_summary(counts: DecisionCounts, policy: Decider) -> DecisionSummary:
    """What was accepted and, where the counts have labels, whether the promises were kept."""
    names, accepted = policy.proposer.answers, int(counts.accepted.sum())
    checks, limits = _checks(counts, policy), own_limits(policy)
    verdicts: dict[Label, set[str]] = {name: set() for name in names}
    for check in checks:
        if len(check.labels) == 1 and (check.risk == "error" or check.verdict == BELOW_PROMISE):
            verdicts[check.labels[0]].add(check.verdict)

    def error(cells: slice) -> Rate | None:
        if counts.wrong is None:
            return None
        return Rate.of(*(unweighted(own[cells].sum()) for own in (counts.wrong, counts.checked)))

    def by_predicted(at: int) -> ClassDecisions:
        cells = slice(at, None, len(names))
        given = int(counts.predicted[cells].sum()), int(counts.accepted[cells].sum()), limits[at]
        if counts.wrong is None:
            return ClassDecisions(*given)
        missed = Rate.of(counts.class_misaccepted[at], counts.class_rows[at])
        return ClassDecisions(*given, error(cells), missed, _worst(verdicts[names[at]]))

    def by_stratum(at: int) -> StratumDecisions:
        cells = slice(at * len(names), (at + 1) * len(names))
        automated = Rate.of(counts.accepted[cells].sum(), counts.predicted[cells].sum())
        return StratumDecisions(automated, error(cells))

    classes = {name: by_predicted(at) for at, name in enumerate(names)}
    missed = {k: own.missed for k, own in classes.items() if own.missed and own.missed.value >= 0}
    # By the low end, so that one row of a tiny class doesn't hide a large one.
    worst = max(missed, key=lambda name: missed[name].low) if missed and names[1:] else None
    strata = policy.proposer.calibration.stratum_names if policy.rule.is_by_stratum else ()
    verdict = _worst({check.verdict for check in checks})
    if counts.wrong is not None and not counts.checked.sum():
        verdict = TOO_FEW_LABELS if accepted else NONE_ACCEPTED
    return DecisionSummary(
        rows=counts.rows,
        accepted=accepted,
        automated=Rate.of(accepted, counts.rows),
        to_review=dict(sorted(counts.to_review.items(), key=lambda item: (-item[1], item[0]))),
        by_predicted=classes,
        by_stratum={name: by_stratum(at) for at, name in enumerate(strata)},
        error=error(slice(None)),
        missed=None if worst is None else missed[worst],
        most_missed=worst,
        promises=checks,
        verdict=None if counts.wrong is None else verdict,
    )


def own_limits(policy: Decider) -> list[float]:
    """Each label's limit on its error, or NaN where it has no promise of its own."""
    limits = [math.nan] * len(policy.classes)
    for one in policy.rule.certificates:
        if one.risk == "error" and len(one.answers) == 1 and one.limit < 1:
            limits[one.answers[0]] = float(np.fmax(limits[one.answers[0]], one.limit))
    return limits


def _worst(verdicts: set[str]) -> str:
    return next(
        (v for v in (BELOW_PROMISE, AS_PROMISED, NONE_ACCEPTED) if v in verdicts), NO_PROMISE
    )


def _checks(counts: DecisionCounts, policy: Decider) -> tuple[PromiseCheck, ...]:
    """If all the promises hold, one is flagged with chance `FALSE_ALARM_RATE` at most."""
    from scipy.special import betainc

    if counts.trials is None:
        return ()
    names, strata = policy.proposer.answers, policy.proposer.calibration.stratum_names
    certificates = policy.rule.certificates
    tried = Counter(one.risk for at, one in enumerate(certificates) if counts.trials[at])
    checks = []
    for at, one in enumerate(certificates):
        losses, trials = counts.losses[at], counts.trials[at]
        if one.risk == "error":
            losses, trials = unweighted(losses), unweighted(trials)
        rate, verdict = Rate.of(losses, trials), NONE_ACCEPTED if one.is_promised else NO_PROMISE
        if trials:
            share = FALSE_ALARM_RATE / len(tried) / tried[one.risk] / (1 if one.chance else 2)
            lost, among = independent(losses, trials)
            is_broken = lost and betainc(lost, among - lost + 1, one.plausible_limit(share)) < share
            verdict = BELOW_PROMISE if is_broken else AS_PROMISED
            verdict = TOO_FEW_LABELS if math.isnan(rate.value) else verdict
        labels = tuple(names[column] for column in one.answers)
        stratum = None if one.stratum is None else strata[one.stratum]
        checks.append(
            PromiseCheck(
                one.risk, labels, stratum, one.limit, bool(one.chance), int(losses), rate, verdict
            )
        )
    return tuple(checks)
