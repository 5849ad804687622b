"""Putting a guard in front of a model."""

from typing import Any

from sureset.errors import require, warn
from sureset.estimators.learners import Learner
from sureset.guard.model import Guard, Inspection
from sureset.inputs.arrays import Ints


def learn_guard(learner: Learner, training: Ints) -> Guard | None:
    """The built-in forest always has a guard; the user's estimator, if it certifies on a table."""
    is_wanted = learner.estimator is None or learner.recipe.max_error is not None
    return Guard.learn(learner.features(training)) if is_wanted and learner.is_table else None


def inspect_batch(guard: Guard | None, X: Any, allow_drift: bool) -> Inspection | None:
    """Inspect a whole batch: stop if it is broken, and warn if it has drifted."""
    if guard is None:
        return None
    inspection = guard.inspect(X)
    report = guard.judge(inspection.tally)
    if not allow_drift:
        report.raise_if_broken()
    if report.broken or report.drifted:
        warn(" ".join(map(str, report.blocks())))
    return inspection


def decide(predictor: Any, inspection: Inspection | None, asked: Any, **more: Any) -> Any:
    """Apply a predictor's certified rule, of which the guard's verdict on each row is a part."""
    require(
        predictor.policy is not None,
        "Only a certified rule accepts rows, and this model has none. "
        "Fit it with max_error, such as max_error=0.05.",
    )
    if inspection is None:
        return predictor.policy.decide(asked, **more)
    decisions = predictor.policy.decide(asked, eligible=inspection.eligible, **more)
    return decisions.sent_to_review(inspection.reason_codes, predictor.guard.reasons)
