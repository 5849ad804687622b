"""The multi-label task: what a table's sets, and each label's answers and decisions, come to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sureset._base.display import Block, Table, amount, number, percent
from sureset._base.errors import listing
from sureset._base.frames import Choices, Frame
from sureset._base.inputs import Array, Ints
from sureset._base.rates import Counts, Sample, labelled, ratio
from sureset.certification.automation import AutomationCurve
from sureset.certification.decisions import Decisions
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.outcomes import DecisionCounts
from sureset.certification.verdicts import verdict_in_words, worst_verdict
from sureset.conformal.label_sets import ANSWERS, LabelAnswers, LabelSets
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.data.formats.chunks import Chunk
from sureset.data.labels import LabelLists
from sureset.data.layout import Input
from sureset.evaluation.coverage import BELOW_PROMISE
from sureset.evaluation.multilabel import ByLabel, LabelAnswerCounts, LabelSetCounts
from sureset.evaluation.outcomes import read_label_sets
from sureset.evaluation.singletons import singleton_error
from sureset.jobs import wording
from sureset.jobs.counts import CountsList, EvaluateCounts, PredictCounts
from sureset.jobs.rows import Outcomes
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, Task
from sureset.pipeline.answering import Answers, Judgement
from sureset.pipeline.predictor import Predictor

_SHOWN_ANSWERS = ("yes", "no", "review")


@dataclass(frozen=True, eq=False)
class LabelCounts(Counts):
    in_sets: int
    """The sum of the sets' sizes."""
    given: Ints
    """By label, the rows with each of `ANSWERS`."""
    open_rows: int
    """The rows that the rule sends to review for some label."""


@dataclass(frozen=True, eq=False)
class LabelOutcomeCounts(Counts):
    sets: LabelSetCounts
    answers: LabelAnswerCounts


class Multilabel(Task[LabelCounts, LabelOutcomeCounts]):
    how_to_act = (
        "Act on a yes or a no in the decision_ columns, and give each 'review' to a person. The "
        "answer_ columns are not certified."
    )

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        assert isinstance(predictor.calibration, MultilabelCalibration)
        assert isinstance(predictor.policy, MultilabelPolicy | None)
        self.calibration, self.rules = predictor.calibration, predictor.policy
        self.names, self.control = self.calibration.label_names, request.control or "missed_share"
        self.input_names = tuple(map(str, self.names))
        self.promise = self.calibration._promise(self.alpha, self.control)
        self.coverage = self.calibration._coverage(self.alpha)

    @property
    def automates(self) -> bool:
        return bool(self.rules and any(rule.automated.value for rule in self.rules.policies))

    @property
    def guarantee(self) -> list[str]:
        """Of each label's answer, and then of the sets."""
        return [*super().guarantee, str(self.promise)]

    def describe(self) -> Summary:
        sets = f"Every row {'also ' * self.automates}gets a set of labels. {self.promise}"
        summary = Summary(
            [self.calibration._headline()],
            {"calibration": self.calibration, "alpha": self.alpha, "control": self.control},
            headline=[*wording.rule(self.rules), sets],
        )
        errors = singleton_error(self.calibration, self.alpha)
        return summary + Summary.of(singleton_error=errors, policy=self.rules) + self._figures()

    def count_regions(self, answers: Answers, columns: Frame) -> LabelCounts:
        assert isinstance(answers.regions, LabelSets)
        given = []
        for name in self.names:
            column = columns[f"answer_{name}"]
            assert isinstance(column, Choices)
            given.append(np.bincount(column.codes, minlength=len(ANSWERS)))
        made = answers.decisions
        open_rows = int(made.review.any(axis=1).sum()) if isinstance(made, LabelAnswers) else 0
        return LabelCounts(int(answers.regions.sizes.sum()), np.array(given), open_rows)

    def summarise(self, counts: PredictCounts[LabelCounts], judgement: Judgement) -> Summary:
        mean_size = ratio(counts.regions.in_sets, counts.inputs.rows)
        answers = {
            name: {answer: int(given[ANSWERS.index(answer)]) for answer in _SHOWN_ANSWERS}
            for name, given in zip(self.names, counts.regions.given, strict=True)
        }
        lines = [(str(name), *(f"{n:,}" for n in row.values())) for name, row in answers.items()]
        decisions = self._by_label(counts.decisions)
        sizes = f"The sets of labels have a mean size of {number(mean_size)}."
        left_open = wording.left_open(counts.regions.open_rows, counts.inputs.rows)
        summary = Summary(
            [Table("Answers in this batch", ("label", *_SHOWN_ANSWERS), lines)],
            {
                "alpha": self.alpha,
                "control": self.control,
                "mean_size": mean_size,
                "answers": answers,
            },
            headline=[*_settled(decisions, left_open if counts.inputs.rows else ""), sizes],
        )
        errors = None if judgement.strange else singleton_error(self.calibration, self.alpha)
        return summary + Summary.of(singleton_error=errors, decisions=decisions)

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> Outcomes:
        lists = LabelLists(chunk, target)
        return lists.with_others(self.input_names) or lists.matrix(self.input_names)

    def encoded(self, outcomes: Array | pa.Array) -> Array:
        is_lists = isinstance(outcomes, pa.Array)
        return read_label_sets(outcomes, self.names) if is_lists else outcomes

    def count_outcomes(
        self, answers: Answers, outcomes: Array | pa.Array, y: Array, sample: Sample
    ) -> LabelOutcomeCounts:
        assert isinstance(answers.regions, LabelSets)
        given = self.calibration._answers(answers.output, self.alpha, answers.context)
        return LabelOutcomeCounts(
            LabelSetCounts.of(answers.regions, y, sample), LabelAnswerCounts.of(given, y, sample)
        )

    def count_decisions(
        self, decisions: Decisions | LabelAnswers, y: Array, sample: Sample
    ) -> Sequence[DecisionCounts]:
        assert isinstance(decisions, LabelAnswers)
        return decisions._counted(DecisionCounts.of, self._asked(y), sample)

    def accepted_and_wrong(
        self, decisions: Decisions | LabelAnswers, y: Array, sample: Sample
    ) -> tuple[Array, Array]:
        assert isinstance(decisions, LabelAnswers)
        no, yes = labelled(decisions.no, sample), labelled(decisions.yes, sample)
        return 1 - decisions.review.mean(axis=1), np.where(self._asked(y), no, yes).mean(axis=1)

    def evaluation(self, counts: EvaluateCounts[LabelOutcomeCounts]) -> Summary:
        sets, answers = counts.regions.sets.evaluation(), counts.regions.answers.evaluation()
        decisions = self._by_label(counts.decisions)
        short = [name for name, own in answers.by_label.items() if own.verdict == BELOW_PROMISE]
        covered = f"On {amount(sets.rows, 'labelled row')}, " + (
            f"the answers for {listing(short)} are below promise."
            if short
            else "no label's answers are found to be below promise."
        )
        coverage: list[Block] = [sets._headline()]
        if short or not decisions:
            coverage.insert(0 if short else 1, covered)
        decided = [*_verdict(decisions), *_settled(decisions)]
        summary = Summary(
            facts={"alpha": self.alpha, "rows": sets.rows},
            headline=wording.checked(decided, coverage, BELOW_PROMISE if short else sets.verdict),
        )
        summary += Summary.of(sets=sets, answers=answers, decisions=decisions)
        return summary + self._figures()

    def _asked(self, truth: Array) -> Array:
        """The truth of the labels that have a rule."""
        assert self.rules is not None
        return truth[:, self.rules.columns]

    def _by_label(self, counts: CountsList[DecisionCounts]) -> ByLabel | None:
        return self.rules._summaries(list(counts), "Certified decisions") if self.rules else None

    def _figures(self) -> Summary:
        if not self.request.figures:
            return Summary()
        return Summary(figures=[AutomationCurve.of_labels(self.calibration)])


def _verdict(decisions: ByLabel | None) -> list[Block]:
    """The worst of the labels' verdicts."""
    if decisions is None:
        return []
    verdict = worst_verdict({label.verdict for label in decisions.by_label.values()})
    checks = {f" of {name!r}": label.promises for name, label in decisions.by_label.items()}
    return wording.advised(verdict, verdict_in_words(verdict, checks, has_classes=True))


def _settled(decisions: ByLabel | None, remark: str = "") -> list[Block]:
    """How many of the yes-or-no questions the rule settled, and how many of those wrongly."""
    if decisions is None:
        return wording.rule(None)
    labels = decisions.by_label.values()
    asked, settled = sum(label.rows for label in labels), sum(label.accepted for label in labels)
    text = (
        f"The rule settles {settled:,} of {asked:,} yes-or-no questions "
        f"({percent(ratio(settled, asked))}), and sends the rest to review."
    )
    if errors := [label.error for label in labels if label.error and label.error.rows]:
        wrong = sum(error.value * error.rows for error in errors)
        share = wrong / sum(error.rows for error in errors)
        text += f" Of those settled, {percent(share)} are wrong."
    return [f"{text} {remark}".rstrip(), *wording.by_decision(list(labels), "")]
