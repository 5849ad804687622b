import numpy as np
import pandas as pd
import pytest

from tests.related import entities
from tests.simulation import assert_at_most


def write(name, X, **columns):
    pd.DataFrame(X).add_prefix("x").assign(**columns).to_csv(name, index=False)


def is_false(run, truth):
    run("predict model new.csv -o out.csv --allow-drift")
    decisions = pd.read_csv("out.csv").decision
    return (decisions.notna() & (decisions != truth)).sum() > 0.05 * decisions.count()


FIT = "fit old.csv --target y --id id --model forest --trees 20 --max-error 0.05 -o model --json"


@pytest.mark.parametrize(
    "each", [10, *(pytest.param(each, marks=pytest.mark.slow) for each in (1, 2, 30, 100))]
)
def test_rows_under_one_id_are_a_group_however_many_and_however_loose(run, each):
    random, false = np.random.default_rng(0), []
    for blur in (0, 0.1, 0.2, 0.3, 0.5):
        X, _, new, _, ids = entities(random, each, blur, rows=800)
        write("old.csv", X, id=ids, y=random.choice(["no", "yes"], len(X))[ids])
        write("new.csv", new, id=range(len(new)))
        assert run(FIT)["calibration"]["rows"] <= len(X) / each
        false.append(is_false(run, random.choice(["no", "yes"], len(new))))
    assert_at_most(false, 0.1)


@pytest.mark.parametrize("counts", [[30] * 10, range(25, 35)])
def test_ten_rows_of_noise_certify_nothing_however_often_they_come(run, counts):
    rows = np.repeat(np.arange(10), counts)
    X = np.random.default_rng(1).normal(size=(10, 6)).round(3)[rows]
    write("old.csv", X, id=range(len(rows)), y=np.where(rows % 2, "yes", "no"))
    write("new.csv", X, id=range(len(rows)))
    assert run(FIT)["calibration"]["rows"] <= 10
    run("predict model new.csv -o out.csv --allow-drift")
    assert pd.read_csv("out.csv").decision.isna().all()


def answers(random, count):
    sure = random.random(count)
    return pd.DataFrame({"sure": sure, "ok": random.random(count) < 0.6 + 0.4 * sure**0.3})


ANSWERS = "calibrate old.csv --task answers --target ok --confidence sure -o model --json"


def test_calibrate_counts_an_id_or_a_copied_answer_once(run):
    random = np.random.default_rng(2)
    table = answers(random, 300)
    table.loc[table.index.repeat(40)].rename_axis("id").to_csv("old.csv")
    assert run(f"{ANSWERS} --id id")["calibration"]["rows"] == 300
    table.loc[table.index.repeat(random.integers(2, 9, 300))].to_csv("old.csv", index=False)
    assert run(ANSWERS)["calibration"]["rows"] < 400


def test_a_group_gives_one_row_to_each_stratum(run):
    table = answers(np.random.default_rng(3), 3000)
    table = table.assign(doc=table.index // 6, field=np.tile(list("abcdef"), 500))
    line = f"{ANSWERS} --groups doc --strata field"
    for repeated in (table, pd.concat([table, table.assign(sure=table.sure * 0.999)])):
        repeated.to_csv("old.csv", index=False)
        assert run(line)["calibration"]["rows"] == 3000
    assert run("recalibrate model old.csv -o next --json")["calibration"]["rows"] == 3000
    assert run(f"{line} --no-per-stratum")["calibration"]["rows"] == 500
