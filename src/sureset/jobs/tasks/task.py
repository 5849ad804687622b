"""What every task has in common: a request, the model's promises and the rule's decisions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Generic, TypeVar

import pyarrow as pa

from sureset._base.frames import Frame
from sureset._base.inputs import Array
from sureset._base.rates import Counts, Sample
from sureset.certification.decisions import Decisions
from sureset.certification.outcomes import DecisionCounts, DecisionSummary, decision_summary
from sureset.certification.policy import Policy
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.conformal.label_sets import LabelAnswers
from sureset.conformal.regions import CoverageStatement
from sureset.data.formats.chunks import Chunk
from sureset.data.layout import Input
from sureset.evaluation.profile import LEVELS
from sureset.evaluation.strata import DecisionKinds
from sureset.jobs.counts import CountsList, EvaluateCounts, PredictCounts
from sureset.jobs.encoder import about_encoder
from sureset.jobs.identity import identity
from sureset.jobs.limits import choice_of_limits
from sureset.jobs.rows import Outcomes, checked_output
from sureset.jobs.summary import Summary
from sureset.jobs.wording import next_steps, reliance
from sureset.pipeline.answering import AnswerOptions, Answers, Judgement
from sureset.pipeline.backtest import FindingRank, backtest_details, fit_findings
from sureset.pipeline.predictor import Predictor

_TASKS = {
    "classification": ("classification", "Classification"),
    "regression": ("regression", "Regression"),
    "joint": ("regression", "JointRegression"),
    "multilabel": ("multilabel", "Multilabel"),
    "answers": ("answers", "SystemAnswers"),
}
"""Each task's module and class, which are imported only when they are needed."""
RegionCountsT = TypeVar("RegionCountsT", bound=Counts)
OutcomeCountsT = TypeVar("OutcomeCountsT", bound=Counts)


@dataclass(frozen=True, kw_only=True)
class Request(AnswerOptions):
    """What the user asks of a model and a table. Whatever is None comes from the model."""

    target: str | None = None
    ids: tuple[str, ...] = ()
    strata: str | None = None
    groups: str | None = None
    weights: str | None = None
    outcomes: Path | None = None
    figures: bool = False


class Task(ABC, Generic[RegionCountsT, OutcomeCountsT]):
    """Counts a predictor's answers, without outcomes and with them, and words the counts.

    Its chunk methods keep nothing, so one machine and many share them.
    """

    input_names: tuple[str, ...]
    """The columns that a calibration without a model of ours reads by default."""
    reads_logits = False
    regions = "sets"
    how_to_act = "Act on a row that has a decision, and give the others to a person."
    coverage: CoverageStatement | None = None

    def __init__(self, predictor: Predictor, request: Request) -> None:
        request.require_fit(predictor.calibration, predictor.policy is not None)
        self.predictor, self.request, self.alpha = predictor, request, predictor.alpha(request)
        self.levels = sorted({self.alpha, *(LEVELS if request.figures else ())})
        self.policy = predictor.policy if isinstance(predictor.policy, Policy) else None
        """The rule, where a row has only one."""

    @property
    def usually_accepted(self) -> float | None:
        """The share of the calibration rows that the rule accepts, if there is one."""
        return float(self.policy.automated) if self.policy else None

    @property
    def automates(self) -> bool:
        return bool(self.usually_accepted)

    @property
    def is_weighted(self) -> bool:
        """Whether the calibration rows are unlike the new ones, and so can estimate nothing."""
        calibration = self.predictor.calibration
        return not isinstance(calibration, AnswerCalibration) and calibration._weights is not None

    @property
    def is_covered(self) -> bool:
        """False if a backtest has refuted the promise of coverage."""
        return not any(t.is_rolling and t.coverage_failure for t in self.predictor.backtests)

    def description(self) -> Summary:
        """All that a model promises. A failure on later rows comes before all else."""
        predictor, tests = self.predictor, self.predictor.backtests
        findings = fit_findings(tests, predictor.copies)
        of_fit = Summary(
            backtest_details(tests),
            {"copies": predictor.copies, "backtest": tests[0] if tests else None},
            [test for test in tests if test.is_rolling and test.periods],
            alerts=[found.text for found in findings if found.rank is FindingRank.ALERT],
            notes=[found.text for found in findings if found.rank is not FindingRank.ALERT],
        )
        promised = self.promised(self.is_covered)
        described = promised + self.describe() + of_fit
        is_plain = self.coverage and self.is_covered and not self.is_weighted
        regions = self.regions if is_plain else ""
        described += next_steps(self.automates, regions, tests) + reliance(predictor.models)
        # The column that a model leans on may be a leak, and so has room before other limits do.
        described += choice_of_limits(predictor, self.automates)
        return described + about_encoder(predictor) + identity(predictor)

    def promised(self, is_kept: bool) -> Summary:
        """The promise of coverage, unless the rows are outside it, and any exceptions to it."""
        sentences = self.guarantee if is_kept else []
        exceptions = self.coverage.exceptions if self.coverage else ()
        return Summary(sentences, {"guarantee": " ".join(sentences)}, notes=exceptions)

    @property
    def guarantee(self) -> list[str]:
        return self.coverage.sentences if self.coverage else []

    @abstractmethod
    def describe(self) -> Summary:
        """What the model promises, from its calibration rows."""

    def checked_input(self, numbers: Array) -> Array:
        """Another model's numbers, checked. May raise `BadRow`."""
        task, model = self.predictor.recipe.task, self.predictor.models[0]
        return checked_output(task, model, self.input_names, self.reads_logits, numbers)

    @abstractmethod
    def count_regions(self, answers: Answers, columns: Frame) -> RegionCountsT:
        """Count a chunk's sets or intervals. `columns` are those that are written."""

    @abstractmethod
    def summarise(self, counts: PredictCounts[RegionCountsT], judgement: Judgement) -> Summary:
        """What the answers to a whole table come to."""

    @abstractmethod
    def outcomes(self, chunk: Chunk, target: str, data: Input) -> Outcomes:
        """Read the true outcomes, as the table spells them."""

    def encoded(self, outcomes: Array | pa.Array) -> Array:
        """The outcomes as regions take them, which the methods below call `y`."""
        return outcomes

    @abstractmethod
    def count_outcomes(
        self, answers: Answers, outcomes: Array | pa.Array, y: Array, sample: Sample
    ) -> OutcomeCountsT:
        """Count a chunk's sets or intervals against the outcomes of the rows that have one."""

    def count_decisions(
        self, decisions: Decisions | LabelAnswers, y: Array, sample: Sample
    ) -> Sequence[DecisionCounts]:
        assert self.policy is not None
        assert isinstance(decisions, Decisions)
        return [self.policy._counted(decisions, y, sample)]

    def accepted_and_wrong(
        self, decisions: Decisions | LabelAnswers, y: Array, sample: Sample
    ) -> tuple[Array, Array]:
        """How far the rule accepts each row, and how far it is wrong on each labelled row."""
        assert self.policy is not None
        assert isinstance(decisions, Decisions)
        return decisions.passed, self.policy._is_wrong(decisions, y, sample)

    def true_answers(self, decisions: Decisions, y: Array, sample: Sample) -> Array:
        """The column of each labelled row's right answer, or -1."""
        assert self.policy is not None
        return self.policy._truth(decisions, y, sample)

    @property
    def decision_kinds(self) -> DecisionKinds | None:
        return self.policy._decision_kinds if self.policy else None

    @abstractmethod
    def evaluation(self, counts: EvaluateCounts[OutcomeCountsT]) -> Summary:
        """Whether a whole table bears the promises out."""

    def decided(self, counts: CountsList[DecisionCounts]) -> DecisionSummary | None:
        return decision_summary(counts[0], self.policy) if self.policy else None


def task_for(content: object, request: Request) -> Task[Counts, Counts]:
    """The task for whatever a file holds."""
    predictor = Predictor.of(content)
    module, name = _TASKS[predictor.recipe.task]
    task: type[Task[Counts, Counts]] = getattr(import_module(f"sureset.jobs.tasks.{module}"), name)
    return task(predictor, request)
