"""Watching a stream of rows, with labels late or never."""
