"""What a command remembers about a file's format, and which files it will not replace."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

FIT = "fit loans.csv --target outcome --id id --trees 5"


@pytest.mark.parametrize(
    ("options", "kept"),
    [("-o new.csv", "new.csv"), ("-o state", "state"), ("-o other --report model", "model")],
)
def test_a_model_or_a_report_replaces_only_its_own_kind(options, kept, run, model):
    run("monitor model new.csv --state state")
    before = Path(kept).read_bytes()
    assert "would be lost" in run(f"{FIT} {options}", code=2).output
    assert Path(kept).read_bytes() == before


def test_a_model_and_an_empty_file_can_be_replaced(run, model):
    Path("empty").touch()
    run(f"{FIT} -o empty")
    run(f"{FIT} -o model")
    assert run("info model --json")["model_id"] == run("info empty --json")["model_id"]


def test_an_id_named_like_an_answer_is_refused_at_fit(run, model, loans):
    run("predict model new.csv -o out.csv")
    for name in pd.read_csv("out.csv").columns.drop("id"):
        loans("loans.csv", **{name: range(800)})
        assert "predict writes" in run(f"{FIT} --max-error 0.1 --id {name} -o other", code=2).output


def test_an_id_with_an_apostrophe_from_our_output_is_the_same_id(run, model):
    model.assign(id="+44 " + model.id).to_csv("new.csv", index=False)
    assert "apostrophe" in run("predict model new.csv -o out.csv --audit 0.5").output
    first = pd.read_csv("out.csv")
    model.assign(id=first.id).to_csv("new.csv", index=False)
    run("predict model new.csv -o out.csv --audit 0.5")
    assert first.id[0].startswith("'+44")
    assert pd.read_csv("out.csv").equals(first)


def test_the_encoding_and_delimiter_of_the_first_file_hold_for_later_ones(run, loans):
    table = loans("loans.csv").replace({"north": "Łódź", "south": "Gdańsk"})
    table.to_csv("loans.csv", sep="^", encoding="cp1250", index=False)
    table.to_csv("plain.csv", index=False)
    run(f"{FIT} --encoding cp1250 --delimiter ^ -o model")
    for name in ("loans", "plain"):
        assert "--encoding" not in run(f"predict model {name}.csv -o {name}-out.csv").output
    assert Path("loans-out.csv").read_text() == Path("plain-out.csv").read_text()


def test_the_sheet_of_the_first_workbook_holds_for_later_ones(run, loans):
    table = loans("loans.csv", 300)
    with pd.ExcelWriter("loans.xlsx") as book:
        table[:9].to_excel(book, sheet_name="Draft", index=False)
        table.to_excel(book, sheet_name="Final", index=False)
    run("fit loans.xlsx --sheet final --target outcome --id id --trees 5 -o model")
    assert run("predict model loans.xlsx -o out.csv --json")["rows"] == 300


def test_predict_loads_neither_a_trainer_nor_pandas(run, model):
    command = [sys.executable, "-X", "importtime", "-m", "sureset"]
    done = subprocess.run(
        [*command, "predict", "model", "new.csv", "-o", "out.csv"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "pyarrow.csv" in loaded) == (0, True)
    assert not loaded & {"pandas.core", "sklearn", "matplotlib", "scipy.stats", "narwhals"}
