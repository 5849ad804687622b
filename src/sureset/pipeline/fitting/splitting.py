"""Dividing rows between training and calibration, at random or by time.

Either way, the held-out rows must be like new ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import amount
from sureset._base.errors import InputError, require, suggestion
from sureset._base.inputs import Array, Bools, Floats, Folds, Ints, TableLike
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.twins import Twins
from sureset.data.schema.column import DATE, NUMBER
from sureset.data.schema.schema import ParsedFeatures, Schema
from sureset.models.base import row_count

# Even the largest groups are left to training this often, or the model would know none of them.
_MOST_HELD_OUT = 0.75
_RARE_TWINS = 0.02

Calibrated = TypeVar("Calibrated")


@dataclass(frozen=True)
class Split:
    """Rows to train on, and held-out rows that are independent of them and of each other."""

    training: Ints
    held_out: Ints


@dataclass(frozen=True)
class DuplicateGroups:
    """Which rows of a table belong together. By default each stands alone."""

    units: Ints | None = None
    """Rows with the same code are one group, or copies of one row."""
    is_copy: Bools | None = None
    """The rows that only repeat others, and so are no evidence for a promise."""
    copies: int = 0
    """How many rows were found to repeat another row, or its id."""
    is_made_up: Bools | None = None
    """Rows that an oversampler made from two others. They neither train nor calibrate."""
    excess: Floats | None = None
    """Each copy's chance to calibrate beside its original, if rows only repeat honestly."""
    strata: Ints | None = None
    """Where no promise spans two strata, a unit can give a row to each."""
    is_stated: bool = True
    """Whether any unit comes from the user's groups or ids."""

    def twins(self, held_out: Ints, random: np.random.Generator) -> Ints:
        """The copies that these rows would have beside them, if rows only repeat honestly."""
        if self.units is None or self.excess is None:
            return held_out[:0]
        chances = self.excess * np.isin(self.units, self.units[held_out])
        chances[held_out] = 0
        return np.flatnonzero(random.random(len(chances)) < chances)

    def recorded_in(self, calibration: Calibrated, y: Array) -> Calibrated:
        """The calibration, with what it must know of the twins to judge a batch's class mix."""
        if self.units is None:
            return calibration
        if isinstance(calibration, CrossCalibration):
            return replace(calibration, pooled=self.recorded_in(calibration.pooled, y))
        if isinstance(calibration, MultilabelCalibration):
            parts = map(self.recorded_in, calibration.calibrations, y.T.astype(np.int64))
            return replace(calibration, calibrations=tuple(parts))
        if not isinstance(calibration, Calibration):
            return calibration
        rows = np.flatnonzero(y >= 0 if self.is_made_up is None else (y >= 0) & ~self.is_made_up)
        classes = len(calibration.class_names)
        twins = Twins.of(self.units[rows], self.originals(rows), y[rows], classes)
        return replace(calibration, twins=twins)

    def originals(self, rows: Ints) -> Bools:
        return np.ones(len(rows), np.bool_) if self.is_copy is None else ~self.is_copy[rows]

    def groups_among(self, rows: Ints) -> Ints | None:
        """The rows' units, or None if no two of them belong together."""
        units = None if self.units is None else self.units[rows]
        return None if units is None or len(np.unique(units)) == len(rows) else units

    def groups_to_train(self, rows: Ints) -> Ints | None:
        """The same, unless twins are too rare to mislead the tuning. No promise rests on that."""
        units = self.groups_among(rows)
        if units is None or self.is_stated:
            return units
        return units if len(np.unique(units)) < (1 - _RARE_TWINS) * len(rows) else None


@dataclass(frozen=True)
class Units:
    """Rows gathered into what is exchangeable, and put in a random order.

    A held-out unit gives one random row, since its other rows would only pretend to be more
    evidence. Units are drawn in proportion to their size, so that row is a random row of the
    table, and a promise about such rows is a promise about all rows.
    """

    rows: Ints
    unit_of: Ints
    """Each of those rows' position in the order of units."""
    representatives: Ints
    sizes: Floats
    offset: float
    given: Ints
    """The rows that units give when they are drawn."""
    givers: Ints
    """The position of the unit that gives each."""

    @classmethod
    def of(
        cls,
        rows: Ints,
        duplicates: DuplicateGroups,
        random: np.random.Generator,
        balanced: Ints | None = None,
    ) -> Self:
        """`duplicates` and `balanced` cover the whole table, and `rows` are those to divide.

        `balanced` are codes to keep in proportion on both sides. That suits an experiment, but
        not a promise: it keeps a held-out row's classmates in training, unlike a new row's.
        """
        if duplicates.is_made_up is not None:
            rows = rows[~duplicates.is_made_up[rows]]
        shuffled = random.permutation(len(rows))
        is_copy = np.zeros(len(rows), np.bool_)
        if duplicates.is_copy is not None:
            shuffled = shuffled[np.argsort(duplicates.is_copy[rows[shuffled]], kind="stable")]
            is_copy = duplicates.is_copy[rows[shuffled]]
        keys = shuffled if duplicates.units is None else duplicates.units[rows[shuffled]]
        _, firsts, units = np.unique(keys, return_index=True, return_inverse=True)
        chosen, draws = rows[shuffled[firsts]], random.random(len(firsts))
        order = np.argsort(draws) if balanced is None else np.lexsort((draws, balanced[chosen]))
        unit_of = np.empty(len(rows), np.int64)
        unit_of[shuffled] = np.argsort(order)[units]
        sizes = np.maximum(np.bincount(units[~is_copy], minlength=len(chosen)), 1)
        offset, given, givers, weights = random.random(), chosen, np.argsort(order), sizes * 1.0
        if duplicates.strata is not None and duplicates.units is not None:
            is_open = ~is_copy
            is_open[firsts] = True
            among, units = rows[shuffled[is_open]], units[is_open]
            places, weights = _one_in_each_stratum(units, duplicates.strata[among], random)
            given, givers = among[places], givers[units[places]]
        return cls(rows, unit_of, chosen[order], weights[order], offset, given, givers)

    def __len__(self) -> int:
        return len(self.representatives)

    def hold_out(self, share: float) -> Split:
        """Hold out units with about `share` of the rows, and always leave one on each side."""
        self._require(2)
        total = float(self.sizes.sum())
        wanted = share * total**2 / float(self.sizes @ self.sizes)
        count = round(min(wanted, max(share, _MOST_HELD_OUT) * self._most_drawn))
        is_held = self._drawn(min(max(count, 1), len(self) - 1))
        return self._split(is_held, is_held)

    def folds(self, count: int, given: Ints | None = None) -> Iterator[Split]:
        """Leave every unit out once, in `count` folds, or in as many as have a row to hold out.

        Where each row of the table has been `given` a fold, a unit goes to that of its own row.
        """
        self._require(2)
        is_drawn = self._drawn(max(int(self._most_drawn), 2))
        count = min(count, int(is_drawn.sum()))
        folds = np.argsort(np.argsort(~is_drawn, kind="stable")) % count
        folds = folds if given is None else given[self.representatives]
        used = np.unique(folds[is_drawn])
        return (self._split(folds == at, is_drawn & (folds == at)) for at in used)

    def independent_rows(self) -> Ints:
        """As many rows as can be drawn, where none is needed for training."""
        return self._given_by(self._drawn(max(int(self._most_drawn), 1)))

    @property
    def _most_drawn(self) -> float:
        """With any more, the largest unit would have to be drawn twice."""
        return float(self.sizes.sum() / self.sizes.max())

    def _drawn(self, count: int) -> Bools:
        """Systematic sampling: evenly spaced points along the units laid end to end."""
        ends = np.cumsum(self.sizes)
        points = (np.arange(count) + self.offset) * ends[-1] / count
        is_drawn = np.zeros(len(self), np.bool_)
        is_drawn[np.searchsorted(ends, points, side="right")] = True
        return is_drawn

    def _split(self, is_left_out: Bools, is_drawn: Bools) -> Split:
        return Split(self.rows[~is_left_out[self.unit_of]], self._given_by(is_drawn))

    def _given_by(self, is_drawn: Bools) -> Ints:
        return np.sort(self.given[is_drawn[self.givers]])

    def _require(self, least: int) -> None:
        what = "sample" if len(self) == len(self.rows) else "group"
        require(
            len(self) >= least,
            f"There is only {len(self)} {what}, and training and calibration each need their own. "
            "Give more rows.",
        )


def _one_in_each_stratum(
    units: Ints, strata: Ints, random: np.random.Generator
) -> tuple[Ints, Floats]:
    """The places of the shuffled rows that their units give, and each unit's weight in the draw.

    A unit weighs what it does in the stratum where it is largest, beside the other units there.
    In the rest it gives a row less often, so that within a stratum every row has the same chance.
    """
    cells = units * (strata.max() + 1) + strata
    _, places, counts = np.unique(cells, return_index=True, return_counts=True)
    largest, weights = np.zeros(strata.max() + 1), np.zeros(units.max() + 1)
    np.maximum.at(largest, strata[places], counts)
    shares = counts / largest[strata[places]]
    np.maximum.at(weights, units[places], shares)
    return places[random.random(len(places)) * weights[units[places]] < shares], weights


def folds_from(
    folds: Folds | None, X: TableLike, y: TableLike, groups: ArrayLike | None
) -> Ints | None:
    """Each row's fold under a scikit-learn splitter or a list of its splits. A count gives None."""
    if isinstance(folds, Real | str | None):
        return None
    from sklearn.model_selection import check_cv

    splitter = check_cv(folds)
    # A splitter that has no use for groups warns of them, and they are kept whole in any case.
    takes_groups = splitter.get_metadata_routing().consumes("split", ["groups"])
    parts = [held for _, held in splitter.split(X, y, groups if takes_groups else None)]
    rows = np.concatenate(parts)
    require(
        len(parts) > 1 and np.array_equal(np.sort(rows), np.arange(row_count(y))),
        "The splitter must hold every row out exactly once, as KFold and GroupKFold do. For one "
        "split, use the method 'split'; for rows in time order, pass time= to fit.",
    )
    return np.repeat(np.arange(len(parts)), [len(part) for part in parts])[np.argsort(rows)]


class RandomSplitter:
    """Divides a table's rows at random, keeping rows that belong together on one side."""

    def __init__(self, duplicates: DuplicateGroups, seed: int) -> None:
        self.duplicates, self._random = duplicates, np.random.default_rng(seed)

    def units(self, rows: Ints) -> Units:
        return Units.of(rows, self.duplicates, self._random)

    def hold_out(self, rows: Ints, share: float) -> Split:
        return self.units(rows).hold_out(share)

    def twins(self, held_out: Ints) -> Ints:
        return self.duplicates.twins(held_out, self._random)


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each row's time: a date as days since 1970, or any number that grows with time."""

    name: str
    values: Floats
    is_date: bool
    is_inferred: bool = False
    """Whether it was taken for time, and not named by the user."""

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def of(cls, time: ArrayLike) -> Self:
        """From a column of dates or numbers, which may be spelled as a file would spell them."""
        name = getattr(time, "name", None)
        require(np.ndim(time) == 1, "time must hold one date or number for each row.")
        table = time.to_frame() if hasattr(time, "to_frame") else np.asarray(time)[:, None]
        return cls.of_column(Schema.settle(table), 0, name if isinstance(name, str) else "time")

    @classmethod
    def of_column(cls, table: ParsedFeatures, at: int, name: str) -> Self:
        kind, values = table.schema.columns[at].kind, table.values[:, at]
        require(kind in (DATE, NUMBER), f"{name!r} must hold dates or numbers, to order the rows.")
        blanks = int(np.count_nonzero(~np.isfinite(values)))
        require(not blanks, f"{name!r} is blank in {amount(blanks)}. Fill them in, or drop them.")
        require(np.ptp(values) > 0, f"{name!r} is the same in every row, so it can't order them.")
        return cls(name, values, kind == DATE)


def time_among(X: TableLike, time: str | ArrayLike) -> tuple[Timeline, list[int]]:
    """The rows' time, given by its values or by its name in `X`, and the columns that hold it."""
    table = (
        Schema.settle(X) if len(getattr(X, "shape", ())) == 2 and not hasattr(X, "nnz") else None
    )
    if isinstance(time, str):
        names = table.schema.names if table else ()
        if table is None or time not in names:
            raise InputError(f"X has no column {time!r}.{suggestion(time, names)}")
        timeline = Timeline.of_column(table, names.index(time), time)
    else:
        timeline = Timeline.of(time)
    columns = enumerate(table.values.T if table else ())
    return timeline, [at for at, values in columns if np.array_equal(values, timeline.values)]


def cut_time(times: Floats, later_share: float) -> float:
    """The time from which about this share of the rows is dated, leaving some on each side."""
    distinct, counts = np.unique(times, return_counts=True)
    from_each = np.cumsum(counts[::-1])[::-1] / len(times)
    return float(distinct[1 + np.abs(from_each[1:] - later_share).argmin()])


class TimeSplitter(RandomSplitter):
    """Trains on the earlier rows and holds out the later ones. Equal times stay together.

    A group may be on both sides, as it is when next month brings the same customers.
    """

    def __init__(self, duplicates: DuplicateGroups, seed: int, times: Floats) -> None:
        super().__init__(duplicates, seed)
        self._times = times

    def hold_out(self, rows: Ints, share: float) -> Split:
        times = self._times[rows]
        if times.min() == times.max():
            return super().hold_out(rows, share)
        is_later = times >= cut_time(times, share)
        return Split(rows[~is_later], self.units(rows[is_later]).independent_rows())
