"""The fast search: try a short list of scores, and keep the simple one unless another beats it."""

import math
from collections.abc import Sequence

from sureset._base.inputs import Array, Ints
from sureset.conformal.ranks import rows_needed
from sureset.conformal.tuning.trials import Outcome, Trials, resampled
from sureset.scores import HCS, RAPS, SAPS, SOCOP, Hinge, Ratio, Tempered
from sureset.scores.base import BY_NAME, Score, as_score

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
