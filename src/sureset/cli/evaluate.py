"""sureset evaluate"""

from typing import Annotated

import typer

from sureset.cli import options as o
from sureset.cli.cluster import runner
from sureset.cli.console import check_outputs, running


def evaluate(
    model: o.Model,
    data: o.Data,
    alpha: o.OtherAlpha = None,
    outcomes: o.Outcomes = None,
    report: o.Report = None,
    control: o.Control = None,
    seed: o.DrawSeed = None,
    scheduler: o.Scheduler = None,
    details: o.Details = False,
    as_json: o.Json = False,
    target: o.KnownTarget = None,
    ids: o.Ids = None,
    weights: o.Weights = None,
    strata: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Report coverage and decisions by this column."),
    ] = None,
    groups: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Rows that belong together. By default, as at fit."),
    ] = None,
    audit: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The table holds only this share of the accepted rows."),
    ] = None,
    exceeding: Annotated[
        list[float] | None,
        typer.Option(metavar="VALUE", help="Regression: check the probability of exceeding this."),
    ] = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
) -> None:
    """Check a model's promises against rows with known labels."""
    given = dict(locals())
    with running(as_json, details) as console, runner(scheduler) as run:
        from sureset.jobs import evaluate as workflow
        from sureset.jobs.tasks import task

        check_outputs([model, data, *filter(None, [outcomes])], report=report)
        request = o.gather(task.Request, given, figures=report is not None)
        summary = workflow.evaluate(
            model, o.table_input(given), request, run=run, on_progress=console.progress
        )
        console.show(summary, report=report, title=f"{model.name} on {data.name}")
