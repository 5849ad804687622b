"""Columns that were probably not meant as features."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset.features.cells import flat, matches, quoted

_FEWEST_ROWS = 20
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|no|nr|number)\W*$|^id[\W_]|^unnamed: 0$|^column 1$)"
    r"|[a-z]I[dD]$"
)
_WITH_UNIT = r"[-+]?\d[\d.,]* ?[^\d\s.,-][^\d\s]{0,5}|[A-Z]{3} [-+]?\d[\d.,]*"


def identifier_columns(typed: pa.Table) -> dict[str, str]:
    """The columns of a typed table that name a row and do not describe it, each with why.

    A reason completes the sentence "The column ...".

    >>> identifier_columns(pa.table({"row": np.arange(30.0), "age": np.arange(30.0) % 7}))
    {'row': 'counts the rows'}
    """
    reasons = {}
    for name, column in zip(typed.column_names, typed.columns, strict=True):
        values = flat(column).drop_null()
        if len(values) >= _FEWEST_ROWS:
            is_text = pa.types.is_string(values.type)
            reasons[name] = _text_reason(values) if is_text else _number_reason(name, values)
    return {name: reason for name, reason in reasons.items() if reason}


def _number_reason(name: str, column: pa.Array) -> str:
    values = np.asarray(column)
    if (values != np.floor(values)).any():
        return ""
    distinct = np.unique(values)
    is_named = bool(_ID_NAME.search(name))
    # Years and daily dates also go up by one, but they do not start at 0 or 1.
    is_run = len(distinct) == len(values) and distinct[-1] - distinct[0] < 1.1 * len(values)
    in_order = bool((np.diff(values) > 0).all())
    if is_run and (is_named or (in_order and distinct[0] in (0, 1))):
        return "counts the rows"
    if is_named and len(distinct) > 0.95 * len(values):
        return "is named like an id, and has a different whole number in nearly every row"
    return ""


def _text_reason(values: pa.Array) -> str:
    distinct = values.unique()
    if len(distinct) < _FEWEST_ROWS:
        return ""
    example = quoted(distinct[0])
    if matches(distinct, _WITH_UNIT).true_count == len(distinct) and _one_unit(distinct):
        return f"holds numbers with a unit, such as {example}, which are read only without it"
    words = pc.mean(pc.count_substring(values, " ")).as_py() + 1
    if words >= 4 and len(distinct) > 0.5 * len(values):
        return f"holds free text, such as {example}"
    if len(distinct) > 0.9 * len(values):
        return f"has a different value in nearly every row, such as {example}"
    return ""


def _one_unit(distinct: pa.Array) -> bool:
    return len(pc.replace_substring_regex(distinct, r"[-+\d., ]", "").unique()) == 1
