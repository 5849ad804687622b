"""`predict`: a saved model's answers for a table of any size."""

from pathlib import Path

from sureset.data.formats.writing import table_writer
from sureset.data.layout import Input
from sureset.jobs.job import Job, Runner, run_here
from sureset.jobs.revision import waiting
from sureset.jobs.summary import Summary
from sureset.jobs.tasks.task import Request, Tally, add_tallies
from sureset.models.base import Progress, no_progress


def predict(
    model: Path | str,
    data: Input,
    output: Path | str,
    request: Request,
    *,
    run: Runner = run_here,
    on_progress: Progress = no_progress,
) -> Summary:
    """Write one row for each input row, in order. A broken batch writes nothing."""
    job, total = Job(model, data, request), Tally()
    with table_writer(output, inputs=[model, data.path]) as writer, waiting() as held:
        source = job.open()
        for table, tally in run(job, "answer", source):
            held.write(table)
            total = add_tallies(total, tally)
            on_progress("Predicting", total["rows"], source.rows)
        about_input = job.input_summary(total, stop_if_broken=not request.allow_drift)
        total, revision = job.task.reconsidered(total)
        for table in held.revised(revision):
            writer.write(table)
        answers = job.task.summarise(total)
    where = "standard output" if str(output) == "-" else output
    facts = {"rows": total["rows"], "output": str(output)}
    closing = [f"Wrote {total['rows']:,} rows to {where}."]
    if job.task.predictor.policy and total["rows"]:
        closing.append("Act on a row that has a decision, and give the others to a person.")
    promised = job.task.promised(total["rows"] and not total.get("uncovered"))
    return Summary(facts=facts, closing=closing) + promised + answers + about_input
