"""Checking single options: levels, choices and seeds."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from sureset.errors import InputError, listing, suggestion


def check_share(value: Any, name: str) -> float:
    """A number strictly between 0 and 1."""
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


def check_choice(value: Any, name: str, allowed: Collection[Any]) -> None:
    if not any(isinstance(value, str) == isinstance(one, str) and value == one for one in allowed):
        raise InputError(
            f"{name} must be one of {listing(allowed, most=20)}, not {value!r}."
            + suggestion(value, allowed)
        )


def check_count(value: Any, name: str, *, least: int = 1) -> int:
    if not isinstance(value, int | Integral) or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def check_number(value: Any, name: str, *, least: float = 0.0, most: float = 1e6) -> float:
    if not isinstance(value, float | Real) or not least <= float(value) <= most:
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)
