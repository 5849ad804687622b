"""The report's figures. Each draws one result on `ax`, or on new axes, and returns the axes."""

from sureset.plot.intervals import coverage_by_width, interval_score, interval_width
from sureset.plot.levels import coverage, label_error, set_size, singleton_error, singleton_rate
from sureset.plot.model import automation, reliability, reliance
from sureset.plot.time import backtest, history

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
