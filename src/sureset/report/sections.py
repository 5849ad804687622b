"""Which figures each kind of result gets, and how to read them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sureset import plot
from sureset.certification.automation import AutomationCurve
from sureset.certification.policy import Policy
from sureset.evaluation.profile import IntervalProfile, LevelProfile
from sureset.evaluation.reliability import Reliability
from sureset.jobs.summary import Summary
from sureset.models.reliance import Reliance
from sureset.monitoring.history import History
from sureset.pipeline.backtest import Backtest
from sureset.plot.chart import MOST_NAMED, NAMED_AMONG_MANY, column_means, named, shortened

_CALIBRATION = "From the calibration rows"
_LEFT_OUT = f"{_CALIBRATION}, each judged by the others"
_EVALUATED = "From the evaluated rows"
_RUNS = "From the test rows of all runs together"
_UNTESTED = " These rows set the thresholds, so only new rows can test the promise."
_WORST_OF_MANY = " The labels shown are the worst of many, and owe some of that to chance."
_STOPS_SHORT = (
    " A certified rule stops short of its limit, to allow for chance and to keep within any cap on "
    "missed rows."
)
_KEPT = "On or above the dashed line, the promise is kept. Dips can be chance."


@dataclass(frozen=True)
class Panel:
    title: str
    caption: str
    plot: Callable[..., Axes]


@dataclass(frozen=True)
class Section:
    title: str
    source: str
    """Which rows the figures come from."""
    introduction: str
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Subject:
    """A result to draw. Of a comparison, `single` is the best score's profile, named by `whose`."""

    result: Any
    single: Any
    whose: str
    source: str
    alpha: float | None


def sections(summary: Summary) -> Iterator[Section]:
    # Only the description of a model holds its calibration.
    source = _LEFT_OUT if "calibration" in summary.facts else _EVALUATED
    for result in sorted(summary.figures, key=lambda one: not _is_refutation(one)):
        subject = Subject(result, result, "", source, summary.facts.get("alpha"))
        if isinstance(result, dict):
            subject = Subject(result, next(iter(result.values())), "", source, subject.alpha)
        if hasattr(result, "profiles"):
            best = result.advice.score
            subject = Subject(result, result.profiles[best], f" ({best})", _RUNS, result.alpha)
        yield from _BY_TYPE[type(subject.single)](subject)


def _is_refutation(result: object) -> bool:
    """A failed backtest undoes what the calibration rows show, and so comes before them."""
    return isinstance(result, Backtest) and not result.holds


def _sets(subject: Subject) -> Iterator[Section]:
    profile, source, alpha = subject.single, subject.source, subject.alpha

    def pair(
        draw: Callable[..., Axes], title: str, caption: str, by_class: str, worst: str
    ) -> list[Panel]:
        split, option, overall = "by true class", "by_class", subject.result
        whose = ""
        if draw is plot.singleton_error:
            # The estimates are one score's.
            split, option, overall = "by the label given", "by_predicted", profile
            whose = subject.whose
        if len(profile.class_names) > MOST_NAMED:
            by_class += f" The {NAMED_AMONG_MANY} {worst} are named."
        return [
            Panel(title + whose, caption, partial(draw, overall, alpha=alpha)),
            Panel(
                f"{title}, {split}{subject.whose}",
                by_class,
                partial(draw, profile, alpha=alpha, **{option: True}),
            ),
        ]

    yield Section(
        "Do the sets hold the true label?",
        source,
        "Each row gets a set of possible labels. The level is how often a set is promised to hold "
        "the true one, and coverage is how often it does." + _UNTESTED * (source == _LEFT_OUT),
        pair(
            plot.coverage,
            "Coverage",
            _KEPT,
            "Classes with few rows stray further, by chance.",
            "lowest",
        ),
    )
    yield Section(
        "How decisive are the sets?",
        source,
        "A higher level needs larger sets. Even a set of one label is not a decision.",
        pair(
            plot.set_size,
            "Mean set size",
            "Lower is better, down to one. Below one, some sets are empty.",
            "A high class is hard to tell from the others.",
            "highest",
        )
        + pair(
            plot.singleton_rate,
            "One-label sets",
            "Higher is better. The other rows get several labels, or none.",
            "A low class seldom gets a single label.",
            "lowest",
        ),
    )
    by_score = []
    if subject.whose:
        draw = partial(plot.singleton_error, subject.result, alpha=alpha)
        by_score = [Panel("One-label error, by score", "Lower is better.", draw)]
    yield Section(
        "How often is a one-label answer wrong?",
        source,
        "The level promises nothing about one-label sets: a 90% level doesn't make them 90% right. "
        "The grey estimates need no true labels. They are not guarantees, and are loose with many "
        "classes." + _WORST_OF_MANY * (len(profile.class_names) > MOST_NAMED),
        by_score
        + pair(
            plot.singleton_error,
            "One-label error",
            "Above the black dashes, the error is worse than the level suggests.",
            "One label can be far less reliable than the overall estimates say.",
            "highest",
        )
        + _labels(profile, subject.whose, alpha),
    )


def _labels(profile: LevelProfile, whose: str, alpha: float | None) -> list[Panel]:
    errors = column_means(profile.label_error)
    names = [profile.class_names[at] for at in named(errors) if np.isfinite(errors[at])]
    return [
        Panel(
            f"Error of a lone {shortened(repr(name))}{whose}",
            "The observed error should lie near or below the upper estimate.",
            partial(plot.label_error, profile, name, alpha=alpha),
        )
        for name in names
    ]


def _intervals(subject: Subject) -> Iterator[Section]:
    def panel(draw: Callable[..., Axes], title: str, caption: str) -> Panel:
        return Panel(title, caption, partial(draw, subject.result, alpha=subject.alpha))

    yield Section(
        "Do the intervals hold the true value?",
        subject.source,
        "Each row gets an interval. The level is how often it is promised to hold the true value, "
        "and coverage is how often it does." + _UNTESTED * (subject.source == _LEFT_OUT),
        [
            panel(plot.coverage, "Coverage", _KEPT),
            Panel(
                "Coverage, by the width of the interval",
                "A flat line means that narrow intervals are as reliable as wide ones.",
                partial(plot.coverage_by_width, subject.result),
            ),
        ],
    )
    yield Section(
        "How wide are the intervals?",
        subject.source,
        "A higher level needs wider intervals. Both figures are in the target's own units, with a "
        "gap where there are too few calibration rows for a finite interval.",
        [
            panel(plot.interval_width, "Mean width", "Lower is better, while coverage holds."),
            panel(
                plot.interval_score,
                "Interval score",
                "The width plus a price for each miss. Lower is better.",
            ),
        ],
    )


def _automation(subject: Subject) -> Iterator[Section]:
    result = subject.result
    is_certified = isinstance(result, Policy) and result.error.rows > 0
    curve = result.curve if isinstance(result, Policy) else result
    by_label = "Each line is one label's answers."
    if is_certified:
        by_label += " A large mark is its certified rule."
        if any(one.risk == "error" and len(one.answers) > 1 for one in result.certificates):
            by_label += " Where labels share the limit, some may lie above it."
    if len(curve.by_predicted) > MOST_NAMED:
        by_label += f" The {NAMED_AMONG_MANY} least reliable are named."
    overall = "Further right, more is automated; higher up, more of that is wrong."
    panels = [Panel("Automation against error", overall, partial(plot.automation, result))]
    if sum(len(own.accepted) > 0 for own in curve.by_predicted.values()) > 1:
        draw = partial(plot.automation, result, by_predicted=True)
        panels.append(Panel("Automation against error, by label", by_label, draw))
    yield Section(
        "How much can be automated?",
        _CALIBRATION,
        "The most confident answers are automated first. The curves are estimates, and certify "
        "nothing." + _STOPS_SHORT * is_certified,
        panels,
    )


def _stream(subject: Subject) -> Iterator[Section]:
    history: History = subject.result
    has_sets, has_rule = history.alpha is not None, bool(history.automated.any())
    panels = (
        (has_sets, "coverage", "Coverage", _KEPT),
        (has_rule, "error", "Wrong decisions", "A point rests on few labels if few were audited."),
        (has_rule, "automated", "Automation", "It needs no labels, so it shows a change first."),
        (
            has_sets,
            "size",
            "Size of the sets or intervals",
            "Lower is better, while coverage holds.",
        ),
    )
    yield Section(
        "How has the stream gone?",
        "From the monitored rows",
        "Each point is a stretch of rows, in the order in which they were fed. A late label counts "
        "where its row came, and an upright line marks an alarm.",
        [
            Panel(title, caption, partial(plot.history, history, quantity))
            for applies, quantity, title, caption in panels
            if applies and np.isfinite(getattr(history, quantity)).any()
        ],
    )


def _backtest(subject: Subject) -> Iterator[Section]:
    periods = subject.result.periods
    has_rule = any(period.answers for period in periods)
    has_missed = any(period.missed is not None for period in periods)
    panels = (
        (
            has_rule,
            "automated",
            "Automation",
            "Early periods have fewer rows to certify a rule on.",
        ),
        (has_rule, "error", "Wrong decisions", "This is the rule as asked for, before tightening."),
        (has_missed, "missed", "Missed rows", "True rows of a class, accepted as something else."),
        (True, "coverage", "Coverage", _KEPT),
    )
    yield Section(
        "Did the promises hold on later rows?",
        "From a backtest",
        "Each period was judged by a model that was fitted only on the rows before it.",
        [
            Panel(title, caption, partial(plot.backtest, subject.result, quantity))
            for applies, quantity, title, caption in panels
            if applies
        ],
    )


def _reliance(subject: Subject) -> Iterator[Section]:
    caption = "If one column has nearly all of it, check that it is known before the answer is."
    yield Section(
        "Which columns does the model rely on?",
        "From training rows that were held out from the model",
        "Each column was shuffled in turn, and its bar is its share in the harm that this did. "
        "Reliance is not cause, and columns that say the same thing divide their share.",
        [Panel("Reliance on each column", caption, partial(plot.reliance, subject.result))],
    )


def _reliability(subject: Subject) -> Iterator[Section]:
    caption = "Below the dashed line, the probabilities are too sure. Bars are 95% intervals."
    yield Section(
        "Do the probabilities mean what they say?",
        subject.source,
        "Of the rows whose top label is given 80%, about 80% should be right. ECE is the mean gap "
        "between the two. The calibrated probabilities are those of predict --probabilities.",
        [Panel("Reliability", caption, partial(plot.reliability, subject.result))],
    )


_BY_TYPE: dict[type, Callable[[Subject], Iterator[Section]]] = {
    Backtest: _backtest,
    History: _stream,
    Reliance: _reliance,
    Reliability: _reliability,
    LevelProfile: _sets,
    IntervalProfile: _intervals,
    Policy: _automation,
    AutomationCurve: _automation,
}
