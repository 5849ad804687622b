"""Strata: categories of rows that each get their own coverage."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sureset.errors import listing, require, warn
from sureset.inputs.arrays import Ints, require_same_length
from sureset.inputs.labels import Label, encode, factorize


def learn_strata(strata: Any, rows: int) -> tuple[Ints, tuple[Label, ...]]:
    """Each calibration row's stratum, and their names. Without strata there is one, unnamed."""
    if strata is None:
        return np.zeros(rows, np.int64), ()
    codes, names = factorize(strata, "strata")
    require_same_length(rows, "y", strata=codes)
    return codes, names


def read_strata(strata: Any, names: Sequence[Label], rows: int | None, effect: str) -> Ints | None:
    """Each new row's stratum, or None if there are no strata.

    One that calibration never saw gets the code `len(names)`, and a warning with the `effect`.
    A single value stands for all the rows.
    """
    if not names:
        require(strata is None, "strata= was given, but the calibration was made without strata.")
        return None
    require(
        strata is not None,
        f"The calibration is by stratum ({listing(names)}): pass strata= with each row's own.",
    )
    is_single = np.isscalar(strata)
    codes, unseen = encode([strata] if is_single else strata, names, "strata")
    if unseen:
        warn(f"Calibration never saw the stratum {listing(unseen)}, so its rows get {effect}.")
        codes[codes < 0] = len(names)
    if rows is not None:
        codes = np.repeat(codes, rows) if is_single else codes
        require_same_length(rows, "the batch", strata=codes)
    return codes
