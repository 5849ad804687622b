"""How regression intervals behave. An infinite width leaves a gap in its line."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sureset.display import level
from sureset.plot.chart import Chart
from sureset.plot.levels import against_level, finish, profiles_in

_INFINITE = "Every interval is infinite"


def interval_width(result: Any, *, alpha: float | None = None, ax: Axes | None = None) -> Axes:
    """The mean width at each level. `result` is an interval profile, or several by name."""
    return _in_units(result, "mean_width", "Mean width", alpha, ax)


def interval_score(result: Any, *, alpha: float | None = None, ax: Axes | None = None) -> Axes:
    """The width plus a price for misses, at each level."""
    return _in_units(result, "interval_score", "Interval score", alpha, ax)


def coverage_by_width(result: Any, *, ax: Axes | None = None) -> Axes:
    """Coverage among narrow and among wide intervals, at the profile's own level."""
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


def _in_units(result: Any, field: str, title: str, alpha: float | None, ax: Axes | None) -> Axes:
    chart = against_level(result, field, title, False, ax)
    chart.count_on(chart.ax.yaxis)
    chart.ax.set_ylim(bottom=0)
    return finish(chart, alpha, _INFINITE)
