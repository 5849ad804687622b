"""The alarms on a certified rule: how often accepted rows are wrong, and how many are missed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sureset.display import level
from sureset.errors import listing
from sureset.inputs.arrays import Array, Ints, require_within
from sureset.inputs.labels import Label
from sureset.monitoring.ledger import Trials, Watch
from sureset.monitoring.status import ERROR, MISSED
from sureset.stats import upper_bound


@dataclass(frozen=True)
class Promised:
    """One limit of a rule, on the rows that are given (or that truly have) some answers."""

    columns: tuple[int, ...]
    stratum: int | None
    limit: float
    rows: int | None = None
    """The calibration rows behind a limit that holds only on average. None if it is certified."""


class RuleWatch:
    """Counts the decisions of a task's rules: none, one, or one for each label of a row.

    The answers of all the rules are numbered together. The error watch has a counter for each
    answer, one for a pool of answers, and then one for each further promise.
    """

    def __init__(
        self, rules: Sequence[Any], strata: Sequence[Label], titles: Sequence[Label] | None = None
    ) -> None:
        self.count, self._strata = len(rules), strata
        self._widths = np.array([len(rule.class_names) for rule in rules], np.int64)
        self._firsts = np.cumsum(self._widths) - self._widths
        self.names: list[Label] = [
            name if titles is None else f"{titles[at]}: {name}"
            for at, rule in enumerate(rules)
            for name in rule.class_names
        ]
        self.acceptable = [
            first + column
            for first, rule in zip(self._firsts.tolist(), rules, strict=True)
            for column in np.flatnonzero(np.isfinite(rule.thresholds)).tolist()
        ]
        answers = len(self.names)
        self.errors: list[Promised | None] = [None] * (answers + 1)
        self.misses: list[Promised] = []
        for first, rule in zip(self._firsts.tolist(), rules, strict=True):
            for kind, promised in _promises(rule, first):
                at = promised.columns[0] if len(promised.columns) == 1 else answers
                if kind == MISSED:
                    self.misses.append(promised)
                elif promised.stratum is None and self.errors[at] is None:
                    self.errors[at] = promised
                else:
                    self.errors.append(promised)
        self._pools, self._missed = self._table(self.errors, answers), self._table(self.misses, 0)

    def _table(self, promises: Sequence[Promised | None], first: int) -> Ints:
        """The counters from `first` on, by stratum and answer. The last answer is none."""
        table = np.full((len(self._strata) + 1, len(self.names) + 1, 0), -1)
        for at, promised in enumerate(promises[first:], first):
            if promised is None:
                continue
            strata = slice(None) if promised.stratum is None else [promised.stratum]
            cells = np.ix_(np.arange(len(table))[strata], np.array(promised.columns))
            if not (is_free := (table[cells] < 0).all(axis=(0, 1))).any():
                table = np.dstack([table, np.full(table.shape[:2], -1)])
            table[..., is_free.argmax() if is_free.any() else -1][cells] = at
        return table

    def watches(self, risk: float) -> dict[str, Watch]:
        errors = np.array([one.limit if one else 1.0 for one in self.errors])
        misses = np.array([one.limit for one in self.misses], np.float64)
        for at, one in enumerate(self.misses):
            if one.rows is not None:
                # A sound calibration can be off by its own noise, which a long stream would expose.
                misses[at] = upper_bound(one.limit * one.rows, one.rows, risk / 2 / len(misses))
        return {
            # A row that one rule sends to review gets a label for the others' answers too.
            ERROR: Watch(errors, risk, self._wrong, spans_layers=self.count > 1),
            MISSED: Watch(misses, risk / 2, self._lost),
        }

    def trials(self, rows: Array, truths: Array) -> dict[str, Trials]:
        decided, strata = rows["decided"], rows["stratum"][:, None]
        given, true = (np.where(own < 0, -1, own + self._firsts) for own in (decided, truths))
        is_wrong = ((decided >= 0) & (decided != truths))[..., None]
        errors = np.concatenate([given[..., None], self._pools[strata, given]], axis=2)
        trials = {ERROR: errors, MISSED: self._missed[strata, true]}
        return {
            kind: (counters, np.broadcast_to(is_wrong, counters.shape))
            for kind, counters in trials.items()
            if counters.size
        }

    def check(self, decided: Array) -> None:
        for column, width in zip(decided.T, self._widths, strict=True):
            require_within(column, "decided", -1, width - 1)

    def title(self, promised: Promised) -> str:
        """The answers and the stratum that a promise is about."""
        names = [self.names[column] for column in promised.columns]
        where = "" if promised.stratum is None else f" in {self._strata[promised.stratum]!r}"
        return "one of " * (len(names) > 1) + listing(names, most=3) + where

    def _label(self, promised: Promised) -> Label | None:
        return None if promised.columns[1:] else self.names[promised.columns[0]]

    def _wrong(self, at: int) -> tuple[str, Label | None]:
        promised = self.errors[at]
        assert promised is not None
        is_all = promised.stratum is None and len(promised.columns) == len(self.names) > 1
        rows = "accepted rows" if is_all else f"rows accepted as {self.title(promised)}"
        return f"over {level(promised.limit)} of the {rows} are wrong", self._label(promised)

    def _lost(self, at: int) -> tuple[str, Label | None]:
        promised = self.misses[at]
        rows = f"rows that are truly {self.title(promised)}"
        return f"over {level(promised.limit)} of the {rows} are missed", self._label(promised)


def _promises(rule: Any, first: int) -> list[tuple[str, Promised]]:
    accepted = np.flatnonzero(np.isfinite(rule.thresholds)).tolist()
    if rule.per_class:
        return [(ERROR, Promised((first + at,), None, rule.max_errors[at])) for at in accepted]
    columns = tuple(range(first, first + len(rule.class_names)))
    return [(ERROR, Promised(columns, None, rule.max_errors[0]))] * bool(accepted)


def decided_by(decisions: Any) -> Ints:
    """The column that each row is accepted as, or -1. An audited row still counts as accepted."""
    return np.asarray(np.where(decisions.passed, decisions.top_columns, -1))
