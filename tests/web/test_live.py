"""The real command, over months, under kills, and on a disk that fills."""

import json
import re
import resource
import shutil
import sqlite3
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPException
from pathlib import Path

import pandas as pd
import pytest

from tests.cli.conftest import run  # noqa: F401
from tests.test_docs import ROOT, write_example_tables
from tests.web.live import FIT, claims, command, records, sent

MODEL, CLIENTS, PATIENCE = "claims.sureset", 50, 120


@pytest.fixture(autouse=True)
def cli(run):  # noqa: F811
    claims(2000, 0).to_csv("claims.csv", index=False)
    run(f"fit claims.csv {FIT} -o {MODEL}")
    return run


def query(text):
    with closing(sqlite3.connect("claims.ledger")) as database:
        return database.execute(text).fetchall()


def wait_until(is_so):
    end = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < end
        time.sleep(0.01)


@contextmanager
def clients(count, work):
    """Run `work(number)` on so many threads. The block waits for them, and fails if one does."""
    with ThreadPoolExecutor(count) as pool:
        running = [pool.submit(work, number) for number in range(count)]
        yield
        for one in running:
            one.result()


@pytest.mark.slow
def test_three_months_with_a_drift_in_the_second(cli, tab):
    expect = pytest.importorskip("playwright.sync_api").expect

    def decided(table):
        parts = (sent(table[at : at + 20]) for at in range(0, len(table), 20))
        answers = pd.DataFrame([one for part in parts for one in client("/decide", part)])
        return answers.assign(outcome=table["outcome"].to_numpy())

    def error(answers):
        accepted = answers[answers["decision"].notna()]
        return (accepted["decision"] != accepted["outcome"]).mean()

    def review(answers):
        """People do the first few in a browser. The rest come from their case system."""
        truth, waiting = answers.set_index("id")["outcome"], answers[answers["decision"].isna()]
        page, before = tab(client.address), client("/status")["outcomes"]
        for done in range(before, before + 4):
            expect(page.locator("#count")).to_contain_text(f"{done:,} done")
            expect(page.locator("#because")).to_have_text("")
            label = truth[page.locator("dd").first.inner_text()]
            page.get_by_role("button", name=label).click()
        expect(page.locator("#count")).to_contain_text(f"{before + 4:,} done")
        page.goto(f"{client.address}/docs")
        assert client("/outcomes", records(waiting, "id", "outcome"))["unchanged"] == 4

    with command(MODEL, "--audit", "0.1") as client:
        review(january := decided(claims(1500, 1)))
        assert (client("/status")["state"], error(january) <= 0.1) == ("deciding", True)

        review(early_february := decided(claims(1500, 2, border=0.9)))
        assert error(early_february) > 0.2
        (hold,) = client("/status")["holds"]
        assert hold["kind"] == "failed promise"
        assert 'sureset_hold{kind="failed promise"} 1' in client("/metrics")
        review(late_february := decided(claims(1000, 3, border=0.9)))
        assert late_february["decision"].isna().all()

        recalibrate, move = hold["ends"].split("`")[1].split(" && ")
        fresh = cli(recalibrate.removeprefix("sureset "), "--json")
        assert 1000 <= fresh["rows"] < 1500
        answers = []

        def keep_asking(number):
            for row in sent(claims(300, 10 + number, border=0.9)):
                answers.append(client("/decide", row))
                time.sleep(0.05)
                if answers[-1]["model_id"] == fresh["model_id"]:
                    return

        with clients(4, keep_asking):
            wait_until(lambda: answers)
            Path(move.split()[1]).replace(move.split()[2])
        assert len({one["model_id"] for one in answers}) == 2
        client("/outcomes", [{"id": one["id"], "outcome": truth_of(one["id"])} for one in answers])

        review(march := decided(claims(1500, 4, border=0.9)))
        assert march["decision"].notna().mean() > 1 / 3
        assert error(march) <= 0.1
        status = client("/status")
        assert (status["state"], status["rows"]) == ("deciding", 5500 + len(answers))
    assert client.process.returncode == 0


def truth_of(row_id):
    seed, at = map(int, row_id[1:].split("-"))
    return claims(300, seed, border=0.9)["outcome"][at]


@pytest.mark.slow
def test_kills_under_fifty_clients_lose_nothing_and_count_nothing_twice():
    table, each, kills = claims(CLIENTS * 18, 1), 18, 4
    rows, outcomes = sent(table), records(table, "id", "outcome")
    answers, saved, cut_off, live = {}, {}, Counter(), []
    end = time.monotonic() + 2 * PATIENCE

    def persistently(path, body):
        while time.monotonic() < end:
            wait_until(lambda: live)
            try:
                return live[0](path, body)
            except (OSError, HTTPException, IndexError) as error:
                cut_off[type(error)] += 1
        pytest.fail("The service did not come back.")

    def work(number):
        for at in range(number * each, (number + 1) * each):
            answers[rows[at]["id"]] = persistently("/decide", rows[at])
            if at % 3 == 0:
                persistently("/outcomes", outcomes[at])
                saved[rows[at]["id"]] = outcomes[at]["outcome"]

    def check():
        known = dict(answers), dict(saved)
        held = query("SELECT id, answer, json_extract(outcome, '$.outcome') FROM rows")
        assert len(held) == len({row[0] for row in held})
        assert known[0].items() <= {row[0]: json.loads(row[1]) for row in held}.items()
        assert known[1].items() <= {row[0]: row[2] for row in held}.items()
        return len(held)

    with clients(CLIENTS, work):
        for round_ in range(1, kills + 2):
            with command(MODEL) as client:
                check()
                live.append(client)
                goal = len(rows) * round_ // (kills + 1)
                wait_until(lambda goal=goal: len(answers) >= goal)
                if round_ > kills:
                    wait_until(lambda: len(saved) == len(rows) // 3)
                    assert client("/decide", rows) == [answers[row["id"]] for row in rows]
                live.clear()
                client.process.kill()
    assert check() == len(rows)
    assert cut_off.total() >= kills
    assert query("PRAGMA integrity_check") == [("ok",)]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It limits another process's files.")
def test_a_full_disk_gives_an_error_and_no_unrecorded_decision():
    rows = sent(claims(60, 1))
    with command(MODEL) as client:
        client("/decide", rows[0])
        room = Path("claims.ledger-wal").stat().st_size + 100_000
        _, most = resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (room, most))
        replies = [client("/decide", row, None) for row in rows]
        assert {code for code, _ in replies} == {200, 503}
        answered = [answer for code, answer in replies if code == 200]
        assert [json.loads(text) for (text,) in query("SELECT answer FROM rows")] == answered
        assert all(list(answer) == ["detail"] for code, answer in replies if code == 503)
        client("/outcomes", [{"id": one["id"], "outcome": "pay"} for one in answered], 503)
        assert "sureset_write_failure 1" in client("/metrics")

        resource.prlimit(client.process.pid, resource.RLIMIT_FSIZE, (most, most))
        assert client("/decide", rows)[: len(answered)] == answered
        status = client("/status")
        assert (status["rows"], status["outcomes"], status["write_failure"]) == (60, 0, None)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_the_manuals_examples_run(cli):
    write_example_tables()
    blocks = re.findall(
        r"^```sh\n(.*?)^```", (ROOT / "docs/guides/live.md").read_text(), re.S | re.M
    )
    fit, serve, decide, outcome, status, recalibrate, move = "".join(blocks[:4]).splitlines()
    cli(fit.removeprefix("sureset "))
    with command(serve.removeprefix("sureset serve ")) as client:

        def shell(line):
            line = line.replace("http://127.0.0.1:8000", f"--noproxy '*' {client.address}")
            return subprocess.run(line, shell=True, check=True, capture_output=True).stdout

        first = json.loads(shell(decide))
        assert (first["top"], json.loads(shell(outcome))["saved"]) == ("good", 1)
        client("/decide", sent(january := pd.read_csv("january.csv")))
        client("/outcomes", records(january, "id", "outcome"))
        cli(recalibrate.removeprefix("sureset "))
        shell(move)
        wait_until(lambda: json.loads(shell(status))["model_id"] != first["model_id"])
