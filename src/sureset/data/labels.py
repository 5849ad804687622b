"""Labels and ids: text that stays as it was typed, and the lasting key by which a row is known."""

import ast
import re
import unicodedata
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.hashing import combined_hashes, id_hashes, row_hashes
from sureset._base.inputs import Array, Bools, require_same_length
from sureset._base.labels import essence, filled_column, find_labels, match_labels
from sureset.data.formats.chunks import Chunk
from sureset.data.formats.writing import unguarded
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
        if pa.types.is_list(cells.type) and pa.types.is_float64(cells.type.value_type):
            require(
                not pc.greater(pc.abs(cells.flatten()), 2.0**53).true_count,
                f"Column {name!r} lists numbers that are too long to keep every digit. Put each "
                "label in quotes.",
            )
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

    def with_others(self, labels: Sequence[str]) -> tuple[pa.Array, Bools] | None:
        """The labelled rows' lists and which rows those are, if any has a label beyond these."""
        typed = self.labels(labels)
        if min(places := find_labels(typed, labels, loosely=True), default=0) >= 0:
            return None
        whole = set(labels)
        meant = {
            text: labels[at] if at >= 0 else text for text, at in zip(typed, places, strict=True)
        }
        lists = [[meant[label] for label in _split(cell, whole)] for cell in self._cells]
        return pa.array(lists).take(self._codes[self._codes >= 0]), self._codes >= 0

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


def id_keys(columns: Sequence[pa.Array], rows: int) -> tuple[Array, Bools]:
    """A hash of each row's id, which may span several columns of text, and which rows have one."""
    keys, is_named = np.zeros(rows, np.uint64), np.zeros(rows, np.bool_)
    for column in columns:
        require_same_length(rows, "the batch", row_ids=column)
        keys = combined_hashes(keys, id_hashes(unguarded(column).fill_null("")))
        is_named |= np.from_dlpack(column.is_valid().cast(pa.uint8())).view(np.bool_)
    return keys, is_named


def row_keys(
    columns: Sequence[pa.Array], rows: int, content: Callable[[], Array], first_row: int = 0
) -> Array:
    """A hash of each row's id, or else of its values and its place in the table."""
    keys, is_named = id_keys(columns, rows)
    if is_named.all():
        return keys
    places = np.arange(rows, dtype=np.uint64) + np.uint64(first_row)
    return np.where(is_named, keys, combined_hashes(row_hashes(content()), places))


def id_columns(row_ids: object, X: Any = None, names: Sequence[str] = ()) -> list[pa.Array]:
    """Ids from Python as a file would spell them, so that a row has one key either way.

    Without `row_ids`, they are the columns of `X` that have these `names`, if it has them all.
    """
    if row_ids is not None:
        given = list(row_ids) if isinstance(row_ids, range) else row_ids
        return [as_text(filled_column(given, "row_ids"), "row_ids")]
    if not names or not set(names) <= set(getattr(X, "column_names", getattr(X, "columns", ()))):
        return []
    return [as_text(pa.array(X[name]), name) for name in names]
