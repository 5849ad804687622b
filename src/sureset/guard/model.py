"""The guard: which rows go to review, and whether a batch is still like the training data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sureset._base.errors import require
from sureset._base.inputs import (
    Bools,
    Floats,
    Ints,
    TableLike,
    require_array,
    require_within,
)
from sureset._base.parallel import over_rows
from sureset.data.schema.categories import UNSEEN
from sureset.data.schema.column import CATEGORY
from sureset.data.schema.schema import LARGEST_VALUE, Schema
from sureset.guard.counts import (
    ANY,
    CUTS,
    ELIGIBLE,
    FAULTS,
    SHAPE,
    GuardCounts,
    count_rows,
    far_limits,
    place_cuts,
)
from sureset.guard.excess import StrangeRows
from sureset.guard.findings import FEWEST_ROWS, ColumnComparison, ColumnCounts, DriftReport
from sureset.guard.gate import STRANGE, Gate, GateRows
from sureset.guard.views import FEW_CATEGORIES, meaning_view

# Reliance is measured with noise, and in a wide table not at all for most columns. So every column
# counts for a little, and many that break together always stop a batch.
_SLIGHT_RELIANCE, _LEAST_RELIANCE = 0.02, 0.005


@dataclass(frozen=True, eq=False)
class Inspection:
    """What the guard saw in some rows.

    Attributes
    ----------
    reason_codes : ndarray of int32
        Each row's index into `Guard.reasons`, or -1 if it has no fault.
    tally : Tally
        The rows' counts, which add across the chunks of a batch.
    cells, by_grade : ndarray of int or None
        Once the gate has seen the rows: each one's top class and grades, and their counts.
    """

    reason_codes: NDArray[np.int32]
    tally: GuardCounts
    cells: Ints | None = None
    by_grade: Ints | None = None

    @cached_property
    def eligible(self) -> Bools:
        """Whether each row is free of faults."""
        return np.equal(self.reason_codes, ELIGIBLE)

    @property
    def has_faults(self) -> bool:
        return bool(np.count_nonzero(self.eligible) < len(self.reason_codes))


@dataclass(frozen=True, eq=False)
class Guard:
    """A summary of the training columns, against which new rows are checked without labels.

    Attributes
    ----------
    schema : Schema
        How the columns are read.
    cuts : ndarray of float32
        For each column, landmarks such as its range and quantiles.
    training : Tally
        The training rows' counts against the cuts.
    rare_categories : ndarray of int64
        For each column, the training rows whose category would be unseen without them.
    reliance : ndarray of float or None
        Each column's share in what the model relies on, where that is known.
    gate : Gate or None
        What finds the rows that are strange as a whole. A fit adds it.
    rows_per_group : float
        The size of a typical training row's group. Its rows move together, and count as one.

    Examples
    --------
    >>> guard = Guard.learn([[1.0, "red"], [2.0, "blue"]])
    >>> batch = [[None, "red"], [3.0, "blue"], [999.0, "blue"], [1.0, "pink"]]
    >>> [guard.reasons[code] for code in guard.inspect(batch).reason_codes if code >= 0]
    ['blank in x0', "value far outside training's range in x0", 'unseen category in x1']
    """

    schema: Schema
    cuts: NDArray[np.float32]
    training: GuardCounts
    rare_categories: Ints
    reliance: Floats | None = None
    gate: Gate | None = None
    rows_per_group: float = 1.0

    def __post_init__(self) -> None:
        columns = len(self.schema.columns)
        require_array(self.cuts, "cuts", np.float32, (columns, CUTS))
        require_array(self.rare_categories, "rare_categories", np.int64, (columns,))
        self._require_own(self.training)
        known = self.training.above[:, SHAPE.start]
        require_within(self.rare_categories, "rare_categories", 0, self.training.rows)
        require_within(known - self.rare_categories, "rare_categories", 0, self.training.rows)
        require(1 <= self.rows_per_group < np.inf, "rows_per_group must be at least 1.")
        if self.reliance is not None:
            require_array(self.reliance, "reliance", np.float64, (columns,))
        if self.gate:
            require_within(self.gate.view.sources, "sources", 0, columns - 1)

    @classmethod
    def learn(cls, X: TableLike) -> "Guard":
        """Summarise the training rows.

        Parameters
        ----------
        X : table or 2-D array
            Rows that will calibrate or certify must not be among these.

        Returns
        -------
        Guard
        """
        rows = Schema.settle(X, keeps_text=True)
        schema = Schema.learn(rows)
        values = schema.read(rows)
        pairs = list(zip(schema.columns, values.T, strict=True))
        cuts = np.array([place_cuts(column, cells) for column, cells in pairs])
        rare = [_barely_known(cells) if column.kind == CATEGORY else 0 for column, cells in pairs]
        no_limits = np.tile([-np.inf, np.inf], (len(pairs), 1))
        training = _inspect(values, cuts, np.zeros((len(pairs), 2), np.bool_), no_limits).tally
        return cls(schema, cuts, training, np.array(rare, np.int64))

    @cached_property
    def reasons(self) -> tuple[str, ...]:
        """Why a row goes to review."""
        faults = tuple(f"{fault} in {name}" for name in self.schema.names for fault in FAULTS)
        return (*faults, STRANGE) if self.gate else faults

    def inspect(self, X: TableLike) -> Inspection:
        """Flag each row that is unlike every training row, and count the batch.

        Parameters
        ----------
        X : table or 2-D array
            A batch, or one chunk of it. A row's verdict does not depend on the other rows.

        Returns
        -------
        Inspection
        """
        return _inspect(self.schema.read(X), self.cuts, self._is_fault, self._limits)

    def _gated(self, inspection: Inspection, X: TableLike, output: object) -> Inspection:
        """With each row's grade, which may need the model's output, and the strangest flagged."""
        if self.gate is None:
            return inspection
        cells, is_far = self.gate.cells(self._for_gate(X, output))
        codes, eligible = inspection.reason_codes, inspection.eligible
        if np.count_nonzero(is_far):
            codes = codes.copy()
            codes[is_far & eligible] = len(self.reasons) - 1
        # A row with a fault of its own is no sign that others are amiss.
        return Inspection(codes, inspection.tally, cells, self.gate.counts(cells, eligible))

    def _calibrated(self, X: TableLike, output: object) -> tuple["Guard", Bools]:
        """The guard that compares batches with these calibration rows, and the eligible ones."""
        eligible = self.inspect(X).eligible
        if self.gate is None:
            return self, eligible
        gate, is_far = self.gate.calibrated(self._for_gate(X, output), eligible)
        return replace(self, gate=gate), eligible & ~is_far

    def _for_gate(self, X: TableLike, output: object) -> GateRows:
        assert self.gate is not None
        proba = np.asarray(output) if self.gate.classes > 1 else None
        if proba is not None and proba.ndim > 2:  # from each fold's model
            proba = proba.mean(axis=0)
        return GateRows(self.schema.read(X), meaning_view(self.gate.encoder, self.schema, X), proba)

    def judge(self, tally: GuardCounts) -> DriftReport:
        """Judge a whole batch.

        Parameters
        ----------
        tally : Tally
            The sum of its chunks' tallies.

        Returns
        -------
        DriftReport
        """
        self._require_own(tally)
        if tally.rows < FEWEST_ROWS:
            return DriftReport(tally.rows)
        broken, drifted, relied_on = [], [], 0.0
        for at, comparison in enumerate(self._comparisons(tally)):
            if finding := comparison.breakage():
                broken.append(finding)
                relied_on += self._relied_on[at]
            elif finding := comparison.drift():
                drifted.append(finding)
        if relied_on < _SLIGHT_RELIANCE:
            broken, drifted = [], broken + drifted
        return DriftReport(tally.rows, tuple(broken), tuple(drifted))

    def _strange(self, by_grade: Ints | None) -> StrangeRows | None:
        """What to hold back of a batch with these counts, if it has too many strange rows."""
        if self.gate is None or by_grade is None:
            return None
        # A group gives calibration one row, but its copies in a batch make that row weigh more.
        known, rows = self.gate.calibration, self.gate.calibration[0].sum()
        weight = 1 + (self.rows_per_group - 1) * rows / (rows + self.training.rows)
        return StrangeRows.among(by_grade, known / weight, self.rows_per_group)

    def _may_be_broken(self, tally: GuardCounts) -> bool:
        """False where `judge` would find nothing broken, for a fraction of its work."""
        return tally.rows >= FEWEST_ROWS and any(one.breakage() for one in self._comparisons(tally))

    def _comparisons(self, tally: GuardCounts) -> Iterator[ColumnComparison]:
        for at, column in enumerate(self.schema.columns):
            rare = int(self.rare_categories[at])
            before = ColumnCounts(self.training.rows, self.training.above[at].tolist(), rare)
            now = ColumnCounts(tally.rows, tally.above[at].tolist())
            yield ColumnComparison(
                column, self.cuts[at], before, now, len(self.cuts), self.rows_per_group
            )

    def _require_own(self, tally: GuardCounts) -> None:
        require(tally.above.shape == self.cuts.shape, "These counts come from another model.")

    @cached_property
    def _relied_on(self) -> Floats:
        if self.reliance is None:
            return np.ones(len(self.cuts))
        return np.maximum(self.reliance, _LEAST_RELIANCE)

    @cached_property
    def _is_fault(self) -> Bools:
        """For each column, whether a blank is a fault, and whether an unseen category is.

        Neither is where training rows had it too, since the calibration rows then speak for it.
        Nor is a new code, such as a booking's, in a column that the model hardly uses.
        """
        above = self.training.above
        has_categories = np.array([column.kind == CATEGORY for column in self.schema.columns])
        all_known = has_categories & (above[:, SHAPE.start] == above[:, ANY])
        are_codes = [len(column.categories) > FEW_CATEGORIES for column in self.schema.columns]
        all_known &= ~(np.array(are_codes) & (self._relied_on < _SLIGHT_RELIANCE))
        return np.column_stack([above[:, ANY] == self.training.rows, all_known])

    @cached_property
    def _limits(self) -> Floats:
        return np.array(list(map(far_limits, self.schema.columns, self.cuts)))


def _inspect(
    values: Floats, cuts: NDArray[np.float32], is_fault: Bools, limits: Floats
) -> Inspection:
    codes = np.full(len(values), ELIGIBLE, np.int32)

    def count(start: int, stop: int) -> Ints:
        above = np.zeros(cuts.shape, np.int64)
        rows, faults = values[start:stop], codes[start:stop]
        count_rows(rows, cuts, is_fault, limits, LARGEST_VALUE, UNSEEN, above, faults)
        return above

    first, *others = over_rows(count, len(values), len(cuts))
    return Inspection(codes, GuardCounts(len(values), sum(others, first)))


def _barely_known(codes: Floats) -> int:
    """The rows whose category would be unseen without them. Values seen once may not be kept."""
    fewest = 2 if (codes == UNSEEN).any() else 1
    return fewest * int(np.count_nonzero(np.bincount(codes[codes >= 0].astype(np.intp)) == fewest))
