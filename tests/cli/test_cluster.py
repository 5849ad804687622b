"""On a real local cluster, with worker processes on loopback."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import sureset
from sureset.data.layout import Input
from sureset.jobs import predict as workflow
from sureset.jobs.tasks.task import Request
from tests.cli.test_rules import write_output


def partition(table, folder, sizes):
    Path(folder).mkdir()
    for part, (start, stop) in enumerate(zip([0, *sizes], [*sizes, len(table)], strict=True)):
        table[start:stop].to_parquet(f"{folder}/part-{part}.parquet", index=False)


def for_every_task(table):
    """With prose, several targets, lists of labels, and another system's confidence."""
    random, is_good = np.random.default_rng(len(table)), table.outcome == "good"
    sounds_good = is_good ^ (random.random(len(table)) < 0.2)
    words = random.choice(["late", "paid", "asked", "moved", "called", "wrote"], (len(table), 6))
    return table.assign(
        note=[" ".join(row) for row in words] + np.where(sounds_good, " in full", " not yet"),
        spent=table.income / 2 + random.normal(size=len(table)),
        tags=table.outcome + np.where(table.region == "north", "|cold", ""),
        correct=is_good,
    )


FIT = "fit --trees 10 --features income,region,opened"


@pytest.mark.parametrize(
    ("making", "more"),
    [
        (f"{FIT},note --target outcome --smooth --max-error 0.2", "--audit 0.2 --probabilities"),
        (f"{FIT} --target outcome --smooth --id id --method cv --folds 2 --model forest", ""),
        (f"{FIT} --target spent --task regression --id id --tolerance 2 --max-error 0.2", ""),
        ("fit --trees 10 --features region,outcome --target income,spent --task regression", ""),
        (f"{FIT} --target tags --task multilabel --max-error 0.2 --id id", "--audit 0.2"),
        ("calibrate --task answers --target correct --confidence income --max-error 0.2", ""),
    ],
    ids=["prose", "forest", "regression", "several targets", "multi-label", "answers"],
)
@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
def test_results_equal_one_machines_for_any_partitioning(run, loans, client, making, more):
    for_every_task(loans("loans.csv")).to_csv("loans.csv", index=False)
    run(f"{making} loans.csv -o model")
    table = for_every_task(loans("new.parquet", 900))
    table.to_parquet("new.parquet")

    def results(data, where=""):
        summary = run(f"predict model {data} -o out.csv --json {more} {where}")
        return summary, Path("out.csv").read_text(), run(f"evaluate model {data} --json {where}")

    expected = results("new.parquet")
    for folder, sizes in (("few", [450]), ("many", [1, 1, 40, *range(100, 900, 170)])):
        partition(table, folder, sizes)
        assert results(folder, f"--scheduler {client.scheduler.address}") == expected
    assert sureset.dask.evaluate("model", "many", client=client).to_dict() == expected[2]


def test_explanations_equal_one_machines(run, loans, client):
    for_every_task(loans("loans.csv")).to_csv("loans.csv", index=False)
    run(f"{FIT},note --target outcome --id id --max-error 0.2 loans.csv -o model")
    partition(for_every_task(loans("new.parquet", 60)), "parts", [1, 25])
    line = "predict model parts --explain --audit 0.2 --allow-drift -o"
    run(f"{line} here.csv")
    run(f"{line} there.csv --scheduler {client.scheduler.address}")
    assert Path("there.csv").read_text() == Path("here.csv").read_text()
    assert "income = " in Path("there.csv").read_text()


def test_a_certificate_lapses_by_the_whole_batch(run, client):
    write_output("known.csv", 3000, (0.5, 0.5), 0)
    run("calibrate known.csv --target label --max-error 0.05 -o model")
    partition(write_output("new.csv", 3000, (0.9, 0.1), 1), "parts", [5, 1000, 2000])
    expected, written = run("predict model parts -o out.csv --json"), Path("out.csv").read_text()
    assert not expected["standing"]["applies"]
    with pytest.warns(sureset.SuresetWarning, match="no longer applies"):
        found = sureset.dask.predict("model", "parts", "out.csv", client=client)
    assert json.loads(json.dumps(found.to_dict())) == expected
    assert Path("out.csv").read_text() == written


def test_a_worker_killed_midway(run, model, client):
    partition(model, "parts", list(range(10, 400, 10)))
    expected, killed = run("predict model parts -o out.csv --json"), []
    written = Path("out.csv").read_text()

    def kill_once(doing, done, total):
        if done >= 100 and not killed:
            killed.append(min(client.run(os.getpid).values()))
            os.kill(killed[0], signal.SIGKILL)

    with sureset.dask.cluster_runner(client) as on_cluster:
        summary = workflow.predict(
            "model", Input("parts"), "out.csv", Request(), run=on_cluster, on_progress=kill_once
        )
    assert killed
    assert (json.loads(json.dumps(summary.to_dict())), Path("out.csv").read_text()) == (
        expected,
        written,
    )


def test_bad_input_on_a_worker_is_still_bad_input(run, model, client):
    where = f"--scheduler {client.scheduler.address}"
    assert "Only Parquet" in run(f"evaluate model new.csv {where}", code=2).stderr
    partition(model.astype({"income": str}).assign(income="plenty"), "parts", [200])
    assert "row 1 of" in run(f"evaluate model parts {where}", code=2).stderr
