import json
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sureset
from sureset.pipeline.predictor import Predictor
from sureset.store.files import read_file, write_file
from tests.cli.conftest import loans, model, run  # noqa: F401
from tests.store import kinds

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
FIT = "--target outcome --id id --trees 20 --max-error 0.15 --json"


def table(seed=0):
    X = pd.DataFrame(np.random.default_rng(seed).normal(size=(400, 2)), columns=["a", "b"])
    return X, np.where(X["a"] + np.sin(np.arange(400)) / 2 > 0, "yes", "no")


@pytest.mark.parametrize("estimator", ["forest", LogisticRegression()], ids=["ours", "own"])
def test_the_id_changes_with_all_that_decides_a_row_and_with_nothing_else(estimator):
    def fitted(rows=0, **changes):
        settings = {"trees": 5, "max_error": 0.1, "random_state": 0} | changes
        return sureset.ConformalClassifier(estimator, **settings).fit(*table(rows))

    first = fitted()
    others = [fitted(1), fitted(random_state=1), fitted(max_error=0.2), fitted(alpha=0.2)]
    others.append(fitted().recalibrate(*table(2)))
    assert fitted().model_id_ == first.model_id_
    assert len({one.model_id_ for one in (first, *others)}) == 6
    assert others[-1].predictor_.history[-1].previous_id == first.model_id_
    (step,) = first.predictor_.history
    later = replace(first.predictor_, history=(replace(step, time="2100-01-01T00:00:00Z"),))
    assert later.id == first.model_id_


def test_a_saved_id_is_the_digest_of_what_the_file_holds(tmp_path):
    ids = set()
    paths = [path for path in kinds.SAVED.glob("version-2/*.sureset") if "own" not in path.name]
    models = [one for one in map(read_file, paths) if isinstance(one, Predictor)]
    for predictor in models:
        write_file(tmp_path / "file", predictor)
        manifest = json.loads(zipfile.ZipFile(tmp_path / "file").read("manifest.json"))
        assert manifest["model_id"] == replace(read_file(tmp_path / "file")).id == predictor.id
        ids.add(predictor.id)
    assert len(ids) == len(models) > 2


def test_info_and_reports_say_which_model_it_is(run, model):  # noqa: F811
    pd.read_csv("loans.csv", dtype=str).iloc[:, ::-1].to_csv("turned.csv", index=False)
    info, again = run("info model --json"), run(f"fit loans.csv {FIT} -o again")
    (fit,) = info["history"]
    assert info["model_id"] == again["model_id"] == sureset.load("model").model_id_
    assert abs((datetime.now(UTC) - datetime.fromisoformat(fit["time"])).total_seconds()) < 600
    assert (fit["version"], fit["rows"]) == (sureset.__version__, 1200)
    assert (info["options"]["max_error"], info["options"]["ids"]) == (0.15, ["id"])
    turned, other = (run(f"fit {name}.csv {FIT} -o again") for name in ("turned", "new"))
    assert turned["history"][0]["data_digest"] == fit["data_digest"]
    assert other["history"][0]["data_digest"] != fit["data_digest"]
    assert info["model_id"] in run("info model").stdout
    run("evaluate model new.csv --report report.html")
    page = Path("report.html").read_text()
    for said in (info["model_id"], fit["time"], fit["data_digest"], "max_error=0.15"):
        assert said in page
