"""The commands that learn from a labelled table: fit, calibrate, compare and demo."""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from sureset._base.errors import require
from sureset.cli.console import check_outputs, running
from sureset.cli.options import (
    Data,
    Details,
    Json,
    ModelOutput,
    OptionGroup,
    ReadingOptions,
    Report,
    Without,
    column,
    option,
)
from sureset.cli.recipes import (
    ColumnOptions,
    MethodOptions,
    Objective,
    RuleOptions,
    ScoreOptions,
    Seed,
    SetOptions,
    Trees,
    read_recipe,
)
from sureset.cli.reviewing import Port, page_asker

Target = Annotated[
    str,
    column(
        "The column to predict. For regression, it can be several: a,b. For multilabel, each "
        "cell lists its labels: news;sport."
    ),
]
Task = Annotated[
    str, option("NAME", "classification, regression, multilabel or (to calibrate) answers.")
]


def fit(
    *,
    data: Data,
    target: Target,
    output: ModelOutput,
    task: Task = "classification",
    previous: Annotated[
        Path | None, option("MODEL", "The model whose rule chose which rows got labels.")
    ] = None,
    report: Report = None,
    details: Details = False,
    as_json: Json = False,
    columns: Annotated[ColumnOptions, Without("confidence")],
    sets: SetOptions,
    rule: RuleOptions,
    score: ScoreOptions,
    training: MethodOptions,
    seed: Seed = 0,
    reading: ReadingOptions,
) -> None:
    """Train, tune and calibrate on a labelled table."""
    with running(as_json, details) as console:
        from sureset.jobs import fit as job

        check_outputs([data, *filter(None, [previous])], model=output, report=report)
        summary = job.fit(
            reading.table(data),
            columns.roles(target),
            read_recipe(task, columns, sets, rule, score, training, seed=seed),
            output,
            figures=report is not None,
            on_progress=console.progress,
            previous=previous,
        )
        console.show(summary, report=report, title=f"A model of {target!r} in {data.name}")


def calibrate(
    *,
    data: Data,
    target: Target,
    output: ModelOutput,
    task: Task = "classification",
    report: Report = None,
    details: Details = False,
    as_json: Json = False,
    logits: Annotated[
        bool, option(None, "The classes' columns hold logits, not probabilities.", "--logits")
    ] = False,
    columns: Annotated[ColumnOptions, Without("keep", "text")],
    sets: SetOptions,
    rule: RuleOptions,
    score: ScoreOptions,
    seed: Seed = 0,
    reading: ReadingOptions,
) -> None:
    """Calibrate another model's probabilities: one column for each class, named after it.

    The rows must be ones that the model was not trained on.
    """
    with running(as_json, details) as console:
        from sureset.jobs import fit as job

        check_outputs([data], model=output, report=report)
        summary = job.calibrate(
            reading.table(data),
            columns.roles(target, logits=logits),
            read_recipe(task, columns, sets, rule, score, seed=seed, logits=logits),
            output,
            figures=report is not None,
        )
        console.show(summary, report=report, title=f"A model calibrated on {data.name}")


_comparison = partial(option, panel="The comparison")


@dataclass(frozen=True)
class ComparisonOptions(OptionGroup):
    """What is compared, and on which splits."""

    scores: Annotated[
        str | None,
        _comparison(
            "NAMES",
            "Any of fit's scores, hcs_sweep, hcs_bayes, knn_distance, embedding_distance and "
            "single_mean_distance. The first is the one to beat (default: auto,hinge,margin,hcs,"
            "aps).",
        ),
    ] = None
    alphas: Annotated[
        str | None,
        _comparison("SHARES", "Such as 0.01,0.1 or 0.01:0.25:0.01 (default: nine levels)."),
    ] = None
    alpha: Annotated[
        float | None,
        _comparison("SHARE", "The level to describe in full (default: 0.1, or the first)."),
    ] = None
    split: Annotated[
        str | None,
        _comparison("A/B/C", "Training, calibration and test shares (default: 60/30/10)."),
    ] = None
    seeds: Annotated[
        str | None,
        _comparison("N,N,...", "One for each split (default: 13,25,45,50,56) or repeat."),
    ] = None
    cv: Annotated[
        str | None, _comparison("RxF", "Repeats x folds, as 10x10, in place of --split.")
    ] = None
    calibration_size: Annotated[
        float | None,
        _comparison("SHARE", "With --cv, the other rows that calibrate (default: 0.25)."),
    ] = None


def compare(
    *,
    data: Data,
    target: Target,
    task: Task = "classification",
    report: Report = None,
    details: Details = False,
    as_json: Json = False,
    comparison: ComparisonOptions,
    columns: Annotated[ColumnOptions, Without("confidence", "text", "weights", "time")],
    sets: Annotated[SetOptions, Without("alpha")],
    objective: Objective = None,
    trees: Trees = 300,
    reading: ReadingOptions,
) -> None:
    """Try scores at several levels, over repeated splits or folds."""
    with running(as_json, details) as console:
        from sureset.jobs import compare as job

        check_outputs([data], report=report)
        settings = comparison.settings()
        if objective is not None:
            settings["objective"] = objective
        summary = job.compare(
            reading.table(data),
            columns.roles(target),
            task=task,
            by_class=sets.grouping,
            smooth=sets.smooth,
            trees=trees,
            on_progress=console.progress,
            **settings,
        )
        console.show(summary, report=report, title=f"Scores for {target} in {data.name}")


def demo(
    output: Annotated[
        Path | None, option("FOLDER", "Keep its files in this new folder.", "--output", "-o")
    ] = None,
    web: Annotated[
        bool, option(None, "Review some handwritten digits yourself, in the browser.", "--web")
    ] = False,
    port: Port = None,
    details: Details = False,
    as_json: Json = False,
) -> None:
    """Review one table and certify a rule for another, on real data, offline."""
    with running(as_json, details) as console, tempfile.TemporaryDirectory() as scratch:
        from sureset.jobs import demo

        ask = page_asker(console, web, port=port)
        if output is not None:
            require(
                output.parent.is_dir() and not output.exists(),
                f"{output} must be a new folder, inside one that exists.",
            )
            output.mkdir()
        folder = output or Path(scratch)
        summary = demo.review_demo(folder, ask)
        console.show(summary if web else summary + demo.fit_demo(folder, console.progress))
