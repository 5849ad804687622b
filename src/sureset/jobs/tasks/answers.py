"""The task for any system's answers, which get a decision and no set."""

from dataclasses import dataclass

import pyarrow as pa

from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Array
from sureset._base.rates import Counts, Sample
from sureset.certification.outcomes import DecisionCounts
from sureset.data.formats.chunks import Chunk
from sureset.data.labels import read_labels
from sureset.data.layout import Input
from sureset.jobs import wording
from sureset.jobs.counts import CountsList, EvaluateCounts, PredictCounts
from sureset.jobs.rows import Outcomes, is_filled
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, Task
from sureset.pipeline.answering import Answers, Judgement
from sureset.pipeline.predictor import Predictor


@dataclass(frozen=True)
class NoRegions(Counts):
    """There are no sets or intervals to count."""


class SystemAnswers(Task[NoRegions, NoRegions]):
    input_names = ("confidence",)

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        require(predictor.policy, "The file holds no rule. Save what certify_answers returns.")

    def describe(self) -> Summary:
        policy, calibration = self.policy, self.predictor.calibration
        assert policy is not None
        summary = Summary.of(calibration=calibration, policy=policy, curve=policy.curve)
        return summary + Summary(figures=[policy], headline=wording.rule(policy))

    def count_regions(self, answers: Answers, columns: Frame) -> NoRegions:
        return NoRegions()

    def summarise(self, counts: PredictCounts[NoRegions], judgement: Judgement) -> Summary:
        return self._summary(counts.decisions)

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> Outcomes:
        marks = read_labels(chunk, target)
        return marks.drop_null(), is_filled(marks)

    def count_outcomes(
        self, answers: Answers, outcomes: Array | pa.Array, y: Array, sample: Sample
    ) -> NoRegions:
        return NoRegions()

    def evaluation(self, counts: EvaluateCounts[NoRegions]) -> Summary:
        summary = self._summary(counts.decisions)
        facts = {"rows": counts.labelled, "verdict": summary["decisions"].verdict}
        return summary + Summary(facts=facts, figures=[self.policy])

    def _summary(self, counts: CountsList[DecisionCounts]) -> Summary:
        decisions = self.decided(counts)
        return Summary.of(decisions=decisions) + Summary(
            headline=wording.decided(decisions, self.policy)
        )
