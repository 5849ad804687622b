"""`evaluate`: a model's promises against a labelled table of any size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from sureset._base.display import Table
from sureset._base.errors import require
from sureset._base.rates import Counts, Sample, counted
from sureset.certification.decisions import Decisions
from sureset.certification.standing import each_part
from sureset.data.formats.chunks import Chunk
from sureset.data.layout import Input
from sureset.data.schema.schema import ParsedFeatures
from sureset.evaluation.evaluate import covered_rows
from sureset.evaluation.fairness import ChosenLabels
from sureset.evaluation.outcomes import sampling
from sureset.evaluation.strata import Breakdown, StratumCounts
from sureset.jobs import counts as checking
from sureset.jobs.counts import CountsList, EvaluateCounts, InputCounts
from sureset.jobs.job import Job, Runner, read_text, run_here
from sureset.jobs.rows import outcomes_among, stated_draws
from sureset.jobs.summary import Prominence, Summary
from sureset.jobs.tasks.task import Request
from sureset.jobs.wording import unlabelled
from sureset.models.base import Progress, no_progress
from sureset.pipeline.answering import AnswerCounts, Judgement
from sureset.pipeline.predictor import Predictor

_STOPPED = "the batch was stopped"


@dataclass(frozen=True, eq=False)
class _Pass(Counts):
    """One pass over a table, with what shows whether another is needed."""

    found: EvaluateCounts[Counts]
    to_judge: AnswerCounts
    chosen: ChosenLabels | None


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

    def count_all(judgement: Judgement | None, cuts: Sequence[float] | None) -> _Pass:
        total: _Pass | None = None
        for counts in run(partial(_count_chunk, job, judgement, cuts), job, source):
            total = counts if total is None else total + counts
            on_progress("Evaluating", total.found.inputs.rows, source.rows)
        assert total is not None, "Even an empty table has a chunk."
        return total

    first, usual = count_all(None, None), job.task.usually_accepted
    total, chosen, given = first.found, first.chosen, first.found.labelled
    require(
        given,
        f"No id of {source.name} has an outcome in {request.outcomes}. Spell their ids alike."
        if request.outcomes
        else f"No row of {source.name} has a value in {job.layout.target!r}. Give labelled rows.",
    )
    about_input = job.input_summary(total.inputs, stop_if_broken=False)
    # Of a table with rows left out, nothing shows what `predict` made of the whole batch.
    judgement, about_batch = None, Summary()
    if chosen and not checking.kept_share(total, request.audit):
        judgement, about_batch = _as_predicted(job, first.to_judge)
    cuts, reasons = None, []
    if chosen and given < total.inputs.rows and (chosen.usable() != chosen.has_label).any():
        cuts, reasons = chosen.cuts, chosen.findings()
        require(chosen.usable().any(), " ".join(["No label can be used.", *reasons]))
    if judgement or cuts:
        total = count_all(judgement, cuts).found
    total, about_audit = checking.for_whole_batch(total, request.audit, usual)
    about_audit += Summary(facts={"unused_labels": given - total.labelled}, headline=reasons)
    found = about_batch + job.task.evaluation(total)
    if total.by_stratum and request.strata:
        breakdown = total.by_stratum.breakdown(request.strata, job.task.decision_kinds)
        found = _by_stratum(found, breakdown)
    found += about_audit
    if not found.facts.get("looks_like_training_rows"):
        found += checking.repeats_training_rows(job.predictor.seen, total.training_rows)
    left_out = unlabelled(total.inputs.rows - given)
    if sampling(total.layers.sum()):  # other rows stand for them, as the summary has said
        left_out = Summary(facts=left_out.facts)
    return found + left_out + about_input


def _by_stratum(found: Summary, breakdown: Breakdown) -> Summary:
    """The strata are what was asked about, so their tables take the place of the overall one."""
    words = [block for block in found.ranked(Prominence.HEADLINE) if isinstance(block, str)]
    tables = [block for block in found.answer if isinstance(block, Table)]
    first, *others = breakdown._blocks()
    return found._without(Prominence.HEADLINE) + Summary(
        tables,
        {"breakdown": breakdown},
        headline=[*words, breakdown._headline(), first],
        notes=others,
    )


def _as_predicted(job: Job, counts: AnswerCounts) -> tuple[Judgement | None, Summary]:
    """The judgement, if it takes any decision away, and what to say of it."""
    judgement = job.predictor.judge(counts, job.request)
    if job.request.allow_drift:
        return None, Summary()
    again = "Give --allow-drift for the figures of the rule itself."
    if judgement.is_broken:
        said = f"sureset predict stops at this batch, so no row has a decision. {again}"
        return judgement, Summary(facts={"stopped": True}, alerts=[said])
    if not judgement.changes_answers:
        return None, Summary()
    causes = [judgement.mix.standings[label]._cause for label in judgement.mix.notices]
    causes += [str(judgement.strange._blocks()[0])] if judgement.strange else []
    said = f"sureset predict sends those rows to review, and so they count here. {again}"
    return judgement, Summary(alerts=[" ".join([*causes[:1], said])] if causes else [])


def _count_chunk(
    job: Job, judgement: Judgement | None, cuts: Sequence[float] | None, chunk: Chunk
) -> _Pass:
    """`judgement` and `cuts` come from a first pass over the whole table."""
    predictor, task, batch = job.predictor, job.task, job.read(chunk)
    outcomes, has_outcome = job.outcomes(chunk)
    # Here --audit says how the table was made, and draws no rows.
    answers = predictor.answer(batch, replace(job.request, audit=None))
    regions, decisions, to_judge, chosen = (
        answers.regions,
        answers.decisions,
        answers.counts(),
        None,
    )
    if decisions is not None:
        stated = stated_draws(chunk, job.data)
        drawn = predictor.audit_draws(batch, job.request) if stated is None else stated
        chosen = ChosenLabels.of(decisions, has_outcome, drawn)
        if cuts:
            usable = chosen.usable(cuts)
            outcomes, has_outcome = outcomes_among(outcomes, usable[has_outcome]), usable
        if judgement and judgement.is_broken:
            everything = np.ones(len(decisions), np.bool_)
            decisions = each_part(decisions, lambda part: part.withheld(everything, _STOPPED))
        elif judgement:
            decisions = answers.under(judgement).decisions
    y = task.encoded(outcomes)
    passed, groups = chosen.passed if chosen else None, job.group_hashes(chunk)
    sample = Sample.of(has_outcome, passed, groups)
    by_stratum = draws = None
    if job.request.strata:
        covered = None if regions is None else covered_rows(regions, y, sample)
        decided = () if decisions is None else task.accepted_and_wrong(decisions, y, sample)
        strata = read_text(chunk, job.request.strata)
        everyone, given = Sample.of(np.ones_like(has_outcome), passed, groups), None
        if isinstance(decisions, Decisions) and (kinds := task.decision_kinds):
            truth = task.true_answers(decisions, y, sample)
            given = kinds.given(np.where(decisions.passed, decisions.top_columns, -1), truth)
        by_stratum = StratumCounts.of(
            strata, covered, sample, *decided, everyone=everyone, given=given
        )
    if chosen and job.layout.ids:
        draws = checking.binned_draws(
            chosen.draws[has_outcome & chosen.passed & (chosen.draws >= 0)]
        )
    seen = np.zeros(2, np.int64)
    if isinstance(batch.X, ParsedFeatures):
        seen = predictor.count_training_rows(batch.X.take(has_outcome))
    found = EvaluateCounts(
        InputCounts.of(predictor, answers.batch),
        int(has_outcome.sum()),
        counted(sample.layers, 2, sample),
        CountsList.of(() if decisions is None else task.count_decisions(decisions, y, sample)),
        task.count_outcomes(answers, outcomes, y, sample),
        by_stratum,
        draws,
        seen,
    )
    return _Pass(found, to_judge, chosen)
