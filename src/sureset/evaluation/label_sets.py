"""Multi-label sets against the true labels."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset.conformal.multilabel.results import LabelSets, set_promise
from sureset.display import Block, Result, Table, number, percent
from sureset.inputs.arrays import Bools, Ints, require_same_length
from sureset.inputs.multilabel import true_labels
from sureset.stats import Counts, Rate, ratio


@dataclass(frozen=True, eq=False)
class LabelSetCounts(Counts):
    rows: int
    labels: int
    whole: int
    missed: Ints
    """Missed labels, by how many true labels their row has."""

    @classmethod
    def of(cls, sets: LabelSets, truth: Bools) -> Self:
        require_same_length(len(sets), "sets", y=truth)
        missed = (truth & ~sets.mask).sum(axis=1)
        by_count = np.bincount(truth.sum(axis=1), missed, truth.shape[1] + 1).astype(np.int64)
        return cls(len(sets), int(sets.mask.sum()), int((missed == 0).sum()), by_count)


@dataclass(frozen=True, repr=False, eq=False)
class LabelSetEvaluation(Result):
    """`missed_share` is the mean share of a row's true labels that its set misses."""

    alpha: float
    control: str
    rows: int
    mean_size: float
    missed_share: float
    all_labels: Rate

    @classmethod
    def of(cls, counts: LabelSetCounts, alpha: float, control: str) -> Self:
        missed = (counts.missed[1:] / np.arange(1, len(counts.missed))).sum()
        size, share = ratio(counts.labels, counts.rows), ratio(missed, counts.rows)
        return cls(alpha, control, counts.rows, size, share, Rate.of(counts.whole, counts.rows))

    def blocks(self) -> list[Block]:
        rows = [
            ("mean set size", number(self.mean_size)),
            ("true labels missed", percent(self.missed_share)),
            ("sets with all true labels", str(self.all_labels)),
        ]
        opening = f"Sets on {self.rows:,} labelled rows. {set_promise(self.control, self.alpha)}"
        return [opening, Table("", ("measure", "value"), rows)]


def evaluate_label_sets(sets: LabelSets, y: Any) -> LabelSetEvaluation:
    counts = LabelSetCounts.of(sets, true_labels(y, sets.label_names))
    return LabelSetEvaluation.of(counts, sets.alpha, sets.control)
