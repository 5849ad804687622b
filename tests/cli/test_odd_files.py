"""Files that were misread in silence, or stopped a command without naming the cause."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt

import sureset
from sureset.data.layout import Input

FIT = "--target y --model forest --trees 5 -o model"


def table(rows=300, seed=0, **more):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows).round(2)
    y = np.where(x + random.normal(size=rows) / 2 > 0, "yes", "no")
    drawn = {name: random.choice(values, rows) for name, values in more.items()}
    return pd.DataFrame({"x": x, **drawn, "y": y})


def said(result):
    return " ".join(result.output.split())


@pytest.mark.parametrize("key", ["id", "user.id"])
def test_ids_beyond_64_bits_stay_as_typed_in_json_lines(run, key):
    ids = [2**63 - 5 + at for at in range(299)] + [10**40]
    rows = table().assign(id=ids, user=[{"id": one} for one in ids]).to_dict("records")
    Path("t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run(f"fit t.jsonl --id {key} --features x {FIT}")
    run("predict model t.jsonl -o out.csv")
    assert pd.read_csv("out.csv", dtype=str)[key].tolist() == list(map(str, ids))


def test_json_ids_keep_one_type_from_block_to_block(run, monkeypatch):
    monkeypatch.setattr("sureset.data.formats.text.BLOCK_CHARACTERS", 2000)
    ids = [2**64, *range(1, 300)]
    for name, order in (("t.jsonl", ids), ("late.jsonl", ids[::-1])):
        Path(name).write_text(
            "\n".join(map(json.dumps, table().assign(id=order).to_dict("records")))
        )
    run(f"fit t.jsonl --id id {FIT}")
    run("predict model t.jsonl -o out.csv")
    assert pd.read_csv("out.csv", dtype=str)["id"].tolist() == list(map(str, ids))
    assert "line 300 of late.jsonl as JSON Lines ('id' is too long" in said(
        run("predict model late.jsonl -o out.csv", code=2)
    )


@pytest.mark.parametrize(
    ("second", "named"),
    [
        (",,Response,Response,Response", "'Response' above columns of other categories"),
        (",kg,,,", "'kg' above columns of numbers"),
        (",-,,,", "only dashes"),
    ],
)
@pytest.mark.parametrize("command", [f"fit t.csv {FIT}", "review t.csv --target y -o done.csv"])
def test_a_second_header_is_named(run, second, named, command):
    rows = table(cycles=["Yes", "No"], region=["North", "South"]).rename_axis("id")
    header, body = rows.to_csv().split("\n", 1)
    Path("t.csv").write_text(f"{header}\n{second}\n{body}")
    message = said(run(command, *["--max-error", "0.1"], code=2))
    assert f"second header in line 2 of t.csv: it has {named}" in message


def test_a_short_batch_with_units_or_fixed_width_padding(run):
    table(region=["north", "south"]).to_csv("t.csv", index=False)
    run(f"fit t.csv {FIT} --max-error 0.2")
    Path("new.csv").write_text("x,region\n-,\n2,north\n")
    assert "second header in line 2" in said(run("predict model new.csv -o out.csv", code=2))
    Path("new.csv").write_text("x,region\n2\0,north\0\0\n")
    run("predict model new.csv -o out.csv")
    assert pd.read_csv("out.csv")["decision"].tolist() == ["yes"]


def test_a_first_row_that_is_only_rare_is_data(run):
    rows = table(country=["Peru", "Chad"], tongue=["Spanish", "French"]).drop(columns="x")
    rows.loc[0, ["country", "tongue"]] = "Albania", "Albanian"
    rows.to_csv("t.csv", index=False)
    assert run(f"fit t.csv {FIT} --json")["rows"] == 300


@pytest.mark.parametrize("rare", [[], ["2.3.3"], ["2.3.3", "4.0.3", "2.0.1"]])
@pytest.mark.parametrize("ending", [" or later", " and up"])
def test_versions_are_categories(run, rare, ending):
    versions = [f"{major}.{minor}" for major in range(1, 9) for minor in range(3)] + rare
    table(needs=["Depends", *(version + ending for version in versions)]).to_csv("t.csv")
    run(f"fit t.csv {FIT}")
    assert f"{len(versions) + 1} categories" in run("info model --json")["read_as"]["needs"]


def test_ids_in_nanoseconds_reach_a_workbook(run):
    at = pd.Timestamp("2024-01-01 00:00:00.000000123") + pd.to_timedelta(np.arange(300), "s")
    table().assign(at=at).to_parquet("t.parquet")
    run(f"fit t.parquet --id at {FIT}")
    # Only the real command keeps pandas out.
    line = [sys.executable, "-m", "sureset", "predict", "model", "t.parquet", "-o", "out.xlsx"]
    subprocess.run(line, check=True, capture_output=True)
    assert openpyxl.load_workbook("out.xlsx").active["A2"].value == "2024-01-01 00:00:00.000000123"


def write_xls(rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("rows")
    for at, cells in enumerate([rows.columns, *rows.to_numpy()]):
        for column, cell in enumerate(cells):
            sheet.write(at, column, cell)
    book.save("t.xls")
    return Path("t.xls").read_bytes()


def test_a_broken_download_of_an_xls_file_never_loses_rows(run):
    whole = write_xls(table().assign(note=[f"note number {at}" for at in range(300)]))
    right, refused = Input("t.xls").open().read().table, 0
    assert len(right) == 300
    holes = [whole[:at] + bytes(512) + whole[at + 512 :] for at in range(512, len(whole), 512)]
    half = whole[: len(whole) // 2]
    for broken in (*holes, half, half.ljust(len(whole), b"\0"), whole[:300]):
        Path("t.xls").write_bytes(broken)
        try:
            assert Input("t.xls").open().read().table == right
        except sureset.InputError as error:
            refused += "Copy or export it again" in str(error)
    assert refused > 0.8 * len(holes)
    # A workbook with a password has the same wrapping, around other streams.
    Path("t.xls").write_bytes(whole.replace(*(w.encode("utf-16-le") for w in ("Workb", "Encry"))))
    assert "without a password" in said(run(f"fit t.xls {FIT}", code=2))


def test_an_arff_file_is_named(run):
    head = "% A comment, with a comma\n@RELATION t\n@attribute x numeric\n@attribute y {yes,no}\n"
    Path("t.arff").write_text(f"{head}@data\n{table().to_csv(header=False, index=False)}")
    assert "t.arff is an ARFF file. Save it as CSV" in said(run(f"fit t.arff {FIT}", code=2))


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1250", ("schváleno", "zamítnuto šř")), ("gbk", ("通过", "悙绝")), ("cp850", ("É", "no"))],
)
def test_a_code_page_is_refused_with_advice_that_works(run, encoding, labels):
    rows = table().replace({"y": dict(zip(("yes", "no"), labels, strict=True))})
    rows.to_csv("t.csv", index=False, encoding=encoding)
    message = said(run(f"fit t.csv {FIT}", code=2))
    assert "line " in message
    assert encoding in message.partition("--encoding")[2]
    run(f"fit t.csv {FIT} --encoding {encoding}")
    run("predict model t.csv -o out.csv")
    assert set(pd.read_csv("out.csv")["top"]) == set(labels)


def test_ignoring_a_name_ignores_each_column_that_has_it(run):
    table(a=[1, 2], b=[3, 4]).to_csv("t.csv", index=False, header=["x", "score", "score", "y"])
    assert run(f"fit t.csv --ignore score {FIT} --json")["features"] == ["x"]
    run("review t.csv --target z --ignore score --max-error 0.1 -o done.csv", code=4)


def test_a_vast_number_is_named_with_its_line(run):
    rows = table()
    rows.to_csv("t.csv", index=False)
    run(f"fit t.csv {FIT}")
    rows.loc[3, "x"], rows.loc[0, "y"] = 1e308, None
    rows.assign(z=range(300, 0, -1)).to_csv("vast.csv", index=False)
    for line in (
        f"fit vast.csv {FIT}",
        "fit vast.csv --target x --task regression --trees 5 -o other",
        "predict model vast.csv -o out.csv",
        "review vast.csv --target y --max-error 0.1 -o done.csv",
    ):
        assert "1e+308 in column 'x', line 5 of vast.csv" in said(run(line, code=2))


def test_outcomes_whose_ids_lost_their_zeros(run):
    rows = table().assign(id=[f"{at:03}" for at in range(300)])
    rows.to_csv("t.csv", index=False)
    run(f"fit t.csv --id id {FIT}")
    rows.assign(id=range(300))[["id", "y"]].to_csv("late.csv", index=False)
    for command in ("evaluate", "monitor"):
        message = said(run(f"{command} model t.csv --outcomes late.csv", code=2))
        assert "'000', in line 2 of t.csv, is in late.csv only with other leading zeros" in message
    # Ids that differ by their zeros alone are different rows.
    rows.assign(id=["7", "07", *rows["id"][10:], *"abcdefgh"]).to_csv("both.csv", index=False)
    Path("late.csv").write_text("id,y\n7,yes\n")
    assert run("evaluate model both.csv --outcomes late.csv --json")["rows"] == 1


def test_a_score_in_which_smaller_is_surer_is_named(run):
    distance, chance = np.random.default_rng(0).random((2, 500))
    pd.DataFrame({"distance": distance, "y": chance > distance**2}).to_csv("t.csv", index=False)
    line = "calibrate t.csv --target y --task answers --max-error 0.1 -o model"
    assert "give its negative" in said(run(line))
    with pytest.warns(sureset.SuresetWarning, match="give its negative"):
        sureset.certify_answers(distance > 0.5, chance > distance**2, 0.1)
    assert (
        sureset.certify_answers(-distance, chance > distance**2, 0.1).decide([0.0]).accepted.all()
    )


def test_a_cluster_names_a_category_that_has_drifted(run, client):
    table(region=["north", "south"]).to_csv("t.csv", index=False)
    run(f"fit t.csv {FIT}")
    table(seed=1, region=["north"]).to_parquet("new.parquet")
    line = f"predict model new.parquet -o out.csv --details --scheduler {client.scheduler.address}"
    assert "100% of values are 'north'" in said(run(line))
