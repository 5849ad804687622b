"""Where a model came from, and the digests by which it and its data are known."""

import hashlib
import pickle
from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np

from sureset import __version__
from sureset._base.columns import FeatureTable
from sureset._base.errors import InputError

_DIGITS = 16


@dataclass(frozen=True)
class Provenance:
    """One step in the making of a model: its fit, or a later calibration."""

    step: str
    time: str
    """In UTC, as in 2025-01-31T09:30:00Z."""
    rows: int
    data_digest: str | None
    version: str
    previous_id: str | None = None
    """The model that this step began with."""

    @classmethod
    def now(cls, step: str, X: object, y: object, rows: int, previous_id: str | None) -> Self:
        """For a step that has just used these labelled rows."""
        if isinstance(X, FeatureTable) and X.names:  # the order of a file's columns is no matter
            X = {
                X.names[at]: X.column(at) for at in sorted(range(X.width), key=X.names.__getitem__)
            }
        try:
            data_digest = digest((X, y))
        except InputError:  # the user's own estimator may take rows of any kind
            data_digest = None
        time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return cls(step, time, rows, data_digest, __version__, previous_id)


def digest(value: object) -> str:
    """The start of a SHA-256 of all that a value holds. Saving and loading don't change it.

    >>> digest({"a": (1, np.arange(3))}) == digest({"a": [np.int64(1), np.array([0, 1, 2])]})
    True
    """
    return _digest(value, {}).hex()[:_DIGITS]


def _digest(value: object, done: dict[int, tuple[object, bytes]]) -> bytes:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return f"{value!a},".encode()
    if id(value) not in done:
        total = hashlib.sha256()
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            total.update(f"{value.dtype.name}{value.shape}".encode())
            total.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            for part in _parts(value):
                total.update(_digest(part, done))
        done[id(value)] = value, total.digest()  # kept, so that no other object takes its id
    return done[id(value)][1]


def _parts(value: object) -> list[object]:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, dict):
        return list(value.items())
    if is_dataclass(value) and type(value).__module__.startswith("sureset."):
        saved = value._for_saving() if hasattr(value, "_for_saving") else value
        return [type(value).__name__] + [
            # A file has only the name of the user's score, and the scores that it gave.
            (field.name, repr(value) if field.name == "function" else getattr(saved, field.name))
            for field in fields(saved)
            if field.init and not field.metadata.keys() & {"unsaved", "decides_nothing"}
        ]
    import joblib

    try:
        return [joblib.hash(value, "sha1")]
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(
            f"Your {type(value).__name__} can't be pickled, so it has no digest ({error})."
        ) from error
