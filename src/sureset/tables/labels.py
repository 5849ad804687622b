"""Labels, ids and categories: text that stays as it was typed."""

import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sureset.errors import InputError
from sureset.features.cells import as_text, matches, per_distinct, quoted, raw_bytes
from sureset.tables.chunks import Chunk


def read_labels(chunk: Chunk, name: str, known: Sequence[str] = ()) -> pa.Array:
    """A column as strings, exactly as typed, and null only where it is blank.

    `known` are a model's classes. A label that differs from one only as programs differ in
    saving it (TRUE and true, 1.0 and 1) is given that class's spelling.
    """
    (column,) = chunk.find([name])
    labels = as_text(chunk.table[column], column)
    if _beyond_ascii(labels):
        labels = per_distinct(labels, _accents_alike)
    if not len(known):
        return labels
    classes = pa.array(known, pa.string())

    def respelled(distinct: pa.Array) -> pa.Array:
        alike = classes.take(pc.index_in(neutral(distinct), neutral(classes)))
        return pc.if_else(pc.is_in(distinct, classes), distinct, pc.coalesce(alike, distinct))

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


def neutral(text: pa.Array) -> pa.Array:
    """One spelling for values that differ only by the program that saved them.

    >>> neutral(pa.array(["TRUE", "False", "2.0", "2,00", "007", "1.000", "Yes"])).to_pylist()
    ['true', 'false', '2', '2', '007', '1.000', 'Yes']
    """
    if _beyond_ascii(text):
        text = pc.replace_substring(_composed(text), "\u00a0", " ")
    text = pc.if_else(matches(text, "(?i:true|false)"), pc.ascii_lower(text), text)
    return pc.replace_substring_regex(text, r"^(-?\d+)[.,]00?$", r"\1")


def check_spellings(labels: pa.Array, chunk: Chunk, name: str, known: Sequence[str] = ()) -> None:
    """Refuse labels that look like one label typed in two ways, such as Good beside good."""
    if clash := spelling_clash(labels, chunk, name, known):
        raise InputError(f"{clash} Spell them alike, or make them plainly different.")


def spelling_clash(labels: pa.Array, chunk: Chunk, name: str, known: Sequence[str] = ()) -> str:
    """A sentence on the first such pair, which points at the rarer spelling, or nothing."""
    counts = labels.drop_null().value_counts()
    by_count = counts.field("values").take(
        pc.array_sort_indices(counts.field("counts"), "descending")
    )
    values, settled = [*known, *by_count.to_pylist()], set(known)
    usual: dict[str, str] = {}
    for value, plain in zip(
        values, neutral(pa.array(values, pa.string())).to_pylist(), strict=True
    ):
        first = usual.setdefault(_essence(plain), value)
        if first != value and value not in settled:
            place = chunk.place(pc.index(labels, value).as_py())
            other = "the model knows" if first in settled else "other rows have"
            return f"Column {name!r} has {quoted(value)} in {place}, but {other} {quoted(first)}."
    return ""


def _essence(label: str) -> str:
    """A label without case, extra spaces or a final stop. A lone letter keeps its case."""
    words = " ".join(unicodedata.normalize("NFKC", label).split()).removesuffix(".")
    return words.casefold() if len(words) > 1 else words or label
