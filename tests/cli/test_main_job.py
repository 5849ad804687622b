import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import sureset
from sureset.data.formats import limits


def read(name):
    return pd.read_csv(name, dtype={"id": str})


def test_predict_writes_a_row_for_each_row(run, model):
    summary = run("predict model new.csv -o out.csv --p-values --json")
    out = read("out.csv")
    assert list(out) == [
        "id",
        "top",
        "set",
        "size",
        "error",
        "decision",
        "reason",
        "p_bad",
        "p_good",
        "confidence",
        "shortlist",
    ]
    assert out["id"].tolist() == model["id"].tolist()
    sets = out["set"].map(json.loads)
    assert (sets.map(len) == out["size"]).all()
    assert (sets.map(lambda labels: "bad" in labels) == (out["p_bad"] > 0.1)).all()
    assert (out["decision"].isna() == out["reason"].notna()).all()
    assert (out["error"].notna() == ((out["size"] == 1) | out["decision"].notna())).all()
    assert summary["decisions"]["accepted"] == out["decision"].notna().sum() > 100
    assert summary["singleton_rate"] == (out["size"] == 1).mean()
    facts, is_bad = run("info model --json"), out["set"] == '["bad"]'
    lone = summary["singleton_error"]["by_predicted"]["bad"]["value"]
    decided = {
        k: p["rate"]["value"]
        for p in facts["policy"]["promises"]
        for k in p["labels"]
        if p["risk"] == "error"
    }
    expected = np.where(out["decision"][is_bad].isna(), lone, decided["bad"])
    assert out["error"][is_bad].tolist() == pytest.approx(expected, abs=1e-4)


def test_python_and_the_command_line_agree(run, model):
    run("predict model new.csv -o out.parquet --alpha 0.2")
    clf, out = sureset.load("model"), pq.read_table("out.parquet").to_pydict()
    assert out["set"] == clf.predict_set(model, 0.2).to_dict()["set"]
    assert [label is not None for label in out["decision"]] == clf.decide(model).accepted.tolist()
    expected = sureset.evaluate(clf.predict_set(model), model["outcome"]).to_dict()
    assert expected.items() <= run("evaluate model new.csv --json").items()


def test_a_model_from_python_runs_on_the_command_line(run, loans):
    table = loans(
        "loans.csv",
        member=lambda t: t["income"] > 55,
        code=lambda t: t["region"].map({"north": "True", "south": "2.0"}),
    )
    X = table[["income", "member", "code", "opened"]]
    clf = sureset.ConformalClassifier(trees=10).fit(X, table["outcome"])
    sureset.save(clf, "model")
    run("predict model loans.csv -o out.parquet")
    assert pq.read_table("out.parquet")["set"].to_pylist() == clf.predict_set(X).to_dict()["set"]
    assert "--target" in run("evaluate model loans.csv", code=2).stderr
    assert run("evaluate model loans.csv --target outcome --json")["looks_like_training_rows"]


@pytest.mark.parametrize(
    "options", ["--smooth", "--smooth --id id --method cv --folds 2", "--strata region"]
)
def test_chunks_and_formats_change_nothing(run, loans, monkeypatch, options):
    loans("loans.csv")
    run(f"fit loans.csv --target outcome --ignore id --trees 10 -o model {options}")
    loans("new.csv", 300, seed=1), loans("new.parquet", 300, seed=1)

    def results(data):
        summary = run(f"predict model {data} -o out.csv --p-values --json")
        return summary, Path("out.csv").read_text(), run(f"evaluate model {data} --json")

    whole = results("new.csv")
    monkeypatch.setattr(limits, "CHUNK_ROWS", 37)
    assert results("new.csv") == results("new.parquet") == whole


@pytest.mark.parametrize("options", ["--target outcome", "--target income --task regression"])
def test_the_order_and_case_of_columns_change_no_model(run, loans, options):
    table = loans("clean.csv")
    table.iloc[:, ::-1].rename(columns={"region": "REGION"}).to_csv("other.csv", index=False)
    loans("new.csv", 100, seed=1)
    for name in ("clean", "other"):
        run(f"fit {name}.csv {options} --id id --trees 10 -o model")
        run(f"predict model new.csv -o {name}-sets.csv")
    assert Path("clean-sets.csv").read_text() == Path("other-sets.csv").read_text()


def test_pipes_one_row_and_no_rows(run, model):
    run("predict model new.csv -o out.csv")
    lines, expected = (Path(name).read_text().splitlines() for name in ("new.csv", "out.csv"))
    for rows in (0, 1):
        result = run("predict model - -o -", stdin="\n".join(lines[: rows + 1]))
        assert result.stdout.splitlines() == expected[: rows + 1]
        assert f"Wrote {rows} row" in result.stderr


def test_a_broken_batch_stops_and_writes_nothing(run, model, loans):
    loans("cents.csv", seed=1, income=lambda table: table["income"] * 100)
    Path("out.csv").write_text("earlier")
    assert "'income'" in run("predict model cents.csv -o out.csv", code=3).stderr
    assert Path("out.csv").read_text() == "earlier"
    assert "looks broken" in run("predict model cents.csv -o out.csv --allow-drift").stdout


def test_odd_rows_go_to_review(run, model):
    model.loc[0, "region"], model.loc[1, "income"] = "east", np.nan
    model.to_csv("new.csv", index=False)
    run("predict model new.csv -o out.csv")
    assert read("out.csv")["reason"][:2].tolist() == [
        "unseen category in region",
        "blank in income",
    ]


def test_odd_rows_are_told_of_without_a_rule(run, loans):
    loans("loans.csv")
    run("fit loans.csv --target outcome --id id --trees 10 -o model")
    loans("new.csv", 3, region=["north", "west", "east"], income=[np.nan, 50, 50])
    odd = run("predict model new.csv -o out.csv --json")["odd_rows"]
    assert odd == {"unseen category in region": 2, "blank in income": 1}
    assert "unseen category in region" in run("predict model new.csv -o out.csv").stdout
    assert "unlike any" not in run("predict model loans.csv -o out.csv").stdout


def test_a_bad_last_row_leaves_the_earlier_file(run, model, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_ROWS", 50)
    Path("new.csv").write_text(Path("new.csv").read_text() + "9,plenty,north,2021-01-01,good\n")
    Path("out.csv").write_text("earlier")
    assert "line 402" in run("predict model new.csv -o out.csv", code=2).stderr
    assert Path("out.csv").read_text() == "earlier"
    assert not list(Path().glob(".*"))


def test_an_audit_samples_all_rows(run, model):
    run("predict model new.csv -o all.csv")
    run("predict model new.csv -o out.csv --audit 0.3")
    accepted, audited = read("all.csv")["decision"].notna(), read("out.csv")["reason"] == "audit"
    assert 0.14 < audited[~accepted].mean() < 0.46  # three standard errors, for 75 rows
    assert 0.2 < audited[accepted].mean() < 0.4


def test_a_changed_class_mix_is_said(run, loans):
    loans("loans.csv", 6000, opened=None)  # later dates would be a change of another kind
    run("fit loans.csv --target outcome --id id --trees 20 --max-error 0.2 -o model")
    table = loans("new.csv", 6000, seed=1)
    assert run("predict model new.csv -o out.csv --json")["standing"]["applies"]
    table[(table["outcome"] == "bad") | (table.index % 10 == 0)].to_csv("new.csv", index=False)
    summary = run("predict model new.csv -o out.csv --json")
    assert summary["singleton_error"]["class_mix"]["has_moved"]
    assert not summary["standing"]["applies"]


def test_evaluate_minds_the_labels(run, model):
    model.loc[:2, "outcome"] = [None, None, "fraud"]
    model.to_csv("new.csv", index=False)
    summary = run("evaluate model new.csv --json")
    assert (summary["rows"], summary["unlabelled_rows"], summary["unknown_label_rows"]) == (
        398,
        2,
        1,
    )
    decisions = summary["decisions"]
    is_within = all(own["error"]["value"] <= 0.15 for own in decisions["by_predicted"].values())
    assert decisions["verdict"] == ("as promised" if is_within else "not confirmed")
    assert not summary["looks_like_training_rows"]
    model.loc[5, "outcome"] = "Good"
    model.to_csv("new.csv", index=False)
    assert "'Good' is taken for 'good'" in run("evaluate model new.csv").stderr


def test_monitor_counts_a_batch_once_and_takes_late_labels(run, model, loans):
    loans("bare.csv", 400, seed=1, outcome=None)
    feeds = ("bare.csv", "bare.csv", "new.csv", "new.csv")
    seen = [run(f"monitor model {name} --state state --json") for name in feeds]
    assert [(s["rows"], s["labelled"]) for s in seen] == [
        (400, 0),
        (400, 0),
        (400, 400),
        (400, 400),
    ]
    assert "--alpha 0.1" in run("monitor model new.csv --state state --alpha 0.2", code=2).stderr
    assert "not a sureset file" in run("monitor model new.csv --state loans.csv", code=2).stderr
    loans("worse.csv", 400, seed=2, outcome=lambda table: table["outcome"][::-1].to_numpy())
    assert not run("monitor model worse.csv --state state -o out.csv --json", code=3)["holds"]
    assert list(read("out.csv")) == ["id", "top", "set", "size"]


def test_monitor_knows_a_batch_without_ids(run, loans):
    loans("loans.csv", id=None), loans("bare.csv", 20, 1, id=None, outcome=None)
    loans("new.csv", 20, 1, id=None), loans("next.csv", 20, 2, id=None)
    run("fit loans.csv --target outcome --trees 10 -o model")
    seen = [
        run(f"monitor model {name}.csv --state state --json") for name in ("bare", "new", "next")
    ]
    assert [(s["rows"], s["labelled"]) for s in seen] == [(20, 0), (20, 20), (40, 40)]


def test_the_demo_ends_with_a_certified_rule(run):
    assert "This rule automates" in run("demo -o kept").stdout
    assert run("info kept/biopsies.sureset --json")["policy"]["automated"]["value"] > 0.5


def test_help_imports_no_numeric_library():
    command = [sys.executable, "-X", "importtime", "-m", "sureset", "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "scipy", "pandas", "pyarrow", "sklearn"}


def test_predict_does_without_scikit_learn(model):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "sureset",
        "predict",
        "model",
        "new.csv",
        "-o",
        "-",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "numba" in done.stderr
    assert "sklearn" not in done.stderr


def test_credit_g(run, data_folder):
    data = data_folder / "binary" / "credit-g.csv"
    error = run("fit --target class --by-class -o model --json", data)["singleton_error"]
    assert 0.4 < error["singleton_rate"]["value"] < 0.65
    for label, about in (("good", 0.09), ("bad", 0.35)):
        assert error["by_predicted"][label]["low"] < about < error["by_predicted"][label]["high"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["binary", "multiclass", "regression"])
def test_every_public_set_runs(run, data_folder, kind):
    options = "--target target --task regression" if kind == "regression" else "--target class"
    files = sorted((data_folder / kind).glob("*.csv"))
    assert files
    for data in files:
        fitted = run(f"fit {options} --trees 20 -o model --json", data)
        assert not fitted["left_out"]
        assert run("predict -o out.csv --json model", data)["rows"] == fitted["rows"]
        assert run("evaluate --json model", data)["rows"] == fitted["rows"]
