"""The commands that take a saved model: predict, evaluate, monitor, recalibrate and others."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sureset._base.errors import require
from sureset.cli.console import DRIFT, check_outputs, running
from sureset.cli.options import (
    Data,
    Details,
    Groups,
    Ids,
    Json,
    Model,
    ModelOutput,
    OptionGroup,
    ReadingOptions,
    Report,
    Strata,
    Weights,
    Without,
    column,
    option,
)
from sureset.cli.recipes import RuleOptions

if TYPE_CHECKING:  # --help imports no numeric library
    from sureset.jobs.job import Runner
    from sureset.jobs.tasks.task import Request

Alpha = Annotated[
    float | None, option("SHARE", "The share of sets that may miss (default: the model's).")
]
Outcomes = Annotated[
    Path | None, option("TABLE", "Take the labels from this table, matched by id.")
]
AllowDrift = Annotated[
    bool,
    option(None, "Go on even if the batch looks broken, or a certificate lapses.", "--allow-drift"),
]
Control = Annotated[
    str | None, option("missed_share|all_labels", "Multi-label: what a set keeps within alpha.")
]
Explain = Annotated[
    bool, option(None, "Add the columns or words that most moved each answer.", "--explain")
]
Seed = Annotated[int | None, option("N", "For other draws in smoothing and audits.")]
Scheduler = Annotated[
    str | None, option("ADDRESS", "Run on this Dask cluster. DATA must be Parquet.")
]


@dataclass(frozen=True)
class BatchColumnOptions(OptionGroup):
    """The columns of a batch that are not where the model expects them."""

    target: Annotated[
        str | None, column("The true labels, if not in the model's target column.")
    ] = None
    ids: Ids = None
    groups: Groups = None
    strata: Strata = None
    weights: Weights = None

    def request(self, **others: Any) -> "Request":
        """What is asked of the model: these columns, and a command's other options."""
        from sureset.jobs.tasks.task import Request

        return Request(**self.settings(), **others)


@dataclass(frozen=True)
class PredictOptions(OptionGroup):
    """What is written for each row."""

    alpha: Alpha = None
    p_values: Annotated[bool, option(None, "Add each label's.", "--p-values")] = False
    probabilities: Annotated[
        bool, option(None, "Add each class's calibrated probability.", "--probabilities")
    ] = False
    explain: Explain = False
    audit: Annotated[
        float | None, option("SHARE", "Send this share of all rows to audit (with --queue: 0.05).")
    ] = None
    allow_drift: AllowDrift = False
    quantiles: Annotated[
        list[float] | None, option("SHARE", "Regression: add this quantile.", "--quantile")
    ] = None
    exceeding: Annotated[
        list[float] | None, option("VALUE", "Regression: add the probability of exceeding this.")
    ] = None
    control: Control = None
    seed: Seed = None


def predict(
    *,
    model: Model,
    data: Data,
    output: Annotated[
        Path, option("FILE", "CSV, TSV, xlsx or Parquet; - prints CSV.", "--output", "-o")
    ],
    queue: Annotated[
        Path | None, option("FILE", "Also write the rows for people, with an audit first.")
    ] = None,
    asked: PredictOptions,
    scheduler: Scheduler = None,
    details: Details = False,
    as_json: Json = False,
    columns: Annotated[BatchColumnOptions, Without("target", "groups")],
    reading: ReadingOptions,
) -> None:
    """Write a set, and a decision if the model is certified, for every row."""
    with running(as_json, details) as console, _runner(scheduler) as run:
        from sureset.jobs import predict as job

        is_printed = str(output) == "-"
        require(not (is_printed and as_json), "--json needs standard output. Give -o a file name.")
        request = columns.request(**asked.settings())
        summary = job.predict(
            model,
            reading.table(data),
            output,
            request,
            run=run,
            on_progress=console.progress,
            queue=queue,
        )
        console.show(summary, beside_table=is_printed)


def evaluate(
    *,
    model: Model,
    data: Data,
    alpha: Alpha = None,
    outcomes: Outcomes = None,
    report: Report = None,
    control: Control = None,
    seed: Seed = None,
    allow_drift: AllowDrift = False,
    scheduler: Scheduler = None,
    details: Details = False,
    as_json: Json = False,
    columns: Annotated[BatchColumnOptions, Without("groups", "strata")],
    strata: Annotated[
        str | None, option("COLUMN", "Report coverage and decisions by this column.")
    ] = None,
    groups: Annotated[
        str | None, option("COLUMN", "Rows that belong together. By default, as at fit.")
    ] = None,
    audit: Annotated[
        float | None, option("SHARE", "The table holds only this share of the accepted rows.")
    ] = None,
    exceeding: Annotated[
        list[float] | None, option("VALUE", "Regression: check the probability of exceeding this.")
    ] = None,
    reading: ReadingOptions,
) -> None:
    """Check a model's promises against rows with known labels."""
    with running(as_json, details) as console, _runner(scheduler) as run:
        from sureset.jobs import evaluate as job

        check_outputs([model, data, *filter(None, [outcomes])], report=report)
        request = columns.request(
            alpha=alpha,
            outcomes=outcomes,
            figures=report is not None,
            control=control,
            seed=seed,
            strata=strata,
            groups=groups,
            audit=audit,
            allow_drift=allow_drift,
            exceeding=tuple(exceeding or ()),
        )
        summary = job.evaluate(
            model, reading.table(data), request, run=run, on_progress=console.progress
        )
        console.show(summary, report=report, title=f"{model.name} on {data.name}")


@dataclass(frozen=True)
class MonitorOptions(OptionGroup):
    """The settings of `Monitor`. One that is not given stays as the state has it."""

    alpha: Alpha = None
    adapt: Annotated[
        bool | None, option(None, "Let labels steer the sets or intervals.", "--adapt")
    ] = None
    false_alarm: Annotated[
        float | None, option("SHARE", "The chance of any false alarm, ever (default: 0.01).")
    ] = None
    window: Annotated[
        int | None, option("ROWS", "How far back rows are recognised (default: 250,000).")
    ] = None


def monitor(
    *,
    model: Model,
    data: Data,
    state: Annotated[
        Path | None, option("FILE", "What it has seen so far (default: MODEL's name.state).")
    ] = None,
    output: Annotated[
        Path | None, option("FILE", "Write the sets or intervals.", "--output", "-o")
    ] = None,
    outcomes: Outcomes = None,
    report: Report = None,
    watching: MonitorOptions,
    allow_drift: AllowDrift = False,
    details: Details = False,
    as_json: Json = False,
    columns: Annotated[BatchColumnOptions, Without("weights")],
    reading: ReadingOptions,
) -> None:
    """Feed one more batch, with or without labels, and say whether the promises still hold.

    Late labels need only the id and the target. Exits with 3 if a promise has failed.
    """
    with running(as_json, details) as console:
        from sureset.jobs import monitor as job

        state = state or job.state_beside(model)
        check_outputs(
            [model, data, *filter(None, [outcomes])], report=report, others=[state, output]
        )
        summary = job.monitor(
            model,
            reading.table(data),
            state,
            columns.request(alpha=watching.alpha, outcomes=outcomes, allow_drift=allow_drift),
            watching.settings(),
            output=output,
            on_progress=console.progress,
        )
        console.show(summary, report=report, title=f"The stream of {model.name}")
    if not summary["holds"]:
        raise typer.Exit(DRIFT)


def recalibrate(
    *,
    model: Model,
    data: Annotated[
        Path | None, typer.Argument(help="Fresh labelled rows, if any.", metavar="[DATA]")
    ] = None,
    output: ModelOutput,
    outcomes: Outcomes = None,
    report: Report = None,
    allow_drift: AllowDrift = False,
    details: Details = False,
    as_json: Json = False,
    rule: Annotated[RuleOptions, Without("assurance", "per_stratum", "simultaneous")],
    assurance: Annotated[
        float | None,
        option("SHARE", "How sure the certificate is (default: the model's).", panel="Promises"),
    ] = None,
    columns: Annotated[BatchColumnOptions, Without("weights")],
    reading: ReadingOptions,
) -> None:
    """Make a new rule from fresh labelled rows, or with other limits, with no training.

    Give whole batches, and leave the label blank where it is unknown.
    """
    with running(as_json, details) as console:
        from sureset.jobs import recalibrate as job

        check_outputs([model, *filter(None, [data, outcomes])], model=output, report=report)
        limits = rule.settings() | dict.fromkeys(("per_stratum", "simultaneous"))
        limits["assurance"] = assurance
        request = columns.request(
            outcomes=outcomes, allow_drift=allow_drift, figures=report is not None
        )
        if data is None:
            require(
                not (outcomes or columns.settings() or reading.settings()),
                "Some of these options are about a table. Give the table too, or leave them out.",
            )
            summary = job.recertify(model, limits, output, figures=request.figures)
        else:
            summary = job.recalibrate(model, reading.table(data), request, output, limits)
        how = f"recalibrated on {data.name}" if data else "with other limits"
        console.show(summary, report=report, title=f"{model.name}, {how}")


def info(
    model: Model, alpha: Alpha = None, details: Details = False, as_json: Json = False
) -> None:
    """Show what a model file holds and what it promises."""
    with running(as_json, details) as console:
        from sureset.jobs import info as job

        console.show(job.info(model, BatchColumnOptions().request(alpha=alpha)))


def encoder(
    model: Model,
    output: Annotated[
        Path | None, option("FOLDER", "Where to put it (default: beside MODEL).", "--output", "-o")
    ] = None,
    as_json: Json = False,
) -> None:
    """Copy a model's encoder to a folder, downloading it if need be, for use with no network."""
    with running(as_json) as console:
        from sureset.jobs.encoder import fetch_encoder

        console.show(fetch_encoder(model, output))


@contextmanager
def _runner(scheduler: str | None) -> Iterator["Runner"]:
    """Where a command's chunks run: here, or on the cluster that --scheduler names."""
    if scheduler is None:
        from sureset.jobs.job import run_here

        yield run_here
    else:
        from sureset.dask import cluster_runner

        with cluster_runner(scheduler) as run:
            yield run
