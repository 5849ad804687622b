"""Whole-column operations on cells as text."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sureset._base.errors import InputError
from sureset._base.labels import PADDING as PADDING

_MISSING = (
    *("na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)", "none", "nil"),
    *("missing", "?", ".", "-", "--", "---", "\u2013", "\u2014", "\\n"),
    *("#n/a", "#na", "#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?"),
    *("#spill!", "#calc!", "#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#error!"),
)


def is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind))


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def is_text(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def flat(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def raw_bytes(text: pa.Array) -> NDArray[np.int8]:
    """All the cells' bytes in a row, negative beyond ASCII: a quick way to rule work out."""
    if not len(text):
        return np.empty(0, np.int8)
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, text.offset * 4)
    return np.frombuffer(data or b"", np.int8)[bounds[0] : bounds[-1]]


def blanked(values: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, pa.scalar(None, values.type), values)


def trimmed(text: pa.Array) -> pa.Array:
    """Cells without their padding, and null where nothing is left."""
    if raw_bytes(text).min(initial=127) <= ord(" "):
        text = pc.utf8_trim(text, PADDING)
    lengths = pc.binary_length(text)
    return blanked(text, pc.equal(lengths, 0)) if pc.min(lengths).as_py() == 0 else text


def as_text(column: pa.Array | pa.ChunkedArray, name: str) -> pa.Array:
    """A column of any plain type as the text that a CSV file would hold."""
    values = flat(column)
    try:
        text = values.cast(pa.string())
    except pa.ArrowException as error:
        raise InputError(
            f"Column {name!r} holds {values.type}, which is not a number, a date or text. "
            "Convert it, or leave it out."
        ) from error
    if pa.types.is_floating(values.type):
        # Whole numbers are spelled as integers: a blank is enough to turn ids into floats.
        values = values.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
        integers = pc.if_else(whole, values, 0.0).cast(pa.int64(), safe=False)
        return blanked(pc.if_else(whole, integers.cast(pa.string()), text), pc.is_nan(values))
    if pa.types.is_timestamp(values.type):
        return without_midnight(pc.replace_substring_regex(text, r"\.0+($|[Z+-])", r"\1"))
    return trimmed(text)


def without_midnight(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")


def without_missing(text: pa.Array) -> pa.Array:
    """Null for the usual spellings of a missing number or date."""
    return blanked(text, pc.is_in(pc.ascii_lower(text), pa.array(_MISSING)))


def per_distinct(text: pa.Array, work: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `work` once to each distinct value."""
    encoded = text.dictionary_encode()
    return work(encoded.dictionary).take(encoded.indices)


def matches(text: pa.Array, pattern: str) -> pa.Array:
    """Whether each whole cell fits the pattern; false for a blank."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False)


def first_true(mask: pa.Array) -> int | None:
    return int(pc.index(mask, True).as_py()) if pc.any(mask).as_py() else None


def quoted(cell: object) -> str:
    """A cell for a message, cut short if it is long."""
    text = str(cell)
    return repr(text if len(text) <= 60 else text[:57] + "...")
