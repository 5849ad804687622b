"""A certified rule for regression, as a two-class rule on how decisive each row is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.certification.decisions import Decisions, DecisionSummary
from sureset.certification.policy import Policy, certify
from sureset.conformal.calibrate import Plan, build
from sureset.conformal.regression.calibration import RegressionCalibration
from sureset.display import Block, Result, plain, quantity
from sureset.errors import require
from sureset.evaluation.decisive import Decisive
from sureset.inputs.arrays import Array, Floats, Ints
from sureset.inputs.options import check_number
from sureset.scores.losses import Hinge
from sureset.scores.residuals import Band, Forecast, finite

_OUTSIDE = "outside"


@dataclass(frozen=True, repr=False, eq=False)
class IntervalDecisions(Decisions):
    """`top` is "below" or "above" the cut-off, or "within" half the tolerance of `centre`."""

    centre: Floats

    def _columns(self) -> Mapping[str, Any]:
        return {**super()._columns(), "centre": self.centre}


@dataclass(frozen=True, repr=False, eq=False)
class IntervalPolicy(Result):
    """Accept a row if its interval is still decisive at a certified threshold.

    `rule` is an ordinary policy, whose `by_predicted`, `automated`, `error` and `curve` apply.
    """

    calibration: RegressionCalibration
    decisive: Decisive
    unit: float
    """A typical margin. It only keeps confidences apart in float32, and changes no order."""
    rule: Policy

    def __post_init__(self) -> None:
        require(
            isinstance(self.calibration, RegressionCalibration)
            and isinstance(self.decisive, Decisive)
            and isinstance(self.rule, Policy)
            and self.rule.class_names == _classes(self.decisive),
            "The parts of the policy don't fit together.",
        )
        check_number(self.unit, "unit", least=1e-300, most=np.inf)

    def decide(
        self,
        predictions: Any = None,
        *,
        spread: Any = None,
        lower: Any = None,
        upper: Any = None,
        eligible: Any = None,
    ) -> IntervalDecisions:
        forecast = Forecast.read(predictions, spread, lower, upper)
        band = self.calibration.nonconformity.band(forecast)
        made = self.rule.decide(_confidences(self.decisive, band, self.unit), eligible=eligible)
        return IntervalDecisions(**vars(made), centre=_centre(band))

    def outcomes(self, decisions: IntervalDecisions, y: Floats) -> Ints:
        return _outcomes(self.decisive, decisions.centre, y)

    def evaluate(self, decisions: IntervalDecisions, y: Any) -> DecisionSummary:
        """Check decisions against the true values, matched by position."""
        values = finite(y, "y")
        require(
            isinstance(decisions, IntervalDecisions) and len(decisions) == len(values),
            "Pass the decisions that this policy's decide returned, and one value for each.",
        )
        return self.rule.evaluate(decisions, decisions.classes[self.outcomes(decisions, values)])

    def _columns(self) -> Mapping[str, Any]:
        return self.rule._columns()

    def to_dict(self) -> dict[str, Any]:
        return {**plain(self.decisive), **self.rule.to_dict()}

    def blocks(self) -> list[Block]:
        tolerance, cutoff = self.decisive.tolerance, self.decisive.cutoff
        if tolerance is None:
            meaning = f"An accepted row is taken to be below or above {quantity(cutoff)}."
        else:
            meaning = (
                f"An accepted row is taken to be within {quantity(tolerance / 2)} of its centre."
            )
        opening, *others = self.rule.blocks()
        others = [block for block in others if not str(block).startswith(repr(_OUTSIDE))]
        return [f"{opening} {meaning}", *others]


def _classes(decisive: Decisive) -> tuple[str, ...]:
    return (*decisive.answers, _OUTSIDE)[:2]


def _centre(band: Band) -> Floats:
    return (band.left + band.right) / 2


def _margins(decisive: Decisive, band: Band) -> Floats:
    """The largest threshold at which each row's interval is still decisive."""
    if decisive.tolerance is not None:
        room: Any = decisive.tolerance / 2
    else:
        room = np.abs(_centre(band) - (decisive.cutoff or 0))
    return np.asarray((room - (band.right - band.left) / 2) / band.scale)


def _confidences(decisive: Decisive, band: Band, unit: float) -> Array:
    """Margins, squeezed in order between a half and one, as two classes' probabilities."""
    margins = _margins(decisive, band)
    top = 0.75 + 0.249 * margins / (unit + np.abs(margins))
    first = (
        top if decisive.cutoff is None else np.where(_centre(band) > decisive.cutoff, 1 - top, top)
    )
    return np.column_stack([first, 1 - first]).astype(np.float32)


def _outcomes(decisive: Decisive, centre: Floats, y: Floats) -> Ints:
    if decisive.tolerance is not None:
        return np.asarray(np.abs(y - centre) > decisive.tolerance / 2, np.int64)
    return np.asarray(y > (decisive.cutoff or 0), np.int64)


def certify_intervals(
    cal: RegressionCalibration,
    max_error: Any = 0.05,
    *,
    tolerance: float | None = None,
    cutoff: float | None = None,
    **options: Any,
) -> IntervalPolicy:
    """`certify` for regression. The other options are the same."""
    decisive = Decisive(tolerance, cutoff)
    unit = float(np.median(np.abs(_margins(decisive, cal.band)))) or 1.0
    as_classes = build(
        _confidences(decisive, cal.band, unit),
        _outcomes(decisive, _centre(cal.band), cal.y),
        _classes(decisive),
        Hinge(),
        Plan(seed=0, method=cal.method),
    )
    return IntervalPolicy(cal, decisive, unit, certify(as_classes, max_error, **options))
