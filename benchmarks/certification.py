"""The share of rows that certified rules give up against an oracle: sureset and MAPIE.

Half of each set trains the built-in forest. The other half is split at random, several times,
into calibration and test rows. Every method gives each class its own threshold on the top
probability, at 90% assurance. The oracle picks those thresholds knowing the test labels.
"""

import argparse
import warnings

import joblib
import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table
from sureset.certification.certify import certify
from sureset.certification.thresholds import Cuts, fewest_rows
from sureset.models.forest.training import train_forest

LEVELS = (0.01, 0.02, 0.05)
ASSURANCE = 0.9
ALIKE = {"per_class": True, "simultaneous": False, "max_missed": 1}  # the promise that MAPIE makes
DEFAULT_GRID = np.linspace(0, 0.99, 100)
# Holm's correction grows with the number of thresholds, so it also gets a short list.
SHORT_GRID = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99])
PEERS = {
    "MAPIE": ("bonferroni_holm", DEFAULT_GRID),
    "MAPIE short grid": ("bonferroni_holm", SHORT_GRID),
    "MAPIE split": ("split_fixed_sequence", DEFAULT_GRID),
}
METHODS = ("sureset", "sureset guided", *PEERS)


def forest_rows(name, seed):
    """(proba, y) for the training rows, out of bag, and for the held-out rows."""
    X, target = datasets.load(name)
    classes, y = np.unique(target, return_inverse=True)
    train, held = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
    grown = train_forest(X.iloc[train], y[train], classes=len(classes), seed=seed, out_of_bag=True)
    return (grown.out_of_bag, y[train]), (grown.forest.predict(X.iloc[held]), y[held])


def halves(held, seed, splits):
    proba, y = held
    for split in range(splits):
        order = np.random.default_rng([seed, split]).permutation(len(y))
        yield [(proba[rows], y[rows]) for rows in np.array_split(order, 2)]


def given(label, proba, y):
    """The confidence of the rows whose top label this is, and whether each is right."""
    rows = proba.argmax(axis=1) == label
    return proba[rows, label], y[rows] == label


def mapie_thresholds(guide, calibrations, max_error, fwer_method, grid):
    """One controller for each class, and of its valid thresholds the one that abstains least."""
    thresholds = np.full((len(calibrations), guide[0].shape[1]), np.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for label in range(thresholds.shape[1]):
            controller = BinaryClassificationController(
                lambda confidence: np.column_stack([1 - confidence, confidence]),
                "precision",
                1 - max_error,
                confidence_level=ASSURANCE,
                list_predict_params=grid,
                fwer_method=fwer_method,
            )
            if fwer_method == "split_fixed_sequence":
                controller.learn_fixed_sequence_order(*given(label, *guide), binary=True)
            for split, calibration in enumerate(calibrations):
                valid = controller.calibrate(*given(label, *calibration)).valid_predict_params
                thresholds[split, label] = min(valid, default=np.inf)
    return thresholds


def oracle_rows(test, label, max_error):
    confidence, right = given(label, *test)
    cuts = Cuts.of(confidence, ~right)
    return cuts.rows[cuts.wrong <= max_error * cuts.rows].max(initial=0)


def measure(name, seed, splits, remember):
    guide, held = remember(forest_rows)(name, seed)
    pairs, classes = list(halves(held, seed, splits)), range(guide[0].shape[1])
    for max_error in LEVELS:
        peers = {
            peer: remember(mapie_thresholds)(guide, [pair[0] for pair in pairs], max_error, *setup)
            for peer, setup in PEERS.items()
        }
        for split, (calibration, test) in enumerate(pairs):
            with warnings.catch_warnings():  # the forest is never wrong on mushroom
                warnings.filterwarnings("ignore", "The most probable label is right")
                cal = sureset.calibrate(*calibration, classes=classes)
            proba, top = test[0], test[0].argmax(axis=1)
            accepted = {
                peer: proba.max(axis=1) >= found[split, top] for peer, found in peers.items()
            }
            for method, tuning in (("sureset", None), ("sureset guided", guide)):
                policy = certify(cal, max_error, assurance=ASSURANCE, tuning=tuning, **ALIKE)
                accepted[method] = policy.decide(proba, partial=True).accepted
            best = np.array([oracle_rows(test, label, max_error) for label in classes]) / len(top)
            is_scarce = policy.counts.predicted[: len(classes)] < fewest_rows(
                max_error, 1 - ASSURANCE
            )
            yield {
                "set": name,
                "max_error": max_error,
                "oracle accepts": best.sum(),
                "too few rows": best[is_scarce].sum(),
                **{method: best.sum() - accepted[method].mean() for method in METHODS},
            }


def report(results):
    def points(table, title):
        rows = [(key, *(f"{100 * share:.1f}" for share in row)) for key, row in table.iterrows()]
        print_table((title, *table.columns), rows)

    shares = results.drop(columns=["set", "max_error"])
    by_level = shares.groupby(results["max_error"].map("{:.0%}".format)).mean()
    by_level.loc["mean"] = mean = shares.mean()
    print("Points of all test rows given up against the oracle. 'too few rows' is the part in")
    print("classes where even an error-free calibration would pass no exact test.\n")
    points(by_level, "max_error")
    points(shares.groupby(results["set"]).mean(), "set")
    scarce = mean["too few rows"]
    ratios = [
        (
            f"{ours} / {peer}",
            f"{mean[ours] / mean[peer]:.2f}",
            f"{(mean[ours] - scarce) / (mean[peer] - scarce):.2f}",
        )
        for peer in PEERS
        for ours in METHODS[:2]
    ]
    print_table(("ratio", "all classes", "classes with enough rows"), ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one forest each")
    parser.add_argument("--splits", type=int, default=8, help="calibration sets for each forest")
    parser.add_argument("--cache", help="a folder that keeps the forests' and MAPIE's results")
    options = parser.parse_args()
    remember = joblib.Memory(options.cache, verbose=0).cache
    names = [name for kind in ("binary", "multiclass") for name in datasets.names(kind, 3000)]
    runs = (
        measure(name, seed, options.splits, remember) for seed in options.seeds for name in names
    )
    report(pd.DataFrame([record for run in runs for record in run]))


if __name__ == "__main__":
    main()
