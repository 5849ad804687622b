"""Labels, ids and categories: text that stays as it was typed."""

import ast
import re
import unicodedata
from collections.abc import Container, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import InputError, listing, suggestion
from sureset._base.inputs import Bools
from sureset._base.labels import essence, find_labels, match_labels
from sureset.data.formats.chunks import Chunk
from sureset.data.schema.cells import as_text, flat, per_distinct, quoted, raw_bytes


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
            more = f" and {counts[label] - 1:,} more" if counts[label] > 1 else ""
            other = "the model knows" if first in settled else "other rows have"
            raise InputError(
                f"Column {name!r} has {quoted(label)} in "
                f"{chunk.place(pc.index(labels, label).as_py())}{more}, but {other} "
                f"{quoted(first)}. Spell them alike, or make them plainly different."
            )


_SEPARATORS = re.compile(r"[,;|\n]")


class LabelLists:
    """Reads "a, b", "a; b", "a|b" and ["a", "b"]. A blank is unlabelled, and [] has no labels."""

    def __init__(self, chunk: Chunk, name: str) -> None:
        self._chunk, self._name = chunk, name
        cells = flat(chunk.table[chunk.find([name])[0]])
        if pa.types.is_nested(cells.type):
            cells = pa.array(
                [row if row is None else repr(row) for row in cells.to_pylist()], pa.string()
            )
        else:
            cells = read_labels(chunk, name)
        encoded = cells.dictionary_encode()
        self._cells, self._codes = (
            encoded.dictionary.to_pylist(),
            encoded.indices.fill_null(-1).to_numpy(),
        )

    def labels(self, columns: Sequence[str]) -> list[str]:
        """Every label that some row has."""
        whole = set(columns)
        return sorted({label for cell in self._cells for label in _split(cell, whole)})

    def matrix(self, labels: Sequence[str]) -> tuple[Bools, Bools]:
        """Labelled rows by labels, and which rows are labelled."""
        typed, whole = self.labels(labels), set(labels)
        places = dict(zip(typed, find_labels(typed, labels, loosely=True), strict=True))
        distinct = np.zeros((len(self._cells), len(labels)), np.bool_)
        for code, cell in enumerate(self._cells):
            for label in _split(cell, whole):
                if (at := places[label]) < 0:
                    raise InputError(
                        f"Column {self._name!r} has the label {quoted(label)} in "
                        f"{self._chunk.place(int(np.argmax(self._codes == code)))}, but the labels "
                        f"are {listing(labels)}.{suggestion(label, labels)} Separate labels with "
                        "commas, and write [] for none."
                    )
                distinct[code, at] = True
        return distinct[self._codes[self._codes >= 0]], self._codes >= 0


def _split(cell: str, whole: Container[str]) -> list[str]:
    """
    >>> _split("a, b|c", ()), _split("['a, b', 3]", ()), _split("[]", ())
    (['a', 'b', 'c'], ['a, b', '3'], [])
    """
    if cell in whole:
        return [cell]
    if cell[0] + cell[-1] in ("[]", "()", "{}"):
        try:
            return [str(label) for label in ast.literal_eval(f"[{cell[1:-1]}]")]
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            cell = cell[1:-1]
    return [label.strip() for label in _SEPARATORS.split(cell) if label.strip()]
