"""The table of other limits, as a summary shows it."""

from sureset._base.display import Block, Table
from sureset.certification.policy import Policy
from sureset.jobs.summary import Summary
from sureset.pipeline.predictor import Predictor

_HOW = "To {}, run: sureset recalibrate MODEL --max-error LIMIT -o NEW."


def choice_of_limits(predictor: Predictor) -> Summary:
    """A model with no rule has it among the details."""
    from sureset.pipeline.fitting.recertification import other_limits  # not needed to predict

    limits = other_limits(predictor)
    if limits is None:
        return Summary(facts={"limits": None})
    upright, (_, *remarks) = limits._table(), limits._blocks()
    header, *lines = zip(upright.header, *upright.rows, strict=True)
    table = Table(upright.title, header, lines)  # on its side, it leaves room on a screen
    policy = predictor.policy
    is_extra = isinstance(policy, Policy) and all(c.risk != "error" for c in policy.certificates)
    how = _HOW.format("add one to this rule" if is_extra else "take one, with no training")
    shown: list[Block] = [table, how] if policy else []
    return Summary([table, how, *remarks], {"limits": limits}, notes=shown)
