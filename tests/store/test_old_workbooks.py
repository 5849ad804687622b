"""Release 0.1.0 read a workbook's stored values, and so must the models that it fitted.

It made the files in `SAVED` from `write_visits`, with these commands:

    sureset fit visits.xlsx --target y --id id --categories zip --trees 5 --alpha 0.2 -o model
    sureset predict model new.xlsx -o answers.csv
    sureset monitor model new.xlsx --state state
"""

import datetime
import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

from sureset.cli import app

SAVED = Path(__file__).parent / "saved" / "version-1" / "workbook"


def write_visits(name, first, rows):
    """With times, durations, codes and ids that are padded with zeros, errors and merged cells."""
    random, book = np.random.default_rng(first), openpyxl.Workbook()
    sheet = book.active
    sheet.append(["id", "at", "took", "zip", "ward", "y"])
    for row in range(rows):
        hour, code, ward = (int(random.integers(most)) for most in (24, 3, 3))
        took = datetime.timedelta(minutes=int(random.integers(1, 600)))
        y = "late" if hour / 6 + code + ward + random.normal() / 2 > 4 else "early"
        sheet.append(
            [first + row, datetime.time(hour), took, 501 + code, ["a", "#N/A", "c"][ward], y]
        )
        sheet.cell(row + 2, 1).number_format = sheet.cell(row + 2, 4).number_format = "00000"
        if row % 10 == 9:
            sheet.merge_cells(f"E{row + 1}:E{row + 2}")
    book.save(name)


@pytest.fixture
def run(tmp_path, monkeypatch):
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    write_visits("new.xlsx", 1000, 60)

    def run(line):
        result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run


def test_it_gives_the_answers_that_it_gave(run):
    run("predict model new.xlsx -o now.csv")
    then, now = (pd.read_csv(name, dtype=str) for name in ("answers.csv", "now.csv"))
    columns = ["id", "top", "set", "error"]
    assert now[columns].equals(then[columns])
    assert then["set"].nunique() > 1


def test_its_monitor_knows_the_rows_that_it_has_seen(run):
    assert run("monitor model new.xlsx --state state")["new_rows"] == 0


def test_outcomes_find_their_rows_and_a_recalibrated_model_reads_alike(run):
    assert run("evaluate model new.xlsx --outcomes new.xlsx")["rows"] == 60
    run("recalibrate model new.xlsx -o again")
    run("predict again new.xlsx -o now.csv")
    assert pd.read_csv("now.csv", dtype=str)["id"][0] == "1000"


def test_the_next_fit_finds_the_rows_that_it_decided(run):
    write_visits("later.xlsx", 2000, 300)
    run("recalibrate model later.xlsx --max-error 0.3 -o ruled")
    write_visits("batch.xlsx", 3000, 300)
    line = "fit batch.xlsx --target y --id id --model forest --trees 5 --previous ruled -o next"
    assert run(line)["rows"] == 300
