"""Telling from its cells whether a column holds numbers, dates or categories."""

import pyarrow as pa
import pyarrow.compute as pc

from sureset.errors import InputError
from sureset.features.cells import as_text, flat, per_distinct, quoted, without_missing
from sureset.features.dates import looks_like_date
from sureset.features.numbers import looks_numeric
from sureset.tables.chunks import Chunk
from sureset.tables.labels import neutral, spelling_clash

NUMBER, DATE, CATEGORY = "number", "date", "category"
BLANK = "blank"
"""A column without any value. Nothing can be learnt from it, so it is always read as missing."""
KINDS = (NUMBER, DATE, CATEGORY, BLANK)

# A scale such as 1, 2, 3, more has few figures, and its words are not rare.
_MOST_STEPS = 20
_RARE = 0.02
_MOST_CHECKED_CATEGORIES = 1_000


def is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def learn_kind(chunk: Chunk, name: str) -> str:
    """The kind of a column. A stray word among numbers or dates is an error, not a category."""
    cells = flat(chunk.table[name])
    if cells.is_null(nan_is_null=True).false_count == 0:
        return BLANK
    if is_number(cells.type) or is_date(cells.type):
        return NUMBER if is_number(cells.type) else DATE
    text = as_text(cells, name)
    tally = text.value_counts()
    tally = tally.filter(without_missing(tally.field("values")).is_valid())
    values, counts = tally.field("values"), tally.field("counts")
    if not len(values):
        return BLANK
    filled = pc.sum(counts).as_py()
    for kind, recognise in ((NUMBER, looks_numeric), (DATE, looks_like_date)):
        fits = recognise(values)
        others = pc.invert(fits)
        strays = pc.sum(counts.filter(others), min_count=0).as_py()
        if not strays:
            return kind
        is_scale = fits.true_count <= _MOST_STEPS and strays > max(1, _RARE * filled)
        if strays < filled / 2 and not is_scale:
            stray = values.filter(others)[0]
            raise InputError(
                f"Column {name!r} holds {kind}s, but has {quoted(stray)} in "
                f"{chunk.place(pc.index(text, stray).as_py())}"
                f"{f' and {strays - 1:,} more such cells' if strays > 1 else ''}. Correct that or "
                "leave it blank; if the column holds codes, name it with --categories."
            )
    is_checked = len(values) <= _MOST_CHECKED_CATEGORIES
    if is_checked and (clash := spelling_clash(per_distinct(text, neutral), chunk, name)):
        raise InputError(
            f"{clash} Spell them alike; if they do differ, name the column with --categories."
        )
    return CATEGORY
