"""How near `singleton_error` comes to each label's error, fit by fit, and if its intervals hold.

python -m benchmarks.singleton_estimates [--fits N] [SET ...]
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

import sureset
from benchmarks import datasets
from benchmarks.tables import print_table
from sureset._base.columns import as_columns
from sureset._base.labels import factorize
from sureset.models.forest.training import train_forest
from sureset.pipeline.comparison.protocol import Experiment

ALPHA, SPLIT, TREES, FITS = 0.1, "40/30/30", 100, 20
WITHIN, TIMES_AS_CLOSE = 0.02, 5
DRAWS, COPIES = 5, 5


@dataclass(frozen=True)
class Distances:
    """Mean absolute differences from the test rows' error, over every fit and lone label."""

    classes: int
    estimate: float
    alpha: float
    posterior: float
    noise: float
    """What sampling alone would leave if the calibration and test rows had the very same error."""
    floor: float
    """What the test rows' own noise would leave to an estimate that was exactly right."""
    by_rows: float
    """As `estimate`, with each label weighted by how often it is given."""
    unestimated: int
    """Labels that a test row got alone and no calibration row did, so that no estimate exists."""
    held: int
    intervals: int

    @property
    def misses(self) -> list[str]:
        checks = {
            f"beyond {WITHIN}": self.estimate <= WITHIN,
            f"under {TIMES_AS_CLOSE} times": self.estimate * TIMES_AS_CLOSE <= self.alpha,
            "behind Eq. 13": self.classes > 2 or self.estimate <= self.posterior,
            "intervals": binom.cdf(self.held, self.intervals, 0.95) >= 0.001,
        }
        return [name for name, is_met in checks.items() if not is_met]


def calibrated(proba, labels, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sureset.SuresetWarning)  # of classes with two rows
        classes = range(proba.shape[1])
        return sureset.calibrate(
            proba, labels, classes=classes, by_class="auto", smooth=True, seed=seed, alpha=ALPHA
        )


def sets_for(cal, proba):
    return cal.predict(proba, ALPHA, row_ids=np.arange(len(proba)))


def errors_seen(sets, labels):
    by_predicted = sureset.evaluate(sets, labels).by_predicted
    return {label: one.singleton_error for label, one in by_predicted.items()}


def sampling_noise(own, seen, random) -> tuple[float, float]:
    rate = (own.value * own.rows + seen.value * seen.rows) / (own.rows + seen.rows)
    first, second = (random.binomial(one.rows, rate, 1000) / one.rows for one in (own, seen))
    return np.abs(first - second).mean(), np.abs(rate - second).mean()


def intervals_held(proba, labels, rows, random) -> list[bool]:
    """Test rows only estimate an error. As a population to draw from, their error is known."""
    population, truths = np.tile(proba, (COPIES, 1)), np.tile(labels, COPIES)  # for smoothing
    held = []
    for _ in range(DRAWS):
        drawn = random.integers(len(labels), size=rows)
        cal = calibrated(proba[drawn], labels[drawn], int(random.integers(2**31)))
        true = errors_seen(sets_for(cal, population), truths)
        for label, own in sureset.singleton_error(cal, ALPHA).by_predicted.items():
            if own.rows and true[label].rows:
                held.append(own.low <= true[label].value <= own.high)
    return held


def measure(name: str, *, fits: int = FITS, trees: int = TREES) -> Distances:
    X, y = datasets.load(name)
    X, (labels, classes) = as_columns(X), factorize(y, "y")
    gaps, weights, held, unestimated = [], [], [], 0
    for run in Experiment.read(split=SPLIT, seeds=range(fits)).runs(labels):
        training, random = run.training, np.random.default_rng(run.seed)
        forest = train_forest(
            X.take(training), labels[training], classes=len(classes), trees=trees, seed=run.seed
        ).forest
        proba = forest.predict(X)
        cal = calibrated(proba[run.calibration], labels[run.calibration], run.seed)
        sets = sets_for(cal, proba[run.test])
        estimates = sureset.singleton_error(cal, ALPHA).by_predicted
        posterior = sureset.posterior_error(sets).by_predicted
        for label, seen in errors_seen(sets, labels[run.test]).items():
            own = estimates[label]
            unestimated += bool(seen.rows and not own.rows)
            if seen.rows and own.rows:
                guesses = np.array([own.value, ALPHA, min(posterior[label], 1)])
                gaps.append([*np.abs(guesses - seen.value), *sampling_noise(own, seen, random)])
                weights.append(seen.rows)
        unseen = np.concatenate([run.calibration, run.test])
        held += intervals_held(proba[unseen], labels[unseen], len(run.calibration), random)
    by_rows = np.average(gaps, axis=0, weights=weights)[0]
    return Distances(
        len(classes), *np.mean(gaps, axis=0), by_rows, unestimated, sum(held), len(held)
    )


def large_sets() -> list[str]:
    return [name for kind in ("binary", "multiclass") for name in datasets.names(kind, 2_000)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--fits", type=int, default=FITS)
    options = parser.parse_args()
    found = {name: measure(name, fits=options.fits) for name in options.sets or large_sets()}
    rows = [
        (
            name,
            one.classes,
            *(f"{gap:.4f}" for gap in (one.estimate, one.noise, one.floor, one.by_rows)),
            f"{one.alpha:.4f}" + (f" ({one.alpha / one.estimate:.1f}x)" if one.estimate else ""),
            f"{one.posterior:.4f}",
            f"{one.held / one.intervals:.1%}",
            ", ".join(one.misses),
        )
        for name, one in found.items()
    ]
    header = ("set", "classes", "singleton_error", "noise", "floor", "by rows", "alpha", "Eq. 13")
    print_table((*header, "intervals held", "missed"), rows)
    means = {
        name: np.mean([getattr(one, name) for one in found.values()])
        for name in ("estimate", "alpha")
    }
    print("Over the sets: singleton_error {estimate:.4f}, alpha {alpha:.4f}.".format(**means))
    unestimated = {name: one.unestimated for name, one in found.items() if one.unestimated}
    print(f"Lone labels with no estimate: {unestimated or 'none'}.")


if __name__ == "__main__":
    main()
