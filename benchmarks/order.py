"""What the search for signs of time costs an honest table.

`python -m benchmarks.order` gives the automation on public sets whose rows stay in their published
order.
"""

import warnings
from functools import partial

import numpy as np

from benchmarks import datasets
from benchmarks.tables import print_table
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


if __name__ == "__main__":
    warnings.simplefilter("ignore", SuresetWarning)
    automation()
