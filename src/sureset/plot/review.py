"""The figures in a review's report, by tenths of the table in order of confidence."""

import numpy as np
from matplotlib.axes import Axes

from sureset._base.inputs import Bools, Floats
from sureset.plot.chart import Chart
from sureset.review.review import Review

_PARTS = 10
_MIDDLES = (np.arange(_PARTS) + 0.5) / _PARTS
_ORDER = "Rows, from the surest to the least sure"


def rows_seen(review: Review, *, ax: Axes | None = None) -> Axes:
    chart, everyone = Chart(ax, _ORDER, "Rows that people saw"), np.ones_like(review.reviewed)
    chart.line(_MIDDLES, _shares(review, review.reviewed, everyone), None)
    chart.ax.set(xlim=(0, 1), ylim=(-0.03, 1.03))
    return chart.finish()


def errors_found(review: Review, *, ax: Axes | None = None) -> Axes:
    state = review._state
    assert state.suggestions is not None
    unlearnt = review.reviewed & (state.asked_in >= state.suggestions.since)
    chart = Chart(ax, _ORDER, "Answers found wrong")
    chart.line(_MIDDLES, _shares(review, review.wrong, unlearnt), None, 1)
    chart.ax.set(xlim=(0, 1), ylim=(-0.03, 1.03))
    return chart.finish()


def _shares(review: Review, counted: Bools, among: Bools) -> Floats:
    assert review.confidence is not None
    parts = np.array_split(np.argsort(-review.confidence, kind="stable"), _PARTS)
    return np.array([counted[p][among[p]].mean() if among[p].any() else np.nan for p in parts])
