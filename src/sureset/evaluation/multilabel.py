"""Multi-label answers and sets against the true labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sureset._base.display import Block, Result, Table, level, number, percent
from sureset._base.inputs import Bools, Floats
from sureset._base.labels import Label
from sureset._base.rates import Counts, Rate, Sample, counted, labelled, ratio, ratios
from sureset.conformal.multilabel.results import NO, YES, LabelSetPromise, LabelSets
from sureset.conformal.ranks import threshold_rank
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.sets import Evaluation, evaluation_from
from sureset.evaluation.strata import addable, rates_by, stratum_table
from sureset.evaluation.verdict import stratified_verdict

if TYPE_CHECKING:
    import pandas as pd

YES_AND_NO = (YES, NO)
SHARES_AND_ERRORS = ("yes", "yes is wrong", "no", "no is wrong", "review")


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


def held_shares(sets: LabelSets, truth: Bools, sample: Sample | None = None) -> Floats:
    """The share of each labelled row's true labels that its set holds. NaN if it has none."""
    found = (truth & labelled(sets.mask, sample)).sum(axis=1)
    return np.asarray(ratios(found, truth.sum(axis=1)))


def promised_shares(sets: LabelSets, truth: Bools, sample: Sample | None = None) -> Floats:
    """As `held_shares`, but all or nothing if the promise is about all of a row's labels."""
    shares = held_shares(sets, truth, sample)
    return np.floor(shares) if sets.control == "all_labels" else shares


@dataclass(frozen=True, eq=False)
class LabelSetCounts(Counts):
    """The last three go by stratum, and are of the rows that have at least one true label."""

    every_row: int
    labels: int
    rows: Any
    with_labels: Any
    whole: Any
    held: Any

    @classmethod
    def of(cls, sets: LabelSets, truth: Bools, sample: Sample | None = None) -> Self:
        shares, length = held_shares(sets, truth, sample), len(sets.promise.stratum_rows)
        strata = np.where(truth.any(axis=1), labelled(sets.strata, sample), -1)
        return cls(
            len(sets),
            int(sets.mask.sum()),
            counted(np.zeros_like(strata), 1, sample)[0],
            counted(strata, length, sample),
            counted(np.where(shares == 1, strata, -1), length, sample),
            counted(strata, length, sample, addable(np.nan_to_num(shares))),
        )


@dataclass(frozen=True, repr=False, eq=False)
class LabelSetEvaluation(Result):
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

    @classmethod
    def of(cls, counts: LabelSetCounts, promise: LabelSetPromise) -> Self:
        rows, sizes, alpha = counts.with_labels, promise.stratum_rows, promise.alpha
        kept = counts.whole if promise.control == "all_labels" else counts.held
        return cls(
            alpha=alpha,
            control=promise.control,
            rows=int(counts.rows),
            rows_with_labels=int(rows.sum()),
            mean_size=ratio(counts.labels, counts.every_row),
            missed_share=1 - ratio(counts.held.sum(), rows.sum()),
            all_labels=Rate.of(counts.whole.sum(), rows.sum()),
            by_stratum=rates_by(promise.stratum_names, kept, rows),
            # A share from 0 to 1 varies no more than a yes or no with the same mean.
            verdict=stratified_verdict(kept, rows, threshold_rank(sizes, alpha), sizes, alpha),
            sampling=sampling(counts.rows),
        )

    def blocks(self) -> list[Block]:
        rows = [
            ("mean set size", number(self.mean_size)),
            ("true labels missed", percent(self.missed_share)),
            ("sets with all true labels", str(self.all_labels)),
        ]
        if self.control == "all_labels":
            found = f"held them all {percent(self.all_labels.value)} of the time"
            found += f", against a promised {level(1 - self.alpha)}"
        else:
            found = f"missed {percent(self.missed_share)} of a row's labels on average"
            found += f", against a promise of at most {level(self.alpha)}"
        opening = (
            f"On the {self.rows_with_labels:,} rows that have true labels, the sets {found}. "
            f"That is {self.verdict}."
        )
        if math.isnan(self.missed_share):
            opening = "There are too few rows with true labels to tell what the sets miss."
        measure = "all labels held" if self.control == "all_labels" else "labels held"
        return [
            opening,
            *filter(None, [self.sampling]),
            Table("", ("measure", "value"), rows),
            *stratum_table(self.by_stratum, measure),
        ]
