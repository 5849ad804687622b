import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sureset
from sureset.data.formats import limits
from tests.simulation import classified, measured


def probabilities(name, columns, classes=3, **more):
    proba, labels = classified(np.random.default_rng(0), 600, classes)
    y = np.array(["cat", "dog", "owl"])[labels]
    table = pd.DataFrame(proba[:, : len(columns)], columns=columns).assign(y=y, **more)
    table.to_csv(name, index=False)
    return proba, y


@pytest.mark.parametrize(
    "columns", [["cat", "dog", "owl"], ["p_cat", "p_dog", "p_owl"], ["Cat %", "Dog %", "Owl %"]]
)
def test_calibrate_finds_the_probabilities(run, columns):
    proba, y = probabilities("p.csv", columns, text="a sentence", row=range(600), weight=0.5)
    run("calibrate p.csv --target y --max-error 20% -o model")
    run("predict model p.csv -o out.csv")
    expected = sureset.calibrate(proba, y, by_class=True).predict(proba).to_dict()["set"]
    assert pd.read_csv("out.csv")["set"].map(json.loads).tolist() == expected
    assert isinstance(sureset.load("model"), sureset.Policy)


def test_one_column_will_do_for_two_classes(run):
    proba, _ = probabilities("p.csv", ["p_cat"], classes=2)
    run("calibrate p.csv --target y -o model")
    top = np.array(["cat", "dog"])[proba.argmax(axis=1)]
    run("predict model p.csv -o out.csv")
    assert pd.read_csv("out.csv")["top"].tolist() == top.tolist()


def test_a_class_without_rows_keeps_its_column(run):
    probabilities("p.csv", ["cat", "dog", "owl"])
    pd.read_csv("p.csv").query("y != 'owl'").to_csv("p.csv", index=False)
    assert (
        run("calibrate p.csv --target y -o model --json")["calibration"]["class_rows"]["owl"] == 0
    )


def test_bad_probabilities_name_the_line(run):
    probabilities("p.csv", ["cat", "dog", "owl"])
    run("calibrate p.csv --target y -o model")
    table = pd.read_csv("p.csv")
    table.loc[0, "y"], table.loc[9, "dog"] = None, -0.5
    table.to_csv("p.csv", index=False)
    for line in ("calibrate p.csv --target y -o other", "evaluate model p.csv"):
        assert "line 11 of p.csv, a probability is negative" in run(line, code=2).stderr
    table.drop(columns="owl").to_csv("p.csv", index=False)
    assert (
        "no column for the label 'owl'" in run("calibrate p.csv --target y -o other", code=2).stderr
    )


def test_a_calibration_from_python_runs_on_the_command_line(run):
    proba, y = probabilities("p.csv", ["cat", "dog", "owl"])
    sureset.save(sureset.calibrate(proba, y), "model")
    assert run("evaluate model p.csv --target y --json")["verdict"] == "as promised"


@pytest.mark.parametrize("rule", ["--cutoff 0", "--tolerance 4"])
@pytest.mark.parametrize("command", ["fit --trees 20 --keep prediction", "calibrate"])
def test_regression(run, monkeypatch, command, rule):
    for seed, name in enumerate(("old.csv", "new.csv")):
        columns = np.transpose(measured(np.random.default_rng(seed), 1500))
        pd.DataFrame(columns, columns=["prediction", "spread", "y"]).to_csv(name, index=False)
    run(f"{command} old.csv --target y --task regression --max-error 0.1 {rule} -o model")
    run("predict model new.csv -o out.csv --quantile 0.9 --exceeding 1")
    out, y = pd.read_csv("out.csv"), columns[:, 2]
    summary = run("evaluate model new.csv --json")
    assert summary["coverage"]["value"] == y[(out["low"] <= y) & (y <= out["high"])].size / 1500
    assert (summary["verdict"], summary["decisions"]["verdict"]) == ("as promised",) * 2
    accepted = out["decision"].notna()
    if "cutoff" in rule:
        wrong = (out["decision"] == "above") != (y > 0)
    else:
        wrong = abs(out["decision"] - y) > 2
    assert summary["decisions"]["error"]["value"] == wrong[accepted].mean()
    assert np.mean(y <= out["quantile_0.9"]) == pytest.approx(0.9, abs=0.05)
    assert out["p_above_1"].mean() == pytest.approx(np.mean(y > 1), abs=0.04)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 211)
    assert run("evaluate model new.csv --json") == summary
    assert "doesn't apply" in run("predict model new.csv -o out.csv --p-values", code=2).stderr


def test_every_way_to_list_labels(run):
    random = np.random.default_rng(0)
    proba = random.random((300, 3)).round(3)
    lists = [np.array(["a", "b c", "d"])[row].tolist() for row in random.random((300, 3)) < proba]
    table, found = pd.DataFrame(proba, columns=["a", "b c", "d"]), []
    for spell in (", ".join, ";".join, " | ".join, json.dumps, str):
        table.assign(y=[spell(row) or "[]" for row in lists]).to_csv("p.csv", index=False)
        run("calibrate p.csv --target y --task multilabel -o model")
        found.append(run("evaluate model p.csv --json"))
    table.assign(y=lists).to_parquet("p.parquet")
    found.append(run("evaluate model p.parquet --json"))
    for summary in found:  # each model was made at its own moment
        del summary["history"][0]["time"]
    assert found == [found[0]] * 6
    expected = sureset.evaluate(
        sureset.calibrate_multilabel(table, lists).predict_set(table), lists
    )
    assert found[0]["sets"] == expected.to_dict()
    table.assign(y="a, e").to_csv("p.csv", index=False)
    assert "can't predict the label 'e'" in run("evaluate model p.csv").stderr


def test_tv_genres(run, data_folder):
    table = pd.read_csv(data_folder / "multilabel" / "tv-genre-probabilities.csv")
    table[::2].to_csv("old.csv", index=False), table[1::2].to_csv("new.csv", index=False)
    run("calibrate old.csv --target genre --task multilabel --max-error 0.1 -o model")
    summary = run("predict model new.csv -o out.csv --control all_labels --audit 0.1 --json")
    out = pd.read_csv("out.csv")
    assert summary["answers"]["Comedy"]["yes"] == (out["answer_Comedy"] == "yes").sum() > 100
    assert set(out["decision_Comedy"]) == {"yes", "no", "review"}
    checked = run("evaluate model new.csv --json")
    assert checked["sets"]["missed_share"] == pytest.approx(0.1, abs=0.03)
    assert checked["decisions"]["by_label"]["Comedy"]["verdict"] == "as promised"


def test_regression_is_compared_and_reported(run):
    columns = np.transpose(measured(np.random.default_rng(0), 900))
    pd.DataFrame(columns, columns=["a", "b", "y"]).to_csv("old.csv", index=False)
    table = "old.csv --target y --task regression --trees 20"
    found = run(f"compare {table} --cv 3 --alphas 0.1,0.2 --report compare.html --json")
    measurements = pd.DataFrame(found["comparison"]["measurements"]).set_index(["score", "alpha"])
    assert measurements["coverage"][:, 0.2].between(0.72, 0.88).all()
    assert found["comparison"]["advice"]["score"] in measurements.index
    run(f"fit {table} --cutoff 0 --max-error 0.1 -o model --report fit.html")
    run("evaluate model old.csv --report evaluate.html")
    for page in ("compare", "fit", "evaluate"):
        assert "Interval score" in Path(f"{page}.html").read_text()
    assert "look like training rows" in Path("evaluate.html").read_text()


def test_blanks_that_may_mean_no_label_are_pointed_out(run):
    x = np.random.default_rng(0).normal(size=(300, 2))
    fit = "fit tags.csv --target tags --task multilabel --trees 5 -o model"
    for none, is_doubtful in (("", True), ("[]", False)):
        tags = [";".join(np.array(["a", "b"])[row > 0]) or none for row in x]
        pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "tags": tags}).to_csv("tags.csv", index=False)
        # Read as unlabelled, the blank rows are unlike the others, so no promise is made.
        said = " ".join(run(fit, code=2 if is_doubtful else 0).output.split())
        assert ("write [] there" in said) == ("without a label are unlike" in said) == is_doubtful
        assert Path("model").exists() != is_doubtful
