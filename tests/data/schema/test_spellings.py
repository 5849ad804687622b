import pickle
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sureset._base.errors import InputError, SuresetWarning
from sureset.data.formats import text as text_files
from sureset.data.formats.reading import open_table
from sureset.data.labels import check_spellings, read_labels
from sureset.data.layout import Input
from sureset.data.schema.column import Column
from sureset.data.schema.dates import parse_dates
from sureset.data.schema.numbers import parse_numbers
from sureset.data.schema.schema import Schema
from sureset.data.schema.screening import screen_file
from sureset.store.nodes import check_types
from tests.data.schema.reading import parsed

NUMBERS = Schema.numbers(["x"])
DATES = Schema((Column("x", "date"),))
MARCH_14 = (date(2024, 3, 14) - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,234,567.5", 1234567.5),
        ("1.234.567,5", 1234567.5),
        ("1\u00a0234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("12,34,567", 1234567),
        ("\u22123", -3),
        ("\uff12\uff18\uff0e\uff15", 28.5),
        ("(3.5)", -3.5),
        ("3.5-", -3.5),
        ("-$1,200.50", -1200.5),
        ("12,5 €", 12.5),
        ("1,5E-3", 0.0015),
        ("0,123", 0.123),
        ("14.3%", 0.143),
        ("0.12345678901234568", 0.12345678901234568),
        *((word, None) for word in ("", "NA", "n/a", "NaN", "null", "None", "?", "-", "#N/A")),
    ],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_spellings_of_a_number(cell, value, delimiter, column, typed):
    assert typed(column(cell, "7", delimiter=delimiter), NUMBERS) == {"x": [value, 7]}


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)), st.sampled_from(".,"))
def test_floats_keep_every_bit_on_the_quick_and_the_slow_path(values, mark):
    cells = [repr(value).replace(".", mark) for value in values]
    assert parse_numbers(pa.array(cells, pa.string()), mark).to_pylist() == values
    assert parse_numbers(pa.array([*cells, "(1)"]), mark).to_pylist() == [*values, -1]


@given(st.text("01.,e-+% ()", max_size=7), st.sampled_from([".", ",", None]))
def test_a_cell_reads_the_same_beside_any_other(cell, mark):
    alone = parse_numbers(pa.array([cell]), mark)[0]
    assert alone == parse_numbers(pa.array([cell, "(1.5)"]), mark)[0]


def test_an_ambiguous_number_needs_evidence_or_the_option(column, typed, learnt):
    path = column("950", "1.234", delimiter=";")
    with pytest.raises(InputError, match=r"'1\.234' in column 'x', line 3 of loans.*--decimal"):
        typed(path, NUMBERS)
    assert typed(path, NUMBERS, decimal=",") == {"x": [950, 1234]}
    assert typed(path, NUMBERS, decimal=".") == {"x": [950, 1.234]}
    german = learnt(column("0,5", "2", delimiter=";"))
    assert typed(column("1.234", delimiter=";"), german)["x"] == [1234]
    assert typed(column("1.234", "0.5"), german)["x"] == [1.234, 0.5]


def test_a_learnt_comma_holds_in_a_comma_separated_file_except_for_version_1(column, typed):
    for is_old, value in ((False, 1234), (True, 1.234)):
        schema = Schema((Column("x", "number", decimal=",", point_in_csv=is_old),))
        assert typed(column("1.234"), schema)["x"] == [value]


def test_another_column_can_show_the_decimal_mark(saved, typed):
    assert typed(saved("a;b\n1.234;0,5\n7;1\n")) == {"a": [1234, 7], "b": [0.5, 1]}


@pytest.mark.parametrize(("block", "rows"), [(1, 1), (20, 2), (1000, 3)])
def test_chunking_changes_nothing(block, rows, saved, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_CHARACTERS", block)
    source = open_table(saved("n;d\n1.234;01/02/1970\n7;02/01/1970\n0,5;13/01/1970\n"))
    schema = Schema((Column("n", "number"), Column("d", "date")))
    assert parsed(source.chunks(rows), schema) == {"n": [1234, 7, 0.5], "d": [31, 1, 12]}


@pytest.mark.parametrize(
    ("cells", "schema", "message"),
    [
        (["1.5", "2,5"], NUMBERS, "'2,5' .* line 3 .* does not fit the decimal mark"),
        (["1", "soon"], NUMBERS, "'soon' .* line 3 .* not a finite number"),
        (["1", "inf"], NUMBERS, "'inf' .* line 3 .* not a finite number"),
        (["1", "1e999"], NUMBERS, "line 3 .* not a finite number"),
        (["5%"], Schema((Column("x", "number"),)), "line 2 .* is a percentage"),
        (["01/02/2024"], DATES, "line 2 .* --day-first or --month-first"),
        (["13/01/2024", "01/13/2024"], DATES, "line 3 .* does not have the day first"),
        (["2024-02-30"], DATES, "not a date"),
        (["45365"], DATES, "not a date"),
        (["1"], Schema.numbers(["y"]), "no column 'y'"),
        (["1", "2", "1", "2", "tow"], None, "holds numbers, but has 'tow' in line 6"),
        ([*range(30), *["n.d."] * 8, "y"], None, "'y' in line 40 .* 8 more .*--categories"),
        (["2024-01-01", "2024-01-02", "soon"], None, "holds dates, but has 'soon' in line 4"),
        (["1", "soon", "late"], NUMBERS, "2 of the 3 rows read have such a cell"),
        (["1", "2 kg"], NUMBERS, "'2 kg' .* line 3 .* has a unit"),
    ],
)
def test_refusals_give_the_value_line_and_fix(cells, schema, message, column, typed):
    with pytest.raises(InputError, match=message):
        typed(column(*cells), schema)


@pytest.mark.parametrize(
    ("cell", "hours"),
    [
        *((cell, 0) for cell in ("2024-03-14", "2024/3/14", "14/03/2024", "3/14/24", "14.03.2024")),
        *((cell, 0) for cell in ("14-Mar-24", "14 March 2024", "Thu, Mar 14th, 2024", "20240314")),
        ("2024-03-14 06:00:00", 6),
        ("2024-03-14T08:00:00.000+02:00", 6),
        ("2024-03-14T06:00Z", 6),
        ("20240314T060000", 6),
        ("3/14/2024 6:00 PM", 18),
        ("3/14/2024 12:00 AM", 0),
        ("Thu Mar 14 07:00:00 +0100 2024", 6),
        *((cell, -13 * 24) for cell in ("Mar-24", "March 2024", "2024-03", "3/2024", "2024M03")),
        *((cell, -73 * 24) for cell in ("2024Q1", "Q1 2024", "2024-W01")),
        ("2024-W11", -3 * 24),
    ],
)
def test_spellings_of_a_date(cell, hours, column, typed):
    assert typed(column(cell, "NA"), DATES) == {"x": [MARCH_14 + hours / 24, None]}


@given(st.lists(st.datetimes(datetime(1000, 1, 1)), min_size=1, max_size=5))
def test_any_moment_reads_the_same_in_each_spelling(moments):
    iso = parse_dates(pa.array([str(moment) for moment in moments]), None).to_pylist()
    assert iso == pytest.approx([(m - datetime(1970, 1, 1)) / timedelta(1) for m in moments])
    for spelling, day_first in (("%d/%m/%Y %H:%M:%S.%f", True), ("%m-%d-%Y %I:%M:%S.%f %p", False)):
        cells = pa.array([moment.strftime(spelling) for moment in moments])
        assert parse_dates(cells, day_first).to_pylist() == iso


def test_the_order_of_day_and_month_is_remembered_unless_a_batch_shows_otherwise(
    column, learnt, typed
):
    schema = learnt(column("13/01/1970", "02/01/1970"))
    assert typed(column("02/01/1970"), schema)["x"] == [1]
    assert typed(column("02/01/1970"), schema, day_first=False)["x"] == [31]
    assert typed(column("02/01/1970", "01/13/1970"), schema)["x"] == [31, 12]


@given(st.dates(date(1900, 1, 8), date(2099, 12, 1)))
def test_a_week_is_its_monday(day):
    year, week, _ = day.isocalendar()
    monday = date.fromisocalendar(year, week, 1) - date(1970, 1, 1)
    assert parse_dates(pa.array([f"{year}-W{week:02}"]), None).to_pylist() == [monday.days]


@pytest.mark.parametrize(
    ("cells", "description"),
    [
        (["Jan-19", "Feb-19"], "dates"),
        ([20240310 + day for day in range(9)], "dates"),
        (["08:15", "5:30 PM"], "times of day"),
        ([f"{20 + at},5 kg" for at in range(12)], "numbers in kg, with a decimal comma"),
        (["$5", "$1,200.50", "7"], "numbers in $"),
        (["€1.5M", "€565K", "€0"], "numbers in €"),
        (["10.00.00", "18.00.00", "12.12.12"], "times of day"),
        (["2h 50m", "19h", "5m"], "times of day or durations"),
        (["5m", "10m"], "2 categories"),
        ([*range(30), *["tbd"] * 9], "numbers, with 'tbd' read as blank"),
        ([*range(500, 800), "C536", "C537", "C580"] * 2, "303 categories"),
        ([f"{at % 24}:10{f' {at} Mar' * (at % 5 == 0)}" for at in range(60)] * 2, "36 categories"),
        (["4G", "5G", "5G"], "2 categories, in any case: '5G', '4G'"),
        (["2010-11", "2011-12", "2012-13", "2013-14"], "4 categories"),
        ([*range(100, 160), *(f"AB {at}" for at in range(20))] * 2, "80 categories"),
        ([f"please call me about order {at}" for at in range(30)], "free text"),
    ],
)
def test_what_a_column_is_taken_for(cells, description, column):
    data = Input(column(*cells))
    chunk = data.open().read()
    labelled = np.ones(len(cells), bool)
    files = data.cells(chunk), data.files(chunk)
    rows = screen_file(*files, ["x"], labelled * 1, labelled, keep=["x"]).features
    assert Schema.learn(rows).columns[0].describe().startswith(description)


def test_numbers_with_a_unit(column, learnt, typed):
    schema = learnt(column(*(f"{70 + at} bhp" for at in range(30)), "null bhp", "51 kW"))
    later = column("74.5 bhp", "null bhp", "80BHP", "90", "60 kW", "bhp")
    assert typed(later, schema)["x"] == [74.5, None, 80, 90, None, None]
    with pytest.raises(InputError, match=r"'3 PS' in column 'x', line 3 .* is not in bhp"):
        typed(column("74 bhp", "3 PS"), schema)


def test_another_currency_is_never_taken_for_the_first(column, learnt, typed):
    schema = learnt(column("$5", "$1,200.50"))
    assert typed(column("-$3", "USD 4", "5", "$1.5K"), schema)["x"] == [-3, 4, 5, 1500]
    with pytest.raises(InputError, match=r"'¥500' .* is not in \$"):
        typed(column("¥500"), schema)
    with pytest.raises(InputError, match=r"'¥500' .* is not in \$"):
        learnt(column("$5", "$6", "¥500"))


def test_a_stated_habit_holds_for_later_files(column, learnt, typed):
    schema = learnt(column("48.381", "51.433"), decimal=",")
    assert typed(column("52.300"), schema)["x"] == [52_300]
    assert typed(column("52.300", "7.5"), schema)["x"] == [52.3, 7.5]
    schema = learnt(column("01/02/1970"), day_first=True)
    assert typed(column("02/01/1970"), schema)["x"] == [1]


def test_columns_that_differed_at_fit_do_not_sway_each_other(saved, learnt, typed):
    schema = learnt(saved("a,b\n13/01/1970,01/13/1970\n"))
    assert typed(saved("a,b\n02/01/1970,01/13/1970\n"), schema) == {"a": [1], "b": [12]}


def test_a_column_read_alone_is_read_like_the_others(saved, typed):
    path = saved('temp,litres\n"25,9",25.552\n')
    assert typed(path, Schema.numbers(["litres"])) == {"litres": [25_552]}


def test_kinds_are_learnt_once(column, learnt, typed):
    schema = learnt(column("1", "2", "more", "more", "3"))
    assert typed(column("1.0", "2"), pickle.loads(pickle.dumps(schema)))["x"] == ["1", "2"]
    codes, blank = learnt(column("1"), categories=["x"]), learnt(column("", "NA"))
    assert typed(column("007", "NA"), codes)["x"] == ["007", "NA"]
    assert typed(column("word"), blank)["x"] == [None]


def test_a_damaged_schema_is_refused():
    for build in (
        lambda: Column("x", "colour"),
        lambda: Column("x", "number", decimal="]"),
        lambda: check_types(Schema, {"columns": ("x",)}, "schema"),
        lambda: Schema.numbers(["x", "x"]),
    ):
        with pytest.raises(InputError):
            build()


def test_csv_parquet_and_xlsx_agree_whichever_was_learnt(saved, workbook, learnt, typed):
    columns = {
        "flag": [True, False, None],
        "count": [1, None, 10**12],
        "tiny": [6.96e-10, 0.1234567890123456, 1.234],
        "price": [Decimal("0.10"), Decimal("1.15"), None],
        "day": [date(2024, 3, 14), None, date(1999, 1, 2)],
        "moment": [datetime(2024, 3, 14, 6), datetime(2024, 3, 15), None],
        "code": ["None", " NA ", "x"],
    }
    pq.write_table(pa.table(columns), "loans.parquet")
    paths = [
        "loans.parquet",
        workbook(Loans=[list(columns), *zip(*columns.values(), strict=True)]),
        saved(
            ",".join(columns) + "\nTrue,1.0,6.96e-10,0.1,2024-03-14,2024-03-14 06:00:00,None\n"
            "FALSE,,0.1234567890123456,1.15,,2024-03-15,NA\n,1000000000000,1.234,,1999-01-02,,x\n"
        ),
    ]
    expected = typed(paths[0])
    assert expected["flag"] == ["true", "false", None]
    assert expected["moment"] == [MARCH_14 + 0.25, MARCH_14 + 1, None]
    for fit in paths:
        assert [typed(batch, learnt(fit)) for batch in paths] == [expected] * 3


def test_parquet_oddities(typed):
    zoned = pa.array([datetime(2024, 3, 14, tzinfo=UTC), None], pa.timestamp("ns", "+02:00"))
    coded = pa.array(["a", None]).dictionary_encode()
    pq.write_table(pa.table({"t": zoned, "c": coded, "x": [float("nan"), 1]}), "a.parquet")
    assert typed("a.parquet") == {"t": [MARCH_14, None], "c": ["a", None], "x": [None, 1]}
    for cells, message in (([1, float("inf")], "row 2 of a.parquet"), ([[1]], "holds list")):
        pq.write_table(pa.table({"x": cells}), "a.parquet")
        with pytest.raises(InputError, match=message):
            typed("a.parquet")


def test_labels_stay_as_typed(column):
    cells = ["007", "NA", "None", "yes", "TRUE", "1.0", "null"]
    assert read_labels(open_table(column(*cells, "")).read(), "X").to_pylist() == [*cells, None]


def test_differences_that_nobody_can_see_make_no_new_label_or_category(column, typed):
    chunk = open_table(column("caf\u00e9", "cafe\u0301", "the\u0301")).read()
    assert read_labels(chunk, "x").to_pylist() == ["caf\u00e9", "caf\u00e9", "the\u0301"]
    assert typed(column("New\u00a0York", "New York"))["x"] == ["New York"] * 2


def test_whole_numbers_in_parquet_are_labels_without_a_point():
    pq.write_table(pa.table({"a": [1, None], "b": [1234567890123.0, float("nan")]}), "a.parquet")
    chunk = open_table("a.parquet").read()
    assert read_labels(chunk, "a").to_pylist() == ["1", None]
    assert read_labels(chunk, "b").to_pylist() == ["1234567890123", None]


def test_a_label_is_taken_for_the_one_class_that_it_fits(column):
    chunk, known = open_table(column("TRUE", "1.0", "<=50K.", "GOOD", "")).read(), ["true", "1"]
    assert read_labels(chunk, "x", known).to_pylist()[:2] == known
    known = [*known, "<=50K", "good", "Good"]
    with pytest.warns(SuresetWarning, match="'<=50K.' is taken for '<=50K'"):
        labels = read_labels(chunk, "x", known)
    assert labels.to_pylist() == ["true", "1", "<=50K", "GOOD", None]
    with pytest.raises(InputError, match=r"'GOOD' in line 5 .* the model knows 'good'"):
        check_spellings(labels, chunk, "x", known)


@pytest.mark.parametrize(
    ("rare", "usual"), [("Good", "good"), ("good.", "good"), ("a  b", "a b"), ("1.0", "1")]
)
def test_variants_of_a_label_point_at_the_rarer(rare, usual, column):
    chunk = open_table(column(rare, usual, usual, "bad")).read()
    with pytest.raises(InputError, match=f"{rare!r} in line 2 .* {usual!r}"):
        check_spellings(read_labels(chunk, "x"), chunk, "x")


def test_distinct_labels_are_no_variants(column):
    chunk = open_table(column("a", "A", "007", "7", "+", "-", "1.1", "1.10")).read()
    assert check_spellings(read_labels(chunk, "x"), chunk, "x") is None
