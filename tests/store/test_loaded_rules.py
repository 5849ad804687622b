"""Whatever is made from a loaded calibration saves with the rest of its file."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import sureset
from sureset.cli import app
from tests.simulation import classified


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(autouse=True)
def calibrated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("known.csv", "new.csv")):
        proba, y = classified(np.random.default_rng(seed), 1000, 2, sharpness=3)
        table = pd.DataFrame(proba, columns=["no", "yes"])
        table.assign(y=table.columns[y], key=range(1000)).to_csv(name, index=False)
    run("calibrate known.csv --target y --id key --max-error 0.1 -o first")


@pytest.mark.parametrize(
    "changed",
    [
        lambda policy: policy.tightened(0.9),
        lambda policy: policy.calibration,
        lambda policy: sureset.certify(policy.calibration, 0.2, eligible=np.arange(1000) > 9),
    ],
)
def test_the_id_column_is_kept(changed):
    sureset.save(changed(sureset.load("first")), "second")
    run("predict second new.csv -o out.csv")
    assert pd.read_csv("out.csv")["key"].tolist() == list(range(1000))


def test_fresh_rows_get_the_rule_that_was_saved_last():
    calibration = sureset.load("first").calibration
    sureset.save(sureset.certify(calibration, 0.2), "looser")
    sureset.save(calibration, "none")
    for name in ("looser", "none"):
        run(f"recalibrate {name} new.csv -o {name}-again")
    assert sureset.load("looser-again").certificates[-1].limit == 0.2
    assert isinstance(sureset.load("none-again"), sureset.Calibration)
