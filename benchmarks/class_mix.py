"""How close the singleton error comes to the truth when the class mix changes.

A forest is trained on 40% of each set. In every draw, a random half of the classes becomes
`factor` times as common relative to the others, and a batch of 2,000 rows is drawn at that mix.

- disjoint: half of the held-out rows calibrate. The batch and the truth come from the other half,
  so the truth is itself a noisy count.
- population: the held-out rows are the population, from which as many calibration rows as before
  and the batch are drawn independently. The truth is exact, so intervals can be checked.

A label is scored if it is given alone to at least 30 of the rows that the truth comes from.
"True mix" reweights the same calibration rows to the real mix, which no user knows.
"""

import warnings

import numpy as np

from benchmarks.streams import forest_rows, large_sets
from benchmarks.tables import print_table
from sureset._base.errors import SuresetWarning
from sureset.conformal.calibrate import calibrate
from sureset.evaluation.singletons import singleton_error

DRAWS, BATCH, FEWEST_LONE = 40, 2000, 30
# The factor, whether the truth's rows are disjoint from calibration's, and by_class.
PROTOCOLS = [(5, True, "auto"), (5, False, "auto"), (1, False, "auto"), (5, False, False)]


def one_draw(rng, proba, y, factor, is_disjoint, by_class):
    """For each scored label: three estimates' distances from the truth, and two intervals' hits."""
    classes = proba.shape[1]
    known, pool = np.array_split(rng.permutation(len(y)), 2)
    if not is_disjoint:
        known, pool = rng.choice(len(y), len(known)), np.arange(len(y))
    cal = calibrate(proba[known], y[known], classes=range(classes), by_class=by_class)
    weights = np.where(rng.permutation(classes) < classes // 2, factor, 1.0)[y[pool]]
    batch = rng.choice(pool, BATCH, p=weights / weights.sum())
    plain, adjusted = singleton_error(cal), singleton_error(cal, batch=proba[batch])
    if not adjusted.class_mix.explains_batch:  # a small pool, drawn from many times over
        return
    lone = cal.predict(proba[pool]).lone_columns
    left_out = np.concatenate([sets.lone_columns for sets, _ in cal._left_out_sets(0.1)])
    ideal = (np.bincount(y[pool], weights, classes) / np.maximum(cal.class_rows, 1))[y[known]]
    for label in range(classes):
        given, rates = lone == label, (plain.by_predicted[label], adjusted.by_predicted[label])
        if given.sum() >= FEWEST_LONE and rates[0].rows:
            truth = np.average(y[pool][given] != label, weights=weights[given])
            own = left_out == label
            informed = np.average(y[known][own] != label, weights=ideal[own] + 1e-12)
            yield (
                *(abs(rate.value - truth) for rate in rates),
                abs(informed - truth),
                *(rate.low <= truth <= rate.high for rate in rates),
            )


def measure(name, *protocol):
    (proba, y, *_), rng = forest_rows(name), np.random.default_rng(1)
    return np.mean([row for _ in range(DRAWS) for row in one_draw(rng, proba, y, *protocol)], 0)


def cells(figures, is_disjoint):
    plain, adjusted, informed, *held = figures
    ratios = [f"{plain / other:.2f}" if other else "-" for other in (adjusted, informed)]
    shares = ["-" if is_disjoint else f"{share:.1%}" for share in held]
    return [f"{plain:.4f}", f"{adjusted:.4f}", *ratios, *shares]


def main():
    warnings.simplefilter("ignore", SuresetWarning)
    header = ["unadjusted", "adjusted", "times as close", "with the true mix"]
    header += ["unadjusted holds", "adjusted holds"]
    summary = []
    for protocol in PROTOCOLS:
        factor, is_disjoint, by_class = protocol
        by_set = {name: measure(name, *protocol) for name in large_sets()}
        by_set["mean"] = np.mean(list(by_set.values()), axis=0)
        rows = [[name, *cells(figures, is_disjoint)] for name, figures in by_set.items()]
        summary.append(
            ["disjoint" if is_disjoint else "population", factor, by_class, *rows[-1][1:]]
        )
        print_table([", ".join(map(str, summary[-1][:3])), *header], rows)
    print_table(["truth", "factor", "by_class", *header], summary)


if __name__ == "__main__":
    main()
