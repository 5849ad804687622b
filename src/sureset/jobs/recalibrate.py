"""From a model file and fresh labelled rows to a new model file, with no training."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from sureset._base.display import Table, amount, number, percent
from sureset._base.errors import require
from sureset._base.labels import Label
from sureset.certification.decisions import Decisions
from sureset.certification.outcomes import DecisionSummary
from sureset.certification.policy import Policy
from sureset.data.formats.reading import LATEST_CHANGE
from sureset.data.layout import Input
from sureset.jobs.fit import saved
from sureset.jobs.job import Job
from sureset.jobs.rows import distinct_ids, read_filled, stated_draws
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request
from sureset.pipeline.answering import AnswerOptions
from sureset.pipeline.fitting import recalibration, recertification
from sureset.pipeline.fitting.calibrator import calibrator_for
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe
from sureset.store.files import read_file

Limits = Mapping[str, object]
"""Options of a rule. One that is None stays as the model has it."""


def recertify(
    model: Path | str, limits: Limits, output: Path | str, *, figures: bool = False
) -> Summary:
    """Certify other limits on the calibration rows that the model has."""
    require(
        any(value is not None for value in limits.values()),
        "Give a table of fresh labelled rows, or another limit, such as --max-error 2%.",
    )
    old = Predictor.of(read_file(model))
    fresh = recertification.recertify(old, _with_limits(old, limits))
    opening = f"The model and its calibration rows are those of {Path(model).name}."
    return saved(fresh, output, Summary(notes=[opening]), figures)


def _with_limits(old: Predictor, limits: Limits) -> Recipe:
    # A rule that was saved from Python has its options, and its recipe does not.
    rule = old.recipe.rule
    if isinstance(old.policy, Policy) and not rule.certifies:
        rule = old.policy.terms
    return replace(old.recipe, rule=rule.changed(**limits))


def recalibrate(
    model: Path | str,
    data: Input,
    request: Request,
    output: Path | str,
    limits: Limits | None = None,
) -> Summary:
    """Calibrate and certify the same model again, and say how the new rule differs."""
    # Of a ledger, the rows from before a change would certify a rule for a world that has gone.
    job = Job(model, replace(data, since=data.since or LATEST_CHANGE), request)
    old = job.predictor
    require(
        old.recipe.model or old.layout,
        f"{model} holds only a calibration or a rule from Python. Make a new one from the fresh "
        "rows, with sureset calibrate.",
    )
    source = job.open(labelled=True)
    chunk = source.read()
    batch, (y, has_label) = job.read(chunk), job.outcomes(chunk)
    fresh = recalibration.recalibrate(
        old,
        batch.X,
        y,
        has_label,
        strata=batch.context.strata,
        groups=read_filled(chunk, job.groups, "--groups") if job.groups else None,
        ids=distinct_ids(chunk, job.layout.ids, np.ones_like(has_label)),
        names=batch.ids,
        draws=stated_draws(chunk, data),
        recipe=_with_limits(old, limits or {}),
        allow_drift=request.allow_drift,
    )
    table, fair = fresh.table, fresh.fair
    opening = f"Read {amount(len(table), 'labelled row')} from {Path(source.name).name}."
    if len(fair) < len(table):
        opening += (
            f" A rule chose which rows got labels, so only the {len(fair):,} that are a fair "
            "sample of the batch were used. A larger audit would give more."
        )
    summary = Summary(facts={"rows": len(fair), "labelled_rows": len(table)}, notes=[opening])
    summary += Summary(notes=fresh.findings)
    is_alike = old.recipe.rule.decisive == fresh.predictor.recipe.rule.decisive
    if isinstance(old.policy, Policy) and fresh.predictor.policy and is_alike:
        summary += _changes(old, fresh)
    return saved(fresh.predictor, output, summary, request.figures)


def _changes(old: Predictor, fresh: recalibration.Recalibration) -> Summary:
    """How the two rules differ on the rows that calibrated the new one."""
    table, rows = fresh.table, fresh.fair
    y = calibrator_for(old.recipe).outcomes(table.target.take(rows))

    def judged(predictor: Predictor) -> tuple[Policy, DecisionSummary]:
        batch = predictor.read(table.features(rows), table.context(rows))
        made = predictor.answer(batch, AnswerOptions(), lazily=True).decisions
        assert isinstance(predictor.policy, Policy)
        assert isinstance(made, Decisions)
        return predictor.policy, predictor.policy.evaluate(made, y)

    (old_rule, before), (new_rule, after) = judged(old), judged(fresh.predictor)
    lines = [
        (
            str(label),
            *(_threshold(rule, label) for rule in (old_rule, new_rule)),
            *(f"{summary.by_predicted[label].accepted:,}" for summary in (before, after)),
        )
        for label in after.by_predicted
    ]
    header = ("answer", "old threshold", "new threshold", "old rule accepts", "new rule accepts")
    details = [Table("How the rule has changed", header, lines)]
    facts = {"old_rule": before, "new_rule": after}
    return Summary(details, facts, headline=[_difference(before, after)])


def _threshold(policy: Policy, label: Label) -> str:
    rule = policy.by_predicted[label]
    return "never" if rule.reason else number(rule.threshold, 4)


def _difference(old: DecisionSummary, new: DecisionSummary) -> str:
    was = f"{percent(old.automated.value)} of them"
    if old.error and old.error.rows:
        was += f", and {percent(old.error.value)} of those are wrong ({old.verdict})"
    now = f"{percent(new.automated.value)}"
    if new.error and new.error.rows:
        now += f", of which {percent(new.error.value)} are wrong"
    return f"On these rows, the old rule accepts {was}. The new rule accepts {now}."
