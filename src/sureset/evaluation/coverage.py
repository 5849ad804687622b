"""Is coverage as promised? The tests, and counts that know their promise."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from sureset._base.display import Block, Result, amount, level, percent
from sureset._base.errors import listing
from sureset._base.inputs import Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.rates import (
    FALSE_ALARM_RATE,
    TOO_FEW_LABELS,
    Count,
    Counts,
    Rate,
    Share,
    chance_of_rise,
    estimated,
    independent,
)
from sureset.evaluation.strata import rates_by, stratum_table

AS_PROMISED, BELOW_PROMISE = "as promised", "below promise"
NO_PROMISE, NO_ROWS = "no promise", "no rows"


def compliance(covered: float, rows: int, alpha: float) -> str:
    """The rule of Carreno et al.: coverage against a one-sided 99.99% normal bound.

    It ignores the calibration sample's own noise, so on a large test set it condemns sound
    predictors. The verdict doesn't.

    >>> [compliance(covered, 10_000, 0.1) for covered in (8_930, 8_900, 8_880)]
    ['compliant', 'marginal', 'non-compliant']
    """
    if not rows or math.isnan(covered):
        return TOO_FEW_LABELS if rows else NO_ROWS
    margin = covered / rows - (1 - alpha - 3.719 * math.sqrt(alpha * (1 - alpha) / rows))
    return "compliant" if margin >= 0.004 else "marginal" if margin >= 0 else "non-compliant"


def verdict(rows: Count, is_short: bool) -> str:
    if not rows:
        return NO_ROWS
    if math.isnan(estimated(rows)):
        return TOO_FEW_LABELS
    return BELOW_PROMISE if is_short else AS_PROMISED


class CoverageTest(NamedTuple):
    """Some pools' test rows, and the rank among its calibration rows that set each threshold."""

    covered: Count
    rows: Count
    rank: Ints
    calibration_rows: Ints


def pooled_test(
    covered: Count, rows: Count, parts: Floats, sizes: Ints, alpha: float
) -> CoverageTest:
    """Rows of several pools, as if one pool with the same noise in its threshold served them.

    `parts` are the test rows in each pool, and `sizes` the pools' calibration rows. The variance
    of a pool's coverage is about alpha (1 - alpha) / n, and the pools are independent.
    """
    parts = np.nan_to_num(parts)
    noise = (parts**2 / (sizes + 1)).sum() / max(np.nan_to_num(estimated(rows)), 1) ** 2
    size = int(min(1 / noise - 1 if noise else np.inf, sizes.sum()) + 0.5)
    rank = np.array([int((size + 1) * (1 - alpha))])
    return CoverageTest(covered[None], rows[None], rank, np.array([size]))


def falls_short(*tests: CoverageTest) -> list[Bools]:
    """Which pools of each test cover fewer rows than a sound calibration plausibly would.

    With the k-th smallest of n scores as the threshold, the count covered is beta-binomial with
    the shapes k and n + 1 - k, or larger where scores tie. A sound calibration has some pool
    flagged with probability at most `FALSE_ALARM_RATE`.
    """
    chances = [_chances(*test) for test in tests]
    tried = sum(np.count_nonzero(~np.isnan(by_pool)) for by_pool in chances)
    return [by_pool < FALSE_ALARM_RATE / max(tried, 1) for by_pool in chances]


def _chances(covered: Count, rows: Count, rank: Ints, calibration_rows: Ints) -> Floats:
    missed, among = independent(rows - covered, rows)
    missed, among = np.floor(missed + 1e-9), np.ceil(among - 1e-9)
    chances = np.where((among > 0) & (rank > 0), 1.0, np.nan)
    for at in np.flatnonzero((chances == 1) & (missed > 0)):
        chances[at] = _at_most(among[at] - missed[at], among[at], rank[at], calibration_rows[at])
    return chances


def _at_most(covered: float, rows: float, rank: int, calibration_rows: int) -> float:
    """The beta-binomial distribution function, at a cost that the number of test rows can't raise.

    At most `covered` test scores come before the k-th calibration score just when the first
    `covered` + k of all the scores include at least k calibration scores.
    """
    if rank > calibration_rows:
        return 0.0
    return chance_of_rise(Share(int(covered), int(rows)), Share(int(rank), int(calibration_rows)))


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

    def _blocks(self) -> list[Block]:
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
        if self.verdict == AS_PROMISED and round(coverage.value, 3) < round(1 - self.alpha, 3):
            whose += ", since chance can explain the gap"
        return (
            f"On {amount(coverage.rows, 'labelled row')}, the {regions} held the true {truth} "
            f"{percent(coverage.value)} of the time, against a promised {level(1 - self.alpha)}. "
            f"That is {self.verdict}{whose}."
        )
