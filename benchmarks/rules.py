"""What each of a rule's safeguards costs on the public sets, and what the cheapest rule costs.

A forest is trained on 40% of each classification set of over 2,000 rows. The other rows are split
at random, several times, into two thirds that calibrate and a third that test. The forest's
out-of-bag rows guide every rule, as in `fit`.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import sureset
from benchmarks import datasets
from benchmarks.streams import forest_rows
from benchmarks.tables import print_table
from sureset.certification.certify import kept_tuning
from sureset.certification.limits import Limits
from sureset.certification.spec import RuleSpec
from sureset.certification.standing import MixCounts, certificate_standing
from sureset.certification.tuning import attach

LEVELS = (0.01, 0.02, 0.05)
STEPS = {
    "each class alone": {"per_class": True, "simultaneous": False, "max_missed": 1},
    "small classes pooled": {"simultaneous": False, "max_missed": 1},
    "all at once": {"max_missed": 1},
    "missed rows capped": {},
}
BATCHES = (20, 100, 500, None)
REVIEW, MISSED, FALSE_ALARM = 3, 100, 5


def public_sets():
    found = [
        name for kind in ("binary", "multiclass", "extra") for name in datasets.names(kind, 2000)
    ]
    return [name for name in found if "class" in pd.read_csv(datasets.path(name), nrows=1)]


def splits(name, count):
    proba, y, *guide = forest_rows(name)
    for seed in range(count):
        known, new = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 2 // 3])
        classes = range(proba.shape[1])
        yield (
            sureset.calibrate(proba[known], y[known], classes=classes, by_class="auto"),
            proba[new],
            guide,
        )


def automated(policy, proba):
    return policy.decide(proba, partial=True).accepted.mean()


def safeguards(options):
    records = [
        {"set": name, "limit": limit}
        | {
            step: automated(sureset.certify(cal, limit, tuning=guide, **terms), new)
            for step, terms in STEPS.items()
        }
        for name in public_sets()
        for cal, new, guide in splits(name, options.splits)
        for limit in LEVELS
    ]
    shares = 100 * pd.DataFrame(records).groupby(["set", "limit"]).mean()
    by_limit = shares.groupby("limit").mean().rename(index="{:.0%}".format)
    by_limit.loc["mean"] = shares.mean()
    print_table(
        ("automated", *STEPS), [(k, *map("{:.1f}".format, row)) for k, row in by_limit.iterrows()]
    )
    cost = (shares["all at once"] - shares["missed rows capped"]).unstack()
    lines = [
        (k, *map("{:.1f}".format, row)) for k, row in cost.iterrows() if row.abs().max() >= 0.05
    ]
    print_table(("points that the cap costs", *map("{:.0%}".format, LEVELS)), lines)


def other_limits(options):
    """How far the table of limits is from what each limit's rule then automates."""
    records = []
    for name in public_sets():
        for cal, new, guide in splits(name, options.splits):
            attach(cal, kept_tuning(cal, guide))
            table = Limits._of(cal, RuleSpec())
            records += [
                (share, *table.ranges[limit], automated(sureset.certify(cal, limit), new))
                for limit, share in table.automated.items()
            ]
    shown, low, high, real = 100 * np.transpose(records)
    outside = np.maximum(low - real, real - high)
    print(
        f"Over {len(real)} limits, the estimate is off by {np.abs(shown - real).mean():.1f} points "
        f"on average. The rule is within 2 points of the likely range for "
        f"{(outside <= 2).mean():.0%} of them, and within 10 for {(outside <= 10).mean():.0%}. "
        f"Half of the ranges are at most {np.median(high - low):.0f} points wide.\n"
    )


def honest_batches(options):
    stopped = batches = 0
    for name in public_sets():
        for cal, new, _ in splits(name, 20 * options.splits):
            policy = sureset.certify(cal, 0.05)
            for rows in BATCHES * bool(policy.automated.value):
                counts = MixCounts.of(policy.decide(new[:rows], partial=True)).eligible[0]
                stopped += not certificate_standing(policy, counts).applies
                batches += 1
    print(f"{stopped:,} of {batches:,} honest batches lost decisions to their class mix.\n")


def thinned_bank(seed):
    table = pd.read_csv(datasets.path("bank")).drop(columns=["id", "date", "duration"])
    table = table.sample(frac=1, random_state=seed)
    is_yes = table.pop("class") == "yes"
    kept = ~is_yes | (is_yes.cumsum() <= (~is_yes).sum() * 3 / 97)
    order = np.random.default_rng(seed).permutation(kept.sum())
    return table[kept].iloc[order], is_yes[kept].to_numpy()[order] * 1


def mean_cost(says_yes, says_no, y):
    return np.mean(np.where(says_no, MISSED * y, np.where(says_yes, FALSE_ALARM * (1 - y), REVIEW)))


def tuned_threshold(model, X, y, new):
    """The rows under one threshold pass, and the others are reviewed. It is chosen out of fold."""
    from sklearn.model_selection import cross_val_predict

    held = cross_val_predict(model, X, y, method="predict_proba")[:, 1]
    order = np.argsort(held)
    threshold = held[order][np.cumsum(MISSED * y[order] - REVIEW).argmin()]
    return model.fit(X, y).predict_proba(new)[:, 1] <= threshold


def costs(options):
    from lightgbm import LGBMClassifier

    peers = {
        "LightGBM at its defaults": {},
        "LightGBM with small, slow trees": {
            "n_estimators": 200,
            "learning_rate": 0.03,
            "num_leaves": 8,
        },
    }
    records = []
    for seed in range(options.splits):
        X, y = thinned_bank(seed)
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        half = len(y) // 2
        known, new, truth = (X[:half], y[:half]), X[half:], y[half:]
        prices = {"review_cost": REVIEW, "miss_cost": {1: MISSED, 0: FALSE_ALARM}}
        made = sureset.ConformalClassifier(random_state=seed, **prices).fit(*known).decide(new)
        record = {"sureset": mean_cost(*(made.accepted & (made.top == k) for k in (1, 0)), truth)}
        for name, settings in peers.items():
            model = LGBMClassifier(verbose=-1, n_jobs=1, **settings)
            record[name] = mean_cost(False, tuned_threshold(model, *known, new), truth)
        records.append(
            record
            | {"reviewing everything": REVIEW, "reviewing nothing": mean_cost(False, True, truth)}
        )
    table = pd.DataFrame(records)
    gaps = table.sub(table["sureset"], axis=0)
    lines = [
        (name, f"{table[name].mean():.3f}", f"{gaps[name].mean():+.3f} ± {gaps[name].sem():.3f}")
        for name in table
    ]
    print_table(("bank, 3% positives", "cost of a row", "more than sureset"), lines)


def main():
    parts = {
        "safeguards": safeguards,
        "limits": other_limits,
        "honest": honest_batches,
        "costs": costs,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="safeguards")
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore", sureset.SuresetWarning)
    parts[options.part](options)


if __name__ == "__main__":
    main()
