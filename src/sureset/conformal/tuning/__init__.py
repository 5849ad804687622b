"""Choosing a score, on rows that are set aside for it."""
