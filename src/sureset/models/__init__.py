"""Learners, and trained models as plain arrays."""

BUILT_IN = {
    "auto": "blend.training.BlendLearner",
    "forest": "forest.training.ForestLearner",
}
"""Each built-in learner's name, and its class, which is imported only to train."""
DEFAULT = "auto"
