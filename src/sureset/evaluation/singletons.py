"""The error of singletons, estimated from the calibration rows."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from sureset.conformal.calibration import Calibration
from sureset.conformal.cross import CrossCalibration, pooled
from sureset.display import Block, Result, Table, columns_of, level, percent
from sureset.evaluation.counts import OutcomeCounts
from sureset.evaluation.sets import NO_SINGLETONS
from sureset.inputs.arrays import Array
from sureset.inputs.labels import Label
from sureset.shift.class_mix import BatchCounts, ClassMix
from sureset.shift.reweighting import Question, reweight
from sureset.stats import Rate


@dataclass(frozen=True, repr=False, eq=False)
class SingletonError(Result):
    """How often one-label sets are wrong. An estimate: neither alpha nor a guarantee."""

    alpha: float
    singleton_rate: Rate
    overall: Rate
    by_predicted: dict[Label, Rate]
    by_size: dict[int, Rate]
    """How often a set of each size misses the true label."""
    share_by_predicted: dict[Label, float]
    """The share of all rows that get each label alone."""
    class_mix: ClassMix | None = None
    """The mix of the batch that the estimates are for, if one was given."""

    def _columns(self) -> Mapping[str, Any]:
        return columns_of(
            [
                {"label": name, "share": self.share_by_predicted[name], "error": rate}
                for name, rate in self.by_predicted.items()
            ]
        )

    def blocks(self) -> list[Block]:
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
            *(self.class_mix.blocks() if self.class_mix else []),
        ]


def singleton_error(
    cal: Calibration | CrossCalibration, alpha: float = 0.1, *, batch: Any = None
) -> SingletonError:
    """Estimate how often one-label sets are wrong, by label and by set size, with 95% intervals.

    Each calibration row gets the set that the other rows give it, and the wrong ones are counted.
    `batch` is new rows' probabilities or sets. If their class mix has moved beyond noise, the
    counts are reweighted to it; either way, the intervals allow for how little is known of it.
    """
    return singleton_error_from(cal, alpha, None if batch is None else BatchCounts.of(batch, cal))


def singleton_error_from(
    cal: Calibration | CrossCalibration, alpha: float, counts: BatchCounts | None
) -> SingletonError:
    """As `singleton_error`, for a batch that was counted chunk by chunk."""
    calibration = pooled(cal)
    names, classes = calibration.class_names, len(calibration.class_names)
    sizes, lone, is_wrong = _left_out_outcomes(calibration, alpha)
    seen_sizes, size_codes = np.unique(np.append(sizes, 1), return_inverse=True)
    questions = [
        Question(np.zeros_like(sizes), sizes == 1, 1),
        Question(size_codes[:-1], is_wrong, len(seen_sizes)),
        Question(lone, is_wrong, classes, is_by_label=True),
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


def _left_out_outcomes(calibration: Calibration, alpha: float) -> tuple[Array, ...]:
    """Each calibration row's set size, lone label and miss, under the set that the others give."""
    blocks = [
        (sets.sizes, sets.lone_columns, ~sets.mask[np.arange(len(labels)), labels])
        for sets, labels in calibration.left_out_sets(alpha)
    ]
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))


def left_out_counts(calibration: Calibration, alpha: float) -> OutcomeCounts:
    """The outcomes of the calibration rows, each judged by the set that the others give it."""
    blocks = (OutcomeCounts.of(sets, labels) for sets, labels in calibration.left_out_sets(alpha))
    return reduce(operator.add, blocks)
