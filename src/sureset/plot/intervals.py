"""How regression intervals behave. An infinite width leaves a gap in its line."""

import numpy as np
from matplotlib.axes import Axes

from sureset._base.display import level
from sureset.plot.chart import Chart
from sureset.plot.levels import IntervalProfiles, against_level, finish, profiles_in

_INFINITE = "Every interval is infinite"


def interval_width(
    result: IntervalProfiles, *, alpha: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the mean width of the intervals, at each level.

    Parameters
    ----------
    result : IntervalComparison, IntervalProfile or dict of them
        What `compare` returned for regression, or some of its `profiles`.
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
    >>> X, y = np.random.default_rng(0).normal(size=(2, 300, 1))
    >>> result = sureset.compare(X, y[:, 0], task="regression", cv=2, trees=10)
    >>> interval_width(result, ax=Figure().subplots()).get_ylabel()
    'Mean width'
    """
    return _in_units(result, "mean_width", "Mean width", alpha, ax)


def interval_score(
    result: IntervalProfiles, *, alpha: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the interval score at each level: the width, plus 2 / alpha times the size of a miss.

    Parameters
    ----------
    result : IntervalComparison, IntervalProfile or dict of them
        What `compare` returned for regression, or some of its `profiles`.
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
    >>> X, y = np.random.default_rng(0).normal(size=(2, 300, 1))
    >>> result = sureset.compare(X, y[:, 0], task="regression", cv=2, trees=10)
    >>> interval_score(result, ax=Figure().subplots()).get_ylabel()
    'Interval score'
    """
    return _in_units(result, "interval_score", "Interval score", alpha, ax)


def coverage_by_width(result: IntervalProfiles, *, ax: Axes | None = None) -> Axes:
    """Draw coverage among narrow and among wide intervals, at the profile's own level.

    Parameters
    ----------
    result : IntervalComparison, IntervalProfile or dict of them
        What `compare` returned for regression, or some of its `profiles`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import sureset
    >>> from matplotlib.figure import Figure
    >>> X, y = np.random.default_rng(0).normal(size=(2, 300, 1))
    >>> result = sureset.compare(X, y[:, 0], task="regression", cv=2, trees=10)
    >>> coverage_by_width(result, ax=Figure().subplots()).get_ylabel()
    'Coverage'
    """
    profiles = profiles_in(result, "width_coverage")
    chart = Chart(ax, "Mean width of the group", "Coverage")
    chart.count_on(chart.ax.xaxis)
    for series, (name, profile) in enumerate(profiles.items()):
        covered = np.where(np.isfinite(profile.width_bins), profile.width_coverage, np.nan)
        chart.line(profile.width_bins, covered, str(name), series)
    for promised in sorted({1 - profile.alpha for profile in profiles.values()}):
        chart.guide(chart.ax.get_xlim(), [promised] * 2, f"{level(promised)} promised overall")
    # A scale of its own would make a point or two of chance look large.
    low, high = chart.ax.get_ylim()
    chart.ax.set_ylim(min(low, promised - 0.1), max(high, min(promised + 0.1, 1.01)))
    return chart.finish(_INFINITE)


def _in_units(
    result: IntervalProfiles, field: str, title: str, alpha: float | None, ax: Axes | None
) -> Axes:
    chart = against_level(result, field, title, False, ax)
    chart.count_on(chart.ax.yaxis)
    chart.ax.set_ylim(bottom=0)
    return finish(chart, alpha, _INFINITE)
