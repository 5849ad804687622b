"""From a chunk of a table to what a model reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset.errors import InputError
from sureset.features.cells import first_true
from sureset.features.schema import Schema
from sureset.guard.model import Inspection
from sureset.inputs.arrays import Array, Bools, Ints
from sureset.inputs.columns import Columns
from sureset.inputs.hashing import combined_hashes, id_hashes, row_hashes
from sureset.tables.chunks import Chunk
from sureset.tables.labels import read_labels
from sureset.tables.layout import Input
from sureset.tables.writing import unguarded


@dataclass(frozen=True)
class Rows:
    """Some rows of a chunk, ready for a model. `X` is features, or another model's numbers."""

    chunk: Chunk
    kept: Ints
    X: Any
    strata: Any
    inspection: Inspection | None
    id_columns: tuple[str, ...]
    content: Any
    """The rows as numbers that don't depend on the other rows of the chunk, when called."""

    def __len__(self) -> int:
        return len(self.kept)

    def take(self, mask: Bools) -> Self:
        if mask.all():
            return self
        inspection = self.inspection and replace(
            self.inspection, reason_codes=self.inspection.reason_codes[mask]
        )
        return replace(
            self,
            kept=self.kept[mask],
            X=self.X.take(mask) if isinstance(self.X, Columns) else self.X[mask],
            strata=None if self.strata is None else self.strata.filter(pa.array(mask)),
            inspection=inspection,
        )

    @cached_property
    def ids(self) -> Array:
        """A lasting hash for each row: of its id, or else of its values and its place."""
        ids, is_named = named_rows(self.chunk, self.id_columns)
        if not is_named.all():
            places = np.arange(len(ids), dtype=np.uint64) + np.uint64(self.chunk.first_row)
            ids = np.where(is_named, ids, combined_hashes(row_hashes(self.content()), places))
        return ids[self.kept]


def named_rows(chunk: Chunk, id_columns: tuple[str, ...]) -> tuple[Array, Bools]:
    """A hash of each row's id, and which rows have one."""
    ids, is_named = np.zeros(len(chunk.table), np.uint64), np.zeros(len(chunk.table), np.bool_)
    for column in (read_labels(chunk, name) for name in id_columns):
        ids = combined_hashes(ids, id_hashes(unguarded(column).fill_null("")))
        is_named |= is_filled(column)
    return ids, is_named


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


def numeric_target(chunk: Chunk, name: str, data: Input) -> tuple[Array, Bools]:
    values = data.parse(Schema.numbers([name]), chunk).values[:, 0]
    return values[~np.isnan(values)], ~np.isnan(values)
