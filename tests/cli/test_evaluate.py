"""`sureset evaluate` with audits, groups and strata, for every task."""

import numpy as np
import pandas as pd
import pytest

import sureset
from sureset.data.formats import limits
from tests.simulation import classified, measured


def table_of(task, rows, seed):
    """A model's output with the truth. The model is much worse in the region "far"."""
    random = np.random.default_rng(seed)
    is_far = random.random(rows) < 0.1
    is_noisy = is_far & (random.random(rows) < 0.4)
    if task == "regression":
        point, spread, y = measured(random, rows)
        columns = {"prediction": point, "spread": spread, "y": y + 3 * is_noisy}
    elif task == "classification":
        proba, labels = classified(random, rows, 2, sharpness=3, prior=[20, 1])
        y = np.array(["fine", "fraud"])[labels ^ is_noisy]
        columns = {"fine": proba[:, 0], "fraud": proba[:, 1], "y": y}
    else:
        proba = random.beta(0.1, 0.2, (rows, 2))
        truth = (random.random((rows, 2)) < proba) ^ is_noisy[:, None]
        y = np.array(["[]", "a", "b", "a, b"])[truth @ [1, 2]]
        columns = {"a": proba[:, 0], "b": proba[:, 1], "y": y}
    ids = [f"{seed}-{row}" for row in range(rows)]
    return pd.DataFrame({"id": ids, **columns, "region": np.where(is_far, "far", "near")})


def calibrated(run, task, rows=20_000):
    table_of(task, 4_000, 0).drop(columns="region").to_csv("known.csv", index=False)
    options = "--tolerance 3 --max-error 0.12" if task == "regression" else "--max-error 0.08"
    run(f"calibrate known.csv --target y --id id --task {task} {options} -o model")
    new = table_of(task, rows, 1)
    new.to_csv("new.csv", index=False)
    return new


def audited(run, new, share):
    """Which rows a person sees."""
    run(f"predict model new.csv --audit {share} -o out.csv")
    decisions = pd.read_csv("out.csv").filter(like="decision")
    is_seen = (decisions.isna() | (decisions == "review")).any(axis=1)
    new.assign(y=new["y"].where(is_seen)).to_csv("seen.csv", index=False)
    return is_seen


def coverage(found):
    return found["sets"]["all_labels"] if "sets" in found else found["coverage"]


TASKS = ["classification", "regression", "multilabel"]


@pytest.mark.parametrize("task", TASKS)
def test_an_audit_gives_the_figures_of_the_whole_batch(run, task, monkeypatch):
    new = calibrated(run, task)
    truth = coverage(run("evaluate model new.csv --json"))["value"]
    assert audited(run, new, 0.1).mean() < 0.9
    found = run("evaluate model seen.csv --strata region --json")
    assert coverage(found)["low"] < truth < coverage(found)["high"]
    monkeypatch.setattr(limits, "CHUNK_ROWS", 7_000)
    assert run("evaluate model seen.csv --strata region --json") == found


def test_missed_rows_are_weighted_even_if_unlabelled_rows_are_left_out(run):
    new = calibrated(run, "classification", 40_000)

    def missed(arguments):
        found = run(f"evaluate model {arguments} --json")
        return found["decisions"]["by_predicted"]["fraud"]["missed"]

    truth, is_seen = missed("new.csv")["value"], audited(run, new, 0.05)
    new[is_seen].to_csv("only.csv", index=False)
    new[is_seen].drop(columns="id").to_csv("nameless.csv", index=False)
    for arguments in ("seen.csv", "only.csv", "nameless.csv --audit 0.05"):
        assert missed(arguments)["low"] < truth < missed(arguments)["high"]
    assert missed("nameless.csv")["high"] < truth / 2
    assert "keep those rows with a blank label" in run("evaluate model nameless.csv").output


@pytest.mark.parametrize("task", TASKS)
def test_without_an_audit_there_is_no_figure(run, task):
    audited(run, calibrated(run, task, 2_000), 1e-9)
    assert coverage(run("evaluate model seen.csv --json"))["value"] is None
    text = " ".join(run("evaluate model seen.csv --report page.html").output.split())
    assert "Audit some accepted rows" in text
    assert "nan" not in text.split()


def test_the_rows_for_review_alone_give_no_figure(run):
    new = calibrated(run, "classification", 5_000)
    new[audited(run, new, 1e-9)].to_csv("reviewed.csv", index=False)
    found = run("evaluate model reviewed.csv --json")
    assert (coverage(found)["value"], found["verdict"]) == (None, "too few labels")
    assert found["decisions"]["by_predicted"]["fraud"]["missed"]["value"] is None


@pytest.mark.parametrize("task", TASKS)
def test_strata_reports_by_a_column_that_the_model_never_saw(run, task):
    new = calibrated(run, task, 5_000)
    found = run("evaluate model new.csv --strata region --json")["breakdown"]["by_stratum"]
    assert found["far"]["rows"] == (new["region"] == "far").sum()
    assert found["far"]["coverage"]["high"] < found["near"]["coverage"]["low"]
    assert "\nnear " in run("evaluate model new.csv --strata region").output
    assert found["far"]["error"]["low"] > 0.25 > found["near"]["error"]["high"]


@pytest.mark.parametrize("task", TASKS)
def test_groups_widen_the_intervals(run, task):
    new = calibrated(run, task, 100)
    new.loc[new.index.repeat(25)].to_csv("copies.csv", index=False)
    once, grouped = (
        coverage(run(f"evaluate model {arguments} --json"))
        for arguments in ("new.csv", "copies.csv --groups id")
    )
    assert grouped["value"] == pytest.approx(once["value"])
    assert grouped["high"] - grouped["low"] == pytest.approx(once["high"] - once["low"], rel=0.3)


def test_the_chance_of_a_claim_is_checked_without_being_asked(run):
    random = np.random.default_rng(0)
    chance = random.beta(1, 4, 8_000)
    y = (random.random(8_000) < chance) * random.exponential(1_000, 8_000)
    table = pd.DataFrame({"prediction": 1_000 * chance, "y": y})
    table[:3_000].to_csv("known.csv", index=False)
    table[3_000:].to_csv("new.csv", index=False)
    run("calibrate known.csv --target y --task regression -o model")
    (found,) = run("evaluate model new.csv --json")["exceeding"]
    assert (found["value"], found["verdict"]) == (0, "as estimated")
    assert found["stated"] == pytest.approx(0.2, abs=0.02)
    assert "chance of exceeding 500" in run("evaluate model new.csv --exceeding 500").output


def test_frames_have_the_columns_of_the_command_line(run):
    for task in ("classification", "regression"):
        known = table_of(task, 500, 0).drop(columns=["id", "region"])
        known.to_csv("known.csv", index=False)
        run(f"calibrate known.csv --target y --task {task} -o model")
        run("predict model known.csv -o out.parquet")
        written, cal = pd.read_parquet("out.parquet"), sureset.load("model")
        if task == "regression":
            frame = cal.predict(known["prediction"], spread=known["spread"]).to_frame()
        else:
            frame = cal.predict(known).to_frame()
            assert written["shortlist"].isna().equals(frame["size"] == 1)
        assert list(written) == list(frame)
        np.testing.assert_allclose(*(one.select_dtypes("number") for one in (written, frame)), 1e-5)


def test_the_model_remembers_its_group_column(run):
    table_of("classification", 600, 0).to_csv("known.csv", index=False)
    run("calibrate known.csv --target y --groups id -o model")
    new = table_of("classification", 100, 1)
    new.loc[new.index.repeat(25)].to_csv("copies.csv", index=False)
    found = coverage(run("evaluate model copies.csv --json"))
    assert found["high"] - found["low"] > 0.08


def test_columns_that_are_misnamed_or_all_zero_are_noticed(run):
    known = table_of("classification", 1_000, 0).drop(columns=["id", "region"])
    known.rename(columns={"fine": "fraud", "fraud": "fine"}).to_csv("swapped.csv", index=False)
    output = run("calibrate swapped.csv --target y -o model", code=2).output
    assert "they are in the order 'fine', 'fraud'" in " ".join(output.split())
    known.assign(y=known["y"].mask(known.index < 200, "new"), new=0).to_csv("0.csv", index=False)
    output = run("calibrate 0.csv --target y -o model").output
    assert "gives 'new' no probability on any row" in " ".join(output.split())


def test_a_few_more_rows_for_review_are_not_taken_for_an_audit(run):
    sure = np.tile([0.999, 0.001], 450)
    table = pd.DataFrame({"a": sure, "b": 1 - sure, "y": np.tile(["a", "b"], 450)})
    table.to_csv("known.csv", index=False)
    table.loc[:29, ["a", "b"]] = 0.5
    table.to_csv("new.csv", index=False)
    run("calibrate known.csv --target y --max-error 0.05 -o model")
    output = " ".join(run("evaluate model new.csv").output.split())
    assert "30 go to review" in output
    assert "left out" not in output
