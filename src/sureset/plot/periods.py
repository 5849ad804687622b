"""A backtest, period by period."""

import numpy as np
from matplotlib.axes import Axes

from sureset.errors import require
from sureset.estimators.backtest import Backtest
from sureset.inputs.options import check_choice
from sureset.plot.chart import Chart, highest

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
    starts = [result.shown(period.start) for period in result.periods]
    step = 1 + len(places) // 4
    chart.ax.set_xticks(places[::step], starts[::step])
    return chart.finish()
