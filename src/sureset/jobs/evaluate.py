"""`evaluate`: a model's promises against a labelled table of any size."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sureset._base.errors import require
from sureset._base.rates import Counts, Sample, counted, labelled
from sureset.data.formats.chunks import Chunk
from sureset.data.layout import Input
from sureset.data.schema.schema import ParsedFeatures
from sureset.evaluation.evaluate import covered_rows
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import StratumCounts
from sureset.jobs import counts as checking
from sureset.jobs.counts import CountsList, EvaluateCounts, InputCounts
from sureset.jobs.job import Job, Runner, read_text, run_here
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request
from sureset.jobs.wording import unlabelled
from sureset.models.base import Progress, no_progress
from sureset.pipeline.predictor import Predictor


def evaluate(
    model: Predictor | Path | str,
    data: Input,
    request: Request,
    *,
    run: Runner = run_here,
    on_progress: Progress = no_progress,
) -> Summary:
    """Check the model's promises against the rows that have a label."""
    job = Job(model, data, request)
    source = job.open(labelled=True)
    total: EvaluateCounts[Counts] | None = None
    for counts in run(partial(_count_chunk, job), job, source):
        total = counts if total is None else total + counts
        on_progress("Evaluating", total.inputs.rows, source.rows)
    assert total is not None, "Even an empty table has a chunk."
    require(
        total.labelled,
        f"No row of {source.name} has a value in {job.layout.target!r}. Give labelled rows.",
    )
    about_input = job.input_summary(total.inputs, stop_if_broken=False)
    total, about_audit = checking.for_whole_batch(total, request.audit, job.task.usually_accepted)
    found = job.task.evaluation(total)
    if total.by_stratum and request.strata:
        breakdown = total.by_stratum.breakdown(request.strata)
        facts = {"breakdown": breakdown}
        found += Summary(facts=facts, headline=[breakdown._headline()], notes=breakdown._blocks())
    found += about_audit
    if not found.facts.get("looks_like_training_rows"):
        found += checking.repeats_training_rows(job.predictor.seen, total.training_rows)
    left_out = unlabelled(total.inputs.rows - total.labelled)
    if sampling(total.layers.sum()):  # other rows stand for them, as the summary has said
        left_out = Summary(facts=left_out.facts)
    return found + left_out + about_input


def _count_chunk(job: Job, chunk: Chunk) -> EvaluateCounts[Counts]:
    predictor, task, batch = job.predictor, job.task, job.read(chunk)
    outcomes, has_outcome = job.outcomes(chunk)
    # Here --audit says how the table was made, and draws no rows.
    answers = predictor.answer(batch, replace(job.request, audit=None))
    regions, decisions, y = answers.regions, answers.decisions, task.encoded(outcomes)
    passed = None if decisions is None else decisions.passed
    sample = Sample.of(has_outcome, passed, job.group_hashes(chunk))
    by_stratum = draws = None
    if job.request.strata:
        covered = None if regions is None else covered_rows(regions, y, sample)
        decided = () if decisions is None else task.accepted_and_wrong(decisions, y, sample)
        strata = read_text(chunk, job.request.strata)
        by_stratum = StratumCounts.of(strata, covered, sample, *decided)
    if decisions is not None and job.layout.ids:
        drawn = labelled(predictor.audit_draws(batch, job.request), sample)
        draws = checking.binned_draws(drawn[sample.layers == 1])
    seen = np.zeros(2, np.int64)
    if isinstance(batch.X, ParsedFeatures):
        seen = predictor.count_training_rows(batch.X.take(has_outcome))
    return EvaluateCounts(
        InputCounts.of(predictor, batch),
        int(has_outcome.sum()),
        counted(sample.layers, 2, sample),
        CountsList.of(() if decisions is None else task.count_decisions(decisions, y, sample)),
        task.count_outcomes(answers, outcomes, y, sample),
        by_stratum,
        draws,
        seen,
    )
