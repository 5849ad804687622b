"""Rows for the class-mix and monitoring benchmarks and tests: simulated, and from forests."""

import os
from pathlib import Path

import numpy as np

from benchmarks import datasets
from sureset.models.forest.training import train_forest


def simulated(rng, rows, mix, *, skill=2.0, votes=None):
    """Probabilities and labels. Only the mix sets the labels' shares; `votes` makes heavy ties."""
    y = rng.choice(len(mix), rows, p=mix)
    logits = rng.standard_normal((rows, len(mix)), np.float32)
    logits[np.arange(rows), y] += skill
    proba = np.exp(2 * logits)
    proba /= proba.sum(axis=1, keepdims=True)
    if votes:
        proba = np.diff(np.rint(proba.cumsum(axis=1) * votes), prepend=0) / votes
    return proba, y


def large_sets():
    return datasets.names("binary", 3000) + datasets.names("multiclass", 3000)


def forest_rows(name):
    """A forest's probabilities and the labels: for 60% held out, then out of bag for the rest.

    They are kept in the folder SURESET_CACHE, if that is set.
    """
    cache = os.environ.get("SURESET_CACHE")
    kept = Path(cache, f"{name}-rows.npz") if cache else None
    if kept and kept.exists():
        with np.load(kept) as arrays:
            return tuple(arrays.values())
    X, y = datasets.load(name)
    classes, y = np.unique(y, return_inverse=True)
    train, rest = np.split(np.random.default_rng(0).permutation(len(y)), [int(0.4 * len(y))])
    trained = train_forest(X.iloc[train], y[train], classes=len(classes), out_of_bag=True)
    rows = trained.forest.predict(X.iloc[rest]), y[rest], trained.out_of_bag, y[train]
    if kept:
        np.savez(kept, *rows)
    return rows
