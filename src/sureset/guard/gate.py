"""The gate for strange rows, such as those of a class that training never saw.

A row that lies too far from the training rows always goes to review. That is part of the certified
rule, so only training rows draw the line. Every row is also graded on two scales, its distance and
the model's doubt, by which a batch is compared with the calibration rows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Floats32, Ints, require_array, require_within
from sureset._base.parallel import kernel, over_rows
from sureset.guard.prototypes import FEWEST_IN_CLUSTER, Prototypes
from sureset.guard.views import ColumnView, odds_view
from sureset.models.encoder.encoder import Encoder

STRANGE = "unlike the training rows"

_TOO_FAR, _TAIL = 0.005, 0.1
_SHARES = np.array([0.95, 0.85, 0.75, 0.6, 0.45, 0.3, 0.2, 0.12, 0.06, 0.03, 0.01, 0.003])
"""The share of the calibration rows that reaches each grade from 1 up."""
_GRADES = len(_SHARES) + 1
_FEWEST_TO_CLUSTER, _FEWEST_TO_GRADE = 10 * FEWEST_IN_CLUSTER, 20
_BLOCK_ROWS, _STEPS_PER_ROW = 4_096, 2_000


class GateRows(NamedTuple):
    """The columns as the schema reads them, and any vectors of prose, probabilities and classes."""

    values: Floats
    meanings: Floats32 | None = None
    proba: Array | None = None
    classes: Ints | None = None

    def take(self, rows: Ints | slice) -> "GateRows":
        parts: list[Any] = [None if part is None else part[rows] for part in self]
        return GateRows(*parts)


@dataclass(frozen=True, eq=False)
class Gate:
    """Finds the rows whose distance, summed over the views, is over `limit`, whatever their batch.

    The rest comes from the calibration rows. `cuts` are the borders between the grades, on the
    scale of distance and on any of doubt. `calibration` counts rows by scale, top class and grade.
    """

    view: ColumnView
    encoder: Encoder | None
    by_columns: Prototypes | None
    by_meaning: Prototypes | None
    by_odds: Prototypes | None
    limit: float
    cuts: Floats
    calibration: Ints

    def __post_init__(self) -> None:
        require_array(self.cuts, "cuts", np.float64, (None, _GRADES - 1))
        require_array(self.calibration, "calibration", np.int64, (len(self.cuts), None, _GRADES))
        require_within(self.calibration, "calibration", 0, 10**12)
        require(
            self.classes >= len(self.cuts) in (1, 2)
            and math.isfinite(self.limit)
            and bool(self.encoder) == bool(self.by_meaning)
            and (not self.by_columns or len(self.by_columns.centres) == len(self.view.sources))
            and (not self.by_odds or {*self.by_odds.centres.shape} == {self.classes} != {1}),
            "The parts of the gate don't fit together.",
        )

    @classmethod
    def learn(
        cls,
        view: ColumnView,
        encoder: Encoder | None,
        shaping: GateRows,
        grading: GateRows,
        classes: int,
        has_doubt: bool,
    ) -> Self | None:
        """Cluster some training rows, and place the limit on others. None if there are too few."""
        if len(shaping.values) < _FEWEST_TO_CLUSTER or len(grading.values) < _FEWEST_TO_GRADE:
            return None
        by_columns = by_meaning = by_odds = None
        if len(view.sources):
            by_columns = Prototypes.clustered(view.of(shaping.values), shaping.classes)
            by_columns = by_columns.standardised(view.of(grading.values))
        if shaping.meanings is not None and grading.meanings is not None:
            by_meaning = Prototypes.clustered(shaping.meanings, shaping.classes)
            by_meaning = by_meaning.standardised(grading.meanings)
        if shaping.proba is not None and grading.proba is not None and shaping.classes is not None:
            by_odds = Prototypes.of(odds_view(shaping.proba)[0], shaping.classes, classes)
            by_odds = by_odds.standardised(*odds_view(grading.proba))
        if not (by_columns or by_meaning or by_odds or has_doubt):
            return None
        cuts = np.zeros((1 + has_doubt, _GRADES - 1))
        counts = np.zeros((len(cuts), classes, _GRADES), np.int64)
        gate = cls(view, encoder, by_columns, by_meaning, by_odds, 0.0, cuts, counts)
        return replace(gate, limit=_limit(gate._distances(grading)))

    @property
    def classes(self) -> int:
        """1 where rows have no top class, so that the gate needs no probabilities."""
        return int(self.calibration.shape[1])

    def calibrated(self, rows: GateRows, is_counted: Bools) -> tuple[Self, Bools]:
        """The gate that compares batches with some of these rows, and the rows that are too far."""
        gate, (scales, tops) = self, self._scales(rows)
        if is_counted.any():
            cuts = [np.quantile(scale[is_counted], 1 - _SHARES) for scale in scales]
            gate = replace(self, cuts=np.array(cuts) + 1e-6)  # a tie is below on every machine
        cells, is_far = _graded(scales, tops, gate.cuts, self.limit)
        return replace(gate, calibration=gate.counts(cells, is_counted)), is_far

    def cells(self, rows: GateRows) -> tuple[Ints, Bools]:
        """On each scale, each row's top class and grade as one number; and which are too far."""
        count = len(rows.values)
        if count <= _BLOCK_ROWS:
            return _graded(*self._scales(rows), self.cuts, self.limit)
        cells, is_far = np.empty((len(self.cuts), count), np.int64), np.empty(count, np.bool_)

        def grade(start: int, stop: int) -> None:
            for first in range(start, stop, _BLOCK_ROWS):
                part = slice(first, min(first + _BLOCK_ROWS, stop))
                cells[:, part], is_far[part] = self.cells(rows.take(part))

        over_rows(grade, count, _STEPS_PER_ROW)
        return cells, is_far

    def counts(self, cells: Ints, is_counted: Bools) -> Ints:
        counts = np.zeros(self.calibration.shape, np.int64)
        _count(cells, is_counted, counts.reshape(len(counts), -1))
        return counts

    def _distances(self, rows: GateRows) -> Floats:
        total = np.zeros(len(rows.values))
        if self.by_columns:
            total += self.by_columns.strangeness(self.view.of(rows.values))
        if self.by_meaning:
            assert rows.meanings is not None
            total += self.by_meaning.strangeness(rows.meanings)
        if self.by_odds:
            assert rows.proba is not None
            total += self.by_odds.strangeness(*odds_view(rows.proba))
        return total

    def _scales(self, rows: GateRows) -> tuple[Floats, Ints]:
        """A line of distances and any of doubts, and each row's top class."""
        scales, tops = np.empty((2, len(rows.values))), np.zeros(len(rows.values), np.int64)
        scales[0] = self._distances(rows)
        if self.classes > 1:
            proba = np.require(rows.proba, np.float32, ("C", "W"))
            require(proba.shape == (len(tops), self.classes), "The gate belongs to another model.")
            _find_doubts(proba, tops, scales[1])
        return scales[: len(self.cuts)], tops


@kernel
def _find_doubts(proba: Array, tops: Ints, doubts: Floats) -> None:
    """Each row's top class, and the log of the chance of all the others."""
    for row in range(len(proba)):
        top, others = 0, 0.0
        for at in range(1, proba.shape[1]):
            others += min(proba[row, at], proba[row, top])
            top = at if proba[row, at] > proba[row, top] else top
        tops[row], doubts[row] = top, math.log(max(others, 1e-30))


@kernel
def _graded(scales: Floats, tops: Ints, cuts: Floats, limit: float) -> tuple[Ints, Bools]:
    cells, is_far = np.empty(scales.shape, np.int64), np.empty(len(tops), np.bool_)
    for row in range(len(tops)):
        is_far[row] = scales[0, row] > limit
        for scale in range(len(scales)):
            cell = tops[row] * _GRADES
            for at in range(cuts.shape[1]):
                cell += scales[scale, row] > cuts[scale, at]
            cells[scale, row] = cell
    return cells, is_far


@kernel
def _count(cells: Ints, is_counted: Bools, counts: Ints) -> None:
    for scale in range(len(cells)):
        for row in range(len(is_counted)):
            counts[scale, cells[scale, row]] += is_counted[row]


def _limit(distances: Floats) -> float:
    """A quantile. Few rows say little of it, so an exponential tail may move it out."""
    start = np.quantile(distances, 1 - _TAIL)
    mean_excess = np.maximum(distances - start, 0).mean() / _TAIL
    rows = _TAIL * len(distances)  # the fewer in the tail, the less sure is its length
    by_tail = start + mean_excess * rows * ((_TAIL / _TOO_FAR) ** (1 / rows) - 1)
    return float(max(np.quantile(distances, 1 - _TOO_FAR), by_tail)) + 1e-6
