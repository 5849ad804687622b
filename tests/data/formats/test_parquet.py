import pickle
import uuid
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sureset._base.errors import InputError
from sureset.data.formats import limits, parquet
from sureset.data.formats.reading import open_table, parquet_pieces
from tests.data.schema.reading import parsed


@pytest.fixture
def folder():
    for town, start, stop in (("a%20b", 0, 10), ("c", 10, 10), ("d", 10, 17)):
        Path(f"in/town={town}").mkdir(parents=True)
        rows = pa.table({"n": pa.array(range(start, stop), pa.int64())})
        pq.write_table(rows, f"in/town={town}/part-0.parquet", row_group_size=3)
    Path("in/_SUCCESS").touch()
    return "in"


def test_subfolders_become_columns(folder):
    source = open_table(folder)
    chunk = source.read()
    assert (source.columns, source.rows) == (("n", "town"), 17)
    assert chunk.table.to_pydict() == {"n": list(range(17)), "town": ["a b"] * 10 + ["d"] * 7}
    assert chunk.place(11) == f"row 2 of {Path('in/town=d/part-0.parquet')}"


@pytest.mark.parametrize("piece_rows", [1, 7, 100])
def test_pieces_give_each_row_its_global_position(piece_rows, folder, monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", piece_rows)
    pieces = pickle.loads(pickle.dumps(parquet_pieces(folder)))
    chunks = [chunk for piece in pieces for chunk in piece.chunks(rows=2)]
    for chunk in chunks:
        positions = range(chunk.first_row, chunk.first_row + len(chunk.table))
        assert chunk.table["n"].to_pylist() == list(positions)
    assert pa.concat_tables(chunk.table for chunk in chunks) == open_table(folder).read().table


def test_only_parquet_has_pieces(saved):
    with pytest.raises(InputError, match="Only Parquet"):
        parquet_pieces(saved("a,b\n1,2\n"))


def test_numbers_stored_as_text_follow_the_opening_rows_in_every_piece(monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 1)
    pq.write_table(pa.table({"x": ["1,234", "7", "0,5"]}), "a.parquet", row_group_size=1)
    chunks = [chunk for piece in parquet_pieces("a.parquet") for chunk in piece.chunks()]
    table = pa.table(parsed(chunks, ["x"]))
    assert table["x"].to_pylist() == [1.234, 7, 0.5]


def test_long_repeated_text_shortens_the_chunks():
    text = pa.DictionaryArray.from_arrays([0] * 5_000, ["x" * 100_000])
    pq.write_table(pa.table({"text": text}), "a.parquet", store_schema=False)
    assert next(open_table("a.parquet").chunks()).table.nbytes <= limits.CHUNK_BYTES


def test_nested_columns_do_not_stop_the_others_being_read():
    columns = {"x": [1], "tags": [["a"]], "who": [{"name": "b", "age": 3}], "a.b": ["c"]}
    pq.write_table(pa.table(columns), "a.parquet")
    assert open_table("a.parquet").read().table.to_pydict() == columns


def test_a_damaged_file_is_a_clear_error(folder, saved):
    whole = Path("in/town=d/part-0.parquet").read_bytes()
    for content in (whole[:-9], whole[:4] + bytes(40) + whole[44:]):
        with pytest.raises(InputError, match="as Parquet"):
            open_table(saved(content, "a.parquet")).read()


@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_folder_that_keeps_removed_rows_is_refused_by_name(log, kind, folder, saved):
    saved("{}", f"in/{log}")
    with pytest.raises(InputError, match=f"in the {kind} format"):
        open_table(folder)


def test_spark_dates_and_uuids():
    key, never = uuid.UUID(int=2**100), datetime(9999, 12, 31)
    table = pa.table({"id": pa.array([key.bytes, None], pa.uuid()), "ends": [never, None]})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    read = open_table("a.parquet").read().table
    assert read.to_pydict() == {"id": [str(key), None], "ends": [never, None]}


def test_a_named_range_index_is_a_column_in_every_piece(monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 3)
    frame = pd.DataFrame({"x": range(7)}, index=pd.RangeIndex(100, 114, 2, name="id"))
    frame.to_parquet("a.parquet", row_group_size=3)
    chunks = [chunk for piece in parquet_pieces("a.parquet") for chunk in piece.chunks(rows=2)]
    assert [key for chunk in chunks for key in chunk.table["id"].to_pylist()] == list(frame.index)
    pq.write_table(pq.read_table("a.parquet")[2:], "fewer.parquet")
    assert open_table("fewer.parquet").columns == ("x",)
