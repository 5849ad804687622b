"""Array types, and turning users' numbers into NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sureset.errors import InputError, require

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def as_floats(values: Any, name: str) -> Array:
    """An array of float32 or float64, without a copy where the input already is one."""
    if hasattr(values, "detach"):  # a tensor, which may track gradients or be half precision
        values = values.detach().double() if values.element_size() < 4 else values.detach()
    try:
        array = np.asarray(values)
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
                f"{name} has {len(values):,} rows but {what} has {rows:,}. "
                "Give one for each row, in the same order."
            )


def require_array(array: Any, name: str, dtype: type, shape: tuple[int | None, ...]) -> None:
    """Check a stored array before a kernel trusts it. None allows any length."""
    require(
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(want in (None, have) for want, have in zip(shape, array.shape, strict=True)),
        f"{name} has the wrong type or shape.",
    )


def require_indices(array: Any, name: str, shape: tuple[int | None, ...], within: range) -> None:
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
