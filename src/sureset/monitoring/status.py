"""What a monitor has to say."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sureset.display import DASH, Block, Result, Table, columns_of, level, percent
from sureset.evaluation.singletons import PosteriorError, SingletonError
from sureset.inputs.labels import Label
from sureset.stats import Rate

DRIFT, ERROR, COVERAGE = "drift", "error", "coverage"


@dataclass(frozen=True)
class Alarm:
    kind: str
    """One of "drift", "coverage" and "error", which is that of accepted rows."""
    row: int
    """How many rows the stream had when it was raised."""
    finding: str
    label: Label | None = None


@dataclass(frozen=True)
class AcceptedError:
    max_error: float
    """NaN for a class that shares one certificate with the others."""
    error: Rate
    """Among the labelled rows that the rule accepts as this class."""
    alarm: bool

    def cells(self) -> tuple[str, ...]:
        limit = DASH if math.isnan(self.max_error) else level(self.max_error)
        wrong = self.error.described("no labels yet")
        return limit, f"{self.error.rows:,}", wrong, "ALARM" if self.alarm else ""


@dataclass(frozen=True, repr=False, eq=False)
class MonitorStatus(Result):
    """Whether the promise still holds. Alarms allow for repeated looks; the intervals don't."""

    alarm: bool
    holds: bool
    """No alarm speaks against the promise. Drift doesn't while labels steer the level."""
    alarms: tuple[Alarm, ...]
    false_alarm: float
    rows: int
    labelled: int
    repeats: int
    """Rows that were fed again, and not counted again."""
    lost_labels: int
    """Labels for rows that were never seen, or have left the window."""
    window: int
    alpha: float
    adapts: bool
    level: float
    """The alpha that the next row's set is made with. At 0 or below, a set has every label."""
    coverage: Rate
    recent_coverage: Rate
    singleton_error: Rate
    """As observed on labelled rows."""
    by_predicted: dict[Label, AcceptedError]
    """The classes that the policy accepts."""
    accepted: AcceptedError | None
    """All of them together, where they share one certificate."""
    posterior: PosteriorError | None
    """The estimates from the sizes of the recent rows' sets."""
    estimate: SingletonError | None
    """The estimates from calibration, under the recent rows' class mix. None when adapting."""

    def _columns(self) -> Mapping[str, Any]:
        summary = self.to_dict()
        return columns_of([{**summary, "alarms": "; ".join(one.finding for one in self.alarms)}])

    def blocks(self) -> list[Block]:
        blocks: list[Block] = [self._headline()]
        if self.alarms:
            found = [(one.finding, f"{one.row:,}") for one in self.alarms]
            blocks.append(Table("", ("alarm", "raised at row"), found))
        if notes := self._notes():
            blocks.append(notes)
        if self.by_predicted:
            rows = [
                (str(name), *one.cells())
                for name, one in sorted(self.by_predicted.items(), key=lambda x: not x[1].alarm)
            ]
            rows += [("any label", *self.accepted.cells())] if self.accepted else []
            blocks.append(Table("", ("accepted as", "certified", "labelled", "wrong", ""), rows))
        if self.labelled:
            observed = {f"coverage (promised: {level(1 - self.alpha)})": self.coverage}
            if self.recent_coverage.rows < self.coverage.rows:
                observed["coverage of the latest"] = self.recent_coverage
            observed["one-label sets wrong"] = self.singleton_error
            rates = [(name, f"{rate.rows:,}", str(rate)) for name, rate in observed.items()]
            blocks.append(Table("", ("among labelled rows", "rows", "share (95% interval)"), rates))
        if self.posterior is not None:
            blocks.append(f"What follows is for the latest {self.posterior.rows:,} rows.")
            blocks += [*(self.estimate.blocks() if self.estimate else []), *self.posterior.blocks()]
        return blocks

    def _headline(self) -> str:
        seen = f"{self.rows:,} rows, {self.labelled:,} of them labelled"
        if not self.alarm:
            return (
                f"No alarm after {seen}. While nothing changes, the chance of ever raising a "
                f"false one is at most {level(self.false_alarm)}."
            )
        if self.holds:
            outcome = "the data has drifted, and the level is adapting to hold coverage."
        elif all(one.kind == DRIFT for one in self.alarms):
            outcome = (
                "the data no longer looks like the calibration data, so the promise can't be "
                "relied on. Check the inputs, or calibrate again on recent labelled rows."
            )
        else:
            outcome = (
                "the labels show that the promise no longer holds. Review the answers, and "
                "calibrate again on recent labelled rows."
            )
        return f"ALARM after {seen}: {outcome}"

    def _notes(self) -> str:
        notes = []
        if self.adapts:
            now = percent(min(max(1 - self.level, 0), 1))
            notes.append(f"To hold {level(1 - self.alpha)} coverage, sets are now made at {now}.")
        if self.repeats:
            notes.append(f"{self.repeats:,} rows were fed again, and count once.")
        if self.lost_labels:
            notes.append(
                f"{self.lost_labels:,} labels were not used, as their rows are not among the "
                f"latest {self.window:,}."
            )
        if self.by_predicted and self.rows:
            if not any(one.error.rows for one in self.by_predicted.values()):
                notes.append(
                    "No accepted row has a label, so their error is not being checked: label a "
                    "random share of them."
                )
            if 0 < self.labelled < self.rows:
                notes.append("If reviewed rows get most of the labels, coverage is mostly theirs.")
        return " ".join(notes)
