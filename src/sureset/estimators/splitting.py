"""Dividing rows between training and calibration, keeping classes in step and groups whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset.errors import require
from sureset.inputs.arrays import Bools, Ints, require_same_length
from sureset.inputs.labels import factorize


@dataclass(frozen=True)
class Split:
    """Rows to train on, and held-out rows: one of each held-out group."""

    training: Ints
    held_out: Ints


@dataclass(frozen=True)
class Units:
    """Rows gathered into what is exchangeable: their groups, or else each row alone.

    Units stand in a random order within each stratum, so evenly spaced ones are a stratified
    sample in which every unit has the same chance, those of a tiny class too.
    """

    rows: Ints
    unit_of: Ints
    """Each of those rows' position in the order of units."""
    representatives: Ints
    """One random row of each unit. Its near-copies would only pretend to be more evidence."""
    offset: float

    @classmethod
    def of(cls, strata: Ints, groups: Ints | None, rows: Ints, random: np.random.Generator) -> Self:
        """`strata` and `groups` cover the whole table, and `rows` are those to divide."""
        shuffled = random.permutation(len(rows))
        keys = shuffled if groups is None else groups[rows[shuffled]]
        _, firsts, units = np.unique(keys, return_index=True, return_inverse=True)
        chosen = rows[shuffled[firsts]]
        order = np.lexsort((random.random(len(chosen)), strata[chosen]))
        unit_of = np.empty(len(rows), np.int64)
        unit_of[shuffled] = np.argsort(order)[units]
        return cls(rows, unit_of, chosen[order], random.random())

    def __len__(self) -> int:
        return len(self.representatives)

    def hold_out(self, share: float) -> Split:
        """Hold out about `share` of the units, and always leave one on each side."""
        self._require(2)
        count = min(max(round(share * len(self)), 1), len(self) - 1)
        is_held = np.zeros(len(self), np.bool_)
        is_held[((np.arange(count) + self.offset) * len(self) / count).astype(np.int64)] = True
        return self._split(is_held)

    def folds(self, count: int) -> Iterator[Split]:
        """Hold out every unit once, in `count` folds, or in as many as there are units."""
        self._require(2)
        count = min(count, len(self))
        return (self._split(np.arange(len(self)) % count == fold) for fold in range(count))

    def _split(self, is_held: Bools) -> Split:
        return Split(self.rows[~is_held[self.unit_of]], np.sort(self.representatives[is_held]))

    def _require(self, least: int) -> None:
        what = "sample" if len(self) == len(self.rows) else "group"
        require(
            len(self) >= least,
            f"There is only {len(self)} {what}, and training and calibration each need their own. "
            "Give more rows.",
        )


def read_groups(groups: Any, rows: int) -> Ints | None:
    if groups is None:
        return None
    codes, _ = factorize(groups, "groups")
    require_same_length(rows, "y", groups=codes)
    return codes


def take_strata(strata: Any, rows: Ints, total: int) -> Any:
    """Some rows' strata, by position."""
    if strata is None:
        return None
    codes, names = factorize(strata, "strata")
    require_same_length(total, "y", strata=codes)
    return np.array(names, dtype=object)[codes[rows]]
