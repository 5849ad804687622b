"""Compiling kernels, and splitting rows over threads."""

import hashlib
import importlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import TypeVar, cast

import numba
from numba.core.base import BaseContext
from numba.core.caching import CompileResultCacheImpl, IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.typing import Signature

from sureset._base.errors import InputError

Function = TypeVar("Function", bound=Callable[..., object])
Outcome = TypeVar("Outcome")

THREADS_VARIABLE = "SURESET_THREADS"
# Starting a thread costs about as much as this many simple operations.
_WORK_PER_THREAD = 250_000
_PACKAGE_FOLDER = Path(__file__).parents[1]
# What x86 processors have had since about 2015.
_X86_64_V3 = frozenset(
    f"+{name}"
    for name in "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse4.2 xsave".split()  # noqa: SIM905
)
_Target = tuple[str, str, str]
"""The system, the processor and its features."""
_COMPILED = re.compile(rb"@(?:kernel|inlined|intrinsic|register_jitable|numba\.njit|Formula)\b")


def thread_count() -> int:
    """The one setting for threads: SURESET_THREADS, or else every core that we may use."""
    setting = os.environ.get(THREADS_VARIABLE)
    if not setting:
        return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)
    if not setting.isdecimal() or int(setting) < 1:
        raise InputError(f"{THREADS_VARIABLE} must be a whole number from 1 up, not {setting!r}.")
    return int(setting)


def kernel(function: Function) -> Function:
    """Compile a hot loop on first use. It releases the GIL and checks no bounds."""
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    compiled._cache = _DiskCache(function)
    return cast(Function, compiled)


def callback(function: Callable[..., None], signature: Signature) -> CFunc:
    """Compile a function now, for kernels to call by its `address`."""
    types = signature.args, signature.return_type
    compiled = CFunc(function, types, locals={}, options={"error_model": "numpy"})
    compiled._cache = _DiskCache(function)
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


def processor_kinds(features: str) -> list[str]:
    """The kinds of processor whose code runs on one with these features, the quickest first."""
    has_all = _X86_64_V3.issubset(features.split(","))
    return ["x86-64-v3", "generic"] if has_all else ["generic"]


class _DiskCache(NullCache):  # type: ignore[misc]
    """Numba's cache, with each entry named after the sources of all compiled code.

    Numba's own goes by the kernel's source file alone, so it would run the old code after a change
    to a helper or a constant in another file.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._name = (
            f"{function.__module__}.{function.__qualname__}-{sys.implementation.cache_tag}-"
        )
        # Taken on import, since the files may be replaced before the first call.
        self._version = _sources_digest()

    @cached_property
    def _format(self) -> CompileResultCacheImpl:
        with suppress(RuntimeError):  # Numba's way of saying that no cache folder is writable
            return CompileResultCacheImpl(self._function) if self._version else None
        return None

    def _entry(self, folder: Path | str, key: object) -> IndexDataCacheFile:
        # An index for each signature, so that two processes never number their files alike.
        name = f"{self._name}{self._version}-{_digest(key, numba.config.BOUNDSCHECK)}"
        return IndexDataCacheFile(str(folder), name, self._version)

    def _saved(self, signature: Signature, target: _Target) -> tuple[object, ...] | None:
        """The code for this very processor, or else what `sureset compile` left for its kind."""
        triple, _, features = target
        installed = Path(self._function.__code__.co_filename).with_name("__pycache__")
        places = [(self._format.locator.get_cache_path(), target)] if self._format else []
        places += [(installed, (triple, kind, "")) for kind in processor_kinds(features)]
        for folder, made_for in places:
            key = (signature, made_for)
            with suppress(OSError, EOFError, pickle.UnpicklingError):  # as after a power cut
                if (saved := self._entry(folder, key).load(key)) is not None:
                    return cast(tuple[object, ...], saved)
        return None

    def load_overload(self, signature: Signature, context: BaseContext) -> CompileResult | None:
        if (saved := self._saved(signature, context.codegen().magic_tuple())) is None:
            return None
        # Numba would now load its whole compiler. Compiled code needs only these two parts of it.
        importlib.import_module("numba.cpython.hashing")
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *saved)

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        if self._format is None or not self._format.check_cachable(compiled):
            return
        key = (signature, compiled.codegen.magic_tuple())
        folder = Path(self._format.locator.get_cache_path())
        with suppress(OSError):  # a full disk only means compiling again
            for path in folder.glob(f"{self._name}*"):
                if self._version not in path.name:
                    path.unlink()
            entry = self._entry(folder, key)
            entry.flush()
            *parts, environments = self._format.reduce(compiled)
            # Loading an environment imports its module, and some of Numba's import half of SciPy.
            entry.save(key, (*parts, tuple(used for used in environments if used.consts)))


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def compiled_sources() -> list[Path]:
    """The files that hold compiled code. It may use helpers and constants from these alone."""
    paths = sorted(_PACKAGE_FOLDER.rglob("[!.]*.py"))  # an editor's lock file starts with a dot
    options = Path(__file__)  # the compiler's, which are set here
    return [path for path in paths if path == options or _COMPILED.search(path.read_bytes())]


@cache
def _sources_digest() -> str:
    """Empty where the sources are not files, as in a zip archive. Nothing is cached then."""
    sources = [hashlib.sha256(path.read_bytes()).digest() for path in compiled_sources()]
    return _digest(numba.__version__, *sources) if sources else ""
