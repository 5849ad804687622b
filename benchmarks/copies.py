"""What related rows do to the promises, and what looking for them costs on the public sets.

`python -m benchmarks.copies [sweeps] [public] [time]`
"""

import sys
import time
import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table
from sureset._base.labels import factorize
from sureset.models.base import Target
from sureset.models.own import learner_for
from sureset.pipeline.fitting.duplicates import duplicate_groups
from sureset.pipeline.fitting.labelled import LabelledRows
from tests.related import entities, independent, judged, smoted, with_common_rows

RUNS, SPLITS = 10, 4
MEMORISER = KNeighborsClassifier(15, weights="distance")


def outcome(make, estimator=MEMORISER):
    """False certificates, coverage and the share of rows that are automated."""
    random = np.random.default_rng(100)
    runs = [judged(estimator, *make(random)[:4], seed) for seed in range(RUNS)]
    false, coverage, automated = np.mean(runs, axis=0)
    return f"{false * RUNS:.0f}, {coverage:.0%}, {automated:.0%}"


def sweeps():
    blurs = (0, 0.1, 0.2, 0.3, 0.4, 0.6)
    lines = [
        [each, *(outcome(lambda r, e=each, b=blur: entities(r, e, b)) for blur in blurs)]
        for each in (2, 10, 100)
    ]
    print_table(["Rows to an entity", *map(str, blurs)], lines)
    shares = (0, 0.02, 0.08, 0.3)
    lines = [
        [name, *(outcome(lambda r, s=share: with_common_rows(r, s), model) for share in shares)]
        for name, model in (("Logistic", LogisticRegression()), ("Neighbours", MEMORISER))
    ]
    print_table(["A common row", *(f"{share:.0%}" for share in shares)], lines)
    print("SMOTE:", outcome(smoted))


def search(X, y):
    table = LabelledRows.of(learner_for("forest", ""), X, Target(*factorize(y, "y")))
    return duplicate_groups(table)


def automated(X, y, seed, *, searches):
    known, new = np.split(np.random.default_rng(seed).permutation(len(y)), [len(y) * 3 // 4])
    clf = sureset.ConformalClassifier("forest", trees=30, max_error=0.05, random_state=seed)
    clf.fit(X.iloc[known], y[known], groups=None if searches else known)
    return clf.decide(X.iloc[new]).accepted.mean()


def public():
    names = [name for kind in ("binary", "multiclass", "extra") for name in datasets.names(kind)]
    names.remove("ames")
    lines, lost = [], 0
    for name in names:
        X, y = datasets.load(name)
        if (share := search(X, y).copies / len(y)) > 0.005:
            alone, searched = (
                np.mean([automated(X, y, seed, searches=searches) for seed in range(SPLITS)])
                for searches in (False, True)
            )
            lost += alone - searched
            lines.append([name, *(f"{x:.1%}" for x in (share, alone, searched))])
    print_table(["Set", "Taken for copies", "Automated, each row alone", "By default"], lines)
    print(f"Points lost, on average over {len(names)} sets: {100 * lost / len(names):.2f}")


def timed(work, *given):
    start = time.perf_counter()
    work(*given)
    return time.perf_counter() - start


def times(most=1_000_000):
    random, clf = np.random.default_rng(0), sureset.ConformalClassifier(max_error=0.05)
    clf.fit(*independent(random, 300))
    tables = {name: datasets.load(name) for name in ("credit-g", "telco", "spambase")}
    tables[f"{most:,} independent rows"] = independent(random, most)
    lines = [
        [name, f"{timed(search, *table) / timed(clf.fit, *table):.1%}"]
        for name, table in tables.items()
    ]
    print_table(["Table", "The search, as a share of fit"], lines)
    small, large = (timed(search, *entities(random, 5, 0.01, most // by)[:2]) for by in (50, 5))
    print(f"Ten times as many near-copies take {large / small:.1f} times as long.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", sureset.SuresetWarning)
    for part in sys.argv[1:] or ["sweeps", "public"]:
        {"sweeps": sweeps, "public": public, "time": times}[part]()
