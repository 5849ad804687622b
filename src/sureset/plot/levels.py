"""How sets behave as the level changes."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Union

import numpy as np
from matplotlib.axes import Axes

from sureset._base.display import level
from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import Floats, check_share
from sureset._base.labels import Label
from sureset.evaluation.profile import IntervalProfile, LevelProfile
from sureset.plot.chart import GREY, LEVEL_MARK_WIDTH, Chart, column_means, highest, named

if TYPE_CHECKING:  # a figure needs none of the code that runs a comparison
    from sureset.pipeline.comparison.intervals import IntervalComparison
    from sureset.pipeline.comparison.sets import Comparison

Profiles = Union[LevelProfile, Mapping[str, LevelProfile], "Comparison"]
IntervalProfiles = Union[IntervalProfile, Mapping[str, IntervalProfile], "IntervalComparison"]

_NO_SINGLETONS = "No one-label sets"
_FROM = "the result of sureset.across_levels"


def coverage(
    result: Profiles | IntervalProfiles,
    *,
    by_class: bool = False,
    alpha: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share of sets that hold the true label, against the share promised.

    Parameters
    ----------
    result : LevelProfile, dict of them, or Comparison
        What `across_levels` returned, several of those by name, or what `compare` returned.
        Interval profiles will do too.
    by_class : bool, default False
        Draw the true classes of one profile. The worst few are named, and a band spans the rest.
    alpha : float, optional
        A level to mark with a line.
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
    >>> coverage(sureset.across_levels(cal), ax=Figure().subplots()).get_ylabel()
    'Coverage'
    """
    chart = against_level(result, "coverage", "Coverage", by_class, ax, worst=-1)
    levels = np.concatenate([1 - one.alphas for one in profiles_in(result, "coverage").values()])
    ends = [levels.min(), levels.max()]
    chart.guide(ends, ends, "promised")
    return finish(chart, alpha)


def set_size(
    result: Profiles, *, by_class: bool = False, alpha: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the mean number of labels in a set, at each level.

    Parameters
    ----------
    result : LevelProfile, dict of them, or Comparison
        What `across_levels` returned, several of those by name, or what `compare` returned.
    by_class : bool, default False
        Draw the true classes of one profile. The worst few are named, and a band spans the rest.
    alpha : float, optional
        A level to mark with a line.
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
    >>> set_size(sureset.across_levels(cal), ax=Figure().subplots()).get_ylabel()
    'Labels in a set'
    """
    chart = against_level(result, "mean_size", "Labels in a set", by_class, ax)
    chart.count_on(chart.ax.yaxis)
    return finish(chart, alpha)


def singleton_rate(
    result: Profiles, *, by_class: bool = False, alpha: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the share of rows that get exactly one label, at each level.

    Parameters
    ----------
    result : LevelProfile, dict of them, or Comparison
        What `across_levels` returned, several of those by name, or what `compare` returned.
    by_class : bool, default False
        Draw the true classes of one profile. The worst few are named, and a band spans the rest.
    alpha : float, optional
        A level to mark with a line.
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
    >>> singleton_rate(sureset.across_levels(cal), ax=Figure().subplots()).get_ylabel()
    'Rows with one label'
    """
    chart = against_level(result, "singleton_rate", "Rows with one label", by_class, ax, worst=-1)
    if isinstance(result, LevelProfile) and not by_class:
        chart.line(1 - result.alphas, result.empty_rate, "empty sets", 1, linestyle=":")
    return finish(chart, alpha)


def singleton_error(
    result: Profiles,
    *,
    by_predicted: bool = False,
    alpha: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often one-label sets are wrong; for a single profile, with the estimates of it.

    Parameters
    ----------
    result : LevelProfile, dict of them, or Comparison
        What `across_levels` returned, several of those by name, or what `compare` returned.
    by_predicted : bool, default False
        For one profile, draw a line for each label that is given alone.
    alpha : float, optional
        A level to mark with a line.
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
    >>> singleton_error(sureset.across_levels(cal), ax=Figure().subplots()).get_ylabel()
    'One-label sets wrong'
    """
    title = "One-label sets wrong"
    if not by_predicted and not isinstance(result, LevelProfile):
        chart = against_level(result, "singleton_error", title, False, ax)
        return finish(chart, alpha, _NO_SINGLETONS)
    profile = _single(result)
    chart, x = Chart(ax, "Level", title), 1 - profile.alphas
    if by_predicted:
        observed = profile.label_error
        _by_class(chart, profile, observed, worst=1)
    else:
        observed = profile.singleton_error
        _with_calibration(chart, x, observed, profile.estimated)
    _estimate(chart, profile, observed, profile.exact, "exact estimate", ":")
    _estimate(chart, profile, observed, profile.smoothed, "smoothed estimate", "-.")
    return _finish_errors(chart, profile, observed, alpha)


def label_error(
    profile: LevelProfile, label: Label, *, alpha: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how often one label is wrong when it is given alone, with its own estimates.

    Parameters
    ----------
    profile : LevelProfile
        What `across_levels` returned.
    label : label
        One of its classes.
    alpha : float, optional
        A level to mark with a line.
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
    >>> label_error(sureset.across_levels(cal), 1, ax=Figure().subplots()).get_ylabel()
    'One-label sets wrong'
    """
    names = _single(profile).class_names
    require(
        label in names,
        f"label must be one of {listing(names)}, not {label!r}.{suggestion(label, names)}",
    )
    at, x = names.index(label), 1 - profile.alphas
    chart, observed = Chart(ax, "Level", "One-label sets wrong"), profile.label_error[:, at]
    _with_calibration(chart, x, observed, profile.label_estimated[:, at])
    upper = profile.label_posterior[:, at]
    _estimate(chart, profile, observed, upper, "upper estimate", "-.")
    return _finish_errors(chart, profile, observed, alpha)


def profiles_in(result: object, field: str) -> Mapping[object, Any]:
    """The profiles to draw, by their names in the legend."""
    found = getattr(result, "profiles", result)
    profiles = found if isinstance(found, Mapping) else {"all rows": found}
    require(
        profiles
        and all(hasattr(one, "alphas") and hasattr(one, field) for one in profiles.values()),
        f"This figure needs {field} at several levels, which a {type(result).__name__} doesn't "
        f"hold. Pass a profile, such as {_FROM}, or a dict of them.",
    )
    return profiles


def against_level(
    result: object, field: str, title: str, by_class: bool, ax: Axes | None, worst: int = 1
) -> Chart:
    """A line for each profile or class. `worst` is the sign of the bad direction."""
    profiles = {None: _single(result)} if by_class else profiles_in(result, field)
    chart = Chart(ax, "Level", title)
    for series, (name, profile) in enumerate(profiles.items()):
        if by_class:
            _by_class(chart, profile, getattr(profile, f"class_{field}"), worst)
        else:
            chart.line(1 - profile.alphas, getattr(profile, field), str(name), series)
    return chart


def finish(chart: Chart, alpha: float | None, if_blank: str = "No rows to show") -> Axes:
    if alpha is not None:
        chosen = 1 - check_share(alpha, "alpha")
        mark = chart.ax.axvline(chosen, color=GREY, linewidth=LEVEL_MARK_WIDTH, zorder=1)
        chart.key(mark, f"{level(chosen)} level")
    return chart.finish(if_blank)


def _single(result: object) -> LevelProfile:
    if not isinstance(result, LevelProfile):
        raise InputError(
            f"Figures by class need one profile, not a {type(result).__name__}. Pass {_FROM}, or "
            "one of a comparison's profiles."
        )
    return result


def _by_class(chart: Chart, profile: LevelProfile, values: Floats, worst: int) -> None:
    x, shown = 1 - profile.alphas, named(worst * column_means(values))
    for series, at in enumerate(shown):
        chart.line(x, values[:, at], str(profile.class_names[at]), series)
    others = np.delete(values, shown, axis=1)
    if others.size:
        low, high = np.fmin.reduce(others, axis=1), np.fmax.reduce(others, axis=1)
        chart.band(x, low, high, f"range of the other {others.shape[1]:,}")


def _with_calibration(chart: Chart, x: Floats, observed: Floats, estimated: Floats) -> None:
    chart.line(x, observed, "observed")
    # On the calibration rows themselves, the two are one line.
    if not np.array_equal(observed, estimated, equal_nan=True):
        chart.line(x, estimated, "estimate from calibration", 1, linestyle="--")


def _ceiling(profile: LevelProfile, seen: Floats) -> float:
    """Loose estimates run off the top, or they would flatten what was observed."""
    return 2 * highest(seen, profile.alphas)


def _estimate(
    chart: Chart, profile: LevelProfile, seen: Floats, raw: Floats, name: str, dashes: str
) -> None:
    # An estimate at or below zero is noise, and no promise of no errors.
    shown = np.where(raw > 0, np.minimum(raw, 1), np.nan)
    if not np.any(shown <= _ceiling(profile, seen)):
        name += " (above the scale)"
    chart.line(1 - profile.alphas, shown, name, color=GREY, marker=".", linestyle=dashes)


def _finish_errors(chart: Chart, profile: LevelProfile, seen: Floats, alpha: float | None) -> Axes:
    chart.guide(1 - profile.alphas, profile.alphas, "100% minus the level")
    heights = np.concatenate([np.ravel(line.get_ydata()) for line in chart.ax.lines])
    top = highest(heights[heights <= _ceiling(profile, seen)], seen)
    chart.ax.set_ylim(-0.02 * top, 1.05 * top)
    return finish(chart, alpha, _NO_SINGLETONS)
