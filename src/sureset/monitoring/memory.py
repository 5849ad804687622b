"""The latest rows: enough of each to know it again, and to judge it when its label comes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.errors import require
from sureset.inputs.arrays import Array, Bools, Floats, Ints, require_array, require_indices
from sureset.monitoring.betting import COUNTS
from sureset.parallel import inlined, kernel
from sureset.shift.cells import CELLS_PER_CLASS

# The columns of a row's facts. LONE and ACCEPTED_AS are columns or -1; MISSED is -1 until known.
CELL, STRATUM, ACCEPTED_AS, LONE, MISSED = range(5)
FACTS = 5
NO_ID, NO_LABEL = 0, -2
# A label that arrives after d others moves the level by at most this over d, or it would swing.
_LATE_STEP = 0.5


@dataclass(frozen=True, eq=False)
class Remembered:
    """The rows in the window, oldest first."""

    ids: Array
    """Hashes, or `NO_ID`."""
    facts: Array
    sets: Array
    """One bit for each label."""
    labels_before: Ints

    def __post_init__(self) -> None:
        require_array(self.ids, "ids", np.uint64, (None,))
        require_array(self.facts, "facts", np.int32, (len(self.ids), FACTS))
        require_array(self.sets, "sets", np.uint8, (len(self.ids), None))
        require_indices(self.labels_before, "labels_before", (len(self.ids),), COUNTS)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.ids, self.facts, self.sets, self.labels_before

    def check(self, classes: int, strata: int) -> None:
        """Refuse facts that would index outside this model."""
        least, beyond = (0, 0, -1, -1, -1), (classes * CELLS_PER_CLASS, strata, classes, classes, 2)
        is_sound = (self.facts >= least) & (self.facts < beyond)
        require(is_sound.all(), "facts holds an index that is out of range.")


@dataclass(frozen=True)
class Arrivals:
    """Rows, or only labels, on their way in. `Memory.take` fills in `mask` and `facts`."""

    ids: Array
    labels: Ints
    """Columns, -1 for a label that is no class, or `NO_LABEL`."""
    facts: Array
    mask: Bools
    p_values: Floats
    """Empty unless the level adapts, in which case they decide the mask."""
    known: int
    """So many rows at the start were counted before, even if they are now forgotten."""


class Memory:
    """A ring of rows, with a chained hash index whose links lapse as rows leave the window."""

    def __init__(self, window: int, classes: int, level: float) -> None:
        self.rows, self.labelled, self.level = 0, 0, level
        self._window = window
        self._ring: tuple[Array, ...] = (
            np.zeros(window, np.uint64),
            np.zeros((window, FACTS), np.int32),
            np.zeros((window, (classes + 7) // 8), np.uint8),
            np.zeros(window, np.int64),
        )
        # Rows are numbered from 1, so 0 ends a chain.
        self._index = np.zeros(2 << window.bit_length(), np.int64), np.zeros(window, np.int64)

    def latest(self, rows: int) -> Remembered:
        slots = self._slots(min(rows, self.rows, self._window))
        return Remembered(*(array[slots] for array in self._ring))

    def restore(self, kept: Remembered, rows: int, labelled: int, level: float) -> None:
        require(
            kept.sets.shape == (min(rows, self._window), self._ring[2].shape[1]),
            "The state remembers the wrong number of rows or classes.",
        )
        self.rows, self.labelled, self.level = rows, labelled, level
        slots = self._slots(len(kept.ids))
        for array, values in zip(self._ring, kept.arrays, strict=True):
            array[slots] = values
        _link_all(self._ring[0], rows, *self._index)

    def _slots(self, rows: int) -> Ints:
        return np.arange(self.rows - rows, self.rows) % self._window

    def take(self, arrivals: Arrivals, alpha: float, step: float) -> tuple[Bools, Ints, int]:
        """Which rows are new; the stream's length as each label was taken, or 0; labels lost."""
        is_new, taken_at = np.zeros(len(arrivals.ids), np.bool_), np.zeros_like(arrivals.labels)
        self.rows, self.labelled, self.level, lost = _take(
            (arrivals.ids, arrivals.labels, arrivals.facts, arrivals.mask, arrivals.p_values),
            arrivals.known,
            self._ring,
            self._index,
            (self.rows, self.labelled, self.level, alpha, step),
            is_new,
            taken_at,
        )
        return is_new, taken_at, lost


@inlined
def _bucket(row_id: Any, buckets: int) -> Any:
    return np.int64(row_id >> np.uint64(1)) & (buckets - 1)


@kernel
def _link_all(ids: Array, rows: int, newest: Ints, earlier: Ints) -> None:
    for number in range(max(rows - len(ids), 0) + 1, rows + 1):
        slot = (number - 1) % len(ids)
        if ids[slot] != NO_ID:
            bucket = _bucket(ids[slot], len(newest))
            earlier[slot], newest[bucket] = newest[bucket], number


@kernel
def _take(
    arrivals: tuple[Array, ...],
    known: int,
    ring: tuple[Array, ...],
    index: tuple[Ints, Ints],
    running: tuple[int, int, float, float, float],
    is_new: Bools,
    taken_at: Ints,
) -> tuple[int, int, float, int]:
    ids, labels, facts, mask, p_values = arrivals
    kept_ids, kept_facts, kept_sets, labels_before = ring
    newest, earlier = index
    rows, labelled, level, alpha, step = running
    window, lost = len(kept_ids), 0
    next_slot = rows % window
    for row in range(len(ids)):
        for column in range(p_values.shape[1]):
            mask[row, column] = p_values[row, column] > level
        bucket, forgotten = _bucket(ids[row], len(newest)), max(rows - window, 0)
        number, slot = (0 if ids[row] == NO_ID else newest[bucket]), 0
        while number > forgotten:
            slot = next_slot - 1 - (rows - number)
            slot += window * (slot < 0)
            if kept_ids[slot] == ids[row]:
                break
            number = earlier[slot]
        if number <= forgotten:
            if row < known:
                lost += labels[row] != NO_LABEL
                continue
            rows += 1
            number, slot, is_new[row] = rows, next_slot, True
            next_slot = 0 if slot + 1 == window else slot + 1
            kept_ids[slot], labels_before[slot] = ids[row], labelled
            if ids[row] != NO_ID:
                earlier[slot], newest[bucket] = newest[bucket], number
            size = column_sum = 0
            for byte in range(kept_sets.shape[1]):
                bits = 0
                for column in range(8 * byte, min(8 * byte + 8, mask.shape[1])):
                    is_in = int(mask[row, column])
                    bits |= is_in << (column & 7)
                    size, column_sum = size + is_in, column_sum + is_in * column
                kept_sets[slot, byte] = bits
            for fact in range(LONE):
                kept_facts[slot, fact] = facts[row, fact]
            kept_facts[slot, LONE], kept_facts[slot, MISSED] = column_sum if size == 1 else -1, -1
        label = labels[row]
        if label == NO_LABEL or kept_facts[slot, MISSED] >= 0:
            continue
        missed = label < 0 or not (kept_sets[slot, label >> 3] >> (label & 7)) & 1
        kept_facts[slot, MISSED], taken_at[row] = missed, rows
        for fact in range(FACTS):
            facts[row, fact] = kept_facts[slot, fact]
        if step:
            # Labels taken since this row's set was made, and those likely still on their way.
            lag = labelled - labels_before[slot] + (rows - number) * (labelled + 1) / rows
            level += min(step, _LATE_STEP / max(lag, 1.0)) * (alpha - missed)
        labelled += 1
    return rows, labelled, level, lost
