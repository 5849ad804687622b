"""The guard: which rows go to review, and whether a batch is still like the training data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sureset.errors import require
from sureset.features.schema import LARGEST_VALUE, FeatureSet
from sureset.guard.report import FEWEST_ROWS, DriftReport
from sureset.guard.rules import Comparison, Counts
from sureset.guard.tally import ANY, CUTS, ELIGIBLE, SHAPE, Tally, count_rows, place_cuts
from sureset.inputs.arrays import Bools, Floats, Ints, require_array, require_within
from sureset.inputs.columns import as_columns
from sureset.parallel import over_rows


@dataclass(frozen=True, eq=False)
class Inspection:
    """Each row's index into `Guard.reasons` (-1 if it has no fault), and the batch's counts."""

    reason_codes: NDArray[np.int32]
    tally: Tally

    @property
    def eligible(self) -> Bools:
        return np.equal(self.reason_codes, ELIGIBLE)


@dataclass(frozen=True, eq=False)
class Guard:
    """A summary of the training columns: their `cuts`, and the training rows' tally against them.

    `rare_categories` counts, for each column, the known categories that only one row held.

    >>> guard = Guard.learn([[1.0, "red"], [2.0, "blue"]])
    >>> codes = guard.inspect([[None, "red"], [9.0, "blue"], [1.0, "pink"]]).reason_codes
    >>> [guard.reasons[code] for code in codes if code >= 0]
    ['blank in x0', 'unseen category in x1']
    """

    schema: FeatureSet
    cuts: NDArray[np.float32]
    training: Tally
    rare_categories: Ints

    def __post_init__(self) -> None:
        require(
            isinstance(self.schema, FeatureSet) and isinstance(self.training, Tally),
            "A part of the guard is missing.",
        )
        columns = len(self.schema.features)
        require_array(self.cuts, "cuts", np.float32, (columns, CUTS))
        require_array(self.rare_categories, "rare_categories", np.int64, (columns,))
        self._require_own(self.training)
        known = self.training.above[:, SHAPE.start]
        require_within(self.rare_categories, "rare_categories", 0, self.training.rows)
        require_within(known - self.rare_categories, "rare_categories", 0, self.training.rows)

    @classmethod
    def learn(cls, X: Any) -> "Guard":
        """Summarise the training rows. Rows that will calibrate or certify must not be here."""
        columns = as_columns(X)
        schema = FeatureSet.learn(columns)
        values = _read(schema, columns)
        pairs = list(zip(schema.features, values.T, strict=True))
        cuts = np.array([place_cuts(feature, cells) for feature, cells in pairs])
        rare = [_seen_once(cells) if feature.kind == "text" else 0 for feature, cells in pairs]
        no_faults = np.zeros(len(pairs), np.bool_)
        training = _inspect(values, cuts, no_faults, no_faults).tally
        return cls(schema, cuts, training, np.array(rare, np.int64))

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        """Why a row goes to review."""
        faults = ("blank", "unseen category")
        return tuple(f"{fault} in {name}" for name in self.schema.names for fault in faults)

    def inspect(self, X: Any) -> Inspection:
        """Flag the rows with an unseen category or an unheard-of blank, and count the batch."""
        return _inspect(
            _read(self.schema, X), self.cuts, self._unseen_is_fault, self._blank_is_fault
        )

    def judge(self, tally: Tally) -> DriftReport:
        """Judge a whole batch from the sum of its chunks' tallies."""
        self._require_own(tally)
        if tally.rows < FEWEST_ROWS:
            return DriftReport(tally.rows)
        broken, drifted = [], []
        for at, feature in enumerate(self.schema.features):
            rare = int(self.rare_categories[at])
            before = Counts(self.training.rows, self.training.above[at].tolist(), rare)
            now = Counts(tally.rows, tally.above[at].tolist())
            comparison = Comparison(feature, self.cuts[at], before, now, len(self.cuts))
            if finding := comparison.breakage():
                broken.append(finding)
            elif finding := comparison.drift():
                drifted.append(finding)
        return DriftReport(tally.rows, tuple(broken), tuple(drifted))

    def _require_own(self, tally: Tally) -> None:
        require(tally.above.shape == self.cuts.shape, "These counts come from another model.")

    @cached_property
    def _unseen_is_fault(self) -> Bools:
        """Not in free text or ids, where even training rows fall outside the known categories."""
        above = self.training.above
        is_text = np.array([feature.kind == "text" for feature in self.schema.features])
        return np.where(is_text, above[:, SHAPE.start] == above[:, ANY], False)

    @cached_property
    def _blank_is_fault(self) -> Bools:
        return np.equal(self.training.above[:, ANY], self.training.rows)


def _read(schema: FeatureSet, X: Any) -> Floats:
    """Infinity counts as a very large number, since a user's own model may well accept it."""
    return np.clip(schema.read(X), -LARGEST_VALUE, LARGEST_VALUE)


def _inspect(
    values: Floats,
    cuts: NDArray[np.float32],
    unseen_is_fault: Bools,
    blank_is_fault: Bools,
) -> Inspection:
    codes = np.full(len(values), ELIGIBLE, np.int32)

    def count(start: int, stop: int) -> Ints:
        above = np.zeros(cuts.shape, np.int64)
        rows = slice(start, stop)
        count_rows(values[rows], cuts, unseen_is_fault, blank_is_fault, above, codes[rows])
        return above

    first, *others = over_rows(count, len(values), len(cuts))
    return Inspection(codes, Tally(len(values), sum(others, first)))


def _seen_once(codes: Floats) -> int:
    return int(np.count_nonzero(np.bincount(codes[codes >= 0].astype(np.intp)) == 1))
