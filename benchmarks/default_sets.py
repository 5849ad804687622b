"""Rows that the default sets leave without a single label at 99%, against a forest with LAC.

python -m benchmarks.default_sets [splits]

Both get the same labelled rows, of which a quarter calibrate. Shares are compared by geometric
means, with 0.01 added to each. The method was shaped on every other table in alphabetical order,
so the rest are reported apart.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from sklearn.ensemble import RandomForestClassifier

import sureset
from benchmarks import automation_peers as peers
from benchmarks.automation import classification_sets
from benchmarks.tables import print_table

ALPHA, FEWEST_TO_JUDGE = 0.01, 20


def ours(name, seed):
    (X, y), (new, truth) = peers.split_of(name, seed)
    model = sureset.ConformalClassifier(alpha=ALPHA, random_state=seed).fit(X, y)
    sets = model.predict_set(new)
    promised = {k: row.promised for k, row in sureset.evaluate(sets, truth).by_class.items()}
    covered = (sets.mask & (model.classes_ == truth[:, None])).any(axis=1)
    return {
        "class": truth,
        "promised": [promised.get(label, 0) for label in truth],
        "our review": sets.sizes != 1,
        "our coverage": covered,
    }


def lac(name, seed):
    table, y, labelled = peers._coded(name, seed)
    X = pd.get_dummies(table).to_numpy(np.float32)
    fit, calibrate, test = np.split(np.arange(len(y)), [labelled * 3 // 4, labelled])
    forest = RandomForestClassifier(300, random_state=seed).fit(X[fit], y[fit])
    calibrate = calibrate[np.isin(y[calibrate], forest.classes_)]
    mapie = SplitConformalClassifier(forest, confidence_level=1 - ALPHA, conformity_score="lac")
    sets = mapie.conformalize(X[calibrate], y[calibrate]).predict_set(X[test])[1][:, :, 0]
    covered = (sets & (forest.classes_ == y[test, None])).any(axis=1)
    return {"LAC's review": sets.sum(axis=1) != 1, "LAC's coverage": covered}


def measured(name, splits):
    """The table's shares, and the coverage of the class that LAC covers least."""
    parts = [pd.DataFrame(ours(name, seed) | lac(name, seed)) for seed in range(splits)]
    shares = pd.DataFrame(part[["our review", "LAC's review"]].mean() for part in parts)
    review = np.exp(np.log(shares + 0.01).mean())
    rows = pd.concat(parts)
    classes = rows.groupby("class")
    by_class = classes.mean()[classes.size() >= FEWEST_TO_JUDGE]
    worst = by_class.loc[by_class["LAC's coverage"].idxmin()]
    return {
        "ratio": review["our review"] / review["LAC's review"],
        **(review - 0.01),
        **rows[["our coverage", "LAC's coverage"]].mean(),
        "LAC's worst class": worst["LAC's coverage"],
        "ours of that class": worst["our coverage"],
        "promised for it": worst["promised"],
    }


def main(splits=3):
    warnings.simplefilter("ignore")
    table = pd.DataFrame({name: measured(name, splits) for name in classification_sets()}).T
    lines = [
        (name, f"{ratio:.2f}", *map("{:.1%}".format, shares))
        for name, (ratio, *shares) in table.iterrows()
    ]
    print_table(("table", *table.columns), lines)
    logs = np.log(table["ratio"])
    means = [f"{np.exp(part.mean()):.2f}" for part in (logs, logs.iloc[::2], logs.iloc[1::2])]
    coverage = [f"{table[column].mean():.2%}" for column in ("our coverage", "LAC's coverage")]
    header = ("all", "shaping half", "other half", "our coverage", "LAC's coverage")
    print_table(header, [means + coverage])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
