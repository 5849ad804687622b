"""The few large numbers at the top of a report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sureset._base.display import level, percent
from sureset._base.rates import Rate
from sureset.certification.outcomes import DecisionSummary, decision_summary
from sureset.certification.policy import Policy
from sureset.evaluation.singletons import SingletonError
from sureset.plot.chart import shortened

_MOST = 4


@dataclass(frozen=True)
class Highlight:
    value: str
    meaning: str
    basis: str


def highlights(facts: Mapping[str, Any]) -> list[Highlight]:
    return [
        Highlight(
            percent(rate.value),
            meaning,
            f"{percent(rate.low)} to {percent(rate.high)}, on {rate.rows:,} {rows}",
        )
        for rate, meaning, rows in _rates(facts)
        if isinstance(rate, Rate) and rate.rows
    ][:_MOST]


def _rates(facts: Mapping[str, Any]) -> Iterator[tuple[Any, str, str]]:
    rows = "calibration rows" if "calibration" in facts else "evaluated rows"
    rule = facts.get("decisions") or facts.get("policy")
    if isinstance(rule, Policy):
        rule = decision_summary(rule.counts, rule)
    if isinstance(rule, DecisionSummary) and rule.accepted:
        yield rule.automated, "of rows are automated", rows
        yield rule.error, "of those are wrong", rows
        whose = shortened(repr(rule.most_missed))
        yield rule.missed, f"of the true {whose} rows are missed", rows
    if "coverage" in facts and "alpha" in facts:
        yield facts["coverage"], f"coverage ({level(1 - facts['alpha'])} promised)", rows
    share, error = facts.get("singleton_rate"), facts.get("singleton_error")
    if isinstance(error, SingletonError):
        share, error = error.singleton_rate, error.overall
    yield share, "of rows get a one-label set", rows
    yield error, "of one-label sets are wrong", rows
    yield getattr(facts.get("sets"), "all_labels", None), "of sets hold all true labels", rows
