"""sureset predict"""

from pathlib import Path
from typing import Annotated

import typer

from sureset._base.errors import require
from sureset.cli import options as o
from sureset.cli.cluster import runner
from sureset.cli.console import running


def predict(
    model: o.Model,
    data: o.Data,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="CSV, TSV, xlsx or Parquet; - prints CSV."
        ),
    ],
    alpha: o.OtherAlpha = None,
    p_values: Annotated[bool, typer.Option("--p-values", help="Add each label's.")] = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add each class's calibrated probability.")
    ] = False,
    audit: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Send this share of accepted rows to review as well."),
    ] = None,
    allow_drift: o.AllowDrift = False,
    quantiles: Annotated[
        list[float] | None,
        typer.Option("--quantile", metavar="SHARE", help="Regression: add this quantile."),
    ] = None,
    exceeding: Annotated[
        list[float] | None,
        typer.Option(metavar="VALUE", help="Regression: add the probability of exceeding this."),
    ] = None,
    control: o.Control = None,
    seed: o.DrawSeed = None,
    scheduler: o.Scheduler = None,
    details: o.Details = False,
    as_json: o.Json = False,
    ids: o.Ids = None,
    strata: o.Strata = None,
    weights: o.Weights = None,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
) -> None:
    """Write a set, and a decision if the model is certified, for every row."""
    given = dict(locals())
    with running(as_json, details) as console, runner(scheduler) as run:
        from sureset.jobs import predict as workflow
        from sureset.jobs.tasks import task

        is_printed = str(output) == "-"
        require(not (is_printed and as_json), "--json needs standard output. Give -o a file name.")
        request = o.gather(task.Request, given)
        summary = workflow.predict(
            model, o.table_input(given), output, request, run=run, on_progress=console.progress
        )
        console.show(summary, beside_table=is_printed)
