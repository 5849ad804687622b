"""Outcomes that came later, in a table of their own, and are matched to rows by id."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from sureset._base.errors import InputError, listing, require
from sureset._base.inputs import Array, Bools
from sureset.data.formats.chunks import Chunk
from sureset.data.layout import Input, find_columns
from sureset.jobs.rows import named_rows
from sureset.jobs.tasks.task import Task
from sureset.monitoring.memory import is_repeated


class LateOutcomes:
    """The table is held in memory, as a hash of each id and its outcome."""

    def __init__(
        self, task: Task, rows: Input, path: Path, ids: tuple[str, ...], target: str
    ) -> None:
        """Of how the `rows` are written, only the decimal mark is taken to hold here too."""
        require(ids, "--outcomes are matched to rows by id. Name the id column with --id.")
        table = Input(path, decimal=rows.decimal)
        source = table.open()
        self._ids, own_ids = ids, find_columns(source, ids, "--id")
        target = ",".join(find_columns(source, [target], "--target"))
        chunk = source.read()
        self._y, has_outcome = task.outcomes(chunk, target, table)
        hashes, is_named = named_rows(chunk, own_ids)
        _require_distinct(chunk, own_ids, hashes, has_outcome & is_named)
        self._order = np.argsort(hashes[has_outcome])
        self._hashes = hashes[has_outcome][self._order]

    def of(self, chunk: Chunk) -> tuple[Array | pa.Array, Bools]:
        """The outcomes of the chunk's rows that have one, and which rows those are."""
        hashes, is_named = named_rows(chunk, self._ids)
        places = np.searchsorted(self._hashes, hashes)
        has_outcome = is_named & (places < np.searchsorted(self._hashes, hashes, "right"))
        _require_distinct(chunk, self._ids, hashes, has_outcome)
        rows = self._order[places[has_outcome]]
        return self._y.take(rows) if isinstance(self._y, pa.Array) else self._y[rows], has_outcome


def spelled_id(chunk: Chunk, ids: tuple[str, ...], row: int) -> str:
    return f"{listing(str(chunk.table[name][row]) for name in ids)}, in {chunk.place(row)},"


def _require_distinct(chunk: Chunk, ids: tuple[str, ...], hashes: Array, among: Bools) -> None:
    if len(twice := np.flatnonzero(among)[is_repeated(hashes[among])]):
        raise InputError(
            f"The id {spelled_id(chunk, ids, int(twice[0]))} is there more than once, so outcomes "
            "can't be matched to rows. Remove the repeats, or name a second id column with --id."
        )
