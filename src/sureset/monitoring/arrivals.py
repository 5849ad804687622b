"""Reading what arrives: labels with gaps, ids, and which rows of a batch were fed before."""

import hashlib
from typing import Any

import numpy as np

from sureset.errors import listing, require, suggestion, warn
from sureset.inputs.arrays import Array, Ints
from sureset.inputs.hashing import id_hashes, mix, row_hashes
from sureset.inputs.labels import Label, as_arrow, encode
from sureset.monitoring.memory import NO_LABEL
from sureset.monitoring.state import BATCHES_REMEMBERED
from sureset.parallel import kernel

# Independent rows repeat a given run of 32 distinct ones with probability below 1e-12.
_DISTINCT_FOR_A_KEY = 32
_ROWS_INSPECTED = 4096


def listed(values: Any) -> Any:
    """A single row's value as a list of one."""
    return [values] if np.isscalar(values) else values


def read_labels(y: Any, names: tuple[Label, ...]) -> Ints:
    """Each label's column: -1 if it is no class, and `NO_LABEL` where it is None or NaN."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        column = as_arrow(listed(y), "y")
    except (pa.ArrowException, OverflowError):
        encode(listed(y), names, "y")  # fails likewise, and explains
        raise
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_given = pc.invert(pc.is_null(column, nan_is_null=True))
    given, unknown = encode(column.filter(is_given), names, "y")
    if unknown:
        warn(
            f"The label {listing(unknown)} is not one of the classes, so its rows count as "
            f"wrong.{suggestion(unknown[0], names)} For a row without a label, pass None."
        )
    labels = np.full(len(column), NO_LABEL)
    labels[np.from_dlpack(is_given.cast(pa.uint8())).view(np.bool_)] = given
    return labels


@kernel
def scrambled(ids: Array, key: Any) -> Array:
    """Ids as they are remembered. The lowest bit is set, so none is `NO_ID`."""
    hashes, salt = np.empty(len(ids), np.uint64), mix(np.uint64(0), key)
    for row in range(len(ids)):
        hashes[row] = mix(mix(salt, ids[row]), salt) | np.uint64(1)
    return hashes


def named_key(batch_key: Any) -> int:
    require(
        isinstance(batch_key, str | int | np.integer),
        f"batch_key must be a whole number or text, not {batch_key!r}.",
    )
    return _digest(ascii(str(batch_key)).encode())


def content_key(preference: Array) -> int | None:
    """A key for a batch that is too varied to recur by chance, or else None."""
    if len(preference) < _DISTINCT_FOR_A_KEY:
        return None
    hashes = row_hashes(preference)
    if len(np.unique(hashes[:_ROWS_INSPECTED])) < _DISTINCT_FOR_A_KEY:
        return None
    return _digest(hashes.data)


def _digest(content: Any) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def read_ids(row_ids: Any) -> Array:
    return id_hashes(listed(row_ids))


class Batches:
    """How far into each of the latest batches the count has got."""

    def __init__(self, keys: Any = (), rows: Any = ()) -> None:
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
