"""A predictor's answers for some rows, and what the whole batch does to them.

Rows are answered each on its own, in any number of chunks. The chunks' counts add up to the
batch's, which are judged once. Python, the commands and a cluster all take these steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from sureset._base.errors import warn
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Bools, Floats
from sureset._base.rates import Counts
from sureset.certification.decisions import Decisions
from sureset.certification.standing import MixCounts, MixJudgement
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration
from sureset.conformal.multilabel.results import LabelAnswers
from sureset.conformal.regions import PredictorOutput, Regions, RowContext
from sureset.conformal.sets import PredictionSets
from sureset.conformal.shift.class_mix import BatchCounts
from sureset.data.ids import row_keys
from sureset.guard.model import Inspection
from sureset.guard.rules import DriftReport
from sureset.guard.tally import Tally
from sureset.models.base import ModelInput, row_count
from sureset.pipeline.columns import AnswerColumns, AnswerOptions


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows that are ready for a model: a whole batch, or one chunk of it."""

    X: ModelInput
    """Features, or another model's output."""
    context: RowContext
    inspection: Inspection | None
    outdated: Bools | None
    """The rows dated after the last for which the promises hold."""
    content: Callable[[], Array]
    """The rows as numbers that don't depend on the other rows."""
    ids: Callable[[], Sequence[pa.Array]] = tuple
    """The columns of text that name the rows."""
    first_row: int = 0

    @cached_property
    def keys(self) -> Array:
        """A lasting hash of each row, which fixes its random draws."""
        return row_keys(self.ids(), row_count(self.X), self.content, self.first_row)


@dataclass(frozen=True, eq=False)
class AnswerCounts(Counts):
    """All that is needed of a batch to judge it."""

    guard: Tally | None
    mix: MixCounts


@dataclass(frozen=True, eq=False)
class Judgement:
    """What only a whole batch can show: broken columns, and a class mix that has moved."""

    drift: DriftReport | None
    mix: MixJudgement

    @property
    def changes_answers(self) -> bool:
        return self.mix.has_moved

    def warn_of_lapses(self) -> None:
        for notice in self.mix.notices.values():
            warn(notice)


@dataclass(frozen=True, eq=False)
class Answers:
    """The sets or intervals of some rows, and their decisions if there is a rule."""

    batch: Batch
    options: AnswerOptions
    context: RowContext
    """The batch's, with whatever else the calibration reads."""
    output: PredictorOutput
    regions: Regions | None
    decisions: Decisions | LabelAnswers | None
    maker: AnswerColumns
    judgement: Judgement | None = None

    def counts(self) -> AnswerCounts:
        inspection, calibration = self.batch.inspection, self.maker.calibration
        mix = MixCounts() if self.decisions is None else MixCounts.of(self.decisions)
        if isinstance(calibration, Calibration | CrossCalibration) and self.decisions is None:
            is_estimated = calibration._weights is None
            mix = MixCounts(BatchCounts.of(self.regions, calibration) if is_estimated else None)
        return AnswerCounts(inspection.tally if inspection else None, mix)

    def under(self, judgement: Judgement) -> Self:
        """These answers as part of the batch that was judged."""
        made = self.decisions
        if made is not None:
            made = judgement.mix.applied(made)
        return replace(self, decisions=made, judgement=judgement)

    def columns(self) -> Frame:
        """The columns of `sureset predict`, but for the ids."""
        mix = self.judgement.mix if self.judgement else None
        if isinstance(self.decisions, Decisions):
            columns = self.decisions._table()
        else:
            assert self.regions is not None
            columns = self.maker.of_regions(self.regions)
            if "error" in columns:
                columns["error"] = self.errors(np.asarray(columns["error"]))
        added = self.maker.added(self.output, self.regions, self.context, self.options, mix)
        if isinstance(self.decisions, LabelAnswers):
            added |= {f"decision_{name}": own for name, own in self.decisions._columns().items()}
        return self.maker.joined(columns, added)

    def errors(self, in_calibration: Floats) -> Floats:
        """The estimated error of each lone label or decisive interval, where no rule decides."""
        errors, outdated = in_calibration, self.batch.outdated
        if self.judgement and isinstance(self.regions, PredictionSets):
            errors = self.judgement.mix.lone_errors(self.regions)
        return errors if outdated is None else np.where(outdated, np.nan, errors)
