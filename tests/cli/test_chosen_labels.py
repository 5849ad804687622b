"""Labels that a rule and a backlog chose, through every command."""

import fastexcel
import numpy as np
import pandas as pd
import pytest

import sureset
from sureset.data.formats import limits
from tests.cli.test_evaluate import calibrated, coverage, table_of

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
TASKS = ["classification", "regression", "multilabel"]


def said(result):
    return " ".join(result.output.split())


def scored(rows, seed):
    """A sound model's output for loans, of which about a quarter default."""
    random = np.random.default_rng(seed)
    risk = 1 / (1 + np.exp(1.6 - 1.6 * random.normal(size=rows)))
    y = np.where(random.random(rows) < risk, "default", "paid")
    ids = [f"{seed}-{at}" for at in range(rows)]
    return pd.DataFrame({"id": ids, "default": risk, "paid": 1 - risk, "y": y})


@pytest.fixture
def month(run):
    scored(4_000, 0).to_csv("known.csv", index=False)
    run("calibrate known.csv --target y --id id --max-error 0.1 --max-missed default=0.1 -o model")
    month = scored(9_000, 1)
    month.to_csv("all.csv", index=False)
    month.drop(columns="y").to_csv("new.csv", index=False)
    return month


def riskiest_only(run, month, *, audit_first):
    """Reviewers have cleared the riskiest 1,500 rows, and the audit or its accepted rows."""
    run("predict model new.csv -o plain.csv")
    run("predict model new.csv --audit 0.05 -o out.csv")
    is_done = pd.read_csv("out.csv")["reason"] == "audit"
    is_accepted = pd.read_csv("plain.csv")["decision"].notna()
    is_done &= is_accepted | audit_first
    is_done[month["default"][~is_accepted].nlargest(1_500).index] = True
    month.loc[is_done, ["id", "y"]].to_csv("outcomes.csv", index=False)


def missed(found):
    return found["decisions"]["by_predicted"]["default"]["missed"]


def test_a_backlog_without_an_audit_of_all_rows_gives_no_figure(run, month):
    riskiest_only(run, month, audit_first=False)
    found = run("evaluate model new.csv --outcomes outcomes.csv --json")
    assert missed(found)["value"] is None
    assert found["coverage"]["value"] is None
    assert found["decisions"]["error"]["value"] is not None
    assert "riskiest first" in said(run("evaluate model new.csv --outcomes outcomes.csv"))


@pytest.mark.parametrize("audit_first", [False, True])
def test_a_backlog_raises_no_alarm(run, month, audit_first):
    riskiest_only(run, month, audit_first=audit_first)
    run("monitor model new.csv")
    found, truth = run("monitor model outcomes.csv --json"), run("evaluate model all.csv --json")
    assert found["holds"]
    if audit_first:
        assert found["coverage"]["low"] < truth["coverage"]["value"] < found["coverage"]["high"]
    else:
        assert found["coverage"]["value"] is None
    month[["id", "y"]].to_csv("outcomes.csv", index=False)
    found = run("monitor model outcomes.csv --json")
    assert found["coverage"]["value"] == pytest.approx(truth["coverage"]["value"])


def test_the_audit_gives_right_figures_under_a_backlog(run, month, monkeypatch):
    riskiest_only(run, month, audit_first=True)
    truth = run("evaluate model all.csv --json")
    found = run("evaluate model new.csv --outcomes outcomes.csv --json")
    assert missed(found)["low"] < missed(truth)["value"] < missed(found)["high"]
    assert found["coverage"]["low"] < truth["coverage"]["value"] < found["coverage"]["high"]
    monkeypatch.setattr(limits, "CHUNK_ROWS", 2_000)
    assert run("evaluate model new.csv --outcomes outcomes.csv --json") == found


@pytest.mark.parametrize("task", TASKS)
def test_the_queue_has_a_blind_audit_first_which_is_enough_to_evaluate(run, task, monkeypatch):
    new = calibrated(run, task, 6_000)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 2_500)
    name = "queue.xlsx" if task == "regression" else "queue.csv"
    found = run(f"predict model new.csv -o out.csv --queue {name} --audit 0.1 --json")
    queue = (
        fastexcel.read_excel(name).load_sheet(0).to_pandas()
        if "xlsx" in name
        else pd.read_csv(name)
    )
    out, audit = pd.read_csv("out.csv"), queue[: found["audit_rows"]]
    decisions = out.filter(like="decision")
    is_open = (decisions.isna() | (decisions == "review")).any(axis=1)
    assert sorted(queue["id"]) == sorted(out["id"][is_open])
    assert 500 < len(audit) < 700
    assert list(audit.dropna(axis=1, how="all")) == ["id", "region"]
    assert queue[len(audit) :].drop(columns="y").notna().all().sum() > 3
    places = pd.Index(new["id"]).get_indexer(audit["id"])
    assert abs(np.corrcoef(places, np.arange(len(audit)))[0, 1]) < 0.15

    # Half of the audit is done, and of the rest only the rows that the model gets wrong most.
    is_done = (queue.index < 300) | ((queue.index >= len(audit)) & (queue["region"] == "far"))
    queue["y"] = queue["id"].map(new.set_index("id")["y"]).where(is_done)
    queue.to_csv("done.csv", index=False)
    queue[:300].to_csv("audit.csv", index=False)
    found, alone = (
        coverage(run(f"evaluate model new.csv --outcomes {name} --json"))
        for name in ("done.csv", "audit.csv")
    )
    assert found["rows"] >= 150
    assert found["value"] == pytest.approx(alone["value"], abs=0.005)
    assert "lost" in run("predict model new.csv -o again.csv --queue done.csv", code=2).output


@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_policy_draws_the_audit_that_the_command_draws(run, task, has_ids):
    known, new = table_of(task, 2_000, 0), table_of(task, 500, 1).drop(columns=["y", "region"])
    names = [name for name in new if name != "id"]
    if task == "regression":
        cal = sureset.calibrate_regression(known["prediction"], known["y"], spread=known["spread"])
        policy = sureset.certify(cal, max_error=0.12, tolerance=3)
        inputs = {"proba": new["prediction"], "spread": new["spread"]}
    else:
        policy = sureset.certify(sureset.calibrate(known[names], known["y"]), max_error=0.08)
        inputs = {"proba": new[names]}
    sureset.save(policy, "model")
    new.to_csv("new.csv", index=False)
    run("predict model new.csv --audit 0.2 -o out.csv" + " --id id" * has_ids)
    made = policy.decide(**inputs, audit=0.2, row_ids=new["id"] if has_ids else None)
    assert made.for_audit.tolist() == (pd.read_csv("out.csv")["reason"] == "audit").tolist()
    assert made.for_audit[made.queue[: made.for_audit.sum()]].all()
    assert sorted(made.queue) == np.flatnonzero(~made.accepted).tolist()


def test_an_estimator_draws_the_audit_that_the_command_draws(run, model):
    run("predict model new.csv --audit 0.2 -o out.csv")
    made = sureset.load("model").decide(model, audit=0.2)
    assert made.for_audit.tolist() == (pd.read_csv("out.csv")["reason"] == "audit").tolist()


def test_evaluate_says_what_predict_did(run, model, month):
    shifted = month[(month["y"] == "default") | (month.index % 30 == 0)]
    shifted.to_csv("shifted.csv", index=False)
    written = run("predict model shifted.csv -o out.csv --json")["decisions"]["accepted"]
    assert run("evaluate model shifted.csv --json")["decisions"]["accepted"] == written
    assert run("evaluate model shifted.csv --allow-drift --json")["decisions"]["accepted"] > written


def test_evaluate_counts_no_decision_where_predict_stops(run, model):
    model.assign(income=model["income"] * 1_000).to_csv("b.csv", index=False)
    run("predict model b.csv -o out.csv", code=3)
    assert run("evaluate model b.csv --json")["decisions"]["accepted"] == 0
    assert "predict stops at this batch" in said(run("evaluate model b.csv"))


def test_outcomes_that_are_slips_leave_no_alarm(run, month, monkeypatch):
    run("monitor model new.csv")
    outcomes = month[["id", "y"]]
    twice = pd.concat(
        [outcomes, outcomes[:1].assign(y={"paid": "default"}.get(month["y"][0], "paid"))]
    )
    slips = {
        "None of the labels": outcomes.assign(y=(month["y"] == "paid") * 1),
        "leave it blank": outcomes.assign(y=month["y"].where(month.index % 2 == 0, "pending")),
        "'1-0', in line 9002 of outcomes.csv, comes more than once": twice,
    }
    for words, table in slips.items():
        table.to_csv("outcomes.csv", index=False)
        assert words in said(run("monitor model outcomes.csv", code=2))
        run("evaluate model new.csv --outcomes outcomes.csv", code=2)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 2_000)
    assert "more than once" in said(run("monitor model outcomes.csv", code=2))
    assert run("monitor model new.csv --json")["labelled"] == 0


def test_an_alarm_is_lifted_when_its_labels_are_corrected_and_only_then(run, month):
    run("monitor model new.csv")
    swapped = month[["id"]].assign(y=np.where(month["y"] == "paid", "default", "paid"))
    swapped.to_csv("outcomes.csv", index=False)
    run("monitor model outcomes.csv", code=3)
    scored(3_000, 2).to_csv("next.csv", index=False)
    run("monitor model next.csv", code=3)
    month[["id", "y"]][:100].to_csv("outcomes.csv", index=False)
    run("monitor model outcomes.csv", code=3)
    month[["id", "y"]].to_csv("outcomes.csv", index=False)
    assert run("monitor model outcomes.csv --json")["alarms"] == []


def test_recalibrate_needs_a_fair_sample_and_finds_the_audit(run, month):
    line = "recalibrate model new.csv --outcomes outcomes.csv -o newer"
    riskiest_only(run, month, audit_first=False)
    assert "no fair sample" in said(run(line, code=2))
    riskiest_only(run, month, audit_first=True)
    audited = (pd.read_csv("out.csv")["reason"] == "audit").sum()
    assert audited <= run(f"{line} --json")["rows"] <= audited + 5


def test_recalibrate_counts_an_unknown_label_as_an_error(run, month):
    month.assign(y=month["y"].mask(month.index % 40 == 0, "fraud")).to_csv("all.csv", index=False)
    assert "'fraud' count as errors" in said(run("recalibrate model all.csv -o newer"))
    assert run("evaluate newer all.csv --json")["decisions"]["verdict"] == "as promised"


def test_fit_makes_no_promise_from_chosen_labels_unless_it_knows_the_rule(run, model, loans):
    table = loans("month.csv", 5_000, seed=2, opened="2020-06-01")
    run("predict model month.csv --audit 0.1 -o out.csv --allow-drift")
    out = pd.read_csv("out.csv")
    table["outcome"] = table["outcome"].where(out["decision"].isna())
    table.to_csv("log.csv", index=False)
    line = "fit log.csv --target outcome --id id --ignore opened --model forest --trees 10 -o newer"
    assert "--previous MODEL" in said(run(line, code=2))
    found = run(f"{line} --previous model --json")
    assert found["fair_rows"] == pytest.approx((out["reason"] == "audit").sum(), abs=5)
    assert found["rows"] - found["fair_rows"] < found["training_rows"] < found["rows"]
    loans("later.csv", 5_000, seed=3)
    assert run("predict newer later.csv -o out.csv --json")["drift"]["drifted"] == []
    assert run("evaluate newer later.csv --json")["verdict"] == "as promised"


def test_a_table_can_state_its_draws_and_blanks_by_chance_stop_nothing(run):
    table, draws = scored(6_000, 0), np.random.default_rng(9).random(6_000)
    line = "calibrate log.csv --target y --id id --max-error 0.1 -o model"
    table.assign(y=table["y"].where(draws < 0.5)).to_csv("log.csv", index=False)
    run(line)
    table["y"] = table["y"].where((draws < 0.1) | (table["default"] > 0.3))
    table.to_csv("log.csv", index=False)
    assert "sureset recalibrate" in said(run(line, code=2))
    table.assign(audit_draw=draws).to_csv("log.csv", index=False)
    run(line)
    assert len(sureset.load("model").calibration.labels) == pytest.approx(
        (draws < 0.1).sum(), abs=5
    )
