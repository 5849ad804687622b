"""`evaluate`: any task's sets, intervals or answers against the true outcomes."""

from dataclasses import replace
from typing import TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Result
from sureset._base.errors import require
from sureset._base.inputs import Array, check_number, require_same_length
from sureset._base.rates import Sample, labelled
from sureset.conformal.label_sets import LabelAnswers, LabelSets
from sureset.conformal.regions import Regions
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.regression.joint import JointIntervals, target_columns
from sureset.conformal.sets import PredictionSets
from sureset.conformal.venn_abers import CalibratedProbabilities
from sureset.evaluation.coverage import EvaluationCounts
from sureset.evaluation.fairness import Decided
from sureset.evaluation.intervals import (
    IntervalCounts,
    IntervalEvaluation,
    JointCounts,
    JointEvaluation,
    width_edges,
)
from sureset.evaluation.multilabel import (
    ByLabel,
    LabelAnswerCounts,
    LabelSetCounts,
    LabelSetEvaluation,
)
from sureset.evaluation.outcomes import read_label_sets, read_outcomes, read_sample
from sureset.evaluation.reliability import (
    ExceedanceCounts,
    ExceedanceEvaluation,
    Reliability,
    ReliabilityCounts,
)
from sureset.evaluation.sets import Evaluation, OutcomeCounts, require_sets
from sureset.evaluation.strata import StratumCounts
from sureset.scores.residuals import finite

AnyRegions = PredictionSets | PredictionIntervals | JointIntervals | LabelSets


class _EvaluationOptions(TypedDict, total=False):
    decisions: Decided | None
    groups: ArrayLike | None
    strata: ArrayLike | None


@overload
def evaluate(
    sets: PredictionSets, y: ArrayLike, **options: Unpack[_EvaluationOptions]
) -> Evaluation: ...
@overload
def evaluate(
    sets: PredictionIntervals, y: ArrayLike, **options: Unpack[_EvaluationOptions]
) -> IntervalEvaluation: ...
@overload
def evaluate(
    sets: JointIntervals, y: ArrayLike, **options: Unpack[_EvaluationOptions]
) -> JointEvaluation: ...
@overload
def evaluate(
    sets: LabelSets, y: ArrayLike, **options: Unpack[_EvaluationOptions]
) -> LabelSetEvaluation: ...
@overload
def evaluate(
    sets: LabelAnswers, y: ArrayLike, **options: Unpack[_EvaluationOptions]
) -> ByLabel: ...
@overload
def evaluate(
    sets: PredictiveDistributions,
    y: ArrayLike,
    *,
    exceeding: float,
    **options: Unpack[_EvaluationOptions],
) -> ExceedanceEvaluation: ...
@overload
def evaluate(
    sets: CalibratedProbabilities, y: ArrayLike, **options: Unpack[_EvaluationOptions]
) -> Reliability: ...
def evaluate(
    sets: AnyRegions | LabelAnswers | CalibratedProbabilities | PredictiveDistributions,
    y: ArrayLike,
    *,
    decisions: Decided | None = None,
    groups: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    exceeding: float | None = None,
) -> Result:
    """Check sets, intervals, multi-label answers or distributions against the true outcomes.

    The verdict is "below promise" if coverage is too low to be bad luck: over all rows together,
    or in any class or stratum that has a promise of its own. A sound calibration gets that verdict
    at most 1% of the time. A label that is not a class counts as a miss.

    Parameters
    ----------
    sets : result of `predict`, `predict_set`, `predict_interval` or `predict_distribution`
        What was said of some rows.
    y : array of shape (rows,), or rows by labels or targets
        The true outcomes, matched by position. With `decisions`, they may be None or NaN.
    decisions : result of `decide`, optional
        A certified rule's decisions for the same rows. Give them when only the reviewed rows and
        an audit sample have outcomes: each is then weighted by how many rows it stands for.
    groups : array of shape (rows,), optional
        Which rows belong together, such as a household's. Intervals and verdicts allow for that.
    strata : array of shape (rows,), optional
        Any column of categories. `by_stratum` then gives the coverage in each.
    exceeding : float, optional
        For distributions, the value whose `probability_above` is checked.

    Returns
    -------
    Evaluation or its counterpart for the task
        An `IntervalEvaluation`, `JointEvaluation`, `LabelSetEvaluation`, `ExceedanceEvaluation`,
        an `Evaluation` for each label, or the `Reliability` of calibrated probabilities.
        Every rate comes with its count and a 95% interval.

    Examples
    --------
    >>> import sureset
    >>> cal = sureset.calibrate_regression(np.zeros(19), np.arange(1, 20))
    >>> checked = evaluate(cal.predict(np.zeros(4)), [3, -8, 17, 25], strata=list("aabb"))
    >>> checked.coverage.value, checked.by_stratum["b"].value, checked.verdict
    (0.75, 0.5, 'as promised')
    """
    if not isinstance(
        sets, AnyRegions | LabelAnswers | PredictiveDistributions | CalibratedProbabilities
    ):
        require_sets(sets)
    require(
        decisions is None or hasattr(decisions, "passed"),
        f"decisions must be what decide returned, not a {type(decisions).__name__}.",
    )
    require(
        (exceeding is not None) == isinstance(sets, PredictiveDistributions),
        "exceeding= names the value to check for the result of predict_distribution, and only it.",
    )
    y, sample = read_sample(y, len(sets), decisions, groups)
    require(
        strata is None or isinstance(sets, AnyRegions),
        "strata= applies to sets and intervals. Leave it out.",
    )
    if isinstance(sets, PredictiveDistributions):
        value = check_number(exceeding, "exceeding", least=-np.inf, most=np.inf)
        return ExceedanceCounts.at(value, sets, finite(y, "y"), sample).evaluation()
    if isinstance(sets, CalibratedProbabilities):
        labels = read_outcomes(y, sets.class_names)
        return ReliabilityCounts.of(sets.proba, labels, sample).evaluation()
    outcomes = _encoded(y, sets)
    if isinstance(sets, LabelAnswers):
        are_sets = isinstance(sets.parts[0], PredictionSets)
        require(are_sets, "Check decisions with their policy's evaluate.")
        return count_outcomes(sets, outcomes, sample).evaluation()
    result = count_outcomes(sets, outcomes, sample).evaluation()
    if strata is None:
        return result
    require_same_length(len(sets), "the batch", strata=strata)
    by_stratum = StratumCounts.of(strata, covered_rows(sets, outcomes, sample), sample)
    return replace(result, by_stratum=by_stratum.coverage)


def _encoded(y: ArrayLike, regions: AnyRegions | LabelAnswers) -> Array:
    if isinstance(regions, PredictionSets):
        return read_outcomes(y, regions.promise.class_names)
    if isinstance(regions, PredictionIntervals):
        return finite(y, "y")
    if isinstance(regions, JointIntervals):
        columns = target_columns(y, tuple(regions.by_target), "y").T
        return np.column_stack([finite(column, "y") for column in columns])
    return read_label_sets(y, regions.label_names)


RegionCounts = OutcomeCounts | IntervalCounts | JointCounts | LabelSetCounts


@overload
def count_outcomes(regions: LabelAnswers, y: Array, sample: Sample | None) -> LabelAnswerCounts: ...
@overload
def count_outcomes(regions: Regions, y: Array, sample: Sample | None) -> RegionCounts: ...
def count_outcomes(
    regions: Regions | LabelAnswers, y: Array, sample: Sample | None
) -> EvaluationCounts:
    """Count a chunk's regions against `y`, the encoded outcomes of its labelled rows."""
    if isinstance(regions, PredictionSets):
        counts = OutcomeCounts.of(regions, y, sample)
        if not regions.promise.has_probabilities:
            return counts
        return replace(counts, by_confidence=ReliabilityCounts.of(regions.preference, y, sample))
    if isinstance(regions, PredictionIntervals):
        return IntervalCounts.of(regions, y, width_edges(regions.promise), sample)
    if isinstance(regions, JointIntervals):
        return JointCounts.of(regions, y, sample)
    if isinstance(regions, LabelAnswers):
        return LabelAnswerCounts.of(regions, y, sample)
    assert isinstance(regions, LabelSets)
    return LabelSetCounts.of(regions, y, sample)


def covered_rows(regions: Regions, y: Array, sample: Sample | None) -> Array:
    """How far each labelled row is covered. NaN for a row that has nothing to cover."""
    known: Regions = labelled(regions, sample)
    return known._covered(y)
