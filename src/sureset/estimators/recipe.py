"""The settings of a fit, checked once, and kept with the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sureset.conformal.cross import MOST_FOLDS
from sureset.conformal.pools import BY_CLASS_CHOICES
from sureset.conformal.promise import GUARANTEES
from sureset.errors import require
from sureset.evaluation.decisive import Decisive
from sureset.inputs.options import check_choice, check_count, check_share
from sureset.scores.base import BY_NAME
from sureset.scores.lookup import as_score
from sureset.scores.residuals import as_residual

MOST_TREES = 100_000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What every task's fit needs to know. The estimators' parameters have the same names."""

    alpha: float = 0.1
    method: str = "split"
    calibration_size: float = 0.25
    folds: int = 5
    trees: int = 300
    max_error: Any = None
    assurance: float = 0.9
    random_state: int = 0

    def __post_init__(self) -> None:
        for name in ("alpha", "calibration_size", "assurance"):
            self._set(name, check_share(getattr(self, name), name))
        for name, least in (("folds", 2), ("trees", 1), ("random_state", 0)):
            self._set(name, check_count(getattr(self, name), name, least=least))
        check_choice(self.method, "method", GUARANTEES)
        require(self.folds <= MOST_FOLDS, f"folds must be at most {MOST_FOLDS}.")
        require(self.trees <= MOST_TREES, f"trees must be at most {MOST_TREES:,}.")
        if isinstance(self.max_error, Mapping):
            limits = {key: check_share(limit, "max_error") for key, limit in self.max_error.items()}
            self._set("max_error", limits)
        elif self.max_error is not None:
            self._set("max_error", check_share(self.max_error, "max_error"))
        require(
            self.max_error is None or self.method == "split",
            f"Only split calibration can certify, and the method is {self.method!r}. "
            "Use the method 'split', or leave out max_error.",
        )

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class ClassifierRecipe(Recipe):
    nonconformity: Any = "auto"
    objective: str = "size"
    by_class: bool | str = "auto"
    smooth: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self.objective, "objective", ("size", "singletons"))
        check_choice(self.by_class, "by_class", BY_CLASS_CHOICES)
        check_choice(self.smooth, "smooth", (False, True))
        if isinstance(self.nonconformity, str):
            check_choice(self.nonconformity, "nonconformity", ["auto", *BY_NAME])
            return
        self._set("nonconformity", as_score(self.nonconformity))
        require(
            self.method == "split" or not self.nonconformity.reads_features,
            "A distance score needs reference rows apart from the calibration rows, so it needs "
            "the method 'split'.",
        )
        self.require_clusterable(is_distance=self.nonconformity.reads_features)

    def require_clusterable(self, *, is_distance: bool) -> None:
        require(
            self.by_class != "clustered" or not is_distance,
            "by_class='clustered' can't use a distance score.",
        )


@dataclass(frozen=True, kw_only=True)
class RegressorRecipe(Recipe):
    nonconformity: Any = "auto"
    tolerance: float | None = None
    cutoff: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nonconformity != "auto":
            as_residual(self.nonconformity)
        if (self.max_error, self.tolerance, self.cutoff) != (None, None, None):
            Decisive(self.tolerance, self.cutoff)

    @property
    def decisive(self) -> Decisive | None:
        is_set = (self.tolerance, self.cutoff) != (None, None)
        return Decisive(self.tolerance, self.cutoff) if is_set else None


@dataclass(frozen=True, kw_only=True)
class MultilabelRecipe(Recipe):
    nonconformity: str = "auto"
    by_class: bool | str = "auto"


RECIPES = {
    "classification": ClassifierRecipe,
    "regression": RegressorRecipe,
    "multilabel": MultilabelRecipe,
}
