"""Tables whose order in time nobody has named, and tables whose order means nothing."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

FIT = "fit known.csv --target y --model forest --trees 20 -o model"
CALIBRATE = "calibrate known.csv --target y --max-error 0.05 -o model"
START = pd.Timestamp(2021, 1, 1)


def said(result):
    return " ".join(result.stdout.split())


def sales(days, seed=0, trend=1):
    random = np.random.default_rng(seed)
    x = random.normal(size=len(days))
    y = x + trend * (days / 300) ** 2 + random.normal(size=len(days))
    return pd.DataFrame({"day": START + pd.to_timedelta(days, "D"), "x": x, "y": y})


def scored(task="classification", rows=3000, drift=0.3):
    """Another model's output, which is wrong more and more often towards the end."""
    random = np.random.default_rng(1)
    p = expit(10 * random.normal(size=rows))
    flips = random.random(rows) < drift * np.linspace(0, 1, rows) ** 8
    y = (random.random(rows) < p) ^ flips
    tables = {
        "classification": {"no": 1 - p, "yes": p, "y": np.where(y, "yes", "no")},
        "multilabel": {"a": p, "b": 1 - p, "y": np.where(y, "a", "b")},
        "answers": {"confidence": np.maximum(p, 1 - p), "y": (y == (p > 0.5)).astype(int)},
        "regression": {"prediction": p, "y": p + random.normal(size=rows) / 3 + 3 * flips},
    }
    days = START + pd.to_timedelta(np.arange(rows) // 5, "D")
    return pd.DataFrame(tables[task]).assign(day=days)


@pytest.mark.parametrize("hidden", ["ignored", "an id", "dropped", "sorted by store"])
def test_a_trend_is_found_without_its_date(run, hidden):
    table, options = sales(np.arange(900)), "--task regression"
    if hidden in ("ignored", "an id"):
        table = table.sample(frac=1, random_state=0)
        options += " --ignore day" if hidden == "ignored" else " --id day"
    else:
        table = table.drop(columns="day")
    if hidden == "sorted by store":
        table = table.assign(store=["north", "south", "west"] * 300)
        table = table.sort_values("store", kind="stable")
    table.to_csv("known.csv", index=False)
    summary = run(f"{FIT} {options} --json")
    assert (summary["backtest"]["holds"], summary["guarantee"]) == (False, "")
    assert "--time none" in said(run("info model"))
    assert run(f"{FIT} {options} --time none --json")["backtest"] is None


def test_a_month_that_is_a_number_tells_later_rows(run):
    for name, days in (("known.csv", np.arange(900)), ("new.csv", np.arange(900, 1000))):
        table = sales(days).sample(frac=1, random_state=0)
        table.assign(day=table["day"].dt.strftime("%Y%m")).to_csv(name, index=False)
    run(f"{FIT} --task regression --tolerance 4 --max-error 0.1")
    summary = run("predict model new.csv -o out.csv --json")
    assert (summary["decisions"]["accepted"], summary["uncovered_rows"]) == (0, 100)


@pytest.mark.parametrize("task", ["classification", "multilabel", "answers", "regression"])
@pytest.mark.parametrize("time", ["named", "a column", "the order"])
def test_calibrate_tests_a_drifting_table(run, task, time):
    table = scored(task)
    table = (
        table.drop(columns="day") if time == "the order" else table.sample(frac=1, random_state=0)
    )
    table.to_csv("known.csv", index=False)
    options = f"--task {task}" + " --time day" * (time == "named")
    options += " --tolerance 2" * (task == "regression")
    backtest = run(f"{CALIBRATE} {options} --json")["backtest"]
    assert backtest["rule_failure"]
    assert backtest["strictness"] < 1


@pytest.mark.parametrize("order", [["y"], ["yes"], ["y", "yes"], ["day"]])
def test_a_steady_table_loses_nothing_however_it_is_sorted(run, order):
    scored(drift=0).sort_values(order, kind="stable").to_csv("known.csv", index=False)
    summary = run(f"{CALIBRATE} --json")
    assert summary["backtest"] is None
    assert run("predict model known.csv -o out.csv --json")["decisions"]["accepted"] > 2700


def test_what_calibration_saw_is_not_unseen(run):
    random, days = np.random.default_rng(2), START + pd.to_timedelta(np.arange(1100), "D")
    x = random.normal(size=1100)
    table = pd.DataFrame(
        {
            "day": days,
            "month": days.month_name(),
            "x": x,
            "y": 20 * x + random.logistic(size=1100) > 0,
        }
    )
    table[:730].to_csv("known.csv", index=False)
    december = table[table["day"] >= "2023-12"].head(31)
    pd.concat([december, december.assign(x=-december["x"])]).to_csv("new.csv", index=False)
    run(f"{FIT} --time day --max-error 0.05 --calibration-size 0.6")
    assert run("predict model new.csv -o out.csv --json")["decisions"]["accepted"] > 50
    table.assign(month="Thermidor").to_csv("new.csv", index=False)
    run("predict model new.csv -o out.csv", code=3)


def test_dates_that_move_together_are_one_finding(run):
    table = sales(np.arange(900))
    table = table.assign(**{f"step{n}": table["day"] + pd.Timedelta(days=9 * n) for n in (1, 2, 3)})
    table.to_csv("known.csv", index=False)
    text = said(run(f"{FIT} --task regression --details"))
    assert text.count("The data changes with") == text.count("Each period") == 1
    assert all(f"'step{n}'" in text.split("To serve later rows")[0] for n in (1, 2, 3))
    table.assign(step3=START + pd.Timedelta(days=2000)).to_csv("new.csv", index=False)
    assert run("predict model new.csv -o out.csv --json")["uncovered_rows"] == 900


def test_a_reason_that_only_refused_rows_have_is_left_out(run):
    random = np.random.default_rng(3)
    y = random.choice(["granted", "deferred", "refused"], 300)
    reason = np.where(y == "refused", random.choice(["late", "unsigned"], 300), "")
    table = pd.DataFrame({"x": random.normal(size=300), "reason": reason, "y": y})
    table.to_csv("known.csv", index=False)
    assert list(run(f"{FIT} --json")["left_out"]) == ["reason"]
