"""A monitor's stream over time."""

import numpy as np
from matplotlib.axes import Axes

from sureset.display import level
from sureset.errors import InputError
from sureset.inputs.options import check_choice
from sureset.monitoring.history import History
from sureset.monitoring.monitor import Monitor
from sureset.monitoring.status import MonitorStatus
from sureset.plot.chart import COLOURS, LEVEL_MARK_WIDTH, Chart

_QUANTITIES = {
    "coverage": ("Coverage", "No labels yet"),
    "error": ("Accepted rows that are wrong", "No accepted row has a label yet"),
    "automated": ("Rows accepted", "No rows yet"),
    "size": ("Mean size or width", "No rows yet"),
}


def history(
    result: Monitor | MonitorStatus | History,
    quantity: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw a stream's course beside its promise, with a mark where each alarm was raised.

    Parameters
    ----------
    result : Monitor, MonitorStatus or History
        The stream.
    quantity : {"coverage", "error", "automated", "size"}, optional
        What to draw. By default it is coverage, or the error for a task that has no sets.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new axes.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import sureset
    >>> from matplotlib.figure import Figure
    >>> monitor = sureset.Monitor(sureset.calibrate_regression(np.zeros(19), np.arange(1, 20)))
    >>> _ = monitor.update(np.zeros(200), np.arange(200) / 5)
    >>> history(monitor, ax=Figure().subplots()).get_ylabel()
    'Coverage'
    """
    status = result.status() if isinstance(result, Monitor) else result
    course = status.history if isinstance(status, MonitorStatus) else status
    if not isinstance(course, History):
        raise InputError(f"Pass a monitor or its status, not a {type(result).__name__}.")
    quantity = quantity or ("error" if course.alpha is None else "coverage")
    check_choice(quantity, "quantity", _QUANTITIES)
    title, if_blank = _QUANTITIES[quantity]
    chart, end = Chart(ax, "Rows of the stream", title), course.ends.max(initial=1)
    chart.count_on(chart.ax.xaxis)
    middles = course.ends - np.diff(course.ends, prepend=0) / 2
    chart.line(middles, getattr(course, quantity), "observed")
    if quantity == "coverage" and course.alpha is not None:
        chart.guide([0, end], [1 - course.alpha] * 2, f"{level(1 - course.alpha)} promised")
        # A scale of its own would make a point or two of chance look large.
        chart.ax.set_ylim(min(chart.ax.get_ylim()[0], 0.8 - course.alpha), 1.01)
    else:
        if quantity == "error" and course.max_error is not None:
            chart.guide([0, end], [course.max_error] * 2, f"{level(course.max_error)} limit")
        if quantity == "size":
            chart.count_on(chart.ax.yaxis)
        chart.ax.set_ylim(0, 1.01 if quantity == "automated" else chart.ax.get_ylim()[1] * 1.1)
    for at, row in enumerate(course.alarm_rows):
        mark = chart.ax.axvline(row, color=COLOURS[1], linewidth=LEVEL_MARK_WIDTH)
        chart.key(mark, None if at else "alarm")
    chart.ax.set_xlim(0, end * 1.02)
    return chart.finish(if_blank)
