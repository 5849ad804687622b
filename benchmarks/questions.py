"""Calibrated probabilities and weights: speed beside the peers, and what they achieve.

python -m benchmarks.questions [speed] [probabilities] [airfoil] [--trials 200]

`speed` needs the venn-abers and puncc packages.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table
from benchmarks.timing import duration, race, times

NEW_ROWS = 10_000
# The other multi-class sets, and Banking77, chose how several classes' bounds are merged.
UNSEEN_SETS = ("segment", "splice", "nursery", "hypothyroid")


def venn_abers_race(rows: int, classes: int, with_peer: bool) -> dict[str, float]:
    from venn_abers.venn_abers import predict_proba_prefitted_va

    random = np.random.default_rng(0)
    proba = special.softmax(2 * random.normal(size=(rows + NEW_ROWS, classes)), axis=1)
    labels = (random.random((rows, 1)) > proba[:rows].cumsum(axis=1)[:, :-1]).sum(axis=1)
    known, new = proba[:rows], proba[rows:]
    # One pair for two classes, and one fit for each of more: its quickest way in either case.
    kind = "one_vs_one" if classes == 2 else "one_vs_rest"
    return race(
        ours=lambda: sureset.calibrate_probabilities(sureset.calibrate(known, labels)).predict(new),
        peer=(lambda: predict_proba_prefitted_va(known, labels, new, va_tpe=kind))
        if with_peer
        else None,
    )


def weighted_race(rows: int, new_rows: int, with_peer: bool) -> dict[str, float]:
    """puncc takes one list of weights to a call, so each new row's own weight needs a call."""
    from deel.puncc.api import nonconformity_scores, prediction_sets
    from deel.puncc.api.calibration import BaseCalibrator

    random = np.random.default_rng(0)
    y, weights = random.normal(size=rows), random.lognormal(size=rows)
    new, new_weights = random.normal(size=new_rows), random.lognormal(size=new_rows)

    def ours():
        cal = sureset.calibrate_regression(np.zeros(rows), y, weights=weights)
        return cal.predict(new, weights=new_weights).high

    def peer():
        cal = BaseCalibrator(
            nonconf_score_func=nonconformity_scores.absolute_difference,
            pred_set_func=prediction_sets.constant_interval,
        )
        cal.fit(y_true=y, y_pred=np.zeros(rows))
        shares = (np.append(weights, own) / (weights.sum() + own) for own in new_weights)
        calls = zip(new[:, None], shares, strict=True)
        return np.ravel([cal.calibrate(alpha=0.1, y_pred=at, weights=w)[1] for at, w in calls])

    if with_peer:
        np.testing.assert_allclose(ours(), peer())
    return race(ours=ours, peer=peer if with_peer else None)


def speed() -> None:
    """Calibration and prediction together. The largest sizes show only how our time grows."""

    def cells(found):
        peer = found.get("peer")
        return duration(found["ours"]), duration(peer), times(peer / found["ours"]) if peer else "-"

    sizes = [(1_000, 2), (10_000, 2), (100_000, 2), (1_000_000, 2), (10_000, 10)]
    print_table(
        ("calibration rows", "classes", "sureset", "venn-abers", "ratio"),
        [(f"{n:,}", k, *cells(venn_abers_race(n, k, n <= 100_000))) for n, k in sizes],
    )
    sizes = [(1_000, 1_000), (10_000, 1_000), (100_000, 100_000), (1_000_000, 1_000_000)]
    print_table(
        ("calibration rows", "new rows", "sureset", "puncc", "ratio"),
        [(f"{n:,}", f"{m:,}", *cells(weighted_race(n, m, m <= 1_000))) for n, m in sizes],
    )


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
    parser.add_argument("parts", nargs="*", default=["speed"])
    parser.add_argument("--trials", type=int, default=200, help="for airfoil")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # venn-abers takes minima of nothing
    parts = {"speed": speed, "probabilities": probabilities}
    for name in options.parts:
        (parts | {"airfoil": lambda: airfoil(options.trials)})[name]()


if __name__ == "__main__":
    main()
