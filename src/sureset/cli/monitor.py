"""sureset monitor"""

from pathlib import Path
from typing import Annotated

import typer

from sureset.cli import options as o
from sureset.cli.console import DRIFT, check_outputs, running


def monitor(
    model: o.Model,
    data: o.Data,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="What it has seen so far (default: MODEL's name.state)."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the sets or intervals."),
    ] = None,
    outcomes: o.Outcomes = None,
    report: o.Report = None,
    alpha: o.OtherAlpha = None,
    adapt: Annotated[
        bool | None, typer.Option("--adapt", help="Let labels steer the sets or intervals.")
    ] = None,
    false_alarm: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="The chance of any false alarm, ever (default: 0.01)."),
    ] = None,
    window: Annotated[
        int | None,
        typer.Option(metavar="ROWS", help="How far back rows are recognised (default: 250,000)."),
    ] = None,
    allow_drift: o.AllowDrift = False,
    details: o.Details = False,
    as_json: o.Json = False,
    target: o.KnownTarget = None,
    ids: o.Ids = None,
    groups: o.Groups = None,
    strata: o.Strata = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
) -> None:
    """Feed one more batch, with or without labels, and say whether the promises still hold.

    Late labels need only the id and the target. Exits with 3 if a promise has failed.
    """
    given = dict(locals())
    with running(as_json, details) as console:
        from sureset.jobs import monitor as workflow
        from sureset.jobs.tasks import task

        state = state or workflow.state_beside(model)
        check_outputs(
            [model, data, *filter(None, [outcomes])], report=report, others=[state, output]
        )
        names = ("alpha", "adapt", "false_alarm", "window")
        summary = workflow.monitor(
            model,
            o.table_input(given),
            state,
            o.gather(task.Request, given),
            {name: given[name] for name in names if given[name] is not None},
            output=output,
            on_progress=console.progress,
        )
        console.show(summary, report=report, title=f"The stream of {model.name}")
    if not summary["holds"]:
        raise typer.Exit(DRIFT)
