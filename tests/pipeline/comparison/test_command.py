import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from benchmarks.hcs_paper import HOUSEHOLDS, synthetic_households
from sureset.cli import app
from sureset.pipeline.comparison.compare import compare

PAGE = Path(__file__).parents[3] / "docs/evidence/papers.md"
QUICK = "--target kind --trees 5 --scores hinge,gap --alphas 0.1,0.2"


@pytest.fixture
def table(blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = blobs(200)
    homes = [f"home {row % 100}" for row in range(200)]
    frame = pd.DataFrame(X.round(3)).add_prefix("x").assign(kind=y, home=homes)
    frame.to_csv("table.csv", index=False)
    return frame


def run(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


def test_the_command_gives_what_the_function_gives(table):
    options = "--cv 2x3 --calibration-size 0.4 --groups home --every-class --smooth --json"
    printed = json.loads(run(f"compare table.csv {QUICK} {options}").stdout)
    expected = compare(
        table[["x0", "x1", "x2"]],
        table.kind,
        scores=["hinge", "gap"],
        alphas=[0.1, 0.2],
        cv="2x3",
        calibration_size=0.4,
        groups=table.home,
        by_class=True,
        smooth=True,
        trees=5,
    )
    assert printed["features"] == ["x0", "x1", "x2"]
    assert printed["comparison"] == expected.to_dict()


def test_the_report_opens_with_the_advice_and_has_figures(table):
    result = run(f"compare table.csv {QUICK} --seeds 1,2 --report page.html")
    advised = re.search(r"Use \w+\.", result.stdout)[0]
    page = Path("page.html").read_text(encoding="utf-8")
    assert page.index(advised) < page.index("<svg")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--split 80/20", "training, calibration and test"),
        ("--split 60/30/10 --cv 5", "one of them"),
        ("--scores brire", "Did you mean 'brier'"),
        ("--every-class --no-by-class", "contradicts"),
        ("--report table.csv", "table.csv"),
    ],
)
def test_bad_options_exit_with_2(table, options, message):
    result = run(f"compare table.csv --target kind {options}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.slow
def test_the_documented_tv_study_runs_on_a_synthetic_table(tmp_path, monkeypatch):
    """Only the six class counts are the paper's, so no figure here says anything of its data."""
    monkeypatch.chdir(tmp_path)
    command = re.search(r"sureset (compare tv_viewer.*?)\n```", PAGE.read_text(), re.DOTALL)[1]
    table = synthetic_households()
    table.to_csv("tv_viewer_demographics_dataset.csv", index=False)
    command = command.replace("\\\n", " ").replace("$TARGET", table.columns[-1])
    command = command.replace("$FEATURES", ",".join(table.columns[:-1]))
    found = json.loads(run(f"{command} --trees 20 --json").stdout)["comparison"]

    assert found["rows"] == 19_386
    assert found["class_names"] == sorted(HOUSEHOLDS)
    assert found["protocol"]["seeds"] == [13, 25, 45, 50, 56]
    assert (found["alpha"], found["by_class"]) == (0.01, False)
    assert list(found["profiles"]) == ["hinge", "gap", "brier", "hcs_bayes"]
    assert len(found["measurements"]) == 4 * 25
    for one in found["measurements"]:
        assert one["compliance"] != "non-compliant"
        assert None not in one["class_coverage"]["deviation"]
    assert Path("tv.html").read_text(encoding="utf-8").count("<svg") >= 2
