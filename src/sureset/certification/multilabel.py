"""Multi-label certificates: the two-class ones, label by label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.certification.candidates import read_max_errors
from sureset.certification.decisions import DecisionCounts, DecisionSummary, decision_summary
from sureset.certification.policy import Policy, certify
from sureset.conformal.multilabel.calibration import MultilabelCalibration
from sureset.conformal.multilabel.results import LabelAnswers
from sureset.display import Block, Result, Table, level, percent
from sureset.errors import require
from sureset.evaluation.multilabel import (
    SHARES_AND_ERRORS,
    YES_AND_NO,
    ByLabel,
    by_label_table,
    shares_and_errors,
)
from sureset.inputs.labels import Label
from sureset.inputs.multilabel import label_probabilities, true_labels
from sureset.stats import ratio


@dataclass(frozen=True, repr=False, eq=False)
class MultilabelPolicy(Result):
    """A certified rule for each label. A label that was left out of `max_error` is not decided."""

    calibration: MultilabelCalibration
    label_names: tuple[Label, ...]
    policies: tuple[Policy, ...]

    def __post_init__(self) -> None:
        require(
            isinstance(self.calibration, MultilabelCalibration)
            and isinstance(self.policies, tuple)
            and 0 < len(self.policies) == len(self.label_names)
            and all(
                isinstance(policy, Policy) and policy.calibration is self.calibration.by_label[name]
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

    def decide(self, proba: Any, *, eligible: Any = None) -> LabelAnswers:
        """For each label, accept yes or no, or send that label of the row to review."""
        matrix = label_probabilities(proba, self.calibration.label_names)[:, self.columns]
        pairs = self.calibration.each(self.policies, matrix)
        made = (policy.decide(both, eligible=eligible) for policy, both in pairs)
        return LabelAnswers.of(self.label_names, tuple(made))

    def evaluate(self, decisions: LabelAnswers, y: Any) -> ByLabel:
        truth = true_labels(y, self.calibration.label_names)[:, self.columns]
        return self.summaries(
            decisions.counted(DecisionCounts.of, truth), "Decisions against the true labels"
        )

    def summaries(self, counts: Sequence[DecisionCounts], title: str) -> ByLabel:
        def cells(summary: DecisionSummary) -> list[str]:
            given = [summary.by_predicted[answer] for answer in YES_AND_NO]
            shares = [ratio(answer.accepted, summary.rows) for answer in given]
            line = shares_and_errors(shares, [answer.error for answer in given])
            return [*line, summary.verdict] if summary.verdict else line[::2]

        is_labelled = counts[0].wrong is not None
        header = (*SHARES_AND_ERRORS, "verdict") if is_labelled else SHARES_AND_ERRORS[::2]
        summaries = map(decision_summary, counts, self.policies)
        return by_label_table(self.label_names, summaries, title, header, cells)

    def to_frame(self) -> Any:
        return ByLabel(self.by_label, Table("", (), ())).to_frame()

    def to_dict(self) -> dict[str, Any]:
        return {"by_label": {name: policy.to_dict() for name, policy in self.by_label.items()}}

    def blocks(self) -> list[Block]:
        share = float(np.mean([policy.automated.value for policy in self.policies]))
        limits = {float(policy.max_errors[0]) for policy in self.policies}
        limit = level(limits.pop()) if len(limits) == 1 else "the label's limit"
        own = self.summaries([policy.counts for policy in self.policies], "").blocks()[0]
        assert isinstance(own, Table)
        return [
            f"This rule settles about {percent(share)} of the yes-or-no questions and sends the "
            f"rest to review. With {level(self.policies[0].assurance)} assurance, for each label "
            f"and answer on its own, at most {limit} of those accepted are wrong: in the long run, "
            "and while the data stays as in calibration.",
            Table(
                f"Accepted, on the {self.calibration.rows:,} calibration rows",
                own.header[:-1],
                [row[:-1] for row in own.rows],
            ),
        ]


def certify_labels(
    cal: MultilabelCalibration, max_error: Any = 0.05, **options: Any
) -> MultilabelPolicy:
    require(
        not options.keys() & {"simultaneous", "tuning"},
        "Each label is certified on its own. For other options, certify cal.by_label[label].",
    )
    limits = read_max_errors(max_error, cal.label_names, per_class=True)
    policies: Mapping[Label, Policy] = {
        name: certify(own, limit, **options)
        for (name, own), limit in zip(cal.by_label.items(), limits.tolist(), strict=True)
        if limit > 0
    }
    return MultilabelPolicy(cal, tuple(policies), tuple(policies.values()))
