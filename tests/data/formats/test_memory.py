from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sureset._base.errors import InputError
from sureset.data.layout import Input
from sureset.data.schema.schema import Schema

COLUMNS = {
    "town": ["Bonn", None, "Kiel"],
    "amount": [1.5, None, 3.0],
    "count": [1, 2, 3],
    "opened": [date(2024, 1, 2), date(2024, 3, 4), None],
    "tags": [["a"], [], ["a", "b"]],
}
FORMS = {
    "dict": dict,
    "rows": lambda columns: pa.table(columns).to_pylist(),
    "arrow": pa.table,
    "pandas": pd.DataFrame,
    "pandas categories": lambda columns: pd.DataFrame(columns).astype({"town": "category"}),
    "polars": pl.DataFrame,
    "polars categories": lambda columns: pl.DataFrame(columns).cast({"town": pl.Categorical}),
    "series": lambda columns: {**columns, "town": pl.Series(columns["town"])},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_in_memory_gives_the_chunks_of_its_parquet_file(form):
    pq.write_table(pa.table(COLUMNS), "a.parquet")
    held, stored = Input(FORMS[form](COLUMNS)).open(), Input("a.parquet").open()
    assert (held.columns, held.rows) == (stored.columns, stored.rows)
    for chunk, expected in zip(held.chunks(2), stored.chunks(2), strict=True):
        assert chunk.first_row == expected.first_row
        assert chunk.table.to_pydict() == expected.table.to_pydict()


def test_an_index_is_a_column_only_if_it_has_a_name():
    frame = pd.DataFrame({"x": [1, 2]}, index=["a", "b"])
    assert Input(frame).open().columns == ("x",)
    table = Input(frame.rename_axis("id")).open().read().table
    assert table.to_pydict() == {"x": [1, 2], "id": ["a", "b"]}


def test_mixed_values_and_huge_ids_are_text():
    rows = [{"x": 1, "id": 2**70}, {"x": "many"}, {"x": np.nan, "id": 3}]
    table = Input(rows).open().read().table
    assert table.to_pydict() == {"x": ["1", "many", None], "id": [str(2**70), None, "3"]}


def test_a_table_without_rows_gives_one_empty_chunk():
    (chunk,) = Input(pd.DataFrame({"x": []})).open().chunks()
    assert chunk.table.to_pydict() == {"x": []}


def test_a_bad_cell_is_named_by_its_position():
    data = Input({"x": ["1", "2", "many"]}, name="the batch")
    _, last = data.open().chunks(2)
    with pytest.raises(InputError, match=r"row 2 of the batch \(counting from 0\)"):
        data.parse(Schema.numbers(["x"]), last)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.zeros((2, 2)), "no named columns"),
        ([], "no columns"),
        ({"x": 1, "y": "a"}, "put its dict in a list"),
        ({"x": [1], "y": [1, 2]}, "'y' of the table has 2 rows"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), "both called 'x'"),
    ],
)
def test_what_is_no_table_is_explained(table, message):
    with pytest.raises(InputError, match=message):
        Input(table).open()
