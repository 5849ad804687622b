"""When a column is broken or has only drifted, and what the guard says of a batch.

A finding needs a change that is both large and beyond chance. The exact test bounds false findings
on honest batches; the size keeps a huge batch, or a new class mix, from making much of little.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sureset._base.display import Block, Result, frame_column, percent, printable
from sureset._base.errors import DriftError, listing
from sureset._base.frames import Frame
from sureset._base.rates import Share, chance_of_rise
from sureset.data.schema.column import CATEGORY, Column
from sureset.guard import counts as cut

FEWEST_ROWS = 50
FALSE_STOP_RATE, FALSE_REPORT_RATE = 1e-4, 0.01
_STOP_TESTS, _REPORT_TESTS = 5, 2 + 2 * (cut.SHAPE.stop - cut.SHAPE.start)

_MOST, _NEARLY_ALL = 0.5, 0.9
_BROKEN_ODDS = 10
_BEYOND_TRAINING = 0.15
_FEWEST_TRAINING_VALUES, _FEWEST_BATCH_VALUES = 20, 10
_NOTABLE_GAP, _NOTABLE_FAULTS = 0.1, 0.02
_MOST_SHOWN, _HEADLINE_SENTENCES = 6, 3


@dataclass(frozen=True)
class ColumnFinding:
    """What is wrong with one column.

    Attributes
    ----------
    column : str
    kind : {"blank", "unknown", "units", "range", "shift"}
    problem : str
        The same in words, with the figures.
    """

    column: str
    kind: str
    problem: str

    def __str__(self) -> str:
        return printable(f"Column {self.column!r}: {self.problem}.")


@dataclass(frozen=True)
class ColumnCounts:
    """One column's part of a tally. `rare` rows hold a category that is known only through them."""

    rows: int
    above: list[int]
    rare: int = 0

    @property
    def present(self) -> int:
        return self.above[cut.ANY]

    @property
    def blank(self) -> Share:
        return Share(self.rows - self.present, self.rows)

    @property
    def unseen(self) -> Share:
        """For training rows, what to expect: each rare one is unseen to the rest (Good-Turing)."""
        return Share(self.present - self.above[cut.SHAPE.start] + self.rare, self.rows)

    def outside(self, start: int, end: int) -> Share:
        return Share(self.present - self.above[start] + self.above[end], self.present)

    def larger(self, size: int) -> Share:
        """Among values that are not zero, since zero is the same in any unit."""
        return Share(self.above[size], self.above[cut.NONZERO])

    def smaller(self, size: int) -> Share:
        return self.larger(size).rest


@dataclass(frozen=True)
class ColumnComparison:
    """One column in training and in a batch. The error rates are split among all `columns`."""

    column: Column
    cuts: NDArray[np.float32]
    before: ColumnCounts
    now: ColumnCounts
    columns: int
    rows_per_group: float

    def breakage(self) -> ColumnFinding | None:
        return self._mostly_gone() or self._other_size()

    def drift(self) -> ColumnFinding | None:
        return self._more_faults() or self._other_shape()

    def _mostly_gone(self) -> ColumnFinding | None:
        faults = self._faults()
        together = tuple(
            Share(sum(share.hits for share in shares), shares[0].total)
            for shares in zip(*faults.values(), strict=True)
        )
        # Blanks also count alone, since free text is unknown in nearly every honest row.
        for before, now in (together, faults["blank"]):
            odds_rose = now.hits * before.rest.hits >= _BROKEN_ODDS * before.hits * now.rest.hits
            if now.value > _MOST and odds_rose and self._stops(before, now):
                kind = max(faults, key=lambda kind: faults[kind][1].value - faults[kind][0].value)
                return self._fault_finding(kind, *faults[kind])
        return None

    def _more_faults(self) -> ColumnFinding | None:
        for kind, (before, now) in self._faults().items():
            notable = max(_NOTABLE_FAULTS, min(before.value, _NOTABLE_GAP))
            if now.value - before.value >= notable and self._reports(before, now):
                return self._fault_finding(kind, before, now)
        return None

    def _faults(self) -> dict[str, tuple[Share, Share]]:
        faults = {"blank": (self.before.blank, self.now.blank)}
        if self.column.kind == CATEGORY:
            faults["unknown"] = self.before.unseen, self.now.unseen
        return faults

    def _fault_finding(self, kind: str, before: Share, now: Share) -> ColumnFinding:
        what = "are blank" if kind == "blank" else "hold a category that training never saw"
        return self._finding(kind, f"{_shown(now)} of rows {what} ({_shown(before)} expected)")

    def _other_size(self) -> ColumnFinding | None:
        before, now = self.before, self.now
        if (
            before.above[cut.NONZERO] < _FEWEST_TRAINING_VALUES
            or now.above[cut.NONZERO] < _FEWEST_BATCH_VALUES
            or self._constant()
            or self._moved_on()
        ):
            return None
        range_ = cut.RANGE_START, cut.RANGE_END
        left_range = self._left(before.outside(*range_), now.outside(*range_), _MOST)
        for word, side, notably, grossly, extreme in (
            ("larger", ColumnCounts.larger, cut.LARGER, cut.MUCH_LARGER, cut.LARGEST),
            ("smaller", ColumnCounts.smaller, cut.SMALLER, cut.MUCH_SMALLER, cut.SMALLEST),
        ):
            if side(now, notably).value <= _MOST:
                continue
            gross = side(now, grossly).value > _MOST
            # A class that has become common moves a column too, but within its training range.
            needed = _BEYOND_TRAINING if gross else _MOST
            if left_range or self._left(side(before, extreme), side(now, extreme), needed):
                factor = cut.GROSS_FACTOR if gross else cut.NOTABLE_FACTOR
                size = (
                    f"most values are over {factor:g} times {word} than the typical "
                    f"{self.cuts[cut.TYPICAL]:.4g} of training"
                )
                # Another unit moves every value alike, which another season does not.
                if side(now, grossly).value >= _NEARLY_ALL:
                    return self._finding("units", f"it looks to be in other units: {size}")
                start, end = (round(float(self.cuts[at]), 30) + 0 for at in range_)
                return self._finding(
                    "range",
                    f"it is out of range: {_shown(now.outside(*range_))} of values lie outside "
                    f"training's {start:.4g} to {end:.4g}, and {size}",
                )
        return None

    def _constant(self) -> bool:
        """No tree splits on a column that held one value, such as this month's number."""
        start = np.nextafter(self.cuts[cut.RANGE_START], np.float32(np.inf))
        inside = self.before.outside(cut.RANGE_START, cut.RANGE_END).rest
        return bool(start == self.cuts[cut.RANGE_END]) and inside.value == 1

    def _moved_on(self) -> bool:
        return self.now.outside(cut.ONWARD_START, cut.ONWARD_END).rest.value >= _NEARLY_ALL

    def _left(self, before: Share, now: Share, needed: float) -> bool:
        return now.value > needed and self._stops(before, now)

    def _other_shape(self) -> ColumnFinding | None:
        """Test the one quantile or category whose share has changed the most."""
        if self.column.kind != CATEGORY and not cut.is_measure(self.column):
            return None
        before, now = self._shape(self.before), self._shape(self.now)
        if not before:
            return None
        gaps = [new.value - old.value for old, new in zip(before, now, strict=True)]
        # Of two that changed alike, only one that the batch still has can be named.
        at = int(np.argmax(np.abs(gaps) + [1e-9 * bool(share.hits) for share in now]))
        old, new = before[at], now[at]
        rise = (old, new) if gaps[at] > 0 else (old.rest, new.rest)
        if abs(gaps[at]) < _NOTABLE_GAP or not self._reports(*rise):
            return None
        if self.column.kind == CATEGORY:
            text = self.column._codes.spelling(at)
            what = repr(text) if text else "one of training's common categories"
        else:
            what = f"above {self.cuts[cut.SHAPE][at]:.7g}"
        return self._finding(
            "shift", f"{_shown(new)} of values are {what} ({_shown(old)} in training)"
        )

    def _shape(self, counts: ColumnCounts) -> list[Share]:
        hits = counts.above[cut.SHAPE]
        if self.column.kind == CATEGORY:
            hits = (-np.diff(hits)).tolist()[: len(self.column.categories)]
        return [Share(count, counts.present) for count in hits]

    def _stops(self, before: Share, now: Share) -> bool:
        # A few entities with many rows each show little of a column's range.
        chance = chance_of_rise(self._by_group(before), now)
        return chance <= FALSE_STOP_RATE / (_STOP_TESTS * self.columns)

    def _reports(self, before: Share, now: Share) -> bool:
        chance = chance_of_rise(self._by_group(before), self._by_group(now))
        return chance <= FALSE_REPORT_RATE / (_REPORT_TESTS * self.columns)

    def _by_group(self, share: Share) -> Share:
        return Share(*(round(rows / self.rows_per_group) for rows in share))

    def _finding(self, kind: str, problem: str) -> ColumnFinding:
        return ColumnFinding(self.column.name, kind, problem)


def _shown(share: Share) -> str:
    return percent(share.value, 0)


@dataclass(frozen=True, repr=False, eq=False)
class DriftReport(Result):
    """What the guard found in a whole batch.

    Attributes
    ----------
    rows : int
    broken : tuple of ColumnFinding
        Columns that are plainly unlike training's, so that no promise holds.
    drifted : tuple of ColumnFinding
        Columns that have only moved.

    Examples
    --------
    >>> DriftReport(200)
    No column differs notably from the training data.
    """

    rows: int
    broken: tuple[ColumnFinding, ...] = ()
    drifted: tuple[ColumnFinding, ...] = ()

    def raise_if_broken(self, subject: str = "This batch is") -> None:
        """Raise `DriftError`, naming the columns, if any is broken.

        Parameters
        ----------
        subject : str
            The start of the message.
        """
        if self.broken:
            raise DriftError(
                " ".join([f"{subject} unlike the training data.", *_listed(self.broken)])
                + " Mend the data, or go on regardless with --allow-drift (in Python, "
                "allow_drift=True); the model's promises then do not apply."
            )

    def _blocks(self) -> list[Block]:
        return [*self._sentences()]

    def _headline(self) -> str:
        """The verdict, with the first findings."""
        return " ".join(self._sentences()[:_HEADLINE_SENTENCES])

    def _details(self) -> list[Block]:
        """What the headline leaves out."""
        return [*self._sentences()[_HEADLINE_SENTENCES:]]

    def _text(self) -> str:
        return " ".join(self._sentences())

    def _sentences(self) -> list[str]:
        if self.rows < FEWEST_ROWS:
            return [f"Checking a batch against the training data takes {FEWEST_ROWS} rows or more."]
        said = []
        if self.broken:
            said += ["This batch looks broken, so the model's promises do not apply to it."]
            said += _listed(self.broken)
        if self.drifted:
            said += ["Some columns have drifted since training, which can weaken the promises."]
            said += _listed(self.drifted)
        return said or ["No column differs notably from the training data."]

    def _columns(self) -> Frame:
        findings = self.broken + self.drifted
        return {
            "column": frame_column([finding.column for finding in findings]),
            "broken": np.arange(len(findings)) < len(self.broken),
            "kind": frame_column([finding.kind for finding in findings]),
            "problem": frame_column([finding.problem for finding in findings]),
        }


def _listed(findings: tuple[ColumnFinding, ...]) -> list[str]:
    sentences = [str(finding) for finding in findings[:_MOST_SHOWN]]
    if others := [finding.column for finding in findings[_MOST_SHOWN:]]:
        sentences.append(f"Also: {listing(others)}.")
    return sentences
