"""Choosing a limit on the command line."""

import numpy as np
import pandas as pd

FIT = "fit old.csv --target outcome --model forest --trees 100 --calibration-size 0.4 --json"


def write(name, seed):
    random = np.random.default_rng(seed)
    income = random.normal(size=1200)
    outcome = np.where(4 * income + random.logistic(size=1200) > 0, "repaid", "late")
    pd.DataFrame({"income": income, "outcome": outcome}).to_csv(name, index=False)


def test_a_limit_is_chosen_after_the_fit_with_or_without_a_table(run):
    write("old.csv", 0)
    write("new.csv", 1)
    bare, fresh = run(f"{FIT} -o bare"), run(f"{FIT} --max-error 10% -o fresh")
    assert bare["limits"]["limits"] == fresh["limits"]["limits"]
    for model in ("bare", "fresh"):
        assert "Other limits (estimates). Choose once" in run(f"info {model}").stdout

    again = run("recalibrate bare --max-error 10% -o again --json")
    assert again["policy"] == fresh["policy"]
    assert again["history"][-1]["previous_id"] == bare["model_id"]

    later = run("recalibrate again new.csv --max-review 20% --assurance 0.95 -o later --json")
    assert 0.8 <= later["policy"]["automated"]["value"] < 0.9
    assert (later["options"]["max_error"], later["options"]["max_review"]) == (None, 0.2)
    assert "in place of --max-review" in run("info later --details").stdout
    assert run("recalibrate later --max-error 0.2 -o last --json")["policy"]["assurance"] == 0.95
    assert "or another limit" in run("recalibrate bare -o none", code=2).output


def test_answers_take_a_share_for_review_and_then_a_limit(run):
    random = np.random.default_rng(0)
    sure = random.random(1000)
    pd.DataFrame({"sure": sure, "right": random.random(1000) < sure**0.2}).to_csv("a.csv")
    options = "--task answers --target right --confidence sure --max-review 30%"
    first = run(f"calibrate a.csv {options} -o first --json")
    assert 0.7 <= first["policy"]["automated"]["value"] < 0.75
    assert first["limits"] is None
    second = run("recalibrate first --max-error 20% -o second --json")
    assert second["policy"]["automated"]["value"] > 0.9


def test_no_limit_is_offered_where_none_would_automate_a_row(run):
    random = np.random.default_rng(0)
    noise = {"income": random.normal(size=1200), "outcome": random.choice(["repaid", "late"], 1200)}
    pd.DataFrame(noise).to_csv("old.csv", index=False)
    said = " ".join(run(f"{FIT.removesuffix(' --json')} -o model").stdout.split())
    assert "No limit on error up to 20% is likely to automate any row." in said
    assert "--max-error LIMIT" not in said
