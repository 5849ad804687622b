"""Results as Arrow columns, without a Python object for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sureset._base.inputs import Array, Bools, Ints
from sureset.certification.decisions import Decisions
from sureset.certification.tasks.classes import Classes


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


def decision_columns(decisions: Decisions, errors: Any = np.nan) -> dict[str, pa.Array]:
    """`errors` are the estimates for the rows that are not accepted."""
    accepted = decisions.accepted
    if decisions.is_value:
        decided = numbers(np.where(accepted, np.asarray(decisions.centre), np.nan))
    else:
        decided = chosen(np.where(accepted, decisions.top_columns, -1), decisions.classes.tolist())
    confidence = decisions.confidence
    if isinstance(decisions.policy.proposer, Classes):  # float32 made the later digits up
        confidence = np.where(confidence < 0.9999, confidence.round(6), confidence.round(15))
    return {
        "error": numbers(np.where(accepted, decisions.error, errors)),
        "decision": decided,
        "reason": chosen(decisions.reason_codes, decisions.reasons),
        "confidence": numbers(confidence),
    }
