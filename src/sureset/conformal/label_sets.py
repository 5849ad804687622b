"""What a multi-label calibration gives for new rows: an answer to each label, or a set."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from sureset._base.display import Block, Table, amount, level, number, percent
from sureset._base.errors import require
from sureset._base.frames import Choices, Frame
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import Label, label_array
from sureset._base.rates import Sample, ratios
from sureset.conformal.ranks import rows_needed
from sureset.conformal.regions import RowIndex, RowResult
from sureset.conformal.sets import PredictionSets, SetResult

NO, YES, REVIEW = ANSWERS = ("no", "yes", "review")
CONTROLS = {
    "missed_share": "a set misses at most {miss} of its row's true labels on average",
    "all_labels": "a set holds all of its row's true labels with probability at least {hold}",
}
_Part = TypeVar("_Part")
_Counts = TypeVar("_Counts")


class LabelDecisions(Protocol):
    """What a certified rule decided about one label."""

    @property
    def accepted(self) -> Bools: ...

    @property
    def passed(self) -> Bools: ...

    @property
    def top_columns(self) -> Ints: ...

    @property
    def confidence(self) -> Floats: ...

    @property
    def centre(self) -> Floats | None: ...

    @property
    def for_audit(self) -> Bools: ...

    @property
    def _draws(self) -> Floats | None: ...

    def sent_to_review(self, codes: Ints, reasons: Sequence[str], /) -> Self: ...


def queue_of(accepted: Bools, decisions: LabelDecisions) -> Ints:
    """The rows for people. Audits go by their draws, so those that are done are a random sample."""
    audits, draws = np.flatnonzero(decisions.for_audit), decisions._draws
    audits = audits if draws is None else audits[np.argsort(draws[audits], kind="stable")]
    return np.append(audits, np.flatnonzero(~accepted & ~decisions.for_audit))


LabelPart = PredictionSets | LabelDecisions


@dataclass(frozen=True, repr=False, eq=False)
class LabelAnswers(RowResult):
    """Yes, no or review for every row and label. `to_frame()` has the input's index.

    Attributes
    ----------
    labels : ndarray
        The label of each column.
    yes, no, review : ndarray of bool, of shape (rows, labels)
        Which answer each row gets for each label. Exactly one of the three is true.
    for_audit, queue, because : ndarray
        From a certified rule, as in `Decisions`.

    Examples
    --------
    >>> import sureset
    >>> proba, y = [[0.9, 0.2], [0.1, 0.8]] * 60, [["News"], ["Sport"]] * 60
    >>> cal = sureset.calibrate_multilabel(proba, y, labels=["News", "Sport"])
    >>> answers = cal.predict([[0.9, 0.2]])
    >>> answers.yes.tolist(), answers.no.tolist()
    ([[True, False]], [[False, True]])
    """

    label_names: tuple[Label, ...]
    codes: Array
    """Places in ("no", "yes", "review")."""
    parts: tuple[LabelPart, ...]
    """Each label's own two-class sets or decisions."""
    index: RowIndex = None
    because: Array | None = None

    _by_row = ("codes", "because")

    @property
    def labels(self) -> Array:
        return label_array(self.label_names)

    @property
    def no(self) -> Bools:
        return np.asarray(self.codes == 0)

    @property
    def yes(self) -> Bools:
        return np.asarray(self.codes == 1)

    @property
    def review(self) -> Bools:
        return np.asarray(self.codes == 2)

    @property
    def passed(self) -> Bools:
        """The rows of which a rule decides every label, including those then drawn for audit."""
        return np.asarray(np.all([part.passed for part in self._decisions], axis=0))

    @property
    def for_audit(self) -> Bools:
        return self._decisions[0].for_audit

    @property
    def queue(self) -> Ints:
        return queue_of(np.asarray(~self.review.any(axis=1)), self._decisions[0])

    @classmethod
    def of(cls, names: tuple[Label, ...], parts: Iterable[LabelPart]) -> Self:
        parts = tuple(parts)
        codes = [
            part.lone_columns % 3
            if isinstance(part, PredictionSets)
            else np.where(part.accepted, part.top_columns, 2)
            for part in parts
        ]
        return cls(names, np.array(codes, np.int8).T, parts)

    def _parts_of(self, kind: type[_Part]) -> tuple[_Part, ...]:
        """The parts, for a caller who knows which kind they are."""
        parts = tuple(part for part in self.parts if isinstance(part, kind))
        assert len(parts) == len(self.parts)
        return parts

    @property
    def _decisions(self) -> list[LabelDecisions]:
        parts = [part for part in self.parts if not isinstance(part, PredictionSets)]
        require(parts, "These answers come from no certified rule. Pass what decide returned.")
        return parts

    def _with_parts(self, parts: Iterable[LabelPart]) -> Self:
        return replace(self.of(self.label_names, parts), index=self.index, because=self.because)

    def _counted(
        self, count: Callable[..., _Counts], truth: Bools, *sample: Sample | None
    ) -> list[_Counts]:
        """What `count` makes of each label's sets or decisions and its true answers."""
        pairs = zip(self.parts, truth.T[: len(self.parts)], strict=True)
        return [count(part, y.astype(np.int64), *sample) for part, y in pairs]

    def _columns(self) -> dict[Any, Choices]:
        """Named by the labels themselves, which need not be text."""
        pairs = zip(self.label_names, self.codes.T, strict=True)
        columns = {name: Choices(codes, ANSWERS) for name, codes in pairs}
        if self.because is not None:
            columns.setdefault("because", Choices.of(self.because))
        return columns

    def to_dict(self) -> dict[Any, Any]:
        return {name: answers.to_numpy().tolist() for name, answers in self._columns().items()}

    def _blocks(self) -> list[Block]:
        shares = (mask.sum(axis=0) / max(len(self), 1) for mask in (self.yes, self.no, self.review))
        rows = [
            (str(name), *map(percent, cells))
            for name, *cells in zip(self.label_names, *shares, strict=True)
        ]
        return [Table(f"Answers for {amount(len(self))}", ("label", YES, NO, REVIEW), rows)]


@dataclass(frozen=True, eq=False)
class LabelSetPromise:
    """Travels with label sets, so that they can be judged without their calibration."""

    alpha: float
    control: str
    stratum_names: tuple[Label, ...]
    stratum_rows: Ints
    """The rows that set each threshold, with a last entry of 0 for an unseen stratum."""
    counts_empty_rows: bool

    @property
    def shortage(self) -> str:
        fewest, needed = self.stratum_rows[:-1].min(), rows_needed(self.alpha)
        if fewest >= needed:
            return ""
        where = " of some stratum" if self.stratum_names else ""
        return (
            f"Every label is in every set{where}: {fewest:,} calibration rows have a label, and "
            f"{needed:,} are needed at alpha {self.alpha:g}."
        )

    def __str__(self) -> str:
        promised = CONTROLS[self.control].format(miss=level(self.alpha), hold=level(1 - self.alpha))
        if self.counts_empty_rows:
            return (
                f"Over all rows, {promised}. Rows with no label count as missing none; calibrate "
                "again for a promise about the rows that have labels."
            )
        where = ", in each stratum" if self.stratum_names else ""
        return f"For rows that have labels, {promised}{where}."


@dataclass(frozen=True, repr=False, eq=False)
class LabelSets(SetResult):
    """One set of labels for each row. `sets[i]` is a tuple, most probable first.

    Attributes
    ----------
    labels : ndarray
        The label of each column.
    mask : ndarray of bool, of shape (rows, labels)
        Which labels each set holds.
    sizes : ndarray of int
        The number of labels in each set.
    alpha, control : float and str
        What the sets promise, as given to `predict_set`.

    Examples
    --------
    >>> import sureset
    >>> proba, y = [[0.9, 0.2], [0.1, 0.8]] * 60, [["News"], ["Sport"]] * 60
    >>> cal = sureset.calibrate_multilabel(proba, y, labels=["News", "Sport"])
    >>> cal.predict_set([[0.85, 0.95]])[0]
    ('Sport', 'News')
    """

    label_names: tuple[Label, ...]
    mask: Bools
    preference: Array
    """The labels' probabilities."""
    promise: LabelSetPromise
    strata: Ints
    index: RowIndex = None

    _by_row = ("mask", "preference", "strata")

    @property
    def _names(self) -> tuple[Label, ...]:
        return self.label_names

    @property
    def alpha(self) -> float:
        return self.promise.alpha

    @property
    def control(self) -> str:
        return self.promise.control

    @property
    def labels(self) -> Array:
        return label_array(self.label_names)

    def _held_shares(self, truth: Bools) -> Floats:
        """The share of each row's true labels that its set holds. NaN if it has none."""
        held = truth[:, : self.mask.shape[1]] & self.mask  # any further labels are new ones
        return np.asarray(ratios(held.sum(axis=1), truth.sum(axis=1)))

    def _covered(self, truth: Bools) -> Floats:
        shares = self._held_shares(truth)
        return np.floor(shares) if self.control == "all_labels" else shares

    def _columns(self) -> Frame:
        return {"set": self._lists(), "size": self.sizes}

    def to_dict(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "control": self.control,
            "set": [list(labels) for labels in self],
            "size": self.sizes.tolist(),
        }

    def _blocks(self) -> list[Block]:
        mean = number(self.sizes.sum() / max(len(self), 1))
        return [f"{len(self):,} sets, of mean size {mean}. {self.promise}"]
