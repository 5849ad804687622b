"""The parameters of a user's `fit`, cut to the rows that their estimator trains on."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Ints
from sureset._base.labels import Label, encode
from sureset._base.probabilities import as_table
from sureset.models.base import ModelInput, row_count

Classes = tuple[Label, ...] | None

# What LightGBM, XGBoost, CatBoost and scikit-learn call the rows on which they stop early.
_PAIRS = "eval_set"
_FEATURES_AND_LABELS = {"eval_X": "eval_y", "X_val": "y_val"}
_FOR_THOSE_ROWS = (
    *("eval_sample_weight", "eval_init_score", "sample_weight_eval_set", "base_margin_eval_set"),
    "sample_weight_val",
)


class FitParams:
    """`params` were given with the whole table `X`. Those for a pipeline's step have its prefix."""

    def __init__(self, params: Mapping[str, Any], X: ModelInput) -> None:
        self.params, self.X = params, X

    def cut(self, rows: Ints, seen: Classes, spellings: Array | None) -> dict[str, object]:
        """The parameters for training on these rows.

        `seen` are the classes among them, and `spellings` what the estimator is to call each.
        """
        total, for_rows = row_count(self.X), dict(self.params)
        for_stopping: dict[str, object] = {}
        for name, value in self.params.items():
            step, joint, short = name.rpartition("__")
            if value is not None and (short == _PAIRS or short in _FEATURES_AND_LABELS):
                for_stopping |= self._for_stopping(step + joint, short, rows, seen, spellings)
        for name, value in self.params.items():
            is_by_row = name not in for_stopping and _length(value) == total
            require(
                is_by_row
                or value is None
                or not name.endswith("sample_weight")
                or name in for_stopping,
                f"{name} must have one value for each of the {total:,} rows of X.",
            )
            for_rows[name] = take_rows(value, rows) if is_by_row else value
        return for_rows | for_stopping

    def _for_stopping(
        self, prefix: str, name: str, rows: Ints, seen: Classes, spellings: Array | None
    ) -> dict[str, object]:
        """One step's sets for early stopping, and whatever goes with their rows."""
        given, labels_name = self.params[prefix + name], prefix + _FEATURES_AND_LABELS.get(name, "")
        is_several = isinstance(given, list if name == _PAIRS else tuple)
        pairs = given if is_several else [given]
        if name != _PAIRS:
            require(labels_name in self.params, f"{prefix + name} needs {labels_name} as well.")
            labels = self.params[labels_name]
            pairs = list(zip(pairs, labels if is_several else [labels], strict=True))
        require(
            all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs),
            f"Give {prefix + name} as a list of (X, y) pairs, so that calibration rows can be "
            "kept out of it.",
        )
        features, outcomes, kept = [], [], []
        for X, y in pairs:
            require(
                np.shape(y)[1:] in ((), (1,)),
                f"Each target gets a model of its own, so {prefix + name} can't hold several. "
                "Fit the targets one at a time, or leave it out.",
            )
            is_kept = self._is_not_held_out(X, rows)
            if seen is not None:
                y = encode(y, seen, prefix + name)[0]
                is_kept &= y >= 0  # a library refuses a label that it was not trained on
            require(
                is_kept.any(),
                f"{prefix + name} has no row left, once calibration rows and labels that the "
                "training rows lack are taken out. Give it other rows, labelled as y is.",
            )
            kept.append(np.flatnonzero(is_kept))
            features.append(take_rows(X, kept[-1]))
            outcomes.append(take_rows(y, kept[-1]) if spellings is None else spellings[y[is_kept]])
        found: dict[str, object] = {prefix + name: list(zip(features, outcomes, strict=True))}
        if name != _PAIRS:
            parts = {prefix + name: tuple(features), labels_name: tuple(outcomes)}
            found = {key: each if is_several else each[0] for key, each in parts.items()}
        for other in (prefix + other for other in _FOR_THOSE_ROWS):
            if (value := self.params.get(other)) is not None:
                is_single = name == "X_val"
                cut = list(map(take_rows, [value] if is_single else value, kept))
                found[other] = cut[0] if is_single else cut
        return found

    def _is_not_held_out(self, X: ModelInput, rows: Ints) -> Bools:
        """Which rows of `X` are not among the table's held-out rows.

        One that also equals a training row tells the estimator nothing of them, and so it stays.
        """
        hashes = _row_hashes(X)
        return np.asarray(np.isin(hashes, self._hashes[rows]) | ~np.isin(hashes, self._hashes))

    @cached_property
    def _hashes(self) -> Array:
        return _row_hashes(self.X)


def take_rows(values: Any, rows: Ints) -> Any:
    from sklearn.utils import _safe_indexing, indexable

    return None if values is None else _safe_indexing(indexable(values)[0], rows)


def _length(value: object) -> int | None:
    is_sequence = isinstance(value, list | tuple) or len(getattr(value, "shape", ()))
    return row_count(value) if is_sequence else None


def _row_hashes(X: Any) -> Array:
    """The same for a row in any kind of table or array, whatever the type of its numbers."""
    import pandas as pd

    if hasattr(X, "nnz"):
        X = X.tocsr().sorted_indices() @ np.random.default_rng(0).random(X.shape[1])
    table = as_table(X)
    cells = np.asarray(X).reshape(row_count(X), -1) if table is None else table.to_pandas()
    frame = pd.DataFrame(cells).infer_objects()
    numbers = frame.select_dtypes(["number", "bool"]).columns
    with np.errstate(over="ignore"):
        frame = frame.astype(dict.fromkeys(numbers, np.float32))
    return np.asarray(pd.util.hash_pandas_object(frame, index=False))
