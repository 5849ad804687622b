import csv
import json
import os
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sureset._base.errors import InputError, SuresetWarning
from sureset.data.formats import writing
from sureset.data.formats.atomic import refuse_overwriting, replacing
from sureset.data.formats.reading import open_table
from sureset.data.formats.writing import table_writer
from sureset.data.labels import read_labels
from tests.data.schema.reading import parsed

NAMES = ["out.csv", "out.tsv", "out.csv.gz", "out.parquet", "out.xlsx"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and limits")


def write(path, *tables):
    with table_writer(path, inputs=[]) as writer:
        for table in tables:
            writer.write(pa.table(table))


LABELS = st.text("ab0 ,;\t\"\né'\\<", min_size=1, max_size=5).filter(lambda t: t == t.strip())
FIGURES = st.none() | st.integers(-(10**12), 10**12).map(lambda digits: digits / 10**6)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=20)
@given(st.lists(st.tuples(LABELS, FIGURES, st.lists(LABELS, max_size=3)), min_size=1, max_size=6))
def test_tables_come_back(name, rows):
    labels, figures, sets = map(list, zip(*rows, strict=True))
    kinds = pa.schema({"top": pa.string(), "error": pa.float64(), "set": pa.list_(pa.string())})
    table = pa.table([labels, figures, sets], schema=kinds)
    write(name, table[:2], table[2:])
    chunk = open_table(name).read()
    assert read_labels(chunk, "top").to_pylist() == labels
    assert parsed([chunk], ["error"])["error"] == figures
    cells = chunk.table["set"].to_pylist()
    assert (cells if name == "out.parquet" else list(map(json.loads, cells))) == sets


@pytest.mark.parametrize("name", NAMES)
def test_encoded_labels_and_empty_tables(name, monkeypatch):
    monkeypatch.setattr(writing, "_LIST_ITEMS_AT_ONCE", 2)
    labels = pa.DictionaryArray.from_arrays([1, 0, 1], ["a", "é"])
    table = pa.table({"top": labels, "set": pa.ListArray.from_arrays([0, 2, 2, 3], labels)})
    write(name, table[:0])
    assert open_table(name).read().table.shape == (0, 2)
    write(name, table)
    sets = [["é", "a"], [], ["é"]] if name == "out.parquet" else ['["é", "a"]', "[]", '["é"]']
    assert open_table(name).read().table.to_pydict() == {"top": ["é", "a", "é"], "set": sets}


RISKY = ["=1+1", "+A1", "-1+A1", "@SUM(A1)", "\tx", " =1", "{=1}", "https://example.org"]
HARMLESS = ["-1.5", "+2", "-1e-3", "+", "-", "a=b", "007"]


def test_csv_cells_are_never_formulas():
    with pytest.warns(SuresetWarning, match=r"""apostrophe in front, as in "'=id": 7\."""):
        write("out.csv", {"=id": pa.array(RISKY[:6] + HARMLESS).dictionary_encode()})
    cells = [cell for (cell,) in csv.reader(Path("out.csv").read_text().splitlines())]
    assert cells == ["'=id", *("'" + cell for cell in RISKY[:6]), *HARMLESS]


def test_sheet_cells_are_text_as_typed():
    write("out.xlsx", {"=id": RISKY + HARMLESS})
    cells = openpyxl.load_workbook("out.xlsx").active["A"]
    assert [cell.value for cell in cells] == ["=id", *RISKY, *HARMLESS]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_a_sheet_keeps_long_ids_and_infinities_and_refuses_what_it_would_cut():
    write("out.xlsx", {"id": [2**60 + 1], "high": [float("inf")], "error": [float("nan")]})
    row = openpyxl.load_workbook("out.xlsx").active[2]
    assert [cell.value for cell in row] == [str(2**60 + 1), "inf", None]
    for table in ({"a": ["x" * 40_000]}, {"a": pa.nulls(1_048_576)}):
        with pytest.raises(InputError, match=r"\.parquet instead"):
            write("out.xlsx", table)


def test_parquet_keeps_text_unchanged():
    write("out.parquet", {"id": RISKY})
    assert pq.read_table("out.parquet")["id"].to_pylist() == RISKY


def test_standard_output(capfd):
    write("-", {"a": [1]}, {"a": [2]})
    assert capfd.readouterr().out == '"a"\n1\n2\n'


@pytest.mark.parametrize("name", [*NAMES, "-"])
def test_a_bad_last_row_leaves_the_earlier_file(name, saved, capfd):
    saved("earlier", name)
    with pytest.raises(InputError, match="bad row"), table_writer(name, inputs=[]) as writer:  # noqa: PT012
        writer.write(pa.table({"a": [1]}))
        raise InputError("bad row")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [(name, "earlier")]
    assert capfd.readouterr().out == ""


WRITE_UNDER_A_SIZE_LIMIT = """
import os, resource, sys, numpy, pyarrow
from sureset._base.errors import InputError, SuresetWarning
from sureset.data.formats.writing import table_writer
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
table = pyarrow.table({"a": numpy.random.default_rng(0).random(10_000)})
for name in sys.argv[1:]:
    try:
        with table_writer(name, inputs=[]) as writer:
            writer.write(table)
    except InputError as error:
        print(error, flush=True)
with table_writer(sys.argv[1], inputs=[]) as writer:
    writer.write(table[:10])
    os.kill(os.getpid(), 9)
"""


@posix_only
def test_a_full_disk_or_a_kill_leaves_the_earlier_file(saved):
    for name in NAMES:
        saved("earlier", name)
    command = [sys.executable, "-B", "-c", WRITE_UNDER_A_SIZE_LIMIT, *NAMES]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (-9, "")
    assert [line.split(":")[0] for line in run.stdout.splitlines()] == [
        f"Cannot write {name}" for name in NAMES
    ]
    assert {Path(name).read_text() for name in NAMES} == {"earlier"}


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone/out.csv", "Cannot write gone"), (".", "is a folder"), ("out.json", "which format")],
)
def test_bad_output_names(name, message):
    with pytest.raises(InputError, match=message):
        write(name, {"a": [1]})


@posix_only
def test_an_input_is_never_the_output(saved):
    source = saved("a\n1\n", "in/loans.csv")
    Path("soft.csv").symlink_to(source)
    Path("hard.csv").hardlink_to(source)
    for output in (source, "in/../in/loans.csv", "soft.csv", "hard.csv"):
        with pytest.raises(InputError, match="is the input"), table_writer(output, inputs=[source]):
            pass
    with pytest.raises(InputError, match="inside the input folder"):
        refuse_overwriting("in/new.csv", ["in"])
    refuse_overwriting("in/new.csv", [source, "-"])


@posix_only
def test_links_permissions_and_pipes_are_kept(saved):
    private = Path(saved("earlier"))
    private.chmod(0o640)
    Path("link").symlink_to(private)
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("link", "pipe", "new"):
        with replacing(name) as temporary:
            temporary.write_text("later")
    assert (private.read_text(), stat.S_IMODE(private.stat().st_mode)) == ("later", 0o640)
    assert os.read(reader, 10) == b"later"
    os.close(reader)
    Path("usual").touch()
    assert Path("new").stat().st_mode == Path("usual").stat().st_mode


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs an administrator")
def test_a_replaced_file_keeps_its_owner(saved):
    os.chown(path := Path(saved("earlier")), 1234, 4321)
    write(path, {"a": [1]})
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 4321)


@posix_only
def test_the_file_and_then_its_folder_are_synced(monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    write("out.csv", {"a": [1]})
    assert synced == [Path("out.csv").stat().st_ino, Path().stat().st_ino]


def test_a_table_replaces_neither_other_sheets_nor_a_model(workbook):
    book = Path(workbook(Loans=[["a"], [1]], Notes=[["keep"]]))
    with zipfile.ZipFile("model", "w") as archive:
        archive.writestr("manifest.json", "{}")
    for path, message in ((book, "'Loans', 'Notes', which"), (Path("model"), "not a table")):
        before = path.read_bytes()
        with pytest.raises(InputError, match=message):
            write(path, {"a": [1]})
        assert path.read_bytes() == before


PRINT_A_TABLE = """
import sys, pyarrow
from sureset._base.errors import InputError
from sureset.data.formats.writing import table_writer
try:
    with table_writer("-", inputs=[]) as writer:
        writer.write(pyarrow.table([pyarrow.nulls(10)], ["a"]))
except InputError as error:
    sys.exit(str(error))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_standard_output_into_a_closed_pipe_is_quiet_and_a_full_disk_is_named():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-c", PRINT_A_TABLE]
    with os.fdopen(writer, "wb") as closed, Path("/dev/full").open("wb") as disk:
        quiet, full = (
            subprocess.run(command, stdout=into, stderr=subprocess.PIPE, text=True)
            for into in (closed, disk)
        )
    assert (quiet.returncode, quiet.stderr) == (0, "")
    assert full.stderr.startswith("Cannot write to standard output: No space left on device.")
    assert full.stderr.count("\n") == 1
