from pathlib import Path

import pytest

from sureset.errors import InputError
from sureset.tables.reading import open_table

LOANS = [["id", "outcome"], ["007", "NA"], [8, "None"]]


def test_rows_keep_their_numbers_below_titles_and_beside_margins(workbook):
    rows = [[], [None, "Loans"], [], [None, *LOANS[0]], [None, *LOANS[1]], [], [None, *LOANS[2]]]
    chunk = open_table(workbook(Loans=rows)).read()
    assert chunk.table.to_pydict() == {"id": ["007", "8"], "outcome": ["NA", "None"]}
    assert [chunk.place(0), chunk.place(1)] == ["row 5 of loans.xlsx", "row 7 of loans.xlsx"]


def test_late_text_is_kept(workbook):
    path = workbook(Loans=[["a", "b"], *[[1, 2]] * 1500, [1, "late"]])
    assert open_table(path).read().table["b"][-1].as_py() == "late"


def test_true_numbers_are_untouched_by_decimal_commas_in_text(workbook, typed):
    path = workbook(Loans=[["a", "b"], [1.234, "1.234,5"], [2, "0,5"]])
    assert typed(path) == typed(path, decimal=",") == {"a": [1.234, 2], "b": [1234.5, 0.5]}


def test_text_follows_the_decimal_commas_of_other_text_and_not_true_numbers(workbook, typed):
    path = workbook(Loans=[["a", "b", "c"], ["3.682", "0,5", 0.25], ["12", "7", 1.234]])
    assert typed(path) == {"a": [3682, 12], "b": [0.5, 7], "c": [0.25, 1.234]}


def test_a_true_number_among_decimal_commas_is_not_taken_for_thousands(workbook, typed):
    with pytest.raises(InputError, match=r"'1\.2340' in column 'a', row 3 .* decimal mark"):
        typed(workbook(Loans=[["a", "b"], ["0,5", "x"], [1.234, "y"]]))


def test_the_sheet_is_found_or_asked_for(workbook):
    path = workbook(Notes=[["Read me"]], Empty=[], Loans=LOANS, Towns=[["a", "b"], [1, 2]])
    assert open_table(path, expected=["outcome"]).columns == ("id", "outcome")
    assert open_table(path, sheet="towns").columns == ("a", "b")
    for sheet, message in (
        (None, "'Loans', 'Towns'. Choose one with --sheet"),
        ("Lons", "Did you mean 'Loans'"),
        ("Empty", "is empty"),
    ):
        with pytest.raises(InputError, match=message):
            open_table(path, sheet=sheet)


def test_a_totals_row_is_refused(workbook):
    with pytest.raises(InputError, match="totals row in row 5"):
        open_table(workbook(Loans=[["a", "b"], ["x", 1], ["y", 2], ["z", 3], ["Total", 6]]))


def test_a_damaged_workbook_is_a_clear_error(workbook, saved):
    whole = Path(workbook(Loans=LOANS)).read_bytes()
    with pytest.raises(InputError, match="as an xlsx workbook"):
        open_table(saved(whole[:-200], "cut.xlsx"))
