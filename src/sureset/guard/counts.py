"""Counting where a batch's values fall against landmarks of the training data."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sureset._base.errors import require
from sureset._base.inputs import Bools, Floats, Ints, require_array, require_within
from sureset._base.parallel import kernel
from sureset.data.schema.categories import UNSEEN
from sureset.data.schema.column import CATEGORY, CLOCK, DATE, NUMBER, Column
from sureset.data.schema.schema import LARGEST_VALUE

# Each column has the same number of cuts, and a tally counts the values above each one.
# The first cuts are on the value itself...
ANY, RANGE_START, RANGE_END, ONWARD_START, ONWARD_END = range(5)
SHAPE = slice(5, 24)  # quantiles of a number; the borders between the commonest categories
# ...and the rest on its size, which is its absolute value.
NONZERO, SMALLEST, MUCH_SMALLER, SMALLER, TYPICAL, LARGER, MUCH_LARGER, LARGEST = range(24, 32)
CUTS = 32

ELIGIBLE = -1
FAULTS = ("blank", "unseen category", "value far outside training's range")
_FAULTS_EACH = len(FAULTS)
# A value is far out beyond this many times the width of the range, or this many times too small.
_FAR_WIDTHS, _FAR_FACTOR = 2, 10
_FAR_EARLIER_DAYS, _FAR_LATER_DAYS = 3_653, 18_262
NOTABLE_FACTOR, GROSS_FACTOR = 1.5, 5.0
_SHAPE_CUTS = SHAPE.stop - SHAPE.start
# A range leaves out this share at each end, so that a stray 999999 does not stretch it.
_STRAYS = 0.001
# The middle half of evenly spread values spans 0.5 of their range; of a bell curve, about 0.25.
_EVEN_SPREAD = 0.35
_WEEKS_IN_YEAR = 53
_TINY = float(np.finfo(np.float32).tiny)
_MOST_ROWS = 10**12


@dataclass(frozen=True, eq=False)
class GuardCounts:
    """How many values of each column lie above each of its cuts. Tallies add with `+`."""

    rows: int
    above: Ints

    def __post_init__(self) -> None:
        require(0 <= self.rows <= _MOST_ROWS, "rows is not a count.")
        require_array(self.above, "above", np.int64, (None, CUTS))
        require_within(self.above, "above", 0, self.rows)

    def __add__(self, other: "GuardCounts") -> "GuardCounts":
        require(self.above.shape == other.above.shape, "These counts come from different models.")
        return GuardCounts(self.rows + other.rows, self.above + other.above)


def is_measure(column: Column) -> bool:
    """Whether a column's numbers should stay where they were, which dates never do."""
    return column.kind in (NUMBER, CLOCK) and not column.recurring


def place_cuts(column: Column, values: Floats) -> NDArray[np.float32]:
    """One training column's cuts. They are float32, which is all that the forest sees."""
    cuts = np.full(CUTS, np.inf)
    cuts[ANY] = -np.inf
    present = np.sort(np.clip(values[~np.isnan(values)], -LARGEST_VALUE, LARGEST_VALUE))
    if column.kind == CATEGORY:
        cuts[SHAPE] = UNSEEN + 0.5 + np.arange(_SHAPE_CUTS)
    elif column.kind == DATE and len(present):
        cuts[[RANGE_START, RANGE_END]] = _trimmed_range(present)
    elif is_measure(column) and len(present):
        start, end = _trimmed_range(present)
        cuts[SHAPE] = _quantiles(present, np.arange(1, _SHAPE_CUTS + 1) / (_SHAPE_CUTS + 1))
        cuts[[RANGE_START, RANGE_END]] = start, end
        sizes = np.sort(np.abs(present[present != 0]))
        first_quartile, third_quartile = _quantiles(present, np.array([0.25, 0.75]))
        if start >= 0 and third_quartile - first_quartile >= _EVEN_SPREAD * (end - start):
            # This may count days or months: then it runs on, or starts again at 1 in a new year.
            # A count from 0 goes straight to its first step; smaller units would fall between.
            first = sizes[0] if start == 0 and len(sizes) else start
            cuts[ONWARD_START] = min(first, 1) if end <= _WEEKS_IN_YEAR else first
            cuts[ONWARD_END] = end + (end - start)
        if len(sizes):
            factors = [1 / GROSS_FACTOR, 1 / NOTABLE_FACTOR, 1, NOTABLE_FACTOR, GROSS_FACTOR]
            cuts[MUCH_SMALLER : MUCH_LARGER + 1] = sizes[len(sizes) // 2] * np.array(factors)
            cuts[[NONZERO, SMALLEST, LARGEST]] = 0, *_trimmed_range(sizes)
    lower_bounds = [RANGE_START, ONWARD_START, SMALLEST]  # a value on one of these is inside
    with np.errstate(over="ignore"):
        rounded = cuts.astype(np.float32)
        moved = [cut for cut in lower_bounds if np.isfinite(rounded[cut])]
        rounded[moved] = np.nextafter(rounded[moved], np.float32(-np.inf))
    return rounded


def far_limits(column: Column, cuts: NDArray[np.float32]) -> tuple[float, float]:
    """The values beyond which a row is far outside training. Honest rows almost never are."""
    start, end, onward, largest = cuts[[RANGE_START, RANGE_END, ONWARD_START, LARGEST]].tolist()
    if end == np.inf:
        return -np.inf, np.inf
    if column.kind == DATE:  # only stand-ins such as 1900-01-01 and 9999-12-31
        reach = _FAR_WIDTHS * (end - start)
        return start - max(reach, _FAR_EARLIER_DAYS), end + max(reach, _FAR_LATER_DAYS)
    is_constant = np.nextafter(cuts[RANGE_START], np.float32(np.inf)) == end
    if end == 0 and is_constant and largest < np.inf:  # the range has trimmed all but the zeros
        start, end = -largest, largest
    elif is_constant:  # no model can have learnt anything from it
        return -np.inf, np.inf
    elif start > -_TINY and largest < np.inf:  # zeros have no say in which values are strays
        end = max(end, largest)
    reach = _FAR_WIDTHS * (end - start)
    low = start - reach
    if 0 < start < cuts[TYPICAL]:  # in smaller units, values only fall towards zero
        low = max(low, start * min((start / float(cuts[TYPICAL])) ** 2, 1 / _FAR_FACTOR))
    if onward <= 1:  # a count from 1 may start again, or from 0
        low = min(low, 0)
    return low, end + reach


def _trimmed_range(ordered: Floats) -> tuple[float, float]:
    strays = int(len(ordered) * _STRAYS)
    return ordered[strays], ordered[-1 - strays]


def _quantiles(ordered: Floats, shares: Floats) -> Floats:
    return ordered[(shares * len(ordered)).astype(np.intp)]


@kernel
def count_rows(
    values: Floats,
    cuts: NDArray[np.float32],
    is_fault: Bools,
    limits: Floats,
    largest: float,
    unseen: float,
    above: Ints,
    reason_codes: NDArray[np.int32],
) -> None:
    """Add the rows to `above`, and give each its first fault, as an index into the reasons."""
    for first in range(0, len(values), 256):
        block = values[first : first + 256]
        cells = np.empty(len(block), np.float32)
        for column in range(values.shape[1] - 1, -1, -1):
            blank_is_fault, unseen_is_fault = is_fault[column, 0], is_fault[column, 1]
            low, high = limits[column, 0], limits[column, 1]
            for row in range(len(block)):
                value = block[row, column]
                # Infinity counts as a very large number, since a user's own model may accept it.
                if abs(value) > largest:
                    value = largest if value > 0 else -largest
                cells[row] = value
                if blank_is_fault and value != value:
                    reason_codes[first + row] = _FAULTS_EACH * column
                elif unseen_is_fault and value == unseen:
                    reason_codes[first + row] = _FAULTS_EACH * column + 1
                elif value < low or value > high:
                    reason_codes[first + row] = _FAULTS_EACH * column + 2
            for cut in range(CUTS):
                if cut == NONZERO:
                    for row in range(len(cells)):
                        cells[row] = abs(cells[row])
                limit, count = cuts[column, cut], 0
                if limit < np.inf:
                    for row in range(len(cells)):
                        count += cells[row] > limit
                above[column, cut] += count
