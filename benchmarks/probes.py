"""This code beside an earlier release, for finding what a change has slowed.

python -m benchmarks.probes PYTHON [SOURCE]

PYTHON has that release installed, or finds it in the folder SOURCE. The timings need only NumPy
and names that every release has.
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import sureset
from benchmarks.tables import print_table
from benchmarks.timing import duration, race

try:
    from sureset.data.formats.reading import open_table
except ImportError:  # where the first two releases have it
    from sureset.tables.reading import open_table

CALIBRATION_ROWS = 10_000


def model_output(rows, classes, seed=0):
    """Softmax probabilities, and labels drawn from them."""
    random = np.random.default_rng(seed)
    proba = np.exp(3 * random.normal(size=(rows, classes)))
    proba /= proba.sum(axis=1, keepdims=True)
    labels = (random.random((rows, 1)) > proba.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return proba, labels


def own_rows(classes):
    """Calibration rows in which every class occurs, as MAPIE requires."""
    proba, labels = model_output(CALIBRATION_ROWS, classes, seed=1)
    labels[: 2 * classes] = np.arange(2 * classes) % classes
    return proba, labels


def timings():
    (proba, labels), wide = model_output(100_000, 6), model_output(100_000, 26)[0]
    cal, small = sureset.calibrate(proba, labels), sureset.calibrate(proba[:2000], labels[:2000])
    aps = sureset.calibrate(*own_rows(26), nonconformity="aps")
    errors = sureset.calibrate_regression(*proba.T[:2])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        np.savetxt(path, proba, "%.4f", ",", header="a,b,c,d,e,f", comments="")
        jobs = {
            "one row's set": partial(cal.predict, proba[:1]),
            "hinge sets": partial(cal.predict, proba),
            "APS sets, 26 classes": partial(aps.predict, wide),
            "p-values": partial(cal.p_values, proba),
            "calibrate": lambda: sureset.calibrate(proba, labels).predict(proba[0]),
            "singleton_error": partial(sureset.singleton_error, cal),
            "certify": partial(sureset.certify, cal, 0.05),
            "certify, 2,000 rows": partial(sureset.certify, small, 0.05),
            "predict and evaluate": lambda: sureset.evaluate(cal.predict(proba), labels),
            "Monitor.update": lambda: sureset.Monitor(small).update(proba, labels),
            "split intervals": partial(errors.predict, proba[:, 0].copy()),
            "reading a CSV file": lambda: open_table(path).read(),
        }
        return race(3, **jobs)


def beside(python, source=""):
    """Each side runs twice, in turn, and keeps its better time."""
    sides = (sys.executable, os.environ), (python, os.environ | {"PYTHONPATH": source})
    runs = [
        json.loads(subprocess.check_output([side, "-W", "ignore", "-m", __spec__.name], env=own))
        for side, own in sides * 2
    ]
    lines = []
    for job in runs[0]:
        ours, theirs = (min(run[job] for run in runs[side::2]) for side in (0, 1))
        lines.append([job, duration(ours), duration(theirs), f"{ours / theirs:.2f}"])
    print_table(["100,000 rows by 6", "This code", "The release", "Ratio of times"], lines)


if __name__ == "__main__":
    beside(*sys.argv[1:]) if sys.argv[1:] else print(json.dumps(timings()))
