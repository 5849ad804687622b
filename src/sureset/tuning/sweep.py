"""The fast search: try a short list of scores, and keep the simple one unless another beats it."""

import math
from collections.abc import Sequence

from sureset.conformal.levels import rows_needed
from sureset.inputs.arrays import Array, Ints
from sureset.scores.base import Score
from sureset.scores.lookup import as_score
from sureset.tuning.candidates import candidates
from sureset.tuning.trials import Outcome, Trials, resampled

_FEWEST_ROWS = 50
_MARGIN_ON_SAME_ROWS = 3.0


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
    if nothing_to_learn(proba, alpha) or calibration_rows < rows_needed(alpha):
        return as_score("hinge" if family == "auto" else family)
    scores = candidates(family, objective, same_rows=same_rows, smooth=smooth)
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
    # Short of this, the threshold is the single strangest row.
    needed = max(_FEWEST_ROWS, rows_needed(alpha / 2))
    if rows < needed:
        return f"telling scores apart at this level takes {needed:,} rows, and there are {rows:,}"
    return ""


def winner(outcomes: Sequence[Outcome], trials: Trials, objective: str, margin: float = 1.0) -> int:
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
