"""The estimated trade between how many rows are automated and how many of them are wrong."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset.certification.candidates import Candidates, read_eligible
from sureset.certification.cuts import Cuts
from sureset.conformal.cross import pooled
from sureset.display import Block, Result, Table, number, percent
from sureset.inputs.arrays import Array, Bools, Floats, Ints
from sureset.inputs.labels import Label
from sureset.stats import upper_bound

MOST_POINTS = 200
CAVEAT = (
    "These are estimates from the calibration rows, and nothing here is certified. Choose "
    "max_error from what a mistake costs: picking it off this curve, on the same rows, weakens "
    "the certificate."
)
_POINTS_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class Curve(Result):
    """What each threshold would have done, from the strictest down. It knows nothing of classes."""

    thresholds: Floats
    accepted: Ints
    wrong: Ints
    rows: int

    @classmethod
    def of(cls, confidence: Array, wrong: Bools, total_rows: int) -> Self:
        """From the candidates among `total_rows` rows, with at most `MOST_POINTS` points."""
        cuts = Cuts.of(confidence, wrong)
        kept = _spread(cuts.rows, MOST_POINTS)
        thresholds = cuts.confidence[kept].astype(np.float64)
        return cls(thresholds, cuts.rows[kept], cuts.wrong[kept], total_rows)

    @property
    def automated(self) -> Floats:
        return self.accepted / self.rows

    @property
    def error(self) -> Floats:
        return self.wrong / self.accepted

    @property
    def error_low(self) -> Floats:
        """With `error_high`, an exact 95% interval for each point on its own."""
        return np.asarray(1 - upper_bound(self.accepted - self.wrong, self.accepted, 0.025))

    @property
    def error_high(self) -> Floats:
        return np.asarray(upper_bound(self.wrong, self.accepted, 0.025))

    def _columns(self) -> Mapping[str, Any]:
        names = ("accepted", "wrong", "automated", "error", "error_low", "error_high")
        return {"threshold": self.thresholds} | {name: getattr(self, name) for name in names}

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows} | {k: column.tolist() for k, column in self._columns().items()}

    def blocks(self) -> list[Block]:
        automated, error, low, high = self.automated, self.error, self.error_low, self.error_high
        lines = [
            (
                number(self.thresholds[at], 4),
                percent(automated[at]),
                f"{percent(error[at])} ({percent(low[at])} to {percent(high[at])})",
            )
            for at in _spread(self.accepted, _POINTS_SHOWN)
        ]
        header = ("confidence from", "automated", "wrong (95% interval)")
        return [Table("Automation against error", header, lines), CAVEAT]


def _spread(accepted: Ints, points: int) -> Ints:
    """The places of up to `points` cuts, evenly spaced in rows and ending with the last."""
    if len(accepted) <= points:
        return np.arange(len(accepted))
    return np.unique(np.searchsorted(accepted, accepted[-1] * np.arange(1, points + 1) / points))


@dataclass(frozen=True, repr=False, eq=False)
class AutomationCurve(Result):
    """`overall` has one threshold for all. A label's curve is over the rows given that label."""

    overall: Curve
    by_predicted: dict[Label, Curve]

    def _columns(self) -> Mapping[str, Any]:
        curves = {None: self.overall} | self.by_predicted
        parts = [curve._columns() for curve in curves.values()]
        labels = [name for name, curve in curves.items() for _ in curve.accepted]
        stacked = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {"class": np.array(labels, object)} | stacked

    def blocks(self) -> list[Block]:
        return self.overall.blocks()


def automation_curve(cal: Any, eligible: Any = None) -> AutomationCurve:
    """Estimate, for every threshold, the share of rows automated and the error among them."""
    cal = pooled(cal)
    rows = len(cal.labels)
    candidates = Candidates.of(cal, read_eligible(eligible, rows, "the calibration"))
    predicted = np.bincount(Candidates.of(cal).top, minlength=len(cal.class_names)).tolist()
    groups = zip(cal.class_names, candidates.groups(per_class=True), predicted, strict=True)
    return AutomationCurve(
        Curve.of(candidates.confidence, candidates.wrong, rows),
        {name: Curve.of(*group, total) for name, group, total in groups},
    )
