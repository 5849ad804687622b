"""From a chunk of a table to what a model reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import InputError
from sureset._base.hashing import combined_hashes, id_hashes, row_hashes
from sureset._base.inputs import Array, Bools, Floats
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.labels import read_labels
from sureset.data.formats.writing import unguarded
from sureset.data.layout import Input, Layout
from sureset.data.schema.cells import first_true
from sureset.data.schema.schema import Schema
from sureset.guard.model import Inspection


@dataclass(frozen=True)
class Rows:
    """The rows of a chunk, ready for a model. `X` is features, or another model's numbers."""

    chunk: Chunk
    X: Any
    strata: Any
    inspection: Inspection | None
    id_columns: tuple[str, ...]
    content: Any
    """The rows as numbers that don't depend on the other rows of the chunk, when called."""
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.chunk.table)

    @cached_property
    def ids(self) -> Array:
        """A lasting hash for each row: of its id, or else of its values and its place."""
        ids, is_named = named_rows(self.chunk, self.id_columns)
        if not is_named.all():
            places = np.arange(len(ids), dtype=np.uint64) + np.uint64(self.chunk.first_row)
            ids = np.where(is_named, ids, combined_hashes(row_hashes(self.content()), places))
        return ids


def named_rows(chunk: Chunk, id_columns: tuple[str, ...]) -> tuple[Array, Bools]:
    """A hash of each row's id, and which rows have one."""
    ids, is_named = np.zeros(len(chunk.table), np.uint64), np.zeros(len(chunk.table), np.bool_)
    for column in (read_labels(chunk, name) for name in id_columns):
        ids = combined_hashes(ids, id_hashes(unguarded(column).fill_null("")))
        is_named |= is_filled(column)
    return ids, is_named


def distinct_ids(chunk: Chunk, id_columns: tuple[str, ...], rows: Bools) -> Array | None:
    """Some rows' ids. A row that has none gets one of its own."""
    if not id_columns:
        return None
    ids, is_named = (part[rows] for part in named_rows(chunk, id_columns))
    return np.where(is_named, ids, np.arange(len(ids), dtype=np.uint64))


def is_filled(column: pa.Array) -> Bools:
    return np.from_dlpack(column.is_valid().cast(pa.uint8())).view(np.bool_)


def read_filled(chunk: Chunk, name: str, role: str, known: Any = ()) -> pa.Array:
    """A column of labels that every row must have."""
    values = read_labels(chunk, name, [str(label) for label in known])
    if (row := first_true(pc.is_null(values))) is not None:
        raise InputError(
            f"Column {name!r} ({role}) is blank in {chunk.place(row)}. Fill it in; a word such "
            "as 'unknown' will do."
        )
    return values


def weights_in(chunk: Chunk, name: str, data: Input, kept: Any = slice(None)) -> Floats:
    """The likelihood ratios of the `kept` rows."""
    values = data.parse(Schema.numbers([name]), chunk).values[:, 0]
    is_bad = np.zeros(len(values), np.bool_)
    is_bad[kept] = ~(values[kept] >= 0)
    if is_bad.any():
        place = chunk.place(int(is_bad.argmax()))
        raise InputError(
            f"Column {name!r} (--weights) is blank or negative in {place}. Give each row's "
            "likelihood ratio, and not its logarithm."
        )
    return np.asarray(values[kept])


def numeric_targets(
    chunk: Chunk, names: Sequence[str], data: Input, layout: Layout | None
) -> tuple[Array, Bools]:
    """The values of the rows that have one for every target, and which rows those are."""
    learnt = (layout and layout.outcomes) or Schema.numbers(names)
    columns = (replace(one, name=name) for one, name in zip(learnt.columns, names, strict=True))
    values = data.parse(Schema(tuple(columns)), chunk).values
    is_whole = np.asarray(~np.isnan(values).any(axis=1))
    return values[is_whole], is_whole
