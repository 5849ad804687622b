"""The MLflow flavour answers as `sureset predict` does."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import sureset
from sureset.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
TASKS = {
    "classes": "--target outcome --ignore amount,tags --max-error 0.1",
    "strata": "--target outcome --ignore amount,tags --strata region --max-error 0.2",
    "regression": "--target amount --ignore outcome,tags --task regression --tolerance 9 "
    "--max-error 0.1",
    "labels": "--target tags --ignore outcome,amount --task multilabel --max-error 0.2",
}


def loans(seed, rows):
    random = np.random.default_rng(seed)
    income, age = random.normal(50, 10, rows), random.integers(18, 80, rows)
    is_good = income + 3 * random.logistic(size=rows) > 48
    return pd.DataFrame(
        {
            "id": np.arange(rows) + 10_000 * seed,
            "income": income.round(3),
            "age": age,
            "region": random.choice(["north", "south"], rows),
            "outcome": np.where(is_good, "good", "bad"),
            "amount": income + random.normal(size=rows),
            "tags": np.where(is_good, "rich", "poor").astype(object)
            + np.where(age > 50, ",old", ""),
        }
    )


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def saved(task="classes", **options):
    loans(0, 1500).to_csv("known.csv", index=False)
    run(f"fit known.csv --id id --trees 10 {TASKS[task]} -o model.sureset")
    sureset.mlflow.save_model("model.sureset", "flavour", **options)
    return mlflow.pyfunc.load_model("flavour")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("task", TASKS)
def test_it_gives_the_table_of_predict(task):
    model, new = saved(task), loans(1, 300).set_axis(range(7, 307))
    new.to_csv("new.csv", index=False)
    run("predict model.sureset new.csv -o out.parquet")
    found, written = model.predict(new), pd.read_parquet("out.parquet")
    assert list(found) == list(written) == ["id", *model.metadata.get_output_schema().input_names()]
    assert found.index.equals(new.index)
    assert found.to_csv(index=False) == written.to_csv(index=False)
    assert {path.suffix for path in Path("flavour").iterdir()} == {"", ".sureset"}


@pytest.mark.parametrize("kind", [np.str_, np.bool_, np.int64])
def test_no_decision_stays_empty_when_cast_for_spark(kind, monkeypatch):
    monkeypatch.setattr(sureset.mlflow, "_is_in_spark", lambda: True)
    known, columns = loans(0, 3000), ["income", "age"]
    clf = sureset.ConformalClassifier(trees=10, max_error=0.08)
    clf.fit(known[columns], (known["outcome"] == "good").astype(kind))
    sureset.mlflow.save_model(clf, "flavour")
    new = loans(1, 200)[columns]
    model = mlflow.pyfunc.load_model("flavour")
    assert model.metadata.get_output_schema().input_dict()["decision"].type.name == "string"
    is_decided = model.predict(new)["decision"].astype(np.str_) != ""
    assert 0 < is_decided.sum() < 200
    assert is_decided.tolist() == clf.decide(new).accepted.tolist()


def test_a_broken_batch_is_stopped():
    model, new = saved(), loans(1, 300)
    with pytest.raises(sureset.DriftError):
        model.predict(new.assign(income=new["income"] * 30))


def test_parts_of_a_sorted_batch_are_decided_as_the_whole_is():
    model, new = saved(partial=True), loans(1, 2000).sort_values("income")
    whole = model.predict(new, params={"partial": False})
    parts = pd.concat(model.predict(new[start : start + 500]) for start in range(0, 2000, 500))
    assert whole["decision"].notna().mean() > 0.3
    assert parts["decision"].equals(whole["decision"])


def test_a_logged_model_loads_by_its_uri(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("runs").resolve().as_uri())
    known, columns = loans(0, 600), ["income", "age"]
    clf = sureset.ConformalClassifier("forest", trees=10, max_error=0.2)
    logged = sureset.mlflow.log_model(clf.fit(known[columns], known["outcome"]))
    new = loans(1, 50)[columns]
    found = mlflow.pyfunc.load_model(logged.model_uri).predict(new)
    assert found["decision"].notna().tolist() == clf.decide(new).accepted.tolist()


def test_nothing_is_written_over_or_left_behind():
    known = loans(0, 200)
    own = sureset.ConformalClassifier(LogisticRegression()).fit(known[["age"]], known["outcome"])
    with pytest.raises(sureset.InputError, match="yours to pickle"):
        sureset.mlflow.save_model(own, "flavour")
    assert not Path("flavour").exists()
    Path("notes.txt").write_text("mine")
    with pytest.raises(sureset.InputError, match="already there"):
        sureset.mlflow.save_model(own.calibration_, ".")
