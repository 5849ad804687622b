"""The one fit: which rows belong together, the split, training, calibrating and testing."""
