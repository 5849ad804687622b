import csv
import gzip
import io
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sureset._base.errors import InputError
from sureset.data.formats import text as text_files
from sureset.data.formats.grid import find_header
from sureset.data.formats.reading import open_table
from tests.data.schema.reading import parsed

CLEAN = "town,amount,outcome\nZürich,1234.5,good\nKöln,20,bad\nSèvres,0.25,good\n"
SEMICOLONS = "town;amount;outcome\nZürich;1.234,5;good\nKöln;20;bad\nSèvres;0,25;good\n"
VALUES = {
    "town": ["Zürich", "Köln", "Sèvres"],
    "amount": [1234.5, 20, 0.25],
    "outcome": ["good", "bad", "good"],
}
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": SEMICOLONS,
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.strip(),
    "titles": "Loans\nExported:,today\n\n" + CLEAN,
    "padded titles": "Loans, all branches;;\n;;\n" + SEMICOLONS,
    "title with a comma over semicolons": "Loans, all branches\n" + SEMICOLONS,
    "title with a quotation mark": 'Loans for 5" disks\n' + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("bad\n", "bad\n\n,,\n   \n") + "\n\n",
    "padded cells": CLEAN.replace(",", " ,\u00a0"),
    "space before quotes": CLEAN.replace(",1234.5,", ', "1,234.5" , '),
    "separator after every line": CLEAN.replace("\n", ",\n"),
    "separator after data lines": CLEAN.replace("d\n", "d,\n"),
    "separator after the header": CLEAN.replace("outcome", "outcome,"),
    "other case and spacing": CLEAN.replace("town,amount", " TOWN ,A mount"),
    "other order": "outcome,town,amount\ngood,Zürich,1234.5\nbad,Köln,20\ngood,Sèvres,.25\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_as_the_clean_file_whichever_was_learnt(form, saved, learnt, typed):
    clean, other = saved(CLEAN, "clean.csv"), saved(FORMS[form])
    assert typed(other, learnt(clean)) == VALUES
    assert sorted(map(str, typed(clean, learnt(other)).values())) == sorted(
        map(str, typed(clean).values())
    )


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    source = open_table("-")
    assert source.read().table["town"].to_pylist() == VALUES["town"]
    assert source.read().place(2) == "line 4 of standard input"


@pytest.mark.parametrize("block", [1, 9, 1000])
def test_places_are_physical_lines(block, saved, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", block)
    source = open_table(saved('Title\n\na,b\n1,"x\n\ny"\n\n  \n2,z\n,\n3,w\n'))
    chunks = list(source.chunks(rows=1))
    assert [chunk.first_row for chunk in chunks] == [0, 1, 2]
    assert [chunk.place(0) for chunk in chunks] == [f"line {n} of loans.csv" for n in (4, 9, 11)]
    assert source.read().place(2) == "line 11 of loans.csv"


def test_every_block_beyond_the_opening_rows_is_read_once(saved, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", 5000)
    path = saved("a,b\n" + "".join(f"{row},x\n" for row in range(6000)))
    assert read_all(path)["a"] == list(map(str, range(6000)))


def test_a_header_alone_gives_one_empty_chunk(saved):
    (chunk,) = open_table(saved("a,b\n")).chunks()
    assert parsed([chunk], ["b"]) == {"b": []}


def test_a_single_column(saved, typed):
    assert typed(saved("age\n31\n45\n")) == {"age": [31, 45]}


ROWS = "".join(f"n{row},{row + 10},{row * 3},good\n" for row in range(20))
TABLE = "name,age,debt,outcome\n" + ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE + "x,1,2\n" + ROWS, "4 columns, but line 22 of loans.csv has 3"),
        (TABLE + "x,1,2,3,good\n", "line 22 of loans.csv has 5"),
        ("a,b\n1,2\n3,4,5\n", "line 3 of loans.csv has 3"),
        ("a,b,c\n1,2,3\n3,4\n", "line 3 of loans.csv has 2"),
        ("name,age,age,outcome\n" + ROWS, "Columns 2 and 3 are both called 'age' in line 1"),
        (TABLE + "Total,,,\n", "totals row in line 22 of"),
        (TABLE + ",390,570,\n\n", "totals row in line 22 of"),
        (TABLE + "All branches,390,570,\n", "totals row in line 22 of"),
        (TABLE + TABLE, "header appears again in line 22"),
        (TABLE + 'x,1,2,"good\n' + ROWS, "quotation mark in line 22"),
        (TABLE + 'x,1,2,"good\n' + ROWS + 'x,1,2,"bad"\n', "quotation mark in line 22"),
        ('"name,age\n1,2\n', "quotation mark in line 1"),
        ("a,b,\n" + "1,2,\n" * 200 + "1,2,3\n", "'3' in line 202 .* has no name"),
        ("1.5,2,good\n2.5,3,bad\n", "Add a header row"),
        (",X1,X2\nid,age,debt\n" + "1,2,3\n" * 9, "second header in line 2 .*'id', 'age', 'debt'"),
        ('[\n  {"a": 1}\n]', "one JSON array"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "not a text table"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "is damaged"),
        (gzip.compress(TABLE.encode(), mtime=0)[:-20], "Cannot read loans.csv"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_refusals_name_the_line_and_cause(content, message, saved):
    with pytest.raises(InputError, match=message):
        read_all(saved(content))


def read_all(path, names=None):
    chunk = open_table(path).read()
    return chunk.table.select(chunk.find(names or chunk.table.column_names)).to_pydict()


def test_lines_may_leave_off_their_empty_last_cells(saved):
    path = saved('x;y;closed\n1;2;\n3;"a\nb"\n5;6;yes\n7;8\n9;10\n')
    assert read_all(path) == {
        "x": ["1", "3", "5", "7", "9"],
        "y": ["2", "a\nb", "6", "8", "10"],
        "closed": [None, None, "yes", None, None],
    }
    assert open_table(path).read().place(4) == "line 7 of loans.csv"


def test_a_mostly_blank_column_may_be_left_off_far_down_the_file(saved):
    path = saved("x,note\n" + "1,\n1,\n1,late\n" * 1000 + "2\n" * 16)
    assert read_all(path)["x"][-17:] == ["1"] + ["2"] * 16


def test_a_line_that_is_cut_short_spoils_only_what_it_lacks(saved):
    path = saved("x,y,closed\n" + "1,2\n" * 150 + "3\n" + "1,2\n" * 150)
    assert len(read_all(path, ["x", "closed"])["x"]) == 301
    with pytest.raises(InputError, match=r"line 152 of loans\.csv has 1"):
        read_all(path, ["y"])


def test_a_file_that_breaks_off_spoils_its_last_cell_too(saved):
    with pytest.raises(InputError, match=r"line 22 of loans\.csv has 3"):
        read_all(saved(TABLE + "x,1,2"), ["debt"])


def test_namesakes_stop_only_those_who_use_them(saved):
    path = saved("score,x,score\n1,2,3\n")
    assert read_all(path, ["x"]) == {"x": ["2"]}
    with pytest.raises(InputError, match="Columns 1 and 3 are both called"):
        read_all(path, ["score"])


def test_a_first_row_of_missing_numbers_is_no_second_header(saved):
    assert len(read_all(saved("a,b,c\nn/a,?,x\n" + "1,2,y\n" * 9))["a"]) == 10


TOWNS = [
    ("Zürich", "cp1252"),
    ("Benešov", "cp1250"),  # Windows-1252 reads this right, and garbles the towns below it
    ("Łódź", "cp1250"),
    ("Москва", "cp1251"),
    ("ђак", "cp1251"),  # starts with 0x90, which Windows-1250 and 1252 lack
    ("北京", "gbk"),
    ("悙北京", "gbk"),
    ("Köln", "utf-16-le"),
    ("Bonn", "utf-16-be"),
]


@pytest.mark.parametrize(("town", "encoding"), TOWNS)
@pytest.mark.parametrize("stated", [None, "ascii", "utf-16"])
def test_another_encoding_is_refused_with_advice_that_works(town, encoding, stated, saved):
    path = saved(f"town,n\n{town},1\n{town},2\n".encode(encoding))
    line = "" if stated == "utf-16" else f"line {1 if 'utf' in encoding else 2} of "
    with pytest.raises(InputError, match=rf"in {line}loans\.csv .*--encoding") as refusal:
        open_table(path, encoding=stated)
    advised = re.findall(r"(?:--encoding|or) (cp\d+|gbk|utf[-\w]+)", str(refusal.value))
    towns = {name: open_table(path, encoding=name).read().table["town"] for name in advised}
    assert towns[encoding].to_pylist() == [town] * 2


def test_utf_8_is_advised_where_a_stated_code_page_fails_on_it(saved):
    with pytest.raises(InputError, match=r"line 2 of .*--encoding utf-8\.$"):
        open_table(saved("town,n\nĐakovo,1\n"), encoding="cp1252")


@pytest.mark.parametrize(("town", "encoding"), TOWNS)
def test_an_earlier_files_encoding_serves_unless_this_one_is_unicode(town, encoding, saved):
    for written in (encoding, "utf-8", "utf-16"):
        path = saved(("town,n\n" + "plain text,1\n" * 100_000 + f"{town},2\n").encode(written))
        table = open_table(path, usual={"encoding": encoding}).read().table
        assert table["town"][-1].as_py() == town


def test_a_stray_byte_in_utf_8_is_named_and_no_code_page_is_advised(saved):
    path = saved(CLEAN.encode() + b"caf\xe9,1,bad\n")
    for encoding in (None, "utf-8"):
        with pytest.raises(InputError, match=r"line 5 of .* stray characters\.$"):
            open_table(path, encoding=encoding)


@pytest.mark.parametrize("twin", ["a.xlsx", "a.csv.gz"])
def test_one_table_saved_twice_in_a_folder_is_named(twin, saved):
    saved(CLEAN, "in/a.csv")
    saved(CLEAN, f"in/{twin}")
    with pytest.raises(InputError, match=rf"a\.csv and .*{twin} look like one table"):
        open_table("in")


def test_total_may_be_a_category(saved):
    assert len(open_table(saved("loss,cost\ntotal,9\npart,2\npart,1\ntotal,8\n")).read().table) == 4


def test_a_late_byte_of_another_encoding_names_its_line_and_the_fix(saved):
    path = saved(b"a,b\n" + b"1,plain text\n" * 100_000 + b"2,caf\xe9\n")
    with pytest.raises(InputError, match=r"line 100002 of .*--encoding"):
        open_table(path).read()
    assert open_table(path, encoding="cp1252").read().table["b"][-1].as_py() == "café"


def test_utf_8_after_a_megabyte_of_plain_letters(saved):
    path = saved("a,b\n" + "1,plain text\n" * 100_000 + "2,café\n")
    assert open_table(path).read().table["b"][-1].as_py() == "café"


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("Loans, all\nNorth, south\na;b\n1,5;2\n2,5;3\n", ("a", "b")),
        ("a, EUR;b\n1,5;2\n2,5;3\n", ("a, EUR", "b")),
        ("a,b\n1,x;y\n2,z|w;v\n", ("a", "b")),
        ("a,b;c\n1,x;y;z\n2,w;v\n", ("a", "b;c")),
    ],
)
def test_marks_inside_cells_are_not_the_separator(content, columns, saved):
    assert open_table(saved(content)).columns == columns


def test_options_override_and_are_checked(saved):
    path = saved("a:b\n1,5:2\n")
    assert open_table(path, delimiter=":").columns == ("a", "b")
    for options in ({"delimiter": "ab"}, {"encoding": "klingon"}, {"encoding": "hex"}):
        with pytest.raises(InputError, match=f"--{next(iter(options))} must be"):
            open_table(path, **options)


def test_mistyped_names_get_the_nearest(saved):
    source = open_table(saved(CLEAN))
    assert source.find(" Out Come") == "outcome"
    with pytest.raises(InputError, match=r"no column 'outcom' for --target\. Did you mean 'outc"):
        source.find("outcom")
    with pytest.raises(InputError, match=r"Did you mean 'loans\.csv'"):
        open_table("loan.csv")
    with pytest.raises(InputError, match="could be any of"):
        open_table(saved("Age,age\n1,2\n")).find("AGE")


def test_expected_names_find_a_header_below_a_full_title(saved):
    path = saved("Branch,North\nage,outcome\n31,good\n45,bad\n")
    assert open_table(path, expected=["outcome"]).columns == ("age", "outcome")


def test_an_expected_name_that_is_a_value_drops_no_rows(saved):
    path = saved("town,outcome\nBonn,bad\nKiel,good\nUlm,good\n")
    assert len(open_table(path, expected=["good"]).read().table) == 3


def test_a_folder_is_read_in_natural_order_each_file_in_its_own_spelling(saved, typed):
    saved("a;b\n3,5;z\n", "in/part-10.csv")
    saved("b,a\nx,1.5\ny,2\n", "in/part-2.csv")
    saved("", "in/_SUCCESS")
    assert typed("in") == {"b": ["x", "y", "z"], "a": [1.5, 2, 3.5]}
    assert open_table("in").read().place(2).endswith("part-10.csv")
    saved("a,c\n1,2\n", "in/part-11.csv")
    with pytest.raises(InputError, match="same columns"):
        open_table("in")


CELLS = st.text(st.sampled_from("ab1 ,;\t\"\n'é€"), max_size=6).map(str.strip)


@given(
    st.lists(st.tuples(CELLS, CELLS), max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 60),
)
def test_any_cells_come_back(saved, monkeypatch, rows, delimiter, encoding, quoting, block):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", block)
    text, rows = io.StringIO(), [(*row, "end") for row in rows]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("x", "y", "z"), *rows])
    path = saved(text.getvalue().encode(encoding))
    table = open_table(path, delimiter=delimiter).read().table
    assert [tuple(cell or "" for cell in row.values()) for row in table.to_pylist()] == rows


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.sampled_from(["", " ", "a", "b", "A", "1", "1.5", "column 1"]), max_size=5)
    ),
    st.lists(st.sampled_from(["a", "b", "z", ""]), max_size=2),
)
def test_header_finding_gives_distinct_names_or_a_clear_error(rows, expected):
    try:
        header = find_header(rows, expected, "loans.csv", lambda row: f"line {row + 1}")
    except InputError as error:
        assert any(word in str(error) for word in ("empty", "line"))  # noqa: PT017
    else:
        names = list(filter(None, header.names))
        assert len(set(names)) == len(names)
        assert {cell.strip() for cell in rows[header.row]} - {""} <= set(names)


PIECES = [b",", b";", b"\n", b"\r", b'"', b" ", b"a", b"1", b".", b"\xff", b"\0", b"sep=", b"Total"]


@pytest.mark.filterwarnings("ignore::sureset.SuresetWarning")
@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join))
def test_any_bytes_give_a_table_or_a_clear_error(saved, typed, content):
    try:
        columns = typed(saved(content))
    except InputError as error:
        assert "loans.csv" in str(error)  # noqa: PT017
    else:
        assert len({len(column) for column in columns.values()}) == 1
