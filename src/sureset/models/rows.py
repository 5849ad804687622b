"""A table's rows as the blend reads them: a matrix of features, and the prose beside it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sureset.errors import require
from sureset.features.column import DATE, PROSE
from sureset.features.encoding import Encoding
from sureset.features.schema import Features, Schema
from sureset.features.text import Prose
from sureset.inputs.arrays import Array, Floats, Ints, require_array


class Rows(NamedTuple):
    """`values` has a number or a category's code for each row and feature."""

    values: Floats
    prose: tuple[Prose, ...] = ()

    def take(self, rows: Ints | slice) -> "Rows":
        return Rows(self.values[rows], tuple(column.take(rows) for column in self.prose))

    def beside(self, numbers: Array) -> "Rows":
        """With one more feature."""
        return Rows(np.concatenate([self.values, numbers[:, None]], axis=1), self.prose)


@dataclass(frozen=True, eq=False)
class RowReader:
    """Each column is a feature. After them come the parts of each date that is used as a cycle.

    New rows are dated after training, where a network would carry on any slope that noise gave it.
    So each date has a line of `spans`: its first and last day in training, and the days well
    inside them that stand in for earlier and later ones.
    """

    schema: Schema
    spans: Floats

    def __post_init__(self) -> None:
        require(isinstance(self.schema, Schema), "The blend lists no columns.")
        require_array(self.spans, "spans", np.float64, (len(self._dates), 4))

    @classmethod
    def learn(cls, rows: Features) -> "RowReader":
        schema = Schema.learn(rows)
        days = schema.read(rows)[:, _plain_dates(schema)]
        spans = [np.nanquantile(column, [0, 1, 0.1, 0.9]) for column in days.T]
        return cls(schema, np.reshape(spans, (-1, 4)))

    def read(self, X: Any) -> Rows:
        parsed = self.schema.parse(X)
        values = self._encoding.read(parsed)
        if self._dates:
            values, (first, last, early, late) = values.copy(), self.spans.T
            days = values[:, self._dates]
            values[:, self._dates] = np.select([days < first, days > last], [early, late], days)
        if self._recurring:
            columns = self.schema.columns
            parts = [columns[at].recurring_parts(values[:, at]) for at in self._recurring]
            values = np.ascontiguousarray(np.hstack([values, *parts]))
        if not self.schema.prose_names:
            return Rows(values)
        return Rows(
            values, tuple(Prose.of(texts.to_pylist()) for texts in self.schema.prose(parsed))
        )

    @cached_property
    def owners(self) -> list[int]:
        """The column that each feature comes from."""
        columns, owners = self.schema.columns, list(range(len(self.schema.columns)))
        for at in self._recurring:
            owners += [at] * columns[at].recurring_parts(np.empty(0)).shape[1]
        return owners

    @cached_property
    def prose_owners(self) -> list[int]:
        return [at for at, column in enumerate(self.schema.columns) if column.kind == PROSE]

    def categories(self, order: tuple[int, ...] | None) -> dict[int, int]:
        """The features to learn from, in the columns' `order`, and how many categories each has."""
        columns, unread = self.schema.columns, {*self._recurring, *self.prose_owners}
        places = np.argsort(order or range(len(columns)))[self.owners]
        return {
            feature: len(columns[self.owners[feature]].categories)
            for feature in np.argsort(places, kind="stable").tolist()
            if feature not in unread
        }

    @cached_property
    def _dates(self) -> list[int]:
        return _plain_dates(self.schema)

    @cached_property
    def _recurring(self) -> list[int]:
        return [at for at, column in enumerate(self.schema.columns) if column.recurring]

    @cached_property
    def _encoding(self) -> Encoding:
        return Encoding(self.schema)


def _plain_dates(schema: Schema) -> list[int]:
    return [at for at, one in enumerate(schema.columns) if one.kind == DATE and not one.recurring]
