"""From a chunk of a table to what a model reads."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset.errors import InputError
from sureset.features.cells import first_true
from sureset.features.schema import Schema
from sureset.guard.model import Inspection
from sureset.inputs.arrays import Array, Bools
from sureset.inputs.hashing import combined_hashes, id_hashes, row_hashes
from sureset.inputs.spellings import folded
from sureset.tables.chunks import Chunk
from sureset.tables.labels import read_labels
from sureset.tables.layout import Input
from sureset.tables.writing import unguarded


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


def numeric_target(
    chunk: Chunk, name: str, data: Input, learnt: Schema | None = None
) -> tuple[Array, Bools]:
    """The numbers of the rows that have one, and which rows those are. `learnt` is from the fit."""
    columns = learnt.columns if learnt else Schema.numbers([name]).columns
    column = next((one for one in columns if folded(one.name) == folded(name)), columns[0])
    values = data.parse(Schema((replace(column, name=name),)), chunk).values[:, 0]
    return values[~np.isnan(values)], ~np.isnan(values)
