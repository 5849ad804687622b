import zipfile
from datetime import date, time, timedelta
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
import xlwt

from sureset._base.errors import InputError
from sureset.data.formats.reading import open_table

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
    with pytest.raises(InputError, match="as a workbook"):
        open_table(saved(whole[:-200], "cut.xlsx"))


def used(path, *names):
    chunk = open_table(path).read()
    return chunk.table.select(chunk.find(names)).to_pydict()


def with_formulas(results):
    with xlsxwriter.Workbook("loans.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("C1", ["a", "twice"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 2, row - 1)
            sheet.write_formula(row, 3, f"=2*C{row + 1}", None, result)
    return "loans.xlsx"


@pytest.mark.parametrize("writer", ["openpyxl", "XlsxWriter"])
def test_formulas_without_results_are_refused_where_they_are_used(writer, workbook):
    rows = [["=TODAY()"], ["a", "twice", "c"], [0, "=2*A3", 1], [1, "=2*A4", 1]]
    path = workbook(Loans=rows) if writer == "openpyxl" else with_formulas([0, 0])
    assert used(path, "a") == {"a": ["0", "1"]}
    with pytest.raises(InputError, match=r"'twice' .* never calculated: 2, .*recalculate it"):
        used(path, "twice")


def test_formulas_with_results_are_read_zeros_and_all():
    assert used(with_formulas([0, 2]), "twice") == {"twice": ["0", "2"]}


def test_error_cells_are_their_text(workbook):
    book = openpyxl.load_workbook(workbook(Loans=[["a", "b"], ["#N/A", "#N/A"], [1, "#SPILL!"]]))
    book.active["B3"].data_type = "e"
    book.save("loans.xlsx")
    assert used("loans.xlsx", "a", "b") == {"a": ["#N/A", "1"], "b": ["#N/A", "#SPILL!"]}


def test_a_merged_cell_fills_its_rows_and_a_merged_title_stays_a_title():
    with xlsxwriter.Workbook("loans.xlsx") as book:
        book.add_worksheet("Notes")
        sheet = book.add_worksheet("Loans")
        sheet.merge_range("B1:D2", "Loans")
        sheet.write_row("B3", ["town", "a", "b"])
        sheet.merge_range("B4:B6", "Bonn")
        for row in range(3, 7):
            sheet.write_row(row, 2, [row, 1])
    assert used("loans.xlsx", "town") == {"town": ["Bonn", "Bonn", "Bonn", None]}


@pytest.mark.parametrize("date_1904", [False, True])
def test_times_and_padded_codes_are_read_as_they_are_shown(date_1904):
    cells = [
        (501, "00000", "00501"),
        (123456, "00000", "123456"),
        (5011234, "00000\\-0000", "00501-1234"),
        (7, '"A&"000', "A&007"),
        (time(8, 30), "h:mm AM/PM", "08:30:00"),
        (time(0, 0), "hh:mm:ss", "00:00:00"),
        (timedelta(hours=30), "[h]:mm", "30:00:00"),
        (date(2024, 3, 14), "mmm-yy", "2024-03-14"),
        (1234.567, "#,##0.00", "1234.567"),
        (2.5, '0 "hours"', "2.5"),
        ("x", "00000", "x"),
    ]
    with xlsxwriter.Workbook("loans.xlsx", {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "a")
        for row, (value, code, _) in enumerate(cells, 1):
            sheet.write(row, 0, value, book.add_format({"num_format": code}))
    assert used("loans.xlsx", "a")["a"] == [shown for *_, shown in cells]


def test_xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("Loans")
    rows = [["id", "n", "at"], ["007", 0.1234567891234, time(8, 30)]]
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            code = "hh:mm" if column == 2 else "General"
            sheet.write(row, column, cell, xlwt.easyxf(num_format_str=code))
    sheet.row(2).set_cell_error(1, "#N/A!")
    book.save("loans.xls")
    assert used("loans.xls", "id", "n", "at") == {
        "id": ["007", None],
        "n": ["0.1234567891234", "#N/A"],
        "at": ["08:30:00", None],
    }


def ods(*rows):
    spaces = " ".join(
        f'xmlns:{space}="urn:oasis:names:tc:opendocument:xmlns:{space}:1.0"'
        for space in ("office", "table")
    )
    body = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in rows)
    with zipfile.ZipFile("loans.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Loans">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return "loans.ods"


def cell(kind, value, more=""):
    key = "value" if kind == "float" else f"{kind}-value"
    return f'<table:table-cell office:value-type="{kind}" office:{key}="{value}" {more}/>'


def test_ods():
    path = ods(
        [cell("string", name) for name in ("town", "day", "at")],
        [
            cell("string", "Bonn", 'table:number-rows-spanned="2"'),
            cell("date", "2024-03-14"),
            cell("time", "PT08H30M00S"),
        ],
        ["<table:covered-table-cell/>", cell("date", "2024-03-15T00:00:00")],
    )
    assert used(path, "town", "day", "at") == {
        "town": ["Bonn", "Bonn"],
        "day": ["2024-03-14", "2024-03-15"],
        "at": ["08:30:00", None],
    }
    with pytest.raises(InputError, match="the limit is"):
        open_table(ods([cell("float", 1, 'table:number-columns-repeated="99999999"')]))


def test_a_zip_of_something_else_is_named():
    with zipfile.ZipFile("loans.zip", "w") as archive:
        archive.writestr("loans.csv", "a,b\n1,2\n")
    with pytest.raises(InputError, match=r"zip archive of 'loans\.csv'.*Unpack"):
        open_table("loans.zip")
