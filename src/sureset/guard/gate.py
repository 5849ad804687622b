"""The gate for strange rows, such as those of a class that training never saw.

A row's grade says how few ordinary rows are as strange. The top grade always goes to review, and is
part of the certified rule. A batch with too many rows in the upper grades has those held back too.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sureset._base.display import Block, Result, percent
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints, require_array, require_within
from sureset._base.parallel import over_rows
from sureset.guard.prototypes import FEWEST_IN_CLUSTER, Prototypes
from sureset.guard.views import ColumnView, odds_view

STRANGE = "unlike the training rows"
AMONG_STRANGE = "among the strangest of a batch with too many strange rows"

_SHARES = np.array([0.5, 0.4, 0.3, 0.2, 0.15, 0.1, 0.05, 0.02, 0.007])
"""The share of ordinary rows that should reach each grade from 1 up."""
TOP_GRADE = len(_SHARES)
_GRADES = TOP_GRADE + 1
_TAIL = 0.1
# Savage's scores: for each grade, the mean of -log(the share of ordinary rows that are stranger).
_EDGES = np.array([1, *_SHARES, 1e-300])
_SCORES = 1 - np.diff(_EDGES * np.log(_EDGES)) / np.diff(_EDGES)
_BEYOND_CHANCE = 3.5  # standard errors, which 1 honest batch in 4,000 passes
# Rises in the mean score, as from one row in a hundred of the top grade, and from one in twenty.
_NOTABLE_IN_BATCH, _NOTABLE_IN_CLASS = 0.05, 0.25
# On a scale where ordinary rows are normal, unknown rows are taken to be shifted by one of these.
_SHIFTS, _UNKNOWN_SHARES = np.linspace(1, 5, 41), np.linspace(0.005, 0.995, 199)
_MILDEST_HOLD, _TOLERATED, _HOPELESS = 7, 0.01, 0.04
_FEWEST_IN_BATCH = 10
_FEWEST_TO_CLUSTER, _FEWEST_TO_GRADE = 10 * FEWEST_IN_CLUSTER, 20
_BLOCK_ROWS, _STEPS_PER_ROW = 4_096, 2_000


class GateRows(NamedTuple):
    """The columns as the schema reads them, and any probabilities and true classes."""

    values: Floats
    proba: Array | None = None
    classes: Ints | None = None


@dataclass(frozen=True, repr=False, eq=False)
class StrangeRows(Result):
    """A batch with too many strange rows."""

    _grades: Ints
    """For each top class, the lowest grade that is held back."""
    held: float
    """The share of the batch that this comes to."""
    unknown: float
    """A rough estimate of the share that is of another kind than the training rows."""

    def holds(self, cells: Ints) -> Bools:
        return np.asarray(cells % _GRADES >= self._grades[cells // _GRADES])

    def _notice(self, is_allowed: bool, has_rule: bool) -> str:
        held = f"Those and the rows most like them, {percent(self.held, 0)} in all, go to review"
        done = f"{held}; allow_drift=True (--allow-drift) would not hold them back. "
        if is_allowed:
            done = "Drift is allowed, so they are not held back. "
        return (
            f"{self._blocks()[0]} {done if has_rule else ''}No promise or estimate of error holds "
            "for this batch. Label a sample of it, and then recalibrate, or fit again if it has a "
            "new class."
        )

    def _blocks(self) -> list[Block]:
        return [
            f"Roughly {percent(self.unknown, 0)} of this batch is unlike the training rows, as "
            "rows of an unknown class would be."
        ]


@dataclass(frozen=True, eq=False)
class Gate:
    """Grades each row by the sum of its strangeness in each view, whatever its batch.

    `cuts` are the borders between the grades. Only training rows shape them and the prototypes.
    `calibration` counts the calibration rows by top class and grade, to compare a batch with.
    """

    view: ColumnView
    by_columns: Prototypes | None
    by_odds: Prototypes | None
    cuts: Floats
    calibration: Ints

    def __post_init__(self) -> None:
        require_array(self.cuts, "cuts", np.float64, (TOP_GRADE,))
        require_array(self.calibration, "calibration", np.int64, (None, _GRADES))
        require_within(self.calibration, "calibration", 0, 10**12)
        require(
            len(self.calibration)
            and (not self.by_columns or len(self.by_columns.centres) == len(self.view.sources))
            and (not self.by_odds or len(set(self.by_odds.centres.shape)) == 1),
            "The parts of the gate don't fit together.",
        )

    @classmethod
    def learn(
        cls, view: ColumnView, shaping: GateRows, grading: GateRows, classes: int
    ) -> Self | None:
        """Cluster some training rows, and place the cuts on others. None if there are too few."""
        if len(shaping.values) < _FEWEST_TO_CLUSTER or len(grading.values) < _FEWEST_TO_GRADE:
            return None
        by_columns = by_odds = None
        if len(view.sources):
            by_columns = Prototypes.clustered(view.of(shaping.values), shaping.classes)
            by_columns = by_columns.standardised(view.of(grading.values))
        if shaping.proba is not None and grading.proba is not None and shaping.classes is not None:
            directions = odds_view(shaping.proba)[0]
            by_odds = Prototypes.of(directions, shaping.classes, directions.shape[1])
            by_odds = by_odds.standardised(*odds_view(grading.proba))
        if not (by_columns or by_odds):
            return None
        gate = cls(view, by_columns, by_odds, _SHARES, np.zeros((classes, TOP_GRADE + 1), np.int64))
        return replace(gate, cuts=_cuts(gate._strangeness(grading.values, grading.proba)))

    def grades(self, values: Floats, proba: Array | None) -> Ints:
        """From 0 for the more ordinary half of the rows, up to `TOP_GRADE`."""
        if len(values) <= _BLOCK_ROWS:
            return self.cuts.searchsorted(self._strangeness(values, proba))
        grades = np.empty(len(values), np.int64)

        def grade(start: int, stop: int) -> None:
            for first in range(start, stop, _BLOCK_ROWS):
                part = slice(first, min(first + _BLOCK_ROWS, stop))
                grades[part] = self.grades(values[part], None if proba is None else proba[part])

        over_rows(grade, len(values), _STEPS_PER_ROW)
        return grades

    def cells(self, grades: Ints, output: object) -> Ints:
        """Each row's top class, if rows have one, and its grade, as one number."""
        if len(self.calibration) == 1:
            return grades
        return np.asarray(grades + _GRADES * np.asarray(output).argmax(axis=1))

    def counts(self, cells: Ints) -> Ints:
        return np.bincount(cells, minlength=self.calibration.size).reshape(-1, _GRADES)

    def judge(self, counts: Ints, rows_per_group: float = 1) -> StrangeRows | None:
        """From a batch's counts: which grades to hold back, if it has too many strange rows.

        Each top class is compared with its own calibration rows, so a new class mix is no excess.
        An unknown class is often taken for one known class, so each is also tested alone.
        """
        rows, known = counts.sum(axis=1), self.calibration.sum(axis=1)
        if rows.sum() < _FEWEST_IN_BATCH or not known.any():
            return None
        every = self.calibration + counts
        pooled = every.sum(axis=0) / every.sum()
        usual = (self.calibration + pooled) / (known + 1)[:, None]
        now = counts / np.maximum(rows, 1)[:, None]
        # Calibration rows may have their copies beside them too.
        noise = rows_per_group * (1 / np.maximum(rows, 1) + 1 / (known + 1))
        both = (every + pooled) / (rows + known + 1)[:, None]
        # The bar rises with the number of classes, so that all of them together pass it as seldom.
        bar = math.sqrt(_BEYOND_CHANCE**2 + 2 * math.log(len(rows)))
        is_amiss = _has_risen(now, usual, both, noise, _NOTABLE_IN_CLASS, bar)
        is_amiss &= rows >= _FEWEST_IN_BATCH
        mix = rows / rows.sum()
        shares = mix @ now, mix @ usual
        if not (is_amiss.any() or _has_risen(*shares, pooled, mix**2 @ noise, _NOTABLE_IN_BATCH)):
            return None
        grade, unknown = _held_back(*shares)
        grades = np.full(len(rows), grade)
        for at in np.flatnonzero(is_amiss):
            grades[at] = min(grade, _held_back(now[at], usual[at])[0])
        held = counts[np.arange(_GRADES) >= grades[:, None]].sum()
        return StrangeRows(grades, float(held / rows.sum()), unknown)

    def _strangeness(self, values: Floats, proba: Array | None) -> Floats:
        total = np.zeros(len(values))
        if self.by_columns:
            total += self.by_columns.strangeness(self.view.of(values))
        if self.by_odds:
            assert proba is not None
            total += self.by_odds.strangeness(*odds_view(proba))
        return total


def _has_risen(
    now: Floats,
    usual: Floats,
    pooled: Floats,
    noise: Floats,
    notable: float,
    bar: float = _BEYOND_CHANCE,
) -> Bools:
    """A rank test on the grades' shares. `noise` is the sum of 1 / rows on the two sides."""
    found, expected, mean = now @ _SCORES, usual @ _SCORES, pooled @ _SCORES
    variance = (pooled @ _SCORES**2 - mean**2).clip(min=0) * noise
    # The cube root of such a mean is nearly normal, even for few rows (Wilson and Hilferty).
    rise = 3 * mean ** (2 / 3) * (np.cbrt(found) - np.cbrt(expected))
    return np.asarray((found - expected >= notable) & (rise > bar * np.sqrt(variance)))


def _held_back(now: Floats, usual: Floats) -> tuple[int, float]:
    """Fit the grades as ordinary rows plus unknown ones. Give a grade to hold, and their share."""
    from scipy.special import ndtr, ndtri

    borders = ndtri(np.array([0, *usual.cumsum()[:-1].clip(max=1), 1]))
    of_unknown = np.diff(ndtr(borders - _SHIFTS[:, None]))
    shares = _UNKNOWN_SHARES[:, None, None]
    likelihood = np.log((1 - shares) * usual + shares * of_unknown + 1e-12) @ now
    share, shift = np.unravel_index(likelihood.argmax(), likelihood.shape)
    unknown = _UNKNOWN_SHARES[share] * of_unknown[shift].cumsum()
    # For each grade from 1 up, the unknown share of the rows that are below it.
    left = unknown / (unknown + (1 - _UNKNOWN_SHARES[share]) * usual.cumsum() + 1e-12)
    grade = max(int((left[:_MILDEST_HOLD] <= _TOLERATED).sum()), int(left[0] <= _HOPELESS))
    return grade, float(_UNKNOWN_SHARES[share])


def _cuts(strangeness: Floats) -> Floats:
    """Quantiles. Few rows say little of the last, so an exponential tail may move it out."""
    cuts = np.quantile(strangeness, 1 - _SHARES, method="higher")
    start = np.quantile(strangeness, 1 - _TAIL)
    mean_excess = np.maximum(strangeness - start, 0).mean() / _TAIL
    rows = _TAIL * len(strangeness)  # the fewer in the tail, the less sure is its length
    cuts[-1] = max(cuts[-1], start + mean_excess * rows * ((_TAIL / _SHARES[-1]) ** (1 / rows) - 1))
    return np.asarray(cuts + 1e-6)  # rows that tie with a cut are below it on every machine
