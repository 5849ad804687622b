import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sureset
from sureset.data.layout import Input
from sureset.jobs import monitor as workflow
from sureset.jobs.tasks.task import Request
from tests.simulation import classified


def scored(name, rows, seed, first_id=None, *, labels=True, sort=False):
    """Another model's probabilities, as a table."""
    proba, y = classified(np.random.default_rng(seed), rows, 2, sharpness=3)
    first = seed * 100_000 if first_id is None else first_id
    table = pd.DataFrame(proba, columns=["no", "yes"]).assign(
        id=[f"c{at}" for at in range(first, first + rows)], y=np.array(["no", "yes"])[y]
    )
    table = table.sort_values("yes") if sort else table
    table.drop(columns=[] if labels else "y").to_csv(name, index=False)
    return table


def flipped(table):
    return table.assign(y=table["y"].map({"no": "yes", "yes": "no"}))


@pytest.fixture
def rule(run):
    scored("known.csv", 3000, 0)
    run("calibrate known.csv --target y --id id --max-error 0.05 -o rule.sureset")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("sureset.data.formats.limits.CHUNK_ROWS", 200)


@pytest.mark.usefixtures("rule", "small_chunks")
def test_sorted_rows_and_sorted_outcomes_raise_no_alarm(run):
    table = scored("new.csv", 3000, 1, labels=False, sort=True)
    is_right = (table["yes"] > 0.5) == (table["y"] == "yes")
    table.iloc[np.argsort(is_right)][["id", "y"]].to_csv("outcomes.csv", index=False)
    run("monitor rule.sureset new.csv")
    seen = run("monitor rule.sureset outcomes.csv --json")
    table.to_csv("whole.csv", index=False)
    whole = run("evaluate rule.sureset whole.csv --json")
    assert (seen["new_rows"], seen["new_labels"], seen["state"]) == (0, 3000, "rule.state")
    assert (seen["coverage"], seen["error"]) == (whole["coverage"], whole["decisions"]["error"])


@pytest.mark.usefixtures("rule")
def test_a_figure_past_its_limit_is_named_before_any_alarm(run):
    table = scored("new.csv", 600, 1)
    surest = table.nlargest(10, "yes").index
    table.loc[surest, "y"] = "no"
    table.to_csv("new.csv", index=False)
    said = " ".join(run("monitor rule.sureset new.csv").stdout.split())
    assert said.startswith("No alarm")
    assert "Past its limit: the error of 'yes' decisions" in said
    assert "evaluate the latest batch on its own." in said


@pytest.mark.usefixtures("rule")
def test_next_months_rows_and_corrected_labels_are_counted(run):
    scored("january.csv", 600, 1, first_id=0)
    february = scored("february.csv", 600, 2, first_id=0)
    feeds = ("january", "february", "february", "january")
    seen = [run(f"monitor rule.sureset {name}.csv --json") for name in feeds]
    assert [(one["new_rows"], one["corrected"]) for one in seen] == [(600, 0)] * 2 + [(0, 0)] * 2
    flipped(february).to_csv("february.csv", index=False)
    said = " ".join(run("monitor rule.sureset february.csv", code=3).stdout.split())
    assert "600 correct an earlier label" in said
    assert "sureset recalibrate rule.sureset" in said


@pytest.mark.usefixtures("rule")
def test_outcomes_that_fit_no_row_or_several_are_refused_by_name(run):
    scored("january.csv", 50, 1, first_id=0, labels=False)[["id", "y"]].to_csv("y.csv", index=False)
    assert "none of its ids" in run("monitor rule.sureset y.csv", code=2).stderr
    assert not Path("rule.state").exists()
    scored("february.csv", 50, 2, first_id=0, labels=False)
    run("monitor rule.sureset january.csv"), run("monitor rule.sureset february.csv")
    assert "The id 'c0', in line 2" in run("monitor rule.sureset y.csv", code=2).stderr
    scored("march.csv", 50, 3, first_id=0).rename(columns={"no": "other"}).to_csv("march.csv")
    assert "'no'" in run("monitor rule.sureset march.csv", code=2).stderr
    assert sureset.load("rule.state").totals.labelled == 0


@pytest.mark.usefixtures("rule")
def test_commands_at_once_lose_no_batch_and_no_alarm(run):
    for seed in range(1, 7):
        table = scored(f"{seed}.csv", 300, seed)
    flipped(table).to_csv("6.csv", index=False)

    def feed(seed):
        workflow.monitor(
            Path("rule.sureset"), Input(f"{seed}.csv"), Path("rule.state"), Request(), {}
        )

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(feed, range(6, 0, -1)))
    assert run("monitor rule.sureset 1.csv --json", code=3)["rows"] == 1800


@pytest.mark.usefixtures("rule")
def test_a_killed_command_leaves_the_state_whole_and_unlocked(run):
    flipped(scored("bad.csv", 300, 1)).to_csv("bad.csv", index=False)
    scored("next.csv", 300, 2)
    run("monitor rule.sureset bad.csv", code=3)
    stalls_while_saving = (
        "import os, sys, time; from sureset.cli import main; "
        "os.fsync = lambda _: (print('saving', flush=True), time.sleep(60)); main()"
    )
    command = [sys.executable, "-c", stalls_while_saving, "monitor", "rule.sureset", "next.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "saving\n"
        process.kill()
    seen = run("monitor rule.sureset next.csv --json", code=3)
    assert (seen["new_rows"], seen["rows"], seen["alarms"][0]["row"]) == (300, 600, 300)


@pytest.mark.usefixtures("small_chunks")
def test_regression_adapts_as_in_python_and_writes_the_same_intervals_again(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"prediction": random.normal(size=1500).round(4)})
    table["y"] = (table["prediction"] + random.normal(size=1500) * np.linspace(1, 6, 1500)).round(4)
    table.loc[1490:, "y"] = np.nan
    table[:300].to_csv("known.csv", index=False), table[300:].to_csv("new.csv", index=False)
    run("calibrate known.csv --target y --task regression -o model")
    assert not run("monitor model new.csv --state fixed --json", code=3)["holds"]
    assert "without --adapt" in run("monitor model new.csv --state fixed --adapt", code=2).stderr
    run("monitor model new.csv --adapt -o first.csv --report page.html")
    run("monitor model new.csv -o again.csv")
    monitor = sureset.Monitor(sureset.load("model"), adapt=True)
    expected = monitor.update(table["prediction"][300:], table["y"][300:])
    np.testing.assert_allclose(pd.read_csv("first.csv")["high"], expected.high)
    assert Path("first.csv").read_text() == Path("again.csv").read_text()
    assert "How has the stream gone?" in Path("page.html").read_text()


def test_multilabel_rows_and_their_outcomes(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.beta(0.3, 0.3, (1500, 3)), columns=list("abc"))
    truth = random.random((1500, 3)) < table.to_numpy()
    table = table.assign(
        id=range(1500), tags=[", ".join(table.columns[row]) or "a" for row in truth]
    )
    table[:1000].to_csv("known.csv", index=False)
    table[1000:].drop(columns="tags").to_csv("new.csv", index=False)
    table[1000:][["id", "tags"]].to_csv("outcomes.csv", index=False)
    run("calibrate known.csv --target tags --id id --task multilabel --max-error 0.2 -o model")
    run("monitor model new.csv -o sets.csv"), run("predict model new.csv -o all.csv")
    assert pd.read_csv("sets.csv").equals(pd.read_csv("all.csv")[["id", "set", "size"]])
    assert run("monitor model outcomes.csv --json")["labelled"] == 500
    table[1000:][["id"]].assign(tags="b").to_csv("outcomes.csv", index=False)
    assert run("monitor model outcomes.csv --json", code=3)["corrected"] > 400


def test_the_models_groups_are_allowed_for(run):
    def households(name, count, seed):
        table = scored(name, count, seed).rename(columns={"id": "household"})
        table.loc[table.index.repeat(30)].to_csv(name, index=False)

    households("known.csv", 1000, 0), households("new.csv", 12, 1)
    run("calibrate known.csv --target y --groups household -o model")
    assert run("monitor model new.csv --json")["coverage"]["low"] < 0.75
    assert sureset.load("model.state").totals.largest_group == 30


@pytest.mark.usefixtures("rule", "small_chunks")
def test_evaluate_and_recalibrate_match_outcomes_by_id(run):
    table = scored("new.csv", 2000, 1, labels=False)
    table.assign(y=table["y"].mask(table.index % 3 == 0)).to_csv("whole.csv", index=False)
    outcomes = table[table.index % 3 > 0][["y", "id"]].sample(frac=1, random_state=0)
    outcomes.to_parquet("outcomes.parquet", index=False)
    for command in ("evaluate rule.sureset {}", "recalibrate rule.sureset {} -o next"):
        joined = run(command.format("new.csv --outcomes outcomes.parquet --json"))
        assert joined == run(command.format("whole.csv --json"))
    pd.concat([outcomes, table[1:2]])[["id", "y"]].to_csv("twice.csv", index=False)
    said = run("evaluate rule.sureset new.csv --outcomes twice.csv", code=2).stderr
    assert "The id 'c100001', in line" in said


def test_answers_and_their_outcomes(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": range(3000), "sure": random.normal(size=3000) * 3})
    table["correct"] = random.logistic(size=3000) < table["sure"]
    table[:2000].to_csv("known.csv", index=False)
    table[2000:].drop(columns="correct").to_csv("new.csv", index=False)
    run("calibrate known.csv --task answers --target correct --confidence sure --id id -o model")
    assert "no sets" in run("monitor model new.csv -o sets.csv", code=2).stderr
    assert run("monitor model new.csv --json")["new_rows"] == 1000
    table[2000:][["id", "correct"]].to_csv("outcomes.csv", index=False)
    assert run("monitor model outcomes.csv --json")["error"]["value"] < 0.05
    table[2000:][["id"]].assign(correct="no").to_csv("outcomes.csv", index=False)
    run("monitor model new.csv --outcomes outcomes.csv --report page.html", code=3)
    assert "over 5% of the accepted rows are wrong" in Path("page.html").read_text()


def test_several_targets(run):
    numbers = np.random.default_rng(0).normal(size=(1000, 4))
    table = pd.DataFrame(numbers, columns=["prediction_a", "prediction_b", "a", "b"])
    table[:500].to_csv("known.csv", index=False), table[500:].to_csv("new.csv", index=False)
    run("calibrate known.csv --task regression --target a,b -o model")
    seen = run("monitor model new.csv -o intervals.csv --json")
    assert seen["coverage"] == run("evaluate model new.csv --json")["coverage"]


def test_a_feed_of_a_few_rows_to_a_run_is_found_broken_until_it_is_mended(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"income": random.lognormal(10, 0.5, 800)})
    table.assign(y=table["income"] > random.lognormal(10, 0.5, 800))[:600].to_csv(
        "known.csv", index=False
    )
    run("fit known.csv --target y --model forest --trees 5 -o m.sureset")
    said = []
    for at in range(6):
        (table[600 + 30 * at :][:30] * (100 if at < 2 else 1)).to_csv("new.csv", index=False)
        summary = workflow.monitor(
            Path("m.sureset"), Input("new.csv"), Path("m.state"), Request(), {}
        )
        said.append("broken" in " ".join(summary.alerts))
    assert said[:2] == [False, True]
    assert not any(said[4:])
