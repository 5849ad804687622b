"""Whole jobs over files, chunk by chunk."""
