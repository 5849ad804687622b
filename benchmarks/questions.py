"""What calibrated probabilities and weights achieve.

python -m benchmarks.questions [probabilities] [airfoil] [--trials 200]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table

# The other multi-class sets, and Banking77, chose how several classes' bounds are merged.
UNSEEN_SETS = ("segment", "splice", "nursery", "hypothyroid")


def probabilities() -> None:
    """ECE and log loss on a third of each set. The other thirds train a forest and calibrate."""
    from venn_abers.venn_abers import predict_proba_prefitted_va

    rows = []
    for name in ("spambase", "kr-vs-kp", *UNSEEN_SETS, "optdigits", "letter"):
        X, y = datasets.load(name)
        X, y = pd.get_dummies(X).to_numpy(float), np.unique(y, return_inverse=True)[1]
        common = np.flatnonzero(np.bincount(y)[y] >= 20)  # the peer needs every class to calibrate
        X, y = X[common], np.unique(y[common], return_inverse=True)[1]
        train, known, test = np.array_split(np.random.default_rng(0).permutation(len(y))[:6000], 3)
        forest = RandomForestClassifier(100, random_state=0).fit(X[train], y[train])
        proba = np.clip(forest.predict(X), 1e-6, 1)  # the peer divides by sums of two
        ours = sureset.calibrate_probabilities(sureset.calibrate(proba[known], y[known]))
        found = [proba[test], ours.predict(proba[test]).proba] + [
            predict_proba_prefitted_va(proba[known], y[known], proba[test], va_tpe=kind)[0]
            for kind in ("one_vs_rest", "one_vs_one")
        ]
        figures = [
            f"{sureset.scores.expected_calibration_error(one, y[test]):.3f} / "
            f"{-np.log(one[np.arange(len(test)), y[test]]).mean():.3f}"
            for one in found
        ]
        rows.append((name, proba.shape[1], *figures))
    header = ("set", "classes", "forest", "sureset", "venn-abers, one against the rest", "in pairs")
    print_table(header, rows)


def airfoil_trial(X, y, random, estimate: bool) -> dict[str, tuple[float, float]]:
    """Coverage and median width in one trial of Tibshirani et al., at alpha 0.1.

    A quarter of the rows fit a linear model, a quarter calibrate, and half are tested. The shifted
    rows are drawn from that half with odds exp(x5 - x1), where x1 and x5 are logarithms.
    """
    train, known, test = np.split(random.permutation(len(y)), [len(y) // 4, len(y) // 2])
    tilt = np.exp(X[:, 4] - X[:, 0])
    shifted = random.choice(test, len(test) // 4, p=tilt[test] / tilt[test].sum())
    predictions = LinearRegression().fit(X[train], y[train]).predict(X)

    def run(rows, for_cal=None, for_new=None):
        cal = sureset.calibrate_regression(predictions[known], y[known], weights=for_cal)
        intervals = cal.predict(predictions[rows], weights=for_new)
        return intervals.contains(y[rows]).mean(), np.median(intervals.width)

    found = {
        "no shift": run(test),
        "shift, no weights": run(shifted),
        "shift, true weights": run(shifted, tilt[known], tilt[shifted]),
    }
    if estimate:
        for name, rows in (("shift", shifted), ("no shift", test)):
            found[f"{name}, estimated weights"] = run(
                rows, *sureset.shift_weights(X[known], X[rows])
            )
    return found


def airfoil_trials(trials: int, estimate: bool = True) -> dict[str, np.ndarray]:
    X, y = datasets.load("airfoil")
    X, random = X.to_numpy(float, copy=True), np.random.default_rng(0)
    X[:, [0, 4]] = np.log(X[:, [0, 4]])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sureset.SuresetWarning)
        found = [airfoil_trial(X, y, random, estimate) for _ in range(trials)]
    return {name: np.array([one[name] for one in found]) for name in found[0]}


def airfoil(trials: int) -> None:
    rows = [
        (
            name,
            f"{own[:, 0].mean():.1%}",
            f"{own[:, 0].std(ddof=1) / trials**0.5:.1%}",
            f"{np.median(own[:, 1]):.1f}",
        )
        for name, own in airfoil_trials(trials).items()
    ]
    print_table(("rows and weights", "coverage", "standard error", "median width"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["probabilities"])
    parser.add_argument("--trials", type=int, default=200, help="for airfoil")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # venn-abers takes minima of nothing
    parts = {"probabilities": probabilities, "airfoil": lambda: airfoil(options.trials)}
    for name in options.parts:
        parts[name]()


if __name__ == "__main__":
    main()
