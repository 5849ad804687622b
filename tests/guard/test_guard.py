import datetime
import json
import operator
from decimal import Decimal
from functools import reduce

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import stats

from sureset._base.errors import DriftError, InputError
from sureset._base.rates import Share, chance_of_rise
from sureset.guard.model import Guard


def loans(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.5, rows),
            "debt": np.where(rng.random(rows) < 0.1, np.nan, rng.exponential(500, rows)),
            "town": rng.choice(["Ulm", "Bonn", "Kiel"], rows, p=[0.6, 0.3, 0.1]),
            "note": [f"call back about case {seed}-{row}" for row in range(rows)],
            "month": rng.integers(1, 7, rows),
        }
    )


@pytest.fixture(scope="module")
def guard():
    return Guard.learn(loans(1_000, seed=0))


def judged(guard, batch):
    return guard.judge(guard.inspect(batch).tally)


def kinds(findings):
    return [(finding.column, finding.kind) for finding in findings]


def test_a_row_is_sent_to_review_for_its_first_fault(guard):
    batch = loans(5, seed=1)
    batch.loc[[1, 3], "income"] = np.nan
    batch.loc[[2, 3], "town"] = "Rome"
    batch.loc[4, "debt"] = np.nan
    inspection = guard.inspect(batch)
    assert inspection.eligible.tolist() == [True, False, False, False, True]
    assert [guard.reasons[code] for code in inspection.reason_codes[1:4]] == [
        "blank in income",
        "unseen category in town",
        "blank in income",
    ]


@pytest.mark.parametrize("rows", [50, 5_000])
@pytest.mark.parametrize(
    ("column", "damage", "kind"),
    [
        ("income", lambda cells: np.nan, "blank"),
        ("debt", lambda cells: cells.where(cells.index % 10 == 0), "blank"),
        ("town", lambda cells: None, "blank"),
        ("note", lambda cells: "", "blank"),
        ("town", lambda cells: cells.str.upper(), "unknown"),
        ("income", lambda cells: cells * 100, "units"),
        ("income", lambda cells: cells / 12, "units"),
        ("debt", lambda cells: cells / 1000, "units"),
    ],
)
def test_a_broken_column_stops_the_batch_by_name(column, damage, kind, rows, guard):
    batch = loans(rows, seed=1)
    batch[column] = damage(batch[column])
    report = judged(guard, batch)
    assert kinds(report.broken) == [(column, kind)]
    with pytest.raises(DriftError, match=f"Column '{column}'.*--allow-drift"):
        report.raise_if_broken()


@pytest.mark.parametrize(
    ("column", "change", "kind"),
    [
        ("income", lambda cells: cells * 1.3, "shift"),
        ("income", lambda cells: cells.where(cells.index % 10 > 0), "blank"),
        ("town", lambda cells: cells.replace("Kiel", "Rome"), "unknown"),
        ("town", lambda cells: "Kiel", "shift"),
        ("month", lambda cells: 7, "shift"),
    ],
)
def test_milder_drift_is_only_reported(column, change, kind, guard):
    batch = loans(2_000, seed=1)
    batch[column] = change(batch[column])
    report = judged(guard, batch)
    report.raise_if_broken()
    assert kinds(report.drifted) == [(column, kind)]
    assert f"Column '{column}'" in repr(report)
    assert report.to_frame()["column"].tolist() == [column]
    assert json.loads(json.dumps(report.to_dict()))["drifted"][0]["kind"] == kind


def test_a_count_may_run_on_or_start_again_but_not_change_its_units():
    hours = np.tile(np.arange(24.0), 20)[:, None]
    guard = Guard.learn(hours)
    for batch in (hours[:240] % 12 + 24, hours % 2, hours * 0):
        assert not judged(guard, batch).broken
    for batch in (hours * 60, hours / 1000):
        assert kinds(judged(guard, batch).broken) == [("x0", "units")]


def test_evenly_spread_signed_values_are_not_taken_for_a_count():
    angles = np.linspace(-3, 3, 200)[:, None]
    assert kinds(judged(Guard.learn(angles), angles / 1000).broken) == [("x0", "units")]


def test_an_honest_batch_passes_however_large(guard):
    assert "No column differs" in repr(judged(guard, loans(100_000, seed=1)))


@pytest.mark.parametrize("rows", [0, 1, 49])
def test_a_small_batch_is_not_judged_but_its_rows_are(rows, guard):
    batch = loans(50, seed=1).assign(income=np.nan)[:rows]
    assert "takes 50 rows" in repr(judged(guard, batch))
    assert not judged(guard, batch).broken
    assert guard.inspect(batch).eligible.tolist() == [False] * rows


@pytest.mark.parametrize("chunk", [1, 7, 300])
def test_summed_tallies_judge_as_the_whole_file(chunk, guard):
    batch = loans(600, seed=1)
    batch.loc[200:, "town"] = None
    parts = [guard.inspect(batch[start : start + chunk]) for start in range(0, 600, chunk)]
    tally, whole = reduce(operator.add, (part.tally for part in parts)), guard.inspect(batch)
    assert_array_equal(tally.above, whole.tally.above)
    assert_array_equal(np.concatenate([part.reason_codes for part in parts]), whole.reason_codes)
    assert kinds(guard.judge(tally).broken) == [("town", "blank")]


def test_threads_change_nothing(guard, monkeypatch):
    batch, tallies = pd.concat([loans(1_000, seed=1)] * 150), []
    for threads in ("1", "3"):
        monkeypatch.setenv("SURESET_THREADS", threads)
        tallies.append(guard.inspect(batch).tally.above)
    assert_array_equal(*tallies)


def test_another_models_tally_is_refused(guard):
    foreign = Guard.learn([[1.0]]).training
    with pytest.raises(InputError, match="another model"):
        guard.judge(foreign)
    with pytest.raises(InputError, match="different models"):
        guard.training + foreign


ROWS = range(200)
DAYS = pd.date_range("2024-01-01", periods=len(ROWS))
ODD_COLUMNS = {
    "free text": [f"note {row}" for row in ROWS],
    "text, often the same": [f"note {row}" if row % 5 else "none" for row in ROWS],
    "blank": [None for _ in ROWS],
    "constant": [1 for _ in ROWS],
    "infinite": [(np.inf, -np.inf, 1e300, 1.0)[row % 4] for row in ROWS],
    "flags": [(True, False, None)[row % 3] for row in ROWS],
    "decimals": [Decimal(row % 7) / 4 for row in ROWS],
    "bytes": [bytes([255, row % 3]) for row in ROWS],
    "dates": DAYS.date.tolist(),
    "zoned times": DAYS.tz_localize("UTC").to_pydatetime().tolist(),
    "times of day": [datetime.time(row % 3) for row in ROWS],
    "durations": [datetime.timedelta(row % 9) for row in ROWS],
    "lists": [["a", "b"][: row % 3] for row in ROWS],
    "embeddings": [[row / 7, 1.0] for row in ROWS],
    "dicts": [{"a": row % 2} for row in ROWS],
}
PANDAS_COLUMNS = {
    "coded categories": pd.Categorical([row % 3 or None for row in ROWS]),
    "coded flags": pd.Categorical([row % 3 == 0 for row in ROWS]),
    "bins": pd.cut(np.array(ROWS) % 9, 3),
    "months": DAYS.to_period("M"),
    "sparse": pd.arrays.SparseArray([row % 3 for row in ROWS]),
    "numbers and words": [(1, "two", 3.5, None)[row % 4] for row in ROWS],
    "arrays": [np.arange(row % 3 + 2) for row in ROWS],
    "tuples": [(row % 2, 0.5 if row % 3 else 1) for row in ROWS],
    "uneven dicts": [{"ab"[row % 2]: 1} for row in ROWS],
    "sets": [{row % 3} for row in ROWS],
}


@pytest.mark.parametrize(
    ("frame", "name"),
    [
        *(
            (frame, name)
            for frame in (pd.DataFrame, pl.DataFrame, pa.table)
            for name in ODD_COLUMNS
        ),
        *((pd.DataFrame, name) for name in PANDAS_COLUMNS),
    ],
)
def test_any_frame_that_a_pipeline_may_take_passes_whole_and_row_by_row(frame, name):
    X = frame({"x": (ODD_COLUMNS | PANDAS_COLUMNS)[name]})
    guard = Guard.learn(X[:140])
    for batch in (X[140:], X[140:145], X[:0], *(X[row : row + 1] for row in range(140, 146))):
        assert guard.inspect(batch).eligible.all()
    assert not judged(guard, X[140:]).broken


@given(*[st.integers(0, 3_000)] * 4)
def test_the_chance_of_a_rise_is_fishers(a, b, c, d):
    expected = stats.fisher_exact([[c, d], [a, b]], alternative="greater").pvalue
    assert chance_of_rise(Share(a, a + b), Share(c, c + d)) == pytest.approx(expected, rel=1e-8)


FAR = "value far outside training's range in "


@pytest.mark.parametrize(
    ("rows", "share", "damage"),
    [
        (500, 0.08, lambda income: 999_999_999),
        (500, 0.08, lambda income: -1),
        (500, 0.4, lambda income: income * 100),
        (49, 1, lambda income: income * 100),
        (1, 1, lambda income: income / 1000),
    ],
)
def test_a_row_far_outside_training_goes_to_review(rows, share, damage, guard):
    batch, damaged = loans(rows, seed=1), np.arange(rows) < share * rows
    batch.loc[damaged, "income"] = damage(batch["income"][damaged])
    codes = guard.inspect(batch).reason_codes
    assert {guard.reasons[code] for code in codes[damaged]} == {FAR + "income"}
    assert (codes[~damaged] == -1).all()


def test_far_is_judged_by_the_values_that_are_not_zero():
    claims = np.zeros((5_000, 1))
    claims[:3, 0] = 100, 200, 300
    assert Guard.learn(claims).inspect([[0], [350], [20_000]]).eligible.tolist() == [1, 1, 0]


def test_a_count_of_zero_is_not_far_from_a_count_of_one():
    months = np.append(np.tile(np.arange(1.0, 73), 50), [0, 0])[:, None]
    assert Guard.learn(months).inspect([[0], [1], [-1]]).eligible.tolist() == [1, 1, 0]


def test_counts_and_dates_may_move_on_but_stand_ins_are_far():
    days = pd.date_range("2024-10-01", "2024-12-31")
    guard = Guard.learn(pd.DataFrame({"day": days, "month": days.month, "year": days.year}))
    later = ["2025-01-05", "2030-01-05", "9999-12-31", "1900-01-01"]
    batch = pd.DataFrame({"day": later, "month": 1, "year": 2025})
    assert guard.inspect(batch).eligible.tolist() == [True, True, False, False]


def test_another_season_is_out_of_range_and_not_in_other_units():
    rng = np.random.default_rng(0)
    summer, winter = rng.normal(26, 4, (900, 1)), rng.normal(-3, 5, (900, 1))
    report = judged(Guard.learn(summer), winter)
    assert kinds(report.broken) == [("x0", "range")]
    assert "units" not in repr(report)


@pytest.mark.parametrize(("merchants", "rows"), [(5_000, 1_500), (500, 450), (300, 1_500)])
def test_a_long_tail_of_categories_raises_no_more_alarms_than_stated(merchants, rows):
    rng, reports = np.random.default_rng(0), []
    for _ in range(100):
        table = pd.DataFrame({"m": [f"m{at}" for at in rng.integers(merchants, size=rows + 500)]})
        reports.append(judged(Guard.learn(table[:rows]), table[rows:]))
    assert not any(report.broken for report in reports)
    assert sum(bool(report.drifted) for report in reports) <= 3


def test_text_that_an_own_model_may_take_for_categories_is_watched_as_such():
    guard = Guard.learn(pd.DataFrame({"term": [f"{row % 12} months" for row in ROWS]}))
    batch = pd.DataFrame({"term": ["3 months", "13 months", "open"]})
    assert guard.inspect(batch).eligible.tolist() == [True, False, False]
