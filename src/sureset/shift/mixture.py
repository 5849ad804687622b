"""Fitting a mixture of classes, and summing up its bootstrap draws."""

import numpy as np

from sureset.inputs.arrays import Floats, Ints
from sureset.parallel import kernel
from sureset.stats import FALSE_ALARM_RATE

_TOP_CREDIT = 0.5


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
def fitted_mix(
    pairs: tuple[Ints, Ints, Floats, Ints],
    rows: Floats,
    batch: Floats,
    prior: Floats,
    start: Floats,
    steps: int,
    tolerance: float,
) -> Floats:
    """The mix at which the batch and the reweighted calibration rows credit each class alike.

    A row credits the classes by their shares of its cell. With calibration rows counted in their
    own cells' shares, this is expectation-maximisation: closest on average, so right for the
    estimate, but it understates every change. Intervals need each row left out.

    `pairs` holds the cell, class and share to leave out of each pair, then each cell's top class,
    which gets a little credit of its own so that no cell is ever empty.
    """
    cells, labels, own_share, tops = pairs
    class_rows = np.zeros(len(start))
    for pair in range(len(rows)):
        class_rows[labels[pair]] += rows[pair]
    mix, mass = start.copy(), np.empty(len(rows))
    cell_mass, spread = np.empty(len(batch)), np.empty(len(batch))
    batch_rows, prior_rows = batch.sum(), prior.sum()
    for _ in range(steps):
        weights = mix / np.maximum(class_rows, 1e-3)
        for cell in range(len(batch)):
            cell_mass[cell], spread[cell] = _TOP_CREDIT * weights[tops[cell]] + 1e-15, 0.0
        for pair in range(len(rows)):
            mass[pair] = rows[pair] * weights[labels[pair]]
            cell_mass[cells[pair]] += mass[pair]
        seen, expected = np.zeros(len(mix)), np.zeros(len(mix))
        for pair in range(len(rows)):
            own = mass[pair] * own_share[pair]
            part = mass[pair] / (cell_mass[cells[pair]] - own)
            spread[cells[pair]] += part
            expected[labels[pair]] -= own * part
        for pair in range(len(rows)):
            cell = cells[pair]
            seen[labels[pair]] += mass[pair] * batch[cell] / cell_mass[cell]
            expected[labels[pair]] += mass[pair] * spread[cell]
        for cell in range(len(batch)):
            credit = _TOP_CREDIT * weights[tops[cell]]
            seen[tops[cell]] += credit * batch[cell] / cell_mass[cell]
            expected[tops[cell]] += credit * spread[cell]
        change = total = 0.0
        for label in range(len(mix)):
            due = batch_rows * max(expected[label], 0.0) + prior_rows * mix[label] + 1e-300
            share = mix[label] * (seen[label] + prior[label]) / due
            change = max(change, abs(share - mix[label]) / np.sqrt(share + 1e-6))
            mix[label], total = share, total + share
        mix /= total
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
        total += mix[label] * weights[label]
        squares += mix[label] * weights[label] ** 2
    for kind in range(len(rows)):
        tally[codes[kind]] += rows[kind] * weights[labels[kind]]
    # An unseen row weighs as the classes it could be do, in proportion to the variance they add.
    one_more = np.full((groups, 2), squares / total)
    for label in range(groups if is_by_label else 0):
        own = mix[label] * weights[label]
        others = max(squares - own * weights[label], 1e-36) / max(total - own, 1e-24)
        one_more[label, 0], one_more[label, 1] = weights[label], others
    return tally[2:].reshape(groups, 2), one_more
