"""What the detectors watch, and how common each event may be: drift, coverage and the rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from sureset._base.display import level, percent
from sureset._base.errors import listing
from sureset._base.inputs import Array, Floats, Ints, require_within
from sureset._base.labels import Label
from sureset._base.rates import upper_bound
from sureset.certification.multilabel import MultilabelPolicy
from sureset.certification.policy import Policy
from sureset.certification.risk import Certificate
from sureset.conformal.calibration import Calibration
from sureset.conformal.pools import EVERYONE
from sureset.monitoring.detectors import Trials, Watch
from sureset.monitoring.status import ERROR, MISSED

LESS_AND_MORE_CONFIDENT = ("the model is less confident", "the model is more confident")
_QUANTILES = np.array([0.02, 0.1, 0.3, 0.5, 0.8])
_MOST_GROUPS = 32
# Marks this share of the calibration's range apart differ by more than rounding explains.
_MARK_PRECISION = 2e-4
MARKS_PER_LABEL = 10 / _MARK_PRECISION


class DriftWatch:
    """Whether the model's answers are spread as they were in calibration. It needs no labels.

    Its events are a signal (a top probability, say) below, or above, each of a few quantiles, and
    a top label inside, or outside, each group of classes. Each limit is an upper confidence bound,
    because a long stream would otherwise expose the calibration sample's own noise as drift.
    `slack` is how far signals may be off where calibration's came from other models.
    """

    def __init__(
        self,
        signal: Array,
        top: Ints | None = None,
        names: Sequence[Label] = (),
        *,
        slack: float = 0.0,
        findings: tuple[str, str] = LESS_AND_MORE_CONFIDENT,
    ) -> None:
        self._names, self._findings = names, findings
        ordered, self._rows = np.sort(signal).astype(np.float64), len(signal)
        ranks = (_QUANTILES * self._rows).astype(np.int64)
        self._edges, self._groups = ordered[ranks], min(len(names), _MOST_GROUPS)
        span = float(np.ptp(np.nan_to_num(self._edges, posinf=0, neginf=0)))
        self._unit = _MARK_PRECISION * (max(span, 0.5 * bool(names)) or 1.0)
        # Counting by rank keeps the bounds valid where the edge is a tied value.
        below = np.maximum(ranks, np.searchsorted(ordered, self._edges + slack))
        not_above = np.minimum(ranks + 1, np.searchsorted(ordered, self._edges - slack, "right"))
        by_top = [counts[0] for counts in self._by_top(top, 1)]
        self._counts = np.concatenate([below, self._rows - not_above, *by_top])

    def watch(self, risk: float) -> Watch:
        limits = upper_bound(self._counts, self._rows, risk / 2 / len(self._counts))
        return Watch(limits, risk / 2, self._describe, spans_layers=False)

    def hits(self, signal: Floats, top: Ints | None, parts: int = 1) -> Ints:
        """How often each event occurs, with a line for each of some equal parts of the rows."""
        edges, signal = self._edges[:, None], signal.reshape(parts, 1, -1)
        by_signal = (signal < edges).sum(axis=2), (signal > edges).sum(axis=2)
        return np.concatenate([*by_signal, *self._by_top(top, parts)], axis=1)

    def marks(self, signal: Floats, top: Ints | None) -> Floats:
        """A number for each row that changes by 1 or more if the model's answer does."""
        return signal / self._unit + (0 if top is None else top * MARKS_PER_LABEL)

    def _by_top(self, top: Ints | None, parts: int) -> list[Ints]:
        if top is None:
            return []
        cells = top.reshape(parts, -1) % self._groups + self._groups * np.arange(parts)[:, None]
        inside = np.bincount(cells.ravel(), minlength=parts * self._groups).reshape(parts, -1)
        # Of two groups, one's loss is the other's gain.
        return [inside, cells.shape[1] - inside] if self._groups > 2 else [inside]

    def _describe(self, event: int) -> tuple[str, None]:
        edges = len(self._edges)
        if event < 2 * edges:
            return self._findings[event // edges], None
        is_rarer, group = divmod(event - 2 * edges, self._groups)
        names = self._names[group :: self._groups]
        which = _one_of(names)
        return f"the top label is {'less' if is_rarer else 'more'} often {which}", None


class PoolCoverageWatch:
    """A counter for each pool that has a promise of its own, and a last one for all rows."""

    def __init__(self, calibration: Calibration, alpha: float) -> None:
        self._calibration, self._promise = calibration, calibration._promise(alpha)
        promise, sizes = self._promise, self._promise.ranks.sizes
        pool_of, is_promised = promise.pools.pool_of, np.zeros(len(sizes), np.bool_)
        # A class that borrows the overall threshold has no promise of its own.
        has_pool = (promise.pools.sharing != EVERYONE) | (not promise.by_class)
        is_promised[pool_of[:-1][has_pool]] = True
        self._pools = np.flatnonzero(is_promised & (promise.pool_ranks <= sizes))
        counter_of = np.full(len(sizes), -1)
        counter_of[self._pools] = np.arange(len(self._pools))
        self._counter_of = counter_of[pool_of]

    def __len__(self) -> int:
        return len(self._pools) + 1

    def limits(self, risk: float) -> Floats:
        """The miss rates that a sound calibration exceeds with probability `risk` at most."""
        calibration, promise = self._calibration, self._promise
        sizes, ranks = promise.ranks.sizes[self._pools], promise.pool_ranks[self._pools]
        # The miss rate is Beta(n + 1 - k, k) at worst. Smoothing can cost one more rank.
        above = sizes - ranks + promise.smooth
        # Over all rows, each threshold but one adds the row that sets it to those above.
        pool_of = promise.pools.rankings[-1][:-1]  # a floor, where there is one, answers for them
        cuts = promise.ranks.at(promise.pool_ranks)[pool_of]
        thresholds = len(np.unique(pool_of[np.isfinite(cuts)]))
        missed = int((calibration.scores > cuts[calibration.strata, calibration.labels]).sum())
        in_all = max(
            missed + thresholds * (1 + promise.smooth) - 1, promise.alpha * len(calibration.labels)
        )
        counts, rows = np.append(above, in_all), np.append(sizes, len(calibration.labels))
        limits = upper_bound(counts, rows, risk / len(self))
        if not (promise.by_class or promise.stratum_names):
            limits[-1] = 1  # the one pool is all rows already
        return np.asarray(limits)

    def counters(self, strata: Array, labels: Array) -> Ints:
        """Each row's pool, and all rows. A label that is no class is in no class's pool."""
        pools = self._counter_of[strata, labels]
        pools = np.where(labels < 0, -1, pools) if self._promise.by_class else pools
        return np.column_stack([pools, np.full(len(pools), len(self._pools))])

    def describe(self, at: int) -> tuple[str, Label | None]:
        promise = self._promise
        if at == len(self._pools):
            return f"coverage is below {level(1 - promise.alpha)} over all rows", None
        promised = 1 - promise.pool_alphas[self._pools[at]]
        shown = level(promised) if promised == 1 - promise.alpha else percent(promised)
        finding = f"coverage is below {shown}"
        strata, columns = np.nonzero(self._counter_of == at)
        names = [promise.class_names[column] for column in columns]
        if promise.by_class:
            finding += f" for the class {listing(names)}"
        if promise.stratum_names:
            finding += f" in the stratum {promise.stratum_names[strata[0]]!r}"
        return finding, None if names[1:] else names[0]


@dataclass(frozen=True)
class _RulePlace:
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
        self._places, first = list[_RulePlace](), 0
        for policy in policies:
            is_open = np.asarray((policy.rule.gates.thresholds < np.inf).any(axis=0))
            self.acceptable += (first + np.flatnonzero(is_open)).tolist()
            counters = [
                self._enter(replace(promise, answers=tuple(first + at for at in promise.answers)))
                if _can_fail(promise, is_open)
                else -1
                for promise in policy.certificates
            ]
            self._places.append(_RulePlace(policy, first, np.array([*counters, -1])))
            first += len(policy.class_names)

    @classmethod
    def of(cls, policy: Policy | MultilabelPolicy | None) -> Self:
        if isinstance(policy, MultilabelPolicy):
            return cls(policy.policies, policy.label_names)
        return cls([] if policy is None else [policy])

    def _enter(self, promise: Certificate) -> int:
        """Give a promise a counter. It is -1 where its answer's own counter does the counting."""
        entered, is_pool = self.promises.setdefault(promise.risk, []), len(promise.answers) > 1
        at = len(self.names) if is_pool else promise.answers[0]
        if promise.risk == ERROR and promise.stratum is None and entered[at] is None:
            entered[at] = promise
            return at if is_pool else -1
        entered.append(promise)
        return len(entered) - 1

    def watches(self, risk: float) -> dict[str, Watch]:
        """Where a limit must allow for calibration's noise, that takes half of its risk."""
        watches = {}
        for kind, promises in self.promises.items():
            is_certified = all(promise.chance for promise in promises if promise)
            share = risk / len(self.promises) / (1 if is_certified else 2)
            limits = [
                promise._plausible_limit(share / len(promises)) if promise else 1.0
                for promise in promises
            ]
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
            for kind, tried in place.policy.rule.trials(
                given, rows["stratum"], given >= 0, truths[:, at]
            ):
                counters.setdefault(kind, []).append(place.counters[tried])
                hits.setdefault(kind, []).append(is_wrong[:, at])
        return {
            kind: (np.column_stack(counters[kind]), np.column_stack(hits[kind]))
            for kind in counters
            if kind in self.promises
        }

    def identity(self) -> list[ArrayLike]:
        """Arrays that tell these rules from others. For format version 1, they must not change."""
        arrays: list[ArrayLike] = []
        for policy in (place.policy for place in self._places):
            if getattr(policy.proposer, "by_odds", True):
                limits, gates = (
                    [promise.limit for promise in policy.certificates],
                    policy.rule.gates,
                )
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
        return _one_of(names, most=3) + self._where(promise)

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


def _one_of(names: Sequence[Label], most: int = 6) -> str:
    return f"one of {listing(names, most)}" if len(names) > 1 else listing(names)
