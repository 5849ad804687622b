"""Multi-label estimates, certificates and evaluation: the two-class ones, label by label."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.certification.candidates import read_max_errors
from sureset.certification.decisions import DecisionCounts, DecisionSummary, decision_summary
from sureset.certification.policy import Policy, certify
from sureset.conformal.multilabel.calibration import MultilabelCalibration
from sureset.conformal.multilabel.results import NO, YES, LabelAnswers
from sureset.display import Block, Result, Table, level, percent
from sureset.errors import require
from sureset.evaluation.counts import OutcomeCounts
from sureset.evaluation.sets import Evaluation, evaluation_from
from sureset.evaluation.singletons import SingletonError, singleton_error
from sureset.inputs.arrays import Bools, require_same_length
from sureset.inputs.labels import Label
from sureset.inputs.multilabel import label_probabilities, true_labels
from sureset.stats import ratio

_ANSWERS = (YES, NO)
_SHARES_AND_ERRORS = ("yes", "yes is wrong", "no", "no is wrong", "review")


@dataclass(frozen=True, repr=False, eq=False)
class ByLabel(Result):
    """One two-class result for each label: `result["Drama"]`, or `result.by_label`."""

    by_label: dict[Label, Any]
    _table: Table

    def __getitem__(self, label: Label) -> Any:
        return self.by_label[label]

    def to_frame(self) -> Any:
        import pandas as pd

        frames = [result.to_frame() for result in self.by_label.values()]
        return pd.concat(frames, keys=list(self.by_label), names=["of_label", None])

    def blocks(self) -> list[Block]:
        return [self._table]


def _by_label(
    names: Sequence[Label],
    results: Any,
    title: str,
    header: Sequence[str],
    cells: Callable[..., Any],
) -> ByLabel:
    by_label = dict(zip(names, results, strict=True))
    rows = [(str(name), *cells(result)) for name, result in by_label.items()]
    return ByLabel(by_label, Table(title, ("label", *header), rows))


def _shares_and_errors(shares: Sequence[float], errors: Sequence[Any]) -> list[str]:
    wrong = ["" if error is None else error.described("never") for error in errors]
    review = max(1 - sum(shares), 0)
    return [percent(shares[0]), wrong[0], percent(shares[1]), wrong[1], percent(review)]


def label_errors(cal: MultilabelCalibration, alpha: float = 0.1) -> ByLabel:
    def cells(error: SingletonError) -> list[str]:
        shares = [error.share_by_predicted[answer] for answer in _ANSWERS]
        return _shares_and_errors(shares, [error.by_predicted[answer] for answer in _ANSWERS])

    title = f"Answers at {level(1 - alpha)}, and how often they are wrong (estimates)"
    errors = (singleton_error(own, alpha) for own in cal.calibrations)
    return _by_label(cal.label_names, errors, title, _SHARES_AND_ERRORS, cells)


def outcome_counts(answers: LabelAnswers, truth: Bools) -> list[Any]:
    """Each label's counts, of its sets or of its decisions."""
    require_same_length(len(answers), "the answers", y=truth)
    kind: Any = DecisionCounts if hasattr(answers.parts[0], "accepted") else OutcomeCounts
    return [
        kind.of(part, y.astype(np.int64)) for part, y in zip(answers.parts, truth.T, strict=True)
    ]


def evaluate_answers(answers: LabelAnswers, y: Any) -> ByLabel:
    require(hasattr(answers.parts[0], "promise"), "Check decisions with their policy's evaluate.")
    counts = outcome_counts(answers, true_labels(y, answers.label_names))
    return answer_evaluations(answers.label_names, counts, [part.promise for part in answers.parts])


def answer_evaluations(names: Sequence[Label], counts: Any, promises: Any) -> ByLabel:
    def cells(evaluation: Evaluation) -> list[str]:
        given = [evaluation.by_predicted[answer] for answer in _ANSWERS]
        shares = [answer.singleton_rate.value for answer in given]
        errors = [answer.singleton_error for answer in given]
        return [*_shares_and_errors(shares, errors), evaluation.verdict]

    evaluations = map(evaluation_from, counts, promises)
    title = "Answers against the true labels, with the verdict on coverage"
    return _by_label(names, evaluations, title, (*_SHARES_AND_ERRORS, "verdict"), cells)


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
        return self.summaries(outcome_counts(decisions, truth), "Decisions against the true labels")

    def summaries(self, counts: Sequence[DecisionCounts], title: str) -> ByLabel:
        def cells(summary: DecisionSummary) -> list[str]:
            given = [summary.by_predicted[answer] for answer in _ANSWERS]
            shares = [ratio(answer.accepted, summary.rows) for answer in given]
            line = _shares_and_errors(shares, [answer.error for answer in given])
            return [*line, summary.verdict] if summary.verdict else line[::2]

        is_labelled = counts[0].wrong is not None
        header = (*_SHARES_AND_ERRORS, "verdict") if is_labelled else _SHARES_AND_ERRORS[::2]
        summaries = map(decision_summary, counts, self.policies)
        return _by_label(self.label_names, summaries, title, header, cells)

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
