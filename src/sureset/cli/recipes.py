"""From the options of fit, calibrate and compare to a recipe for the chosen task."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from sureset.cli.options import gather, read_max_error
from sureset.errors import require

_OF_SOME_TASKS = ("by_class", "clustered", "smooth", "objective", "tolerance", "cutoff")


def by_class_rule(given: Mapping[str, Any]) -> bool | str:
    require(
        not given["clustered"] or given["by_class"] is not False,
        "--clustered and --no-by-class contradict each other. Give one of them.",
    )
    return "clustered" if given["clustered"] else given["by_class"] is not False and "auto"


def read_recipe(given: Mapping[str, Any]) -> Any:
    from sureset.estimators.recipe import RECIPES
    from sureset.inputs.options import check_choice

    task = given["task"]
    check_choice(task, "--task", RECIPES)
    names = {field.name for field in fields(RECIPES[task])}
    names |= {"clustered"} if task == "classification" else set()
    for name in _OF_SOME_TASKS:
        require(
            name in names or given.get(name) is None or given[name] is False,
            f"--{name.replace('_', '-')} doesn't apply to --task {task}. Leave it out.",
        )
    settings = {"max_error": read_max_error(given.get("max_error")), "random_state": given["seed"]}
    if "by_class" in names:
        settings["by_class"] = by_class_rule(given)
    return gather(RECIPES[task], given, **settings)
