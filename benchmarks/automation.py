"""How many rows are left for review: sureset, its release 0.1.0, and boosting with MAPIE.

Every contender gets the same labelled rows (at most 6,000) and the same test rows. Shares are
compared by geometric means over sets, limits and splits, with 0.01 added to each share. The
method was shaped on every other set in alphabetical order, so the rest are reported apart.
"""

import argparse
import json
import pickle
import subprocess
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import sureset
from benchmarks import automation_peers as peers
from benchmarks import datasets
from benchmarks.tables import print_table
from sureset.models.blend import training as blend_training

SAME_PROMISE = {"per_class": True, "simultaneous": False, "max_missed": 1}
REGRESSION = ("abalone", "ames", "autompg", "cal-housing", "kin8nm")
BOOSTERS = (("LightGBM", 0.25), ("LightGBM", 0.5), ("CatBoost", 0.25), ("CatBoost", 0.5))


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
        for promise, options in (("same promise", SAME_PROMISE), ("defaults", {})):
            for limit in peers.LIMITS if name != "banking77" else (0.05,) * (not options):
                clf = sureset.ConformalClassifier(max_error=limit, random_state=seed, **options)
                accepted = clf.fit(X, y).decide(new, allow_drift=True).accepted
                found[promise, limit] = peers.outcome(accepted, clf.predict(new) != truth)
    return found


def our_sets(name, seed):
    (X, y), (new, truth) = peers.split_of(name, seed)
    found = {}
    tuned = {"by_class": False, "objective": "singletons"}
    with training_once():
        for promise, options in (("same promise", tuned), ("defaults", {})):
            clf = sureset.ConformalClassifier(alpha=0.01, random_state=seed, **options).fit(X, y)
            sets = clf.predict_set(new)
            covered = (sets.mask & (clf.classes_ == truth[:, None])).any(axis=1)
            found[promise] = {"unsure": (sets.sizes != 1).mean(), "coverage": covered.mean()}
    return found


def our_intervals(name, seed):
    (X, y), (new, truth) = peers.split_of(name, seed)
    intervals = sureset.ConformalRegressor(random_state=seed).fit(X, y).predict_interval(new)
    return peers.interval_outcome(intervals.low, intervals.high, truth)


class Runs:
    """Each contender's results, kept in a folder if there is one."""

    def __init__(self, options):
        self.options = options

    def kept(self, key, work):
        if self.options.cache is None:
            return work()
        path = Path(self.options.cache) / f"{'-'.join(map(str, key))}.pickle"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(pickle.dumps(work()))
        return pickle.loads(path.read_bytes())

    def ours(self, work, name, seed):
        return self.kept(("sureset", work.__name__, name, seed), partial(work, name, seed))

    def release(self, job, name, seed):
        def work():
            command = [self.options.release, "-m", peers.__name__, job, name, str(seed)]
            return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

        return self.kept(("release", job, name, seed), work)

    def boosted(self, library, share, name, seed):
        def work():
            return peers.mapie_rules(*peers.boosted_probabilities(library, name, seed, share))

        return self.kept(("MAPIE", library, name, seed, share), work)

    def each(self, names):
        chosen = [name for name in names if name in (self.options.sets or names)]
        return [(name, seed) for seed in range(self.options.splits) for name in chosen]


def by_set(records, value):
    """The geometric mean of each contender's shares on each set, with 0.01 added to each."""
    table = pd.DataFrame(records)
    logs = np.log(table[value] + 0.01).groupby([table["set"], table["contender"]], sort=False)
    return np.exp(logs.mean().unstack(sort=False))


def print_ratios(table, pairs, shaping):
    is_shaping = table.index.isin(shaping)
    rows = []
    for ours, theirs in pairs:
        ratios = table[ours] / table[theirs]
        parts = (ratios, ratios[is_shaping], ratios[~is_shaping])
        lost = ", ".join(f"{name} ({ratio:.2f})" for name, ratio in ratios[ratios > 1.005].items())
        rows.append((ours, theirs, *(f"{np.exp(np.log(part).mean()):.2f}" for part in parts), lost))
    print_table(("sureset", "against", "all", "shaping half", "other half", "where we lose"), rows)


def print_shares(table):
    rows = [(name, *(f"{share - 0.01:.3f}" for share in row)) for name, row in table.iterrows()]
    print_table(("set", *table.columns), rows)


def rules(runs):
    names, records = classification_sets(), []
    for name, seed in runs.each(names):
        found = dict(runs.ours(our_rules, name, seed))
        for limit, outcome in runs.release("rules", name, seed).items():
            found["0.1.0", float(limit)] = outcome
        for library, share in BOOSTERS:
            for (method, limit), outcome in runs.boosted(library, share, name, seed).items():
                found[f"{library}, {share:.0%} calibrating, {method}", limit] = outcome
        records += [
            {"set": name, "contender": contender, "limit": limit, **outcome}
            for (contender, limit), outcome in found.items()
        ]
    table = by_set(records, "review")
    best = [np.log(table.filter(like=name)).mean().idxmin() for name in ("LightGBM", "CatBoost")]
    print("Rows left for review. Each library has the settings that did best over all sets.\n")
    print_shares(table[["same promise", "defaults", "0.1.0", *best]])
    pairs = [("same promise", "0.1.0"), ("defaults", "0.1.0")]
    print_ratios(table, pairs + [("same promise", peer) for peer in best], names[::2])
    means = pd.DataFrame(records).groupby(["contender", "limit"])[["review", "wrong"]].mean()
    rows = [
        (contender, f"{limit:.0%}", f"{review:.3f}", f"{wrong / (1 - review):.2%}")
        for contender in ("same promise", "defaults", "0.1.0", *best)
        for limit, (review, wrong) in means.loc[contender].iterrows()
    ]
    print_table(("contender", "limit", "mean share for review", "wrong among accepted"), rows)


def sets(runs):
    names, records = classification_sets(), []
    for name, seed in runs.each(names):
        peer = runs.kept(("LAC", name, seed), partial(peers.mapie_sets, name, seed))
        found = {**runs.ours(our_sets, name, seed), "forest with LAC": peer}
        records += [{"set": name, "contender": key, **outcome} for key, outcome in found.items()]
    table = by_set(records, "unsure")
    print("Rows without a single label at 99% coverage. The defaults also cover each class.\n")
    print_shares(table)
    print_ratios(table, [(ours, "forest with LAC") for ours in table.columns[:2]], names[::2])
    coverage = pd.DataFrame(records).groupby("contender")["coverage"].mean()
    print_table(
        ("contender", "coverage"), [(key, f"{share:.2%}") for key, share in coverage.items()]
    )


def text(runs):
    rows = []
    for name, seed in runs.each(["banking77"]):
        review, wrong = runs.ours(our_rules, name, seed)["defaults", 0.05].values()
        rows.append((seed, f"{1 - review:.1%}", f"{wrong / max(1 - review, 1e-9):.1%}"))
    print_table(("Banking77 split", "automated at 5%", "wrong among them"), rows)


def intervals(runs):
    records = [
        {"set": name, "contender": contender, **outcome}
        for name, seed in runs.each(REGRESSION)
        for contender, outcome in (
            ("defaults", runs.ours(our_intervals, name, seed)),
            ("0.1.0", runs.release("intervals", name, seed)),
        )
    ]
    means = pd.DataFrame(records).groupby(["set", "contender"]).mean().unstack()
    print("Interval scores at 90% coverage, and the coverage reached.\n")
    rows = [(name, *(f"{value:.4g}" for value in row)) for name, row in means.iterrows()]
    print_table(("set", *map(", ".join, means.columns)), rows)
    print_ratios(means["score"], [("defaults", "0.1.0")], REGRESSION[::2])


def main():
    parts = {work.__name__: work for work in (rules, sets, text, intervals)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", required=True, help="a Python that has sureset 0.1.0")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", help="only these data sets")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--cache", help="a folder that keeps each contender's results")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for part in options.parts:
        parts[part](Runs(options))


if __name__ == "__main__":
    main()
