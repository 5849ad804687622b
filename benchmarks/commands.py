"""Whole processes: the command line beside the script that a peer's user would write.

python -m benchmarks.commands [predict memory first_run]
"""

import os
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
from benchmarks.timing import duration, times

SURESET = [sys.executable, "-m", "sureset"]
PEER_FIT = """
import pickle, time, pandas as pd
from mapie.classification import SplitConformalClassifier
from sklearn.ensemble import RandomForestClassifier
table = pd.read_csv("labelled.csv")
X, y = table.drop(columns="y"), table["y"]
def trained(rows):
    start = time.perf_counter()
    forest = RandomForestClassifier(300, n_jobs=-1, random_state=0).fit(X[:rows], y[:rows])
    print(time.perf_counter() - start)
    return forest
trained(20_000)
model = SplitConformalClassifier(trained(15_000), prefit=True).conformalize(X[15_000:], y[15_000:])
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


def write_tables():
    X, y = make_classification(1_020_000, 16, n_informative=10, n_classes=6, random_state=0)
    table = pd.DataFrame(X.round(4)).add_prefix("x").assign(y=np.array(list("abcdef"))[y])
    for name, rows in (("labelled", table[:20_000]), ("few", table[:500]), ("new", table[20_000:])):
        pyarrow.csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), f"{name}.csv")
    run("fit labelled.csv --target y --trees 10 --max-error 0.1 -o small")
    run("predict small labelled.csv -o out.csv --json")


def predict():
    training = [float(line) for line in run(script(PEER_FIT))[2]]
    fit = run("fit labelled.csv --target y -o model")[0]
    header = ["sureset fit", "scikit-learn on all rows", "on our 15,000 training rows"]
    line = [duration(fit), *(f"{duration(own)} (we take {fit / own:.2f}x)" for own in training)]
    print_table(["Fit", *header], [["20,000 rows, 300 trees", *line]])
    ours, theirs = run("predict model new.csv -o out.csv"), run(script(PEER_PREDICT))
    cells = [f"{duration(seconds)}, {peak:,.0f} MB" for seconds, peak, _ in (ours, theirs)]
    header = ["sureset predict", "pandas, scikit-learn and MAPIE", "ratio"]
    print_table(
        ["Predict", *header], [["1,000,000 rows of CSV", *cells, times(theirs[0] / ours[0])]]
    )


def memory():
    table, peaks = pyarrow.csv.read_csv("new.csv"), {}
    for millions in (2, 20):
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
                line = [*SURESET, command, "small", str(data), *options.split()]
                # Repeated rows may raise the monitor's alarm, which is exit code 3.
                peak = run(["sh", "-c", '"$@" || [ $? = 3 ]', "sh", *line])[1]
                peaks.setdefault(f"{command}, {kind}", []).append(f"{peak:,.0f} MB")
    print_table(
        ["Peak memory", "2,000,000 rows", "20,000,000 rows"], [[k, *v] for k, v in peaks.items()]
    )
    seconds, peak, _ = run(script(CV_PLUS))
    print(f"CV+ at 150,000 x 150,000, whole process: {duration(seconds)}, {peak:,.0f} MB\n")


def first_run():
    lines = []
    with tempfile.TemporaryDirectory() as cache:
        for command in (
            "fit few.csv --target y -o tiny",
            "predict tiny few.csv -o out.csv",
            "--help",
        ):
            took = [duration(run(command, NUMBA_CACHE_DIR=cache)[0]) for _ in range(2)]
            lines.append([f"sureset {command.split()[0]}", *took])
    print_table(["500 rows", "first run", "later runs"], lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_tables()
        for part in sys.argv[1:] or ("predict", "memory", "first_run"):
            globals()[part]()
        os.chdir("..")
