"""What copies do to the promises, and how many rows of the public sets are taken for copies."""

import warnings

import numpy as np

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table
from sureset._base.labels import factorize
from sureset.models.base import Target
from sureset.models.own import learner_for
from sureset.pipeline.fitting.duplicates import duplicate_groups
from sureset.pipeline.fitting.labelled import LabelledRows

KNOWN, SPLITS = 700, 20


def on_credit(copied):
    X, y = datasets.load("credit-g")
    for seed in range(SPLITS):
        random = np.random.default_rng(seed)
        known, new = np.split(random.permutation(len(y)), [KNOWN])
        rows = copied(known, known[y[known] == "bad"], random)
        clf = sureset.ConformalClassifier(max_error=0.1, random_state=seed)
        clf.fit(X.iloc[rows], y[rows])
        decided = clf.decide(X.iloc[new])
        sets = sureset.evaluate(clf.predict_set(X.iloc[new]), y[new])
        wrong = decided.accepted & (decided.top != y[new])
        bad = sets.by_class["bad"].coverage.value
        yield sets.coverage.value, bad, decided.accepted.mean(), wrong.mean()


def main():
    warnings.simplefilter("ignore", sureset.SuresetWarning)
    ways = {
        "As they are": lambda known, bad, random: known,
        "Each twice": lambda known, bad, random: np.tile(known, 2),
        "'bad' oversampled": lambda known, bad, random: np.r_[known, random.choice(bad, 280)],
    }
    lines = []
    for name, copied in ways.items():
        coverage, bad, automated, wrong = np.mean(list(on_credit(copied)), axis=0)
        lines.append([name, *(f"{x:.1%}" for x in (coverage, bad, automated, wrong / automated))])
    print_table(["The 700 rows", "Coverage", "Of 'bad'", "Automated", "Wrong"], lines)

    names = [name for kind in ("binary", "multiclass", "extra") for name in datasets.names(kind)]
    lines = []
    for name in names:
        X, y = datasets.load(name)
        table = LabelledRows.of(learner_for("forest", ""), X, Target(*factorize(y, "y")))
        if copies := duplicate_groups(table).copies:
            lines.append([name, f"{copies / len(y):.1%}"])
    print_table([f"Set (of {len(names)})", "Rows taken for copies"], lines)


if __name__ == "__main__":
    main()
