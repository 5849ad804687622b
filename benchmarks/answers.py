"""The share of a language model's answers that certified rules accept: sureset and MAPIE.

In each split, half of the MMLU answers certify a rule at 90% assurance and the other half test it.
MAPIE's precision controller runs under each of its procedures, with several lists of thresholds,
and gets the valid threshold that accepts the most. Its best setting is picked afterwards, for each
limit, knowing the test rows.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from mapie.risk_control import BinaryClassificationController

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table

LEVELS = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4)
LEARNING_SHARES = (0.2, 0.4)


def mapie_threshold(confidence, correct, max_error, method, grid, learning=0):
    controller = BinaryClassificationController(
        lambda values: np.column_stack([1 - values, values]),
        "precision",
        1 - max_error,
        list_predict_params=grid,
        fwer_method=method,
    )
    used = int(learning * len(correct))
    if used:
        controller.learn_fixed_sequence_order(confidence[:used], correct[:used], binary=True)
    valid = controller.calibrate(confidence[used:], correct[used:]).valid_predict_params
    return min(valid, default=np.inf)


def settings(confidence):
    """A sequence has to start from a threshold that enough answers reach."""
    grids = {"100 thresholds": np.linspace(0, 0.99, 100)}
    grids["10 thresholds"] = np.quantile(confidence, np.linspace(0.5, 0.95, 10))
    for name, grid in grids.items():
        yield f"Holm, {name}", ("bonferroni_holm", grid)
    for share in LEARNING_SHARES:
        yield (
            f"split sequence, {share:.0%}",
            ("split_fixed_sequence", grids["100 thresholds"], share),
        )
    for top in (0.05, 0.1):
        grid = np.quantile(confidence, np.linspace(0, 1 - top, 100))
        yield f"sequence from the top {top:.0%}", ("fixed_sequence", grid)


def measure(table, seed):
    order = np.random.default_rng(seed).permutation(len(table))
    known, new = (table.iloc[rows] for rows in np.array_split(order, 2))
    rows = known["confidence"].to_numpy(), known["correct"].to_numpy()
    for limit in LEVELS:
        thresholds = {"sureset": sureset.certify_answers(*rows, limit).thresholds[0]}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for name, setting in settings(rows[0]):
                thresholds[name] = mapie_threshold(*rows, limit, *setting)
        yield {"max_error": limit} | {
            name: (new["confidence"] >= threshold).mean() for name, threshold in thresholds.items()
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=20)
    table = pd.read_csv(datasets.path("mmlu"))
    records = [row for seed in range(parser.parse_args().splits) for row in measure(table, seed)]
    shares = pd.DataFrame(records).groupby("max_error").mean().T
    shares["mean"] = shares.mean(axis=1)
    shares.loc["MAPIE's best for each limit"] = best = shares.iloc[1:].max()
    shares.loc["MAPIE's best for each limit", "mean"] = best.iloc[:-1].mean()
    rows = [(name, *(f"{share:.1%}" for share in row)) for name, row in shares.iterrows()]
    print_table(("accepted", *(f"{limit:.0%}" for limit in LEVELS), "mean"), rows)


if __name__ == "__main__":
    main()
