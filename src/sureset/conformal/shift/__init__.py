"""A batch whose class mix or features differ from the calibration rows."""
