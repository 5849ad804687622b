"""Every example in the manual runs, and the reference misses nothing."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import sureset
from sureset.cli import app
from sureset.scores.base import BY_NAME
from tests.simulation import classified

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These need a cluster and the synthetic study, which tests/cli and tests/comparison set up.
# tests/cli/test_monthly_loop.py plays the reviewers for the examples about claims.
# tests/web/test_live.py runs the service's.
RUN_ELSEWHERE = (
    "claims.sureset",
    "claims-2",
    "--scheduler",
    "tv_viewer",
    "client=",
    "sureset serve",
    "loans.ledger",
    "pyspark",
)
SLOW = ("reference/scores", "evidence/papers")


def write_example_tables():
    random = np.random.default_rng(0)
    for at, (name, rows) in enumerate({"loans": 1500, "january": 300, "february": 300}.items()):
        income, region = random.normal(50, 10, rows), random.choice(["north", "south"], rows)
        outcome = np.where(income + 2 * random.logistic(size=rows) > 46, "good", "bad")
        columns = {"income": income, "region": region, "outcome": outcome}
        pd.DataFrame({"id": np.arange(rows) + 2000 * at, **columns}).to_csv(
            f"{name}.csv", index=False
        )
    for prefix, rows in (("", 800), ("new-", 400)):
        proba, labels = classified(random, rows, 2, sharpness=3)
        reviews = pd.DataFrame(proba, columns=["negative", "positive"])
        reviews.assign(label=reviews.columns[labels]).to_csv(f"{prefix}reviews.csv", index=False)
        is_right = proba.argmax(axis=1) == labels
        pd.DataFrame({"score": proba.max(axis=1), "correct": is_right}).to_csv(
            f"{prefix}answers.csv", index=False
        )
        area, age = random.uniform(30, 200, (2, rows))
        houses = pd.DataFrame(
            {"area": area, "age": age, "price": area * random.normal(3, 0.3, rows)}
        )
        houses.to_csv(f"{prefix}houses.csv", index=False)
        genres = pd.DataFrame(random.beta(0.3, 0.3, (rows, 3)), columns=["Drama", "News", "Sport"])
        tags = [
            ", ".join(genres.columns[row]) or "Drama"
            for row in random.random((rows, 3)) < genres.to_numpy()
        ]
        genres.assign(genre=tags).to_csv(f"{prefix}genres.csv", index=False)
    pd.read_csv("loans.csv", nrows=120).rename(columns={"outcome": "class"}).to_csv(
        "table.csv", index=False
    )


def name_of(page):
    return page.relative_to(ROOT).with_suffix("").as_posix().removeprefix("docs/")


def examples(page):
    found = re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.S | re.M)
    return [(kind, code) for kind, code in found if not any(word in code for word in RUN_ELSEWHERE)]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name_of(page), marks=[pytest.mark.slow] * (name_of(page) in SLOW))
        for page in PAGES
        if any(
            kind == "python" or re.search("^sureset ", code, re.M) for kind, code in examples(page)
        )
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_tables()
    names = {}
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        for line in re.findall(r"^sureset (.*)", code.replace("\\\n", ""), re.M) * (kind == "sh"):
            result = CliRunner().invoke(
                app, shlex.split(line, comments=True), catch_exceptions=False
            )
            assert result.exit_code == 0, f"{line}\n{result.output}"


def test_the_reference_is_complete():
    def text(*names):
        return "".join((ROOT / "docs/reference" / f"{name}.md").read_text() for name in names)

    assert [name for name in sureset.__all__ if not re.search(rf"\b{name}\b", text("api"))] == []
    assert [name for name in BY_NAME if f"`{name}`" not in text("scores")] == []
    commands = typer.main.get_command(app).commands.values()
    options = {name for command in commands for one in command.params for name in one.opts}
    documented = set(re.findall(r"--?[a-z][a-z-]*", text("commands", "scores")))
    assert {name for name in options if name.startswith("-")} <= documented


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
