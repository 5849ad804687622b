"""The task for any system's answers: decisions for a chunk, and what they come to."""

from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.errors import InputError, listing, require
from sureset._base.inputs import Array, Bools
from sureset._base.labels import folded
from sureset.certification.decisions import Decisions
from sureset.certification.outcomes import DecisionCounts, decision_summary
from sureset.certification.tasks.answers import AnswerCalibration
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.labels import read_labels
from sureset.data.layout import Input
from sureset.jobs import outputs, wording
from sureset.jobs.checking import Known
from sureset.jobs.labelled import LabelledTable
from sureset.jobs.rows import Rows, is_filled
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Outcomes, OutputColumns, Request, Tally, Task
from sureset.models.own import ReadyMade
from sureset.pipeline.fitting.calibrators.answers import AnswerCalibrator
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe
from sureset.scores.residuals import finite


class Answers(Task):
    calibrations = (AnswerCalibration,)
    settings = ("confidence",)
    input_names = ("confidence",)

    def __init__(self, predictor: Predictor, request: Request) -> None:
        super().__init__(predictor, request)
        require(request.alpha is None, "Answers have no sets, so leave out --alpha.")
        require(predictor.policy, "The file holds no rule. Save what certify_answers returns.")
        self.policy, self.stratum_names = predictor.policy, predictor.calibration.stratum_names

    @staticmethod
    def calibrator(recipe: Recipe) -> Calibrator:
        return AnswerCalibrator(recipe)

    @staticmethod
    def known_outcomes(table: LabelledTable) -> Outcomes:
        raise InputError(
            "Answers come from a system of your own, so there is nothing to train. Use sureset "
            "calibrate --task answers."
        )

    @classmethod
    def model_output(cls, table: LabelledTable) -> tuple[Outcomes, OutputColumns]:
        names = [name for name in table.candidates if name != table.strata]
        found = [name for name in names if folded(name) in cls.input_names] or names
        require(
            len(found) == 1,
            f"Name the column that says how sure each answer was, with --confidence. "
            f"{table.source.name} has {listing(names)}.",
        )
        columns = OutputColumns(tuple(found), _checked, ReadyMade())
        return Outcomes(*_correct(table.chunk, table.target)), columns

    def checked_input(self, numbers: Array) -> Array:
        return _checked(numbers)

    def describe(self) -> Summary:
        policy, calibration = self.policy, self.predictor.calibration
        summary = Summary.of(calibration=calibration, policy=policy, curve=policy.curve)
        return summary + Summary(figures=[policy], headline=wording.rule(policy))

    def answer(self, rows: Rows) -> tuple[dict[str, pa.Array], Tally]:
        decisions = self.audited(self._decided(rows), rows)
        return outputs.decision_columns(decisions), {"decisions": DecisionCounts.of(decisions)}

    def summarise(self, tally: Tally) -> Summary:
        decisions = decision_summary(tally["decisions"], self.policy)
        return Summary.of(decisions=decisions) + Summary(headline=wording.decided(decisions))

    def outcomes(self, chunk: Chunk, target: str, data: Input) -> tuple[Any, Bools]:
        return _correct(chunk, target)

    def check(self, rows: Rows, known: Known) -> Tally:
        made = self._decided(rows)
        sample = known.sample(made.passed)
        tally = {"decisions": self.policy.counted(made, known.y, sample)}
        wrong = self.policy.is_wrong(made, known.y, sample)
        return tally | known.tally(sample, None, made.passed, wrong)

    def judge(self, tally: Tally) -> Summary:
        summary = self.summarise(tally)
        facts = {"rows": tally["labelled"], "verdict": summary["decisions"].verdict}
        return summary + Summary(facts=facts, figures=[self.policy])

    def _decided(self, rows: Rows) -> Decisions:
        made: Decisions = self.predictor.decide(rows.X, None, rows.strata)
        return made


def _checked(numbers: Array) -> Array:
    return np.asarray(finite(numbers, "the confidence")[:, None])


def _correct(chunk: Chunk, target: str) -> tuple[pa.Array, Bools]:
    marks = read_labels(chunk, target)
    return marks.drop_null(), is_filled(marks)
