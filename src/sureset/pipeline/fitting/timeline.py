"""The order of rows in time, and splitting them into earlier and later ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.errors import InputError, require, suggestion
from sureset._base.inputs import Floats, Ints, TableLike
from sureset.data.schema.column import DATE, NUMBER
from sureset.data.schema.schema import Features, Schema
from sureset.pipeline.fitting.splitting import DuplicateGroups, Split, Splitter


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each row's time: a date as days since 1970, or any number that grows with time."""

    name: str
    values: Floats
    is_date: bool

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
    def of_column(cls, table: Features, at: int, name: str) -> Self:
        kind, values = table.schema.columns[at].kind, table.values[:, at]
        require(kind in (DATE, NUMBER), f"{name!r} must hold dates or numbers, to order the rows.")
        blanks = int(np.count_nonzero(~np.isfinite(values)))
        require(not blanks, f"{name!r} is blank in {blanks:,} rows. Fill them in, or drop them.")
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


class TimeSplitter(Splitter):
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
