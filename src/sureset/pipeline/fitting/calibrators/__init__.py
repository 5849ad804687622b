"""Each task's way from a model's held-out output to a calibration."""
