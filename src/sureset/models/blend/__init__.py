"""The default model: a blend of trees, networks and linear models."""
