"""A rule's promises against labelled rows: the test of each, and the verdict in words."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from sureset._base.display import level, percent
from sureset._base.errors import listing
from sureset._base.labels import Label
from sureset._base.rates import FALSE_ALARM_RATE, TOO_FEW_LABELS, Count, Rate, independent
from sureset.certification.risk import Certificate
from sureset.evaluation.coverage import AS_PROMISED, BELOW_PROMISE, NO_PROMISE

NONE_ACCEPTED, NOT_CONFIRMED = "none accepted", "not confirmed"
_DOUBT = 0.3
"""Shared among the promises. A batch and its calibration must each be that unlucky, so few are."""
_NAMED = 2


@dataclass(frozen=True)
class PromiseCheck:
    """One promise of a rule against labelled rows.

    Attributes
    ----------
    risk : {"error", "missed"}
    labels : tuple
        The classes that it is about.
    stratum : label or None
    limit : float
    is_certified : bool
        False where the limit holds only on average over calibration sets.
    losses : int
        The rows that were accepted and wrong, among the `rate.rows` that it is about.
    rate : Rate
    verdict : str
    """

    risk: str
    labels: tuple[Label, ...]
    stratum: Label | None
    limit: float
    is_certified: bool
    losses: int
    rate: Rate
    verdict: str


def verdict_on(promise: Certificate, losses: Count, trials: Count, part: float) -> str:
    """`part` is this promise's part of the false alarms that all of them may raise."""
    from scipy.special import betainc

    if not trials:
        return NONE_ACCEPTED if promise.is_promised else NO_PROMISE
    if math.isnan(rate := Rate.of(losses, trials).value):
        return TOO_FEW_LABELS
    lost, among = independent(losses, trials)

    def is_beyond(chance: float) -> bool:
        limit = promise._plausible_limit(chance)
        return bool(lost and betainc(lost, among - lost + 1, limit) < chance)

    if is_beyond(FALSE_ALARM_RATE * part / (1 if promise.chance else 2)):
        return BELOW_PROMISE
    # A sound rule sits under a certified limit, but on either side of a cap that holds on average.
    is_doubtful = rate > promise.limit and (promise.chance or is_beyond(_DOUBT * part))
    return NOT_CONFIRMED if is_doubtful else AS_PROMISED


def worst_verdict(verdicts: Collection[str | None]) -> str:
    ranked = BELOW_PROMISE, NOT_CONFIRMED, AS_PROMISED, TOO_FEW_LABELS, NONE_ACCEPTED
    return next((verdict for verdict in ranked if verdict in verdicts), NO_PROMISE)


def verdict_in_words(
    verdict: str, checks: Mapping[str, Sequence[PromiseCheck]], has_classes: bool
) -> str:
    """The verdict and its causes. `checks` go by the words that say whose they are, if any."""

    def excess(whose: str, check: PromiseCheck) -> str:
        whose = f" for {listing(check.labels, _NAMED)}" * has_classes + whose
        whose += " taken together" * (has_classes and len(check.labels) > 1)
        where = "" if check.stratum is None else f" in the stratum {check.stratum!r}"
        what = "error" if check.risk == "error" else "the share missed"
        bound = "limit" if check.is_certified else "cap"
        rate, limit = percent(check.rate.value), level(check.limit)
        return f"{what} is {rate}{whose}{where}, over the {bound} of {limit}"

    over = [
        (whose, check)
        for whose, own in checks.items()
        for check in own
        if check.verdict == verdict and check.rate.value > check.limit
    ]
    if not over:
        return f"Verdict: {verdict}."
    over.sort(key=lambda pair: pair[1].limit - pair[1].rate.low)  # the surest excess first
    if verdict == AS_PROMISED:
        return (
            f"Verdict: {verdict}. Although {excess(*over[0])}, that cap holds only on average, "
            "and chance can explain the gap. Give max_missed (--max-missed) to "
            "certify a limit."
        )
    more = f", and {len(over) - _NAMED:,} more" if len(over) > _NAMED else ""
    causes = "; ".join(excess(*pair) for pair in over[:_NAMED]) + more
    return f"Verdict: {verdict}: {causes}." + (
        " Chance could explain that much, so these rows show neither that the promise holds nor "
        "that it is broken. Check again on more rows."
    ) * (verdict == NOT_CONFIRMED)
