"""Coverage and decisions in each category of a column, whether or not the model knows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, columns_of, percent, plain
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Bools, Ints
from sureset._base.labels import Label, factorize
from sureset._base.rates import Count, Counts, Rate, Sample, counted, labelled, unweighted

_MOST_STRATA = 2_000
_WHOLE = 2.0**20
_Name = TypeVar("_Name", bound=Label)


def rates_by(names: Sequence[_Name], hits: Count, rows: Count) -> dict[_Name, Rate]:
    return {name: Rate.of(hits[at], rows[at]) for at, name in enumerate(names)}


def stratum_table(coverage: Mapping[Label, Rate], measure: str = "coverage") -> list[Block]:
    rows = [(str(name), f"{rate.rows:,}", str(rate)) for name, rate in coverage.items()]
    return [Table("By stratum", ("stratum", "rows", measure), rows)] if rows else []


def addable(shares: Array) -> Array:
    """Shares, rounded so that their sum is the same in any order and for any chunks."""
    return np.asarray(np.rint(shares * _WHOLE) / _WHOLE)


@dataclass(frozen=True, eq=False)
class _ByStratum(Counts):
    rows: Ints
    judged: Count
    covered: Count
    accepted: Count | None = None
    checked: Count | None = None
    wrong: Count | None = None


@dataclass(frozen=True, eq=False)
class StratumCounts(Counts):
    """Counts by name, since each chunk meets its own strata. Each ends in an entry of zero."""

    names: tuple[Label, ...]
    counts: _ByStratum

    @classmethod
    def of(
        cls,
        strata: ArrayLike,
        covered: Array | None,
        sample: Sample | None = None,
        accepted: Array | None = None,
        wrong: Array | None = None,
    ) -> Self:
        """`strata` and `accepted` are for every row, and `covered` and `wrong` for labelled ones.

        Where a row has several answers, these are shares of them. A row whose `covered` is NaN
        has nothing to cover.
        """
        codes, names = factorize(strata, "strata")
        _require_few(names)
        known, length = labelled(codes, sample), len(names) + 1
        covered = np.full(len(known), np.nan) if covered is None else covered
        judged: Bools = covered == covered

        def count(shares: Array) -> Count:
            sums: Count = counted(known, length, sample, addable(shares))
            return sums

        coverage = counted(codes, length), count(judged), count(np.where(judged, covered, 0))
        if accepted is None or wrong is None:
            return cls(names, _ByStratum(*coverage))
        passed, checked = (
            counted(codes, length, None, addable(accepted)),
            labelled(accepted, sample),
        )
        return cls(names, _ByStratum(*coverage, passed, count(checked), count(wrong)))

    def __add__(self, other: Self) -> Self:
        names = tuple(sorted({*self.names, *other.names}))
        _require_few(names)
        return type(self)(names, self._laid_out(names) + other._laid_out(names))

    def _laid_out(self, names: Sequence[Label]) -> _ByStratum:
        place = {name: at for at, name in enumerate(self.names)}
        order = np.array([*(place.get(name, -1) for name in names), -1])
        kept = {k: count[order] for k, count in vars(self.counts).items() if count is not None}
        return _ByStratum(**kept)

    @property
    def coverage(self) -> dict[Label, Rate]:
        return rates_by(self.names, self.counts.covered, self.counts.judged)

    @property
    def decided(self) -> dict[Label, tuple[Rate, Rate]]:
        """The share of each stratum that a rule accepts, and the error of those rows."""
        counts = self.counts
        if counts.accepted is None or counts.checked is None or counts.wrong is None:
            return {}
        automated = rates_by(self.names, counts.accepted, counts.rows)
        errors = rates_by(self.names, unweighted(counts.wrong), unweighted(counts.checked))
        return {name: (automated[name], errors[name]) for name in self.names}

    def breakdown(self, column: str) -> "Breakdown":
        each, decided = zip(self.coverage.items(), self.counts.rows, strict=False), self.decided
        by_stratum = {
            name: StratumEvaluation(int(rows), rate, *decided.get(name, ()))
            for (name, rate), rows in each
        }
        return Breakdown(column, by_stratum)


def _require_few(names: Sequence[Label]) -> None:
    require(
        len(names) <= _MOST_STRATA,
        f"The strata have over {_MOST_STRATA:,} different values. Name a column of categories.",
    )


@dataclass(frozen=True)
class StratumEvaluation:
    """The rows of one category. `automated` and `error` are None without a certified rule."""

    rows: int
    coverage: Rate
    automated: Rate | None = None
    error: Rate | None = None


@dataclass(frozen=True, repr=False, eq=False)
class Breakdown(Result):
    """What happened in each category of `column`."""

    column: str
    by_stratum: dict[Label, StratumEvaluation]

    def _headline(self) -> str:
        """The strata that do worst, going by their intervals so that a tiny one hides no other."""
        found = []
        covered = {k: row.coverage for k, row in self.by_stratum.items() if row.coverage.value >= 0}
        if covered:
            name = min(covered, key=lambda name: covered[name].high)
            found.append(f"coverage is lowest for {name!r}, at {covered[name]}")
        errors = {
            k: row.error for k, row in self.by_stratum.items() if row.error and row.error.rows
        }
        if errors:
            name = max(errors, key=lambda name: errors[name].low)
            found.append(f"accepted rows are wrong most often for {name!r}, at {errors[name]}")
        return f"By {self.column}, {', and '.join(found) or 'there are too few labels to compare'}."

    def _columns(self) -> Frame:
        return columns_of([{"stratum": k, **plain(row)} for k, row in self.by_stratum.items()])

    def _blocks(self) -> list[Block]:
        def line(name: Label, row: StratumEvaluation) -> list[str]:
            cells = [str(name), f"{row.rows:,}", str(row.coverage)]
            if row.automated is None or row.error is None:
                return cells
            return [*cells, percent(row.automated.value), row.error.described("none checked")]

        lines = [line(*pair) for pair in self.by_stratum.items()]
        header = (self.column, "rows", "coverage (95% interval)", "accepted", "of those, wrong")
        return [Table(f"By {self.column}", header[: len(lines[0])], lines)] if lines else []
