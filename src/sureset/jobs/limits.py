"""The table of other limits, as a summary shows it."""

from sureset._base.display import Table, level
from sureset.certification.policy import Policy
from sureset.jobs.summary import Summary
from sureset.pipeline.predictor import Predictor

_CAUTION = "Choose once: trying limits until one passes weakens the promise."
_HOW = "To {}, run: sureset recalibrate MODEL --max-error LIMIT -o NEW."


def choice_of_limits(predictor: Predictor, automates: bool) -> Summary:
    from sureset.pipeline.fitting.recertification import other_limits  # not needed to predict

    limits = other_limits(predictor)
    if limits is None:
        return Summary(facts={"limits": None})
    if not automates and limits._is_hopeless():
        none = f"No limit on error up to {level(max(limits.ranges))} is likely to automate any row."
        return Summary(facts={"limits": limits}, notes=[none])
    upright, policy, purpose = limits._table(), predictor.policy, "take one, with no training"
    header, *lines = zip(upright.header, *upright.rows, strict=True)
    # On its side it leaves room on a screen, and in its title the caution can't be cut off.
    table = Table(f"{upright.title}. {_CAUTION}", header, lines)
    if predictor.recipe.rule.max_review is not None:
        purpose = "take one in place of --max-review"
    elif isinstance(policy, Policy) and all(c.risk != "error" for c in policy.certificates):
        purpose = "add one to this rule"
    return Summary(facts={"limits": limits}, notes=[table, _HOW.format(purpose)])
