"""Another rule for a fitted model, from the calibration rows that it has, with no training."""

from dataclasses import replace

from sureset._base.errors import InputError, require, warn
from sureset.certification.certify import certified
from sureset.certification.limits import Limits
from sureset.pipeline.fitting.calibrator import calibrator_for
from sureset.pipeline.predictor import Predictor
from sureset.pipeline.recipe import Recipe


def recertify(old: Predictor, recipe: Recipe) -> Predictor:
    """The same model, guard and calibration, with the rule that the recipe asks for."""
    require(
        recipe.certifies,
        "There is no limit to certify. Give max_error or max_review (--max-error or --max-review).",
    )
    calibrator_for(recipe)  # refuses what the task can't certify
    if obstacle := _obstacle(old):
        raise InputError(obstacle)
    eligible = None
    if old.guard and old.policy:
        eligible = getattr(old.policy, "policies", [old.policy])[0].eligible
    elif old.guard:
        eligible = old.eligible
    policy = certified(old.calibration, recipe.rule, eligible=eligible, earlier=old.policy)
    if any(test.is_rolling for test in old.backtests):
        warn(
            "The test on later rows was made with the earlier limits, and not with these. To test "
            "these too, fit again with them."
        )
    return replace(old, recipe=recipe, policy=policy).after_step("recertify", old=old)


def other_limits(predictor: Predictor) -> Limits | None:
    """What `recertify` is expected to automate, if it can be used and tuning rows were kept."""
    recipe = predictor.recipe
    is_undefined = recipe.task == "regression" and not recipe.rule.decisive
    if not (predictor.tuning or predictor.policy) or is_undefined or _obstacle(predictor):
        return None
    return Limits._of(predictor.calibration, recipe.rule, predictor.policy)


def _obstacle(predictor: Predictor) -> str:
    for test in predictor.backtests:
        if test.is_rolling and not test.holds:
            return (
                f"This data changes with {test.column!r}: a promise failed on later rows. Other "
                "limits need such a test of their own, so fit again with them."
            )
    if predictor.policy or predictor.reads_output or predictor.eligible is not None:
        return ""
    return (
        "This model was fitted with no limit, and did not keep what a rule needs. Fit it again "
        "with the limit, or recalibrate it on fresh labelled rows."
    )
