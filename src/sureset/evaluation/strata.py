"""Coverage and decisions in each category of a column, whether or not the model knows it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, columns_of, percent, plain
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Bools, Ints
from sureset._base.labels import Label, factorize
from sureset._base.rates import (
    FALSE_ALARM_RATE,
    Count,
    Counts,
    Rate,
    Sample,
    Share,
    chance_of_rise,
    counted,
    independent,
    labelled,
    ratio,
    unweighted,
)

_MOST_STRATA, _MOST_KINDS, _MOST_SAID = 2_000, 6, 2
_REVIEW, _OTHERS = "(to a person)", "(any other)"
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


class Given(NamedTuple):
    """Each row's kind of decision, where `kinds` is review, and each labelled row's class."""

    decisions: Ints
    truth: Ints
    kinds: int


@dataclass(frozen=True, eq=False)
class DecisionKinds:
    """The classes to tell apart. Of many, the rarer ones count as one kind."""

    names: tuple[Label, ...]
    places: Ints

    @classmethod
    def of(cls, classes: Sequence[Label], rows: Ints) -> Self:
        if len(classes) <= _MOST_KINDS:
            return cls(tuple(classes), np.arange(len(classes)))
        kept = np.argsort(-rows, kind="stable")[: _MOST_KINDS - 1]
        places = np.full(len(classes), len(kept))
        places[kept] = np.arange(len(kept))
        return cls((*(classes[at] for at in kept), _OTHERS), places)

    def given(self, decisions: Ints, truth: Ints) -> Given:
        """From columns, where -1 is review, or a class that the model doesn't know."""
        kinds = len(self.names)
        return Given(
            np.append(self.places, kinds)[decisions], np.append(self.places, -1)[truth], kinds
        )


@dataclass(frozen=True, eq=False)
class _ByStratum(Counts):
    rows: Ints
    judged: Count
    covered: Count
    accepted: Count | None = None
    checked: Count | None = None
    wrong: Count | None = None
    seen: Count | None = None
    """As `rows`, counted as `accepted` is."""
    given: Count | None = None
    """By stratum and decision."""
    given_to: Count | None = None
    """By stratum, true class and decision."""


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
        *,
        everyone: Sample | None = None,
        given: Given | None = None,
    ) -> Self:
        """`strata` and `accepted` are for every row, and `covered` and `wrong` for labelled ones.

        Where a row has several answers, these are shares of them. A row whose `covered` is NaN
        has nothing to cover. `everyone` has all the rows, for the rates that need no labels.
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
        passed = counted(codes, length, everyone, addable(accepted))
        decided = passed, count(labelled(accepted, sample)), count(wrong)
        counts = _ByStratum(*coverage, *decided, counted(codes, length, everyone))
        if given is None:
            return cls(names, counts)
        kinds, width = given.kinds, given.kinds + 1
        cells = (known * kinds + given.truth) * width + labelled(given.decisions, sample)
        to_all = counted(codes * width + given.decisions, length * width, everyone)
        to_each = counted(np.where(given.truth < 0, -1, cells), length * kinds * width, sample)
        to_all, to_each = to_all.reshape(length, width), to_each.reshape(length, kinds, width)
        return cls(names, replace(counts, given=to_all, given_to=to_each))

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
        assert counts.seen is not None
        automated = rates_by(self.names, counts.accepted, counts.seen)
        errors = rates_by(self.names, unweighted(counts.wrong), unweighted(counts.checked))
        return {name: (automated[name], errors[name]) for name in self.names}

    def breakdown(self, column: str, kinds: DecisionKinds | None = None) -> "Breakdown":
        each, decided = zip(self.coverage.items(), self.counts.rows, strict=False), self.decided
        by_stratum = {
            name: StratumEvaluation(int(rows), rate, *decided.get(name, (None, None)))
            for (name, rate), rows in each
        }
        measures = list(self._measures(kinds.names if kinds else ()))
        # Each stratum is tested against the rest, both ways; of two, those tests are the same.
        tests = len(measures) * (2 * len(self.names) if self.names[2:] else 2)
        differences: list[Difference] = []
        for measure in measures:
            rates = rates_by(self.names, measure.hits, measure.rows)
            differences += measure.differences(rates, FALSE_ALARM_RATE / tests)
            if measure.decision is None:
                continue
            for name, rate in rates.items():
                own = by_stratum[name]
                truth = measure.truth
                table = own.decisions if truth is None else own.by_class.setdefault(truth, {})
                table[measure.decision] = rate
        return Breakdown(column, by_stratum, tuple(sorted(differences, key=Difference._urgency)))

    def _measures(self, classes: Sequence[Label]) -> Iterator["_Measure"]:
        counts: Any = self.counts
        if counts.judged.sum():
            yield _Measure("coverage", counts.covered, counts.judged)
        if counts.accepted is None:
            return
        yield _Measure("error", unweighted(counts.wrong), unweighted(counts.checked))
        if counts.given is None:
            yield _Measure("automated", counts.accepted, counts.seen)
            return
        for at, decision in enumerate([*classes, _REVIEW]):
            yield _Measure("decision", counts.given[:, at], counts.seen, decision)
            for place, truth in enumerate(classes):
                own = counts.given_to[:, place]
                yield _Measure("decision", own[:, at], own.sum(axis=1), decision, truth)


@dataclass(frozen=True)
class Difference:
    """A rate that is beyond noise in one stratum, against that of all the `others` together."""

    measure: str
    decision: Label | None
    true_class: Label | None
    stratum: Label
    rate: Rate
    others: Rate
    p_value: float

    def _urgency(self) -> tuple[bool, float]:
        """Wrong decisions come first, since the rest may only reflect each stratum's classes."""
        is_mistake = self.true_class is not None and self.decision not in (self.true_class, _REVIEW)
        return not (is_mistake or self.measure == "error"), self.p_value

    @property
    def _what(self) -> str:
        if self.measure != "decision":
            said = {"error": "accepted rows are wrong", "automated": "rows are accepted"}
            return said.get(self.measure, "the truth is covered")
        whose = "rows" if self.true_class is None else f"rows that are truly {self.true_class!r}"
        is_review = self.decision == _REVIEW
        return f"{whose} go to a person" if is_review else f"{whose} are decided {self.decision!r}"


@dataclass(frozen=True)
class _Measure:
    """A rate to compare, with its counts by stratum."""

    name: str
    hits: Count
    rows: Count
    decision: Label | None = None
    truth: Label | None = None

    def differences(self, rates: Mapping[Label, Rate], limit: float) -> Iterator[Difference]:
        hits, rows = self.hits.sum(), self.rows.sum()
        overall = ratio(hits, rows)
        for at, (name, rate) in enumerate(rates.items()):
            own, rest = (self.hits[at], self.rows[at]), (hits - self.hits[at], rows - self.rows[at])
            if not (rate.value > overall or (rate.value < overall and len(rates) > 2)):
                continue
            higher, lower = (own, rest) if rate.value > overall else (rest, own)
            low = _evidence(lower[1] - lower[0], lower[1]).rest
            if (p_value := chance_of_rise(low, _evidence(*higher))) < limit:
                yield Difference(
                    self.name, self.decision, self.truth, name, rate, Rate.of(*rest), p_value
                )


def _evidence(hits: Count, rows: Count) -> Share:
    """Whole independent rows that show no more than these do that the rate is high."""
    count, among = independent(hits, rows)
    return Share(math.floor(count + 1e-9), math.ceil(among - 1e-9))


def _require_few(names: Sequence[Label]) -> None:
    require(
        len(names) <= _MOST_STRATA,
        f"The strata have over {_MOST_STRATA:,} different values. Name a column of categories.",
    )


@dataclass(frozen=True)
class StratumEvaluation:
    """The rows of one category. Without a certified rule, only its coverage is known.

    `decisions` is the share of the rows that get each, and `by_class` that among each true class.
    """

    rows: int
    coverage: Rate
    automated: Rate | None = None
    error: Rate | None = None
    decisions: dict[Label, Rate] = field(default_factory=dict)
    by_class: dict[Label, dict[Label, Rate]] = field(default_factory=dict)


@dataclass(frozen=True, repr=False, eq=False)
class Breakdown(Result):
    """What happened in each category of `column`."""

    column: str
    by_stratum: dict[Label, StratumEvaluation]
    differences: tuple[Difference, ...] = ()
    """Where the strata are all alike, at most 1% of batches show one."""

    def _headline(self) -> str:
        """The differences that are beyond noise; or else the strata that do worst."""
        # Of one class's decisions, the others only mirror the first.
        firsts = {(found.measure, found.true_class): found for found in reversed(self.differences)}
        said = []
        for found in sorted(firsts.values(), key=Difference._urgency)[:_MOST_SAID]:
            others = [repr(name) for name in self.by_stratum if name != found.stratum]
            rest = "the rest" if others[1:] else others[0]
            said.append(
                f"{found._what} {percent(found.rate.value)} of the time for {found.stratum!r}, "
                f"against {percent(found.others.value)} for {rest}"
            )
        if said:
            return f"By {self.column}, there are differences beyond noise: {'; '.join(said)}."
        rows = self.by_stratum.items()
        if covered := {k: row.coverage for k, row in rows if row.coverage.value >= 0}:
            name = min(covered, key=lambda name: covered[name].value)
            said.append(f"coverage is lowest for {name!r}, at {covered[name]}")
        if errors := {k: row.error for k, row in rows if row.error and row.error.value > 0}:
            name = max(errors, key=lambda name: errors[name].value)
            said.append(f"accepted rows are wrong most often for {name!r}, at {errors[name]}")
        return f"By {self.column}, no difference is beyond noise, though few rows can hide one." + (
            f" As measured, {', and '.join(said)}." if said else ""
        )

    def _columns(self) -> Frame:
        return columns_of([{"stratum": k, **plain(row)} for k, row in self.by_stratum.items()])

    def _blocks(self) -> list[Block]:
        def line(name: Label, row: StratumEvaluation) -> list[str]:
            cells = [str(name), f"{row.rows:,}", str(row.coverage)]
            if row.automated is None or row.error is None:
                return cells
            return [*cells, str(row.automated), row.error.described("none checked")]

        lines = [line(*pair) for pair in self.by_stratum.items()]
        header = (self.column, "rows", "coverage (95% interval)", "accepted", "of those, wrong")
        overall = Table(f"By {self.column}", header[: len(lines[0])], lines)
        return [*self._decisions(), overall, *self._differences()]

    def _decisions(self) -> list[Table]:
        first = next(iter(self.by_stratum.values()))
        rates = [(str(name), "any", row.decisions) for name, row in self.by_stratum.items()]
        rates += [
            (str(name), str(truth), row.by_class[truth])
            for truth in first.by_class
            for name, row in self.by_stratum.items()
        ]
        lines = [[name, truth, *map(str, shares.values())] for name, truth, shares in rates]
        is_any = first.decisions and any(
            row.decisions[_REVIEW].value < 1 for row in self.by_stratum.values()
        )
        header = [self.column, "true class", *map(str, first.decisions)]
        title = "How often each decision is given (95% interval)"
        return [Table(title, header, lines)] if is_any else []

    def _differences(self) -> list[Table]:
        lines = [
            (
                found._what,
                str(found.stratum),
                percent(found.rate.value),
                percent(found.others.value),
            )
            for found in self.differences
        ]
        header = ("how often", self.column, "there", "elsewhere")
        return [Table("Differences beyond noise", header, lines)] if lines else []
