"""Which figures each kind of result gets, and how to read them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sureset import plot
from sureset.plot.chart import MOST_NAMED, NAMED_AMONG_MANY, column_means, named
from sureset.reliability.automation import AutomationCurve
from sureset.reliability.policy import Policy
from sureset.reliability.profile import LevelProfile
from sureset.workflows.summary import Summary

_CALIBRATION = "From the calibration rows"
_LEFT_OUT = f"{_CALIBRATION}, each judged by the others"
_EVALUATED = "From the evaluated rows"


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


def sections(summary: Summary) -> Iterator[Section]:
    # Only the description of a model holds its calibration.
    source = _LEFT_OUT if "calibration" in summary.facts else _EVALUATED
    for result in summary.figures:
        yield from _BY_TYPE[type(result)](result, source, summary.facts.get("alpha"))


def _sets(profile: LevelProfile, source: str, alpha: float | None) -> Iterator[Section]:
    yield from _levels(profile, profile, "", source, alpha)


def _levels(
    overall: Any, profile: LevelProfile, whose: str, source: str, alpha: float | None
) -> Iterator[Section]:
    def pair(
        draw: Callable[..., Axes], title: str, caption: str, by_class: str, worst: str
    ) -> list[Panel]:
        split, option = ("by true class", "by_class")
        if draw is plot.singleton_error:
            split, option = ("by the label given", "by_predicted")
        if len(profile.class_names) > MOST_NAMED:
            by_class += f" The {NAMED_AMONG_MANY} {worst} are named."
        return [
            Panel(title, caption, partial(draw, overall, alpha=alpha)),
            Panel(
                f"{title}, {split}{whose}",
                by_class,
                partial(draw, profile, alpha=alpha, **{option: True}),
            ),
        ]

    yield Section(
        "Do the sets hold the true label?",
        source,
        "Each row gets a set of possible labels. The level is how often a set is promised to hold "
        "the true one, and coverage is how often it does."
        + " These rows set the thresholds, so only new rows can test the promise."
        * (source == _LEFT_OUT),
        pair(
            plot.coverage,
            "Coverage",
            "On or above the dashed line, the promise is kept. Small dips are chance.",
            "A class well below the dashed line is missed more often than the level says.",
            "lowest",
        ),
    )
    yield Section(
        "How decisive are the sets?",
        source,
        "A higher level needs larger sets. A set with exactly one label is a clear answer.",
        pair(
            plot.set_size,
            "Mean set size",
            "Lower is better, down to one. Below one, some sets are empty.",
            "Classes with larger sets are harder to tell from the others.",
            "highest",
        )
        + pair(
            plot.singleton_rate,
            "One-label sets",
            "Higher is better. The other rows get several labels, or none.",
            "Rows of a class that lies low seldom get a clear answer.",
            "lowest",
        ),
    )
    yield Section(
        "How often is a one-label answer wrong?",
        source,
        "The level promises nothing about one-label sets: a 90% level doesn't make them 90% right. "
        "The grey estimates need no true labels. They are not guarantees, and are loose with many "
        "classes.",
        pair(
            plot.singleton_error,
            "Error",
            "Above the black dashes, one-label answers are wrong more often than the level "
            "suggests.",
            "One label can be far less reliable than the overall estimates say.",
            "highest",
        )
        + _labels(profile, whose, alpha),
    )


def _labels(profile: LevelProfile, whose: str, alpha: float | None) -> list[Panel]:
    errors = column_means(profile.label_error)
    names = [profile.class_names[at] for at in named(errors) if np.isfinite(errors[at])]
    return [
        Panel(
            f"Error of a lone {name!r}{whose}",
            "The observed error should lie near or below this label's own upper estimate.",
            partial(plot.label_error, profile, name, alpha=alpha),
        )
        for name in names
    ]


def _automation(result: Policy | AutomationCurve, *_: Any) -> Iterator[Section]:
    is_certified = isinstance(result, Policy) and result.error.rows > 0
    curve = result.curve if isinstance(result, Policy) else result
    by_label = "Each line is over the rows given that label."
    if is_certified:
        by_label += " A large dot is its certified rule."
    if len(curve.by_predicted) > MOST_NAMED:
        by_label += f" The {NAMED_AMONG_MANY} least reliable are named."
    overall = "Further right, more rows are automated; higher up, more of them are wrong."
    yield Section(
        "How much can be automated?",
        _CALIBRATION,
        "The most confident rows are automated first. The curves are estimates, and certify "
        "nothing."
        + " A certified rule stops short of its limit, to allow for chance."
        * is_certified,
        [
            Panel("Automation against error", overall, partial(plot.automation, result)),
            Panel(
                "Automation against error, by the label given",
                by_label,
                partial(plot.automation, result, by_predicted=True),
            ),
        ],
    )


_BY_TYPE: dict[type, Callable[[Any, str, float | None], Iterator[Section]]] = {
    LevelProfile: _sets,
    Policy: _automation,
    AutomationCurve: _automation,
}
