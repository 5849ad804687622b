"""The types of what users pass in, and the checks on their arrays and options.

They describe objects by what they can do, so that no other library is imported for a type.
"""

from collections.abc import Collection, Iterable, Sized
from numbers import Integral, Real
from typing import Any, Literal, Protocol, Self, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sureset._base.errors import InputError, listing, require, suggestion

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Ints = NDArray[np.int64]
Ints32 = NDArray[np.int32]


class _Tensor(Protocol):
    ndim: int

    def float(self) -> Self: ...
    def numpy(self, *, force: bool) -> Array: ...
    def item(self) -> object: ...
    def is_floating_point(self) -> bool: ...
    def element_size(self) -> int: ...


def on_host(values: object) -> Any:
    """A PyTorch tensor as a NumPy array, whatever its device. Anything else is left as it is.

    A loop over batches leaves a list of tensors, and each of those is brought over too.
    """
    if isinstance(values, list | tuple) and values and _is_tensor(values[0]):
        return [
            part.item() if _is_tensor(part) and part.ndim == 0 else on_host(part) for part in values
        ]
    if not _is_tensor(values):
        return values
    is_narrow = values.is_floating_point() and values.element_size() < 4  # NumPy has no bfloat16
    return (values.float() if is_narrow else values).numpy(force=True)


def _is_tensor(values: object) -> TypeGuard[_Tensor]:
    return hasattr(type(values), "detach")  # of the type, since a table's columns are attributes


def as_floats(values: object, name: str) -> Array:
    """An array of float32 or float64, without a copy where the input already is one."""
    try:
        array = np.asarray(on_host(values))
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype in (np.float64, np.float32) else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must hold only numbers, the same count in every row ({error})."
        ) from None


def require_same_length(rows: int, what: str, **others: Any) -> None:
    for name, values in others.items():
        if values is not None and len(values) != rows:
            raise InputError(
                f"{name} has {len(values):,} row{'s' * (len(values) != 1)} but {what} has "
                f"{rows:,}. Give one for each row, in the same order."
            )


def require_array(array: object, name: str, dtype: type, shape: tuple[int | None, ...]) -> None:
    """Check a stored array before a kernel trusts it. None allows any length."""
    require(
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(want in (None, have) for want, have in zip(shape, array.shape, strict=True)),
        f"{name} has the wrong type or shape.",
    )


def require_indices(array: Array, name: str, shape: tuple[int | None, ...], within: range) -> None:
    require_array(array, name, np.int64, shape)
    require_within(array, name, within.start, within.stop - 1)


def require_within(array: Array, name: str, low: float, high: float) -> None:
    """Check that every value is from `low` to `high`, both included. NaN never is."""
    require(
        array.size == 0 or (low <= array.min() and array.max() <= high),
        f"{name} holds a value that is out of range.",
    )


def frozen(array: Array) -> Array:
    """The same array, made read-only."""
    array.flags.writeable = False
    return array


def check_share(value: Any, name: str) -> float:
    """A number strictly between 0 and 1."""
    if type(value) is float and 0 < value < 1:
        return value
    is_number = isinstance(value, float | Real) and not isinstance(value, bool)
    if is_number and 0 < value < 1:
        return float(value)
    hint = ""
    if is_number and 1 < value < 100:
        # 95 for an error level means 95% right; 5 means 5% wrong.
        is_error_level = name in ("alpha", "max_error")
        meant = 100 - value if is_error_level and value > 50 else value
        hint = f" Did you mean {meant / 100:.6g}?"
    raise InputError(f"{name} must be a number strictly between 0 and 1, not {value!r}.{hint}")


def check_choice(value: object, name: str, allowed: Collection[object]) -> None:
    is_text = isinstance(value, str)
    if not any(is_text == isinstance(choice, str) and value == choice for choice in allowed):
        raise InputError(
            f"{name} must be one of {listing(allowed, most=20)}, not {value!r}."
            + suggestion(value, allowed)
        )


def check_count(value: object, name: str, *, least: int = 1) -> int:
    if type(value) is int and value >= least:
        return value
    if not isinstance(value, int | Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def check_number(value: object, name: str, *, least: float = 0.0, most: float = 1e6) -> float:
    if not isinstance(value, float | Real) or not least <= float(value) <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)


class Shaped(Protocol):
    """A pandas, polars or Arrow table, or a sparse matrix."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Classifier(Protocol):
    """A model that gives class probabilities, as scikit-learn's do."""

    def predict_proba(self, *args: Any, **kwargs: Any) -> object: ...


class Regressor(Protocol):
    """A model that predicts numbers, as scikit-learn's do."""

    def predict(self, *args: Any, **kwargs: Any) -> object: ...


class Splitter(Protocol):
    """A scikit-learn splitter, such as `GroupKFold`."""

    def split(self, *args: Any, **kwargs: Any) -> Iterable[object]: ...


TableLike: TypeAlias = ArrayLike | Shaped | Sized | Iterable[object]
"""Rows: a data frame, an array, a sparse matrix, a list of rows, or rows already read."""
ColumnLike: TypeAlias = ArrayLike | Shaped | Iterable[object]
"""A label, stratum, group, id or number for each row: a list, an array or a series."""
Folds: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]
"""A number of folds, a splitter, or each fold's training rows and held-out rows."""

BuiltIn: TypeAlias = Literal["auto", "forest"]
ByClass: TypeAlias = bool | Literal["auto", "clustered"]
Method: TypeAlias = Literal["split", "cv", "oob"]
Objective: TypeAlias = Literal["size", "singletons"]

OtherKinds: TypeAlias = Any
"""In `Calibration | OtherKinds`, the rarer results that only the data or the settings can tell.

A type checker then checks the usual kind, and asks for no `isinstance` before each use of it.
"""
