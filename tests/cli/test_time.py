import numpy as np
import pandas as pd

FIT = "fit known.csv --target sales --task regression --tolerance 8 --max-error 0.1 -o model"


def write(name, days, trend):
    random = np.random.default_rng(days[0])
    x = random.normal(size=len(days))
    sales = x + trend * (days / 300) ** 3 + random.normal(size=len(days))
    dates = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(days, "D")
    pd.DataFrame({"day": dates, "x": x, "sales": sales}).to_csv(name, index=False)


def months(trend):
    write("known.csv", np.arange(1200), trend)
    write("new.csv", np.arange(1200, 1500), trend)


def test_a_trend_is_announced_first_and_later_rows_get_no_promise(run):
    months(trend=1)
    opening = " ".join(run(FIT).stdout.split("\n\n")[0].split())
    assert opening.startswith("The data changes with 'day'")
    assert "--time 'day'" in opening
    summary = run("predict model new.csv -o out.csv --json")
    assert (summary["decisions"]["accepted"], summary["uncovered_rows"]) == (0, 300)
    assert "no promise of coverage" in summary["guarantee"]
    assert pd.read_csv("out.csv")["error"].isna().all()
    assert "is exact" not in run("predict model new.csv -o out.csv --details").stdout


def test_without_a_trend_later_rows_are_accepted(run):
    months(trend=0)
    assert run(f"{FIT} --json")["backtest"]["holds"]
    assert run("predict model new.csv -o out.csv --json")["decisions"]["accepted"] > 290


def test_the_backtest_is_in_the_summary_and_the_report(run, tmp_path):
    months(trend=1)
    summary = run(f"{FIT} --time day --report page.html --json")
    assert len(summary["backtest"]["periods"]) == 6
    assert (summary["backtest"]["holds"], summary["guarantee"]) == (False, "")
    assert "Did the promises hold on later rows?" in (tmp_path / "page.html").read_text("utf-8")
    assert run("predict model new.csv -o out.csv --json")["decisions"]["accepted"] == 0


def test_nothing_that_a_backtest_refuted_is_promised_or_advised(run, tmp_path):
    months(trend=1)
    for line in (f"{FIT} --time day --report page.html", "predict model new.csv -o out.csv"):
        said = " ".join(run(line).stdout.split())
        assert "made to hold" not in said
        assert "allow more error" not in said
    assert "so its coverage is not promised" in " ".join(run("info model").stdout.split())
    page = (tmp_path / "page.html").read_text("utf-8")
    assert page.index("Did the promises hold") < page.index("How much can be automated?")
    assert "</strong> of rows are automated" not in page
    assert "are missed <small>" not in page


def test_repeated_ids_are_copies_and_are_counted_aloud(run, loans):
    table = loans("loans.csv", 600)
    again = table.assign(income=table["income"] + 0.01)
    pd.concat([table, again]).to_csv("loans.csv", index=False)
    summary = run("fit loans.csv --target outcome --id id -o model --json")
    assert (summary["copies"], summary["calibration"]["rows"]) == (600, 150)
    assert "600 of the labelled rows look like" in run("info model").stdout


def test_recalibrate_says_how_the_rule_differs_and_refuses_the_training_table(run, model):
    summary = run("recalibrate model new.csv -o next --json")
    assert summary["calibration"]["rows"] == summary["old_rule"]["rows"] == 400
    assert run("recalibrate model new.csv -o next").stdout.startswith("On these rows, the old rule")
    assert "already used to fit" in run("recalibrate model loans.csv -o next", code=2).stderr
