"""Scores for regression: how far the true value lies outside a row's band, in the row's units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from sureset._base.errors import InputError, require
from sureset._base.inputs import Array, Floats, as_floats, check_choice, check_number
from sureset._base.parallel import kernel
from sureset._base.probabilities import BadRow

_LARGEST = 1e150


@dataclass(frozen=True, eq=False)
class Forecast:
    """What a model says of each row. Under CV+, each array has a line for each fold's model."""

    prediction: Floats
    spread: Floats | None = None
    lower: Floats | None = None
    upper: Floats | None = None

    @classmethod
    def read(
        cls, predictions: object, spread: object, lower: object, upper: object, *, folds: int = 1
    ) -> Self:
        """Check the user's numbers. Without predictions, they are halfway between the quantiles."""
        require((lower is None) == (upper is None), "Give both lower= and upper=, or neither.")
        given = {"predictions": predictions, "spread": spread, "lower": lower, "upper": upper}
        parts = {k: finite(values, k, folds) for k, values in given.items() if values is not None}
        require(parts.keys() - {"spread"}, "Give the model's predictions, or lower= and upper=.")
        if len({part.shape for part in parts.values()}) > 1:
            sizes = ", ".join(f"{name} has {part.shape[-1]:,}" for name, part in parts.items())
            raise InputError(f"Give one number for each row: {sizes}.")
        if predictions is None:
            parts["predictions"] = (parts["lower"] + parts["upper"]) / 2
        return cls(parts.pop("predictions"), **parts)

    @classmethod
    def joined(cls, forecasts: Sequence[Self], join: Callable[[list[Floats]], Floats]) -> Self:
        """Several forecasts as one, by `np.concatenate` or `np.stack`."""
        names = forecasts[0].given
        return cls(**{name: join([getattr(part, name) for part in forecasts]) for name in names})

    @property
    def mean(self) -> Floats:
        """The prediction, or the mean of the folds' predictions."""
        return self.prediction.mean(axis=0) if self.prediction.ndim > 1 else self.prediction

    def parts(self) -> dict[str, Floats | None]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @property
    def given(self) -> tuple[str, ...]:
        """The names of the parts that the model gave."""
        return tuple(name for name, values in self.parts().items() if values is not None)

    def take(self, rows: slice | Array) -> Self:
        return type(self)(**{name: getattr(self, name)[..., rows] for name in self.given})


def finite(values: object, name: str, folds: int = 1) -> Floats:
    """One finite float64 for each row, or for each fold and row."""
    array = np.atleast_1d(as_floats(values, name))
    array = array[:, 0] if folds == 1 and array.shape[1:] == (1,) else array
    by_fold = f" and each of {folds} folds" if folds > 1 else ""
    require(
        array.ndim == 1 if folds == 1 else array.ndim == 2 and len(array) == folds,
        f"{name} must hold one number for each row{by_fold}, but its shape is {array.shape}. "
        "Quantiles go in lower= and upper=.",
    )
    array = np.ascontiguousarray(array, np.float64)
    if not _all_finite(array.ravel()):
        row = int(np.argwhere(~(np.abs(array) <= _LARGEST))[0, -1])
        raise BadRow(row, f"{name} is missing or infinite. Fill it in, or leave the row out.")
    return array


@kernel
def _all_finite(values: Floats) -> bool:
    is_sound = True
    for at in range(len(values)):
        is_sound &= abs(values[at]) <= _LARGEST
    return bool(is_sound)


@dataclass(frozen=True, eq=False)
class Band:
    """A threshold q gives the interval from left - q scale to right + q scale."""

    left: Floats
    right: Floats
    scale: Floats

    def ends(self, thresholds: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The intervals for a threshold at each end, or for one that both ends share."""
        return self.left - thresholds[0] * self.scale, self.right + thresholds[-1] * self.scale

    def scores(self, y: Floats) -> tuple[Floats, Floats]:
        """The thresholds at which the lower and the upper end reach each true value."""
        return _reach(-self.left, self.scale, -y), _reach(self.right, self.scale, y)


@kernel
def _reach(start: Floats, scale: Floats, y: Floats) -> Floats:
    scores = np.empty(len(y))
    for row in range(len(y)):
        score = (y[row] - start[row]) / scale[row]
        # Rounding must not leave a value just outside the interval that its own score gives.
        nudge = max(abs(score) * 2.0**-53, 5e-324)
        while start[row] + score * scale[row] < y[row]:
            score, nudge = score + nudge, 2 * nudge
        scores[row] = score
    return scores


@dataclass(frozen=True)
class Residual:
    """Every regression score, as a blend: how far y lies outside a row's band, in the row's unit.

    The defaults give the absolute error.

    Parameters
    ----------
    quantile_weight : float, default 0
        How far the band reaches from the prediction towards the model's two quantiles. At 1 this is
        conformalised quantile regression (arXiv:1905.03222).
    spread_weight : float, default 0
        The row's unit is `constant + spread_weight * spread`.
    constant : float, default 1
        The part of the unit that all rows share.
    signed : bool, default False
        Give each end a threshold of its own, at half of alpha.

    Examples
    --------
    >>> import sureset
    >>> scaled = Residual(spread_weight=1.0, constant=0.0)
    >>> cal = sureset.calibrate_regression([0] * 9, range(9), spread=[2] * 9, nonconformity=scaled)
    >>> cal.predict([10], spread=[1]).high
    array([14.])
    """

    quantile_weight: float = 0.0
    spread_weight: float = 0.0
    constant: float = 1.0
    signed: bool = False
    tuned_on: Array | None = field(default=None, kw_only=True, repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("quantile_weight", "spread_weight", "constant"):
            check_number(getattr(self, name), name, most=_LARGEST)
        check_choice(self.signed, "signed", (False, True))
        require(self.spread_weight or self.constant, "spread_weight or constant must be positive.")

    def _described(self) -> str:
        parts = ["signed residuals" if self.signed else "absolute residuals"]
        if self.quantile_weight:
            parts.append(f"from the quantiles at weight {self.quantile_weight:g}")
        if self.spread_weight:
            parts.append("scaled by each row's spread")
        return ", ".join(parts)

    def band(self, forecast: Forecast) -> Band:
        point, weight = forecast.prediction, self.quantile_weight
        left = right = point
        if weight:
            if forecast.lower is None or forecast.upper is None:
                raise InputError("This score reads quantiles: pass lower= and upper= as well.")
            left = (1 - weight) * point + weight * forecast.lower
            right = (1 - weight) * point + weight * forecast.upper
        if not self.spread_weight:
            return Band(left, right, np.broadcast_to(float(self.constant), point.shape))
        if forecast.spread is None:
            raise InputError("This score reads each row's spread: pass spread= as well.")
        scale = self.constant + self.spread_weight * forecast.spread
        if scale.size and not (scale.min() > 1 / _LARGEST and forecast.spread.min() >= 0):
            row = int(np.argwhere((scale <= 1 / _LARGEST) | (forecast.spread < 0))[0, -1])
            raise BadRow(row, "the spread is not positive. Add a small constant to every spread.")
        return Band(left, right, scale)


RESIDUALS = {
    "absolute": Residual(),
    "signed": Residual(signed=True),
    "normalised": Residual(spread_weight=1.0, constant=0.0),
    "quantile": Residual(quantile_weight=1.0),
}


def as_residual(nonconformity: object) -> Residual:
    if isinstance(nonconformity, Residual):
        return nonconformity
    name = "normalised" if nonconformity == "normalized" else nonconformity
    check_choice(name, "nonconformity", RESIDUALS)
    return RESIDUALS[str(name)]


def interval_scores(low: Floats, high: Floats, y: Floats, alpha: float) -> Floats:
    """The width, plus 2 / alpha times the distance by which y is missed (Winkler's score).

    >>> interval_scores(np.zeros(2), np.ones(2), np.array([0.5, 1.5]), 0.1).tolist()
    [1.0, 11.0]
    """
    missed_by = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    return np.asarray(high - low + 2 / alpha * missed_by)
