"""sureset calibrate"""

from sureset.cli import options as o
from sureset.cli.console import check_outputs, running
from sureset.cli.recipes import read_recipe


def calibrate(
    data: o.Data,
    target: o.Target,
    output: o.ModelOutput,
    task: o.Task = "classification",
    report: o.Report = None,
    details: o.Details = False,
    as_json: o.Json = False,
    ids: o.Ids = None,
    logits: o.Logits = False,
    features: o.Features = None,
    confidence: o.Confidence = None,
    ignore: o.Ignore = None,
    categories: o.Categories = None,
    groups: o.Groups = None,
    strata: o.Strata = None,
    weights: o.Weights = None,
    alpha: o.Alpha = 0.1,
    by_class: o.ByClass = None,
    clustered: o.Clustered = False,
    smooth: o.Smooth = False,
    max_error: o.MaxError = None,
    max_missed: o.MaxMissed = None,
    assurance: o.Assurance = 0.9,
    per_class: o.PerClass = None,
    per_stratum: o.PerStratum = True,
    simultaneous: o.Simultaneous = True,
    review_cost: o.ReviewCost = None,
    miss_cost: o.MissCost = None,
    tolerance: o.Tolerance = None,
    cutoff: o.Cutoff = None,
    bounds: o.Bounds = None,
    nonconformity: o.Nonconformity = "auto",
    objective: o.Objective = None,
    seed: o.Seed = 0,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
) -> None:
    """Calibrate another model's probabilities: one column for each class, named after it.

    The rows must be ones that the model was not trained on.
    """
    given = dict(locals())
    with running(as_json, details) as console:
        from sureset.jobs import fit as workflow
        from sureset.jobs import labelled

        check_outputs([data], model=output, report=report)
        summary = workflow.calibrate(
            o.table_input(given),
            o.gather(labelled.Roles, given, features=[confidence] if confidence else features),
            read_recipe(given),
            output,
            figures=report is not None,
        )
        console.show(summary, report=report, title=f"A model calibrated on {data.name}")
