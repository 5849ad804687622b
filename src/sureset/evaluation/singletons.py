"""The error of one-label sets, estimated from the calibration rows or from an unlabelled batch.

The second estimate is from Linusson, Johansson, Boström and Löfström, "Reliable Confidence
Predictions Using Conformal Prediction".
"""

import math
import operator
from dataclasses import dataclass
from functools import reduce
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import (
    DASH,
    Block,
    Result,
    Table,
    amount,
    columns_of,
    frame_column,
    level,
    percent,
)
from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.labels import Label
from sureset._base.rates import Rate, ratio
from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.conformal.multilabel import MultilabelCalibration
from sureset.conformal.promise import SetPromise
from sureset.conformal.sets import PredictionSets
from sureset.conformal.shift.class_mix import BatchCounts, ClassMix
from sureset.conformal.shift.reweighting import RateQuery, reweight
from sureset.evaluation.multilabel import (
    SHARES_AND_ERRORS,
    YES_AND_NO,
    ByLabel,
    by_label_table,
    shares_and_errors,
)
from sureset.evaluation.sets import (
    NO_SINGLETONS,
    OutcomeCounts,
    PromisedCoverage,
    SetCounts,
    require_sets,
)


@dataclass(frozen=True, repr=False, eq=False)
class SingletonError(Result):
    """How often one-label sets are wrong. This is an estimate: neither alpha nor a guarantee.

    Attributes
    ----------
    alpha : float
        The level of the sets.
    singleton_rate : Rate
        The share of rows that get exactly one label.
    overall : Rate
        How often that label is wrong.
    by_predicted : dict of Rate
        The same, for each label that is given alone.
    share_by_predicted : dict of float
        The share of all rows that get each label alone.
    by_size : dict of Rate
        How often a set of each size misses the true label.
    class_mix : ClassMix or None
        The class mix of the batch that the estimates are for, if one was given.

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 30 + [[0.2, 0.8]] * 30
    >>> y = ["no"] * 28 + ["yes"] * 32
    >>> cal = sureset.calibrate(proba, y)
    >>> error = sureset.singleton_error(cal, alpha=0.1)
    >>> round(error.by_predicted["no"].value, 3), error.by_predicted["yes"].value
    (0.067, 0.0)
    """

    alpha: float
    singleton_rate: Rate
    overall: Rate
    by_predicted: dict[Label, Rate]
    by_size: dict[int, Rate]
    share_by_predicted: dict[Label, float]
    class_mix: ClassMix | None = None

    def _columns(self) -> Frame:
        return columns_of(
            [
                {"label": name, "share": self.share_by_predicted[name], "error": rate}
                for name, rate in self.by_predicted.items()
            ]
        )

    def _blocks(self) -> list[Block]:
        if self.class_mix and not self.class_mix.explains_batch:
            return self.class_mix._blocks()
        rows = [
            (str(name), percent(self.share_by_predicted[name]), rate.described("never given alone"))
            for name, rate in self.by_predicted.items()
        ]
        overall = self.overall.described(NO_SINGLETONS)
        rows.append(("any label", percent(self.singleton_rate.value), overall))
        sizes = [
            (str(size), f"{rate.rows:,}", str(rate))
            for size, rate in self.by_size.items()
            if rate.rows
        ]
        return [
            f"Estimate: {level(1 - self.alpha)} sets give a single label on "
            f"{percent(self.singleton_rate.value, 0)} of rows. How often that label is wrong is "
            "an estimate, not a guarantee:",
            Table("", ("lone label", "of all rows", "wrong (95% interval)"), rows),
            Table("", ("set size", "calibration rows", "misses the true label"), sizes),
            *(self.class_mix._blocks() if self.class_mix else []),
        ]


@overload
def singleton_error(
    cal: Calibration | CrossCalibration,
    alpha: float = 0.1,
    *,
    batch: ArrayLike | PredictionSets | None = None,
) -> SingletonError: ...
@overload
def singleton_error(cal: MultilabelCalibration, alpha: float = 0.1) -> ByLabel: ...
def singleton_error(
    cal: Calibration | CrossCalibration | MultilabelCalibration,
    alpha: float = 0.1,
    *,
    batch: ArrayLike | PredictionSets | None = None,
) -> SingletonError | ByLabel:
    """Estimate how often one-label sets are wrong, by label and by set size, with 95% intervals.

    Each calibration row gets the set that the other rows give it, and the wrong ones are counted.

    Parameters
    ----------
    cal : Calibration or MultilabelCalibration
        What `calibrate` or `calibrate_multilabel` returned, or an estimator's `calibration_`.
    alpha : float, default 0.1
        The level of the sets.
    batch : array of shape (rows, classes) or PredictionSets, optional
        New rows' probabilities or sets. If their class mix has moved beyond noise, the counts are
        reweighted to it. Either way, the intervals allow for how little is known of the mix.

    Returns
    -------
    SingletonError
        For multi-label data, a `ByLabel` that holds one for each label.

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 19 + [[0.1, 0.9]] * 20
    >>> cal = sureset.calibrate(proba, ["no"] * 21 + ["yes"] * 18)
    >>> print(singleton_error(cal).by_predicted["yes"])
    10.0% (1.2% to 31.7%)
    """
    if isinstance(cal, MultilabelCalibration):
        require(batch is None, "batch= is for classes. Pass cal.by_label[label] to use it.")
        return _label_errors(cal, alpha)
    return singleton_error_from(cal, alpha, None if batch is None else BatchCounts.of(batch, cal))


def singleton_error_from(
    cal: Calibration | CrossCalibration, alpha: float, counts: BatchCounts | None
) -> SingletonError:
    """As `singleton_error`, for a batch that was counted chunk by chunk."""
    calibration = pooled(cal)
    names, classes = calibration.class_names, len(calibration.class_names)
    sizes, lone, is_wrong = calibration._left_out_outcomes(alpha)
    seen_sizes, size_codes = np.unique(np.append(sizes, 1), return_inverse=True)
    questions = [
        RateQuery(np.zeros_like(sizes), sizes == 1, 1),
        RateQuery(size_codes[:-1], is_wrong, len(seen_sizes)),
        RateQuery(lone, is_wrong, classes, is_by_label=True),
    ]
    if counts is None or not counts.rows:
        class_mix, answers = None, [question.as_counted() for question in questions]
    else:
        class_mix, answers = reweight(calibration, counts, questions)
    singletons, of_size, of_label = answers
    by_size = dict(zip(seen_sizes.tolist(), of_size.rates, strict=True))
    return SingletonError(
        alpha=float(alpha),
        singleton_rate=singletons.rates[0],
        overall=by_size[1],
        by_predicted=dict(zip(names, of_label.rates, strict=True)),
        by_size=by_size,
        share_by_predicted=dict(zip(names, of_label.shares.tolist(), strict=True)),
        class_mix=class_mix,
    )


def _label_errors(cal: MultilabelCalibration, alpha: float) -> ByLabel:
    def cells(error: SingletonError) -> list[str]:
        shares = [error.share_by_predicted[answer] for answer in YES_AND_NO]
        return shares_and_errors(shares, [error.by_predicted[answer] for answer in YES_AND_NO])

    title = f"Answers at {level(1 - alpha)}, and how often they are wrong (estimates)"
    errors = (singleton_error(binary, alpha) for binary in cal.calibrations)
    return by_label_table(cal.label_names, errors, title, SHARES_AND_ERRORS, cells)


def left_out_counts(calibration: Calibration, alpha: float) -> OutcomeCounts:
    """The outcomes of the calibration rows, each judged by the set that the others give it."""
    blocks = (OutcomeCounts.of(sets, labels) for sets, labels in calibration._left_out_sets(alpha))
    return reduce(operator.add, blocks)


@dataclass(frozen=True, repr=False, eq=False)
class PosteriorError(Result):
    """Estimates of the error of one-label sets, from the sizes of an unlabelled batch's sets.

    They are kept as they come out, which can be outside 0 to 1, and print clipped.

    Attributes
    ----------
    alpha : float
        The level of the sets.
    rows : int
        The rows of the batch.
    singleton_rate, empty_rate : float
        The shares s of one-label sets and e of empty ones.
    exact : float
        Eq. 7, (alpha - e) / s. It is an identity for two smoothed classes, else an upper estimate.
    smoothed : float
        Eq. 8, alpha / (s + e), a cautious version.
    by_predicted : dict of float
        Eq. 13, alpha (1 - pi_j) / s_j, an upper estimate. Here s_j is the share of sets that are
        label j alone, and pi_j its share of the calibration rows. Where other classes are promised
        less, it rises, at most to alpha / s_j.

    Examples
    --------
    >>> import sureset
    >>> proba = [[0.9, 0.1]] * 30 + [[0.2, 0.8]] * 30
    >>> y = ["no"] * 28 + ["yes"] * 32
    >>> cal = sureset.calibrate(proba, y)
    >>> sureset.posterior_error(cal.predict([[0.9, 0.1]] * 10, alpha=0.1)).smoothed
    0.1
    """

    alpha: float
    rows: int
    singleton_rate: float
    empty_rate: float
    exact: float
    smoothed: float
    by_predicted: dict[Label, float]

    def _columns(self) -> Frame:
        labels = self.by_predicted
        return {
            "estimate": frame_column(["exact", "smoothed", *["by_predicted"] * len(labels)]),
            "label": frame_column([math.nan, math.nan, *labels]),
            "value": frame_column([self.exact, self.smoothed, *labels.values()]),
        }

    def _blocks(self) -> list[Block]:
        rows = [("exact", _shown(self.exact)), ("smoothed", _shown(self.smoothed))]
        rows += [(f"a lone {name}", _shown(value)) for name, value in self.by_predicted.items()]
        title = f"Upper estimates from the set sizes of {amount(self.rows)} (not a guarantee)"
        return [Table(title, ("estimate", "one-label sets wrong"), rows)]


def _shown(estimate: float) -> str:
    if math.isnan(estimate):
        return f"{DASH} ({NO_SINGLETONS})"
    return f"{DASH} (too small to tell from noise)" if estimate <= 0 else percent(min(estimate, 1))


def posterior_error(sets: PredictionSets) -> PosteriorError:
    """Estimate how often one-label sets are wrong from the sizes of a batch's sets alone.

    About alpha of all the sets miss, and every empty set is a miss. With two classes the other
    misses can only be one-label sets. This is Linusson, Johansson, Boström and Löfström's method.

    Parameters
    ----------
    sets : PredictionSets
        The sets of a batch. No labels are needed.

    Returns
    -------
    PosteriorError

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate([[0.6, 0.4]] * 10, ["no", "yes"] * 5)
    >>> posterior_error(cal.predict([[0.9, 0.1], [0.5, 0.5]])).exact
    0.2
    """
    require_sets(sets)
    return posterior_from(SetCounts.of(sets), sets.promise)


def posterior_from(counts: SetCounts, promise: SetPromise | PromisedCoverage) -> PosteriorError:
    alpha, rows = promise.alpha, counts.rows
    empty, singletons = counts.by_size[:2]
    # A lone label is wrong only where another class is missed.
    misses = promise.class_rows / promise.class_rows.sum() * promise.class_alphas
    others = np.minimum(misses.sum() - misses, alpha)
    return PosteriorError(
        alpha=alpha,
        rows=rows,
        singleton_rate=ratio(singletons, rows),
        empty_rate=ratio(empty, rows),
        exact=ratio(alpha * rows - empty, singletons),
        smoothed=ratio(alpha * rows, singletons + empty),
        by_predicted={
            name: ratio(others[at] * rows, counts.lone[at])
            for at, name in enumerate(promise.class_names)
        },
    )
