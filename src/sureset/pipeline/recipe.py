"""The settings of a fit, checked once, and kept with the model."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from sureset._base.errors import require
from sureset._base.inputs import ByClass, Objective, check_choice, check_count, check_share
from sureset.certification.spec import RuleSpec
from sureset.conformal.cross import MOST_FOLDS
from sureset.conformal.pools import BY_CLASS_CHOICES
from sureset.conformal.promise import GUARANTEES
from sureset.conformal.regression.intervals import read_bounds
from sureset.evaluation.decisive import Decisive

MOST_TREES = 100_000
_OF_A_RULE = (
    *("max_error", "max_missed", "assurance", "per_class", "per_stratum", "simultaneous"),
    *("alpha", "tolerance", "cutoff", "review_cost", "miss_cost"),
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every setting of every task. The estimators' parameters have the same names.

    `model` names a built-in learner, and is None for anyone else's model.
    """

    task: str = "classification"
    model: str | None = None
    alpha: float = 0.1
    method: str = "split"
    calibration_size: float | str = "auto"
    folds: int = 5
    trees: int = 300
    random_state: int = 0
    keep: Any = ()
    text: Any = ()

    nonconformity: Any = "auto"
    objective: Objective = "size"
    by_class: ByClass = "auto"
    smooth: bool = False
    logits: bool = False
    bounds: Any = None

    max_error: Any = None
    max_missed: Any = "auto"
    assurance: float = 0.9
    per_class: bool | str = "auto"
    per_stratum: bool = True
    simultaneous: bool = True
    tolerance: Any = None
    cutoff: float | None = None
    review_cost: float | None = None
    miss_cost: Any = None

    def __post_init__(self) -> None:
        require(isinstance(self.task, str), "The task must be a name.")
        for name in ("alpha", "assurance", *["calibration_size"] * (not self.sizes_split)):
            self._set(name, check_share(getattr(self, name), name))
        for name, least in (("folds", 2), ("trees", 1), ("random_state", 0)):
            self._set(name, check_count(getattr(self, name), name, least=least))
        for name in ("keep", "text"):
            given = getattr(self, name)
            columns = () if given is None else [given] if isinstance(given, str | int) else given
            self._set(name, tuple(columns))
        check_choice(self.method, "method", GUARANTEES)
        check_choice(self.objective, "objective", ("size", "singletons"))
        check_choice(self.by_class, "by_class", BY_CLASS_CHOICES)
        check_choice(self.smooth, "smooth", (False, True))
        require(self.folds <= MOST_FOLDS, f"folds must be at most {MOST_FOLDS}.")
        require(self.trees <= MOST_TREES, f"trees must be at most {MOST_TREES:,}.")
        if isinstance(self.bounds, Mapping):
            self._set("bounds", {name: read_bounds(own) for name, own in self.bounds.items()})
        elif self.bounds is not None:
            self._set("bounds", read_bounds(self.bounds))
        if isinstance(self.max_error, Mapping):
            limits = {key: check_share(limit, "max_error") for key, limit in self.max_error.items()}
            self._set("max_error", limits)
        elif self.max_error is not None:
            self._set("max_error", check_share(self.max_error, "max_error"))
        require(
            not self.certifies or self.method == "split",
            f"Only split calibration can certify, and the method is {self.method!r}. "
            "Use the method 'split', or leave out max_error and the other limits.",
        )

    @property
    def sizes_split(self) -> bool:
        return isinstance(self.calibration_size, str) and self.calibration_size == "auto"

    @property
    def certifies(self) -> bool:
        return self.rule.certifies

    @classmethod
    def of(cls, **settings: Any) -> Self:
        return cls(**settings)

    @classmethod
    def setting_names(cls) -> set[str]:
        return {field.name for field in fields(cls)}

    def settings(self) -> dict[str, Any]:
        return dict(vars(self))

    def certifying(self) -> Self:
        return replace(self, max_error=self.rule.certifying().max_error)

    @property
    def rule(self) -> RuleSpec:
        return RuleSpec(**self.rule_options)

    @property
    def rule_options(self) -> dict[str, Any]:
        """The settings that `certify` takes."""
        return {name: getattr(self, name) for name in _OF_A_RULE}

    @property
    def decisive(self) -> Decisive | None:
        is_set = (self.tolerance, self.cutoff) != (None, None)
        return Decisive(self.tolerance, self.cutoff) if is_set else None

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
