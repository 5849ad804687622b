import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from sureset._base.errors import InputError
from sureset.data.formats import limits
from sureset.data.formats.reading import open_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="measures memory as Linux does")

PEAK = """
def peak():
    status = dict(line.split(":", 1) for line in open("/proc/self/status"))
    return int(status["VmHWM"].split()[0]) // 1000
"""
READ_UNDER_A_CAP = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1_000_000_000, 1_000_000_000))
from sureset._base.errors import InputError
from sureset.data.formats.reading import open_table
for name in sys.argv[1:]:
    try:
        open_table(name).read()
    except InputError as error:
        print(error)
"""
STREAM = """
import sys
import pyarrow as pa
from sureset.data.schema.schema import Schema
from sureset.data.layout import Input
from sureset.data.formats.writing import table_writer
data = Input(sys.argv[1])
source = data.open()
schema = Schema.numbers(source.columns)
with table_writer("out.parquet", inputs=[]) as writer:
    for chunk in source.chunks():
        writer.write(pa.table({"x0": data.parse(schema, chunk).values[:, 0]}))
print(peak())
"""


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_each_limit_is_a_refusal_under_a_memory_cap(saved, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")  # the default reserves ahead
    saved("a," * 2_000_000 + "a\n", "wide.csv")
    saved("a,b\n1," + "x" * (limits.LONGEST_CELL + 1) + "\n", "cell.csv")
    header = gzip.compress(b"a,b\n1,2\n")
    saved(header + gzip.compress(b"x" * 10**7) * 500, "line.csv.gz")
    saved(header + gzip.compress((b"1," + b"x" * 97 + b"\n") * 10**5) * 500, "rows.csv.gz")
    saved('a,b\n1,2\n1,"' + "x,y\n" * 5_000_000, "quote.csv")

    far = openpyxl.Workbook()
    far.active["A1"] = far.active["XFD1048576"] = 1
    far.save("far.xlsx")
    with xlsxwriter.Workbook("copies.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["x" * 32_000] * 40_000)
    with zipfile.ZipFile("large.xlsx", "w") as archive:
        archive.writestr("xl/worksheets/sheet1.xml", "x")
        archive.filelist[0].file_size = limits.MOST_WORKBOOK_BYTES + 1

    text = pa.DictionaryArray.from_arrays([0] * 5_000, ["x" * (limits.LONGEST_CELL + 1)])
    pq.write_table(pa.table({"a": text}), "cell.parquet", store_schema=False)
    wide = {str(column): pa.nulls(1) for column in range(limits.MOST_COLUMNS + 1)}
    pq.write_table(pa.table(wide), "wide.parquet", store_schema=False)
    pq.write_table(pa.table({name: ["x" * 900_000] for name in "abcdefghij"}), "row.parquet")
    Path("rows").mkdir()
    pq.write_table(pa.table({"a": pa.nulls(10**7)}), "rows/0.parquet")
    for copy in range(1, 60):
        Path(f"rows/{copy}.parquet").hardlink_to("rows/0.parquet")

    causes = {
        "wide.csv": "columns, and the limit",
        "cell.csv": "cell of 1,000,001 bytes in line 2",
        "line.csv.gz": "line longer than the limit",
        "rows.csv.gz": "unpacks to more than",
        "quote.csv": "quotation mark in line 3",
        "far.xlsx": "1,048,576 rows by 16,384 columns",
        "copies.xlsx": "unpacks to more than",
        "large.xlsx": "unpacks to more than",
        "cell.parquet": "cell of 1,000,001 bytes",
        "wide.parquet": "20,001 columns",
        "row.parquet": "longer than the limit",
        "rows": "too large to hold in memory",
    }
    for message, cause in zip(run(READ_UNDER_A_CAP, *causes), causes.values(), strict=True):
        assert cause in message


@pytest.mark.parametrize("limit", ["MOST_CELLS_AT_ONCE", "MOST_BYTES_AT_ONCE"])
def test_a_table_too_large_to_hold_still_streams(limit, saved, monkeypatch):
    monkeypatch.setattr(limits, limit, 5)
    source = open_table(saved("a,b\n1,2\n3,4\n5,6\n"))
    assert sum(len(chunk.table) for chunk in source.chunks()) == 3
    with pytest.raises(InputError, match="too large to hold"):
        source.read()


@pytest.mark.slow
@pytest.mark.parametrize("open_writer", [pyarrow.csv.CSVWriter, pq.ParquetWriter])
def test_memory_does_not_grow_with_the_rows(open_writer):
    rng = np.random.default_rng(0)
    block = pa.table({f"x{column}": rng.random(1_000_000).round(6) for column in range(6)})
    peaks = []
    for millions in (2, 10):
        with open_writer("in", block.schema) as writer:
            for _ in range(millions):
                writer.write(block)
        peaks.append(int(*run(PEAK + STREAM, "in")))
        Path("in").unlink()
    assert peaks[1] < min(1.15 * peaks[0], 450)
