"""The report's figures. Each function draws one result on `ax`, or on new axes, and returns them."""

from sureset.plot.automation import automation
from sureset.plot.levels import coverage, label_error, set_size, singleton_error, singleton_rate

__all__ = [
    "automation",
    "coverage",
    "label_error",
    "set_size",
    "singleton_error",
    "singleton_rate",
]
