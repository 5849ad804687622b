"""Fitting a mixture of classes, and summing up its bootstrap draws."""

import numpy as np

from sureset.inputs.arrays import Floats, Ints
from sureset.parallel import kernel
from sureset.reliability.verdict import FALSE_ALARM_RATE


class Moments:
    """Bootstrap draws, summed up by their mean and variance."""

    def __init__(self) -> None:
        self.draws, self.total, self.squares = 0, np.zeros(()), np.zeros(())

    def add(self, draw: Floats) -> None:
        self.draws += 1
        self.total, self.squares = self.total + draw, self.squares + draw * draw

    def _mean_and_variance(self) -> tuple[Floats, Floats]:
        mean = self.total / self.draws
        variance = (self.squares / self.draws - mean**2) * self.draws / (self.draws - 1)
        return mean, np.maximum(variance, 1e-14)

    def any_beyond(self, margin: float) -> bool:
        from scipy.special import stdtrit

        mean, variance = self._mean_and_variance()
        critical = stdtrit(self.draws - 1, FALSE_ALARM_RATE / 2 / max(len(mean), 1))
        return bool((np.abs(mean) > margin - critical * np.sqrt(variance)).any())

    def quantile(self, share: float) -> Floats:
        """Of the beta law with these moments."""
        from scipy.special import betaincinv

        mean, variance = self._mean_and_variance()
        rows = np.maximum(mean * (1 - mean) / variance - 1, 1e-3)
        found = betaincinv(mean * rows, (1 - mean) * rows, share)
        return np.where(np.isnan(found), mean, found)


@kernel
def likeliest_mix(
    cells: Ints,
    labels: Ints,
    rows: Floats,
    batch: Floats,
    prior: Floats,
    start: Floats,
    steps: int,
    tolerance: float,
) -> Floats:
    """Expectation-maximisation over the (cell, class) pairs that calibration saw."""
    classes = len(start)
    class_rows, chance = np.zeros(classes), np.empty(len(rows))
    for pair in range(len(rows)):
        class_rows[labels[pair]] += rows[pair]
    for pair in range(len(rows)):
        chance[pair] = rows[pair] / class_rows[labels[pair]]
    mix, support, expected = start.copy(), np.empty(classes), np.empty(len(batch))
    total = batch.sum() + prior.sum()
    for _ in range(steps):
        expected[:], support[:] = 1e-300, 0.0
        for pair in range(len(rows)):
            expected[cells[pair]] += chance[pair] * mix[labels[pair]]
        for cell in range(len(batch)):
            expected[cell] = batch[cell] / expected[cell]
        for pair in range(len(rows)):
            support[labels[pair]] += chance[pair] * expected[cells[pair]]
        change = 0.0
        for label in range(classes):
            share = (mix[label] * support[label] + prior[label]) / total
            change = max(change, abs(share - mix[label]) / np.sqrt(share + 1e-6))
            mix[label] = share
        if change < tolerance:
            break
    return mix


@kernel
def weighted_tally(
    codes: Ints, labels: Ints, rows: Floats, mix: Floats, groups: int, is_by_label: bool
) -> tuple[Floats, Floats]:
    """Each group's weight of other rows and of hits, and what one more of each would weigh."""
    weights, tally = np.full(len(mix), 1e-300), np.zeros(2 * groups + 2)
    for kind in range(len(rows)):
        weights[labels[kind]] += rows[kind]
    total = squares = 0.0
    for label in range(len(mix)):
        weights[label] = max(mix[label], 1e-12) / max(weights[label], 1e-3)
        total, squares = total + mix[label], squares + mix[label] * weights[label]
    for kind in range(len(rows)):
        tally[codes[kind]] += rows[kind] * weights[labels[kind]]
    # An unseen row weighs what a random row of the batch does, among the classes it could be.
    one_more = np.full((groups, 2), squares / total)
    for label in range(groups if is_by_label else 0):
        others = max(squares - mix[label] * weights[label], 1e-24) / max(total - mix[label], 1e-12)
        one_more[label, 0], one_more[label, 1] = weights[label], others
    return tally[2:].reshape(groups, 2), one_more
