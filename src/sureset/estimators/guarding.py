"""Putting a guard in front of a model."""

from typing import Any

from sureset.errors import warn
from sureset.estimators.learners import Learner
from sureset.guard.model import Guard, Inspection
from sureset.inputs.arrays import Ints


def learn_guard(learner: Learner, training: Ints) -> Guard | None:
    """The built-in forest always has a guard; the user's estimator, if it certifies on a table."""
    if learner.estimator is not None:
        is_table = len(getattr(learner.X, "shape", ())) == 2 and not hasattr(learner.X, "nnz")
        is_rows = isinstance(learner.X, list) and isinstance(learner.X[0], list | tuple)
        if learner.recipe.max_error is None or not (is_table or is_rows):
            return None
    return Guard.learn(learner.features(training))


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
