"""Everything that is reported about sets, as counts that add across chunks."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sureset.conformal.sets import PredictionSets
from sureset.inputs.arrays import Ints
from sureset.stats import Counts


@dataclass(frozen=True, eq=False)
class SetCounts(Counts):
    """What can be counted without labels."""

    by_size: Ints
    """Rows with 0, 1, ... K labels."""
    lone: Ints
    """Rows whose one label is each class."""

    @classmethod
    def of(cls, sets: PredictionSets) -> Self:
        classes = sets.mask.shape[1]
        lone = np.bincount(sets.lone_columns + 1, minlength=classes + 1)[1:]
        return cls(np.bincount(sets.sizes, minlength=classes + 1), lone)

    @property
    def rows(self) -> int:
        return int(self.by_size.sum())

    @property
    def labels(self) -> int:
        """The sum of the sets' sizes."""
        return int(self.by_size @ np.arange(len(self.by_size)))


@dataclass(frozen=True, eq=False)
class OutcomeCounts(Counts):
    """What can be counted once the labels are known.

    The `class_` arrays go by true class, with a last entry for labels that aren't a class.
    """

    sets: SetCounts
    wrong_by_size: Ints
    wrong_lone: Ints
    class_rows: Ints
    class_covered: Ints
    class_labels: Ints
    class_empty: Ints
    class_singletons: Ints
    class_wrong_singletons: Ints
    pool_rows: Ints
    pool_covered: Ints

    @classmethod
    def of(cls, sets: PredictionSets, labels: Ints) -> Self:
        """`labels` are columns, with -1 for a label that no set can hold."""
        classes, sizes = sets.mask.shape[1], sets.sizes
        covered = sets.mask[np.arange(len(labels)), labels] & (labels >= 0)
        wrong_singleton = (sizes == 1) & ~covered
        true = labels % (classes + 1)
        pool_of = sets.promise.pools.pool_of
        pools = pool_of[0 if sets.strata is None else sets.strata, labels]
        # A foreign label is a miss for coverage overall, but belongs to no class's pool.
        in_pool = (labels >= 0) | (not sets.promise.by_class)

        def count(codes: Ints, length: int = classes + 1) -> Ints:
            return np.bincount(codes, minlength=length)

        return cls(
            sets=SetCounts.of(sets),
            wrong_by_size=count(sizes[~covered]),
            wrong_lone=count(sets.lone_columns[wrong_singleton], classes),
            class_rows=count(true),
            class_covered=count(true[covered]),
            class_labels=np.bincount(true, sizes, minlength=classes + 1).astype(np.int64),
            class_empty=count(true[sizes == 0]),
            class_singletons=count(true[sizes == 1]),
            class_wrong_singletons=count(true[wrong_singleton]),
            pool_rows=count(pools[in_pool], len(sets.promise.ranks.sizes)),
            pool_covered=count(pools[covered], len(sets.promise.ranks.sizes)),
        )
