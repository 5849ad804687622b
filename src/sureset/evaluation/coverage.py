"""What the evaluations of all regions share: counts that know their promise, and their layout."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Self

import numpy as np

from sureset._base.display import Block, Result, level, percent
from sureset._base.errors import listing
from sureset._base.inputs import Ints
from sureset._base.labels import Label
from sureset._base.rates import Count, Counts, Rate, estimated
from sureset.evaluation.strata import rates_by, stratum_table
from sureset.evaluation.verdict import CoverageTest, falls_short, pooled_test, verdict


@dataclass(frozen=True, eq=False)
class EvaluationCounts(Counts):
    """Counts against true outcomes, which add across chunks and know what they come to.

    Keyword-only fields say what was promised, and are the same in every chunk. They hold no
    calibration rows, so that counts are cheap to send between processes.
    """

    def __add__(self, other: Self) -> Self:
        mine = {
            field.name: getattr(self, field.name) for field in fields(self) if not field.kw_only
        }
        sums = {k: count + getattr(other, k) for k, count in mine.items() if count is not None}
        return replace(self, **sums)

    def evaluation(self) -> Result:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class CoverageCounts(EvaluationCounts):
    """For regions with one threshold in each stratum. The last stratum is any that is new."""

    stratum_covered: Count
    stratum_rows: Count
    _: KW_ONLY
    alpha: float
    stratum_names: tuple[Label, ...]
    ranks: Ints
    """Which of each stratum's `calibration_rows` set its threshold."""
    calibration_rows: Ints

    @property
    def by_stratum(self) -> dict[Label, Rate]:
        return rates_by(self.stratum_names, self.stratum_covered, self.stratum_rows)

    @property
    def verdict(self) -> str:
        """Of each stratum, and of all together."""
        covered, rows, sizes = self.stratum_covered, self.stratum_rows, self.calibration_rows
        tests = [CoverageTest(covered, rows, self.ranks, sizes)]
        if len(sizes) > 2:
            parts = np.where(self.ranks <= sizes, estimated(rows), 0)
            tests.append(pooled_test(covered.sum(), rows.sum(), parts, sizes, self.alpha))
        return verdict(rows.sum(), any(is_short.any() for is_short in falls_short(*tests)))


class RegionEvaluation(Result):
    """Sets or intervals against the true outcomes: a headline, overall figures, and breakdowns."""

    alpha: float
    by_stratum: dict[Label, Rate]
    verdict: str
    sampling: str

    def blocks(self) -> list[Block]:
        sampled = [self.sampling] if self.sampling else []
        return [self._headline(), *sampled, self._overall(), *self._breakdowns()]

    def _headline(self) -> str:
        raise NotImplementedError

    def _overall(self) -> Block:
        raise NotImplementedError

    def _breakdowns(self) -> list[Block]:
        return stratum_table(self.by_stratum)

    def _how_often_held(
        self, regions: str, truth: str, coverage: Rate, short: Sequence[Label] = ()
    ) -> str:
        if math.isnan(coverage.value):
            return (
                f"There are too few labelled rows to tell how often the {regions} hold the true "
                f"{truth}."
            )
        whose = f" for {listing(short)}" if short else ""
        return (
            f"On {coverage.rows:,} labelled rows, the {regions} held the true {truth} "
            f"{percent(coverage.value)} of the time, against a promised {level(1 - self.alpha)}. "
            f"That is {self.verdict}{whose}."
        )
