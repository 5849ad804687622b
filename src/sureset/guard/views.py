"""The dense representations of a row that the gate reads: columns, prose and the model's odds."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from sureset._base.inputs import Array, Floats, Floats32, Ints, require_array
from sureset._base.parallel import kernel
from sureset.data.schema.column import CATEGORY
from sureset.data.schema.schema import LARGEST_VALUE, Schema
from sureset.guard.counts import ONWARD_END, RANGE_END, RANGE_START, is_measure
from sureset.models.encoder.encoder import Encoder, texts_in

FEW_CATEGORIES = 32
_WIDEST, _MEASURED = 128, 64  # the blend measures its reliance on no more columns than that
_FARTHEST, _STRAYS = 6.0, 0.005
_INDICATOR = 1.5  # two categories then lie about as far apart as two typical numbers do
_IN_ROW_ORDER, _CHANGES_IN_RUNS = 0.8, 0.2
_SLIGHT_SHARE = 0.1  # of the reliance that each column would have if all had the same
_TELLING_SHARE = 1 / 3  # of a column's variance: if the class explains so much, it counts in full
_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True, eq=False)
class ColumnView:
    """Numbers in standard units, and an indicator for each category. A blank is 0.

    Each number of the view comes from the column `sources`. Its line of `terms` has the code of its
    category or NaN, the least and the greatest value that count, a centre and a factor.
    """

    sources: Ints
    terms: Floats

    def __post_init__(self) -> None:
        require_array(self.sources, "sources", np.int64, (None,))
        require_array(self.terms, "terms", np.float64, (len(self.sources), 5))

    @classmethod
    def learn(
        cls,
        schema: Schema,
        cuts: Floats32,
        values: Floats,
        reliance: Floats | None,
        classes: Ints | None,
        by_time: Ints | None = None,
    ) -> Self:
        """From rows in the table's order. A column that the model hardly uses counts for little,
        unless it differs between the classes: it may be what tells a new class from them.

        Dates, prose, codes and whatever rises with the rows are left out: new rows have new ones.
        So is whatever names a period, such as a month, if `by_time` puts the rows in order of time.
        """
        weights = np.ones(len(cuts))
        if reliance is not None:
            even_shares = reliance * min(len(reliance), _MEASURED)
            weights = np.sqrt(np.minimum(2 * even_shares, 1)) * (even_shares >= _SLIGHT_SHARE)
        if reliance is not None and classes is not None:
            for at in np.flatnonzero(list(map(is_measure, schema.columns))):
                telling = min(_explained(values[:, at], classes) / _TELLING_SHARE, 1)
                weights[at] = max(weights[at], math.sqrt(telling) * (telling >= _SLIGHT_SHARE))
        lines: list[tuple[float, ...]] = []
        by_weight = np.lexsort((np.array(schema.names), -weights))  # whatever the columns' order
        for at in by_weight[: np.count_nonzero(weights)].tolist():
            column, cells = schema.columns[at], values[:, at]
            cells = np.clip(cells[~np.isnan(cells)], -LARGEST_VALUE, LARGEST_VALUE)
            if len(lines) >= _WIDEST or not len(cells) or _follows_the_rows(cells):
                continue
            if by_time is not None and _comes_in_runs(values[by_time, at]):
                continue
            if column.kind == CATEGORY and len(column.categories) <= FEW_CATEGORIES:
                factor = _INDICATOR * weights[at]
                lines += [(at, code, 0, 1, 0, factor) for code in range(len(column.categories))]
            elif is_measure(column):
                tamed = np.clip(cells, *np.quantile(cells, [_STRAYS, 1 - _STRAYS]))
                if tamed.min() == tamed.max() or not (scale := tamed.std()):
                    continue
                centre = tamed.mean()
                low, high = centre - _FARTHEST * scale, centre + _FARTHEST * scale
                if cuts[at, ONWARD_END] < np.inf:  # it may count days or months, and run on
                    low, high = cuts[at, [RANGE_START, RANGE_END]]
                lines.append((at, np.nan, low, high, centre, weights[at] / scale))
        table = np.reshape(lines, (-1, 6)).astype(np.float64)
        return cls(table[:, 0].astype(np.int64), table[:, 1:].copy())

    def of(self, values: Floats) -> Floats32:
        return _scaled(values, self.sources, self.terms)


def _explained(cells: Floats, classes: Ints) -> float:
    """The share of a column's variance that lies between the classes, less what luck may give."""
    is_known = np.abs(cells) < LARGEST_VALUE
    cells, classes = cells[is_known], classes[is_known]
    if not len(cells) or cells.min() == cells.max():
        return 0
    gaps, sizes = (cells - cells.mean()) / np.ptp(cells), np.bincount(classes)
    between = np.square(np.bincount(classes, gaps)) @ (1 / np.maximum(sizes, 1))
    return max(float(between / (gaps @ gaps)) - 3 * np.count_nonzero(sizes) / len(cells), 0)


def _follows_the_rows(cells: Floats) -> bool:
    if cells.min() == cells.max():
        return True
    return bool(abs(np.corrcoef(cells, np.arange(len(cells)))[0, 1]) > _IN_ROW_ORDER)


def _comes_in_runs(cells: Floats) -> bool:
    """Whether the value changes from row to row far less often than it would by chance."""
    cells = cells[~np.isnan(cells)]
    shares = np.unique(cells, return_counts=True)[1] / len(cells)
    return bool(np.mean(cells[1:] != cells[:-1]) < _CHANGES_IN_RUNS * (1 - shares @ shares))


@kernel
def _scaled(values: Floats, sources: Ints, terms: Floats) -> Floats32:
    view = np.zeros((len(values), len(sources)), np.float32)
    for row in range(len(values)):
        for at in range(len(sources)):
            value, code = values[row, sources[at]], terms[at, 0]
            if code == code:
                view[row, at] = terms[at, 4] * (value == code)
            elif value == value:
                value = min(max(value, terms[at, 1]), terms[at, 2])
                view[row, at] = (value - terms[at, 3]) * terms[at, 4]
    return view


def meaning_view(encoder: Encoder | None, schema: Schema, X: object) -> Floats32 | None:
    """Each row's vectors of prose, side by side. The encoder remembers them from the model."""
    if encoder is None:
        return None
    rows, columns = schema.parse(X), len(schema.prose_names)
    vectors = encoder.vectors(texts_in(rows)).reshape(columns, -1, encoder.width)
    return vectors[0] if columns == 1 else np.hstack(list(vectors))


def odds_view(proba: Array) -> tuple[Floats32, Ints]:
    """The direction of each row's log odds, and its top class.

    Rows of one class agree on which other classes come close, and a row of no known class does not.
    The length is left out, since it is only confidence, which moves with the class mix.
    """
    logs = np.log(np.maximum(proba, _LEAST_PROBABILITY, dtype=np.float32, order="C"))
    return logs, _to_directions(logs)


@kernel
def _to_directions(logs: Floats32) -> Ints:
    tops = np.zeros(len(logs), np.int64)
    for row in range(len(logs)):
        total, squares, top = 0.0, 0.0, 0
        for at in range(logs.shape[1]):
            total, squares = total + logs[row, at], squares + 1.0 * logs[row, at] * logs[row, at]
            top = at if logs[row, at] > logs[row, top] else top
        mean = total / logs.shape[1]
        factor = 1 / math.sqrt(max(squares - total * mean, 1e-9))
        for at in range(logs.shape[1]):
            logs[row, at] = (logs[row, at] - mean) * factor
        tops[row] = top
    return tops
