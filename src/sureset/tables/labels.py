"""Labels, ids and categories: text that stays as it was typed."""

import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sureset.errors import InputError
from sureset.features.cells import as_text, per_distinct, quoted, raw_bytes
from sureset.inputs.spellings import essence, match_labels
from sureset.tables.chunks import Chunk


def read_labels(chunk: Chunk, name: str, known: Sequence[str] = ()) -> pa.Array:
    """A column as strings, exactly as typed, and null only where it is blank.

    `known` are a model's classes. Another spelling of just one of them is taken for that class.
    """
    (column,) = chunk.find([name])
    labels = as_text(chunk.table[column], column)
    if _beyond_ascii(labels):
        labels = per_distinct(labels, _accents_alike)
    if not len(known):
        return labels

    def respelled(distinct: pa.Array) -> pa.Array:
        typed = distinct.to_pylist()
        pairs = zip(typed, match_labels(typed, known, f"column {column!r}"), strict=True)
        return pa.array([label if at < 0 else known[at] for label, at in pairs], pa.string())

    return per_distinct(labels, respelled)


def _beyond_ascii(text: pa.Array) -> bool:
    return bool(raw_bytes(text).min(initial=0) < 0)


def _composed(text: pa.Array) -> pa.Array:
    cells = [cell and unicodedata.normalize("NFC", cell) for cell in text.to_pylist()]
    return pa.array(cells, pa.string())


def _accents_alike(distinct: pa.Array) -> pa.Array:
    """Where é is stored both as one character and as two, which nobody can see, keep the one."""
    composed = _composed(distinct)
    return pc.if_else(pc.is_in(composed, distinct), composed, distinct)


def check_spellings(labels: pa.Array, chunk: Chunk, name: str, known: Sequence[str] = ()) -> None:
    """Refuse labels that look like one label typed in two ways, such as Good beside good."""
    tally = labels.drop_null().value_counts()
    counts = dict(zip(*(part.to_pylist() for part in tally.flatten()), strict=True))
    settled = set(known)
    usual: dict[str, str] = {}
    for label in (*known, *sorted(counts, key=counts.__getitem__, reverse=True)):
        first = usual.setdefault(essence(label), label)
        if first != label and label not in settled:
            more = f" and {counts[label] - 1:,} more" * (counts[label] > 1)
            other = "the model knows" if first in settled else "other rows have"
            raise InputError(
                f"Column {name!r} has {quoted(label)} in "
                f"{chunk.place(pc.index(labels, label).as_py())}{more}, but {other} "
                f"{quoted(first)}. Spell them alike, or make them plainly different."
            )
