"""Classes: the answer is the most probable label, and its probability is the confidence."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sureset._base.errors import require
from sureset._base.frames import Frame
from sureset._base.inputs import Array, Bools, Floats, Ints
from sureset._base.labels import Label
from sureset._base.parallel import kernel, over_rows
from sureset._base.probabilities import checked, class_columns, contiguous, explain, round_and_check
from sureset.certification.proposals import Proposals, Proposer
from sureset.conformal.calibration import Calibration, row_blocks
from sureset.conformal.regions import Regions, RowContext
from sureset.conformal.sets import PredictionSets
from sureset.evaluation.outcomes import read_outcomes
from sureset.scores.base import CompiledScore
from sureset.scores.losses import Hinge
from sureset.scores.runner import sets_within

_CELLS_PER_TILE = 8192
_NEAR_ONE = 2.0**-14
_MOST_DIGITS = 15


@dataclass(frozen=True, eq=False)
class ClassProposer(Proposer):
    """A confidence is minus the top label's doubt: 1 less its probability.

    Close to 1 that loses its digits, while the other probabilities keep theirs, so there the doubt
    is their sum. Rows are thus in the order of their log odds, however sure the model is.
    """

    calibration: Calibration
    by_odds: bool = True
    """False for a rule of format version 1, whose thresholds are on the float32 probability."""
    tie_advice: ClassVar[str] = (
        "If the probabilities were rounded or kept in half precision, give the model's logits, "
        "with logits=True (--logits)."
    )

    def __post_init__(self) -> None:
        require(
            self.calibration.nonconformity is not None,
            "This needs probabilities, but the calibration was made from ready-made scores. "
            "Use sureset.calibrate.",
        )

    @property
    def answers(self) -> tuple[Label, ...]:
        return self.calibration.class_names

    def keys(self, output: object, row_ids: object) -> Array | None:
        calibration = self.calibration
        if (
            not calibration.smooth
            or calibration._reads_features
            or isinstance(output, PredictionSets)
        ):
            return None
        from sureset.data.labels import id_columns, row_keys

        matrix = class_columns(output, self.answers)
        return row_keys(id_columns(row_ids), len(matrix), lambda: matrix)

    def propose(self, output: object) -> Proposals:
        if isinstance(output, PredictionSets):
            require(output.promise.class_names == self.answers, "These sets have other classes.")
            return self._top(output.preference)
        if self.calibration.logits:
            return self._top(self.calibration._read(output))
        return self._top(class_columns(output, self.answers))

    def calibration_rows(self) -> tuple[Proposals, Ints]:
        calibration = self.calibration
        proba, strata, labels = (
            np.asarray(calibration.proba),
            calibration.strata,
            calibration.labels,
        )
        if calibration.unknown_proba is not None and calibration.unknown_strata is not None:
            proba = np.vstack([proba, calibration.unknown_proba])
            strata = np.append(strata, calibration.unknown_strata)
            labels = np.append(labels, np.full(len(calibration.unknown_proba), -1))
        return replace(self._top(proba), strata=strata), labels

    def truth(self, y: Any, centre: Floats | None) -> Ints:
        return read_outcomes(y, self.answers)

    def outside_set(
        self, proposals: Proposals, alpha: float, sets: Regions | None = None
    ) -> Bools | None:
        score = self.calibration.nonconformity
        # With one threshold for all labels, these scores put the top label in any set that has one.
        if isinstance(score, CompiledScore) and not self.calibration.by_class:
            return None
        mask = sets.mask if isinstance(sets, PredictionSets) else self._mask(proposals, alpha)
        return None if mask is None else _left_out(mask.view(np.uint8), proposals.answers)

    def widened(self, regions: Regions, proposals: Proposals, accepted: Bools) -> Regions:
        assert isinstance(regions, PredictionSets)
        rows = np.flatnonzero(_left_out(regions.mask.view(np.uint8), proposals.answers) & accepted)
        if not len(rows):
            return regions
        mask = regions.mask.copy()
        mask[rows, proposals.answers[rows]] = True
        return replace(regions, mask=mask)

    @property
    def even_odds(self) -> float:
        return 0.5 - self.by_odds if len(self.answers) > 2 else -math.inf

    def surely_in_set(self, alpha: float) -> Floats | float:
        if type(self.calibration.nonconformity) is not Hinge:
            return math.inf
        # The top label's hinge score is its doubt, but for rounding.
        limits = self.calibration._promise(alpha).limits.min(axis=0)
        return np.asarray(2 * _NEAR_ONE + (not self.by_odds) - limits)

    def regions(self, proposals: Proposals, alpha: float) -> PredictionSets | None:
        if (mask := self._mask(proposals, alpha)) is None:
            return None
        promise = self.calibration._promise(alpha)
        return PredictionSets(mask, promise, checked(proposals.output), proposals.strata)

    def special_regions(self, output: Any, alpha: float, context: RowContext) -> Regions | None:
        calibration = self.calibration
        is_drawn = calibration.smooth and context.ids is not None
        is_measured = calibration._reads_features and context.features is not None
        if isinstance(output, PredictionSets) or not (is_drawn or is_measured):
            return None
        return calibration._regions(output, alpha, context)

    def columns(self, regions: Regions, review: Bools | None) -> Frame:
        assert isinstance(regions, PredictionSets)
        return regions._columns(review)

    def rounded(self, shown: Floats) -> Floats:
        return np.where(shown < 0.9999, shown.round(6), shown.round(15))  # the input is float32

    def shown(self, confidence: Array) -> Floats:
        return np.asarray(confidence + self.by_odds)

    def spelled(self, confidence: float) -> str:
        """With enough digits to show how far from 1 it is, and rounded up."""
        doubt = -confidence if self.by_odds else 1 - confidence
        digits = max(3, 1 - math.floor(math.log10(doubt))) if doubt > 0 else 0
        if digits > _MOST_DIGITS:
            return f"1 - {doubt:.1e}"
        return f"{1 - math.floor(doubt * 10**digits) / 10**digits:.{digits}f}"

    def _top(self, matrix: Array) -> Proposals:
        top, confidence = np.empty(len(matrix), np.int64), np.empty(len(matrix))

        def work(start: int, stop: int) -> bool:
            share = contiguous(matrix[start:stop])
            return _find_top(share, self.by_odds, top[start:stop], confidence[start:stop])

        if not all(over_rows(work, *matrix.shape)):
            raise explain(matrix)
        return Proposals.of(top, confidence, matrix)

    def _mask(self, proposals: Proposals, alpha: float) -> Bools | None:
        """The plain sets, unless they need features."""
        calibration, matrix = self.calibration, proposals.output
        score, limits = calibration.nonconformity, calibration._promise(alpha).limits
        assert score is not None
        if score.reads_features:
            if matrix is not calibration.proba:
                return None
            return np.asarray(calibration.all_scores) <= limits[proposals.strata]
        if isinstance(score, CompiledScore):
            strata = proposals.strata if calibration.stratum_names else None
            return sets_within(matrix, score.formula, score.parameters, limits, strata)[0]
        mask = np.empty(matrix.shape, np.bool_)
        for rows in row_blocks(*matrix.shape):
            scores = score.compute(checked(matrix[rows]), None, None)
            mask[rows] = scores <= limits[proposals.strata[rows]]
        return mask


@kernel
def _find_top(matrix: Array, by_odds: bool, top: Ints, confidence: Floats) -> bool:
    rows, classes = matrix.shape
    step = max(1, _CELLS_PER_TILE // classes)
    room = np.empty((min(step, rows), classes), np.float32)
    for first in range(0, rows, step):
        tile = room[: min(step, rows - first)]
        if not round_and_check(matrix[first : first + step], tile):
            return False
        # Floats from zero up order as their bits do, and whole numbers compare without a branch.
        for row in range(len(tile)):
            best = 0
            for column in range(classes):
                bits = np.float32(tile[row, column]).view(np.uint32)
                best = max(best, (np.int64(bits) << 32) + (classes - column))
            at = classes - (best & 0xFFFFFFFF)
            most = np.float64(tile[row, at])
            top[first + row], confidence[first + row] = at, most - by_odds
            if by_odds and most > 1 - _NEAR_ONE:
                tile[row, at], doubt = 0, 0.0
                for column in range(classes):
                    doubt += tile[row, column]
                confidence[first + row] = -min(doubt, _NEAR_ONE)
    return True


@kernel
def _left_out(mask: Array, top: Ints) -> Bools:
    is_outside = np.empty(len(top), np.bool_)
    for row in range(len(top)):
        is_outside[row] = False
        if not mask[row, top[row]]:
            for column in range(mask.shape[1]):
                is_outside[row] |= mask[row, column] > 0
    return is_outside
