"""Prose as hashed n-grams of words and of characters, which a model holds in place of the text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from sureset._base.hashing import mix
from sureset._base.inputs import Floats32, Ints, Ints32, require_array, require_within
from sureset._base.parallel import inlined, kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_CHARACTERS = 4_000
_SHORTEST, _LONGEST = 2, 5
_LONGEST_IN_WORD, _STEM, _PAIRED_STEMS = 4, 4, 10
# The kinds of n-gram that go by word. A bucket's last two bits say which, and so how it counts.
_LETTERS, _WORD, _NEIGHBOURS, _PAIR = range(4)
_KIND_WEIGHTS = np.array([1, 2, 1.5, 1])
_RUN_BUCKETS, _WORD_BUCKETS = 2**20, 2**22
_GRAMS_PER_CHARACTER = max(_LONGEST - _SHORTEST + 3, _LONGEST_IN_WORD + 1 + _PAIRED_STEMS // 2)
_SPACE = np.uint32(ord(" "))
_PUNCTUATION = re.compile(r"([!-/:-@\[-`{-~])")
_IS_MARK = np.array([bool(_PUNCTUATION.match(chr(code))) for code in range(128)])
# In plain text: seven digits or more, even in groups, and the name in an email address.
_PRIVATE = re.compile(r"\d(?:[ ().-]{0,5}\d){6,}| \S++(?: [._+-] \S++){0,5}(?= @ \S+ [.-] \S)")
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
        return cls._of_plain([_plain(text or "") for text in texts])

    @classmethod
    def _of_plain(cls, plain: list[str]) -> Self:
        letters = np.frombuffer("".join(plain).encode("utf-32-le", "replace"), np.uint32)
        bounds = np.cumsum([0, *map(len, plain)], dtype=np.int64)
        return cls(letters, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Ints | slice) -> Self:
        vectors = None if self.vectors is None else self.vectors[rows]
        return replace(self, starts=self.starts[rows], ends=self.ends[rows], vectors=vectors)

    def extended(self, texts: Iterable[str]) -> "Prose":
        """These texts, and then some more."""
        more, used = Prose.of(texts), len(self.letters)
        return Prose(
            np.append(self.letters, more.letters),
            np.append(self.starts, more.starts + used),
            np.append(self.ends, more.ends + used),
        )

    def without_private(self) -> Self:
        """Hashing does not hide a card's number: its runs of digits overlap, and so spell it."""
        rows = (self.letters[start:end] for start, end in zip(self.starts, self.ends, strict=True))
        texts = (_PRIVATE.sub(" ", row.tobytes().decode("utf-32-le")) for row in rows)
        return self._of_plain([_spaced(text) for text in texts])

    def grams(self, salt: int, by_word: bool = False) -> tuple[Ints32, Ints32]:
        """The buckets of each row's distinct n-grams, end to end, and where each row's begin."""
        most = int((self.ends - self.starts).sum()) * _GRAMS_PER_CHARACTER
        buckets, bounds = np.empty(most, np.int32), np.zeros(len(self) + 1, np.int32)
        seen = np.zeros(_bucket_count(by_word) // 8, np.uint8)
        hash_rows = _hash_words if by_word else _hash_runs
        hash_rows(self.letters, self.starts, self.ends, salt, seen, buckets, bounds)
        return buckets[: bounds[-1]], bounds


def _bucket_count(by_word: bool) -> int:
    return _WORD_BUCKETS if by_word else _RUN_BUCKETS


def _plain(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text[:MOST_CHARACTERS]).casefold()
    return _spaced(" ".join(_PUNCTUATION.split(folded)))


def _spaced(text: str) -> str:
    words = text.split()
    return f" {' '.join(words)} " if words else ""


@inlined
def _with_bucket(bucket: np.uint64, seen: NDArray[np.uint8], buckets: Ints32, filled: int) -> int:
    """List a bucket unless its bit in `seen` is set, and say how many are then listed."""
    byte, bit = bucket >> np.uint64(3), np.uint8(1 << (np.int64(bucket) & 7))
    is_new = seen[byte] & bit == 0
    seen[byte] |= bit
    buckets[filled] = bucket
    return filled + int(is_new)


@inlined
def _of_kind(state: np.uint64, kind: int) -> np.uint64:
    return (state << np.uint64(2) | np.uint64(kind)) % np.uint64(_WORD_BUCKETS)


@kernel
def _hash_words(
    letters: NDArray[np.uint32],
    starts: Ints,
    ends: Ints,
    salt: int,
    seen: NDArray[np.uint8],
    buckets: Ints32,
    bounds: Ints32,
) -> None:
    """For each word: its runs of two to four characters, itself, its stem, itself after the word
    before, and its stem with each of the ten stems before, in either order."""
    filled, stems, seed = 0, np.empty(_PAIRED_STEMS, np.uint64), mix(np.uint64(salt), 0)
    for row in range(len(starts)):
        space, before, words = starts[row], seed, 0
        while space < ends[row] - 1:
            end, word, stem = space + 1, seed, seed
            while letters[end] != _SPACE:
                word = mix(word, letters[end])
                stem = word if end - space <= _STEM else stem
                end += 1
            for first in range(space, end):
                state = mix(seed, letters[first])
                for at in range(first + 1, min(first + _LONGEST_IN_WORD, end + 1)):
                    state = mix(state, letters[at])
                    filled = _with_bucket(_of_kind(state, _LETTERS), seen, buckets, filled)
            filled = _with_bucket(_of_kind(word, _WORD), seen, buckets, filled)
            filled = _with_bucket(_of_kind(mix(stem, 0), _WORD), seen, buckets, filled)
            neighbours = mix(mix(before, 0), word)
            filled = _with_bucket(_of_kind(neighbours, _NEIGHBOURS), seen, buckets, filled)
            if not _IS_MARK[min(letters[space + 1], len(_IS_MARK) - 1)]:
                for other in stems[: min(words, _PAIRED_STEMS)]:
                    filled = _with_bucket(_of_kind(stem + other, _PAIR), seen, buckets, filled)
                stems[words % _PAIRED_STEMS] = stem
                words += 1
            space, before = end, word
        if ends[row] > starts[row]:
            filled = _with_bucket(_of_kind(mix(before, 1), _NEIGHBOURS), seen, buckets, filled)
        for at in range(bounds[row], filled):
            seen[buckets[at] >> 3] = 0
        bounds[row + 1] = filled


@kernel
def _hash_runs(
    letters: NDArray[np.uint32],
    starts: Ints,
    ends: Ints,
    salt: int,
    seen: NDArray[np.uint8],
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
                    filled = _with_bucket(state % np.uint64(_RUN_BUCKETS), seen, buckets, filled)
                if spaces == 3:
                    break
        for at in range(bounds[row], filled):
            seen[buckets[at] >> 3] = 0
        bounds[row + 1] = filled


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The buckets that several training rows fell in, and how much each counts.

    N-grams `by_word` include pairs of words that are apart. They are many, and serve only where
    the classes say which of them matter.
    """

    buckets: Ints32
    weights: Floats32
    by_word: bool = False

    def __post_init__(self) -> None:
        require_array(self.buckets, "buckets", np.int32, (None,))
        require_array(self.weights, "weights", np.float32, self.buckets.shape)
        require_within(self.buckets, "buckets", 0, _bucket_count(self.by_word) - 1)
        require_within(self.weights, "weights", _LEAST_WEIGHT / 2, 100)

    @classmethod
    def learn(cls, columns: Sequence[Prose], most: int, *, by_word: bool = False) -> Self:
        """Keep the `most` commonest buckets that two or more rows have. Rare ones count more."""
        rows, counts = len(columns[0]), np.zeros(_bucket_count(by_word), np.int32)
        for salt, column in enumerate(columns):
            for first in range(0, rows, _ROWS_AT_ONCE):
                part = column.take(slice(first, first + _ROWS_AT_ONCE)).without_private()
                np.add.at(counts, part.grams(salt, by_word)[0], np.int32(1))
        shared = np.flatnonzero(counts > 1)
        kept = shared[np.argsort(-counts[shared], kind="stable")[:most]]
        weights = 1 + np.log(np.maximum((rows + 1) / (counts[kept] + 1), 1))
        return cls(kept.astype(np.int32), weights.astype(np.float32), by_word)

    def for_classes(self, columns: Sequence[Prose], classes: "csr_array") -> Self:
        """Weight each bucket by how far the classes of its rows are from those of all rows.

        `classes` is rows by classes, of 0 and 1. The weight is a power of the Kullback-Leibler
        divergence, with two average rows added to each bucket's.
        """
        usual = (classes.sum(axis=0)[:, None] + 0.01) / classes.shape[0]
        shares = (classes.T @ self.matrix(columns).sign()).toarray() + 2 * usual
        shares /= shares.sum(axis=0)
        divergence = (shares * np.log(shares * usual.sum() / usual)).sum(axis=0)
        weights = np.maximum(np.maximum(divergence, 0) ** 0.75, _LEAST_WEIGHT)
        weights *= _KIND_WEIGHTS[self.buckets % len(_KIND_WEIGHTS)] if self.by_word else 1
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

        buckets, all_bounds = column.grams(salt, self.by_word)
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
        positions = np.full(_bucket_count(self.by_word), -1, np.int32)
        positions[self.buckets] = np.arange(len(self))
        return positions
