"""The built wheel, away from this folder, on the lowest versions that pyproject.toml allows.

`make test-lowest` runs this file. It needs a package index, so no other target collects it.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import pandas as pd
import pytest

from tests.encoders import exported, messages

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"test", "lint"})
REVIEW = "review new.csv --target y --using model --max-error 0.02 -o done.xlsx"
ENCODE = "fit messages.csv --target y --text message --encoder encoder --trees 3 -o worded"


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


class Installed:
    def __init__(self, folder):
        self.folder, self._bin = folder, folder / "env" / "bin"
        self._env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        uv("venv", folder / "env", "--python", PROJECT["requires-python"].removeprefix(">="))
        uv("build", ROOT, "--wheel", "--out-dir", folder)
        self.add("--no-deps", *folder.glob("*.whl"))
        self.add_lowest()

    def add(self, *arguments):
        uv("pip", "install", "--python", self._bin / "python", *arguments)

    def add_lowest(self, *extras):
        named = [f"--extra={extra}" for extra in extras]
        self.add("--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml", *named)

    def start(self, program, *arguments):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        line = [self._bin / program, *arguments]
        return subprocess.Popen(line, cwd=self.folder, env=self._env, **options)

    def run(self, line, *more, code=0, program="sureset"):
        process = self.start(program, *line.split(), *more)
        output = process.communicate(timeout=600)[0]
        assert process.returncode == code, output
        return " ".join(output.split())

    @contextmanager
    def serving(self, line):
        """It gives a function that fetches a path, or posts to it."""

        def fetch(path, sent=None):
            body, kind = sent and json.dumps(sent).encode(), {"Content-Type": "application/json"}
            request = Request(address + path, body, kind)
            with build_opener(ProxyHandler({})).open(request, timeout=60) as answer:
                return answer.read().decode()

        with self.start("sureset", *line.split(), "--port", "0") as process:
            try:
                said = ""
                while not (found := re.search(r"http://127\.0\.0\.1:\d+", said)):
                    said += (more := process.stdout.readline())
                    assert more, said
                address = found[0]
                yield fetch
            finally:
                process.terminate()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("installed"), np.random.default_rng(0)
    x, region = random.normal(size=1500).round(3), random.choice(["north", "south"], 1500)
    y = np.where(4 * x + (region == "north") + random.logistic(size=1500) > 0, "good", "bad")
    day = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(random.integers(360, size=1500), "D")
    table = pd.DataFrame({"id": range(1500), "x": x, "region": region, "day": day, "y": y})
    table[:1000].to_excel(folder / "old.xlsx", index=False)
    table[1000:].to_parquet(folder / "later.parquet", index=False)
    table[1000:].drop(columns="y").to_csv(folder / "new.csv", index=False)
    texts, topics = messages(240)
    texts.assign(y=topics).to_csv(folder / "messages.csv", index=False)
    exported(folder / "encoder")
    installed = Installed(folder)
    installed.run("fit old.xlsx --target y --id id --max-error 0.1 -o model --report fit.html")
    return installed


def test_the_main_job(installed):
    installed.run("predict model new.csv --explain -o out.xlsx")
    decisions = pd.read_excel(installed.folder / "out.xlsx")["decision"]
    truth = pd.read_parquet(installed.folder / "later.parquet")["y"]
    assert decisions.notna().mean() > 0.7
    assert (decisions != truth)[decisions.notna()].mean() < 0.13
    assert "as promised" in installed.run("evaluate model later.parquet")
    assert "No alarm" in installed.run("monitor model later.parquet")
    installed.run("recalibrate model later.parquet -o again")
    installed.run(REVIEW, "--queue", "queue.xlsx", code=4)
    assert "--max-error" in installed.run("fit --help")
    assert "Missing option" in installed.run("fit old.xlsx", code=2)


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("serve model", "serve"),
        (f"{REVIEW} --web", "serve"),
        ("demo --web", "serve"),
        (ENCODE, "text"),
        ("predict model later.parquet -o out.csv --scheduler tcp://127.0.0.1:0", "dask"),
    ],
)
def test_a_command_says_how_to_install_its_extra(installed, line, extra):
    assert f"pip install '.[{extra}]'" in installed.run(line, code=2)


def test_mlflow_says_how_to_install_its_extra(installed):
    said = installed.run("-c", "import sureset.mlflow", code=1, program="python")
    assert "pip install '.[mlflow]'" in said


def test_the_extras(installed):
    """This comes last, since it installs them."""
    installed.add_lowest(*EXTRAS)
    with installed.serving(f"{REVIEW.replace('done', 'web')} --web") as fetch:
        page = fetch("/")
        assert "<script" in page
        assert all(fetch(f"/{part}") for part in re.findall(r'(?:src|href)="/?([\w.]+)"', page))
        assert json.loads(fetch("/review/next", {"who": "a tab"}))["card"]
    with installed.serving("serve model") as fetch:
        assert "good" in fetch("/decide", {"id": 1, "x": 2, "region": "north", "day": "2024-05-01"})
    installed.run(ENCODE)
    installed.run("-c", _IN_PYTHON, program="python")


_IN_PYTHON = """
import mlflow.pyfunc, pandas as pd, sureset.dask, sureset.mlflow
from distributed import Client

sureset.mlflow.save_model(sureset.load("model"), "flavour")
assert len(mlflow.pyfunc.load_model("flavour").predict(pd.read_csv("new.csv"))) == 500
loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with Client(processes=False, n_workers=1, **loopback):
    sureset.dask.predict("model", "later.parquet", "shared.csv")
assert len(pd.read_csv("shared.csv")) == 500
"""
