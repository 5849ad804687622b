"""What a batch of decisions comes to, and whether it bears the rule's promises out."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sureset._base.display import (
    DASH,
    Block,
    Result,
    Table,
    amount,
    columns_of,
    level,
    percent,
    plain,
)
from sureset._base.frames import Frame
from sureset._base.inputs import Bools, Ints, require_same_length
from sureset._base.labels import Label
from sureset._base.rates import (
    TOO_FEW_LABELS,
    Counts,
    Rate,
    Sample,
    SampleCount,
    counted,
    labelled,
    ratio,
    unweighted,
)
from sureset.certification.decisions import Decider, Decisions
from sureset.certification.risk import limit_range
from sureset.certification.verdicts import (
    NONE_ACCEPTED,
    PromiseCheck,
    verdict_in_words,
    verdict_on,
    worst_verdict,
)
from sureset.evaluation.coverage import BELOW_PROMISE, NO_PROMISE
from sureset.evaluation.strata import Breakdown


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
        by_reason = counted(decisions.reason_codes, len(decisions._reasons)).tolist()
        for reason, rows in zip(decisions._reasons, by_reason, strict=True):
            to_review[reason.kind] += rows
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

        def count(codes: Ints, length: int, among: Bools | bool = True) -> Ints | SampleCount:
            found: Ints | SampleCount = counted(np.where(among, codes, -1), length, sample)
            return found

        places = [place for _, place in rule.trials(top, strata, passed, labels)]
        return cls(
            *unlabelled,
            count(cells, size, passed),
            count(cells, size, wrong),
            count(labels, rule.answers),
            count(labels, rule.answers, wrong),
            _summed([count(place, promises) for place in places]),
            _summed([count(place, promises, wrong) for place in places]),
        )

    @property
    def rows(self) -> int:
        return int(self.predicted.sum())


def _summed(counts: list[Ints | SampleCount]) -> Ints | SampleCount:
    """The sum of several counts of the same rows."""
    total: Ints = np.sum([c.cells if isinstance(c, SampleCount) else c for c in counts], axis=0)
    return replace(counts[0], cells=total) if isinstance(counts[0], SampleCount) else total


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
    missed : Rate or None
        Of the rows that truly are this class, the share accepted as another.
    verdict : str or None
        On the promises about this class alone.
    """

    rows: int
    accepted: int
    max_error: float
    error: Rate | None = None
    missed: Rate | None = None
    verdict: str | None = None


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
        all of them are true, that happens to at most 1% of batches. It is "not confirmed" if a
        rate is over a certified limit at all, or unusually far over a cap that holds on average.
    breakdown : Breakdown or None
        Where `evaluate` was given strata, how often each gets each decision, by true class too,
        and the `differences` that are beyond noise.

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
    breakdown: Breakdown | None = None

    def _columns(self) -> Frame:
        return columns_of([{"class": k, **plain(row)} for k, row in self.by_predicted.items()])

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = [self._headline()]
        if len(self.by_predicted) > 1:
            blocks.append(self._by_label())
        if self.by_stratum:
            blocks.append(stratum_table(self.by_stratum))
        if found := self.breakdown:
            blocks += [found._headline(), *found._decisions(), *found._differences()]
        if self.to_review:
            reasons = [
                (reason, f"{rows:,}", percent(ratio(rows, self.rows)))
                for reason, rows in self.to_review.items()
            ]
            blocks.append(Table("To review", ("reason", "rows", "of all rows"), reasons))
        return blocks

    def _headline(self) -> str:
        return f"{self._figures()} {self._judgement()}".rstrip()

    def _figures(self) -> str:
        others = self.rows - self.accepted
        text = (
            f"{self.accepted:,} of {amount(self.rows)} ({percent(self.automated.value)}) "
            f"{'is' if self.accepted == 1 else 'are'} accepted, and {amount(others, 'goes', 'go')} "
            "to review."
        )
        if self.error is None or not self.error.rows:
            return text
        errors = [check for check in self.promises if check.risk == "error" and check.rate.rows]
        # With no limit on error, the certified classes are what the rule is about.
        limited = [check for check in self.promises if check.is_certified and check.rate.rows]
        if limited and not errors:
            worst = max(limited, key=lambda check: check.rate.value / check.limit)
            where = "" if worst.stratum is None else f" in the stratum {worst.stratum!r}"
            text += (
                f" Of the true {worst.labels[0]!r} rows{where}, {worst.rate} are missed (accepted "
                f"as something else){_against([worst])}."
            )
        is_said = not errors and [check.labels for check in limited] == [(self.most_missed,)]
        text += f" Of those accepted, {self.error} are wrong{_against(errors)}."
        caps = [
            promise
            for promise in self.promises
            if promise.risk != "error" and promise.labels == (self.most_missed,)
        ]
        if self.missed is not None and self.missed.value and not is_said:
            rates = [row.missed.value for row in self.by_predicted.values() if row.missed]
            is_most = all(rate <= self.missed.value for rate in rates if rate >= 0)
            rest = "No class is missed more" if is_most else "Only rarer classes are missed more"
            text += (
                f" Of the true {self.most_missed!r} rows, {self.missed} are missed (accepted as "
                f"something else){_against(caps)}."
            ) + f" {rest}." * (len(rates) > 2)
        return text

    def _judgement(self) -> str:
        if self.error is None or not self.error.rows:
            return ""
        return verdict_in_words(str(self.verdict), {"": self.promises}, len(self.by_predicted) > 1)

    def _by_label(self) -> Table:
        def line(name: Label, row: ClassDecisions) -> list[str]:
            cells = [str(name), f"{row.rows:,}", f"{row.accepted:,}"]
            if row.error is None or row.missed is None:
                return cells
            limit = DASH if math.isnan(row.max_error) else level(row.max_error)
            missed = percent(row.missed.value)
            return [*cells, row.error.described(NONE_ACCEPTED), limit, missed, str(row.verdict)]

        header = ["label", "rows", "accepted"]
        if self.error is not None:
            header += ["wrong (95% interval)", "limit", "missed", "verdict"]
        lines = [line(name, row) for name, row in self.by_predicted.items()]
        return Table("By the label given", header, lines)


def stratum_table(by_stratum: Mapping[Label, StratumDecisions]) -> Table:
    lines = [
        [str(name), f"{stratum.automated.rows:,}", percent(stratum.automated.value)]
        + ([stratum.error.described(NONE_ACCEPTED)] if stratum.error else [])
        for name, stratum in by_stratum.items()
    ]
    header = ("stratum", "rows", "automated", "wrong (95% interval)")
    return Table("Decisions by stratum", header[: len(lines[0])], lines)


def _against(checks: Sequence[PromiseCheck]) -> str:
    made = [check for check in checks if check.verdict != NO_PROMISE]
    if not made:
        return ""
    if made[0].is_certified:
        return f", against a limit of {limit_range(made)}"
    return f", against a cap of {limit_range(made)} on average"


def decision_summary(counts: DecisionCounts, policy: Decider, rules: int = 1) -> DecisionSummary:
    """What was accepted and, where the counts have labels, whether the promises were kept.

    `rules` is how many are judged together, which share the chance of a false alarm.
    """
    names, accepted = policy.proposer.answers, int(counts.accepted.sum())
    checks, limits = _checks(counts, policy, rules), _error_limits(policy)
    verdicts: dict[Label, set[str]] = {name: set() for name in names}
    for check in checks:
        if len(check.labels) == 1 and (check.risk == "error" or check.verdict == BELOW_PROMISE):
            verdicts[check.labels[0]].add(check.verdict)

    def error(cells: slice) -> Rate | None:
        if counts.wrong is None:
            return None
        return Rate.of(
            *(unweighted(count[cells].sum()) for count in (counts.wrong, counts.checked))
        )

    def by_predicted(at: int) -> ClassDecisions:
        cells = slice(at, None, len(names))
        given = int(counts.predicted[cells].sum()), int(counts.accepted[cells].sum()), limits[at]
        if counts.wrong is None:
            return ClassDecisions(*given)
        missed = Rate.of(counts.class_misaccepted[at], counts.class_rows[at])
        return ClassDecisions(*given, error(cells), missed, worst_verdict(verdicts[names[at]]))

    def by_stratum(at: int) -> StratumDecisions:
        cells = slice(at * len(names), (at + 1) * len(names))
        automated = Rate.of(counts.accepted[cells].sum(), counts.predicted[cells].sum())
        return StratumDecisions(automated, error(cells))

    classes = {name: by_predicted(at) for at, name in enumerate(names)}
    missed = {
        k: label.missed for k, label in classes.items() if label.missed and label.missed.value >= 0
    }
    # By the low end, so that one row of a tiny class doesn't hide a large one; then the rarest.
    ends = {name: (rate.low, rate.high) for name, rate in missed.items()}
    worst = max(ends, key=ends.__getitem__) if ends and names[1:] else None
    strata = policy.proposer.calibration.stratum_names if policy.rule.is_by_stratum else ()
    verdict = worst_verdict({check.verdict for check in checks})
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


def _error_limits(policy: Decider) -> list[float]:
    """Each label's limit on its error, or NaN where it has no promise of its own."""
    limits = [math.nan] * len(policy.classes)
    for promise in policy.rule.certificates:
        if promise.risk == "error" and len(promise.answers) == 1 and promise.limit < 1:
            limits[promise.answers[0]] = float(np.fmax(limits[promise.answers[0]], promise.limit))
    return limits


def _checks(counts: DecisionCounts, policy: Decider, rules: int) -> tuple[PromiseCheck, ...]:
    if counts.trials is None:
        return ()
    names, strata = policy.proposer.answers, policy.proposer.calibration.stratum_names
    certificates = policy.rule.certificates
    tried = Counter(promise.risk for at, promise in enumerate(certificates) if counts.trials[at])
    checks = []
    for at, promise in enumerate(certificates):
        losses, trials = counts.losses[at], counts.trials[at]
        if promise.risk == "error":
            losses, trials = unweighted(losses), unweighted(trials)
        part = 1 / max(rules * len(tried) * tried[promise.risk], 1)
        rate, verdict = Rate.of(losses, trials), verdict_on(promise, losses, trials, part)
        labels = tuple(names[column] for column in promise.answers)
        stratum = None if promise.stratum is None else strata[promise.stratum]
        checks.append(
            PromiseCheck(
                promise.risk,
                labels,
                stratum,
                promise.limit,
                bool(promise.chance),
                int(losses),
                rate,
                verdict,
            )
        )
    return tuple(checks)
