"""Calibrated probabilities, logits and weights on the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import sureset
from sureset.tables import limits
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
