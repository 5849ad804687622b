"""Each task's columns and summary."""
