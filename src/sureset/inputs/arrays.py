"""Array types, and turning users' numbers into NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sureset.errors import InputError, require

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]


def on_host(values: Any) -> Any:
    """A PyTorch tensor as a NumPy array, whatever its device. Anything else is left as it is.

    A loop over batches leaves a list of tensors, and each of those is brought over too.
    """
    if isinstance(values, list | tuple) and values and _is_tensor(values[0]):
        return [part.item() if _is_single(part) else on_host(part) for part in values]
    if not _is_tensor(values):
        return values
    is_narrow = values.is_floating_point() and values.element_size() < 4  # NumPy has no bfloat16
    return (values.float() if is_narrow else values).numpy(force=True)


def _is_single(values: Any) -> bool:
    return _is_tensor(values) and values.ndim == 0


def _is_tensor(values: Any) -> bool:
    return hasattr(type(values), "detach")  # of the type, since a table's columns are attributes


def as_floats(values: Any, name: str) -> Array:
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
