"""How sets and intervals behave as the level changes: the numbers behind the figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Result, Table, level, number, percent, quantity
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import ColumnLike, Floats, TableLike, check_share, require_same_length
from sureset._base.labels import Label
from sureset._base.rates import ratios, seen
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.regions import RowContext
from sureset.evaluation.intervals import IntervalCounts
from sureset.evaluation.outcomes import read_outcomes
from sureset.evaluation.sets import OutcomeCounts
from sureset.evaluation.singletons import left_out_counts, posterior_from

LEVELS = (0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25)


@dataclass(frozen=True, repr=False, eq=False)
class LevelProfile(Result):
    """How sets behave at each of several levels. Each array has a row for each alpha.

    A rate is NaN where it is undefined.

    Attributes
    ----------
    alphas : ndarray
        The levels, from the smallest alpha up.
    coverage, mean_size, singleton_rate, empty_rate, singleton_error : ndarray
        As in `Evaluation`.
    exact, smoothed : ndarray
        The estimates of `posterior_error`.
    estimated : ndarray
        The estimate of `singleton_error`.
    class_coverage, class_mean_size, class_singleton_rate : ndarray
        These have a column for each true class, in the order of `class_names`.
    label_rate, label_error, label_posterior, label_estimated : ndarray
        These have a column for each label: how often it is given alone, how often it is then
        wrong, and the two estimates of that.

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 30 + [[0.2, 0.8]] * 30
    >>> y = ["no"] * 28 + ["yes"] * 32
    >>> cal = sureset.calibrate(proba, y)
    >>> sureset.across_levels(cal, alphas=[0.02, 0.1]).singleton_rate.round(2).tolist()
    [0.0, 1.0]
    """

    alphas: Floats
    class_names: tuple[Label, ...]
    coverage: Floats
    mean_size: Floats
    singleton_rate: Floats
    empty_rate: Floats
    singleton_error: Floats
    exact: Floats
    smoothed: Floats
    estimated: Floats
    class_coverage: Floats
    class_mean_size: Floats
    class_singleton_rate: Floats
    label_rate: Floats
    label_error: Floats
    label_posterior: Floats
    label_estimated: Floats

    def _columns(self) -> Frame:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        return {"alpha": self.alphas} | {k: v for k, v in arrays.items() if v.ndim == 1}

    def _blocks(self) -> list[Block]:
        rates = (self.singleton_rate, self.singleton_error, self.empty_rate)
        rows = [
            (level(1 - alpha), percent(coverage), number(size), *map(percent, others))
            for alpha, coverage, size, *others in zip(
                self.alphas, self.coverage, self.mean_size, *rates, strict=True
            )
        ]
        header = ("level", "coverage", "mean size", "one label", "of those, wrong", "empty")
        return [Table("Sets at each level", header, rows)]


def level_profile(
    calibration: Calibration, observed: Mapping[float, OutcomeCounts | None]
) -> LevelProfile:
    """From the outcomes at each alpha. None stands for the calibration rows' own."""
    left_out = {alpha: left_out_counts(calibration, alpha) for alpha in sorted(observed)}
    return profile_of([(observed[alpha] or counts, counts) for alpha, counts in left_out.items()])


def profile_of(levels: Sequence[tuple[OutcomeCounts, OutcomeCounts]]) -> LevelProfile:
    """From the observed outcomes at each level, and those of the calibration rows."""
    rows = [_at_level(*counts) for counts in levels]
    arrays = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    return LevelProfile(class_names=levels[0][1].promise.class_names, **arrays)


def _at_level(counts: OutcomeCounts, left_out: OutcomeCounts) -> dict[str, ArrayLike]:
    sets, rows, class_rows = counts.sets, counts.sets.rows, counts.class_rows[:-1]
    posterior = posterior_from(sets, left_out.promise)
    return {
        "alphas": posterior.alpha,
        "coverage": ratios(counts.class_covered.sum(), counts.class_rows.sum()),
        "mean_size": ratios(sets.labels, rows),
        "singleton_rate": posterior.singleton_rate,
        "empty_rate": posterior.empty_rate,
        "singleton_error": ratios(counts.wrong_lone.sum(), counts.lone.sum()),
        "exact": posterior.exact,
        "smoothed": posterior.smoothed,
        "estimated": ratios(left_out.wrong_lone.sum(), left_out.lone.sum()),
        "class_coverage": ratios(counts.class_covered[:-1], class_rows),
        "class_mean_size": ratios(counts.class_labels[:-1], class_rows),
        "class_singleton_rate": ratios(counts.class_singletons[:-1], class_rows),
        "label_rate": ratios(sets.lone, rows),
        "label_error": ratios(counts.wrong_lone, counts.lone),
        "label_posterior": list(posterior.by_predicted.values()),
        "label_estimated": ratios(left_out.wrong_lone, left_out.sets.lone),
    }


def across_levels(
    cal: Calibration | CrossCalibration,
    proba: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    alphas: Sequence[float] = LEVELS,
    strata: ColumnLike | None = None,
    features: TableLike | None = None,
    seed: int | None = None,
    row_ids: ColumnLike | None = None,
    weights: ColumnLike | None = None,
) -> LevelProfile:
    """Coverage, size and singleton error at each of several levels, for `sureset.plot`.

    Parameters
    ----------
    cal : Calibration
        What `calibrate` returned, or an estimator's `calibration_`.
    proba, y : array, optional
        Labelled rows to measure on. Without them, each calibration row is judged by the others.
    alphas : sequence of float, optional
        The levels. By default nine, from 0.01 to 0.25.
    strata, features, seed, row_ids, weights : optional
        As for `Calibration.predict`.

    Returns
    -------
    LevelProfile

    Examples
    --------
    >>> import sureset
    >>> proba = [[p, 1 - p] for p in np.linspace(0.4, 0.9, 20)]
    >>> cal = sureset.calibrate(proba, [0] * 20, classes=[0, 1])
    >>> across_levels(cal, alphas=[0.1, 0.2]).coverage.tolist()
    [0.9, 0.8]
    """
    calibration, levels = pooled(cal), [check_share(alpha, "alpha") for alpha in alphas]
    require(levels, "alphas must hold at least one level.")
    require((proba is None) == (y is None), "Give both proba and y, or neither.")
    if proba is None or y is None:
        return level_profile(calibration, dict.fromkeys(levels))
    labels, observed = read_outcomes(y, calibration.class_names), {}
    context = RowContext(strata, weights, row_ids, features, seed)
    either: Any = cal  # a cross-conformal one takes a list, with each fold's probabilities
    for sets in either._regions_at(proba, levels, context):
        require_same_length(len(sets), "proba", y=labels)
        observed[sets.alpha] = OutcomeCounts.of(sets, labels)
    return level_profile(calibration, observed)


@dataclass(frozen=True, repr=False, eq=False)
class IntervalProfile(Result):
    """How intervals behave at each of several levels.

    Attributes
    ----------
    alphas, coverage, mean_width, interval_score : ndarray
        These have an entry for each level.
    alpha : float
        The one level at which the rows are also sorted into groups, from narrow to wide.
    width_bins, width_coverage : ndarray
        The mean width and the coverage of each of those groups.
    """

    alphas: Floats
    coverage: Floats
    mean_width: Floats
    interval_score: Floats
    alpha: float
    width_bins: Floats
    width_coverage: Floats

    def _columns(self) -> Frame:
        names = ("coverage", "mean_width", "interval_score")
        return {"alpha": self.alphas} | {name: getattr(self, name) for name in names}

    def _blocks(self) -> list[Block]:
        rows = [
            (level(1 - alpha), percent(coverage), quantity(width), quantity(score))
            for alpha, coverage, width, score in zip(
                self.alphas, self.coverage, self.mean_width, self.interval_score, strict=True
            )
        ]
        header = ("level", "coverage", "mean width", "interval score")
        return [Table("Intervals at each level", header, rows)]


def interval_profile(counts: Mapping[float, IntervalCounts], alpha: float) -> IntervalProfile:
    """From the outcomes at each level, of which `alpha` is the main one."""
    alphas, main = sorted(counts), counts[alpha]
    coverage, width, score = np.array([counts[each].means() for each in alphas]).T
    covered, bins, _ = np.array([main.means(int(at)) for at in np.flatnonzero(seen(main.rows))]).T
    return IntervalProfile(np.array(alphas), coverage, width, score, alpha, bins, covered)
