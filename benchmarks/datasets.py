"""The public data sets, found through SURESET_DATA (see docs/development.md)."""

import os
from pathlib import Path

import pandas as pd


def folder() -> Path:
    if not os.environ.get("SURESET_DATA"):
        raise SystemExit("Set SURESET_DATA to the folder that holds the public data sets.")
    return Path(os.environ["SURESET_DATA"])


def path(name: str) -> Path:
    return next(folder().glob(f"*/{name}.csv"))


def names(kind: str, more_rows_than: int = 0) -> list[str]:
    """The sets of one kind: "binary", "multiclass" or "regression"."""
    files = sorted((folder() / kind).glob("*.csv"))
    return [file.stem for file in files if file.read_bytes().count(b"\n") - 1 > more_rows_than]


def load(name: str):
    """The features as a data frame, and the target as an array. Only an empty cell is missing."""
    table = pd.read_csv(path(name), keep_default_na=False, na_values=[""], dtype={"class": str})
    return table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
