"""Multi-label answers and sets against the true labels."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from sureset._base.display import Block, Result, Table, level, number, percent
from sureset._base.inputs import Array, Bools
from sureset._base.labels import Label
from sureset._base.rates import Count, Rate, Sample, counted, counted_hits, labelled, ratio
from sureset.conformal.label_sets import NO, YES, LabelAnswers, LabelSets
from sureset.conformal.ranks import threshold_rank
from sureset.evaluation.coverage import (
    AS_PROMISED,
    CoverageCounts,
    EvaluationCounts,
    RegionEvaluation,
)
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.sets import Evaluation, OutcomeCounts
from sureset.evaluation.strata import addable, stratum_table

if TYPE_CHECKING:
    import pandas as pd

YES_AND_NO = (YES, NO)
SHARES_AND_ERRORS = ("yes", "yes is wrong", "no", "no is wrong", "review")
_Each = TypeVar("_Each", bound=Result)


@dataclass(frozen=True, repr=False, eq=False)
class ByLabel(Result):
    """One two-class result for each label. `result["Drama"]` is that label's.

    Attributes
    ----------
    by_label : dict
        The results, by label.

    Examples
    --------
    >>> import sureset
    >>> proba, y = [[0.9, 0.2], [0.1, 0.8]] * 60, [["News"], ["Sport"]] * 60
    >>> cal = sureset.calibrate_multilabel(proba, y, labels=["News", "Sport"])
    >>> sureset.evaluate(cal.predict(proba[:2]), y[:2])["News"].coverage.value
    1.0
    """

    by_label: dict[Label, Any]
    _table: Table

    def __getitem__(self, label: Label) -> Any:
        return self.by_label[label]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        frames = [result.to_frame() for result in self.by_label.values()]
        return pd.concat(frames, keys=list(self.by_label), names=["of_label", None])

    def _blocks(self) -> list[Block]:
        return [self._table]


def by_label_table(
    names: Sequence[Label],
    results: Iterable[_Each],
    title: str,
    header: Sequence[str],
    cells: Callable[[_Each], Sequence[str]],
) -> ByLabel:
    by_label = dict(zip(names, results, strict=True))
    rows = [(str(name), *cells(result)) for name, result in by_label.items()]
    return ByLabel(by_label, Table(title, ("label", *header), rows))


def shares_and_errors(shares: Sequence[float], errors: Sequence[Rate | None]) -> list[str]:
    wrong = ["" if error is None else error.described("never") for error in errors]
    review = max(1 - sum(shares), 0)
    return [percent(shares[0]), wrong[0], percent(shares[1]), wrong[1], percent(review)]


@dataclass(frozen=True, eq=False)
class LabelAnswerCounts(EvaluationCounts):
    """Each label's `OutcomeCounts`, in an array that adds label by label."""

    by_label: Array
    _: KW_ONLY
    label_names: tuple[Label, ...]

    @classmethod
    def of(cls, answers: LabelAnswers, truth: Bools, sample: Sample | None = None) -> Self:
        by_label = np.array(answers._counted(OutcomeCounts.of, truth, sample), object)
        return cls(by_label, label_names=answers.label_names)

    def evaluation(self) -> ByLabel:
        def cells(evaluation: Evaluation) -> list[str]:
            given = [evaluation.by_predicted[answer] for answer in YES_AND_NO]
            shares = [answer.singleton_rate.value for answer in given]
            errors = [answer.singleton_error for answer in given]
            return [*shares_and_errors(shares, errors), evaluation.verdict]

        evaluations = map(OutcomeCounts.evaluation, self.by_label)
        title = "Answers against the true labels, with the verdict on coverage"
        header = (*SHARES_AND_ERRORS, "verdict")
        return by_label_table(self.label_names, evaluations, title, header, cells)


@dataclass(frozen=True, eq=False)
class LabelSetCounts(CoverageCounts):
    """The strata, `whole` and `held` count only the rows that have at least one true label."""

    whole: Count
    held: Count
    labelled_rows: Count
    every_row: int
    labels: int
    _: KW_ONLY
    control: str

    @classmethod
    def of(cls, sets: LabelSets, truth: Bools, sample: Sample | None = None) -> Self:
        known, sizes = labelled(sets, sample), sets.promise.stratum_rows
        shares, strata = known._held_shares(truth), np.where(truth.any(axis=1), known.strata, -1)
        whole, rows = counted_hits(strata, shares == 1, len(sizes), sample)
        held = counted(strata, len(sizes), sample, addable(np.nan_to_num(shares)))
        return cls(
            # A share from 0 to 1 varies no more than a yes or no with the same mean.
            stratum_covered=whole if sets.control == "all_labels" else held,
            stratum_rows=rows,
            whole=whole.sum(),
            held=held.sum(),
            labelled_rows=counted(np.zeros_like(strata), 1, sample)[0],
            every_row=len(sets),
            labels=int(sets.mask.sum()),
            alpha=sets.alpha,
            stratum_names=sets.promise.stratum_names,
            ranks=threshold_rank(sizes, sets.alpha),
            calibration_rows=sizes,
            control=sets.control,
        )

    def evaluation(self) -> "LabelSetEvaluation":
        with_labels = self.stratum_rows.sum()
        return LabelSetEvaluation(
            alpha=self.alpha,
            control=self.control,
            rows=int(self.labelled_rows),
            rows_with_labels=int(with_labels),
            mean_size=ratio(self.labels, self.every_row),
            missed_share=1 - ratio(self.held, with_labels),
            all_labels=Rate.of(self.whole, with_labels),
            by_stratum=self.by_stratum,
            verdict=self.verdict,
            sampling=sampling(self.labelled_rows),
        )


@dataclass(frozen=True, repr=False, eq=False)
class LabelSetEvaluation(RegionEvaluation):
    """Multi-label sets against the true labels.

    Attributes
    ----------
    alpha : float
        How much the sets were allowed to miss.
    control : str
        Which promise they were made for.
    rows, rows_with_labels : int
        The rows whose labels are known, and those of them that have at least one. The promises,
        and the next two figures, are about the second kind.
    missed_share : float
        The mean share of a row's true labels that its set misses.
    all_labels : Rate
        How often a set holds all of its row's true labels.
    mean_size : float
        The mean number of labels in a set.
    by_stratum : dict of Rate
        In each stratum, the share of labels held or of whole sets, whichever was promised.
    verdict : str
        "below promise" if too much is missed to be bad luck.
    sampling : str
        How rows without a label were allowed for, if there were any.

    Examples
    --------
    >>> import sureset
    >>> proba, y = [[0.9, 0.2], [0.1, 0.8]] * 60, [["News"], ["Sport"]] * 60
    >>> cal = sureset.calibrate_multilabel(proba, y, labels=["News", "Sport"])
    >>> sureset.evaluate(cal.predict_set([[0.9, 0.2]]), [["News", "Sport"]]).missed_share
    0.5
    """

    alpha: float
    control: str
    rows: int
    rows_with_labels: int
    mean_size: float
    missed_share: float
    all_labels: Rate
    by_stratum: dict[Label, Rate]
    verdict: str
    sampling: str

    def _headline(self) -> str:
        if math.isnan(self.missed_share):
            return "There are too few rows with true labels to tell what the sets miss."
        if self.control == "all_labels":
            found = f"held them all {percent(self.all_labels.value)} of the time"
            found += f", against a promised {level(1 - self.alpha)}"
        else:
            found = f"missed {percent(self.missed_share)} of a row's labels on average"
            found += f", against a promise of at most {level(self.alpha)}"
        missed = 1 - self.all_labels.value if self.control == "all_labels" else self.missed_share
        is_luck = self.verdict == AS_PROMISED and round(missed, 3) > round(self.alpha, 3)
        return (
            f"On the {self.rows_with_labels:,} rows that have true labels, the sets {found}. "
            f"That is {self.verdict}{', since chance can explain the gap' * is_luck}."
        )

    def _overall(self) -> Table:
        rows = [
            ("mean set size", number(self.mean_size)),
            ("true labels missed", percent(self.missed_share)),
            ("sets with all true labels", str(self.all_labels)),
        ]
        return Table("", ("measure", "value"), rows)

    def _breakdowns(self) -> list[Block]:
        measure = "all labels held" if self.control == "all_labels" else "labels held"
        return stratum_table(self.by_stratum, measure)
