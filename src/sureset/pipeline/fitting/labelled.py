"""Labelled rows, with everything that travels with them through a fit."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Floats, Ints, require_same_length
from sureset._base.labels import factorize
from sureset.conformal.weights import learn_weights
from sureset.models.base import Learner, Output, Target, take_output
from sureset.pipeline.fitting.timeline import Timeline


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """A whole table. `X` is in its learner's form, and `given` as the user gave it."""

    learner: Learner
    X: Any
    given: Any
    target: Target
    groups: Ints | None = None
    ids: Ints | None = None
    strata: Array | None = None
    time: Timeline | None = None
    weights: Floats | None = None
    """Likelihood ratios, under covariate shift."""
    folds: Ints | None = None
    """Each row's fold, where the user's own splitter has chosen them."""

    @classmethod
    def of(
        cls,
        learner: Learner,
        X: Any,
        target: Target,
        *,
        groups: Any = None,
        ids: Any = None,
        strata: Any = None,
        time: Any = None,
        weights: Any = None,
    ) -> Self:
        prepared = learner.prepared(X)
        rows = prepared.shape[0] if hasattr(prepared, "shape") else len(prepared)
        require(
            rows == len(target),
            f"X has {rows:,} rows but y has {len(target):,}. Give one label for each row.",
        )
        if strata is not None:
            codes, names = factorize(strata, "strata")
            strata = np.array(names, dtype=object)[codes]
        groups, ids = (
            None if values is None else factorize(values, name)[0]
            for name, values in (("groups", groups), ("ids", ids))
        )
        time = None if time is None else Timeline.of(time)
        require_same_length(rows, "y", groups=groups, ids=ids, strata=strata, time=time)
        return cls(
            learner, prepared, X, target, groups, ids, strata, time, learn_weights(weights, rows)
        )

    def __len__(self) -> int:
        return len(self.target)

    @property
    def is_table(self) -> bool:
        return self.learner.is_table(self.X)

    def features(self, rows: Ints) -> Any:
        """Some rows, as the model takes them."""
        return self.learner.take(self.X, rows)

    def as_given(self, rows: Ints) -> Any:
        """Some rows, in the very form in which the user gave them."""
        from sklearn.utils import _safe_indexing, indexable

        return _safe_indexing(indexable(self.given)[0], rows)

    def strata_of(self, rows: Ints) -> Array | None:
        return None if self.strata is None else self.strata[rows]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Some of a table's rows, with their checked output from models that never saw them."""

    table: LabelledRows
    rows: Ints
    output: Output
    folds: Ints | None = None
    """Which model answered for each row, where there are several that will all predict."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def y(self) -> Array:
        return self.table.target.values[self.rows]

    @property
    def strata(self) -> Array | None:
        return self.table.strata_of(self.rows)

    @property
    def weights(self) -> Floats | None:
        return None if self.table.weights is None else self.table.weights[self.rows]

    def take(self, places: Any) -> "HeldOut":
        return HeldOut(self.table, self.rows[places], take_output(self.output, places))
