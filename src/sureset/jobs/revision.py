"""Changing answers once the whole batch is known, as when its class mix lapses a certificate.

The answers wait in a temporary file until then, so the model runs only once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa

from sureset._base.errors import warn
from sureset._base.inputs import Array, Ints
from sureset.certification.outcomes import DecisionCounts
from sureset.certification.policy import Policy
from sureset.certification.standing import CertificateStanding, certificate_standing
from sureset.jobs.summary import Summary

PRIVATE = "\0"
"""Starts the name of a column that is only for revising, and is not written."""
STRATUM = f"{PRIVATE}stratum"
Revision = Callable[[pa.RecordBatch], dict[str, pa.Array]]
"""Gives the columns to replace."""
_HELD_IN_MEMORY = 32 << 20


class Waiting:
    """Tables, kept in order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._tables = file, 0

    def write(self, table: pa.Table) -> None:
        with pa.ipc.new_stream(self._file, table.schema) as stream:
            stream.write_table(table)
        self._tables += 1

    def revised(self, revision: Revision | None) -> Iterator[pa.Table]:
        self._file.seek(0)
        for _ in range(self._tables):
            table = pa.ipc.open_stream(self._file).read_all()
            if revision and len(table):
                table = pa.Table.from_batches(
                    [_replaced(batch, revision(batch)) for batch in table.to_batches()]
                )
            names = enumerate(table.column_names)
            yield table.select([at for at, name in names if not name.startswith(PRIVATE)])


@contextmanager
def waiting() -> Iterator[Waiting]:
    with SpooledTemporaryFile(_HELD_IN_MEMORY) as file:
        yield Waiting(file)


def _replaced(batch: pa.RecordBatch, columns: dict[str, pa.Array]) -> pa.RecordBatch:
    for name, column in columns.items():
        batch = batch.set_column(batch.schema.get_field_index(name), name, column)
    return batch


def values_of(column: Any) -> Array:
    """A column of numbers, with NaN for a blank, or of choices, as codes with -1 for a blank."""
    if pa.types.is_dictionary(column.type):
        return np.from_dlpack(column.indices.fill_null(-1)).astype(np.int64)
    return np.from_dlpack(column.fill_null(np.nan) if column.null_count else column)


def judged(
    policy: Policy, mix: Ints, counts: DecisionCounts, allow_drift: bool, opening: str = ""
) -> tuple[CertificateStanding, DecisionCounts, Summary]:
    """A rule's standing in a batch, the decisions that are left, and what there is to say."""
    standing = certificate_standing(policy, mix)
    if standing.applies:
        return standing, counts, Summary()
    notice = opening + standing.notice(allow_drift)
    warn(notice)
    left = counts if allow_drift else counts.withheld(standing.lapsed, standing.reason)
    return standing, left, Summary([notice, *standing.blocks()[1:]], alerts=[notice])
