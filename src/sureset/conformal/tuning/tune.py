"""Choosing a score for classes or for regression from a model's output, and saying why."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, columns_of, level, number, percent
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.hashing import row_hashes
from sureset._base.inputs import (
    ByClass,
    Floats,
    Objective,
    check_choice,
    check_count,
    check_share,
    require_same_length,
)
from sureset._base.probabilities import checked, labelled_columns
from sureset.conformal.calibrate import require_class_order
from sureset.conformal.pools import BY_CLASS_CHOICES
from sureset.conformal.ranks import threshold_rank
from sureset.conformal.regression.calibration import fingerprints
from sureset.conformal.tuning.bayes import WEIGHTS, Search, hcs_with, search_splits
from sureset.conformal.tuning.sweep import (
    FAMILIES,
    OBJECTIVES,
    TrialSets,
    candidates,
    nothing_to_learn,
    resampled,
    winner,
)
from sureset.scores import Hinge
from sureset.scores.base import Score
from sureset.scores.residuals import Forecast, Residual, finite, interval_scores

_AIMS = {"size": "the fewest labels", "singletons": "the most one-label sets"}


@dataclass(frozen=True)
class Tried:
    """One score's sets on the tuning rows."""

    score: str
    chosen: bool
    mean_size: float
    singleton_rate: float
    empty_rate: float

    @classmethod
    def of(cls, score: Score, outcome: TrialSets, chosen: Score) -> "Tried":
        size, review, empty = outcome.size.mean(), outcome.review.mean(), outcome.empty.mean()
        return cls(repr(score), score == chosen, float(size), float(1 - review), float(empty))


@dataclass(frozen=True, repr=False, eq=False)
class Tuned(Result):
    """What `tune` returns. Pass `nonconformity` to `calibrate`, with other rows.

    Attributes
    ----------
    nonconformity : Score
        The chosen score. It remembers the tuning rows, and refuses to be calibrated on them.
    reason : str
        Why it was chosen.
    alpha, objective : float and str
        What it was chosen for.
    rows : int
        The number of tuning rows.
    tried : tuple of Tried
        The mean size, and the shares of one-label and empty sets, of each score. Hinge is first.
    searches : tuple of Search
        Under search="bayes", what each of the five splits found.
    weight_spread : dict of float
        The standard deviation of each HCS weight over those splits.

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 30 + [[0.2, 0.8]] * 30
    >>> y = ["no"] * 28 + ["yes"] * 32
    >>> sureset.tune(proba, y).nonconformity
    Hinge()
    """

    nonconformity: Score
    reason: str
    alpha: float
    objective: str
    rows: int
    tried: tuple[Tried, ...]
    searches: tuple[Search, ...]

    @property
    def weight_spread(self) -> dict[str, float]:
        found = np.array([search.weights for search in self.searches])
        pairs = zip(WEIGHTS, found.T, strict=False)
        return {name: float(weights.std(ddof=1)) for name, weights in pairs}

    def _blocks(self) -> list[Block]:
        rows = [
            (
                f"{tried.score} (chosen)" if tried.chosen else tried.score,
                number(tried.mean_size, 3),
                percent(tried.singleton_rate),
                percent(tried.empty_rate),
            )
            for tried in self.tried
        ]
        title = f"Sets for {level(1 - self.alpha)} coverage on the {self.rows:,} tuning rows"
        return [
            f"Chose {self.nonconformity!r} for {_AIMS[self.objective]}: {self.reason}.",
            Table(title, ("score", "mean size", "one label", "empty"), rows),
            *self._searches_table(),
            "These rows made the choice, so they flatter it. Calibrate and evaluate on other rows.",
        ]

    def _searches_table(self) -> list[Block]:
        rows = [
            (str(split), *map(number, search.weights), str(search.evaluations))
            for split, search in enumerate(self.searches, 1)
        ]
        rows.append(("deviation", *map(number, self.weight_spread.values()), ""))
        header = ("split", *WEIGHTS, "evaluations")
        return [Table("Weights found", header, rows)] if self.searches else []

    def _columns(self) -> Frame:
        return columns_of(list(map(vars, self.tried)))

    def to_dict(self) -> dict[str, Any]:
        fields = Result.to_dict(replace(self, nonconformity=Hinge()))  # spares listing the hashes
        chosen = repr(self.nonconformity)
        return {**fields, "nonconformity": chosen, "weight_spread": self.weight_spread}


def tune(
    proba: ArrayLike,
    y: ArrayLike,
    *,
    alpha: float = 0.1,
    classes: ArrayLike | None = None,
    by_class: ByClass = False,
    family: str = "auto",
    objective: Objective = "size",
    search: Literal["sweep", "bayes"] = "sweep",
    seed: int = 0,
    smooth: bool = False,
) -> Tuned:
    """Choose a score on labelled rows that neither trained the model nor will calibrate it.

    Parameters
    ----------
    proba : array or table of shape (rows, classes)
        The model's probabilities.
    y : array of shape (rows,)
        The true labels.
    alpha, by_class, smooth
        Those that you will calibrate with.
    classes : sequence, optional
        The class of each column, as for `calibrate`.
    family : str, default "auto"
        The name of one score whose parameters are searched, or "auto" for a short list of several.
    objective : {"size", "singletons"}, default "size"
        The fewest labels, or the most one-label sets. Both count an empty set as a row for review.
    search : {"sweep", "bayes"}, default "sweep"
        "bayes" is the Gaussian-process search for HCS weights of Carreno, Nguyen, Luo and Fish.
    seed : int, default 0
        Fixes the resampling.

    Returns
    -------
    Tuned

    Examples
    --------
    >>> tune([[0.9, 0.1], [0.3, 0.7]], ["no", "yes"]).nonconformity
    Hinge()
    """
    alpha, seed = check_share(alpha, "alpha"), check_count(seed, "seed", least=0)
    check_choice(by_class, "by_class", BY_CLASS_CHOICES)
    check_choice(family, "family", FAMILIES)
    check_choice(objective, "objective", OBJECTIVES)
    check_choice(search, "search", ("sweep", "bayes"))
    check_choice(smooth, "smooth", (False, True))
    require(
        search == "sweep" or family in ("auto", "hcs"),
        f"search='bayes' finds the weights of 'hcs'. For {family!r}, use search='sweep'.",
    )
    matrix, labels, names = labelled_columns(proba, y, classes)
    rounded = checked(matrix)
    require_class_order(rounded, labels, names)
    trials = resampled(rounded, labels, alpha=alpha, by_class=by_class, rows=len(labels), seed=seed)

    family = "hcs" if search == "bayes" else family
    scores, searches = candidates(family, objective, same_rows=False, smooth=smooth), []
    if reason := nothing_to_learn(rounded, alpha):
        scores = scores[:1]
    elif search == "bayes":
        searches = search_splits(
            rounded, labels, alpha=alpha, by_class=by_class, objective=objective, seed=seed
        )
        scores = [hcs_with(np.mean([found.weights for found in searches], axis=0).round(4))]
        reason = "these are the mean weights of the searches below"
    outcomes = {score: trials.run(score) for score in dict.fromkeys([Hinge(), *scores])}
    best = winner([outcomes[score] for score in scores], trials, objective)
    if not reason and best:
        reason = f"it did best of the scores that beat {scores[0]!r} by more than a standard error"
    return Tuned(
        replace(scores[best], tuned_on=row_hashes(rounded)),
        reason or "no other score beat this simple choice by more than a standard error",
        alpha,
        objective,
        len(labels),
        tuple(Tried.of(score, outcome, scores[best]) for score, outcome in outcomes.items()),
        tuple(searches),
    )


_QUANTILE_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_SPREAD_SHARES = (0.0, 0.3, 0.55, 0.75, 0.9, 0.98)
_MOST_ROWS, _FEWEST_MISSES = 50_000, 5
# Two thresholds are each noisier than one, which these rows' own scores don't show.
_SIGNED_HANDICAP = 1.01


def tune_regression(
    predictions: ArrayLike | None,
    y: ArrayLike,
    *,
    alpha: float = 0.1,
    spread: ArrayLike | None = None,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
) -> Residual:
    """Choose the regression score with the best interval score, to calibrate on other rows.

    It blends whatever is given: the prediction, the spread and the quantiles.

    Parameters
    ----------
    predictions, y : array of shape (rows,)
        The model's predictions and the true values, for rows that it was not trained on.
    alpha : float, default 0.1
        The level that you will predict at.
    spread, lower, upper : array of shape (rows,), optional
        As for `calibrate_regression`.

    Returns
    -------
    Residual
        Pass it as `nonconformity`. It refuses to be calibrated on these rows.

    Examples
    --------
    >>> spread = np.tile([1.0, 50.0], 200)
    >>> y = spread * np.random.default_rng(0).normal(size=400)
    >>> tune_regression(np.zeros(400), y, spread=spread).spread_weight > 0.5
    True
    """
    forecast, values = Forecast.read(predictions, spread, lower, upper), finite(y, "y")
    require_same_length(len(forecast.prediction), "predictions", y=values)
    chosen = choose_blend(forecast, values, check_share(alpha, "alpha"))
    return replace(chosen, tuned_on=fingerprints(forecast, values) if len(values) else None)


def choose_blend(forecast: Forecast, y: Floats, alpha: float) -> Residual:
    rows = slice(None, None, len(y) // _MOST_ROWS + 1)
    forecast, y = forecast.take(rows), y[rows]
    typical = 0.0 if forecast.spread is None or not len(y) else float(forecast.spread.mean())

    def blend(quantile_weight: float, share: float, signed: bool) -> Residual:
        return Residual(quantile_weight, share, (1 - share) * typical or 1.0, signed)

    if len(y) * alpha < _FEWEST_MISSES:  # too few to choose on: hedge, with some of the spread
        return blend(0.0, 0.55 * bool(typical), False)
    weights = _QUANTILE_WEIGHTS if forecast.lower is not None else (0.0,)
    shares = _SPREAD_SHARES if typical else (0.0,)
    signs = (False, True) if len(y) * alpha >= 20 * _FEWEST_MISSES else (False,)
    candidates = (blend(*settings) for settings in product(weights, shares, signs))
    return min(candidates, key=lambda score: _cost(score, forecast, y, alpha))


def _cost(score: Residual, forecast: Forecast, y: Floats, alpha: float) -> float:
    band = score.band(forecast)
    below, above = band.scores(y)
    at = int(threshold_rank(len(y), alpha / 2 if score.signed else alpha)) - 1
    ends = (below, above) if score.signed else (np.maximum(below, above),)
    limits = [np.partition(scores, at)[at] for scores in ends]
    cost = float(interval_scores(*band.ends(limits), y, alpha).mean())
    return cost * _SIGNED_HANDICAP if score.signed else cost
