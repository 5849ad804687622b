"""Multi-label targets with no label, with one, and with one that training never saw."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sureset

FIT = "fit t.csv --target y --task multilabel --trees 3 --max-error 0.2 -o model"
X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)).round(2), columns=["u", "v"])
TAGS = [["a"] * int(u > 0) + ["b"] * int(v > 0) for u, v in X.to_numpy() + X.to_numpy()[::-1] / 3]


@pytest.mark.parametrize("cell", ["[]", ""])
def test_a_target_without_any_label_gets_a_message(run, cell):
    X.assign(y=cell).to_csv("t.csv", index=False)
    assert "No row of the target has a label" in run(FIT, code=2).stderr
    with pytest.raises(sureset.InputError, match="No row of y has a label"):
        sureset.ConformalClassifier(trees=3).fit(X, [[]] * len(X))


def test_one_label_runs(run):
    y = [[tag for tag in tags if tag == "a"] for tags in TAGS]
    X.assign(y=list(map(str, y))).to_csv("t.csv", index=False)
    run(FIT, "--report", "report.html")
    run("predict model t.csv -o out.csv")
    has, answer = np.array(list(map(bool, y))), pd.read_csv("out.csv")["answer_a"]
    assert (answer[has] == "yes").mean() > 0.6 > 0.2 > (answer[~has] == "yes").mean()
    run("evaluate model t.csv")
    run("monitor model t.csv")
    cal = sureset.calibrate_multilabel(has[:, None] * 0.5 + 0.25, y, labels=["a"])
    assert list(cal.predict_set([[0.75], [0.25]])) == [("a",), ()]


def test_a_new_label_counts_as_missed_and_stops_nothing(run):
    X.assign(y=list(map(str, TAGS))).to_csv("t.csv", index=False)
    run(FIT)
    later, new = X + 0.001, [[*tags, "c"] for tags in TAGS]
    later.assign(y=list(map(str, TAGS))).to_csv("known.csv", index=False)
    later.assign(y=list(map(str, new))).to_csv("new.csv", index=False)
    known, found = (run(f"evaluate model {name}.csv --json") for name in ("known", "new"))
    assert found["answers"] == known["answers"]
    assert found["sets"]["all_labels"]["value"] == 0 < known["sets"]["all_labels"]["value"]
    for line in (
        "evaluate model new.csv",
        "monitor model new.csv",
        "recalibrate model new.csv -o m",
    ):
        assert "can't predict the label 'c'" in run(line).stderr

    clf = sureset.load("model")
    with pytest.warns(sureset.SuresetWarning, match="can't predict the label 'c'"):
        assert sureset.evaluate(clf.predict_set(later), new).all_labels.value == 0
    later.assign(y="pending").to_csv("open.csv", index=False)
    assert "leave it blank" in run("evaluate model open.csv", code=2).stderr


def test_listed_labels_that_json_would_round_are_refused(run):
    with Path("tags.jsonl").open("w") as file:
        file.writelines(f'{{"x": {at % 7}, "tags": [{2**63 + at % 2}]}}\n' for at in range(200))
    said = run("fit tags.jsonl --target tags --task multilabel -o model", code=2).output
    assert "Put each label in quotes" in " ".join(said.split())
