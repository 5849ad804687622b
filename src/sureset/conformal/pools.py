"""Strata and pools: which calibration rows a candidate label is ranked among.

`sharing[s, j]` says it for stratum s and class j: the stratum's rows of all the classes with the
same number, or with `EVERYONE`, all the stratum's rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sureset._base.errors import listing, require, warn
from sureset._base.inputs import Bools, ColumnLike, Floats, Ints, require_same_length
from sureset._base.labels import Label, encode, factorize
from sureset.conformal.ranks import Ranks, threshold_rank

EVERYONE = -1
BY_CLASS_CHOICES = (False, True, "auto", "clustered")
_MOST_CELLS = 10_000_000
_FEWEST_TO_CLUSTER = 4
_MISSES_PER_CLUSTER = 15
# A promise below three in four is worth little, and may still put its label in most sets.
_ROWS_PER_MISS = 4


@dataclass(frozen=True, eq=False)
class Pools:
    """Numbers the pools. The last stratum stands for any that calibration never saw."""

    sharing: Ints
    floored: Bools | None = None
    """The strata in which no label's threshold is below the one of all the stratum's rows.

    Small classes tend to be the hard ones, and take more than their share of the misses.
    Overall coverage then holds only if the easy classes take fewer.
    """
    own_misses: Ints | None = None
    """By stratum, how many in n + 1 a class's own pool of n rows may miss, at any level.

    A threshold that rests on a class's few worst rows puts its label in most other rows' sets.
    """

    @cached_property
    def pool_of(self) -> Ints:
        """The pool of each stratum and class."""
        strata, classes = self.sharing.shape
        stratum = np.arange(strata)[:, None]
        shared = strata + 1 + stratum * classes + self.sharing
        seen = np.where(self.sharing == EVERYONE, stratum, shared)
        return np.vstack([seen, np.full(classes, strata)])

    @cached_property
    def rankings(self) -> list[Ints]:
        """`pool_of`, and the floor's pools if there is one. A label has its largest p-value."""
        if self.floored is None:
            return [self.pool_of]
        is_floored = np.append(self.floored, False)[:, None]
        overall = np.arange(len(is_floored))[:, None]
        return [self.pool_of, np.where(is_floored, overall, self.pool_of)]

    def spared(self, pools: int) -> Ints:
        """The misses that each pool is allowed at any level."""
        misses = np.zeros(pools, np.int64)
        if self.own_misses is not None:
            misses[self.pool_of[:-1]] = self.own_misses[:, None] * (self.sharing != EVERYONE)
        return misses

    def least_alphas(self, sizes: Ints) -> Floats:
        """The level below which each pool's threshold rises no further."""
        return self.spared(len(sizes)) / (sizes + 1)

    def threshold_ranks(self, sizes: Ints, alpha: float, assurance: float | None = None) -> Ints:
        """The rank of each pool's threshold."""
        highest = sizes + 1 - self.spared(len(sizes))
        return np.asarray(np.minimum(threshold_rank(sizes, alpha, assurance), highest))

    def limits(self, thresholds: Floats) -> Floats:
        """The largest score that each label may have, by stratum, from each pool's threshold."""
        return np.asarray(np.max([thresholds[pool_of] for pool_of in self.rankings], axis=0))

    def p_values(self, ranked: Sequence[Floats], sizes: Ints, strata: Ints) -> Floats:
        """Each label's p-value, from the one that it has in each of the `rankings`."""
        if len(ranked) == 1:
            return ranked[0]
        own, overall = ranked
        least = self.least_alphas(sizes)[self.pool_of]
        return np.maximum(own * (own > least[strata]), overall)

    def rank(self, scores: Floats, labels: Ints, strata: Ints) -> Ranks:
        """Put each row's score in every pool that the row belongs to."""
        in_class_pool = self.sharing[strata, labels] != EVERYONE
        overall = np.arange(len(self.sharing))[:, None]
        in_everyone = (self.rankings[-1][:-1] == overall).any(axis=1)[strata]
        return Ranks.of(
            np.concatenate([scores[in_class_pool], scores[in_everyone]]),
            np.concatenate(
                [self.pool_of[strata[in_class_pool], labels[in_class_pool]], strata[in_everyone]]
            ),
            int(self.pool_of.max()) + 1,
        )

    def holds(self, pools: Ints, labels: Ints, strata: Ints) -> Bools:
        """Whether each calibration row is itself in each of its candidate labels' `pools`."""
        class_pools = self.pool_of[strata, labels]
        return np.asarray((pools == strata[:, None]) | (pools == class_pools[:, None]))


def choose_pools(
    by_class: bool | str | Ints, labels: Ints, strata: Ints, shape: tuple[int, int], alpha: float
) -> Pools:
    """The pools for `by_class` False, True or "auto", or for each class's given cluster."""
    require(
        shape[0] * shape[1] <= _MOST_CELLS,
        f"{shape[0]:,} strata by {shape[1]:,} classes is more than the limit of {_MOST_CELLS:,} "
        "pairs. Use fewer, larger strata.",
    )
    if isinstance(by_class, np.ndarray):
        floored = np.full(shape[0], True) if EVERYONE in by_class else None
        return Pools(np.tile(by_class, (shape[0], 1)), floored)
    sharing = np.where(np.full(shape, bool(by_class)), np.arange(shape[1]), EVERYONE)
    if by_class != "auto":
        return Pools(sharing)
    cells = np.bincount(strata * shape[1] + labels, minlength=shape[0] * shape[1])
    cells, misses = cells.reshape(shape), own_misses(alpha)
    fewest = _ROWS_PER_MISS * misses - 1
    sharing[cells < fewest] = EVERYONE
    # With no row to spare, the class would be short if that row were the new one. That needs the
    # floor, but allows no further misses: new rows of the other classes might find no floor.
    spare = cells.min(axis=1) - max(_rows_for(misses, alpha), fewest)
    return Pools(sharing, spare <= 0, misses * (spare < 0)) if spare.min() <= 0 else Pools(sharing)


def own_misses(alpha: float) -> int:
    """More at stricter levels, where a class's worst rows lie far out and are often mislabelled.

    >>> [own_misses(alpha) for alpha in (0.2, 0.1, 0.05, 0.01)]
    [2, 2, 3, 5]
    """
    return max(2, round(-math.log(alpha)))


def _rows_for(misses: int, alpha: float) -> int:
    """The fewest rows of which a pool may miss that many at this level."""
    near = np.arange(-2, 3) + int(min(misses / alpha, 2.0**53))
    return int(near[np.argmax(near + 1 - threshold_rank(near, alpha) >= misses)])


def cluster_classes(
    scores: Floats, labels: Ints, classes: int, *, alpha: float, calibration_rows: int
) -> Ints:
    """Group classes whose true labels score alike (Ding et al., arXiv:2306.09335).

    Each class is described by upper quantiles of its scores, which must not come from the
    calibration rows. A class with too few rows to describe is ranked among everyone.
    """
    from sklearn.cluster import KMeans

    # As ranks, so that the clusters don't depend on the score's scale.
    standing = np.searchsorted(np.sort(scores), scores) / len(scores)
    by_label = Ranks.of(standing, labels, classes)
    described = np.flatnonzero(by_label.sizes >= _FEWEST_TO_CLUSTER)
    clusters = np.full(classes, EVERYONE)
    if len(described):
        sizes = by_label.sizes[described, None]
        quantiles = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 1 - alpha])
        at = by_label.starts[described, None] + np.rint(quantiles * (sizes - 1)).astype(np.int64)
        profiles = by_label.ordered[at]
        affordable = int(calibration_rows * alpha / _MISSES_PER_CLUSTER)
        count = max(1, min(affordable, len(np.unique(profiles, axis=0))))
        means = KMeans(count, n_init=4, random_state=0)
        clusters[described] = means.fit_predict(profiles, sample_weight=np.sqrt(sizes[:, 0]))
    return clusters


def learn_strata(strata: object, rows: int) -> tuple[Ints, tuple[Label, ...]]:
    """Each calibration row's stratum, and their names. Without strata there is one, unnamed."""
    if strata is None:
        return np.zeros(rows, np.int64), ()
    codes, names = factorize(strata, "strata")
    require_same_length(rows, "y", strata=codes)
    return codes, names


def read_strata(
    strata: ColumnLike | None, names: Sequence[Label], rows: int | None, effect: str
) -> Ints | None:
    """Each new row's stratum, or None if there are no strata.

    One that calibration never saw gets the code `len(names)`, and a warning with the `effect`.
    A single value stands for all the rows.
    """
    if not names:
        require(strata is None, "strata= was given, but the calibration was made without strata.")
        return None
    require(
        strata is not None,
        f"The calibration is by stratum ({listing(names)}): pass strata= with each row's own.",
    )
    is_single = np.isscalar(strata)
    codes, unseen = encode([strata] if is_single else strata, names, "strata")
    if unseen:
        warn(f"Calibration never saw the stratum {listing(unseen)}, so its rows get {effect}.")
        codes[codes < 0] = len(names)
    if rows is not None:
        codes = np.repeat(codes, rows) if is_single else codes
        require_same_length(rows, "the batch", strata=codes)
    return codes
