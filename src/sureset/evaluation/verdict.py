"""Is coverage as promised?"""

import math
from typing import Any

import numpy as np

from sureset.inputs.arrays import Bools, Ints
from sureset.stats import FALSE_ALARM_RATE

AS_PROMISED, BELOW_PROMISE = "as promised", "below promise"
NO_PROMISE, NO_ROWS = "no promise", "no rows"


def compliance(covered: int, rows: int, alpha: float) -> str:
    """The rule of Carreno et al.: coverage against a one-sided 99.99% normal bound.

    It ignores the calibration sample's own noise, so on a large test set it condemns sound
    predictors. The verdict doesn't.

    >>> [compliance(covered, 10_000, 0.1) for covered in (8_930, 8_900, 8_880)]
    ['compliant', 'marginal', 'non-compliant']
    """
    if not rows:
        return NO_ROWS
    margin = covered / rows - (1 - alpha - 3.719 * math.sqrt(alpha * (1 - alpha) / rows))
    return "compliant" if margin >= 0.004 else "marginal" if margin >= 0 else "non-compliant"


def verdict(rows: Any, is_short: Any) -> str:
    return NO_ROWS if not rows else BELOW_PROMISE if is_short else AS_PROMISED


def falls_short(covered: Ints, rows: Ints, rank: Ints, calibration_rows: Ints) -> Bools:
    """Which pools cover fewer rows than a sound calibration plausibly would.

    With the k-th smallest of n scores as the threshold, the count covered is beta-binomial with
    the shapes k and n + 1 - k, or larger where scores tie. A sound calibration has some pool
    flagged with probability at most `FALSE_ALARM_RATE`.
    """
    tested = np.flatnonzero((rows > 0) & (rank > 0))
    is_short = np.zeros(len(rows), np.bool_)
    for pool in tested[covered[tested] < rows[tested]]:
        chance = _at_most(covered[pool], rows[pool], rank[pool], calibration_rows[pool])
        is_short[pool] = chance < FALSE_ALARM_RATE / len(tested)
    return is_short


def _at_most(covered: Any, rows: Any, rank: Any, calibration_rows: Any) -> float:
    """The beta-binomial distribution function, at a cost that the number of test rows can't raise.

    At most `covered` test scores come before the k-th calibration score just when the first
    `covered` + k of all the scores include at least k calibration scores.
    """
    from scipy.special import gammaln

    def log_choose(n: Any, k: Any) -> Any:
        return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)

    first = covered + rank
    among = np.arange(rank, min(calibration_rows, first) + 1)
    ways = log_choose(calibration_rows, among) + log_choose(rows, first - among)
    return (
        float(np.exp(ways - log_choose(calibration_rows + rows, first)).sum())
        if len(among)
        else 0.0
    )
