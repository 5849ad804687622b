import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from sureset._base.errors import InputError
from sureset.data.layout import Input
from sureset.data.schema import column
from sureset.data.schema.encoding import Encoding
from sureset.data.schema.schema import Schema
from sureset.data.schema.screening import screen
from sureset.guard.model import Guard

Y = np.random.default_rng(0).integers(2, size=60)
TYPED = pd.DataFrame(
    {
        "day": [f"{at % 28 + 1:02}/06/2024" for at in range(60)],
        "price": [f"1.{at:03},50 €" for at in range(60)],
        "power": [f"{at % 50} bhp" if at else "null bhp" for at in range(60)],
        "starts": [f"{at % 24}:30" for at in range(60)],
        "count": [str(at % 50) if at % 9 else "?" for at in range(60)],
        "town": [" Ulm", "Bonn"] * 30,
        "alley": ["NA", "None", "Paved", "none"] * 15,
        "note": [f"please call me about order {at}" for at in range(60)],
    }
)


@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_a_frame_and_its_file_are_read_alike(read, learnt):
    TYPED.to_csv("a.csv", index=False)
    data, frame = Input("a.csv"), read("a.csv")
    rows = data.parse(learnt("a.csv"), data.open().read())
    of_file, of_frame = Schema.learn(rows), Schema.learn(screen(frame, Y).features)
    assert of_file.columns == of_frame.columns
    assert_array_equal(of_file.read(frame), of_file.read(rows))
    assert_array_equal(of_file.read(frame[1:2]), of_file.read(rows)[1:2])
    assert of_file.read(frame)[1, :6].tolist() == [19_876, 1001.5, 1, 1.5, 1, 0]


def test_kinds_come_from_the_whole_table_and_categories_from_training_rows():
    schema = Schema.learn(screen(TYPED, Y).features.take([0, 2]))
    assert (schema.columns[0].day_first, schema.columns[5].categories) == (True, ("Ulm",))


def test_a_batch_is_parsed_and_coded_once(monkeypatch):
    rows = screen(TYPED, Y).features
    guard, encoding = Guard.learn(rows), Encoding.learn(rows)
    batch = guard.schema.parse(TYPED)
    monkeypatch.delattr(column.ColumnReader, "read")
    assert encoding.read(batch) is guard.schema.read(batch)


def test_prose_reaches_a_model_but_not_its_schema():
    rows = screen(TYPED.assign(title="hi"), Y, text=["title"]).features
    schema = Schema.learn(rows)
    assert schema.prose_names == ("note", "title")
    assert schema.prose(rows.take([3, 1]))[0].to_pylist() == TYPED["note"][[3, 1]].tolist()
    batch = TYPED[:1].assign(note=None, title=7)
    assert [texts.to_pylist() for texts in schema.prose(batch)] == [[None], ["7"]]
    assert b"call" not in pickle.dumps(schema)
    assert Encoding.learn(screen(TYPED[["note"]], Y).features).width == 0


def test_digits_that_a_frame_keeps_as_text_stay_codes():
    X = pd.DataFrame({"zip": ["01067", "10115"] * 30, "x": 1.0})
    assert screen(X, Y).features.schema.columns[0].kind == "category"
    assert screen(X.astype(str), Y).features.schema.columns[0].kind == "number"


def test_an_ambiguous_date_in_a_frame_gets_a_fix_for_python():
    X = pd.DataFrame({"day": ["01/02/2024", "03/04/2024"] * 30})
    with pytest.raises(InputError, match=r"row 0 .* pandas\.to_datetime"):
        screen(X, Y)
    assert Schema.learn(X).columns[0].kind == "category"


@pytest.mark.parametrize(
    ("start", "step", "cycles"),
    [
        ("2024-01-01", "7h", ("hour", "weekday")),
        ("2024-01-01", "2D", ("weekday",)),
        ("2024-01-01", "MS", ("season",)),
        ("2024-01-01", "min", ()),
    ],
)
def test_time_is_used_only_through_what_has_recurred(start, step, cycles):
    X = pd.DataFrame({"at": pd.date_range(start, periods=60, freq=step), "x": 1.0})
    encoding = Encoding.learn(screen(X, Y, recurring=["at"]).features)
    assert encoding.schema.columns[0].cycles == cycles
    later = X.assign(at=X["at"] + pd.Timedelta(weeks=4 * 52 + 1))
    assert np.allclose(encoding.encode(later), encoding.encode(X), atol=0.04)


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1), (0, 1e-8), (1, 1e-9)])
def test_an_offset_or_a_scale_hides_no_difference_from_trees(offset, scale):
    X = offset + scale * np.linspace(-1, 1, 101)[:, None]
    assert np.diff(Encoding.learn(X).encode(X)[:, 0]).min() > 1e-4


def test_ordinary_numbers_are_encoded_as_they_are():
    X = np.random.default_rng(0).normal([0, 50, 1e6], [0.01, 10, 1e5], (100, 3))
    assert_array_equal(Encoding.learn(X).encode(X), X.astype(np.float32))
