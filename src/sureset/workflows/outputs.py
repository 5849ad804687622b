"""Results as Arrow columns, without a Python object for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sureset.certification.decisions import Decisions
from sureset.inputs.arrays import Array, Bools, Ints
from sureset.workflows.rows import Rows
from sureset.workflows.tasks.task import Task


def numbers(values: Array) -> pa.Array:
    """NaN becomes a blank."""
    return pa.array(values, mask=np.isnan(values))


def chosen(codes: Ints, values: Sequence[Any]) -> pa.Array:
    """`values[code]` for each row, and a blank where the code is negative."""
    is_uniform = len(set(map(type, values))) == 1
    dictionary = pa.array(list(values) if is_uniform else list(map(str, values)))
    indices = pa.array(codes.astype(np.int32), mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, dictionary)


def lists(
    columns: Ints, starts: Ints, values: Sequence[Any], blank: Bools | None = None
) -> pa.Array:
    mask = None if blank is None else numbers(blank.view(np.uint8)).cast(pa.bool_())
    ends, items = numbers(starts.astype(np.int32)), chosen(columns, values)
    return pa.ListArray.from_arrays(ends, items, mask=mask)


def audited(decisions: Decisions, rows: Rows, task: Task) -> Decisions:
    share = task.request.audit
    return decisions if share is None else decisions.audited(share, task.audit_draws(rows))


def decision_columns(decisions: Decisions) -> dict[str, pa.Array]:
    accepted = np.where(decisions.accepted, decisions.top_columns, -1)
    return {
        "decision": chosen(accepted, decisions.classes.tolist()),
        "reason": chosen(decisions.reason_codes, decisions.reasons),
    }
