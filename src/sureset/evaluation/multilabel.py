"""Multi-label answers and sets against the true labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sureset.conformal.multilabel.results import NO, YES, LabelSets, set_promise
from sureset.display import Block, Result, Table, number, percent
from sureset.evaluation.sets import Evaluation, evaluation_from
from sureset.inputs.arrays import Bools, Ints, require_same_length
from sureset.inputs.labels import Label
from sureset.stats import Counts, Rate, ratio

YES_AND_NO = (YES, NO)
SHARES_AND_ERRORS = ("yes", "yes is wrong", "no", "no is wrong", "review")


@dataclass(frozen=True, repr=False, eq=False)
class ByLabel(Result):
    """One two-class result for each label: `result["Drama"]`, or `result.by_label`."""

    by_label: dict[Label, Any]
    _table: Table

    def __getitem__(self, label: Label) -> Any:
        return self.by_label[label]

    def to_frame(self) -> Any:
        import pandas as pd

        frames = [result.to_frame() for result in self.by_label.values()]
        return pd.concat(frames, keys=list(self.by_label), names=["of_label", None])

    def blocks(self) -> list[Block]:
        return [self._table]


def by_label_table(
    names: Sequence[Label],
    results: Any,
    title: str,
    header: Sequence[str],
    cells: Callable[..., Any],
) -> ByLabel:
    by_label = dict(zip(names, results, strict=True))
    rows = [(str(name), *cells(result)) for name, result in by_label.items()]
    return ByLabel(by_label, Table(title, ("label", *header), rows))


def shares_and_errors(shares: Sequence[float], errors: Sequence[Any]) -> list[str]:
    wrong = ["" if error is None else error.described("never") for error in errors]
    review = max(1 - sum(shares), 0)
    return [percent(shares[0]), wrong[0], percent(shares[1]), wrong[1], percent(review)]


def answer_evaluations(names: Sequence[Label], counts: Any, promises: Any) -> ByLabel:
    def cells(evaluation: Evaluation) -> list[str]:
        given = [evaluation.by_predicted[answer] for answer in YES_AND_NO]
        shares = [answer.singleton_rate.value for answer in given]
        errors = [answer.singleton_error for answer in given]
        return [*shares_and_errors(shares, errors), evaluation.verdict]

    evaluations = map(evaluation_from, counts, promises)
    title = "Answers against the true labels, with the verdict on coverage"
    return by_label_table(names, evaluations, title, (*SHARES_AND_ERRORS, "verdict"), cells)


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
