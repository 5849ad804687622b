"""Rates among the calibration rows, reweighted to a batch's class mix.

If only the mix changes, the batch's cells are a mixture of each class's cells in calibration. The
mixture is fitted, and each calibration row is weighted by how much commoner its class has
become. Intervals come from a Bayesian bootstrap of both samples that refits the
mixture every time, so they carry its noise and its correlation with the rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.parallel import kernel
from sureset._base.rates import FALSE_ALARM_RATE, Rate, counted, upper_bound
from sureset.conformal.calibration import Calibration
from sureset.conformal.shift.class_mix import (
    CELLS_PER_CLASS,
    LAPSE_FALSE_ALARM_RATE,
    BatchCounts,
    ClassMix,
    PredictionCells,
    band_of,
)

_FEWEST_DRAWS, _MOST_DRAWS, _WORK_FOR_DRAWS = 60, 250, 1_000_000
_FEWEST_STEPS, _MOST_STEPS, _WORK_FOR_STEPS = 25, 3_000, 200_000
_PRIOR_ROWS_PER_CLASS = 0.5
_TOO_FEW_TO_LEAVE_OUT = 4
_UNSEEN_ROWS = 2.5
_TOP_CREDIT = 0.5
_FEWEST_TO_JUDGE, _SLIGHT_MISFIT, _FEW_MISPLACED = 25, 0.1, 0.03
_Pairs = tuple[Ints, Ints, Floats, Ints]


@dataclass(frozen=True)
class RateQuery:
    """In each of `count` groups of calibration rows, what share are hits? -1 is in no group."""

    groups: Ints
    is_hit: Bools
    count: int
    is_by_label: bool = False
    """The groups are given labels, and a hit is a row of any other class."""

    def counts(self) -> tuple[Ints, Ints]:
        """Each group's hits, and its rows."""
        hits, rows = (
            counted(groups, self.count) for groups in (self.groups[self.is_hit], self.groups)
        )
        return hits, rows

    def as_counted(self) -> "GroupRates":
        """The answer under the calibration's own mix."""
        hits, rows = self.counts()
        return GroupRates(
            list(map(Rate.of, hits, rows)), rows / len(self.groups), np.ones(self.count)
        )


@dataclass(frozen=True)
class GroupRates:
    rates: list[Rate]
    shares: Floats
    """Each group's share of all rows."""
    odds_factors: Floats
    """How many times higher the new mix makes the odds of a hit."""


def reweight(
    calibration: Calibration,
    counts: BatchCounts,
    questions: Sequence[RateQuery],
    among: Ints | slice = slice(None),
) -> tuple[ClassMix, list[GroupRates]]:
    """The mix of a batch of at least one row, and the answers under that mix.

    The batch is set against the calibration rows `among`, which the questions are about.
    """
    names, cells = calibration.class_names, PredictionCells.of(calibration)
    require(
        counts.cells.size == len(cells.merged),
        "The batch was counted for a calibration with other classes.",
    )
    labels, known = calibration.labels[among], cells.of_calibration[among]
    merged = _MergedRows(labels, known, counts, questions)
    before = np.bincount(labels, minlength=len(names)) / len(labels)
    looks_moved, worth = cells.differ(known, counts.cells), cells.worth(counts.cells)
    prior = _PRIOR_ROWS_PER_CLASS * len(names) * merged.class_rows / merged.class_rows.sum()
    fitted = merged.fit(merged.pairs, merged.rows, merged.batch, prior, prior / prior.sum())

    generator = np.random.default_rng(0)
    mixes, misfits, bounds = _Moments(), _Moments(), [_Moments() for _ in questions]
    for _ in range(np.clip(_WORK_FOR_DRAWS // len(merged.rows), _FEWEST_DRAWS, _MOST_DRAWS)):
        shapes = (merged.rows, merged.batch * worth, prior)
        rows, batch, extra = map(generator.standard_gamma, shapes)
        batch /= worth
        drawn = merged.fit(merged.drawn_pairs, rows, batch, extra, fitted)
        misfits.add(merged.misfit(rows, batch, drawn))
        # No resampling puts a class in a cell where it was never seen, so allow for a few.
        drawn *= np.exp(generator.normal(0, _UNSEEN_ROWS / (merged.class_rows + 1)))
        drawn /= drawn.sum()
        mixes.add(drawn)
        for at, moments in enumerate(bounds):
            # One more row on either side, as in Clopper-Pearson, which this is at equal weights.
            tally, one_more = merged.tally(at, rows, drawn)
            one_more *= generator.standard_exponential(len(tally))[:, None]
            moments.add(
                (tally[:, 1:] + one_more * (0, 1)) / (tally.sum(axis=1)[:, None] + one_more)
            )

    low, high = mixes.quantile(0.025), mixes.quantile(0.975)
    # Predictions can change for other reasons than the mix, so the fitted mix must agree.
    twins = calibration.twins
    least, most = np.sort([before, twins.repeated(before) if twins else before], axis=0)
    has_moved = looks_moved and bool(((most < low) | (least > high)).any())
    mix = fitted if has_moved else before
    seen = fitted * counts.rows  # no estimate can be surer than a count of the true labels
    low = np.minimum(low, 1 - upper_bound(counts.rows - seen, counts.rows, 0.025))
    high = np.maximum(high, upper_bound(seen, counts.rows, 0.025))
    batch_mix = _rates(mix, low, high, np.full(len(names), counts.rows))
    shares = dict(zip(names, before.tolist(), strict=True))
    is_plain = cells.differ(known, counts.cells, LAPSE_FALSE_ALARM_RATE)
    # The model is surer of a training row's twin, which leaves one cell short and another over.
    allowed = _FEW_MISPLACED + (2 * twins.share if twins and merged.is_surer(fitted) else 0)
    if is_plain and merged.misplaced(fitted, misfits.beyond(_SLIGHT_MISFIT)) > allowed:
        unknown = Rate.of(0, 0)
        return ClassMix(counts.rows, True, False, shares, dict.fromkeys(names, unknown)), [
            GroupRates([unknown] * asked.count, *np.full((2, asked.count), np.nan))
            for asked in questions
        ]
    batch_shares = dict(zip(names, batch_mix, strict=True))
    class_mix = ClassMix(counts.rows, has_moved, True, shares, batch_shares)
    answers = [merged.answer(at, mix, moments) for at, moments in enumerate(bounds)]
    return class_mix, answers if has_moved else list(map(_widened, questions, answers))


def _widened(question: RateQuery, reweighted: GroupRates) -> GroupRates:
    """The plain answer, with intervals that also hold for a move too small to detect."""
    plain = question.as_counted()
    rates = [
        replace(rate, low=min(rate.low, other.low), high=max(rate.high, other.high))
        for rate, other in zip(plain.rates, reweighted.rates, strict=True)
    ]
    return replace(plain, rates=rates)


class _Moments:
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

    def beyond(self, margin: float) -> Bools:
        from scipy.special import stdtrit

        mean, variance = self._mean_and_variance()
        critical = stdtrit(self.draws - 1, FALSE_ALARM_RATE / 2 / max(len(mean), 1))
        return np.asarray(np.abs(mean) > margin - critical * np.sqrt(variance))

    def quantile(self, share: float) -> Floats:
        """Of the beta law with these moments."""
        from scipy.special import betaincinv

        mean, variance = self._mean_and_variance()
        rows = np.maximum(mean * (1 - mean) / variance - 1, 1e-3)
        found = betaincinv(mean * rows, (1 - mean) * rows, share)
        return np.where(np.isnan(found), mean, found)


class _MergedRows:
    """The calibration rows, merged wherever they agree in class, cell and every answer."""

    def __init__(
        self, labels: Ints, cells: Ints, counts: BatchCounts, questions: Sequence[RateQuery]
    ) -> None:
        batch, classes = counts.cells.ravel(), len(counts.cells)
        # A top class that calibration never gave, or has no rows of, is taken at its word.
        given = np.flatnonzero(batch)
        is_known = np.isin(given, cells) & np.isin(given // CELLS_PER_CLASS, labels)
        unseen = given[~is_known]
        labels, cells = np.append(labels, unseen // CELLS_PER_CLASS), np.append(cells, unseen)
        codes = [
            np.append(2 * (question.groups + 1) + question.is_hit, np.zeros_like(unseen))
            for question in questions
        ]
        used, cells = np.unique(cells, return_inverse=True)
        pairs, pair_of = np.unique(cells * classes + labels, return_inverse=True)
        kind, first = pair_of, np.empty(0, np.int64)
        for code in codes:
            key = kind * (code.max() + 1) + code
            _, first, kind = np.unique(key, return_index=True, return_inverse=True)
        self.questions, self.codes = questions, [code[first] for code in codes]
        self.rows, self.batch = np.bincount(kind).astype(np.float64), batch[used].astype(np.float64)
        self.labels, self.pair_of = labels[first], pair_of[first]
        self.class_rows = np.bincount(labels, minlength=classes)
        pair_cells, pair_labels = np.divmod(pairs, classes)
        # A class of very few rows would have nothing left to be known by.
        left_out = 1 - np.minimum(_TOO_FEW_TO_LEAVE_OUT / self.class_rows[pair_labels], 1) ** 2
        sizes, tops = np.bincount(pair_of), used // CELLS_PER_CLASS
        self.pairs = pair_cells, pair_labels, np.zeros(len(pairs)), tops
        # Under the bootstrap's weights, a row picked by weight holds this share of its pair.
        self.drawn_pairs = pair_cells, pair_labels, left_out * 2 / (sizes + 1), tops
        self.cells = cells[first]
        self.bands = band_of(used)
        known, seen = self._parts(np.bincount(cells)), self._parts(self.batch)
        larger = np.maximum(seen, known * counts.rows / len(cells))
        self.judged = np.flatnonzero(np.minimum(larger, known) >= _FEWEST_TO_JUDGE)
        self.steps = int(np.clip(_WORK_FOR_STEPS // len(pairs), _FEWEST_STEPS, _MOST_STEPS))
        self.tolerance = 3e-4 / np.sqrt(min(counts.rows, len(labels)))

    def fit(
        self, pairs: _Pairs, rows: Floats, batch: Floats, prior: Floats, start: Floats
    ) -> Floats:
        pair_rows = np.asarray(np.bincount(self.pair_of, rows), np.float64)
        mix, by_cell = start.copy(), np.empty((2, len(batch)))
        class_rows = np.maximum(np.bincount(pairs[1], pair_rows, len(mix)), 1e-3)
        room = (*np.empty((3, len(mix))), np.empty(len(pair_rows)), *by_cell)
        given = (pair_rows, class_rows, batch, prior, batch.sum(), prior.sum())
        _fit_mix(mix, pairs, given, room, self.steps, self.tolerance)
        return mix

    def _parts(self, by_cell: Array) -> Floats:
        """Each cell's rows, then each band's over all classes, which may be too small alone."""
        return np.append(by_cell, np.bincount(self.bands, by_cell))

    def _by_cell(self, rows: Floats, mix: Floats) -> Array:
        weights = mix / np.maximum(np.bincount(self.labels, rows, len(mix)), 1e-3)
        return np.bincount(self.cells, rows * weights[self.labels])

    def _fitted(self, rows: Floats, mix: Floats) -> Floats:
        return self._parts(self._by_cell(rows, mix))[self.judged]

    def is_surer(self, mix: Floats) -> bool:
        """Whether the batch is in higher bands of confidence than the mix would put it."""
        return bool(
            (self.batch / self.batch.sum() - self._by_cell(self.rows, mix)) @ self.bands > 0
        )

    def misfit(self, rows: Floats, batch: Floats, mix: Floats) -> Floats:
        """The log of observed over fitted shares, in the parts with enough rows to judge."""
        seen, fitted = self._parts(batch)[self.judged], self._fitted(rows, mix) * batch.sum()
        return np.asarray(np.log((seen + 1) / (fitted + 1)))

    def misplaced(self, mix: Floats, is_misfit: Bools) -> float:
        """About what share of the batch is too many or too few for the parts that don't fit."""
        seen = self._parts(self.batch)[self.judged] / self.batch.sum()
        gaps, is_cell = np.abs(seen - self._fitted(self.rows, mix)), self.judged < len(self.batch)
        return float(max(gaps @ (is_misfit & is_cell), gaps @ (is_misfit & ~is_cell)))

    def tally(self, at: int, rows: Floats, mix: Floats) -> tuple[Floats, Floats]:
        question = self.questions[at]
        tally, one_more = np.zeros(2 * question.count + 2), np.empty((question.count, 2))
        weights = np.asarray(np.bincount(self.labels, rows, len(mix)), np.float64)
        given = (self.codes[at], self.labels, rows, mix, question.is_by_label)
        _weighted_tally(*given, weights, tally, one_more)
        return tally[2:].reshape(-1, 2), one_more

    def answer(self, at: int, mix: Floats, bounds: _Moments) -> GroupRates:
        tally, one_more = self.tally(at, self.rows, mix)
        plain = np.bincount(self.codes[at], self.rows, tally.size + 2)[2:].reshape(-1, 2)
        rows, shares = plain.sum(axis=1), tally.sum(axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            values = tally[:, 1] / shares
            weights = (tally + one_more) / (plain + 1)
            factors = weights[:, 1] / weights[:, 0]
        low, high = bounds.quantile(0.025)[:, 0], bounds.quantile(0.975)[:, 1]
        return GroupRates(_rates(values, low, high, rows), shares, factors)


def _rates(values: Floats, low: Floats, high: Floats, rows: Array) -> list[Rate]:
    parts = (values, np.minimum(low, values), np.maximum(high, values), rows.astype(np.int64))
    return list(map(Rate, *(part.tolist() for part in parts)))


@kernel
def _fit_mix(
    mix: Floats,
    pairs: _Pairs,
    given: tuple[Floats, Floats, Floats, Floats, float, float],
    room: tuple[Floats, ...],
    steps: int,
    tolerance: float,
) -> None:
    """Move `mix` to where the batch and the reweighted calibration rows credit each class alike.

    A row credits the classes by their shares of its cell. With calibration rows counted in their
    own cells' shares, this is expectation-maximisation: closest on average, so right for the
    estimate, but it understates every change. Intervals need each row left out.

    `pairs` holds the cell, class and share to leave out of each pair, then each cell's top class,
    which gets a little credit of its own so that no cell is ever empty.
    """
    cells, labels, own_share, tops = pairs
    rows, class_rows, batch, prior, batch_rows, prior_rows = given
    weights, seen, expected, mass, cell_mass, spread = room
    for _ in range(steps):
        for label in range(len(mix)):
            weights[label], seen[label], expected[label] = mix[label] / class_rows[label], 0.0, 0.0
        for cell in range(len(batch)):
            cell_mass[cell], spread[cell] = _TOP_CREDIT * weights[tops[cell]] + 1e-15, 0.0
        for pair in range(len(rows)):
            mass[pair] = rows[pair] * weights[labels[pair]]
            cell_mass[cells[pair]] += mass[pair]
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
        for label in range(len(mix)):
            mix[label] /= total
        if change < tolerance:
            break


@kernel
def _weighted_tally(
    codes: Ints,
    labels: Ints,
    rows: Floats,
    mix: Floats,
    is_by_label: bool,
    weights: Floats,
    tally: Floats,
    one_more: Floats,
) -> None:
    """Each group's weight of other rows and of hits, and what one more of each would weigh.

    `weights` starts as each class's rows.
    """
    total = squares = 0.0
    for label in range(len(mix)):
        weights[label] = max(mix[label], 1e-12) / max(weights[label], 1e-3)
        total += mix[label] * weights[label]
        squares += mix[label] * weights[label] ** 2
    for kind in range(len(rows)):
        tally[codes[kind]] += rows[kind] * weights[labels[kind]]
    # An unseen row weighs as the classes it could be do, in proportion to the variance they add.
    for group in range(len(one_more)):
        one_more[group, 0] = one_more[group, 1] = squares / total
        if is_by_label:
            own = mix[group] * weights[group]
            others = max(squares - own * weights[group], 1e-36) / max(total - own, 1e-24)
            one_more[group, 0], one_more[group, 1] = weights[group], others
