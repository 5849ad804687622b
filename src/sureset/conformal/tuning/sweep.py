"""The fast search: rehearse a short list of scores, and keep the simple one unless another wins."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sureset._base.inputs import Array, Floats, Ints
from sureset._base.parallel import kernel
from sureset.conformal.pools import Pools, choose_pools
from sureset.conformal.ranks import rows_needed
from sureset.scores import HCS, RAPS, SAPS, SOCOP, Gap, Hinge, Ratio, Tempered
from sureset.scores.base import BY_NAME, Score, as_score

OBJECTIVES = ("size", "singletons")
# Keeps "singletons" from buying one more of them at any price in size.
_LABEL_IN_REVIEWS = 0.02
_MOST_ROWS = 20_000
_MOST_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class TrialSets:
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
        # Clusters depend on the score. The default is the nearest fixed rule.
        rule = "auto" if self.by_class == "clustered" else self.by_class
        shape = (trials, self.proba.shape[1])
        return choose_pools(rule, labels, strata, shape, self.alpha), labels, strata

    def run(self, score: Score) -> TrialSets:
        pools, labels, strata = self._pooling
        scores = score.compute(self.proba, None, None)
        true_scores = scores[np.arange(len(scores)), self.labels]
        ranks = pools.rank(true_scores[self.calibrating.ravel()], labels, strata)
        limits = pools.limits(ranks.at(pools.threshold_ranks(ranks.sizes, self.alpha)))[:-1]
        counts = np.zeros((4, len(limits)))
        _count_sets(scores, self.labels, limits, self.judged, counts)
        return TrialSets(*counts / self.judged.shape[1])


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


FAMILIES = ("auto", *BY_NAME)
_FEWEST_ROWS = 50
_MARGIN_ON_SAME_ROWS = 3.0
_TEMPERATURES = (0.25, 0.5, 2.0)
# The log loss has much the wider range, so the sets change fastest as its weight nears 0.
_BRIER_SHARES = ((0.0, 1.0), (0.8, 0.2), (0.95, 0.05), (1.0, 0.0))
_VARIANTS: dict[str, list[Score]] = {
    "hcs": [HCS(*weights) for weights in _BRIER_SHARES],
    "ratio": [Ratio(power) for power in (0.0, 0.5, 2.0, 4.0)],
    "socop": [SOCOP(lam) for lam in (0.03, 0.3, 1.0)],
    "raps": [RAPS(lam, k_reg) for lam in (0.001, 0.1) for k_reg in (1, 3)],
    "saps": [SAPS(lam) for lam in (0.02, 0.1, 0.5)],
}


def candidates(family: str, objective: str, *, same_rows: bool, smooth: bool) -> list[Score]:
    """The scores that a sweep tries, with the simple choice first.

    The list is short, because each formula must be compiled and each extra score invites luck.
    """
    if family != "auto":
        simple = BY_NAME[family]()
        # HCS is kept as published: only its weights are searched.
        temperatures = () if family == "hcs" or same_rows else _TEMPERATURES
        return [simple, *_VARIANTS.get(family, []), *(Tempered(simple, t) for t in temperatures)]
    usual: dict[str, list[Score]]
    if same_rows:
        # Lucky rows would both win the choice and lower the threshold. So start from the score
        # that usually wins, and keep as rivals only those that sometimes win by a lot.
        usual = {"size": [Ratio(0.5), Hinge()], "singletons": [SOCOP(0.2), Ratio(2.0), Hinge()]}
    else:
        ratios = [Ratio(power) for power in (0.5, 1.0, 2.0)]
        socops = [SOCOP(0.1), SOCOP(0.3), *(Tempered(SOCOP(0.1), t) for t in (0.5, 2.0))]
        usual = {
            "size": [Hinge(), *ratios, *(Tempered(Hinge(), t) for t in _TEMPERATURES)],
            "singletons": [Hinge(), *ratios[1:], *socops],
        }
    # Smoothing would break the ratio's tie of all top labels by dropping some of them at random.
    return [score for score in usual[objective] if not (smooth and isinstance(score, Ratio))]


def choose_score(
    proba: Array,
    labels: Ints,
    *,
    alpha: float,
    by_class: bool | str,
    objective: str,
    seed: int,
    calibration_rows: int,
    same_rows: bool,
    family: str = "auto",
    smooth: bool = False,
) -> Score:
    """The score to calibrate with, from checked out-of-bag or out-of-fold probabilities.

    `labels` are column numbers. `same_rows` says that these very rows will also calibrate, which
    makes the search small and reluctant, and `smooth` that the calibration will be smoothed.
    """
    is_pair = proba.shape[1] == 2 and family == "auto" and not smooth
    is_pointless = (
        len(proba) < _rows_to_choose(alpha) if is_pair else nothing_to_learn(proba, alpha)
    )
    if is_pointless or calibration_rows < rows_needed(alpha):
        return as_score("hinge" if family == "auto" else family)
    scores = candidates(family, objective, same_rows=same_rows, smooth=smooth)
    if is_pair:  # all scores rank the rows alike, but the gap leaves no set empty
        scores = [Hinge(), Gap()]
    trials = resampled(
        proba, labels, alpha=alpha, by_class=by_class, rows=calibration_rows, seed=seed
    )
    margin = _MARGIN_ON_SAME_ROWS if same_rows else 1.0
    return scores[winner([trials.run(score) for score in scores], trials, objective, margin)]


def nothing_to_learn(proba: Array, alpha: float) -> str:
    """Why a search would be pointless, or nothing."""
    rows, classes = proba.shape
    if classes <= 2:
        return "with two classes, hinge, Brier and HCS all give the same sets"
    if rows < (needed := _rows_to_choose(alpha)):
        return f"telling scores apart at this level takes {needed:,} rows, and there are {rows:,}"
    return ""


def _rows_to_choose(alpha: float) -> int:
    """Short of this, the threshold is the single strangest row."""
    return max(_FEWEST_ROWS, rows_needed(alpha / 2))


def winner(
    outcomes: Sequence[TrialSets], trials: Trials, objective: str, margin: float = 1.0
) -> int:
    """The cheapest of the scores that beat the first by over `margin` standard errors, else 0."""
    costs = [outcome.cost(objective) for outcome in outcomes]
    count, rows = trials.calibrating.shape
    # A gain is uncertain because the tuning rows are a sample, and because the trials are few.
    noise = math.sqrt(rows / len(trials.labels) + 1 / count)

    def is_clear(index: int) -> bool:
        gain = costs[0] - costs[index]
        return bool(gain.mean() > margin * noise * gain.std(ddof=1))

    clear = filter(is_clear, range(1, len(costs)))
    return min(clear, key=lambda index: costs[index].mean(), default=0)
