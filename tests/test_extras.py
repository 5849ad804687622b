"""A missing extra is installed from sureset's own folder, or by its packages' names."""

import shlex
import sys

import pytest

from sureset import InputError
from sureset._base.errors import how_to_install
from sureset.dask import cluster_runner
from sureset.web import require_extra
from tests.lowest_versions import EXTRAS, PROJECT


def test_a_missing_extra_gets_the_command_that_installs_it(monkeypatch):
    for name in ("fastapi", "distributed"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(InputError, match=r"folder, run: pip install '\.\[serve\]'"):
        require_extra()
    with pytest.raises(InputError, match=r"pip install '\.\[dask\]'"), cluster_runner(None):
        pass


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_advice_names_the_packages_of_the_extra(extra):
    named = shlex.split(how_to_install(extra).rpartition("pip install")[2].removesuffix(")"))
    assert named == [need.partition(">")[0] for need in PROJECT["optional-dependencies"][extra]]
