"""The settings of a fit, checked once, and kept with the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from sureset._base.errors import require
from sureset._base.inputs import Array, ByClass, Objective, check_choice, check_count, check_share
from sureset._base.labels import Label
from sureset.certification.spec import RuleSpec
from sureset.conformal.cross import MOST_FOLDS
from sureset.conformal.pools import BY_CLASS_CHOICES
from sureset.conformal.promise import GUARANTEES
from sureset.conformal.regression.intervals import Bounds, read_bounds
from sureset.models import DEFAULT
from sureset.models.encoder.encoder import encoder_choice
from sureset.scores.base import Score
from sureset.scores.residuals import Residual

MOST_TREES = 100_000
_OF_THE_RULE = tuple(
    option.name for option in fields(RuleSpec) if option.name not in ("alpha", "strictness")
)
"""The level of the sets is the recipe's own, and only a backtest sets the strictness."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every setting of every task.

    `model` names a built-in learner, and is None for anyone else's model. The estimators have the
    rule's options side by side with the others, and `of` and `settings` go between the two forms.
    """

    task: str = "classification"
    model: str | None = None
    alpha: float = 0.1
    method: str = "split"
    calibration_size: float | str = "auto"
    folds: int = 5
    trees: int = 300
    random_state: int = 0
    keep: Sequence[str | int] = ()
    text: Sequence[str | int] = ()
    encoder: str | None = None

    nonconformity: str | Score | Residual | Callable[[Array], Array] = "auto"
    objective: Objective = "size"
    by_class: ByClass = "auto"
    smooth: bool = False
    logits: bool = False
    bounds: Bounds | Mapping[Label, Bounds] | None = None

    rule: RuleSpec = field(default_factory=RuleSpec)

    def __post_init__(self) -> None:
        self._set("alpha", check_share(self.alpha, "alpha"))
        self._set("rule", replace(self.rule, alpha=self.alpha))
        if not self.sizes_split:
            self._set("calibration_size", check_share(self.calibration_size, "calibration_size"))
        for name, least in (("folds", 2), ("trees", 1), ("random_state", 0)):
            self._set(name, check_count(getattr(self, name), name, least=least))
        for name in ("keep", "text"):
            given = getattr(self, name)
            columns = () if given is None else [given] if isinstance(given, str | int) else given
            self._set(name, tuple(columns))
        if self.encoder is not None:
            self._set("encoder", encoder_choice(self.encoder))
            require(
                self.model in (DEFAULT, None),
                "Only the blend reads text, so only it can use an encoder. Leave out the encoder, "
                "or use the model 'auto' with the method 'split' or 'cv'.",
            )
        check_choice(self.method, "method", GUARANTEES)
        check_choice(self.objective, "objective", ("size", "singletons"))
        check_choice(self.by_class, "by_class", BY_CLASS_CHOICES)
        check_choice(self.smooth, "smooth", (False, True))
        require(self.folds <= MOST_FOLDS, f"folds must be at most {MOST_FOLDS}.")
        require(self.trees <= MOST_TREES, f"trees must be at most {MOST_TREES:,}.")
        if isinstance(self.bounds, Mapping):
            self._set("bounds", {name: read_bounds(ends) for name, ends in self.bounds.items()})
        elif self.bounds is not None:
            self._set("bounds", read_bounds(self.bounds))
        require(
            not self.certifies or self.method == "split",
            f"Only split calibration can certify, and the method is {self.method!r}. "
            "Use the method 'split', or leave out max_error and the other limits.",
        )

    @classmethod
    def of(cls, **settings: Any) -> Self:
        """From settings that have the rule's options among them."""
        options = {name: settings.pop(name) for name in _OF_THE_RULE if name in settings}
        return cls(rule=RuleSpec(**options), **settings)

    @classmethod
    def setting_names(cls) -> set[str]:
        return set(cls().settings())

    def settings(self) -> dict[str, object]:
        """What `of` makes this recipe from."""
        others = {name: value for name, value in vars(self).items() if name != "rule"}
        return others | {name: getattr(self.rule, name) for name in _OF_THE_RULE}

    def certifying(self) -> Self:
        """With the usual `max_error`, if nothing else is asked of the rule."""
        return replace(self, rule=self.rule.certifying())

    @property
    def certifies(self) -> bool:
        return self.rule.certifies

    @property
    def sizes_split(self) -> bool:
        return isinstance(self.calibration_size, str) and self.calibration_size == "auto"

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
