"""Hashes of rows, which give repeatable random draws and show rows that are used twice."""

import math
import secrets
from enum import IntEnum

import numpy as np

from sureset._base.errors import InputError, require
from sureset._base.inputs import Array, Floats, check_count, require_same_length
from sureset._base.labels import filled_column
from sureset._base.parallel import inlined, kernel, over_rows


@inlined
def mix(state: np.uint64, word: int | np.integer) -> np.uint64:
    """Fold a word into a 64-bit state with the SplitMix64 finaliser."""
    state = (state ^ np.uint64(word)) + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def row_hashes(matrix: Array) -> Array:
    """One uint64 for each row of numbers, taken at float32 precision."""
    return _hash_words(np.ascontiguousarray(matrix, np.float32).view(np.uint32))


def id_hashes(ids: object, name: str = "row_ids") -> Array:
    """One uint64 for each id. It depends on that id alone, not on the others in the batch."""
    if isinstance(ids, range):
        ids = np.arange(ids.start, ids.stop, ids.step)
    if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iu":
        return ids.astype(np.uint64)
    import pyarrow as pa

    column = filled_column(ids, name)
    if pa.types.is_integer(column.type):
        return np.from_dlpack(column).astype(np.uint64)
    try:
        texts = pa.concat_arrays([column.cast(pa.large_string())])  # a copy starts at offset 0
    except pa.ArrowException:
        texts = pa.array([str(value) for value in column.to_pylist()], pa.large_string())
    _, ends, letters = texts.buffers()
    return _hash_texts(
        np.frombuffer(letters or b"", np.uint8), np.frombuffer(ends, np.int64)[1 : len(texts) + 1]
    )


@kernel
def combined_hashes(first: Array, second: Array) -> Array:
    hashes = np.empty(len(first), np.uint64)
    for row in range(len(first)):
        hashes[row] = mix(mix(np.uint64(0), first[row]), second[row])
    return hashes


@kernel
def _hash_words(words: Array) -> Array:
    hashes = np.empty(len(words), np.uint64)
    for row in range(len(words)):
        state = np.uint64(0)
        for column in range(words.shape[1]):
            state = mix(state, words[row, column])
        hashes[row] = state
    return hashes


@kernel
def _hash_texts(letters: Array, ends: Array) -> Array:
    hashes = np.empty(len(ends), np.uint64)
    for text in range(len(ends)):
        state = np.uint64(0)
        for at in range(ends[text - 1] if text else 0, ends[text]):
            state = mix(state, letters[at])
        hashes[text] = state
    return hashes


def is_reuse(used: Array, matched: float, rows: int) -> bool:
    """Whether the share `matched` of `rows` is far more among those `used` than chance explains.

    A fresh row matches a used one about as often as a used row has a twin among the others.
    """
    _, repeats = np.unique(used, return_counts=True)
    chance = repeats[repeats > 1].sum() / len(used)
    variance = max(chance * (1 - chance), matched * (1 - matched) / 4, 1 / len(used))
    return bool(matched > chance + 5 * math.sqrt(variance * (1 / rows + 2 / len(used))))


def refuse_reuse(used: Array, hashes: Array, purpose: str) -> None:
    matched = float(np.isin(hashes, used).mean())
    if is_reuse(used, matched, len(hashes)):
        raise InputError(
            f"{matched:.0%} of the calibration rows were already used {purpose}, which would "
            "void the coverage promise. Calibrate on other rows."
        )


class DrawPurpose(IntEnum):
    """Draws for different purposes are independent. Saved models rely on these numbers."""

    TIES = 1
    SCORE = 2
    CALIBRATION_TIES = 3
    CALIBRATION_SCORE = 4
    AUDIT = 5


def seed_or_fresh(seed: object) -> int:
    return secrets.randbits(53) if seed is None else check_count(seed, "seed", least=0)


def uniforms(seed: int, ids: Array, stream: DrawPurpose) -> Floats:
    """One number in (0, 1) for each id. Chunks, threads and workers can't change it."""
    draws, ids = np.empty(len(ids)), ids.astype(np.uint64, copy=False)

    def work(start: int, stop: int) -> None:
        _uniforms(np.uint64(seed % 2**64), np.uint64(stream), ids[start:stop], draws[start:stop])

    over_rows(work, len(ids), 2)
    return draws


def audit_draws(keys: Array, seed: int | None = None) -> Floats:
    """An audit takes the rows that draw less than its share. Every model draws the same."""
    return uniforms(seed or 0, keys, DrawPurpose.AUDIT)


def seed_and_ids(rows: int, seed: object, row_ids: object, default_seed: int) -> tuple[int, Array]:
    """What a call's draws depend on. Without ids they are fresh."""
    if row_ids is None:
        require(
            seed is None,
            "A seed needs row_ids=, one lasting id for each row. By position, every one-row "
            "call would get the same draw, and coverage would not hold.",
        )
        return seed_or_fresh(None), np.arange(rows, dtype=np.uint64)
    ids = id_hashes(row_ids)
    require_same_length(rows, "proba", row_ids=ids)
    return default_seed if seed is None else seed_or_fresh(seed), ids


@kernel
def _uniforms(seed: np.uint64, stream: np.uint64, ids: Array, draws: Floats) -> None:
    key = mix(mix(np.uint64(0), seed), stream)
    for row in range(len(ids)):
        bits = mix(mix(key, ids[row]), key) >> np.uint64(12)
        draws[row] = (np.int64(bits) + 0.5) * 2.0**-52
