"""Rows that can have several labels: a two-class calibration for each, and sets over them all."""
