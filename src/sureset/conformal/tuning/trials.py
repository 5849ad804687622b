"""Rehearsing calibration on the tuning rows, to see what sets a score would give."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sureset._base.inputs import Array, Floats, Ints
from sureset._base.parallel import kernel
from sureset.conformal.pools import Pools, choose_pools
from sureset.scores.base import Score

OBJECTIVES = ("size", "singletons")
# Keeps "singletons" from buying one more of them at any price in size.
_LABEL_IN_REVIEWS = 0.02
_MOST_ROWS = 20_000
_MOST_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a score's sets were like in each trial. `review` is the share without one label."""

    size: Floats
    empty: Floats
    review: Floats
    coverage: Floats

    def cost(self, objective: str) -> Floats:
        # An empty set needs review just as a set of two does, so it must not look like a saving.
        labels = self.size + 2 * self.empty
        return labels if objective == "size" else self.review + _LABEL_IN_REVIEWS * labels


@dataclass(frozen=True, eq=False)
class Trials:
    """Trial t calibrates on the rows `calibrating[t]`, and makes sets for the rows `judged[t]`."""

    proba: Array
    labels: Ints
    calibrating: Ints
    judged: Ints
    alpha: float
    by_class: bool | str

    @cached_property
    def _pooling(self) -> tuple[Pools, Ints, Ints]:
        """Each trial is a stratum, so that one ranking gives every trial's thresholds."""
        trials, rows = self.calibrating.shape
        labels, strata = self.labels[self.calibrating.ravel()], np.repeat(np.arange(trials), rows)
        # Clusters depend on the score. Pooling only the small classes is the nearest fixed rule.
        rule = "auto" if self.by_class == "clustered" else self.by_class
        shape = (trials, self.proba.shape[1])
        return choose_pools(rule, labels, strata, shape, self.alpha), labels, strata

    def run(self, score: Score) -> Outcome:
        pools, labels, strata = self._pooling
        scores = score.compute(self.proba, None, None)
        true_scores = scores[np.arange(len(scores)), self.labels]
        ranks = pools.rank(true_scores[self.calibrating.ravel()], labels, strata)
        limits = pools.limits(ranks.thresholds(self.alpha))[:-1]
        counts = np.zeros((4, len(limits)))
        _count_sets(scores, self.labels, limits, self.judged, counts)
        return Outcome(*counts / self.judged.shape[1])


@kernel
def _count_sets(scores: Floats, labels: Ints, limits: Floats, judged: Ints, counts: Floats) -> None:
    for trial in range(len(judged)):
        for at in range(judged.shape[1]):
            row, size = judged[trial, at], 0
            for label in range(scores.shape[1]):
                size += scores[row, label] <= limits[trial, label]
            counts[0, trial] += size
            counts[1, trial] += size == 0
            counts[2, trial] += size != 1
            counts[3, trial] += scores[row, labels[row]] <= limits[trial, labels[row]]


def affordable(proba: Array, labels: Ints, random: np.random.Generator) -> tuple[Array, Ints]:
    """The rows, or a random sample of them that bounds a search's time and memory."""
    most = max(min(_MOST_ROWS, _MOST_CELLS // proba.shape[1]), 2)
    rows = random.choice(len(labels), most, replace=False) if len(labels) > most else slice(None)
    return np.ascontiguousarray(proba[rows]), np.ascontiguousarray(labels[rows], np.int64)


def resampled(
    proba: Array, labels: Ints, *, alpha: float, by_class: bool | str, rows: int, seed: int
) -> Trials:
    """Bootstrap trials, each of as many rows as will calibrate, or as there are.

    Averaging over them smooths the threshold, which at a small alpha hangs on a few rows. A set's
    size doesn't depend on the row's label, so each trial can judge the rows that calibrate it.
    """
    random = np.random.default_rng(seed)
    proba, labels = affordable(proba, labels, random)
    rows = min(max(rows, 1), len(labels))
    trials = int(np.clip(100_000 // rows, 12, 40))
    drawn = random.integers(len(labels), size=(trials, rows))
    return Trials(proba, labels, drawn, drawn, alpha, by_class)
