"""How many rows are left for review: sureset, and LightGBM with MAPIE.

Both get the same labelled rows (at most 6,000) and the same test rows. Ratios are geometric means
over sets, limits and splits, with 0.01 added to each share. The blend was shaped on every other
set in alphabetical order, so the rest are reported apart.
"""

import argparse
import warnings
from unittest import mock

import joblib
import numpy as np
import pandas as pd

import sureset
from benchmarks import automation_peers as peers
from benchmarks import datasets
from benchmarks.tables import print_table
from sureset.models.blend import training as blend_training

PROMISES = {
    "defaults": {},
    "same promise": {"per_class": True, "simultaneous": False, "max_missed": 1},
}
LIMITS = (0.02, 0.05)
CALIBRATION_SHARES = (0.25, 0.5)


def classification_sets():
    folders = ("binary", "multiclass", "extra", "dated")
    names = [name for folder in folders for name in datasets.names(folder, 2_000)]
    return sorted(name for name in names if name not in ("ames", "pm25"))


def training_once():
    """The blend doesn't depend on the promise, so fits that train on the same rows share one."""
    train, known = blend_training.train_blend, {}

    def shared(X, target, training):
        key = training.rows.tobytes(), training.seed
        if key not in known:
            known[key] = train(X, target, training)
        return known[key]

    return mock.patch.object(blend_training, "train_blend", shared)


def our_rules(name, seed):
    (X, y), (new, truth) = peers.split_of(name, seed)
    found = {}
    with training_once():
        for promise, options in PROMISES.items():
            for limit in LIMITS:
                clf = sureset.ConformalClassifier(max_error=limit, random_state=seed, **options)
                made = clf.fit(X, y).decide(new, allow_drift=True)
                found[promise, limit] = peers.outcome(made.accepted, made.top != truth)
    return found


def their_rules(name, seed):
    return {
        (f"LightGBM, {share:.0%} calibrating, {procedure}", limit): outcome
        for share in CALIBRATION_SHARES
        for (procedure, limit), outcome in peers.mapie_rules(
            *peers.boosted_probabilities(name, seed, share)
        ).items()
        if limit in LIMITS
    }


def report(records, shaping):
    logs = np.log(records["review"] + 0.01).groupby([records["set"], records["contender"]])
    logs = logs.mean().unstack()
    best = logs.filter(like="LightGBM").mean().idxmin()
    contenders = [*PROMISES, best]
    shares = records.pivot_table("review", "set", "contender")[contenders]
    print("The share of rows left for review. LightGBM has its best settings over all sets.\n")
    print_table(
        ("set", *contenders), [(k, *map("{:.1%}".format, row)) for k, row in shares.iterrows()]
    )
    means = records.groupby(["contender", "limit"])[["review", "wrong"]].mean()
    lines = [
        (contender, f"{limit:.0%}", f"{review:.1%}", f"{wrong / (1 - review):.2%}")
        for contender in contenders
        for limit, (review, wrong) in means.loc[contender].iterrows()
    ]
    print_table(("contender", "limit", "mean share for review", "wrong among accepted"), lines)
    gaps, is_shaping = logs["same promise"] - logs[best], logs.index.isin(shaping)
    ratios = (f"{np.exp(part.mean()):.2f}" for part in (gaps, gaps[is_shaping], gaps[~is_shaping]))
    lost = ", ".join(f"{name} ({np.exp(gap):.2f})" for name, gap in gaps[gaps > 0.005].items())
    header = ("ratio at the same promise", "shaping half", "other half", "where we lose")
    print_table(header, [(*ratios, lost)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", help="only these data sets")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="one split each")
    parser.add_argument("--cache", help="a folder that keeps each contender's results")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    remember, names = joblib.Memory(options.cache, verbose=0).cache, classification_sets()
    records = [
        {"set": name, "contender": contender, "limit": limit, **outcome}
        for seed in options.seeds
        for name in options.sets or names
        for work in (our_rules, their_rules)
        for (contender, limit), outcome in remember(work)(name, seed).items()
    ]
    report(pd.DataFrame(records), names[::2])


if __name__ == "__main__":
    main()
