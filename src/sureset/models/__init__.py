"""Learners, and trained models as plain arrays."""
