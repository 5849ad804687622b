"""The built-in model's speed and size, beside release 0.1.0 and beside boosting libraries.

python -m benchmarks.models [trees one_row]
python -m benchmarks.models --release PYTHON [fit predict million]

The first line takes under a minute. The second runs whole commands, and takes several.
"""

import argparse
import os
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.datasets import make_classification

import sureset
from benchmarks import datasets
from benchmarks.automation import REGRESSION, classification_sets
from benchmarks.commands import run
from benchmarks.tables import print_table
from benchmarks.timing import duration, race, times


def synthetic(rows, columns=20, classes=3):
    X, y = make_classification(
        rows, columns, n_informative=columns // 2, n_classes=classes, random_state=0
    )
    return pd.DataFrame(X.round(4)).add_prefix("x"), y


def trees(options):
    """The same boosted trees on one thread. Ours includes scaling and binning the rows."""
    from unittest import mock

    import lightgbm
    from threadpoolctl import threadpool_limits

    from sureset.models.blend import training_set as lessons
    from sureset.models.blend import trees as tree_training
    from sureset.models.blend.design import FeatureRows, learn_design
    from sureset.models.blend.members import EncodedRows
    from sureset.models.blend.model import Ensemble

    X, y = synthetic(70_000, classes=2)
    values, y = np.ascontiguousarray(X), y[:20_000]
    numbers = dict.fromkeys(range(X.shape[1]), 0)
    design, inputs, bins = learn_design(values[:20_000], numbers, None, np.arange(20_000))
    goal = lessons.Response("labels", y[:, None], 1)
    booster = tree_training.HistGradientBoostingClassifier
    with mock.patch.object(booster, "fit", autospec=True, side_effect=booster.fit) as fit:
        lesson = lessons.TrainingSet(
            design, EncodedRows(inputs, bins, ()), goal, 0, 300, relevance=np.ones(20)
        )
        ours = Ensemble(design, ("",), (tree_training.boosted_trees(lesson),), np.float32([0]))
    model, new = fit.call_args.args[0], values[20_000:]
    binned = design.encode(new)[1].T.astype(np.float64, order="C")
    light = lightgbm.train(
        {"objective": "binary", "num_leaves": model.max_leaf_nodes, "verbose": -1},
        lightgbm.Dataset(values[:20_000], y),
        model.n_iter_,
    )
    with threadpool_limits(1):
        took = race(
            6,
            ours=lambda: [
                ours.totals(FeatureRows(new[at : at + ours.block_rows]))
                for at in range(0, len(new), ours.block_rows)
            ],
            scikit_learn=lambda: model.decision_function(binned),
            lightgbm=lambda: light.predict(new, raw_score=True, num_threads=1),
        )
    label = f"{model.n_iter_} trees of {model.max_leaf_nodes} leaves, {len(new):,} rows"
    cells = [f"{duration(own)} ({times(own / took['ours'])})" for own in took.values()]
    print_table(["Boosted trees", "sureset", "scikit-learn", "LightGBM"], [[label, *cells]])


def one_row(options):
    """Model, guard and rule, against MAPIE's sets around LightGBM at its defaults."""
    from lightgbm import LGBMClassifier
    from mapie.classification import SplitConformalClassifier

    lines = []
    for name in ("spambase", "page-blocks", "pendigits"):
        frame, y = datasets.load(name)
        order = np.random.default_rng(0).permutation(len(y))[:4_000]
        frame, y = frame.iloc[order].astype(float), np.unique(y, return_inverse=True)[1][order]
        frame.columns = [f"x{at}" for at in range(frame.shape[1])]  # LightGBM refuses some names
        for form, X in (("array", frame.to_numpy()), ("data frame", frame)):
            ours = sureset.ConformalClassifier(max_error=0.05).fit(X, y)
            light = LGBMClassifier(verbose=-1).fit(X[:3_000], y[:3_000])
            peer = SplitConformalClassifier(light).conformalize(X[3_000:], y[3_000:])
            row = X[:1]
            took = race(
                ours=lambda ours=ours, row=row: ours.decide(row),
                peer=lambda peer=peer, row=row: peer.predict_set(row),
            )
            ratio = times(took["peer"] / took["ours"])
            lines.append([f"{name}, {form}", *map(duration, took.values()), ratio])
    print_table(["One row", "sureset", "LightGBM with MAPIE", "ratio"], lines)


def write(table, name):
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), name)


def both(options, command):
    """Seconds and peak megabytes of a command, ours and the release's. {} names a side's files."""
    sides = (("ours", sys.executable), ("release", options.release))
    return [
        run([python, "-m", "sureset", *command.format(side).split()])[:2] for side, python in sides
    ]


def warm(options):
    X, y = synthetic(2_000)
    write(X.assign(y=y), "warm.csv")
    for task in ("regression", "classification --max-error 0.1"):
        both(options, f"fit warm.csv --target y -o {{}} --task {task}")
        both(options, "predict {} warm.csv -o out.csv")


def fit(options):
    X, y = synthetic(100_000)
    points = pd.DataFrame(np.random.default_rng(0).normal(size=(200_000, 2)), columns=["a", "b"])
    noise = np.random.default_rng(1).normal(size=len(points))
    tables = {
        "100,000 by 20, 3 classes": X.assign(y=y.astype(str)),
        "200,000 by 2, regression": points.assign(y=np.sin(3 * points.a) + points.b + noise / 3),
    }
    for name in ("credit-g", "kr-vs-kp", "splice", "telco", "letter", "abalone", "cal-housing"):
        features, target = datasets.load(name)
        tables[name] = features.assign(y=target)
    warm(options)
    lines = []
    for name, table in tables.items():
        write(table, "table.csv")
        is_number = name.endswith("regression") or name in REGRESSION
        task = "--task regression" if is_number else "--max-error 0.05"
        (ours, _), (theirs, _) = both(options, f"fit table.csv --target y -o {{}} {task}")
        sizes = [f"{Path(side).stat().st_size / 1e6:.2f} MB" for side in ("ours", "release")]
        lines.append([name, duration(ours), duration(theirs), f"{ours / theirs:.2f}", *sizes])
    print_table(["sureset fit", "now", "0.1.0", "time taken, relative", "file", "0.1.0's"], lines)


def predict(options):
    warm(options)
    lines, ratios = [], []
    for name in options.sets or [*classification_sets(), *REGRESSION]:
        X, y = datasets.load(name)
        X = X.drop(columns=["id", "date"], errors="ignore")
        write(X.assign(y=y), "table.csv")
        write(X.sample(1_000_000, replace=True, random_state=0), "new.csv")
        task = "--task regression" if name in REGRESSION else "--max-error 0.05"
        both(options, f"fit table.csv --target y -o {{}} {task}")
        (ours, peak), (theirs, _) = both(options, "predict {} new.csv -o out.csv --allow-drift")
        ratios.append(theirs / ours)
        lines.append([name, duration(ours), duration(theirs), times(ratios[-1]), f"{peak:.0f} MB"])
    lines.append(["geometric mean", "", "", times(np.exp(np.log(ratios).mean())), ""])
    print_table(["sureset predict, 1,000,000 rows", "now", "0.1.0", "speed-up", "peak"], lines)


def million(options):
    X, y = synthetic(1_000_000)
    write(X.assign(y=y), "table.csv")
    seconds, peak, _ = run("fit table.csv --target y --max-error 0.05 -o ours")
    print(f"sureset fit, 1,000,000 by 20: {duration(seconds)}, {peak:,.0f} MB at the peak\n")


def main():
    parts = {part.__name__: part for part in (trees, one_row, fit, predict, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    parser.add_argument("--release", help="a Python that has sureset 0.1.0")
    parser.add_argument("--sets", nargs="+", help="the data sets for predict")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    default = ("fit", "predict", "million") if options.release else ("trees", "one_row")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in options.parts or default:
            parts[part](options)
        os.chdir("..")


if __name__ == "__main__":
    main()
