"""How well the estimates hold on awkward tables, and what joint intervals cost.

python -m benchmarks.sets
"""

import warnings

import numpy as np

import sureset
from benchmarks.tables import print_table
from sureset._base.rates import Rate, Sample, counted


def small_classes(draws=200):
    """40 classes with the same few calibration rows each."""
    random, lines = np.random.default_rng(0), []

    def rows(each):
        labels = np.repeat(np.arange(40), each)
        odds = np.exp(random.normal(size=(len(labels), 40)) + 3.5 * np.eye(40)[labels])
        return odds / odds.sum(axis=1, keepdims=True), labels

    proba, labels = rows(500)
    for each in (9, 10, 19, 29):
        found = []
        for _ in range(draws):
            cal = sureset.calibrate(*rows(each), by_class="auto")
            sets, rate = cal.predict(proba), sureset.singleton_error(cal).overall
            truth = 1 - sets._covered(labels)[sets.sizes == 1].mean()
            found.append((rate.value, truth, rate.low <= truth <= rate.high))
        estimate, truth, holds = np.mean(found, axis=0)
        lines.append([str(each), f"{estimate:.2%}", f"{truth:.2%}", f"{holds:.1%}"])
    print_table(["Rows in each class", "estimate", "truth", "interval holds"], lines)


def audits(draws=1_000):
    """Nine rows in ten are accepted, and 31% of the frauds are among them."""
    random, lines, truth = np.random.default_rng(0), [], 0.009 / 0.029
    for rows, share in ((5_000, 0.02), (50_000, 0.02), (50_000, 0.1)):
        found = []
        for _ in range(draws):
            accepted = random.random(rows) < 0.9
            is_fraud = random.random(rows) < np.where(accepted, 0.01, 0.2)
            is_labelled = ~accepted | (random.random(rows) < share)
            codes = np.where(is_fraud, accepted, -1)[is_labelled]
            frauds = counted(codes, 2, Sample.of(is_labelled, accepted))
            rate, naive = Rate.of(frauds[1], frauds.sum()), codes[codes >= 0].mean()
            found.append((naive, rate.value, rate.high - rate.low, rate.low <= truth <= rate.high))
        lines.append(
            [f"{rows:,} rows, {share:.0%} audited", *map("{:.1%}".format, np.mean(found, 0))]
        )
    print_table(["Missed", "unweighted", "weighted", "interval's width", "interval holds"], lines)


def several_targets(draws=300):
    """Five targets, beside giving each a fifth of alpha."""
    random, lines = np.random.default_rng(0), []
    for correlation in (0.0, 0.9):
        found = []
        for _ in range(draws):
            y = np.sqrt(1 - correlation) * random.normal(size=(2_000, 5))
            y += np.sqrt(correlation) * random.normal(size=(2_000, 1))
            cal = sureset.calibrate_regression(np.zeros((1_000, 5)), y[:1_000])
            joint = cal.predict(np.zeros((1_000, 5)))
            apart = [own.predict([0], 0.02).width[0] for own in cal.calibrations]
            found.append((joint.contains(y[1_000:]).mean(), joint.width.mean() / np.mean(apart)))
        coverage, width = np.mean(found, axis=0)
        lines.append([f"{correlation:g}", f"{coverage:.1%}", f"{width:.2f}"])
    print_table(["Correlation of errors", "joint coverage", "width, against alpha / 5"], lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    small_classes()
    audits()
    several_targets()
