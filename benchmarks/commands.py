"""Whole processes: the command line beside a release, and beside a script around MAPIE.

python -m benchmarks.commands [--release PYTHON] [start million peer memory]

`start` is the default, and takes about a minute. The others take several.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.datasets import make_classification

from benchmarks.tables import print_table
from benchmarks.timing import duration

SURESET = [sys.executable, "-m", "sureset"]
PEER_FIT = """
import pickle, pandas as pd
from mapie.classification import SplitConformalClassifier
from sklearn.ensemble import RandomForestClassifier
table = pd.read_csv("labelled.csv")
X, y = table.drop(columns="y"), table["y"]
forest = RandomForestClassifier(300, n_jobs=-1, random_state=0).fit(X[:15_000], y[:15_000])
model = SplitConformalClassifier(forest, prefit=True).conformalize(X[15_000:], y[15_000:])
pickle.dump(model, open("peer.pickle", "wb"))
"""
PEER_PREDICT = """
import pickle, pandas as pd
model = pickle.load(open("peer.pickle", "rb"))
top, sets = model.predict_set(pd.read_csv("new.csv").drop(columns="y"))
pd.DataFrame(sets[..., 0]).assign(top=top).to_csv("peer.csv", index=False)
"""
CV_PLUS = """
import numpy as np, sureset
from sklearn.linear_model import LinearRegression
X = np.random.default_rng(0).normal(size=(300_000, 2))
model = sureset.ConformalRegressor(LinearRegression(), method="cv").fit(X[::2, :1], X[::2, 1])
model.predict_interval(X[1::2, :1])
"""


def run(command, **variables):
    """Seconds, peak megabytes and output."""
    arguments = [*SURESET, *command.split()] if isinstance(command, str) else command
    # A small process in between, since a child's peak starts from its parent's size.
    meter = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    start = time.perf_counter()
    output = subprocess.run(
        [sys.executable, "-S", "-c", meter, *arguments],
        env=os.environ | variables,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    ).stdout.splitlines()
    return time.perf_counter() - start, float(output[-1]), output[:-1]


def script(code):
    return [sys.executable, "-W", "ignore", "-c", code]


def write_tables(new_rows):
    X, y = make_classification(20_000 + new_rows, 16, n_informative=10, n_classes=6, random_state=0)
    table = pd.DataFrame(X.round(4)).add_prefix("x").assign(y=np.array(list("abcdef"))[y])
    for name, rows in (("labelled", table[:20_000]), ("few", table[:500]), ("new", table[20_000:])):
        pyarrow.csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), f"{name}.csv")


def on_each(sides, command, repeats=1, **variables):
    """Each side's median seconds and peak megabytes. {} stands for its name. They take turns."""
    runs = {name: [] for name in sides}
    for name, python in [*sides.items()] * repeats:
        own = {key: value.format(name) for key, value in variables.items()}
        runs[name].append(run([python, "-m", "sureset", *command.format(name).split()], **own)[:2])
    return [tuple(map(statistics.median, zip(*own, strict=True))) for own in runs.values()]


def compared(title, sides, lines):
    """A table of times and peaks, with the first side's time over the second's."""
    cells = [
        [
            name,
            *(f"{duration(seconds)}, {peak:,.0f} MB" for seconds, peak in own),
            *(f"{own[0][0] / other[0]:.2f}" for other in own[1:]),
        ]
        for name, own in lines.items()
    ]
    print_table([title, *sides, *["ratio of times"] * (len(sides) - 1)], cells)


def start(sides):
    """Each first run has an empty cache of its own. An installed package has its bytecode."""
    lines = {}
    for command in (
        "fit few.csv --target y --max-error 0.1 -o {}",
        "predict {} few.csv -o out.csv",
    ):
        name = command.split()[0]
        cold = {"NUMBA_CACHE_DIR": f"{name}-cache-{{}}", "PYTHONDONTWRITEBYTECODE": ""}
        lines[f"{name}, first run"] = on_each(sides, command, **cold)
        lines[f"{name}, later runs"] = on_each(sides, command, 1 if name == "fit" else 7, **cold)
    lines["--help"] = on_each(sides, "--help", 3)
    compared("500 rows", sides, lines)


def million(sides):
    on_each(sides, "fit labelled.csv --target y --max-error 0.1 -o {}")
    on_each(sides, "predict {} labelled.csv -o out.csv")
    lines = {"predict, from CSV to CSV": on_each(sides, "predict {} new.csv -o out.csv")}
    compared("1,000,000 rows", sides, lines)


def peer(_):
    for command in ("fit few.csv --target y -o model", "predict model few.csv -o out.csv"):
        run(command)
    lines = {
        "fit, 20,000 rows": ("fit labelled.csv --target y -o model", script(PEER_FIT)),
        "predict, 1,000,000 rows": ("predict model new.csv -o out.csv", script(PEER_PREDICT)),
    }
    took = {name: [run(command)[:2] for command in pair] for name, pair in lines.items()}
    compared("Whole jobs", ["sureset", "pandas, a forest and MAPIE"], took)


def memory(_):
    run("fit labelled.csv --target y --max-error 0.1 -o model")
    run("predict model labelled.csv -o out.csv")
    table, peaks = pyarrow.csv.read_csv("new.csv"), {}
    for millions in (1, 5):
        folder = Path(f"{millions}-parquet")
        folder.mkdir()
        with pyarrow.csv.CSVWriter("large.csv", table.schema) as writer:
            for part in range(millions):
                writer.write(table)
                pyarrow.parquet.write_table(table, folder / f"{part}.parquet")
        for kind, data in (("CSV", "large.csv"), ("a Parquet folder", folder)):
            Path("state").unlink(missing_ok=True)
            for command, options in (
                ("predict", "-o out.parquet"),
                ("evaluate", ""),
                ("monitor", "--state state"),
            ):
                line = [*SURESET, command, "model", str(data), *options.split()]
                # Repeated rows may raise the monitor's alarm, which is exit code 3.
                peak = run(["sh", "-c", '"$@" || [ $? = 3 ]', "sh", *line])[1]
                peaks.setdefault(f"{command}, {kind}", []).append(f"{peak:,.0f} MB")
    print_table(
        ["Peak memory", "1,000,000 rows", "5,000,000 rows"], [[k, *v] for k, v in peaks.items()]
    )
    seconds, peak, _ = run(script(CV_PLUS))
    print(f"CV+ at 150,000 x 150,000, whole process: {duration(seconds)}, {peak:,.0f} MB\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", default=["start"])
    parser.add_argument("--release", metavar="PYTHON", type=os.path.abspath)
    options = parser.parse_args()
    pythons = {"sureset": sys.executable, "release": options.release}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_tables(0 if options.parts == ["start"] else 1_000_000)
        for part in options.parts:
            globals()[part]({name: python for name, python in pythons.items() if python})
        os.chdir("..")
