"""What the search for signs of time costs an honest table.

`python -m benchmarks.order` gives the automation on public sets whose rows stay in their published
order, and `python -m benchmarks.order speed [ROWS]` the time of a fit.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.tables import print_table
from benchmarks.timing import race
from sureset import ConformalClassifier, SuresetWarning

MOST_ROWS = 3_000
EXTRA = "ozone pendigits ringnorm robot-nav seismic semeion telco theorems credit"


def automation():
    """Each set's accepted share of held-out rows, by default and with `time=False`."""
    names, lines = [*datasets.names("binary"), *datasets.names("multiclass"), *EXTRA.split()], []
    for name in names:
        X, y = datasets.load(name)
        is_known = np.random.default_rng(0).random(len(y)) < min(0.75, MOST_ROWS / len(y))
        fit = partial(ConformalClassifier(max_error=0.05).fit, X[is_known], y[is_known])
        if (model := fit()).backtest_:  # otherwise the two fits are the same
            new = X[~is_known]
            shares = [model.decide(new, partial=True).accepted.mean()]
            lines.append([name, *shares, fit(time=False).decide(new, partial=True).accepted.mean()])
    shown = [[name, f"{usual:.1%}", f"{timeless:.1%}"] for name, usual, timeless in lines]
    print_table(["tested set", "by default", "with time=False"], shown)
    lost = sum(timeless - usual for _, usual, timeless in lines) / len(names)
    print(f"Mean loss over {len(names)} sets: {100 * lost:.2f} points")


def speed(rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(rows, 10))).add_prefix("x")
    y = 3 * X["x0"] + random.logistic(size=rows) > 0
    fit, days = ConformalClassifier(max_error=0.05).fit, random.integers(900, size=rows)
    dates = {f"date{n}": (days + random.integers(30, size=rows)).astype("M8[D]") for n in range(10)}
    pairs = {
        "shuffled, against time=False": (partial(fit, X, y), partial(fit, X, y, time=False)),
        "ten dates, against one": (
            partial(fit, X.assign(**dates), y),
            partial(fit, X.assign(date=dates["date0"]), y),
        ),
    }
    for name, (usual, plain) in pairs.items():
        seconds = race(usual=usual, plain=plain)
        print(f"{name}: {seconds['usual'] / seconds['plain']:.2f} times as long")


if __name__ == "__main__":
    warnings.simplefilter("ignore", SuresetWarning)
    if sys.argv[1:2] == ["speed"]:
        speed(int(sys.argv[2]) if sys.argv[2:] else 2_000)
    else:
        automation()
