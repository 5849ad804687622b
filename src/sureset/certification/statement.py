"""A rule in plain words: a summary that someone can sign."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sureset._base.display import DASH, Block, Table, amount, level, percent, quantity
from sureset._base.errors import listing
from sureset._base.inputs import Bools
from sureset._base.labels import Label
from sureset._base.rates import Rate, counted, upper_bound
from sureset.certification.decisions import Decider
from sureset.certification.outcomes import DecisionSummary, stratum_table
from sureset.certification.proposals import LabelledProposals
from sureset.certification.risk import Certificate, Wording
from sureset.certification.rule import NO_RULE, RISKS, UNLIMITED
from sureset.certification.spec import RuleSpec
from sureset.certification.workload import review_remark

_REASONS_SHOWN, _NAMED = 8, 4
NOTABLE_COST = 0.01
_NEARLY_ALL, _NOTABLE_GAP = 0.9995, 0.05


@dataclass(frozen=True)
class ClassRule:
    """One label's rule, and what it does to the calibration rows.

    Attributes
    ----------
    threshold : float
        The confidence that a row needs; with strata, the highest of any that accepts the label.
        Infinite means never.
    max_error : float
        NaN where the label has no promise of its own.
    automated : Rate
        Of the rows whose most probable label this is, the share accepted.
    error : Rate
        The wrong share of those.
    error_bound : float
        The exact binomial bound from those counts. It ignores the search for the threshold.
    missed : Rate
        Of the rows that truly are this class, the share accepted as another.
    max_missed : float
        The limit on that share, or NaN.
    reason : str or None
        Why the label is never accepted, in a few sentences.
    certifiable_error : float or None
        The smallest round `max_error`, up to a half, that would have passed.
    more_rows : int or None
        Roughly how many more calibration rows it would take, if the error stayed as seen.
    """

    threshold: float
    max_error: float
    automated: Rate
    error: Rate
    error_bound: float
    missed: Rate
    max_missed: float
    reason: str | None
    certifiable_error: float | None
    more_rows: int | None


@dataclass(frozen=True)
class CostEstimate:
    """The mean cost of a row, estimated on the calibration rows.

    Attributes
    ----------
    rule, review_all, review_none : float
        Under this rule, if every row were reviewed, and if every answer were accepted.
    """

    rule: float
    review_all: float
    review_none: float


@dataclass(frozen=True, eq=False)
class RuleStatement:
    """`summary` and `accepted` are what the rule does to `rows`, the calibration rows."""

    policy: Decider
    spec: RuleSpec
    rows: LabelledProposals
    accepted: Bools
    summary: DecisionSummary

    @cached_property
    def cost(self) -> CostEstimate | None:
        if self.spec.review_cost is None:
            return None
        review = float(self.spec.review_cost)
        prices = self.spec.miss_costs(self.policy.proposer.answers)
        mistakes = self.rows.wrong * prices[self.rows.truth]
        costs = np.where(self.accepted, mistakes, review)
        return CostEstimate(float(costs.mean()), review, float(mistakes.mean()))

    @cached_property
    def by_predicted(self) -> dict[Label, ClassRule]:
        return {name: self._class_rule(at) for at, name in enumerate(self.policy.proposer.answers)}

    def _blocks(self) -> list[Block]:
        if self._withheld_because:
            return [self._headline()]
        if not self.summary.accepted:
            return [self._headline(), *self._reasons[1:]]
        strata = [stratum_table(self.summary.by_stratum)] if self.summary.by_stratum else []
        return [self._headline(), *self._table(), *strata, *self._reasons, self._promise()]

    def _headline(self) -> str:
        """What the rule automates and promises; or that it accepts nothing, and the main reason."""
        if cause := self._withheld_because:
            # More rows or a looser limit would not lift this, so neither is advised.
            return f"The rule is withheld, so every row goes to review: {cause}."
        if self.summary.accepted:
            return _joined(self.opening, self.promised, self.uncapped)
        opening = (
            f"Nothing can be certified with {level(self.spec.assurance)} assurance from these "
            f"{self.summary.rows:,} calibration rows, so every row goes to review."
        )
        advice = "To automate some, allow more error, label more rows, or improve the model."
        if uncapped := self.policy.rule.uncapped:
            opening, advice = "Every row goes to review.", cap_remark(uncapped)
        meaning = self.policy.proposer.meaning
        return _joined(opening, meaning, *self._reasons[:1], advice, self._costs())

    @cached_property
    def _withheld_because(self) -> str | None:
        """The one cause for which the whole rule is withheld, if there is one."""
        causes = {self.policy.rule.withheld.get(at) for at in range(self.policy.rule.answers)}
        causes -= {NO_RULE, UNLIMITED}
        return causes.pop() if len(causes) == 1 else None

    @cached_property
    def _wording(self) -> Wording:
        checks = zip(self.policy.rule.certificates, self.summary.promises, strict=True)
        rates = {promise: (check.losses, check.rate.rows) for promise, check in checks}
        errors = [label.error for label in self.summary.by_predicted.values()]
        return Wording(self.policy.proposer, self.spec, rates, errors)

    @cached_property
    def _thresholds(self) -> list[float]:
        seen = self.policy.rule.gates.thresholds[: self.policy.rule.strata or 1]
        highest = np.where(seen < math.inf, seen, -math.inf).max(axis=0)
        return list(np.where((seen < math.inf).any(axis=0), highest, math.inf).tolist())

    def _certificates(self, risk: str, column: int) -> list[Certificate]:
        rule = self.policy.rule
        places = np.unique(rule.certificate_of(risk)[:, column])
        return [rule.certificates[at] for at in places if at >= 0]

    def _class_rule(self, at: int) -> ClassRule:
        seen = self.summary.by_predicted[self.policy.proposer.answers[at]]
        assert seen.error is not None
        assert seen.missed is not None
        errors, caps = self._certificates("error", at), self._certificates("missed", at)
        sole = errors[0] if len(errors) == 1 and len(errors[0].answers) == 1 else None
        bound = math.nan
        if sole and seen.accepted:
            bound = float(upper_bound(self._wording.rates[sole][0], seen.accepted, sole.chance))
        return ClassRule(
            threshold=float(self.policy.proposer.shown(np.array(self._thresholds[at]))),
            max_error=seen.max_error,
            automated=Rate.of(seen.accepted, seen.rows),
            error=seen.error,
            error_bound=bound,
            missed=seen.missed,
            max_missed=max((promise.limit for promise in caps), default=math.nan),
            reason=self._reason(at, errors) if self._thresholds[at] == math.inf else None,
            certifiable_error=sole.certifiable_error if sole else None,
            more_rows=sole.more_rows if sole else None,
        )

    def _reason(self, at: int, errors: list[Certificate]) -> str:
        rule = self.policy.rule
        if (withheld := rule.withheld.get(at)) == UNLIMITED:
            return (
                "The limit on missed rows says nothing of the rows accepted as that class. To "
                "accept them too, give max_error (--max-error)."
            )
        if withheld not in (None, NO_RULE):
            return f"It is withheld: {withheld}."
        if withheld and not errors and RISKS["error"].among(rule.certificates):
            return "It was left out of max_error."
        if withheld:
            return "No calibration row is of this class."
        cause = next(
            (
                promise
                for promise in self._closed
                if promise.risk != "error" and at not in promise.answers
            ),
            None,
        )
        cause = cause or max(errors, key=lambda promise: promise.rows)
        if cause.stratum is None:
            return self._explained(cause)
        name = self.policy.proposer.calibration.stratum_names[cause.stratum]
        return f"Take the stratum {name!r}. {self._explained(cause)}"

    @cached_property
    def _closed(self) -> list[Certificate]:
        return [
            promise for promise in self.policy.rule.certificates if promise.threshold == math.inf
        ]

    def _explained(self, certificate: Certificate) -> str:
        return RISKS[certificate.risk].explanation(certificate, self._wording)

    @property
    def promised(self) -> str:
        promises = [
            risk.promised(made, self._wording)
            for risk in reversed(RISKS.values())
            if (made := risk.among(self.policy.rule.certificates))
        ]
        workload = review_remark(self.spec, self.summary.automated.value)
        return _joined(*promises, workload, self.policy.proposer.meaning)

    @property
    def uncapped(self) -> str:
        """The losses in calibration that no promise bounds."""
        certificates, summary, said = self.policy.rule.certificates, self.summary, []
        if (error := summary.error) and not RISKS["error"].among(certificates):
            said.append(
                f"Of the accepted rows, {percent(error.value)} were wrong, and nothing caps that."
            )
        if (missed := summary.missed) and missed.value and not RISKS["missed"].among(certificates):
            said.append(
                f"Of the true {summary.most_missed!r} rows, {percent(missed.value)} were "
                "missed (accepted as something else), and nothing caps that."
            )
        return _joined(*said)

    @property
    def opening(self) -> str:
        """What the rule automates, for whom, and what holds it back."""
        never = [
            k for k, label in self.by_predicted.items() if label.reason and label.automated.rows
        ]
        given = [k for k, label in self.by_predicted.items() if not label.reason]
        is_one_sided = len(given) == 1 < len(self.by_predicted) and not never
        strata = self.summary.by_stratum
        idle = [name for name, stratum in strata.items() if not stratum.automated.value]
        return _joined(
            f"This rule automates about {percent(share)} of rows and sends the rest to review."
            if (share := self.summary.automated.value) < _NEARLY_ALL
            else "This rule automates nearly all rows.",
            self._range(),
            f"Its only decision is {listing(given)}." if is_one_sided else "",
            f"Rows that the model calls {listing(never, _NAMED)} all go to review."
            if never
            else "",
            f"In the stratum {listing(idle, _NAMED)}, every row goes to review." if idle else "",
            self._uneven(idle),
            *self._remarks(),
            self._costs(),
        )

    def _range(self) -> str:
        """The strata in which the rule automates least and most, if they are far apart."""
        shares = {k: own.automated.value for k, own in self.summary.by_stratum.items()}
        shares = {name: share for name, share in shares.items() if share > 0}
        if not shares or max(shares.values()) - min(shares.values()) < _NOTABLE_GAP:
            return ""
        least, most = (end(shares, key=shares.__getitem__) for end in (min, max))
        return (
            f"It automates {percent(shares[most])} for {most!r}, but {percent(shares[least])} for "
            f"{least!r}."
        )

    def _uneven(self, idle: list[Label]) -> str:
        """Names the decisions that only some of the strata with a rule can get."""
        strata = self.summary.by_stratum
        lines = zip(strata, self.policy.rule.gates.thresholds, strict=False)
        gives = {name: line < math.inf for name, line in lines if name not in idle}
        uneven = []
        for at, answer in enumerate(self.policy.proposer.answers):
            shut = [name for name, line in gives.items() if not line[at]]
            if 0 < len(shut) < len(gives):
                given = listing([name for name in gives if name not in shut], _NAMED)
                uneven.append(
                    f"{answer!r} is decided for {given}, and never for {listing(shut, _NAMED)}"
                )
        more = f"; and so it is with {amount(len(uneven) - 2, 'more decision')}" * (len(uneven) > 2)
        return (
            f"The rule treats the strata unequally: {'; '.join(uneven[:2])}{more}."
            if uneven
            else ""
        )

    def _remarks(self) -> list[str]:
        remarks, rule, spec = [], self.policy.rule, self.spec
        if is_named := (rule.uncapped or 0) >= self.summary.automated.value + NOTABLE_COST:
            remarks.append(cap_remark(rule.uncapped or 0))
        limit, names = spec.max_error, self.policy.proposer.answers
        if isinstance(limit, float) and len(names) > 1:
            rows = counted(self.rows.truth, len(names))
            if (others := 1 - rows.max() / rows.sum()) <= limit:
                is_lifted = is_named or not RISKS["missed"].among(rule.certificates)
                remarks.append(
                    f"Always answering {names[rows.argmax()]!r} would be wrong only "
                    f"{percent(others)} of the time, so max_error alone asks little here"
                    + ("." if is_lifted else "; max_missed=1 (--max-missed 1) lifts the cap.")
                )
        if spec.strictness < 1:
            remarks.append(f"For safety, it was tested at {level(spec.strictness)} of each limit.")
        return remarks

    def _costs(self) -> str:
        if not (cost := self.cost):
            return ""
        return (
            f"A row costs an estimated {quantity(cost.rule)}, against {quantity(cost.review_all)} "
            f"for reviewing everything and {quantity(cost.review_none)} for reviewing nothing."
        )

    def _table(self) -> list[Block]:
        def limit(share: float) -> str:
            return DASH if math.isnan(share) else level(share)

        def needed(threshold: float) -> str:
            if math.isinf(threshold):
                return "never" if threshold > 0 else "any"
            return self.policy.proposer.spelled(threshold)

        lines = [
            (
                str(name),
                f"{label.automated.rows:,}",
                needed(threshold),
                percent(label.automated.value),
                percent(label.error.value),
                "shared" if self._is_pooled(at) else limit(label.max_error),
                percent(label.missed.value),
                limit(label.max_missed),
            )
            for at, ((name, label), threshold) in enumerate(
                zip(self.by_predicted.items(), self._thresholds, strict=True)
            )
        ]
        header = ("label", "rows", "accept from", "automated", "wrong", "limit", "missed", "cap")
        shown = list(range(len(header) if lines[1:] else header.index("missed")))
        if not self.policy.proposer.has_plain_confidence:
            shown.remove(header.index("accept from"))
        names, *cells = ([line[at] for at in shown] for line in (header, *lines))
        table = Table(f"On the {self.summary.rows:,} calibration rows", names, cells)
        if len(lines) == 1:
            return [table]
        return [
            table,
            "'Automated' is the share accepted of the rows given that label, and 'wrong' the share "
            "of those in error. 'Missed' is the share of the class's true rows that are accepted "
            "as something else. These are measured on the calibration rows; only the limits and "
            "caps are promised.",
        ]

    def _is_pooled(self, at: int) -> bool:
        return any(len(promise.answers) > 1 for promise in self._certificates("error", at))

    @cached_property
    def _reasons(self) -> list[str]:
        """One for each cause, with the labels that it keeps from being accepted; largest first."""
        labels: dict[str, list[Label]] = {}
        for name, label in sorted(
            self.by_predicted.items(), key=lambda item: -item[1].automated.rows
        ):
            if label.reason:
                labels.setdefault(label.reason, []).append(name)
        lines = [
            f"{listing(names, _NAMED)} {'are' if names[1:] else 'is'} never accepted. {reason}"
            if len(names) < len(self.by_predicted)
            else reason
            for reason, names in labels.items()
        ]
        strata = self.policy.proposer.calibration.stratum_names
        lines += [
            f"In the stratum {strata[promise.stratum]!r}, there is no rule for "
            f"{listing(self._wording.names([promise]), _NAMED)}. {self._explained(promise)}"
            for promise in self._closed
            if promise.stratum is not None
            and promise.rows
            and not any(reason.endswith(self._explained(promise)) for reason in labels)
        ]
        if (hidden := len(lines) - _REASONS_SHOWN) > 0:
            return [
                *lines[:_REASONS_SHOWN],
                f"The full results give {amount(hidden, 'more reason')}.",
            ]
        return lines

    def _promise(self) -> str:
        scope = "Each promise runs that risk on its own, so among many a few may be broken."
        if self.spec.simultaneous:
            scope = "That covers all the certified limits at once."
        eligible = "" if self.rows.eligible.all() else " Rows that the guard flags go to review."
        return (
            "The limits are about the long run, and a small batch can exceed them. The chance that "
            "calibration rows mislead us into a rule that breaks a certified limit is at most "
            f"{level(1 - self.spec.assurance)}. {scope}{eligible} The promises last while the "
            "data and its mix of classes stay as in calibration."
        )


def cap_remark(uncapped: float) -> str:
    return (
        "The cap on missed rows holds some rows back: max_missed=1 (--max-missed 1) lifts it, "
        f"and would automate about {percent(uncapped)}."
    )


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
