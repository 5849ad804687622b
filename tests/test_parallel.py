"""From several threads, after a fork, and where nothing can be written."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sureset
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


def test_it_works_where_no_cache_can_be_written():
    # Limited to a kind of cache that doesn't apply, Numba finds none, as in a read-only install.
    count, cache = run(
        "from sureset.scores.runner import _set_tiles\n"
        "print(work(), type(_set_tiles._cache).__name__)",
        NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator",
    )
    assert int(count) > 0
    assert cache == "NullCache"


def test_a_bad_thread_setting_is_explained(monkeypatch):
    monkeypatch.setenv("SURESET_THREADS", "many")
    with pytest.raises(sureset.InputError, match="SURESET_THREADS"):
        sureset.calibrate(*classified(np.random.default_rng(0), 300_000))
