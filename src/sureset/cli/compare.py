"""sureset compare"""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from sureset._base.errors import require
from sureset.cli import options as o
from sureset.cli.console import check_outputs, running
from sureset.cli.recipes import by_class_rule

_PASSED_ON = (
    *("scores", "alphas", "alpha", "split", "seeds", "cv", "calibration_size"),
    *("task", "smooth", "objective", "trees"),
)


def _option(kind: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=kind, rich_help_panel="The comparison")


Scores = Annotated[
    str | None,
    _option(
        "NAMES",
        "Any of fit's scores, hcs_sweep, hcs_bayes, knn_distance, embedding_distance and "
        "single_mean_distance. The "
        "first is the one to beat (default: auto,hinge,margin,hcs,aps).",
    ),
]
Alphas = Annotated[
    str | None, _option("SHARES", "Such as 0.01,0.1 or 0.01:0.25:0.01 (default: nine levels).")
]
Alpha = Annotated[
    float | None, _option("SHARE", "The level to describe in full (default: 0.1, or the first).")
]
Split = Annotated[
    str | None, _option("A/B/C", "Training, calibration and test shares (default: 60/30/10).")
]
Seeds = Annotated[
    str | None, _option("N,N,...", "One for each split (default: 13,25,45,50,56) or repeat.")
]
Folds = Annotated[str | None, _option("RxF", "Repeats x folds, as 10x10, in place of --split.")]
CalibrationSize = Annotated[
    float | None, _option("SHARE", "With --cv, the other rows that calibrate (default: 0.25).")
]
EveryClass = Annotated[
    bool, _option(None, "A threshold for every class, however few its rows.", "--every-class")
]


def compare(
    data: o.Data,
    target: o.Target,
    task: o.Task = "classification",
    report: o.Report = None,
    details: o.Details = False,
    as_json: o.Json = False,
    scores: Scores = None,
    alphas: Alphas = None,
    alpha: Alpha = None,
    split: Split = None,
    seeds: Seeds = None,
    cv: Folds = None,
    calibration_size: CalibrationSize = None,
    every_class: EveryClass = False,
    ids: o.Ids = None,
    features: o.Features = None,
    ignore: o.Ignore = None,
    keep: o.Keep = None,
    categories: o.Categories = None,
    groups: o.Groups = None,
    strata: o.Strata = None,
    by_class: o.ByClass = None,
    clustered: o.Clustered = False,
    smooth: o.Smooth = False,
    objective: o.Objective = None,
    trees: o.Trees = 300,
    encoding: o.Encoding = None,
    delimiter: o.Delimiter = None,
    sheet: o.Sheet = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
) -> None:
    """Try scores at several levels, over repeated splits or folds."""
    given = dict(locals())
    with running(as_json, details) as console:
        from sureset.jobs import compare as workflow
        from sureset.jobs import labelled

        check_outputs([data], report=report)
        summary = workflow.compare(
            o.table_input(given),
            o.gather(labelled.Roles, given),
            by_class=_by_class(given),
            on_progress=console.progress,
            **{name: given[name] for name in _PASSED_ON if given[name] is not None},
        )
        console.show(summary, report=report, title=f"Scores for {target} in {data.name}")


def _by_class(given: Mapping[str, Any]) -> bool | str:
    rule = by_class_rule(given)
    require(
        rule == "auto" or not given["every_class"],
        "--every-class contradicts --no-by-class and --clustered. Give one of them.",
    )
    return given["every_class"] or rule
