"""A policy: what accepts a batch's rows and sends the rest to review, and what it promises."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, columns_of, plain
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import (
    Bools,
    Floats,
    require_same_length,
)
from sureset._base.labels import Label, positions
from sureset._base.probabilities import row_index
from sureset._base.rates import Rate
from sureset.certification.automation import AutomationCurve
from sureset.certification.decisions import Decisions
from sureset.certification.outcomes import (
    DecisionSummary,
    StratumDecisions,
    decision_summary,
)
from sureset.certification.risk import RuleInputs
from sureset.certification.row_policy import RowPolicy
from sureset.certification.rule import Rule, certified_rules
from sureset.certification.standing import judged
from sureset.certification.statement import ClassRule, CostEstimate, RuleStatement
from sureset.conformal.regions import RowContext
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.sets import PredictionSets
from sureset.evaluation.decisive import Decisive
from sureset.evaluation.outcomes import read_sample
from sureset.evaluation.strata import DecisionKinds, StratumCounts
from sureset.scores.residuals import Forecast


@dataclass(frozen=True, repr=False, eq=False)
class Policy(RowPolicy, Result):
    """What `certify` returns: a rule that accepts a row's answer, or sends the row to review.

    Attributes
    ----------
    calibration
        What it was certified on.
    automated, error : Rate
        The share of the calibration rows that are accepted, and the wrong share of those.
    missed : Rate or None
        The share of a class's true rows that are accepted as another, for the worst class.
    by_predicted : dict of ClassRule
        Each label's threshold and rates, or why it is never accepted.
    certificates : tuple of Certificate
        Every promise that it makes.
    assurance, simultaneous
        As given to `certify`.
    thresholds : ndarray
        The confidence that each label needs, with a line for each stratum if they differ.
    curve : AutomationCurve
        What other thresholds would have done.
    cost : CostEstimate or None
        Where costs were given.

    Examples
    --------
    >>> import numpy as np, sureset
    >>> late = np.linspace(0, 1, 1000)
    >>> y = np.where(np.random.default_rng(0).random(1000) < late**4, "late", "repaid")
    >>> proba = np.column_stack([late**4, 1 - late**4])
    >>> policy = sureset.certify(sureset.calibrate(proba, y), max_error=0.05)
    >>> policy.decide([[0.001, 0.999], [0.4, 0.6]]).accepted.tolist()
    [True, False]
    """

    @classmethod
    def of(cls, case: RuleInputs, rule: Rule, eligible: Bools | None) -> Self:
        return cls(case.proposer, rule, case.spec, eligible, case.guide)

    def decide(
        self,
        proba: ArrayLike | Forecast | None = None,
        *,
        eligible: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        alpha: float | None = None,
        sets: PredictionSets | PredictionIntervals | None = None,
        row_ids: ArrayLike | None = None,
        audit: float | None = None,
        allow_drift: bool = False,
        partial: bool = False,
        **parts: ArrayLike | None,
    ) -> Decisions:
        """Accept each row's answer, or send the row to review.

        The rows are judged as a batch too: those whose certificate has lapsed under its class mix
        go to review, with a warning.

        Parameters
        ----------
        proba : array-like
            The model's output, as the calibration was given it: probabilities, predictions, or
            each answer's confidence.
        eligible : array-like of bool, optional
            Needed if the policy was certified with it, and by the same rule.
        strata : array-like, optional
            Needed if the calibration has strata.
        alpha : float, optional
            The level of the sets that will be shown, if it is not the policy's own. An accepted
            answer is added to a set that rules it out.
        sets : PredictionSets or PredictionIntervals, optional
            Those sets, if you have them. By default they are the calibration's own.
        row_ids : array-like, optional
            A lasting id for each row. It fixes the row's random draws, as `--id` does.
        audit : float, optional
            Send this share of all the rows to audit, with the draws of `predict --audit`.
        allow_drift : bool, default False
            Accept rows although their certificate has lapsed. The promises then do not apply.
        partial : bool, default False
            These rows are one part of a batch, so judge each on its own.
        **parts : array-like
            For regression, `spread`, `lower` and `upper`.

        Returns
        -------
        Decisions
        """
        output = self.proposer.read(proba, parts)
        context = RowContext(strata=strata, ids=self.proposer.keys(output, row_ids))
        decisions = self._decide_rows(output, context, eligible, sets, alpha)
        decisions = replace(decisions, index=row_index(proba, len(decisions)))
        if audit is not None:
            decisions = decisions.audited(audit, decisions._draws_by(row_ids))
        return decisions if partial else judged(self, decisions, allow_drift)

    def evaluate(
        self,
        decisions: Decisions,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> DecisionSummary:
        """Check decisions against the truth, promise by promise.

        Parameters
        ----------
        decisions : Decisions
            What this policy's `decide` returned.
        y : array-like
            The true labels or values, or whether each answer was right, matched by position.
            Where only reviewed and audited rows have one, the others may be missing.
        groups : array-like, optional
            Each row's group, such as its household, if rows are not independent.
        strata : array-like, optional
            Any column of categories. `by_stratum` and `breakdown` then give the decisions in each.

        Returns
        -------
        DecisionSummary
        """
        require(
            isinstance(decisions, Decisions) and tuple(decisions.classes) == self.class_names,
            "Pass the decisions that this policy's decide returned.",
        )
        y, sample = read_sample(y, len(decisions), decisions, groups)
        summary = decision_summary(self._counted(replace(decisions, policy=self), y, sample), self)
        if strata is None:
            return summary
        require_same_length(len(decisions), "the decisions", strata=strata)
        wrong, kinds = self._is_wrong(decisions, y, sample), self._decision_kinds
        made = np.where(decisions.passed, decisions.top_columns, -1)
        given = kinds.given(made, self._truth(decisions, y, sample)) if kinds else None
        counts = StratumCounts.of(strata, None, sample, decisions.passed, wrong, given=given)
        by_stratum = {name: StratumDecisions(*own) for name, own in counts.decided.items()}
        return replace(summary, by_stratum=by_stratum, breakdown=counts.breakdown("stratum", kinds))

    @cached_property
    def _decision_kinds(self) -> DecisionKinds | None:
        """The decisions to tell apart in each stratum, if there are several."""
        names = self.class_names
        return DecisionKinds.of(names, self.counts.class_rows) if len(names) > 1 else None

    def tightened(self, strictness: float) -> "Policy":
        """The same promises, certified again as if each limit were smaller.

        Parameters
        ----------
        strictness : float
            The share of each limit to test at, above 0 and at most 1.

        Returns
        -------
        Policy
        """
        return certified_again([self], strictness=strictness)[0]

    def withheld(self, reason: str, labels: Collection[Label] | None = None) -> Self:
        """A copy that accepts no row as these labels, or as any, and gives this reason.

        Labels that share a promise go together, since the promise says nothing of a part of them.

        Parameters
        ----------
        reason : str
        labels : collection, optional
            By default, all.

        Returns
        -------
        Policy
        """
        names = self.class_names
        columns = set(positions(list(names if labels is None else labels), names).tolist())
        require(-1 not in columns, "Only the policy's own labels can be withheld.")
        pools = [set(one.answers) for one in self.certificates if one.risk == "error"]
        while linked := [pool for pool in pools if pool & columns and pool - columns]:
            columns = columns.union(*linked)
        withheld = self.rule.withheld | dict.fromkeys(sorted(columns), reason)
        return replace(self, rule=replace(self.rule, withheld=withheld, uncapped=None))

    def _for_all_rows(self) -> "Policy":
        """A rule with the same promises, for where nothing can say which rows are eligible."""
        return for_all_rows([self])[0]

    @property
    def decisive(self) -> Decisive:
        """For regression only: the tolerance or the cut-off."""
        return self.proposer.decisive  # type: ignore[attr-defined, no-any-return]

    @property
    def assurance(self) -> float:
        return self.terms.assurance

    @property
    def simultaneous(self) -> bool:
        return self.terms.simultaneous

    @property
    def per_class(self) -> bool:
        """Whether no two classes share a promise."""
        return all(len(one.answers) == 1 for one in self.certificates)

    @cached_property
    def thresholds(self) -> Floats:
        thresholds = self.rule.gates.thresholds
        return self.proposer.shown(thresholds[:-1] if self.rule.is_by_stratum else thresholds[0])

    @property
    def automated(self) -> Rate:
        return self._statement.summary.automated

    @property
    def error(self) -> Rate:
        assert self._statement.summary.error is not None
        return self._statement.summary.error

    @property
    def missed(self) -> Rate | None:
        return self._statement.summary.missed

    @property
    def by_predicted(self) -> dict[Label, ClassRule]:
        return self._statement.by_predicted

    @property
    def cost(self) -> CostEstimate | None:
        return self._statement.cost

    @cached_property
    def curve(self) -> AutomationCurve:
        return AutomationCurve.of(self.proposer, self.calibration_rows)

    def _columns(self) -> Frame:
        return columns_of([{"class": k, **plain(rule)} for k, rule in self.by_predicted.items()])

    def to_dict(self) -> dict[str, Any]:
        summary = self._statement.summary
        described = {
            "classes": self.class_names,
            "rows": summary.rows,
            "assurance": self.assurance,
            "per_class": self.per_class,
            "simultaneous": self.simultaneous,
            "needs_eligible": self.eligible is not None,
            "automated": self.automated,
            "error": self.error,
            "missed": self.missed,
            "most_missed": summary.most_missed,
            "automated_without_cap": self.rule.uncapped,
            "cost": self.cost,
            "by_predicted": self.by_predicted,
            "by_stratum": summary.by_stratum,
            "promises": summary.promises,
        }
        return self.proposer.facts | plain(described)  # type: ignore[no-any-return]

    def _headline(self) -> str:
        return self._statement._headline()

    def _blocks(self) -> list[Block]:
        return self._statement._blocks()

    @cached_property
    def _statement(self) -> RuleStatement:
        summary = decision_summary(self.counts, self)
        return RuleStatement(
            self, self.terms, self.calibration_rows, self.calibration_decisions.accepted, summary
        )


def certified_again(policies: Sequence[Policy], **changes: Any) -> tuple[Policy, ...]:
    """Policies that share one assurance, certified afresh with some of their terms changed."""
    cases = [
        RuleInputs(one.proposer, replace(one.terms, **changes), one.calibration_rows, one.guide)
        for one in policies
    ]
    return tuple(
        Policy.of(case, replace(rule, withheld=rule.withheld | old.rule.withheld), old.eligible)
        for old, case, rule in zip(policies, cases, certified_rules(cases), strict=True)
    )


def for_all_rows(policies: Sequence[Policy]) -> tuple[Policy, ...]:
    unrestricted = tuple(replace(one, eligible=None) for one in policies)
    is_same = all(one.eligible is None or one.eligible.all() for one in policies)
    return unrestricted if is_same else certified_again(unrestricted)
