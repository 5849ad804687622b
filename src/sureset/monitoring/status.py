"""What a monitor has to say: its alarms, its rates and the stream's course."""

import math
from dataclasses import dataclass

import numpy as np

from sureset._base.display import (
    DASH,
    Block,
    Result,
    Table,
    amount,
    columns_of,
    level,
    percent,
    quantity,
)
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Floats, Ints
from sureset._base.labels import Label
from sureset._base.rates import Rate
from sureset.evaluation.fairness import HOW_TO_AUDIT
from sureset.evaluation.singletons import PosteriorError, SingletonError


@dataclass(frozen=True, repr=False, eq=False)
class History(Result):
    """A monitor's stream in equal stretches of rows. A late label counts where its row came.

    `sureset.plot.history` draws it. A rate is NaN in a stretch that has too few labels for it.

    Attributes
    ----------
    ends : ndarray of int
        How many rows the stream had at the end of each stretch.
    labelled : ndarray of int
        The labelled rows in each.
    coverage, error, automated : ndarray of float
        The share of sets or intervals that held the truth, of accepted rows that were wrong, and
        of rows that the rule accepted. Coverage is weighted where accepted rows are audited.
    size : ndarray of float
        The mean size of the sets, or width of the intervals.
    alpha : float or None
        The promised share of misses, if the model gives sets or intervals.
    max_error : float or None
        The rule's largest limit, if there is a rule.
    alarm_rows : tuple of int
        The rows at which alarms were raised.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression(np.zeros(19), np.arange(1, 20))
    >>> monitor = sureset.Monitor(cal)
    >>> _ = monitor.update(np.zeros(64), np.repeat([0, 100], 32))
    >>> monitor.status().history.coverage.tolist()
    [1.0, 0.0]
    """

    ends: Ints
    labelled: Ints
    coverage: Floats
    error: Floats
    automated: Floats
    size: Floats
    alpha: float | None
    max_error: float | None
    alarm_rows: tuple[int, ...]

    def _columns(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def _blocks(self) -> list[Block]:
        lines = [
            (f"{end:,}", f"{labelled:,}", *map(percent, rates), quantity(size))
            for end, labelled, *rates, size in zip(*self._columns().values(), strict=True)
        ]
        header = ("up to row", "labelled", "coverage", "wrong", "automated", "mean size")
        return [Table("The stream so far", header, lines)]


DRIFT, ERROR, MISSED, COVERAGE = "drift", "error", "missed", "coverage"
_FINDINGS_NAMED, _FEWEST_TO_SHOW = 2, 30


@dataclass(frozen=True)
class Alarm:
    """Something that the stream has shown beyond noise.

    Attributes
    ----------
    kind : {"drift", "coverage", "error", "missed"}
        "error" is about accepted rows that are wrong, and "missed" about a class's true rows that
        are accepted as something else.
    row : int
        How many rows the stream had when the alarm was raised.
    finding : str
        What was found, in words.
    label : label or None
        The class that it concerns, if it is about just one.
    """

    kind: str
    row: int
    finding: str
    label: Label | None = None


@dataclass(frozen=True)
class AcceptedError:
    """A rule's limit beside what the labels show.

    Attributes
    ----------
    max_error : float
        The limit. It is NaN for a class that only shares a promise with others.
    error : Rate
        The share that is wrong or missed, among the labelled rows.
    alarm : bool
        Whether an alarm has been raised on this limit.
    """

    max_error: float
    error: Rate
    alarm: bool

    def _cells(self) -> tuple[str, ...]:
        limit = DASH if math.isnan(self.max_error) else level(self.max_error)
        wrong = self.error.described("no labels yet")
        return limit, f"{self.error.rows:,}", wrong, "ALARM" if self.alarm else ""


@dataclass(frozen=True)
class LatestBatch:
    """The latest batch that has any label. Batches of under 16 rows go together.

    Attributes
    ----------
    rows : int
        Its rows that are still in the window.
    coverage : Rate
    error : Rate or None
        The share of its labelled decisions that were wrong, if there is a rule.
    """

    rows: int
    coverage: Rate
    error: Rate | None


@dataclass(frozen=True, repr=False, eq=False)
class MonitorStatus(Result):
    """Whether the promises still hold. Alarms allow for repeated looks; the intervals don't.

    Attributes
    ----------
    alarm : bool
        Whether any alarm has been raised.
    holds : bool
        No alarm speaks against a promise. Drift doesn't while labels steer an adapting monitor.
    alarms : tuple of Alarm
        Earliest first.
    false_alarm, window, alpha, adapts
        The monitor's options.
    rows, labelled : int
        The rows so far, each counted once, and those that have a label.
    repeats : int
        Rows that were fed again, and not counted again.
    reused_ids : int
        New rows that came under the id of an earlier row.
    corrected : int
        Labels that replaced another.
    lost_labels : int
        Labels for rows that were never seen, or have left the window.
    set_aside : int
        Labels in the window that don't count yet, since they can't stand for the rows without one.
    level : float
        The alpha that the next set is made with. At 0 or below, a set has every label.
    coverage, recent_coverage : Rate
        Over the whole stream, and over the latest labelled rows. Under a rule, the labelled rows
        are weighted to stand for all the accepted rows and all the reviewed ones.
    mean_size : float
        The mean size of the sets, or width of the intervals.
    singleton_error : Rate
        The share of one-label sets that were wrong.
    automated : Rate or None
        The share of rows that the rule accepts.
    error : Rate or None
        The share of all its labelled decisions that were wrong.
    by_predicted : dict of label to AcceptedError
        The same for each answer that the rule accepts.
    accepted : AcceptedError or None
        The answers that share one promise, together.
    by_promise : dict of str to AcceptedError
        Any further limits on the error, such as each stratum's.
    missed : dict of str to AcceptedError
        Each limit on the true rows that are accepted as something else.
    latest : LatestBatch
        Coverage and error in the latest labelled batch alone.
    history : History
        The stream's course.
    posterior : PosteriorError or None
        For classes, the estimates from the sizes of the recent rows' sets.
    estimate : SingletonError or None
        For classes at a fixed level, the estimates from calibration under the recent class mix.

    Examples
    --------
    >>> import sureset
    >>> monitor = sureset.Monitor(sureset.calibrate_regression([0] * 19, range(1, 20)))
    >>> _ = monitor.update([0] * 50, [100] * 50)
    >>> status = monitor.status()
    >>> status.holds, status.alarms[0].finding
    (False, 'coverage is below 90%')
    """

    alarm: bool
    holds: bool
    alarms: tuple[Alarm, ...]
    false_alarm: float
    rows: int
    labelled: int
    repeats: int
    reused_ids: int
    corrected: int
    lost_labels: int
    set_aside: int
    window: int
    alpha: float
    adapts: bool
    level: float
    coverage: Rate
    recent_coverage: Rate
    mean_size: float
    singleton_error: Rate
    automated: Rate | None
    error: Rate | None
    by_predicted: dict[Label, AcceptedError]
    accepted: AcceptedError | None
    by_promise: dict[str, AcceptedError]
    missed: dict[str, AcceptedError]
    latest: LatestBatch
    history: History
    _noun: str
    posterior: PosteriorError | None = None
    estimate: SingletonError | None = None

    def _columns(self) -> Frame:
        summary = self.to_dict()
        return columns_of(
            [{**summary, "alarms": "; ".join(alarm.finding for alarm in self.alarms)}]
        )

    def _blocks(self) -> list[Block]:
        return [self._headline(), *self._details()]

    def _headline(self, remedy: str = "recalibrate on recent labelled rows") -> str:
        """The status in a few plain sentences. `remedy` is what to advise after an alarm."""
        return " ".join([self._verdict(remedy), *self._figures(), *self._doubt()])

    def _details(self) -> list[Block]:
        """The tables behind the headline."""
        blocks: list[Block] = [" ".join(notes)] if (notes := self._notes()) else []
        if self.alarms:
            found = [(alarm.finding, f"{alarm.row:,}") for alarm in self.alarms]
            blocks.append(Table("", ("alarm", "raised at row"), found))
        pooled = {"together": self.accepted} if self.accepted else {}
        for header, limits in (
            (
                ("accepted as", "certified", "labelled", "wrong"),
                self.by_predicted | pooled | self.by_promise,
            ),
            (("truly", "limit", "labelled", "missed"), self.missed),
        ):
            alarms_first = sorted(limits.items(), key=lambda item: not item[1].alarm)
            if lines := [(str(name), *limit._cells()) for name, limit in alarms_first]:
                blocks.append(Table("", (*header, ""), lines))
        if self.coverage.rows:
            observed = {f"coverage (promised: {level(1 - self.alpha)})": self.coverage}
            if self.recent_coverage.rows < self.coverage.rows:
                observed["coverage of the latest"] = self.recent_coverage
            if self.singleton_error.rows:
                observed["one-label sets wrong"] = self.singleton_error
            rates = [(name, f"{rate.rows:,}", str(rate)) for name, rate in observed.items()]
            blocks.append(Table("", ("among labelled rows", "rows", "share (95% interval)"), rates))
        if self.posterior is not None:
            blocks.append(f"What follows is for the latest {amount(self.posterior.rows)}.")
            blocks += [
                *(self.estimate._blocks() if self.estimate else []),
                *self.posterior._blocks(),
            ]
        return blocks

    def _verdict(self, remedy: str) -> str:
        seen = f"{amount(self.rows)}, {self.labelled:,} of them labelled"
        if not self.alarm:
            return (
                f"No alarm after {seen}. While nothing changes, the chance of ever raising a "
                f"false one is at most {level(self.false_alarm)}."
            )
        if self.holds:
            return f"After {seen}, the data has drifted, and the {self._noun} are adapting to it."
        broken = [alarm.finding for alarm in self.alarms if alarm.kind != DRIFT]
        findings = broken or [alarm.finding for alarm in self.alarms]
        named = ", and ".join(findings[:_FINDINGS_NAMED])
        if broken:
            return (
                f"ALARM after {seen}: the labels show that {named}. Have a person check the "
                f"answers, and {remedy}."
            )
        return (
            f"ALARM after {seen}: the data no longer looks like the calibration data ({named}), so "
            f"the promises can't be relied on. Check the inputs; if they are right, {remedy}."
        )

    def _figures(self) -> list[str]:
        said = []
        if self.automated and self.error and self.rows:
            said.append(f"The rule accepts {percent(self.automated.value)} of the rows.")
            if not math.isnan(self.error.value):
                said.append(f"Of those checked, {self.error} are wrong.")
            elif self.automated.value:
                said.append(
                    "None of them has a label yet. Their error can be checked once a random share "
                    "of them has been audited."
                )
        if known := {k: cap for k, cap in self.missed.items() if not math.isnan(cap.error.value)}:
            worst = max(known, key=lambda name: known[name].error.low / known[name].max_error)
            said.append(f"Of the rows that are truly {worst}, {known[worst].error} are missed.")
        if not math.isnan(self.coverage.value):
            promised = level(1 - self.alpha)
            said.append(f"Coverage is {self.coverage}, against a promised {promised}.")
        said += self._latest()
        if self._noun == "intervals" and not math.isnan(self.mean_size):
            said.append(f"The intervals are {quantity(self.mean_size)} wide on average.")
        elif self.adapts and self._noun == "sets":
            now = percent(min(max(1 - self.level, 0), 1))
            said.append(f"To hold {level(1 - self.alpha)} coverage, sets are now made at {now}.")
        return said

    def _latest(self) -> list[str]:
        """Only where it is a sizeable part of the labelled rows, and not all of them."""
        pairs = {
            "{} of the checked decisions are wrong": (self.latest.error, self.error),
            "coverage is {}": (self.latest.coverage, self.coverage),
        }
        parts = [
            words.format(latest)
            for words, (latest, whole) in pairs.items()
            if latest
            and whole
            and _FEWEST_TO_SHOW <= latest.rows < whole.rows
            and latest.value >= 0
        ]
        return [f"In the latest labelled batch, {', and '.join(parts)}."] if parts else []

    def _doubt(self) -> list[str]:
        """Explains a figure whose whole interval is on the wrong side, yet has raised no alarm."""
        limits = {f"the error of {k!r} decisions": seen for k, seen in self.by_predicted.items()}
        limits |= {f"the error for {k}": seen for k, seen in self.by_promise.items()}
        limits |= {"the error": self.accepted} if self.accepted else {}
        limits |= {f"the missed share of {k}": seen for k, seen in self.missed.items()}
        past = [
            f"{name}, {percent(seen.error.value)} against {level(seen.max_error)}"
            for name, seen in limits.items()
            if seen.error.low > seen.max_error
        ]
        if self.coverage.high < 1 - self.alpha and not self.adapts:
            past.append("coverage")
        words = (
            f"Past its limit: {'; '.join(past[:_FINDINGS_NAMED])}. An alarm needs more evidence, "
            "since it allows for repeated checks and for the calibration's own noise. Label more "
            "rows to settle it, or evaluate the latest batch on its own."
        )
        return [words] if past and self.holds else []

    def _notes(self) -> list[str]:
        counted = {
            "Rows that were fed again, and count once: {}.": self.repeats,
            "Rows that came under an earlier row's id with other values, and count as new: {}.": (
                self.reused_ids
            ),
            "Labels that were corrected, and count as they now stand: {}.": self.corrected,
            f"Labels that were not used, as their rows are not among the latest {self.window:,} "
            "that were fed: {}.": self.lost_labels,
            "Labels that don't count yet, since their rows are no random sample of those that wait "
            f"for one: {{}}. {HOW_TO_AUDIT}": self.set_aside,
        }
        return [words.format(f"{count:,}") for words, count in counted.items() if count]
