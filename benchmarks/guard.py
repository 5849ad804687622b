"""How often the guard stops honest batches, and how often it catches broken ones.

Run as `python -m benchmarks.guard`, with SURESET_DATA naming the folder of public data sets.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.tables import print_table
from sureset._base.columns import FeatureTable, Texts, as_columns
from sureset.data.schema.schema import Schema
from sureset.guard.findings import FEWEST_ROWS, DriftReport
from sureset.guard.model import Guard

SMALL_TRAINING_ROWS = 40
NUMBER_FAULTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "number blanked": lambda cells: cells * np.nan,
    "x 100": lambda cells: cells * 100,
    "/ 1000": lambda cells: cells / 1000,
    "x 10": lambda cells: cells * 10,
    "Celsius to Fahrenheit": lambda cells: cells * 1.8 + 32,
}


def data_sets() -> Iterator[tuple[str, FeatureTable, np.ndarray | None]]:
    """Each set's name, features and, if it has them, classes."""
    for kind in ("binary", "multiclass", "regression", "multilabel", "extra"):
        for name in datasets.names(kind):
            X, y = datasets.load(name)
            yield name, Schema.settle(X), y if kind in ("binary", "multiclass") else None


def judged(guard: Guard, batch: FeatureTable) -> DriftReport:
    return guard.judge(guard.inspect(batch).tally)


def honest_batches(
    columns: FeatureTable, rng: np.random.Generator, *, splits: int
) -> Iterator[DriftReport]:
    """Train on 40 rows, a quarter or three quarters; judge one batch of 50 up to all the rest.

    Each batch has a split of its own, so that stops are independent.
    A set too small to leave 50 rows has its held-out rows drawn with replacement.
    """
    rows = len(columns)
    for split in range(splits):
        size = (min(SMALL_TRAINING_ROWS, rows // 2), rows // 4, rows * 3 // 4)[split % 3]
        training, held_out = np.split(rng.permutation(rows), [size])
        guard = Guard.learn(columns.take(training))
        most = max(len(held_out), FEWEST_ROWS)
        size = rng.choice(np.geomspace(FEWEST_ROWS, most, 8).round().astype(int))
        yield judged(guard, columns.take(rng.choice(held_out, size, replace=size > len(held_out))))


def shifted_batches(
    columns: FeatureTable, classes: np.ndarray, rng: np.random.Generator, *, share: float
) -> Iterator[DriftReport]:
    """For each class with enough held-out rows, a batch of which it makes up `share`."""
    training, held_out = np.array_split(rng.permutation(len(columns)), 2)
    guard = Guard.learn(columns.take(training))
    for label in np.unique(classes):
        own, others = held_out[classes[held_out] == label], held_out[classes[held_out] != label]
        batch = np.concatenate([own, others[: round(len(own) * (1 - share) / share)]])
        if len(batch) >= FEWEST_ROWS:
            yield judged(guard, columns.take(batch))


def broken_batches(
    columns: FeatureTable, rng: np.random.Generator, *, rows: int
) -> Iterator[tuple[str, bool, bool, float]]:
    """Each fault in each column that varies: was it stopped or named, and how many rows flagged?"""
    training, held_out = np.array_split(rng.permutation(len(columns)), 2)
    if len(held_out) < rows:
        return
    guard, batch = Guard.learn(columns.take(training)), columns.take(held_out[:rows])
    for at, (name, kind) in enumerate(zip(batch.names, batch.kinds, strict=True)):
        if pd.Series(columns.values[training, at]).nunique() < 2:
            continue
        damaged = {}
        if kind == "number":
            for fault, damage in NUMBER_FAULTS.items():
                damaged[fault] = kind, damage(batch.values[:, at])
        elif isinstance(kind, Texts):
            damaged["text blanked"] = kind, -1
            damaged["text respelled"] = Texts(f"{text}_" for text in kind), batch.values[:, at]
        for fault, (new_kind, cells) in damaged.items():
            values = batch.values.copy()
            values[:, at] = cells
            kinds = (*batch.kinds[:at], new_kind, *batch.kinds[at + 1 :])
            inspection = guard.inspect(replace(batch, kinds=kinds, values=values))
            report = guard.judge(inspection.tally)
            stopped = any(finding.column == name for finding in report.broken)
            named = stopped or any(found.column == name for found in report.drifted)
            yield fault, stopped, named, 1 - inspection.eligible.mean()


def far_share(columns: FeatureTable, rng: np.random.Generator, *, splits: int) -> float:
    """The share of honest rows that go to review only for a value far outside training."""
    shares = []
    for _ in range(splits):
        training, held_out = np.array_split(rng.permutation(len(columns))[:10_000], 2)
        guard = Guard.learn(columns.take(training))
        is_far = np.array([*("far outside" in reason for reason in guard.reasons), False])
        shares.append(is_far[guard.inspect(columns.take(held_out)).reason_codes].mean())
    return float(np.mean(shares))


def blanked_tsh(rng: np.random.Generator, *, splits: int) -> Iterator[list[str]]:
    """The columns that are called broken when hypothyroid's TSH is blank, by batch."""
    X, _ = datasets.load("hypothyroid")
    for size in np.geomspace(FEWEST_ROWS, len(X) // 2, splits).round().astype(int):
        training, held_out = np.array_split(rng.permutation(len(X)), 2)
        batch = as_columns(X.iloc[held_out[:size]].assign(TSH=np.nan))
        yield [finding.column for finding in judged(Guard.learn(X.iloc[training]), batch).broken]


def honest_row(title: str, reports: list[tuple[str, DriftReport]]) -> list[str]:
    stops = Counter(name for name, report in reports if report.broken)
    where = "".join(f" ({name}: {count})" for name, count in stops.items())
    drifts = sum(bool(report.drifted) for _, report in reports)
    return [title, f"{len(reports):,}", f"{stops.total():,}{where}", f"{drifts:,}"]


def main() -> None:
    rng = np.random.default_rng(0)
    sets = list(data_sets())
    print(f"{len(sets)} data sets\n")

    groups = {
        "Drawn at random": [
            (name, report)
            for name, columns, _ in sets
            for report in honest_batches(columns, rng, splits=150)
        ]
    }
    for share in (0.5, 0.9, 1.0):
        groups[f"One class is {share:.0%} of the batch"] = [
            (name, report)
            for name, columns, classes in sets
            for _ in range(3 if classes is not None else 0)
            for report in shifted_batches(columns, classes, rng, share=share)
        ]
    print_table(
        ["Honest batches", "Batches", "Stopped", "Drift reported"],
        [honest_row(*group) for group in groups.items()],
    )

    far = {name: far_share(columns, rng, splits=10) for name, columns, _ in sets}
    worst = ", ".join(f"{name} {far[name]:.2%}" for name in sorted(far, key=far.get)[:-6:-1])
    print(f"Honest rows far outside: {np.mean(list(far.values())):.3%} on average; {worst}\n")

    named = list(blanked_tsh(rng, splits=30))
    print(f"TSH blanked: named, and alone, in {named.count(['TSH'])} of {len(named)} batches\n")

    trials = pd.DataFrame(
        (fault, rows, *outcome)
        for rows in (FEWEST_ROWS, 500)
        for _, columns, _ in sets
        for fault, *outcome in broken_batches(columns, rng, rows=rows)
    )
    print_table(
        [
            "Fault in one column",
            "Rows",
            "Columns",
            "Stopped",
            "Stopped or reported",
            "Rows flagged",
        ],
        [
            [fault, rows, len(group), *(f"{group[at].mean():.1%}" for at in (2, 3, 4))]
            for (fault, rows), group in trials.groupby([0, 1])
        ],
    )


if __name__ == "__main__":
    main()
