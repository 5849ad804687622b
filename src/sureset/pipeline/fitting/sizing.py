"""How many rows should calibrate. A certificate is starved of rows long before a model is.

The choice goes by counts and by the training rows' own held-out output. It never looks at a row
that may calibrate.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace

from sureset._base.errors import SuresetWarning
from sureset.certification.rehearsal import eased, rehearse
from sureset.certification.spec import LimitByLabel
from sureset.models.base import Target
from sureset.pipeline.fitting.calibrator import Calibrator
from sureset.pipeline.fitting.labelled import HeldOut
from sureset.pipeline.recipe import Recipe

SMALL_SHARE, USUAL_SHARE, HALF, AMPLE_SHARE, LARGE_SHARE = 0.25, 0.4, 0.5, 0.55, 0.7
# With room for the first number of errors, more calibration rows would hardly move a threshold.
# With room for fewer than the last, hardly any threshold can pass.
_AMPLE_ERRORS, _SCANT_ERRORS, _FEWEST_ERRORS = 100, 20, 5
_AMPLE_MISSES, _MANY_CLASSES = 5, 10
# A model's errors fall about as this power of its training rows.
_LEARNING_RATE = 0.35
# Training again must cut the rows for review by this factor, with a point added to each side.
_WORTH_TRAINING_AGAIN = 0.96


def first_share(recipe: Recipe, target: Target, rows: int) -> float:
    """The share of the rows to hold out at first."""
    if not recipe.sizes_split:
        return float(recipe.calibration_size)
    limit = recipe.rule.max_error
    limit = min(limit.values(), default=None) if isinstance(limit, Mapping) else limit
    if not limit and recipe.rule.max_missed in ("auto", 1):
        return SMALL_SHARE  # with costs alone, calibration rows bound the rule but don't choose it
    if not limit or recipe.rule.max_missed not in ("auto", 1):
        return HALF
    promises = len(target.classes or "1") if recipe.rule.per_class is True else 1
    errors = rows * limit / promises
    if errors * SMALL_SHARE >= _AMPLE_ERRORS:
        return _least_share(recipe, target, rows)
    if promises > 2 and errors * HALF < _SCANT_ERRORS:
        return LARGE_SHARE
    return AMPLE_SHARE if promises > 1 or errors * USUAL_SHARE < _FEWEST_ERRORS else USUAL_SHARE


def second_share(task: Calibrator, tuning: HeldOut, share: float, rows: int) -> float:
    """The share to hold out after all: less, if those rows would automate more by training.

    Each smaller share is rehearsed on `tuning`, the held-out output of the first training rows.
    """
    recipe, limit = task.recipe, task.recipe.rule.max_error
    if limit is None or tuning.y.ndim > 1 or recipe.rule.max_missed not in ("auto", 1):
        return share
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SuresetWarning)
        rehearsal = task.calibration(HeldOut(tuning.table, tuning.rows, tuning.output), None)

    def for_review(other: float) -> float:
        gain = ((1 - other) / (1 - share)) ** _LEARNING_RATE
        easier = replace(recipe.rule, max_error=_eased(limit, gain), per_stratum=True)
        left = 1.01 - float(rehearse(rehearsal, [int(rows * other)], easier)[0])
        return left * _WORTH_TRAINING_AGAIN if other == share else left

    least = _least_share(recipe, tuning.table.target, rows)
    smaller = (other for other in (AMPLE_SHARE, USUAL_SHARE, SMALL_SHARE) if least <= other < share)
    return min((share, *smaller), key=for_review)


def _least_share(recipe: Recipe, target: Target, rows: int) -> float:
    """Among many thinly calibrated classes, some break the cap on missed rows by bad luck alone.

    That matters only where errors are allowed to come near the cap.
    """
    classes, limit = len(target.classes or ""), recipe.rule.max_error
    is_near = (
        recipe.rule.max_missed == "auto" and isinstance(limit, float) and 4 * limit > recipe.alpha
    )
    is_thin = rows * SMALL_SHARE * recipe.alpha < _AMPLE_MISSES * classes
    return USUAL_SHARE if is_near and is_thin and classes >= _MANY_CLASSES else SMALL_SHARE


def _eased(limit: LimitByLabel, gain: float) -> LimitByLabel:
    if isinstance(limit, Mapping):
        return {label: eased(own, gain) for label, own in limit.items()}
    return eased(limit, gain)
