"""A missing extra is installed from sureset's own folder."""

import sys

import pytest

from sureset import InputError
from sureset.dask import cluster_runner
from sureset.web import require_extra


def test_a_missing_extra_gets_the_command_that_installs_it(monkeypatch):
    for name in ("fastapi", "distributed"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=r"folder, run: pip install '\.\[serve\]'"):
        require_extra()
    with pytest.raises(InputError, match=r"pip install '\.\[dask\]'"), cluster_runner(None):
        pass
