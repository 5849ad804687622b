"""What every confidence threshold does to a set of labelled rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sureset.inputs.arrays import Array, Bools, Ints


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
