"""Regression: the answer is a side of a cut-off, or that the value is within a tolerance."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from sureset._base.display import plain, quantity
from sureset._base.frames import Choices, Frame
from sureset._base.inputs import Bools, ColumnLike, Floats, Ints, require_same_length
from sureset._base.labels import Label
from sureset.certification.proposals import Proposals, Proposer
from sureset.conformal.regions import Regions
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.conformal.regression.intervals import PredictionIntervals, clipped
from sureset.evaluation.decisive import Decisive, decisive_error
from sureset.scores.residuals import Forecast, finite


@dataclass(frozen=True, eq=False)
class ValueProposer(Proposer):
    """A row's confidence is the largest score threshold at which its interval is still decisive."""

    calibration: RegressionCalibration
    decisive: Decisive
    options: ClassVar[tuple[str, ...]] = ("tolerance", "cutoff")
    tie_advice: ClassVar[str] = (
        "Give each row's spread or quantiles, so that easy rows stand apart from hard ones."
    )
    has_plain_confidence: ClassVar[bool] = False

    @classmethod
    def of(cls, calibration: RegressionCalibration, options: Mapping[str, Any]) -> Self:
        return cls(calibration, Decisive(options.get("tolerance"), options.get("cutoff")))

    @property
    def answers(self) -> tuple[Label, ...]:
        return self.decisive.answers

    def read(self, output: object, parts: Mapping[str, object]) -> Forecast:
        if isinstance(output, Forecast):
            return output
        given: dict[str, Any] = {
            "predictions": output,
            "spread": None,
            "lower": None,
            "upper": None,
        }
        return Forecast.read(**{**given, **parts})

    def propose(self, output: object) -> Proposals:
        return self._of(self.read(output, {}))

    def calibration_rows(self) -> tuple[Proposals, Ints]:
        proposals = replace(self._of(self.calibration.forecast), strata=self.calibration.strata)
        return proposals, self.truth(self.calibration.y, proposals.centre)

    def truth(self, y: ColumnLike, centre: Floats | None) -> Ints:
        assert centre is not None
        values, decisive = finite(y, "y"), self.decisive
        require_same_length(len(centre), "the decisions", y=values)
        if decisive.cutoff is None:
            return np.where(np.abs(values - centre) > decisive.widest(centre) / 2, -1, 0)
        return np.asarray(values > decisive.cutoff, np.int64)

    def outside_set(
        self, proposals: Proposals, alpha: float, sets: Regions | None = None
    ) -> Bools | None:
        # Only an interval whose two ends are calibrated apart can leave out its band's centre.
        if not self.calibration.nonconformity.signed or self.decisive.cutoff is None:
            return None
        if not isinstance(sets, PredictionIntervals):
            sets = self.regions(proposals, alpha)
        side = self.decisive.answer(sets)
        return np.asarray((side >= 0) & (side != proposals.answers))

    def widened(self, regions: Regions, proposals: Proposals, accepted: Bools) -> Regions:
        assert isinstance(regions, PredictionIntervals)
        if (outside := self.outside_set(proposals, regions.alpha, regions)) is None:
            return regions
        held = np.where(outside & accepted, np.asarray(proposals.centre), regions.low)
        return replace(
            regions, low=np.minimum(regions.low, held), high=np.maximum(regions.high, held)
        )

    def regions(self, proposals: Proposals, alpha: float) -> PredictionIntervals:
        return self.calibration._intervals(
            self.calibration._promise(alpha), proposals.output, proposals.strata
        )

    def columns(self, regions: Regions, review: Bools | None) -> Frame:
        assert isinstance(regions, PredictionIntervals)
        if (alpha := regions.alpha) not in self._errors:
            estimate = decisive_error(self.calibration, alpha, **vars(self.decisive))
            self._errors[alpha] = np.round([*map(float, estimate.by_predicted.values()), np.nan], 4)
        places = self.decisive.answer(regions)
        decisive: Frame = {
            "decisive": Choices(places, self.answers),
            "error": self._errors[alpha][places],
        }
        return regions._columns() | decisive

    @cached_property
    def _errors(self) -> dict[float, Floats]:
        """By level, how often each decisive answer is wrong, and then NaN for the other rows."""
        return {}

    def shortfall(self, threshold: float) -> str:
        if self.decisive.cutoff is None:
            return f"may be off by more than {self.decisive.spelled(0.5)}"
        return f"too near {quantity(self.decisive.cutoff)}"

    def named(self, answer: Label) -> str:
        if self.decisive.cutoff is None:
            return f"{answer} ±{self.decisive.spelled(0.5)}"
        return f"{answer} {quantity(self.decisive.cutoff)}"

    @property
    def meaning(self) -> str:
        if (cutoff := self.decisive.cutoff) is not None:
            return f"A decision says which side of {quantity(cutoff)} the value is on."
        return (
            f"A decision is right if the true value is within ±{self.decisive.spelled(0.5)} of it, "
            "which is half the tolerance. The decision is the middle of the row's likely values, "
            "and so can differ from its prediction."
        )

    @property
    def facts(self) -> dict[str, Any]:
        return dict(plain(self.decisive))

    def _of(self, forecast: Forecast) -> Proposals:
        band, cutoff = self.calibration.nonconformity.band(forecast), self.decisive.cutoff
        centre = clipped((band.left + band.right) / 2, self.calibration.bounds)
        if cutoff is None:
            room = self.decisive.widest(centre) / 2
            answers = np.zeros(len(centre), np.int64)
        else:
            room, answers = np.abs(centre - cutoff), np.asarray(centre > cutoff, np.int64)
        margins = (room - (band.right - band.left) / 2) / band.scale
        return Proposals.of(answers, margins, forecast, centre)
