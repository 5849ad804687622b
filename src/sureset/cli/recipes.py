"""From the options of fit, calibrate and compare to a recipe for the chosen task."""

from collections.abc import Mapping
from typing import Any

from sureset.cli.options import gather, read_max_error
from sureset.errors import require


def by_class_rule(given: Mapping[str, Any]) -> bool | str:
    require(
        not given["clustered"] or given["by_class"] is not False,
        "--clustered and --no-by-class contradict each other. Give one of them.",
    )
    return "clustered" if given["clustered"] else given["by_class"] is not False and "auto"


def read_recipe(given: Mapping[str, Any]) -> Any:
    from sureset.estimators.recipe import ClassifierRecipe

    shared = {"max_error": read_max_error(given["max_error"]), "random_state": given["seed"]}
    return gather(ClassifierRecipe, given, by_class=by_class_rule(given), **shared)
