"""From the options of fit, calibrate and compare to a recipe for the chosen task."""

from collections.abc import Mapping, Sequence
from typing import Any

from sureset._base.errors import InputError, require
from sureset.cli.options import gather, read_by_class, read_share

_OF_SOME_TASKS = (
    "by_class",
    "clustered",
    "smooth",
    "objective",
    "tolerance",
    "cutoff",
    "bounds",
    "confidence",
    "logits",
    "weights",
)


def by_class_rule(given: Mapping[str, Any]) -> bool | str:
    require(
        not given["clustered"] or given["by_class"] is not False,
        "--clustered and --no-by-class contradict each other. Give one of them.",
    )
    return "clustered" if given["clustered"] else given["by_class"] is not False and "auto"


def read_bounds(texts: Sequence[str] | None) -> Any:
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


def read_recipe(given: Mapping[str, Any]) -> Any:
    from sureset.pipeline.fitting.calibrators.base import calibrator_type
    from sureset.pipeline.recipe import Recipe

    own = calibrator_type(given["task"]).settings
    for name in _OF_SOME_TASKS:
        require(
            name in own or given.get(name) is None or given[name] is False,
            f"--{name.replace('_', '-')} doesn't apply to --task {given['task']}. Leave it out.",
        )
    width, missed = given.get("tolerance"), given.get("max_missed")
    size = given.get("calibration_size", "auto")
    return gather(
        Recipe,
        given,
        max_error=read_by_class(given.get("max_error"), "--max-error"),
        max_missed="auto" if missed == ["auto"] else read_by_class(missed, "--max-missed"),
        miss_cost=read_by_class(given.get("miss_cost"), "--miss-cost"),
        tolerance=width if width is None or "%" in width else read_share(width, "--tolerance"),
        bounds=read_bounds(given.get("bounds")),
        random_state=given["seed"],
        by_class=by_class_rule(given),
        calibration_size=size if size == "auto" else read_share(size, "--calibration-size"),
    )
