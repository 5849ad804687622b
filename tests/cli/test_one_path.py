"""Python, the command line and a cluster give one table for one model and one batch."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sureset
from sureset.data.layout import Input
from sureset.jobs.job import Job
from sureset.jobs.predict import answer_table
from sureset.jobs.tasks.task import Request
from sureset.store.files import read_file
from tests.cli.test_cluster import partition

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")

FIT = "fit --features u,v --model forest --trees 30"
OUTPUT = "calibrate --target label --features no,yes"
RULE = "--max-error 0.15"
FEATURES, CLASSES, TAGS = ["u", "v"], ["no", "yes"], ["a", "b"]


def population(rows, seed, yes_kept=1.0):
    """Features, another model's output and outcomes for every task. "yes" can be made rare."""
    random = np.random.default_rng(seed)
    u, v = random.normal(size=(2, rows)).round(3)
    yes, b = (1 / (1 + np.exp(-2.5 * np.array([u, v])))).round(2)  # rounded, to make ties
    is_yes, is_b = random.random(rows) < yes, random.random(rows) < b
    table = pd.DataFrame(
        {
            "id": [f"{seed}-{at}" for at in range(rows)],
            "u": u,
            "v": v,
            "region": random.choice(["north", "south"], rows),
            "no": 1 - yes,
            "yes": yes,
            "label": np.where(is_yes, "yes", "no"),
            "a": yes,
            "b": b,
            "tags": np.array(["[]", "a", "b", "a;b"])[is_yes + 2 * is_b],
            "prediction": 4 * u,
            "amount": 4 * u + random.normal(size=rows),
            "other": v + random.normal(size=rows),
            "confidence": np.maximum(yes, 1 - yes),
            "correct": is_yes == (yes > 0.5),
        }
    )
    return table[~is_yes | (random.random(rows) < yes_kept)].reset_index(drop=True)


def by_label(policy, rows):
    proba, calibration = rows[TAGS], policy.calibration
    frames = [
        calibration.predict_set(proba).to_frame(),
        calibration.predict(proba).to_frame().add_prefix("answer_"),
        policy.decide(proba).to_frame().add_prefix("decision_"),
    ]
    return pd.concat(frames, axis=1)


def decided(columns):
    return lambda model, rows: model.decide(rows[columns]).to_frame()


# How each model is made, how Python asks it, and whether its rule lapses when "yes" is rare.
TASKS = {
    "classes": (f"{FIT} --target label {RULE}", decided(FEATURES), True),
    "bare policy": (f"{OUTPUT} {RULE}", decided(CLASSES), True),
    "no rule": (
        f"{FIT} --target label",
        lambda model, rows: model.predict_set(rows[FEATURES]).to_frame(),
        False,
    ),
    "folds": (
        f"{FIT} --target label --method cv --folds 2",
        lambda model, rows: model.predict_set(rows[FEATURES]).to_frame(),
        False,
    ),
    "strata": (
        f"{OUTPUT} --strata region {RULE}",
        lambda policy, rows: policy.decide(rows[CLASSES], strata=rows.region).to_frame(),
        True,
    ),
    "smoothed": (
        f"{FIT} --target label --smooth {RULE}",
        lambda model, rows: model.decide(rows[FEATURES], row_ids=rows.id).to_frame(),
        True,
    ),
    "smoothed bare policy": (
        f"{OUTPUT} --smooth {RULE}",
        lambda policy, rows: policy.decide(rows[CLASSES], row_ids=rows.id).to_frame(),
        True,
    ),
    "cutoff": (
        f"{FIT} --target amount --task regression --cutoff 0 {RULE}",
        decided(FEATURES),
        False,
    ),
    "tolerance": (
        "calibrate --target amount --features prediction --task regression --tolerance 4 " + RULE,
        decided("prediction"),
        False,
    ),
    "several targets": (
        f"{FIT} --target amount,other --task regression",
        lambda model, rows: model.predict_interval(rows[FEATURES]).to_frame(),
        False,
    ),
    "several labels": (
        f"calibrate --target tags --features a,b --task multilabel {RULE}",
        by_label,
        True,
    ),
    "answers": (
        f"calibrate --target correct --confidence confidence --task answers {RULE}",
        decided("confidence"),
        False,
    ),
}


def cells(table):
    """Each column as plain values, with None for a blank."""
    if isinstance(table, pd.DataFrame):
        return {name: pa.array(table[name], from_pandas=True).to_pylist() for name in table}
    return table.to_pydict()


@pytest.mark.parametrize("task", TASKS)
def test_every_way_in_gives_the_same_table(run, client, task):
    making, in_python, can_lapse = TASKS[task]
    population(3000, 0).to_csv("known.csv", index=False)
    run(f"{making} known.csv --id id -o model")
    for name, rows in (("ordinary", population(600, 1)), ("rare", population(3000, 2, 0.07))):
        rows.to_parquet(f"{name}.parquet")
        said = run(f"predict model {name}.parquet -o command.parquet").output
        has_lapsed = "no longer applies" in " ".join(said.split())
        assert has_lapsed == (can_lapse and name == "rare")
        expected = cells(pq.read_table("command.parquet"))

        partition(rows, name, [1, 7, 300])
        sureset.dask.predict("model", name, "cluster.parquet", client=client)
        assert cells(pq.read_table("cluster.parquet")) == expected

        chunks = []
        answer_table(Job(read_file("model"), Input(rows), Request()), chunks.append)
        assert cells(pa.concat_tables(chunks)) == expected

        assert expected.pop("id") == rows.id.tolist()
        assert cells(in_python(sureset.load("model"), rows)[list(expected)]) == expected


def test_smoothed_draws_follow_the_id_and_not_the_place(run):
    population(300, 0).to_csv("known.csv", index=False)
    run(f"{OUTPUT} known.csv --smooth --id id -o model")
    rows, found = population(2000, 1), []
    for table in (rows, rows[::-1], rows.assign(id=rows.id + "x")):
        table.to_csv("new.csv", index=False)
        run("predict model new.csv -o out.csv --p-values")
        found.append(pd.read_csv("out.csv").set_axis(table.index).sort_index().p_yes)
    assert found[0].equals(found[1])
    assert not found[0].equals(found[2])


def test_an_id_named_like_an_output_column_is_refused(run, client):
    making = "calibrate known.csv --target amount --features prediction --task regression -o model"
    population(300, 0).assign(width=range(300)).to_csv("known.csv", index=False)
    assert "predict writes" in run(f"{making} --id width", code=2).stderr
    run(making)
    population(50, 1).assign(width=range(50), p_above_1=range(50)).to_parquet("new.parquet")
    for options in ("--id width", "--id p_above_1 --exceeding 1"):
        said = run(f"predict model new.parquet -o out.csv {options}", code=2).stderr
        assert "predict writes" in said
    assert "predict writes" in run("monitor model new.parquet -o out.csv --id width", code=2).stderr
    with pytest.raises(sureset.InputError, match="predict writes"):
        sureset.dask.predict("model", "new.parquet", "out.csv", client=client, ids="width")
    assert not Path("out.csv").exists()
