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
from sureset.inputs.labels import Label
from sureset.reliability.counts import OutcomeCounts
from sureset.reliability.evaluation import NO_SINGLETONS
from sureset.reliability.rates import Rate, ratio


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
        ]


def singleton_error(cal: Calibration | CrossCalibration, alpha: float = 0.1) -> SingletonError:
    """Estimate how often one-label sets are wrong, by label and by set size, with 95% intervals.

    Each calibration row gets the set that the other rows give it, and the wrong ones are counted.
    """
    calibration = pooled(cal)
    counts = left_out_counts(calibration, alpha)
    sets, names = counts.sets, calibration.class_names
    sizes = sorted({1, *np.flatnonzero(sets.by_size).tolist()})
    return SingletonError(
        alpha=float(alpha),
        singleton_rate=Rate.of(sets.by_size[1], sets.rows),
        overall=Rate.of(counts.wrong_by_size[1], sets.by_size[1]),
        by_predicted=dict(zip(names, map(Rate.of, counts.wrong_lone, sets.lone), strict=True)),
        by_size={size: Rate.of(counts.wrong_by_size[size], sets.by_size[size]) for size in sizes},
        share_by_predicted={name: ratio(sets.lone[at], sets.rows) for at, name in enumerate(names)},
    )


def left_out_counts(calibration: Calibration, alpha: float) -> OutcomeCounts:
    """The outcomes of the calibration rows, each judged by the set that the others give it."""
    blocks = (OutcomeCounts.of(sets, labels) for sets, labels in calibration.left_out_sets(alpha))
    return reduce(operator.add, blocks)
