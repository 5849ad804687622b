"""Calibrated probabilities by Venn-Abers (Vovk, Petej and Fedorova, arXiv:1511.00213)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, amount, percent, plain
from sureset._base.errors import InputError, require
from sureset._base.frames import Frame
from sureset._base.inputs import (
    Array,
    Floats,
    Ints,
    check_count,
    require_array,
    require_indices,
    require_within,
)
from sureset._base.labels import Label, check_classes, label_array
from sureset._base.parallel import inlined, kernel, over_rows
from sureset._base.probabilities import as_probabilities, class_columns
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.regions import RowIndex, RowResult
from sureset.conformal.weights import refuse_weights

_NEARLY_SURE = 0.999
_DOUBT = 0.1  # spread evenly over the classes, so that none gets a probability of 0
_STEPS_PER_SEARCH = 20
_ROWS_AT_ONCE = 64


@dataclass(frozen=True, repr=False, eq=False)
class CalibratedProbabilities(RowResult):
    """Each class's calibrated probability for each row, with its bounds.

    Attributes
    ----------
    class_names : tuple
        The class of each column. `classes` has them as an array.
    proba : ndarray of shape (rows, classes)
        One probability for each class. A row's add up to 1.
    low, high : ndarray of shape (rows, classes)
        Bounds that hold `proba` and a perfectly calibrated probability. They are far apart where
        few calibration rows are like this one.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.1, 0.9]], [0, 0, 1, 1])
    >>> calibrate_probabilities(cal).predict([[0.2, 0.8]]).to_frame().columns.tolist()
    ['prob_0', 'prob_1', 'low_0', 'low_1', 'high_0', 'high_1']
    """

    class_names: tuple[Label, ...]
    proba: Floats
    low: Floats
    high: Floats
    index: RowIndex = None

    _by_row = ("proba", "low", "high")

    @cached_property
    def classes(self) -> Array:
        return label_array(self.class_names)

    def _columns(self) -> Frame:
        parts = {"prob": self.proba, "low": self.low, "high": self.high}
        return {
            f"{part}_{name}": values[:, at]
            for part, values in parts.items()
            for at, name in enumerate(self.class_names)
        }

    def to_dict(self) -> dict[str, Any]:
        parts = {"proba": self.proba, "low": self.low, "high": self.high}
        return dict(plain({"classes": self.class_names, **parts}))

    def _blocks(self) -> list[Block]:
        def cells(row: int) -> tuple[str, ...]:
            top = self.proba[row].argmax()
            shares = (percent(part[row, top]) for part in (self.proba, self.low, self.high))
            return str(self.class_names[top]), *shares

        title = f"Calibrated probabilities for {amount(len(self))}"
        return [self._first_rows(title, ("top", "probability", "low", "high"), cells)]


@dataclass(frozen=True, repr=False, eq=False)
class ProbabilityCalibration(Result):
    """What `calibrate_probabilities` returns: for each class, its two bounds as step functions.

    Attributes
    ----------
    class_names : tuple
        The classes, in the order of the columns.
    rows : int
        The number of calibration rows.
    logits : bool
        Whether `predict` takes logits.
    starts, cuts, bounds : ndarray
        Class j has the steps from `starts[j]` up to `starts[j + 1]`. Each step begins at the score
        in `cuts`, and has its low and its high in `bounds`.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.1, 0.9]], [0, 0, 1, 1])
    >>> calibrate_probabilities(cal).rows
    4
    """

    class_names: tuple[Label, ...]
    rows: int
    logits: bool
    starts: Ints
    cuts: Floats
    bounds: Floats

    def __post_init__(self) -> None:
        classes, steps = len(check_classes(self.class_names)), len(self.cuts)
        check_count(self.rows, "rows")
        require_array(self.cuts, "cuts", np.float64, (steps,))
        require_array(self.bounds, "bounds", np.float64, (steps, 2))
        require_within(self.bounds, "bounds", 0, 1)
        require_indices(self.starts, "starts", (classes + 1,), range(steps + 1))
        require((np.diff(self.starts) > 0).all(), "Every class needs a step.")

    def predict(self, proba: ArrayLike) -> CalibratedProbabilities:
        """Calibrate new rows' probabilities.

        Parameters
        ----------
        proba : array, tensor or table of shape (rows, classes)
            The model's probabilities, or its logits if the calibration was made from logits.

        Returns
        -------
        CalibratedProbabilities

        Examples
        --------
        >>> import sureset
        >>> cal = sureset.calibrate([[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.1, 0.9]], [0, 0, 1, 1])
        >>> calibrate_probabilities(cal).predict([[0.2, 0.8]]).proba.round(2)
        array([[0.33, 0.67]])
        """
        rounded = as_probabilities(class_columns(proba, self.class_names), self.logits)
        return self._calibrated(rounded)._indexed_like(proba)

    def _calibrated(self, rounded: Array) -> CalibratedProbabilities:
        """As `predict`, for probabilities that have been read and checked."""
        proba, low, high = np.empty((3, *rounded.shape))

        def work(start: int, stop: int) -> None:
            rows = slice(start, stop)
            _scores(rounded[rows], proba[rows])
            _look_up(self.starts, self.cuts, self.bounds, proba[rows], low[rows], high[rows])
            _merge(rounded[rows], low[rows], high[rows], proba[rows])

        over_rows(work, len(rounded), _STEPS_PER_SEARCH * rounded.shape[1])
        return CalibratedProbabilities(self.class_names, proba, low, high)

    def to_dict(self) -> dict[str, Any]:
        return {"classes": list(self.class_names), "rows": self.rows, "logits": self.logits}

    def _blocks(self) -> list[Block]:
        return [
            f"Probabilities for {len(self.class_names):,} classes, calibrated by Venn-Abers on "
            f"{self.rows:,} rows. For rows like those, a perfectly calibrated probability lies "
            "between each class's low and high."
        ]


def calibrate_probabilities(cal: Calibration | CrossCalibration) -> ProbabilityCalibration:
    """Turn a model's scores into probabilities that mean what they say, by Venn-Abers.

    For each class, an isotonic regression of "the label is this class" on the model's score is
    fitted twice, with the new row added as a no and as a yes. That gives `low` and `high`, and
    whichever goes with the row's true label is perfectly calibrated. With two classes, `proba` is
    high / (1 - low + high). With more, each class's bounds are averaged by the model's own chance
    that it is the label, and the row is scaled to add up to 1. A bound that this passes moves too.

    Every possible answer is worked out here, in n log n time for each class, so that a new row
    costs one search (Vovk, Petej and Fedorova, arXiv:1511.00213).

    Parameters
    ----------
    cal : Calibration
        What `calibrate` returned, or an estimator's `calibration_`. The promise needs
        `method="split"`; out-of-fold and out-of-bag rows give an approximation.

    Returns
    -------
    ProbabilityCalibration
        Its `predict` gives `proba`, `low` and `high`.

    Examples
    --------
    A model that says 99% and is right three times in four:

    >>> import sureset
    >>> cal = sureset.calibrate([[0.01, 0.99]] * 40, ["yes"] * 30 + ["no"] * 10)
    >>> found = calibrate_probabilities(cal).predict([[0.01, 0.99]])
    >>> [round(float(part[0, 1]), 2) for part in (found.low, found.proba, found.high)]
    [0.73, 0.74, 0.76]
    """
    known = pooled(cal)
    refuse_weights(known.weights, "calibrate_probabilities")
    if known.proba is None:
        raise InputError(
            "calibrate_probabilities needs probabilities, but the calibration was made from "
            "ready-made scores. Use sureset.calibrate."
        )
    scores = np.empty(known.proba.shape[::-1])
    _scores(known.proba, scores.T)

    def work(start: int, stop: int) -> list[tuple[Floats, Floats]]:
        return [_steps(scores[at], known.labels == at) for at in range(start, stop)]

    shares = over_rows(work, len(scores), _STEPS_PER_SEARCH * len(known.labels))
    cuts, bounds = zip(*(steps for share in shares for steps in share), strict=True)
    starts = np.cumsum([0, *map(len, cuts)])
    steps = (starts, np.concatenate(cuts), np.concatenate(bounds))
    return ProbabilityCalibration(known.class_names, len(known.labels), known.logits, *steps)


def _steps(scores: Floats, is_class: Array) -> tuple[Floats, Floats]:
    """The scores at which one class's bounds change, and the bounds from each of them on."""
    distinct, rows, hits = _running_counts(np.sort(scores), np.sort(scores[is_class]))
    high = _fits_with_a_hit(rows, hits)
    # Adding a miss is adding a hit to the other label, with the scores in reverse.
    misses = rows - hits
    low = 1 - _fits_with_a_hit(rows[-1] - rows[::-1], misses[-1] - misses[::-1])[::-1]
    # `low` steps up at a calibration row's score, and `high` just past it.
    low_cuts = np.flatnonzero(low[1:] != low[:-1])
    high_cuts = np.flatnonzero(high[1:] != high[:-1])
    past = np.nextafter(distinct[high_cuts], np.inf)
    cuts = np.unique(np.concatenate([[-np.inf], distinct[low_cuts], past]))
    sides = (low[distinct.searchsorted(cuts, "right")], high[distinct.searchsorted(cuts, "left")])
    return cuts, np.column_stack(sides)


@kernel
def _scores(proba: Array, scores: Floats) -> None:
    """A probability is its own score. One near 1 has lost its digits, so its odds stand in."""
    rows, classes = proba.shape
    for row in range(rows):
        sure, rest = -1, 1e-300
        for label in range(classes):
            scores[row, label] = proba[row, label]
            if proba[row, label] > _NEARLY_SURE:
                sure = label
            else:
                rest += proba[row, label]
        if sure >= 0:
            scores[row, sure] = 1 / rest


@kernel
def _running_counts(ordered: Floats, ordered_hits: Floats) -> tuple[Floats, Ints, Ints]:
    """The distinct scores; and from 0 on, the rows and the hits up to and including each."""
    distinct = np.empty(len(ordered))
    rows, hits = np.zeros(len(ordered) + 1, np.int64), np.zeros(len(ordered) + 1, np.int64)
    count = hit = 0
    for row in range(len(ordered)):
        if row + 1 == len(ordered) or ordered[row + 1] != ordered[row]:
            while hit < len(ordered_hits) and ordered_hits[hit] <= ordered[row]:
                hit += 1
            distinct[count], rows[count + 1], hits[count + 1] = ordered[row], row + 1, hit
            count += 1
    return distinct[:count], rows[: count + 1], hits[: count + 1]


@inlined
def _is_below(x: int, y: int, rows: Ints, hits: Ints, first: int, second: int) -> bool:
    """Whether the point `first` is strictly below the line from (x, y) to the point `second`."""
    return bool((hits[first] - y) * (rows[second] - x) < (hits[second] - y) * (rows[first] - x))


@kernel
def _fits_with_a_hit(rows: Ints, hits: Ints) -> Floats:
    """The isotonic fit at an added hit, for each count of distinct scores below it.

    The fit is a slope of the lower hull of the points (rows, hits). The added hit moves the points
    before it down and left by one, and the slope wanted is the bridge from those to the others.
    As the hit moves right, so do both ends of the bridge, and one sweep finds every slope.
    """
    last = len(rows) - 1
    corners, top = np.empty(last + 1, np.int64), 0  # the hull, with its leftmost corner on top
    corners[0] = last
    for point in range(last - 1, -1, -1):
        while top and not _is_below(
            rows[point], hits[point], rows, hits, corners[top], corners[top - 1]
        ):
            top -= 1
        top += 1
        corners[top] = point
    fits, x, y = np.empty(last + 1), -1, -1
    for point in range(last + 1):
        end = corners[top]
        moved_x, moved_y = rows[point] - 1, hits[point] - 1
        if (moved_y - y) * (rows[end] - x) <= (hits[end] - y) * (moved_x - x):
            x, y = moved_x, moved_y
            while top and not _is_below(x, y, rows, hits, corners[top], corners[top - 1]):
                top -= 1
        fits[point] = (hits[corners[top]] - y) / (rows[corners[top]] - x)
    return fits


@kernel
def _look_up(
    starts: Ints, cuts: Floats, bounds: Floats, scores: Floats, low: Floats, high: Floats
) -> None:
    """Many rows take each step of the search together, so that the processor overlaps them."""
    column, found = np.empty(_ROWS_AT_ONCE), np.empty(_ROWS_AT_ONCE, np.uint64)
    for first in range(0, len(scores), _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, len(scores) - first)
        for label in range(scores.shape[1]):
            for row in range(count):
                column[row], found[row] = scores[first + row, label], starts[label]
            left = starts[label + 1] - starts[label]
            while left > 1:
                half = np.uint64(left >> 1)
                for row in range(count):
                    found[row] += half * np.uint64(cuts[found[row] + half] <= column[row])
                left -= left >> 1
            for row in range(count):
                low[first + row, label] = bounds[found[row], 0]
                high[first + row, label] = bounds[found[row], 1]


@kernel
def _merge(model: Array, low: Floats, high: Floats, proba: Floats) -> None:
    """One probability from each pair of bounds, which are then widened to hold it."""
    rows, classes = proba.shape
    for row in range(rows):
        total = 0.0
        for label in range(classes):
            least, most = low[row, label], high[row, label]
            # The high is the calibrated one only if this is the label. Adding up the highs of many
            # unlikely classes would take far too much from the likely one.
            chance = (1 - _DOUBT) * model[row, label] + _DOUBT / classes
            proba[row, label] = most if classes == 2 else least + chance * (most - least)
            total += proba[row, label]
        for label in range(classes):
            proba[row, label] /= total
            low[row, label] = min(low[row, label], proba[row, label])
            high[row, label] = max(high[row, label], proba[row, label])
