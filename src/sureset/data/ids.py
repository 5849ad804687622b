"""The lasting key by which a row is known, to random draws and to a monitor."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.hashing import combined_hashes, id_hashes, row_hashes
from sureset._base.inputs import Array, Bools, require_same_length
from sureset._base.labels import filled_column
from sureset.data.formats.writing import unguarded
from sureset.data.schema.cells import as_text


def id_keys(columns: Sequence[pa.Array], rows: int) -> tuple[Array, Bools]:
    """A hash of each row's id, which may span several columns of text, and which rows have one."""
    keys, is_named = np.zeros(rows, np.uint64), np.zeros(rows, np.bool_)
    for column in columns:
        require_same_length(rows, "the batch", row_ids=column)
        keys = combined_hashes(keys, id_hashes(unguarded(column).fill_null("")))
        is_named |= np.from_dlpack(column.is_valid().cast(pa.uint8())).view(np.bool_)
    return keys, is_named


def row_keys(
    columns: Sequence[pa.Array], rows: int, content: Callable[[], Array], first_row: int = 0
) -> Array:
    """A hash of each row's id, or else of its values and its place in the table."""
    keys, is_named = id_keys(columns, rows)
    if is_named.all():
        return keys
    places = np.arange(rows, dtype=np.uint64) + np.uint64(first_row)
    return np.where(is_named, keys, combined_hashes(row_hashes(content()), places))


def id_columns(row_ids: object, X: Any = None, names: Sequence[str] = ()) -> list[pa.Array]:
    """Ids from Python as a file would spell them, so that a row has one key either way.

    Without `row_ids`, they are the columns of `X` that have these `names`, if it has them all.
    """
    if row_ids is not None:
        given = list(row_ids) if isinstance(row_ids, range) else row_ids
        return [as_text(filled_column(given, "row_ids"), "row_ids")]
    if not names or not set(names) <= set(getattr(X, "column_names", getattr(X, "columns", ()))):
        return []
    return [as_text(pa.array(X[name]), name) for name in names]
