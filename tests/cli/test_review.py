"""`sureset review`, with a test in the part of the people and their spreadsheet."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from filelock import FileLock
from typer.testing import CliRunner

from sureset import InputError
from sureset.cli import app
from sureset.data.layout import Input
from sureset.jobs.queue.folder import opened
from sureset.jobs.queue.rounds import Rounds
from sureset.jobs.queue.table import ReviewRoles, ReviewTable

QUEUE = Path("final-queue.csv")
ANSWERS = (
    "review data.csv --target topic --id id --answer guess --confidence score --max-error 10% "
    "-o final.csv"
)


def read(path=QUEUE):
    reader = pd.read_excel if Path(path).suffix == ".xlsx" else pd.read_csv
    return reader(path, dtype=str, keep_default_na=False)


def filled(truth, path=QUEUE):
    queue = read(path)
    return queue.assign(**{truth.name: truth[queue["id"]].to_numpy()})


def finish(line, truth, path=QUEUE):
    """Answer every queue rightly, in another order. It gives all the queues, and the last words."""
    queues = []
    while (result := CliRunner().invoke(app, line.split(), catch_exceptions=False)).exit_code == 4:
        queues.append(read(path))
        table = filled(truth, path).sort_values("id")
        (table.to_excel if path.suffix == ".xlsx" else table.to_csv)(path, index=False)
        assert len(queues) < 20
    assert result.exit_code == 0, result.output
    return queues, " ".join(result.stdout.split())


def said(result):
    return " ".join(result.output.split())


@pytest.fixture
def truth(run):
    random, rows = np.random.default_rng(0), 600
    topics = np.array(["billing", "delivery", "=refund"])
    true, score = random.integers(3, size=rows), random.beta(40, 1, rows).round(4)
    guess = np.where(random.random(rows) < score, true, (true + 1) % 3)
    ids = [f"{at:05}" for at in range(rows)]
    columns = {"message": [f"café {at}" for at in ids], "guess": topics[guess], "score": score}
    data = pd.DataFrame({"id": ids, **columns})
    data.loc[:5, "guess"] = ""  # these make a second round
    data.to_csv("data.csv", index=False)
    return pd.Series(topics[true], ids, name="topic")


def test_a_systems_answers_end_as_a_finished_table(run, truth):
    first = run(ANSWERS, "--json", code=4)
    assert first["progress"]["expected"] >= first["pending"] == len(read())
    assert list(read()) == ["id", "message", "ticket", "topic"]
    assert QUEUE.read_bytes().startswith(b"\xef\xbb\xbf")
    assert not Path("final.csv").exists()

    queues, words = finish(f"{ANSWERS} --report final.html", truth)
    final, asked = read("final.csv").replace("'=refund", "=refund"), set(pd.concat(queues)["id"])
    assert list(final) == ["id", "topic", "source"]
    assert list(final["id"]) == list(truth.index)
    by_person = (final["source"] == "person").to_numpy()
    assert set(final["id"][by_person]) == asked
    assert 0 < len(asked) < 400
    assert list(final["topic"]) == list(np.where(by_person, truth, read("data.csv")["guess"]))
    assert "at most 10%" in words
    assert "at most 10%" in Path("final.html").read_text()
    assert set(read("final.review/fair-sample.csv")["id"]) <= asked


def test_one_of_our_models_with_a_workbook(run, model):
    model.drop(columns="outcome").to_csv("data.csv", index=False)
    truth, line = model.set_index("id")["outcome"], "review data.csv --using model --target outcome"
    run(f"{line} -o final.xlsx", code=4)
    book = openpyxl.load_workbook(queue := Path("final-queue.xlsx"))
    assert [cell.value for cell in book["labels"]["A"]] == ["bad", "good"]
    assert book.active.data_validations.count == 1
    assert "at most 15%" in finish(f"{line} -o final.xlsx", truth, queue)[1]
    assert set(read("final.xlsx")["source"]) == {"person", "model"}


def test_a_models_probabilities_are_hidden_and_an_answer_can_be_corrected(run):
    random = np.random.default_rng(0)
    yes = random.beta(0.05, 0.05, 900).round(4)
    label = np.where(random.random(900) < yes, "yes", "no")
    data = pd.DataFrame({"id": range(900), "Ticket": "T", "no": 1 - yes, "yes": yes, "why": label})
    data.drop(columns=["Ticket", "why"]).assign(label=label)[:400].to_csv("known.csv", index=False)
    data[400:].to_parquet("data.parquet")
    run("calibrate known.csv --target label --id id -o model")
    line = "review data.parquet --using model --target label --ignore why --max-error 0.2"
    run(line := f"{line} --classes yes,no -o final.parquet", code=4)
    assert list(read()) == ["id", "Ticket", "sureset_ticket", "label"]
    first(read(), label="maybe").to_csv(QUEUE, index=False)
    assert "not one of --classes" in said(run(line, code=2))
    QUEUE.unlink()

    finish(line, pd.Series(label, data["id"].astype(str), name="label"))
    first(read(), label="can't tell").to_csv(QUEUE, index=False)
    assert "blank in 1 row" in said(run(line))
    final = pd.read_parquet("final.parquet")
    assert list(final["id"][final["label"].isna()]) == [int(read()["id"][0])]


def test_a_start_that_fails_leaves_nothing(run, truth):
    for slip, words in (
        (f"{ANSWERS} --max-error 5", "max_error"),
        (f"{ANSWERS} --queue queue.doc", "which format"),
        (ANSWERS.replace("--target topic", "--target guess"), "another part"),
        (f"{ANSWERS} --target urgency", "one column"),
        (f"{ANSWERS} --port 8001", "--web"),
    ):
        assert words in said(run(slip, code=2))
        assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_the_estimate_is_never_rounded_below_the_rows_already_asked_about(run, truth):
    first, whole = re.findall(r"about (\d+)", said(run(ANSWERS, code=4)))
    assert int(whole) >= int(first)


def test_no_model_and_a_few_labels(run, loans):
    table = loans("all.csv", 700, opened=None)
    truth = pd.Series(np.where(table["income"] > 50, "high", "low"), table["id"], name="band")
    given = table.drop(columns="outcome").assign(band=[*truth[:5], *[""] * 695])
    given.to_csv("data.csv", index=False)
    queues, _ = finish("review data.csv --target band --id id --max-error 0.1 -o final.csv", truth)
    final = read("final.csv")
    assert set(final["source"][:5]) == {"person"}
    assert set(pd.concat(queues)["id"]).isdisjoint(truth.index[:5])
    assert (final["source"] == "model").mean() > 0.5
    assert (final["band"] != truth.to_numpy()).mean() < 0.1


def test_numbers_with_decimal_commas(run):
    random = np.random.default_rng(0)
    price, doubt = random.uniform(50, 90, 400).round(2), random.uniform(0, 1, 400)
    guess = (price + doubt * random.normal(size=400)).round(2)
    data = pd.DataFrame({"id": range(400), "guess": guess, "score": 1 - doubt})
    data.to_csv("data.csv", index=False)
    line = ANSWERS.replace("topic", "price") + " --tolerance 2"
    run(line, code=4)
    queue = filled(pd.Series(price, data["id"].astype(str), name="price"))
    typed = [str(value).replace(".", ",") for value in queue["price"]]
    queue.assign(price=["cheap", *typed[1:]]).to_csv(QUEUE, sep=";", index=False)
    assert "'cheap'" in run(line, code=2).output
    queue.assign(price=["?", *typed[1:-1], ""]).to_csv(QUEUE, sep=";", index=False)
    run(line, code=4)
    journal = pd.read_json("final.review/answers.jsonl", lines=True)["label"]
    assert [journal[0], *map(float, journal[1:])] == ["?", *queue["price"][1:-1]]


def test_a_queue_as_excel_returns_it_is_read_rightly(run, truth):
    run(ANSWERS, code=4)
    queue = filled(truth)
    expected = dict(zip(queue["id"], queue["topic"], strict=True))
    queue["topic"] = [f" {t.upper()}." if at % 2 else t for at, t in enumerate(queue["topic"])]
    queue["topic"] = queue["topic"].replace("=refund", "'=refund")
    queue = queue.assign(id=queue["id"].astype(int), notes="seen").sort_values("message")

    queue.assign(topic=queue["topic"].where(np.arange(len(queue)) >= 7)).to_csv(QUEUE, index=False)
    before = QUEUE.read_bytes()
    assert "still has 7 rows to answer" in said(run(ANSWERS, code=4))
    assert QUEUE.read_bytes() == before

    queue[["id", "topic"]].to_csv(QUEUE, sep=";", index=False)
    finish(ANSWERS, truth)
    final = read("final.csv").replace("'=refund", "=refund").set_index("id")
    assert final["topic"][list(expected)].to_dict() == expected


def first(queue, **cells):
    changed = queue.copy()
    changed.loc[0, list(cells)] = list(cells.values())
    return changed


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda q: first(q, topic="biling"), "'biling' in line 2 of final-queue.csv looks like"),
        (lambda q: first(q, topic="d"), "a slip for 'delivery'"),
        (lambda q: q.assign(topic="1"), "labels that the model never gives"),
        (lambda q: first(q, ticket="r1-bbbbb"), "never gave out"),
        (lambda q: first(q, id="1.2E+15").drop(columns="ticket"), "its id '1.2E+15' fits no row"),
        (lambda q: q.assign(id=sorted(q["id"])), "sorted apart"),
        (lambda q: pd.concat([q, first(q, topic="?")[:1]]), "One row has two answers"),
        (lambda q: q.drop(columns="topic"), "no column 'topic'"),
    ],
)
def test_a_doubtful_queue_is_refused_by_name(run, truth, change, words):
    run(ANSWERS, code=4)
    change(filled(truth)).to_csv(QUEUE, index=False)
    before = QUEUE.read_bytes()
    assert words in said(run(ANSWERS, code=2))
    assert QUEUE.read_bytes() == before
    assert not Path("final.review/answers.jsonl").exists()


def test_new_classes_are_taken(run, truth):
    run(ANSWERS, code=4)
    read().assign(topic=lambda q: ["fraud", "bill", *[""] * (len(q) - 2)]).to_csv(QUEUE)
    assert "taken as new classes: 'fraud'" in said(run(ANSWERS, "--new-class", "bill", code=4))
    assert run(ANSWERS, "--json", code=4)["progress"]["reviewed"] == 2


def test_changes_between_runs_are_noticed(run, truth):
    run(ANSWERS, code=4)
    assert "began with --max-error 0.1" in said(run(ANSWERS.replace("10%", "20%"), code=2))
    data = read("data.csv")
    for changed, words in (
        (data[1:], "had 600 rows and now has 599"),
        (first(data, message="other"), "its column 'message' differs"),
        (data[::-1], "same order"),
    ):
        changed.to_csv("data.csv", index=False)
        assert words in said(run(ANSWERS, code=2))
    data[data.columns[::-1]].to_csv("data.csv", sep=";", index=False)
    run(ANSWERS, code=4)


def test_work_outlasts_an_open_queue_a_second_run_and_a_torn_write(run, truth):
    run(ANSWERS, code=4)
    filled(truth).assign(notes="mine").to_csv(QUEUE, index=False)
    answered = QUEUE.read_bytes()
    with FileLock("final.review/lock"):
        assert "Another run" in run(ANSWERS, code=2).output

    (lock := Path("~$final-queue.csv")).touch()
    assert "open in a spreadsheet" in said(run(ANSWERS, code=2))
    assert QUEUE.read_bytes() == answered
    lock.unlink()
    with Path("final.review/answers.jsonl").open("a") as journal:
        journal.write('{"row": 3, "la')
    progress = run(ANSWERS, "--json", code=4)["progress"]
    assert Path("final.review/1-final-queue.csv").read_bytes() == answered
    assert progress["reviewed"] == answered.count(b"mine")

    second = read()
    QUEUE.write_bytes(answered)  # a spreadsheet saves the old queue over the new one
    assert run(ANSWERS, "--json", code=4)["progress"] == progress
    assert read().equals(second)

    finish(ANSWERS, truth)
    Path("final.csv").write_text("edited by hand")
    kept = re.search(r"is now (\S+)\.", run(ANSWERS).stderr)[1]
    assert Path(kept).read_text() == "edited by hand"


@pytest.mark.slow
def test_the_page_follows_the_rounds_and_outlasts_a_kill(run, truth, tab):
    def start():
        command = [sys.executable, "-m", "sureset", *ANSWERS.split(), "--web", "--port", "0"]
        server = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        servers.append(server)
        return server, tab(next(line.split()[-1] for line in server.stderr if "http://" in line))

    def answer(page):
        page.wait_for_selector("#row:visible, #rest:has-text('All done')")
        if page.locator("#row").is_hidden():
            return False
        assert page.locator("dt").all_text_contents() == ["id", "message"]
        seen.append(name := page.locator("dd").first.text_content())
        page.keyboard.press(keys[truth[name]])
        page.wait_for_function(
            "n => !row.checkVisibility() || !cells.innerText.includes(n)", arg=name
        )
        return True

    servers, seen, data = [], [], read("data.csv")
    right = data.assign(guess=np.where(data["guess"] == "", "", truth), score=0.9999)
    right.to_csv("data.csv", index=False)
    try:
        server, page = start()
        page.wait_for_selector("#options button")
        keys = {name[1:]: name[0] for name in page.locator("#options button").all_text_contents()}
        for _ in range(3):
            answer(page)
        server.kill()
        server.wait()

        # The queue does all but the last two rows of the round, and the page does the rest.
        assert run(ANSWERS, "--json", code=4)["progress"]["reviewed"] == 3
        filled(truth)[:-2].to_csv(QUEUE, index=False)
        server, page = start()
        while answer(page):
            assert len(seen) < 20
        assert "at most 10%" in page.locator("#rest").inner_text()
        assert server.wait(60) == 0
    finally:
        for server in servers:
            server.send_signal(signal.SIGTERM)
            server.communicate()
    final = read("final.csv").replace("'=refund", "=refund").set_index("id")
    assert len(seen) == len(set(seen)) > 5
    assert list(final["topic"][seen]) == list(truth[seen])
    assert set(final["source"][seen]) == {"person"}


def test_what_the_page_takes_back_stays_taken_back(run, truth):
    roles = ReviewRoles(target="topic", answer="guess", confidence="score", ids=("id",))
    table = ReviewTable(Input("data.csv"), roles, {"max_error": 0.1, "error_of": "accepted"})
    with opened(Path("final.review"), table) as folder:
        rounds = Rounds(folder)
        slip, unknown, kept = rounds.waiting(3)
        assert rounds.card(slip).shortlist == []
        for key, label in ((slip, "biling"), (unknown, None), (kept, "fraud")):
            rounds.record(key, label)
        rounds.retract(slip)
        assert rounds.waiting(1) == [slip]
        assert set(rounds.question().labels) == {*truth, "fraud"}
        with pytest.raises(InputError, match="closed"):
            rounds.record("600", "billing")
    progress = run(ANSWERS, "--json", code=4)["progress"]
    assert (progress["reviewed"], progress["cant_tell"]) == (2, 1)
    assert read()["id"][0] == truth.index[int(slip)]


def test_the_page_does_not_call_a_search_s_surest_rows_the_least_sure(truth):
    roles = ReviewRoles(target="topic", answer="guess", confidence="score", ids=("id",))
    limits = {"max_missed": {truth.iloc[0]: 0.3}, "error_of": "accepted"}
    with opened(Path("final.review"), ReviewTable(Input("data.csv"), roles, limits)) as folder:
        while folder.review.progress.step == "checking":
            rows = folder.review.pending
            folder.review.record(rows, truth.iloc[rows])
        assert "are not verified for these rows" in Rounds(folder).headway().note
