"""Conformal prediction sets, the error of their one-label answers, and certified decisions."""

__version__ = "0.1.0"
