"""How often a row's three largest parts are those of exact Shapley values.

python -m benchmarks.shapley [TABLE:MODEL ...]

tic-tac-toe and breast-cancer had no part in choosing when a row gets more rounds.
"""

import math
import sys
import warnings

import numpy as np
import pandas as pd

import sureset
from benchmarks import datasets

_FOR_BOTH = ("diabetes", "nursery", "liver-disorders", "autompg")
_LATER = ("breast-w", "tic-tac-toe", "breast-cancer")
CASES = (
    *(f"{name}:auto" for name in (*_FOR_BOTH, "abalone", "kin8nm", "cal-housing")),
    *(f"{name}:forest" for name in _FOR_BOTH),
    *(f"{name}:{kind}" for name in _LATER for kind in ("auto", "forest")),
)
_ROWS, _EXPLAINED = 1_600, 150


def exact(predictor, X):
    """From every subset of the columns, against every background row."""
    explainer, rows = predictor.explainer, predictor.parsed(X)
    width, background, every = rows.width, explainer._background, np.arange(2**rows.width)
    subsets = (every[:, None] >> np.arange(width) & 1) > 0
    own, starts, subset = np.indices((len(rows), len(background), len(every))).reshape(3, -1)
    mixed = explainer._mixer(rows, rows, background).mixed(own, starts, subsets[subset])
    answers = explainer._output(rows).argmax(axis=1)[own, None]
    values = explainer._values(explainer._output(mixed), answers)
    worth = values.reshape(len(rows), len(background), -1).mean(axis=1)
    weights = [1 / (width * math.comb(width - 1, min(n, width - 1))) for n in subsets.sum(axis=1)]
    return np.transpose([(worth[:, every | 1 << at] - worth) @ weights for at in range(width)])


def agreement(name, kind):
    table = pd.read_csv(datasets.path(name)).sample(frac=1, random_state=0)[:_ROWS]
    X, y, is_number = table.iloc[:, :-1], table.iloc[:, -1], table.columns[-1] == "target"
    make = sureset.ConformalRegressor if is_number else sureset.ConformalClassifier
    model = make(kind, random_state=0, **({"trees": 50} if kind == "forest" else {}))
    predictor, new = model.fit(X[_EXPLAINED:], y[_EXPLAINED:]).predictor_, X[:_EXPLAINED]
    found = model.explain(new)[list(predictor.guard.schema.names)].to_numpy(), exact(predictor, new)
    ours, theirs = (np.sort(np.argsort(-abs(parts), kind="stable")[:, :3]) for parts in found)
    return (ours == theirs).all(axis=1).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in sys.argv[1:] or CASES:
        print(f"{case}: {agreement(*case.split(':')):.0%}", flush=True)
