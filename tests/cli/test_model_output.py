"""Calibrated probabilities, logits and weights on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import sureset
from sureset.data.formats import limits
from tests.simulation import classified

CLASSES = ["cat", "dog", "owl"]
PROBABILITIES = [f"prob_{name}" for name in CLASSES]


def output_of_a_network(rows, seed, scale=3):
    proba, labels = classified(np.random.default_rng(seed), rows, sharpness=2)
    logits = pd.DataFrame(scale * np.log(proba) + 2, columns=CLASSES)
    return logits.assign(label=np.array(CLASSES)[labels])


def as_probabilities(table):
    return table.assign(
        **pd.DataFrame(special.softmax(table[CLASSES], axis=1), table.index, CLASSES)
    )


@pytest.fixture
def overconfident(run):
    as_probabilities(output_of_a_network(3000, 0)).to_parquet("known.parquet")
    run("calibrate known.parquet --target label --nonconformity hinge -o model")
    return as_probabilities(output_of_a_network(3000, 1))


def test_predict_adds_the_probabilities_that_python_gives(run, overconfident):
    overconfident.to_parquet("new.parquet")
    run("predict model new.parquet --probabilities -o out.parquet")
    expected = sureset.calibrate_probabilities(sureset.load("model")).predict(overconfident)
    np.testing.assert_array_equal(pd.read_parquet("out.parquet")[PROBABILITIES], expected.proba)


def test_probabilities_follow_a_class_mix_that_has_moved(run, overconfident):
    new = overconfident[(overconfident["label"] == "owl") | (overconfident.index % 6 == 0)]
    new.to_parquet("new.parquet")
    run("predict model new.parquet --probabilities -o out.parquet")
    share = (new["label"] == "owl").mean()
    assert pd.read_parquet("out.parquet")["prob_owl"].mean() == pytest.approx(share, abs=0.04)
    unmoved = sureset.calibrate_probabilities(sureset.load("model")).predict(new)
    assert unmoved.proba[:, 2].mean() < share - 0.1


def test_a_batch_that_no_class_mix_explains_gets_no_probabilities(run, overconfident):
    as_probabilities(output_of_a_network(3000, 1, scale=0.1)).to_parquet("new.parquet")
    run("predict model new.parquet --probabilities -o out.parquet")
    assert pd.read_parquet("out.parquet")[PROBABILITIES].isna().all(axis=None)


def test_evaluate_gives_the_ece_in_any_chunks_and_draws_it(run, overconfident, monkeypatch):
    overconfident.to_csv("new.csv", index=False)
    found = run("evaluate model new.csv --json --report page.html")
    assert found["reliability"]["ece"] > 0.15
    assert found["calibrated_reliability"]["ece"] < 0.04
    assert "Do the probabilities mean what they say?" in Path("page.html").read_text()
    monkeypatch.setattr(limits, "CHUNK_ROWS", 333)
    chunked = run("evaluate model new.csv --json")
    assert all(chunked[name] == found[name] for name in ("reliability", "calibrated_reliability"))


@pytest.mark.parametrize("source", ["command", "python"])
def test_logits_are_remembered_by_every_command(run, source):
    known, new = (output_of_a_network(2000, seed, scale=60) for seed in (0, 1))
    known.to_csv("known.csv", index=False), new.to_csv("new.csv", index_label="id")
    if source == "command":
        run("calibrate known.csv --target label --logits --max-error 0.1 -o model")
        run("recalibrate model new.csv -o again")
        assert sureset.load("again").calibration.logits
    else:
        cal = sureset.calibrate(known[CLASSES], known["label"], logits=True)
        sureset.save(sureset.certify(cal, 0.1), "model")
    run("predict model new.csv --probabilities -o out.csv")
    accepted = pd.read_csv("out.csv")["decision"].notna()
    assert accepted.mean() > 0.25
    assert accepted.tolist() == sureset.load("model").decide(new).accepted.tolist()
    assert run("evaluate model new.csv --target label --json")["verdict"] == "as promised"
    run("monitor model new.csv --target label --id id --state state")
    as_probabilities(new).to_csv("new.csv")
    assert "they are probabilities" in " ".join(
        run("predict model new.csv -o -", code=2).stderr.split()
    )


def test_logit_columns_are_found(run):
    table = output_of_a_network(300, 0).assign(age=40, share=0.5)
    table.to_csv("plain.csv", index=False)
    assert "--logits" in run("calibrate plain.csv --target label -o model", code=2).stderr
    named = table[table["label"] != "owl"].rename(columns={name: f"z_{name}" for name in CLASSES})
    named.to_csv("named.csv", index=False)
    named.assign(cat=named["z_cat"] - named["z_dog"])[["cat", "label"]].to_csv(
        "one.csv", index=False
    )
    for name, classes in (("plain", CLASSES), ("named", CLASSES), ("one", CLASSES[:2])):
        run(f"calibrate {name}.csv --target label --logits -o model")
        cal = sureset.load("model")
        assert list(cal.class_names) == classes
        assert (cal.proba.argmax(axis=1) == cal.labels).mean() > 0.6


def shifted(task, rows, shift):
    """Rows whose outcome is harder to predict further right, with their true weights."""
    random = np.random.default_rng(shift)
    x = random.normal(shift, size=rows)
    table = pd.DataFrame({"prediction": x, "label": x + random.normal(size=rows) * np.exp(x / 2)})
    if task == "classification":
        table = as_probabilities(output_of_a_network(rows, shift, scale=1))
        table.loc[x > 1, "label"] = random.choice(CLASSES, (x > 1).sum())
    return table.assign(ratio=np.exp(x))


@pytest.mark.filterwarnings("ignore:.*weigh too much")
@pytest.mark.parametrize("command", ["calibrate", "fit --model forest --trees 10"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_weights_restore_coverage(run, task, command):
    shifted(task, 6000, 0).to_csv("known.csv", index=False)
    (new := shifted(task, 2000, 1)).to_csv("new.csv", index=False)
    score = "absolute" if task == "regression" else "hinge"
    make = f"{command} known.csv --target label --task {task} --nonconformity {score} -o model"
    run(f"{make} --ignore ratio")
    assert run("evaluate model new.csv --json")["verdict"] == "below promise"
    assert "without weights" in run("evaluate model new.csv --weights ratio", code=2).stderr
    assert "With their weights" in " ".join(run(f"{make} --weights ratio").stdout.split())
    found = run("evaluate model new.csv --json" + " --report page.html" * (command == "calibrate"))
    assert found["verdict"] == "as promised"
    assert found["coverage"]["value"] > 0.865
    assert found["coverage"]["value"] < 0.935 or "forest" in command  # few trees tie often

    new.rename(columns={"ratio": "odds"}).to_csv("other.csv", index=False)
    assert "--weights" in run("predict model other.csv -o out.csv", code=2).stderr
    run("predict model other.csv --weights odds --allow-drift -o out.csv")
    model, out = sureset.load("model"), pd.read_csv("out.csv")
    if task == "regression":
        ask = model.predict if command == "calibrate" else model.predict_interval
        rows = new["prediction"] if command == "calibrate" else new
        np.testing.assert_allclose(out["high"], ask(rows, weights=new["ratio"]).high)
    else:
        ask = model.predict if command == "calibrate" else model.predict_set
        assert out["size"].tolist() == ask(new, weights=new["ratio"]).sizes.tolist()
        assert out["error"].isna().all()


def test_a_few_infinite_intervals_leave_the_others_a_mean_width(run):
    (table := shifted("regression", 300, 0)).to_csv("known.csv", index=False)
    table.assign(ratio=np.where(table.index < 2, 1e6, 1)).to_csv("new.csv", index=False)
    run("calibrate known.csv --target label --task regression --weights ratio -o model")
    said = " ".join(run("predict model new.csv -o out.csv").stdout.split())
    width = pd.read_csv("out.csv")["width"][2]
    assert f"{width:.4g} wide on average, apart from 2 that are infinite" in said


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "calibrate known.csv --target label --weights ratio --max-error 0.1 -o m",
            "without weights",
        ),
        ("fit known.csv --target label --weights ratio --method cv -o m", "random split"),
        ("calibrate known.csv --target label --weights ratio --task multilabel -o m", "apply"),
        ("predict model known.csv --probabilities -o out.csv", "without weights"),
        ("monitor model known.csv --state state", "without weights"),
        ("recalibrate model known.csv -o m", "need no weights"),
        ("predict model blank.csv -o out.csv", "blank or negative in line 4"),
    ],
)
def test_what_weights_do_not_support_is_refused(run, line, message):
    (table := shifted("classification", 300, 0)).to_csv("known.csv", index=False)
    table.assign(ratio=table["ratio"].mask(table.index == 2)).to_csv("blank.csv", index=False)
    run("calibrate known.csv --target label --weights ratio -o model")
    assert message in " ".join(run(line, code=2).stderr.split())
