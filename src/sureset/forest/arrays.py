"""Checks on the arrays of a stored model, which kernels index without checking bounds."""

import numpy as np

from sureset.errors import require


def require_array(
    name: str, array: object, dtype: type[np.generic], shape: tuple[int, ...] | None = None
) -> None:
    """Require an array of this type and shape; by default, a vector of any length."""
    require(
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and (array.ndim == 1 if shape is None else array.shape == shape),
        f"The model is damaged: {name} has the wrong type or shape.",
    )


def require_within(name: str, array: np.ndarray, low: float, high: float) -> None:
    """Require that every value is from `low` to `high`, both included. NaN never is."""
    require(
        array.size == 0 or (low <= array.min() and array.max() <= high),
        f"The model is damaged: {name} holds a value out of range.",
    )
