"""From several threads, after a fork, and the cache of compiled kernels."""

import ast
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.codegen import get_host_cpu_features

import sureset
from sureset._base import parallel
from sureset._base.parallel import ahead
from sureset.scores.runner import Formula
from tests.simulation import classified

WORK = """
import numpy as np, sureset
proba = np.random.default_rng(0).dirichlet(np.ones(4), 300_000)
cal = sureset.calibrate(proba[:99], np.arange(99) % 4)
def work():
    return int(cal.predict(proba).mask.sum())
"""


def run(code, **variables):
    command = [sys.executable, "-W", "ignore", "-c", WORK + code]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_threads_share_a_calibration():
    proba, labels = classified(np.random.default_rng(0), 100_000, 6)
    expected = sureset.calibrate(proba[:500], labels[:500]).p_values(proba)
    cal = sureset.calibrate(proba[:500], labels[:500])
    with ThreadPoolExecutor(6) as pool:
        assert all(np.array_equal(got, expected) for got in pool.map(cal.p_values, [proba] * 6))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_can_work():
    before, after = run(
        "import os\nprint(work(), flush=True)\nif os.fork(): os.wait()\nelse: print(work())",
        SURESET_THREADS="2",
    )
    assert before == after


KERNEL = """
from sureset._base.parallel import kernel
from shop.helpers import taxed

@kernel
def price(net):
    return taxed(net)
"""
HELPERS = """
from sureset._base.parallel import inlined
RATE = 2

@inlined
def taxed(net):
    return net * RATE
"""


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A package whose kernel inlines a helper from another file."""
    folder = tmp_path / "shop"
    folder.mkdir()
    (folder / "prices.py").write_text(KERNEL)
    (folder / "helpers.py").write_text(HELPERS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(parallel, "_PACKAGE_FOLDER", folder)
    monkeypatch.setattr(parallel, "_sources_digest", parallel._sources_digest.__wrapped__)
    return folder


def price_of_ten():
    """The answer from a fresh import, and whether it had to be compiled."""
    price = importlib.import_module("shop.prices").price
    answer = price(10)
    for name in ("shop", "shop.prices", "shop.helpers"):
        del sys.modules[name]
    return answer, not price.stats.cache_hits


@pytest.mark.parametrize(("old", "new"), [("net * RATE", "net * RATE + 10"), ("= 2", "= 3")])
def test_a_changed_helper_or_constant_is_compiled_again(shop, old, new):
    assert price_of_ten() == (20, True)
    (shop / "helpers.py").write_text(HELPERS.replace(old, new))
    assert price_of_ten() == (30, True)
    assert len(list(shop.glob("__pycache__/*.nbc"))) == 1


def test_an_edit_to_a_file_without_compiled_code_compiles_nothing(shop):
    assert price_of_ten() == (20, True)
    (shop / "other.py").write_text("OTHER = 1\n")
    assert price_of_ten() == (20, False)


def file_of(module):
    return Path(importlib.util.find_spec(module).origin)


def files_behind(nodes, path, package, seen):
    """The package's files that define whatever these nodes of a file name, however indirectly."""
    named = {name.id for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name)}
    named -= {name for name in named if (path, name) in seen}
    seen |= {(path, name) for name in named}
    for node in ast.parse(path.read_text()).body if named else ():
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == package:
            for alias in (alias for alias in node.names if (alias.asname or alias.name) in named):
                value = getattr(importlib.import_module(node.module), alias.name)
                source = file_of(value.__name__ if inspect.ismodule(value) else node.module)
                yield source, alias.name
                yield from files_behind([ast.Name(alias.name)], source, package, seen)
        elif isinstance(node, ast.FunctionDef) and node.name in named:
            yield from files_behind(compiled_parts(node), path, package, seen)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            targets = ast.Tuple(node.targets if isinstance(node, ast.Assign) else [node.target])
            if named & {name.id for name in ast.walk(targets) if isinstance(name, ast.Name)}:
                yield from files_behind([node.value], path, package, seen)


def compiled_parts(function):
    """Annotations are left out, since Numba doesn't read them."""
    return [*function.body, *function.args.defaults]


def names_from_outside_the_digest(package):
    sources, outside = parallel.compiled_sources(), set()
    for path in sources:
        for node in ast.walk(ast.parse(path.read_text())):
            marks = [f"@{ast.unparse(mark)}" for mark in getattr(node, "decorator_list", ())]
            if any(parallel._COMPILED.match(mark.encode()) or "shortcut" in mark for mark in marks):
                for source, name in files_behind(compiled_parts(node), path, package, set()):
                    if source not in sources:
                        outside.add(f"{node.name} in {path.name} uses {name} of {source.name}")
    return outside


def test_compiled_code_uses_nothing_from_a_file_outside_the_digest():
    assert not names_from_outside_the_digest("sureset")


@pytest.mark.parametrize("rate", ["from shop.rates import RATE", "RATE = 1 * BASE"])
def test_a_constant_from_outside_the_digest_would_be_noticed(shop, rate):
    (shop / "rates.py").write_text("RATE = BASE = 2\n")
    (shop / "helpers.py").write_text(
        "from shop.rates import BASE\n" + HELPERS.replace("RATE = 2", rate)
    )
    found = names_from_outside_the_digest("shop")
    for name in ("shop", "shop.rates", "shop.helpers"):
        del sys.modules[name]
    assert {use.split()[0] for use in found} == {"price", "taxed"}


def test_every_file_with_compiled_code_is_in_the_digest():
    compiled = set()
    for found in pkgutil.walk_packages(sureset.__path__, "sureset."):
        if found.name.endswith("__main__"):
            continue
        values = list(vars(importlib.import_module(found.name)).values())
        values += [part for kind in values if inspect.isclass(kind) for part in vars(kind).values()]
        compiled |= {value.py_func for value in values if numba.extending.is_jitted(value)}
        compiled |= {value._fill for value in values if isinstance(value, Formula)}
    assert {Path(inspect.getfile(code)) for code in compiled} <= set(parallel.compiled_sources())
    # What a closure holds is in no file.
    assert not [code for code in compiled if code.__closure__]


@pytest.mark.parametrize("kept", [0, 30])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cache_file_that_was_cut_short_is_replaced(shop, suffix, kept):
    price_of_ten()
    (path,) = shop.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    assert [price_of_ten(), price_of_ten()] == [(20, True), (20, False)]


def test_it_works_where_no_cache_can_be_written(shop, monkeypatch):
    # Limited to a kind of cache that doesn't apply, Numba finds none, as in a read-only install.
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "IPythonCacheLocator")
    assert [price_of_ten(), price_of_ten()] == [(20, True), (20, True)]


@pytest.mark.parametrize("is_runnable", [True, False])
def test_installed_code_serves_any_processor_that_can_run_it(shop, monkeypatch, is_runnable):
    kind = parallel.processor_kinds(get_host_cpu_features())[0]
    settings = {"NUMBA_CPU_NAME": kind, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": ""}
    command = [sys.executable, "-B", "-c", "from shop.prices import price; price(10)"]
    with monkeypatch.context() as unpatched:
        unpatched.setattr(parallel, "_PACKAGE_FOLDER", Path(sureset.__file__).parent)
        version = parallel._sources_digest()
    subprocess.run(command, env=os.environ | settings, cwd=shop.parent, check=True)
    monkeypatch.setattr(parallel, "_sources_digest", lambda: version)
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "IPythonCacheLocator")  # read-only
    if not is_runnable:
        monkeypatch.setattr(parallel, "processor_kinds", lambda features: ["another"])
    assert price_of_ten() == (20, not is_runnable)


def test_an_older_processor_is_not_given_newer_code():
    newer = ",".join(parallel._X86_64_V3)
    assert parallel.processor_kinds(newer) == ["x86-64-v3", "generic"]
    assert parallel.processor_kinds(newer.replace("+avx2", "-avx2")) == ["generic"]
    assert parallel.processor_kinds("+neon") == ["generic"]


def test_a_second_run_compiles_nothing():
    counting = (
        "from numba.core import event\n"
        "with event.install_recorder('numba:run_pass') as passes: work()\n"
        "print(len(passes.buffer))"
    )
    run(counting, PYTHONHASHSEED="1")
    assert run(counting, PYTHONHASHSEED="2") == ["0"]


def test_a_bad_thread_setting_is_explained(monkeypatch):
    monkeypatch.setenv("SURESET_THREADS", "many")
    with pytest.raises(sureset.InputError, match="SURESET_THREADS"):
        sureset.calibrate(*classified(np.random.default_rng(0), 300_000))


@pytest.mark.parametrize("threads", ["1", "2"])
def test_reading_ahead_keeps_the_order_and_raises_in_turn(threads, monkeypatch):
    monkeypatch.setenv("SURESET_THREADS", threads)
    items = ahead(12 // divisor for divisor in (4, 24, 2, 0))
    assert [next(items) for _ in range(3)] == [3, 0, 6]
    with pytest.raises(ZeroDivisionError):
        next(items)
