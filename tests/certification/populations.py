"""Known populations, so that each rule's true error is computed, not sampled."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.stats import binom

from sureset import calibrate

SIGNIFICANCE = 0.001
SIX = ("binary", "many classes", "imbalanced", "heavy ties", "overconfident", "confidently wrong")
KINDS = (*SIX, "just too wrong")


@dataclass(frozen=True)
class Population:
    """Equally likely kinds of row: what the model says of each, and its true probabilities."""

    stated: np.ndarray
    truth: np.ndarray
    calibration_rows: int

    @property
    def classes(self):
        return self.stated.shape[1]

    def draw(self, random, rows):
        kinds = random.integers(len(self.stated), size=rows)
        y = (self.truth[kinds, :-1].cumsum(axis=1) < random.random((rows, 1))).sum(axis=1)
        return self.stated[kinds], y

    def calibration(self, random, **options):
        rows = self.draw(random, self.calibration_rows)
        return calibrate(*rows, classes=range(self.classes), **options)

    def missed(self, decisions):
        """For each class, the share of its true rows that are accepted as another."""
        is_other = decisions.top_columns[:, None] != np.arange(self.classes)
        return decisions.accepted @ (self.truth * is_other) / self.truth.sum(axis=0)

    def broken(self, policy):
        """Whether any certified limit fails, for a rule without strata."""
        decisions = policy.decide(self.stated)
        accepted, wrong = self.outcome(decisions.top_columns, decisions.accepted)
        return any(
            wrong[list(one.answers)].sum() > one.limit * accepted[list(one.answers)].sum()
            if one.risk == "error"
            else self.missed(decisions)[one.answers[0]] > one.limit
            for one in policy.certificates
            if one.chance
        )

    def outcome(self, top, accepted):
        """For each label, the population's share accepted, and its share accepted in error."""
        wrong = 1 - self.truth[np.arange(len(top)), top]
        return [np.bincount(top, w, self.classes) / len(top) for w in (accepted, accepted * wrong)]


@cache
def population(kind):
    random = np.random.default_rng((*KINDS, "rare class", "hard classes").index(kind))
    weights = {
        "many classes": [0.03] * 12,
        "imbalanced": [0.6, 0.08, 0.02],
        "overconfident": [0.15] * 3,
        "rare class": [1.6, 0.05],
        "hard classes": [0.04] * 8 + [0.1] * 2,
    }.get(kind, [0.25, 0.25])
    stated = truth = random.dirichlet(weights, 10_000)
    top = truth.argmax(axis=1)[:, None] == np.arange(len(weights))
    if kind == "heavy ties":
        stated = np.round(truth * 5) / 5
    elif kind == "overconfident":
        stated = truth**6 / (truth**6).sum(axis=1, keepdims=True)
    elif kind == "confidently wrong":
        rank = truth.max(axis=1).argsort().argsort()[:, None] / len(truth)
        error = np.select([rank > 0.95, rank > 0.3], [0.25, 0.005], 0.14)
        truth = np.where(top, 1 - error, error)
    elif kind == "just too wrong":
        truth = np.where(top, 1 - 0.0501, 0.0501)
    return Population(stated, truth, {"many classes": 6000, "imbalanced": 2000}.get(kind, 1200))


def is_plausible(events, draws, chance):
    """Whether every count could come from events of at most this chance, by an exact test."""
    return binom.sf(np.max(events) - 1, draws, chance) > SIGNIFICANCE / np.size(events)


def words(result):
    return " ".join(repr(result).split())
