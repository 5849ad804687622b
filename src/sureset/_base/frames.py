"""A result's columns, of which pandas and Arrow are two views."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from sureset._base.inputs import Array, Bools, Ints
from sureset._base.labels import Label, label_array

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False)
class Choices:
    """`values[code]` for each row, and a blank where the code is -1."""

    codes: Ints
    values: Sequence[Label]

    @classmethod
    def of(cls, texts: Array) -> "Choices":
        """Texts or None. Unlike an array, they stay text in a chunk that has nothing but None."""
        is_text = np.not_equal(texts, np.array(None))
        return cls(np.where(is_text, is_text.cumsum() - 1, -1), texts[is_text].tolist() or [""])

    def to_numpy(self) -> Array:
        if not np.count_nonzero(self.codes < 0):
            return label_array(tuple(self.values))[self.codes]
        if len(self.codes) < len(self.values):  # a wide table has very many reasons
            cells = (self.values[code] if code >= 0 else None for code in self.codes.tolist())
            return np.fromiter(cells, object, len(self.codes))
        return np.array([*self.values, None], object)[self.codes]

    def to_arrow(self) -> "pa.Array":
        import pyarrow as pa

        is_uniform = len(set(map(type, self.values))) == 1
        dictionary = pa.array(list(self.values if is_uniform else map(str, self.values)))
        indices = pa.array(self.codes.astype(np.int32), mask=self.codes < 0)
        return pa.DictionaryArray.from_arrays(indices, dictionary)


@dataclass(frozen=True, eq=False)
class Lists:
    """Several labels to a row: the `items` from each of `starts` up to the next."""

    items: Choices
    starts: Ints
    blank: Bools | None = None

    def __iter__(self) -> Iterator[tuple[Label, ...]]:
        labels = [*map(self.items.values.__getitem__, self.items.codes.tolist())]
        return (tuple(labels[start:stop]) for start, stop in pairwise(self.starts.tolist()))

    def to_numpy(self) -> Array:
        rows = np.fromiter(self, object, len(self.starts) - 1)
        if self.blank is not None:
            rows[self.blank] = None
        return rows

    def to_arrow(self) -> "pa.Array":
        import pyarrow as pa

        mask = None if self.blank is None else pa.array(self.blank)
        ends = pa.array(self.starts.astype(np.int32))
        return pa.ListArray.from_arrays(ends, self.items.to_arrow(), mask=mask)


FrameColumn = Array | Choices | Lists
"""In an array of floats, NaN is a blank."""
Frame = dict[str, FrameColumn]


def to_numpy(frame: Mapping[str, FrameColumn]) -> dict[str, Array]:
    return {
        name: column.to_numpy() if isinstance(column, Choices | Lists) else column
        for name, column in frame.items()
    }


def to_arrow(frame: Mapping[str, FrameColumn]) -> dict[str, "pa.Array"]:
    """No Python object is made for any row."""
    import pyarrow as pa

    return {
        name: column.to_arrow()
        if isinstance(column, Choices | Lists)
        else pa.array(column, mask=np.isnan(column) if column.dtype.kind == "f" else None)
        for name, column in frame.items()
    }
