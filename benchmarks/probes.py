"""Timings that need only NumPy and sureset, so that any release can run them.

python -m benchmarks.probes prints them as JSON, for `benchmarks.speed --release`.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import sureset
from benchmarks.timing import race

try:
    from sureset.data.formats.reading import open_table
except ImportError:  # where release 0.2.0 has it
    from sureset.tables.reading import open_table

CALIBRATION_ROWS = 10_000


def model_output(rows, classes, sharpness=3.0, seed=0):
    """Softmax probabilities, and labels drawn from them."""
    random = np.random.default_rng(seed)
    proba = np.exp(random.normal(size=(rows, classes)) * sharpness)
    proba /= proba.sum(axis=1, keepdims=True)
    labels = (random.random((rows, 1)) > proba.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return proba, labels


def own_rows(classes, **options):
    """Calibration rows in which every class occurs, as MAPIE requires."""
    proba, labels = model_output(max(CALIBRATION_ROWS, 2 * classes), classes, seed=1, **options)
    labels[: 2 * classes] = np.arange(2 * classes) % classes
    return proba, labels


def timings():
    took = {}
    for rows, classes, kind in ((1_000_000, 6, float), (10_000, 1_000, float), (500_000, 10, "f4")):
        own, new = own_rows(classes), model_output(rows, classes)[0].astype(kind)
        shape = f"{rows:,} x {classes:,}, {new.dtype}"
        cals = {s: sureset.calibrate(*own, nonconformity=s) for s in ("hinge", "hcs", "aps")}
        jobs = {f"{name} sets, {shape}": partial(cal.predict, new) for name, cal in cals.items()}
        took |= race(0.9, **jobs, **{f"p-values, {shape}": partial(cals["hinge"].p_values, new)})
    proba, labels = model_output(100_000, 6)
    cal, errors = sureset.calibrate(proba, labels), sureset.calibrate_regression(*proba.T[:2])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        np.savetxt(path, proba, "%.4f", ",", header="a,b,c,d,e,f", comments="")
        jobs = {
            "one row's set": partial(cal.predict, proba[:1]),
            "calibrate": lambda: sureset.calibrate(proba, labels).predict(proba[0]),
            "singleton_error": partial(sureset.singleton_error, cal),
            "certify": partial(sureset.certify, cal, 0.05),
            "predict and evaluate": lambda: sureset.evaluate(cal.predict(proba), labels),
            "intervals": partial(errors.predict, proba[:, 0].copy()),
            "reading a CSV file": lambda: open_table(path).read(),
        }
        return took | race(2, **jobs)


if __name__ == "__main__":
    print(json.dumps(timings()))
