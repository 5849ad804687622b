"""Tables 2 and 3 of Linusson et al., by their protocol, beside the figures that they published.

python -m benchmarks.singleton_paper [--short] [--keep FOLDER]
"""

import argparse
import json
from pathlib import Path

import pandas as pd

from benchmarks import datasets
from benchmarks.tables import print_table
from sureset.pipeline.comparison.compare import compare

# The most that each column may differ from the paper's, on average over the sets.
TARGETS = {
    "singleton_rate": 0.03,
    "singleton_error": 0.015,
    "exact_estimate": 0.02,
    "smoothed_estimate": 0.02,
    "c0_estimate": 0.02,
    "c1_estimate": 0.02,
}
TABLES = {
    "Table 2": {
        "empty_rate": "empty",
        "singleton_rate": "one label",
        "singleton_error": "wrong",
        "c0_singleton_rate": "c0 alone",
        "c0_singleton_error": "c0 wrong",
        "c1_singleton_rate": "c1 alone",
        "c1_singleton_error": "c1 wrong",
    },
    "Table 3": {
        "exact_estimate": "Eq. 7",
        "smoothed_estimate": "Eq. 8",
        "c0_estimate": "Eq. 13, c0",
        "c1_estimate": "Eq. 13, c1",
    },
}
FULL, SHORT = {"cv": "10x10", "trees": 300}, {"cv": "2x10", "trees": 50}
# The targets are for the full protocol. A fifth of its folds leaves more noise.
SHORT_SLACK = 1.5


def published() -> pd.DataFrame:
    path = datasets.folder() / "published-singleton-errors.csv"
    return pd.read_csv(path, index_col="dataset", dtype={"c0": str, "c1": str})


def measure(name: str, *, cv: str, trees: int) -> dict[str, float]:
    """One set's row of both tables, under the published file's column names."""
    profile = compare(
        *datasets.load(name),
        scores=["hinge"],
        alphas=[0.1],
        cv=cv,
        calibration_size=0.25,
        by_class=True,
        smooth=True,
        find_copies=False,
        trees=trees,
    ).profiles["hinge"]
    row = {
        "empty_rate": profile.empty_rate[0],
        "singleton_rate": profile.singleton_rate[0],
        "singleton_error": profile.singleton_error[0],
        "exact_estimate": profile.exact[0],
        "smoothed_estimate": profile.smoothed[0],
    }
    for side in ("c0", "c1"):
        at = profile.class_names.index(published().loc[name, side])
        row[f"{side}_singleton_rate"] = profile.label_rate[0, at]
        row[f"{side}_singleton_error"] = profile.label_error[0, at]
        row[f"{side}_estimate"] = profile.label_posterior[0, at]
    return row


def reproduce(settings: dict, keep: Path | None = None) -> pd.DataFrame:
    """Every set's row. Those already in `keep` are not measured again."""
    rows = {}
    for name in published().index:
        file = keep and keep / f"{name}-{settings['cv']}-{settings['trees']}.json"
        if file and file.exists():
            rows[name] = json.loads(file.read_text())
            continue
        rows[name] = measure(name, **settings)
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(rows[name]))
    return pd.DataFrame(rows).T


def differences(ours: pd.DataFrame) -> pd.DataFrame:
    return (ours - published().loc[ours.index, ours.columns]).abs()


def missed(ours: pd.DataFrame, slack: float) -> list[str]:
    means = differences(ours).mean(skipna=False)
    return [column for column, target in TARGETS.items() if not means[column] <= slack * target]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="2 x 10 folds of 50 trees")
    parser.add_argument("--keep", type=Path, help="save each set's results here, and resume")
    options = parser.parse_args()
    ours, theirs = reproduce(SHORT if options.short else FULL, options.keep), published()
    for title, columns in TABLES.items():
        print(f"{title}: ours (the paper's)\n")
        rows = [
            [name, *(f"{ours.at[name, c]:.3f} ({theirs.at[name, c]:.3f})" for c in columns)]
            for name in ours.index
        ]
        print_table(["set", *columns.values()], rows)
    gaps = differences(ours)
    means = gaps.mean(skipna=False)
    rows = [
        (title, f"{means[c]:.4f}", TARGETS.get(c, ""), f"{gaps[c].max():.3f} ({gaps[c].idxmax()})")
        for columns in TABLES.values()
        for c, title in columns.items()
    ]
    print_table(["column", "mean absolute difference", "target", "largest"], rows)
    if columns := missed(ours, SHORT_SLACK if options.short else 1):
        raise SystemExit(f"Missed the target for {', '.join(columns)}.")


if __name__ == "__main__":
    main()
