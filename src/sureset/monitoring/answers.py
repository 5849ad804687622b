"""A system's answers in the monitor. They have a confidence and a rule, but no sets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools
from sureset.certification.tasks.answers import AnswerCalibration, read_correct
from sureset.monitoring.drift import Drift
from sureset.monitoring.events import Answered, Events, decision_inputs, given_labels, listed
from sureset.monitoring.rules import RuleWatch, decided_by
from sureset.monitoring.state import Settings


class AnswerEvents(Events):
    inputs = ("strata",)
    noun = ""

    def __init__(self, calibration: AnswerCalibration, policy: Any, settings: Settings) -> None:
        super().__init__(calibration, policy, settings)
        require(
            policy is not None and isinstance(policy.calibration, AnswerCalibration),
            "Pass the policy that sureset.certify_answers returned.",
        )
        require(not settings.adapt, "Answers have no sets or intervals to adapt. Leave out adapt.")
        self.stratum_names = calibration.stratum_names
        self.drift, self.rules = Drift(calibration.confidence), RuleWatch([policy])
        self.prepare([("outcome", np.int8)], None)

    def identity(self) -> tuple[tuple[Any, ...], list[Any]]:
        own = self.calibration
        return (own.stratum_names,), [own.confidence, own.correct, own.strata]

    def answer(
        self, output: Any, inputs: dict[str, Any], draw_ids: Callable[[int], Array]
    ) -> Answered:
        decisions = self.policy.decide(listed(output), **decision_inputs(inputs))
        rows = np.zeros(len(decisions), self.record)
        rows["stratum"], rows["decided"][:, 0] = decisions.strata, decided_by(decisions)
        return Answered(decisions, rows, decisions.confidence[:, None], decisions.confidence)

    def outcomes(self, y: Any) -> tuple[Array, Bools]:
        given, has_label = given_labels(y)
        is_right = np.zeros(len(has_label), np.int8)
        is_right[has_label] = read_correct(given)
        return is_right, has_label

    def misses(self, rows: Array) -> Array:
        return np.full(len(rows), np.nan)

    def truths(self, rows: Array) -> Array:
        return np.asarray(rows["outcome"][:, None] - 1)
