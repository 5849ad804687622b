"""Checking what users pass in: arrays, labels, columns and options."""
