"""From several threads, after a fork, and the cache of compiled kernels."""

import importlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import sureset
from sureset._base.parallel import ahead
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


def test_an_unrelated_edit_compiles_nothing(shop):
    assert price_of_ten() == (20, True)
    (shop / "helpers.py").write_text("OTHER = 1\n" + HELPERS)
    (shop / "prices.py").write_text("OTHER = 1\n" + KERNEL)
    assert price_of_ten() == (20, False)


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
