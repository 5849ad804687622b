"""Measured and estimated rates: coverage, size and the error of one-label answers."""
