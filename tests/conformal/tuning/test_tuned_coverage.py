"""Does choosing the score leave coverage intact?

Each repeat tunes and calibrates afresh. A fixed score's misses on new rows would be at most
beta-binomial, so the total over the repeats is tested against that exact law.
"""

from collections import Counter

import numpy as np
import pytest
from scipy.signal import fftconvolve
from scipy.stats import betabinom

from sureset.conformal.calibrate import calibrate
from sureset.conformal.tuning.sweep import choose_score

NEW_ROWS = 1000


def simulate(forest_like, choose, *, repeats, rows, alpha, same_rows):
    """The miss rate, the chance of so many misses if coverage holds, and the scores chosen."""
    random, misses, chosen = np.random.default_rng(rows), 0, Counter()
    for _ in range(repeats):
        # So many votes that ties can't hide a loss of coverage.
        calibration, other, (new, truth) = (
            forest_like(random, count, votes=10**6) for count in (rows, rows, NEW_ROWS)
        )
        score = choose(*calibration if same_rows else other)
        mask = calibrate(*calibration, nonconformity=score).predict(new, alpha).mask
        misses += NEW_ROWS - mask[np.arange(NEW_ROWS), truth].sum()
        chosen[score] += 1
    spare = round(alpha * (rows + 1))
    one, law = betabinom.pmf(np.arange(NEW_ROWS + 1), NEW_ROWS, spare, rows + 1 - spare), [1.0]
    for bit in f"{repeats:b}":
        law = fftconvolve(law, law)
        law = fftconvolve(law, one) if bit == "1" else law
    return misses / (repeats * NEW_ROWS), law[misses:].sum(), chosen


def simulate_sweep(forest_like, objective, *, repeats, **setting):
    options = {"alpha": setting["alpha"], "same_rows": setting["same_rows"], "by_class": False}

    def choose(proba, labels):
        return choose_score(
            proba, labels, objective=objective, seed=0, calibration_rows=len(labels), **options
        )

    return simulate(forest_like, choose, repeats=repeats, **setting)


# On the same rows the choice seldom varies. At this alpha it is close to a coin toss.
UNDECIDED = {"rows": 999, "alpha": 0.26, "same_rows": True}


@pytest.mark.parametrize("repeats", [60, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("setting", [{"rows": 399, "alpha": 0.05, "same_rows": False}, UNDECIDED])
def test_coverage_holds_where_the_choice_varies(forest_like, setting, repeats):
    missed, chance, chosen = simulate_sweep(forest_like, "singletons", repeats=repeats, **setting)
    print(f"\n{setting}: covered {1 - missed:.2%}, p {chance:.3f}, {chosen}")
    assert max(chosen.values()) < 0.9 * repeats
    assert chance > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("same_rows", [False, True])
@pytest.mark.parametrize("objective", ["size", "singletons"])
@pytest.mark.parametrize(("rows", "alpha"), [(199, 0.01), (199, 0.1), (1999, 0.01)])
def test_coverage_holds(forest_like, rows, alpha, objective, same_rows):
    setting = {"repeats": 600, "rows": rows, "alpha": alpha, "same_rows": same_rows}
    missed, chance, _ = simulate_sweep(forest_like, objective, **setting)
    print(f"\n{setting} {objective}: covered {1 - missed:.2%}, p {chance:.3f}")
    assert chance > 0.001


def test_the_simulation_catches_a_greedy_search(forest_like):
    def greedy(proba, labels):
        def size(score):
            scores = score(proba)
            return np.sum(scores <= np.sort(scores[np.arange(len(labels)), labels])[-10])

        tilts = np.random.default_rng(0).lognormal(0, 0.5, (100, proba.shape[1]))
        return min((lambda p, tilt=tilt: -p * tilt for tilt in tilts), key=size)

    setting = {"repeats": 100, "rows": 199, "alpha": 0.05, "same_rows": True}
    assert simulate(forest_like, greedy, **setting)[1] < 0.001
