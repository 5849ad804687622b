"""Compiling kernels, and splitting rows over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar, cast

import numba

from sureset.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
Outcome = TypeVar("Outcome")

THREADS_VARIABLE = "SURESET_THREADS"
# Starting a thread costs about as much as this many simple operations.
_WORK_PER_THREAD = 250_000


def thread_count() -> int:
    """The one setting for threads: SURESET_THREADS, or else every core that we may use."""
    setting = os.environ.get(THREADS_VARIABLE)
    if not setting:
        return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"{THREADS_VARIABLE} must be a whole number from 1 up, not {setting!r}.")
    return int(setting)


def compile_cached(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Apply a Numba decorator, caching on disk wherever a folder is writable."""
    try:
        return compiler(cache=True, error_model="numpy")(function)
    except RuntimeError:  # Numba's way of saying that no cache folder is writable
        return compiler(error_model="numpy")(function)


def kernel(function: Function) -> Function:
    """Compile a hot loop on first use. It releases the GIL and checks no bounds."""
    return cast(
        Function, compile_cached(lambda **options: numba.njit(nogil=True, **options), function)
    )


def inlined(function: Function) -> Function:
    """A small helper that is compiled into the kernels that call it."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def over_rows(work: Callable[[int, int], Outcome], rows: int, row_cost: int) -> list[Outcome]:
    """Call `work(start, stop)` on consecutive shares of the rows, one share to a thread.

    `row_cost` is the rough number of operations per row. Small jobs skip the pool.
    """
    worthwhile = min(rows, rows * row_cost // _WORK_PER_THREAD)
    shares = min(worthwhile, thread_count()) if worthwhile > 1 else 1
    if shares == 1:
        return [work(0, rows)]
    first, *others = pairwise(rows * share // shares for share in range(shares + 1))
    # A pool per call: one kept at module level would hang after a fork.
    with ThreadPoolExecutor(shares - 1) as pool:
        pending = [pool.submit(work, *bounds) for bounds in others]
        return [work(*first), *(future.result() for future in pending)]
