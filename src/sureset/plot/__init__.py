"""The report's figures. Each draws one result on `ax`, or on new axes, and returns the axes."""

from sureset.plot.automation import automation
from sureset.plot.columns import reliance
from sureset.plot.intervals import coverage_by_width, interval_score, interval_width
from sureset.plot.levels import coverage, label_error, set_size, singleton_error, singleton_rate
from sureset.plot.periods import backtest
from sureset.plot.reliability import reliability
from sureset.plot.stream import history

__all__ = [
    "automation",
    "backtest",
    "coverage",
    "coverage_by_width",
    "history",
    "interval_score",
    "interval_width",
    "label_error",
    "reliability",
    "reliance",
    "set_size",
    "singleton_error",
    "singleton_rate",
]
