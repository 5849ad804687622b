from pathlib import Path

import numpy as np
import pytest

FIT = "fit loans.csv --trees 5 -o model --target"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{FIT} outcom", "Did you mean 'outcome'?"),
        (f"{FIT} income", "--task regression"),
        (f"{FIT} same", "only one class"),
        (f"{FIT} outcome --features outcome,income", "is the target"),
        (f"{FIT} outcome --alpha 95", "Did you mean 0.05?"),
        (f"{FIT} outcome --max-error 5", "Did you mean 0.05?"),
        (f"{FIT} outcome --max-error god=0.1", "Did you mean 'good'?"),
        (f"{FIT} outcome --max-error 0.1 --max-error 0.2", "one for each class"),
        (f"{FIT} outcome --max-error 0.1 --method cv", "Only split"),
        (f"{FIT} outcome --cutoff 3", "doesn't apply"),
        (f"{FIT} outcome --task multilabel --model forest", "one label or number"),
        (f"{FIT} outcome --task regression", "line 2"),
        (f"{FIT} income --task regression --max-error 0.1", "tolerance"),
        (f"{FIT} outcome --report model", "same name"),
        ("fit loans.csv --target outcome -o ./loans.csv", "would be lost"),
        ("fit loans.csv --target outcome -o nowhere/model", "no folder"),
        ("fit loan.csv --target outcome -o model", "Did you mean 'loans.csv'?"),
        ("predict loans.csv loans.csv -o out.csv", "the model comes before the data"),
    ],
)
def test_a_slip_gets_its_fix_and_nothing_is_written(run, loans, line, message):
    loans("loans.csv", same="yes")
    result = run(line, code=2)
    assert message in result.stderr
    assert not result.stdout
    assert [path.name for path in Path().iterdir()] == ["loans.csv"]


@pytest.mark.parametrize("output", ["model", "new.csv"])
def test_predict_overwrites_no_input(run, model, output):
    assert "would be lost" in run("predict model new.csv -o", output, code=2).stderr


def test_ids_and_leaks_are_left_out(run, loans):
    loans(
        "loans.csv",
        note=lambda table: "called about loan number " + table["id"],
        status=lambda table: table["outcome"].map({"good": "repaid", "bad": "written off"}),
        lost=lambda table: table["income"].where(table["outcome"] == "bad"),
    )
    summary = run(f"{FIT} outcome --json")
    assert summary["features"] == ["income", "region", "opened", "note"]
    assert sorted(summary["left_out"]) == ["id", "lost", "status"]
    assert "note" in run(f"{FIT} outcome --model forest --json")["left_out"]
    assert "status" in run(f"{FIT} outcome --keep status --json")["features"]
    assert "--keep 'status'" in run(f"{FIT} outcome").stdout


def test_a_copy_of_a_numeric_target_is_left_out(run, loans):
    loans("loans.csv", id=None, monthly=lambda table: (table["income"] / 12).round(2))
    assert list(run(f"{FIT} income --task regression --json")["left_out"]) == ["monthly"]


def test_a_file_sorted_by_its_target_has_no_leak(run, loans):
    loans("loans.csv", id=None).sort_values("outcome").to_csv("loans.csv", index=False)
    assert not run(f"{FIT} outcome --json")["left_out"]


def test_labels_stay_as_typed_and_stay_text(run, loans):
    names = np.array(["007", "NA", "None", "=1+1", "\x1b[2J", ""])
    table = loans("loans.csv")
    bands = np.digitize(table["income"] + table.index % 9, [44, 50, 55, 60])
    loans("loans.csv", outcome=names[np.where(table.index % 11, bands, -1)])
    summary = run(f"{FIT} outcome --json")
    assert summary["calibration"]["classes"] == sorted(names[:-1])
    assert summary["unlabelled_rows"] == 800 - summary["rows"] > 0
    assert "\x1b" not in run("predict model loans.csv -o out.csv").output
    written = Path("out.csv").read_text()
    assert '\n"\'=1+1"' in written
    assert '\n"007"' in written


def test_blank_labels_on_one_kind_of_row_are_refused(run, loans):
    loans("loans.csv", outcome=lambda table: table["outcome"].where(table["income"] > 42))
    said = " ".join(run(f"{FIT} outcome", code=2).stderr.split())
    assert "without a label are unlike" in said
    assert "--previous" in said
    assert not Path("model").exists()


def test_too_many_classes_are_refused(run):
    Path("loans.csv").write_text("x,y\n" + "".join(f"1,c{at // 2}\n" for at in range(20_002)))
    assert "limit is 10,000" in run(f"{FIT} y", code=2).stderr


def test_a_row_of_dashes_under_the_header_gets_no_answer_of_its_own(run, model, tmp_path):
    header, *rows = model.to_csv(index=False).splitlines()
    (tmp_path / "new.csv").write_text("\n".join([header, ",".join("-" * model.shape[1]), *rows]))
    assert "line 2" in run("predict model new.csv -o out.csv", code=2).stderr
