import pickle

import numpy as np
import pandas as pd
import pytest

from sureset._base.errors import InputError
from sureset.data.schema.schema import Schema
from sureset.data.schema.screening import giveaways, screen

ROWS = np.arange(200)
RANDOM = np.random.default_rng(0)
Y, NOISE = RANDOM.integers(2, size=200), RANDOM.normal(size=200)


def test_ids_and_addresses_are_told_from_features():
    suspects = {
        "row": ROWS + 1,
        "customerId": ROWS * 7919 % 10007,
        "reference": [f"c{row:04}x{row}" for row in ROWS],
        "ticket": [f"{'' if row % 4 else 'AB '}{row * 7919}" for row in ROWS],
        "contact": [f"user{row % 60}@example.com" for row in ROWS],
    }
    features = {
        "income": ROWS * 7919 % 10007,
        "day": 19_000 + ROWS,
        "branch_id": ROWS % 30,
        "town": [f"town {row % 30}" for row in ROWS],
        "weight": [f"{row % 40} kg" for row in ROWS],
        "note": [f"called back on day {row}" for row in ROWS],
    }
    screened = screen(pd.DataFrame(suspects | features), Y)
    assert screened.left_out.keys() == suspects.keys()
    assert screened.features.names == tuple(features)


def test_a_column_that_gives_the_target_away_is_left_out_unless_kept():
    X = pd.DataFrame({"status": np.where(Y, "repaid", "lost"), "x": NOISE})
    assert "keep=['status']" in screen(X, Y).notes[0]
    assert not screen(X, Y, keep=["status"]).left_out
    assert giveaways(X, Y) == {"status": 0}
    with pytest.raises(InputError, match="no column to predict from"):
        screen(X[["status"]], Y)
    with pytest.raises(InputError, match="Did you mean 'status'"):
        screen(X, Y, keep=["Status"])


def test_an_array_loses_only_a_copy_of_the_target_and_keeps_its_positions():
    X = np.column_stack([ROWS, 1 - Y, Y + NOISE / 100])
    schema = Schema.learn(screen(X, Y).features)
    assert schema.names == ("x0", "x2")
    assert np.array_equal(schema.read(X), X[:, [0, 2]])


def test_a_blemish_stops_only_a_column_that_is_used():
    stray = [*map(str, ROWS[1:] * 7919 % 10007), "tow"]
    assert list(screen(pd.DataFrame({"id": stray, "x": NOISE}), Y).left_out) == ["id"]
    with pytest.raises(InputError, match="'income' holds numbers, but has 'tow' in row 199"):
        screen(pd.DataFrame({"income": stray, "x": NOISE}), Y)


def test_spellings_of_one_category_merge_with_a_notice():
    X = pd.DataFrame({"title": ["Cook", "Cook", "cook ", "Nurse"] * 50})
    screened = screen(X, Y)
    assert "'cook' and 'Cook' count as one category, which changes 50" in screened.notes[0]
    schema = Schema.learn(screened.features)
    assert schema.read([["COOK"], ["nurse"], ["Pilot"]]).tolist() == [[0], [1], [-1]]
    assert len(Schema.learn(screen(X.astype("category"), Y).features).columns[0].categories) == 3


def test_addresses_that_are_kept_are_known_only_by_a_digest():
    X = pd.DataFrame({"contact": [f"user{row % 60}@example.com" for row in ROWS]})
    for schema in (Schema.learn(screen(X, Y, keep=["contact"]).features), Schema.learn(X)):
        assert b"example.com" not in pickle.dumps(schema)
        assert len(np.unique(schema.read(X))) == 60


def test_no_false_alarm_on_the_public_data(data_folder):
    found = {}
    for path in sorted(data_folder.glob("*/*.csv")):
        X = pd.read_csv(path, nrows=3_000)
        found |= {path.stem: list(screen(X, np.zeros(len(X), int)).left_out)}
    assert {name: columns for name, columns in found.items() if columns} == {"bank": ["id"]}


def test_a_column_that_only_one_of_several_classes_has_is_left_out():
    y = np.random.default_rng(1).integers(3, size=200)
    leaks = {
        "reason": np.where(y == 2, np.array(["late", "unsigned"])[ROWS % 2], None),
        "refund": np.where(y == 0, NOISE**2, 0),
        "closed": np.where(y == 1, np.nan, NOISE),
    }
    honest = {
        "petal": np.where(y == 0, 10, 0) + NOISE,
        "health": np.where(y == 1, "poor", np.array(["good", "fair"])[ROWS % 2]),
        "remark": np.where(ROWS % 3, None, "urgent"),
    }
    X = pd.DataFrame(leaks | honest)
    assert screen(X, y).left_out.keys() == giveaways(X, y).keys() == leaks.keys()
    labels = np.column_stack([y == 2, Y == 1])
    assert list(screen(X[["reason", "remark"]], labels).left_out) == ["reason"]


@pytest.mark.parametrize(("distinct", "times"), [(10, 30), (30, 100)])
def test_copies_of_a_few_rows_do_not_make_noise_look_like_a_giveaway(distinct, times):
    random = np.random.default_rng(2)
    rows = random.permutation(distinct * times) % distinct
    X = pd.DataFrame(random.normal(size=(distinct, 200))[rows]).add_prefix("x")
    assert not giveaways(X, rows % 2)
    assert list(screen(X.assign(row=range(len(X))), rows % 2).left_out) == ["row"]


def test_a_giveaway_is_found_among_rows_that_repeat():
    status, product = np.where(Y, "repaid", "lost"), ROWS % 12
    outcome = np.where(ROWS == 0, 1, product % 2)
    products = pd.DataFrame(NOISE[:48].reshape(12, 4)[product]).add_prefix("x")
    copied = pd.DataFrame({"status": status, "a": NOISE, "b": NOISE**2, "c": NOISE[::-1]})
    for X, y in [
        (pd.DataFrame({"status": status, "paid": Y, "owed": 1 - Y}), Y),
        (pd.DataFrame({"status": status, "region": ROWS % 3}), Y),
        (products.assign(status=outcome), outcome),
        (pd.concat([copied] * 5), np.tile(Y, 5)),
    ]:
        assert "status" in giveaways(X, y)
