"""Testing thresholds in sequence, from the most confident rows down."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from sureset.inputs.arrays import Array, Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Cuts:
    """Each distinct confidence, highest first, with the rows and the errors that reach it."""

    confidence: Array
    rows: Ints
    wrong: Ints

    @classmethod
    def of(cls, confidence: Array, wrong: Bools) -> Self:
        ordered, mistaken = np.sort(confidence), np.sort(confidence[wrong])
        is_first = np.ones(len(ordered), np.bool_)
        is_first[1:] = ordered[1:] != ordered[:-1]
        below = np.flatnonzero(is_first)[::-1]
        values = ordered[below]
        return cls(values, len(ordered) - below, len(mistaken) - np.searchsorted(mistaken, values))

    @property
    def size(self) -> int:
        return int(self.rows[-1]) if len(self.rows) else 0

    def threshold(self, at: int) -> float:
        """The lowest threshold that accepts just this cut's rows, but none below every row."""
        if at == len(self.rows) - 1:
            return float(self.confidence[at])
        return float(np.nextafter(self.confidence[at + 1], self.confidence[at]))


def fewest_rows(max_error: float, risk: float) -> int:
    """The rows that a test needs even if none is wrong.

    >>> fewest_rows(0.05, 0.1)
    45
    """
    return math.ceil(math.log(risk) / math.log1p(-max_error))


def last_passed(
    cuts: Cuts, max_error: float, risk: float, guide: Cuts | None
) -> tuple[int, float] | None:
    """The last cut that passes, and the risk at which it was tested."""
    from scipy.special import bdtr

    if cuts.size < fewest_rows(max_error, risk):
        return None
    counts, shares = _starts(cuts.size, max_error, risk)
    p_values = bdtr(cuts.wrong, cuts.rows, max_error)
    starts = np.searchsorted(cuts.rows, counts).tolist()
    found, held = None, 0.0
    for start, stop, share in zip(starts, [*starts[1:], len(p_values)], shares, strict=True):
        held += share * risk
        failed = np.flatnonzero(p_values[start:stop] > held)
        reached = start + int(failed[0]) if len(failed) else stop
        if reached > start:
            found = reached - 1, held
        if len(failed):
            held = 0.0
    return found


def _starts(rows: int, max_error: float, risk: float) -> tuple[Ints, Floats]:
    least = fewest_rows(max_error, risk)
    if rows < 3 * least:
        return np.array([least]), np.ones(1)
    counts = np.geomspace(fewest_rows(max_error, risk / 3), 0.7 * rows, 3).astype(np.int64)
    return np.sort(counts), np.full(3, 1 / 3)
