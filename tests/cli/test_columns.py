from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

import sureset

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
FIT = "fit old.csv --model forest --trees 10 -o model --target y"
RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.uniform(20, 90, 600), RANDOM.normal(size=600)
LABELS = np.where(X + 5 * NOISE > 55, "good", "bad")


def write(**columns):
    table = pd.DataFrame(columns)
    table[:400].to_csv("old.csv", index=False)
    table[400:].to_csv("new.csv", index=False)
    return table


def tops(run):
    run("predict model new.csv -o out.csv")
    return pd.read_csv("out.csv")["top"]


def test_a_model_takes_its_own_table_on_the_command_line_and_in_python(run):
    days = pd.Timestamp("2024-06-01") + pd.to_timedelta(RANDOM.integers(30, size=600), "D")
    write(
        day=days.strftime("%d/%m/%Y"),
        power=[f"{value:.1f} bhp" for value in X],
        member=NOISE > 0,
        alley=RANDOM.choice(["NA", "Paved"], 600),
        y=LABELS,
    )
    old, new = pd.read_csv("old.csv"), pd.read_csv("new.csv")
    run(FIT)
    loaded, expected = sureset.load("model"), tops(run)
    assert np.array_equal(loaded.predict(new), expected)
    is_ambiguous = new["day"] < "13"
    assert np.array_equal(loaded.predict(new[is_ambiguous]), expected[is_ambiguous])
    read_as = run("info model --json")["read_as"]
    assert (read_as["day"], read_as["power"]) == ("dates, with the day first", "numbers in bhp")
    assert "numbers in bhp" in run("info model").stdout

    fitted = sureset.ConformalClassifier("forest", trees=10).fit(old.drop(columns="y"), old["y"])
    sureset.save(fitted, "model")
    assert np.array_equal(tops(run), fitted.predict(new))


def test_a_stated_decimal_mark_holds_for_features_and_target(run):
    write(x=[f"{value:.3f}" for value in X], y=[f"{value:.3f}" for value in X + 5 * NOISE + 30])
    run(f"{FIT} --task regression --decimal ,")
    run("predict model new.csv -o out.csv")
    assert np.allclose(pd.read_csv("out.csv")["prediction"], 1000 * (X[400:] + 30), atol=20_000)
    assert "That is as promised" in " ".join(run("evaluate model new.csv").stdout.split())


def test_a_target_is_read_like_the_other_columns_and_keeps_its_currency(run):
    prices = [f"{value:.3f} €" for value in X + 5 * NOISE + 30]
    table = write(x=[f"{value:.1f}".replace(".", ",") for value in X], y=prices)
    run(f"{FIT} --task regression")
    assert sureset.load("model").predict(table).min() > 30_000
    table.assign(y=table["y"].str.replace("€", "¥")).to_csv("new.csv", index=False)
    assert "is not in €" in run("evaluate model new.csv", code=2).stderr


def test_the_next_month_is_no_unseen_category(run):
    write(issued=np.repeat(["Jan-19", "Feb-19", "Mar-19"], 200), x=X, y=LABELS)
    run(FIT)
    assert not run("predict model new.csv -o out.csv --json").get("odd_rows")


def test_a_passenger_list_fits_and_leaves_no_addresses_in_the_model(run):
    family = RANDOM.integers(500, size=600)
    write(
        PassengerId=range(1, 601),
        Name=[f"Family{at}, Mr. John {row}" for row, at in enumerate(family)],
        Ticket=[f"{'' if at % 4 else 'PC '}{at * 37}" for at in family],
        Mail=[f"family{at % 150}@example.com" for at in family],
        Title=[("Cook", "cook", "Nurse")[at % 3] for at in family],
        Fare=X,
        y=LABELS,
    )
    assert run(f"{FIT} --json")["features"] == ["Ticket", "Title", "Fare"]
    run(f"{FIT} --keep Mail")
    assert b"example.com" not in ZipFile("model").read("manifest.json")
    assert (tops(run) == LABELS[400:]).mean() > 0.8


def test_short_messages_can_be_named_as_text(run):
    words = np.where(np.arange(600) % 20, LABELS, "fine")
    write(message=[f"{word} {row}" for row, word in enumerate(words)], y=LABELS)
    assert "no column to predict from" in run("fit old.csv --target y -o model", code=2).stderr
    assert "forest cannot use" in run(f"{FIT} --text message", code=2).stderr
    run("fit old.csv --target y --trees 10 --text message -o model")
    assert (tops(run) == LABELS[400:]).mean() > 0.9


def test_a_row_far_outside_training_gets_no_decision(run):
    table = write(income=X * 1000, y=LABELS)
    run(f"{FIT} --max-error 0.25")
    table[400:449].assign(income=table["income"] * 100).to_csv("new.csv", index=False)
    run("predict model new.csv -o out.csv")
    assert Path("out.csv").read_text().count("value far outside training's range in income") == 49
    assert pd.read_csv("out.csv")["decision"].isna().all()


def test_a_name_that_comes_twice_stops_nothing_unless_it_is_used(run):
    x = np.random.default_rng(0).normal(size=200).round(3)
    rows = [f"{at % 7},{value},{at % 7},{int(value > 0)}" for at, value in enumerate(x)]
    Path("twice.csv").write_text("\n".join(["score,x,score,y", *rows]))
    fit = "fit twice.csv --target y --trees 5 -o model --features"
    assert run(f"{fit} x --json")["features"] == ["x"]
    run("predict model twice.csv -o out.csv")
    assert (pd.read_csv("out.csv").top == (x > 0)).mean() > 0.95
    assert "'score'" in run(f"{fit} score", code=2).stderr
