"""Whole commands, from the start of the process to its end. `benchmarks.speed` prints these."""

import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.datasets import make_classification

from benchmarks.tables import print_table
from benchmarks.timing import duration, times

FIT = "fit known.csv --target y --max-error 0.05 -o model"
PREDICT = "predict model new.csv -o out.csv"
JOBS = {
    "`fit`": f"{FIT} --id id",
    "`predict`": PREDICT,
    "`predict --queue`": f"{PREDICT} --queue queue{{}}.csv",
    "`predict --explain`, on at most 10,000 of them": "predict model few.csv --explain -o out.csv",
    "`evaluate`": "evaluate model labelled.csv",
    "`recalibrate --max-error`, with no new rows": "recalibrate model --max-error 0.1 -o other",
    "`review --using`, the first round": "review new.csv --target y --using model -o final{}.csv",
}
PEER_FIT = """
import pickle, pandas as pd, lightgbm, mapie.classification as mapie
X = pd.read_csv("known.csv", engine="pyarrow").set_index("id")
y, cut = X.pop("y"), len(X) * 3 // 4
model = lightgbm.LGBMClassifier(verbose=-1).fit(X[:cut], y[:cut])
peer = mapie.SplitConformalClassifier(model).conformalize(X[cut:], y[cut:])
pickle.dump(peer, open("peer", "wb"))
"""
PEER_PREDICT = """
import pickle, pandas as pd
X = pd.read_csv("new.csv", engine="pyarrow").set_index("id")
top, sets = pickle.load(open("peer", "rb")).predict_set(X)
pd.DataFrame(sets[..., 0], X.index).assign(top=top).to_csv("out.csv")
"""
# A small process in between, since a child's peak starts from its parent's size.
METER = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
sys.exit(code not in (0, 4))  # a review that waits for people gives 4
"""


def run(command, **variables):
    """The seconds and peak megabytes of a command line, or of a script."""
    words = (
        ["-W", "ignore", "-c", command] if "\n" in command else ["-m", "sureset", *command.split()]
    )
    start = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-S", "-c", METER, sys.executable, *words],
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables,
    )
    return time.perf_counter() - start, float(peak)


def write(table, name):
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), name)


def write_tables(rows):
    """So many rows to fit on, and as many new ones."""
    X, y = make_classification(2 * rows, 20, n_informative=10, n_classes=3, random_state=0)
    X, y = pd.DataFrame(X.round(4)).add_prefix("x"), np.array(["low", "middle", "high"])[y]
    X.insert(0, "id", np.arange(len(X)))
    write(X[:rows].assign(y=y[:rows]), "known.csv")
    write(X[rows:].assign(y=y[rows:]), "labelled.csv")
    write(X[rows:], "new.csv")
    write(X[rows:][:10_000], "few.csv")


def jobs(scale):
    """Each job on a small and a large table. An untimed round compiles their kernels."""
    sizes, rounds = (1_000, max(int(1_000_000 * scale), 2_000)), []
    for at, rows in enumerate((sizes[0], *sizes)):
        write_tables(rows)
        took = {name: run(command.format(at)) for name, command in JOBS.items()}
        if at:
            took["pandas, LightGBM and MAPIE: fit"] = run(PEER_FIT)
            took["pandas, LightGBM and MAPIE: predict"] = run(PEER_PREDICT)
        if at == 1:
            first = run(PREDICT, NUMBA_CACHE_DIR="empty")[0]
        rounds.append(took)
    _, small, large = rounds
    lines = [
        [name, duration(small[name][0]), duration(seconds), f"{peak:,.0f} MB"]
        for name, (seconds, peak) in large.items()
    ]
    lines.insert(2, ["`predict`, the first time on a machine", duration(first), "", ""])
    print_table(["Job", *(f"{rows:,} rows" for rows in sizes), "Peak memory"], lines)


def growth(scale):
    """What ten times the columns cost, and what ten columns of dates do."""
    random, took = np.random.default_rng(0), {}
    widths = int(2_000 * scale), int(20_000 * scale) - 1  # the target counts towards the limit
    for at, columns in enumerate((10, *widths)):  # the first round compiles
        table = pd.DataFrame(random.normal(size=(110, columns)).round(2)).add_prefix("x")
        table = table.assign(y=np.where(table["x0"] > 0, "yes", "no"))
        write(table[:100], "known.csv")
        write(table[100:], "new.csv")
        for name, command in (
            ("`fit`, 100 rows", FIT),
            ("`predict`, 10 rows", PREDICT),
            ("`monitor`, 10 rows", f"monitor model new.csv --state state{at}"),
        ):
            took.setdefault(f"{name}, from {widths[0]:,} to {widths[1] + 1:,} columns", []).append(
                run(command)[0]
            )
    rows = max(int(10_000 * scale), 500)
    table = pd.DataFrame(random.normal(size=(rows, 10)).round(3)).add_prefix("x")
    table["y"], days = (
        3 * table["x0"] + random.logistic(size=rows) > 0,
        random.integers(900, size=rows),
    )
    for kind, lag in (("that move together", 30), ("that are unrelated", 9_000)):
        dates = (days + random.integers(lag, size=(10, rows))).astype("M8[D]").astype(str)
        for count in (1, 10):
            write(table.assign(**{f"date{at}": dates[at] for at in range(count)}), "known.csv")
            name = f"`fit`, {rows:,} rows, from one date to ten {kind}"
            took.setdefault(name, []).append(run(FIT)[0])
    lines = [
        [name, duration(before), duration(after), times(after / before)]
        for name, (*_, before, after) in took.items()
    ]
    print_table(["Ten times the columns", "With few", "With many", "Growth"], lines)
