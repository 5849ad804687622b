"""Intervals and predictive distributions, on the same ranks as sets."""
