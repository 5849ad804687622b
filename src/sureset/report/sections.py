"""Which figures each kind of result gets, and how to read them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from sureset import plot
from sureset.certification.automation import AutomationCurve
from sureset.certification.policy import Policy
from sureset.conformal.cross import pooled
from sureset.evaluation.profile import IntervalProfile, LevelProfile
from sureset.evaluation.reliability import Reliability
from sureset.jobs.summary import Summary
from sureset.models.reliance import Reliance
from sureset.monitoring.status import History
from sureset.pipeline.backtest import Backtest
from sureset.plot.chart import MOST_NAMED, NAMED_AMONG_MANY, column_means, named, shortened
from sureset.plot.levels import IntervalProfiles, Profiles
from sureset.plot.review import errors_found, rows_seen
from sureset.review.review import Review

Draw = Callable[..., Axes]

_CALIBRATION = "From the calibration rows"
_LEFT_OUT = f"{_CALIBRATION}, each judged by the others"
_EVALUATED = "From the evaluated rows"
_RUNS = "From the test rows of all runs together"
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
    plot: Draw


@dataclass(frozen=True)
class Section:
    title: str
    source: str
    """Which rows the figures come from."""
    introduction: str
    panels: Sequence[Panel]
    is_folded: bool = False


def sections(summary: Summary) -> list[Section]:
    """Curves by level come last and folded away, except in a comparison, which is about them."""
    return sorted(_sections(summary), key=lambda section: section.is_folded)


def _folded(by_level: Iterable[Section]) -> Iterator[Section]:
    return (replace(section, is_folded=True) for section in by_level if section.panels)


def _sections(summary: Summary) -> Iterator[Section]:
    # Only the description of a model holds its calibration.
    source = _LEFT_OUT if "calibration" in summary.facts else _EVALUATED
    alpha = summary.facts.get("alpha")
    for result in sorted(summary.figures, key=lambda figure: not _is_refutation(figure)):
        match result:
            case Backtest():
                yield _backtest(result)
            case History():
                yield _stream(result)
            case Review():
                yield _review(result)
            case Reliance():
                yield _reliance(result)
            case Reliability() | dict():
                yield _reliability(result, source)
            case Policy() | AutomationCurve():
                yield _automation(result)
            case LevelProfile():
                is_pooled = source == _LEFT_OUT and not pooled(summary["calibration"]).by_class
                yield from _folded(_sets(result, result, "", source, alpha, is_pooled))
            case IntervalProfile():
                yield from _folded(_intervals(result, source, alpha))
            case _:  # a comparison, whose code a report has no need to import
                best = result.advice.score
                if isinstance(profile := result.profiles[best], LevelProfile):
                    yield from _sets(result, profile, f" ({best})", _RUNS, result.alpha)
                else:
                    yield from _intervals(result, _RUNS, result.alpha)


def _is_refutation(result: object) -> bool:
    """A failed backtest undoes what the calibration rows show, and so comes before them."""
    return isinstance(result, Backtest) and not result.holds


def _untested(source: str) -> str:
    caveat = " These rows set the thresholds, so only new rows can test the promise."
    return caveat if source == _LEFT_OUT else ""


def _sets(
    result: Profiles,
    profile: LevelProfile,
    whose: str,
    source: str,
    alpha: float | None,
    is_pooled: bool = False,
) -> Iterator[Section]:
    """Of a comparison, `profile` is the best score's, and `whose` names it.

    The coverage of calibration rows follows the level by construction, and so is not drawn. That
    of each class can still fall short, where the classes share a threshold (`is_pooled`).
    """
    are_many = len(profile.class_names) > MOST_NAMED

    def panel(title: str, caption: str, draw: Draw, drawn: Profiles, **split: bool) -> Panel:
        return Panel(title, caption, partial(draw, drawn, alpha=alpha, **split))

    def naming(caption: str, worst: str) -> str:
        return f"{caption} The {NAMED_AMONG_MANY} {worst} are named." if are_many else caption

    def pair(draw: Draw, title: str, caption: str, by_class: str, worst: str) -> list[Panel]:
        split = f"{title}, by true class{whose}", naming(by_class, worst)
        return [panel(title, caption, draw, result), panel(*split, draw, profile, by_class=True)]

    overall_and_by_class = pair(
        plot.coverage,
        "Coverage",
        _KEPT,
        "Classes with few rows stray further, by chance.",
        "lowest",
    )
    yield Section(
        "Do the sets hold the true label?",
        source,
        "Each row gets a set of possible labels. The level is how often a set is promised to hold "
        "the true one, and coverage is how often it does." + _untested(source),
        overall_and_by_class if source != _LEFT_OUT else overall_and_by_class[1:] * is_pooled,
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
    draw = plot.singleton_error
    by_score = panel("One-label error, by score", "Lower is better.", draw, result)
    overall = "Above the black dashes, the error is worse than the level suggests."
    by_label = naming(
        "One label can be far less reliable than the overall estimates say.", "highest"
    )
    yield Section(
        "How often is a one-label answer wrong?",
        source,
        "The level promises nothing about one-label sets: a 90% level doesn't make them 90% right. "
        "The grey estimates need no true labels. They are not guarantees, and are loose with many "
        "classes." + (_WORST_OF_MANY if are_many else ""),
        [
            *([by_score] if whose else []),
            panel(f"One-label error{whose}", overall, draw, profile),
            panel(
                f"One-label error, by the label given{whose}",
                by_label,
                draw,
                profile,
                by_predicted=True,
            ),
            *_labels(profile, whose, alpha),
        ],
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


def _intervals(result: IntervalProfiles, source: str, alpha: float | None) -> Iterator[Section]:
    def panel(draw: Draw, title: str, caption: str) -> Panel:
        return Panel(title, caption, partial(draw, result, alpha=alpha))

    yield Section(
        "Do the intervals hold the true value?",
        source,
        "Each row gets an interval. The level is how often it is promised to hold the true value, "
        "and coverage is how often it does." + _untested(source),
        [
            *([] if source == _LEFT_OUT else [panel(plot.coverage, "Coverage", _KEPT)]),
            Panel(
                "Coverage, by the width of the interval",
                "A flat line means that narrow intervals are as reliable as wide ones.",
                partial(plot.coverage_by_width, result),
            ),
        ],
    )
    yield Section(
        "How wide are the intervals?",
        source,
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


def _automation(result: Policy | AutomationCurve) -> Section:
    is_certified = isinstance(result, Policy) and result.error.rows > 0
    curve = result.curve if isinstance(result, Policy) else result
    by_label = "Each line is one label's answers."
    if isinstance(result, Policy) and is_certified:
        by_label += " A large mark is its certified rule."
        if any(cert.risk == "error" and len(cert.answers) > 1 for cert in result.certificates):
            by_label += " Where labels share the limit, some may lie above it."
    if len(curve.by_predicted) > MOST_NAMED:
        by_label += (
            f" The {NAMED_AMONG_MANY} that would be most often wrong with no rule are named."
        )
    overall = "Further right, more is automated; higher up, more of that is wrong."
    panels = [Panel("Automation against error", overall, partial(plot.automation, result))]
    if sum(len(line.accepted) > 0 for line in curve.by_predicted.values()) > 1:
        draw = partial(plot.automation, result, by_predicted=True)
        panels.append(Panel("Automation against error, by label", by_label, draw))
    return Section(
        "How much can be automated?",
        _CALIBRATION,
        "The most confident answers are automated first. The curves are estimates, and certify "
        "nothing." + (_STOPS_SHORT if is_certified else ""),
        panels,
    )


def _stream(history: History) -> Section:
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
    return Section(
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


def _backtest(result: Backtest) -> Section:
    periods = result.periods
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
    return Section(
        "Did the promises hold on later rows?",
        "From a backtest",
        "Each period was judged by a model that was fitted only on the rows before it.",
        [
            Panel(title, caption, partial(plot.backtest, result, quantity))
            for applies, quantity, title, caption in panels
            if applies
        ],
    )


def _review(result: Review) -> Section:
    seen = "A random sample is drawn from all rows, and then any that it could not verify are seen."
    found = "Where people saw only a few rows, one error moves a point a long way."
    return Section(
        "Where did people's work go?",
        "From the rows of this table",
        "The rows are put in order of the model's confidence, and each point is a tenth of them. "
        "These are counts of what people found, and what is verified is in the sentence above.",
        [
            Panel("Rows that people saw", seen, partial(rows_seen, result)),
            Panel("Errors among those rows", found, partial(errors_found, result)),
        ],
    )


def _reliance(result: Reliance) -> Section:
    caption = "If one column has nearly all of it, check that it is known before the answer is."
    return Section(
        "Which columns does the model rely on?",
        "From training rows that were held out from the model",
        "Each column was shuffled in turn, and its bar is its share in the harm that this did. "
        "Reliance is not cause, and columns that say the same thing divide their share.",
        [Panel("Reliance on each column", caption, partial(plot.reliance, result))],
    )


def _reliability(result: Reliability | dict[str, Reliability], source: str) -> Section:
    caption = "Below the dashed line, the probabilities are too sure. Bars are 95% intervals."
    return Section(
        "Do the probabilities mean what they say?",
        source,
        "Of the rows whose top label is given 80%, about 80% should be right. ECE is the mean gap "
        "between the two. The calibrated probabilities are those of predict --probabilities.",
        [Panel("Reliability", caption, partial(plot.reliability, result))],
    )
