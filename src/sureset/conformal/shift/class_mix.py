"""What a batch's predictions say about its class mix, and whether that has moved.

Rows are sorted into cells by what the model says of them, so a batch is a small table of counts.
"""

from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np

from sureset._base.display import Block, Result, Table, columns_of, percent
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Floats, Ints
from sureset._base.labels import Label
from sureset._base.parallel import kernel
from sureset._base.probabilities import class_columns
from sureset._base.rates import FALSE_ALARM_RATE, Counts, Rate
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.sets import PredictionSets
from sureset.conformal.twins import Twins
from sureset.scores.base import comparable

LAPSE_FALSE_ALARM_RATE = 2e-4
"""How often a test that takes decisions away may do so to an honest batch."""
UNEXPLAINED = (
    "The batch's predictions have changed in a way that no class mix explains, so its rows are "
    "unlike the calibration rows, and there is no estimate of their errors. Label some to find out."
)
# Finer among the least confident rows, which is where the other classes hide.
_QUANTILES = np.array([1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4])
_BANDS, _RIVALS = len(_QUANTILES) + 1, 8
CELLS_PER_CLASS = _BANDS * _RIVALS
_FEWEST_IN_BAND, _FEWEST_IN_CELL = 6, 3


@dataclass(frozen=True, eq=False)
class PredictionCells:
    """A cell is a top class, a band of its probability and a runner-up. No label is used."""

    edges: Floats
    merged: Ints
    """The cell that stands for each: one with few calibration rows joins its band's largest."""
    of_calibration: Ints
    twins: Twins | None

    @classmethod
    def of(cls, calibration: Calibration) -> "PredictionCells":
        if calibration not in _CELLS:
            rows = preference_of(calibration)
            edges = np.full((rows.shape[1], _BANDS - 1), np.inf)
            fewest = len(rows) + 1
            # Out of fold or bag, only the top class is spread like the final model's.
            if calibration.method == "split":
                _place_edges(edges, rows.argmax(axis=1), rows.max(axis=1))
                fewest = _FEWEST_IN_CELL
            every = np.arange(len(edges) * CELLS_PER_CLASS)
            cells, bands = _cells(rows.copy(), edges, every), every.reshape(-1, _RIVALS)
            counts = np.bincount(cells, minlength=len(every)).reshape(bands.shape)
            largest = bands[:, :1] + counts.argmax(axis=1, keepdims=True)
            merged = np.where(counts >= fewest, bands, largest).ravel()
            _CELLS[calibration] = cls(edges, merged, merged[cells], calibration.twins)
        return _CELLS[calibration]

    def place(self, preference: Array) -> Ints:
        return _cells(preference, self.edges, self.merged)

    def count(self, cells: Ints) -> Ints:
        """Rows by top class, band and runner-up."""
        return np.bincount(cells, minlength=len(self.merged)).reshape(-1, _BANDS, _RIVALS)

    def worth(self, batch: Ints) -> float:
        """What each of a batch's rows counts for, beside an independent one."""
        return self.twins.worth(int(batch.sum())) if self.twins else 1.0

    def differ(self, known: Ints, batch: Ints, false_alarm: float = FALSE_ALARM_RATE) -> bool:
        """Whether a batch's counts differ from those of calibration rows in the cells `known`."""
        return cells_differ(self.count(known), batch * self.worth(batch), false_alarm)


_CELLS: WeakKeyDictionary[Calibration, PredictionCells] = WeakKeyDictionary()


def band_of(cells: Ints) -> Ints:
    return cells // _RIVALS % _BANDS


def preference_of(calibration: Calibration) -> Array:
    """What orders the labels of each calibration row, as in `PredictionSets.preference`."""
    if calibration.proba is not None:
        return calibration.proba
    assert calibration.all_scores is not None
    return -calibration.all_scores


def _place_edges(edges: Floats, top: Ints, confidence: Array) -> None:
    ends = np.cumsum(np.bincount(top, minlength=len(edges)))
    by_top = np.split(confidence[np.lexsort((confidence, top))], ends[:-1])
    for column, ordered in enumerate(by_top):
        if len(ordered) < 2 * _FEWEST_IN_BAND:
            continue
        below = band = 0
        for edge in ordered[(_QUANTILES * len(ordered)).astype(np.int64)]:
            at = int(np.searchsorted(ordered, edge))
            if min(at - below, len(ordered) - at) >= _FEWEST_IN_BAND:
                edges[column, band], below, band = edge, at, band + 1


@kernel
def _cells(preference: Array, edges: Floats, merged: Ints) -> Ints:
    cells, classes = np.empty(len(preference), np.int64), preference.shape[1]
    for row in range(len(preference)):
        # The two largest values, and then their columns, since neither loop needs a branch.
        first, second = preference[row, 0], preference[row, 1]
        best, next_best = max(first, second), min(first, second)
        for column in range(2, classes):
            value = preference[row, column]
            best, next_best = max(best, value), max(next_best, min(best, value))
        top = rival = classes - 1
        for column in range(classes):
            top = min(top, column + classes * (preference[row, column] != best))
        for column in range(classes):
            is_other = (preference[row, column] != next_best) | (column == top)
            rival = min(rival, column + classes * is_other)
        band = top * _BANDS
        for edge in range(_BANDS - 1):
            band += best >= edges[top, edge]
        cells[row] = merged[band * _RIVALS + rival % _RIVALS]
    return cells


@dataclass(frozen=True, eq=False)
class BatchCounts(Counts):
    """All that the class-mix adjustment needs from a batch. Chunks add with `+`."""

    cells: Ints
    """Rows by top class, band of confidence and runner-up."""

    @classmethod
    def of(cls, batch: object, calibration: Calibration | CrossCalibration) -> Self:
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
        cells = PredictionCells.of(whole)
        return cls(cells.count(cells.place(preference)))

    @property
    def rows(self) -> int:
        return int(self.cells.sum())


def _preference(values: object, calibration: Calibration) -> Array:
    if calibration.nonconformity:
        return calibration._read(values, "batch")
    return -comparable(class_columns(values, calibration.class_names, "batch"), "A score")


def cells_differ(before: Ints, after: Array, false_alarm: float = FALSE_ALARM_RATE) -> bool:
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
    alone = evidence.max() / chdtri(1, false_alarm / 2 / is_used.sum())
    # Without its own share, a class's term is that of Pearson's statistic for the whole table.
    others = 1 - (at_least[0] + at_least[1])[:, 0] / sum(totals)
    freedom = max(is_used.any(axis=1).sum() - 1, 1)
    together = evidence[:, 0] @ others / chdtri(freedom, false_alarm / 2)
    return bool(max(alone, together) > 1)


def _deviance(first: Ints, second: Array, first_rows: int, second_rows: float) -> Floats:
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
    """The share of each true class in calibration, and as estimated for an unlabelled batch.

    Attributes
    ----------
    rows : int
        The rows of the batch.
    has_moved : bool
        Whether the mix differs from calibration's by more than noise.
    explains_batch : bool
        False if no mix of the calibration's classes would give the batch's predictions. Then there
        is no estimate, and every rate is NaN.
    calibration : dict of float
    batch : dict of Rate
        The calibration's shares unless the mix has moved. The intervals hold either way.
    """

    rows: int
    has_moved: bool
    explains_batch: bool
    calibration: dict[Label, float]
    batch: dict[Label, Rate]

    def _columns(self) -> Frame:
        return columns_of(
            [
                {"class": name, "calibration": self.calibration[name], "batch": share}
                for name, share in self.batch.items()
            ]
        )

    def _blocks(self) -> list[Block]:
        if not self.explains_batch:
            return [UNEXPLAINED]
        if not self.has_moved:
            return ["The batch's class mix is within noise of the calibration's."]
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
        ]
