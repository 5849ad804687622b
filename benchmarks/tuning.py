"""The sweep against the Gaussian-process search: CPU time, and set size on held-out rows.

python -m benchmarks.tuning [--splits 2] [--trees 100]

The search is timed at its cheapest for 50 evaluations: one split of the tuning rows, not five.
"""

import argparse
import time

import numpy as np

from benchmarks import datasets
from benchmarks.tables import print_table
from sureset._base.probabilities import checked
from sureset.conformal.calibrate import calibrate
from sureset.conformal.tuning import bayes
from sureset.conformal.tuning.tune import tune
from sureset.models.forest.training import train_forest

ALPHA = 0.01
SEARCH = "50 evaluations"
REDRAWS = 50


def fifty_evaluations(proba, labels, seed):
    trial = bayes.split_trial(checked(proba), labels, ALPHA, False, np.random.default_rng(seed))
    loss = bayes.penalised_loss(trial, "size")
    search = bayes.minimise(loss, seed=seed, patience=bayes.MOST_EVALUATIONS)
    return bayes.hcs_with(np.array(search.weights))


def sweep(family):
    def choose(proba, labels, seed):
        classes = range(proba.shape[1])
        options = {"alpha": ALPHA, "classes": classes, "family": family, "seed": seed}
        return tune(proba, labels, **options).nonconformity

    return choose


METHODS = {SEARCH: fifty_evaluations, "sweep, hcs": sweep("hcs"), "sweep, auto": sweep("auto")}


def held_out(score, proba, labels, seed):
    """Mean size and coverage, over many halvings of the rows into calibration and test."""
    random, found = np.random.default_rng(seed), []
    for _ in range(REDRAWS):
        known, new = np.array_split(random.permutation(len(labels)), 2)
        classes = range(proba.shape[1])
        cal = calibrate(proba[known], labels[known], classes=classes, nonconformity=score)
        sets = cal.predict(proba[new], ALPHA)
        found.append((sets.sizes.mean(), sets.mask[np.arange(len(new)), labels[new]].mean()))
    return np.mean(found, axis=0)


def one_split(X, labels, seed, trees):
    """Seconds, size and coverage for each method."""
    training, rest = np.array_split(np.random.default_rng(seed).permutation(len(labels)), 2)
    options = {"classes": int(labels.max()) + 1, "trees": trees, "seed": seed, "out_of_bag": True}
    trained = train_forest(X.iloc[training], labels[training], **options)
    proba = trained.forest.predict(X.iloc[rest])
    for choose in METHODS.values():
        start = time.process_time()
        score = choose(trained.out_of_bag, labels[training], seed)
        yield time.process_time() - start, *held_out(score, proba, labels[rest], seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--trees", type=int, default=100)
    options = parser.parse_args()
    random = np.random.default_rng(0)
    for choose in METHODS.values():  # imports and compilation are not timed
        choose(random.dirichlet(np.ones(3), 400), random.integers(3, size=400), 0)

    names, runs = datasets.names("multiclass"), []
    for name in names:
        X, y = datasets.load(name)
        labels = np.unique(y, return_inverse=True)[1]
        runs.append(
            [[*one_split(X, labels, seed, options.trees)] for seed in range(options.splits)]
        )
    seconds, sizes, coverage = np.mean(runs, axis=1).transpose(2, 0, 1)
    print("CPU seconds / mean size\n")
    print_table(
        ["Set", *METHODS],
        [
            (name, *map("{:.3f} / {:.4f}".format, seconds[at], sizes[at]))
            for at, name in enumerate(names)
        ],
    )
    speed, growth = seconds[:, :1] / seconds, np.exp(np.log(sizes / sizes[:, :1]).mean(axis=0))
    print_table(
        ["Method", "Least speed-up on any set", "Size against the search", "Coverage"],
        [
            (
                name,
                f"{speed[:, at].min():.0f}",
                f"{growth[at]:.4f}",
                f"{coverage[:, at].mean():.2%}",
            )
            for at, name in enumerate(METHODS)
        ],
    )


if __name__ == "__main__":
    main()
