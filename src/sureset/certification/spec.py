"""What is asked of a rule: its limits, its costs and their scope, as one checked value."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from sureset._base.errors import InputError, listing, require, suggestion
from sureset._base.inputs import Floats, check_choice, check_number, check_share
from sureset._base.labels import Label, positions
from sureset.evaluation.decisive import Decisive

LimitByLabel: TypeAlias = float | Mapping[Label, float]
"""One number, or one for each label."""
MaxMissed: TypeAlias = float | Literal["auto"] | Mapping[Label, float | Literal["auto"]]
PerClass: TypeAlias = bool | Literal["auto"]

USUAL_ALPHA, USUAL_MAX_ERROR = 0.1, 0.05
_RIVALS = (
    (("max_error",), ("max_review",), ("review_cost", "miss_cost")),
    (("max_missed",), ("max_review",)),
    (("tolerance",), ("cutoff",)),
)
"""Ways to ask the same thing of a rule. A new one takes the place of the others."""


@dataclass(frozen=True, kw_only=True)
class RuleSpec:
    """A rule's options, as `certify` describes them.

    Which labels they may name, and whether the task takes a tolerance or a cut-off, is checked
    once there is a calibration.
    """

    max_error: LimitByLabel | None = None
    max_missed: MaxMissed = "auto"
    max_review: float | None = None
    review_cost: float | None = None
    miss_cost: LimitByLabel | None = None
    tolerance: float | str | None = None
    cutoff: float | None = None
    assurance: float = 0.9
    per_class: PerClass = "auto"
    per_stratum: bool = True
    simultaneous: bool = True
    alpha: float | None = None
    strictness: float = 1.0
    """Each promise is tested at this share of its limit."""

    def __post_init__(self) -> None:
        for option in fields(self):
            object.__setattr__(self, option.name, _saveable(getattr(self, option.name)))
        if self.max_missed is None:
            object.__setattr__(self, "max_missed", "auto")
        for name, check in _LIMIT_CHECKS.items():
            given = getattr(self, name)
            require(
                not isinstance(given, np.ndarray),
                f"{name} takes one number, or a dict with a number for each class, not an array.",
            )
            if given is not None:
                for value in given.values() if isinstance(given, Mapping) else [given]:
                    check(value, name)
        require(
            (self.review_cost is None) == (self.miss_cost is None),
            "The cheapest rule needs both review_cost and miss_cost (--review-cost and "
            "--miss-cost).",
        )
        if self.review_cost is not None:
            _check_cost(self.review_cost, "review_cost")
        if self.max_review is not None:
            check_share(self.max_review, "max_review")
            require(
                self.max_error is None and self.review_cost is None and not self.certifies_missed,
                "max_review (--max-review) settles the threshold by itself, and finds the least "
                "error for it. Leave out max_error, max_missed and the costs, or else max_review.",
            )
        check_share(self.assurance, "assurance")
        check_choice(self.per_class, "per_class", (False, True, "auto"))
        check_choice(self.simultaneous, "simultaneous", (False, True))
        check_choice(self.per_stratum, "per_stratum", (False, True))
        check_share(0.5 if self.alpha is None else self.alpha, "alpha")
        check_number(self.strictness, "strictness", least=1e-6, most=1)

    @property
    def certifies(self) -> bool:
        """Whether a limit or a cost is set, without which there is no rule to make."""
        return self.bounds_error or self.certifies_missed

    @property
    def bounds_error(self) -> bool:
        """Whether the rule makes promises about the error of the accepted rows."""
        return any(one is not None for one in (self.max_error, self.max_review, self.review_cost))

    @property
    def certifies_missed(self) -> bool:
        """Whether `max_missed` asks for a certificate, and not for the usual cap or for none."""
        given = self.max_missed
        limits = given.values() if isinstance(given, Mapping) else [given]
        return any(limit not in ("auto", 1) for limit in limits)

    @property
    def decisive(self) -> Decisive | None:
        is_set = (self.tolerance, self.cutoff) != (None, None)
        return Decisive(self.tolerance, self.cutoff) if is_set else None

    @cached_property
    def set_level(self) -> float | None:
        """The level of the sets that are shown beside decisions, if any."""
        return self.alpha or (None if self.max_missed == 1 else USUAL_ALPHA)

    def certifying(self) -> Self:
        """With the usual `max_error`, if nothing else is asked."""
        return self if self.certifies else replace(self, max_error=USUAL_MAX_ERROR)

    def changed(self, **options: Any) -> Self:
        """With the options that are not None, and without the old ones that those replace."""
        given = {name: value for name, value in options.items() if value is not None}
        is_capped = RuleSpec(max_missed=given.get("max_missed", "auto")).certifies_missed
        asked = given.keys() if is_capped else given.keys() - {"max_missed"}
        replaced: dict[str, Any] = {
            name: None
            for ways in _RIVALS
            if any(asked & set(way) for way in ways)
            for way in ways
            if not asked & set(way)
            for name in way
        }
        return replace(self, **replaced | given)

    def by_answer(self, name: str, answers: tuple[Label, ...]) -> Floats:
        """An option that may go by label, as a number for each; NaN where it sets none."""
        given, check = getattr(self, name), _LIMIT_CHECKS[name]
        if not isinstance(given, Mapping):
            return np.full(len(answers), math.nan if given is None else check(given, name))
        require(
            given, f"{name} names no class. Give a number, or one for each class that it is for."
        )
        values = np.full(len(answers), np.nan)
        for (label, value), at in zip(given.items(), positions(list(given), answers), strict=True):
            if at < 0:
                raise InputError(
                    f"{name} names {label!r}, which is not a class ({listing(answers)})."
                    + suggestion(label, answers)
                )
            require(np.isnan(values[at]), f"{name} names the class {answers[at]!r} twice.")
            values[at] = check(value, name)
        return values

    def max_errors(self, answers: tuple[Label, ...]) -> Floats:
        """The error allowed in each class, and NaN for a class that is never to be accepted."""
        require(
            self.per_class or not isinstance(self.max_error, Mapping),
            "With per_class=False there is one promise, so give one max_error.",
        )
        return self.by_answer("max_error", answers)

    def usual_caps(self, answers: tuple[Label, ...]) -> Floats:
        """What `max_missed="auto"` means for each class. Without `max_error` there is no cap."""
        if self.max_error is None:
            return np.ones(len(answers))
        errors = self.max_errors(answers)
        errors = np.where(np.isnan(errors), np.nanmax(errors), errors)
        return np.asarray(np.maximum(self.alpha or USUAL_ALPHA, 2 * errors))

    def miss_costs(self, answers: tuple[Label, ...]) -> Floats:
        """By true class, with a last entry for any other truth. There must be costs."""
        costs = self.by_answer("miss_cost", answers)
        # A class whose price isn't given is taken to be as dear as any.
        dearest = np.nanmax(costs)
        return np.append(np.where(np.isnan(costs), dearest, costs), dearest)


def _check_missed(value: object, name: str) -> float:
    if isinstance(value, str) and value == "auto":
        return math.nan
    return 1.0 if value == 1 and not isinstance(value, bool) else check_share(value, name)


def _check_cost(value: object, name: str) -> float:
    return check_number(value, name, most=1e15)


_LIMIT_CHECKS: dict[str, Callable[[object, str], float]] = {
    "max_error": check_share,
    "max_missed": _check_missed,
    "miss_cost": _check_cost,
}
"""The options that may go by label, and the check of each label's number."""


def _saveable(value: object) -> object:
    if isinstance(value, Mapping):
        return {_saveable(key): _saveable(item) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value
