"""Figures over time: a backtest's periods, and a monitor's stream."""

import numpy as np
from matplotlib.axes import Axes

from sureset._base.display import level
from sureset._base.errors import InputError, require
from sureset._base.inputs import check_choice
from sureset.monitoring.monitor import Monitor
from sureset.monitoring.status import History, MonitorStatus
from sureset.pipeline.backtest import Backtest
from sureset.plot.chart import COLOURS, LEVEL_MARK_WIDTH, Chart, highest

_QUANTITIES = {
    "coverage": "Coverage",
    "automated": "Share of rows automated",
    "error": "Wrong, of the accepted rows",
    "missed": "Missed, in the worst class",
}


def backtest(result: Backtest, quantity: str = "coverage", *, ax: Axes | None = None) -> Axes:
    """Draw one figure of each period, as judged by a model fitted on the rows before it.

    Parameters
    ----------
    result : Backtest
        A fitted estimator's ``backtest_``.
    quantity : {"coverage", "automated", "error", "missed"}, default "coverage"
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sureset import ConformalRegressor
    >>> X, y = np.random.default_rng(0).normal(size=(2, 300))
    >>> model = ConformalRegressor().fit(X[:, None], y, time=np.arange(300))
    >>> backtest(model.backtest_, ax=Figure().subplots()).get_ylabel()
    'Coverage'
    """
    require(isinstance(result, Backtest), "Pass the backtest_ of an estimator.")
    check_choice(quantity, "quantity", _QUANTITIES)
    chart = Chart(ax, "Start of the period", _QUANTITIES[quantity])
    rates, places = [getattr(one, quantity) for one in result.periods], range(len(result.periods))
    values = np.array([np.nan if rate is None else float(rate) for rate in rates])
    chart.line(places, values, "in the period")
    if quantity != "missed":
        low, high = ([getattr(rate, end) for rate in rates] for end in ("low", "high"))
        chart.band(places, low, high, "95% interval")
    if quantity == "coverage":
        chart.guide(places, [1 - result.alpha] * len(places), "promised")
    else:
        chart.ax.set_ylim(0, min(1.3 * highest(values), 1.02) or 1)
    starts = [result._shown_time(period.start) for period in result.periods]
    step = 1 + len(places) // 4
    chart.ax.set_xticks(places[::step], starts[::step])
    return chart.finish()


_STREAM_QUANTITIES = {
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
    check_choice(quantity, "quantity", _STREAM_QUANTITIES)
    title, if_blank = _STREAM_QUANTITIES[quantity]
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
