"""How far an honest batch may differ from the calibration rows, where a table's rows have twins.

The calibration rows have no twin in training, and a family gives one of them. New rows may repeat
the table's, or come in families of their own, and either is honest.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Bools, Floats, Ints, check_count, require_array


@dataclass(frozen=True, eq=False)
class Twins:
    """What is kept of a table's families: groups, copies and near-copies."""

    rows: int
    share: float
    """The share of the rows that have a twin."""
    design_effect: float
    """How many of the rows tell as much of the class mix as one independent row."""
    repeats: Floats
    """Each class's rows, for each one that could calibrate."""

    def __post_init__(self) -> None:
        check_count(self.rows, "rows", least=1)
        require_array(self.repeats, "repeats", np.float64, (None,))
        require(
            0 <= self.share <= 1 <= self.design_effect < np.inf
            and bool(((self.repeats >= 1) & (self.repeats < np.inf)).all()),
            "The figures for the twins are out of range.",
        )

    @classmethod
    def of(cls, units: Ints, is_original: Bools, labels: Ints, classes: int) -> Self:
        rows, sizes = len(units), np.bincount(units)
        counts = np.bincount(labels, minlength=classes)
        mix, originals = counts / rows, np.bincount(labels, is_original, classes)
        # Each family's squared distance from the counts that the mix would give it.
        squares = np.square(np.unique(units * classes + labels, return_counts=True)[1]).sum()
        spread = squares - 2 * sizes[units] @ mix[labels] + sizes @ sizes * (mix @ mix)
        effect = max(float(spread / max(rows * (1 - mix @ mix), 1)), 1.0)
        repeats = np.maximum(counts, 1) / np.maximum(originals, 1)
        return cls(rows, float(np.mean(sizes[units] > 1)), effect, repeats)

    def worth(self, rows: int) -> float:
        """What each row of a batch counts for. The table's own families never average out."""
        return 1 / (1 + (self.design_effect - 1) * max(rows / self.rows, 1))

    def repeated(self, mix: Floats) -> Floats:
        """The class mix of new rows, if they repeat as the table's do."""
        return np.asarray(mix * self.repeats / (mix @ self.repeats))
