"""Prediction sets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Block, amount, level, number
from sureset._base.frames import Choices, Frame, Lists
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.parallel import kernel
from sureset.conformal.promise import SetPromise
from sureset.conformal.regions import RowIndex, RowResult, RowSelection

_SHORTLISTED = 3


class SetResult(RowResult):
    """A set for each row, of classes or of labels. A set lists its most probable first."""

    mask: Bools
    preference: Array

    @property
    def _names(self) -> tuple[Label, ...]:
        raise NotImplementedError

    @property
    def sizes(self) -> Ints:
        return np.asarray(self.mask.sum(axis=1))

    def _lists(self) -> Lists:
        columns, starts = _members(self.mask, self.preference, self.sizes)
        return Lists(Choices(columns, self._names), starts)

    def __iter__(self) -> Iterator[tuple[Label, ...]]:
        return iter(self._lists())

    @overload
    def __getitem__(self, rows: int) -> tuple[Label, ...]: ...
    @overload
    def __getitem__(self, rows: RowSelection) -> Self: ...
    def __getitem__(self, rows: int | RowSelection) -> tuple[Label, ...] | Self:
        if not isinstance(rows, int | np.integer):
            return self._take(rows)
        columns = np.flatnonzero(self.mask[rows])
        order = np.argsort(-self.preference[rows, columns], kind="stable")
        return tuple(self._names[column] for column in columns[order])


@dataclass(frozen=True, repr=False, eq=False)
class PredictionSets(SetResult):
    """One set of labels for each row.

    `sets[i]` is a tuple of labels, most probable first. A slice, a mask or a list of rows gives
    the sets of those rows. `to_frame()` has the columns of `sureset predict` and the input's index.

    Attributes
    ----------
    mask : ndarray of bool, of shape (rows, classes)
        Which labels each set holds.
    classes : ndarray
        The label of each column of `mask`.
    sizes : ndarray of int
        The number of labels in each set.
    top : ndarray
        Each row's most probable label, whether or not it is in the set.
    confidence : ndarray of float
        The probability of that label. It is NaN if the sets come from ready-made scores.
    errors : ndarray of float
        For a set of one label, an estimate of how often that lone label is wrong. Otherwise NaN.
    alpha : float
        A set misses the true label with at most this probability.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate([[0.9, 0.1], [0.2, 0.8]] * 5, ["no", "yes"] * 5)
    >>> sets = cal.predict([[0.95, 0.05], [0.45, 0.55]])
    >>> list(sets), sets.shortlists()
    ([('no',), ()], [None, ('yes', 'no')])
    """

    mask: Bools
    promise: SetPromise
    preference: Array
    """What orders a row's labels: its probabilities, or else its negated scores."""
    strata: Ints | None = None
    index: RowIndex = None
    row_errors: Callable[[], Floats] | None = None
    """Gives `errors` in place of the calibration's own estimate, such as under a new class mix."""

    _by_row = ("mask", "preference", "strata")

    @property
    def _names(self) -> tuple[Label, ...]:
        return self.promise.class_names

    @property
    def classes(self) -> Array:
        return self.promise.classes

    @property
    def alpha(self) -> float:
        return self.promise.alpha

    @property
    def sizes(self) -> Ints:
        return self._summary[0]

    @property
    def lone_columns(self) -> Ints:
        """The column of each row's label where it has exactly one, else -1."""
        return self._summary[1]

    @cached_property
    def top_columns(self) -> Ints:
        return np.asarray(self.preference.argmax(axis=1))

    @property
    def top(self) -> Array:
        """Each row's most probable label, whether or not it is in the set."""
        return self.classes[self.top_columns]

    @property
    def confidence(self) -> Array:
        if not self.promise.has_probabilities:
            return np.full(len(self), np.nan)
        return self.preference[np.arange(len(self)), self.top_columns]

    @cached_property
    def _summary(self) -> tuple[Ints, Ints]:
        return _sizes_and_lone_columns(self.mask.view(np.uint8))

    @property
    def errors(self) -> Floats:
        """An estimate of how often each row's lone label is wrong. NaN for other rows."""
        return self.row_errors() if self.row_errors else self.promise.errors[self.lone_columns]

    def _covered(self, labels: Ints) -> Bools:
        """Whether each set holds the label in that column. No set holds -1."""
        return np.asarray(self.mask[np.arange(len(labels)), labels] & (labels >= 0))

    def shortlists(self, review: ArrayLike | None = None) -> list[tuple[Label, ...] | None]:
        """What a person should consider for each row: its set, and its three likeliest labels.

        A shortlist is never empty, and holds the true label at least as often as the set does.

        Parameters
        ----------
        review : array of bool, optional
            The rows that need one. By default, those whose set doesn't have exactly one label.

        Returns
        -------
        list
            For each row a tuple of labels, most probable first, or None if it needs none.
        """
        needed = self.sizes != 1 if review is None else np.asarray(review, np.bool_)
        return [labels or None for labels in self._shortlist(needed)]

    def _shortlist(self, needed: Bools) -> Lists:
        """The shortlists of some rows. The other rows get a blank."""
        if not needed.any():
            nothing = Choices(np.empty(0, np.int64), self._names)
            return Lists(nothing, np.zeros(len(self) + 1, np.int64), ~needed)
        mask, preference = self.mask[needed], self.preference[needed]
        rows, left = np.arange(len(mask)), preference.copy()
        for _ in range(min(_SHORTLISTED, mask.shape[1])):
            best = left.argmax(axis=1)
            # A label that the model rules out would only pad the list.
            mask[rows, best] |= (left[rows, best] > 0) | (not self.promise.has_probabilities)
            left[rows, best] = -np.inf
        sizes = np.zeros(len(self), np.int64)
        sizes[needed] = mask.sum(axis=1)
        items = Choices(_members(mask, preference, sizes[needed])[0], self._names)
        return Lists(items, _starts(sizes), ~needed)

    def _take(self, rows: RowSelection) -> Self:
        taken = super()._take(rows)
        return replace(taken, row_errors=lambda: self.errors[rows]) if self.row_errors else taken

    def __getstate__(self) -> dict[str, object]:
        """With the errors worked out, and not the model and the rows that they come from."""
        return vars(self) | {"row_errors": self.row_errors and self.errors.copy}

    def _columns(self, review: Bools | None = None) -> Frame:
        """`review` is as for `shortlists`."""
        return {
            "top": Choices(self.top_columns, self._names),
            "set": self._lists(),
            "size": self.sizes,
            "error": self.errors,
            "confidence": self.confidence.astype(float).round(6),
            "shortlist": self._shortlist(self.sizes != 1 if review is None else review),
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "alpha": self.alpha,
            "classes": self.classes.tolist(),
            "top": self.top.tolist(),
            "set": [list(labels) for labels in self],
            "size": self.sizes.tolist(),
        }

    def _blocks(self) -> list[Block]:
        def cells(row: int) -> tuple[str, ...]:
            top, labels = self._names[self.preference[row].argmax()], self[row]
            return str(top), "{" + ", ".join(map(str, labels)) + "}", str(len(labels))

        title = f"{amount(len(self), 'prediction set')} at {level(1 - self.alpha)} coverage"
        if len(self):
            title += f", of mean size {number(float(self.sizes.mean()))}"
        return [self._first_rows(title, ("top", "set", "size"), cells)]


def _members(mask: Bools, preference: Array, sizes: Ints) -> tuple[Ints, Ints]:
    """The columns of all the sets in one array, most probable first, and where each starts."""
    rows, columns = np.divmod(mask.ravel().nonzero()[0], mask.shape[1])
    if len(shared := (sizes[rows] > 1).nonzero()[0]):
        order = np.lexsort((-preference[rows[shared], columns[shared]], rows[shared]))
        columns[shared] = columns[shared[order]]
    return columns, _starts(sizes)


def _starts(sizes: Ints) -> Ints:
    starts = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(out=starts[1:])
    return starts


@kernel
def _sizes_and_lone_columns(mask: Array) -> tuple[Ints, Ints]:
    sizes, lone = np.empty(len(mask), np.int64), np.empty(len(mask), np.int64)
    for row in range(len(mask)):
        size = column_sum = 0
        for column in range(mask.shape[1]):
            size += mask[row, column]
            column_sum += mask[row, column] * column
        sizes[row], lone[row] = size, column_sum if size == 1 else -1
    return sizes, lone
