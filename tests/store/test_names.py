"""A model file holds no category in plain text, since any may be a name."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import sureset
from sureset.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
DOCTORS = ["Doctor Alpha", "Doctor Bravo", "Doctor Charlie"]
NATIONAL_IDS = [f"000-12-{3400 + at}" for at in range(40)]
WARDS = ["0070011", "0070012", "0070013"]


def visits(rows, seed, doctors=(0.5, 0.3, 0.2)):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"age": random.integers(20, 80, rows), "ward": random.choice(WARDS, rows)})
    X["doctor"] = random.choice(DOCTORS, rows, p=doctors)
    X["national"] = random.choice(NATIONAL_IDS, rows)
    merit = 3.0 * (X["doctor"] == DOCTORS[1]) + (X["ward"] == WARDS[0]) + random.normal(size=rows)
    return X, np.where(merit > 1.5, "late", "early")


@pytest.mark.parametrize("model", ["forest", "auto"])
def test_a_saved_model_has_no_names_and_gives_the_same_answers(tmp_path, model):
    fitted = sureset.ConformalClassifier(model, trees=5, max_error=0.2).fit(*visits(500, 0))
    sureset.save(fitted, tmp_path / "model")
    content = (tmp_path / "model").read_bytes().lower()
    assert [n for n in (*DOCTORS, *NATIONAL_IDS, *WARDS) if n.lower().encode() in content] == []

    loaded, X = sureset.load(tmp_path / "model"), visits(30, 1)[0]
    X.loc[0, "doctor"], X.loc[1, "doctor"], X.loc[2, "doctor"] = "Doctor New", None, "DOCTOR BRAVO"
    for rows in (X, X.astype({"ward": int})):
        then, now = (one.decide(rows, explain=True).to_frame() for one in (fitted, loaded))
        assert now.equals(then)
        assert now["because"].str.contains("doctor = Doctor Bravo").any()
        assert now["reason"][0] == "unseen category in doctor"
    sureset.save(loaded, tmp_path / "again")
    assert sureset.load(tmp_path / "again").model_id_ == fitted.model_id_


@pytest.mark.parametrize(
    ("doctors", "named"),
    [((0.1, 0.1, 0.8), "are 'Doctor Charlie'"), ((0, 0.55, 0.45), "training's common categories")],
)
def test_the_commands_name_a_category_from_the_rows_in_hand(tmp_path, monkeypatch, doctors, named):
    monkeypatch.chdir(tmp_path)
    for name, (X, y) in {"old.csv": visits(500, 0), "new.csv": visits(500, 1, doctors)}.items():
        X.assign(y=y).to_csv(name, index=False)
    CliRunner().invoke(app, "fit old.csv --target y --model forest --trees 5 -o model")
    assert b"Doctor " not in (tmp_path / "model").read_bytes()
    output = CliRunner().invoke(app, "predict model new.csv -o out.csv --details").output
    assert named in " ".join(output.split())
