"""Results in plain words, for the top of a report and for warnings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sureset.certification.outcomes import DecisionSummary
from sureset.display import Table, level, percent
from sureset.errors import warn
from sureset.evaluation.sets import Evaluation
from sureset.evaluation.singletons import SingletonError
from sureset.evaluation.verdict import BELOW_PROMISE, held
from sureset.inputs.arrays import Ints
from sureset.models.reliance import Reliance
from sureset.stats import Rate, independent, ratio, upper_bound
from sureset.workflows.summary import Summary

MOST_NAMED = 20


def rule(policy: Any) -> list[str]:
    if policy is None:
        return [
            "No row is automated, since no error limit was set. Give --max-error to certify "
            "which answers can be acted on without a person."
        ]
    return [str(policy.blocks()[0])]


def estimate(error: SingletonError) -> list[str]:
    opening = (
        f"Sets that hold the true label {level(1 - error.alpha)} of the time give a single label "
        f"on {percent(error.singleton_rate.value, 0)} of rows."
    )
    return [opening + _lone_errors("are estimated to be", error.overall, error.by_predicted)]


def decided(decisions: DecisionSummary | None, policy: Any) -> list[str]:
    if decisions is None:
        return rule(None)
    return [str(decisions.blocks()[0])]


def evaluated(evaluation: Evaluation) -> list[str]:
    short = [name for name, row in evaluation.by_class.items() if row.verdict == BELOW_PROMISE]
    by_label = {name: row.singleton_error for name, row in evaluation.by_predicted.items()}
    return [
        held("sets", "label", evaluation.coverage, evaluation.alpha, evaluation.verdict, short),
        f"{percent(evaluation.singleton_rate.value, 0)} of the rows got a single label."
        + _lone_errors("were", evaluation.singleton_error, by_label),
    ]


def _lone_errors(verb: str, overall: Rate, by_label: Mapping[Any, Rate]) -> str:
    if not overall.value >= 0:
        return ""
    text = (
        f" Those answers {verb} wrong {percent(overall.value)} of the time (with 95% confidence, "
        f"{percent(overall.low)} to {percent(overall.high)})"
    )
    given = sorted((rate.value, str(name)) for name, rate in by_label.items() if rate.rows)
    if len(given) < 2 or given[0][0] == given[-1][0]:
        return f"{text}."
    (least, best), (most, worst) = given[0], given[-1]
    return f"{text}: from {percent(least)} for a lone {best!r} to {percent(most)} for {worst!r}."


def reliance(models: Sequence[object]) -> Summary:
    """Which columns the models rely on, if they are blends."""
    found = Reliance.of(models)
    if found is None:
        return Summary()
    blocks = found.blocks()
    return Summary(blocks, {"reliance": found.shares}, [found], [str(blocks[0])])


def odd_rows(reasons: Sequence[str], rows: Ints, policy: Any) -> Summary:
    """The rows that the guard flags. A certified rule's own summary already lists them."""
    found = {reasons[at]: int(rows[at]) for at in np.argsort(-rows, kind="stable") if rows[at]}
    lines = [(reason, f"{count:,}") for reason, count in found.items()]
    title = "Rows unlike any in training, whose answers are less sure. Check their spelling."
    shown = [Table(title, ("cause", "rows"), lines)] if found and not policy else []
    return Summary(shown, {"odd_rows": found})


def flattery(fails: str, by_outcome: Any, own_wrong: int, own_rows: int) -> Summary:
    """A model is nearly always right on its training rows, so far fewer errors give them away.

    `by_outcome` counts the rows that it gets right, and those that it gets wrong.
    """
    rate, own = ratio(by_outcome[1], by_outcome.sum()), own_wrong / own_rows
    right, rows = independent(by_outcome[0], by_outcome.sum())
    wrong = rows - right
    plausible = 1 - upper_bound(own_rows - own_wrong, own_rows, 0.001)
    if not (rate < own / 2 and upper_bound(wrong, rows, 0.001) < plausible):
        return Summary(facts={"looks_like_training_rows": False})
    note = (
        f"These look like training rows: the model {fails} on {percent(rate)} of them, against "
        f"{percent(own)} in calibration. If so, the figures flatter it. Evaluate on rows that it "
        "never saw."
    )
    warn(note)
    return Summary([note], {"looks_like_training_rows": True}, headline=[note])


def unlabelled(rows: int) -> Summary:
    note = f"Rows without a label, which were left out: {rows:,}."
    return Summary([note] if rows else [], {"unlabelled_rows": rows})
