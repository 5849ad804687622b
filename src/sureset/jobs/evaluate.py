"""`evaluate`: a saved model's promises against a labelled table of any size."""

from pathlib import Path

from sureset._base.errors import require
from sureset.data.layout import Input
from sureset.evaluation.outcomes import sampling
from sureset.jobs.checking import by_stratum, for_whole_batch, training_rows
from sureset.jobs.job import Job, Runner, run_here
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, Tally, add_tallies
from sureset.jobs.wording import unlabelled
from sureset.models.base import Progress, no_progress


def evaluate(
    model: Path | str,
    data: Input,
    request: Request,
    *,
    run: Runner = run_here,
    on_progress: Progress = no_progress,
) -> Summary:
    """Check the model's promises against the rows that have a label."""
    job, total = Job(model, data, request), Tally()
    source = job.open(labelled=True)
    for _, tally in run(job, "check", source):
        total = add_tallies(total, tally)
        on_progress("Evaluating", total["rows"], source.rows)
    require(
        total["labelled"],
        f"No row of {source.name} has a value in {job.layout.target!r}. Give labelled rows.",
    )
    about_input = job.input_summary(total, stop_if_broken=False)
    counts = total.pop("seen", None)
    total, about_audit = for_whole_batch(total, request.audit, job.task.usually_accepted)
    found = job.task.judge(total) + by_stratum(total, request.strata) + about_audit
    if not found.facts.get("looks_like_training_rows"):
        found += training_rows(job.task.predictor.seen, counts)
    left_out = unlabelled(total["rows"] - total["labelled"])
    if sampling(total["layers"].sum()):  # other rows stand for them, as the summary has said
        left_out = Summary(facts=left_out.facts)
    return found + left_out + about_input
