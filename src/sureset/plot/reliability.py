"""The reliability diagram."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from sureset.display import percent
from sureset.errors import require
from sureset.evaluation.reliability import Reliability
from sureset.plot.chart import COLOURS, Chart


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
