"""Testing the promises forward in time: fit on earlier rows, and judge on later ones.

A promise is refuted only where a later period is worse than its limit, and also worse than the
calibration rows, each beyond noise. The first alone would blame time for an unlucky calibration.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from sureset._base.display import level, percent
from sureset._base.errors import SuresetWarning, listing
from sureset._base.inputs import Ints
from sureset._base.rates import FALSE_ALARM_RATE
from sureset.certification.outcomes import DecisionSummary, decision_summary
from sureset.data.schema.column import DATE
from sureset.guard.shares import Share, chance_of_rise
from sureset.pipeline.backtest import Backtest, Period
from sureset.pipeline.fitting.calibrators.base import Calibrator
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.splitting import Splitter
from sureset.pipeline.fitting.timeline import Timeline, cut_time
from sureset.pipeline.predictor import Predictor

Refit = Callable[[Ints], Predictor]
"""Fits the same recipe on some of the table's rows."""

_LATEST_SHARES = (0.5, 0.25)
_PERIODS, _BACKTESTED_SHARE, _PERIODS_OF_USE = 6, 0.6, 3
_FEWEST_ROWS, _FEWEST_EARLIER = 100, 40
_TIGHTER = (0.5, 0.25)
_LOST, _KEPT = "<lost>", "<kept>"


@dataclass(frozen=True)
class _Check:
    """One promise: its losses among the calibration rows, and among a later period's."""

    words: str
    """A sentence with a place for the later rate."""
    limit: float
    before: Share
    later: Share
    is_repeat: bool

    @property
    def chance(self) -> float:
        from scipy.special import bdtrc

        over_limit = float(bdtrc(self.later.hits - 1, self.later.total, self.limit))
        return max(over_limit, chance_of_rise(self.before, self.later))

    def __add__(self, other: "_Check") -> "_Check":
        later = Share(self.later.hits + other.later.hits, self.later.total + other.later.total)
        # Periods share many calibration rows, so those count once.
        before = max(self.before, other.before, key=lambda share: share.total)
        return replace(self, before=before, later=later)


class _Trial:
    """A model fitted before a period, and its output for the period's rows."""

    def __init__(
        self,
        task: Calibrator,
        predictor: Predictor,
        table: LabelledRows,
        rows: Ints,
        is_repeat: bool = False,
    ) -> None:
        self.is_repeat = is_repeat
        """Whether other trials judge the same rows, so that this one is no period of its own."""
        features, guard = table.features(rows), predictor.guard
        self.task, self.predictor = task, predictor
        self.later = HeldOut(table, rows, predictor.ask(features))
        self.inspection = guard.inspect(features) if guard else None
        self.covered = task.covered(predictor.calibration, self.later)
        self.promises = task.coverage_promises(predictor.calibration, self.later)

    def coverage_checks(self) -> Iterator[_Check]:
        alpha, missed = self.task.recipe.alpha, ~self.covered
        for whose, (is_own, rows) in self.promises.items():
            words = f"coverage{whose} was {_KEPT}, against a promised {level(1 - alpha)}"
            before = Share(int(alpha * (rows + 1)), rows)
            yield _Check(
                words,
                alpha,
                before,
                Share(int(missed[is_own].sum()), int(is_own.sum())),
                self.is_repeat,
            )

    def summaries(self, strictness: float = 1) -> list[tuple[str, Any, Any]]:
        """For each rule: whose it is, and what it does to its own rows and to the later ones."""
        if self.predictor.policy is None:
            return []
        predictor, later = self.predictor.tightened(strictness), self.later
        decisions = predictor.decide(later.output, self.inspection, later.strata)
        outcomes = self.task.outcomes(later.table.target.take(later.rows))
        judged = predictor.policy.evaluate(decisions, outcomes)
        if not hasattr(judged, "by_label"):
            return [("", _own(predictor.policy), judged)]
        rules = predictor.policy.by_label.items()
        return [(f" for {name!r}", _own(rule), judged[name]) for name, rule in rules]

    def rule_checks(self, strictness: float) -> Iterator[_Check]:
        for whose, calibrated, judged in self.summaries(strictness):
            for before, later in zip(calibrated.promises, judged.promises, strict=True):
                labels = listing(later.labels, most=3)
                rows = f"{_LOST} of the rows accepted as {labels}{whose} were wrong"
                if later.risk == "missed":
                    rows = f"{_LOST} of the rows of {labels}{whose} were missed"
                if later.limit < 1 and later.rate.rows:
                    own, new = (Share(int(one.losses), one.rate.rows) for one in (before, later))
                    words = f"{rows}, against a limit of {level(later.limit)}"
                    yield _Check(words, later.limit, own, new, self.is_repeat)

    def period(self, times: np.ndarray) -> Period:
        own, judged = times[self.later.rows], [later for *_, later in self.summaries()]
        missed = [one.missed.value for one in judged if one.missed and one.missed.rows]
        checked = self.promises[""][0]
        return Period(
            float(own.min()),
            float(own.max()),
            len(own),
            int(checked.sum()),
            int(self.covered[checked].sum()),
            sum(one.rows for one in judged),
            sum(one.accepted for one in judged),
            sum(round(one.error.value * one.error.rows) for one in judged if one.error.rows),
            max(missed, default=None),
        )


@dataclass(frozen=True)
class Tester:
    """Tests one recipe on one table."""

    task: Calibrator
    table: LabelledRows
    splitter: Splitter
    refit: Refit

    def along_dates(self, predictor: Predictor) -> tuple[Backtest, ...]:
        """One test for each date column, on each of the last two quarters of its rows."""
        schema = predictor.guard.schema if predictor.guard else None
        dated = [at for at, one in enumerate(schema.columns if schema else ()) if one.kind == DATE]
        if self.table.weights is not None:  # the promise is then for other rows than these
            return ()
        if not schema or not dated or len(self.table) < _FEWEST_ROWS:
            return ()
        values, tests = schema.read(self.table.X), []
        for at in dated:
            times = values[:, at]
            known = times[~np.isnan(times)]
            if len(known) >= _FEWEST_ROWS and np.ptp(known) > 0:
                timeline = Timeline(schema.names[at], times, is_date=True)
                trials = self._trials(times, sorted({cut_time(known, s) for s in _LATEST_SHARES}))
                tests.append(self._judged(timeline, trials, FALSE_ALARM_RATE / len(dated), False))
        return tuple(test for test in tests if test.periods)

    def rolling(self, timeline: Timeline) -> Backtest:
        """A test on each of several periods, and the tightening that they call for."""
        shares = _BACKTESTED_SHARE * np.arange(1, _PERIODS + 1) / _PERIODS
        starts = sorted({cut_time(timeline.values, share) for share in shares})
        trials = self._trials(timeline.values, starts)
        if len(trials) >= _PERIODS_OF_USE:  # a model is used for longer than one short period
            aged = trials[-_PERIODS_OF_USE:]
            rows = np.concatenate([trial.later.rows for trial in aged])
            with _quietly():
                trials.append(_Trial(self.task, aged[0].predictor, self.table, rows, True))
        backtest = self._judged(timeline, trials, FALSE_ALARM_RATE, True)
        if not backtest.rule_failure:
            return backtest
        strictness = next((one for one in _TIGHTER if _is_borne_out(trials, one)), 0.0)
        return replace(backtest, strictness=strictness)

    def _trials(self, times: np.ndarray, starts: Sequence[float]) -> list[_Trial]:
        trials, y = [], self.table.target.values
        for start, stop in pairwise([*starts, np.inf]):
            earlier = np.flatnonzero(times < start)
            if len(earlier) < _FEWEST_EARLIER or (y[earlier] == y[earlier[0]]).all():
                continue
            later = self.splitter.units(np.flatnonzero((times >= start) & (times < stop)))
            with _quietly():
                predictor = self.refit(earlier)
                trials.append(_Trial(self.task, predictor, self.table, later.independent_rows()))
        return trials

    def _judged(
        self, timeline: Timeline, trials: Sequence[_Trial], false_alarms: float, is_rolling: bool
    ) -> Backtest:
        with _quietly():
            periods = tuple(one.period(timeline.values) for one in trials if not one.is_repeat)
            of_rule = [list(trial.rule_checks(1)) for trial in trials]
        each = false_alarms / (1 + any(of_rule))
        return Backtest(
            timeline.name,
            timeline.is_date,
            is_rolling,
            float(np.nanmax(timeline.values)),
            self.task.recipe.alpha,
            periods,
            _failure([list(trial.coverage_checks()) for trial in trials], each),
            _failure(of_rule, each),
        )


def _quietly() -> AbstractContextManager[None]:
    """Only the real fit's warnings matter."""
    return warnings.catch_warnings(action="ignore", category=SuresetWarning)


def _own(policy: Any) -> DecisionSummary:
    return decision_summary(policy.counts, policy)


def _with_totals(by_period: Sequence[Sequence[_Check]]) -> tuple[list[_Check], list[_Check]]:
    """Each period's checks, and each promise's check over all the periods together."""
    totals: dict[str, _Check] = {}
    checks = [check for period in by_period for check in period]
    for check in (one for one in checks if not one.is_repeat):
        totals[check.words] = totals[check.words] + check if check.words in totals else check
    return checks, list(totals.values())


def _failure(by_period: Sequence[Sequence[_Check]], false_alarms: float) -> str:
    """The plainest failure beyond noise, in words, or nothing."""
    checks, totals = _with_totals(by_period)
    checks += totals if len(by_period) > 1 else []
    worst = min(checks, key=lambda check: check.chance, default=None)
    if worst is None or worst.chance * len(checks) > false_alarms:
        return ""
    words = worst.words.replace(_LOST, percent(worst.later.value))
    return words.replace(_KEPT, percent(worst.later.rest.value))


def _is_borne_out(trials: Sequence[_Trial], strictness: float) -> bool:
    """Whether a tighter rule is seen to keep the limits, in the periods that went wrong too."""
    with _quietly():
        by_period = [list(trial.rule_checks(strictness)) for trial in trials]
        went_wrong = [trial for trial in trials if _failure([list(trial.rule_checks(1))], 0.05)]
        # A rule that accepts nothing can't fail, but the real one, on more rows, may accept some.
        is_tested = all(
            any(later.accepted for *_, later in trial.summaries(strictness))
            for trial in went_wrong or trials
        )
    is_kept = all(check.later.value <= check.limit for check in _with_totals(by_period)[1])
    return is_tested and is_kept and not _failure(by_period, FALSE_ALARM_RATE)
