"""The alarms on certified rules: a detector for each promise, whatever its risk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sureset._base.display import level
from sureset._base.errors import listing
from sureset._base.inputs import Array, Ints, require_within
from sureset._base.labels import Label
from sureset.certification.decisions import Decisions
from sureset.certification.policy import Policy
from sureset.certification.risk import Certificate
from sureset.monitoring.ledger import Trials, Watch
from sureset.monitoring.status import ERROR, MISSED


@dataclass(frozen=True)
class _Place:
    """Where one rule's answers and certificates stand among those of all the rules."""

    policy: Policy
    first: int
    counters: Ints
    """Each certificate's counter in its risk's watch, with a last entry of -1 for none."""


class RuleWatch:
    """Counts the decisions of a task's rules: none, one, or one for each label of a row.

    The answers of all the rules are numbered together, and each risk has a watch. That of the error
    has a counter for each answer, one for a pool of answers, and then one for each further promise.
    """

    def __init__(self, policies: Sequence[Policy], titles: Sequence[Label] | None = None) -> None:
        self.count = len(policies)
        self.names: list[Label] = [
            name if titles is None else f"{titles[at]}: {name}"
            for at, policy in enumerate(policies)
            for name in policy.class_names
        ]
        self.acceptable: list[int] = []
        self.promises: dict[str, list[Certificate | None]] = {ERROR: [None] * (len(self.names) + 1)}
        self._strata = policies[0].calibration.stratum_names if policies else ()
        self._places, first = list[_Place](), 0
        for policy in policies:
            is_open = np.asarray((policy.rule.gates.thresholds < np.inf).any(axis=0))
            self.acceptable += (first + np.flatnonzero(is_open)).tolist()
            counters = [
                self._enter(replace(one, answers=tuple(first + at for at in one.answers)))
                if _can_fail(one, is_open)
                else -1
                for one in policy.certificates
            ]
            self._places.append(_Place(policy, first, np.array([*counters, -1])))
            first += len(policy.class_names)

    def _enter(self, promise: Certificate) -> int:
        """Give a promise a counter. It is -1 where its answer's own counter does the counting."""
        own, is_pool = self.promises.setdefault(promise.risk, []), len(promise.answers) > 1
        at = len(self.names) if is_pool else promise.answers[0]
        if promise.risk == ERROR and promise.stratum is None and own[at] is None:
            own[at] = promise
            return at if is_pool else -1
        own.append(promise)
        return len(own) - 1

    def watches(self, risk: float) -> dict[str, Watch]:
        """Where a limit must allow for calibration's noise, that takes half of its risk."""
        watches = {}
        for kind, own in self.promises.items():
            is_certified = all(one.chance for one in own if one)
            share = risk / len(self.promises) / (1 if is_certified else 2)
            limits = [one.plausible_limit(share / len(own)) if one else 1.0 for one in own]
            # A row that one rule sends to review gets a label for the others' answers too.
            spans_layers = kind != ERROR or self.count > 1
            watches[kind] = Watch(
                np.array(limits), share, partial(self._broken, kind), spans_layers
            )
        return watches

    def trials(self, rows: Array, truths: Array) -> dict[str, Trials]:
        """The error's trials begin with each rule's own answer."""
        decided = rows["decided"]
        is_wrong = (decided >= 0) & (decided != truths)
        firsts = np.array([place.first for place in self._places])
        counters = {ERROR: [np.where(decided < 0, -1, decided + firsts)]}
        hits = {ERROR: [is_wrong]}
        for at, place in enumerate(self._places):
            given = decided[:, at]
            for kind, own in place.policy.rule.trials(
                given, rows["stratum"], given >= 0, truths[:, at]
            ):
                counters.setdefault(kind, []).append(place.counters[own])
                hits.setdefault(kind, []).append(is_wrong[:, at])
        return {
            kind: (np.column_stack(counters[kind]), np.column_stack(hits[kind]))
            for kind in counters
            if kind in self.promises
        }

    def identity(self) -> list[Any]:
        """Arrays that tell these rules from others. For format version 1, they must not change."""
        arrays: list[Any] = []
        for policy in (place.policy for place in self._places):
            if getattr(policy.proposer, "by_odds", True):
                limits, gates = [one.limit for one in policy.certificates], policy.rule.gates
                arrays += [gates.thresholds, gates.ceilings, limits]
            else:
                arrays += [policy.thresholds, policy.max_errors]
        return arrays

    def check(self, decided: Array) -> None:
        for column, place in zip(decided.T, self._places, strict=True):
            require_within(column, "decided", -1, len(place.policy.class_names) - 1)

    def title(self, promise: Certificate) -> str:
        """The answers and the stratum that a promise is about."""
        names = [self.names[column] for column in promise.answers]
        return "one of " * (len(names) > 1) + listing(names, most=3) + self._where(promise)

    def _where(self, promise: Certificate) -> str:
        return (
            "" if promise.stratum is None else f" in the stratum {self._strata[promise.stratum]!r}"
        )

    def _broken(self, kind: str, at: int) -> tuple[str, Label | None]:
        promise = self.promises[kind][at]
        assert promise is not None
        if kind == MISSED:
            rows = f"rows that are truly {self.title(promise)} are missed"
        elif kind != ERROR:
            rows = f"rows for {self.title(promise)} count as {kind}"
        elif len(promise.answers) == len(self.names):
            rows = f"accepted rows{self._where(promise)} are wrong"
        else:
            rows = f"rows accepted as {self.title(promise)} are wrong"
        label = None if promise.answers[1:] else self.names[promise.answers[0]]
        return f"over {level(promise.limit)} of the {rows}", label


def _can_fail(promise: Certificate, is_open: Array) -> bool:
    answers = is_open[list(promise.answers)] if promise.risk == ERROR else is_open
    return bool(promise.is_promised and promise.limit < 1 and answers.any())


def decided_by(decisions: Decisions) -> Ints:
    """The column that each row is accepted as, or -1. An audited row still counts as accepted."""
    return np.asarray(np.where(decisions.passed, decisions.top_columns, -1))
