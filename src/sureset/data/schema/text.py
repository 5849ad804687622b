"""Prose as hashed n-grams of words and of characters, so that a model holds no one's words."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from sureset._base.hashing import mix
from sureset._base.inputs import Bools, Floats32, Ints, Ints32, require_array, require_within
from sureset._base.parallel import kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BUCKETS = 2**20
MOST_CHARACTERS = 4_000
_SHORTEST, _LONGEST = 2, 5
_GRAMS_PER_CHARACTER = _LONGEST - _SHORTEST + 3
_SPACE = np.uint32(ord(" "))
_PUNCTUATION = re.compile(r"([!-/:-@\[-`{-~])")
_ROWS_AT_ONCE = 2_048
_LEAST_WEIGHT = 0.02


@dataclass(frozen=True, eq=False)
class Prose:
    """A column of texts. Row r has the code points from `starts[r]` to `ends[r]` of `letters`.

    >>> len(Prose.of(["Where is my card?", None]))
    2
    """

    letters: NDArray[np.uint32]
    starts: Ints
    ends: Ints
    vectors: Floats32 | None = None
    """A line for each row, where an encoder has read them."""

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> Self:
        """Fold case and accents' spellings, and leave one space around each word or mark."""
        plain = [_plain(text or "") for text in texts]
        letters = np.frombuffer("".join(plain).encode("utf-32-le", "replace"), np.uint32)
        bounds = np.cumsum([0, *map(len, plain)], dtype=np.int64)
        return cls(letters, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Ints | slice) -> Self:
        vectors = None if self.vectors is None else self.vectors[rows]
        return replace(self, starts=self.starts[rows], ends=self.ends[rows], vectors=vectors)

    def grams(self, salt: int) -> tuple[Ints32, Ints32]:
        """The buckets of each row's distinct n-grams, end to end, and where each row's begin."""
        most = int((self.ends - self.starts).sum()) * _GRAMS_PER_CHARACTER
        buckets, bounds = np.empty(most, np.int32), np.zeros(len(self) + 1, np.int32)
        is_seen = np.zeros(BUCKETS, np.bool_)
        _hash_grams(self.letters, self.starts, self.ends, salt, is_seen, buckets, bounds)
        return buckets[: bounds[-1]], bounds


def _plain(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text[:MOST_CHARACTERS]).casefold()
    words = " ".join(_PUNCTUATION.split(folded)).split()
    return f" {' '.join(words)} " if words else ""


@kernel
def _hash_grams(
    letters: NDArray[np.uint32],
    starts: Ints,
    ends: Ints,
    salt: int,
    is_seen: Bools,
    buckets: Ints32,
    bounds: Ints32,
) -> None:
    """From each place: the runs of two to five characters, and at a space, one word and two."""
    filled = 0
    for row in range(len(starts)):
        for first in range(starts[row], ends[row]):
            state, spaces = np.uint64(salt), 0
            starts_word = letters[first] == _SPACE
            for at in range(first, ends[row]):
                state, length = mix(state, letters[at]), at - first + 1
                is_space = letters[at] == _SPACE
                spaces += is_space
                if length > _LONGEST and not starts_word:
                    break
                if length >= _SHORTEST and (length <= _LONGEST or is_space):
                    bucket = state % np.uint64(BUCKETS)
                    if not is_seen[bucket]:
                        is_seen[bucket], buckets[filled] = True, bucket
                        filled += 1
                if spaces == 3:
                    break
        for at in range(bounds[row], filled):
            is_seen[buckets[at]] = False
        bounds[row + 1] = filled


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The buckets that several training rows fell in, and how much each counts."""

    buckets: Ints32
    weights: Floats32

    def __post_init__(self) -> None:
        require_array(self.buckets, "buckets", np.int32, (None,))
        require_array(self.weights, "weights", np.float32, self.buckets.shape)
        require_within(self.buckets, "buckets", 0, BUCKETS - 1)
        require_within(self.weights, "weights", _LEAST_WEIGHT / 2, 100)

    @classmethod
    def learn(cls, columns: Sequence[Prose], most: int) -> Self:
        """Keep the `most` commonest buckets that two or more rows have. Rare ones count more."""
        rows, counts = len(columns[0]), np.zeros(BUCKETS, np.int64)
        for salt, column in enumerate(columns):
            for first in range(0, rows, _ROWS_AT_ONCE):
                part = column.take(slice(first, first + _ROWS_AT_ONCE))
                np.add.at(counts, part.grams(salt)[0], 1)
        shared = np.flatnonzero(counts > 1)
        kept = shared[np.argsort(-counts[shared], kind="stable")[:most]]
        weights = 1 + np.log(np.maximum((rows + 1) / (counts[kept] + 1), 1))
        return cls(kept.astype(np.int32), weights.astype(np.float32))

    def for_classes(self, columns: Sequence[Prose], classes: "csr_array") -> Self:
        """Weight each bucket by how far the classes of its rows are from those of all rows.

        `classes` is rows by classes, of 0 and 1. The weight is the root of the Kullback-Leibler
        divergence, with three average rows added to each bucket's.
        """
        usual = (classes.sum(axis=0)[:, None] + 0.01) / classes.shape[0]
        shares = (classes.T @ self.matrix(columns).sign()).toarray() + 3 * usual
        shares /= shares.sum(axis=0)
        divergence = (shares * np.log(shares * usual.sum() / usual)).sum(axis=0)
        weights = np.sqrt(np.maximum(divergence, _LEAST_WEIGHT**2))
        return replace(self, weights=weights.astype(np.float32))

    def __len__(self) -> int:
        return len(self.buckets)

    def matrix(self, columns: Sequence[Prose]) -> "csr_array":
        """Rows by buckets: the weight of each n-gram present, scaled to length 1 in each column."""
        first, *others = (self._weighted(column, salt) for salt, column in enumerate(columns))
        for other in others:
            first = first.sorted_indices() + other.sorted_indices()
        return first

    def _weighted(self, column: Prose, salt: int) -> "csr_array":
        from scipy.sparse import csr_array

        buckets, all_bounds = column.grams(salt)
        positions = self._positions[buckets]
        is_known = positions >= 0
        bounds = np.append(np.int32(0), np.cumsum(is_known, dtype=np.int32))[all_bounds]
        positions = positions[is_known]
        shape = (len(column), len(self))
        matrix = csr_array((self.weights[positions], positions, bounds), shape=shape)
        # Unknown n-grams add to the length, so that a text in another language says little.
        squares = matrix @ self.weights + np.diff(all_bounds - bounds) * self._usual_square
        matrix.data /= np.sqrt(squares).repeat(np.diff(bounds))
        return matrix

    @cached_property
    def _usual_square(self) -> float:
        return float(np.square(self.weights).sum() / max(len(self), 1))

    @cached_property
    def _positions(self) -> Ints32:
        positions = np.full(BUCKETS, -1, np.int32)
        positions[self.buckets] = np.arange(len(self))
        return positions
