"""A digest of a table, by which a saved review knows its rows again."""

import hashlib

import numpy as np

from sureset._base.columns import FeatureTable, Texts, as_columns
from sureset._base.hashing import id_hashes
from sureset._base.inputs import on_host


def table_digest(*parts: object) -> str:
    """The same for the same cells in the same order, whichever library holds them.

    >>> table_digest(["a", None], [1, 2]) == table_digest(["a", None], np.array([1.0, 2.0]))
    True
    >>> table_digest([1, 2]) == table_digest([2, 1])
    False
    """
    digest = hashlib.sha256()
    for part in parts:
        for table in _tables(on_host(part)):
            order = np.argsort(table.names) if table.names else np.arange(table.width)
            for kind, cells in map(table.column, order.tolist()):
                if isinstance(kind, Texts):
                    hashes = np.append(id_hashes(kind.array), np.uint64(0))
                    digest.update(hashes[cells.astype(np.int64)].tobytes())
                else:  # there are two zeros, and many kinds of NaN
                    digest.update(np.where(np.isnan(cells), np.nan, cells + 0.0).tobytes())
    return digest.hexdigest()


def _tables(part: object) -> list[FeatureTable]:
    """Besides tables, a model of the user's own may read texts, images or a sparse matrix."""
    if hasattr(part, "tocoo"):
        cells = part.tocoo()
        return [as_columns(np.column_stack([cells.row, cells.col, cells.data]))]
    is_list = isinstance(part, list | tuple)
    if isinstance(part, FeatureTable) or hasattr(part, "columns"):
        return [as_columns(part)]
    if isinstance(part, list | tuple) and part and isinstance(part[0], dict):
        return [as_columns(part)]
    array = np.asarray(part, dtype=object if is_list else None)
    return [as_columns(array.reshape(len(array), -1))]
