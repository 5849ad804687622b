"""Compiling kernels, and splitting rows over threads."""

import hashlib
import importlib
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice, pairwise
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys

from sureset._base.errors import InputError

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
    """Apply a Numba decorator that compiles on first use, and cache its work on disk."""
    compiled = compiler(error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = _DiskCache(function, compiled)
    return compiled


def kernel(function: Function) -> Function:
    """Compile a hot loop on first use. It releases the GIL and checks no bounds."""
    return cast(Function, compile_cached(partial(numba.njit, nogil=True), function))


def callback(function: Callable[..., None], signature: Any) -> Any:
    """Compile a function now, for kernels to call by its `address`."""
    types, options = (signature.args, signature.return_type), {"error_model": "numpy"}
    compiled = CFunc(function, types, locals={}, options=options)
    compiled._cache = _DiskCache(function, (function, repr(options)))
    compiled.compile()
    return compiled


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


def ahead(items: Iterator[Outcome]) -> Iterator[Outcome]:
    """The same items, each made on another thread while the one before it is being used."""
    if thread_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, islice(items, 1))
        while made := coming.result():
            coming = pool.submit(list, islice(items, 1))
            yield made.pop()


class _DiskCache(NullCache):  # type: ignore[misc]
    """Numba's cache, with each entry named after everything that was compiled into it.

    Numba's own goes by the kernel's source file alone. It would run the old code after a change
    to a helper or a constant in another file, and compile again after any edit to its own.
    """

    def __init__(self, function: Callable[..., Any], source: object) -> None:
        self._function, self._source = function, source

    @cached_property
    def _format(self) -> Any:
        with suppress(RuntimeError):  # Numba's way of saying that no cache folder is writable
            return CompileResultCacheImpl(self._function)
        return None

    @cached_property
    def _name(self) -> str:
        name = f"{self._function.__module__}.{self._function.__qualname__}"
        return f"{name.replace('<locals>.', '')}-{sys.implementation.cache_tag}-"

    @cached_property
    def _version(self) -> str:
        # Not before the first call, because a helper may be defined below its kernel.
        package = self._function.__module__.partition(".")[0]
        return _digest(numba.__version__, *_ingredients(self._source, package, set()))

    def _entry(self, key: tuple[Any, ...]) -> Any:
        # An index for each signature, so that two processes never number their files alike.
        name = f"{self._name}{self._version}-{_digest(key)}"
        return IndexDataCacheFile(self._format.locator.get_cache_path(), name, self._version)

    def load_overload(self, signature: Any, context: Any) -> Any:
        if self._format is None:
            return None
        key = (signature, context.codegen().magic_tuple())
        try:
            saved = self._entry(key).load(key)
        except (OSError, EOFError, pickle.UnpicklingError):  # as after a power cut
            return None
        if saved is None:
            return None
        # Numba would now load its whole compiler. Compiled code needs only these two parts of it.
        importlib.import_module("numba.cpython.hashing")
        rtsys.initialize(context)
        return self._format.rebuild(context, saved)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._format is None or not self._format.check_cachable(compiled):
            return
        key = (signature, compiled.codegen.magic_tuple())
        with suppress(OSError):  # a full disk only means compiling again
            for path in Path(self._format.locator.get_cache_path()).glob(f"{self._name}*"):
                if self._version not in path.name:
                    path.unlink()
            entry = self._entry(key)
            entry.flush()
            *parts, environments = self._format.reduce(compiled)
            # Loading an environment imports its module, and some of Numba's import half of SciPy.
            entry.save(key, (*parts, tuple(used for used in environments if used.consts)))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _ingredients(value: Any, package: str, seen: set[object]) -> Iterator[object]:
    """What compiling `value` depends on: its code, and the helpers and constants that it names."""
    if hasattr(value, "__wrapped__"):  # a compiled function or an intrinsic
        options = getattr(value, "targetoptions", {}).items()
        yield sorted((name, sorted(on) if isinstance(on, set) else on) for name, on in options)
        yield from _ingredients(value.__wrapped__, package, seen)
    elif isinstance(value, FunctionType):
        yield value.__qualname__
        if value.__module__.partition(".")[0] == package and value not in seen:
            seen.add(value)
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            used = (value.__defaults__, *cells, *_named(value.__code__, value, package))
            yield from _ingredients(used, package, seen)
    elif isinstance(value, tuple):
        yield len(value)
        for part in value:
            yield from _ingredients(part, package, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, type):  # a named tuple's fields, or an enumeration's members
        yield value, getattr(value, "_fields", None), getattr(value, "__members__", None)
    else:
        yield value.__name__ if isinstance(value, ModuleType) else value


def _named(code: CodeType, function: FunctionType, package: str) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _named(constant, function, package)
        else:
            yield None if constant is function.__doc__ else constant
    for name in code.co_names:
        yield (value := function.__globals__.get(name))
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
            yield tuple(vars(value).get(attribute) for attribute in code.co_names)
