"""`evaluate`: any task's sets, intervals or answers against the true outcomes."""

from typing import overload

from numpy.typing import ArrayLike

from sureset.conformal.multilabel.results import LabelAnswers, LabelSets
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.sets import PredictionSets
from sureset.errors import require
from sureset.evaluation.intervals import (
    IntervalCounts,
    IntervalEvaluation,
    interval_evaluation_from,
    width_edges,
)
from sureset.evaluation.multilabel import (
    ByLabel,
    LabelSetCounts,
    LabelSetEvaluation,
    answer_evaluations,
)
from sureset.evaluation.sets import (
    Evaluation,
    OutcomeCounts,
    evaluation_from,
    read_outcomes,
    require_sets,
)
from sureset.inputs.arrays import require_same_length
from sureset.inputs.multilabel import true_labels
from sureset.scores.residuals import finite


@overload
def evaluate(sets: PredictionSets, y: ArrayLike) -> Evaluation: ...
@overload
def evaluate(sets: PredictionIntervals, y: ArrayLike) -> IntervalEvaluation: ...
@overload
def evaluate(sets: LabelSets, y: ArrayLike) -> LabelSetEvaluation: ...
@overload
def evaluate(sets: LabelAnswers, y: ArrayLike) -> ByLabel: ...
def evaluate(
    sets: PredictionSets | PredictionIntervals | LabelSets | LabelAnswers, y: ArrayLike
) -> Evaluation | IntervalEvaluation | LabelSetEvaluation | ByLabel:
    """Measure coverage, size and singleton error against the true labels, matched by position.

    The verdict is "below promise" if coverage is too low to be bad luck, overall or in any
    class or stratum that has its own promise. A label that is not a class counts as a miss.
    """
    if isinstance(sets, PredictionIntervals):
        values, calibration = finite(y, "y"), sets.calibration
        require_same_length(len(sets), "intervals", y=values)
        counts = IntervalCounts.of(sets, values, width_edges(calibration, sets.alpha))
        return interval_evaluation_from(counts, calibration, sets.alpha, sets.assurance)
    if isinstance(sets, LabelSets):
        truth = true_labels(y, sets.label_names)
        return LabelSetEvaluation.of(LabelSetCounts.of(sets, truth), sets.alpha, sets.control)
    if isinstance(sets, LabelAnswers):
        require(hasattr(sets.parts[0], "promise"), "Check decisions with their policy's evaluate.")
        each = sets.counted(OutcomeCounts.of, true_labels(y, sets.label_names))
        return answer_evaluations(sets.label_names, each, [part.promise for part in sets.parts])
    require_sets(sets)
    labels = read_outcomes(y, sets.promise.class_names)
    require_same_length(len(sets), "sets", y=labels)
    return evaluation_from(OutcomeCounts.of(sets, labels), sets.promise)
