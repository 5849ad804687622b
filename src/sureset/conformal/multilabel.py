"""A multi-label calibration."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, Table, amount, frame_column, level, percent, plain
from sureset._base.errors import require, subject, warn
from sureset._base.frames import Frame
from sureset._base.inputs import (
    Array,
    Bools,
    ByClass,
    ColumnLike,
    Floats,
    Ints,
    TableLike,
    check_choice,
    check_share,
    require_same_length,
)
from sureset._base.labels import Label
from sureset._base.multilabel import label_names, label_probabilities, true_labels
from sureset._base.probabilities import row_index
from sureset.conformal.calibrate import CalibrationSettings, build_calibration, require_label_order
from sureset.conformal.calibration import Calibration
from sureset.conformal.label_sets import CONTROLS, NO, YES, LabelAnswers, LabelSetPromise, LabelSets
from sureset.conformal.pools import read_strata
from sureset.conformal.ranks import Ranks, rows_needed
from sureset.conformal.regions import (
    CalibrationByOutcome,
    CoverageStatement,
    PredictorOutput,
    RowContext,
)
from sureset.scores.base import Score, as_score


@dataclass(frozen=True, repr=False, eq=False)
class MultilabelCalibration(CalibrationByOutcome):
    """What `calibrate_multilabel` returns. The level is chosen at prediction time.

    Attributes
    ----------
    label_names : tuple
        The labels, in column order.
    by_label : dict of Calibration
        Each label's own calibration, of "no" against "yes".
    stratum_names : tuple
        The strata that each have their own promises, if any.
    rows : int
        The number of calibration rows.
    counts_empty_rows : bool
        Whether rows with no label helped to set the sets' threshold, as in version-1 files.

    Examples
    --------
    >>> import sureset
    >>> proba, y = [[0.9, 0.2], [0.1, 0.8]] * 60, [["News"], ["Sport"]] * 60
    >>> cal = sureset.calibrate_multilabel(proba, y, labels=["News", "Sport"])
    >>> round(cal.threshold(alpha=0.1), 2), cal.by_label["News"].classes.tolist()
    (0.8, ['no', 'yes'])
    """

    label_names: tuple[Label, ...]
    calibrations: tuple[Calibration, ...]
    counts_empty_rows: bool = False

    def __post_init__(self) -> None:
        require(
            self._has_same_rows_for(self.label_names)
            and all(
                label.class_names == (NO, YES) and not label.smooth and label.proba is not None
                for label in self.calibrations
            ),
            "Each label needs a plain two-class calibration on the same rows.",
        )

    @property
    def by_label(self) -> dict[Label, Calibration]:
        return dict(zip(self.label_names, self.calibrations, strict=True))

    @property
    def rows(self) -> int:
        return len(self.calibrations[0].labels)

    @cached_property
    def _set_rows(self) -> tuple[Array, Bools, Ints]:
        """The rows that calibrate sets. One with no label can miss none, so it shows nothing."""
        proba = np.column_stack([np.asarray(label.proba)[:, 1] for label in self.calibrations])
        truth = np.column_stack([label.labels == 1 for label in self.calibrations])
        kept = truth.any(axis=1) | self.counts_empty_rows
        return proba[kept], truth[kept], self.calibrations[0].strata[kept]

    def _exceptions(self, alpha: float) -> str:
        """Which labels are too rare, or too common, for a promise on both answers; or nothing."""
        short = [
            name
            for name, label in self.by_label.items()
            if (promise := label._promise(alpha)).exceptions or promise.shortage
        ]
        if not short:
            return ""
        few = subject(short, "The label {} has", "The labels {} have")
        weakest = max(label._promise(alpha).class_alphas.max() for label in self.calibrations)
        if self.calibrations[0].by_class != "auto" or weakest <= alpha:
            return (
                f"{few} fewer than {rows_needed(alpha):,} calibration rows with one of the two "
                "answers. That answer is never ruled out."
            )
        return f"{few} too few calibration rows with one of the two answers. That answer " + (
            f"may be ruled out with probability up to {percent(weakest)}."
            if weakest < 1
            else "has a weaker promise, or none but the one over all rows."
        )

    @property
    def _outcome_names(self) -> tuple[Label, ...]:
        return self.label_names

    def _coverage(self, alpha: float) -> CoverageStatement:
        """About each label's answer. The sets' own promise is the text of `promise`."""
        by_class = self.calibrations[0].by_class
        scope = (
            "both for rows that have it and for rows that don't" if by_class else "over all rows"
        )
        if self.stratum_names:
            scope += ", in each stratum"
        coverage = (
            "Coverage: for each label, the true answer is ruled out with probability at most "
            f"{level(alpha)}, {scope}. Where both answers or neither is ruled out, it is 'review'."
        )
        return CoverageStatement.of(coverage, self._exceptions(alpha))

    def predict(
        self, proba: ArrayLike, alpha: float = 0.1, *, strata: ColumnLike | None = None
    ) -> LabelAnswers:
        """For each label, yes or no where its two-class set has one answer, and else review.

        Parameters
        ----------
        proba : array or table of shape (rows, labels)
            The model's probability of each label.
        alpha : float, default 0.1
            How often a label's true answer may be ruled out.
        strata : array, optional
            Each row's stratum, if the calibration has strata.

        Returns
        -------
        LabelAnswers
        """
        return self._answers(proba, alpha, RowContext(strata))._indexed_like(proba)

    def _answers(
        self, proba: PredictorOutput | TableLike, alpha: float, context: RowContext
    ) -> LabelAnswers:
        matrix = label_probabilities(proba, self.label_names)
        pairs = zip(self.calibrations, two_class_probabilities(matrix), strict=True)
        sets = (label._regions(both, alpha, context) for label, both in pairs)
        return LabelAnswers.of(self.label_names, sets)

    def predict_set(
        self,
        proba: ArrayLike,
        alpha: float = 0.1,
        *,
        control: str = "missed_share",
        strata: ColumnLike | None = None,
    ) -> LabelSets:
        """The labels whose probability reaches one threshold.

        Both promises are about the rows that have at least one true label.

        Parameters
        ----------
        proba : array or table of shape (rows, labels)
            The model's probability of each label.
        alpha : float, default 0.1
            How much may be missed.
        control : {"missed_share", "all_labels"}, default "missed_share"
            "missed_share" keeps the expected share of a row's true labels that its set misses at
            most alpha (conformal risk control, arXiv:2208.02814). "all_labels" holds them all
            with probability at least 1 - alpha.
        strata : array, optional
            Each row's stratum, if the calibration has strata.

        Returns
        -------
        LabelSets
        """
        return self._regions(proba, alpha, RowContext(strata), control)

    def _regions(
        self,
        proba: PredictorOutput | TableLike,
        alpha: float,
        context: RowContext,
        control: str = "missed_share",
    ) -> LabelSets:
        matrix, promise = (
            label_probabilities(proba, self.label_names),
            self._promise(alpha, control),
        )
        if promise.shortage:
            warn(promise.shortage)
        codes = read_strata(context.strata, self.stratum_names, len(matrix), "every label")
        codes = np.zeros(len(matrix), np.int64) if codes is None else codes
        mask = matrix >= self._thresholds(promise)[codes, None]
        return LabelSets(
            self.label_names, mask, matrix, promise, codes, row_index(proba, len(mask))
        )

    def _promise(self, alpha: float = 0.1, control: str = "missed_share") -> LabelSetPromise:
        """What sets at this level are promised to do."""
        check_choice(control, "control", CONTROLS)
        return LabelSetPromise(
            check_share(alpha, "alpha"),
            control,
            self.stratum_names,
            self._least_probable.sizes,
            self.counts_empty_rows,
        )

    def threshold(
        self, alpha: float = 0.1, control: str = "missed_share", *, stratum: Label | None = None
    ) -> float:
        """The least probability of a label in a set.

        Parameters
        ----------
        alpha, control
            As for `predict_set`.
        stratum : label, optional
            Which stratum, if the calibration has strata.

        Returns
        -------
        float
        """
        codes = read_strata(stratum, self.stratum_names, None, "every label")
        return float(
            self._thresholds(self._promise(alpha, control))[0 if codes is None else codes[0]]
        )

    def _thresholds(self, promise: LabelSetPromise) -> Floats:
        if promise.control == "all_labels":
            return -self._least_probable.thresholds(promise.alpha)
        # The new row may lose everything, which costs 1. The slack is for rounding in the sum.
        allowed = promise.alpha * (promise.stratum_rows + 1) - 1 + 1e-9
        found = [
            np.append(ordered, np.inf)[np.searchsorted(losses, most, "right")]
            for (ordered, losses), most in zip(self._losses, allowed, strict=True)
        ]
        return np.where((allowed < 0) | (promise.stratum_rows == 0), -np.inf, found)

    @cached_property
    def _least_probable(self) -> Ranks:
        proba, truth, strata = self._set_rows
        scores = -np.where(truth, proba, np.inf).min(axis=1).astype(np.float64)
        return Ranks.of(scores, strata, max(len(self.stratum_names), 1) + 1)

    @cached_property
    def _losses(self) -> list[tuple[Array, Floats]]:
        """By stratum, the true labels' probabilities in order, and the loss up to each."""
        proba, truth, strata = self._set_rows
        rows, columns = np.nonzero(truth)
        order = np.lexsort((proba[rows, columns], strata[rows]))
        rows, columns = rows[order], columns[order]
        ends = np.searchsorted(strata[rows], np.arange(1, len(self._least_probable.sizes)))
        parts = (
            np.split(part, ends) for part in (proba[rows, columns], 1 / truth.sum(axis=1)[rows])
        )
        return [(ordered, np.cumsum(losses)) for ordered, losses in zip(*parts, strict=True)]

    @property
    def _positives(self) -> Ints:
        return np.array([label.class_rows[1] for label in self.calibrations])

    def _columns(self) -> Frame:
        return {"label": frame_column(self.label_names), "rows": self._positives}

    def to_dict(self) -> dict[str, Any]:
        first = self.calibrations[0]
        described = {
            "labels": self.label_names,
            "rows": self.rows,
            "label_rows": dict(zip(self.label_names, self._positives, strict=True)),
            "nonconformity": type(first.nonconformity).__name__,
            "by_class": first.by_class,
            "strata": self.stratum_names,
        }
        return dict(plain(described))

    def _blocks(self) -> list[Block]:
        rows = [(str(k), f"{n:,}") for k, n in zip(self.label_names, self._positives, strict=True)]
        opening = f"Calibrated {amount(len(rows), 'label')} on {amount(self.rows)}."
        return [opening, Table("", ("label", "rows with it"), rows)]


def two_class_probabilities(matrix: Array) -> Iterator[Array]:
    """For each label in turn, the rows' probabilities of no and of yes."""
    return (np.column_stack([1 - yes, yes]) for yes in np.ascontiguousarray(matrix.T))


def calibrate_multilabel(
    proba: ArrayLike,
    y: ArrayLike | Iterable[Collection[Label]],
    *,
    labels: ArrayLike | None = None,
    nonconformity: str | Score | Callable[[Array], Array] = "gap",
    by_class: ByClass = "auto",
    strata: ColumnLike | None = None,
    alpha: float = 0.1,
) -> MultilabelCalibration:
    """Calibrate on each label's probability, for rows that the model was not trained on.

    Parameters
    ----------
    proba : array or table of shape (rows, labels)
        The probabilities, which need not sum to 1. A table's columns name the labels. The list of
        arrays that scikit-learn's multi-output models return will do too.
    y : array of shape (rows, labels), or a list of labels for each row
        The true labels. An array holds 0 and 1.
    labels : sequence, optional
        The label of each column of an array.
    nonconformity : str or Score, default "gap"
        The score for each label's yes and no. The default never rules out the likelier answer.
    by_class : bool or "auto", default "auto"
        Gives the rows with a label and those without it each their own coverage. "auto" promises
        less where there are few of them at `alpha`.
    strata : array of shape (rows,), optional
        Categories that each get their own promises.
    alpha : float, default 0.1
        Used only by "auto". The level of answers and sets is chosen when predicting.

    Returns
    -------
    MultilabelCalibration

    Examples
    --------
    >>> proba, y = [[0.9, 0.2], [0.8, 0.7]], [["a"], ["a", "b"]]
    >>> cal = calibrate_multilabel(proba, y, labels=["a", "b"], by_class=False)
    >>> cal.predict_set([[0.75, 0.1]], alpha=0.4)[0]
    ('a',)
    """
    names = label_names(proba, labels)
    matrix, truth = label_probabilities(proba, names), true_labels(y, names)
    require_same_length(len(matrix), "proba", y=truth)
    require(len(matrix), "proba has no rows. Give labelled rows that the model never saw.")
    require_label_order(matrix, truth, names)
    check_choice(by_class, "by_class", (False, True, "auto"))
    plan, score = CalibrationSettings(by_class, alpha=alpha, seed=0), as_score(nonconformity)
    calibration = MultilabelCalibration(
        names,
        tuple(
            build_calibration(both, answers.astype(np.int64), (NO, YES), score, plan, strata=strata)
            for answers, both in zip(truth.T, two_class_probabilities(matrix), strict=True)
        ),
    )
    promises = (label._promise(alpha) for label in calibration.calibrations)
    if by_class == "auto" and any(promise.has_rare_class for promise in promises):
        warn(calibration._exceptions(alpha))
    return calibration
