"""--bounds and --target a,b."""

import numpy as np
import pandas as pd
import pytest

import sureset
from tests.pipeline.test_targets import orders


def table(seed, rows):
    X, y = orders(seed, rows)
    return X.join(y).assign(id=[f"{seed}-{row}" for row in range(rows)]).round(3)


def test_fit_predict_evaluate_and_monitor_several_targets(run):
    known, new = table(0, 1_200), table(1, 1_500)
    known.assign(late=known["days"] * 24).to_csv("known.csv", index=False)
    new.assign(days=new["days"].mask(np.arange(1_500) < 10)).to_csv("new.csv", index=False)
    fit = "fit known.csv --target cost,days --task regression --id id --trees 20 --bounds cost=0,"
    assert list(run(f"{fit} -o model --report fit.html --json")["left_out"]) == ["late"]
    run("predict model new.csv -o out.parquet")
    out = pd.read_parquet("out.parquet").drop(columns="id")
    expected = sureset.load("model").predict_interval(new).to_frame().reset_index(drop=True)
    pd.testing.assert_frame_equal(out, expected)
    assert out["low_cost"].min() == 0
    found = run("evaluate model new.csv --target days,cost --report page.html --json")
    assert (found["rows"], found["verdict"]) == (1_490, "as promised")
    assert found["coverage"]["value"] == pytest.approx(0.9, abs=0.05)
    assert "all hold their true values" in " ".join(run("info model --details").output.split())
    watched = run("monitor model new.csv --state state --json")
    assert watched["coverage"]["value"] == pytest.approx(found["coverage"]["value"])


def test_calibrate_reads_a_column_for_each_target(run):
    known = table(0, 800).eval("prediction_cost = 1000 * size").eval("prediction_days = 5 * far")
    known = known.assign(spread_cost=known["far"] + 0.01, spread_days=1.0)
    known.to_csv("known.csv", index=False)
    run("calibrate known.csv --target cost,days --task regression -o model")
    run("predict model known.csv -o out.csv")
    prediction, spread = (known.filter(like=part).to_numpy() for part in ("prediction", "spread"))
    cal = sureset.calibrate_regression(prediction, known[["cost", "days"]], spread=spread)
    expected = cal.predict(prediction, spread=spread).high
    np.testing.assert_allclose(pd.read_csv("out.csv").filter(like="high"), expected)


def test_bounds_for_one_target_and_their_slips(run):
    table(0, 600).to_csv("known.csv", index=False)
    fit = "fit known.csv --id id --trees 10 --model forest -o model --target"
    run(f"{fit} cost --task regression --bounds 0,")
    run("predict model known.csv --quantile 0.01 -o out.csv")
    assert (pd.read_csv("out.csv")[["low", "quantile_0.01"]].min() == 0).all()
    for slip, message in (
        ("cost --task regression --bounds 0", "a lower and an upper bound"),
        ("days --task regression --bounds 0,", "outside the bounds"),
        ("cost --bounds 0,", "doesn't apply"),
        ("cost,days", "Several targets are for --task regression"),
    ):
        assert message in " ".join(run(f"{fit} {slip}", code=2).output.split())


def test_a_repeated_option_drops_no_column(run):
    table(0, 400).assign(shop="north", till="first").to_csv("known.csv", index=False)
    fit = "fit known.csv --task regression --id id --trees 10 --model forest -o model"
    repeated = run(f"{fit} --target cost --target days --json")
    assert repeated["features"] == run(f"{fit} --target cost,days --json")["features"]
    assert "cost" not in repeated["features"]
    assert run("evaluate model known.csv --target days --target cost --json")["rows"] == 400
    for line in (
        f"{fit} --target cost --groups shop --groups till",
        f"{fit} --target cost --strata shop,till",
        "evaluate model known.csv --strata shop --strata till",
    ):
        assert "takes one column" in run(line, code=2).output
    run("evaluate model known.csv --strata shop --strata shop")
