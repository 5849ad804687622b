"""Ranks, thresholds, p-values and sets."""
