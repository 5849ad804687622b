"""The library beside its peers, in one run, with input checks on.

python -m benchmarks.speed [sets p_values one_row intervals scaling shapes]
python -m benchmarks.speed --release PYTHON

The second line sets this code beside the sureset that another Python has installed.
"""

import argparse
import json
import subprocess
import sys
import warnings
from functools import partial

import crepes
import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from mapie.regression import CrossConformalRegressor, SplitConformalRegressor
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

import sureset
from benchmarks.peers import GivenColumn, mapie_sets, torchcp_sets
from benchmarks.probes import model_output, own_rows
from benchmarks.tables import print_table
from benchmarks.timing import duration, race, times

SHAPES = ((1_000_000, 6), (20_000, 1_000))
ALPHA = 0.1


def against_peers(name, own, new, score, given=None):
    """One line of a table: our sets, each peer's, and a bare comparison with no checks."""
    cal = sureset.calibrate(*own, nonconformity=score)
    theirs = {"hinge": "lac"}.get(score, score)
    peers = [make(*own, theirs, ALPHA) for make in (mapie_sets, torchcp_sets)]
    mapie, torchcp = (peer and partial(peer, new) for peer in peers)
    took = race(
        ours=partial(cal.predict, new if given is None else given),
        mapie=mapie,
        torchcp=torchcp,
        bare=lambda: new >= 0.1,
    )
    ratios = [
        times(took[peer] / took["ours"]) if peer in took else "-" for peer in ("mapie", "torchcp")
    ]
    ratios.append(f"{took['ours'] / took['bare']:.2f}")
    return [name, *(duration(took.get(k)) for k in ("ours", "mapie", "torchcp", "bare")), *ratios]


PEER_HEADER = [
    "sureset",
    "MAPIE",
    "TorchCP",
    "bare comparison",
    "against MAPIE",
    "against TorchCP",
    "time over bare",
]


def sets():
    lines, others = [], []
    for rows, classes in SHAPES:
        own, new, shape = (
            own_rows(classes),
            model_output(rows, classes)[0],
            f"{rows:,} x {classes:,}",
        )
        lines += [against_peers(f"{s}, {shape}", own, new, s) for s in ("hinge", "aps", "raps")]
        names = ("hinge", "brier", "gap", "hcs")
        took = race(
            **{s: partial(sureset.calibrate(*own, nonconformity=s).predict, new) for s in names}
        )
        others.append([shape, *(times(took[s] / took["hinge"]) for s in names[1:])])
    print_table(["Sets", *PEER_HEADER], lines)
    print_table(["Time against hinge", "brier", "gap", "hcs"], others)


def p_values():
    lines = []
    for rows, classes in SHAPES:
        (proba, labels), new = own_rows(classes), model_output(rows, classes)[0]
        scores = 1 - proba[np.arange(len(labels)), labels]
        ordered, peer = np.sort(scores), crepes.ConformalClassifier().fit(scores)
        variants = {
            ("smoothed" if smooth else "plain") + ", by class" * by_class: partial(
                sureset.calibrate(proba, labels, by_class=by_class, smooth=smooth).p_values, new
            )
            for smooth in (False, True)
            for by_class in (False, True)
        }
        share = 200
        took = race(
            4,
            **variants,
            numpy=partial(np.searchsorted, ordered, 1 - new),
            crepes=partial(peer.predict_p, 1 - new[: rows // share], smoothing=False),
        )
        lines += [
            [
                f"{name}, {rows:,} x {classes:,}",
                *map(duration, (took[name], took["numpy"], took["crepes"] * share)),
                times(took["numpy"] / took[name]),
            ]
            for name in variants
        ]
    header = ["sureset", "numpy.searchsorted", "crepes (from a slice)", "against searchsorted"]
    print_table(["P-values", *header], lines)


def one_row():
    line = against_peers("from probabilities", own_rows(6), model_output(1, 6)[0], "hinge")
    print_table(["One row", *PEER_HEADER], [line])
    X, y = make_classification(8_000, 20, n_informative=10, n_classes=4, random_state=0)
    ours = sureset.ConformalClassifier("forest", trees=100).fit(X, y)
    forest = RandomForestClassifier(100, random_state=0, n_jobs=-1).fit(X[:6_000], y[:6_000])
    peer = SplitConformalClassifier(forest, prefit=True).conformalize(X[6_000:], y[6_000:])

    def theirs(jobs):
        forest.n_jobs = jobs
        peer.predict_set(X[:1])

    took = race(
        ours=partial(ours.predict_set, X[:1]), one=partial(theirs, 1), two=partial(theirs, 2)
    )
    best = min(took["one"], took["two"])
    header = ["sureset", "scikit-learn and MAPIE, one job", "two jobs", "against the faster"]
    line = ["through 100 trees", *map(duration, took.values()), times(best / took["ours"])]
    print_table(["One row", *header], [line])


def intervals():
    random = np.random.default_rng(0)
    X = random.normal(size=(1_020_000, 1))
    y, own, new = X[:20_000, 0] + random.normal(size=20_000), X[:20_000], X[20_000:]
    cal = sureset.calibrate_regression(own[:, 0], y)
    mapie = SplitConformalRegressor(GivenColumn().unmoved(), prefit=True).conformalize(own, y)
    split = race(
        ours=partial(cal.predict, new[:, 0]),
        mapie=partial(mapie.predict_interval, new),
        crepes=partial(
            crepes.ConformalRegressor().fit(y - own[:, 0]).predict_int, new[:, 0], confidence=0.9
        ),
    )
    ours = sureset.ConformalRegressor(GivenColumn(), method="cv").fit(own, y)
    mapie = CrossConformalRegressor(GivenColumn(), cv=5).fit_conformalize(own, y)
    share = 10  # all the rows at once would take MAPIE over 10 GB
    cross = race(
        ours=partial(ours.predict_interval, new[:20_000]),
        mapie=partial(mapie.predict_interval, new[: 20_000 // share]),
    )
    cross["mapie"] *= share
    lines = [
        [
            name,
            *(duration(took.get(k)) for k in split),
            times(min(list(took.values())[1:]) / took["ours"]),
        ]
        for name, took in (("split, 1,000,000 rows", split), ("CV+, 20,000 x 20,000", cross))
    ]
    print_table(["Intervals", "sureset", "MAPIE", "crepes", "against the faster"], lines)


def scaling():
    def jobs(rows):
        proba, labels = model_output(rows, 6)
        names = np.array(list("abcdef"))[labels]
        cal = sureset.calibrate(proba, names, by_class=True)
        return {
            "calibrate and first set": lambda: sureset.calibrate(
                proba, names, by_class=True
            ).predict(proba[0]),
            "singleton_error": partial(sureset.singleton_error, cal),
            "certify": partial(sureset.certify, cal, 0.05),
            "predict and evaluate": lambda: sureset.evaluate(cal.predict(proba), names),
        }

    small, large, lines = jobs(100_000), jobs(1_000_000), []
    for name in small:
        took = race(small=small[name], large=large[name])
        lines.append([name, *map(duration, took.values()), times(took["large"] / took["small"])])
    print_table(["Scaling", "100,000 rows", "1,000,000 rows", "growth"], lines)


def shapes():
    lines = []
    for rows, classes in (
        (3_000_000, 2),
        (300_000, 26),
        (100_000, 100),
        (1_000, 10_000),
        (1_000, 6),
    ):
        own, new = own_rows(classes), model_output(rows, classes)[0]
        for score in ("hinge", "aps")[: 1 + (classes > 2)]:
            lines.append(against_peers(f"{score}, {rows:,} x {classes:,}", own, new, score))
    own, new = own_rows(10), model_output(500_000, 10)[0]
    tied = np.diff(np.rint(new.cumsum(axis=1) * 50), axis=1, prepend=0) / 50
    for name, proba, given in (
        ("float32", new.astype(np.float32), None),
        ("tied", tied, None),
        ("overconfident", model_output(500_000, 10, sharpness=25)[0], None),
        ("strided", np.repeat(new, 2, axis=1)[:, ::2], None),
        ("data frame", np.asfortranarray(new), pd.DataFrame(new)),
    ):
        lines.append(against_peers(f"hinge, 500,000 x 10, {name}", own, proba, "hinge", given))
    print_table(["Other shapes", *PEER_HEADER], lines)


def release(python):
    """Each side runs twice, in turn, and keeps its better time."""
    took = {sys.executable: [], python: []}
    for side in [*took] * 2:
        command = [side, "-W", "ignore", "-m", "benchmarks.probes"]
        took[side].append(json.loads(subprocess.check_output(command)))
    lines = []
    for job in took[python][0]:
        ours, theirs = (min(run[job] for run in runs) for runs in took.values())
        lines.append([job, duration(ours), duration(theirs), f"{ours / theirs:.2f}"])
    print_table(["Against the release", "this code", "release", "ratio of times"], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--release", metavar="PYTHON")
    options = parser.parse_args()
    usual = ("sets", "p_values", "one_row", "intervals", "scaling", "shapes")
    for part in options.parts or (() if options.release else usual):
        globals()[part]()
    if options.release:
        release(options.release)
