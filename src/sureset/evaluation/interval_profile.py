"""How intervals behave as the level changes: the numbers behind the figures."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset.display import Block, Result, Table, level, percent, quantity
from sureset.evaluation.intervals import IntervalCounts
from sureset.inputs.arrays import Floats


@dataclass(frozen=True, repr=False, eq=False)
class IntervalProfile(Result):
    """The first four arrays go by alpha. The last two go by group of widths, at `alpha`."""

    alphas: Floats
    coverage: Floats
    mean_width: Floats
    interval_score: Floats
    alpha: float
    width_bins: Floats
    width_coverage: Floats

    @classmethod
    def of(cls, counts: Mapping[float, IntervalCounts], alpha: float) -> Self:
        alphas, main = sorted(counts), counts[alpha]
        coverage, width, score = np.array([counts[one].means() for one in alphas]).T
        covered, bins, _ = np.array([main.means(at) for at in np.flatnonzero(main.rows)]).T
        return cls(np.array(alphas), coverage, width, score, alpha, bins, covered)

    def _columns(self) -> Mapping[str, Any]:
        names = ("coverage", "mean_width", "interval_score")
        return {"alpha": self.alphas} | {name: getattr(self, name) for name in names}

    def blocks(self) -> list[Block]:
        rows = [
            (level(1 - alpha), percent(coverage), quantity(width), quantity(score))
            for alpha, coverage, width, score in zip(*self._columns().values(), strict=True)
        ]
        header = ("level", "coverage", "mean width", "interval score")
        return [Table("Intervals at each level", header, rows)]
