"""Every kind of model goes through every command, and through load and save."""

import numpy as np
import pandas as pd
import pytest

import sureset
from sureset.jobs.summary import MOST_LINES
from tests.simulation import classified
from tests.store import kinds

pytestmark = pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
RULE = "--max-error 0.3"
FIT = "fit known.csv --features amount,area,day --trees 5 --folds 2 --target"
CALIBRATE = "calibrate known.csv --target"
MADE_BY = {
    "blend": f"{FIT} label {RULE}",
    "forest": f"{FIT} label --model forest --smooth --strata area --groups home {RULE}",
    "cv": f"{FIT} label --method cv",
    "oob": f"{FIT} label --method oob",
    "timed": f"{FIT} label --time day {RULE}",
    "regression": f"{FIT} value --task regression --tolerance 3 {RULE}",
    "regression-forest": f"{FIT} value --task regression --model forest --cutoff 0 {RULE}",
    "regression-cv": f"{FIT} value --task regression --method cv",
    "targets": f"{FIT} value,other --task regression",
    "multilabel": f"{FIT} tags --task multilabel {RULE}",
    "probabilities": f"{CALIBRATE} label {RULE}",
    "sets-only": f"{CALIBRATE} label",
    "forecasts": f"{CALIBRATE} value --task regression --tolerance 3 {RULE}",
    "label-probabilities": f"{CALIBRATE} tags --task multilabel {RULE}",
    "answers": f"{CALIBRATE} correct --task answers --confidence sure {RULE}",
}


def table(name, seed, rows=400):
    random = np.random.default_rng(seed)
    proba, labels = classified(random, rows, sharpness=3)
    names, amount = np.array(list("pqr")), (proba[:, 0] - proba[:, 2]).round(4)
    days = pd.Timestamp(2024, 1, 1) + pd.to_timedelta(random.integers(300, size=rows), "D")
    frame = pd.DataFrame(proba, columns=names).assign(
        id=[f"{seed}-{row}" for row in range(rows)],
        amount=amount,
        area=random.choice(["n", "s"], rows),
        home=np.arange(rows) // 2,
        day=days.strftime("%d/%m/%Y"),
        label=names[labels],
        tags=np.where(labels == 0, "p, q", names[labels]),
        prediction=3 * amount,
        value=3 * amount + random.normal(size=rows) / 2,
        other=random.normal(size=rows),
        sure=proba.max(axis=1),
        correct=(proba.argmax(axis=1) == labels).astype(int),
    )
    frame.to_csv(name, index=False)
    return frame


def assert_brief(result):
    assert 0 < len(result.stdout.splitlines()) <= MOST_LINES


def written(run, model, *options):
    assert_brief(run(f"predict {model} new.csv -o out.csv", *options))
    return pd.read_csv("out.csv")


@pytest.mark.parametrize("kind", MADE_BY)
def test_every_command_takes_it_and_saving_it_again_loses_nothing(run, kind):
    table("known.csv", 0), table("new.csv", 1)
    assert_brief(run(f"{MADE_BY[kind]} --id id -o model"))
    sureset.save(sureset.load("model"), "again")
    out = written(run, "model")
    assert out.columns[0] == "id"
    pd.testing.assert_frame_equal(written(run, "again"), out)
    assert run("info again --json") == run("info model --json")
    for line in ("info again", "evaluate again new.csv", "monitor again new.csv"):
        assert_brief(run(line))
    if kind.endswith("cv"):
        assert "Fit it again" in run("recalibrate again new.csv -o next", code=2).stderr
    else:
        assert_brief(run("recalibrate again new.csv -o next"))
        assert list(written(run, "next")) == list(out)


@pytest.mark.parametrize(
    ("name", "target"),
    [("fit", "label"), ("fit-regression", "value"), ("calibrate-multilabel", "tags")],
)
def test_a_file_of_version_one_goes_through_them_too(run, name, target):
    frame, old = table("new.csv", 1), kinds.SAVED / "version-1" / f"{name}.sureset"
    frame.assign(
        y=frame[target].replace({"p": "low", "q": "mid", "r": "high"} if name == "fit" else {})
    ).to_csv("new.csv")
    sureset.save(sureset.load(old), "again")
    pd.testing.assert_frame_equal(written(run, "again"), written(run, old))
    assert run("info again --json")["target"] == "y"
    assert run("evaluate again new.csv --json")["rows"] == 400
    assert_brief(run("recalibrate again new.csv -o next"))


def test_a_model_from_the_command_line_takes_its_own_table_in_python(run):
    table("known.csv", 0), table("new.csv", 1)
    run(f"{MADE_BY['blend']} -o model")
    sets = sureset.load("model").predict_set(pd.read_csv("new.csv"))
    assert sets.sizes.tolist() == written(run, "model")["size"].tolist()


def test_the_answer_fits_a_screen_with_hundreds_of_classes(run):
    for name, seed in (("known.csv", 0), ("new.csv", 1)):
        proba, labels = classified(np.random.default_rng(seed), 3000, 200, sharpness=9)
        frame = pd.DataFrame(proba).add_prefix("a class with a long name ")
        frame.assign(y=frame.columns[labels]).to_csv(name, index=False)
    made = run("calibrate known.csv --target y --max-error 0.3 --nonconformity hinge -o model")
    assert made.stdout.startswith("This rule automates")
    assert "(197 others)" in made.stdout
    for result in (made, run("predict model new.csv -o out.csv"), run("evaluate model new.csv")):
        assert_brief(result)
    assert len(run("info model --details").stdout.splitlines()) > 3 * MOST_LINES
