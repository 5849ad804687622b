"""Options that several commands share, and the parsing of their values."""

import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from sureset._base.errors import InputError, require

Settings = TypeVar("Settings")


def _option(kind: Any, panel: str | None, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, metavar=kind, **more)


def _column(text: str, *names: str) -> Any:
    return _option("COLUMN", "Columns", text, *names)


Model = Annotated[Path, typer.Argument(help="A file made by fit or calibrate.", metavar="MODEL")]
Data = Annotated[
    Path,
    typer.Argument(
        help="CSV, TSV, xlsx or Parquet: a file, a folder, or - for standard input.",
        metavar="DATA",
    ),
]
ModelOutput = Annotated[Path, _option("MODEL", None, "The model file to write.", "--output", "-o")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Details = Annotated[bool, typer.Option("--details", help="Print everything, not only the answer.")]
Report = Annotated[Path | None, _option("FILE.html", None, "Also write a page with figures.")]
Outcomes = Annotated[
    Path | None, _option("TABLE", None, "Take the labels from this table, matched by id.")
]
AllowDrift = Annotated[
    bool,
    typer.Option(
        "--allow-drift", help="Go on even if the batch looks broken, or a certificate lapses."
    ),
]
Task = Annotated[
    str, _option("NAME", None, "classification, regression, multilabel or (to calibrate) answers.")
]
Control = Annotated[
    str | None,
    _option("missed_share|all_labels", None, "Multi-label: what a set keeps within alpha."),
]
Scheduler = Annotated[
    str | None, _option("ADDRESS", None, "Run on this Dask cluster. DATA must be Parquet.")
]

Target = Annotated[str, _column("The column to predict, or for regression several: a,b.")]
KnownTarget = Annotated[
    str | None, _column("The true labels, if not in the model's target column.")
]
Ids = Annotated[list[str] | None, _column("Columns that name a row, for the output.", "--id")]
Features = Annotated[list[str] | None, _column("Use only these columns (default: all others).")]
Ignore = Annotated[list[str] | None, _column("Leave these columns out.")]
Keep = Annotated[list[str] | None, _column("Use these, even if they look like ids or leaks.")]
Categories = Annotated[list[str] | None, _column("Read these as categories, whatever they hold.")]
Text = Annotated[list[str] | None, _column("Read these as free text, such as messages.")]
Confidence = Annotated[str | None, _column("Answers: how sure the system was of each.")]
Groups = Annotated[str | None, _column("Rows that belong together, such as a household's.")]
Time = Annotated[
    str | None,
    _column("Dates or numbers that order the rows: earlier rows train, later calibrate."),
]
Strata = Annotated[str | None, _column("Categories that each get their own coverage.")]
Weights = Annotated[
    str | None, _column("How much likelier each row is among new rows, under covariate shift.")
]

_PROMISES = "Promises"
Alpha = Annotated[float, _option("SHARE", _PROMISES, "The share of sets that may miss.")]
OtherAlpha = Annotated[
    float | None, _option("SHARE", None, "The share of sets that may miss (default: the model's).")
]
MaxError = Annotated[
    list[str] | None,
    _option(
        "SHARE",
        _PROMISES,
        "Certify a rule with at most this error: 0.05, or by class, good=0.05,bad=0.1.",
    ),
]
MaxMissed = Annotated[
    list[str] | None,
    _option(
        "SHARE",
        _PROMISES,
        "Certify that at most this share of a class is accepted as another: 0.02, or yes=0.02. "
        "By default it is capped on average, and 1 lifts the cap.",
    ),
]
PerClass = Annotated[
    bool | None,
    _option(
        None,
        _PROMISES,
        "A certificate for each class, or one for all. By default, small classes share one.",
        "--per-class/--pooled",
        show_default=False,
    ),
]
Logits = Annotated[
    bool, typer.Option("--logits", help="The classes' columns hold logits, not probabilities.")
]
PerStratum = Annotated[bool, _option(None, _PROMISES, "With --strata, certify in each of them.")]
Simultaneous = Annotated[bool, _option(None, _PROMISES, "Make all certificates hold at once.")]
ReviewCost = Annotated[
    float | None, _option("COST", _PROMISES, "Choose the cheapest rule: what a review costs.")
]
MissCost = Annotated[
    list[str] | None,
    _option("COST", _PROMISES, "What a wrong decision costs: 100, or by true class, yes=100,no=5."),
]
Assurance = Annotated[float, _option("SHARE", _PROMISES, "How sure the certificate is.")]
Tolerance = Annotated[
    str | None,
    _option("WIDTH", _PROMISES, "Regression: an interval this narrow is decisive: 10, or 20%."),
]
Cutoff = Annotated[
    float | None,
    _option("VALUE", _PROMISES, "Regression: an interval on one side of this is decisive."),
]
Bounds = Annotated[
    list[str] | None,
    _option("LOW,HIGH", _PROMISES, "Regression: the possible values: 0,100 or 0, or price=0,"),
]
ByClass = Annotated[
    bool | None,
    _option(
        None,
        _PROMISES,
        "Coverage for each class with enough rows (the default), or only overall.",
        "--by-class/--no-by-class",
        show_default=False,
    ),
]
Clustered = Annotated[
    bool, _option(None, _PROMISES, "Coverage for clusters of similar classes.", "--clustered")
]
Smooth = Annotated[
    bool, _option(None, _PROMISES, "Break ties at random, for exact coverage.", "--smooth")
]

_METHOD = "Method"
Nonconformity = Annotated[str, _option("NAME", _METHOD, "The score, such as hinge, hcs or aps.")]
Objective = Annotated[
    str | None, _option("size|singletons", _METHOD, "What the automatic score aims for.")
]
Method = Annotated[str, _option("split|cv|oob", _METHOD, "Which rows calibrate.")]
CalibrationSize = Annotated[
    str, _option("SHARE", _METHOD, "The rows that a split holds out, or auto.")
]
Learner = Annotated[str | None, _option("NAME", _METHOD, "auto (a blend of models) or forest.")]
Folds = Annotated[int, _option("N", _METHOD, "The folds of --method cv.")]
Trees = Annotated[int, _option("N", _METHOD, "The forest's trees, or the blend's most.")]
Seed = Annotated[int, _option("N", _METHOD, "Makes every random choice repeatable.")]
DrawSeed = Annotated[
    int | None, _option("N", None, "For smoothing and audits (default: the model's).")
]

_READING = "Reading the table (each is found out unless given)"
Encoding = Annotated[str | None, _option("NAME", _READING, "Such as utf-8 or cp1252.")]
Delimiter = Annotated[str | None, _option("CHARACTER", _READING, "Such as ';' or tab.")]
Sheet = Annotated[str | None, _option("NAME", _READING, "The sheet of a workbook.")]
Decimal = Annotated[str | None, _option(".|,", _READING, "The decimal mark.")]
DayFirst = Annotated[
    bool | None,
    _option(
        None, _READING, "How to read 01/02/2024.", "--day-first/--month-first", show_default=False
    ),
]


def gather(kind: type[Settings], given: Mapping[str, Any], **others: Any) -> Settings:
    """Build settings from the options of the same names. One that is None keeps its default."""
    values = {field.name: given.get(field.name) for field in fields(kind)} | others  # type: ignore[arg-type]
    return kind(
        **{
            name: tuple(value) if isinstance(value, list) else value
            for name, value in values.items()
            if value is not None
        }
    )


def table_input(given: Mapping[str, Any]) -> Any:
    from sureset.data.layout import Input

    return gather(Input, given, path=given["data"])


def read_share(text: str, option: str) -> float:
    """
    >>> read_share("5%", "--max-error"), read_share("0.05", "--max-error")
    (0.05, 0.05)
    """
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise InputError(f"{option} must be a number such as 0.05, not {text!r}.") from None


def read_by_class(texts: list[str] | None, option: str) -> float | dict[str, float] | None:
    """
    >>> read_by_class(["good=0.05,<=50K=1%", "yes, twice=0.1"], "--max-error")
    {'good': 0.05, '<=50K': 0.01, 'yes, twice': 0.1}
    """
    if not texts:
        return None
    if len(texts) == 1 and "=" not in texts[0]:
        return read_share(texts[0], option)
    pair = r"\s*(.+?)\s*=\s*([\d.eE-]+%?)\s*(?:,|$)"
    require(
        all(not re.sub(pair, "", text) for text in texts),
        f"{option} takes one number, or one for each class, as in good=0.05,bad=0.1.",
    )
    pairs = [found for text in texts for found in re.findall(pair, text)]
    return {label: read_share(share, option) for label, share in pairs}
