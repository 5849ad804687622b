"""What a summary says of decisions and of strata, to someone who reads nothing else."""

import re

import numpy as np
import pandas as pd
import pytest

import sureset
from sureset._base.rates import Sample
from sureset.evaluation.strata import DecisionKinds, StratumCounts

_ONE_THINGS = r"(?<![\d.,])1 (?:[a-z]+ )?(?:rows|labels|sets|answers|alarms|are|were|have)\b"


def scored(name, rows, seed, lift=1.2):
    """Honest probabilities, of which the north's are higher."""
    random = np.random.default_rng(seed)
    region = random.choice(["north", "south"], rows)
    bad = 1 / (
        1 + np.exp(-3 * random.normal(size=rows) - lift * np.where(region == "north", 1, -1))
    )
    y = np.where(random.random(rows) < bad, "bad", "good")
    table = pd.DataFrame({"bad": bad, "good": 1 - bad, "region": region, "y": y})
    table.to_csv(name, index=False)
    return table


def words(result):
    return " ".join(result.stdout.split())


@pytest.fixture
def made(run):
    scored("known.csv", 3000, 0)
    return run("calibrate known.csv --target y --ignore region --max-error 0.15 -o model")


def test_with_a_rule_the_table_is_by_decision(run, made):
    new = scored("new.csv", 2000, 1)
    run("predict model new.csv -o out.csv")
    given = pd.read_csv("out.csv")["decision"]
    checked = run("evaluate model new.csv")
    line = next(line for line in checked.stdout.splitlines() if line.startswith("bad ")).split()
    assert line[1] == f"{(given == 'bad').sum():,}"
    assert line[3] == f"{(new['y'][given == 'bad'] != 'bad').mean():.1%}"
    assert line[7] == f"{(given[new['y'] == 'bad'] == 'good').mean():.1%}"
    for result in (made, checked):
        assert "(to a person)" in result.stdout
        assert "lone label" not in result.stdout
    leads = [part.partition(":")[0] for part in made.stdout.split("\n\n")]
    parts = ["Promised", "Not promised", "Next"]
    assert [lead for lead in leads if lead in parts] == parts
    assert checked.stdout.startswith("Verdict: ")
    assert "lone label" in run("info model --details").stdout
    assert "lone label" in run("calibrate known.csv --target y --ignore region -o sets").stdout


def test_strata_show_each_decision_by_true_class(run, made):
    new = scored("new.csv", 6000, 1)
    run("predict model new.csv -o out.csv")
    is_flagged = pd.read_csv("out.csv")["decision"] == "bad"
    shares = is_flagged[new["y"] == "good"].groupby(new["region"]).mean()
    found = run("evaluate model new.csv --strata region --json")["breakdown"]["by_stratum"]
    assert found["north"]["by_class"]["good"]["bad"]["value"] == pytest.approx(shares["north"])
    everyone = is_flagged[new["region"] == "south"].mean()
    assert found["south"]["decisions"]["bad"]["value"] == pytest.approx(everyone)
    said = words(run("evaluate model new.csv --strata region"))
    assert (
        f"truly 'good' are decided 'bad' {shares['north']:.1%} of the time for 'north', against "
        f"{shares['south']:.1%} for 'south'"
    ) in said
    assert "How often each decision is given" in said


def test_python_gives_the_same_table_by_true_class(run, made):
    new, policy = scored("new.csv", 6000, 1), sureset.load("model")
    found = policy.evaluate(policy.decide(new[["bad", "good"]]), new["y"], strata=new["region"])
    expected = run("evaluate model new.csv --strata region --json")["breakdown"]["by_stratum"]
    for name, own in found.to_dict()["breakdown"]["by_stratum"].items():
        assert own["by_class"] == expected[name]["by_class"]
    assert "truly 'good' are decided 'bad'" in " ".join(repr(found).split())


def test_programs_and_people_get_the_same_verdict(run, made):
    bad = np.tile([0.999, 0.001], 100)
    y = np.where((bad > 0.5) & (np.arange(200) >= 34), "bad", "good")
    pd.DataFrame({"bad": bad, "good": 1 - bad, "y": y}).to_csv("new.csv", index=False)
    line = "evaluate model new.csv --allow-drift"
    assert words(run(line)).startswith("Verdict: not confirmed: error is 17.0% for 'bad'")
    assert run(f"{line} --json")["decisions"]["verdict"] == "not confirmed"


def test_a_rule_for_several_labels_is_summed_up_as_the_others_are(run):
    def tagged(name, seed, noise):
        random = np.random.default_rng(seed)
        table = pd.DataFrame(random.beta(0.2, 0.3, (1500, 2)), columns=["news", "sport"])
        has = (random.random(table.shape) < table) ^ (random.random(table.shape) < [0, noise])
        table.assign(y=[";".join(table.columns[row]) or "[]" for row in has.to_numpy()]).to_csv(
            name, index=False
        )

    tagged("known.csv", 0, 0), tagged("same.csv", 1, 0), tagged("worse.csv", 2, 0.3)
    made = run("calibrate known.csv --target y --task multilabel --max-error 0.1 -o model")
    leads = re.findall(r"^(Promised|Not promised|Next):", made.stdout, re.MULTILINE)
    assert leads == ["Promised", "Not promised", "Next"]
    assert "decision_ columns" in words(run("predict model same.csv -o out.csv"))
    predicted = run("predict model known.csv -o out.csv")
    is_open = pd.read_csv("out.csv").filter(like="decision_").eq("review").any(axis=1)
    for result in (made, predicted):
        assert f"In {is_open.mean():.1%} of the rows, at least one question" in words(result)
    pd.DataFrame({"news": [0.5] * 500, "sport": 0.5}).to_csv("flat.csv", index=False)
    lapsed = words(run("predict model flat.csv -o out.csv"))
    assert lapsed.count("no longer applies") == 1
    assert lapsed.startswith("For the labels 'news', 'sport': ")
    assert words(run("evaluate model same.csv")).startswith("Verdict: as promised.")
    verdict = run("evaluate model worse.csv").stdout.split("\n\n")[0]
    assert verdict.startswith("Verdict: below promise: ")
    assert "'sport'" in verdict
    assert "'news'" not in verdict


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_without_a_rule_the_scope_and_the_next_step_are_said_too(run, task):
    table = scored("known.csv", 1000, 0)
    if task == "regression":
        noise = np.random.default_rng(0).normal(0, 0.01, 1000)
        table = pd.DataFrame({"prediction": table["bad"], "y": table["bad"] + noise})
        table.to_csv("known.csv", index=False)
    made = run(f"calibrate known.csv --target y --task {task} -o model")
    assert re.findall(r"^(Not promised|Next):", made.stdout, re.M) == ["Not promised", "Next"]
    assert "--max-error" in made.stdout
    assert ("--tolerance or --cutoff" in words(made)) == (task == "regression")
    assert "To mend" not in words(run("evaluate model known.csv"))
    table.assign(y=table["y"].to_numpy()[::-1]).to_csv("new.csv", index=False)
    first = " ".join(run("evaluate model new.csv").stdout.split("\n\n")[0].split())
    assert "That is below promise" in first
    assert "run sureset recalibrate" in first


def test_the_details_do_not_repeat_the_answer(run, made):
    scored("new.csv", 500, 1)
    for line, phrase in (
        ("info model", "This rule automates"),
        ("predict model new.csv -o out.csv", "are accepted, and"),
        ("evaluate model new.csv", "the sets held the true label"),
    ):
        assert words(run(f"{line} --details")).count(phrase) == 1
    assert "got a single label" in words(run("evaluate model new.csv --details"))


def test_one_of_anything_is_singular(run, made):
    scored("one.csv", 1, 1)
    run("calibrate known.csv --target y --ignore region -o sets")
    for model in ("model", "sets"):
        lines = (
            f"predict {model} one.csv -o out.csv",
            f"evaluate {model} one.csv --strata region",
            f"monitor {model} one.csv --state {model}.state",
        )
        for line in lines:
            assert not re.findall(_ONE_THINGS, words(run(f"{line} --details")))
    policy, row = sureset.load("model"), [[0.9, 0.1]]
    made = policy.decide(row)
    for result in (made, policy.evaluate(made, ["bad"]), sureset.load("sets").predict(row)):
        assert not re.findall(_ONE_THINGS, " ".join(repr(result).split()))


def breakdown(strata, given, truth, groups=None):
    sample = Sample.of(np.ones(len(strata), bool), given >= 0, groups)
    kinds, wrong = DecisionKinds.of(("a", "b"), np.ones(2)), (given >= 0) & (given != truth)
    counts = StratumCounts.of(
        strata, None, sample, given >= 0, wrong, everyone=sample, given=kinds.given(given, truth)
    )
    return counts.breakdown("region", kinds)


@pytest.mark.slow
@pytest.mark.parametrize("copies", [1, 10])
def test_strata_that_are_alike_are_seldom_said_to_differ(copies):
    random, named = np.random.default_rng(0), 0
    for _ in range(100):
        columns = [random.integers(low, high, 400) for low, high in ((0, 3), (-1, 2), (0, 2))]
        groups = np.arange(400).repeat(copies) if copies > 1 else None
        named += bool(breakdown(*(one.repeat(copies) for one in columns), groups).differences)
    assert named <= 3


def test_the_worst_stratum_is_the_tables(run, made):
    new = scored("new.csv", 600, 1, lift=0)
    is_wrong = (new["bad"] > 0.9) & (new["y"] == "good")
    new.loc[[new.index[is_wrong][0], *new.index[new["bad"] > 0.999][:2]], "region"] = "isle"
    new.to_csv("new.csv", index=False)
    assert "wrong most often for 'isle'" in words(run("evaluate model new.csv --strata region"))


def test_a_decision_that_only_some_strata_get_is_named():
    bad = np.tile([0.99, 0.01], 1000)
    region = np.repeat(["north", "south"], 1000)
    is_bad = (bad > 0.5) & ((region == "north") | (np.arange(2000) % 4 == 0))
    cal = sureset.calibrate(np.c_[bad, 1 - bad], np.where(is_bad, "bad", "good"), strata=region)
    said = " ".join(repr(sureset.certify(cal, 0.05, per_class=True, max_missed=1)).split())
    assert "'bad' is decided for 'north', and never for 'south'" in said


def test_fit_says_that_the_strata_are_a_feature_unless_they_are_ignored(run, loans):
    loans("loans.csv", 400)
    line = "fit loans.csv --target outcome --id id --model forest --trees 5 --strata region -o m"
    assert "'region' is also a feature" in words(run(line))
    assert "also a feature" not in words(run(f"{line} --ignore region"))
    assert "region" not in sureset.load("m").feature_names_in_
    found = run("evaluate m loans.csv --json")
    assert set(found["by_stratum"]) == {"north", "south"}


def test_a_shared_error_is_said_to_be_shared_and_a_broken_rule_gets_a_next_step(run):
    scored("known.csv", 200, 0)
    run("calibrate known.csv --target y --ignore region --max-error 0.15 -o model")
    new = scored("new.csv", 500, 1)
    new.assign(y=new["y"].to_numpy()[::-1]).to_csv("new.csv", index=False)
    said = words(run("evaluate model new.csv"))
    assert "for 'bad', 'good' taken together" in said
    assert "run sureset recalibrate" in said


def test_there_is_no_estimate_for_sets_that_nobody_got(run):
    scored("known.csv", 1000, 0)
    run("calibrate known.csv --target y --ignore region --alpha 0.02 -o model")
    pd.DataFrame({"bad": [0.5], "good": [0.5]}).to_csv("new.csv", index=False)
    said = words(run("predict model new.csv -o out.csv --details"))
    assert "No set has a single label." in said
    assert "wrong" not in said
    assert "Wrote 1 row to" in said


@pytest.mark.parametrize(
    ("rule", "reason"), [({"tolerance": "20%"}, "by more than 10%"), ({"cutoff": 100}, "near 100")]
)
def test_a_regression_rule_speaks_in_the_targets_units(rule, reason):
    random = np.random.default_rng(0)
    middle, spread = random.normal(100, 10, 2000), np.exp(random.normal(1.5, 1, 2000))
    cal = sureset.calibrate_regression(middle, random.normal(middle, spread), spread=spread)
    policy = sureset.certify(cal, 0.1, **rule)
    assert policy.decide([100.1], spread=[50]).to_dict()["reason"][0].endswith(reason)
    assert "accept from" not in repr(policy)
