"""From features to promises: splitting rows, training, tuning and calibrating."""
