"""Figures of a model: what it automates, the columns that it relies on, and its reliability."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sureset._base.display import level, percent
from sureset._base.errors import require
from sureset._base.labels import Label
from sureset.certification.automation import AutomationCurve, Curve
from sureset.certification.policy import Policy
from sureset.evaluation.reliability import Reliability
from sureset.models.reliance import Reliance
from sureset.plot.chart import COLOURS, FAINT, GREY, INK, Chart, drawable, highest, named

_POINT: dict[str, Any] = {"linestyle": "", "markersize": 8, "markeredgecolor": INK, "zorder": 3}


def automation(
    result: Policy | AutomationCurve | Curve | Mapping[Label, Curve],
    *,
    by_predicted: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw the error against the share automated, as the threshold falls.

    Parameters
    ----------
    result : Policy, AutomationCurve, Curve or dict of Curve
        A policy's certified points and limits are marked. Of many curves, those that end with
        the highest error are drawn.
    by_predicted : bool, default False
        Draw a curve for each label.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import sureset
    >>> from matplotlib.figure import Figure
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.2, 0.8]] * 60, [0, 1] * 58 + [1, 0] * 2)
    >>> automation(sureset.certify(cal, 0.1), ax=Figure().subplots()).get_ylabel()
    'Automated answers wrong'
    """
    policy = result if isinstance(result, Policy) else None
    curves = result.curve if isinstance(result, Policy) else result
    if isinstance(curves, AutomationCurve):
        curves = curves.by_predicted if by_predicted else curves.overall
    require(
        isinstance(curves, Curve)
        or (isinstance(curves, Mapping) and all(isinstance(c, Curve) for c in curves.values())),
        f"Pass a policy or an automation curve, not a {type(result).__name__}.",
    )
    chart = Chart(ax, "Answers automated", "Automated answers wrong")
    drawn = (
        _one(chart, curves, policy) if isinstance(curves, Curve) else _many(chart, curves, policy)
    )
    # The first few rows give wild rates, which shouldn't set the scale.
    heights = [curve.error[curve.accepted >= 0.1 * highest(curve.accepted)] for curve in drawn]
    top = 1.2 * highest(*heights, _limits(chart, policy), [0.001])
    chart.ax.set(xlim=(-0.02, 1.02), ylim=(-0.03 * top, min(top, 1.03)))
    return chart.finish()


def _one(chart: Chart, curve: Curve, policy: Policy | None) -> list[Curve]:
    chart.line(curve.automated, curve.error, "one threshold for all", marker=_marker(curve))
    chart.band(curve.automated, curve.error_low, curve.error_high, "95% interval", COLOURS[0])
    if policy:
        point = [policy.automated.value], [policy.error.value]
        chart.line(*point, "the certified rule", color=COLOURS[1], **_POINT)
    return [curve]


def _many(chart: Chart, curves: Mapping[Label, Curve], policy: Policy | None) -> list[Curve]:
    names = list(curves)
    last = [curve.error[-1] if len(curve.accepted) else np.nan for curve in curves.values()]
    shown = [names[at] for at in named(np.array(last))]
    rules = policy.by_predicted if policy else {}
    points = {k: (r.automated.value, r.error.value) for k, r in rules.items() if r.error.rows}
    for series, name in enumerate(shown):
        curve = curves[name]
        chart.line(curve.automated, curve.error, str(name), series, markevery=[-1])
        if name in points:
            x, y = points.pop(name)
            chart.line([x], [y], None, series, **_POINT)
    if points:
        x, y = np.unique(np.round(list(points.values()), 3), axis=0).T
        label = f"rules of {len(points):,} more"
        chart.line(x, y, label, color=GREY, linestyle="", zorder=1.8)
    return [curves[name] for name in shown]


def _marker(curve: Curve) -> str:
    return "o" if len(curve.accepted) == 1 else ""


def _limits(chart: Chart, policy: Policy | None) -> list[float]:
    limits = np.unique(policy.max_errors[policy.max_errors > 0]).tolist() if policy else []
    if len(limits) == 1:
        chart.guide([0, 1], limits * 2, f"limit, {level(limits[0])}")
    elif limits:
        x, y = [0, 1, np.nan] * len(limits), np.repeat(limits, 3)
        chart.guide(x, y, f"limits, {level(limits[0])} to {level(limits[-1])}")
    return limits


MOST_BARS = 8


def reliance(result: Reliance, *, ax: Axes | None = None) -> Axes:
    """Draw a bar for each of the columns that the model relies on most.

    Parameters
    ----------
    result : Reliance
        A fitted estimator's ``reliance_``.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> ax = reliance(Reliance({"age": 0.7, "area": 0.3}), ax=Figure().subplots())
    >>> [text.get_text() for text in ax.texts]
    ['age', 'area']
    """
    require(isinstance(result, Reliance), "Pass the reliance_ of an estimator that uses the blend.")
    shown = list(result.shares.items())[:MOST_BARS]
    ax = Chart(ax, "Share of the model's reliance", "").ax
    ax.barh(range(len(shown)), [share for _, share in shown], 0.3, color=COLOURS[0])
    # Names go above their bars, where a long one has room.
    for place, (name, _) in enumerate(shown):
        ax.text(0, place - 0.22, drawable(name), size="small", parse_math=False, usetex=False)
    ax.set(yticks=[], xlim=(0, shown[0][1] * 1.05 or 1), ylim=(max(len(shown), 4) - 0.5, -0.8))
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color=FAINT)
    return ax


def reliability(result: Reliability | Mapping[str, Reliability], *, ax: Axes | None = None) -> Axes:
    """How often the top label is right, against its probability, with 95% intervals.

    Parameters
    ----------
    result : Reliability, or a dict of them by name
        `evaluate(sets, y).reliability`, or `evaluate` of calibrated probabilities.
    ax : matplotlib Axes, optional
        Where to draw. By default, on new axes.

    Returns
    -------
    matplotlib Axes

    Examples
    --------
    >>> import sureset
    >>> from matplotlib.figure import Figure
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.2, 0.8]] * 5, [0, 1] * 5)
    >>> found = sureset.evaluate(cal.predict([[0.75, 0.25]] * 4), [0, 1, 0, 1]).reliability
    >>> reliability(found, ax=Figure().subplots()).get_ylabel()
    'Top label right'
    """
    by_name = result if isinstance(result, Mapping) else {"observed": result}
    require(
        all(isinstance(one, Reliability) for one in by_name.values()),
        "This figure needs evaluate(sets, y).reliability, or a dict of those by name.",
    )
    chart, lowest = Chart(ax, "Probability of the top label", "Top label right"), 0.5
    for series, (name, one) in enumerate(by_name.items()):
        points = [(at.confidence, at.right.value, at.right.low, at.right.high) for at in one.bins]
        stated, right, low, high = np.reshape(points, (-1, 4)).T
        chart.line(stated, right, f"{name} (ECE {percent(one.ece)})", series)
        chart.ax.vlines(stated, low, high, COLOURS[series % len(COLOURS)], alpha=0.35)
        lowest = stated.min(initial=lowest)
    chart.guide([lowest, 1], [lowest, 1], "perfectly calibrated")
    return chart.finish()
