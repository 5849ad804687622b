"""`evaluate`: any task's sets, intervals or answers against the true outcomes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import Result
from sureset._base.errors import require
from sureset._base.inputs import Array, Bools, check_number, require_same_length
from sureset._base.multilabel import true_labels
from sureset._base.rates import Sample, labelled
from sureset.conformal.multilabel.results import LabelAnswers, LabelSets
from sureset.conformal.regression.distributions import PredictiveDistributions
from sureset.conformal.regression.intervals import PredictionIntervals
from sureset.conformal.regression.joint import JointIntervals, target_columns
from sureset.conformal.sets import PredictionSets
from sureset.conformal.venn_abers import CalibratedProbabilities
from sureset.evaluation.exceedance import ExceedanceCounts, ExceedanceEvaluation
from sureset.evaluation.intervals import (
    IntervalCounts,
    IntervalEvaluation,
    JointCounts,
    JointEvaluation,
    interval_evaluation_from,
    width_edges,
)
from sureset.evaluation.multilabel import (
    ByLabel,
    LabelSetCounts,
    LabelSetEvaluation,
    answer_evaluations,
    promised_shares,
)
from sureset.evaluation.outcomes import read_outcomes, read_sample
from sureset.evaluation.reliability import Reliability, ReliabilityCounts
from sureset.evaluation.sets import Evaluation, OutcomeCounts, evaluation_from, require_sets
from sureset.evaluation.strata import StratumCounts
from sureset.scores.residuals import finite


class Decided(Protocol):
    """What a certified rule's `decide` returns."""

    @property
    def passed(self) -> Bools:
        """The rows that the rule accepts, including those then drawn for audit."""


class _Options(TypedDict, total=False):
    decisions: Decided | None
    groups: ArrayLike | None
    strata: ArrayLike | None


@overload
def evaluate(sets: PredictionSets, y: ArrayLike, **options: Unpack[_Options]) -> Evaluation: ...
@overload
def evaluate(
    sets: PredictionIntervals, y: ArrayLike, **options: Unpack[_Options]
) -> IntervalEvaluation: ...
@overload
def evaluate(
    sets: JointIntervals, y: ArrayLike, **options: Unpack[_Options]
) -> JointEvaluation: ...
@overload
def evaluate(sets: LabelSets, y: ArrayLike, **options: Unpack[_Options]) -> LabelSetEvaluation: ...
@overload
def evaluate(sets: LabelAnswers, y: ArrayLike, **options: Unpack[_Options]) -> ByLabel: ...
@overload
def evaluate(
    sets: PredictiveDistributions, y: ArrayLike, *, exceeding: float, **options: Unpack[_Options]
) -> ExceedanceEvaluation: ...
@overload
def evaluate(
    sets: CalibratedProbabilities, y: ArrayLike, **options: Unpack[_Options]
) -> Reliability: ...
def evaluate(
    sets: PredictionSets
    | CalibratedProbabilities
    | PredictionIntervals
    | JointIntervals
    | LabelSets
    | LabelAnswers
    | PredictiveDistributions,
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
        sets,
        PredictionIntervals
        | JointIntervals
        | LabelSets
        | LabelAnswers
        | PredictiveDistributions
        | CalibratedProbabilities,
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
    y, sample = read_sample(y, len(sets), None if decisions is None else decisions.passed, groups)
    if isinstance(sets, PredictiveDistributions | LabelAnswers | CalibratedProbabilities):
        require(strata is None, "strata= applies to sets and intervals. Leave it out.")
        if isinstance(sets, CalibratedProbabilities):
            labels = read_outcomes(y, sets.class_names)
            return Reliability.of(ReliabilityCounts.of(sets.proba, labels, sample))
        if isinstance(sets, LabelAnswers):
            return _answers(sets, true_labels(y, sets.label_names), sample)
        value = check_number(exceeding, "exceeding", least=-np.inf, most=np.inf)
        counts = ExceedanceCounts.of(sets.probability_above(value), finite(y, "y") > value, sample)
        return ExceedanceEvaluation.of(counts, value, len(sets.residuals.y))
    result, covered = _coverage(sets, y, sample)
    if strata is not None:
        require_same_length(len(sets), "the batch", strata=strata)
        return replace(result, by_stratum=StratumCounts.of(strata, covered(), sample).coverage)
    return result


def _answers(answers: LabelAnswers, truth: Bools, sample: Sample | None) -> ByLabel:
    require(hasattr(answers.parts[0], "promise"), "Check decisions with their policy's evaluate.")
    counts = answers.counted(OutcomeCounts.of, truth, sample)
    return answer_evaluations(answers.label_names, counts, [part.promise for part in answers.parts])


def _coverage(
    sets: PredictionSets | PredictionIntervals | JointIntervals | LabelSets,
    y: Any,
    sample: Sample | None,
) -> tuple[
    Evaluation | IntervalEvaluation | JointEvaluation | LabelSetEvaluation, Callable[[], Array]
]:
    """The evaluation, and a way to find how far each labelled row is covered."""
    if isinstance(sets, PredictionSets):
        labels = read_outcomes(y, sets.promise.class_names)
        by_confidence = ReliabilityCounts.of_sets(sets, labels, sample)
        result = evaluation_from(
            OutcomeCounts.of(sets, labels, sample), sets.promise, by_confidence
        )
        return result, lambda: labelled(sets, sample).holds(labels)
    if isinstance(sets, PredictionIntervals):
        values = finite(y, "y")
        counts = IntervalCounts.of(sets, values, width_edges(sets.promise), sample)
        checked = interval_evaluation_from(counts, sets.promise)
        return checked, lambda: labelled(sets, sample).contains(values)
    if isinstance(sets, JointIntervals):
        names = tuple(sets.by_target)
        values = np.column_stack([finite(own, "y") for own in target_columns(y, names, "y").T])
        joint = JointEvaluation.of(JointCounts.of(sets, values, sample), names, sets.first.promise)
        return joint, lambda: labelled(sets, sample).contains(values)
    truth = true_labels(y, sets.label_names)
    several = LabelSetEvaluation.of(LabelSetCounts.of(sets, truth, sample), sets.promise)
    return several, lambda: promised_shares(sets, truth, sample)
