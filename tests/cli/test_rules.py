"""Certified rules on the command line, and the same on the estimators."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import sureset
from benchmarks.streams import simulated
from sureset.certification.standing import LAPSED, UNLIKE
from sureset.data.formats import limits
from sureset.guard.gate import STRANGE

CLASSES = ["no", "yes"]


def write_output(name, rows, mix, seed, skill=1.5, **more):
    proba, y = simulated(np.random.default_rng(seed), rows, mix, skill=skill)
    table = pd.DataFrame(proba, columns=CLASSES).assign(label=np.array(CLASSES)[y], **more)
    table.to_csv(name, index=False)
    return table


def measured(rows, share, seed):
    random = np.random.default_rng(seed)
    y = random.random(rows) < share
    return pd.DataFrame({"x": random.normal(size=rows) + 2.2 * y}), np.array(CLASSES)[y * 1]


@pytest.fixture
def even(run):
    write_output("known.csv", 3000, (0.5, 0.5), 0)
    run("calibrate known.csv --target label --max-error 0.05 -o model")


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_lapsed_class_goes_to_review_in_every_chunk(run, even, monkeypatch, output):
    monkeypatch.setattr(limits, "CHUNK_ROWS", 700)
    new = write_output("new.csv", 5000, (0.9, 0.1), 1)
    read = pd.read_csv if output.endswith("csv") else pd.read_parquet
    summary, out = run(f"predict model new.csv -o {output} --json"), read(output)
    assert set(out["decision"].dropna()) == {"no"}
    lapsed = out["reason"] == LAPSED
    assert summary["decisions"]["to_review"][LAPSED] == lapsed.sum() > 200
    assert summary["decisions"]["accepted"] == out["decision"].notna().sum()
    assert (out["shortlist"].isna() == out["decision"].notna()).all()
    said = run(f"predict model new.csv -o {output} --allow-drift").output
    allowed = read(output)
    assert "accepted anyway" in " ".join(said.split())
    assert (allowed["decision"] == "yes").tolist() == lapsed.tolist()
    assert (new["label"] == "no")[lapsed].mean() > 0.15
    assert allowed["error"][lapsed].min() > 0.15


def test_a_batch_that_no_mix_explains_gets_no_estimate_and_no_decisions(run, even):
    write_output("new.csv", 4000, (0.5, 0.5), 1, skill=0.2)
    summary, out = run("predict model new.csv -o out.csv --json"), pd.read_csv("out.csv")
    assert out[["decision", "error"]].isna().all(axis=None)
    assert UNLIKE in set(out["reason"])
    assert summary["singleton_error"]["overall"]["value"] is None


def test_a_label_whose_share_has_fallen_is_no_longer_accepted(run):
    def write(name, shares, seed):
        random = np.random.default_rng(seed)
        parts = [simulated(random, 4000, (1 - share, share), skill=1.5) for share in shares]
        tags = [
            json.dumps(np.array(["a", "b"])[row].tolist())
            for row in np.array([y for _, y in parts]).T > 0
        ]
        table = pd.DataFrame({"a": parts[0][0][:, 1], "b": parts[1][0][:, 1], "tags": tags})
        table.to_csv(name, index=False)

    write("known.csv", (0.5, 0.5), 0)
    write("new.csv", (0.5, 0.08), 1)
    run("calibrate known.csv --task multilabel --target tags --max-error 0.05 -o model")
    run("predict model new.csv -o out.csv")
    out = pd.read_csv("out.csv")
    assert set(out["decision_a"]) == {"yes", "no", "review"}
    assert set(out["decision_b"]) == {"no", "review"}


def test_a_rare_class_is_seldom_missed_and_no_row_contradicts_itself(run):
    for name, rows, seed in (("known.csv", 8000, 0), ("new.csv", 20_000, 1)):
        X, y = measured(rows, 0.03, seed)
        yes = 1 / (1 + 0.97 / 0.03 * np.exp(2.42 - 2.2 * X["x"]))
        pd.DataFrame({"no": 1 - yes, "yes": yes, "label": y}).to_csv(name, index=False)
    missed = {}
    for cap in ("auto", "1", "yes=0.03"):
        options = f"--max-error 0.05 --max-missed {cap} --alpha 0.05"
        assert "missed" in run(f"calibrate known.csv --target label {options} -o model").output
        run("predict model new.csv -o out.csv")
        out = pd.read_csv("out.csv").dropna(subset="decision")
        pairs = zip(out["decision"], out["set"], strict=True)
        assert all(decision in labels or labels == "[]" for decision, labels in pairs)
        assert out["error"].max() < 0.05
        missed[cap] = run("evaluate model new.csv --json")["decisions"]["missed"]["value"]
    assert missed["yes=0.03"] < 0.03
    assert missed["auto"] < 0.15
    assert missed["1"] > 0.2


def test_the_options_reach_the_rule(run):
    write_output("known.csv", 3000, (0.5, 0.5), 0, area=["n", "s"] * 1500)

    def policy(options):
        run(f"calibrate known.csv --target label {options} -o model")
        return sureset.load("model")

    pooled = policy("--max-error 5% --pooled --no-simultaneous --max-missed 1")
    assert [(one.answers, one.chance) for one in pooled.certificates] == [((0, 1), 1 - 0.9)]
    assert {one.risk for one in policy("--max-missed yes=0.02").certificates} == {"missed"}
    assert policy("--max-error 0.05 --strata area").thresholds.shape == (2, 2)
    assert policy("--max-error 0.05 --strata area --no-per-stratum").thresholds.shape == (2,)
    cheapest = policy("--review-cost 3 --miss-cost yes=100,no=5")
    assert cheapest.thresholds[0] > 0.9 > cheapest.thresholds[1]


def test_a_tolerance_in_percent(run):
    random = np.random.default_rng(0)
    point, share = np.exp(random.normal(5, 1, 2000)), random.uniform(0.01, 0.15, 2000)
    price = point * (1 + share * random.normal(size=2000))
    table = pd.DataFrame({"prediction": point, "spread": point * share, "price": price})
    table.to_csv("known.csv", index=False)
    run("calibrate known.csv --task regression --target price --tolerance 20% --max-error 5% -o m")
    run("predict m known.csv -o out.csv")
    out = pd.read_csv("out.csv")
    assert out["decision"].notna().mean() > 0.3
    assert (abs(price / out["decision"] - 1) > 0.1).sum() < 0.05 * out["decision"].count()
    frame = sureset.load("m").decide(point, spread=point * share).to_frame()
    assert list(frame)[: out.shape[1]] == list(out)


def test_answers_go_through_every_command(run):
    random = np.random.default_rng(0)
    for at, name in enumerate(("known.csv", "new.csv", "worse.csv")):
        score = -random.exponential(size=3000)
        correct = random.random(3000) < np.exp(score / (1 if at == 2 else 8))
        table = pd.DataFrame({"id": np.arange(3000) + 3000 * at, "logp": score, "ok": correct})
        table.assign(words=3, topic=["law", "maths"] * 1500).to_csv(name, index=False)
    line = "calibrate known.csv --task answers --target ok --id id -o model"
    assert "--confidence" in run(line, code=2).output
    run(f"{line} --confidence logp --report rule.html")
    summary = run("predict model new.csv -o out.csv --audit 0.02 --json")
    out, new = pd.read_csv("out.csv"), pd.read_csv("new.csv")
    assert list(out) == ["id", "error", "decision", "reason", "confidence"]
    assert summary["decisions"]["accepted"] == (out["decision"] == "accept").sum() > 1200
    assert 1 - new["ok"][out["decision"].notna()].mean() < 0.05
    assert run("evaluate model new.csv --strata topic --json")["verdict"] == "as promised"
    assert run("evaluate model worse.csv --report worse.html --json")["verdict"] == "below promise"
    run("monitor model new.csv --state state")
    run("monitor model worse.csv --state state", code=3)
    run("recalibrate model worse.csv -o newer")
    assert sureset.load("newer").thresholds[0] > sureset.load("model").thresholds[0]
    assert "at most 5% of the accepted rows" in " ".join(run("info model").output.split())
    assert "calibrate" in run("fit known.csv --task answers --target ok -o other", code=2).output


def test_a_policy_saved_from_an_estimator_runs(run):
    X, y = measured(3000, 0.5, 0)
    model = sureset.ConformalClassifier(LogisticRegression(), max_error=0.05).fit(X, y)
    sureset.save(model.policy_, "policy")
    new = measured(500, 0.5, 1)[0]
    pd.DataFrame(model.predict_proba(new), columns=CLASSES).to_csv("new.csv", index=False)
    run("predict policy new.csv -o out.csv")
    # With no columns there is no gate, so the rule is certified afresh for all rows.
    assert not model.policy_.eligible.all()
    ungated = sureset.certify(model.calibration_, 0.05)
    out, frame = pd.read_csv("out.csv"), ungated.decide(model.predict_proba(new)).to_frame()
    assert list(frame) == list(model.decide(new).to_frame()) == [*out, "accepted"]
    assert frame["accepted"].any()
    assert out["decision"].notna().tolist() == frame["accepted"].tolist()
    assert frame["error"].tolist() == pytest.approx(out["error"].tolist(), nan_ok=True)


@pytest.mark.filterwarnings("ignore:Some columns have drifted")
def test_an_estimator_sends_a_lapsed_class_to_review_and_keeps_the_index():
    model = sureset.ConformalClassifier(LogisticRegression(), max_error=0.05)
    model.fit(*measured(6000, 0.5, 0))
    new = measured(5000, 0.05, 1)[0].sort_values("x")
    with pytest.warns(sureset.SuresetWarning, match="no longer applies"):
        joined = new.join(model.decide(new).to_frame())
    assert set(joined["decision"].dropna()) == {"no"}
    is_ordinary = (joined["reason"] != STRANGE).to_numpy()  # the gate holds back the far tails
    assert is_ordinary.mean() > 0.98
    joined = joined[is_ordinary]
    assert joined["x"][joined["accepted"]].max() < joined["x"][~joined["accepted"]].min()
    assert joined["reason"].iloc[-1] == LAPSED
    with pytest.warns(sureset.SuresetWarning, match="accepted anyway"):
        assert model.decide(new, allow_drift=True).accepted[is_ordinary][-1]


def test_a_lone_column_is_not_ranked_and_a_batch_explains_its_intervals(run, loans):
    loans("loans.csv")
    said = run("fit loans.csv --target outcome --features income --max-error 0.15 -o model").stdout
    assert "with 1 feature from" in said
    assert "relies most" not in said
    loans("new.csv", 300, seed=1)
    said = " ".join(run("predict model new.csv -o out.csv").stdout.split())
    assert "Reasons for review: not confident enough (" in said
    said = " ".join(run("predict model new.csv -o out.csv --details").stdout.split())
    assert "allow for doubt about this batch's mix" in said
