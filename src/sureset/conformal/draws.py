"""Uniform draws that depend only on a seed, a row's id and what they are for."""

import secrets
from enum import IntEnum
from typing import Any

import numpy as np

from sureset.errors import require
from sureset.inputs.arrays import Array, Floats, require_same_length
from sureset.inputs.hashing import id_hashes, mix
from sureset.inputs.options import check_count
from sureset.parallel import kernel, over_rows


class Stream(IntEnum):
    """Draws for different purposes are independent. Saved models rely on these numbers."""

    TIES = 1
    SCORE = 2
    CALIBRATION_TIES = 3
    CALIBRATION_SCORE = 4
    AUDIT = 5


def seed_or_fresh(seed: Any) -> int:
    return secrets.randbits(53) if seed is None else check_count(seed, "seed", least=0)


def uniforms(seed: int, ids: Array, stream: Stream) -> Floats:
    """One number in (0, 1) for each id. Chunks, threads and workers can't change it."""
    draws, ids = np.empty(len(ids)), ids.astype(np.uint64, copy=False)

    def work(start: int, stop: int) -> None:
        _uniforms(np.uint64(seed % 2**64), np.uint64(stream), ids[start:stop], draws[start:stop])

    over_rows(work, len(ids), 2)
    return draws


def seed_and_ids(rows: int, seed: Any, row_ids: Any, default_seed: int) -> tuple[int, Array]:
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
def _uniforms(seed: Any, stream: Any, ids: Array, draws: Floats) -> None:
    key = mix(mix(np.uint64(0), seed), stream)
    for row in range(len(ids)):
        bits = mix(mix(key, ids[row]), key) >> np.uint64(12)
        draws[row] = (np.int64(bits) + 0.5) * 2.0**-52
