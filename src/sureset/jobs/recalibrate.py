"""From a model file and fresh labelled rows to a new model file, with no training."""

from pathlib import Path
from typing import Any

import numpy as np

from sureset._base.display import Table, number
from sureset._base.errors import require
from sureset.data.layout import Input
from sureset.jobs.fit import saved
from sureset.jobs.job import Job
from sureset.jobs.rows import distinct_ids, read_filled
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request
from sureset.models.base import Output
from sureset.pipeline.fitting import recalibration
from sureset.pipeline.fitting.calibrators.base import calibrator_for
from sureset.pipeline.predictor import Predictor


def recalibrate(model: Path | str, data: Input, request: Request, output: Path | str) -> Summary:
    """Calibrate and certify the same model again, and say how the new rule differs."""
    job = Job(model, data, request)
    old = job.task.predictor
    require(
        old.recipe.model or old.layout,
        f"{model} holds only a calibration or a rule from Python. Make a new one from the fresh "
        "rows, with sureset calibrate.",
    )
    source = job.open(labelled=True)
    chunk = source.read()
    rows, (y, has_label) = job.rows(chunk), job.outcomes(chunk)
    fresh = recalibration.recalibrate(
        old,
        rows.X,
        y,
        has_label,
        strata=rows.strata,
        groups=read_filled(chunk, job.groups, "--groups") if job.groups else None,
        ids=distinct_ids(chunk, job.layout.ids, np.ones_like(has_label)),
        allow_drift=request.allow_drift,
    )
    new, table, fair = fresh.predictor, fresh.table, fresh.fair
    opening = f"Read {len(table):,} labelled rows from {Path(source.name).name}."
    if len(fair) < len(table):
        opening += (
            f" Reviewed rows have labels more often than accepted ones, so {len(fair):,} rows "
            "that make a fair sample of the batch were used. A larger audit would give more."
        )
    summary = Summary(facts={"rows": len(fair), "labelled_rows": len(table)}, notes=[opening])
    if old.policy and not hasattr(old.policy, "by_label"):
        X, outcomes = (
            table.features(fair),
            calibrator_for(old.recipe).outcomes(table.target.take(fair)),
        )
        summary += _changes(
            old, new, X, old.ask(X), None if table.strata is None else table.strata[fair], outcomes
        )
    return saved(new, output, summary, request.figures)


def _changes(
    old: Predictor, new: Predictor, X: Any, output: Output, strata: Any, outcomes: Any
) -> Summary:
    before, after = (
        one.policy.evaluate(one.decide(output, one.inspected(X), strata), outcomes)
        for one in (old, new)
    )

    def threshold(predictor: Predictor, label: Any) -> str:
        rule = predictor.policy.by_predicted[label]
        return "never" if rule.reason else number(rule.threshold, 4)

    lines = [
        (
            str(label),
            *(threshold(one, label) for one in (old, new)),
            *(f"{one.by_predicted[label].accepted:,}" for one in (before, after)),
        )
        for label in after.by_predicted
    ]
    header = ("answer", "old threshold", "new threshold", "old rule accepts", "new rule accepts")
    sentence = recalibration.difference(before, after)
    shown = [Table("How the rule has changed", header, lines)]
    return Summary(shown, {"old_rule": before, "new_rule": after}, headline=[sentence])
