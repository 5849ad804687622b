"""A column whose cells each list several labels."""

import ast
import re
from collections.abc import Container, Sequence

import numpy as np
import pyarrow as pa

from sureset.errors import InputError, listing, suggestion
from sureset.features.cells import flat, quoted
from sureset.inputs.arrays import Bools
from sureset.inputs.spellings import find_labels
from sureset.tables.chunks import Chunk
from sureset.tables.labels import read_labels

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
