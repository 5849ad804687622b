"""The groups of options that make a model, and the recipe that they come to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from sureset._base.errors import InputError, require
from sureset.cli.options import Groups, Ids, OptionGroup, Strata, Weights, column, option

if TYPE_CHECKING:  # --help imports no numeric library
    from sureset.jobs.labelled import Roles
    from sureset.pipeline.recipe import Recipe

_OF_SOME_TASKS = (
    *("by_class", "clustered", "smooth", "objective", "tolerance", "cutoff", "bounds"),
    *("every_class", "confidence", "logits", "weights"),
)
_promise, _method = partial(option, panel="Promises"), partial(option, panel="Method")
_Pair = tuple[float | None, float | None]
Texts = list[str] | None
"""An option that may be given several times."""


@dataclass(frozen=True)
class ColumnOptions(OptionGroup):
    """Which columns of a labelled table are what."""

    ids: Ids = None
    features: Annotated[Texts, column("Use only these columns (default: all others).")] = None
    confidence: Annotated[str | None, column("Answers: how sure the system was of each.")] = None
    ignore: Annotated[Texts, column("Leave these columns out.")] = None
    keep: Annotated[Texts, column("Use these, even if they look like ids or leaks.")] = None
    categories: Annotated[Texts, column("Read these as categories, whatever they hold.")] = None
    text: Annotated[Texts, column("Read these as free text, such as messages.")] = None
    groups: Groups = None
    strata: Strata = None
    weights: Weights = None
    time: Annotated[
        str | None,
        column("Dates or numbers that order the rows, to test on later ones; or none."),
    ] = None

    def _parsed(self) -> dict[str, object]:
        features = [self.confidence] if self.confidence else self.features
        return {"features": features, "confidence": None}

    def roles(self, target: str, *, logits: bool = False) -> "Roles":
        from sureset.jobs.labelled import Roles

        return Roles(target=target, logits=logits, **self.settings())


@dataclass(frozen=True)
class SetOptions(OptionGroup):
    """What the sets promise."""

    alpha: Annotated[float, _promise("SHARE", "The share of sets that may miss.")] = 0.1
    by_class: Annotated[
        bool | None,
        _promise(
            None,
            "Coverage for each class with enough rows (the default), or only overall.",
            "--by-class/--no-by-class",
        ),
    ] = None
    every_class: Annotated[
        bool, _promise(None, "The full coverage for every class, however small.", "--every-class")
    ] = False
    clustered: Annotated[
        bool, _promise(None, "Coverage for clusters of similar classes.", "--clustered")
    ] = False
    smooth: Annotated[
        bool, _promise(None, "Break ties at random, for exact coverage.", "--smooth")
    ] = False

    @property
    def grouping(self) -> bool | str:
        """The library's `by_class`."""
        require(
            not self.clustered or self.by_class is not False,
            "--clustered and --no-by-class contradict each other. Give one of them.",
        )
        grouping = "clustered" if self.clustered else self.by_class is not False and "auto"
        require(
            grouping == "auto" or not self.every_class,
            "--every-class contradicts --no-by-class and --clustered. Give one of them.",
        )
        return self.every_class or grouping

    def _parsed(self) -> dict[str, object]:
        return {"by_class": self.grouping, "clustered": None, "every_class": None}


@dataclass(frozen=True)
class RuleOptions(OptionGroup):
    """What a rule promises: the fields of `RuleSpec`, as they are typed."""

    max_error: Annotated[
        Texts,
        _promise(
            "SHARE",
            "Certify a rule with at most this error: 0.05, or by class, good=0.05,bad=0.1. "
            "Regression also needs --tolerance or --cutoff.",
        ),
    ] = None
    max_missed: Annotated[
        Texts,
        _promise(
            "SHARE",
            "Certify that at most this share of a class is accepted as another: 0.02, or yes=0.02. "
            "By default it is capped on average, and 1 lifts the cap.",
        ),
    ] = None
    max_review: Annotated[
        str | None,
        _promise("SHARE", "Certify the least error that leaves at most this share for people."),
    ] = None
    assurance: Annotated[float, _promise("SHARE", "How sure the certificate is.")] = 0.9
    per_class: Annotated[
        bool | None,
        _promise(
            None,
            "A certificate for each class, or one for all. By default, small classes share one.",
            "--per-class/--pooled",
        ),
    ] = None
    per_stratum: Annotated[bool, _promise(None, "With --strata, certify in each of them.")] = True
    simultaneous: Annotated[bool, _promise(None, "Make all certificates hold at once.")] = True
    review_cost: Annotated[
        float | None, _promise("COST", "Choose the cheapest rule: what a review costs.")
    ] = None
    miss_cost: Annotated[
        Texts, _promise("COST", "What a wrong decision costs: 100, or by true class, yes=100,no=5.")
    ] = None
    tolerance: Annotated[
        str | None,
        _promise("WIDTH", "Regression: an interval this narrow is decisive: 10, or 20%."),
    ] = None
    cutoff: Annotated[
        float | None, _promise("VALUE", "Regression: an interval on one side of this is decisive.")
    ] = None

    def _parsed(self) -> dict[str, object]:
        width, missed, review = self.tolerance, self.max_missed, self.max_review
        return {
            "max_error": read_by_class(self.max_error, "--max-error"),
            "max_missed": "auto" if missed == ["auto"] else read_by_class(missed, "--max-missed"),
            "max_review": None if review is None else read_share(review, "--max-review"),
            "miss_cost": read_by_class(self.miss_cost, "--miss-cost"),
            "tolerance": width
            if width is None or "%" in width
            else read_share(width, "--tolerance"),
        }


Objective = Annotated[str | None, _method("size|singletons", "What the automatic score aims for.")]
Trees = Annotated[int, _method("N", "The forest's trees, or the blend's most.")]
Encoder = Annotated[
    str | None,
    _method(
        "NAME", "Download and use a pretrained reader of text: auto, a model's name, or a folder."
    ),
]
Seed = Annotated[int, _method("N", "Makes every random choice repeatable.")]


@dataclass(frozen=True)
class ScoreOptions(OptionGroup):
    """How a model's output becomes sets or intervals."""

    bounds: Annotated[
        Texts,
        _promise("LOW,HIGH", "Regression: the least and greatest value. Either may be blank."),
    ] = None
    nonconformity: Annotated[str, _method("NAME", "The score, such as hinge, hcs or aps.")] = "auto"
    objective: Objective = None

    def _parsed(self) -> dict[str, object]:
        return {"bounds": read_bounds(self.bounds)}


@dataclass(frozen=True)
class MethodOptions(OptionGroup):
    """Which model is trained, and on which rows."""

    model: Annotated[str | None, _method("NAME", "auto (a blend of models) or forest.")] = None
    method: Annotated[str, _method("split|cv|oob", "Which rows calibrate.")] = "split"
    calibration_size: Annotated[
        str, _method("SHARE", "The rows that a split holds out, or auto.")
    ] = "auto"
    folds: Annotated[int, _method("N", "The folds of --method cv.")] = 5
    trees: Trees = 300
    encoder: Encoder = None

    def _parsed(self) -> dict[str, object]:
        if self.calibration_size == "auto":
            return {}
        return {"calibration_size": read_share(self.calibration_size, "--calibration-size")}


def read_recipe(
    task: str, columns: ColumnOptions, *groups: OptionGroup, seed: int, logits: bool = False
) -> "Recipe":
    """The recipe that these options ask for, unless one of them is not for this task."""
    from sureset.pipeline.fitting.calibrator import calibrator_type
    from sureset.pipeline.recipe import Recipe

    allowed = calibrator_type(task).settings
    typed = {name: value for group in (columns, *groups) for name, value in vars(group).items()}
    typed["logits"] = logits
    for name in _OF_SOME_TASKS:
        if name not in allowed and typed[name] is not None and typed[name] is not False:
            is_for_numbers = name in calibrator_type("regression").settings
            advice = ", or give --task regression" * (is_for_numbers and task == "classification")
            raise InputError(
                f"--{name.replace('_', '-')} doesn't apply to --task {task}. Leave it out{advice}."
            )
    settings = {name: value for group in groups for name, value in group.settings().items()}
    settings |= {"keep": columns.keep, "text": columns.text}
    return Recipe.of(task=task, random_state=seed, logits=logits, **settings)


def read_share(text: str, option: str) -> float:
    """
    >>> read_share("5%", "--max-error"), read_share("0.05", "--max-error")
    (0.05, 0.05)
    """
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise InputError(f"{option} must be a number such as 0.05, not {text!r}.") from None


def read_by_class(texts: Texts, option: str) -> float | dict[str, float] | None:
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


def read_bounds(texts: Sequence[str] | None) -> _Pair | dict[str, _Pair] | None:
    """One pair for all targets, or a pair for each target that is named.

    >>> read_bounds(["0,"]), read_bounds(["age=0,120", "loss=,0"])
    ((0.0, None), {'age': (0.0, 120.0), 'loss': (None, 0.0)})
    """
    found = {}
    for name, _, pair in (text.rpartition("=") for text in texts or ()):
        try:
            low, high = (float(end) if end.strip() else None for end in pair.split(","))
        except ValueError:
            raise InputError(
                f"--bounds takes a lower and an upper bound with a comma between, not {pair!r}. "
                "Leave a side empty for no bound, as in --bounds 0,"
            ) from None
        found[name] = low, high
    require("" not in found or len(found) == 1, "Name the target in every --bounds, or in none.")
    return found.get("", found or None)
