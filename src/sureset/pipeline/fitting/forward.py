"""Testing the promises forward in time: fit on earlier rows, and judge on later ones.

A promise is refuted only where a later period is worse than its limit, and also worse than the
calibration rows, each beyond noise. The first alone would blame time for an unlucky calibration.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Self

import numpy as np

from sureset._base.display import level, percent
from sureset._base.errors import SuresetWarning, listing
from sureset._base.inputs import Floats, Ints
from sureset._base.rates import FALSE_ALARM_RATE, Share, chance_of_rise
from sureset.certification.decisions import Decisions
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.outcomes import DecisionSummary, decision_summary
from sureset.certification.policy import Policy
from sureset.conformal.label_sets import LabelAnswers
from sureset.pipeline.answering import AnswerOptions, Answers
from sureset.pipeline.backtest import ROW_ORDER, Backtest, Period
from sureset.pipeline.fitting.calibrator import Calibrator
from sureset.pipeline.fitting.labelled import HeldOut, LabelledRows
from sureset.pipeline.fitting.order import Sign, TimeSigns
from sureset.pipeline.fitting.splitting import RandomSplitter, Timeline, cut_time
from sureset.pipeline.predictor import Predictor

Refit = Callable[[Ints], tuple[Predictor, int]]
"""Fits the same recipe on some of the table's rows, and says how many of them calibrated."""

_RuleSummary = tuple[str, Policy, DecisionSummary]
"""Whose rule it is, as in " for 'News'", the rule, and what it does to the later rows."""

_LATEST_SHARES = (0.5, 0.25)
_PERIODS, _BACKTESTED_SHARE, _PERIODS_OF_USE = 6, 0.6, 3
_FEWEST_ROWS, _FEWEST_EARLIER = 100, 40
# Rows that are known to change get less benefit of the doubt. Steady ones seldom come this far.
_ONCE_CHANGED = 0.1
_TIGHTER = (0.5, 0.25)
_OPTIONS = AnswerOptions()


@dataclass(frozen=True)
class _Promise:
    """That at most `limit` of some rows are lost. `whose` says which rows, as in " of 'yes'"."""

    risk: str
    whose: str
    limit: float

    def failure(self, lost: Share) -> str:
        if self.risk == "coverage":
            kept = percent(lost.rest.value)
            return f"coverage{self.whose} was {kept}, against a promised {level(1 - self.limit)}"
        rows = f"of{self.whose} were missed"
        if self.risk == "error":
            rows = f"accepted as{self.whose} were wrong"
        return f"{percent(lost.value)} of the rows {rows}, against a limit of {level(self.limit)}"


@dataclass(frozen=True)
class _Check:
    """A promise's losses among the calibration rows, and among a later period's."""

    promise: _Promise
    before: Share
    later: Share
    is_repeat: bool

    @property
    def chance(self) -> float:
        from scipy.special import bdtrc

        over_limit = float(bdtrc(self.later.hits - 1, self.later.total, self.promise.limit))
        return max(over_limit, chance_of_rise(self.before, self.later))

    def __add__(self, other: Self) -> Self:
        later = Share(self.later.hits + other.later.hits, self.later.total + other.later.total)
        # Periods share many calibration rows, so those count once.
        before = max(self.before, other.before, key=lambda share: share.total)
        return replace(self, before=before, later=later)


class _Trial:
    """A model fitted before a period, and its output for the period's rows."""

    def __init__(
        self,
        task: Calibrator,
        fitted: tuple[Predictor, int],
        table: LabelledRows,
        rows: Ints,
        is_repeat: bool = False,
    ) -> None:
        self.is_repeat = is_repeat
        """Whether other trials judge the same rows, so that this one is no period of its own."""
        self.alpha, self.fitted = task.recipe.alpha, fitted
        predictor, calibration_rows = fitted
        self.batch = predictor.read(table.features(rows), table.context(rows))
        self._y = task.outcomes(table.target.take(rows))
        self._summaries: dict[float, list[_RuleSummary]] = {1: []}
        if predictor.policy:
            answers = predictor.answer(self.batch, _OPTIONS, lazily=True)
            output, self._summaries[1] = answers.output, self._judged(predictor, answers)
        else:
            output = predictor.ask(self.batch.X)
        assert not isinstance(output, list)  # a trial has one model, and no folds
        self.later = HeldOut(table, rows, output)
        self.promises = task.coverage_promises(predictor.calibration, calibration_rows, self.later)

        # A row's place in the table fixes its random draws, since it need not have an id.
        context = replace(self.batch.context, ids=rows)
        if context.features is not None:
            context = replace(context, features=table.as_given(rows))
        regions = predictor.regions(output, task.recipe.alpha, context, _OPTIONS)
        self.covered = np.ones(len(rows), np.bool_)
        if regions is not None:
            self.covered = task.covered(regions, self.later.y)

    def coverage_checks(self) -> list[_Check]:
        alpha, missed = self.alpha, ~self.covered
        return [
            _Check(
                _Promise("coverage", whose, alpha),
                Share(int(alpha * (calibration_rows + 1)), calibration_rows),
                Share(int(missed[rows].sum()), int(rows.sum())),
                self.is_repeat,
            )
            for whose, (rows, calibration_rows) in self.promises.items()
        ]

    def summaries(self, strictness: float = 1) -> list[_RuleSummary]:
        if strictness not in self._summaries:
            tighter = self.fitted[0].tightened(strictness)
            answers = tighter.answer(self.batch, _OPTIONS, lazily=True)
            self._summaries[strictness] = self._judged(tighter, answers)
        return self._summaries[strictness]

    def _judged(self, predictor: Predictor, answers: Answers) -> list[_RuleSummary]:
        policy, made, y = predictor.policy, answers.decisions, self._y
        if isinstance(policy, Policy) and isinstance(made, Decisions):
            return [("", policy, policy.evaluate(made, y))]
        if isinstance(policy, MultilabelPolicy) and isinstance(made, LabelAnswers):
            judged = policy.evaluate(made, y)
            return [
                (f" for {name!r}", rule, judged[name]) for name, rule in policy.by_label.items()
            ]
        return []

    def rule_checks(self, strictness: float = 1) -> list[_Check]:
        return [
            _Check(
                _Promise(later.risk, f" {listing(later.labels, most=3)}{whose}", later.limit),
                Share(int(before.losses), before.rate.rows),
                Share(int(later.losses), later.rate.rows),
                self.is_repeat,
            )
            for whose, rule, judged in self.summaries(strictness)
            for before, later in zip(
                decision_summary(rule.counts, rule).promises, judged.promises, strict=True
            )
            if later.limit < 1 and later.rate.rows
        ]

    def period(self, timeline: Timeline) -> Period:
        times, checked = timeline.values[self.later.rows], self.promises[""][0]
        judged = [summary for *_, summary in self.summaries()]
        errors = [summary.error for summary in judged if summary.error and summary.error.rows]
        missed = [summary.missed for summary in judged if summary.missed and summary.missed.rows]
        return Period(
            float(times.min()),
            float(times.max()),
            len(times),
            int(checked.sum()),
            int(self.covered[checked].sum()),
            sum(summary.rows for summary in judged),
            sum(summary.accepted for summary in judged),
            sum(round(error.value * error.rows) for error in errors),
            max((rate.value for rate in missed), default=None),
        )


@dataclass(frozen=True)
class ForwardTester:
    """Tests one recipe on one table."""

    task: Calibrator
    table: LabelledRows
    splitter: RandomSplitter
    refit: Refit

    def backtests(
        self, predictor: Predictor, answered: Sequence[HeldOut]
    ) -> tuple[Backtest, ...] | Timeline:
        """The tests along the table's time, or else along each sign of one. Failures come first.

        If the rows change along an order that new rows won't show, gives that order instead:
        the model must then be fitted as if the user had named it.
        """
        table, tests = self.table, []
        # Only the real fit's warnings matter.
        with warnings.catch_warnings(action="ignore", category=SuresetWarning):
            if table.time:
                return (self._rolling(table.time),)
            # With weights, the promise is for other rows than these.
            if table.is_timeless or table.weights is not None or len(table) < _FEWEST_ROWS:
                return ()
            schema = predictor.guard.schema if predictor.guard else None
            signs = list(TimeSigns(table, schema, answered, self.task.recipe.task))
            for sign in sorted(signs, key=lambda sign: sign.tells_later):
                level = _ONCE_CHANGED if sign.changes else FALSE_ALARM_RATE
                if sign.tells_later:
                    tests += self._along(sign, level / len(signs))
                # Rows are often in an order that is not time, so there a promise must fail too.
                elif sign.timeline.name != ROW_ORDER or not all(
                    test.holds for test in self._along(sign, level)
                ):
                    times = sign.timeline.values  # a row without a time can only train
                    times = np.where(np.isnan(times), np.nanmin(times), times)
                    return replace(sign.timeline, values=times, is_inferred=True)
        return tuple(sorted(tests, key=lambda test: (test.holds, test.is_inferred)))

    def _along(self, sign: Sign, false_alarms: float) -> list[Backtest]:
        """One test, on each of the last two quarters of the rows, for all of a sign's columns."""
        times = sign.timeline.values
        known = times[~np.isnan(times)]
        if len(known) < _FEWEST_ROWS or np.ptp(known) == 0:
            return []
        trials = self._trials(times, sorted({cut_time(known, s) for s in _LATEST_SHARES}))
        test = self._judged(sign.timeline, trials, false_alarms, False)
        if not test.periods or (test.holds and test.is_inferred):
            return []
        others = [
            replace(test, column=other.name, is_date=other.is_date, latest=_latest(other))
            for other in sign.followers
        ]
        return [test] if test.holds else [test, *others]

    def _rolling(self, timeline: Timeline) -> Backtest:
        """A test on each of several periods, and the tightening that they call for."""
        shares = _BACKTESTED_SHARE * np.arange(1, _PERIODS + 1) / _PERIODS
        starts = sorted({cut_time(timeline.values, share) for share in shares})
        trials = self._trials(timeline.values, starts)
        if len(trials) >= _PERIODS_OF_USE:  # a model is used for longer than one short period
            aged = trials[-_PERIODS_OF_USE:]
            rows = np.concatenate([trial.later.rows for trial in aged])
            trials.append(_Trial(self.task, aged[0].fitted, self.table, rows, True))
        backtest = self._judged(timeline, trials, FALSE_ALARM_RATE, True)
        if not backtest.rule_failure:
            return backtest
        strictness = next((share for share in _TIGHTER if _is_borne_out(trials, share)), 0.0)
        return replace(backtest, strictness=strictness)

    def _trials(self, times: Floats, starts: Sequence[float]) -> list[_Trial]:
        trials, y = [], self.table.target.values
        for start, stop in pairwise([*starts, np.inf]):
            earlier = np.flatnonzero(times < start)
            if len(earlier) < _FEWEST_EARLIER or (y[earlier] == y[earlier[0]]).all():
                continue
            later = self.splitter.units(np.flatnonzero((times >= start) & (times < stop)))
            fitted = self.refit(earlier)
            trials.append(_Trial(self.task, fitted, self.table, later.independent_rows()))
        return trials

    def _judged(
        self, timeline: Timeline, trials: Sequence[_Trial], false_alarms: float, is_rolling: bool
    ) -> Backtest:
        of_rule = [trial.rule_checks() for trial in trials]
        each = false_alarms / (1 + any(of_rule))
        rule_failure = _failure(of_rule, each)
        if is_rolling and timeline.is_inferred and not rule_failure:
            errors = [[c for c in checks if c.promise.risk == "error"] for checks in of_rule]
            rule_failure = _failure(errors, _ONCE_CHANGED)
        return Backtest(
            timeline.name,
            timeline.is_date,
            is_rolling,
            float(timeline.values.max()) if is_rolling else _latest(timeline),
            self.task.recipe.alpha,
            tuple(trial.period(timeline) for trial in trials if not trial.is_repeat),
            _failure([trial.coverage_checks() for trial in trials], each),
            rule_failure,
            is_inferred=timeline.is_inferred,
        )


def _latest(timeline: Timeline) -> float:
    """The last time that the rows speak for. A month or a year that is a number may still run."""
    times = np.unique(timeline.values[~np.isnan(timeline.values)])
    is_whole = timeline.is_date or timeline.is_inferred or len(times) < 2
    return float(times[-1 if is_whole else -2])


def _totals(by_period: Sequence[list[_Check]]) -> list[_Check]:
    """Each promise's check over all the periods together."""
    totals: dict[_Promise, _Check] = {}
    for check in chain(*by_period):
        if not check.is_repeat:
            so_far = totals.get(check.promise)
            totals[check.promise] = so_far + check if so_far else check
    return list(totals.values())


def _failure(by_period: Sequence[list[_Check]], false_alarms: float) -> str:
    """The plainest failure beyond noise, in words, or nothing."""
    checks = [*chain(*by_period), *(_totals(by_period) if len(by_period) > 1 else ())]
    worst = min(checks, key=lambda check: check.chance, default=None)
    if worst is None or worst.chance * len(checks) > false_alarms:
        return ""
    return worst.promise.failure(worst.later)


def _is_borne_out(trials: Sequence[_Trial], strictness: float) -> bool:
    """Whether a tighter rule is seen to keep the limits, in the periods that went wrong too."""
    by_period = [trial.rule_checks(strictness) for trial in trials]
    went_wrong = [trial for trial in trials if _failure([trial.rule_checks()], 0.05)]
    # A rule that accepts nothing can't fail, but the real one, on more rows, may accept some.
    is_tested = all(
        any(later.accepted for *_, later in trial.summaries(strictness))
        for trial in went_wrong or trials
    )
    is_kept = all(check.later.value <= check.promise.limit for check in _totals(by_period))
    return is_tested and is_kept and not _failure(by_period, FALSE_ALARM_RATE)
