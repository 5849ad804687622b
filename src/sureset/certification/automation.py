"""The estimated trade between how many rows are automated and how many of them are wrong."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, number, percent
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.rates import upper_bound
from sureset.certification.proposals import LabelledProposals, Proposer, read_eligible, rows_by
from sureset.certification.tasks.classes import ClassProposer
from sureset.certification.thresholds import Cuts, evenly_spaced
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.weights import refuse_weights

MOST_POINTS = 200
CAVEAT = (
    "These are estimates from the calibration rows, and nothing here is certified. Choose "
    "max_error from what a mistake costs: picking it off this curve, on the same rows, weakens "
    "the certificate."
)
_POINTS_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class Curve(Result):
    """What each threshold would have done to some labelled rows, from the strictest down.

    Attributes
    ----------
    thresholds : ndarray
    accepted, wrong : ndarray of int
        The rows that reach each threshold, and the errors among them.
    automated, error : ndarray
        The same as shares: of all `rows`, and of those accepted.
    error_low, error_high : ndarray
        An exact 95% interval for each point on its own.
    """

    thresholds: Floats
    accepted: Ints
    wrong: Ints
    rows: int

    @classmethod
    def _of(cls, confidence: Array, wrong: Bools, total_rows: int) -> Self:
        """From the candidates among `total_rows` rows, with at most `MOST_POINTS` points."""
        cuts = Cuts.of(confidence, wrong)
        kept = cuts.spread(MOST_POINTS)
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
        return np.asarray(1 - upper_bound(self.accepted - self.wrong, self.accepted, 0.025))

    @property
    def error_high(self) -> Floats:
        return np.asarray(upper_bound(self.wrong, self.accepted, 0.025))

    def _columns(self) -> Mapping[str, Array]:
        names = ("accepted", "wrong", "automated", "error", "error_low", "error_high")
        return {"threshold": self.thresholds} | {name: getattr(self, name) for name in names}

    def to_dict(self) -> dict[str, object]:
        return {"rows": self.rows} | {k: column.tolist() for k, column in self._columns().items()}

    def _blocks(self) -> list[Block]:
        automated, error, low, high = self.automated, self.error, self.error_low, self.error_high
        lines = [
            (
                number(self.thresholds[at], 4),
                percent(automated[at]),
                f"{percent(error[at])} ({percent(low[at])} to {percent(high[at])})",
            )
            for at in evenly_spaced(self.accepted, _POINTS_SHOWN)
        ]
        header = ("confidence from", "automated", "wrong (95% interval)")
        return [Table("Automation against error", header, lines), CAVEAT]


@dataclass(frozen=True, repr=False, eq=False)
class AutomationCurve(Result):
    """The estimated error against the share automated, as the threshold falls.

    Attributes
    ----------
    overall : Curve
        With one threshold for all labels.
    by_predicted : dict of Curve
        Each label's, over the rows given that label.

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 30 + [[0.2, 0.8]] * 30
    >>> y = ["no"] * 28 + ["yes"] * 32
    >>> cal = sureset.calibrate(proba, y)
    >>> sureset.automation_curve(cal).overall.wrong.tolist()
    [2, 2]
    """

    overall: Curve
    by_predicted: dict[Label, Curve]

    @classmethod
    def of(cls, proposer: Proposer, rows: LabelledProposals) -> Self:
        def curve(kept: Ints) -> Curve:
            total, kept = len(kept), kept[rows.eligible[kept]]
            unscaled = Curve._of(rows.proposals.confidence[kept], rows.wrong[kept], total)
            return replace(unscaled, thresholds=proposer.shown(unscaled.thresholds))

        groups = map(curve, rows_by(rows.proposals.answers, len(proposer.answers)))
        return cls(curve(np.arange(len(rows))), dict(zip(proposer.answers, groups, strict=True)))

    @classmethod
    def of_labels(cls, cal: MultilabelCalibration) -> Self:
        """Each label's curve is over its answers of yes and no together."""
        by_label = [
            LabelledProposals.of(*ClassProposer(binary).calibration_rows())
            for binary in cal.calibrations
        ]
        shown = ClassProposer(cal.calibrations[0]).shown
        parts = [(shown(rows.proposals.confidence), rows.wrong) for rows in by_label]
        curves = (Curve._of(*part, cal.rows) for part in parts)
        confidence, wrong = map(np.concatenate, zip(*parts, strict=True))
        overall = Curve._of(confidence, wrong, len(wrong))
        return cls(overall, dict(zip(cal.label_names, curves, strict=True)))

    def _columns(self) -> Mapping[str, Array]:
        curves = {None: self.overall} | self.by_predicted
        parts = [curve._columns() for curve in curves.values()]
        labels = [name for name, curve in curves.items() for _ in curve.accepted]
        stacked = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return {"class": np.array(labels, object)} | stacked

    def _blocks(self) -> list[Block]:
        return self.overall._blocks()


def automation_curve(
    cal: Calibration | CrossCalibration, eligible: ArrayLike | None = None
) -> AutomationCurve:
    """Estimate, for every threshold, the share of rows automated and the error among them.

    Parameters
    ----------
    cal : Calibration
    eligible : array-like of bool, optional
        The calibration rows that a rule of your own lets through.

    Returns
    -------
    AutomationCurve
        With at most 200 points in each curve. Nothing in it is certified.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.6, 0.4]] * 10, [0, 1] * 10)
    >>> curve = automation_curve(cal).overall
    >>> curve.automated.tolist(), curve.error.tolist()
    ([0.5, 1.0], [0.0, 0.5])
    """
    proposer = ClassProposer(pooled(cal))
    refuse_weights(proposer.calibration.weights, "automation_curve")
    proposals, truth = proposer.calibration_rows()
    mask = read_eligible(eligible, len(truth), "the calibration")
    return AutomationCurve.of(proposer, LabelledProposals.of(proposals, truth, mask))
