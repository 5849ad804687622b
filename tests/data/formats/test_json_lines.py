import gzip

import pytest

from sureset._base.errors import InputError
from sureset.data.formats import text
from sureset.data.formats.reading import open_table

LINES = """\
{"id": "007", "at": "2024-03-14T10:00:00+02:00", "who": {"age": 31}, "tags": ["a"]}

{"id": "é", "who": {"age": 4.5}, "tags": []}
"""


@pytest.mark.parametrize("content", [LINES, gzip.compress(LINES.encode())], ids=["plain", "gzip"])
@pytest.mark.parametrize("block", [1, 1000])
def test_keys_are_columns_and_text_stays_as_typed(content, block, saved, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", block)
    chunk = open_table(saved(content, "loans.jsonl")).read()
    assert chunk.table.to_pydict() == {
        "id": ["007", "é"],
        "at": ["2024-03-14T10:00:00+02:00", None],
        "who.age": [31, 4.5],
        "tags": [["a"], []],
    }
    assert chunk.place(1) == "row 3 of loans.jsonl"


@pytest.mark.parametrize("line", ['{"id": 8}', '{"id": "x', "id,at"])
def test_a_bad_line_is_named(line, saved):
    with pytest.raises(InputError, match=r"line 4 of loans\.jsonl as JSON Lines"):
        open_table(saved(f"{LINES}{line}\n", "loans.jsonl")).read()
