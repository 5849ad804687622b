"""What a calibration promises at one level, in numbers and in words."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sureset._base.display import level, percent
from sureset._base.errors import listing, subject
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import Label, label_array
from sureset.conformal.pools import EVERYONE, Pools
from sureset.conformal.ranks import Ranks, left_out_misses, p_value, rows_needed, threshold_rank
from sureset.conformal.regions import CoverageStatement
from sureset.conformal.weights import WEIGHTED_GUARANTEE, WeightedRanks

_TWICE_THE_MISSES = (
    "only about twice the miss rate is proven, though the stated coverage usually holds in "
    "practice."
)
GUARANTEES = {
    "split": "Split calibration: the guarantee is exact for rows like the calibration rows.",
    "cv": f"Cross-conformal calibration: {_TWICE_THE_MISSES}",
    "oob": (
        "Out-of-bag calibration: there is no finite-sample guarantee, though the stated "
        "coverage usually holds in practice."
    ),
}
INTERVAL_GUARANTEES = GUARANTEES | {"cv": f"CV+ calibration: {_TWICE_THE_MISSES}"}


@dataclass(frozen=True, eq=False)
class SetPromise:
    """Travels with prediction sets, so that they can be judged without their calibration."""

    alpha: float
    assurance: float | None
    class_names: tuple[Label, ...]
    class_rows: Ints
    stratum_names: tuple[Label, ...]
    by_class: bool | str
    smooth: bool
    method: str
    pools: Pools
    ranks: Ranks
    has_probabilities: bool
    lone_errors: Callable[[], Floats]
    """Estimates how often each lone label is wrong, which takes a pass over the calibration."""
    weighted: WeightedRanks | None

    @cached_property
    def classes(self) -> Array:
        return label_array(self.class_names)

    @cached_property
    def pool_ranks(self) -> Ints:
        return self.pools.threshold_ranks(self.ranks.sizes, self.alpha, self.assurance)

    @cached_property
    def pool_alphas(self) -> Floats:
        """How often each pool may miss: `alpha`, or more for a small class above a floor."""
        sizes = self.ranks.sizes
        least = self.pools.least_alphas(sizes)
        if self.assurance is not None:
            from scipy.special import betaincinv

            misses, is_eased = self.pools.spared(len(sizes)), least > 0
            shapes = misses[is_eased], (sizes + 1 - misses)[is_eased]
            least[is_eased] = betaincinv(*shapes, self.assurance)
        return np.maximum(least, self.alpha)

    @property
    def evidence(self) -> tuple[Ints, Ints]:
        """Each pool's rank and rows, for a test of coverage. Uneven weights count as fewer rows."""
        if self.weighted is None:
            return self.pool_ranks, self.ranks.sizes
        sizes = self.weighted.effective_sizes
        return threshold_rank(sizes, self.pool_alphas), sizes

    @cached_property
    def limits(self) -> Floats:
        """The largest score that each label may have, by stratum."""
        return self.pools.limits(self.ranks.at(self.pool_ranks))

    def left_out_mask(
        self, scores: Floats, labels: Ints, strata: Ints, draws: Floats | None
    ) -> Bools:
        """The sets of calibration rows, each ranked among the others.

        Leaving a row out only takes one from the counts of its own pools.
        """
        sizes, true_scores = self.ranks.sizes, np.take_along_axis(scores, labels[:, None], axis=1)
        beyond, mask = left_out_misses(sizes, self.pool_ranks), np.zeros(scores.shape, np.bool_)
        for pools in (pool_of[strata] for pool_of in self.pools.rankings):
            greater, equal = self.ranks.counts(scores, pools)
            is_member = self.pools.holds(pools, labels, strata)
            greater -= is_member & (true_scores > scores)
            equal -= is_member & (true_scores == scores)
            if draws is None:
                needed = np.where(is_member, beyond[pools], (sizes + 1 - self.pool_ranks)[pools])
                mask |= greater + equal >= needed
            else:
                others = sizes[pools] - is_member
                draw = np.where(others > 0, draws[:, None], 1.0)
                least = self.pools.spared(len(sizes))[pools] / (others + 1)
                mask |= p_value(greater, equal, others, draw) > np.maximum(least, self.alpha)
        return mask

    @cached_property
    def errors(self) -> Floats:
        """The estimated error of each lone label, and then NaN for rows that have none."""
        return np.append(self.lone_errors(), np.nan).round(4)

    @cached_property
    def class_alphas(self) -> Floats:
        """How often each class may be missed, in any stratum. It is 1 where there is no promise."""
        pool_of = self.pools.pool_of[:-1]
        is_alone = (np.bincount(pool_of.ravel())[pool_of] == 1) & (self.pools.sharing != EVERYONE)
        return np.asarray(np.where(is_alone, self.pool_alphas[pool_of], 1).max(axis=0))

    @property
    def has_own_coverage(self) -> Bools:
        """Which classes have the full coverage of their own."""
        return self.class_alphas <= self.alpha

    @property
    def has_rare_class(self) -> bool:
        """Whether some class's promise is missing, or far below the full coverage."""
        fewest = self.ranks.sizes[self.pools.pool_of[:-1]].min()
        return bool(self.class_alphas.max() == 1 or fewest < rows_needed(self.alpha))

    @cached_property
    def shortage(self) -> str:
        """Which labels are in every set for want of calibration rows, or nothing."""
        own, floor = (self.pools.rankings[at][:-1] for at in (0, -1))
        sizes = self.ranks.sizes
        is_exact = self.smooth and self.assurance is None  # smoothing needs only one row
        admits_all = (self.pool_ranks > sizes) & ((sizes == 0) | (not is_exact))
        pool_of = np.where(admits_all[floor], floor, own)
        is_short = admits_all[pool_of]
        if self.weighted or not is_short.any():  # with weights, it depends on the row
            return ""
        needed = f"{rows_needed(self.alpha, self.assurance):,} rows are needed"
        advice = f"{needed} at alpha {self.alpha:g}. Add calibration rows, or raise alpha."
        where = ""
        if self.stratum_names:
            short = np.flatnonzero(is_short.any(axis=1))
            where = f" in the stratum {listing(self.stratum_names[at] for at in short)}"
        fewest = sizes[pool_of][is_short].min()
        if (pool_of[is_short] < len(pool_of)).all():  # the pools of whole strata come first
            return f"Every label is in every set{where}: there are {fewest:,} rows, and {advice}"
        names = self.classes[is_short.any(axis=0)].tolist()
        return (
            f"{subject(names, 'The class {} is', 'The classes {} are')} in every set{where}: "
            f"calibration has as few as {fewest:,} such rows, and {advice}"
        )

    @cached_property
    def exceptions(self) -> str:
        """Which classes were meant to have the full coverage but don't, or nothing."""
        if self.by_class != "auto" or self.has_own_coverage.all():
            return ""
        names = self.classes[~self.has_own_coverage].tolist()
        where = " in some stratum" if self.stratum_names else ""
        few = subject(names, "The class {} has", "The classes {} have")
        few += f" too few calibration rows{where} to be promised {level(1 - self.alpha)} "
        few += "coverage by the sets."
        lesser = self.class_alphas[~self.has_own_coverage]
        unpromised = "uses the overall threshold, and has no coverage promise of its own."
        if (lesser == 1).all():
            return f"{few} Such a class {unpromised}"
        least = percent(math.floor(1_000 * (1 - lesser[lesser < 1].max()) + 1e-9) / 1_000)
        if (lesser < 1).all():
            return f"{few} {'Each' if names[1:] else 'It'} is promised at least {least}."
        rarest = listing(self.classes[self.class_alphas == 1].tolist())
        return f"{few} Each gets at least {least}, but a very rare one ({rarest}) {unpromised}"

    @property
    def statement(self) -> CoverageStatement:
        scope = {
            False: "over all rows, though not for each class",
            "clustered": "for each cluster of similar classes",
        }.get(self.by_class, "for each class")
        if self.exceptions:
            scope = "for each class with enough rows"
            if self.pools.floored is not None:
                scope = f"over all rows and {scope}"
        if self.stratum_names:
            scope += ", in each stratum"
        coverage = (
            f"Coverage: a set holds the true label with probability at least "
            f"{level(1 - self.alpha)}, {scope}. "
            + (WEIGHTED_GUARANTEE if self.weighted else GUARANTEES[self.method])
        )
        return CoverageStatement.of(coverage, self.exceptions, self.shortage)
