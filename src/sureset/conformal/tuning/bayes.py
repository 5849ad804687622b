"""The Gaussian-process search for HCS weights of Carreno, Nguyen, Luo and Fish.

The paper names its safeguards but gives no sizes for the penalties or the patience: those are ours.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sureset._base.inputs import Array, Floats, Ints
from sureset.conformal.tuning.sweep import Trials, affordable
from sureset.scores import HCS

WEIGHTS = ("w_brier", "w_log", "w_ece")
SPLITS = 5
MOST_EVALUATIONS = 50
RANDOM_STARTS = 10
PATIENCE = 10
_LEAST_GAIN = 1e-4
_PER_MISSED_COVERAGE = 10.0
_PER_DOMINANCE = 0.01
# Above 0, so that the weights can be renormalised and ECE never stands alone.
_BOUNDS = (1e-3, 1.0)


@dataclass(frozen=True)
class Search:
    """The best weights that one search found, which sum to 1."""

    weights: tuple[float, ...]
    evaluations: int


def search_splits(
    proba: Array, labels: Ints, *, alpha: float, by_class: bool | str, objective: str, seed: int
) -> list[Search]:
    """One search on each of five random splits of the tuning rows."""
    random = np.random.default_rng(seed)
    proba, labels = affordable(proba, labels, random)
    losses = (
        penalised_loss(split_trial(proba, labels, alpha, by_class, random), objective)
        for _ in range(SPLITS)
    )
    return [minimise(loss, seed=int(random.integers(2**32))) for loss in losses]


def split_trial(
    proba: Array, labels: Ints, alpha: float, by_class: bool | str, random: np.random.Generator
) -> Trials:
    """Three rows calibrate for each one that is judged, class by class, as in the paper."""
    order = random.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    is_judged = np.arange(len(order)) % 4 == 0
    return Trials(proba, labels, order[None, ~is_judged], order[None, is_judged], alpha, by_class)


def penalised_loss(trial: Trials, objective: str) -> Callable[[Floats], float]:
    """Large sets, missed coverage and one dominant weight all add to the loss."""

    def loss(weights: Floats) -> float:
        # ECE is left at 0: as a constant added to every score, it changes no set.
        outcome = trial.run(hcs_with(weights))
        missed = max(0.0, 1 - trial.alpha - outcome.coverage[0])
        dominance = weights @ weights - 1 / len(weights)
        cost = outcome.cost(objective)[0]
        return float(cost + _PER_MISSED_COVERAGE * missed + _PER_DOMINANCE * dominance)

    return loss


def hcs_with(weights: Floats) -> HCS:
    w_brier, w_log, w_ece = weights.tolist()
    return HCS(w_brier, w_log, w_ece)


def minimise(loss: Callable[[Floats], float], *, seed: int, patience: int = PATIENCE) -> Search:
    """Random starts, then expected improvement until `patience` steps in a row gain nothing."""
    # The package's imports add warning filters, and its fits warn on a loss that has flat steps.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from bayes_opt import BayesianOptimization, acquisition

        optimiser = BayesianOptimization(
            None,
            dict.fromkeys(WEIGHTS, _BOUNDS),
            acquisition_function=acquisition.ExpectedImprovement(xi=_LEAST_GAIN),
            random_state=seed,
            verbose=0,
        )
        starts = optimiser.random_sample(RANDOM_STARTS)
        seen: set[tuple[float, ...]] = set()
        least, best, steps, stale = math.inf, np.empty(0), 0, 0
        while steps < MOST_EVALUATIONS and stale < patience:
            point = starts[steps] if steps < RANDOM_STARTS else optimiser.suggest()
            raw = tuple(point[name] for name in WEIGHTS)
            weights = np.array(raw) / sum(raw)
            value, steps = loss(weights), steps + 1
            if raw not in seen:  # the package refuses a repeated point, or prints about it
                optimiser.register(point, -value)
                seen.add(raw)
            stale = 0 if steps <= RANDOM_STARTS or value < least - _LEAST_GAIN else stale + 1
            if value < least:
                least, best = value, weights
    return Search(tuple(best.tolist()), steps)
