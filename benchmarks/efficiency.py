"""How many rows are left without a single label, against MAPIE on the very same forest.

python -m benchmarks.efficiency [--splits 12] [--trees 300]
"""

import argparse
import warnings

import numpy as np
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin

from benchmarks import datasets
from benchmarks.tables import print_table
from sureset import ConformalClassifier, SuresetWarning, calibrate

ALPHA = 0.01
TEST_SHARE = 0.25
FLOOR = 0.01
BASELINE, DEFAULT, OOB = "MAPIE lac", "default", "oob, singletons"
TARGETS = {DEFAULT: 0.15, OOB: 0.40}
MAPIE_SETTINGS = {
    BASELINE: ("lac", None),
    "MAPIE aps": ("aps", True),
    "MAPIE aps, no last label": ("aps", False),
    "MAPIE aps, randomized": ("aps", "randomized"),
    "MAPIE raps, randomized": ("raps", "randomized"),
    "MAPIE top_k": ("top_k", None),
}
REVIEW, SIZE, COVERAGE = range(3)


class GivenProbabilities(ClassifierMixin, BaseEstimator):
    """Hands MAPIE ready-made probabilities, passed where it expects features."""

    def fit(self, X, y=None):
        self.classes_, self.n_features_in_ = np.arange(X.shape[1]), X.shape[1]
        return self

    def predict_proba(self, X):
        return np.array(X)

    def predict(self, X):
        return X.argmax(axis=1)


def mapie_masks(proba, labels, new_proba, seed):
    model = GivenProbabilities().fit(proba)
    for name, (score, last_label) in MAPIE_SETTINGS.items():
        peer = SplitConformalClassifier(model, 1 - ALPHA, score, random_state=seed)
        options = None if last_label is None else {"include_last_label": last_label}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                peer.conformalize(proba, labels)
                yield name, peer.predict_set(new_proba, options)[1][:, :, 0]
        except ValueError:  # its RAPS splits the rows again, and may find too few
            if name == BASELINE:
                raise
            yield name, None


def one_split(X, y, seed, trees):
    """Each method's share of rows without a single label, mean size and coverage."""
    order = np.random.default_rng(seed).permutation(len(y))
    new, known = np.split(order, [round(TEST_SHARE * len(y))])
    shared = {"alpha": ALPHA, "by_class": False, "trees": trees, "random_state": seed}
    default = ConformalClassifier("forest", calibration_size=0.25, **shared)
    default.fit(X.iloc[known], y[known])
    oob = ConformalClassifier(method="oob", objective="singletons", **shared)
    oob.fit(X.iloc[known], y[known])

    def with_hinge(model):
        cal, proba = model.calibration_, model.predict_proba(X.iloc[new])
        hinge = calibrate(cal.proba, cal.labels, classes=range(len(cal.classes)))
        return hinge.predict(proba, ALPHA).mask

    cal = default.calibration_
    new_proba = default.predictor_.models[0].predict(X.iloc[new])
    # Both sides are rounded alike, or MAPIE's ties between them would break.
    new_proba = new_proba.astype(np.float32).astype(np.float64)
    masks = {
        **dict(mapie_masks(cal.proba.astype(np.float64), cal.labels, new_proba, seed)),
        "hinge": with_hinge(default),
        DEFAULT: default.predict_set(X.iloc[new]).mask,
        "oob, hinge": with_hinge(oob),
        OOB: oob.predict_set(X.iloc[new]).mask,
    }
    is_true = y[new][:, None] == cal.classes
    return {name: measures(mask, is_true) for name, mask in masks.items()}


def measures(mask, is_true):
    if mask is None:
        return np.nan, np.nan, np.nan
    sizes = mask.sum(axis=1)
    return np.mean(sizes != 1), sizes.mean(), (mask & is_true).any(axis=1).mean()


def geometric_mean(values):
    return np.exp(np.nanmean(np.log(values)))


def against_baseline(results, name):
    """The figures of one method over the splits on which it ran. Arrays are sets by splits."""
    own = np.ma.masked_invalid(results[name])
    base = np.ma.array(results[BASELINE], mask=own.mask)
    means, base_means = own.mean(axis=1).filled(np.nan), base.mean(axis=1).filled(np.nan)
    by_split = own[:, :, COVERAGE].mean(axis=0)
    return (
        1 - geometric_mean((means[:, REVIEW] + FLOOR) / (base_means[:, REVIEW] + FLOOR)),
        geometric_mean(means[:, SIZE] / base_means[:, SIZE]),
        by_split.mean(),
        by_split.std(ddof=1) / np.sqrt(len(by_split)),
        own[:, :, COVERAGE].count(),
    )


def report(names, results):
    """Print the tables, and say whether the targets are met."""
    overall = {name: against_baseline(results, name) for name in results}
    print_table(
        ["Method", "Fewer rows without one label", "Size against lac", "Coverage (s.e.)", "Runs"],
        [
            (name, f"{fewer:.1%}", f"{size:.3f}", f"{coverage:.2%} ({error:.2%})", runs)
            for name, (fewer, size, coverage, error, runs) in overall.items()
        ],
    )
    means = {name: results[name].mean(axis=1) for name in (BASELINE, *TARGETS)}
    print("Rows without one label / mean size / coverage\n")
    print_table(
        ["Set", *means],
        [
            (name, *("{:.1%} / {:.3f} / {:.2%}".format(*one[at]) for one in means.values()))
            for at, name in enumerate(names)
        ],
    )
    for method in TARGETS:
        for measure, what in ((REVIEW, "more rows without one label"), (SIZE, "larger sets")):
            lost = np.array(names)[means[method][:, measure] > means[BASELINE][:, measure]]
            print(f"{method}: {what} than lac on {', '.join(lost) or 'no set'}")
    return all(
        overall[name][0] >= target and overall[name][2] >= 1 - ALPHA - 2 * overall[name][3]
        for name, target in TARGETS.items()
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=12)
    parser.add_argument("--trees", type=int, default=300)
    options = parser.parse_args()
    warnings.simplefilter("ignore", SuresetWarning)  # two sets have a class of two rows
    names, runs = datasets.names("multiclass"), []
    for name in names:
        X, y = datasets.load(name)
        runs.append([one_split(X, y, seed, options.trees) for seed in range(options.splits)])
    results = {
        method: np.array([[split[method] for split in splits] for splits in runs])
        for method in runs[0][0]
    }
    if not report(names, results):
        raise SystemExit("A target is missed.")


if __name__ == "__main__":
    main()
