"""Models of several targets."""

from sureset.models.base import TargetModels
from sureset.models.own import OwnTarget, ReadyMadeTargets

__all__ = ["OwnTarget", "ReadyMadeTargets", "TargetModels"]
