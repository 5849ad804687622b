"""The latest rows and batches: enough of each to know it again, and to judge its late label."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sureset._base.errors import require
from sureset._base.hashing import mix, row_hashes
from sureset._base.inputs import Array, Bools, Floats, Ints, require_array
from sureset._base.parallel import inlined, kernel

Field: TypeAlias = tuple[str, type] | tuple[str, type, tuple[int]]
"""Part of a record: its name, its type, and its shape if it is not one number."""
NO_ID = 0
BATCHES_REMEMBERED = 10_000
# Independent rows repeat a given run of 32 distinct ones with probability below 1e-12.
_DISTINCT_FOR_A_KEY = 32
_ROWS_INSPECTED = 4096
# Where more of a batch's known ids than this come with other values, they now name other rows.
_MOST_EDITED = 0.005


@dataclass(frozen=True)
class IdMatches:
    """For each id, the numbers of remembered rows. Rows count from 1, so 0 is none."""

    alike: Ints
    """The latest row with this id and the same mark."""
    latest: Ints
    previous: Ints
    """The row with this id before the latest."""


class RowWindow:
    """A ring of records, with a chained hash index whose links lapse as rows leave the window.

    A record has an `id` and a `mark`, which is a number that stands for the model's answer. Marks
    less than 1 apart are the same answer, and NaN is like any.
    """

    def __init__(self, window: int, record: np.dtype[np.void]) -> None:
        self.rows = 0
        self._ring: Array = np.zeros(window, record)
        self._index = np.zeros(2 << window.bit_length(), np.int64), np.zeros(window, np.int64)

    def find(self, ids: Array, marks: Floats) -> IdMatches:
        numbers = np.zeros((3, len(ids)), np.int64)
        _find(ids, marks, self._ring["id"], self._ring["mark"], self.rows, *self._index, numbers)
        return IdMatches(*numbers)

    def recognised(self, ids: Array, marks: Floats, known: int) -> tuple[Ints, Bools]:
        """The number of the remembered row that each row repeats, or 0; and which ids are old.

        Next month's customers are new rows under old ids. That shows in their marks, and then
        holds too for those whose mark happens to be unchanged, unless the batch has both months.
        The first `known` rows are certainly repeats.
        """
        found = self.find(ids, marks)
        is_old = found.latest > 0
        if not (old := np.count_nonzero(is_old)):
            return found.latest, is_old
        is_twin, is_known = is_repeated(ids), np.arange(len(ids)) < known
        is_same = is_known | (old - np.count_nonzero(found.alike) <= _MOST_EDITED * old)
        edited = found.latest * (is_known | is_same & ~is_twin)
        return np.where(found.alike > 0, found.alike * (is_same | is_twin), edited), is_old

    def __getitem__(self, numbers: Ints) -> Array:
        return self._ring.take((numbers - 1) % len(self._ring))

    def numbers(self, first: int = 1, stop: int | None = None) -> Ints:
        """Those in a range that are still remembered."""
        return np.arange(max(first, self.rows - len(self._ring) + 1, 1), stop or self.rows + 1)

    def latest(self, rows: int) -> Array:
        """The latest records, oldest first."""
        return self[self.numbers(self.rows - rows + 1)]

    def write(self, numbers: Ints, records: Array) -> None:
        """Replace remembered rows, and add those that are numbered on from the latest."""
        before, window = self.rows, len(self._ring)
        self.rows = int(numbers.max(initial=before))
        if not (stays := numbers > max(self.rows - window, 0)).all():
            numbers, records = numbers[stays], records.compress(stays)
        self._ring.put((numbers - 1) % window, records)
        _link(self._ring["id"], max(before, self.rows - window), self.rows, *self._index)

    def column(self, name: str) -> Array:
        """One field of all the remembered rows, oldest first."""
        return self._ring[name][(self.numbers() - 1) % len(self._ring)]

    def columns(self) -> dict[str, Array]:
        return {name: self.column(name) for name in self._ring.dtype.names or ()}

    def restore(self, columns: dict[str, Array], rows: int) -> Array:
        """Take back `columns`, and give them as records in some order."""
        self.rows, ring = rows, self._ring
        slots = (self.numbers() - 1) % len(ring)
        columns = {"draw": np.zeros(len(slots), np.float32)} | columns  # older states have none
        for name in ring.dtype.names or ():
            shape = (len(slots), *ring[name].shape[1:])
            require_array(columns.get(name), name, ring[name].dtype.type, shape)
            ring[name][slots] = columns[name]
        _link(ring["id"], rows - len(slots), rows, *self._index)
        return ring[: len(slots)]


class BatchProgress:
    """How far into each of the latest batches the count has got."""

    def __init__(self, keys: Iterable[int] = (), rows: Iterable[int] = ()) -> None:
        self._counted = dict(zip(map(int, keys), map(int, rows), strict=True))

    def advance(self, key: int, start: int, rows: int) -> int:
        """Note a chunk of a batch, and say how many of its rows were counted before."""
        counted = self._counted.get(key, 0)
        require(
            start <= counted,
            f"batch_start is {start:,}, but only {counted:,} rows of this batch have been fed. "
            "Feed a batch's chunks in order.",
        )
        self._counted.pop(key, None)
        self._counted[key] = max(counted, start + rows)
        while len(self._counted) > BATCHES_REMEMBERED:
            del self._counted[next(iter(self._counted))]
        return min(counted - start, rows)

    def arrays(self) -> tuple[Array, Ints]:
        return np.fromiter(self._counted, np.uint64), np.fromiter(self._counted.values(), np.int64)


def named_key(batch_key: object) -> int:
    require(
        isinstance(batch_key, str | int | np.integer),
        f"batch_key must be a whole number or text, not {batch_key!r}.",
    )
    return _digest(ascii(str(batch_key)).encode())


def content_key(numbers: Array) -> int | None:
    """A key for a batch that is too varied to recur by chance, or else None."""
    if len(numbers) < _DISTINCT_FOR_A_KEY:
        return None
    hashes = row_hashes(numbers)
    if len(np.unique(hashes[:_ROWS_INSPECTED])) < _DISTINCT_FOR_A_KEY:
        return None
    return _digest(hashes.data)


def _digest(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def is_repeated(values: Array) -> Bools:
    """Which values occur more than once."""
    ordered = np.sort(values)
    twice = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.isin(values, twice) if len(twice) else np.zeros(len(values), np.bool_)


@kernel
def scrambled(ids: Array, key: np.uint64) -> Array:
    """Ids as they are remembered. The lowest bit is set, so none is `NO_ID`."""
    hashes, salt = np.empty(len(ids), np.uint64), mix(np.uint64(0), key)
    for row in range(len(ids)):
        hashes[row] = mix(mix(salt, ids[row]), salt) | np.uint64(1)
    return hashes


@inlined
def _bucket(row_id: np.uint64, buckets: int) -> np.int64:
    return np.int64(row_id >> np.uint64(1)) & (buckets - 1)


@kernel
def _link(ids: Array, linked: int, rows: int, newest: Ints, earlier: Ints) -> None:
    for number in range(linked + 1, rows + 1):
        slot = (number - 1) % len(ids)
        if ids[slot] != NO_ID:
            bucket = _bucket(ids[slot], len(newest))
            earlier[slot], newest[bucket] = newest[bucket], number


@kernel
def _find(
    ids: Array,
    marks: Floats,
    kept_ids: Array,
    kept_marks: Floats,
    rows: int,
    newest: Ints,
    earlier: Ints,
    found: Ints,
) -> None:
    alike, latest, previous = found[0], found[1], found[2]
    forgotten = max(rows - len(kept_ids), 0)
    for row in range(len(ids)):
        number = newest[_bucket(ids[row], len(newest))]
        while number > forgotten and not (alike[row] and previous[row]):
            slot = (number - 1) % len(kept_ids)
            if kept_ids[slot] == ids[row]:
                if not latest[row]:
                    latest[row] = number
                elif not previous[row]:
                    previous[row] = number
                if not alike[row] and not abs(kept_marks[slot] - marks[row]) >= 1:
                    alike[row] = number
            number = earlier[slot]
