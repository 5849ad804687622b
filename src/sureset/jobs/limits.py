"""The table of other limits, as a summary shows it."""

from sureset.jobs.summary import Summary
from sureset.pipeline.predictor import Predictor

_HOW = "To take one, with no training, run: sureset recalibrate MODEL --max-error LIMIT -o NEW."


def choice_of_limits(predictor: Predictor) -> Summary:
    """A model with no rule has it among the details."""
    from sureset.pipeline.fitting.recertification import other_limits  # not needed to predict

    limits = other_limits(predictor)
    if limits is None:
        return Summary(facts={"limits": None})
    table, *remarks = limits._blocks()
    shown = [table, _HOW] if predictor.policy else []
    return Summary([table, _HOW, *remarks], {"limits": limits}, notes=shown)
