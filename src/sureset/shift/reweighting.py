"""Rates among the calibration rows, reweighted to a batch's class mix.

If only the mix changes, the batch's cells are a mixture of each class's cells in calibration. The
mixture is fitted, and each calibration row is weighted by how much commoner its class has
become. Intervals come from a Bayesian bootstrap of both samples that refits the
mixture every time, so they carry its noise and its correlation with the rates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sureset.conformal.calibration import Calibration
from sureset.errors import require
from sureset.inputs.arrays import Bools, Floats, Ints
from sureset.shift.cells import CELLS_PER_CLASS, Cells
from sureset.shift.class_mix import BatchCounts, ClassMix, cells_differ
from sureset.shift.mixture import Moments, fitted_mix, weighted_tally
from sureset.stats import Rate, upper_bound

_FEWEST_DRAWS, _MOST_DRAWS, _WORK_FOR_DRAWS = 60, 250, 1_000_000
_FEWEST_STEPS, _MOST_STEPS, _WORK_FOR_STEPS = 25, 3_000, 200_000
_PRIOR_ROWS_PER_CLASS = 0.5
_TOO_FEW_TO_LEAVE_OUT = 4
_UNSEEN_ROWS = 2.5
_FEWEST_TO_JUDGE, _SLIGHT_MISFIT = 25, 0.05


@dataclass(frozen=True)
class Question:
    """In each of `count` groups of calibration rows, what share are hits? -1 is in no group."""

    groups: Ints
    is_hit: Bools
    count: int
    is_by_label: bool = False
    """The groups are given labels, and a hit is a row of any other class."""

    def counts(self) -> tuple[Ints, Ints]:
        """Each group's hits, and its rows."""
        hits, rows = (
            np.bincount(groups + 1, minlength=self.count + 1)[1:]
            for groups in (self.groups[self.is_hit], self.groups)
        )
        return hits, rows

    def as_counted(self) -> "Answer":
        """The answer under the calibration's own mix."""
        hits, rows = self.counts()
        return Answer(list(map(Rate.of, hits, rows)), rows / len(self.groups), np.ones(self.count))


@dataclass(frozen=True)
class Answer:
    rates: list[Rate]
    shares: Floats
    """Each group's share of all rows."""
    odds_factors: Floats
    """How many times higher the new mix makes the odds of a hit."""


def reweight(
    calibration: Calibration, counts: BatchCounts, questions: Sequence[Question]
) -> tuple[ClassMix, list[Answer]]:
    """The mix of a batch of at least one row, and the answers under that mix."""
    names, cells = calibration.class_names, Cells.of(calibration)
    require(
        counts.cells.size == len(cells.merged),
        "The batch was counted for a calibration with other classes.",
    )
    kinds = _Kinds(calibration, counts, questions)
    before = calibration.class_rows / len(calibration.labels)
    looks_moved = cells_differ(cells.count(cells.of_calibration), counts.cells)
    prior = _PRIOR_ROWS_PER_CLASS * len(names) * kinds.class_rows / kinds.class_rows.sum()
    fitted = kinds.fit(kinds.pairs, kinds.rows, kinds.batch, prior, prior / prior.sum())

    generator = np.random.default_rng(0)
    mixes, misfits, bounds = Moments(), Moments(), [Moments() for _ in questions]
    for _ in range(np.clip(_WORK_FOR_DRAWS // len(kinds.rows), _FEWEST_DRAWS, _MOST_DRAWS)):
        rows, batch, extra = map(generator.standard_gamma, (kinds.rows, kinds.batch, prior))
        drawn = kinds.fit(kinds.drawn_pairs, rows, batch, extra, fitted)
        misfits.add(kinds.misfit(rows, batch, drawn))
        # No resampling puts a class in a cell where it was never seen, so allow for a few.
        drawn *= np.exp(generator.normal(0, _UNSEEN_ROWS / (kinds.class_rows + 1)))
        drawn /= drawn.sum()
        mixes.add(drawn)
        for at, moments in enumerate(bounds):
            # One more row on either side, as in Clopper-Pearson, which this is at equal weights.
            tally, one_more = kinds.tally(at, rows, drawn)
            one_more *= generator.standard_exponential(len(tally))[:, None]
            moments.add(
                (tally[:, 1:] + one_more * (0, 1)) / (tally.sum(axis=1)[:, None] + one_more)
            )

    low, high = mixes.quantile(0.025), mixes.quantile(0.975)
    # Predictions can change for other reasons than the mix, so the fitted mix must agree.
    has_moved = looks_moved and bool(((before < low) | (before > high)).any())
    mix = fitted if has_moved else before
    seen = fitted * counts.rows  # no estimate can be surer than a count of the true labels
    low = np.minimum(low, 1 - upper_bound(counts.rows - seen, counts.rows, 0.025))
    high = np.maximum(high, upper_bound(seen, counts.rows, 0.025))
    batch_mix = _rates(mix, low, high, np.full(len(names), counts.rows))
    class_mix = ClassMix(
        rows=counts.rows,
        has_moved=has_moved,
        explains_batch=not (looks_moved and misfits.any_beyond(_SLIGHT_MISFIT)),
        calibration=dict(zip(names, before.tolist(), strict=True)),
        batch=dict(zip(names, batch_mix, strict=True)),
    )
    answers = [kinds.answer(at, mix, moments) for at, moments in enumerate(bounds)]
    return class_mix, answers if has_moved else list(map(_widened, questions, answers))


def _widened(question: Question, reweighted: Answer) -> Answer:
    """The plain answer, with intervals that also hold for a move too small to detect."""
    plain = question.as_counted()
    rates = [
        replace(rate, low=min(rate.low, other.low), high=max(rate.high, other.high))
        for rate, other in zip(plain.rates, reweighted.rates, strict=True)
    ]
    return replace(plain, rates=rates)


class _Kinds:
    """The calibration rows, merged wherever they agree in class, cell and every answer."""

    def __init__(
        self, calibration: Calibration, counts: BatchCounts, questions: Sequence[Question]
    ) -> None:
        labels, cells = calibration.labels, Cells.of(calibration).of_calibration
        batch, classes = counts.cells.ravel(), len(calibration.class_names)
        # A top class that calibration never gave, or has no rows of, is taken at its word.
        given = np.flatnonzero(batch)
        is_known = np.isin(given, cells) & (calibration.class_rows[given // CELLS_PER_CLASS] > 0)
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
        larger = np.maximum(self.batch, np.bincount(cells) * counts.rows / len(cells))
        self.judged = np.flatnonzero(np.minimum(larger, np.bincount(cells)) >= _FEWEST_TO_JUDGE)
        self.steps = int(np.clip(_WORK_FOR_STEPS // len(pairs), _FEWEST_STEPS, _MOST_STEPS))
        self.tolerance = 3e-4 / np.sqrt(min(counts.rows, len(labels)))

    def fit(self, pairs: Any, rows: Floats, batch: Floats, prior: Floats, start: Floats) -> Floats:
        pair_rows = np.asarray(np.bincount(self.pair_of, rows), np.float64)
        return fitted_mix(pairs, pair_rows, batch, prior, start, self.steps, self.tolerance)

    def misfit(self, rows: Floats, batch: Floats, mix: Floats) -> Floats:
        """The log of observed over fitted shares, in the cells with enough rows to judge."""
        weights = mix / np.maximum(np.bincount(self.labels, rows, len(mix)), 1e-3)
        fitted = np.bincount(self.cells, rows * weights[self.labels])[self.judged]
        return np.asarray(np.log((batch[self.judged] + 1) / (fitted * batch.sum() + 1)))

    def tally(self, at: int, rows: Floats, mix: Floats) -> tuple[Floats, Floats]:
        question = self.questions[at]
        return weighted_tally(
            self.codes[at], self.labels, rows, mix, question.count, question.is_by_label
        )

    def answer(self, at: int, mix: Floats, bounds: Moments) -> Answer:
        tally, one_more = self.tally(at, self.rows, mix)
        plain = np.bincount(self.codes[at], self.rows, tally.size + 2)[2:].reshape(-1, 2)
        rows, shares = plain.sum(axis=1), tally.sum(axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            values = tally[:, 1] / shares
            weights = (tally + one_more) / (plain + 1)
            factors = weights[:, 1] / weights[:, 0]
        low, high = bounds.quantile(0.025)[:, 0], bounds.quantile(0.975)[:, 1]
        return Answer(_rates(values, low, high, rows), shares, factors)


def _rates(values: Floats, low: Floats, high: Floats, rows: Any) -> list[Rate]:
    parts = (values, np.minimum(low, values), np.maximum(high, values), rows.astype(np.int64))
    return list(map(Rate, *(part.tolist() for part in parts)))
