"""Multi-label certificates: the two-class ones, label by label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, level, percent
from sureset._base.errors import require
from sureset._base.hashing import audit_draws
from sureset._base.labels import Label
from sureset._base.multilabel import label_probabilities
from sureset._base.rates import ratio
from sureset.certification.outcomes import DecisionCounts, DecisionSummary, decision_summary
from sureset.certification.policy import Policy, certified_again, for_all_rows
from sureset.certification.risk import Certificate, limit_range
from sureset.certification.standing import each_part, judged
from sureset.certification.statement import NOTABLE_COST, cap_remark
from sureset.certification.workload import review_remark
from sureset.conformal.label_sets import YES, LabelAnswers
from sureset.conformal.multilabel import MultilabelCalibration, two_class_probabilities
from sureset.conformal.regions import Regions, RowContext
from sureset.evaluation.multilabel import (
    SHARES_AND_ERRORS,
    YES_AND_NO,
    ByLabel,
    by_label_table,
    shares_and_errors,
)
from sureset.evaluation.outcomes import read_label_sets, read_sample

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class MultilabelPolicy(Result):
    """A certified rule for each label. A label that was left out of `max_error` is not decided.

    Attributes
    ----------
    calibration : MultilabelCalibration
    label_names : tuple
        The labels that it decides.
    by_label : dict of Policy
        Each label's rule for "no" and "yes".

    Examples
    --------
    >>> import sureset
    >>> proba, y = [[0.9, 0.2], [0.1, 0.8]] * 60, [["News"], ["Sport"]] * 60
    >>> cal = sureset.calibrate_multilabel(proba, y, labels=["News", "Sport"])
    >>> sureset.certify(cal, max_error=0.2).decide([[0.9, 0.2]]).yes.tolist()
    [[True, False]]
    """

    calibration: MultilabelCalibration
    label_names: tuple[Label, ...]
    policies: tuple[Policy, ...]

    def __post_init__(self) -> None:
        require(
            0 < len(self.policies) == len(self.label_names)
            and all(
                policy.calibration is self.calibration.by_label[name]
                for name, policy in zip(self.label_names, self.policies, strict=True)
            ),
            "Each label needs a policy for its own calibration.",
        )

    @property
    def by_label(self) -> dict[Label, Policy]:
        return dict(zip(self.label_names, self.policies, strict=True))

    @property
    def columns(self) -> list[int]:
        """Where the decided labels stand among the calibration's."""
        return [at for at, name in enumerate(self.calibration.label_names) if name in self.by_label]

    def decide(
        self,
        proba: ArrayLike,
        *,
        eligible: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        alpha: float | None = None,
        row_ids: ArrayLike | None = None,
        audit: float | None = None,
        allow_drift: bool = False,
        partial: bool = False,
    ) -> LabelAnswers:
        """For each label, accept yes or no, or send that label of the row to review.

        Parameters
        ----------
        proba : array-like of shape (rows, labels)
        eligible : array-like of bool, optional
            Needed if the policy was certified with it.
        strata : array-like, optional
            Needed if the calibration has strata.
        alpha : float, optional
            The level of the answers that will be shown beside these, if not the policy's own.
        row_ids : array-like, optional
            A lasting id for each row, which fixes its draw for the audit.
        audit : float, optional
            Send this share of all the rows to audit, with the draws of `predict --audit`.
        allow_drift, partial : bool, default False
            As for `Policy.decide`. Each label's certificate is judged under its own mix.

        Returns
        -------
        LabelAnswers
        """
        answers = self._decide_rows(proba, RowContext(strata=strata), eligible, alpha=alpha)
        if audit is not None:
            from sureset.data.labels import id_columns, row_keys

            matrix = label_probabilities(proba, self.calibration.label_names)
            draws = audit_draws(row_keys(id_columns(row_ids), len(matrix), lambda: matrix))
            answers = each_part(answers, lambda part: part.audited(audit, draws))
        answers = answers._indexed_like(proba)
        return answers if partial else judged(self, answers, allow_drift)

    def _decide_rows(
        self,
        output: object,
        context: RowContext,
        eligible: ArrayLike | None = None,
        regions: Regions | None = None,
        alpha: float | None = None,
    ) -> LabelAnswers:
        """Each row on its own, as `RowPolicy._decide_rows` has it for one label."""
        matrix = label_probabilities(output, self.calibration.label_names)[:, self.columns]
        alpha = alpha if regions is None else regions.alpha
        made = (
            policy._decide_rows(both, RowContext(strata=context.strata), eligible, alpha=alpha)
            for policy, both in zip(self.policies, two_class_probabilities(matrix), strict=True)
        )
        return LabelAnswers.of(self.label_names, tuple(made))

    def _for_all_rows(self) -> Self:
        """Rules with the same promises, for where nothing can say which rows are eligible."""
        return replace(self, policies=for_all_rows(self.policies))

    def tightened(self, strictness: float) -> Self:
        """The same promises, certified again as if each limit were smaller.

        Parameters
        ----------
        strictness : float
            The share of each limit to test at, above 0 and at most 1.

        Returns
        -------
        MultilabelPolicy
        """
        return replace(self, policies=certified_again(self.policies, strictness=strictness))

    def withheld(self, reason: str) -> Self:
        """A copy that accepts nothing, and gives this reason."""
        return replace(self, policies=tuple(policy.withheld(reason) for policy in self.policies))

    def evaluate(
        self, decisions: LabelAnswers, y: ArrayLike, *, groups: ArrayLike | None = None
    ) -> ByLabel:
        """Check each label's decisions against the truth.

        Parameters
        ----------
        decisions : LabelAnswers
            What this policy's `decide` returned.
        y : array-like
            A matrix of 0 and 1, or a list of labels for each row. Where only reviewed and audited
            rows have labels, the others may be missing.
        groups : array-like, optional
            Each row's group, if rows are not independent.

        Returns
        -------
        ByLabel
            With a `DecisionSummary` for each label.
        """
        y, sample = read_sample(y, len(decisions), decisions, groups)
        truth = read_label_sets(y, self.calibration.label_names)[:, self.columns]
        return self._summaries(
            decisions._counted(DecisionCounts.of, truth, sample),
            "Decisions against the true labels",
        )

    def _summaries(self, counts: Sequence[DecisionCounts], title: str) -> ByLabel:
        def cells(summary: DecisionSummary) -> list[str]:
            given = [summary.by_predicted[answer] for answer in YES_AND_NO]
            shares = [ratio(answer.accepted, summary.rows) for answer in given]
            line = shares_and_errors(shares, [answer.error for answer in given])
            if (missed := summary.by_predicted[YES].missed) is None:
                return line[::2]
            return [*line, percent(missed.value), str(summary.verdict)]

        header: Sequence[str] = (*SHARES_AND_ERRORS, "missed", "verdict")
        header = SHARES_AND_ERRORS[::2] if counts[0].wrong is None else header
        summaries = map(partial(decision_summary, rules=len(counts)), counts, self.policies)
        return by_label_table(self.label_names, summaries, title, header, cells)

    def to_frame(self) -> "pd.DataFrame":
        return ByLabel(self.by_label, Table("", (), ())).to_frame()

    def to_dict(self) -> dict[str, Any]:
        return {"by_label": {name: policy.to_dict() for name, policy in self.by_label.items()}}

    def _blocks(self) -> list[Block]:
        own = self._summaries([policy.counts for policy in self.policies], "")._table
        title = f"Accepted, on the {self.calibration.rows:,} calibration rows"
        return [self._headline(), Table(title, own.header[:-1], [row[:-1] for row in own.rows])]

    def _headline(self) -> str:
        return " ".join(filter(None, (self._opening, self._promised, self._unpromised)))

    @property
    def _opening(self) -> str:
        share = float(np.mean([policy.automated.value for policy in self.policies]))
        text = (
            "Each label is a yes-or-no question about each row. This rule settles about "
            f"{percent(share)} of the questions and sends the rest to review."
        )
        uncapped = np.mean([own.rule.uncapped or own.automated.value for own in self.policies])
        if uncapped >= share + NOTABLE_COST:
            text += f" {cap_remark(float(uncapped))}"
        return text

    @property
    def _errors(self) -> list[Certificate]:
        promises = (one for policy in self.policies for one in policy.certificates)
        return [one for one in promises if one.risk == "error" and one.limit < 1]

    @property
    def _promised(self) -> str:
        terms, said = self.policies[0].terms, []
        scope = "for all labels at once" if terms.simultaneous else "for each label on its own"
        assured = f"With {level(terms.assurance)} assurance, {scope},"
        if errors := self._errors:
            said.append(
                f"{assured} at most {limit_range(errors)} of each label's accepted answers are "
                "wrong."
            )
            if all(len(one.answers) == 1 for one in errors):
                said.append("That holds for its yes and for its no.")
        least = min(policy.automated.value for policy in self.policies)
        said.append(review_remark(terms, least, "each label's answers"))
        promises = (one for policy in self.policies for one in policy.certificates)
        caps = [one for one in promises if one.risk == "missed" and one.answers == (1,)]
        for how, is_certified in ((assured, True), ("On average,", False)):
            if own := [one for one in caps if one.is_promised and bool(one.chance) == is_certified]:
                said.append(
                    f"{how} at most {limit_range(own)} of the rows with a label are missed "
                    "(accepted as not having it)"
                    + ("." if len({one.limit for one in own}) == 1 else ", depending on the label.")
                )
        return " ".join(filter(None, said))

    @property
    def _unpromised(self) -> str:
        """What can be worse than the limits suggest."""
        said = []
        if any(len(one.answers) > 1 for one in self._errors):
            said.append("Where a label's yes and no share the limit, its yes alone can exceed it.")
        missed = {k: own.by_predicted[YES].missed for k, own in self.by_label.items()}
        worst = max(missed, key=lambda name: np.nan_to_num(missed[name].value))
        if (most := missed[worst].value) > 0:
            said.append(f"In calibration, {worst!r} was missed most: {percent(most)}.")
        return " ".join(said)
