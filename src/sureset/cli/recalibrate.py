"""sureset recalibrate"""

from sureset.cli import options as o
from sureset.cli.console import check_outputs, running


def recalibrate(
    model: o.Model,
    data: o.Data,
    output: o.ModelOutput,
    outcomes: o.Outcomes = None,
    report: o.Report = None,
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
    """Make a new calibration and rule from fresh labelled rows, with no training.

    Give whole batches, and leave the label blank where it is unknown.
    """
    given = dict(locals())
    with running(as_json, details) as console:
        from sureset.jobs import recalibrate as workflow
        from sureset.jobs.tasks import task

        check_outputs([model, data, *filter(None, [outcomes])], model=output, report=report)
        request = o.gather(task.Request, given, figures=report is not None)
        summary = workflow.recalibrate(model, o.table_input(given), request, output)
        console.show(summary, report=report, title=f"{model.name}, recalibrated on {data.name}")
