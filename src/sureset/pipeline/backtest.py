"""How the promises fared on rows later than those that they were made from."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from sureset._base.display import DASH, Block, Result, Table, columns_of, level, percent, plain
from sureset._base.errors import listing
from sureset._base.frames import Frame
from sureset._base.inputs import check_count, check_number, check_share
from sureset._base.rates import Rate

_ANY_TIME = 1e300
ROW_ORDER = "row order"


@dataclass(frozen=True)
class Period:
    """A stretch of rows, judged by a model that was fitted on the rows before it.

    `checked` rows count for coverage. `missed` is the worst class's share of rows that were
    accepted as something else, or None where there are no classes or no rule.
    """

    start: float
    end: float
    rows: int
    checked: int
    covered: int
    answers: int = 0
    accepted: int = 0
    wrong: int = 0
    missed: float | None = None

    def __post_init__(self) -> None:
        for name in ("start", "end"):
            check_number(getattr(self, name), name, least=-_ANY_TIME, most=_ANY_TIME)
        check_count(self.checked, "checked", least=check_count(self.covered, "covered", least=0))
        check_count(self.accepted, "accepted", least=check_count(self.wrong, "wrong", least=0))
        check_count(self.answers, "answers", least=self.accepted)

    @property
    def coverage(self) -> Rate:
        return Rate.of(self.covered, self.checked)

    @property
    def automated(self) -> Rate:
        return Rate.of(self.accepted, self.answers)

    @property
    def error(self) -> Rate:
        return Rate.of(self.wrong, self.accepted)


@dataclass(frozen=True, repr=False, eq=False)
class Backtest(Result):
    """The promises, tested forward in time: an estimator's `backtest_`.

    With `time=`, a model is fitted before each of several periods and judged on it. Without, the
    same is done for two periods along each sign of time, such as a date column. A steady process
    is taken for a changing one at most about 1% of the time.

    Attributes
    ----------
    column : str
        What orders the rows: a column, or "row order" for their order in the table.
    periods : tuple of Period
        Each has `start`, `end` and `rows`, the rates `coverage`, `automated` and `error`, and
        `missed`. They describe the rule as it was asked for, before any tightening.
    holds : bool
        Whether every promise was borne out.
    coverage_failure, rule_failure : str
        The worst failure beyond noise, in words, or nothing.
    strictness : float
        1 if the rule stands; the share of its limits at which it was certified instead, if it
        was tightened; and 0 if it was withheld.
    is_inferred : bool
        Whether `column` was taken for time because of how the rows change along it.
    reason : str
        What a row is told that goes to review because it is dated after a test that failed.

    Examples
    --------
    >>> import numpy as np, sureset
    >>> random = np.random.default_rng(0)
    >>> x, day = random.normal(size=(800, 1)), np.arange(800)
    >>> y = x[:, 0] + random.normal(size=800)
    >>> backtest = sureset.ConformalRegressor().fit(x, y, time=day).backtest_
    >>> backtest.holds, len(backtest.periods)
    (True, 6)
    """

    column: str
    is_date: bool
    is_rolling: bool
    """Whether the fit went by this time. If not, only rows dated after `latest` are affected."""
    latest: float
    alpha: float
    periods: tuple[Period, ...]
    coverage_failure: str = ""
    rule_failure: str = ""
    strictness: float = 1.0
    is_inferred: bool = False

    def __post_init__(self) -> None:
        check_share(self.alpha, "alpha")
        check_number(self.latest, "latest", least=-_ANY_TIME, most=_ANY_TIME)
        check_number(self.strictness, "strictness", most=1)

    @property
    def holds(self) -> bool:
        return not (self.coverage_failure or self.rule_failure)

    @property
    def expires(self) -> bool:
        """Whether rows dated after `latest` are outside the promises."""
        return not (self.is_rolling or self.holds)

    @property
    def reason(self) -> str:
        latest = self._shown_time(self.latest)
        if self.is_inferred:
            return (
                f"{self.column} is above {latest}, the largest in the table that was sorted by it"
            )
        return f"{self.column} is after {latest}, and the data changes with time"

    def _shown_time(self, time: float) -> str:
        """A time as the user would write it."""
        if not self.is_date:
            return f"{time:.10g}"
        return str(datetime.date(1970, 1, 1) + datetime.timedelta(days=int(time // 1)))

    def _headline(self, others: Sequence["Backtest"] = ()) -> str:
        """The outcome in plain words, with what to do about it. `others` have expired as it has."""
        failures = "; and ".join(filter(None, (self.coverage_failure, self.rule_failure)))
        along = "the order of the rows" if self.column == ROW_ORDER else repr(self.column)
        if self.expires and self.is_inferred:
            return (
                f"The table is sorted by {along}, which may count time, and the promises did not "
                f"carry over to its larger values. So they end at {self._shown_time(self.latest)}, "
                "its largest."
            )
        if self.expires:
            limits = [f"{t.column!r} after {t._shown_time(t.latest)}" for t in others[:2]]
            also = f" The same goes for {' and '.join(limits)}" if others else ""
            also += f", and for {listing(t.column for t in others[2:])}" if others[2:] else ""
            return (
                f"The data changes with {along}. When tested on later rows, {failures}. So rows "
                f"dated after {self._shown_time(self.latest)} get no decision and no promise of "
                f"coverage.{also}{'.' * bool(also)} To serve later rows, fit with --time "
                f"{self.column!r} (in Python, time=)."
            )
        inferred = (
            f"The data changes with {along}, so that is taken for time, as with --time. If it is "
            "not time, give --time none (in Python, time=False)."
        ) * self.is_inferred
        if not self.periods:
            few = f"There are too few rows or times in {along} to test on later rows."
            return f"{inferred} {few}".lstrip()
        if self.holds:
            held = f"When the model was fitted, its promises held in a test along {along}."
            return f"{inferred} {held}".lstrip()
        opening = inferred or f"The data changes with {along}."
        opening += f" When tested on later rows, {failures}."
        steps = [opening]
        if self.rule_failure and self.strictness:
            steps.append(
                f"So the rule is tightened, to {level(self.strictness)} of each limit, which kept "
                "the promise in every period."
            )
        elif self.rule_failure:
            steps.append(
                "No tighter rule did better, so the rule is withheld and every row goes to review. "
                "Fit again on rows since the change, or add columns that explain it."
            )
        if self.coverage_failure:
            steps.append(
                "Coverage is not promised for new rows, but sureset monitor --adapt can keep "
                "it, by learning from each outcome as it comes."
            )
        return " ".join(steps)

    def _records(self) -> list[dict[str, object]]:
        return [
            {
                "start": self._shown_time(period.start),
                "end": self._shown_time(period.end),
                "rows": period.rows,
            }
            | {name: getattr(period, name) for name in ("coverage", "automated", "error", "missed")}
            for period in self.periods
        ]

    def _columns(self) -> Frame:
        return columns_of(self._records())

    def to_dict(self) -> dict[str, Any]:
        described = {"holds": self.holds, "latest": self._shown_time(self.latest)}
        return super().to_dict() | described | {"periods": plain(self._records())}

    def _blocks(self) -> list[Block]:
        has_rule = any(period.answers for period in self.periods)
        lines = [
            (
                f"{self._shown_time(period.start)} to {self._shown_time(period.end)}",
                f"{period.rows:,}",
                *(
                    percent(rate.value)
                    for rate in (period.coverage, period.automated, period.error)
                ),
                DASH if period.missed is None else percent(period.missed),
            )[: 6 if has_rule else 3]
            for period in self.periods
        ]
        header = ("period", "rows", "coverage", "automated", "wrong", "missed")
        title = "Each period, judged by a model fitted on the rows before it"
        return [
            self._headline(),
            *([Table(title, header[: len(lines[0])], lines)] if lines else []),
        ]


class FindingRank(IntEnum):
    """How much a finding matters. Python warns of all but a note."""

    ALERT, WARNING, NOTE = range(3)


@dataclass(frozen=True)
class FitFinding:
    rank: FindingRank
    text: str


def backtest_details(backtests: Sequence[Backtest]) -> list[Block]:
    """Each test's periods once, though several columns may share it."""
    tests = {test.periods: test for test in reversed(backtests)}.values()
    return [block for test in reversed(tests) for block in test._blocks()[test.expires :]]


def fit_findings(backtests: Sequence[Backtest], copies: int) -> list[FitFinding]:
    """What a fit found that its user should know, the gravest first. An alert undoes a promise."""
    expired = [test for test in backtests if test.expires and not test.is_inferred]
    findings = [FitFinding(FindingRank.ALERT, expired[0]._headline(expired[1:]))] if expired else []
    for test in backtests:
        if test.is_rolling:
            usual = FindingRank.WARNING if test.is_inferred else FindingRank.NOTE
            findings.append(
                FitFinding(usual if test.holds else FindingRank.ALERT, test._headline())
            )
        elif test.is_inferred:
            findings.append(FitFinding(FindingRank.NOTE, test._headline()))
    if copies:
        text = (
            f"{copies:,} of the labelled rows look like exact or near copies of others, or "
            "repeat their id. "
            if copies > 1
            else "One labelled row looks like a copy of another, or repeats its id. "
        ) + (
            "A row and its copies count as one piece of evidence, so that the promises hold for "
            "new rows too. More copies would add no evidence."
        )
        findings.append(FitFinding(FindingRank.WARNING, text))
    return sorted(findings, key=lambda finding: finding.rank)
