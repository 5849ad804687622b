"""What a batch's predictions say about its class mix, and whether that has moved."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.sets import PredictionSets
from sureset.display import Block, Result, Table, columns_of, percent
from sureset.errors import require
from sureset.inputs.arrays import Array, Floats, Ints
from sureset.inputs.labels import Label
from sureset.inputs.probabilities import class_columns
from sureset.scores.base import comparable
from sureset.shift.cells import Cells
from sureset.stats import FALSE_ALARM_RATE, Counts, Rate

_UNEXPLAINED = (
    "The batch's predictions have changed in a way that no class mix explains, so its rows are "
    "unlike the calibration rows and the estimates may be far off. Label some to find out."
)


@dataclass(frozen=True, eq=False)
class BatchCounts(Counts):
    """All that the class-mix adjustment needs from a batch. Chunks add with `+`."""

    cells: Ints
    """Rows by top class, band of confidence and runner-up."""

    @classmethod
    def of(cls, batch: Any, calibration: Calibration | CrossCalibration) -> Self:
        """`batch` is prediction sets, or what the calibration's `predict` takes."""
        whole = pooled(calibration)
        if isinstance(batch, PredictionSets):
            require(
                batch.promise.class_names == whole.class_names,
                "The batch's sets have other classes than the calibration. Pass sets that "
                "this calibration predicted.",
            )
            preference = batch.preference
        elif whole is not calibration and isinstance(batch, list | tuple) and np.ndim(batch) == 3:
            preference = np.mean([_preference(fold, whole) for fold in batch], axis=0)
        else:
            preference = _preference(batch, whole)
        cells = Cells.of(whole)
        return cls(cells.count(cells.place(preference)))

    @property
    def rows(self) -> int:
        return int(self.cells.sum())


def _preference(values: Any, calibration: Calibration) -> Array:
    if calibration.nonconformity:
        return calibration.read(values, "batch")
    return -comparable(class_columns(values, calibration.class_names, "batch"), "A score")


def cells_differ(before: Ints, after: Ints) -> bool:
    """Whether two samples' rows are spread over the cells differently, beyond noise.

    Two tests share the false alarm rate. One adds up the evidence of all the top classes. The
    other takes each class alone, at each band's edge, so that one class among many can stand out.
    """
    from scipy.special import chdtri

    before, after = before.sum(axis=2), after.sum(axis=2)
    totals = before.sum(), after.sum()
    at_least = [cells[:, ::-1].cumsum(axis=1)[:, ::-1] for cells in (before, after)]
    evidence = _deviance(at_least[0], at_least[1], *totals)
    is_used = before + after > 0
    alone = evidence.max() / chdtri(1, FALSE_ALARM_RATE / 2 / is_used.sum())
    # Without its own share, a class's term is that of Pearson's statistic for the whole table.
    others = 1 - (at_least[0] + at_least[1])[:, 0] / sum(totals)
    freedom = max(is_used.any(axis=1).sum() - 1, 1)
    together = evidence[:, 0] @ others / chdtri(freedom, FALSE_ALARM_RATE / 2)
    return bool(max(alone, together) > 1)


def _deviance(first: Ints, second: Ints, first_rows: int, second_rows: int) -> Floats:
    """The likelihood-ratio statistic for two shares being equal, corrected for continuity."""
    from scipy.special import rel_entr

    share = (first + second) / (first_rows + second_rows)
    excess = first - share * first_rows
    excess = np.sign(excess) * np.maximum(np.abs(excess) - 0.5, 0)
    total = np.zeros(share.shape)
    for rows, sign in ((first_rows, 1), (second_rows, -1)):
        for expected, change in ((share * rows, sign), ((1 - share) * rows, -sign)):
            total += rel_entr(np.maximum(expected + change * excess, 0), expected)
    return 2 * total


@dataclass(frozen=True, repr=False, eq=False)
class ClassMix(Result):
    """The share of each true class in calibration, and as estimated for an unlabelled batch."""

    rows: int
    has_moved: bool
    """Whether the mix differs from calibration's by more than noise."""
    explains_batch: bool
    """False if no mix of the calibration's classes would give the batch's predictions."""
    calibration: dict[Label, float]
    batch: dict[Label, Rate]
    """The calibration's shares unless the mix has moved. The intervals hold either way."""

    def _columns(self) -> Mapping[str, Any]:
        return columns_of(
            [
                {"class": name, "calibration": self.calibration[name], "batch": share}
                for name, share in self.batch.items()
            ]
        )

    def blocks(self) -> list[Block]:
        doubts = [] if self.explains_batch else [_UNEXPLAINED]
        if not self.has_moved:
            return [*doubts] or ["The batch's class mix is within noise of the calibration's."]
        by_change = sorted(
            self.batch, key=lambda name: -abs(self.batch[name].value - self.calibration[name])
        )
        rows = [
            (str(name), percent(self.calibration[name]), str(self.batch[name]))
            for name in by_change
        ]
        return [
            "The batch's class mix has moved. The estimates allow for that, and assume that the "
            "rows of each class still look as they did.",
            Table("", ("true class", "calibration", "this batch (95% interval)"), rows),
            *doubts,
        ]
