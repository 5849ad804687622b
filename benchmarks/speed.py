"""The tables of the page on performance, as Markdown. `make bench` prints them all.

python -m benchmarks.speed [TABLE ...] [--scale SHARE]

`--scale 0.01` shrinks the inputs, to check that everything runs. TorchCP is timed where it is
installed: pip install torch tqdm && pip install --no-deps torchcp
"""

import argparse
import tempfile
import warnings
from contextlib import chdir
from functools import partial

import crepes
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from mapie.classification import SplitConformalClassifier
from mapie.regression import CrossConformalRegressor, SplitConformalRegressor
from sklearn.datasets import make_classification

import sureset
from benchmarks import commands
from benchmarks.peers import GivenColumn, mapie_sets, torchcp_sets
from benchmarks.probes import model_output, own_rows
from benchmarks.tables import print_table
from benchmarks.timing import duration, race, times

ALPHA = 0.1
SETS = (
    ("hinge", 1_000_000, 6, np.asarray),
    ("hinge", 500_000, 10, pd.DataFrame),
    ("hinge", 1_000, 6, np.asarray),
    ("hinge", 1, 6, np.asarray),
    ("aps", 1_000_000, 6, np.asarray),
    ("aps", 300_000, 26, np.asarray),
    ("aps", 100_000, 100, np.asarray),
    ("aps", 10_000, 1_000, np.asarray),
)


def sets(scale):
    """Beside each peer, and beside a bare comparison with no checks."""
    lines = []
    for score, rows, classes, form in SETS:
        own, plain = own_rows(classes), model_output(int(rows * scale) or 1, classes)[0]
        new, theirs = form(plain), {"hinge": "lac"}.get(score, score)
        mapie, torchcp = (make(*own, theirs, ALPHA) for make in (mapie_sets, torchcp_sets))
        took = race(
            1.5 * scale,
            ours=partial(sureset.calibrate(*own, nonconformity=score).predict, new),
            mapie=partial(mapie, np.asarray(new)),
            torchcp=torchcp and partial(torchcp, np.asarray(new)),
            bare=partial(np.greater_equal, plain, 0.1),
        )
        name = f"{'APS' if score == 'aps' else 'Hinge'}, {len(new):,} by {classes:,}"
        name += ", from a data frame" * (form is pd.DataFrame)
        ours = took["ours"]
        leads = [times(took[peer] / ours) if peer in took else "-" for peer in ("mapie", "torchcp")]
        lines.append([name, duration(ours), *leads, times(ours / took["bare"])])
    header = ["Time", "Lead over MAPIE", "Lead over TorchCP", "Time over a bare pass"]
    print_table(["Sets, rows by classes", *header], lines)


def intervals(scale):
    random, rows, known = np.random.default_rng(0), int(1_000_000 * scale), int(20_000 * scale)
    own, new = random.normal(size=(known, 1)), random.normal(size=(rows, 1))
    y = own[:, 0] + random.normal(size=known)
    mapie = SplitConformalRegressor(GivenColumn().unmoved(), prefit=True).conformalize(own, y)
    residuals = crepes.ConformalRegressor().fit(y - own[:, 0])
    split = race(
        1.5 * scale,
        ours=partial(sureset.calibrate_regression(own[:, 0], y).predict, new[:, 0]),
        mapie=partial(mapie.predict_interval, new),
        crepes=partial(residuals.predict_int, new[:, 0], confidence=1 - ALPHA),
    )
    few = new[: known // 10]  # MAPIE holds a number for each pair of rows
    ours = sureset.ConformalRegressor(GivenColumn(), method="cv").fit(own, y)
    mapie = CrossConformalRegressor(GivenColumn(), cv=5).fit_conformalize(own, y)
    cross = race(
        1.5 * scale,
        ours=partial(ours.predict_interval, few),
        mapie=partial(mapie.predict_interval, few),
    )
    lines = [
        [
            name,
            duration(took["ours"]),
            *(times(took[k] / took["ours"]) if k in took else "-" for k in ("mapie", "crepes")),
        ]
        for name, took in ((f"Split, {rows:,} rows", split), (f"CV+, {len(few):,} rows", cross))
    ]
    print_table(["Intervals", "Time", "Lead over MAPIE", "Lead over crepes"], lines)


def one_row(scale):
    """The blend, the guard and the rule, beside MAPIE's sets around LightGBM at its defaults."""
    X, y = make_classification(4_000, 20, n_informative=10, n_classes=4, random_state=0)
    frame = pd.DataFrame(X).add_prefix("x")
    ours, row = sureset.ConformalClassifier(max_error=0.05).fit(frame, y), frame.iloc[0].to_dict()
    light = LGBMClassifier(verbose=-1).fit(X[:3_000], y[:3_000])
    peer = SplitConformalClassifier(light).conformalize(X[3_000:], y[3_000:])

    def theirs():
        return peer.predict_set(np.array([[row[name] for name in frame]]))

    def their_frame():
        top, members = theirs()
        return pd.DataFrame({"top": top, "set": [tuple(np.flatnonzero(members[0]))]})

    pairs = {
        "`decide([row])`": (lambda: ours.decide([row]), theirs),
        "`decide([row]).to_frame()`": (lambda: ours.decide([row]).to_frame(), their_frame),
    }
    lines = []
    for name, (own, other) in pairs.items():
        took = race(1.5 * scale, ours=own, peer=other)
        lines.append([name, *map(duration, took.values()), times(took["peer"] / took["ours"])])
    print_table(["One row, from a dict", "Time", "LightGBM with MAPIE", "Lead"], lines)


TABLES = {
    table.__name__: table for table in (commands.jobs, commands.growth, one_row, sets, intervals)
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"There is no table {unknown.pop()}. Choose from {', '.join(TABLES)}.")
    for name in options.tables or TABLES:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            TABLES[name](options.scale)
