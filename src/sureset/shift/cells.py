"""Sorting rows by what the model says of them, so that a batch is a small table of counts."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from sureset.conformal.calibration import Calibration
from sureset.inputs.arrays import Array, Floats, Ints
from sureset.parallel import kernel

# Finer among the least confident rows, which is where the other classes hide.
_QUANTILES = np.array([1 / 128, 1 / 64, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4])
_BANDS, _RIVALS = len(_QUANTILES) + 1, 8
CELLS_PER_CLASS = _BANDS * _RIVALS
_FEWEST_IN_BAND, _FEWEST_IN_CELL = 6, 3


@dataclass(frozen=True, eq=False)
class Cells:
    """A cell is a top class, a band of its probability and a runner-up. No label is used."""

    edges: Floats
    merged: Ints
    """The cell that stands for each: one with few calibration rows joins its band's largest."""
    of_calibration: Ints

    @classmethod
    def of(cls, calibration: Calibration) -> "Cells":
        if calibration not in _CELLS:
            rows = preference_of(calibration)
            edges = np.full((rows.shape[1], _BANDS - 1), np.inf)
            fewest = len(rows) + 1
            # Out of fold or bag, only the top class is spread like the final model's.
            if calibration.method == "split":
                _place_edges(edges, rows.argmax(axis=1), rows.max(axis=1))
                fewest = _FEWEST_IN_CELL
            every = np.arange(len(edges) * CELLS_PER_CLASS)
            cells, bands = _cells(rows, edges, every), every.reshape(-1, _RIVALS)
            counts = np.bincount(cells, minlength=len(every)).reshape(bands.shape)
            largest = bands[:, :1] + counts.argmax(axis=1, keepdims=True)
            merged = np.where(counts >= fewest, bands, largest).ravel()
            _CELLS[calibration] = cls(edges, merged, merged[cells])
        return _CELLS[calibration]

    def place(self, preference: Array) -> Ints:
        return _cells(preference, self.edges, self.merged)

    def count(self, cells: Ints) -> Ints:
        """Rows by top class, band and runner-up."""
        return np.bincount(cells, minlength=len(self.merged)).reshape(-1, _BANDS, _RIVALS)


_CELLS: WeakKeyDictionary[Calibration, Cells] = WeakKeyDictionary()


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
    cells = np.empty(len(preference), np.int64)
    for row in range(len(preference)):
        first, second = preference[row, 0], preference[row, 1]
        top = int(second > first)
        rival, best, next_best = 1 - top, max(first, second), min(first, second)
        for column in range(2, preference.shape[1]):
            value = preference[row, column]
            rival = top if value > best else column if value > next_best else rival
            top = column if value > best else top
            best, next_best = max(best, value), max(next_best, min(best, value))
        band = top * _BANDS
        for edge in range(_BANDS - 1):
            band += best >= edges[top, edge]
        cells[row] = merged[band * _RIVALS + rival % _RIVALS]
    return cells
