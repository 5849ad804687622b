"""Labelled rows, with everything that travels with them through a fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from sureset._base.display import amount
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, ColumnLike, Floats, Ints, require_same_length
from sureset._base.labels import factorize
from sureset.conformal.regions import RowContext, as_forecast
from sureset.conformal.weights import learn_weights
from sureset.data.schema.schema import Parsed
from sureset.models.base import (
    Learner,
    ModelInput,
    Output,
    Target,
    as_matrix,
    row_count,
    take_output,
)
from sureset.models.encoder.encoder import Encoder
from sureset.models.fit_params import take_rows
from sureset.pipeline.fitting.splitting import Timeline
from sureset.scores.residuals import Forecast


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """A whole table. `X` is in its learner's form, and `given` as the user gave it."""

    learner: Learner
    X: ModelInput
    given: ModelInput
    target: Target
    groups: Ints | None = None
    ids: Ints | None = None
    strata: Array | None = None
    time: Timeline | None = None
    weights: Floats | None = None
    """Likelihood ratios, under covariate shift."""
    folds: Ints | None = None
    """Each row's fold, where the user's own splitter has chosen them."""
    unread: Mapping[str, Callable[[Ints], Parsed | None]] = field(default_factory=dict)
    """How to get some rows of each column that the model doesn't read, which may yet be a time."""
    is_timeless: bool = False
    """Whether the user has said that nothing orders the rows in time."""
    encoder: Encoder | None = None
    """What reads its prose, for every model that is trained on it."""

    @classmethod
    def of(
        cls,
        learner: Learner,
        X: ModelInput,
        target: Target,
        *,
        groups: ColumnLike | None = None,
        ids: ColumnLike | None = None,
        strata: ColumnLike | None = None,
        time: Timeline | None = None,
        weights: ColumnLike | None = None,
    ) -> Self:
        prepared = learner.prepared(X)
        rows = row_count(prepared)
        require(
            rows == len(target),
            f"X has {amount(rows)} but y has {len(target):,}. Give one label for each row.",
        )
        stratum_of = None
        if strata is not None:
            codes, names = factorize(strata, "strata")
            stratum_of = np.array(names, dtype=object)[codes]
        group_of = None if groups is None else factorize(groups, "groups")[0]
        id_of = None if ids is None else factorize(ids, "ids")[0]
        require_same_length(rows, "y", groups=group_of, ids=id_of, strata=stratum_of, time=time)
        ratios = learn_weights(weights, rows)
        return cls(learner, prepared, X, target, group_of, id_of, stratum_of, time, ratios)

    def __len__(self) -> int:
        return len(self.target)

    @property
    def is_table(self) -> bool:
        return self.learner.is_table(self.X)

    def features(self, rows: Ints) -> ModelInput:
        """Some rows, as the model takes them."""
        return self.learner.take(self.X, rows)

    def take(self, rows: Ints) -> Self:
        """The table of just these rows."""

        def codes(values: Ints | None) -> Ints | None:
            return None if values is None else np.unique(values[rows], return_inverse=True)[1]

        def among(read: Callable[[Ints], Parsed | None], some: Ints) -> Parsed | None:
            return read(rows[some])

        X = self.features(rows)
        return replace(
            self,
            X=X,
            given=X,
            target=self.target.take(rows),
            groups=codes(self.groups),
            ids=codes(self.ids),
            strata=None if self.strata is None else self.strata[rows],
            time=self.time and replace(self.time, values=self.time.values[rows]),
            weights=None if self.weights is None else self.weights[rows],
            unread={name: partial(among, read) for name, read in self.unread.items()},
        )

    def context(self, rows: Ints) -> RowContext:
        """What a predictor needs of some rows, beside their features."""
        strata = None if self.strata is None else self.strata[rows]
        return RowContext(strata, None if self.weights is None else self.weights[rows])

    def as_given(self, rows: Ints) -> ModelInput:
        """Some rows, in the very form in which the user gave them."""
        taken: ModelInput = take_rows(self.given, rows)
        return taken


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
    def proba(self) -> Array:
        return as_matrix(self.output)

    @property
    def forecast(self) -> Forecast:
        return as_forecast(self.output)

    @property
    def target(self) -> Target:
        return self.table.target.take(self.rows)

    @property
    def y(self) -> Array:
        return self.target.values

    @property
    def strata(self) -> Array | None:
        return None if self.table.strata is None else self.table.strata[self.rows]

    @property
    def weights(self) -> Floats | None:
        return None if self.table.weights is None else self.table.weights[self.rows]

    def take(self, places: Bools | Ints) -> "HeldOut":
        return HeldOut(self.table, self.rows[places], take_output(self.output, places))
