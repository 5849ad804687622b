"""The error of singletons, estimated from an unlabelled batch.

From Linusson, Johansson, Boström and Löfström, "Reliable Confidence Predictions Using Conformal
Prediction".
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sureset.conformal.promise import Promise
from sureset.conformal.sets import PredictionSets
from sureset.display import DASH, Block, Result, Table, percent
from sureset.evaluation.counts import SetCounts
from sureset.evaluation.sets import NO_SINGLETONS, require_sets
from sureset.inputs.labels import Label
from sureset.stats import ratio


@dataclass(frozen=True, repr=False, eq=False)
class PosteriorError(Result):
    """The paper's estimates as they come out, which can be outside [0, 1]. They print clipped."""

    alpha: float
    rows: int
    singleton_rate: float
    empty_rate: float
    exact: float
    """Eq. 7, (alpha - e) / s: an identity for two smoothed classes, else an upper estimate."""
    smoothed: float
    """Eq. 8, alpha / (s + e): a cautious version."""
    by_predicted: dict[Label, float]
    """Eq. 13, alpha (1 - pi_j) / s_j: an upper estimate. Without `by_class`, alpha / s_j."""

    def _columns(self) -> Mapping[str, Any]:
        return {
            "estimate": ["exact", "smoothed", *["by_predicted"] * len(self.by_predicted)],
            "label": [None, None, *self.by_predicted],
            "value": [self.exact, self.smoothed, *self.by_predicted.values()],
        }

    def blocks(self) -> list[Block]:
        rows = [("exact", _shown(self.exact)), ("smoothed", _shown(self.smoothed))]
        rows += [(f"a lone {name}", _shown(value)) for name, value in self.by_predicted.items()]
        title = f"Upper estimates from the set sizes of {self.rows:,} rows (not a guarantee)"
        return [Table(title, ("estimate", "one-label sets wrong"), rows)]


def _shown(estimate: float) -> str:
    if math.isnan(estimate):
        return f"{DASH} ({NO_SINGLETONS})"
    return f"{DASH} (too small to tell from noise)" if estimate <= 0 else percent(min(estimate, 1))


def posterior_error(sets: PredictionSets) -> PosteriorError:
    """Estimate how often one-label sets are wrong from the sizes of a batch's sets alone.

    About alpha of all the sets miss, and every empty set is a miss. With two classes the other
    misses can only be singletons.
    """
    require_sets(sets)
    return posterior_from(SetCounts.of(sets), sets.promise)


def posterior_from(counts: SetCounts, promise: Promise) -> PosteriorError:
    alpha, rows = promise.alpha, counts.rows
    empty, singletons = counts.by_size[:2]
    # Only where a class has its own coverage do its rows take just their share of the misses.
    others = 1 - promise.class_rows / promise.class_rows.sum() * promise.has_own
    return PosteriorError(
        alpha=alpha,
        rows=rows,
        singleton_rate=ratio(singletons, rows),
        empty_rate=ratio(empty, rows),
        exact=ratio(alpha * rows - empty, singletons),
        smoothed=ratio(alpha * rows, singletons + empty),
        by_predicted={
            name: ratio(alpha * others[at] * rows, counts.lone[at])
            for at, name in enumerate(promise.class_names)
        },
    )
