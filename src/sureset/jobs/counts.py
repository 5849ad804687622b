"""What the commands count in each chunk. The counts add, so a table may be cut up anywhere."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from sureset._base.inputs import Ints
from sureset._base.labels import encode
from sureset._base.rates import Counts, SampleCount
from sureset.certification.outcomes import DecisionCounts
from sureset.evaluation.strata import StratumCounts
from sureset.guard.tally import Tally
from sureset.models.base import row_count
from sureset.pipeline.answering import AnswerCounts, Batch
from sureset.pipeline.predictor import Predictor

CountsT = TypeVar("CountsT", bound=Counts)


@dataclass(frozen=True, eq=False)
class CountsList(Counts, Generic[CountsT]):
    """Counts for each label, level or value, which add place by place."""

    by_place: dict[int, CountsT]

    @classmethod
    def of(cls, counts: Iterable[CountsT]) -> Self:
        return cls(dict(enumerate(counts)))

    def __add__(self, other: Self) -> Self:
        return self.of(mine + theirs for mine, theirs in zip(self, other, strict=True))

    def __iter__(self) -> Iterator[CountsT]:
        return iter(self.by_place.values())

    def __getitem__(self, place: int) -> CountsT:
        return self.by_place[place]


@dataclass(frozen=True, eq=False)
class InputCounts(Counts):
    """The rows themselves, whatever their answers."""

    rows: int
    guard: Tally | None
    odd: Ints
    """The rows that are outside the rule, for each of the predictor's reasons."""
    uncovered: int
    """The rows with no promise of coverage, since the data changes with time."""
    in_unseen_strata: int

    @classmethod
    def of(cls, predictor: Predictor, batch: Batch) -> Self:
        inspection, strata, unseen = batch.inspection, batch.context.strata, 0
        if strata is not None:
            codes, _ = encode(strata, predictor.calibration.stratum_names, "strata")
            unseen = int(np.count_nonzero(codes < 0))
        if inspection is None:
            return cls(row_count(batch.X), None, np.zeros(0, np.int64), 0, unseen)
        faults = inspection.reason_codes[~inspection.eligible]
        odd = np.bincount(faults, minlength=len(predictor.reasons))
        return cls(row_count(batch.X), inspection.tally, odd, predictor.uncovered(batch.X), unseen)


@dataclass(frozen=True, eq=False)
class PredictCounts(Counts, Generic[CountsT]):
    """Rows and their answers."""

    inputs: InputCounts
    to_judge: AnswerCounts
    decisions: CountsList[DecisionCounts]
    """For each label that has a rule, or for the only rule, if there is one."""
    regions: CountsT


@dataclass(frozen=True, eq=False)
class EvaluateCounts(Counts, Generic[CountsT]):
    """Rows and their answers, against the outcomes of those that have one."""

    inputs: InputCounts
    labelled: int
    layers: SampleCount
    """The rows that go to review, and those that the rule accepts."""
    decisions: CountsList[DecisionCounts]
    regions: CountsT
    by_stratum: StratumCounts | None
    audit_draws: Ints | None
    """What `predict --audit` drew for the labelled accepted rows, in bins, if they have ids."""
    training_rows: Ints
    """The labelled rows that are new to the model, and those that it was trained on."""
