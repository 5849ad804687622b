import json
import re
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import sureset
from sureset.cli import app
from sureset.data.layout import Input
from sureset.jobs.queue.source import AlreadyAnsweredError
from sureset.web.ledger_queue import LedgerQueue
from sureset.web.service import Call
from tests.cli.conftest import run  # noqa: F401
from tests.guard.test_strange import STRANGE, blobs, forest
from tests.web.live import FIT, claims, in_process, records, sent

MODEL, LEDGER = Path("model"), Path("ledger")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    claims(2000, 0).to_csv(folder / "claims.csv", index=False)
    line = f"fit {folder}/claims.csv {FIT} -o {folder}/model"
    assert CliRunner().invoke(app, line.split()).exit_code == 0
    return folder / "model"


@pytest.fixture(autouse=True)
def cli(run, fitted):  # noqa: F811
    shutil.copy(fitted, MODEL)
    return run


@pytest.fixture
def client():
    with in_process(MODEL, LEDGER) as client:
        yield client


def query(text):
    with closing(sqlite3.connect(LEDGER)) as database:
        return database.execute(text).fetchall()


def task_table(task):
    table = claims(500, 1)
    p = 1 / (1 + np.exp(-6 * table["merit"]))
    value = table["merit"] + np.random.default_rng(0).normal(0, 0.1, len(table))
    is_paid = table["outcome"] == "pay"
    return {
        "classes": table,
        "no rule": table,
        "strata": table,
        "output": table[["id", "outcome"]].assign(pay=p, refuse=1 - p),
        "answers": table[["id"]].assign(confidence=p, outcome=is_paid),
        "regression": table.assign(outcome=value),
        "joint": table.assign(outcome=value, second=value + table["amount"] / 500),
        "multilabel": table[["id"]].assign(
            a=p, b=1 - p, outcome=np.where(is_paid, '["a"]', '["b"]')
        ),
    }[task]


FOREST = "fit --target outcome --model forest --trees 5"
TASKS = {
    "classes": f"{FOREST} --max-error 0.2 --smooth",
    "no rule": FOREST,
    "strata": f"{FOREST} --max-error 0.2 --strata region",
    "output": "calibrate --target outcome --max-error 0.2",
    "answers": "calibrate --target outcome --task answers --max-error 0.2",
    "regression": f"{FOREST} --task regression --tolerance 1 --max-error 0.2",
    "joint": FOREST.replace("outcome", "outcome,second") + " --task regression",
    "multilabel": "calibrate --target outcome --task multilabel --max-error 0.2",
}


@pytest.mark.parametrize("task", TASKS)
def test_every_task_answers_as_predict_does_and_its_ledger_is_a_table(cli, task):
    table = task_table(task)
    table[:380].to_csv("old.csv", index=False)
    (new := table[380:]).to_csv("new.csv", index=False)
    cli(f"{TASKS[task]} old.csv --id id -o model")
    cli("predict model new.csv -o out.parquet" + " --audit 0.2" * ("--max-error" in TASKS[task]))
    expected = records(pd.read_parquet("out.parquet"))
    with in_process(MODEL, LEDGER, audit=0.2) as client:
        rows, targets = records(new), client.service.model.targets
        answers = [client("/decide", row) for row in rows[:3]] + client("/decide", rows[3:])
        for found, wanted in zip(answers, expected, strict=True):
            assert list(found) == [*wanted, "ledger_row", "model_id", "hold"]
            for name, cell in wanted.items():
                assert found[name] == pytest.approx(cell, abs=1e-5), name
        schemas = client("/openapi.json")["components"]["schemas"]
        assert list(schemas["Answer"]["properties"]) == list(answers[0])
        assert set(schemas["Row"]["properties"]) == set(rows[0]).difference(targets)

        queue = LedgerQueue(client.service)
        (key,) = queue.waiting(1)
        card, truth = queue.card(key), rows[int(key) - 1]
        assert (card.shortlist, card.because) == ((), "")
        assert not {*targets, "pay", "confidence", "a"} & dict(card.cells).keys()
        queue.record(key, "; ".join(str(truth[name]) for name in targets))
        outcomes = records(new, "id", *targets)
        assert client("/outcomes", outcomes) == {"saved": 119, "unchanged": 1}
        assert client("/status")["monitor"]["labelled"] >= 100
        assert "sureset_outcomes 120" in client("/metrics")
        live, batch = (cli(f"evaluate model {name} --json") for name in ("ledger", "new.csv"))
        for name in ("rows", "coverage", "decisions"):
            assert live.get(name) == batch.get(name)
        client("/decide", schemas["Row"]["examples"][0])


@pytest.mark.filterwarnings("ignore:.*is taken for")
def test_a_row_that_is_sent_again_gets_the_same_answer_and_counts_once(client):
    row, other = sent(claims(2, 1))
    first = client("/decide", row)
    assert client("/decide", [dict(reversed(row.items())), other, other])[0] == first
    assert client("/decide", row | {"merit": 2})["ledger_row"] == 3
    assert "ledger_row" in client("/outcomes", {"id": row["id"], "outcome": "pay"}, 422)["detail"]
    assert client("/outcomes", {"ledger_row": 3, "outcome": "PAY"})["saved"] == 1
    del row["id"]
    numbers = [one["ledger_row"] for _ in range(2) for one in client("/decide", [row, row])]
    assert numbers == [4, 5, 4, 5]
    keyed = [client("/decide", row, **{"Idempotency-Key": key})["ledger_row"] for key in "aba"]
    assert keyed == [6, 7, 6]
    assert query("SELECT count(*) FROM rows") == [(7,)]


def test_rows_that_honestly_recur_all_count(cli):
    table = claims(600, 1)
    table.assign(merit=table["merit"].round()).drop(columns=["id", "amount"]).to_csv(
        "coarse.csv", index=False
    )
    cli(f"{FOREST} coarse.csv -o model")
    with in_process(MODEL, LEDGER) as client:
        row = {"merit": 1, "region": "north"}
        assert [client("/decide", row)["ledger_row"] for _ in range(2)] == [1, 2]
        assert [client("/decide", row | {"id": 7})["ledger_row"] for _ in range(2)] == [3, 3]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"amount": "lots"}, "'amount'"),
        ({"amount": [1]}, "'amount'"),
        ({"amount": 10**400}, "'amount'"),
        ({"merit": float("inf")}, "'merit'"),
        ({"region": "\ud800"}, "'region'"),
        ({"id": {"a": 1}}, "'id'"),
        (dict.fromkeys(map(str, range(300))), "at most 200"),
    ],
)
def test_a_bad_row_is_named_and_fails_alone(client, change, named):
    good, bad = sent(claims(2, 1))
    assert named in client("/decide", [good, bad | change], 422)["detail"]
    assert client("/status")["rows"] == 0
    client.service.decide(calls := [Call([bad | change]), Call([good])])
    assert [len(call.answers) for call in calls] == [0, 1]


@pytest.mark.filterwarnings("ignore:The label .* is not one of")
def test_bad_requests(client):
    client.service.audit = 1  # so that the monitor is shown each outcome
    (row,) = sent(claims(1, 1))
    for body in (b"{", b"\xff", b"[" * 100_000):
        client("/decide", body, 400)
    assert "1,048,576" in client("/decide", b"", 413, **{"Content-Length": "2000000"})["detail"]
    assert "'merit'" in client("/decide", {"amount": 1, "region": "north"}, 422)["detail"]
    assert client("/decide", []) == []
    client("/decide", [3], 422)
    client("/decide", {name.upper(): cell for name, cell in row.items() if name != "id"})
    client("/decide", row)
    good = {"id": row["id"], "outcome": "pay"}
    for bad in ({"outcome": "fraud"}, {"outcome": None}, {"id": "x"}, {"outcome": "refuse"}):
        client("/outcomes", [good, good | bad], 422)
    for number in (9, "2", 10**30):
        client("/outcomes", good | {"ledger_row": number}, 422)
    client("/outcomes?new_labels=true", good | {"outcome": "pending"}, 422)
    assert client("/status")["outcomes"] == 0
    assert client("/outcomes?new_labels=true", good | {"outcome": "fraud"})["saved"] == 1
    assert client("/status")["monitor"]["coverage"]["value"] == 0


def test_other_requests_cannot_change_how_a_number_is_read(client):
    rows = [
        row | {"amount": text}
        for row, text in zip(sent(claims(3, 1)), (400.125, "400,5", "1,5"), strict=True)
    ]
    client.service.decide(calls := [Call([row]) for row in rows])
    assert [call.failure for call in calls] == [None] * 3
    assert "far outside" not in calls[0].answers[0]


def test_a_broken_feed_is_held_one_row_at_a_time_until_it_is_mended():
    def one_by_one(client, table):
        calls = []
        for row in sent(table):
            client.service.decide([call := Call([row])])
            calls.append(json.loads(call.answers[0]))
        return pd.DataFrame(calls)

    def broken(rows, seed):
        table = claims(rows, seed)
        return table.assign(amount=table["amount"] / 30)

    with in_process(MODEL, LEDGER) as client:
        client("/decide", sent(claims(200, 1)))
        assert one_by_one(client, broken(150, 2))["decision"][100:].isna().all()
        (hold,) = client("/status")["holds"]
        assert (hold["kind"], "'amount'" in hold["why"]) == ("broken feed", True)
        assert 'sureset_hold{kind="broken feed"} 1' in client("/metrics")
    with in_process(MODEL, LEDGER) as client:
        assert client("/status")["state"] == "holding"
        assert one_by_one(client, claims(150, 3))["decision"][100:].notna().mean() > 0.6
        assert client("/status")["state"] == "deciding"
        assert {one["hold"] for one in client("/decide", sent(broken(60, 4)))} == {"broken feed"}
    held = query("SELECT count(*) FROM rows WHERE hold IS NOT NULL AND row <= 500")[0][0]
    assert Input(LEDGER).open().rows == 560 - held


def test_a_changed_class_mix_is_held_a_few_rows_at_a_time(client):
    table = claims(6000, 1)
    rare = table[(table["outcome"] == "refuse") | (table.index % 50 == 0)][:1000]
    for at in range(0, 1000, 20):
        answers = client("/decide", sent(rare[at : at + 20]))
        assert at < 800 or all(one["decision"] != "pay" for one in answers)
    assert "class mix" in [hold["kind"] for hold in client("/status")["holds"]]


def test_rows_of_an_unknown_class_are_held_a_few_at_a_time():
    sureset.save(forest().fit(*blobs(2_000, 1)), MODEL)
    X, _ = blobs(600, 13, unknown=0.15)
    rows = records(X.sample(frac=1, random_state=0))
    with in_process(MODEL, LEDGER) as client:
        answers = [one for at in range(0, 600, 20) for one in client("/decide", rows[at : at + 20])]
        assert any("strangest" in (one["reason"] or "") for one in answers)
        assert 'sureset_hold{kind="strange rows"} 1' in client("/metrics")


@pytest.mark.filterwarnings("ignore:The label .6. is not one of the classes")
def test_rows_that_the_gate_sent_to_review_are_not_monitored_as_decisions():
    sureset.save(forest().fit(*blobs(2_000, 1)), MODEL)
    X, y = blobs(600, 13, unknown=0.02)
    with in_process(MODEL, LEDGER, audit=0) as client:
        answers = client("/decide", records(X))
        assert any(STRANGE in (one["reason"] or "") for one in answers)
        assert not any(one["hold"] for one in answers)
        (target,) = client.service.model.targets
        outcomes = [{"ledger_row": at + 1, target: str(label)} for at, label in enumerate(y)]
        client("/outcomes?new_labels=true", outcomes)
        accepted = sum(one["decision"] is not None for one in answers)
        automated = client.service.watch.monitor.status().automated
        assert (automated.rows, round(automated.value * 600)) == (600, accepted)


def test_an_unknown_label_among_several_is_refused_unless_it_is_new(cli):
    table = task_table("multilabel")
    table[:380].to_csv("old.csv", index=False)
    cli(f"{TASKS['multilabel']} old.csv --id id -o model")
    with in_process(MODEL, LEDGER) as client:
        client("/decide", records(table[380:381]))
        outcome = {"ledger_row": 1, "outcome": ["a", "zebra"]}
        assert "'zebra'" in client("/outcomes", outcome, 422)["detail"]
        assert client("/outcomes?new_labels=true", outcome)["saved"] == 1
    assert Input(LEDGER).open().read().table["outcome"].to_pylist() == ['["a", "zebra"]']


def test_complaints_raise_no_alarm_and_a_failed_promise_lasts_until_it_is_ended():
    with in_process(MODEL, LEDGER, audit=0.1) as client:
        table = claims(3000, 1)
        answers = pd.DataFrame(client("/decide", sent(table)))
        wrong = table[answers["decision"].notna() & (answers["decision"] != table["outcome"])]
        client("/outcomes", records(table[answers["reason"] == "audit"], "id", "outcome"))
        assert client("/outcomes", records(wrong, "id", "outcome"))["saved"] > 50
        assert client("/status")["holds"] == []

        table = claims(1000, 2, border=1)
        answers = pd.DataFrame(client("/decide", sent(table)))
        client("/outcomes", records(table, "id", "outcome"))
    with in_process(MODEL, LEDGER) as client:
        (hold,) = client("/status")["holds"]
        assert (hold["kind"], "recalibrate" in hold["ends"]) == ("failed promise", True)
        assert not any(one["decision"] for one in client("/decide", sent(claims(100, 3))))
        assert client("/resume", b"")["state"] == "deciding"
    with in_process(MODEL, LEDGER) as client:
        assert sum(bool(one["decision"]) for one in client("/decide", sent(claims(100, 4)))) > 60


def test_a_backlog_does_not_bias_the_ledgers_table(cli):
    table = claims(6000, 1, border=0.3)
    table.to_csv("all.csv", index=False)
    with in_process(MODEL, LEDGER, audit=0.25) as client:
        answers = pd.DataFrame(client("/decide", sent(table)))
        is_wrong = answers["top"] != table["outcome"]
        is_done = ((answers["reason"] == "audit") & (table.index < 4500)) | is_wrong
        # The monitor is right to object, but only later rows are held.
        client("/outcomes", records(table[is_done], "id", "outcome"))
    truth, live = (cli(f"evaluate model {name} --json") for name in ("all.csv", "ledger"))
    found = live["decisions"]["error"]
    assert (
        found["low"]
        <= truth["decisions"]["error"]["value"]
        <= found["high"]
        < is_wrong[is_done].mean()
    )
    said = " ".join(cli(f"fit ledger {FIT} -o fresh").stdout.split())
    fair = int(re.search(r"the ([\d,]+) that are a fair sample", said)[1].replace(",", ""))
    assert 0.95 < fair / (answers["reason"][:4500] == "audit").sum() < 1.02
    assert f"{is_done.sum():,} labelled rows with 3 features" in said
    cli("evaluate model ledger --since 2000-01-01")
    assert "no rows" in cli("evaluate model ledger --since 2999-01-01", code=2).stderr
    assert "ledger" in cli("evaluate model all.csv --since 2000-01-01", code=2).stderr


def test_a_model_from_python_with_dates_and_numbers_for_classes(cli):
    table = claims(900, 1).drop(columns="id")
    days = pd.to_timedelta(np.random.default_rng(0).integers(300, size=900), "D")
    table = table.assign(opened=pd.Timestamp(2024, 1, 1) + days, is_urgent=table.index % 3 == 0)
    y = (table.pop("outcome") == "pay").astype(int)
    clf = sureset.ConformalClassifier("forest", trees=10, max_error=0.15, random_state=0)
    sureset.save(clf.fit(table[:600], y[:600]), MODEL)
    rows = records(table[600:].astype({"opened": str}))
    with in_process(MODEL, LEDGER, audit=0) as client:
        answers = client("/decide", rows)
        assert [one["decision"] for one in answers] == [
            top if is_accepted else None
            for made in [clf.decide(table[600:])]
            for top, is_accepted in zip(made.top, made.accepted, strict=True)
        ]
        assert answers[0]["model_id"] == clf.model_id_
        outcomes = [{"ledger_row": at, "outcome": one} for at, one in enumerate(y[600:], 1)]
        client("/outcomes", outcomes)
        assert client("/status")["monitor"]["coverage"]["value"] > 0.8
        cli("recalibrate model ledger --target outcome -o fresh")
        Path("fresh").replace(MODEL)
        assert "now answers" in client.service.tend()


def test_only_a_model_that_can_take_over_does(cli, client):
    first = client("/decide", row := sent(claims(1, 1))[0])
    table = claims(400, 2)
    table.assign(age=table["amount"] % 7).to_csv("wider.csv", index=False)
    table.rename(columns={"outcome": "other"}).to_csv("other.csv", index=False)
    table.to_csv("same.csv", index=False)
    for line, cause in (
        (None, "not a sureset file"),
        (f"fit wider.csv {FIT}", "'age'"),
        (f"fit other.csv {FIT.replace('outcome', 'other')}", "another --ledger"),
    ):
        MODEL.write_text("half" if line is None else "")
        if line:
            cli(f"{line} -o model")
        client.service.tend()
        status = client("/status")
        assert (status["model_id"], cause in status["refused_model"]) == (first["model_id"], True)
    fresh = cli(f"fit same.csv {FIT} -o model --json")["model_id"]
    client.service.tend()
    assert [one["model_id"] for one in client("/decide", [row, row | {"id": "new"}])] == [
        first["model_id"],
        fresh,
    ]


def test_the_ledger_is_private_and_old_rows_are_erased():
    with in_process(MODEL, LEDGER, keep_days=1) as client:
        old, new = sent(claims(2, 1))
        client("/decide", [old | {"name": "Old Secret"}, new | {"name": "New Secret"}])
        client.service.ledger._database.execute("UPDATE rows SET time = time - 9e4 WHERE row = 1")
        for _ in range(2):
            client.service.tend()
        files = list(Path().glob("ledger*"))
        assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
        assert len(files) == 3
        content = b"".join(path.read_bytes() for path in files)
        assert (b"Old Secret" in content, b"New Secret" in content) == (False, True)
        with pytest.raises(sureset.InputError, match="Another service"), in_process(MODEL, LEDGER):
            pass


def test_a_file_that_is_no_ledger_is_left_alone(cli):
    query("CREATE TABLE mine (a)")
    for path in (LEDGER, MODEL):
        before = path.read_bytes()
        assert "ledger" in cli(f"serve model --port 0 --ledger {path}", code=2).stderr
        assert path.read_bytes() == before


def test_another_host_needs_a_token(cli, monkeypatch):
    monkeypatch.delenv("SURESET_TOKEN", raising=False)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("It tried to listen."))
    assert "SURESET_TOKEN" in cli("serve model --host 0.0.0.0", code=2).stderr


def test_a_token_guards_all_that_holds_data():
    with in_process(MODEL, LEDGER, token="secret") as client:
        (row,), named = sent(claims(1, 1)), {"Host": "claims.example"}
        for path in ("/status", "/metrics", "/docs", "/openapi.json"):
            client(path, code=401, **named)
        for path in ("/decide", "/outcomes", "/resume", "/review/next"):
            client(path, row, 401, **named)
        client("/health", **named)
        client("/decide", row, Authorization="Bearer secret", **named)


def test_the_page_neither_overwrites_nor_takes_back_a_posted_outcome(client):
    client("/decide", sent(claims(200, 1)))
    queue = LedgerQueue(client.service)
    (early, late), (posted, typed) = queue.waiting(2), client.service.model.labels[:2]
    queue.record(late, posted)
    client("/outcomes", [{"ledger_row": int(key), "outcome": posted} for key in (early, late)])
    with pytest.raises(AlreadyAnsweredError):
        queue.record(early, typed)
    for key in (early, late):
        queue.retract(key)
    kept = query("SELECT outcome FROM rows WHERE outcome IS NOT NULL")
    assert [json.loads(text) for (text,) in kept] == [{"outcome": posted}] * 2
