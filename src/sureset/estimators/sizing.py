"""How many rows should calibrate. A certificate is starved of rows long before a model is.

The choice goes by counts and by the training rows' own held-out output. It never looks at a row
that may calibrate.
"""

import warnings
from collections.abc import Mapping

from sureset.certification.rehearsal import rehearse
from sureset.errors import SuresetWarning
from sureset.estimators.calibrators.base import Calibrator
from sureset.estimators.labelled import HeldOut
from sureset.estimators.recipe import Recipe
from sureset.models.base import Target

SMALL_SHARE, HALF, LARGE_SHARE = 0.25, 0.5, 0.7
# With room for this many errors, more calibration rows would hardly move a threshold.
_AMPLE_ERRORS, _SCANT_ERRORS = 100, 20
# Roughly how many times more errors a model makes with a half of the rows than with three quarters.
_LEARNING_GAIN = 1.15
_WORTH_TRAINING_AGAIN = 0.01


def first_share(recipe: Recipe, target: Target, rows: int) -> float:
    """The share of the rows to hold out at first."""
    if not recipe.sizes_split:
        return float(recipe.calibration_size)
    limit = recipe.max_error
    limit = min(limit.values(), default=None) if isinstance(limit, Mapping) else limit
    if not limit and recipe.max_missed in ("auto", 1):
        return SMALL_SHARE  # with costs alone, calibration rows bound the rule but don't choose it
    if not limit or recipe.max_missed not in ("auto", 1):
        return HALF
    promises = len(target.classes or "1") if recipe.per_class is True else 1
    errors = rows * limit / promises
    if errors * SMALL_SHARE >= _AMPLE_ERRORS:
        return SMALL_SHARE
    return LARGE_SHARE if promises > 1 and errors * HALF < _SCANT_ERRORS else HALF


def prefers_training(task: Calibrator, tuning: HeldOut, held_out: int) -> bool:
    """Whether half of the held-out rows would automate more by training than by calibrating."""
    recipe = task.recipe
    if recipe.max_error is None or tuning.y.ndim > 1 or recipe.max_missed not in ("auto", 1):
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SuresetWarning)
        rehearsal = task.calibration(HeldOut(tuning.table, tuning.rows, tuning.output), None)
    names = ("tolerance", "cutoff", "assurance", "per_class", "simultaneous")
    terms = {name: getattr(recipe, name) for name in names}
    limit = recipe.max_error
    as_it_is = rehearse(rehearsal, [held_out], limit, **terms)[0]
    eased = (
        {k: _eased(v) for k, v in limit.items()} if isinstance(limit, Mapping) else _eased(limit)
    )
    retrained = rehearse(rehearsal, [held_out // 2], eased, **terms)[0]
    return bool(retrained > as_it_is + _WORTH_TRAINING_AGAIN)


def _eased(limit: float) -> float:
    """A model with fewer errors does at a limit as this one would at a larger limit."""
    odds = _LEARNING_GAIN * limit / (1 - limit)
    return odds / (1 + odds)
